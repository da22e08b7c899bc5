"""Adapting a method to where its episodes are played, and to how many of them there may be.

A *low-budget* run counts every episode, because episodes take real time and wear. Runs on a rig
are such, and so is any run with `total_episodes`.
"""

import math
import warnings

from edgeevo.core.errors import InputError
from edgeevo.core.model.wiring import Wiring
from edgeevo.methods.base import Learner, Method
from edgeevo.methods.pretraining.api import start_learner
from edgeevo.methods.registry import METHODS
from edgeevo.sim.episodes import Episodes
from edgeevo.sim.evaluators.base import EpisodeRequest, Evaluator
from edgeevo.sim.task import Task
from edgeevo.sim.wiring.sensor_limits import with_room_for_limits
from edgeevo.training import validation

RIG_EPISODES = 500  # the budget on a rig, where none is stated
SCORING_EPISODES = 10  # at least, for the final score of a low-budget run
_VALIDATION_EPISODES = (
    validation.LOW_BUDGET_CANDIDATES * validation.LOW_BUDGET_SCREENING
    + validation.LOW_BUDGET_EPISODES
)


def require_whole_episodes(method: Method, where: str = "on a board") -> None:
    """Refuse a method that needs more of an evaluator than the results of whole episodes."""
    if method.learns_between_steps:
        others = ", ".join(name for name, each in METHODS.items() if not each.learns_between_steps)
        raise InputError(
            f"{method.name} needs every step of its episodes, so it cannot train {where}. "
            f"These can: {others}."
        )


def adapted(method: Method, evaluator: Evaluator, low_budget: bool) -> Method:
    """Return the settings as they will be used, so that the run folder records those."""
    on_host = evaluator.on_host
    if on_host and not low_budget:
        return method
    require_whole_episodes(method, "to a total of episodes" if on_host else "on a board")
    method = method.for_whole_episodes()
    return method.for_few_episodes() if low_budget else method


def learner_on(
    evaluator: Evaluator, method: Method, task: Task, seed: int, wiring: Wiring | None = None
) -> tuple[Method, Learner]:
    """Return settings that grow no network too large for the evaluator, and their learner."""
    if not evaluator.on_host:
        require_whole_episodes(method)
    elif method.learns_between_steps and evaluator.executor:
        warnings.warn(
            f"{method.name} needs every step of its episodes, so it trains in this process and the "
            "workers only validate its policies. To use them fully, spread seeds with compare.",
            stacklevel=1,
        )
    learner = start_learner(method, task, seed, wiring, evaluator)
    limited = method.limited_to(evaluator.most_links(with_room_for_limits(learner.wiring, task)))
    return (
        (method, learner)
        if limited is method
        else (limited, start_learner(limited, task, seed, wiring, evaluator))
    )


class EpisodeCounter(Evaluator):
    """The evaluator of a low-budget run. It counts every episode, and never plays any ahead."""

    def __init__(
        self, evaluator: Evaluator, played: int, total: int | None, method: Method
    ) -> None:
        self._evaluator, self.played, self._method = evaluator, played, method
        self._total = total or math.inf

    def run(self, request: EpisodeRequest) -> Episodes:
        self.played += len(request.seeds)  # first, so that an interruption leaves none uncounted
        played = self._evaluator.run(request)
        self.played -= int((played.steps == 0).sum())  # those that a rig was not allowed to play
        return played

    @property
    def left(self) -> float:
        """The episodes that the total still allows."""
        return self._total - self.played

    def spare(self, generations: int) -> float:
        """Count the episodes left after so many generations, a validation and the final score."""
        training = generations * self._method.generation_episodes()
        return self.left - training - _VALIDATION_EPISODES - SCORING_EPISODES

    def require_spare(self, generations: int, validations: int) -> None:
        """Refuse a total that is too small to end with a champion and its score."""
        if (lacking := validations * validation.LOW_BUDGET_EPISODES - self.spare(generations)) > 0:
            raise InputError(
                f"A total of {self._total:,} episodes, counted from the run's start, is too small "
                "to choose and score a champion. "
                f"Give --total-episodes {self._total + lacking:.0f} or more."
            )
