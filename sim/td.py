"""Temporal-difference learning in every lane of a block, each through its own topology."""

from typing import NamedTuple

import numpy as np

from edgeevo.core.activations import RELU, SIGMOID, TANH
from edgeevo.core.arrays import Ints, Singles
from edgeevo.core.batch import Networks, Stages
from edgeevo.core.block import Block, clear_lane, copy_lane, hidden_count, place, place_link
from edgeevo.core.forward import INFINITY, choose, output
from edgeevo.core.jit import compiled, inline
from edgeevo.core.vectors import Vector, load, new_rows, only, spread, store, where
from edgeevo.sim.lesson import Rule

# Rows of `Pupils.facts`, about each lane's current step.
RATE, EXPLORATION, REWARD, ONWARD, DECAY, NEXT_ACTION, FACTS = range(7)


class Pupils(NamedTuple):
    """What the lanes of a block need besides it, to learn."""

    ahead: Block  # the same networks, looking at the next observation
    present: Ints  # [link]: a bit for each lane that has it
    trace: Singles  # [node + link, lane]
    slope: Singles  # [node, lane]: of the taken action's output, by the node's sum
    facts: Singles  # [fact, lane]


@compiled
def new_pupils(block: Block, rule: Rule) -> Pupils:
    ahead = Block(
        block.inputs,
        block.outputs,
        block.recurrent,
        block.activation,
        block.first,
        block.source,
        block.link_at,
        block.bias,
        block.weight,
        new_rows(len(block.value)),
        block.observation,
        block.action,
        block.fault,
    )
    nodes, genes = len(block.bias), len(block.bias) + len(block.weight)
    traces = new_rows(genes if rule.trace > 0 else 0)
    present = np.zeros(len(block.weight), np.int64)
    return Pupils(ahead, present, traces, new_rows(nodes), new_rows(FACTS))


@inline
def enrol(block: Block, pupils: Pupils, lane: int, networks: Networks, network: int) -> None:
    """Mark a seated network's own links. Without that, a lane would grow its neighbours' too."""
    hidden, nodes = hidden_count(networks, network), len(block.bias)
    for link in range(networks.first_link[network], networks.first_link[network + 1]):
        node, row = place_link(networks, link, hidden, nodes - block.outputs)
        pupils.present[block.link_at[node, row]] |= 1 << lane


@inline
def move_pupil(pupils: Pupils, lane: int, to: int) -> None:
    """As `move_lane` does for the block."""
    for link, lanes in enumerate(pupils.present):
        pupils.present[link] = (lanes & ~(1 << to) | (lanes >> lane & 1) << to) & ~(1 << lane)
    for rows in (pupils.trace, pupils.facts):
        copy_lane(rows, lane, to)
        clear_lane(rows, lane)


@inline
def copy_out(block: Block, lane: int, networks: Networks, network: int, into: Singles) -> None:
    """A lane's biases and then its weights, in its network's own order."""
    hidden, room = hidden_count(networks, network), len(block.bias) - block.outputs
    nodes, first = hidden + block.outputs, networks.first_link[network]
    for node in range(nodes):
        into[node] = block.bias[place(node, hidden, room), lane]
    for link in range(first, networks.first_link[network + 1]):
        node, row = place_link(networks, link, hidden, room)
        into[nodes + link - first] = block.weight[block.link_at[node, row], lane]


@inline
def output_for(stages: Stages, block: Block, action: Vector) -> Vector:
    picked = spread(0.0)
    for index in range(block.outputs):
        picked = where(action == index + stages.start, output(block, index), picked)
    return picked


@inline
def td_error(stages: Stages, block: Block, ahead: Block, facts: Singles, rule: Rule) -> Vector:
    """In units of the outputs. The best next action is the best of those allowed."""
    best = choose(stages, ahead)[1]
    onward = best * stages.sign
    if rule.sarsa:
        onward = output_for(stages, ahead, load(facts, NEXT_ACTION))
    onward = where(best > -INFINITY, onward, output_for(stages, ahead, spread(stages.safe)))
    target = load(facts, REWARD) / rule.scale + load(facts, ONWARD) * onward
    return target - output_for(stages, block, load(block.action, 0))


@inline
def learn(stages: Stages, block: Block, pupils: Pupils, rule: Rule) -> None:
    """Move the taken action's output toward its target. Both blocks have been propagated."""
    step = load(pupils.facts, RATE) * td_error(stages, block, pupils.ahead, pupils.facts, rule)
    backpropagate(stages, block, pupils.slope)
    nodes = len(block.bias)
    # A lane that lacks a node has no slope there, so biases need no mask.
    for node in range(nodes):
        links = range(np.uint32(block.first[node]), np.uint32(block.first[node + 1]))
        if len(pupils.trace):
            slope = load(pupils.slope, node)
            add_to(block.bias, node, step * traced(pupils, node, slope))
            for link in links:
                gradient = slope * load(block.value, block.source[link])
                add_to(
                    block.weight, link, step * traced(pupils, nodes + int(np.int64(link)), gradient)
                )
        else:
            nudge = step * load(pupils.slope, node)
            add_to(block.bias, node, nudge)
            for link in links:
                change = nudge * load(block.value, block.source[link])
                add_to(block.weight, link, only(change, pupils.present[link]))


@inline
def add_to(rows: Singles, row: int, change: Vector) -> None:
    store(rows, row, load(rows, row) + change)


@inline
def traced(pupils: Pupils, gene: int, gradient: Vector) -> Vector:
    """Add a gradient to the decayed trace of a bias or, counting on from those, of a link."""
    nodes = len(pupils.slope)
    if gene >= nodes:
        gradient = only(gradient, pupils.present[gene - nodes])
    gradient += load(pupils.facts, DECAY) * load(pupils.trace, gene)
    # A trace that faded into denormals would slow every later step.
    gradient = where(gradient * gradient > 1e-30, gradient, 0.0)
    store(pupils.trace, gene, gradient)
    return gradient


@inline
def backpropagate(stages: Stages, block: Block, slopes: Singles) -> None:
    nodes, action = len(block.bias), load(block.action, 0) - stages.start
    for node in range(nodes):
        index = node - (nodes - block.outputs)  # negative for a hidden node
        store(slopes, node, where(action == index, 1.0, 0.0))
    for node in range(nodes - 1, -1, -1):
        value = load(block.value, block.inputs + node)
        slope = load(slopes, node) * derivative(block.activation[node], value)
        store(slopes, node, slope)
        # Links from nodes come after those from inputs.
        link = block.first[node + 1] - 1
        while link >= block.first[node] and block.source[link] >= block.inputs:
            source = block.source[link] - block.inputs
            store(slopes, source, load(slopes, source) + slope * load(block.weight, link))
            link -= 1


@inline
def derivative(activation: int, value: Vector) -> Vector:
    if activation == TANH:
        return 1.0 - value * value
    if activation == SIGMOID:
        return value * (1.0 - value)
    if activation == RELU:
        return where(value > 0.0, 1.0, 0.0)
    return spread(1.0)
