"""Scoring a policy on episodes that training never plays."""

import math
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from edgeevo.core import limits
from edgeevo.core.arrays import F64Array, Seeds
from edgeevo.core.errors import InputError
from edgeevo.core.jit.rng import Purpose, derive_seed, seeds
from edgeevo.core.limits import require_within
from edgeevo.core.policy import Policy
from edgeevo.sim.compatibility import require_fit, require_playable, warn_of_differences
from edgeevo.sim.control_rate import at_rate
from edgeevo.sim.episodes import Episodes
from edgeevo.sim.evaluators.base import Evaluator
from edgeevo.sim.evaluators.processes import evaluator_for
from edgeevo.sim.task import Task
from edgeevo.sim.waits import Waits


@dataclass(frozen=True)
class Score:
    """A policy's mean return over some episodes, with its uncertainty.

    Attributes:
        mean: The mean of the episodes' returns.
        interval: The 95% confidence interval of the mean. It is infinite after one episode.
        episodes: The number of episodes.
        steps: The number of steps in all of them.
        success: The share of episodes that succeeded. It is None if the task does not define
            success, and on a real rig, which cannot see the plant's state.
        waits: How long the jobs waited in the same episodes, if the task is a job trace.
    """

    mean: float
    interval: tuple[float, float]
    episodes: int
    steps: int
    success: float | None
    waits: Waits | None = None

    @classmethod
    def of(cls, task: Task, played: Episodes) -> "Score":
        """Summarise episodes that were played on the task."""
        share = float(played.succeeded.mean())  # NaN from a real rig
        success = share if task.defines_success and not math.isnan(share) else None
        mean, interval = mean_and_interval(played.returns)
        return cls(mean, interval, len(played.returns), int(played.steps.sum()), success)

    def as_dict(self) -> dict[str, object]:
        """Return the keys and values that stand for a score in `--json` and `summary.json`."""
        return {
            "score": self.mean,
            "interval": self.interval,
            "episodes": self.episodes,
            "success": self.success,
            **(self.waits.as_dict() if self.waits else {}),
        }

    def __str__(self) -> str:
        low, high = self.interval
        detail = f"95% interval {low:.6g} to {high:.6g}, {self.episodes:,} episodes"
        text = f"{self.mean:.6g} ({detail if self.episodes > 1 else 'one episode'})"
        text += f"; {self.waits}" if self.waits else ""
        return text if self.success is None else f"{text}; {self.success:.1%} succeed"


def evaluate(
    policy: Policy,
    task: Task,
    *,
    episodes: int | None = None,
    seed: int = 0,
    rate: float | None = None,
    on: Evaluator | None = None,
    executor: Executor | None = None,
) -> Score:
    """Score a policy on episodes that training never plays.

    If the task differs from the one that the policy was trained on, a warning says how. On a rig,
    which drives a real actuator, a difference that makes the policy unsafe is an error.

    ```python
    score = ee.evaluate(run.champion, task, episodes=200)
    print(score.mean, score.interval)
    ```

    Args:
        policy: The policy to score.
        task: The task to play.
        episodes: How many episodes to play. The default is 1,000, or fewer if they are long, if
            the simulator is expensive, or if nothing in the task is random.
        seed: Chooses the episodes. The same seed gives every policy the same ones.
        rate: Call the policy, unchanged, this many times a second in place of once a period. The
            plant and the episode's length in seconds stay, so the score still compares.
        on: Where to play them: a board, a rig or `Lanes`. The default is this machine's cores.
        executor: Plays the episodes in its workers, unless `on` is given.
    """
    if on is None:
        with evaluator_for(task, executor=executor) as host:
            return evaluate(policy, task, episodes=episodes, seed=seed, rate=rate, on=host)
    task.backend.refresh_if_edited()
    if on.rig:
        require_fit(policy, task)
    else:
        require_playable(policy, task)
        warn_of_differences(policy, task)
    if rate is not None:
        if not on.on_host:
            raise InputError("Another rate can be scored only in simulation. Drop `on` or `rate`.")
        episodes = episode_count(task, 1000) if episodes is None else episodes
        task = at_rate(task, rate)
    return score_policy(policy, task, episodes=episodes, seed=seed, on=on)


def score_policy(
    policy: Policy, task: Task, *, episodes: int | None = None, seed: int = 0, on: Evaluator
) -> Score:
    """Score a policy as `evaluate` does, for a caller that knows that it fits the task.

    The task is neither checked for edits nor compared with the policy.
    """
    starts = scoring_seeds(seed, episode_count(task, 1000) if episodes is None else episodes)
    players = np.zeros(len(starts), np.int32)
    score = Score.of(task, on.play(task, policy.wiring, policy.networks, players, starts))
    return replace(score, waits=task.waits(policy, starts))


def episode_count(task: Task, most: int) -> int:
    """Return `most`, or fewer if the task's episodes are long, expensive or all alike."""
    affordable = int(most * 2000 / (task.max_steps * task.step_cost))
    return min(most, max(most // 16, affordable)) if task.is_random else 2


def scoring_seeds(seed: int, episodes: int) -> Seeds:
    """Return a seed for each scoring episode. Training and validation draw from other streams."""
    require_within("episodes", episodes, 1, limits.EPISODES)
    require_within("seed", seed, 0, limits.SEED)
    return seeds(derive_seed(seed, Purpose.SCORING), episodes)


def mean_and_interval(samples: F64Array) -> tuple[float, tuple[float, float]]:
    """Return the mean and its 95% interval by Student's t, which is infinite for one sample."""
    count, mean = len(samples), float(np.mean(samples))
    if count == 1:
        return mean, (-math.inf, math.inf)
    if count > 200:  # the first term of the expansion, which spares most runs scipy's import
        z = NormalDist().inv_cdf(0.975)
        quantile = z + (z**3 + z) / (4 * (count - 1))
    else:
        from scipy.special import stdtrit

        quantile = float(stdtrit(count - 1, 0.975))
    margin = quantile * float(np.std(samples, ddof=1)) / math.sqrt(count)
    return mean, (mean - margin, mean + margin)
