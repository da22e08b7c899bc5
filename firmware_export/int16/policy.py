"""The quantised policy: its fixed-point parameters, and how it is stepped.

Observations and commands are int32, each in its own Q format (number of fraction bits). The input
stage works on those, so bins and masks are decided at full width, and it narrows to int16 last. The
network multiplies int16 by int16 into int32 accumulators that cannot overflow, and saturates each
node's value. The docstrings give the arithmetic that both the host and the C follow, in which `>>`
rounds down.
"""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeAlias

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from edgeevo.core.arrays import Bools, F32Array, F64Array, Indices, Ints
from edgeevo.core.errors import InputError
from edgeevo.core.inference.packing import output_masks, reading_limits
from edgeevo.core.limits import FAULT_MAGNITUDE
from edgeevo.core.model.actions import batch_of_actions
from edgeevo.core.model.activations import CODES
from edgeevo.core.model.network import Network
from edgeevo.core.model.wiring import ActionStage, Commands, Level, Wiring
from edgeevo.core.policy import Decisions, Origin, Policy
from edgeevo.firmware_export.int16.arithmetic import INT32_MAX, to_fixed
from edgeevo.firmware_export.int16.forward import (
    FlatAction,
    FlatFeatures,
    FlatNetwork,
    FlatPolicy,
    step_rows,
)
from edgeevo.firmware_export.int16.signal_path import FixedPath


class FixedScaled(NamedTuple):
    """A network input, `(clamp(observations[observation], low, high) - origin) >> shift`.

    The float input's gain is folded into the weights.
    """

    observation: int
    low: int
    high: int
    origin: int
    shift: int


class FixedAxis(NamedTuple):
    """A grid axis, whose cell is the count of `edges` at most `observations[observation]`."""

    observation: int
    edges: tuple[int, ...]


class FixedGrid(NamedTuple):
    """A grid feature, with integer edges along each axis."""

    axes: tuple[FixedAxis, ...]


FixedFeature: TypeAlias = FixedScaled | FixedGrid


class ActivationTable(NamedTuple):
    """A lookup table of an activation, interpolated linearly over the range of int16."""

    points: tuple[int, ...]
    shift: int  # the points are `1 << shift` apart


class FixedActuator(NamedTuple):
    """A command with `bits` fraction bits, `clamp(centre + (gain * output >> shift), ...)`."""

    bits: int
    low: int
    high: int
    centre: int
    gain: int
    shift: int


def safe_integers(stage: ActionStage, actuators: Sequence[FixedActuator]) -> tuple[int, ...]:
    """Return the safe choices, or each safe command in its actuator's Q format."""
    if not isinstance(stage, Commands):
        return tuple(part.safe for part in stage.parts)
    return tuple(
        min(max(round(math.ldexp(real.safe, fixed.bits)), fixed.low), fixed.high)
        for real, fixed in zip(stage.actuators, actuators, strict=True)
    )


class FixedLimit(NamedTuple):
    """A sensor limit: an integer reading below `low` or above `high` is a fault."""

    observation: int
    low: int
    high: int


class Loss(NamedTuple):
    """The quantisation loss: how much worse int16 does than float32."""

    share: float  # 0.02 is 2%; below zero, int16 did better
    text: str  # how it was measured
    float32_score: float | None = None  # None without a task
    int16_score: float | None = None


