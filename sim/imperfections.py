"""The ways in which a real plant differs from its equations, as switches for any Task."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, Self

import msgspec
import numpy as np

from edgeevo.core.errors import InputError, suggest
from edgeevo.core.limits import LARGEST, require_within
from edgeevo.core.records import Record

Range = tuple[float, float]

MOST_DELAY, MOST_SUBSTEPS = 1000, 16
SENSOR_SWITCHES = "noise", "bias", "resolution"
FORMS = {
    "vary": "a share or a pair (low, high) for each parameter, by name",
    **dict.fromkeys(SENSOR_SWITCHES, "a number, or one for each observation by name"),
    "delay": "a whole number of control periods, or a pair (low, high)",
    "lag": "a number of seconds, or a pair (low, high)",
    "dead_zone": "a number, or a pair (low, high)",
    "pushes": "a number for each state variable, by name",
    "strength": "a number",
    **dict.fromkeys(("push_every", "substeps", "phase_in"), "a whole number"),
}


class Imperfections(Record, frozen=True, kw_only=True):
    """Every switch is off by default. A pair (low, high) is drawn from anew for each episode.

    Attributes:
        vary: For each parameter by name, a share to be off by (0.2 is up to 20% either way) or a
            pair of values.
        noise: The deviation of each reading, by observation and in its units. One number is for
            every observation, as with the next two.
        bias: A reading is off by up to this much, for a whole episode.
        resolution: Readings are whole multiples of this, as an encoder's are.
        delay: The control periods that an action takes to reach the plant.
        lag: The time constant with which the actuator follows, in seconds.
        dead_zone: So much of a command, either side of the safe one, is lost.
        pushes: A state variable, by name or position, jumps by up to this much at each push.
        push_every: The mean number of control periods between pushes.
        substeps: `step` is called so many times in a control period, with `p.dt` that much shorter.
        strength: Scales all of the above but `substeps`.
        phase_in: The generations that a search takes to meet their full strength, from none.
    """

    vary: dict[str, float | Range] = {}  # noqa: RUF012 - msgspec copies it
    noise: float | dict[str, float] = 0.0
    bias: float | dict[str, float] = 0.0
    resolution: float | dict[str, float] = 0.0
    delay: int | tuple[int, int] = 0
    lag: float | Range = 0.0
    dead_zone: float | Range = 0.0
    pushes: dict[str, float] = {}  # noqa: RUF012
    push_every: int = 100
    substeps: int = 1
    strength: float = 1.0
    phase_in: int = 0

    def changed(self, **changes: Any) -> Self:
        """With other values for some switches. Whatever their source, they are checked here."""
        kinds = {field.name: field.type for field in msgspec.structs.fields(self)}
        values = msgspec.structs.asdict(self)
        values |= {name.replace("-", "_"): value for name, value in changes.items()}
        for name, value in values.items():
            if name not in kinds:
                raise InputError(f"There is no imperfection {name!r}. {suggest(name, kinds)}")
            try:
                values[name] = msgspec.convert(_plain(value), kinds[name], strict=False)
            except msgspec.ValidationError:
                raise InputError(f"{name} must be {FORMS[name]}, not {value!r}.") from None
        checked = type(self)(**values)
        checked._require_sense()
        return checked

    def _require_sense(self) -> None:
        for name in ("vary", *SENSOR_SWITCHES, "pushes"):
            for key, value in _entries(name, getattr(self, name)):
                if isinstance(value, tuple):
                    _require_range(key, value, -math.inf, math.inf)
                elif name == "vary" and not 0 <= value < 1:
                    raise InputError(
                        f"{key} is a share, such as 0.2 for up to 20% either way, or a pair of "
                        f"values such as [0.5, 2]; not {value:g}."
                    )
                else:
                    require_within(key, value, 0, LARGEST)
        for name, most in (("delay", MOST_DELAY), ("lag", LARGEST), ("dead_zone", LARGEST)):
            _require_range(name, ends(getattr(self, name)), 0, most)
        require_within("push_every", self.push_every, 1, 10**9)
        require_within("substeps", self.substeps, 1, MOST_SUBSTEPS)
        require_within("strength", self.strength, 0, 10)
        require_within("phase_in", self.phase_in, 0, 10**9)

    @property
    def are_random(self) -> bool:
        ranges = map(ends, (self.delay, self.lag, self.dead_zone))
        drawn = any(low < high for low, high in ranges) or ends(self.delay)[1] * self.strength % 1
        return bool(drawn or self.vary or self.noise or self.bias or self.pushes)

    @property
    def surround_plant(self) -> bool:
        """Whether any but the sub-steps, which are inside it, are on."""
        actuator = any(ends(each)[1] for each in (self.delay, self.lag, self.dead_zone))
        return bool(actuator or self.are_random or self.resolution)

    def as_dict(self) -> dict[str, Any]:
        """The switches that are on, as a file holds them."""
        switches = msgspec.structs.asdict(self).items()
        return {name: _plain(value) for name, value in switches if value != getattr(IDEAL, name)}

    def __str__(self) -> str:
        pairs = (pair for name, value in self.as_dict().items() for pair in _entries(name, value))
        return ", ".join(f"{name}={value}" for name, value in pairs) or "none"


IDEAL = Imperfections()


def ends(value: float | Range) -> Range:
    return value if isinstance(value, tuple) else (value, value)


def _entries(switch: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        yield from ((f"{switch}.{name}", each) for name, each in value.items())
    else:
        yield switch, value


def _require_range(name: str, pair: Range, least: float, most: float) -> None:
    for end in pair:
        require_within(name, end, max(least, -1e300), min(most, 1e300))
    if pair[0] > pair[1]:
        raise InputError(f"{name} needs its lower end first, not {list(pair)}.")


def _plain(value: Any) -> Any:
    """Without numpy's types, and with a position as a key written as TOML must write it."""
    if isinstance(value, Mapping):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, tuple | list):
        return [_plain(each) for each in value]
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value
