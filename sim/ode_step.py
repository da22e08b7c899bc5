"""The `step` of a differential equation, and the choice of its number of Runge-Kutta steps.

The error is estimated by step doubling, at states that random and extreme actions lead to.
"""

import copy
import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from edgeevo.core.arrays import F64Array
from edgeevo.core.errors import PlantError
from edgeevo.core.model.wiring import Choice
from edgeevo.sim.backends.base import State
from edgeevo.sim.backends.functions import example_action, random_action
from edgeevo.sim.backends.interpreter import user_traceback
from edgeevo.sim.parameters import Parameters
from edgeevo.sim.runge_kutta import Derivative, runge_kutta
from edgeevo.sim.task import Task
from edgeevo.sim.tracing.draws import ArrayStream
from edgeevo.sim.tracing.forms import flatten, unflatten

MAX_STEPS = 1024  # of Runge-Kutta in a control period
EPISODES, PERIODS, STRIDE = 4, 100, 4  # the error is sampled in every fourth period of these
SAMPLED_STEPS = 256  # of Runge-Kutta in an episode, which bounds the time that the check takes
APPROACHES = 8  # the states that are sampled in a period that ends an episode
RECHECKED = 8  # of the samples, for other parameters, which a stress test tries by the hundred
UNSTABLE = 0.1  # an error above this is no longer that of truncation


@dataclass(frozen=True)
class OdeStep:
    """The `step` of a task that `ode_task` made."""

    derivative: Derivative
    after: Callable[..., tuple[Any, ...]]
    steps: int
    done: Callable[[State, Parameters], Any] | None
    has_clock: bool = False  # the state is then `(x, t)`

    def __call__(self, state: State, u: Any, p: Parameters, random: Any) -> tuple[Any, ...]:
        """Integrate for a period, and return what `after` makes of the state."""
        x, *outcome = self.after(self.integrate(state, u, p), u, p, random)
        return ((x, state[1] + p.dt) if self.has_clock else x), *outcome

    def integrate(self, state: State, u: Any, p: Parameters) -> State:
        """Return `x` a period later, or as soon as it is `done`."""
        x, t = state if self.has_clock else (state, 0.0)
        return runge_kutta(self.derivative, x, u, p, steps=self.steps, t=t, until=self.done)

    def is_done(self, x: State, p: Parameters) -> bool:
        """Return whether the episode ends at `x`."""
        return bool(self.done and self.done(x, p))


class Samples(NamedTuple):
    """States with a command for each, and the range of each variable among them."""

    points: list[tuple[State, Any]]
    ranges: F64Array


