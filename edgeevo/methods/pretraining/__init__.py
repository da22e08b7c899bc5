"""Pre-training: finding a first policy in another way, and handing its weights to evolution.

From random weights, evolution seldom finds a controller for a plant with several actuators, or one
that must catch a pendulum in a narrow window. Gradients, a PID or an LQR often do so at once.

- `api` gives training the learner that suits a method and a task.
- `learner` runs each search in two stages: the pre-training, and then the method itself.
- `plan` chooses the pre-training of each search, from what the task declares and shows.
- `imitation` fits a linear network to the LQR's commands.
"""
