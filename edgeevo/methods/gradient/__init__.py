"""Methods that follow the gradient of a dense network: DQN and REINFORCE.

Both take turns at two things. `Actors` play episodes with noise on the network's outputs, and add
each state to the `Experience`. The method then learns from it, a minibatch of LANES states at a
time, by the passes of `backprop`.
"""

from edgeevo.methods.gradient.dqn import Dqn
from edgeevo.methods.gradient.reinforce import Reinforce

__all__ = ["Dqn", "Reinforce"]
