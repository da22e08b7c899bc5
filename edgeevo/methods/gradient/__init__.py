"""The methods that train one network by backpropagation.

DQN and REINFORCE alternate between two phases. The `collector` plays episodes with noise on the
network's outputs, and appends each state to the `buffer`. The method then learns from the buffer,
one minibatch of LANES states at a time.

- `dqn` and `reinforce`: the two methods.
- `base`: the settings and the learner that they share.
- `backprop`: the forward and backward passes.
- `bptt`: backpropagation through time, which needs none of these. It differentiates the plant, by
  `edgeevo.sim.gradients`. `start_states` chooses where its short stretches begin.
"""
