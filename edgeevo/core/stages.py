"""What stands before and after a Policy's network: features and the action stage.

These are plain data, stored in the policy file as they are. Each docstring gives the float32
arithmetic, in order, that the host and every export follow. `clamp(x, low, high)` is
`x = low if x < low else x`, then `high if x > high else x`.
"""

import math
from typing import TypeAlias

import msgspec
import numpy as np

from edgeevo.core.errors import InputError
from edgeevo.core.limits import INPUTS, LARGEST, NODES, require_within

EXACT_INTEGERS = 1 << 24  # actions travel as float32, which counts exactly this far


class Record(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Stored data. Defaults are left out, so a new optional field changes no older hash."""

    def round_to_float32(self, *fields: str) -> None:
        for field in fields:
            value = getattr(self, field)
            require_within(field, value, -3.4e38, 3.4e38)
            msgspec.structs.force_setattr(self, field, float(np.float32(value)))


class Label(Record, frozen=True):
    """What a signal is called and measured in. Both are users' free text."""

    name: str
    unit: str = ""


class Scaled(Record, frozen=True, tag="scaled", tag_field="kind"):
    """One network input: `(clamp(observations[observation], low, high) - centre) * gain`."""

    observation: int
    low: float = -LARGEST
    high: float = LARGEST
    centre: float = 0.0
    gain: float = 1.0

    def __post_init__(self) -> None:
        self.round_to_float32("low", "high", "centre", "gain")
        require_within("high", self.high, self.low, math.inf)
        for edge in (self.low, self.high):
            require_within("The clipped observation", edge - self.centre, -1e38, 1e38)
            require_within("The scaled input", (edge - self.centre) * self.gain, -LARGEST, LARGEST)

    @property
    def width(self) -> int:
        return 1

    @property
    def reads(self) -> tuple[int, ...]:
        return (self.observation,)


class Axis(Record, frozen=True):
    """A cell number: `int(clamp((observations[observation] - origin) * gain, 0, cells - 1))`."""

    observation: int
    origin: float
    gain: float
    cells: int

    def __post_init__(self) -> None:
        self.round_to_float32("origin", "gain")
        require_within("An axis's gain", self.gain, 1 / LARGEST, LARGEST)
        require_within("An axis's cells", self.cells, 1, INPUTS)


class Grid(Record, frozen=True, tag="grid", tag_field="kind"):
    """One network input per cell, the last axis counting fastest: 1 in the current cell, else 0.

    Bins are a grid of one axis, a table is one grid over every observation, and tile coding is
    several shifted grids.
    """

    axes: tuple[Axis, ...]

    def __post_init__(self) -> None:
        if not self.axes:
            raise InputError("A grid needs at least one axis.")

    @property
    def width(self) -> int:
        return math.prod(axis.cells for axis in self.axes)

    @property
    def reads(self) -> tuple[int, ...]:
        return tuple(axis.observation for axis in self.axes)


class Choice(Record, frozen=True, tag="choice", tag_field="kind"):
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
        require_within("The number of actions", self.count, 1, NODES)
        require_within("The first action", self.start, -EXACT_INTEGERS, EXACT_INTEGERS - self.count)
        require_within("The safe action", self.safe, self.start, self.start + self.count - 1)
        if self.mask and len(self.mask) != self.count:
            raise InputError(
                f"The mask names {len(self.mask)} observations, but needs one for each of the "
                f"{self.count} actions."
            )

    @property
    def outputs(self) -> int:
        return self.count

    @property
    def size(self) -> int:
        """How many numbers make one action."""
        return 1


class Actuator(Record, frozen=True):
    """One continuous command: `clamp(centre + gain * output, low, high)`."""

    label: Label
    low: float
    high: float
    safe: float
    centre: float = 0.0
    gain: float = 1.0

    def __post_init__(self) -> None:
        self.round_to_float32("low", "high", "safe", "centre", "gain")
        require_within("The safe action", self.safe, self.low, self.high)
        require_within("An actuator's gain", self.gain, -LARGEST, LARGEST)


class Commands(Record, frozen=True, tag="commands", tag_field="kind"):
    """A continuous action: one output of the network for each actuator."""

    actuators: tuple[Actuator, ...]

    @property
    def outputs(self) -> int:
        return len(self.actuators)

    @property
    def size(self) -> int:
        """How many numbers make one action."""
        return len(self.actuators)


Feature: TypeAlias = Scaled | Grid
ActionStage: TypeAlias = Choice | Commands


class Wiring(Record, frozen=True):
    """All of a Policy but its network. The networks of one population share it."""

    observations: tuple[Label, ...]
    features: tuple[Feature, ...]
    action: ActionStage

    def __post_init__(self) -> None:
        require_within("The number of network inputs", self.inputs, 1, INPUTS)
        require_within("The number of network outputs", self.action.outputs, 1, NODES)
        read = [index for feature in self.features for index in feature.reads]
        if isinstance(self.action, Choice):
            read += self.action.mask
        for index in read:
            require_within("An observation's index", index, 0, len(self.observations) - 1)

    @property
    def inputs(self) -> int:
        """The features' inputs follow one another, in order."""
        return sum(feature.width for feature in self.features)
