"""Baseline controllers, scored on the episodes that `evaluate` plays."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from edgeevo.core.arrays import F64Array, Seeds
from edgeevo.core.errors import InputError, PlantError
from edgeevo.core.policy import Policy
from edgeevo.sim.analysis.lqr import lqr
from edgeevo.sim.analysis.pid_tuning import pid
from edgeevo.sim.backends.interpreter import user_traceback
from edgeevo.sim.episodes import Episodes
from edgeevo.sim.evaluation import Score, mean_and_interval, scoring_seeds
from edgeevo.sim.evaluators.base import Evaluator
from edgeevo.sim.evaluators.processes import evaluator_for
from edgeevo.sim.task import Task

GOOD_SUCCESS = 0.9  # a baseline that succeeds less often is not all that is needed


class PairedDifference(NamedTuple):
    """The mean of a difference over paired episodes, and the margin of its 95% interval."""

    mean: float
    margin: float

    @classmethod
    def between(cls, ours: ArrayLike, theirs: ArrayLike) -> "PairedDifference":
        """Return the difference of two controllers' results on the same episodes."""
        mean, (_, high) = mean_and_interval(np.subtract(ours, theirs, dtype=float))
        return cls(mean, high - mean)

    @property
    def sign(self) -> int:
        """1 or -1 if the whole interval lies on that side of zero, and otherwise 0."""
        return (self.mean > self.margin) - (self.mean < -self.margin)


class Lead(NamedTuple):
    """How much better a policy is than a classical controller, episode by episode."""

    name: str
    baseline: Score
    score: PairedDifference
    success: PairedDifference  # 0 if the task defines none

    def as_dict(self) -> dict[str, object]:
        """Return it as `--json` gives it."""
        return {"lead": self.score.mean, "margin": self.score.margin, "ahead": self.is_ahead}

    @property
    def is_ahead(self) -> bool:
        """Whether the policy clearly succeeds more often, or as often and scores clearly more."""
        return (self.success.sign or self.score.sign) > 0

    def __str__(self) -> str:
        (mean, margin), name, success = self.score, self.name, self.baseline.success
        if not math.isfinite(margin):
            return "One episode cannot tell which is better."
        share = (
            f" ({abs(mean / self.baseline.mean):.1%})"
            if abs(mean) < abs(self.baseline.mean)
            else ""
        )
        lead = f"{abs(mean):.4g} +/- {margin:.2g}{share} {'less' if mean < 0 else 'more'}"
        text = f"The policy scores {lead} than the {name} on the same episodes"
        if self.success.sign and success is not None:
            text += f", and succeeds in {success + self.success.mean:.1%} against {success:.1%}"
        if self.is_ahead or (success is not None and success < GOOD_SUCCESS):
            return f"{text}."
        return f"{text}. The {name} is all that is needed."


class Baselines(dict[str, Score]):
    """A dict of each baseline's Score, by name.

    Attributes:
        left_out: The reason for each baseline that could not be scored, by name.
        leads: A policy's lead over the PID and LQR, if one was given, by their names.
    """

    def __init__(self) -> None:
        super().__init__()
        self.left_out: dict[str, str] = {}
        self.leads: dict[str, Lead] = {}

    @contextlib.contextmanager
    def trying(self, name: str) -> Iterator[None]:
        """Record an InputError in the block as the reason why this baseline is left out."""
        try:
            yield
        except InputError as error:
            self.left_out[name] = str(error)


def baselines(
    task: Task,
    policy: Policy | None = None,
    *,
    episodes: int = 100,
    seed: int = 0,
    on: Evaluator | None = None,
) -> Baselines:
    """Score the task's own baselines, a PID if it has loops, and LQR if it has an equilibrium.

    ```python
    for name, score in ee.baselines(task).items():
        print(name, score)
    ```

    Args:
        task: The task to play.
        policy: A policy to compare with the PID and LQR. The result's `leads` then say by how much
            it beats them.
        episodes: The number of episodes for each baseline.
        seed: With the same seed, `evaluate` plays the same episodes.
        on: Where to play them. The default is this machine's cores.
    """
    with contextlib.nullcontext(on) if on else evaluator_for(task) as evaluator:
        scores = classical_baselines(task, policy, episodes=episodes, seed=seed, on=evaluator)
    seeds = scoring_seeds(seed, episodes)
    for name in task.baselines:
        with scores.trying(name):
            score = score_from_returns(baseline_returns(task, name, seeds))
            scores[name] = dataclasses.replace(score, waits=task.waits(name, seeds))
    return scores


def classical_controllers(
    task: Task, policy: Policy | None, on: Evaluator
) -> dict[str, Callable[[], Policy]]:
    """Return a function that designs each classical controller that applies, by its name.

    The PID is tuned with the policy's seed, as it was for that policy's run.
    """
    seed = (policy and policy.origin.seed) or 0
    designs: dict[str, Callable[[], Policy]] = {}
    if task.loops:
        designs["PID"] = lambda: pid(task, seed, on)
    if task.equilibrium is not None:
        designs["LQR"] = lambda: lqr(task)
    return designs


def classical_baselines(
    task: Task, policy: Policy | None, *, episodes: int, seed: int, on: Evaluator
) -> Baselines:
    """Score the PID and LQR where they apply, and find a policy's lead over each."""
    scores, seeds = Baselines(), scoring_seeds(seed, episodes)

    @functools.cache
    def play(each: Policy) -> Episodes:
        return on.play_each(task, each.wiring, each.networks, seeds)

    for name, design in classical_controllers(task, policy, on).items():
        with scores.trying(name):
            theirs = play(design())
            scores[name] = Score.of(task, theirs)
            if policy and policy.origin.method != name.lower():
                ours = play(policy)
                scores.leads[name] = Lead(
                    name,
                    scores[name],
                    PairedDifference.between(ours.returns, theirs.returns),
                    PairedDifference.between(ours.succeeded, theirs.succeeded),
                )
    return scores


def baseline_returns(task: Task, name: str, seeds: Seeds) -> F64Array:
    """Return the episode returns of one of the task's own baselines, which may be a user's code."""
    try:
        return np.asarray(task.baselines[name](task, seeds), float).reshape(len(seeds))
    except Exception as error:
        trace = user_traceback(error)
        raise PlantError(f"It must give a return for each seed, but raised:\n{trace}") from None


def score_from_returns(returns: F64Array) -> Score:
    """Return the Score of a baseline, of which only the returns are known."""
    return Score(*mean_and_interval(returns), len(returns), steps=0, success=None)
