"""A Policy in integers, for chips without an FPU: what it consists of, and the host's version.

Observations and commands are int32, each with its own number of fraction bits. The input stage
works on those, so bins and masks are decided at full width; it narrows to int16 last. The network
multiplies int16 by int16 into int32 sums that cannot overflow, and saturates each node's value.
Each docstring gives the arithmetic that the host and the C follow. `>>` rounds down.
"""

import hashlib
import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeAlias

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from edgeevo.core.activations import CODES, IDENTITY, RELU, SIGN
from edgeevo.core.arrays import Bools, Doubles, Indices, Ints, Singles
from edgeevo.core.errors import InputError
from edgeevo.core.jit import inline, kernel
from edgeevo.core.limits import ABSURD
from edgeevo.core.network import Network
from edgeevo.core.policy import Decisions, Origin, Policy
from edgeevo.core.stages import Choice, Commands, Wiring
from edgeevo.firmware_export.fixed_path import FixedPath

INT16_MAX = 2**15 - 1
INT32_MAX = 2**31 - 1
CELL = 2**14
"""What the current cell of a grid gives its links."""


def to_fixed(values: ArrayLike, bits: ArrayLike) -> Ints:
    """Finite numbers with `bits` fraction bits, saturated.

    What is inexact becomes the odd one of its two neighbours. So it keeps its sign, as a mask
    needs, and its side of any edge that is a round number.
    """
    exact = np.ldexp(np.asarray(values, np.float64), np.asarray(bits, np.int32))
    size = np.minimum(np.abs(exact), INT32_MAX)
    whole = size.astype(np.int64)
    fixed: Ints = np.where(exact < 0, -1, 1) * (whole | (whole != size))
    return fixed


class FixedScaled(NamedTuple):
    """One network input: `(clamp(observations[observation], low, high) - origin) >> shift`.

    There is no gain to multiply by: that is in the weights.
    """

    observation: int
    low: int
    high: int
    origin: int
    shift: int

    def sense(self, observations: Ints) -> tuple[Ints | int, Ints | int]:
        """For each row, which of this feature's inputs is in use, and its value."""
        clipped = observations[:, self.observation].clip(self.low, self.high)
        return 0, (clipped - self.origin) >> self.shift


class FixedAxis(NamedTuple):
    """A cell number: how many of `edges` are at most `observations[observation]`."""

    observation: int
    edges: tuple[int, ...]


class FixedGrid(NamedTuple):
    axes: tuple[FixedAxis, ...]

    def sense(self, observations: Ints) -> tuple[Ints | int, Ints | int]:
        cell = np.zeros(len(observations), np.int64)
        for observation, edges in self.axes:
            along = np.searchsorted(edges, observations[:, observation], side="right")
            cell = cell * (len(edges) + 1) + along
        return cell, CELL


FixedFeature: TypeAlias = FixedScaled | FixedGrid


class Curve(NamedTuple):
    """An activation as straight lines between points that lie evenly over the range of int16."""

    points: tuple[int, ...]
    shift: int  # each line is `1 << shift` long


class FixedActuator(NamedTuple):
    """One command, with `bits` fraction bits: `clamp(centre + (gain * output >> shift), ...)`."""

    bits: int
    low: int
    high: int
    centre: int
    gain: int
    shift: int


class Loss(NamedTuple):
    """What int16 costs against float32."""

    share: float  # 0.02 is 2%; below zero, int16 did better
    text: str  # how it was measured
    float32_score: float | None = None  # None without a task
    int16_score: float | None = None


