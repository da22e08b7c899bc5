"""The floats of a task's state: what they are called, and how far they range."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from edgeevo.core.columns import leaves
from edgeevo.core.errors import PlantError
from edgeevo.core.stages import Choice
from edgeevo.core.streams import Purpose, Stream, derive
from edgeevo.sim.rehearsal import rehearse
from edgeevo.sim.spaces import Signal
from edgeevo.sim.task import State, Task

EPISODES, STEPS = 8, 60


class Variable(NamedTuple):
    place: int  # among the state's numbers
    name: str  # its field's, or that of an observation that shows it as it is, or "state[2]"
    unit: str
    spread: float  # its deviation under random actions
    moves: bool  # within an episode, as a setpoint may not


def state_variables(task: Task, signals: Sequence[Signal]) -> list[Variable]:
    episodes = [list(_wander(task, number)) for number in range(EPISODES)]
    moments = list(itertools.chain.from_iterable(episodes))
    ranges = [
        np.ptp([[*map(float, leaves(s))] for s, _ in each], axis=0) for each in episodes if each
    ]
    moves = np.any(ranges, axis=0).tolist()
    columns = list(zip(*(leaves(state) for state, _ in moments), strict=True))
    shown = dict(zip(zip(*(seen for _, seen in moments), strict=True), signals, strict=True))
    variables = []
    for index, (column, field) in enumerate(zip(columns, _fields(moments[0][0]), strict=True)):
        if any(isinstance(value, float) for value in column):
            signal = shown.get(column, Signal(f"state[{index}]"))
            name, spread = field or signal.name, float(np.std(column))
            variables.append(Variable(index, name, signal.unit, spread, moves[index]))
    return variables


def _wander(task: Task, number: int) -> Iterator[tuple[State, list[float]]]:
    """In plain Python, where the state can be seen. Later episodes hold each action longer."""
    key, stage = derive(0, Purpose.SURVEY, number), task.action.stage()
    stretches = (age // (1 + number**2) for age in itertools.count())

    def act(seen: list[float]) -> Any:
        random = Stream(key + 1, next(stretches))
        if isinstance(stage, Choice):
            allowed = [k for k in range(stage.count) if not stage.mask or seen[stage.mask[k]] > 0]
            return stage.start + allowed[random.integers(len(allowed))] if allowed else stage.safe
        return task.as_action([random.uniform(each.low, each.high) for each in stage.actuators])

    with contextlib.suppress(PlantError):  # training will report it, if it gets there
        yield from itertools.islice(rehearse(task, key, act), STEPS)


def _fields(state: State, name: str = "") -> Iterator[str]:
    if not isinstance(state, tuple):
        yield name
        return
    for index, item in enumerate(state):
        field = state._fields[index] if hasattr(state, "_fields") else name and str(index)
        yield from _fields(item, f"{name}.{field}" if name else field)