@dataclass(frozen=True, eq=False)
class FixedPolicy:
    """A policy quantised to int16, which can replace a Policy in exports and on boards.

    `to_int16` makes one. A node's value is `activation((bias + w0 * x0 + w1 * x1 + ...) >> shift)`.
    `identity` and `relu` saturate at `limit`, `sign` gives plus or minus half of `limit + 1`, and
    any other activation is an ActivationTable.
    """

    original: Policy
    network: Network  # gives the links and activations; the numbers below replace its own
    observation_bits: tuple[int, ...]
    features: tuple[FixedFeature, ...]  # one for each of the wiring's
    limit: int
    bias: Ints  # [node]
    shift: Ints  # [node]
    weight: Ints  # [link]
    curves: dict[str, ActivationTable]  # by activation
    actuators: tuple[FixedActuator, ...]  # for each command, or the position of each Level
    output_scale: F64Array  # [output]: the real value of one count
    loss: Loss | None = None
    path: FixedPath = field(default_factory=FixedPath)

    @property
    def wiring(self) -> Wiring:
        """The wiring of the float32 policy."""
        return self.original.wiring

    @property
    def origin(self) -> Origin:
        """The record of how the float32 policy was made."""
        return self.original.origin

    @property
    def state_size(self) -> int:
        """The number of values that the policy keeps between steps."""
        return self.original.state_size

    @property
    def signal_bits(self) -> tuple[int, ...]:
        """The fraction bits of each observation, and then of each derived signal."""
        return self.observation_bits + self.path.bits

    @property
    def safe_action(self) -> tuple[int, ...]:
        """The safe action in integers, as `policy_step_int` gives it."""
        return safe_integers(self.wiring.action, self.actuators)

    @cached_property
    def sensor_limits(self) -> tuple[FixedLimit, ...]:
        """The limits, rounded as readings are, so that a valid float is a valid integer."""
        limits = []
        for limit in self.wiring.sensor_limits:
            low, high = to_fixed(limit.ends, self.observation_bits[limit.observation]).tolist()
            limits.append(FixedLimit(limit.observation, low - (low == -INT32_MAX), high))
        return tuple(limits)

    @cached_property
    def digest(self) -> bytes:
        """An eight-byte hash of this controller. It depends on the calibration too."""
        numbers = [array.tolist() for array in (self.bias, self.shift, self.weight)]
        stages = self.observation_bits, self.features, self.actuators
        stored = msgspec.msgpack.encode((stages, self.limit, numbers, sorted(self.curves.items())))
        if self.wiring.has_path:
            stored += msgspec.msgpack.encode(self.path)
        return hashlib.sha256(self.original.digest + stored).digest()[:8]

    def new_state(self) -> Indices:
        """Return the state of one controller at the start of an episode."""
        return np.zeros(self.state_size, np.int32)

    def step(self, observations: ArrayLike, state: ArrayLike | None = None) -> Decisions:
        """Step `observations[batch, n]` as the C's `policy_step` does. The state is int32."""
        with np.errstate(over="ignore"):  # past float32 is infinite, and so a fault
            seen = self._rows(observations, np.float32)
        fault = _outside(self._accepted, seen)
        fixed = to_fixed(np.where(fault[:, None], 0, seen), self.observation_bits)
        action, values, next_state, _ = self._decide(fixed, state, fault)

        stage = self.wiring.action
        if isinstance(stage, Commands):
            scales = np.ldexp(np.float32(1), [-actuator.bits for actuator in self.actuators])
            action = action.astype(np.float32) * scales
            action[fault] = [actuator.safe for actuator in stage.actuators]
        return Decisions(action, values, next_state, fault)

    def step_int(self, observations: ArrayLike, state: ArrayLike | None = None) -> Decisions:
        """Step as the C's `policy_step_int` does, with integer observations and commands.

        Only a reading past its sensor limits is a fault.
        """
        seen = self._rows(observations, np.int64)
        fault = np.zeros(len(seen), np.bool_)
        for observation, low, high in self.sensor_limits:
            fault |= (seen[:, observation] < low) | (seen[:, observation] > high)
        return self._decide(seen, state, fault)

    def _decide(self, seen: Ints, state: ArrayLike | None, fault: Bools) -> Decisions:
        shape = len(seen), self.state_size
        before = np.zeros(shape, np.int32) if state is None else np.asarray(state, np.int32)
        memory = np.array(before, order="C")
        if memory.shape != shape:
            raise InputError(f"The state must have the shape {shape}, not {memory.shape}.")

        stage = self.wiring.action
        outputs = np.empty((len(seen), stage.outputs), np.int64)
        action: np.ndarray = np.empty((len(seen), stage.size), np.int64)
        step_rows(self._flat, seen, memory, outputs, action)
        if fault.any():
            action[fault], outputs[fault] = self.safe_action, 0
            memory[fault] = before[fault]
            path: np.ndarray = memory[:, len(self.network.remembered) :]
            path[fault] = self.path.interrupted(path[fault])
        action = batch_of_actions(stage, action)
        return Decisions(action, self.real_values(outputs), memory, fault)  # type: ignore[arg-type]

    def real_values(self, outputs: np.ndarray) -> F32Array:
        """Return the network's integer outputs in the units of the float32 policy."""
        real: F32Array = (outputs * self.output_scale).astype(np.float32)
        return real

    def _rows(self, observations: ArrayLike, kind: type) -> np.ndarray:
        seen: np.ndarray = np.array(observations, kind, order="C")
        if seen.shape[1:] != (len(self.observation_bits),):
            raise InputError(
                f"Observations must have the shape (batch, {len(self.observation_bits)}), "
                f"not {seen.shape}."
            )
        return seen

    @cached_property
    def _accepted(self) -> F32Array:
        return accepted_readings(self)

    @cached_property
    def _flat(self) -> FlatPolicy:
        mask = np.array(output_masks(self.wiring), np.int64)
        action = FlatAction(_table(self.actuators, 6), _flat_parts(self.wiring.action), mask)
        path = self.path.pack(self.wiring)
        return FlatPolicy(path, _flat_features(self), _flat_network(self), action)


