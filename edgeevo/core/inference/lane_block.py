"""A block, which lays LANES networks of any topologies over one list of links.

The list is the union of the networks' links, with hidden nodes numbered by evaluation order and the
outputs after the last of them. A lane that lacks a link holds a weight of zero there. Renumbering
keeps each node's links in order, so padding changes no bit.
"""

from typing import NamedTuple

import numpy as np

from edgeevo.core.arrays import F32Array, Indices, unsigned
from edgeevo.core.inference.packing import Networks, PackedWiring
from edgeevo.core.jit.decorators import compiled, inline
from edgeevo.core.jit.simd import new_rows


class Block(NamedTuple):
    """The networks, signals and actions of LANES lanes.

    Its nodes and sources are numbered as in the `Network` that has the most hidden nodes.
    """

    inputs: int
    outputs: int
    recurrent: bool
    activation: Indices  # [node]
    first: Indices  # [node + 1]: where each node's links begin
    source: Indices  # [link]
    link_at: Indices  # [node, source]: the link between them, where there is one
    bias: F32Array  # [node, lane]
    weight: F32Array  # [link, lane]
    common: F32Array  # [link]: in place of `weight`, where all lanes hold one network; else empty
    value: F32Array  # [source, lane]: inputs, nodes, and the nodes of the last step
    observation: F32Array  # [observation, lane], raw; a view of `signals`
    action: F32Array  # [actuator, lane]; a choice is one row of whole numbers
    fault: F32Array  # [1, lane]: NaN once a reading was not finite, 1 while one is past its limits
    signals: F32Array  # [row, lane]: the rows of `observation`, derived signals, the path's state


@inline
def hidden_count(networks: Networks, network: int) -> int:
    """Return the number of hidden nodes in one of the networks."""
    nodes = networks.first_node[network + 1] - networks.first_node[network]
    return nodes - len(networks.output_activation)  # type: ignore[no-any-return]


@inline
def links_of(networks: Networks, network: int) -> range:
    """Return the indices of the links of one of the networks."""
    return range(unsigned(networks.first_link[network]), unsigned(networks.first_link[network + 1]))


@inline
def node_in_block(node: int, hidden: int, slots: int) -> int:
    """Return the block's number for a node, given the network's and the block's hidden nodes."""
    return node + slots - hidden if node >= hidden else node


@inline
def link_in_block(networks: Networks, link: int, hidden: int, slots: int) -> tuple[int, int]:
    """Return the block's numbers for a link's target and source."""
    target, source, gap = networks.target[link], networks.source[link], slots - hidden
    if not gap:  # as in every network of a fixed shape; the compiler tests it once for all links
        return unsigned(target), unsigned(source)  # type: ignore[return-value]
    # This step's outputs, and all after them, move up; last step's outputs move up again.
    moved = source + gap if source >= networks.inputs + hidden else source
    again = source >= networks.inputs + 2 * hidden + len(networks.output_activation)
    return unsigned(node_in_block(target, hidden, slots)), unsigned(moved + gap if again else moved)  # type: ignore[return-value]


@compiled
def new_block(
    wiring: PackedWiring, networks: Networks, members: Indices, fixed: bool = False
) -> Block:
    """Return an empty block whose lanes can hold any of the `members` of `networks`.

    If weights stay `fixed` and there is only one network, lanes share them, which halves the loads.
    """
    inputs, outputs = networks.inputs, len(networks.output_activation)
    slots = 0
    for network in members:
        slots = max(slots, hidden_count(networks, network))
        fixed &= network == members[0]
    nodes = slots + outputs

    link_at = np.zeros((nodes, inputs + 2 * nodes), np.int32)
    links, previous = 0, -1
    for network in members:
        if network == previous:
            continue
        previous, hidden = network, hidden_count(networks, network)
        for link in links_of(networks, network):
            node, row = link_in_block(networks, link, hidden, slots)
            links += 1 - link_at[node, row]
            link_at[node, row] = 1

    activation = np.zeros(nodes, np.int32)
    first = np.zeros(nodes + 1, np.int32)
    source = np.zeros(links, np.int32)
    link, recurrent = 0, False
    for node in range(nodes):
        if node < slots:
            activation[node] = networks.hidden_activation[node]
        else:
            activation[node] = networks.output_activation[node - slots]
        for row in range(inputs + 2 * nodes):
            if link_at[node, row]:
                link_at[node, row], source[link] = link, row
                recurrent |= row >= inputs + nodes
                link += 1
        first[node + 1] = link

    signals = new_rows(wiring.path.progress + wiring.path.state)
    shared, start = (links, networks.first_link[members[0]]) if fixed else (0, 0)
    return Block(
        inputs,
        outputs,
        recurrent,
        activation,
        first,
        source,
        link_at,
        new_rows(nodes),
        new_rows(links - shared),
        networks.weight[start : start + shared],
        new_rows(inputs + 2 * nodes),
        signals[: wiring.observations],
        new_rows(max(1, len(wiring.actuators) + len(wiring.parts))),
        new_rows(1),
        signals,
    )


@inline
def load_network(block: Block, lane: int, networks: Networks, network: int) -> None:
    """Put a network into an empty lane."""
    hidden, slots = hidden_count(networks, network), len(block.bias) - block.outputs
    first_node = networks.first_node[network]
    for node in range(hidden + block.outputs):
        block.bias[node_in_block(node, hidden, slots), lane] = networks.bias[first_node + node]
    if len(block.common):
        return
    for link in links_of(networks, network):
        node, row = link_in_block(networks, link, hidden, slots)
        block.weight[unsigned(block.link_at[node, row]), unsigned(lane)] = networks.weight[link]


@inline
def clear_lane(rows: F32Array, lane: int) -> None:
    """Set one lane of every row to zero."""
    for row in range(len(rows)):
        rows[row, lane] = 0


@inline
def copy_lane(rows: np.ndarray, lane: int, to: int) -> None:
    """Copy one lane of every row to another lane."""
    for row in range(len(rows)):
        rows[row, to] = rows[row, lane]
