"""The functions and classes that a MicroPython export copies, with their comments.

The integer ones compute what the host does in the package `int16`, and allocate nothing in a
step. On a 32-bit board, that sets two rules:

- Every value stays from -2^30 to 2^30 - 1, the integers that MicroPython holds without an object.
- A function's variables and pending operands number at most 11, or its frame goes on the heap.

A stage's class is named after its FixedStage, and is made from that one's fields, less its sources.
Its `step` takes the path's progress and then the sources.
"""

from array import array

from edgeevo.firmware_export.int16 import arithmetic

FOR_FLOATS = "_push", "_cell"
"""A float export takes these from here, and every other function from the formulas."""

_MAX_COUNTS = arithmetic.MAX_COUNTS
_QUARTER_TURN = arithmetic.QUARTER_TURN
_ARCTANGENT = arithmetic.ARCTANGENT
_SINE_SHIFT = arithmetic.SINE_SHIFT
_SINE: tuple[int, ...] = tuple(arithmetic.SINE.tolist())


def _push(progress: float, state: list[float], first: int, length: int, x: float) -> None:
    """Push x into a delay line, newest first. The first value fills the line."""
    for index in range(first + length - 1, first, -1):
        state[index] = state[index - 1] if progress else x
    state[first] = x


def _cell(x: float, origin: float, gain: float, cells: int) -> int:
    """Return the cell along an axis. The array rounds as float32 does, which decides an edge."""
    position = array("f", (x - origin,))
    position[0] *= gain
    return int(min(max(position[0], 0), cells - 1))


def _clamp(x: int, low: int, high: int) -> int:
    return low if x < low else high if x > high else x


def _slew(wanted: int, last: int, most: int) -> int:
    """Clamp a command to within `most` of the last one."""
    return _clamp(wanted, last - most, last + most)


def _to_fixed(x: float, bits: int) -> int:
    """Convert a finite float to `bits` fraction bits, with saturation and rounding to odd."""
    size = abs(x) * 2**bits
    whole = int(size) if size < 2**31 else 2**31 - 1
    if whole != size or (x and not whole):
        whole |= 1
    return -whole if x < 0 else whole


def _interpolate(points: tuple[int, ...], position: int, shift: int) -> int:
    """Interpolate linearly between points that are `1 << shift` apart."""
    before = points[position >> shift]
    rise = points[(position >> shift) + 1] - before
    return before + (rise * (position & (1 << shift) - 1) >> shift)


def _curve(x: int, points: tuple[int, ...], shift: int) -> int:
    """Look up an activation whose points span the range of int16."""
    return _interpolate(points, _clamp(x, -32767, 32767) + 32768, shift)


def _count_edges(x: int, edges: tuple[int, ...]) -> int:
    """Count the sorted edges that are at most x."""
    low = 0
    high = len(edges)
    while low < high:
        middle = (low + high) >> 1
        if edges[middle] <= x:
            low = middle + 1
        else:
            high = middle
    return low


def _part(x: int, fraction: int, minus: int = 0) -> int:
    """Return `(x - minus) * fraction >> 16`, in pieces that stay small integers."""
    low = (x & 0xFFFF) - (minus & 0xFFFF)
    low = (low >> 8) * fraction + ((low & 0xFF) * fraction >> 8)
    return ((x >> 16) - (minus >> 16)) * fraction + (low >> 8)


def _rescale(x: int, shift: int) -> int:
    """Return `x * 2**shift`, saturated so that two results can be added."""
    if shift < 0:
        x >>= -shift
        shift = 0
    widest = _MAX_COUNTS >> shift
    return (-widest if x < -widest else widest if x > widest else x) << shift


def _times(x: int, gain: tuple[int, int]) -> int:
    """Multiply by a gain, which is a shift and a fraction of 2**16."""
    return _part(_rescale(x, gain[0]), gain[1])