@dataclass(frozen=True, eq=False)
class FixedPolicy:
    """It stands in for a Policy in exports and on boards. `quantise` makes one.

    A node's value is `activation((bias + w0 * x0 + w1 * x1 + ...) >> shift)`: for `identity` and
    `relu` saturated at `limit`, for `sign` half of `limit + 1` with that sign, and else a Curve.
    """

    original: Policy
    network: Network  # its links and activations count, and the numbers below replace its own
    observation_bits: tuple[int, ...]
    features: tuple[FixedFeature, ...]  # one for each of the wiring's
    limit: int
    bias: Ints  # [node]
    shift: Ints  # [node]
    weight: Ints  # [link]
    curves: dict[str, Curve]  # by activation
    actuators: tuple[FixedActuator, ...]  # none for a choice
    output_scale: Doubles  # [output]: what one count is worth
    loss: Loss | None = None
    path: FixedPath = field(default_factory=FixedPath)

    @property
    def wiring(self) -> Wiring:
        return self.original.wiring

    @property
    def origin(self) -> Origin:
        return self.original.origin

    @property
    def state_size(self) -> int:
        return self.original.state_size

    @property
    def signal_bits(self) -> tuple[int, ...]:
        return self.observation_bits + self.path.bits

    @cached_property
    def digest(self) -> bytes:
        """Eight bytes that name this controller. Another calibration gives others."""
        numbers = [array.tolist() for array in (self.bias, self.shift, self.weight)]
        stages = self.observation_bits, self.features, self.actuators
        stored = msgspec.msgpack.encode((stages, self.limit, numbers, sorted(self.curves.items())))
        if self.wiring.has_path:
            stored += msgspec.msgpack.encode(self.path)
        return hashlib.sha256(self.original.digest + stored).digest()[:8]

    def new_state(self) -> Indices:
        """The memory of one controller at the start of an episode."""
        return np.zeros(self.state_size, np.int32)

    def step(self, observations: ArrayLike, state: ArrayLike | None = None) -> Decisions:
        """`policy_step` for `observations[batch, n]`, as `Policy.step`. The state is int32."""
        with np.errstate(over="ignore"):  # past float32 is infinite, and so a fault
            seen = self._rows(observations, np.float32)
        fault = faults(self, seen)
        fixed = to_fixed(np.where(fault[:, None], 0, seen), self.observation_bits)
        action, values, next_state, _ = self.step_int(fixed, state)

        stage = self.wiring.action
        if isinstance(stage, Commands):
            scales = np.ldexp(np.float32(1), [-actuator.bits for actuator in self.actuators])
            action = action.astype(np.float32) * scales
            action[fault] = [actuator.safe for actuator in stage.actuators]
        else:
            action[fault] = stage.safe
        values[fault] = 0
        if fault.any():
            next_state[fault] = 0 if state is None else np.asarray(state)[fault]
            path: np.ndarray = next_state[:, len(self.network.remembered) :]
            path[fault] = self.path.interrupted(path[fault])
        return Decisions(action, values, next_state, fault)

    def step_int(self, observations: ArrayLike, state: ArrayLike | None = None) -> Decisions:
        """`policy_step_int`: observations and commands are integers, and nothing is a fault."""
        seen = self._rows(observations, np.int64)
        shape = len(seen), self.state_size
        memory = (
            np.zeros(shape, np.int32) if state is None else np.array(state, np.int32, order="C")
        )
        if memory.shape != shape:
            raise InputError(f"The state must have the shape {shape}, not {memory.shape}.")

        path = memory[:, len(self.network.remembered) :]
        signals = self.path.signals(seen, path, self.wiring.state_places)
        places, inputs = np.empty((2, len(seen), len(self.features)), np.int64)
        first = 0
        for number, feature in enumerate(self.features):
            place, inputs[:, number] = feature.sense(signals)
            places[:, number] = first + place
            first += self.wiring.features[number].width
        outputs = np.empty((len(seen), self.network.outputs), np.int64)
        _propagate(self._arrays, places, inputs, memory, outputs)

        stage = self.wiring.action
        action = (
            _choose(stage, seen, outputs) if isinstance(stage, Choice) else self._drive(outputs)
        )
        action, fault = self.path.finish(action, path), np.zeros(len(seen), np.bool_)
        return Decisions(action, self.real_values(outputs), memory, fault)  # type: ignore[arg-type]

    def real_values(self, outputs: np.ndarray) -> Singles:
        """The network's outputs in the units of the float policy's."""
        real: Singles = (outputs * self.output_scale).astype(np.float32)
        return real

    def _drive(self, outputs: Ints) -> Ints:
        _, low, high, centre, gain, shift = np.array(self.actuators).T
        commands: Ints = (centre + (gain * outputs >> shift)).clip(low, high)
        return commands

    def _rows(self, observations: ArrayLike, kind: type) -> np.ndarray:
        seen: np.ndarray = np.asarray(observations, kind)
        if seen.shape[1:] != (len(self.observation_bits),):
            raise InputError(
                f"Observations must have the shape (batch, {len(self.observation_bits)}), "
                f"not {seen.shape}."
            )
        return seen

    @cached_property
    def _arrays(self) -> "_Arrays":
        network, points = self.network, [0]
        curves = np.zeros((len(CODES), 2), np.int64)
        for name, curve in self.curves.items():
            curves[CODES[name]] = len(points), curve.shift
            points += curve.points
        return _Arrays(
            network.inputs,
            self.limit,
            np.array([CODES[name] for name in network.activations]),
            self.bias,
            self.shift,
            np.searchsorted(network.target, np.arange(network.size + 1)),
            network.source.astype(np.uint32),
            self.weight,
            network.remembered.astype(np.int64),
            curves,
            np.array(points),
        )


