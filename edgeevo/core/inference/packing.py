"""Policies packed for kernels: wirings as flat arrays, and many networks end to end."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edgeevo.core.arrays import F32Array, Indices, Ints, concatenated_ranges
from edgeevo.core.errors import InputError
from edgeevo.core.inference.path_kernels import path_addresses
from edgeevo.core.limits import FLOAT32_MAX
from edgeevo.core.model.activations import ACTIVATIONS, CODES
from edgeevo.core.model.network import Network
from edgeevo.core.model.signal_stages import kind_number
from edgeevo.core.model.wiring import Choice, Choices, Commands, Level, Scaled, Wiring


class Networks(NamedTuple):
    """A batch of networks with the same inputs and outputs, each numbered as a `Network` is.

    They agree on the activation of each output, and of the k-th hidden node.
    """

    inputs: int
    hidden_activation: Indices  # [at least the most hidden nodes of any]
    output_activation: Indices  # [output]
    first_node: Indices  # [network + 1]
    first_link: Indices  # [network + 1]
    bias: F32Array  # [node]
    target: Indices  # [link]
    source: Indices  # [link]
    weight: F32Array  # [link]

    @property
    def size(self) -> int:
        """The number of networks."""
        return len(self.first_node) - 1

    def network(self, index: int) -> Network:
        """Return one of the networks."""
        nodes = slice(*self.first_node[index : index + 2])
        links = slice(*self.first_link[index : index + 2])
        outputs, names = len(self.output_activation), list(ACTIVATIONS)
        hidden = nodes.stop - nodes.start - outputs
        codes = [*self.hidden_activation[:hidden], *self.output_activation]
        target, source = self.target[links], self.source[links]
        activations = tuple(names[code] for code in codes)
        weight = self.weight[links].copy()
        return Network(self.inputs, outputs, activations, self.bias[nodes], target, source, weight)

    def take(self, players: Indices) -> tuple["Networks", Indices]:
        """Return a copy of only the networks in `players`, and the players' numbers in it."""
        members, numbers = np.unique(players, return_inverse=True)
        first_node, nodes = _take_ranges(self.first_node, members)
        first_link, links = _take_ranges(self.first_link, members)
        subset = self._replace(
            first_node=first_node,
            first_link=first_link,
            bias=self.bias[nodes],
            target=self.target[links],
            source=self.source[links],
            weight=self.weight[links],
        )
        return subset, numbers.astype(np.int32)


def _take_ranges(first: Indices, members: Indices) -> tuple[Indices, Ints]:
    """Return where the members' ranges begin once they lie end to end, and their old indices."""
    lengths, packed = first[members + 1] - first[members], np.zeros(len(members) + 1, np.int32)
    lengths.cumsum(out=packed[1:])
    return packed, concatenated_ranges(first[members].astype(np.int64), lengths)


def pack_networks(networks: Sequence[Network]) -> Networks:
    """Join networks into one batch."""
    widest = max(networks, key=lambda network: network.hidden)
    hidden, outputs = widest.activations[: widest.hidden], widest.activations[widest.hidden :]
    for network in networks:
        expected = hidden[: network.hidden] + outputs
        if network.inputs != widest.inputs or network.activations != expected:
            raise InputError("Networks that play together must share inputs and activations.")
    return Networks(
        widest.inputs,
        np.array([CODES[name] for name in hidden], np.int32),
        np.array([CODES[name] for name in outputs], np.int32),
        np.cumsum([0, *(network.size for network in networks)], dtype=np.int32),
        np.cumsum([0, *(network.links for network in networks)], dtype=np.int32),
        np.concatenate([network.bias for network in networks], dtype=np.float32),
        np.concatenate([network.target for network in networks], dtype=np.int32),
        np.concatenate([network.source for network in networks], dtype=np.int32),
        np.concatenate([network.weight for network in networks], dtype=np.float32),
    )


class PackedPath(NamedTuple):
    """A signal path as arrays. Its rows are those of `Block.signals`."""

    stages: Indices  # [stage, (kind, then the rows that its formula takes)]
    parameters: F32Array  # [stage, parameter]
    delay_lines: Indices  # [line, (signal, first row, length)]
    path_observations: Indices
    progress: int  # the row where the state begins, which is also the number of signals
    state: int  # the number of rows in the state
    derive: int  # these two are addresses in `path_kernels`, or 0 if there is no path
    update: int


