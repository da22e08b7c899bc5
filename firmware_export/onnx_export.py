"""A Policy as an ONNX model: the whole controller, with one Gemm for each topological level.

A runtime sums a Gemm in whatever order it likes, so this form promises a tolerance, not bits.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import msgspec
import numpy as np
from onnx import ModelProto, TensorProto, ValueInfoProto, helper

from edgeevo.core.policy import Policy
from edgeevo.core.stages import Choice, Commands, Grid, Scaled
from edgeevo.firmware_export.fixed import fault_bounds
from edgeevo.firmware_export.onnx_graph import Graph, Tensor
from edgeevo.firmware_export.onnx_path import OnnxPath
from edgeevo.firmware_export.sources import CELLS_PER_LINK, Link, Source, incoming_links, strides

# Left alone, onnx stamps a model with its own latest versions, which runtimes do not load yet.
OPSET = 13
IR_VERSION = 7

SIGNATURE: bytes = ModelProto(ir_version=IR_VERSION, producer_name="edgeevo").SerializeToString()
"""How the file begins. One that does not is somebody's own."""

# A Gemm holds a weight for every pair of source and node, linked or not. A level is split where
# that would be both large and nearly empty, which keeps the model linear in the policy.
_SMALL_MATRIX = 1 << 14
_WEIGHTS_PER_LINK = 32


def onnx_model(policy: Policy, name: str = "policy") -> ModelProto:
    """Inputs `observation` and `state`; outputs `action`, `values` and `next_state`.

    A policy without memory has neither `state` nor `next_state`. Rows of a batch are independent.
    """
    wiring, network, graph = policy.wiring, policy.network, Graph()
    observation, healthy = _screen(graph, policy)
    path = OnnxPath(graph, policy, observation)
    signals = _Signals(graph, policy, path.signals)
    for layer in _layers(signals.links):
        signals.compute(layer)

    values = signals.select([Source("node", n) for n in range(network.hidden, network.size)])
    inputs = [_batch_of("observation", len(wiring.observations))]
    if isinstance(wiring.action, Choice):
        action = _choose(
            graph, wiring.action, values, healthy, observation, len(wiring.observations)
        )
        outputs = [helper.make_tensor_value_info("action", TensorProto.INT64, ["batch"])]
    else:
        action = _command(graph, wiring.action, values, healthy, path)
        outputs = [_batch_of("action", wiring.action.size)]
    graph.add("Where", healthy, values, graph.floats(0), name="values")
    outputs.append(_batch_of("values", network.outputs))
    if policy.state_size:
        columns = []
        if nodes := network.remembered.tolist():
            before = graph.columns("state", list(range(len(nodes))), policy.state_size)
            now = signals.select([Source("node", node) for node in nodes])
            columns.append(graph.add("Where", healthy, now, before))
        if wiring.state_size:
            columns += path.next_state(graph.add("Cast", action, to=TensorProto.FLOAT), healthy)
        graph.add("Concat", *columns, axis=1, name="next_state")
        inputs.append(_batch_of("state", policy.state_size))
        outputs.append(_batch_of("next_state", policy.state_size))

    model = helper.make_model(
        helper.make_graph(graph.nodes, name, inputs, outputs, graph.constants),
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="edgeevo",
    )
    facts = {
        "policy_hash": policy.digest.hex(),
        "observations": msgspec.json.encode(wiring.observations).decode(),
        "action": msgspec.json.encode(wiring.action).decode(),
    }
    if wiring.watched:
        facts["fault_bounds"] = " ".join(map(repr, fault_bounds(policy).tolist()))
    helper.set_model_props(model, facts)
    return model


def _batch_of(name: str, width: int) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", width])


