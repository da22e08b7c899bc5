"""The TD update, in every lane of a block at once and through each lane's own topology.

This is semi-gradient Sarsa(lambda) or Watkins's Q(lambda), with accumulating traces.
"""

from typing import NamedTuple

import numpy as np

from edgeevo.core.arrays import F32Array, Indices
from edgeevo.core.inference.forward import INFINITY, best_output, output
from edgeevo.core.inference.lane_block import Block, clear_lane, copy_lane
from edgeevo.core.inference.packing import Networks, PackedWiring
from edgeevo.core.jit import tuple_support  # noqa: F401 - it gives kernels `_replace`
from edgeevo.core.jit.decorators import compiled, inline
from edgeevo.core.jit.simd import Vector, broadcast, is_negative_zero, load, new_rows, store, where
from edgeevo.core.model.activations import RELU, SIGMOID, TANH
from edgeevo.sim.td.jobs import TDRule
from edgeevo.sim.td.sparse_weights import (
    FoldedGrids,
    SparseWeights,
    mask_changed_cells,
    move_weights,
    new_sparse_weights,
    update_previous_cells,
)

# The rows of `step_data`, which describes each lane's current step.
STEP_SIZE = 0  # alpha
EXPLORATION = 1  # epsilon, or the softmax temperature
REWARD = 2
DISCOUNT = 3  # gamma, or 0 if the next state is terminal
TRACE_DECAY = 4  # gamma * lambda, or 0 where the traces are cut
NEXT_ACTION = 5  # for Sarsa
STEP = 6  # the result of `td_step`, for the kernels that read one lane of it
STEP_DATA_ROWS = 7


class TDState(NamedTuple):
    """What the lanes of a block need, besides the block, to learn."""

    next_block: Block  # the same networks, evaluated at the next observation
    folded: FoldedGrids
    weights: SparseWeights
    traces: F32Array  # [node + link, lane]; no rows if lambda is 0
    gradient: F32Array  # [node, lane]: of Q(s, a) with respect to the node's weighted sum
    step_data: F32Array  # [row, lane]


@inline
def td_update(wiring: PackedWiring, block: Block, td: TDState, rule: TDRule) -> None:
    """Move Q(s, a) toward its TD target. Both blocks must have been propagated."""
    step = td_step(wiring, block, td.next_block, td.step_data, rule)
    _backpropagate(wiring, block, td.gradient)
    if len(td.traces):
        _descend_traces(block, td, step)
    else:
        _descend_gradient(block, td, step)


@inline
def td_step(
    wiring: PackedWiring, block: Block, next_block: Block, step_data: F32Array, rule: TDRule
) -> Vector:
    """Return -alpha times the TD error: the multiple of its trace to subtract from each weight.

    Q-learning bootstraps from the best action that is allowed, or from the safe one if none is.
    """
    best = best_output(wiring, next_block)[1]
    next_value = best * wiring.sign
    if rule.sarsa:
        next_value = _action_value(wiring, next_block, load(step_data, NEXT_ACTION))
    safe_value = _action_value(wiring, next_block, broadcast(wiring.safe))
    next_value = where(best > -INFINITY, next_value, safe_value)
    td_target = load(step_data, REWARD) / rule.scale + load(step_data, DISCOUNT) * next_value
    value = _action_value(wiring, block, load(block.action, 0))
    return load(step_data, STEP_SIZE) * (value - td_target)


@inline
def _action_value(wiring: PackedWiring, block: Block, action: Vector) -> Vector:
    """Return each lane's output for its own action."""
    picked = broadcast(0.0)
    for index in range(block.outputs):
        picked = where(action == index + wiring.start, output(block, index), picked)
    return picked


