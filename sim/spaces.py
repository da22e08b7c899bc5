"""The observations that a task's controller gets, and the actions that it may take."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any, TypeAlias, TypeVar

import numpy as np
from msgspec import structs
from numpy.typing import ArrayLike

from edgeevo.core.errors import InputError, suggest
from edgeevo.core.limits import LARGEST, NODES, OBSERVATIONS, require_within
from edgeevo.core.model.signal_stages import require_turn
from edgeevo.core.model.wiring import Actuator, Choice, Choices, Commands, Label, Level

ACTION_MASK = "action_mask"  # Gymnasium's name for it


@dataclass(frozen=True)
class Signal:
    """One observation of a task, or an array of them.

    Attributes:
        name: The name by which inputs, imperfections and exports refer to it.
        unit: Its unit, for reports and exported headers.
        low: The value below which a policy clips it.
        high: The value above which a policy clips it.
        bins: If this is set, a policy sees only which of this many equal parts of the range the
            value is in.
        scaled: Whether a policy scales it to about -1 to 1. Turn this off for a flag.
        turn: For an angle, how much it grows in one revolution.
        size: If this is set, it stands for so many observations, "name[0]", "name[1]" and so on.
            In inputs and imperfections, its name means all of them.
    """

    name: str
    unit: str = ""
    low: float = -math.inf
    high: float = math.inf
    _: KW_ONLY
    bins: int = 0
    scaled: bool = True
    turn: float = 0.0
    size: int | None = None

    def __post_init__(self) -> None:
        if self.size is not None:
            if not isinstance(self.size, Integral):
                raise InputError(f"The size of {self.name!r} must be a whole number.")
            require_within(f"The size of {self.name!r}", self.size, 1, OBSERVATIONS)
        if np.ndim(self.low) or np.ndim(self.high):
            raise InputError(
                f"low and high of {self.name!r} are one number each. For parts with bounds of "
                f"their own, list Signal('{self.name}[0]', ...), Signal('{self.name}[1]', ...)."
            )
        if not self.low < self.high:
            raise InputError(f"The observation {self.name!r} needs low < high.")
        if self.bins and not self.bounded:
            raise InputError(f"The observation {self.name!r} needs low and high to have bins.")
        if self.turn:
            require_turn(self.turn)

    @property
    def bounded(self) -> bool:
        """Whether both bounds are finite."""
        return self.low > -LARGEST and self.high < LARGEST

    def parts(self) -> list["Signal"]:
        """Return a Signal for each single observation that it stands for."""
        if self.size is None:
            return [self]
        return [replace(self, name=f"{self.name}[{n}]", size=None) for n in range(self.size)]


def parts_named(name: str, names: Sequence[str]) -> list[str]:
    """Return those of `names` that are parts of the array of this name, or else the name itself."""
    parts = [each for each in names if re.fullmatch(rf"{re.escape(name)}\[\d+\]", each)]
    return [name] if name in names or not parts else parts


def by_part(values: Mapping[str, float], names: Sequence[str]) -> dict[str, float]:
    """Return the values with an array's given to each of its parts that has none of its own."""
    return {
        part: values.get(part, value)
        for name, value in values.items()
        for part in parts_named(name, names)
    }


def mask_signals(count: int) -> tuple[Signal, ...]:
    """Return the observations that carry a Gymnasium environment's mask of `count` actions."""
    return tuple(Signal(f"{ACTION_MASK}[{n}]", low=0, high=1, scaled=False) for n in range(count))


@dataclass(frozen=True)
class Discrete:
    """An action that is a choice among whole numbers.

    Attributes:
        count: The number of actions.
        start: The first action.
        safe: The action that a policy takes when a sensor fails. By default it is 0, or `start` if
            0 is not an action.
        mask: For each action, the name or index of the observation that must be positive to allow
            it.
        name: The actuator's name.
    """

    count: int
    _: KW_ONLY
    start: int = 0
    safe: int | None = None
    mask: Sequence[int | str] = ()
    name: str = "action"

    def __post_init__(self) -> None:
        self.stage()

    def stage(self) -> Choice:
        """Return the action stage of a policy for this action."""
        safe = _default_safe(self.start, self.count) if self.safe is None else self.safe
        mask = _checked_mask(self.mask)
        return Choice(int(self.count), int(safe), int(self.start), mask, label=Label(self.name))

    def with_mask_indices(self, names: Sequence[str]) -> "Discrete":
        """Return the same action with each name in the mask replaced by its index in `names`."""
        return _with_mask_indices(self, names)

    def example(self) -> int:
        """Return the safe action, in the form in which `step` gets it."""
        return self.stage().safe