def _screen(graph: Graph, policy: Policy) -> tuple[Tensor, Tensor]:
    """The observations with zeros for faults, and `[batch, 1]`: whether a row had none."""
    finite = graph.add("Less", graph.add("Abs", "observation"), graph.floats(fault_bounds(policy)))
    every = graph.add("ReduceMin", graph.add("Cast", finite, to=TensorProto.FLOAT), axes=[1])
    # A NaN must not get as far as a grid, where it would index outside the table.
    cleaned = graph.add("Where", finite, "observation", graph.floats(0))
    return cleaned, graph.add("Greater", every, graph.floats(0))


def _layers(links: Sequence[list[Link]]) -> Iterator[list[int]]:
    """Groups of nodes, each of which reads only earlier groups."""
    depth: list[int] = []
    levels = defaultdict(list)
    for node, into in enumerate(links):
        depth.append(max((depth[s.number] + 1 for s, _ in into if s.kind == "node"), default=0))
        levels[depth[node]].append(node)

    for _, level in sorted(levels.items()):
        layer: list[int] = []
        sources: set[Source] = set()
        count = 0
        for node in level:
            own = {source for source, _ in links[node]}
            weights = (len(layer) + 1) * (len(sources) + len(own - sources))
            if weights > max(_SMALL_MATRIX, _WEIGHTS_PER_LINK * (count + len(own))):
                yield layer
                layer, sources, count = [], set(), 0
            layer.append(node)
            sources |= own
            count += len(own)
        yield layer


class _Column(NamedTuple):
    matrix: Tensor  # [batch, width]
    width: int
    position: int


class _Signals:
    """Where in the graph each value stands that links can read. It grows a layer at a time."""

    def __init__(self, graph: Graph, policy: Policy, observation: Tensor) -> None:
        self.links = incoming_links(policy)
        self._graph, self._policy, self._observation = graph, policy, observation
        self._columns: dict[Source, _Column] = {}
        self._cells: dict[int, Tensor] = {}  # [batch]: the current cell of each grid

        read = {s.number for into in self.links for s, _ in into if s.kind in ("input", "cell")}
        scaled = {}
        for number in sorted(read):
            feature = policy.wiring.features[number]
            if isinstance(feature, Grid):
                self._cells[number] = self._cell(feature)
            else:
                scaled[Source("input", number)] = feature
        if scaled:
            self._hold(list(scaled), self._scale(list(scaled.values())))
        # No link reads the path's part of the state.
        self._hold([Source("memory", place) for place in range(policy.state_size)], "state")

    def select(self, sources: Sequence[Source]) -> Tensor:
        """`[batch, source]`"""
        runs = groupby((self._columns[source] for source in sources), key=lambda column: column[:2])
        return self._graph.join(
            [
                self._graph.columns(matrix, [column.position for column in run], width)
                for (matrix, width), run in runs
            ]
        )

    def compute(self, layer: list[int]) -> None:
        graph, activations = self._graph, self._policy.network.activations
        sums = self._sums(layer)
        for activation in sorted({activations[node] for node in layer}):
            members = [i for i, node in enumerate(layer) if activations[node] == activation]
            values = graph.call(activation, graph.columns(sums, members, len(layer)))
            self._hold([Source("node", layer[member]) for member in members], values)

    def _sums(self, layer: list[int]) -> Tensor:
        """`[batch, node]`: a Gemm, whose added term is the bias and a row of each grid's table."""
        graph = self._graph
        links = [(s, column, w) for column, node in enumerate(layer) for s, w in self.links[node]]
        tables = {}
        for number, count in Counter(s.number for s, _, _ in links if s.kind == "cell").items():
            shape = self._policy.wiring.features[number].width, len(layer)
            if shape[0] * shape[1] <= CELLS_PER_LINK * count:
                tables[number] = np.zeros(shape, np.float32)
        weights: dict[Source, np.ndarray] = defaultdict(lambda: np.zeros(len(layer), np.float32))
        for source, column, weight in links:
            if source.kind == "cell" and source.number in tables:
                tables[source.number][source.cell, column] = weight
            else:
                weights[source][column] = weight

        total = graph.floats(self._policy.network.bias[layer])
        for number, table in tables.items():
            row = graph.add("Gather", graph.floats(table), self._cells[number], axis=0)
            total = graph.add("Add", total, row)
        if weights:
            self._indicate(sorted(source for source in weights if source.kind == "cell"))
            sources = sorted(weights, key=self._columns.__getitem__)
            matrix = graph.floats([weights[source] for source in sources])
            return graph.add("Gemm", self.select(sources), matrix, total)
        if tables:
            return total
        # Nodes without links still need a row for each of the batch.
        return graph.add("Add", total, graph.add("Mul", self._observe([0]), graph.floats(0)))

    def _indicate(self, cells: list[Source]) -> None:
        """Make a column for each of these cells that is 1 while the cell is the current one."""
        graph = self._graph
        for number, group in groupby(cells, key=lambda source: source.number):
            run = list(group)
            current = graph.add("Unsqueeze", self._cells[number], graph.integers([1]))
            inside = graph.add("Equal", current, graph.integers([source.cell for source in run]))
            self._hold(run, graph.add("Cast", inside, to=TensorProto.FLOAT))

    def _scale(self, features: list[Scaled]) -> Tensor:
        graph = self._graph
        numbers = [(f.low, f.high, f.centre, f.gain) for f in features]
        low, high, centre, gain = map(graph.floats, zip(*numbers, strict=True))
        clipped = graph.call("clamp", self._observe([f.observation for f in features]), low, high)
        return graph.add("Mul", graph.add("Sub", clipped, centre), gain)

    def _cell(self, grid: Grid) -> Tensor:
        graph = self._graph
        numbers = [(axis.origin, axis.gain, axis.cells - 1) for axis in grid.axes]
        origin, gain, last = map(graph.floats, zip(*numbers, strict=True))
        position = graph.add("Mul", graph.add("Sub", self._observe(grid.reads), origin), gain)
        along = graph.add("Floor", graph.call("clamp", position, graph.floats(0), last))
        moves = graph.add("Mul", along, graph.floats(strides(grid)))
        cell = graph.add("ReduceSum", moves, graph.integers([1]), keepdims=0)
        return graph.add("Cast", cell, to=TensorProto.INT64)

    def _observe(self, indices: Sequence[int]) -> Tensor:
        width = len(self._policy.wiring.observations) + len(self._policy.wiring.derived)
        return self._graph.columns(self._observation, list(indices), width)

    def _hold(self, sources: list[Source], matrix: Tensor) -> None:
        for position, source in enumerate(sources):
            self._columns[source] = _Column(matrix, len(sources), position)


