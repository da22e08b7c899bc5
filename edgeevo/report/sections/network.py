"""The network section: a diagram with inputs at the left, outputs at the right, and depth between.

A diagram has limited room. A column that is too long keeps its most strongly linked nodes, and one
marker stands for the others. Of the links that then remain, the strongest are drawn.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from edgeevo.core.arrays import Bools, F64Array, Ints
from edgeevo.core.limits import LARGEST
from edgeevo.core.model.network import Network
from edgeevo.core.model.wiring import Choice, Commands, Grid, Label, Scaled, Wiring
from edgeevo.core.policy import Policy
from edgeevo.report.svg_charts import GRID

MAX_ROWS, MAX_COLUMNS, MAX_EDGES = 20, 12, 400
ROW_HEIGHT, MIN_HEIGHT = 30, 200  # pixels
_ONE_HOT = "the current cell is 1, and the others are 0"


class NodeGroup(NamedTuple):
    """The inputs or nodes that one marker stands for."""

    rows: Sequence[int]  # numbered as a link's sources are: the inputs, and then the nodes
    name: str
    detail: str = ""


class Marker(NamedTuple):
    """A circle of the diagram."""

    x: float  # percent
    y: int  # pixels, unless long names stretch the diagram
    kind: str  # "input", "hidden" or "output"
    group: NodeGroup
    linked: bool


class Edge(NamedTuple):
    """A curve of the diagram, which stands for all the links between two markers."""

    ends: tuple[int, int]  # the numbers of its source's marker and of its target's
    outline: str  # an SVG path, or empty for a loop from a marker to itself
    strength: float  # the root of its share of the largest weight, so that small ones stay visible
    positive: bool
    delayed: bool  # it carries the last step's value
    title: str


class Diagram(NamedTuple):
    """The layout of a network's diagram."""

    height: int
    markers: list[Marker]
    edges: list[Edge]
    complete: bool  # every link has a curve of its own

    def percent_down(self, marker: Marker) -> float:
        """Return how far down the diagram a marker is."""
        return round(100 * marker.y / self.height, 2)


def draw_network(policy: Policy) -> Diagram:
    """Lay out the diagram of a policy's network."""
    network = policy.network
    rows = network.inputs + network.size
    delayed = network.source >= rows
    source, target = network.source - delayed * network.size, network.target + network.inputs
    weight = network.weight.astype(float)
    strength = _sums(source, np.abs(weight), rows) + _sums(target, np.abs(weight), rows)

    columns = [_inputs(policy.wiring), *_hidden(network), _outputs(policy)]
    columns = [_shortened(column, strength) for column in columns]
    height = max(MIN_HEIGHT, ROW_HEIGHT * max(map(len, columns)))
    markers: list[Marker] = []
    marker_of, heights = np.zeros(rows, np.int64), np.zeros(rows)
    for depth, column in enumerate(columns):
        kind = "input" if depth == 0 else "output" if depth == len(columns) - 1 else "hidden"
        if kind == "hidden":  # placed near their sources, so that fewer links cross
            placed = _sums(target, np.sign(heights[source]), rows)
            pull = _sums(target, heights[source], rows) / placed.clip(1)
            column.sort(key=lambda group: (len(group.rows) > 1, pull[group.rows[0]]))
        # Columns are staggered, or links that pass one would seem to end in it.
        shift = 0.0 if kind != "hidden" else 0.2 if depth % 2 else -0.2
        for row, group in enumerate(column):
            x, y = 100 * depth / (len(columns) - 1), height * (row + 0.5 + shift) / len(column)
            marker_of[group.rows], heights[group.rows] = len(markers), y
            linked = bool(strength[group.rows].any())
            markers.append(Marker(round(x, 2), round(y), kind, group, linked))
    edges = _edges(markers, marker_of[source], marker_of[target], delayed, weight)
    return Diagram(height, markers, edges, len(edges) == network.links)


def _sums(rows: ArrayLike, values: F64Array, count: int) -> F64Array:
    """Return the sum of the values that belong to each of `count` rows."""
    return np.bincount(np.asarray(rows), values, count).astype(float)