class PackedWiring(NamedTuple):
    """A `Wiring` as arrays."""

    observations: int
    limits: F32Array  # [observation, (least, greatest reading that is no fault)], or none
    scaled: Indices  # [feature, (observation, input)]
    scaling: F32Array  # [feature, (low, high, centre, gain)]
    grids: Indices  # [grid, (first axis, axis after the last, first input, cells)]
    axes: Indices  # [axis, (observation, cells)]
    axis_scaling: F32Array  # [axis, (origin, gain)]
    actuators: F32Array  # [actuator, (low, high, centre, gain, safe, most change)], or none
    # Only Choices have these. A Level has no choices, and the gain of a Choice is its sign.
    parts: F32Array  # [part, (first output, choices, start, safe, count - 1, centre, gain)]
    mask: Indices  # [output], or none; it is -1 for an output of a part with no mask
    start: int
    safe: int
    sign: float  # -1 where the lowest output wins
    path: PackedPath
    # Each lane's least readings, then its greatest. It is empty unless a caller records them.
    extremes: F32Array  # [2 * observation, lane]


@functools.lru_cache(maxsize=64)
def pack_wiring(wiring: Wiring) -> PackedWiring:
    """Return a wiring in the form that kernels read."""
    scaled, scaling, grids = [], [], []
    axes: list[tuple[int, int]] = []
    axis_scaling = []
    for feature, row in zip(wiring.features, wiring.first_inputs, strict=False):
        if isinstance(feature, Scaled):
            scaled.append((feature.observation, row))
            scaling.append((feature.low, feature.high, feature.centre, feature.gain))
        else:
            grids.append((len(axes), len(axes) + len(feature.axes), row, feature.width))
            axes += [(axis.observation, axis.cells) for axis in feature.axes]
            axis_scaling += [(axis.origin, axis.gain) for axis in feature.axes]
    action = wiring.action
    choice = action if isinstance(action, Choice) else Choice(count=1, safe=0)
    actuators = action.actuators if isinstance(action, Commands) else ()
    parts = _pack_parts(action) if isinstance(action, Choices) else []
    commands = [(a.low, a.high, a.centre, a.gain, a.safe, a.most_change) for a in actuators]
    return PackedWiring(
        len(wiring.observations),
        reading_limits(wiring)[: len(wiring.observations) if wiring.sensor_limits else 0],
        np.array(scaled, np.int32).reshape(-1, 2),
        np.array(scaling, np.float32).reshape(-1, 4),
        np.array(grids, np.int32).reshape(-1, 4),
        np.array(axes, np.int32).reshape(-1, 2),
        np.array(axis_scaling, np.float32).reshape(-1, 2),
        np.array(commands, np.float32).reshape(-1, 6),
        np.array(parts, np.float32).reshape(-1, 7),
        np.array(output_masks(wiring), np.int32),
        choice.start,
        choice.safe,
        -1.0 if choice.lowest else 1.0,
        _pack_path(wiring),
        np.zeros((0, 0), np.float32),
    )


def _pack_parts(action: Choices) -> list[tuple[float, ...]]:
    return [
        (first, 0, part.start, part.safe, part.count - 1, part.centre, part.gain)
        if isinstance(part, Level)
        else (first, part.count, part.start, part.safe, 0, 0, -1 if part.lowest else 1)
        for first, part in zip(action.first_outputs, action.parts, strict=True)
    ]


def output_masks(wiring: Wiring) -> list[int]:
    """Return the observation that allows each output, or -1. It is empty if there is no mask."""
    if isinstance(wiring.action, Commands) or not wiring.masks:
        return []
    return [index for part in wiring.action.parts for index in part.mask or [-1] * part.outputs]


def reading_limits(wiring: Wiring) -> F32Array:
    """Return the sensor limits `[observation, (low, high)]`, or float32's where there is none."""
    limits = np.full((len(wiring.observations), 2), (-FLOAT32_MAX, FLOAT32_MAX), np.float32)
    for limit in wiring.sensor_limits:
        limits[limit.observation] = limit.ends
    return limits


def _pack_path(wiring: Wiring) -> PackedPath:
    placed = wiring.placed_stages
    width = max((len(each.rows) + len(each.parameters) for each in placed), default=0)
    stages = np.zeros((len(placed), 1 + width), np.int32)
    parameters = np.zeros((len(placed), width), np.float32)
    for index, (rows, values, _) in enumerate(placed):
        stages[index, : 1 + len(rows)] = kind_number(wiring.derived[index]), *rows
        parameters[index, : len(values)] = values
    return PackedPath(
        stages,
        parameters,
        np.array([line for each in placed for line in each.delay_lines], np.int32).reshape(-1, 3),
        np.array(wiring.path_observations, np.int32),
        wiring.signal_count,
        wiring.state_size,
        *(path_addresses() if placed or wiring.state_size else (0, 0)),
    )
