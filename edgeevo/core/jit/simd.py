"""A numba type that holds one float32 for every lane.

A small irregular network cannot fill a vector register, but LANES episodes side by side can. Code
on Vectors reads like scalar code, keeps its sums in registers, and does not depend on the loop
vectoriser's heuristics. A plain number beside a Vector is broadcast to every lane as a float32.
`load_half` gives a Vector of only the first HALF lanes, for when the others are idle.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing import templates
from numba.cpython.unsafe import numbers as bit_counts
from numba.extending import lower_builtin, models, register_model
from numpy.typing import NDArray

from edgeevo.core.jit.decorators import inline, intrinsic

LANES, HALF = 64, 32

Vector: TypeAlias = Any


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, lanes: int, is_mask: bool = False) -> None:
        super().__init__(f"{'Mask' if is_mask else 'Vector'}{lanes}")
        self.lanes, self.is_mask = lanes, is_mask


_whole, _half = _VectorType(LANES), _VectorType(HALF)


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        element = ir.IntType(1) if kind.is_mask else ir.FloatType()
        super().__init__(manager, kind, ir.VectorType(element, kind.lanes))


def _widen(context: Any, builder: Any, value: Any, kind: Any, lanes: int) -> Any:
    if isinstance(kind, _VectorType):
        return value
    number, index = context.cast(builder, value, kind, types.float32), ir.IntType(32)
    first = builder.insert_element(ir.VectorType(number.type, lanes)(None), number, index(0))
    return builder.shuffle_vector(first, first, ir.VectorType(index, lanes)(None))


def _define(operation: Any, emit: Callable[..., Any], compares: bool = False) -> None:
    class Typing(templates.AbstractTemplate):  # type: ignore[misc]
        key = operation

        def generic(self, kinds: Any, _: Any) -> Any:
            widths = {kind.lanes for kind in kinds if kind in (_whole, _half)}
            return _VectorType(widths.pop(), compares)(*kinds) if len(widths) == 1 else None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs, lanes = zip(values, signature.args, strict=True), signature.return_type.lanes
        return emit(builder, *(_widen(context, builder, *pair, lanes) for pair in pairs))

    templates.infer_global(operation)(Typing)
    lower_builtin(operation, _VectorType, _VectorType)(lower)
    lower_builtin(operation, _VectorType, types.Number)(lower)
    lower_builtin(operation, types.Number, _VectorType)(lower)


for _name, _emit in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define(getattr(operator, _name), getattr(ir.IRBuilder, _emit))
    _define(getattr(operator, f"i{_name}"), getattr(ir.IRBuilder, _emit))
for _name, _sign in {"lt": "<", "le": "<=", "eq": "==", "ge": ">=", "gt": ">"}.items():
    _define(getattr(operator, _name), lambda b, x, y, s=_sign: b.fcmp_ordered(s, x, y), True)


@intrinsic
def where(_: Any, condition: Any, yes: Any, no: Any) -> Any:
    """Return `yes if condition else no`, lane by lane."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs, lanes = zip(values[1:], (yes, no), strict=True), condition.lanes
        return builder.select(values[0], *(_widen(context, builder, *x, lanes) for x in pairs))

    return _VectorType(condition.lanes)(condition, yes, no), emit


@intrinsic
def broadcast(_: Any, number: Any) -> Any:
    """Return a Vector with the number in every lane."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _widen(context, builder, values[0], number, LANES)

    return _whole(number), emit


@intrinsic
def truncate(_: Any, vector: Any) -> Any:
    """Round each lane toward zero, by way of int32."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        integers = builder.fptosi(values[0], ir.VectorType(ir.IntType(32), vector.lanes))
        return builder.sitofp(integers, values[0].type)

    return vector(vector), emit


