"""One control step in every lane of a block.

Together with `signal_path`, this is all of a policy's arithmetic on the host.
"""

from collections.abc import Callable

from edgeevo.core.arrays import F32Array, Indices, unsigned
from edgeevo.core.inference.lane_block import Block
from edgeevo.core.inference.packing import PackedWiring
from edgeevo.core.inference.signal_path import derive, limit_rate
from edgeevo.core.jit.decorators import inline, out_of_line
from edgeevo.core.jit.simd import (
    HALF,
    Vector,
    broadcast,
    clamp,
    load,
    load_half,
    store,
    truncate,
    where,
)
from edgeevo.core.model.activations import activate

INFINITY = float("inf")


@inline
def compute_action(wiring: PackedWiring, block: Block) -> None:
    """Compute `block.action` from `block.observation`, and leave the lanes' state as it is."""
    compute_inputs(wiring, block)
    propagate(block)
    outputs_to_action(wiring, block)


@inline
def outputs_to_action(wiring: PackedWiring, block: Block) -> None:
    """Compute `block.action` from the network's outputs."""
    if len(wiring.actuators):
        compute_commands(wiring, block)
        limit_rate(wiring, block)
    elif len(wiring.parts):
        outputs = block.value[block.inputs + len(block.bias) - block.outputs :]
        _compute_choices(wiring.parts, wiring.mask, block.observation, outputs, block.action)
    else:
        store(block.action, 0, best_output(wiring, block)[0] + wiring.start)
    if len(wiring.limits):  # without them, a fault in an episode is an error of the plant
        apply_safe_action(wiring, block)


@inline
def compute_inputs(wiring: PackedWiring, block: Block) -> None:
    """Turn observations into the network's inputs."""
    compute_signals(wiring, block)
    compute_features(wiring, block)


@inline
def compute_signals(wiring: PackedWiring, block: Block) -> None:
    """Mark any fault in the observations, and compute the derived signals."""
    fault = load(block.fault, 0)
    for observation in range(wiring.observations):
        fault += load(block.observation, observation) * 0.0
    store(block.fault, 0, fault)
    if len(wiring.limits):
        _check_sensor_limits(wiring.limits, block.observation, block.fault)
    if len(wiring.extremes):
        _record_extremes(block.observation, wiring.extremes)
    derive(wiring, block)


@out_of_line
def _check_sensor_limits(limits: F32Array, observations: F32Array, fault: F32Array) -> None:
    marked = load(fault, 0) * 0.0 + 1.0  # which stays NaN where a reading was not finite
    for index in range(len(limits)):
        reading = load(observations, index)
        nearest = clamp(reading, limits[index, 0], limits[index, 1])
        store(fault, 0, where(nearest == reading, load(fault, 0), marked))


@out_of_line
def _record_extremes(observations: F32Array, extremes: F32Array) -> None:
    count = len(observations)
    for index in range(count):
        reading = load(observations, index)
        least, greatest = load(extremes, index), load(extremes, count + index)
        store(extremes, index, where(reading < least, reading, least))
        store(extremes, count + index, where(reading > greatest, reading, greatest))


@inline
def compute_features(wiring: PackedWiring, block: Block) -> None:
    """Turn signals, observed and derived, into the network's inputs."""
    scaling = wiring.scaling
    for feature in range(len(scaling)):
        raw = load(block.signals, wiring.scaled[feature, 0])
        clipped = clamp(raw, scaling[feature, 0], scaling[feature, 1])
        scaled = (clipped - scaling[feature, 2]) * scaling[feature, 3]
        store(block.value, wiring.scaled[feature, 1], scaled)

    for grid in range(len(wiring.grids)):
        current = grid_cell(wiring, block, grid)
        for cell in range(wiring.grids[grid, 3]):
            store(block.value, wiring.grids[grid, 2] + cell, where(current == cell, 1.0, 0.0))


@inline
def grid_cell(wiring: PackedWiring, block: Block, grid: int) -> Vector:
    """Return the number of the current cell of a grid."""
    cell = broadcast(0.0)
    for axis in range(wiring.grids[grid, 0], wiring.grids[grid, 1]):
        raw, cells = load(block.signals, wiring.axes[axis, 0]), wiring.axes[axis, 1]
        position = (raw - wiring.axis_scaling[axis, 0]) * wiring.axis_scaling[axis, 1]
        inside = where(position > 0.0, clamp(position, 0.0, cells - 1), 0.0)  # NaN has no cell
        cell = cell * cells + truncate(inside)
    return cell


