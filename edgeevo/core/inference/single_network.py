"""The kernel behind `Policy.step`, which steps one network for any number of controllers.

Each lane takes a controller, and all share the weights. A single controller would leave the other
lanes idle, so then the lanes take the nodes of a layer. Each sum keeps its order, so the bits are
those of `forward.compute_action`. Calls share no memory, so many threads may step one network.
"""

import itertools
from typing import NamedTuple

import numpy as np

from edgeevo.core.arrays import Bools, F32Array, F64Array, Indices, unsigned
from edgeevo.core.inference.forward import apply_safe_action, compute_inputs, outputs_to_action
from edgeevo.core.inference.lane_block import Block
from edgeevo.core.inference.packing import PackedWiring
from edgeevo.core.inference.signal_path import update_path_state
from edgeevo.core.jit.decorators import compiled, inline, kernel
from edgeevo.core.jit.simd import HALF, LANES, broadcast, load, load_from, new_rows, store
from edgeevo.core.model.activations import CODES, activate
from edgeevo.core.model.network import Network


class SingleNetwork(NamedTuple):
    """A `Network` in the form that the kernel reads."""

    inputs: int
    outputs: int
    activation: Indices  # [node]
    first: Indices  # [node + 1]: where each node's links begin
    source: Indices  # [link]
    bias: F32Array  # [node + HALF]
    weight: F32Array  # [link]
    # A layer is a series of at most HALF nodes that differ only in their weights and biases.
    layers: Indices  # [layer + 1]: where each begins
    layer_weights: F32Array  # [link + HALF]: each layer's weights, source by source
    remembered: Indices  # [node in the state]: its row among the values


def pack_single_network(network: Network) -> SingleNetwork:
    """Return a network in the form that `step_rows` reads."""
    first = network.first_links.astype(np.int32)
    sources = map(np.ndarray.tobytes, np.split(network.source, first[1:-1]))
    layers = [0]
    for _, alike in itertools.groupby(zip(network.activations, sources, strict=True)):
        end = layers[-1] + len(list(alike))
        layers += [*range(layers[-1] + HALF, end, HALF), end]
    layer_weights = (
        network.weight[first[start] : first[end]].reshape(end - start, -1).T.ravel()
        for start, end in itertools.pairwise(layers)
    )
    padding = np.zeros(HALF)  # which the last layer's idle lanes read
    return SingleNetwork(
        network.inputs,
        network.outputs,
        np.array([CODES[name] for name in network.activations], np.int32),
        first,
        network.source.astype(np.int32),
        np.concatenate([network.bias, padding], dtype=np.float32),
        network.weight.astype(np.float32),
        np.array(layers, np.int32),
        np.concatenate([*layer_weights, padding], dtype=np.float32),
        (network.remembered + network.inputs).astype(np.int32),
    )


@kernel
def step_rows(
    wiring: PackedWiring,
    network: SingleNetwork,
    observations: F64Array,
    state: F32Array,
    action: F32Array,
    values: F32Array,
    fault: Bools,
) -> None:
    """Advance `state`, and fill the last three arrays as in `Decisions`. No shape is checked."""
    block: Block = _shared_weight_block(wiring, network)
    nodes, remembered = len(network.activation), network.remembered
    first_output = network.inputs + nodes - network.outputs
    path, path_state = block.signals[wiring.path.progress :], state[:, len(remembered) :]
    for start in range(0, len(observations), LANES):
        lanes = min(LANES, len(observations) - start)
        for lane in range(lanes):
            block.fault[0, lane] = 0
            for index in range(wiring.observations):
                block.observation[index, lane] = observations[start + lane, index]
            for index in range(len(remembered)):
                block.value[remembered[index] + nodes, lane] = state[start + lane, index]
            for index in range(len(path)):
                path[index, lane] = path_state[start + lane, index]
        _compute_action(wiring, network, block, lanes)
        apply_safe_action(wiring, block)
        for lane in range(lanes):
            fault[start + lane] = block.fault[0, lane] != 0
        update_path_state(wiring, block)
        for lane in range(lanes):
            row = start + lane
            for index in range(len(block.action)):
                action[row, index] = block.action[index, lane]
            for index in range(len(path)):
                path_state[row, index] = path[index, lane]
            for index in range(network.outputs):
                values[row, index] = 0 if fault[row] else block.value[first_output + index, lane]
            if not fault[row]:
                for index in range(len(remembered)):
                    state[row, index] = block.value[remembered[index], lane]


@compiled
def _shared_weight_block(wiring: PackedWiring, network: SingleNetwork) -> Block:
    """Return a block with no weights or biases per lane. `len(bias)` still counts its nodes."""
    nodes, signals = len(network.activation), new_rows(wiring.path.progress + wiring.path.state)
    recurrent = len(network.remembered) > 0
    return Block(
        network.inputs,
        network.outputs,
        recurrent,
        network.activation,
        network.first,
        network.source,
        np.empty((0, 0), np.int32),
        np.empty((nodes, 0), np.float32),
        new_rows(0),
        network.weight,
        new_rows(network.inputs + (2 * nodes if recurrent else nodes)),
        signals[: wiring.observations],
        new_rows(max(1, len(wiring.actuators) + len(wiring.parts))),
        new_rows(1),
        signals,
    )


@inline
def _compute_action(wiring: PackedWiring, network: SingleNetwork, block: Block, lanes: int) -> None:
    compute_inputs(wiring, block)
    if lanes == 1:
        _propagate_one(network, block.value)
    else:
        _propagate(network, block.value)
    outputs_to_action(wiring, block)


@inline
def _propagate(network: SingleNetwork, value: F32Array) -> None:
    """Evaluate the network with a controller in each lane."""
    for node in range(len(network.activation)):
        total = broadcast(network.bias[node])
        for link in range(unsigned(network.first[node]), unsigned(network.first[node + 1])):
            total += network.weight[link] * load(value, network.source[link])
        store(value, network.inputs + node, activate(network.activation[node], total))


@inline
def _propagate_one(network: SingleNetwork, value: F32Array) -> None:
    """Evaluate the network for the first lane's controller, with a node in each lane."""
    for layer in range(len(network.layers) - 1):
        node, width = network.layers[layer], network.layers[layer + 1] - network.layers[layer]
        total, row = load_from(network.bias, node), network.inputs + node
        place = network.first[node]
        for link in range(unsigned(network.first[node]), unsigned(network.first[node + 1])):
            source = value[unsigned(network.source[link]), 0]
            total += load_from(network.layer_weights, place) * source
            place += width
        store(value, row, activate(network.activation[node], total))
        for lane in range(1, width):
            value[row + lane, 0] = value[row, lane]