def _add(a: int, b: int, c: int) -> int:
    """Return `a + b + c`, saturated as `_rescale` is, with no large integer on the way."""
    fours = _clamp((a >> 2) + (b >> 2) + (c >> 2), -0x9000000, 0x9000000)
    return _clamp(4 * fours + (a & 3) + (b & 3) + (c & 3), -_MAX_COUNTS, _MAX_COUNTS)


def _rescale_wrapped(high: int, low: int, shift: int) -> int:
    """Rescale `256 * high + low`, taken modulo 2**32 as an int32."""
    high = (high + (low >> 8) + 0x800000 & 0xFFFFFF) - 0x800000
    low &= 0xFF
    if shift < 0:
        return _rescale(high << 7 | low >> 1, shift + 1)
    return _rescale(_clamp(high, -0x400000, 0x3FFFFF) << 8 | low, shift)


class _Phase:
    """An angle as an integer that goes round once in 2**32: its `high` 24 bits and `low` 8."""

    def __init__(self, turn: tuple[int, int] | None) -> None:
        whole, fraction = turn or (1, 0)
        self.gain = []
        for shift in 0, 12, 24, 36:
            digit = (whole << 16 | fraction) >> shift & 0xFFF
            # What is computed from a large integer may stay on the heap, but not what is parsed.
            self.gain.append(int(str(digit)))
        self.high = self.low = 0

    def set(self, x: int) -> None:
        """Take bits 16 to 47 of `x * gain`, by long multiplication with digits of 12 bits."""
        gain = self.gain
        x0 = x & 0xFFF
        x1 = x >> 12 & 0xFFF
        x >>= 24
        column = (x0 * gain[0] >> 12) + x0 * gain[1] + x1 * gain[0]
        self.low = column >> 4 & 0xFF
        column = (column >> 12) + x0 * gain[2] + x1 * gain[1] + x * gain[0]
        top = (column >> 12) + x0 * gain[3] + x1 * gain[2] + x * gain[1]
        self.high = (top & 0xFFF) << 12 | column & 0xFFF


class _Clip:
    """Clamps a signal."""

    def __init__(self, low: int, high: int) -> None:
        self.low, self.high = low, high

    def step(self, progress: int, x: int) -> int:
        return _clamp(x, self.low, self.high)


class _Sine:
    """Gives the sine of an angle, times 2**14. `lead` is a phase, and a multiple of 256."""

    def __init__(self, turn: tuple[int, int], lead: int) -> None:
        self.phase, self.lead = _Phase(turn), int(str(lead >> 8))  # small, as in _Phase

    def step(self, progress: int, x: int) -> int:
        self.phase.set(x)
        return _interpolate(_SINE, (self.phase.high + self.lead) >> 8 & 0xFFFF, _SINE_SHIFT)


class _Rate:
    """Scales a change, modulo 2**32. It is zero unless the last step had a reading."""

    def __init__(self, turn: tuple[int, int] | None, shift: int, fraction: int) -> None:
        self.phase, self.shift, self.fraction = _Phase(turn), shift, fraction

    def step(self, progress: int, x: int) -> int:
        phase = self.phase
        high = phase.high
        low = phase.low
        phase.set(x)
        if progress < 2:
            return 0
        x = _rescale_wrapped(phase.high - high, phase.low - low, self.shift)
        return _part(x, self.fraction)


class _LowPass:
    """A first-order filter, which starts at the first value of its signal."""

    def __init__(self, shift: int, fraction: int, drop: int) -> None:
        self.shift, self.fraction, self.drop, self.value = shift, fraction, drop, 0

    def step(self, progress: int, x: int) -> int:
        x = _rescale(x, self.shift)
        if progress:
            x = self.value + (_part(x, self.fraction, self.value) >> self.drop)
        self.value = x
        return x


