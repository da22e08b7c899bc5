"""The TD kernel for a single network, with its nodes across the lanes.

The population kernel would leave all lanes but one idle. Here a *layer*, which is a series of nodes
that do not feed one another, has a row of weights for each of its sources. Every sum keeps its
order, so both kernels give the same bits.

`Policy.step` also puts nodes across the lanes, but only those with the same sources, and packs
their weights tightly. Learning needs whole rows that it can write, with ABSENT for missing links.
"""

from typing import NamedTuple

import numpy as np

from edgeevo.core.arrays import F32Array, Indices, Ints, U64Array
from edgeevo.core.inference.forward import best_output, compute_inputs
from edgeevo.core.inference.lane_block import Block, new_block
from edgeevo.core.inference.packing import Networks, PackedWiring
from edgeevo.core.jit.decorators import inline, kernel
from edgeevo.core.jit.simd import LANES, broadcast, load, new_rows, store
from edgeevo.core.model.activations import activate
from edgeevo.sim.backends.abi import RUNNING, STATUS
from edgeevo.sim.rollout.lanes import STOP, new_plant_state, store_outcome
from edgeevo.sim.td.sparse_weights import ABSENT
from edgeevo.sim.td.step import TDJob, choose_next_action, start_td_episode, take_action
from edgeevo.sim.td.update import (
    STEP,
    STEP_DATA_ROWS,
    TRACE_DECAY,
    accumulate_trace,
    derivative,
    subtract_masked,
    td_step,
    with_own_values,
)


class LayerLayout(NamedTuple):
    """Where a network's values and weights lie in rows of lanes.

    The first rows of values hold a 1, which the biases multiply, and the inputs. Then each layer
    has a row. A *slot* is an index into the flattened values.
    """

    input_rows: int
    width: Ints  # [layer]: its number of nodes
    activation: Indices  # [layer]
    first: Ints  # [layer + 1]: where its rows of weights begin
    source: Ints  # [row of weights]: the slot that it multiplies
    outputs: Ints  # [output]: its slot
    parameters: Ints  # where each bias, and then each link, is in the flattened weights


class NetworkWorkspace(NamedTuple):
    """The arrays that the kernel works in."""

    block: Block  # has no links; its first lane computes the inputs and holds the action values
    next_block: Block  # the same for the next observation
    step_data: F32Array  # as in `TDState`
    weight: F32Array  # [row, node of the layer]
    traces: F32Array  # like `weight`; no rows if lambda is 0
    value: F32Array
    next_value: F32Array
    gradient: F32Array  # like `value`


def learn_single_network(job: TDJob) -> None:
    """Play the job's only run. Only one thread may call this."""
    networks = job.networks
    parameters = np.concatenate([networks.bias, networks.weight]) + np.float32(0)  # never ABSENT
    _learn_single_network(job, _layer_layout(networks), parameters)


def _layer_layout(networks: Networks) -> LayerLayout:
    nodes, inputs, outputs = len(networks.bias), networks.inputs, networks.output_activation
    activation = np.concatenate([networks.hidden_activation[: nodes - len(outputs)], outputs])
    latest = np.full(nodes, -1)  # of the nodes that feed each
    np.maximum.at(latest, networks.target, networks.source.astype(np.int64) - inputs)
    starts = [0]
    for node in range(1, nodes):
        full, fed = node - starts[-1] == LANES, latest[node] >= starts[-1]
        if full or fed or activation[node] != activation[node - 1]:
            starts.append(node)

    width, input_rows = np.diff(starts, append=nodes), inputs // LANES + 1
    layer = np.arange(len(starts)).repeat(width)
    lane = np.arange(nodes) - np.array(starts)[layer]
    slots = np.concatenate([1 + np.arange(inputs), (input_rows + layer) * LANES + lane])
    target = np.concatenate([np.arange(nodes), networks.target])
    source = np.concatenate([np.zeros(nodes, np.int64), slots[networks.source]])
    stride = slots[-1] + 1
    rows, row = np.unique(layer[target] * stride + source, return_inverse=True)
    first = rows.searchsorted(np.arange(len(starts) + 1) * stride)
    last, places = slots[-len(outputs) :], row * LANES + lane[target]
    return LayerLayout(input_rows, width, activation[starts], first, rows % stride, last, places)