@intrinsic
def resized(_: Any, vector: Any, like: Any) -> Any:
    """Return the Vector with as many lanes as `like`. Any further lanes repeat the first."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = [lane % vector.lanes for lane in range(like.lanes)]
        indices = ir.VectorType(ir.IntType(32), like.lanes)(lanes)
        return builder.shuffle_vector(values[0], values[0], indices)

    return like(vector, like), emit


def _emit_fma(builder: Any, *operands: Any) -> Any:
    kind = operands[0].type
    function = cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(kind, [kind] * 3), f"llvm.fma.v{kind.count}f32"
    )
    return builder.call(function, operands)


def _split(builder: Any, vector: Any, parts: int) -> list[Any]:
    size = vector.type.count // parts
    indices = ir.VectorType(ir.IntType(32), size)
    return [
        builder.shuffle_vector(vector, vector, indices(list(range(first, first + size))))
        for first in range(0, vector.type.count, size)
    ]


@intrinsic
def multiply_add(_: Any, one: Any, other: Any, total: Any) -> Any:
    """Return `one * other + total` of three Vectors, rounded once."""
    return total(total, total, total), lambda _c, builder, _s, values: _emit_fma(builder, *values)


@intrinsic
def dot(_: Any, one: Any, other: Any) -> Any:
    """Return the sum over the lanes of `one * other`, in an order that no CPU changes."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first, *rest = zip(*(_split(builder, vector, 4) for vector in values), strict=True)
        total = builder.fmul(*first)
        for pair in rest:
            total = _emit_fma(builder, *pair, total)
        while total.type.count > 1:
            total = builder.fadd(*_split(builder, total, 2))
        return builder.extract_element(total, ir.IntType(32)(0))

    return types.float32(one, other), emit


@intrinsic
def is_negative_zero(_: Any, vector: Any) -> Any:
    """Return a mask of the lanes that hold -0.0, which `==` cannot tell from 0.0."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = ir.VectorType(ir.IntType(32), vector.lanes)
        return builder.icmp_signed("==", builder.bitcast(values[0], bits), bits(-(1 << 31)))

    return _VectorType(vector.lanes, True)(vector), emit


@intrinsic
def lane_bits(_: Any, mask: Any) -> Any:
    """Return an integer with a bit set for each lane in which a comparison holds."""
    return types.int64(mask), lambda _c, builder, _s, v: builder.bitcast(v[0], ir.IntType(LANES))


trailing_zeros: Callable[[Any], int] = bit_counts.trailing_zeros

_ROWS = types.float32[:, ::1]


def _row_pointer(context: Any, builder: Any, values: Any, kind: Any) -> Any:
    data = context.make_array(_ROWS)(context, builder, values[0]).data
    rows = builder.bitcast(data, context.get_value_type(_whole).as_pointer())
    row = builder.gep(rows, [values[1]])
    return builder.bitcast(row, context.get_value_type(kind).as_pointer())


def _emit_load(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.load(_row_pointer(context, builder, values, signature.return_type), align=4)


@intrinsic
def load(_: Any, rows: Any, row: Any) -> Any:
    """Return `rows[row]` of a float32 array `[row, LANES]`."""
    return _whole(_ROWS, types.intp), _emit_load


@intrinsic
def load_half(_: Any, rows: Any, row: Any) -> Any:
    """Return `rows[row, :HALF]`."""
    return _half(_ROWS, types.intp), _emit_load


@intrinsic
def load_from(_: Any, numbers: Any, start: Any) -> Any:
    """Return `numbers[start : start + HALF]` of a flat float32 array."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, values[0]).data
        kind = context.get_value_type(_half).as_pointer()
        return builder.load(builder.bitcast(builder.gep(data, [values[1]]), kind), align=4)

    return _half(types.Array(types.float32, 1, "C", readonly=True), types.intp), emit


@intrinsic
def store(_: Any, rows: Any, row: Any, vector: Any) -> Any:
    """Set `rows[row, :len(vector)] = vector`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _row_pointer(context, builder, values, vector), align=4)
        return context.get_dummy_value()

    return (types.none(_ROWS, types.intp, vector), emit) if vector in (_whole, _half) else None


@inline
def clamp(x: Vector, low: Any, high: Any) -> Vector:
    """Clip each lane to the range from `low` to `high`."""
    x = where(x < low, low, x)
    return where(x > high, high, x)


def _allocator(number: Any) -> Callable[[int], NDArray[Any]]:
    """Return an allocator of zeros `[count, LANES]`, which start on a cache line."""
    kind, size = number[:, ::1], number.bitwidth // 8

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        count, integer = values[0], values[0].type
        length = builder.mul(count, integer(LANES * size))
        memory = context.nrt.meminfo_alloc_aligned(builder, length, 64)
        data = context.nrt.meminfo_data(builder, memory)
        cgutils.memset(builder, data, length, 0)
        rows = context.make_array(kind)(context, builder)
        shape, strides = [count, integer(LANES)], [integer(LANES * size), integer(size)]
        data = builder.bitcast(data, rows.data.type)
        context.populate_array(
            rows, data=data, shape=shape, strides=strides, itemsize=size, meminfo=memory
        )
        return rows._getvalue()

    return intrinsic(lambda _, count: (kind(types.intp), emit))


new_rows, new_word_rows = _allocator(types.float32), _allocator(types.uint64)
