"""NEAT (Stanley and Miikkulainen 2002): the evolution of a network's weights and topology.

Networks start with no hidden node and grow by mutation. Historical markings (innovation numbers)
line up the genes of any two genomes. That makes crossover possible, and gives the compatibility
distance that divides a population into species. Fitness sharing within a species gives a new
topology time to tune its weights.

- `genomes`: the genotype, and its expression as a network.
- `species`, `selection`, `reproduction` and `mutation`: the steps of a generation, as kernels that
  work in the arrays of `scratch`.
- `population`: the whole cycle as `ask` and `tell`, with its hyperparameters in `settings`.
- `learner`: NEAT as a method that trains on a Task, with its seeds from `episode_seeds`.
- `online`: on-line evolution, which gives more episodes to the better networks.
"""