@dataclass(frozen=True)
class Continuous:
    """An action of real commands.

    `step` gets several commands as an array if the bounds are arrays, if `shape` is given or if
    the state holds an array. Otherwise it gets a tuple.

    Each attribute is one value for all commands, or a sequence with one for each.

    Attributes:
        low: The lowest command.
        high: The highest command.
        safe: The command that a policy gives when a sensor fails. By default it is the one nearest
            to 0.
        name: The actuator's name.
        unit: The command's unit, for reports and exported headers.
        rate_limit: The fastest that a policy changes the command, in its units a second. A jump to
            the safe command is exempt.
        shape: The shape of an array of commands, such as 4, if the bounds do not show it.
    """

    low: ArrayLike
    high: ArrayLike
    _: KW_ONLY
    safe: ArrayLike | None = None
    name: str | Sequence[str] = "action"
    unit: str | Sequence[str] = ""
    rate_limit: ArrayLike | None = None
    shape: int | tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        self.rate_limits()

    def rate_limits(self) -> list[float]:
        """Return the rate limit of each command, which is infinite if it has none."""
        size, given = self.stage().size, math.inf if self.rate_limit is None else self.rate_limit
        try:
            rates = self._for_each(np.asarray(given, np.float64))
        except (ValueError, TypeError):
            rates = np.zeros(size)
        if not (rates > 0).all():
            raise InputError(
                "rate_limit must be above 0, in the action's units a second: one number, or one "
                f"for each command, not {self.rate_limit!r}."
            )
        return [float(rate) for rate in rates]

    def stage(self) -> Commands:
        """Return a policy's action stage, without the rate limit, which needs a period."""
        return self._stage

    @cached_property
    def _shape(self) -> tuple[int, ...]:
        given = () if self.shape is None else self.shape
        return np.broadcast_shapes(np.shape(self.low), np.shape(self.high), given)

    def _for_each(self, value: Any) -> Any:
        return np.broadcast_to(value, self._shape or 1).ravel()

    @cached_property
    def _stage(self) -> Commands:
        try:
            count = math.prod(self._shape)
            require_within("The number of commands", count, 1, NODES)
            safe = np.clip(0, self.low, self.high) if self.safe is None else self.safe
            columns = map(self._for_each, (self.low, self.high, safe, self.unit))
            rows = zip(*columns, _names(self.name, count), strict=True)
        except InputError:
            raise
        except (ValueError, TypeError):
            raise InputError(
                "Continuous needs low, high, safe, name and unit to be single values, or "
                "sequences of one length, which must fit any shape."
            ) from None
        return Commands(
            tuple(
                _actuator(Label(str(name), str(unit)), float(low), float(high), float(safe))
                for low, high, safe, unit, name in rows
            )
        )

    def example(self) -> Any:
        """Return the safe action, in the form in which `step` gets it."""
        safe = tuple(actuator.safe for actuator in self.stage().actuators)
        return _as_given(safe, self._shape, self.shape, self.low, self.high)


