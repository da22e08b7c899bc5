"""A policy's wiring: the signal path and features before its network, and the action stage after.

A feature's `observation` is the number of any signal, observed or derived.

These classes are plain data, and are stored in the policy file as they are. Each docstring gives
the float32 arithmetic, in order, that the host and every export follow. `clamp(x, low, high)` is
`x = low if x < low else x`, then `high if x > high else x`.
"""

import itertools
import math
from typing import TypeAlias

from edgeevo.core.errors import InputError
from edgeevo.core.limits import (
    DERIVED,
    FLOAT32_MAX,
    INPUTS,
    LARGEST,
    NODES,
    OBSERVATIONS,
    PATH_STATE,
    require_within,
)
from edgeevo.core.model.actions import ActionStage as ActionStage
from edgeevo.core.model.actions import Actuator as Actuator
from edgeevo.core.model.actions import Choice as Choice
from edgeevo.core.model.actions import Choices as Choices
from edgeevo.core.model.actions import Commands as Commands
from edgeevo.core.model.actions import Level as Level
from edgeevo.core.model.signal_stages import (
    AnyStage,
    ClipStage,
    DelayStage,
    LastActionStage,
    PlacedStage,
    kind_number,
)
from edgeevo.core.serialization import Label as Label
from edgeevo.core.serialization import Record


class SensorLimit(Record, frozen=True):
    """A reading below `low` or above `high` is a fault. An end that is None has no limit."""

    observation: int
    low: float | None = None
    high: float | None = None

    def __post_init__(self) -> None:
        if self.low is None and self.high is None:
            raise InputError("A sensor limit needs a low end, a high end or both.")
        self.round_to_float32(*(end for end in ("low", "high") if getattr(self, end) is not None))
        low, high = self.ends
        require_within("A sensor's upper limit", high, low, math.inf)

    @property
    def ends(self) -> tuple[float, float]:
        """The least and the greatest reading that is no fault. Both are finite."""
        return (
            -FLOAT32_MAX if self.low is None else self.low,
            FLOAT32_MAX if self.high is None else self.high,
        )


class Scaled(Record, frozen=True, tag="scaled", tag_field="kind"):
    """A feature with one input: `(clamp(signals[observation], low, high) - centre) * gain`."""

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
        """The number of network inputs that it gives."""
        return 1

    @property
    def reads(self) -> tuple[int, ...]:
        """The numbers of the signals that it reads."""
        return (self.observation,)


class Axis(Record, frozen=True):
    """An axis of a Grid.

    Its cell is `int(clamp((signals[observation] - origin) * gain, 0, cells - 1))`.
    """

    observation: int
    origin: float
    gain: float
    cells: int

    def __post_init__(self) -> None:
        self.round_to_float32("origin", "gain")
        require_within("An axis's gain", self.gain, 1 / LARGEST, LARGEST)
        require_within("An axis's cells", self.cells, 1, INPUTS)


class Grid(Record, frozen=True, tag="grid", tag_field="kind"):
    """A one-hot feature with an input for each cell. The last axis counts fastest.

    Bins are a grid of one axis, a table is one grid over every observation, and tile coding is
    several shifted grids.
    """

    axes: tuple[Axis, ...]

    def __post_init__(self) -> None:
        if not self.axes:
            raise InputError("A grid needs at least one axis.")
        require_within("A grid's axes", len(self.axes), 1, OBSERVATIONS + DERIVED)
        if self.width > INPUTS:
            raise InputError(
                f"A grid over {len(self.axes)} signals has more than the {INPUTS:,} cells that a "
                "network can take. Use fewer bins, or fewer signals."
            )

    @property
    def width(self) -> int:
        """The number of network inputs that it gives."""
        return math.prod(axis.cells for axis in self.axes)

    @property
    def reads(self) -> tuple[int, ...]:
        """The numbers of the signals that it reads."""
        return tuple(axis.observation for axis in self.axes)


Feature: TypeAlias = Scaled | Grid


