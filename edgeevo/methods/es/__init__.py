"""Evolution strategies: black-box search of the weights of a network whose topology is fixed.

Each method samples points around a mean, plays the network of each point, and moves the mean
towards the better ones.

- `openai_es`: the evolution strategy of Salimans et al. (2017), with its mirrored sampling and
  gradient estimate in `antithetic`.
- `cma`: CMA-ES, through the `cmaes` library.
- `weight_search`: the base class for a user's own optimiser with `ask` and `tell`.
- `base`: the settings and the learner that all three share.
- `parameterisation`: the map from a point of the search space to a network.
"""
