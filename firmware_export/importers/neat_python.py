"""Imports a feed-forward or recurrent network from neat-python's JSON export.

A node gives `activation(bias + response * aggregate(w * x))`. The file names an activation but not
the scale that neat-python hides in it: its "tanh" is tanh(2.5 z).
"""

import json
from collections import defaultdict
from collections.abc import Callable
from graphlib import CycleError, TopologicalSorter
from itertools import chain, count
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from scipy import sparse

from edgeevo.core import limits
from edgeevo.core.arrays import F32Array, F64Array
from edgeevo.core.errors import InputError
from edgeevo.core.files.access import read_text
from edgeevo.firmware_export.importers.model import ImportedModel
from edgeevo.firmware_export.importers.network_builder import Affine, NetworkBuilder

_SELU_ALPHA, _SELU_GAIN = 1.6732632423543772, 1.0507009873554805
_ROUNDING = 5e-7  # of a float32 node, in its own size
_NOISY_RUNS = 4


class _Activation(NamedTuple):
    exact: Callable[[F64Array], F64Array]  # what neat-python computes, for the check
    build: Callable[[NetworkBuilder, Affine], Affine]


def _scaled_activation(
    name: str, before: float = 1.0, after: float = 1.0
) -> Callable[[NetworkBuilder, Affine], Affine]:
    return lambda builder, z: builder.activate(name, z.scaled(before)).scaled(after)


def _elu(z: F64Array, alpha: float = 1.0) -> F64Array:
    return np.where(z > 0, z, alpha * np.expm1(np.minimum(z, 0)))


def _softplus(builder: NetworkBuilder, z: Affine) -> Affine:
    """Build neat-python's softplus, which levels off at z = 12."""
    rising = builder.activate("softplus", z.scaled(5))
    return rising.plus(builder.activate("relu", rising.scaled(1, -60)).scaled(-1)).scaled(0.2)


ACTIVATIONS = {
    "sigmoid": _Activation(
        lambda z: 1 / (1 + np.exp(-(5 * z).clip(-60, 60))), _scaled_activation("sigmoid", 5)
    ),
    "tanh": _Activation(lambda z: np.tanh(2.5 * z), _scaled_activation("tanh", 2.5)),
    "sin": _Activation(lambda z: np.sin((5 * z).clip(-60, 60)), _scaled_activation("sin", 5)),
    "gauss": _Activation(lambda z: np.exp(-5 * z**2), _scaled_activation("gauss", 5**0.5)),
    "softplus": _Activation(lambda z: 0.2 * np.logaddexp(0, (5 * z).clip(-60, 60)), _softplus),
    "relu": _Activation(lambda z: np.maximum(z, 0), _scaled_activation("relu")),
    "elu": _Activation(_elu, _scaled_activation("elu")),
    "lelu": _Activation(lambda z: np.maximum(z, 0.005 * z), lambda a, z: a.leaky_relu(z, 0.005)),
    "selu": _Activation(
        lambda z: _SELU_GAIN * _elu(z, _SELU_ALPHA), lambda a, z: a.elu(z, _SELU_ALPHA, _SELU_GAIN)
    ),
    "identity": _Activation(lambda z: z, _scaled_activation("identity")),
    "clamped": _Activation(lambda z: z.clip(-1, 1), _scaled_activation("clamped")),
    "abs": _Activation(np.abs, _scaled_activation("absolute")),
    "hat": _Activation(
        lambda z: np.maximum(0, 1 - np.abs(z)),
        lambda a, z: a.activate("relu", a.activate("absolute", z).scaled(-1, 1)),
    ),
    "square": _Activation(lambda z: z**2, _scaled_activation("square")),
    "cube": _Activation(lambda z: z**3, _scaled_activation("cube")),
}

# Each aggregation's result for no inputs. For one input, each returns that input.
_AGGREGATIONS = {"sum": 0, "mean": 0, "max": 0, "min": 0, "maxabs": 0, "median": 0, "product": 1}


class _Function(msgspec.Struct):
    name: str
    custom: bool = False