Controller: TypeAlias = Policy | FixedPolicy


def fault_sizes(controller: Controller) -> dict[int, int]:
    """Return, by observation of the signal path, the power of two at which it is a fault.

    In int16, a reading that would saturate is a fault too, since its rate would wrongly be zero.
    """
    sizes = dict.fromkeys(controller.wiring.path_observations, round(math.log2(FAULT_MAGNITUDE)))
    if isinstance(controller, FixedPolicy):
        return {k: min(size, 31 - controller.observation_bits[k]) for k, size in sizes.items()}
    return sizes


def fault_bounds(controller: Controller) -> F32Array:
    """Return `[observation]`: the magnitude at which a reading is a fault."""
    bounds = np.full(len(controller.wiring.observations), np.inf, np.float32)
    for observation, size in fault_sizes(controller).items():
        bounds[observation] = 2.0**size
    return bounds


def accepted_readings(controller: Controller) -> F32Array:
    """Return `[observation, (low, high)]`: the range of readings that are not faults."""
    largest = np.nextafter(fault_bounds(controller), np.float32(0))
    low, high = reading_limits(controller.wiring).T
    return np.column_stack([np.maximum(low, -largest), np.minimum(high, largest)])


def faults(controller: Controller, observations: F32Array) -> Bools:
    """Return whether each row of `observations` has a faulty reading."""
    return _outside(accepted_readings(controller), observations)


def _outside(accepted: F32Array, observations: F32Array) -> Bools:
    inside = (observations >= accepted[:, 0]) & (observations <= accepted[:, 1])
    fault: Bools = np.any(~inside, axis=1)
    return fault


def in_float32(policy: Controller) -> Policy:
    """Return the float32 policy behind a policy of either precision."""
    return policy.original if isinstance(policy, FixedPolicy) else policy


def _table(rows: Sequence[Sequence[int]], width: int) -> Ints:
    return np.array(rows, np.int64).reshape(-1, width)


def _flat_parts(stage: ActionStage) -> Ints:
    rows = []
    if not isinstance(stage, Commands):
        for first, part in zip(stage.first_outputs, stage.parts, strict=True):
            sign = 0 if isinstance(part, Level) else -1 if part.lowest else 1
            rows.append((first, part.count, part.start, part.safe, sign))
    return _table(rows, 5)


def _flat_features(policy: FixedPolicy) -> FlatFeatures:
    scaled, grids, axes, edges = [], [], list[tuple[int, ...]](), list[int]()
    for feature, row in zip(policy.features, policy.wiring.first_inputs, strict=False):
        if isinstance(feature, FixedScaled):
            scaled.append((row, *feature))
        else:
            grids.append((row, len(axes), len(axes) + len(feature.axes)))
            for axis in feature.axes:
                axes.append((axis.observation, len(edges), len(edges) + len(axis.edges)))
                edges += axis.edges
    tables = _table(scaled, 6), _table(grids, 3), _table(axes, 3)
    return FlatFeatures(*tables, np.array(edges, np.int64))


def _flat_network(policy: FixedPolicy) -> FlatNetwork:
    network, points = policy.network, list[int]()
    curves = np.zeros((len(CODES), 2), np.int64)
    for name, curve in policy.curves.items():
        curves[CODES[name]] = len(points), curve.shift
        points += curve.points
    return FlatNetwork(
        network.inputs,
        policy.limit,
        np.array([CODES[name] for name in network.activations], np.int64),
        policy.bias,
        policy.shift,
        network.first_links,
        network.source.astype(np.int32),
        policy.weight.astype(np.int32),
        network.remembered.astype(np.int32),
        curves,
        np.array(points, np.int64),
    )
