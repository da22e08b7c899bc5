"""The integer forward pass behind `FixedPolicy.step_int`. `policy.py` gives its arithmetic.

It computes in 64 bits, so a sum that overflowed in the exported C would fail the check.
"""

from typing import NamedTuple

import numpy as np

from edgeevo.core.arrays import Indices, Ints, unsigned
from edgeevo.core.jit.decorators import inline, kernel, uncounted
from edgeevo.core.jit.simd import LANES
from edgeevo.core.model.activations import IDENTITY, RELU, SIGN
from edgeevo.firmware_export.int16.arithmetic import clamp, interpolate
from edgeevo.firmware_export.int16.signal_path import (
    PackedFixedPath,
    limit_and_store_action,
    run_stages,
)

INT16_MAX = 2**15 - 1
CELL = 2**14
"""The input value of a grid's current cell, which is 1.0 in Q14."""


class FlatFeatures(NamedTuple):
    """The input stage, packed into arrays."""

    scaled: Ints  # [feature, (its input, then the fields of a FixedScaled)]
    grids: Ints  # [grid, (its first input, its first axis, the end of its axes)]
    axes: Ints  # [axis, (signal, its first edge, the end of its edges)]
    edges: Ints


class FlatNetwork(NamedTuple):
    """The nodes, links and activation tables, packed into arrays."""

    inputs: int
    limit: int
    activation: Ints  # [node]
    bias: Ints  # [node]
    shift: Ints  # [node]
    first: Ints  # [node + 1]: where each node's links begin
    source: Indices  # [link]
    weight: Indices  # [link]
    remembered: Indices  # [node in the state]
    curves: Ints  # [activation, (first point, shift)]
    points: Ints


class FlatAction(NamedTuple):
    """The action stage, packed into arrays."""

    actuators: Ints  # [command or level, the fields of a FixedActuator]
    # The sign is 0 for a Level, and -1 where the lowest output wins. Commands have no parts.
    parts: Ints  # [part, (first output, count, start, safe, sign)]
    mask: Ints  # as in PackedWiring


class FlatPolicy(NamedTuple):
    """A FixedPolicy, packed into the arrays that the kernel reads."""

    path: PackedFixedPath
    features: FlatFeatures
    network: FlatNetwork
    action: FlatAction


@kernel
def step_rows(policy: FlatPolicy, seen: Ints, state: Indices, outputs: Ints, action: Ints) -> None:
    """Step each row of `seen`: update `state` in place, and fill `outputs` and `action`."""
    net, width = policy.network, min(LANES, len(seen))
    last_step, memories = net.inputs + len(net.bias), len(net.remembered)
    value = np.zeros((last_step + len(net.bias), width), np.int32)  # [source, lane]
    total = np.zeros(width, np.int64)
    signals = np.zeros(seen.shape[1] + len(policy.path.derived), np.int64)
    for start in range(0, len(seen), LANES):
        rows = range(start, min(start + LANES, len(seen)))
        for lane, row in enumerate(rows):
            for index in range(seen.shape[1]):
                signals[index] = seen[row, index]
            run_stages(policy.path, signals, state[row, memories:])
            _compute_inputs(policy.features, signals, value, lane)
            for place, node in enumerate(net.remembered):
                value[last_step + node, lane] = state[row, place]
        _propagate(net, value, total)
        for lane, row in enumerate(rows):
            for place, node in enumerate(net.remembered):
                state[row, place] = value[net.inputs + node, lane]
            for index in range(outputs.shape[1]):
                outputs[row, index] = value[last_step - outputs.shape[1] + index, lane]
            _compute_action(policy.action, seen[row], outputs[row], action[row])
            limit_and_store_action(policy.path, action[row], state[row, memories:])
        value[: net.inputs] = 0  # the cells that were current


@uncounted
def _compute_inputs(features: FlatFeatures, signals: Ints, value: Indices, lane: int) -> None:
    for row, signal, low, high, origin, shift in features.scaled:
        value[row, lane] = (clamp(signals[signal], low, high) - origin) >> shift
    for first_row, first_axis, end in features.grids:
        cell = 0
        for signal, first, last in features.axes[first_axis:end]:
            along = _count_edges(features.edges[first:last], signals[signal])
            cell = cell * (last - first + 1) + along
        value[first_row + cell, lane] = CELL


@inline
def _count_edges(edges: Ints, x: int) -> int:
    """Count the sorted edges that are at most x. numba's searchsorted is slow to compile."""
    low, high = 0, len(edges)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if edges[middle] <= x else (low, middle)
    return low


@uncounted
def _propagate(net: FlatNetwork, value: Indices, total: Ints) -> None:
    for node in range(len(net.bias)):
        links = range(unsigned(net.first[node]), unsigned(net.first[node + 1]))
        if len(total) == 1:  # setting up a loop over lanes would cost more than the sum
            alone = 0
            for link in links:
                alone += net.weight[link] * value[unsigned(net.source[link]), 0]
            total[0] = alone
        else:
            total[:] = 0
            for link in links:
                weight, source = net.weight[link], unsigned(net.source[link])
                for lane in range(len(total)):
                    total[lane] += weight * value[source, lane]
        for lane in range(len(total)):
            narrowed = (net.bias[node] + total[lane]) >> net.shift[node]
            value[net.inputs + node, lane] = _activate(net, net.activation[node], narrowed)


@inline
def _activate(net: FlatNetwork, code: int, x: int) -> int:
    if code == IDENTITY:
        return clamp(x, -net.limit, net.limit)
    if code == RELU:
        return clamp(x, 0, net.limit)
    if code == SIGN:
        return (net.limit + 1) // (2 if x >= 0 else -2)
    position = clamp(x, -INT16_MAX, INT16_MAX) + INT16_MAX + 1
    return interpolate(net.points[net.curves[code, 0] :], position, net.curves[code, 1])


@uncounted
def _compute_action(stage: FlatAction, seen: Ints, outputs: Ints, action: Ints) -> None:
    if not len(stage.parts):
        for index in range(len(outputs)):
            action[index] = _command(stage.actuators[index], outputs[index])
    levels = 0
    for part in range(len(stage.parts)):
        first, count, start, safe, sign = stage.parts[part]
        if not sign:
            actuator, levels = stage.actuators[levels], levels + 1
            action[part] = start + (_command(actuator, outputs[first]) >> actuator[0])
            continue
        best = -1
        for index in range(first, first + count):
            allowed = not len(stage.mask) or stage.mask[index] < 0 or seen[stage.mask[index]] > 0
            if allowed and (best < 0 or sign * outputs[index] > sign * outputs[best]):
                best = index
        action[part] = safe if best < 0 else start + best - first


@inline
def _command(actuator: Ints, output: int) -> int:
    _, low, high, centre, gain, shift = actuator
    return clamp(centre + (gain * output >> shift), low, high)
