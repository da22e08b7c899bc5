"""Control loops, by which a task says which signal is to follow which setpoint."""

import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace

from edgeevo.core.errors import InputError, suggest
from edgeevo.core.limits import LARGEST
from edgeevo.sim.spaces import parts_named

MOST_LOOPS = 16


@dataclass(frozen=True)
class Loop:
    """An observation that is to follow a setpoint. It gives a PID baseline and step responses.

    ```python
    task = ee.Task(..., loops=[ee.Loop("temp", "setpoint")])
    ```

    A step begins with each episode, and whenever the setpoint changes. Its size is the error then.

    Attributes:
        measured: The name of the observation.
        setpoint: The name of another observation, or a constant.
        actuator: The actuator that the loop's PID drives, or several with a weight each, as in
            `{"left": -1, "right": 1}`. By default it is the only one, or else loops and actuators
            are paired in order. Loops that share an actuator are summed.
        band: The error within which a step has settled, as a share of the step.
        duration: The seconds for which a step is measured, such as those before a load arrives. A
            step that does not last so long is left out. By default it lasts until the next one.
        smallest_step: Steps up to this size, in the signal's unit, are left out of overshoot, rise
            time and settling time. Noise would be a large share of them.
    """

    measured: str
    setpoint: str | float
    actuator: str | Mapping[str, float] | None = None
    _: KW_ONLY
    band: float = 0.02
    duration: float | None = None
    smallest_step: float = 0.0

    def __post_init__(self) -> None:
        weights = self.actuator if isinstance(self.actuator, Mapping) else {"": 1}
        if not isinstance(self.measured, str) or self.measured == self.setpoint:
            fault = "measured must be the name of an observation, and setpoint another"
        elif not isinstance(self.setpoint, str) and not _is_within(self.setpoint, -LARGEST):
            fault = "setpoint must be the name of an observation, or a number"
        elif not weights or not all(_is_within(w, -LARGEST) and w for w in weights.values()):
            fault = "each actuator needs a weight that is not 0"
        elif not _is_within(self.band, 1e-9, 0.5):
            fault = "band must be a share of the step up to 0.5, such as 0.02 for 2%"
        elif self.duration is not None and not _is_within(self.duration, 1e-9):
            fault = "duration must be a time in seconds, above 0"
        elif not _is_within(self.smallest_step, 0):
            fault = "smallest_step must be a number, 0 or more"
        else:
            return
        raise InputError(f"In the loop of {self.measured!r}, {fault}.")

    @property
    def actuator_weights(self) -> dict[str, float]:
        """The weight of each actuator that it names."""
        if isinstance(self.actuator, Mapping):
            return dict(self.actuator)
        return {} if self.actuator is None else {str(self.actuator): 1.0}

    def steps_measured(self, dt: float) -> float:
        """Return `duration` in control periods, which is infinite if it has none."""
        return max(1, round(self.duration / dt)) if self.duration else math.inf


def checked_loops(
    given: Sequence[Loop], observations: Sequence[str], actuators: Sequence[str]
) -> tuple[Loop, ...]:
    """Return a Task's loops, with one for each part of an array, and refuse wrong names."""
    if not isinstance(given, list | tuple) or not all(isinstance(each, Loop) for each in given):
        raise InputError("A task's loops are a list, as in loops=[ee.Loop('temp', 'setpoint')].")
    loops = tuple(part for loop in given for part in _parts(loop, observations))
    if len(loops) > MOST_LOOPS:
        raise InputError(f"A task can have {MOST_LOOPS} loops, and this one has {len(loops)}.")
    for index, loop in enumerate(loops):
        for name in (loop.measured, loop.setpoint):
            if isinstance(name, str) and observations.count(name) != 1:
                remedy = "Name each of them: Task(observations=[...])."
                hint = suggest(name, observations) if observations else remedy
                raise InputError(f"A loop names {name!r}, which is not one observation. {hint}")
        for name in loop.actuator_weights.keys() - set(actuators):
            hint = suggest(str(name), actuators)
            raise InputError(f"A loop names {name!r}, which is no actuator. {hint}")
        if any(other.measured == loop.measured for other in loops[:index]):
            raise InputError(f"Two loops measure {loop.measured!r}. Keep one of them.")
    return loops


def _parts(loop: Loop, names: Sequence[str]) -> list[Loop]:
    measured, setpoint = parts_named(loop.measured, names), loop.setpoint
    setpoints = parts_named(setpoint, names) if isinstance(setpoint, str) else [setpoint]
    if len(setpoints) not in (1, len(measured)):
        raise InputError(f"{loop.measured!r} and its setpoint {setpoint!r} differ in size.")
    return [
        replace(loop, measured=name, setpoint=setpoints[index % len(setpoints)])
        for index, name in enumerate(measured)
    ]


def _is_within(value: object, low: float, high: float = LARGEST) -> bool:
    return isinstance(value, numbers.Real) and low <= float(value) <= high