class _Gene(msgspec.Struct):
    id: int
    activation: _Function
    aggregation: _Function
    bias: float
    response: float


class _Connection(msgspec.Struct):
    source: int = msgspec.field(name="from")
    to: int
    weight: float
    enabled: bool


class _Topology(msgspec.Struct):
    input_keys: list[int]
    output_keys: list[int]


class _Kind(msgspec.Struct):
    format_version: str
    network_type: str


class _NeatFile(_Kind):
    topology: _Topology
    nodes: list[_Gene]
    connections: list[_Connection]


class _Node(NamedTuple):
    activation: _Activation
    bias: float
    sources: list[int]
    weights: F64Array


def read_neat(path: Path) -> ImportedModel:
    """Read a file that `neat.export.export_network_json` wrote."""
    text = read_text(path, "neat-python network", limits.POLICY_FILE_BYTES)
    try:
        # The standard parser, since the standard writer saves a fitness of -inf as -Infinity.
        parsed = json.loads(text)
        _require_known(msgspec.convert(parsed, _Kind), path)
        file = msgspec.convert(parsed, _NeatFile, strict=False)
    except (json.JSONDecodeError, msgspec.ValidationError, RecursionError) as error:
        raise InputError(
            f"{path} is not a network from neat.export.export_network_json: {error}."
        ) from None
    recurrent = file.network_type == "recurrent"
    inputs, outputs = file.topology.input_keys, file.topology.output_keys
    limits.require_within("The number of nodes", len(file.nodes), 0, len(inputs) + limits.NODES)
    limits.require_within("The number of outputs", len(outputs), 1, limits.NODES)
    limits.require_within("The number of connections", len(file.connections), 0, limits.LINKS)
    nodes = _nodes(file, recurrent, path)

    def run(observations: F32Array) -> tuple[F64Array, F64Array]:
        """Return the outputs, and how far rounding can move them, as found by noisy runs."""
        runs = 1 + _NOISY_RUNS
        noise = np.repeat(_ROUNDING * (np.arange(runs) > 0), observations.shape[1])
        side_by_side = _simulate(file, nodes, np.tile(observations, (1, runs, 1)), noise)
        exact, *noisy = np.split(side_by_side, runs, axis=1)
        moved = np.abs(np.array(noisy) - exact).max(axis=0)
        return exact, 4 * (np.maximum.accumulate(moved) if recurrent else moved)

    builder = NetworkBuilder(len(inputs))
    values = _build(builder, file.topology, nodes, recurrent)
    return ImportedModel(builder, values, run, "neat-python's arithmetic in float64")


def _build(
    builder: NetworkBuilder, topology: _Topology, nodes: dict[int, _Node], recurrent: bool
) -> Affine:
    """Build the network and return its outputs. Nodes of one activation are made together."""
    alike = defaultdict(list)
    for key, node in nodes.items():
        alike[node.activation].append(key)
    # Row 0 is for a node that is not in the file: it stays 0, as it does in neat-python.
    row = defaultdict(int, zip(chain(topology.input_keys, *alike.values()), count(1)))
    given = [Affine.constant(0), builder.observations]
    readable = Affine.join([*given, builder.placeholders(len(nodes))])

    made = []
    for activation, keys in alike.items():
        members = [nodes[key] for key in keys]
        weights = np.concatenate([node.weights for node in members])
        sources = np.array([row[key] for node in members for key in node.sources], np.int64)
        starts = np.cumsum([0, *(len(node.sources) for node in members)])
        matrix = sparse.csr_array((weights, sources, starts), (len(members), len(readable)))
        totals = builder.mix(matrix, readable).scaled(1, [node.bias for node in members])
        made.append(activation.build(builder, totals))
    values = [builder.fill(Affine.join(made), delayed=recurrent)] if made else []
    return Affine.join(given + values).take([row[key] for key in topology.output_keys])


