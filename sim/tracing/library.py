"""What stands in for the functions of Python, math and numpy when they are given symbols."""

import functools
import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from edgeevo.core.jit import simd, vector_math
from edgeevo.core.jit.graph import TRANSCENDENTAL, TraceError
from edgeevo.sim.tracing import algebra, arrays, symbols, tables
from edgeevo.sim.tracing.arrays import Masked, along_axis, array, elementwise, reduction
from edgeevo.sim.tracing.symbols import (
    absolute,
    add,
    bitwise_and,
    bitwise_or,
    cast,
    divide,
    exp,
    is_nan,
    kind_of,
    less,
    less_equal,
    log,
    multiply,
    operation,
    select,
    truth,
)

Table = dict[Any, Callable[..., Any]]


def _greater(a: Any, b: Any) -> Any:
    return less(b, a)


def _maximum(a: Any, b: Any) -> Any:
    """Return the larger number, or as in numpy NaN if either is."""
    return select(is_nan(b), b, symbols.larger(a, b))


def _minimum(a: Any, b: Any) -> Any:
    return select(is_nan(b), b, symbols.smaller(a, b))


def _clip(x: Any, low: Any, high: Any) -> Any:
    return symbols.smaller(symbols.larger(x, low), high)


def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    """Limit the items to a range, as `np.clip` does."""
    low, high = a_min if min is None else min, a_max if max is None else max
    if low is None and high is None:
        return array(a)[()]
    a = a if low is None else elementwise(symbols.larger)(a, low)
    return a if high is None else elementwise(symbols.smaller)(a, high)


def _sign(x: Any) -> Any:
    return select(less(0, x), 1, select(less(x, 0), -1, absolute(x)))


def _trunc(x: Any) -> Any:
    return symbols.copysign(_ROUNDINGS["floor"](absolute(x)), x)


def _round(x: Any, decimals: int = 0) -> Any:
    if kind_of(x) is not float and decimals >= 0:
        return x
    up, down = (multiply, divide) if decimals >= 0 else (divide, multiply)
    scale = 10.0 ** abs(decimals)
    return cast(down(_ROUNDINGS["rint"](up(x, scale)), scale), kind_of(x))


