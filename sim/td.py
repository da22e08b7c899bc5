"""Temporal-difference learning in every lane of a block, each through its own topology."""

from typing import NamedTuple

import numpy as np

from edgeevo.core.activations import RELU, SIGMOID, TANH
from edgeevo.core.arrays import Singles
from edgeevo.core.batch import Networks, Stages
from edgeevo.core.block import Block, hidden_count, place, place_link
from edgeevo.core.forward import INFINITY, choose, output
from edgeevo.core.jit import compiled, inline
from edgeevo.core.vectors import Vector, load, new_rows, spread, store, where
from edgeevo.sim.lesson import Rule

# Rows of `Pupils.facts`, about each lane's current step.
RATE, EXPLORATION, REWARD, ONWARD, DECAY, NEXT_ACTION, FACTS = range(7)


class Pupils(NamedTuple):
    """What the lanes of a block need besides it, to learn."""

    ahead: Block  # the same networks, looking at the next observation
    present: Singles  # [node + link, lane]: 1 where the lane has that bias or link, else 0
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
    return Pupils(ahead, new_rows(genes), traces, new_rows(nodes), new_rows(FACTS))


@inline
def enrol(block: Block, pupils: Pupils, lane: int, networks: Networks, network: int) -> None:
    """Mark a seated network's own links. Without that, a lane would grow its neighbours' too."""
    hidden, nodes = hidden_count(networks, network), len(block.bias)
    for node in range(hidden + block.outputs):
        pupils.present[place(node, hidden, nodes - block.outputs), lane] = 1
    for link in range(networks.first_link[network], networks.first_link[network + 1]):
        node, row = place_link(networks, link, hidden, nodes - block.outputs)
        pupils.present[nodes + block.link_at[node, row], lane] = 1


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
    nodes, tracing = len(block.bias), len(pupils.trace) > 0
    for node in range(nodes):
        slope = load(pupils.slope, node)
        change = step * eligibility(pupils, node, slope, tracing)
        store(block.bias, node, load(block.bias, node) + change)
        for link in range(np.uint32(block.first[node]), np.uint32(block.first[node + 1])):
            gradient = slope * load(block.value, block.source[link])
            change = step * eligibility(pupils, nodes + np.int64(link), gradient, tracing)
            store(block.weight, link, load(block.weight, link) + change)


@inline
def eligibility(pupils: Pupils, gene: int, gradient: Vector, tracing: bool) -> Vector:
    gradient *= load(pupils.present, gene)
    if tracing:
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
