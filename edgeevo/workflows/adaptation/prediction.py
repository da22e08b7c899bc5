"""What a fitted simulation expects of a policy, across the uncertainty of the fit."""

from dataclasses import dataclass

import numpy as np

from edgeevo.core.arrays import F64Array
from edgeevo.core.policy import Policy
from edgeevo.sim.evaluation import episode_count, mean_and_interval, scoring_seeds
from edgeevo.sim.evaluators.base import Evaluator
from edgeevo.sim.task import Task

_EPISODES = 512
_SEED = 0x5EED  # not that of the episodes on which scores are usually taken
_LOW_QUANTILE = 0.05  # of the simulated returns: a rig's return below it is a surprise
_TOLERANCE = 0.03  # of the score, for what no model has, such as noise in the rig's reward
# The least gains that are worth an episode on the rig. The first is a share of the score.
_SCORE_GAIN, _SUCCESS_GAIN = 0.01, 0.02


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
        lowest = np.quantile(self.returns, _LOW_QUANTILE) - _TOLERANCE * abs(self.score)
        return bool(score >= lowest)

    def beats(self, other: "Prediction") -> bool:
        """Return whether it succeeds clearly more often, or as often with a higher score."""
        if abs(self.success - other.success) > _SUCCESS_GAIN:
            return self.success > other.success
        gain, (least, _) = mean_and_interval(self.returns - other.returns)
        return least > 0 and gain > _SCORE_GAIN * abs(other.score)