class StepChooser:
    """Chooses the Runge-Kutta steps for a task, and again for each change of its parameters."""

    def __init__(self, task: Task, step: OdeStep, tolerance: float) -> None:
        """Find the steps that the task needs as it is. Other parameters never get fewer."""
        self._tolerance = tolerance

        def error(trial: OdeStep) -> float:
            self._samples = _sampled(task, trial)
            return _error(trial, self._samples, task.p)

        self._least = self._doubled_until_exact(step, error, task.p)
        self._chosen = {tuple(flatten(task.p)): self._least}

    def step_for(self, task: Task) -> OdeStep:
        """Return the step for the task's parameters, and for the worst ends of its `vary`."""
        worst = {
            name: max(ends, key=lambda end: self._error(self._least, task.p, {name: end}))
            for name, ends in _varied(task)
        }
        return max(
            self._step_at(task.p, {}), self._step_at(task.p, worst), key=lambda each: each.steps
        )

    def _step_at(self, p: Parameters, changes: Mapping[str, Any]) -> OdeStep:
        key = tuple(flatten(p._replace(**changes)))
        if key not in self._chosen:
            error = partial(self._error, p=p, changes=changes)
            self._chosen[key] = self._doubled_until_exact(self._least, error, p, changes)
        return self._chosen[key]

    def _error(self, step: OdeStep, p: Parameters, changes: Mapping[str, Any]) -> float:
        points, ranges = self._samples
        count = min(RECHECKED, 1 + SAMPLED_STEPS // step.steps)
        few = Samples(points[:: math.ceil(len(points) / count)], ranges)
        return _error(step, few, p._replace(**changes))

    def _doubled_until_exact(
        self,
        step: OdeStep,
        error_of: Callable[[OdeStep], float],
        p: Parameters,
        varied: Mapping[str, Any] | None = None,
    ) -> OdeStep:
        earlier = 0.0
        while (error := _guarded(partial(error_of, step))) > self._tolerance:
            if step.steps >= MAX_STEPS:
                raise PlantError(_too_stiff(step.steps, p.dt, error, varied or {}))
            step, earlier = _doubled(step), error
        return _doubled(step) if earlier > UNSTABLE else step  # a margin from instability


def _doubled(step: OdeStep) -> OdeStep:
    return dataclasses.replace(step, steps=2 * step.steps)


def _varied(task: Task) -> Iterator[tuple[str, list[Any]]]:
    """Yield each varied parameter's name, and its value at each end of its range."""
    for name in task.imperfections.vary:
        nominal = getattr(task.p, name)
        ranges = [task.imperfections.varied_range(name, each) for each in flatten(nominal)]
        yield name, [unflatten(nominal, end) for end in zip(*ranges, strict=True)]


def _sampled(task: Task, step: OdeStep) -> Samples:
    """Play some short episodes. Raise OverflowError if the state does not stay finite."""
    points, visited, p = [], [], task.p
    periods = min(task.frames.limit * task.substeps, PERIODS, SAMPLED_STEPS // step.steps + 1)
    for seed, (hold, action) in enumerate(_excitations(task)):
        random = ArrayStream(seed)
        state = task.reset(p, random)
        like = example_action(task.functions, state)
        visited.append(flatten(state[0] if step.has_clock else state))
        for period in range(periods):
            if period % hold == 0:
                u = unflatten(like, action or random_action(task.functions, random))
            before = copy.deepcopy(state)
            if period % STRIDE == 0:
                points.append((before, u))
                # Not the states in between, which would hide an error that grows without bound.
                if not step.is_done(end := _doubled(step).integrate(before, u, p), p):
                    visited.append(flatten(end))
            state, *_, is_done = step(state, u, p, random)
            if not np.isfinite(flatten(state)).all():
                raise OverflowError
            if is_done:
                near = list(_approach(step, before, u, p))
                points += [((x, before[1]) if step.has_clock else x, u) for x in near]
                visited += map(flatten, near)
                break
    # A variable may move by rounding errors alone.
    return Samples(points, np.ptp(visited, axis=0) + 1e-9 * np.abs(visited).max() + 1e-300)


def _excitations(task: Task) -> Iterator[tuple[int, list[Any]]]:
    """Yield for each episode how long an action is held, and the action, or [] for random ones."""
    yield from ((STRIDE**episode, []) for episode in range(EPISODES))
    if not isinstance(stage := task.action.stage(), Choice):
        yield from ((PERIODS, list(ends)) for ends in zip(*stage.bounds, strict=True))


def _approach(step: OdeStep, state: State, u: Any, p: Parameters) -> Iterator[State]:
    """Yield states on the way to `done`, near which a plant that runs away is fastest."""
    if not step.done:
        return
    for part in range(APPROACHES):
        x = step.integrate(state, u, p._replace(dt=p.dt * part / APPROACHES))
        if step.is_done(x, p):
            return
        yield x


def _error(step: OdeStep, samples: Samples, p: Parameters) -> float:
    """Return a period's mean error as a share of the range, in the variable where it is largest."""

    def error_at(state: State, u: Any) -> F64Array:
        ends = [each.integrate(state, u, p) for each in (step, _doubled(step))]
        errors: F64Array = np.abs(np.subtract(flatten(ends[0]), flatten(ends[1]))) / samples.ranges
        # At `done` the two stop at different times, so they only have to be near each other.
        is_near_end = any(step.is_done(x, p) for x in ends) and errors.max() < UNSTABLE
        return 0 * errors if is_near_end else errors

    return _guarded(lambda: np.mean([error_at(*each) for each in samples.points], axis=0).max())


def _guarded(measure: Callable[[], float]) -> float:
    """Return the error, which is infinite if the state does not stay finite."""
    try:
        with np.errstate(all="ignore"):
            error = float(measure())
    except PlantError:
        raise
    except Exception as raised:
        if isinstance(raised, OverflowError) or "domain" in str(raised):  # `math`'s infinity or NaN
            return math.inf
        raise PlantError(f"The differential equation raised:\n{user_traceback(raised)}") from None
    return math.inf if math.isnan(error) else error


def _too_stiff(steps: int, period: float, error: float, varied: Mapping[str, Any]) -> str:
    symptom = f"is off by {error:.1g} of its range" if error < 1 else "does not stay finite"
    values = ", ".join(f"{name}={np.array(value).tolist()}" for name, value in varied.items())
    where = f" where `vary` gives {values}" if varied else ""
    return (
        f"The differential equation is too stiff{where}: with {steps:,} Runge-Kutta steps in a "
        f"period of {period:g} s, the state {symptom}. Replace its fastest dynamics by their "
        "steady state, smooth any sharp switch (tanh for sign), or end an episode that runs away "
        "with `done`. To accept the error, give a larger `tolerance` or a number of `steps`."
    )