class _SeveralChoices:
    """What the actions of several whole numbers share."""

    safe: ArrayLike | None
    name: str | Sequence[str]

    def __post_init__(self) -> None:
        self.stage()

    def stage(self) -> Choices:
        """Return the action stage of a policy for this action."""
        return self._stage

    def example(self) -> Any:
        """Return the safe action, in the form in which `step` gets it."""
        raise NotImplementedError

    def _ranges(self) -> tuple[Any, Any]:
        """Return the first value and the count of each number, in the action's shape."""
        raise NotImplementedError

    def _part(self, count: int, safe: int, start: int, label: Label) -> Choice | Level:
        """Return a Level whose values share the outputs from -1 to 1 equally."""
        return Level(count, safe, start, count / 2, count / 2, label)

    @cached_property
    def _shape(self) -> tuple[int, ...]:
        shape: tuple[int, ...] = np.broadcast_shapes(*map(np.shape, self._ranges()))
        return shape

    @cached_property
    def _stage(self) -> Choices:
        try:
            size = math.prod(self._shape)
            require_within("The number of choices", size, 1, NODES)
            starts, counts = (self._whole_numbers(each) for each in self._ranges())
            guessed = [*map(_default_safe, starts, counts)]
            safe = guessed if self.safe is None else self._whole_numbers(self.safe)
            labels = [Label(str(name)) for name in _names(self.name, size)]
        except InputError:
            raise
        except (ValueError, TypeError):
            raise InputError(
                f"{type(self).__name__} takes whole numbers: one for all of its choices, or one "
                f"for each. It also takes one name, or one for each. It was given {self}."
            ) from None
        stage = Choices(tuple(map(self._part, counts, safe, starts, labels)))
        require_within("The number of network outputs", stage.outputs, 1, NODES)
        return stage

    def _whole_numbers(self, given: Any) -> list[int]:
        numbers = np.broadcast_to(np.asarray(given, np.float64), self._shape or 1).ravel().tolist()
        if not all(number.is_integer() for number in numbers):
            raise ValueError(given)
        return [int(number) for number in numbers]


@dataclass(frozen=True)
class MultiDiscrete(_SeveralChoices):
    """An action of several choices at once, such as a gear and a valve's position.

    The network has an output for each value of each choice. `step` gets a tuple of ints, or an
    array if `counts` is one or the state holds one. Each option is one value for all choices, or a
    sequence with one for each.

    Attributes:
        counts: The number of values of each choice.
        start: The first value.
        safe: The value that a policy gives when a sensor fails. By default it is 0, or `start` if 0
            is not a value.
        mask: For each value of the first choice, then of the next and so on, the name or index of
            the observation that must be positive to allow it.
        name: The actuator's name.
    """

    counts: ArrayLike
    _: KW_ONLY
    start: ArrayLike = 0
    safe: ArrayLike | None = None
    mask: Sequence[int | str] = ()
    name: str | Sequence[str] = "action"

    def stage(self) -> Choices:
        stage, mask = self._stage, _checked_mask(self.mask)
        if not mask:
            return stage
        if len(mask) != stage.outputs:
            raise InputError(
                f"The mask names {len(mask)} observations, but needs one for each of the "
                f"{stage.outputs} values of all the choices."
            )
        parts = zip(stage.first_outputs, stage.parts, strict=True)
        return Choices(tuple(structs.replace(x, mask=mask[at : at + x.count]) for at, x in parts))

    def with_mask_indices(self, names: Sequence[str]) -> "MultiDiscrete":
        """Return the same action with each name in the mask replaced by its index in `names`."""
        return _with_mask_indices(self, names)

    def example(self) -> Any:
        return _as_given(self.stage().safe_action, self._shape, None, self.counts)

    def _ranges(self) -> tuple[Any, Any]:
        return self.start, self.counts

    def _part(self, count: int, safe: int, start: int, label: Label) -> Choice:
        return Choice(count, safe, start, label=label)


@dataclass(frozen=True)
class MultiBinary(_SeveralChoices):
    """An action of several switches, such as the relays of a heater and a cooler.

    The network has one output for each. `step` gets a tuple of zeros and ones, or an array if
    `count` is a shape or the state holds an array.

    Attributes:
        count: The number of switches, or the shape of an array of them.
        safe: What a policy gives when a sensor fails, for all switches or for each. By default it
            is 0.
        name: The name of each switch.
    """

    count: int | tuple[int, ...]
    _: KW_ONLY
    safe: ArrayLike | None = None
    name: str | Sequence[str] = "action"

    def example(self) -> Any:
        shape = self._shape if np.ndim(self.count) else None
        return _as_given(self.stage().safe_action, self._shape, shape)

    def _ranges(self) -> tuple[Any, Any]:
        return 0, np.broadcast_to(2, self.count)