class Wiring(Record, frozen=True):
    """Everything in a Policy but its network. The networks of one population share it.

    Attributes:
        observations: The names and units of the sensor readings.
        features: How signals become the network's inputs.
        action: How the network's outputs become the action.
        derived: The stages of the signal path, each of which gives one derived signal.
        sensor_limits: The ranges outside which a reading is a fault.
    """

    observations: tuple[Label, ...]
    features: tuple[Feature, ...]
    action: ActionStage
    derived: tuple[AnyStage, ...] = ()
    sensor_limits: tuple[SensorLimit, ...] = ()

    def __post_init__(self) -> None:
        require_within("The number of network inputs", self.inputs, 1, INPUTS)
        require_within("The number of network outputs", self.action.outputs, 1, NODES)
        last = len(self.observations) - 1
        for index in (index for feature in self.features for index in feature.reads):
            require_within("An observation's index", index, 0, last + len(self.derived))
        limited = [limit.observation for limit in self.sensor_limits]
        for index in (*self.masks, *limited):
            require_within("An observation's index", index, 0, last)
        if len(set(limited)) < len(limited):
            raise InputError("An observation has several sensor limits. Keep one of them.")
        if self.has_path:
            self._check_path()

    def _check_path(self) -> None:
        observations = len(self.observations)
        require_within("The number of observations", observations, 1, OBSERVATIONS)
        require_within("The number of derived signals", len(self.derived), 0, DERIVED)
        for stage in self.derived:
            kind_number(stage)
        kept = sum(stage.state_size for stage in self.derived)
        require_within("The number of values that the signal path keeps", kept, 0, PATH_STATE)
        for signal, stage in enumerate(self.derived, observations):
            if isinstance(stage, LastActionStage):
                require_within("An action's index", stage.index, 0, self.action.size - 1)
            for source in stage.sources:
                require_within("A derived signal's source", source, 0, signal - 1)
            if stage.input_turn and stage.sources[0] >= observations:
                angle = self.derived[stage.sources[0] - observations]
                if angle.output_turn != stage.input_turn:
                    raise InputError("An angle must be an observation, or a signal that wraps.")
        if isinstance(self.action, Commands):
            for actuator in self.action.actuators:
                require_within("A command's size", max(-actuator.low, actuator.high), 0, LARGEST)

    @property
    def inputs(self) -> int:
        """The number of network inputs. Those of the features follow one another, in order."""
        return sum(feature.width for feature in self.features)

    @property
    def masks(self) -> list[int]:
        """The observations that allow choices: the masks of the action's parts, end to end."""
        parts = () if isinstance(self.action, Commands) else self.action.parts
        return [observation for part in parts for observation in part.mask]

    @property
    def first_inputs(self) -> list[int]:
        """Where each feature's inputs begin, and then where the last feature's end."""
        return list(itertools.accumulate((feature.width for feature in self.features), initial=0))

    @property
    def has_path(self) -> bool:
        """Whether it has a signal path: any stage, or a rate limit."""
        return bool(self.derived) or self.action.limited

    @property
    def state_size(self) -> int:
        """The size of the path's state: its progress, the last action, then each stage's part."""
        kept = sum(stage.state_size for stage in self.derived)
        reads_action = any(isinstance(stage, LastActionStage) for stage in self.derived)
        return 1 + self.action.size + kept if kept or reads_action or self.action.limited else 0

    @property
    def state_offsets(self) -> list[int]:
        """Where each stage's part of the path's state begins."""
        sizes = (stage.state_size for stage in self.derived)
        return list(itertools.accumulate(sizes, initial=1 + self.action.size))[:-1]

    @property
    def signal_count(self) -> int:
        """The number of observations and derived signals."""
        return len(self.observations) + len(self.derived)

    @property
    def placed_stages(self) -> list[PlacedStage]:
        """Each stage's arguments and state, as rows: the signals, then the path's state."""
        progress, safe = self.signal_count, self.action.safe_action
        stages = enumerate(
            zip(self.derived, self.state_offsets, strict=True), len(self.observations)
        )
        return [
            stage.place(signal, progress, progress + offset, safe)
            for signal, (stage, offset) in stages
        ]

    @property
    def path_observations(self) -> list[int]:
        """The observations that a stage reads unclipped, where FAULT_MAGNITUDE is a fault."""
        stages = (stage for stage in self.derived if not isinstance(stage, ClipStage))
        read = {source for stage in stages for source in stage.sources}
        return sorted(index for index in read if index < len(self.observations))

    @property
    def signals(self) -> tuple[Label, ...]:
        """The labels of the observations, and then of the derived signals."""
        labels, actions = list(self.observations), self.action.labels
        delays: dict[int, DelayStage] = {}
        for signal, stage in enumerate(self.derived, len(labels)):
            if isinstance(stage, DelayStage):
                if earlier := delays.get(stage.source):  # a chain of delays is labelled as one
                    stage = DelayStage(earlier.source, earlier.steps + stage.steps)
                delays[signal] = stage
            labels.append(stage.label(labels, actions))
        return tuple(labels)

    def without_path(self, action: ActionStage) -> "Wiring":
        """Return a wiring with the same features, which takes all of these signals as observed."""
        return Wiring(self.signals, self.features, action)
