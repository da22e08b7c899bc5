"""The quick checks that training starts with. `check` makes them too."""

import contextlib
import itertools
import warnings
from collections.abc import Iterator

import numpy as np

from edgeevo.core.errors import PlantError
from edgeevo.core.model.wiring import Commands
from edgeevo.sim.backends.interpreter import NUMBER
from edgeevo.sim.plants.compile import compile_plant
from edgeevo.sim.plants.inspection import safe_actor
from edgeevo.sim.task import Task
from edgeevo.sim.tracing.forms import flatten
from edgeevo.sim.wiring.random_rollouts import ROLLOUT_STEPS, random_rollouts, random_steps

REPEATED_STEPS = 25


def require_trainable(task: Task, *, low_budget: bool = False) -> None:
    """Refuse a task on which training would go wrong without a sign.

    It compiles only the plant. With `low_budget`, it plays no episode of a plant that may drive a
    real machine.
    """
    task.backend.refresh_if_edited()
    compile_plant(task)
    if fault := why_unrepeatable(task, low_budget=low_budget) or why_unusable(
        task, low_budget=low_budget
    ):
        raise PlantError(fault)
    if task.backend.calls_python and (advice := speed_advice(task)):
        warnings.warn(advice, stacklevel=3)


def speed_advice(task: Task) -> str | None:
    """Return how a plant that could not be traced runs, and the line that is the cause."""
    backend = task.backend
    if not (line := backend.why_slow()):
        return None
    if not backend.calls_python:
        return f"The plant is compiled, but runs one episode at a time. {line}"
    return f"The plant runs as plain Python, hundreds of times slower than it could. {line}"


def why_unrepeatable(task: Task, *, low_budget: bool = False) -> str | None:
    """Return why an episode depends on more than its seed and its actions, if it does."""
    backend = task.backend
    if fault := backend.why_unrepeatable():
        return fault
    # A plant of functions has been checked by its backend, which also sees its rewards.
    if backend.exposes_state or (low_budget and backend.may_drive_hardware) or _repeats(task):
        return None
    return backend.unrepeatable_advice


def why_unusable(task: Task, *, low_budget: bool = False) -> str | None:
    """Return why no policy could work an actuator, obey a mask or read a sensor, if so."""
    backend = task.backend
    if fault := next(_dead_actuators(task), None) or backend.why_unusable():
        return fault
    if not backend.has_declared_bounds or (low_budget and backend.may_drive_hardware):
        return None
    return next(_unreadable_sensors(task), None)


def _repeats(task: Task) -> bool:
    """Return whether an episode is the same alone and when it takes turns with others."""

    def opening(seed: int) -> Iterator[object]:
        with contextlib.suppress(PlantError):  # training, or `check`, will report it
            episode = task.backend.run_in_python(seed, safe_actor(task))
            for state, seen in itertools.islice(episode, REPEATED_STEPS):
                yield [each for each in flatten(state) if isinstance(each, NUMBER)], seen

    alone = list(opening(0))
    together = itertools.zip_longest(opening(0), opening(0), opening(1))
    return all(
        first == second == third for first, (second, third, _) in zip(alone, together, strict=False)
    )


def _dead_actuators(task: Task) -> Iterator[str]:
    stage = task.action.stage()
    if not isinstance(stage, Commands):
        return
    zones = task.imperfections.ranges("dead_zone", task.actuator_names)
    for each, (_, zone) in zip(stage.actuators, zones, strict=True):
        if zone * task.imperfections.strength >= max(each.high - each.safe, each.safe - each.low):
            yield (
                f"A dead zone of {zone:g} swallows every command of {each.label.name!r}, which "
                f"goes from {each.low:g} to {each.high:g}. Give it a smaller one, in its own "
                f"units: dead_zone={{{each.label.name!r}: ...}}."
            )


def _unreadable_sensors(task: Task) -> Iterator[str]:
    """Yield a fault for each reading that its declared range would clip to a constant."""
    signals = compile_plant(task).signals
    low, high = np.array([(each.low, each.high) for each in signals]).T
    least, most = np.full(len(signals), np.inf), np.full(len(signals), -np.inf)
    # Slow rollouts are played whole, since input scaling then finds them in the cache.
    slow = task.backend.calls_python
    for rows in [random_rollouts(task)] if slow else random_steps(task, ROLLOUT_STEPS):
        least = np.minimum(least, rows.observations.min(axis=0))
        most = np.maximum(most, rows.observations.max(axis=0))
        margin = np.where(np.isfinite(high - low), (high - low) / 2, np.inf)
        outside = (least > high + margin) | (most < low - margin)
        if not outside.any():  # nearly always after the first step
            return
    for index in np.flatnonzero(outside):
        yield (
            f"{signals[index].name!r} went from {least[index]:.4g} to {most[index]:.4g}, and never "
            f"came near its Signal's range of {low[index]:g} to {high[index]:g}. A policy clips to "
            "that range, so it would see a constant. Correct the range, or leave it out."
        )