def _choose(
    graph: Graph, choice: Choice, values: Tensor, healthy: Tensor, observation: Tensor, width: int
) -> Tensor:
    merit = graph.add("Neg", values) if choice.lowest else values
    if choice.mask:
        gates = graph.columns(observation, list(choice.mask), width)
        allowed = graph.add("Greater", gates, graph.floats(0))
        merit = graph.add("Where", allowed, merit, graph.floats(-np.inf))
        any_allowed = graph.add("Greater", graph.add("ReduceMax", gates, axes=[1]), graph.floats(0))
        healthy = graph.add("And", healthy, any_allowed)
    best = graph.add("ArgMax", merit, axis=1)  # the first of equals, as on the host
    wanted = graph.add("Add", best, graph.integers(choice.start)) if choice.start else best
    action = graph.add("Where", healthy, wanted, graph.integers(choice.safe))
    graph.add("Squeeze", action, graph.integers([1]), name="action")
    return action


def _command(
    graph: Graph, commands: Commands, values: Tensor, healthy: Tensor, path: OnnxPath
) -> Tensor:
    numbers = [(a.low, a.high, a.safe, a.centre, a.gain) for a in commands.actuators]
    low, high, safe, centre, gain = map(graph.floats, zip(*numbers, strict=True))
    wanted = graph.add("Add", centre, graph.add("Mul", gain, values))
    command = path.limited(commands, graph.call("clamp", wanted, low, high))
    return graph.add("Where", healthy, command, safe, name="action")
