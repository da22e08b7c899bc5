"""One trial: one method trained from one seed, and measured for a fair comparison.

A trial trains as `train` does, with four differences. Nothing follows the search, so no champion is
pruned or polished. The generation that exceeds the budget does not count, since one method's
generation may cost a thousand times another's. Time is the CPU time of one thread, so that trials
can share a machine. And at each milestone it scores the champion that stopping there would have
given, at no cost to the budget.
"""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edgeevo.core.inference.packing import Networks
from edgeevo.core.policy import Policy
from edgeevo.methods.base import Method
from edgeevo.methods.pretraining.api import start_learner
from edgeevo.sim.analysis.finer_physics import FinerPhysics
from edgeevo.sim.evaluation import Score, episode_count, evaluate
from edgeevo.sim.evaluators.threads import Lanes
from edgeevo.sim.origin import origin_of
from edgeevo.sim.task import Task
from edgeevo.sim.wiring.input_scaling import wiring_for
from edgeevo.sim.wiring.sensor_limits import with_sensor_limits
from edgeevo.training.budget import Budget
from edgeevo.training.clock import Clock
from edgeevo.training.state import TrainState
from edgeevo.training.training_step import TrainingStep
from edgeevo.training.validation import CANDIDATES, Validator

MILESTONES = np.geomspace(1e-3, 1, 13)  # as shares of the budget
CURVE_EPISODES = 128

_WARM: set[type] = set()  # the methods whose kernels this process has loaded


class CurvePoint(NamedTuple):
    """A point of a learning curve."""

    steps: int  # plant steps, so that frame skip gives no advantage
    seconds: float
    score: float


@dataclass(frozen=True)
class Trial:
    """The result of training one method from one seed."""

    champion: Policy
    score: Score
    curve: tuple[CurvePoint, ...]  # the last point is the champion's


class _Progress(NamedTuple):
    state: TrainState
    candidates: Networks | None


def run_trial(task: Task, method: Method, seed: int, budget: Budget, test: Task) -> Trial:
    """Train on `task` within the budget's steps or seconds, and score on `test`."""
    task = task.for_training()
    with _ThisThread(threads=1) as evaluator:
        evaluator.time_limit = budget.seconds
        _warm_up(task, method, evaluator)
        origin = origin_of(task, method.name, seed)
        clock = Clock(now=time.thread_time)
        learner = start_learner(method, task, seed, on=evaluator)
        validator = Validator(task, learner.wiring, seed, evaluator, worst=method.worst_share())
        step = TrainingStep(task, learner, evaluator, validator, clock, quiet=not method.is_plain())
        curve = []
        for state, candidates in _milestones(_generations(step), task, budget):
            best = state.champion
            if candidates:
                leader = validator.select_best(candidates, state.leader)[0]
                best = leader if leader.beats(best) else best
            assert best
            champion = Policy(learner.wiring, best.network, origin)
            episodes = episode_count(test, CURVE_EPISODES)
            mean = evaluate(champion, test, episodes=episodes, seed=seed, on=evaluator).mean
            curve.append(CurvePoint(state.tally.steps * task.frame_skip, state.tally.seconds, mean))
        physics = FinerPhysics(champion, test, evaluator, state.tally.first_score or 0.0)
        test = physics.task if physics.overrates(champion.network) else test
        champion = with_sensor_limits(champion, test)
        return Trial(champion, evaluate(champion, test, seed=seed, on=evaluator), tuple(curve))


def _warm_up(task: Task, method: Method, evaluator: Lanes) -> None:
    """Load the method's kernels, which would otherwise count against a process's first trial."""
    wiring_for(task)
    if type(method) not in _WARM and not task.backend.calls_python:
        learner = method.learner(task, 0)
        learner.advance(evaluator)
        Validator(task, learner.wiring, 0, evaluator).select_best(learner.candidates(1), None)
        _WARM.add(type(method))


def _generations(step: TrainingStep) -> Iterator[_Progress]:
    state = TrainState()
    while True:
        state = step.advance(state)[0]
        with step.clock.paused():
            validated = state.tally.validated == state.tally.generations
            yield _Progress(state, None if validated else step.learner.candidates(CANDIDATES))


def _milestones(history: Iterator[_Progress], task: Task, budget: Budget) -> Iterator[_Progress]:
    """Yield the first generation, and then the last one before each milestone."""

    def passed(progress: _Progress) -> int:
        tally = progress.state.tally
        steps = tally.steps * task.frame_skip / (budget.steps or math.inf)
        seconds = tally.seconds / (budget.seconds or math.inf)
        return int(np.searchsorted(MILESTONES, max(steps, seconds)))

    first = before = next(history)
    yield first
    while passed(before) < len(MILESTONES):
        progress = next(history)
        if passed(progress) > passed(before) and before is not first:
            yield before
        before = progress


class _ThisThread(Lanes):
    """An evaluator that keeps all its work on the thread whose CPU time is measured."""

    def run_kernel(self, kernel: Callable[[], None], *_: object, **__: object) -> None:
        kernel()