def _to_int(rounding: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda x: cast(rounding(x) if kind_of(x) is float else x, int)


def _log1p(x: Any) -> Any:
    """The ratio cancels the rounding of `1 + x` (Goldberg 1991, theorem 4)."""
    total = add(1.0, x)
    is_own_result = bitwise_or(symbols.equal(total, 1), symbols.equal(x, math.inf))
    return select(is_own_result, x, log(total) * (x / (total - 1)))


def _expm1(x: Any) -> Any:
    grown = exp(x)
    near_zero = select(symbols.equal(grown, 1), x, (grown - 1) * (x / log(grown)))
    return select(less(absolute(x), 1), near_zero, grown - 1)


def _asinh(x: Any) -> Any:
    size = absolute(x)
    rest = select(less(size, 1e150), x * x / (1 + symbols.sqrt(x * x + 1)), size)
    return symbols.copysign(_log1p(size + rest), x)


def _logaddexp(a: Any, b: Any) -> Any:
    gap = select(is_nan(a - b), 0.0, absolute(a - b))  # two like infinities have no difference
    return _maximum(a, b) + _log1p(exp(-gap))


def _remainder(x: Any, y: Any) -> Any:
    times = _ROUNDINGS["rint"](divide(x, y))
    return select(symbols.equal(times, 0), x, x - y * times)  # `y` may be infinite


def _erf(x: Any) -> Any:
    """Sum a series of positive terms (Abramowitz and Stegun, 7.1.6). Past 6, erf rounds to 1."""
    x = _clip(x, -6.0, 6.0)
    square, total = x * x, 1.0
    for n in range(100, 0, -1):
        total = symbols.multiply_add(square * (2 / (2 * n + 1)), total, 1.0)
    return _clip(2 / math.sqrt(math.pi) * x * exp(-square) * total, -1.0, 1.0)


def _is_finite(x: Any) -> Any:
    return less(absolute(x), math.inf)


def _first_extreme(beats: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def position(items: list[Any]) -> Any:
        best, found = items[0], 0
        for index, item in enumerate(items[1:], 1):
            better = beats(item, best)
            best, found = select(better, item, best), select(better, index, found)
        return found

    return along_axis(position)


def _sorted(values: Any) -> list[Any]:
    """Sort by a sorting network, whose comparisons do not depend on the values."""
    items = list(values)
    for i, j in itertools.combinations(range(len(items)), 2):
        swap = less(items[j], items[i])
        items[i], items[j] = select(swap, items[j], items[i]), select(swap, items[i], items[j])
    return items


def _total(items: list[Any]) -> Any:
    return functools.reduce(add, items) if len(items) > 1 else add(0, items[0])


def _variance(items: list[Any]) -> Any:
    deviations = [item - divide(_total(items), len(items)) for item in items]
    return divide(algebra.inner(deviations, deviations), len(items))


def _median(items: list[Any]) -> Any:
    ordered, middle = _sorted(items), len(items) // 2
    return divide(add(ordered[middle], ordered[-1 - middle]), 2)


def _gradient(f: Any, spacing: Any = 1.0) -> Any:
    if np.ndim(f) != 1 or np.ndim(spacing):
        raise TraceError("np.gradient takes a vector and one spacing here.")
    steps = np.diff(array(f, float))
    return array([steps[0], *(steps[:-1] + steps[1:]) / 2, steps[-1]]) / spacing


def _increasing(bins: Any) -> Any:
    if not arrays.is_constant(bins) or (np.diff(arrays.constant(bins)) < 0).any():
        raise TraceError("The bins must be increasing constants.")
    return bins


def _running(combine: Callable[..., Any]) -> Callable[..., Any]:
    def accumulate(a: Any, axis: int | None = None) -> Any:
        values = array(a).ravel() if axis is None else array(a)
        return array(np.frompyfunc(combine, 2, 1).accumulate(values, axis or 0))

    return accumulate


def _like(fill: Callable[..., Any]) -> Callable[..., Any]:
    def make(like: Any, *value: Any, dtype: Any = None) -> Any:
        like = arrays.as_array(like)
        return array(fill(like.shape, *value), dtype or arrays.kind_of_array(like))

    return make


def _full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    return array(np.broadcast_to(array(fill_value), shape), dtype)


def _linspace(start: Any, stop: Any, num: int = 50) -> Any:
    return array([start + index * divide(stop - start, max(num - 1, 1)) for index in range(num)])


def _searchsorted(a: Any, v: Any, side: str = "left") -> Any:
    before = less if side == "left" else less_equal
    return elementwise(lambda x: _total([before(item, x) for item in a]))(v)


def _bool_aware(on_numbers: Callable[..., Any], on_bools: Callable[..., Any]) -> Any:
    return lambda a, b: (on_bools if kind_of(a) is kind_of(b) is bool else on_numbers)(a, b)


def _scalar_sum(a: Any, b: Any) -> Any:
    if kind_of(a) is kind_of(b) is bool and not arrays.is_constant((a, b)):
        raise TraceError("The sum of two booleans is 2 in Python but True in numpy. Use int().")
    return add(a, b)


def _array_power(base: Any, exponent: Any) -> Any:
    """Return a power as numpy does, with a product for the square and a root for one half."""
    if symbols.equals(exponent, 0.5):
        return symbols.sqrt(base)
    if symbols.equals(exponent, 2):
        return cast(multiply(base, base), symbols.widest(int, kind_of(base), kind_of(exponent)))
    return symbols.power(base, exponent)


_ROUNDINGS = {name: operation(name, float) for name in ("floor", "ceil", "rint")}
_TRANSCENDENTAL = {name: operation(name, float) for name in TRANSCENDENTAL}

# Functions of numbers that math and numpy both have, under the same name.
_SHARED: Table = {
    **_TRANSCENDENTAL,
    "sqrt": symbols.sqrt,
    "copysign": symbols.copysign,
    "fabs": lambda x: absolute(cast(x, float)),
    "radians": lambda x: multiply(x, math.pi / 180),
    "degrees": lambda x: multiply(x, 180 / math.pi),
    "log2": lambda x: log(x) / math.log(2),
    "log10": lambda x: log(x) / math.log(10),
    "log1p": _log1p,
    "expm1": _expm1,
    "exp2": lambda x: symbols.power(2.0, x),
    "cbrt": lambda x: symbols.copysign(symbols.power(absolute(x), 1 / 3), x),
    "asinh": _asinh,
    "acosh": lambda x: log(x + symbols.sqrt(x - 1) * symbols.sqrt(x + 1)),
    "atanh": lambda x: symbols.copysign(0.5 * _log1p(2 * absolute(x) / (1 - absolute(x))), x),
    "fmod": lambda x, y: multiply(_sign(x), symbols.modulo(absolute(x), absolute(y))),
    "isnan": is_nan,
    "isfinite": _is_finite,
    "isinf": lambda x: symbols.equal(absolute(x), math.inf),
}
del _SHARED["power"]

# Each of Python's operators, numpy's name for it, and what it does to numbers.
_OPERATORS: list[tuple[Any, Any, Callable[..., Any]]] = [
    (operator.add, np.add, _scalar_sum),
    (operator.sub, np.subtract, symbols.subtract),
    (operator.mul, np.multiply, multiply),
    (operator.truediv, np.divide, divide),
    (operator.floordiv, np.floor_divide, symbols.floor_divide),
    (operator.mod, np.mod, symbols.modulo),
    (operator.pow, np.power, symbols.power),
    (operator.and_, np.bitwise_and, bitwise_and),
    (operator.or_, np.bitwise_or, bitwise_or),
    (operator.xor, np.bitwise_xor, symbols.bitwise_xor),
    (operator.lshift, np.left_shift, symbols.left_shift),
    (operator.rshift, np.right_shift, symbols.right_shift),
    (operator.lt, np.less, less),
    (operator.le, np.less_equal, less_equal),
    (operator.gt, np.greater, _greater),
    (operator.ge, np.greater_equal, lambda a, b: less_equal(b, a)),
    (operator.eq, np.equal, symbols.equal),
    (operator.ne, np.not_equal, symbols.not_equal),
    (operator.neg, np.negative, symbols.negative),
    (operator.pos, np.positive, lambda x: x),
    (operator.invert, np.invert, symbols.invert),
    (operator.abs, np.abs, absolute),
]
_UFUNCS: Table = {
    **{ufunc: function for _, ufunc, function in _OPERATORS},
    **{getattr(np, name): function for name, function in (_SHARED | _ROUNDINGS).items()},
    np.add: _bool_aware(add, bitwise_or),
    np.multiply: _bool_aware(multiply, bitwise_and),
    np.deg2rad: _SHARED["radians"],
    np.rad2deg: _SHARED["degrees"],
    np.trunc: _trunc,
    np.maximum: _maximum,
    np.minimum: _minimum,
    np.fmax: lambda a, b: select(is_nan(a), b, symbols.larger(a, b)),
    np.fmin: lambda a, b: select(is_nan(a), b, symbols.smaller(a, b)),
    np.sign: _sign,
    np.reciprocal: lambda x: cast(divide(1, x), kind_of(x)),
    np.sinc: lambda x: select(
        symbols.equal(x, 0), 1.0, _SHARED["sin"](math.pi * x) / (math.pi * x)
    ),
    np.fix: _trunc,
    np.square: lambda x: multiply(x, x),
    np.heaviside: lambda x, at_zero: select(symbols.equal(x, 0), at_zero, cast(less(0, x), float)),
    np.logaddexp: _logaddexp,
    np.logical_and: lambda a, b: bitwise_and(truth(a), truth(b)),
    np.logical_or: lambda a, b: bitwise_or(truth(a), truth(b)),
    np.logical_xor: lambda a, b: symbols.bitwise_xor(truth(a), truth(b)),
    np.logical_not: symbols.logical_not,
    np.where: select,
}
_ON_ARRAYS: Table = {python: elementwise(_UFUNCS[ufunc]) for python, ufunc, _ in _OPERATORS}
_ON_ARRAYS |= {operator.matmul: algebra.matmul, operator.pow: elementwise(_array_power)}
_ON_NUMBERS: Table = {python: function for python, _, function in _OPERATORS}
OPERATORS = set(_ON_ARRAYS)


def operate(function: Any, *operands: Any) -> Any:
    """Apply one of Python's operators to anything but the user's own classes."""
    if all(isinstance(each, symbols.SCALARS) for each in operands):
        return _ON_NUMBERS[function](*operands)
    if any(isinstance(each, np.ndarray | Masked) for each in operands):
        return _ON_ARRAYS[function](*operands)
    return function(*operands)


def _is_within(a: Any, b: Any, allowed: Any) -> Any:
    is_near = bitwise_and(_is_finite(a - b), less_equal(absolute(a - b), allowed))
    return bitwise_or(symbols.equal(a, b), is_near)


def _isclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8) -> Any:
    return elementwise(lambda x, y: _is_within(x, y, atol + rtol * absolute(y)))(a, b)


def _math_isclose(a: Any, b: Any, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> Any:
    size = symbols.larger(absolute(a), absolute(b))
    return _is_within(a, b, symbols.larger(rel_tol * size, abs_tol))


def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = arrays.where(condition, choice, default)
    return default


def _nan_to_num(x: Any, *, nan: float = 0.0) -> Any:
    largest = float(np.finfo(float).max)
    return elementwise(lambda item: select(is_nan(item), nan, _clip(item, -largest, largest)))(x)


def _hypot(*sides: Any) -> Any:
    if len(sides) == 2:
        return _TRANSCENDENTAL["hypot"](*sides)
    return algebra.norm(sides)


def _scalar(kind: type) -> Callable[[Any], Any]:
    return lambda x: cast(x.item() if isinstance(x, np.ndarray) else x, kind)


# Called with symbols. With constants alone, the function itself is called.
STAND_INS: Table = {
    **{getattr(math, name): function for name, function in _SHARED.items()},
    **{ufunc: elementwise(function) for ufunc, function in _UFUNCS.items()},
    **{kind: _scalar(kind) for kind in (float, int, bool)},
    **{
        kind: functools.partial(lambda k, x: arrays.as_array(x, k)[()], kind)
        for kind in (np.float64, np.float32, np.int64, np.int32, np.bool_)
    },
    math.log: lambda x, base=None: log(x) if base is None else log(x) / log(base),
    math.pow: _TRANSCENDENTAL["power"],
    math.hypot: _hypot,
    math.erf: _erf,
    math.isclose: _math_isclose,
    math.dist: lambda p, q: algebra.norm(array(p) - array(q)),
    math.floor: _to_int(_ROUNDINGS["floor"]),
    math.ceil: _to_int(_ROUNDINGS["ceil"]),
    math.trunc: _scalar(int),
    math.remainder: _remainder,
    math.prod: lambda items, start=1: functools.reduce(multiply, items, start),
    round: lambda x, n=None: _to_int(_ROUNDINGS["rint"])(x) if n is None else _round(x, n),
    divmod: lambda a, b: (operate(operator.floordiv, a, b), operate(operator.mod, a, b)),
    sorted: _sorted,
    np.round: lambda a, decimals=0: elementwise(lambda x: _round(x, decimals))(a),
    np.clip: clip,
    np.isclose: _isclose,
    np.allclose: lambda *pair, **options: STAND_INS[np.all](_isclose(*pair, **options)),
    np.select: _select,
    np.nan_to_num: _nan_to_num,
    np.sum: reduction(add, 0),
    np.prod: reduction(multiply, 1),
    np.any: reduction(_UFUNCS[np.logical_or], False),
    np.all: reduction(_UFUNCS[np.logical_and], True),
    np.max: reduction(_maximum),
    np.min: reduction(_minimum),
    np.count_nonzero: along_axis(lambda items: _total([*map(truth, items)])),
    np.mean: along_axis(lambda items: divide(_total(items), len(items))),
    np.average: lambda a, *, weights: divide(algebra.inner(a, weights), _total([*weights])),
    np.median: along_axis(_median),
    np.ptp: lambda a: STAND_INS[np.max](a) - STAND_INS[np.min](a),
    np.var: along_axis(_variance),
    np.std: along_axis(lambda items: symbols.sqrt(_variance(items))),
    np.argmax: _first_extreme(_greater),
    np.argmin: _first_extreme(less),
    np.cumsum: _running(add),
    np.cumprod: _running(multiply),
    np.sort: lambda a: np.apply_along_axis(lambda row: array(_sorted(row)), -1, array(a)),
    np.searchsorted: _searchsorted,
    np.digitize: lambda x, bins: _searchsorted(_increasing(bins), x, "right"),
    np.gradient: _gradient,
    np.full: _full,
    np.full_like: _like(_full),
    np.zeros_like: _like(np.zeros),
    np.empty_like: _like(np.zeros),
    np.ones_like: _like(np.ones),
    np.linspace: _linspace,
    np.interp: tables.interp,
    np.polyval: algebra.polyval,
    np.matmul: algebra.matmul,
    np.dot: algebra.dot,
    np.inner: lambda a, b: algebra.dot(a, np.transpose(b)),
    np.vdot: lambda a, b: algebra.dot(np.ravel(a), np.ravel(b)),
    np.linalg.norm: algebra.norm,
    np.linalg.solve: algebra.solve,
    np.linalg.inv: algebra.inv,
    np.linalg.det: algebra.det,
    np.linalg.matrix_power: algebra.matrix_power,
    np.linalg.cholesky: algebra.cholesky,
}
STAND_INS |= {
    np.around: STAND_INS[np.round],
    np.amax: STAND_INS[np.max],
    np.amin: STAND_INS[np.min],
}

# scipy is slow to import, so its functions are known by their names.
SCIPY_STAND_INS: Table = {
    "expit": elementwise(lambda x: 1 / (1 + exp(-x))),
    "erf": elementwise(_erf),
    **{name: getattr(algebra, name) for name in ("block_diag", "cho_factor", "cho_solve", "expm")},
    "solve": algebra.solve,
    "inv": algebra.inv,
    "det": algebra.det,
    "norm": algebra.norm,
}

# These always use their stand-ins on single numbers, so that a constant gets the same bits as a
# variable of the same value does.
COMPILED_MATHS = {math.pow, np.power} | {
    getattr(module, name) for module in (math, np) for name in _SHARED.keys() & TRANSCENDENTAL
}

# What the functions of `vector_math` and the formulas of a policy are made of.
PRIMITIVES: Table = {
    simd.where: select,
    simd.truncate: _trunc,
    vector_math.fused: operation("multiply_add", float),
    vector_math.polynomial: lambda x, coefficients: functools.reduce(
        lambda total, lower: PRIMITIVES[vector_math.fused](total, x, lower), reversed(coefficients)
    ),
    vector_math.bits_of: functools.partial(symbols.apply, "bits_of", int),
    vector_math.from_bits: functools.partial(symbols.apply, "from_bits", float),
}

# These only move, add or multiply items, which numpy does for objects too.
REARRANGING = {
    getattr(np, name)
    for names in (
        "append atleast_1d atleast_2d block column_stack concatenate dstack hstack stack vstack",
        "array_split hsplit split vsplit delete insert take tile repeat roll pad copy",
        "broadcast_to expand_dims flip fliplr flipud moveaxis ravel reshape rot90 squeeze swapaxes",
        "transpose diag diagflat diagonal tril triu shape ndim size",
        "cross outer kron diff trace einsum tensordot convolve trapezoid",
    )
    for name in names.split()
} | {np.linalg.multi_dot}
KEEPING_TYPE = {np.insert, np.pad, np.diff}  # the result has the type of the first argument

# Each of these gives a new array that does not depend on whether its items are known.
MAKERS: Table = {
    np.array: lambda object, dtype=None, copy=True: (array if copy else arrays.as_array)(
        object, dtype
    ),
    np.asarray: arrays.as_array,
    np.asanyarray: arrays.as_array,
    np.ascontiguousarray: lambda a, dtype=None: np.ascontiguousarray(arrays.as_array(a, dtype)),
    np.empty: lambda shape, dtype=float: array(np.zeros(shape), dtype),
}