class _Delay:
    """Gives a signal as it was `steps` ago. The first value fills the line."""

    def __init__(self, steps: int) -> None:
        self.line, self.oldest = [0] * steps, 0

    def step(self, progress: int, x: int) -> int:
        line = self.line
        if not progress:
            for index in range(len(line)):
                line[index] = x
        delayed = line[self.oldest]
        line[self.oldest] = x
        self.oldest = (self.oldest + 1) % len(line)
        return delayed


class _LastAction:
    """Brings one number of the last action to the scale of a signal."""

    def __init__(self, shift: int) -> None:
        self.shift = shift

    def step(self, progress: int, x: int) -> int:
        return _rescale(x, self.shift)


class _Difference:
    """Subtracts two signals, each of which `drops` some bits, within `limit`."""

    def __init__(self, drops: tuple[int, int], limit: int) -> None:
        self.drops, self.limit = drops, limit

    def step(self, progress: int, a: int, b: int) -> int:
        x = _add(a >> self.drops[0], ~b >> self.drops[1], 1)  # -b may be too large, but not ~b
        return _clamp(x, -self.limit, self.limit)


class _AngleDifference:
    """Subtracts two angles the short way round, within `limit`."""

    def __init__(self, turns: list[tuple[int, int]], shift: int, fraction: int, limit: int) -> None:
        self.a, self.b = _Phase(turns[0]), _Phase(turns[1])
        self.shift, self.fraction, self.limit = shift, fraction, limit

    def step(self, progress: int, a: int, b: int) -> int:
        self.a.set(a)
        self.b.set(b)
        x = _rescale_wrapped(self.a.high - self.b.high, self.a.low - self.b.low, self.shift)
        return _clamp(_part(x, self.fraction), -self.limit, self.limit)


class _Integral:
    """Sums a signal times a gain, within `limit`."""

    def __init__(self, shift: int, fraction: int, limit: int) -> None:
        self.shift, self.fraction, self.limit, self.value = shift, fraction, limit, 0

    def step(self, progress: int, x: int) -> int:
        x = _part(_rescale(x, self.shift), self.fraction) + (self.value if progress else 0)
        self.value = _clamp(x, -self.limit, self.limit)
        return self.value


class _AntiWindup:
    """An integral that does not rise while `command` is at `high`, nor fall while at `low`."""

    def __init__(self, shift: int, fraction: int, limit: int, low: int, high: int) -> None:
        self.integral, self.low, self.high = _Integral(shift, fraction, limit), low, high

    def step(self, progress: int, x: int, command: int) -> int:
        saturated = command <= self.low if x < 0 else command >= self.high
        return self.integral.step(progress, 0 if saturated else x)


class _Sum:
    """Adds two signals, each times a gain and a sign, to `constant`, within `limit`."""

    def __init__(
        self, weights: list[tuple[int, int]], signs: tuple[int, int], constant: int, limit: int
    ) -> None:
        self.weights, self.signs, self.constant, self.limit = weights, signs, constant, limit

    def step(self, progress: int, a: int, b: int) -> int:
        a = self.signs[0] * _times(a, self.weights[0])
        b = self.signs[1] * _times(b, self.weights[1])
        return _clamp(_add(a, b, self.constant), -self.limit, self.limit)


def _ratio(small: int, large: int) -> int:
    """Return `(small << 16) // large`, up to 65535, by long division."""
    quotient = 0
    for _ in range(16 if large else 0):
        small -= large - small
        quotient = 2 * quotient + (small >= 0)
        if small < 0:
            small += large
    return quotient


def _first_octant(tangent: int) -> int:
    """Return the arctangent of `tangent / 2**16`, from its series."""
    series = 0
    for index in range(len(_ARCTANGENT)):
        series = _ARCTANGENT[index] + _part(_part(series, tangent), tangent)
    return _part(series, tangent)