def _inputs(wiring: Wiring) -> list[NodeGroup]:
    """Return the input column. All the cells of the grids over the same signals are one group."""
    groups, signals = [], wiring.signals
    cells: defaultdict[tuple[int, ...], list[int]] = defaultdict(list)
    for feature, first in zip(wiring.features, wiring.first_inputs, strict=False):
        if isinstance(feature, Grid):
            cells[feature.reads] += range(first, first + feature.width)
        else:
            label = signals[feature.observation]
            groups.append(NodeGroup([first], label.name, _scaling(feature, label)))
    for reads, rows in cells.items():
        names = ", ".join(signals[index].name for index in reads)
        groups.append(NodeGroup(rows, f"{len(rows):,} cells of {names}", _ONE_HOT))
    return groups


def _scaling(feature: Scaled, label: Label) -> str:
    """Return how a signal becomes an input, in words."""
    shifted = f"(x {'+' if feature.centre < 0 else '-'} {abs(feature.centre):.4g})"
    text = (
        f"scaled as {shifted if feature.centre else 'x'} \N{MULTIPLICATION SIGN} {feature.gain:.4g}"
    )
    text += f", with x in {label.unit}" if label.unit else ""
    if max(-feature.low, feature.high) < LARGEST / 2:
        text += f", after clipping to {feature.low:.4g} and {feature.high:.4g}"
    return text


def _hidden(network: Network) -> list[list[NodeGroup]]:
    """Return a column for each depth, or for several depths if there are many."""
    depths = network.depths()[: network.hidden].tolist()
    deepest = max(depths, default=0)
    columns: list[list[NodeGroup]] = [[] for _ in range(min(deepest, MAX_COLUMNS))]
    for node, depth in enumerate(depths):
        column = (depth - 1) * len(columns) // deepest
        columns[column].append(_node(network, node, f"node {node}"))
    return columns


def _outputs(policy: Policy) -> list[NodeGroup]:
    action, network = policy.wiring.action, policy.network
    names = []
    for part in action.actuators if isinstance(action, Commands) else action.parts:
        if isinstance(part, Choice):
            names += [f"{part.label.name} = {part.start + n}" for n in range(part.count)]
        else:
            names.append(part.label.name)
    return [_node(network, network.hidden + index, name) for index, name in enumerate(names)]


def _node(network: Network, node: int, name: str) -> NodeGroup:
    detail = f"{network.activations[node]}, bias {network.bias[node]:.4g}"
    return NodeGroup([network.inputs + node], name, detail)


def _shortened(column: list[NodeGroup], strength: F64Array) -> list[NodeGroup]:
    if len(column) <= MAX_ROWS:
        return column
    order = np.argsort([-strength[group.rows].sum() for group in column], kind="stable")
    others = [row for index in order[MAX_ROWS - 1 :] for row in column[index].rows]
    kept = [column[index] for index in sorted(order[: MAX_ROWS - 1])]
    return [*kept, NodeGroup(others, f"{len(others):,} more")]


def _edges(
    markers: list[Marker], source: Ints, target: Ints, delayed: Bools, weight: F64Array
) -> list[Edge]:
    """Merge the links between each two markers. The weakest come first, to be drawn behind."""
    shape = len(markers), len(markers), 2
    keys = np.ravel_multi_index((source, target, delayed), shape)
    pairs, edge = np.unique(keys, return_inverse=True)
    count = np.bincount(edge)
    size, total = np.bincount(edge, np.abs(weight)) / count, np.bincount(edge, weight)
    edges = []
    for index in np.argsort(size, kind="stable")[-MAX_EDGES:]:
        start, end, late = map(int, np.unravel_index(pairs[index], shape))
        what = f"{total[index]:.4g}"
        if count[index] > 1:
            what = f"{count[index]:,} links of mean size {size[index]:.4g}"
        when = ", a step later" if late else ""
        title = f"{markers[start].group.name} to {markers[end].group.name}{when}: {what}"
        outline = _outline(markers[start], markers[end]) if start != end else ""
        strength, positive = math.sqrt(size[index] / size.max()), total[index] > 0
        edges.append(Edge((start, end), outline, strength, positive, bool(late), title))
    return edges


def _outline(source: Marker, target: Marker) -> str:
    start, end = (round(GRID * marker.x / 100) for marker in (source, target))
    # A link that goes back still leaves at the right and arrives at the left, in a loop.
    reach, lift = ((end - start) // 2, 0) if start < end else (GRID // 12, ROW_HEIGHT)
    handles = f"{start + reach},{source.y - lift} {end - reach},{target.y - lift}"
    return f"M{start},{source.y}C{handles} {end},{target.y}"