@inline
def propagate(block: Block) -> None:
    """Evaluate every node, in order."""
    for node in range(len(block.bias)):
        _evaluate(block, node, load)


@inline
def propagate_part(block: Block, lanes: int, hidden: int) -> None:
    """Evaluate the first `lanes` lanes, in which no network has over `hidden` hidden nodes."""
    for node in range(len(block.bias)):
        if hidden <= node < len(block.bias) - block.outputs:
            continue
        if lanes > HALF:
            _evaluate(block, node, load)
        else:
            _evaluate(block, node, load_half)


@inline
def _evaluate(block: Block, node: int, read: Callable[..., Vector]) -> None:
    total = read(block.bias, node)
    links = range(unsigned(block.first[node]), unsigned(block.first[node + 1]))
    if len(block.common):
        for link in links:
            total += block.common[link] * read(block.value, block.source[link])
    else:
        for link in links:
            total += read(block.weight, link) * read(block.value, block.source[link])
    store(block.value, block.inputs + node, activate(block.activation[node], total))


@inline
def output(block: Block, index: int) -> Vector:
    """Return one of the network's outputs."""
    return load(block.value, block.inputs + len(block.bias) - block.outputs + index)


@inline
def best_output(wiring: PackedWiring, block: Block) -> tuple[Vector, Vector]:
    """Return the index of the best allowed output, and that output times `wiring.sign`."""
    chosen, best = broadcast(wiring.safe - wiring.start), broadcast(-INFINITY)
    for index in range(block.outputs):
        value = output(block, index) * wiring.sign
        if len(wiring.mask):
            value = where(load(block.observation, wiring.mask[index]) > 0.0, value, -INFINITY)
        chosen = where(value > best, index, chosen)
        best = where(value > best, value, best)
    return chosen, best


@out_of_line
def _compute_choices(
    parts: F32Array, mask: Indices, observations: F32Array, outputs: F32Array, action: F32Array
) -> None:
    for part in range(len(parts)):
        first, choices, start = int(parts[part, 0]), int(parts[part, 1]), parts[part, 2]
        if not choices:
            position = parts[part, 5] + parts[part, 6] * load(outputs, first)
            inside = where(position > 0.0, clamp(position, 0.0, parts[part, 4]), 0.0)  # as for NaN
            store(action, part, truncate(inside) + start)
            continue
        chosen, best = broadcast(parts[part, 3] - start), broadcast(-INFINITY)
        for index in range(choices):
            value = load(outputs, first + index) * parts[part, 6]
            if len(mask) and mask[first + index] >= 0:
                value = where(load(observations, mask[first + index]) > 0.0, value, -INFINITY)
            chosen = where(value > best, index, chosen)
            best = where(value > best, value, best)
        store(action, part, chosen + start)


@inline
def compute_commands(wiring: PackedWiring, block: Block) -> None:
    """Scale each output to its actuator's command."""
    actuators = wiring.actuators
    for index in range(len(actuators)):
        wanted = actuators[index, 2] + actuators[index, 3] * output(block, index)
        store(block.action, index, clamp(wanted, actuators[index, 0], actuators[index, 1]))


@inline
def apply_safe_action(wiring: PackedWiring, block: Block) -> None:
    """Give the safe action in the lanes that have a fault."""
    for index in range(len(block.action)):
        safe = wiring.actuators[index, 4] if len(wiring.actuators) else wiring.safe
        if len(wiring.parts):
            safe = wiring.parts[index, 3]
        action = where(load(block.fault, 0) == 0.0, load(block.action, index), safe)
        store(block.action, index, action)


@inline
def update_recurrent_state(block: Block) -> None:
    """Keep this step's node values for the next step, in the lanes that have no fault."""
    if block.recurrent:
        nodes = len(block.bias)
        for row in range(block.inputs, block.inputs + nodes):
            new, old = load(block.value, row), load(block.value, row + nodes)
            store(block.value, row + nodes, where(load(block.fault, 0) == 0.0, new, old))
