"""Lamarckian learning for NEAT on continuous commands: offspring inherit tuned weights."""

from edgeevo.core.model.network import Network
from edgeevo.core.policy import Policy
from edgeevo.methods.base import Learner
from edgeevo.methods.gradient.bptt import Bptt
from edgeevo.methods.neat.learner import NeatLearner
from edgeevo.methods.pruning.pruner import Pruner
from edgeevo.methods.pruning.tuner import Tuner
from edgeevo.methods.scoring import Scorer


def with_lifetime_learning(learner: Learner, gradients: Bptt | None = None) -> Learner:
    """Let the fittest networks of a NEAT learner learn, and return it. Others stay as they are.

    Tuning would give a network biases, and its episodes are not those of on-line evolution.
    """
    if (
        isinstance(learner, NeatLearner)
        and learner.settings.biases
        and not learner.settings.is_online
    ):
        tuner = Tuner(learner.settings, gradients)

        def learn(policy: Policy, score: Scorer, key: int, episodes: int) -> Network:
            return Pruner(policy, tuner, score, key).learned(policy.network, episodes)

        learner.lifetime_learning = learn
    return learner
