"""Maths on float64 without branches or calls, since a call to libm keeps a loop scalar.

The functions stand in for those of the same name in `math` and numpy. Each is within a few units in
the last place of 1 (of its result, for exp and log), and gives the same bits on every CPU.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload_method

from edgeevo.core.jit.decorators import inline, intrinsic

PI_REST = 1.2246467991473532e-16  # pi - float(pi)
LN2, LN2_REST = math.log(2), 2.3190468138462996e-17
ROUNDER = 1.5 * 2.0**52  # adding it rounds to a whole number, which lands in the low bits

# Chebyshev fits, in z = x^2, of (sin x / x - 1) / z, (cos x - 1) / z and (atan x / x - 1) / z.
SINE = (
    *(-0.1666666666666665, 0.008333333333325888, -0.00019841269836445093, 2.755731805103377e-06),
    *(-2.5051972517833036e-08, 1.6050956257033143e-10, -7.407819434073845e-13),
)
COSINE = (
    *(-0.5, 0.04166666666666633, -0.0013888888888860542, 2.4801587292400646e-05),
    *(-2.755731776152069e-07, 2.087663049158218e-09, -1.146467789230149e-11, 4.627526516965407e-14),
)
ARCTANGENT = (
    *(-0.3333333333333325, 0.19999999999898274, -0.14285714266073962, 0.11111109635062964),
    *(-0.09090852509603123, 0.07691054298962265, -0.06649604617089785, 0.05736276504305233),
    *(-0.04483151242111318, 0.022748017702417335),
)
EXPONENTIAL = tuple(1 / math.factorial(n) for n in range(14))
AREA_TANGENT = tuple(2 / n for n in range(1, 22, 2))


@intrinsic
def fused(_: Any, a: Any, b: Any, c: Any) -> Any:
    """Return `a * b + c`, rounded once."""
    real = types.float64
    return real(real, real, real), lambda _context, builder, _, values: builder.fma(*values)


@intrinsic
def polynomial(_: Any, x: Any, coefficients: Any) -> Any:
    """Evaluate a polynomial by Horner's rule. The coefficients start with the constant term."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        *lower, total = (builder.extract_value(values[1], n) for n in range(len(coefficients)))
        for coefficient in reversed(lower):
            total = builder.fma(total, values[0], coefficient)
        return total

    return types.float64(types.float64, coefficients), emit


