"""Builds a policy's network from another tool's arithmetic.

An importer works on `Affine` expressions, which are linear combinations of observations and nodes
plus an offset. Linear operations stay expressions and cost nothing. An activation turns expressions
into nodes. An observation that is scaled or clipped by itself becomes part of the input stage.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from edgeevo.core import limits
from edgeevo.core.arrays import Bools, F64Array, Ints
from edgeevo.core.errors import InputError
from edgeevo.core.limits import LARGEST, require_within
from edgeevo.core.model.network import Network, Node
from edgeevo.core.model.wiring import Scaled

# An Affine has a column for each observation, feature, node and placeholder.
_FEATURES = limits.OBSERVATIONS
_NODES = _FEATURES + 8 * limits.OBSERVATIONS
_PLACEHOLDERS = _NODES + limits.NODES
_COLUMNS = _PLACEHOLDERS + limits.NODES
_RANGES = {"tanh": (-1, 1), "clamped": (-1, 1), "sign": (-1, 1), "sigmoid": (0, 1)}


def _require_weight_count(weights: int) -> None:
    """Refuse too many weights before they are made: small operators can describe terabytes."""
    require_within("The number of its weights", weights, 0, limits.OPERATOR_NUMBERS)


@dataclass(frozen=True)
class Affine:
    """A vector of affine expressions, `weights @ columns + offset`, with a row for each value."""

    weights: sparse.csr_array
    offset: F64Array

    def __len__(self) -> int:
        return len(self.offset)

    @classmethod
    def constant(cls, values: ArrayLike) -> Self:
        """Return expressions with these constant values."""
        offset = np.asarray(values, np.float64).ravel()
        return cls(sparse.csr_array((len(offset), _COLUMNS)), offset)

    @classmethod
    def of(cls, columns: ArrayLike) -> Self:
        """Return expressions that each equal one of these columns."""
        count = np.size(columns)
        rows = np.ones(count), np.asarray(columns, np.int64), np.arange(count + 1)
        return cls(sparse.csr_array(rows, (count, _COLUMNS)), np.zeros(count))

    @classmethod
    def join(cls, parts: Sequence["Affine"]) -> Self:
        """Return the concatenation of the parts."""
        _require_weight_count(sum(max(len(part), part.weights.nnz) for part in parts))
        weights = sparse.vstack([part.weights for part in parts], "csr")
        return cls(weights, np.concatenate([part.offset for part in parts]))

    def take(self, rows: ArrayLike) -> "Affine":
        """Return these rows."""
        picked = np.ravel(rows).astype(np.int64)
        _require_weight_count(np.diff(self.weights.indptr)[picked].sum(dtype=np.int64).item())
        return Affine(self.weights[picked], self.offset[picked])

    def plus(self, other: "Affine") -> "Affine":
        """Return the sum of two vectors of expressions."""
        return Affine(self.weights + other.weights, self.offset + other.offset)

    def scaled(self, gain: ArrayLike, shift: ArrayLike = 0.0) -> "Affine":
        """Return `gain * self + shift`."""
        gains = np.broadcast_to(np.asarray(gain, np.float64), len(self))
        weights = self.weights.copy()
        weights.data *= np.repeat(gains, np.diff(weights.indptr))
        weights.eliminate_zeros()
        return Affine(weights, self.offset * gains + np.asarray(shift, np.float64))

    def single_columns(self) -> Ints:
        """Return the only column that each row reads, or -1 if it has not exactly one."""
        alone = np.diff(self.weights.indptr) == 1
        return np.where(alone, np.append(self.weights.indices, 0)[self.weights.indptr[:-1]], -1)


class Tensor(NamedTuple):
    """A tensor that depends on the observation, for a batch of one."""

    sums: Affine  # in C order
    shape: tuple[int, ...]

    @property
    def places(self) -> np.ndarray:
        """The row in `sums` of each element."""
        return np.arange(len(self.sums)).reshape(self.shape)

    def rearranged(self, places: np.ndarray) -> "Tensor":
        """Return the tensor whose elements are these rows."""
        return Tensor(self.sums.take(places), places.shape)


class NetworkBuilder:
    """Collects the features and nodes of a network under construction."""

    def __init__(self, observations: int) -> None:
        require_within("The number of observations", observations, 1, limits.OBSERVATIONS)
        self.observations = Affine.of(np.arange(observations))
        self._features: dict[Scaled, int] = {}
        self._nodes: list[Node] = []  # their sources are columns
        self._links = 0
        self._filled: list[int] = []  # the node behind each placeholder
        self._delayed = False  # placeholders are those nodes' values in the last step

    def mix(self, matrix: ArrayLike | sparse.csr_array, sums: Affine) -> Affine:
        """Return `matrix @ sums`."""
        # Folded into weights, a large mean would be subtracted only after float32 had rounded it.
        sums, matrix = self._with_features(sums), sparse.csr_array(matrix, dtype=np.float64)
        terms = (matrix != 0) @ np.diff(sums.weights.indptr).astype(np.int64)
        _require_weight_count(int(np.minimum(terms, len(np.unique(sums.weights.indices))).sum()))
        return Affine(matrix @ sums.weights, matrix @ sums.offset)

    def activate(self, activation: str, sums: Affine) -> Affine:
        """Add a node with this activation for each expression, and return the nodes."""
        sums = self._with_features(sums)
        raw = np.unique(sums.weights.indices[sums.weights.indices < _FEATURES]).tolist()
        column = np.arange(_COLUMNS)
        column[raw] = [self._feature(observation) for observation in raw]
        rows = sums.weights.data, column[sums.weights.indices], sums.weights.indptr
        weights = sparse.csr_array(rows, sums.weights.shape, copy=True)
        weights.sum_duplicates()

        first, self._links = len(self._nodes), self._links + weights.nnz
        require_within("The number of nodes", first + len(sums), 0, limits.NODES)
        require_within("The number of links", self._links, 0, limits.LINKS)
        sources, values = weights.indices.tolist(), weights.data.tolist()
        for row, bias in enumerate(sums.offset.tolist()):
            links = slice(*weights.indptr[row : row + 2])
            self._nodes.append(Node(activation, bias, tuple(sources[links]), tuple(values[links])))
        return Affine.of(_NODES + np.arange(first, len(self._nodes)))

    def clip(self, sums: Affine, low: ArrayLike, high: ArrayLike) -> Affine:
        """Return the expressions clipped to `low` and `high`."""
        lows, highs = (np.broadcast_to(np.asarray(x, np.float64), len(sums)) for x in (low, high))
        if self._are_inputs(sums).all():
            return self._with_features(sums, lows, highs)
        below, above = lows > -LARGEST, highs < LARGEST
        if (below & above & (lows < highs)).all():
            middle, half = (lows + highs) / 2, (highs - lows) / 2
            within_one = self.activate("clamped", sums.scaled(1 / half, -middle / half))
            return within_one.scaled(half, middle)
        for bounded, bound, side in ((below, lows, 1), (above, highs, -1)):
            if bounded.all():
                sums = self.activate("relu", sums.scaled(side, -side * bound)).scaled(side, bound)
            elif bounded.any():
                raise InputError("it bounds only some of a layer's values")
        return sums

    def leaky_relu(self, sums: Affine, slope: ArrayLike) -> Affine:
        """Return the leaky ReLU of the expressions, with `slope` below zero."""
        if np.all(np.asarray(slope, np.float32) == np.float32(0.01)):
            return self.activate("leaky_relu", sums)
        return self._leaky("identity", sums, slope, 1.0)

    def elu(self, sums: Affine, alpha: float, gain: float = 1.0) -> Affine:
        """Return `gain` times the ELU of the expressions."""
        if alpha == 1:
            return self.activate("elu", sums).scaled(gain)
        return self._leaky("elu", sums, alpha, gain)

    def _leaky(self, activation: str, sums: Affine, slope: ArrayLike, gain: float) -> Affine:
        """Apply an activation that is x above zero, with its negative part times `slope`."""
        whole = self.activate(activation, sums)
        above = self.activate("relu", whole)
        both = whole.scaled(slope).plus(above.scaled(1 - np.asarray(slope, np.float64)))
        return self.activate("identity", both.scaled(gain))

    def placeholders(self, count: int) -> Affine:
        """Return values that can be read before they are made. `fill` then defines them."""
        require_within("The number of nodes", count, 0, limits.NODES)
        return Affine.of(_PLACEHOLDERS + np.arange(count))

    def fill(self, sums: Affine, *, delayed: bool) -> Affine:
        """Bind the placeholders to `sums`, a step late if `delayed`, and return the nodes."""
        self._filled, self._delayed = self._as_nodes(sums), delayed
        return Affine.of(_NODES + np.array(self._filled, np.int64))

    def finish(self, outputs: Affine) -> tuple[tuple[Scaled, ...], Network]:
        """Return the features and the network whose outputs are `outputs`."""
        last = self._as_nodes(outputs)
        read = set().union(*map(self._reads, self._nodes))
        if len(set(last)) < len(last) or read & set(last):  # they cannot move to the end
            last = self._as_nodes(self.activate("identity", Affine.of(_NODES + np.array(last))))
        order = [*self._in_order(without=set(last)), *last]
        features = tuple(self._features) or (Scaled(0),)

        source = np.zeros(_COLUMNS, np.int64)
        source[_FEATURES : _FEATURES + len(features)] = range(len(features))
        source[_NODES + np.array(order)] = len(features) + np.arange(len(order))
        for placeholder, node in enumerate(self._filled, _PLACEHOLDERS):
            source[placeholder] = source[_NODES + node] + len(order) * self._delayed
        nodes = []
        for old in (self._nodes[index] for index in order):
            sources, link = np.unique(source[list(old.sources)], return_inverse=True)
            weights = np.bincount(link, old.weights, len(sources)).tolist()
            nodes.append(Node(old.activation, old.bias, tuple(sources.tolist()), tuple(weights)))
        return features, Network.from_nodes(len(features), len(last), nodes)

    def _reads(self, node: Node) -> list[int]:
        """Return the nodes whose values of this step `node` reads."""
        made = [column - _NODES for column in node.sources if _NODES <= column < _PLACEHOLDERS]
        ahead = (column - _PLACEHOLDERS for column in node.sources if column >= _PLACEHOLDERS)
        return made if self._delayed else [*made, *(self._filled[each] for each in ahead)]

    def _in_order(self, without: set[int]) -> list[int]:
        """Return the nodes in order of creation, or sorted if placeholders read ahead."""
        order: Iterable[int] = range(len(self._nodes))
        if self._filled and not self._delayed:
            order = TopologicalSorter(dict(enumerate(map(self._reads, self._nodes)))).static_order()
        return [node for node in order if node not in without]

    def activations_of(self, sums: Affine) -> set[str]:
        """Return the activations of these values. One that is not a node has `identity`."""
        return {self._nodes[n].activation if n >= 0 else "identity" for n in self._node_of(sums)}

    def bounds_of(self, sums: Affine) -> tuple[F64Array, F64Array]:
        """Return bounds on these values. They are finite for sums of bounded activations."""
        ranges = np.tile([-np.inf, np.inf], (_COLUMNS, 1))
        for column, node in enumerate(self._nodes, _NODES):
            ranges[column] = _RANGES.get(node.activation, ranges[column])
        rows, columns, weights = sparse.find(sums.weights)
        terms = np.sort(weights[:, None] * ranges[columns], axis=1)
        low, high = (sums.offset + np.bincount(rows, each, len(sums)) for each in terms.T)
        return low, high

    def _node_of(self, sums: Affine) -> Ints:
        """Return the node that each row equals, or -1 if it equals none."""
        column = sums.single_columns()
        plain = (sums.weights.sum(axis=1) == 1) & (sums.offset == 0)
        return np.where(plain & (column >= _NODES) & (column < _PLACEHOLDERS), column - _NODES, -1)

    def _as_nodes(self, sums: Affine) -> list[int]:
        nodes = self._node_of(sums)
        if (others := np.flatnonzero(nodes < 0)).size:
            nodes[others] = self._node_of(self.activate("identity", sums.take(others)))
        return [int(node) for node in nodes]

    def _are_inputs(self, sums: Affine) -> Bools:
        column = sums.single_columns()
        weighed: Bools = sums.weights.sum(axis=1) != 0
        return (column >= 0) & (column < _FEATURES) & weighed

    def _with_features(
        self, sums: Affine, low: F64Array | None = None, high: F64Array | None = None
    ) -> Affine:
        """Return the same values, with each row that reads one observation made a feature."""
        rows = np.flatnonzero(self._are_inputs(sums))
        if not rows.size:
            return sums
        observations, gains = sums.single_columns(), sums.weights.sum(axis=1)
        columns = []
        for row in rows.tolist():
            bounds = (-np.inf, np.inf) if low is None or high is None else (low[row], high[row])
            gain, offset = float(gains[row]), float(sums.offset[row])
            columns.append(self._feature(int(observations[row]), gain, offset, *bounds))
        order = np.arange(len(sums))
        order[rows] = len(sums) + np.arange(len(rows))
        return Affine.join([sums, Affine.of(columns)]).take(order)

    def _feature(
        self,
        observation: int,
        gain: float = 1.0,
        offset: float = 0.0,
        low: float = -np.inf,
        high: float = np.inf,
    ) -> int:
        """Return the column of `clip(gain * observation + offset, low, high)`."""
        ends = (np.clip([low, high], -LARGEST / 2, LARGEST / 2) - offset) / gain
        least, most = np.sort(ends).clip(-1e37, 1e37).tolist()
        feature = Scaled(observation, least, most, 0.0 - offset / gain, gain)
        column = self._features.setdefault(feature, _FEATURES + len(self._features))
        require_within("The number of scaled inputs", len(self._features), 1, _NODES - _FEATURES)
        return column
