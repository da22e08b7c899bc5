"""What a fitted simulation expects of a policy, across the uncertainty of the fit."""

from dataclasses import dataclass

import numpy as np

from edgeevo.core.arrays import F64Array
from edgeevo.core.policy import Policy
from edgeevo.sim.evaluation import episode_count, mean_and_interval, scoring_seeds
from edgeevo.sim.evaluators.base import Evaluator
from edgeevo.sim.task import Task

_EPISODES = 512
_SEED = 0x5EED  # apart from the episodes that scores are usually taken on
_UNUSUAL = 0.05  # the share of simulated episodes that a rig's may fall among unremarked
_TOLERANCE = 0.03  # of the score, for what no model has, such as noise in the rig's reward
_GAIN = 0.01  # of the score, or twice this in success, which is worth an episode on the rig


@dataclass(frozen=True)
class Prediction:
    """A policy's simulated episodes.

    Attributes:
        returns: `[episode]`. Every policy plays the same ones.
        success: The share that succeeded. If the task does not define success, it is the share
            that kept within the plant's limits until the step limit.
    """

    returns: F64Array
    success: float

    @classmethod
    def of(cls, policy: Policy, task: Task, host: Evaluator) -> "Prediction":
        """Simulate a policy."""
        seeds = scoring_seeds(_SEED, episode_count(task, _EPISODES))
        players = np.zeros(len(seeds), np.int32)
        played = host.play(task, policy.wiring, policy.networks, players, seeds)
        succeeded = played.succeeded if task.defines_success else played.steps == task.max_steps
        return cls(played.returns, float(succeeded.mean()))

    @property
    def score(self) -> float:
        """The mean return."""
        return float(self.returns.mean())

    def allows(self, score: float) -> bool:
        """Return whether an episode on the rig scored about as much as was expected, or more."""
        return bool(score >= np.quantile(self.returns, _UNUSUAL) - _TOLERANCE * abs(self.score))

    def beats(self, other: "Prediction") -> bool:
        """Return whether it succeeds clearly more often, or as often with a higher score."""
        if abs(self.success - other.success) > 2 * _GAIN:
            return self.success > other.success
        gain, (least, _) = mean_and_interval(self.returns - other.returns)
        return least > 0 and gain > _GAIN * abs(other.score)
