"""Arrays of symbols.

An array that the plant makes is a numpy array of objects, so numpy itself does the slicing,
broadcasting and sharing of memory. All its items have one type, which stands for its dtype.
An array of plain numbers was made outside the plant, and is only read.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from edgeevo.core.jit.graph import TraceError
from edgeevo.sim.tracing import symbols
from edgeevo.sim.tracing.symbols import SCALARS, Symbol, kind_of


@dataclass(frozen=True)
class Masked:
    """`values[mask]` for a computed mask. Its length is unknown, so all the values are kept."""

    values: Any
    mask: Any

    def under(self, mask: Any) -> Any:
        """Return all the values, or raise TraceError if `mask` is not their own mask."""
        same = mask.shape == self.mask.shape and all(
            a is b for a, b in zip(mask.flat, self.mask.flat, strict=True)
        )
        if not same:
            raise TraceError("These arrays are selected by different masks. Use np.where.")
        return self.values


@dataclass(frozen=True)
class Complex:
    """A complex number or array, as two numbers or two arrays. It cannot be changed in place."""

    real: Any
    imag: Any


def kind_of_array(array: Any) -> type:
    """Return the type that holds every item: float, int or bool."""
    return symbols.widest(*set(map(kind_of, array.flat))) if array.size else float


def kind_of_dtype(dtype: Any) -> type:
    """Return the type that stands for a dtype: float, int or bool."""
    dtype = np.dtype(dtype)
    if dtype.kind not in "bif" or (dtype.kind != "b" and dtype.itemsize < 4):
        raise TraceError(f"Arrays of {dtype} are not supported. Use float, int or bool.")
    return {"b": bool, "i": int, "f": float}[dtype.kind]


def array(value: Any, dtype: Any = None) -> Any:
    """Return a new array of the numbers in `value`."""
    if isinstance(value, np.ndarray) and value.size > symbols.MAX_SYMBOLS:
        raise TraceError(f"This array has more than {symbols.MAX_SYMBOLS:,} items.")
    result: Any = np.array(value, object)
    # numpy keeps an array without axes whole when it finds one inside a list.
    result.flat = [item.item() if isinstance(item, np.ndarray) else item for item in result.flat]
    kind = kind_of_array(result) if dtype is None else kind_of_dtype(dtype)
    if dtype is None and kind is int and result.ndim:
        symbols.refuse_small_integers(value, *result.flat)
    result.flat = [symbols.cast(item, kind) for item in result.flat]
    return result


def as_array(value: Any, dtype: Any = None) -> Any:
    """Return `value` as an array, copied only where `np.asarray` would copy it."""
    # The plant's arrays stand for 64-bit ones, so numpy would copy one to make it float32.
    if isinstance(value, np.ndarray) and (dtype is None or np.dtype(dtype) == kind_of_array(value)):
        return value
    return array(value, dtype)


def adopt(result: Any) -> Any:
    """Turn each new array in a library's result into an array of objects of one type."""
    if type(result) in (tuple, list):
        return type(result)(map(adopt, result))
    if not isinstance(result, np.ndarray) or not result.flags.writeable:
        return result
    if type(result) is not np.ndarray:
        raise TraceError(f"A {type(result).__name__} is not supported. Use np.array.")
    if result.dtype != object:
        return result if result.dtype.kind == "c" else array(result, result.dtype)
    return result if len(set(map(kind_of, result.flat))) < 2 else array(result)


def protect(value: Any) -> Any:
    """Replace the arrays from outside the plant by views that cannot be written."""
    if type(value) in (tuple, list):
        return type(value)(map(protect, value))
    if isinstance(value, np.ndarray) and value.dtype != object:
        value = value.view()
        value.flags.writeable = False
    return value


def is_constant(value: Any) -> bool:
    """Return whether a number, an array, a tuple or a list holds no symbol."""
    if isinstance(value, tuple | list):
        return all(map(is_constant, value))
    if isinstance(value, np.ndarray) and value.dtype == object:
        return not any(isinstance(item, Symbol) for item in value.flat)
    return not isinstance(value, Symbol | Masked | Complex)


def constant(value: Any) -> Any:
    """Return a value that holds no symbols as a library expects it, with read-only arrays."""
    if type(value) in (tuple, list):
        return type(value)(map(constant, value))
    if isinstance(value, np.ndarray) and value.dtype == object:
        value = value.astype(kind_of_array(value))
    return protect(value)


def elementwise(function: Callable[..., Any]) -> Callable[..., Any]:
    """Turn a function of numbers into one of arrays, with broadcasting."""

    def mapped(*operands: Any) -> Any:
        if all(isinstance(each, SCALARS) for each in operands):
            return function(*operands)
        if masks := [each.mask for each in operands if isinstance(each, Masked)]:
            return Masked(mapped(*(unmasked(each, masks[0]) for each in operands)), masks[0])
        result = adopt(np.frompyfunc(function, len(operands), 1)(*map(as_array, operands)))
        if np.size(result) and kind_of(np.ravel(result)[0]) is int:
            symbols.refuse_small_integers(*operands)  # numpy has passed on their items as ints
        return result

    return mapped


def unmasked(value: Any, mask: Any) -> Any:
    """Return what a number or a masked array gives to each item under `mask`."""
    if isinstance(value, Masked):
        return value.under(mask)
    if not isinstance(value, SCALARS):
        raise TraceError("The number of items that this mask selects is not fixed. Use np.where.")
    return value


where = elementwise(symbols.select)


def along_axis(function: Callable[[list[Any]], Any]) -> Callable[..., Any]:
    """Turn a function of a list of numbers into a numpy function with an `axis`."""

    def reduced(values: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
        values = as_array(values)
        axes = tuple(np.ravel(range(values.ndim) if axis is None else axis).astype(int))
        rows = np.moveaxis(values, axes, range(-len(axes), 0))
        rows = rows.reshape(*rows.shape[: rows.ndim - len(axes)], -1)
        result = array([function(rows[at].tolist()) for at in np.ndindex(rows.shape[:-1])])
        result = result.reshape(rows.shape[:-1])
        if keepdims:
            return np.expand_dims(result, axes)
        return result if result.ndim else result[()]

    return reduced


def reduction(combine: Callable[..., Any], *identity: Any) -> Callable[..., Any]:
    """Return a numpy function that combines the items along an `axis`."""

    def fold(items: list[Any]) -> Any:
        # Adding a float to 0 is an operation, so the identity is used only where it is needed.
        return functools.reduce(combine, items if len(items) > 1 else [*identity, *items])

    plain = along_axis(fold)

    def reduced(values: Any, *arguments: Any, **options: Any) -> Any:
        if isinstance(values, Masked) and identity:
            values = where(values.mask, values.values, *identity)
        return plain(values, *arguments, **options)

    return reduced
