"""Temporal-difference learning in every lane of a block, each through its own topology."""

from typing import NamedTuple

import numpy as np

from edgeevo.core.activations import RELU, SIGMOID, TANH
from edgeevo.core.arrays import Indices, Singles
from edgeevo.core.batch import Networks, Stages
from edgeevo.core.block import Block, clear_lane, copy_lane
from edgeevo.core.forward import INFINITY, choose, output
from edgeevo.core.jit import compiled, inline
from edgeevo.core.vectors import Vector, load, new_rows, spread, store, where
from edgeevo.sim.holdings import (
    Folding,
    Holdings,
    copy_in,
    if_present,
    move_holdings,
    mute_movers,
    new_holdings,
    nudge_movers,
)
from edgeevo.sim.lesson import Rule

# Rows of `Pupils.facts`, about each lane's current step.
RATE, EXPLORATION, REWARD, ONWARD, DECAY, NEXT_ACTION, FACTS = range(7)


class Pupils(NamedTuple):
    """What the lanes of a block need besides it, to learn."""

    ahead: Block  # the same networks, looking at the next observation
    folding: Folding
    own: Holdings
    trace: Singles  # [node + link, lane]
    slope: Singles  # [node, lane]: of the taken action's output, by the node's sum
    facts: Singles  # [fact, lane]


@compiled
def twin(block: Block) -> Block:
    """The same lanes and networks, with values of its own."""
    return Block(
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
        block.signals,
    )


@compiled
def new_pupils(
    block: Block, rule: Rule, folding: Folding, networks: Networks, members: Indices
) -> Pupils:
    nodes, genes = len(block.bias), len(block.bias) + len(block.weight)
    traces = new_rows(genes if rule.trace > 0 else 0)
    own = new_holdings(folding, networks, members)
    return Pupils(twin(block), folding, own, traces, new_rows(nodes), new_rows(FACTS))


@inline
def enrol(block: Block, pupils: Pupils, lane: int, networks: Networks, network: int) -> None:
    copy_in(block, pupils.own, lane, pupils.folding, networks, network)


@inline
def move_pupil(pupils: Pupils, lane: int, to: int) -> None:
    """As `move_lane` does for the block."""
    move_holdings(pupils.own, lane, to)
    for rows in (pupils.trace, pupils.facts):
        copy_lane(rows, lane, to)
        clear_lane(rows, lane)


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
    error = td_error(stages, block, pupils.ahead, pupils.facts, rule)
    descent, nodes = load(pupils.facts, RATE) * error * -1.0, len(block.bias)
    backpropagate(stages, block, pupils.slope)
    # A lane that lacks a node has no slope there, so biases need no mask.
    for node in range(nodes if len(pupils.trace) else 0):
        slope = load(pupils.slope, node)
        store(block.bias, node, load(block.bias, node) - descent * traced(pupils, node, slope))
        for link in range(block.first[node], block.first[node + 1]):
            gradient = slope * load(block.value, block.source[link])
            lessen(block, link, descent * traced(pupils, nodes + link, gradient))
    if not len(pupils.trace):
        for node in range(nodes):
            store(pupils.slope, node, descent * load(pupils.slope, node))
        nudge_links(block, pupils)


@inline
def nudge_links(block: Block, pupils: Pupils) -> None:
    mute_movers(pupils.folding.stages, block, pupils.own)
    for node in range(len(block.bias)):
        store(block.bias, node, load(block.bias, node) - load(pupils.slope, node))
        for link in range(np.uint32(block.first[node]), np.uint32(block.first[node + 1])):
            lessen(block, link, load(pupils.slope, node) * load(block.value, block.source[link]))
    nudge_movers(pupils.folding.stages, block, pupils.own, pupils.slope)


@inline
def lessen(block: Block, link: int, amount: Vector) -> None:
    """Only where a lane has the link, or it would grow its neighbours' too."""
    weight = load(block.weight, link)
    store(block.weight, link, weight - if_present(weight, amount))


@inline
def traced(pupils: Pupils, gene: int, gradient: Vector) -> Vector:
    """Add a gradient to the decayed trace of a bias or, counting on from those, of a link."""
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
