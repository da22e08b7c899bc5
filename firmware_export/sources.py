"""What the number at a link's source stands for, in the terms that exporters need."""

from typing import NamedTuple, TypeAlias

import numpy as np

from edgeevo.core.policy import Policy
from edgeevo.core.stages import Grid

CELLS_PER_LINK = 8
"""A lookup table has a place for every cell, linked or not. Where cells outnumber links by more
than this, testing for each linked cell is smaller, and keeps an export linear in its policy."""


class Source(NamedTuple):
    """One value that links read."""

    kind: str  # "input", "cell", "node" or "memory"
    number: int  # of the feature, of the node, or of the place in the state
    cell: int = 0  # within its grid


Link: TypeAlias = tuple[Source, float]


def incoming_links(policy: Policy) -> list[list[Link]]:
    """Each node's sources with their weights, in the order in which they are summed."""
    network = policy.network
    meaning = [
        Source("cell" if isinstance(feature, Grid) else "input", number, cell)
        for number, feature in enumerate(policy.wiring.features)
        for cell in range(feature.width)
    ]
    meaning += [Source("node", node) for node in range(network.size)]
    places = np.searchsorted(network.remembered, np.arange(network.size))
    meaning += [Source("memory", place) for place in places.tolist()]
    return [
        [(meaning[row], weight) for row, weight in zip(node.sources, node.weights, strict=True)]
        for node in network.nodes()
    ]


def strides(grid: Grid) -> list[int]:
    """How far one cell along each axis moves the grid's cell number."""
    result, stride = [], grid.width
    for axis in grid.axes:
        stride //= axis.cells
        result.append(stride)
    return result
