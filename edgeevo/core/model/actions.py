"""The action stages, which turn a network's outputs into choices or commands.

As in `wiring`, they are plain data, and each docstring gives the float32 arithmetic in order.
"""

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar, TypeAlias

import msgspec
import numpy as np

from edgeevo.core.errors import InputError
from edgeevo.core.limits import LARGEST, NODES, require_within
from edgeevo.core.serialization import Label, Record

EXACT_INTEGERS = 1 << 24  # actions travel as float32, which counts exactly this far
_FINEST_CHANGE = 1e-6  # of a command's size: a smaller step would be rounded away


class _WholeNumbers(Record, frozen=True, tag_field="kind"):
    """An action stage of whole numbers, each of which comes from one of its parts."""

    discrete: ClassVar[bool] = True
    limited: ClassVar[bool] = False  # only commands have a rate limit

    if TYPE_CHECKING:

        @property
        def parts(self) -> "tuple[Choice | Level, ...]": ...

    @property
    def size(self) -> int:
        """How many numbers make one action."""
        return len(self.parts)

    @property
    def labels(self) -> tuple[Label, ...]:
        """The label of each number of the action."""
        return tuple(part.label for part in self.parts)

    @property
    def bounds(self) -> tuple[tuple[float, float], ...]:
        """The least and the greatest value of each number of the action."""
        return tuple((part.start, part.start + part.count - 1) for part in self.parts)

    @property
    def safe_action(self) -> tuple[float, ...]:
        """The action that is given after a fault."""
        return tuple(part.safe for part in self.parts)

    @property
    def masked(self) -> bool:
        """Whether observations say which values are allowed."""
        return any(part.mask for part in self.parts)

    @property
    def first_outputs(self) -> list[int]:
        """Where each part's outputs begin among those of the network."""
        return list(itertools.accumulate((part.outputs for part in self.parts), initial=0))[:-1]


class Choice(_WholeNumbers, frozen=True, tag="choice"):
    """A discrete action: `start` plus the index of the first largest output that is allowed.

    With a `mask`, output k is allowed while `observations[mask[k]] > 0`, and the action is `safe`
    when none is. With `lowest`, the first smallest output wins: that serves a negative Q scale,
    which would make ties if it were multiplied in.
    """

    count: int
    safe: int
    start: int = 0
    mask: tuple[int, ...] = ()
    lowest: bool = False
    label: Label = Label("action")

    def __post_init__(self) -> None:
        _require_whole_range(self, NODES)
        if self.mask and len(self.mask) != self.count:
            raise InputError(
                f"The mask names {len(self.mask)} observations, but needs one for each of the "
                f"{self.count} actions."
            )

    @property
    def outputs(self) -> int:
        """The number of network outputs that it reads."""
        return self.count

    @property
    def parts(self) -> tuple["Choice"]:
        """The part that gives each number of the action, which is only itself."""
        return (self,)


class Level(Record, frozen=True, tag="level", tag_field="kind"):
    """A whole number from one output: `start + int(clamp(centre + gain * output, 0, count - 1))`.

    It is a part of Choices, for values that have an order. With the defaults and a count of 2, it
    is a relay that is on while its output is not negative.
    """

    count: int
    safe: int
    start: int = 0
    centre: float = 1.0
    gain: float = 1.0
    label: Label = Label("action")

    outputs: ClassVar[int] = 1
    mask: ClassVar[tuple[int, ...]] = ()

    def __post_init__(self) -> None:
        self.round_to_float32("centre", "gain")
        _require_whole_range(self, EXACT_INTEGERS)
        require_within("A level's centre", self.centre, -4 * EXACT_INTEGERS, 4 * EXACT_INTEGERS)
        require_within("A level's gain", self.gain, -LARGEST, LARGEST)

    @property
    def position(self) -> "Actuator":
        """The command whose whole part is the number less `start`."""
        last, safe = self.count - 1, self.safe - self.start
        return Actuator(self.label, 0, last, safe, self.centre, self.gain)