Controller: TypeAlias = Policy | FixedPolicy


def fault_sizes(controller: Controller) -> dict[int, int]:
    """By observation that the signal path reads: a reading of 2 to this power is a fault.

    In int16 that is also any which would saturate, since a rate would then be zero and wrong.
    """
    sizes = dict.fromkeys(controller.wiring.watched, round(math.log2(ABSURD)))
    if isinstance(controller, FixedPolicy):
        return {k: min(size, 31 - controller.observation_bits[k]) for k, size in sizes.items()}
    return sizes


def fault_bounds(controller: Controller) -> Singles:
    """`[observation]`: a reading must be smaller than this in size."""
    bounds = np.full(len(controller.wiring.observations), np.inf, np.float32)
    for observation, size in fault_sizes(controller).items():
        bounds[observation] = 2.0**size
    return bounds


def faults(controller: Controller, observations: Singles) -> Bools:
    fault: Bools = np.any(~(np.abs(observations) < fault_bounds(controller)), axis=1)
    return fault


def _choose(choice: Choice, observations: Ints, outputs: Ints) -> Ints:
    allowed = observations[:, choice.mask] > 0 if choice.mask else np.ones(outputs.shape, np.bool_)
    merit = np.where(allowed, -outputs if choice.lowest else outputs, -INT32_MAX)
    return np.where(allowed.any(axis=1), choice.start + merit.argmax(axis=1), choice.safe)


class _Arrays(NamedTuple):
    inputs: int
    limit: int
    activation: Ints  # [node]
    bias: Ints  # [node]
    shift: Ints  # [node]
    first: Ints  # [node + 1]: where each node's links begin
    source: np.ndarray  # [link], unsigned so that numba does not test it for counting from the end
    weight: Ints  # [link]
    remembered: Ints  # [state]
    curves: Ints  # [activation, (first point, shift)]
    points: Ints


@kernel
def _propagate(net: _Arrays, places: Ints, inputs: Ints, memory: Indices, outputs: Ints) -> None:
    nodes = len(net.bias)
    value = np.zeros(net.inputs + 2 * nodes, np.int64)
    for row in range(len(inputs)):
        for feature in range(inputs.shape[1]):
            value[places[row, feature]] = inputs[row, feature]
        for place, node in enumerate(net.remembered):
            value[net.inputs + nodes + node] = memory[row, place]
        for node in range(nodes):
            total = net.bias[node]
            for link in range(np.uint64(net.first[node]), np.uint64(net.first[node + 1])):
                total += net.weight[link] * value[net.source[link]]
            value[net.inputs + node] = _activate(
                net, net.activation[node], total >> net.shift[node]
            )
        for place, node in enumerate(net.remembered):
            memory[row, place] = value[net.inputs + node]
        for index in range(outputs.shape[1]):
            outputs[row, index] = value[net.inputs + nodes - outputs.shape[1] + index]
        for feature in range(inputs.shape[1]):
            value[places[row, feature]] = 0


@inline
def _activate(net: _Arrays, code: int, x: int) -> int:
    if code == IDENTITY:
        return min(max(x, -net.limit), net.limit)
    if code == RELU:
        return min(max(x, 0), net.limit)
    if code == SIGN:
        return (net.limit + 1) // (2 if x >= 0 else -2)
    first, shift = net.curves[code, 0], net.curves[code, 1]
    position = min(max(x, -INT16_MAX), INT16_MAX) + INT16_MAX + 1
    before = net.points[first + (position >> shift)]
    rise = net.points[first + (position >> shift) + 1] - before
    return before + (rise * (position & (1 << shift) - 1) >> shift)  # type: ignore[no-any-return]


def in_float32(policy: Controller) -> Policy:
    return policy.original if isinstance(policy, FixedPolicy) else policy
