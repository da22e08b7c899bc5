"""The ways in which a real plant differs from its equations, which any Task can simulate."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import msgspec
import numpy as np

from edgeevo.core.errors import InputError, suggest
from edgeevo.core.limits import LARGEST, require_within
from edgeevo.core.serialization import Record

Range = tuple[float, float]

MAX_DELAY, MAX_SUBSTEPS = 1000, 16
SENSOR_IMPERFECTIONS = "noise", "bias", "resolution"
ACTUATOR_IMPERFECTIONS = "delay", "lag", "dead_zone"
ALL = "all"  # in place of an actuator's name: those that are not named
_EACH = "a pair (low, high), or either for each actuator by name"
FORMS = {
    "vary": "a share or a pair (low, high) for each parameter, by name",
    **dict.fromkeys(SENSOR_IMPERFECTIONS, "a number, or one for each observation by name"),
    "offset": "a number for each observation, by name",
    "delay": f"a number of control periods, {_EACH}",
    "lag": f"a number of seconds, {_EACH}",
    "dead_zone": f"a number, {_EACH}",
    "pushes": "a number for each state variable, by name",
    "strength": "a number",
    **dict.fromkeys(("push_every", "substeps", "phase_in"), "a whole number"),
}


class Imperfections(Record, frozen=True, kw_only=True):
    """The differences between a real plant and its model, for domain randomisation.

    All are off by default. From a pair `(low, high)`, a new value is drawn for each episode.

    ```python
    task.with_imperfections(vary={"mass": 0.2}, noise={"angle": 0.01}, delay=(0, 2))
    ```

    Attributes:
        vary: For each parameter by name, the share by which it may be off (0.2 is up to 20% either
            way), or a pair of values.
        noise: The standard deviation of each reading, by observation and in its units. A single
            number applies to every observation, as it does for `bias` and `resolution`.
        bias: The most by which a reading is off for a whole episode.
        resolution: The step of which readings are whole multiples, as an encoder's are.
        offset: By observation, an amount that is added to its readings in every episode.
        delay: The number of control periods that an action takes to reach the plant. It may be a
            fraction, and a pair of whole numbers draws only whole numbers. Like `lag` and
            `dead_zone`, it may be given for each actuator by name, with "all" for the rest.
        lag: The time constant with which the actuator follows its command, in seconds.
        dead_zone: The amount of a command, on either side of the safe one, that is lost.
        pushes: For a state variable, by name or position, the most by which a push moves it.
        push_every: The mean number of control periods between pushes.
        substeps: The number of calls of `step` in a control period, with `p.dt` that much shorter.
        strength: A factor on the size of all of the above but `substeps`.
        phase_in: The number of generations over which training raises them to full strength.
    """

    vary: dict[str, float | Range] = {}  # noqa: RUF012 - msgspec copies it
    noise: float | dict[str, float] = 0.0
    bias: float | dict[str, float] = 0.0
    resolution: float | dict[str, float] = 0.0
    offset: dict[str, float] = {}  # noqa: RUF012
    delay: float | Range | dict[str, float | Range] = 0
    lag: float | Range | dict[str, float | Range] = 0.0
    dead_zone: float | Range | dict[str, float | Range] = 0.0
    pushes: dict[str, float] = {}  # noqa: RUF012
    push_every: int = 100
    substeps: int = 1
    strength: float = 1.0
    phase_in: int = 0

    def changed(self, **changes: Any) -> Self:
        """Return a copy with other values for some settings, and check all of them."""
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
        checked = type(self)(**values | {"delay": _with_ints(values["delay"])})
        checked._require_valid()
        return checked

    def _require_valid(self) -> None:
        for name in ("vary", *SENSOR_IMPERFECTIONS, "pushes"):
            for key, value in _entries(name, getattr(self, name)):
                if isinstance(value, tuple):
                    _require_range(key, value, -1e300, 1e300)
                elif name == "vary" and not 0 <= value < 1:
                    raise InputError(
                        f"{key} is a share, such as 0.2 for up to 20% either way, or a pair of "
                        f"values such as [0.5, 2]; not {value:g}."
                    )
                else:
                    require_within(key, value, 0, LARGEST)
        for key, value in _entries("offset", self.offset):
            require_within(key, value, -LARGEST, LARGEST)
        for name, most in (("delay", MAX_DELAY), ("lag", LARGEST), ("dead_zone", LARGEST)):
            for key, value in _entries(name, getattr(self, name)):
                _require_range(key, ends(value), 0, most)
        require_within("push_every", self.push_every, 1, 10**9)
        require_within("substeps", self.substeps, 1, MAX_SUBSTEPS)
        require_within("strength", self.strength, 0, 10)
        require_within("phase_in", self.phase_in, 0, 10**9)

    def ranges(self, setting: str, actuators: Sequence[str]) -> list[Range]:
        """Return each named actuator's range of the delay, the lag or the dead zone."""
        return [*map(ends, by_actuator(setting, getattr(self, setting), actuators))]

    def varied_range(self, name: str, nominal: float) -> Range:
        """Return the range from which `vary` draws a number of a parameter, at this strength."""
        spread = self.vary[name]
        pair = spread if isinstance(spread, tuple) else nominal * (1 + spread * np.array([-1, 1]))
        low, high = nominal + self.strength * (np.array(pair) - nominal)
        return float(low), float(high)

    def _given_ranges(self, *settings: str) -> list[Range]:
        return [ends(each) for name in settings for _, each in _entries(name, getattr(self, name))]

    def steady(self) -> "Imperfections":
        """Return only the sub-steps, and the least delay, lag and dead zone at this strength."""

        def least(value: Any, is_delay: bool = False) -> Any:
            if isinstance(value, dict) and list(value) != [ALL]:
                return {name: least(each, is_delay) for name, each in value.items()}
            pair = ends(_bare(value))
            lowest = self.strength * pair[0]
            return int(lowest) if is_delay and not is_fractional(pair) else lowest

        return Imperfections(
            substeps=self.substeps,
            delay=least(self.delay, is_delay=True),
            lag=least(self.lag),
            dead_zone=least(self.dead_zone),
        )

    @property
    def are_random(self) -> bool:
        """Whether they may differ from episode to episode."""
        drawn = any(low < high for low, high in self._given_ranges(*ACTUATOR_IMPERFECTIONS))
        delays = self._given_ranges("delay")
        drawn |= any(high % 1 or high * self.strength % 1 for _, high in delays)
        return bool(drawn or self.vary or self.noise or self.bias or self.pushes)

    @property
    def need_wrapper(self) -> bool:
        """Whether any is on but the sub-steps, which are compiled into the plant itself."""
        actuator = any(high for _, high in self._given_ranges(*ACTUATOR_IMPERFECTIONS))
        return bool(actuator or self.are_random or self.resolution or self.offset)

    def as_dict(self) -> dict[str, Any]:
        """Return the settings that are on, in the form in which a file holds them."""
        values = msgspec.structs.asdict(self)
        values |= {name: _bare(values[name]) for name in ACTUATOR_IMPERFECTIONS}
        return {name: _plain(each) for name, each in values.items() if each != getattr(IDEAL, name)}

    def __str__(self) -> str:
        pairs = (pair for name, value in self.as_dict().items() for pair in _entries(name, value))
        return ", ".join(f"{name}={value}" for name, value in pairs) or "none"