def _bit_cast(source: Any, result: Any) -> Callable[..., Any]:
    def cast(_: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return builder.bitcast(values[0], context.get_value_type(result))

        return result(source), emit

    return intrinsic(cast)


bits_of = _bit_cast(types.float64, types.int64)
from_bits = _bit_cast(types.int64, types.float64)


@intrinsic
def _count_ones(_: Any, word: Any) -> Any:
    return types.int64(types.int64), lambda _context, builder, _, values: builder.ctpop(values[0])


@overload_method(types.Integer, "bit_count", jit_options={"forceinline": True}, strict=False)  # type: ignore[untyped-decorator]
def _bit_count(word: Any) -> Any:
    return lambda word: _count_ones(abs(word))


@inline
def _half_turns(x: float) -> tuple[float, int]:
    """Return x less its nearest multiple of pi, and a sign bit that is set if that is odd."""
    shifted = fused(x, 1 / math.pi, ROUNDER)
    turns = shifted - ROUNDER
    return fused(turns, -PI_REST, fused(turns, -math.pi, x)), bits_of(shifted) << 63


@inline
def sin(x: float) -> float:
    """Return the sine."""
    rest, sign = _half_turns(x)
    z = rest * rest
    return float(from_bits(bits_of(fused(rest * z, polynomial(z, SINE), rest)) ^ sign))


@inline
def cos(x: float) -> float:
    """Return the cosine."""
    rest, sign = _half_turns(x)
    z = rest * rest
    return float(from_bits(bits_of(fused(z, polynomial(z, COSINE), 1.0)) ^ sign))


@inline
def tan(x: float) -> float:
    """Return the tangent."""
    return sin(x) / cos(x)


@inline
def exp(x: float) -> float:
    """Return the exponential."""
    inside = clip(x, -750.0, 750.0)
    shifted = fused(inside, 1 / LN2, ROUNDER)
    whole = shifted - ROUNDER
    rest = fused(whole, -LN2_REST, fused(whole, -LN2, inside))
    # Two factors, so that overflow and underflow come out as they should.
    exponent = bits_of(shifted) - bits_of(ROUNDER)
    half = exponent >> 1
    scaled = polynomial(rest, EXPONENTIAL) * from_bits((half + 1023) << 52)
    return float(scaled * from_bits((exponent - half + 1023) << 52))


@inline
def log(x: float) -> float:
    """Return the natural logarithm."""
    tiny = x < 2.0**-1000
    bits = bits_of(x * 2.0**100 if tiny else x)
    exponent = (bits - bits_of(math.sqrt(0.5))) >> 52
    mantissa = from_bits(bits - (exponent << 52))
    ratio = (mantissa - 1) / (mantissa + 1)
    whole = from_bits(bits_of(ROUNDER) + exponent) - ROUNDER - (100.0 if tiny else 0.0)
    result = fused(whole, LN2, ratio * polynomial(ratio * ratio, AREA_TANGENT))
    edge = -math.inf if x == 0 else x if x > 0 else math.nan
    return float(result if 0 < x < math.inf else edge)


@inline
def power(base: float, exponent: float) -> float:
    """Return `base ** exponent`, or NaN where that is not real."""
    size = exp(exponent * log(abs(base)))
    sign = 1 - 2 * modulo(exponent, 2.0) if exponent == np.floor(exponent) else math.nan
    return 1.0 if exponent == 0 else size * sign if base < 0 else size


@inline
def tanh(x: float) -> float:
    """Return the hyperbolic tangent."""
    return math.copysign(1 - 2 / (exp(2 * abs(x)) + 1), x)


@inline
def sinh(x: float) -> float:
    """Return the hyperbolic sine."""
    return 0.5 * (exp(x) - exp(-x))


@inline
def cosh(x: float) -> float:
    """Return the hyperbolic cosine."""
    return 0.5 * (exp(x) + exp(-x))


@inline
def atan2(y: float, x: float) -> float:
    """Return the angle of the point (x, y)."""
    steep = abs(y) > abs(x)
    small, large = (abs(x), abs(y)) if steep else (abs(y), abs(x))
    slope = 0.0 if (small == 0) & (large == 0) else small / large
    past_eighth = slope > math.sqrt(2) - 1
    rest = (slope - 1) / (slope + 1) if past_eighth else slope
    z = rest * rest
    angle = fused(rest * z, polynomial(z, ARCTANGENT), rest) + past_eighth * (math.pi / 4)
    angle = math.pi / 2 - angle if steep else angle
    return math.copysign(math.pi - angle if bits_of(x) < 0 else angle, y)


@inline
def atan(x: float) -> float:
    """Return the arc tangent."""
    return atan2(x, 1.0)


@inline
def asin(x: float) -> float:
    """Return the arc sine."""
    return atan2(x, math.sqrt((1 - x) * (1 + x)))


@inline
def acos(x: float) -> float:
    """Return the arc cosine."""
    return atan2(math.sqrt((1 - x) * (1 + x)), x)


@inline
def hypot(x: float, y: float) -> float:
    """Return the length of (x, y), with no guard against overflow."""
    return math.sqrt(x * x + y * y)


@inline
def modulo(x: float, divisor: float) -> float:
    """Return Python's `x % divisor`, which has the divisor's sign."""
    finite = 0.0 if abs(divisor) == math.inf else divisor  # since 0 * inf is NaN
    rest = fused(-np.floor(x / divisor), finite, x)
    return float(rest + divisor if rest * divisor < 0 else rest)


@inline
def floor_divide(x: float, divisor: float) -> float:
    """Return Python's `x // divisor`."""
    rest = modulo(x, divisor)
    quotient = np.rint((x - rest) / divisor)
    return float(-1.0 if (abs(divisor) == math.inf) & (rest == divisor) else quotient)


@inline
def clip(x: float, low: float, high: float) -> float:
    """Return x, limited to the range from `low` to `high`."""
    return low if x < low else high if x > high else x