def _require_known(kind: _Kind, path: Path) -> None:
    if kind.format_version.partition(".")[0] != "1":
        raise InputError(
            f"{path} has neat-python's format {kind.format_version}, and edgeevo reads format 1. "
            "Export it with neat-python 2.0."
        )
    if kind.network_type not in ("feedforward", "recurrent"):
        raise InputError(
            f"{path} holds a {kind.network_type!r} network. A Policy can hold a FeedForwardNetwork "
            "or a RecurrentNetwork."
        )


def _nodes(file: _NeatFile, recurrent: bool, path: Path) -> dict[int, _Node]:
    """Return the nodes that can reach an output, in an order in which they can be computed."""
    inputs = set(file.topology.input_keys)
    genes = {gene.id: gene for gene in file.nodes if gene.id not in inputs}
    if len({gene.id for gene in file.nodes}) < len(file.nodes):
        raise InputError(f"{path} has two nodes with one id. Export it again.")
    incoming = defaultdict(list)
    for connection in file.connections:
        if connection.enabled:
            incoming[connection.to].append(connection)
    if stray := incoming.keys() - genes.keys():
        raise InputError(f"{path} has connections into {min(stray)}, which is not among its nodes.")

    reads: dict[int, list[int]] = {}
    waiting = list(file.topology.output_keys)
    while waiting:
        if (key := waiting.pop()) in genes and key not in reads:
            reads[key] = [connection.source for connection in incoming[key]]
            waiting += reads[key]
    try:
        order = list(reads if recurrent else TopologicalSorter(reads).static_order())
    except CycleError as error:
        raise InputError(
            f"{path} says it is feed-forward, but the nodes {error.args[1]} form a loop."
        ) from None
    return {key: _node(genes[key], incoming[key], path) for key in order if key in genes}


def _node(gene: _Gene, incoming: list[_Connection], path: Path) -> _Node:
    def unsupported(kind: str, function: _Function, remedy: str) -> InputError:
        return InputError(
            f"Node {gene.id} of {path} has the {'custom ' if function.custom else ''}{kind} "
            f"{function.name!r}, which a Policy cannot hold. Evolve with {remedy}."
        )

    activation, aggregation = gene.activation, gene.aggregation
    if activation.custom or activation.name not in ACTIVATIONS:
        raise unsupported("activation", activation, f"these: {', '.join(ACTIVATIONS)}")
    linear = aggregation.name in (("sum", "mean") if len(incoming) > 1 else _AGGREGATIONS)
    if aggregation.custom or not linear:
        raise unsupported("aggregation", aggregation, "sum or mean")
    share = gene.response / (len(incoming) or 1) if aggregation.name == "mean" else gene.response
    return _Node(
        ACTIVATIONS[activation.name],
        gene.bias + (0 if incoming else gene.response * _AGGREGATIONS[aggregation.name]),
        [connection.source for connection in incoming],
        np.array([share * connection.weight for connection in incoming]),
    )


def _simulate(
    file: _NeatFile, nodes: dict[int, _Node], observations: F32Array, noise: F64Array
) -> F64Array:
    """Return `[step, episode, output]`, with each sum and value off by `noise[episode]`."""
    rng, episodes = np.random.default_rng(0), observations.shape[1]
    values: dict[int, F64Array] = defaultdict(lambda: np.zeros(episodes))
    steps = []
    for seen in observations.astype(np.float64):
        values |= zip(file.topology.input_keys, seen.T, strict=True)
        # A recurrent network updates all its nodes at once, from the last call's values.
        before = values.copy() if file.network_type == "recurrent" else values
        for key, node in nodes.items():
            terms = np.array([before[source] for source in node.sources]).reshape(-1, episodes)
            size = abs(node.bias) + np.abs(node.weights) @ np.abs(terms)
            inner, outer = noise * rng.uniform(-1, 1, (2, episodes))
            value = node.activation.exact(node.bias + node.weights @ terms + size * inner) + outer
            values[key] = value.clip(-limits.LARGEST, limits.LARGEST)
        steps.append([values[key] for key in file.topology.output_keys])
    return np.transpose(steps, (0, 2, 1))