@inline
def _backpropagate(wiring: PackedWiring, block: Block, gradients: F32Array) -> None:
    """Fill in the gradient of the taken action's output with respect to each node's sum."""
    nodes, action = len(block.bias), load(block.action, 0) - wiring.start
    for node in range(nodes):
        index = node - (nodes - block.outputs)  # negative for a hidden node
        store(gradients, node, where(action == index, 1.0, 0.0))
    for node in range(nodes - 1, -1, -1):
        value = load(block.value, block.inputs + node)
        gradient = load(gradients, node) * derivative(block.activation[node], value)
        store(gradients, node, gradient)
        # Links from nodes come after those from inputs.
        link = block.first[node + 1] - 1
        while link >= block.first[node] and block.source[link] >= block.inputs:
            source = block.source[link] - block.inputs
            store(gradients, source, load(gradients, source) + gradient * load(block.weight, link))
            link -= 1


@inline
def derivative(activation: int, value: Vector) -> Vector:
    """Return the slope of an activation function at the point where it gives `value`."""
    if activation == TANH:
        return 1.0 - value * value
    if activation == SIGMOID:
        return value * (1.0 - value)
    return where(value > 0.0, 1.0, 0.0 if activation == RELU else 1.0)


@inline
def _descend_gradient(block: Block, td: TDState, step: Vector) -> None:
    """Update the weights for lambda = 0, where a trace is just the gradient."""
    changes = td.gradient  # of each node's bias, once it has been multiplied by the step
    mask_changed_cells(td.folded.wiring, block, td.weights)
    for node in range(len(block.bias)):
        store(changes, node, step * load(changes, node))
        # A lane that lacks a node has no gradient there, so its bias stays 0.
        store(block.bias, node, load(block.bias, node) - load(changes, node))
        for link in range(np.uint32(block.first[node]), np.uint32(block.first[node + 1])):
            change = load(changes, node) * load(block.value, block.source[link])
            subtract_masked(block.weight, link, change)
    update_previous_cells(td.folded.wiring, block, td.weights, changes)


@inline
def _descend_traces(block: Block, td: TDState, step: Vector) -> None:
    """Update the eligibility traces, and the weights along them."""
    decay, nodes = load(td.step_data, TRACE_DECAY), len(block.bias)
    for node in range(nodes):
        trace = accumulate_trace(td.traces, node, decay, load(td.gradient, node))
        store(block.bias, node, load(block.bias, node) - step * trace)
        for link in range(block.first[node], block.first[node + 1]):
            gradient = load(td.gradient, node) * load(block.value, block.source[link])
            trace = accumulate_trace(td.traces, nodes + link, decay, gradient)
            subtract_masked(block.weight, link, step * trace)


@inline
def accumulate_trace(traces: F32Array, row: int, decay: Vector, gradient: Vector) -> Vector:
    """Decay a row of eligibility traces, add the gradient to it, and return it."""
    trace = gradient + decay * load(traces, row)
    # A trace that faded into denormals would slow every later step.
    trace = where(trace * trace > 1e-30, trace, 0.0)
    store(traces, row, trace)
    return trace


@inline
def subtract_masked(weights: F32Array, row: int, amount: Vector) -> None:
    """Subtract from a row of weights, but only in the lanes whose network has that link."""
    weight = load(weights, row)
    # An ABSENT weight is -0.0, and subtracting 0.0 leaves it so.
    store(weights, row, weight - where(is_negative_zero(weight), 0.0, amount))


@compiled
def new_td_state(
    block: Block, rule: TDRule, folded: FoldedGrids, networks: Networks, members: Indices
) -> TDState:
    """Return the state for a block whose lanes may hold any of the `members` of `networks`."""
    nodes, links = len(block.bias), len(block.weight)
    traces = new_rows(nodes + links if rule.trace > 0 else 0)
    weights, step_data = new_sparse_weights(folded, networks, members), new_rows(STEP_DATA_ROWS)
    return TDState(with_own_values(block), folded, weights, traces, new_rows(nodes), step_data)


@inline
def move_td_state(td: TDState, lane: int, to: int) -> None:
    """Move a lane's state to another lane, as `release_lane` does for the block."""
    move_weights(td.weights, lane, to)
    for rows in (td.traces, td.step_data):
        copy_lane(rows, lane, to)
        clear_lane(rows, lane)


@compiled
def with_own_values(block: Block) -> Block:
    """Return a block that shares everything with this one but the values of its nodes."""
    return block._replace(value=new_rows(len(block.value)))
