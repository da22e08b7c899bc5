"""The limits on step responses and on signals that a task can require of its controller."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np

from edgeevo.core.errors import InputError, suggest
from edgeevo.core.limits import LARGEST, require_within
from edgeevo.core.serialization import Record
from edgeevo.sim.loops import Loop
from edgeevo.sim.spaces import by_part

STEP_METRICS = "overshoot", "rise_time", "settling_time", "steady_error"
BOUNDS = "lowest", "highest"


class Limit(NamedTuple):
    """One specification of one signal."""

    metric: str  # one of STEP_METRICS or BOUNDS
    signal: str
    value: float


class Specifications(Record, frozen=True, kw_only=True):
    """What a controller must achieve in an episode, on the true signals and not their readings.

    An episode that misses any of them is no success and loses reward, so training seeks to meet
    them. `edgeevo evaluate` and `edgeevo hil` fail if too few episodes meet them all.

    ```python
    task.with_specifications(overshoot=5, settling_time=120, highest={"temp": 60})
    ```

    The first four need the task's `loops`. Each is one number for all loops, or one for each by the
    name of its measured signal. Of several steps in an episode, the worst counts.

    Attributes:
        overshoot: The most by which the signal may pass its setpoint, in percent of the step.
            A signal that does not rise to 90% of the step misses this too.
        rise_time: The most seconds that it may take from 10% to 90% of the step.
        settling_time: The most seconds until it stays within the loop's `band`.
        steady_error: The largest error just before the next step or the episode's end.
        lowest: The least value of an observation, an actuator or a state variable, by name.
        highest: The greatest value of one.
        share: The share of episodes that must meet them all.
        penalty: The reward that an episode loses for a narrow miss. A wide one loses up to twice
            as much, and failing the task's `success` half as much. By default it is half of what
            poor control loses in an episode.
    """

    overshoot: float | dict[str, float] | None = None
    rise_time: float | dict[str, float] | None = None
    settling_time: float | dict[str, float] | None = None
    steady_error: float | dict[str, float] | None = None
    lowest: dict[str, float] = {}  # noqa: RUF012 - msgspec copies it
    highest: dict[str, float] = {}  # noqa: RUF012
    share: float = 0.95
    penalty: float | None = None

    def changed(self, **changes: Any) -> Self:
        """Return a copy with other values for some settings, and check all of them."""
        for name in changes.keys() - set(self.__struct_fields__):
            raise InputError(f"Unknown specification {name!r}. {suggest(name, _FORMS)}")
        settings = msgspec.structs.asdict(self) | changes
        for name, value in settings.items():
            try:
                plain = msgspec.to_builtins({name: value}, enc_hook=lambda x: np.array(x).tolist())
                settings[name] = getattr(msgspec.convert(plain, type(self)), name)
            except (msgspec.ValidationError, RecursionError):
                raise InputError(f"{name} must be {_FORMS[name]}, not {value!r}.") from None
            value, least = settings[name], -LARGEST if name in BOUNDS else 0
            for each in value.values() if isinstance(value, dict) else [value or 0]:
                require_within(name, each, least, 1 if name == "share" else LARGEST)
        return type(self)(**settings)

    def as_dict(self) -> dict[str, Any]:
        """Return the settings that are not at their defaults, as a policy records them."""
        return msgspec.to_builtins(self)  # type: ignore[no-any-return]

    def step_limits(self, loops: Sequence[Loop]) -> Iterator[Limit]:
        """Yield a limit for each loop and metric that has one, and refuse a wrong name."""
        names = [loop.measured for loop in loops]
        for metric in STEP_METRICS:
            if (given := getattr(self, metric)) is None:
                continue
            if not loops:
                raise InputError(
                    f"To require {metric}, the task must say which signal follows which setpoint: "
                    "Task(..., loops=[ee.Loop('temp', 'setpoint')])."
                )
            values = given if isinstance(given, dict) else dict.fromkeys(names, given)
            for name, value in by_part(values, names).items():
                if name not in names:
                    hint = suggest(name, names)
                    raise InputError(f"{metric} names {name!r}, which no loop measures. {hint}")
                yield Limit(metric, name, value)

    @property
    def are_required(self) -> bool:
        """Whether there is any limit."""
        return any(getattr(self, name) not in (None, {}) for name in (*STEP_METRICS, *BOUNDS))


_FORMS = {
    **dict.fromkeys(STEP_METRICS, "a number, or one for each loop by its measured signal"),
    **dict.fromkeys(BOUNDS, "a number for each signal by name, as in {'temp': 60}"),
    **dict.fromkeys(("share", "penalty"), "a number"),
}
NOTHING_REQUIRED = Specifications()
