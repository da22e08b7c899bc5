"""The unknowns of a fit, and the plant that a vector of their values stands for."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from edgeevo.core.arrays import F32Array, F64Array, Ints
from edgeevo.core.jit.decorators import kernel
from edgeevo.sim.identification.segments import Data
from edgeevo.sim.identification.simulator import Runs, Simulator
from edgeevo.sim.imperfections import ACTUATOR_IMPERFECTIONS, MAX_DELAY
from edgeevo.sim.plants.randomisation import blend, past_dead_zone
from edgeevo.sim.spaces import Continuous, Signal
from edgeevo.sim.task import Task
from edgeevo.sim.tracing.forms import flatten

PARAMETER, WEIGHT, OFFSET = "parameter", "weight", "offset"
DELAY, LAG, DEAD_ZONE = ACTUATOR_IMPERFECTIONS
IMPERFECTIONS = DELAY, LAG, DEAD_ZONE, OFFSET
FARTHEST = math.log(1000)  # that a parameter may move from its guess
COMMAND_PRECISION = 1e-3  # commands are float32


@dataclass(frozen=True)
class Unknown:
    """One number to fit. The optimiser moves its *coordinate*, in which 1 is a large change.

    The value is `scale` times the coordinate, or times its exponential if `is_logarithmic`. A lag's
    coordinate is its mean delay in periods, since a short time constant has no derivative.
    """

    kind: str  # "parameter", "weight" (of the correction), or an imperfection
    name: str  # of the parameter, the actuator or the observation, or "" for all actuators
    places: tuple[int, ...]  # among the plant's parameters, the actuators or the observations
    scale: float
    guess: float = 0.0  # the coordinate that the prior is centred on
    deviation: float = 1.5  # of the prior, in which a factor of three is not unusual
    is_logarithmic: bool = False
    bounds: tuple[float, float] = (-math.inf, math.inf)

    def value(self, coordinate: Any) -> Any:
        """Return the number that the simulation uses."""
        return self.scale * (np.exp(coordinate) if self.is_logarithmic else coordinate)


class Variants(NamedTuple):
    """Versions of the plant to simulate side by side."""

    parameters: F64Array  # [variant, number]
    commands: F32Array  # [series, row, actuator]
    series: Ints  # [variant]
    offsets: F64Array  # [variant, observation]

    def take(self, which: Any) -> "Variants":
        """Return some of them, or repeats of them."""
        return Variants(
            self.parameters[which], self.commands, self.series[which], self.offsets[which]
        )

    def runs(self, first_rows: Ints, states: F64Array, steps: int) -> Runs:
        """Return the runs of each from these rows."""
        return Runs(self.parameters, self.commands, self.series, first_rows, states, steps)


@dataclass(frozen=True)
class Model:
    """A plant with its unknowns."""

    task: Task
    signals: Sequence[Signal]
    simulator: Simulator
    unknowns: Sequence[Unknown]
    was_running: bool = False  # before each log, with its first command and not the safe one

    @property
    def guess(self) -> F64Array:
        """The coordinates of the task as it was given."""
        return np.array([each.guess for each in self.unknowns])

    def indices(self, *kinds: str) -> list[int]:
        """Return which unknowns are of these kinds."""
        return [index for index, each in enumerate(self.unknowns) if each.kind in kinds]

    def differences(self, indices: Sequence[int], side: float) -> F64Array:
        """Return the finite difference in each of these coordinates, scaled by `side`."""
        on_command = [self.unknowns[each].kind in ACTUATOR_IMPERFECTIONS for each in indices]
        others = side * self.simulator.precision
        return np.where(on_command, math.copysign(COMMAND_PRECISION, side), others)

    @cached_property
    def _layout(self) -> list[Any]:
        """The column of `variants`' table that each unknown fills, with its index and its scale."""
        first, actuators = len(self.simulator.parameters), len(self.task.actuator_names)
        starts = {kind: first + row * actuators for row, kind in enumerate(IMPERFECTIONS)}
        rows = [
            (starts.get(each.kind, 0) + place, index, each.scale, each.is_logarithmic)
            for index, each in enumerate(self.unknowns)
            for place in each.places
        ]
        return [np.array(column) for column in zip(*rows, strict=True)]

    def variants(self, points: F64Array, data: Data) -> Variants:
        """Return the plant at each row of coordinates."""
        columns, sources, scales, is_logarithmic = self._layout
        own, actuators = self.simulator.parameters, data.actions.shape[1]
        table = np.zeros((len(points), len(own) + 3 * actuators + len(self.signals)))
        table[:, : len(own)], coordinates = own, points[:, sources]
        table[:, columns] = scales * np.exp(coordinates, out=coordinates, where=is_logarithmic)
        parameters, settings, offsets = np.split(table, [len(own), len(own) + 3 * actuators], 1)
        settings = np.ascontiguousarray(settings).reshape(-1, 3, actuators)
        # Most variants have the actuators of the first, and so its commands.
        has_own = (settings != settings[0]).any(axis=(1, 2))
        commands = np.empty((1 + has_own.sum(), *data.actions.shape), np.float32)
        safe = np.array(flatten(self.task.action.example()), float)
        for each, series in zip((settings[0], *settings[has_own]), commands, strict=True):
            _actuate(data.actions, data.edges, safe, each, self.was_running, series)
        return Variants(parameters, commands, has_own * np.cumsum(has_own), offsets)


