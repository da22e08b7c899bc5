"""The fixed-point arithmetic of the signal path, as the host computes it.

An angle becomes a *phase*, which goes round once in 2^32. The short way round is then a plain
difference, and nothing is divided. `templates/path.c.jinja` has the same arithmetic in C.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from edgeevo.core.arrays import Ints
from edgeevo.core.jit.decorators import inline

INT32_MAX = 2**31 - 1
MAX_COUNTS = 2**29
"""No bound is larger than this, so that two values can be added or subtracted."""

MAX_BITS = 96  # of a signal's fraction
SINE_BITS = 14  # of a sine's fraction
SINE_SHIFT = 9  # each of the sine's 128 straight lines is so many bits of a 16-bit phase long
SINE = np.rint(np.ldexp(np.sin(np.linspace(0, 2 * np.pi, 129)), SINE_BITS)).astype(np.int64)
ANGLE_BITS = 27  # of an arctangent's fraction
ARCTANGENT = 2717338, -11269749, 24077085, -44308653, 134198336
"""The minimax series of `atan(t) / t` in `t * t`, from the highest power down, within 1.3e-5."""
QUARTER_TURN = round(math.ldexp(math.pi / 2, ANGLE_BITS))


def to_fixed(values: ArrayLike, bits: ArrayLike) -> Ints:
    """Convert finite numbers to int32 with `bits` fraction bits, with saturation.

    An inexact value is rounded to odd. That keeps its sign, which a mask needs, and its side of any
    edge that is a round number.
    """
    exact = np.ldexp(np.asarray(values, np.float64), np.asarray(bits, np.int32))
    size = np.minimum(np.abs(exact), INT32_MAX)
    whole = size.astype(np.int64)
    fixed: Ints = np.where(exact < 0, -1, 1) * (whole | (whole != size))
    return fixed


class PhaseGain(NamedTuple):
    """The phase that one count of an angle is worth: `whole + fraction / 2 ** 16`."""

    whole: int
    fraction: int


def phase_gain(turn: float, bits: int) -> PhaseGain:
    """Return the gain for an angle that has `bits` fraction bits and goes round once in `turn`."""
    whole, fraction = divmod(round(math.ldexp(1 / turn, 48 - bits)), 2**16)
    return PhaseGain(whole % 2**32, fraction)


def split_gain(gain: float) -> tuple[int, int]:
    """Return `shift` and a 16-bit `fraction`, where `gain` is `2 ** shift * fraction / 2 ** 16`."""
    mantissa, exponent = math.frexp(gain)
    return usable_shift(exponent), min(round(mantissa * 2**16), 2**16 - 1)


def split_share(share: float) -> tuple[int, int]:
    """Return a 16-bit `fraction` and `drop`, where `share` is `fraction / 2 ** (16 + drop)`."""
    shift, fraction = split_gain(min(share, 1 - 2**-16))
    return fraction, -shift


def fixed_limit(limit: float, bits: int) -> int:
    """Return a limit with `bits` fraction bits, and no larger than MAX_COUNTS."""
    return min(round(math.ldexp(limit, bits)), MAX_COUNTS)


def usable_shift(shift: int) -> int:
    """Limit a shift to the range outside which every value saturates or vanishes anyway."""
    return min(max(shift, -31), 29)


def bits_to_hold(size: float) -> int:
    """Return the most fraction bits with which `size` stays within MAX_COUNTS."""
    return min(math.floor(math.log2(MAX_COUNTS / size)), MAX_BITS) if size else MAX_BITS


@inline
def clamp(x: int, low: int, high: int) -> int:
    """Return `x` within `low` and `high`."""
    return min(max(x, low), high)


@inline
def interpolate(points: Ints, position: int, shift: int) -> int:
    """Interpolate linearly between points that are `1 << shift` apart."""
    before: int = points[position >> shift]
    rise: int = points[(position >> shift) + 1] - before
    return before + (rise * (position & (1 << shift) - 1) >> shift)


@inline
def wrap(x: int) -> int:
    """Return `x` modulo 2^32, as an int32."""
    return (x + 2**31 & 0xFFFF_FFFF) - 2**31


@inline
def part(x: int, fraction: int) -> int:
    """Return `x * fraction / 2 ** 16`, rounded down."""
    return x * fraction >> 16


@inline
def rescale(x: int, shift: int) -> int:
    """Return `x * 2 ** shift`, saturated at MAX_COUNTS."""
    return clamp(x << shift if shift > 0 else x >> -shift, -MAX_COUNTS, MAX_COUNTS)


@inline
def multiply(x: int, shift: int, fraction: int) -> int:
    """Multiply by a gain from `split_gain`. It saturates no sooner than at half of MAX_COUNTS."""
    return part(rescale(x, shift), fraction)


@inline
def phase(x: int, gain: Ints) -> int:
    """Return the phase of an angle, given its PhaseGain."""
    return wrap(x * gain[0] + part(x, gain[1]))


@inline
def arctangent(y: int, x: int) -> int:
    """Return the angle of the point (x, y) in radians, with ANGLE_BITS fraction bits."""
    small, large = min(abs(x), abs(y)), max(abs(x), abs(y))
    tangent = min((small << 16) // large, 0xFFFF) if large else 0
    series = 0
    for coefficient in ARCTANGENT:
        series = coefficient + part(part(series, tangent), tangent)
    angle = part(series, tangent)
    angle = QUARTER_TURN - angle if abs(y) > abs(x) else angle
    angle = 2 * QUARTER_TURN - angle if x < 0 else angle
    return -angle if y < 0 else angle
