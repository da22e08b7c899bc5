"""What the number at a link's source stands for, in the terms that exporters need."""

from itertools import groupby
from typing import NamedTuple, TypeAlias

import numpy as np

from edgeevo.core.stages import Grid
from edgeevo.firmware_export.fixed import Controller, FixedPolicy

CELLS_PER_LINK = 8
"""A lookup table has a place for every cell, linked or not. Where cells outnumber links by more
than this, testing for each linked cell is smaller, and keeps an export linear in its policy."""


class Source(NamedTuple):
    """One value that links read."""

    kind: str  # "input", "cell", "node" or "memory"
    number: int  # of the feature, of the node, or of the place in the state
    cell: int = 0  # within its grid


class Link(NamedTuple):
    source: Source
    weight: float  # a whole number in a FixedPolicy


class Lookup(NamedTuple):
    """The weights from a run of a grid's cells: from all of them, or from one."""

    source: Source  # the first
    weights: list[float]


Term: TypeAlias = Link | Lookup


def incoming_links(policy: Controller) -> list[list[Link]]:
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
    weights = policy.weight if isinstance(policy, FixedPolicy) else network.weight
    links: list[list[Link]] = [[] for _ in range(network.size)]
    columns = network.target.tolist(), network.source.tolist(), weights.tolist()
    for node, row, weight in zip(*columns, strict=True):
        links[node].append(Link(meaning[row], weight))
    return links


def terms(policy: Controller) -> list[list[Term]]:
    """What each node adds to its bias, in order, with the links from grids as lookups."""
    result = []
    for links in incoming_links(policy):
        into: list[Term] = []
        for (kind, number), group in groupby(links, key=lambda link: link.source[:2]):
            run = list(group)
            width = policy.wiring.features[number].width if kind == "cell" else 0
            if kind != "cell":
                into += run
            elif len(run) > 1 and width <= CELLS_PER_LINK * len(run):
                linked = {source.cell: weight for source, weight in run}
                weights = [linked.get(cell, 0) for cell in range(width)]
                into.append(Lookup(Source(kind, number), weights))
            else:
                into += [Lookup(source, [weight]) for source, weight in run]
        result.append(into)
    return result


def strides(grid: Grid) -> list[int]:
    """How far one cell along each axis moves the grid's cell number."""
    result, stride = [], grid.width
    for axis in grid.axes:
        stride //= axis.cells
        result.append(stride)
    return result
