"""One network, stepped for any number of controllers: the kernel behind `Policy.step`.

All lanes share its weights, so nothing is seated, and a link's weight is read where it lies. Each
sum keeps its order, so the bits are those of `forward.decide`. A call works in rows of its own, so
any number of threads may step one network.
"""

from typing import NamedTuple

import numpy as np

from edgeevo.core.activations import CODES, activate
from edgeevo.core.arrays import Bools, Indices, Singles, unsigned
from edgeevo.core.batch import Stages
from edgeevo.core.block import Block
from edgeevo.core.forward import conclude, fall_back, sense
from edgeevo.core.jit import compiled, inline, kernel
from edgeevo.core.network import Network
from edgeevo.core.signal_path import carry
from edgeevo.core.vectors import LANES, load, new_rows, spread, store


class Shared(NamedTuple):
    """A `Network` in the form that the kernel reads."""

    inputs: int
    outputs: int
    activation: Indices  # [node]
    first: Indices  # [node + 1]: where each node's links begin
    source: Indices  # [link]
    bias: Singles  # [node]
    weight: Singles  # [link]
    remembered: Indices  # [node in the state]: its row among the values


def share(network: Network) -> Shared:
    return Shared(
        network.inputs,
        network.outputs,
        np.array([CODES[name] for name in network.activations], np.int32),
        np.searchsorted(network.target, np.arange(network.size + 1)).astype(np.int32),
        network.source.astype(np.int32),
        network.bias.astype(np.float32),
        network.weight.astype(np.float32),
        (network.remembered + network.inputs).astype(np.int32),
    )


@kernel
def step_rows(
    stages: Stages,
    network: Shared,
    seen: Singles,
    state: Singles,
    action: Singles,
    values: Singles,
    fault: Bools,
) -> None:
    """Moves `state` on, and fills the last three, which are as in `Decisions`. Checks no shape."""
    block: Block = _unseated_block(stages, network)
    nodes, remembered = len(network.bias), network.remembered
    first_output = network.inputs + nodes - network.outputs
    path, path_state = block.signals[stages.path.progress :], state[:, len(remembered) :]
    for start in range(0, len(seen), LANES):
        lanes = min(LANES, len(seen) - start)
        for lane in range(lanes):
            block.fault[0, lane] = 0
            for index in range(stages.observations):
                block.observation[index, lane] = seen[start + lane, index]
            for index in range(len(remembered)):
                block.value[remembered[index] + nodes, lane] = state[start + lane, index]
            for index in range(len(path)):
                path[index, lane] = path_state[start + lane, index]
        _decide(stages, network, block, lanes)
        fall_back(stages, block)
        carry(stages, block)
        for lane in range(lanes):
            row = start + lane
            fault[row] = block.fault[0, lane] != 0
            for index in range(len(block.action)):
                action[row, index] = block.action[index, lane]
            for index in range(len(path)):
                path_state[row, index] = path[index, lane]
            for index in range(network.outputs):
                values[row, index] = 0 if fault[row] else block.value[first_output + index, lane]
            for index in range(0 if fault[row] else len(remembered)):
                state[row, index] = block.value[remembered[index], lane]


@compiled
def _unseated_block(stages: Stages, network: Shared) -> Block:
    """It has a row for every value, and no weights. The length of `bias` still counts its nodes."""
    nodes, signals = len(network.bias), new_rows(stages.path.progress + stages.path.state)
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
        np.empty((0, 0), np.float32),
        new_rows(network.inputs + nodes * (1 + recurrent)),
        signals[: stages.observations],
        new_rows(max(1, len(stages.actuators))),
        new_rows(1),
        signals,
    )


@inline
def _decide(stages: Stages, network: Shared, block: Block, lanes: int) -> None:
    sense(stages, block)
    _propagate(network, block.value, lanes)
    conclude(stages, block)


@inline
def _propagate(network: Shared, value: Singles, lanes: int) -> None:
    for node in range(len(network.bias)):
        links = range(unsigned(network.first[node]), unsigned(network.first[node + 1]))
        if lanes == 1:  # it then reads one number of each row, not four cache lines
            alone = network.bias[node]
            for link in links:
                alone += network.weight[link] * value[unsigned(network.source[link]), 0]
            total = spread(alone)
        else:
            total = spread(network.bias[node])
            for link in links:
                total += network.weight[link] * load(value, network.source[link])
        store(value, network.inputs + node, activate(network.activation[node], total))