IDEAL = Imperfections()


def ends(value: float | Range) -> Range:
    """Return a range as it is, and a number as a range of no width."""
    return value if isinstance(value, tuple) else (value, value)


def is_fractional(delay: Range) -> bool:
    """Return whether a range of delays holds fractions of a period, and not only whole ones."""
    return any(end % 1 for end in delay)


def by_actuator(setting: str, value: Any, actuators: Sequence[str]) -> list[Any]:
    """Return a value for each named actuator, from one for all or from a dict by name."""
    if not isinstance(value, Mapping):
        return [value] * len(actuators)
    for name in value:
        if name != ALL and name not in actuators:
            hint = suggest(str(name), actuators)
            raise InputError(f"{setting} names {name!r}, which is no actuator. {hint}")
    return [value.get(name, value.get(ALL, 0)) for name in actuators]


def _bare(value: Any) -> Any:
    return value[ALL] if isinstance(value, dict) and list(value) == [ALL] else value


def _with_ints(value: Any) -> Any:
    """Return the value with its whole numbers as ints, which is how files record delays."""
    if isinstance(value, dict):
        return {name: _with_ints(each) for name, each in value.items()}
    if isinstance(value, tuple):
        return tuple(map(_with_ints, value))
    return int(value) if value.is_integer() else value


def _entries(setting: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        yield from ((f"{setting}.{name}", each) for name, each in value.items())
    else:
        yield setting, value


def _require_range(name: str, pair: Range, least: float, most: float) -> None:
    for end in pair:
        require_within(name, end, least, most)
    if pair[0] > pair[1]:
        raise InputError(f"{name} needs its lower end first, not {list(pair)}.")


def _plain(value: Any) -> Any:
    """Return the value without numpy's types, and with keys as strings, as TOML needs."""
    if isinstance(value, Mapping):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, tuple | list):
        return [_plain(each) for each in value]
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value
