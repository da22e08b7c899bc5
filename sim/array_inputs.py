"""Expands an input that names a whole array of observations into one for each of its parts."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from edgeevo.core.errors import InputError
from edgeevo.sim.inputs import Input, Sum
from edgeevo.sim.spaces import parts_named

_SIGNAL_FIELDS = "of", "a", "b", "y", "x", "rate"  # the fields of an Input that hold a signal


def for_each_part(declared: Any, names: Sequence[str]) -> list[Any]:
    """Return `[Rate("v[0]"), Rate("v[1]")]` for `Rate("v")`, and any other input as it is."""
    if isinstance(declared, str):
        return parts_named(declared, names)
    if isinstance(declared, Sum):
        rows = _side_by_side(declared, list(declared.terms), names)
        return [dataclasses.replace(declared, terms=_terms(row, declared)) for row in rows]
    fields = [field for field in _SIGNAL_FIELDS if hasattr(declared, field)]
    if not isinstance(declared, Input) or not fields:
        return [declared]
    whole: Any = declared
    rows = _side_by_side(declared, [getattr(declared, field) for field in fields], names)
    return [dataclasses.replace(whole, **dict(zip(fields, row, strict=True))) for row in rows]


def _side_by_side(declared: Input, signals: list[Any], names: Sequence[str]) -> list[list[Any]]:
    """Return the first part of each signal, then the second of each. A single one goes with all."""
    columns = [for_each_part(signal, names) for signal in signals]
    sizes = [len(column) for column in columns]
    if len({*sizes} - {1}) > 1:
        listed = " and ".join(map(str, sizes))
        raise InputError(f"The sides of {declared} differ in size: {listed}.")
    return [[column[n % len(column)] for column in columns] for n in range(max(sizes))]


def _terms(signals: list[Any], declared: Sum) -> dict[Any, float]:
    """Return the weights by signal. A part may come twice, as in `{"v": 1, "v[0]": -1}`."""
    terms: dict[Any, float] = {}
    for signal, weight in zip(signals, declared.terms.values(), strict=True):
        terms[signal] = terms.get(signal, 0.0) + weight
    return terms
