"""A numba type that holds one float32 for every lane.

A small irregular network cannot fill a vector register, but LANES episodes side by side can. Code
on Vectors reads like scalar code, keeps its sums in registers, and does not depend on the mood of
the loop vectoriser. A plain number beside a Vector stands for its float32 in every lane.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.typing import templates
from numba.extending import lower_builtin, models, register_model

from edgeevo.core.arrays import Singles
from edgeevo.core.jit import compiled, inline, intrinsic

LANES = 64

Vector: TypeAlias = Any

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_FLAGS = ir.VectorType(ir.IntType(1), LANES)


class _VectorType(types.Type):  # type: ignore[misc]
    pass


_vector, _mask = _VectorType("Vector"), _VectorType("Mask")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _FLOATS if kind == _vector else _FLAGS)


def _widen(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind == _vector:
        return value
    number = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(_FLOATS(None), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


def _define(operation: Any, result: Any, emit: Callable[..., Any]) -> None:
    class Typing(templates.AbstractTemplate):  # type: ignore[misc]
        key = operation

        def generic(self, kinds: Any, _: Any) -> Any:
            return result(*kinds) if _vector in kinds else None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_widen(context, builder, *pair) for pair in pairs))

    templates.infer_global(operation)(Typing)
    lower_builtin(operation, _VectorType, _VectorType)(lower)
    lower_builtin(operation, _VectorType, types.Number)(lower)
    lower_builtin(operation, types.Number, _VectorType)(lower)


for _name, _emit in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define(getattr(operator, _name), _vector, getattr(ir.IRBuilder, _emit))
    _define(getattr(operator, f"i{_name}"), _vector, getattr(ir.IRBuilder, _emit))
for _name, _sign in {"lt": "<", "le": "<=", "eq": "==", "ge": ">=", "gt": ">"}.items():
    _define(getattr(operator, _name), _mask, lambda b, x, y, s=_sign: b.fcmp_ordered(s, x, y))


@intrinsic
def where(_: Any, condition: Any, yes: Any, no: Any) -> Any:
    """`yes if condition else no`, lane by lane."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values[1:], (yes, no), strict=True)
        return builder.select(values[0], *(_widen(context, builder, *pair) for pair in pairs))

    return _vector(_mask, yes, no), emit


@intrinsic
def spread(_: Any, number: Any) -> Any:
    """The number in every lane."""
    return _vector(number), lambda context, builder, _, v: _widen(context, builder, v[0], number)


@intrinsic
def whole_part(_: Any, vector: Any) -> Any:
    """What a cast to int32 leaves."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        integers = builder.fptosi(values[0], ir.VectorType(ir.IntType(32), LANES))
        return builder.sitofp(integers, _FLOATS)

    return _vector(_vector), emit


def _row_pointer(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    return builder.gep(builder.bitcast(data, _FLOATS.as_pointer()), [values[1]])


_ROWS = types.float32[:, ::1]


@intrinsic
def load(_: Any, rows: Any, row: Any) -> Any:
    """`rows[row]` of a float32 array `[row, LANES]`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_row_pointer(context, builder, signature, values), align=4)

    return _vector(_ROWS, types.intp), emit


@intrinsic
def store(_: Any, rows: Any, row: Any, vector: Any) -> Any:
    """`rows[row] = vector`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _row_pointer(context, builder, signature, values), align=4)
        return context.get_dummy_value()

    return types.none(_ROWS, types.intp, _vector), emit


@inline
def clamp(x: Vector, low: Any, high: Any) -> Vector:
    x = where(x < low, low, x)
    return where(x > high, high, x)


@compiled
def new_rows(count: int) -> Singles:
    """Zeros `[count, LANES]` that start on a cache line, so that no load straddles two."""
    flat = np.zeros(count * LANES + 16, np.float32)
    skip = (-np.int64(flat.ctypes.data) & 63) >> 2
    return flat[skip : skip + count * LANES].reshape((count, LANES))
