"""Follows tensors through softmax, argmax and rounding, where a model makes its decisions.

A policy computes none of these. It keeps the scores that go in, and its action stage decides. So
after such an operator, a value only says which scores each element stands for.
"""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from onnx import NodeProto

from edgeevo.core import limits
from edgeevo.core.arrays import Ints
from edgeevo.core.errors import InputError
from edgeevo.firmware_export.importers.model import Largest, Rounded
from edgeevo.firmware_export.importers.network_builder import Affine, NetworkBuilder, Tensor
from edgeevo.firmware_export.importers.onnx_attributes import (
    clip_bounds,
    reduced,
    reduced_axes,
    slices,
)

DECIDING = {"Softmax", "LogSoftmax", "ArgMax", "ReduceLogSumExp", "ReduceMax", "Round", "Greater"}

_Decision = tuple[Ints, Largest | Rounded]  # with the rows of its scores


class Derived(NamedTuple):
    """A tensor that was derived from scores.

    Each element of a "ranking", such as a softmax, has the same order within its group as a score.
    An "offset", such as a log-sum-exp, changes no order when it is added to a whole group. Each
    element of a "decision" is a whole number of the action.
    """

    kind: Literal["ranking", "offset", "decision"]
    places: np.ndarray  # for each element, its number among those of its kind

    @property
    def shape(self) -> tuple[int, ...]:
        """The tensor's shape."""
        return self.places.shape

    def rearranged(self, places: np.ndarray) -> "Derived":
        """Return the tensor that has these elements."""
        return Derived(self.kind, places)


class Action(NamedTuple):
    """What a graph's output says about the policy."""

    rows: Ints  # of `Decisions.scores`: they are the network's outputs
    decisions: tuple[Largest | Rounded, ...]
    order: Ints  # puts the output's elements in the order of the rows, or of the decisions