class _Arctangent:
    """Gives the angle of the point (x, y), whose coordinates each `drops` some bits."""

    def __init__(self, drops: tuple[int, int]) -> None:
        self.drops = drops

    def step(self, progress: int, y: int, x: int) -> int:
        y >>= self.drops[0]
        x >>= self.drops[1]
        if abs(y) > abs(x):
            angle = _QUARTER_TURN - _first_octant(_ratio(abs(x), abs(y)))
        else:
            angle = _first_octant(_ratio(abs(y), abs(x)))
        angle = 2 * _QUARTER_TURN - angle if x < 0 else angle
        return -angle if y < 0 else angle


class _Biquad:
    """A state-variable filter. `response` counts low-pass, high-pass, band-pass and notch."""

    def __init__(self, shift: int, response: int, gains: list[tuple[int, int]]) -> None:
        self.shift, self.response = shift, response
        self.leak, self.once, self.twice, self.damping = gains
        self.speed = self.level = self.band = self.low = 0

    def step(self, progress: int, x: int) -> int:
        x = _rescale(x, self.shift)
        if not progress:
            self.speed = 0
            self.level = x
        self.advance(x)
        if self.response == 0:
            return self.low
        passed = _times(self.band, self.damping)
        if self.response == 2:
            return passed
        return _add(x, -passed, -self.low if self.response == 1 else 0)

    def advance(self, x: int) -> None:
        pull = self.pull(x, self.once)
        self.band = _add(self.speed, -_times(self.speed, self.leak), pull)
        pull = self.pull(x, self.twice)
        self.low = _add(self.level, _times(self.speed, self.once), pull)
        self.speed = _add(self.band, self.band, -self.speed)
        self.level = _add(self.low, self.low, -self.level)

    def pull(self, x: int, gain: tuple[int, int]) -> int:
        """Return `x - level` times a gain."""
        x = _rescale_wrapped((x >> 8) - (self.level >> 8), (x & 255) - (self.level & 255), gain[0])
        return _part(x, gain[1])


class _Complementary:
    """Adds `speed` times a gain to its value, which then follows x as a low-pass filter does."""

    def __init__(self, gain: tuple[int, int], shift: int, fraction: int, drop: int) -> None:
        self.gain, self.filter = gain, _LowPass(shift, fraction, drop)

    def step(self, progress: int, x: int, speed: int) -> int:
        self.filter.value = _add(self.filter.value, _times(speed, self.gain), 0)
        return self.filter.step(progress, x)


class _AngleComplementary:
    """A complementary filter of phases. The gain `back` takes the result to the angle's unit."""

    def __init__(
        self,
        gain: tuple[int, int],
        turn: tuple[int, int],
        fraction: int,
        drop: int,
        back: tuple[int, int],
    ) -> None:
        self.gain, self.fraction, self.drop, self.back = gain, fraction, drop, back
        self.seen, self.high, self.low = _Phase(turn), 0, 0

    def step(self, progress: int, x: int, speed: int) -> int:
        self.seen.set(x)
        if progress:
            speed = _times(speed, self.gain)  # an eighth of the phase that this step moves
            self.move(speed >> 5, (speed & 31) << 3)
            self.correct(self.seen.high - self.high, self.seen.low - self.low)
        else:
            self.high = self.seen.high
            self.low = self.seen.low
        return _part(_rescale_wrapped(self.high, self.low, self.back[0]), self.back[1])

    def move(self, high: int, low: int) -> None:
        low += self.low
        self.high = self.high + high + (low >> 8) & 0xFFFFFF
        self.low = low & 0xFF

    def correct(self, high: int, low: int) -> None:
        """Move by the filter's share of the error `256 * high + low`, the short way round."""
        high = (high + (low >> 8) + 0x800000 & 0xFFFFFF) - 0x800000
        low = (high & 0xFF) * self.fraction + ((low & 0xFF) * self.fraction >> 8)
        low = (high >> 8 & 0xFF) * self.fraction + (low >> 8)
        high = (high >> 16) * self.fraction
        low += (high & (1 << self.drop) - 1) << 8
        self.move(high >> self.drop, low >> self.drop)
