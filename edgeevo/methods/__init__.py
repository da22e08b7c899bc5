"""The learning methods, with a subpackage for each family.

A method is a frozen dataclass of hyperparameters. It makes a `Learner`, which the trainer advances,
validates and saves. `base` defines both classes, `registry` lists the built-in methods, and
`presets` holds named sets of hyperparameters.

- `neat`: NEAT and on-line evolution, which evolve topology and weights.
- `es`: evolution strategies and CMA-ES, which search the weights of a fixed topology.
- `td`: Q-learning, Sarsa and NEAT+Q, which learn action values by temporal differences.
- `gradient`: DQN and REINFORCE, which train a multilayer perceptron by backpropagation.
- `classical`: PID and LQR, which are also the baselines.
- `pretraining`: first policies from gradients, a PID or an LQR, which evolution goes on from.
- `pruning`: making a trained network smaller, and tuning its weights.
- `common`: what several families share. `scoring` says how episodes make a score.
"""