class Decisions:
    """The scores that a graph has ranked or rounded so far, and the decisions made from them.

    Attributes:
        scores: The tensors of scores, by their names in the graph. Their rows count end to end.
    """

    def __init__(self, builder: NetworkBuilder, opset: int) -> None:
        self._builder, self._opset = builder, opset
        self.scores: dict[str, Affine] = {}
        self._rows: Ints = np.zeros(0, np.int64)  # the score behind each element of a ranking
        self._groups: Ints = np.zeros(0, np.int64)
        self._decisions: list[_Decision] = []

    def apply(self, node: NodeProto, options: dict[str, Any], x: Any, *others: Any) -> Derived:
        """Apply an operator that ranks or rounds, or that reads the result of one."""
        operator, name = node.op_type, node.input[0]
        constants = all(isinstance(each, np.ndarray | None) for each in others)
        match _kind(x), operator:
            case "scores" | "ranking", "Softmax" | "LogSoftmax":
                axis = options.get("axis", -1 if self._opset >= 13 else 1)
                axes = [axis] if self._opset >= 13 else range(len(x.shape))[axis:]
                return self._rank(x, name, slices(x.shape, axes))
            case "scores" | "ranking", "ArgMax":
                return self._largest(x, name, options)
            case "scores" | "ranking", "ReduceLogSumExp" | "ReduceMax":
                axes = reduced_axes(options, x.shape, *others)
                return Derived("offset", reduced(axes, options, slices(x.shape, axes)))
            case "scores", "Round":
                bounds = np.round(self._builder.bounds_of(x.sums)).T.tolist()
                return self._rounded(x, name, [Rounded(*each) for each in bounds])
            case "scores", "Greater" if constants:
                thresholds = np.broadcast_to(others[0] if others else 0, x.shape).ravel().tolist()
                return self._rounded(x, name, list(map(Rounded.above, thresholds)))
            case "decision", "Clip" if constants:
                return self._clipped(x, *clip_bounds(options, *others))
            case ("decision" | "ranking", "Cast") | ("ranking", "Log" | "Exp"):
                return Derived(x.kind, x.places)
            case "decision" | "ranking", "Concat" if set(map(_kind, others)) <= {x.kind}:
                places = [each.places for each in (x, *others)]
                return Derived(x.kind, np.concatenate(places, options["axis"]))
            case "ranking", "Add" | "Sub" | "Mul" | "Div" if constants and not np.ptp(others[0]):
                if operator in ("Add", "Sub") or others[0].min() > 0:
                    return Derived(x.kind, x.places)
            case _, "Add" | "Sub" if _is_offset(others[0], x):
                return self._rank(x, name, others[0].places)
            case _, "Add" if _is_offset(x, others[0]):
                return self._rank(others[0], node.input[1], x.places)
        raise InputError("it computes with the result of a softmax, a maximum or a rounding")

    def _rows_of(self, x: Tensor, name: str) -> np.ndarray:
        self.scores.setdefault(name, x.sums)
        earlier = list(self.scores.values())[: list(self.scores).index(name)]
        return np.asarray(x.places + sum(map(len, earlier)))

    def _rank(self, x: Tensor | Derived, name: str, groups: np.ndarray) -> Derived:
        """Return what keeps only the order of those elements that have one number in `groups`."""
        groups = np.broadcast_to(groups, x.shape).ravel()
        if isinstance(x, Tensor):
            rows = self._rows_of(x, name)
        else:
            pairs = np.unique([groups, self._groups[x.places.ravel()]], axis=1)
            if pairs.shape[1] > len(np.unique(groups)):
                raise InputError("it compares the scores of different choices")
            rows = self._rows[x.places]
        first = len(self._rows)
        limits.require_within("the scores so far", first + rows.size, 0, 16 * limits.NODES)
        self._rows = np.append(self._rows, rows)
        self._groups = np.append(self._groups, first + np.unique(groups, return_inverse=True)[1])
        return Derived("ranking", first + np.arange(rows.size).reshape(x.shape))

    def _largest(self, x: Tensor | Derived, name: str, options: dict[str, Any]) -> Derived:
        axis = options.get("axis", 0)
        groups, count = slices(x.shape, [axis]), x.shape[axis]
        places = self._rank(x, name, groups).places
        rows = np.moveaxis(self._rows[places], axis, -1).reshape(-1, count)
        made = [(each, Largest(count)) for each in rows]
        return self._add(made, reduced([axis], options, groups).shape)

    def _rounded(self, x: Tensor, name: str, each: list[Rounded]) -> Derived:
        """Return whole numbers that are made from the elements of `x`, each in its own way."""
        return self._add(
            list(zip(self._rows_of(x, name).reshape(-1, 1), each, strict=True)), x.shape
        )

    def _clipped(self, x: Derived, low: np.ndarray, high: np.ndarray) -> Derived:
        """Return rounded numbers with narrower bounds."""
        made = []
        for place, least, most in np.broadcast(x.places, low, high):
            rows, decision = self._decisions[place]
            if not isinstance(decision, Rounded):
                raise InputError("it computes with the result of an argmax")
            ends = np.clip([decision.low, decision.high], least, most).tolist()
            made.append((rows, Rounded(ends[0], ends[1], decision.shift)))
        return self._add(made, x.shape)

    def _add(self, made: Sequence[_Decision], shape: tuple[int, ...]) -> Derived:
        first = len(self._decisions)
        limits.require_within("the choices so far", first + len(made), 0, 16 * limits.NODES)
        self._decisions += made
        return Derived("decision", first + np.arange(len(made)).reshape(shape))

    def action(self, output: Tensor | Derived, name: str) -> Action:
        """Return the scores and the decisions behind a graph's output."""
        places = output.places.ravel()
        limits.require_within("The number of outputs", len(places), 1, limits.NODES)
        if isinstance(output, Tensor):
            return Action(self._rows_of(output, name).ravel(), (), np.arange(len(places)))
        if output.kind == "decision":
            rows, decisions = zip(*(self._decisions[place] for place in places), strict=True)
            return Action(np.concatenate(rows), decisions, np.arange(len(places)))
        _, first, group = np.unique(self._groups[places], return_index=True, return_inverse=True)
        order = np.argsort(first[group], kind="stable")  # groups as they first appear
        counts = np.bincount(group)[np.argsort(first)].tolist()
        return Action(self._rows[places[order]], tuple(map(Largest, counts)), order)


def _kind(value: object) -> str:
    if isinstance(value, Derived):
        return value.kind
    return "scores" if isinstance(value, Tensor) else "constant"


def _is_offset(term: Any, scores: Any) -> bool:
    """Return whether a term has one value for several scores, as a dueling value head has."""
    if _kind(term) == "constant" or _kind(scores) not in ("scores", "ranking"):
        return False
    return bool(len(np.unique(term.places)) < scores.places.size)