class Choices(_WholeNumbers, frozen=True, tag="choices"):
    """An action of several whole numbers. Each part reads the next outputs, and gives one."""

    parts: tuple[Choice | Level, ...]

    @property
    def outputs(self) -> int:
        """The number of network outputs that it reads."""
        return sum(part.outputs for part in self.parts)


class Actuator(Record, frozen=True):
    """One continuous command: `clamp(centre + gain * output, low, high)`.

    With a `most_change`, it is then clamped to within that of the last command. The safe one is
    given at once, and is the last command at reset.
    """

    label: Label
    low: float
    high: float
    safe: float
    centre: float = 0.0
    gain: float = 1.0
    most_change: float = 0

    def __post_init__(self) -> None:
        self.round_to_float32("low", "high", "safe", "centre", "gain")
        if not self.most_change:
            # msgspec leaves a field out only if it is the very default, which no other 0.0 is.
            msgspec.structs.force_setattr(self, "most_change", 0)
        else:
            self.round_to_float32("most_change")
            least = _FINEST_CHANGE * max(-self.low, self.high)
            require_within("A rate limit's change in one step", self.most_change, least, LARGEST)
        require_within("The safe action", self.safe, self.low, self.high)
        require_within("An actuator's gain", self.gain, -LARGEST, LARGEST)


class Commands(Record, frozen=True, tag="commands", tag_field="kind"):
    """A continuous action: one output of the network for each actuator."""

    actuators: tuple[Actuator, ...]

    discrete: ClassVar[bool] = False
    masked: ClassVar[bool] = False

    @property
    def outputs(self) -> int:
        """The number of network outputs that it reads."""
        return len(self.actuators)

    @property
    def size(self) -> int:
        """How many numbers make one action."""
        return len(self.actuators)

    @property
    def labels(self) -> tuple[Label, ...]:
        """The label of each number of the action."""
        return tuple(each.label for each in self.actuators)

    @property
    def bounds(self) -> tuple[tuple[float, float], ...]:
        """The least and the greatest value of each number of the action."""
        return tuple((each.low, each.high) for each in self.actuators)

    @property
    def safe_action(self) -> tuple[float, ...]:
        """The action that is given after a fault."""
        return tuple(each.safe for each in self.actuators)

    @property
    def limited(self) -> bool:
        """Whether any command has a rate limit."""
        return any(each.most_change for each in self.actuators)


ActionStage: TypeAlias = Choice | Choices | Commands


def is_single_choice(stage: ActionStage) -> bool:
    """Return whether an action is one whole number, and so has no axis of its own in a batch."""
    return stage.discrete and stage.size == 1


def batch_of_actions(stage: ActionStage, numbers: np.ndarray) -> np.ndarray:
    """Return `numbers[batch, number]` with the type and shape that a policy's step gives them."""
    if not stage.discrete:
        return numbers
    return (numbers[:, 0] if is_single_choice(stage) else numbers).astype(np.int64)


def outputs_for_safe_action(stage: ActionStage) -> list[float]:
    """Return outputs of a network from which the stage makes its safe action."""
    if isinstance(stage, Commands):
        return [(each.safe - each.centre) / each.gain for each in stage.actuators]
    outputs = []
    for part in stage.parts:
        if isinstance(part, Level):
            outputs.append((part.safe - part.start + 0.5 - part.centre) / part.gain)
        else:
            outputs += [
                float((part.start + n == part.safe) != part.lowest) for n in range(part.count)
            ]
    return outputs


def allowed_values(part: Choice | Level, observations: Sequence[float]) -> Sequence[int]:
    """Return the values that a part may take in a step. If its mask allows none, that is `safe`."""
    if not part.mask:
        return range(part.start, part.start + part.count)
    flags = (index < len(observations) and observations[index] > 0 for index in part.mask)
    return [part.start + n for n, flag in enumerate(flags) if flag] or [part.safe]


def _require_whole_range(part: Choice | Level, most: int) -> None:
    require_within("The number of actions", part.count, 1, most)
    require_within("The first action", part.start, -EXACT_INTEGERS, EXACT_INTEGERS - part.count)
    require_within("The safe action", part.safe, part.start, part.start + part.count - 1)