@dataclass(frozen=True)
class Integers(_SeveralChoices):
    """An action of whole numbers that have an order, such as how many pumps run.

    The network has one output for each number, however wide its range. `step` gets them in the
    forms that `Continuous` describes, as ints. Each option is one value for all numbers, or a
    sequence with one for each.

    Attributes:
        low: The lowest value.
        high: The highest value, which is allowed too.
        safe: The value that a policy gives when a sensor fails. By default it is 0, or `low` if 0
            is not a value.
        name: The actuator's name.
        shape: The shape of an array of numbers, such as 4, if the bounds do not show it.
    """

    low: ArrayLike
    high: ArrayLike
    _: KW_ONLY
    safe: ArrayLike | None = None
    name: str | Sequence[str] = "action"
    shape: int | tuple[int, ...] | None = None

    def example(self) -> Any:
        return _as_given(self.stage().safe_action, self._shape, self.shape, self.low, self.high)

    def _ranges(self) -> tuple[Any, Any]:
        low, high = np.asarray(self.low, np.float64), np.asarray(self.high, np.float64)
        if not (np.abs(low) < LARGEST).all() or not ((low <= high) & (high < LARGEST)).all():
            raise InputError(f"{self} needs finite bounds with low <= high.")
        shape = np.broadcast_shapes(np.shape(high - low), () if self.shape is None else self.shape)
        return low, np.broadcast_to(high - low + 1, shape)


Action: TypeAlias = Discrete | Continuous | MultiDiscrete | MultiBinary | Integers
_Masked = TypeVar("_Masked", Discrete, MultiDiscrete)


def _checked_mask(mask: Sequence[int | str]) -> tuple[int, ...]:
    if isinstance(mask, str) or not all(isinstance(x, str | Integral) for x in mask):
        raise InputError(
            "mask needs an observation's name or index for each action, as in "
            f'mask=("left is free", "right is free"), not {mask!r}.'
        )
    # A Task puts indices in place of names.
    return tuple(0 if isinstance(each, str) else int(each) for each in mask)


def _with_mask_indices(action: _Masked, names: Sequence[str]) -> _Masked:
    named = [each for each in action.mask if isinstance(each, str)]
    for name in named:
        if names.count(name) != 1:
            hint = suggest(name, names) if names else "Name them: Task(observations=[...])."
            raise InputError(f"mask names {name!r}, which is not one observation. {hint}")
    indices = tuple(names.index(x) if isinstance(x, str) else x for x in action.mask)
    return replace(action, mask=indices) if named else action


def _default_safe(start: int, count: int) -> int:
    return 0 if start <= 0 < start + count else start


def _names(name: str | Sequence[str], count: int) -> np.ndarray:
    """Return a name for each actuator. One name for several is numbered."""
    numbered = isinstance(name, str) and count > 1
    return np.broadcast_to([f"{name} {n}" for n in range(count)] if numbered else name, count)


def _as_given(numbers: tuple[float, ...], shape: tuple[int, ...], stated: Any, *bounds: Any) -> Any:
    """Return an action as a number, a tuple or an array, as its `bounds` or `stated` shape were."""
    if not shape:
        return numbers[0]
    has_array = any(isinstance(bound, np.ndarray) for bound in bounds)
    is_array = has_array or stated is not None or len(shape) > 1
    return np.reshape(numbers, shape) if is_array else numbers


def _actuator(label: Label, low: float, high: float, safe: float) -> Actuator:
    """Return an Actuator whose range is spanned by network outputs from -1 to 1."""
    if not -LARGEST < low < high < LARGEST:
        raise InputError(f"The action {label.name!r} needs finite bounds with low < high.")
    if not low <= safe <= high:
        raise InputError(f"The safe value of {label.name!r} must be between {low} and {high}.")
    # The nearest float32 may lie outside the user's bounds.
    inner_low, inner_high = _round_toward(low, high), _round_toward(high, low)
    safe = min(max(safe, inner_low), inner_high)
    return Actuator(label, inner_low, inner_high, safe, (low + high) / 2, (high - low) / 2)


def _round_toward(value: float, other: float) -> float:
    nearest = np.float32(value)
    if (float(nearest) - value) * (other - value) < 0:
        nearest = np.nextafter(nearest, np.float32(other))
    return float(nearest)
