"""Finds the names and the typical ranges of the floats in a task's state."""

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field, is_dataclass
from typing import Any, NamedTuple

import numpy as np

from edgeevo.core.errors import PlantError
from edgeevo.core.jit.rng import Purpose, Stream, derive_seed
from edgeevo.core.model.actions import Commands, allowed_values
from edgeevo.sim.backends.base import State
from edgeevo.sim.backends.caches import task_cache
from edgeevo.sim.backends.interpreter import NUMBER
from edgeevo.sim.plants.inspection import checked_signals
from edgeevo.sim.task import Task
from edgeevo.sim.tracing.forms import flatten

EPISODES, STEPS = 8, 60


class StateVariable(NamedTuple):
    """One float of a task's state."""

    place: int  # among the state's numbers
    names: tuple[str, ...]  # all that refer to it, the most descriptive first
    unit: str
    spread: float  # its standard deviation under random actions
    moves: bool  # whether it changes within an episode, which a setpoint may not

    @property
    def name(self) -> str:
        """Its most descriptive name."""
        return self.names[0]


@dataclass(frozen=True)
class _CacheKey:
    """A key that is equal for tasks that differ only in their wrappers, as in a sweep."""

    plant: tuple[object, ...]
    task: Task = field(compare=False)


def state_variables(task: Task) -> tuple[StateVariable, ...]:
    """Return the floats of the task's state, as a few random episodes in Python show them."""
    settings = (
        tuple(flatten(task.p)),
        task.frames,
        task.substeps,
        task.action.stage(),
        *task.observations,
    )
    return _variables(_CacheKey(task.functions.identity() + settings, task))


@task_cache(16)
def _variables(subject: _CacheKey) -> tuple[StateVariable, ...]:
    task, signals = subject.task, checked_signals(subject.task)
    episodes = [each for number in range(EPISODES) if (each := list(_random_episode(task, number)))]
    states, readings = zip(*itertools.chain.from_iterable(episodes), strict=True)
    if len({len(flatten(state)) for state in states}) > 1:
        return ()  # a list in it grows, so no number has a fixed place
    columns = list(zip(*map(_numbers, states), strict=True))
    ranges = [np.ptp(np.array([_numbers(s) for s, _ in each], float), axis=0) for each in episodes]
    showing = dict(zip(zip(*readings, strict=True), signals, strict=True))
    shown = [showing.get(column) for column in columns] if task.observe else signals

    fields = list(_paths(states[0]))
    given = [own or (seen.name if seen else "") for own, seen in zip(fields, shown, strict=True)]
    in_code = task.backend.state_names()
    local = [in_code.get(place, "") for place in range(len(columns))]
    variables = []
    for place, (column, seen) in enumerate(zip(columns, shown, strict=True)):
        if not any(isinstance(value, float) for value in column):
            continue
        declared = given[place] if fields[place] or task.observations else ""  # no "observation 2"
        from_code = "" if local[place] in given or local.count(local[place]) > 1 else local[place]
        names = filter(None, (declared, from_code, given[place], f"state[{place}]", str(place)))
        spread = float(np.std(column)) if len(set(column)) > 1 else 0.0  # not a rounding error
        moves = any(each[place] for each in ranges)
        variables.append(
            StateVariable(place, tuple(names), seen.unit if seen else "", spread, moves)
        )
    return tuple(variables)


def _numbers(state: State) -> list[Any]:
    """Return a state's numbers, with 0 for each other object in it."""
    return [item if isinstance(item, NUMBER) else 0 for item in flatten(state)]


def _random_episode(task: Task, number: int) -> Iterator[tuple[State, list[float]]]:
    """Yield an episode of random actions. Higher numbers hold each action longer."""
    key, stage = derive_seed(0, Purpose.RANDOM_ROLLOUTS, number), task.action.stage()
    substreams = (count // (1 + number**2) for count in itertools.count())

    def act(seen: list[float]) -> Any:
        random = Stream(key + 1, next(substreams))
        if not isinstance(stage, Commands):
            allowed = (allowed_values(part, seen) for part in stage.parts)
            return task.as_action([values[random.integers(len(values))] for values in allowed])
        return task.as_action([random.uniform(each.low, each.high) for each in stage.actuators])

    with contextlib.suppress(PlantError):  # training will report it, if it gets there
        yield from itertools.islice(task.backend.run_in_python(key, act), STEPS)


def _paths(state: State, stem: str = "") -> Iterator[str]:
    """Yield a name for each number, such as "arm.angle" or "arm.0", or "" if no field names it."""
    named = vars(state) if is_dataclass(state) else getattr(state, "_asdict", lambda: state)()
    if isinstance(named, dict):
        for name, item in named.items():
            yield from _paths(item, f"{stem}.{name}" if stem else str(name))
    elif isinstance(state, tuple | list | np.ndarray):
        for index, item in enumerate(flatten(state) if isinstance(state, np.ndarray) else state):
            yield from _paths(item, stem and f"{stem}.{index}")
    else:
        yield stem