@kernel
def _learn_single_network(job: TDJob, layout: LayerLayout, parameters: F32Array) -> None:
    block = new_block(job.wiring, job.networks, job.batch.players[:0])
    state, step_data = new_plant_state(job.plant), new_rows(STEP_DATA_ROWS)
    links, rows = len(layout.source), layout.input_rows + len(layout.width)
    weight, traces = new_rows(links), new_rows(links if job.batch.rule.trace > 0 else 0)
    values = new_rows(rows), new_rows(rows), new_rows(rows)
    work = NetworkWorkspace(block, with_own_values(block), step_data, weight, traces, *values)
    for row in range(links):
        store(weight, row, broadcast(ABSENT))
    for index in range(len(parameters)):
        weight.flat[layout.parameters[index]] = parameters[index]
    for episode in range(len(job.batch.seeds)):
        if job.control[STOP]:
            return
        _learn_episode(job, layout, work, state, episode)
        learned = job.learned.weights[job.learned.first[episode] : job.learned.first[episode + 1]]
        for index in range(len(learned)):
            learned[index] = weight.flat[layout.parameters[index]]


@inline
def _learn_episode(
    job: TDJob, layout: LayerLayout, work: NetworkWorkspace, state: U64Array, episode: int
) -> None:
    block, next_block, step_data, weight, _, value, next_value, _ = work
    wiring, rule = job.wiring, job.batch.rule
    start_td_episode(job, block, step_data, state, 0, episode)
    _load_inputs(wiring, block, value)
    while np.int64(state[STATUS, 0]) == RUNNING and not job.control[STOP]:
        _forward(layout, weight, value, block)
        store(block.action, 0, best_output(wiring, block)[0] + wiring.start)
        take_action(job, block, step_data, state, 1)
        _load_inputs(wiring, next_block, next_value)
        if len(job.learned.weights) or rule.sarsa:
            _forward(layout, weight, next_value, next_block)
            choose_next_action(job, next_block, step_data, state, 1)
            store(step_data, STEP, td_step(wiring, block, next_block, step_data, rule))
            _td_update(layout, work, value, int(block.action[0, 0]) - wiring.start)
        value, next_value = next_value, value
    store_outcome(job.plant, block, state, 0, job.played, episode)


@inline
def _load_inputs(wiring: PackedWiring, block: Block, value: F32Array) -> None:
    compute_inputs(wiring, block)
    value[0, 0] = 1
    for index in range(block.inputs):
        value.flat[1 + index] = block.value[index, 0]


@inline
def _forward(layout: LayerLayout, weight: F32Array, value: F32Array, into: Block) -> None:
    """Evaluate the layers, and copy the action values to the first lane of a block."""
    for layer in range(len(layout.width)):
        total = broadcast(0.0)
        for row in range(np.uint32(layout.first[layer]), np.uint32(layout.first[layer + 1])):
            total += load(weight, row) * value.flat[layout.source[row]]
        store(value, layout.input_rows + layer, activate(layout.activation[layer], total))
    for index in range(into.outputs):
        into.value[into.inputs + index, 0] = value.flat[layout.outputs[index]]


@inline
def _td_update(layout: LayerLayout, work: NetworkWorkspace, value: F32Array, action: int) -> None:
    """Update the layers from the last. Each passes its gradient back before its weights change."""
    gradient, weight = work.gradient, work.weight
    step, decay = work.step_data[STEP, 0], work.step_data[TRACE_DECAY, 0]
    for own in range(layout.input_rows, len(gradient)):
        store(gradient, own, broadcast(0.0))
    gradient.flat[layout.outputs[action]] = 1
    for layer in range(len(layout.width) - 1, -1, -1):
        own = layout.input_rows + layer
        slope = derivative(layout.activation[layer], load(value, own))
        store(gradient, own, load(gradient, own) * slope)
        for row in range(layout.first[layer], layout.first[layer + 1]):
            source = layout.source[row]
            if source >= layout.input_rows * LANES:
                total = gradient.flat[source]
                for lane in range(layout.width[layer] - 1, -1, -1):
                    total += gradient[own, np.uint64(lane)] * weight[row, np.uint64(lane)]
                gradient.flat[source] = total
            if len(work.traces):
                latest = load(gradient, own) * value.flat[source]
                change = step * accumulate_trace(work.traces, row, decay, latest)
                subtract_masked(weight, row, change)
            else:
                subtract_masked(weight, row, step * load(gradient, own) * value.flat[source])