@kernel
def _actuate(
    actions: F64Array,
    edges: Ints,
    safe: F64Array,
    settings: F64Array,
    was_running: bool,
    applied: F32Array,
) -> None:
    """Pass logged commands through the dead zone, the delay and the lag."""
    for actuator, rest in enumerate(safe):
        delay, lag, dead = settings[0, actuator], settings[1, actuator], settings[2, actuator]
        commands, whole = actions[:, actuator], int(np.floor(delay))
        for log in range(len(edges) - 1):
            first, last = edges[log], edges[log + 1] - 1
            output = older = past_dead_zone(commands[first], rest, dead) if was_running else rest
            for row in range(first, last + 1):
                sent = min(row - whole, last)  # a finite difference can make the delay negative
                newer = past_dead_zone(commands[sent], rest, dead) if sent >= first else older
                output = blend(output, blend(newer, older, delay - whole), 1 / (1 + lag))
                applied[row, actuator], older = output, newer


def lag_in_seconds(mean_delay: float, dt: float) -> float:
    """Return the time constant of a lag whose mean delay is so many periods."""
    return dt / math.log1p(1 / mean_delay) if mean_delay > 0 else 0.0


def parameter_unknowns(task: Task, names: Collection[str]) -> Iterator[Unknown]:
    """Yield the numbers of these parameters. One that is not zero keeps its sign.

    The zeros of an array are taken for its structure, and stay.
    """
    place = 0
    for name, value in task.p._asdict().items():
        for index, number in np.ndenumerate(np.array(value, float)):
            label = f"{name}{list(index)}" if index else name
            if name in names and number and math.isfinite(number):
                bounds = -FARTHEST, FARTHEST
                yield Unknown(PARAMETER, label, (place,), float(number), 0.0, 1.5, True, bounds)
            elif name in names and not number and not index:
                yield Unknown(PARAMETER, label, (place,), 1.0)
            place += 1


def imperfection_unknowns(task: Task, signals: Sequence[Signal], data: Data) -> Iterator[Unknown]:
    """Yield the delay, lag, dead zones and offsets. Each starts in the middle of the task's own."""
    imperfections, names, stage = task.imperfections, task.actuator_names, task.action.stage()
    is_continuous = isinstance(task.action, Continuous)
    kinds = [DELAY, *[LAG] * bool(task.dt), DEAD_ZONE] if is_continuous else [DELAY]
    for kind in kinds:
        middles = imperfections.strength * np.mean(imperfections.ranges(kind, names), axis=1)
        is_shared = len(names) == 1 or (kind != DEAD_ZONE and not np.ptp(middles))
        for index in range(1 if is_shared else len(names)):
            name, places = ("", (*range(len(names)),)) if is_shared else (names[index], (index,))
            middle = float(middles[index])
            if kind == DEAD_ZONE:
                actuator = stage.actuators[index]  # type: ignore[union-attr]
                scale = (actuator.high - actuator.low) / 10
                yield Unknown(kind, name, places, scale, middle / scale, 1.5, bounds=(0, 10))
                continue
            if kind == LAG and middle:
                middle = 1 / math.expm1(min(task.dt / middle, 100))  # type: ignore[operator]
            middle = middle if is_continuous else round(middle)
            yield Unknown(kind, name, places, 1.0, middle, 30.0, bounds=(0, MAX_DELAY))
    for index, signal in enumerate(signals):
        column = data.observations[:, index]
        scale = (float(np.nanstd(column)) if np.isfinite(column).any() else 0.0) or 1.0
        offset = imperfections.strength * imperfections.offset.get(signal.name, 0.0)
        yield Unknown(OFFSET, signal.name, (index,), scale, offset / scale)
