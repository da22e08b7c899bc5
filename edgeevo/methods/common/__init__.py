"""The parts that several families of methods share.

- `settings`: the base class of every group of hyperparameters.
- `warm_start`: starting from an existing policy.
- `action_values`: which tasks have a value for each action.
- `fitness`: ranking networks by their worst episodes, and by success.
- `observation_normaliser`: the statistics of a network's inputs.
- `rescaling`: scaling those inputs by where a policy keeps the plant.
- `mlp`: the layout of a multilayer perceptron's parameters.
- `adam`: the Adam optimiser.
"""
