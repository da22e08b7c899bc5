"""The formulas of the signal path's stages, defined once for numba, C and ONNX.

They keep to the language that `activations` describes. `progress` is the first number of a path's
state: 0 at reset, 2 after a step, and 1 after a fault that came later than a step.
"""

from edgeevo.core.jit.decorators import inline
from edgeevo.core.jit.simd import Vector, clamp, truncate, where
from edgeevo.core.limits import LARGEST
from edgeevo.core.model.activations import sin

INTERRUPTED, RUNNING = 1.0, 2.0


@inline
def nearest(x: Vector) -> Vector:
    """Round to the nearest whole number."""
    x = clamp(x, -1e9, 1e9)
    return truncate(x + where(x < 0.0, -0.5, 0.5))


@inline
def shortest(change: Vector, turn: float, per_turn: float) -> Vector:
    """Wrap a change of angle to within half a turn of zero."""
    return change - turn * nearest(change * per_turn)


@inline
def recall(progress: Vector, kept: Vector, at_first: Vector) -> Vector:
    """Return a value from the state, or `at_first` if no step has filled the state yet."""
    return where(progress < INTERRUPTED, at_first, kept)


@inline
def within(x: Vector, limit: float) -> Vector:
    """Clamp `x` to within `limit` of zero."""
    return clamp(x, 0.0 - limit, limit)


@inline
def slew(wanted: Vector, last: Vector, most: float) -> Vector:
    """Clamp a command to within `most` of the last one."""
    return clamp(wanted, last - most, last + most)


@inline
def wave(angle: Vector, per_turn: float, lead: float) -> Vector:
    """Return the sine of an angle, with a phase lead of `lead` turns."""
    turns = angle * per_turn
    return sin(6.2831855 * (turns - nearest(turns) + lead))


@inline
def rate(progress: Vector, change: Vector, gain: float) -> Vector:
    """Scale a change. It is zero unless the last step had a reading, or it would be a spike."""
    return where(progress < RUNNING, 0.0, clamp(change * gain, -LARGEST, LARGEST))


@inline
def rate_of_change(
    progress: Vector, before: Vector, x: Vector, gain: float, turn: float, per_turn: float
) -> Vector:
    """Return the rate of a signal, which is an angle if it has a `turn`."""
    return rate(progress, shortest(x - before, turn, per_turn) if turn else x - before, gain)


@inline
def low_pass(progress: Vector, before: Vector, x: Vector, share: float) -> Vector:
    """Return the next output of a first-order filter."""
    # The tiny terms round away what would decay into denormals, which slow some CPUs a hundredfold.
    return recall(progress, before + share * (x - before) + 1e-20 - 1e-20, x)


@inline
def difference(a: Vector, b: Vector, limit: float, turn: float, per_turn: float) -> Vector:
    """Return `a - b` within `limit`. They are angles if there is a `turn`."""
    return within(shortest(a - b, turn, per_turn) if turn else a - b, limit)


@inline
def integral(progress: Vector, before: Vector, x: Vector, gain: float, limit: float) -> Vector:
    """Add to a sum. The sum itself is clamped, so it leaves the limit when `x` changes sign."""
    return within(where(progress < INTERRUPTED, 0.0, before) + x * gain, limit)


@inline
def weighted_sum(
    a: Vector, b: Vector, weight: float, other_weight: float, offset: float, limit: float
) -> Vector:
    """Return a weighted sum of two signals and a constant, within `limit`."""
    return within(weight * a + other_weight * b + offset, limit)


@inline
def arctangent(y: Vector, x: Vector) -> Vector:
    """Return the angle of the point (x, y) in radians, within 1e-6. That of the origin is 0."""
    rise = where(y < 0.0, 0.0 - y, y)
    run = where(x < 0.0, 0.0 - x, x) + 1e-30
    # The tangent of the angle from the diagonal. Unlike y / x, it is never denormal.
    t = (rise - run) / (rise + run)
    z = t * t
    tail = 0.0961561 + z * (-0.055531207 + z * (0.021587044 + z * -0.003975221))
    series = 0.9999993 + z * (-0.3332971 + z * (0.19944721 + z * (-0.13898796 + z * tail)))
    angle = 0.7853981 + t * series
    angle = where(x < 0.0, 3.1415927 - angle, angle)
    return where(y < 0.0, 0.0 - angle, angle)


@inline
def biquad(
    progress: Vector,
    x1: Vector,
    x2: Vector,
    y1: Vector,
    y2: Vector,
    x: Vector,
    dc_gain: float,
    slope_gain: float,
    curvature_gain: float,
    stiffness: float,
    friction: float,
) -> Vector:
    """Return the next output of a second-order filter, which starts in its steady state."""
    # This is direct form I, written in differences. The usual coefficients nearly cancel at low
    # frequencies, so in float32 they would change the gain at rest.
    slope = x1 - x2
    speed = y1 - y2
    drive = curvature_gain * (x - x1 - slope) + slope_gain * slope + stiffness * (dc_gain * x1 - y1)
    y = y1 + (speed + (drive - friction * speed)) + 1e-20 - 1e-20
    return within(recall(progress, y, dc_gain * x), LARGEST)


@inline
def complementary(
    progress: Vector,
    before: Vector,
    x: Vector,
    speed: Vector,
    gain: float,
    share: float,
    turn: float,
    per_turn: float,
) -> Vector:
    """Advance an estimate by its measured speed, and move it `share` of the way to `x`."""
    predicted = within(recall(progress, before + gain * speed, x), LARGEST)
    corrected = predicted + share * shortest(x - predicted, turn, per_turn) + 1e-20 - 1e-20
    return within(shortest(corrected, turn, per_turn), LARGEST)


@inline
def anti_windup_integral(
    progress: Vector,
    before: Vector,
    x: Vector,
    command: Vector,
    gain: float,
    limit: float,
    low: float,
    high: float,
) -> Vector:
    """Add to a sum, but never so as to push a command further past the limit that it is at."""
    x = clamp(x, where(command > low, -LARGEST, 0.0), where(command < high, LARGEST, 0.0))
    return integral(progress, before, x, gain, limit)
