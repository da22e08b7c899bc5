"""Making a trained network smaller and better, without a new search.

- `pruner` removes links and nodes, step by step.
- `tuner` improves the weights of a network whose shape is given. It repairs what a step of pruning
  has lost, and polishes the champion.
- `lamarckian` lets the fittest networks of a search learn by the tuner.
"""
