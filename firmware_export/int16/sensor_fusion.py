"""The integer stages that combine and clean raw readings: sums, atan2, and the larger filters.

`stages` lists them with the other kinds, and `templates/path.c.jinja` has their arithmetic in C.
"""

import math
from typing import Any, Self

from edgeevo.core.arrays import Indices, Ints
from edgeevo.core.jit.decorators import inline
from edgeevo.core.model import signal_stages as floats
from edgeevo.core.model.signal_formulas import INTERRUPTED
from edgeevo.firmware_export.int16.arithmetic import (
    ANGLE_BITS,
    MAX_COUNTS,
    PhaseGain,
    arctangent,
    bits_to_hold,
    clamp,
    fixed_limit,
    multiply,
    part,
    phase,
    phase_gain,
    rescale,
    split_gain,
    split_share,
    usable_shift,
    wrap,
)
from edgeevo.firmware_export.int16.stage import (
    HEADROOM,
    PATH_HEADROOM,
    RESOLUTION,
    Bits,
    CScope,
    FixedStage,
    SignalRanges,
)

_Gain = tuple[int, int]  # from `split_gain`
_LOW_PASS, _HIGH_PASS, _BAND_PASS, _NOTCH = range(4)
_RESPONSES = "low-pass", "high-pass", "band-pass", "notch"


class FixedSum(FixedStage, frozen=True):
    """Adds two signals, each times a gain and a sign of -1, 0 or 1, to `constant`."""

    source: int
    other: int
    weights: tuple[_Gain, _Gain]
    signs: tuple[int, int]
    constant: int
    limit: int

    @staticmethod
    def require(stage: floats.SumStage, signal: int, ranges: SignalRanges) -> None:
        for source, weight in zip(stage.sources, (stage.weight, stage.other_weight), strict=True):
            if weight:
                ranges.resolve(source, ranges.finest[signal] / abs(weight))
                ranges.unbounded[source] |= ranges.unbounded[signal]
            ranges.hold(source, ranges.size(source))

    @staticmethod
    def choose_bits(stage: Any, signal: int, ranges: SignalRanges, bits: list[int]) -> int:
        terms = (
            stage.weight * ranges.size(stage.source),
            stage.other_weight * ranges.size(stage.other),
        )
        size = max(ranges.size(signal), *map(abs, terms), abs(stage.offset))
        most = bits_to_hold(PATH_HEADROOM * (size or 1))
        if ranges.unbounded[signal] and ranges.finest[signal] < math.inf:  # it gets no bit to spare
            return min(most, math.ceil(math.log2(RESOLUTION / ranges.finest[signal])))
        return most

    @classmethod
    def quantise(cls, stage: floats.SumStage, bits: Bits) -> Self:
        a, b = stage.weight, stage.other_weight
        weights = (
            split_gain(math.ldexp(abs(a), bits.own - bits.signals[stage.source])),
            split_gain(math.ldexp(abs(b), bits.own - bits.signals[stage.other])),
        )
        signs = (a > 0) - (a < 0), (b > 0) - (b < 0)
        constant = round(math.ldexp(stage.offset, bits.own))
        limit = fixed_limit(stage.limit, bits.own)
        return cls(stage.source, stage.other, weights, signs, constant, limit)

    @staticmethod
    @inline
    def step(stage: Any, signals: Ints, state: Indices, safe: Ints) -> int:
        a = stage.signs[0] * _times(signals[stage.source], stage.weights[0])
        b = stage.signs[1] * _times(signals[stage.other], stage.weights[1])
        return clamp(stage.constant + a + b, -stage.limit, stage.limit)

    def c_expression(self, c: CScope) -> str:
        text, sources = str(self.constant), (self.source, self.other)
        for source, weight, sign in zip(sources, self.weights, self.signs, strict=True):
            if sign:
                text += f" {'+' if sign > 0 else '-'} {c.multiply(c.signal(source), *weight)}"
        return c.call("clamp", text, -self.limit, self.limit)


class FixedArctangent(FixedStage, frozen=True):
    """Takes the angle of a point, whose coordinates each `drops` some bits to share a scale."""

    source: int
    across: int
    drops: tuple[int, int]

    @staticmethod
    def require(stage: floats.ArctangentStage, signal: int, ranges: SignalRanges) -> None:
        radius = max(ranges.largest[source] for source in stage.sources) / HEADROOM
        for source in stage.sources:
            ranges.resolve(source, radius / 64 or math.inf)
            ranges.hold(source, HEADROOM * radius)

    @staticmethod
    def choose_bits(stage: Any, signal: int, ranges: SignalRanges, bits: list[int]) -> int:
        return ANGLE_BITS

    @classmethod
    def quantise(cls, stage: floats.ArctangentStage, bits: Bits) -> Self:
        # With one bit less than either has, the size of any int32 can be doubled without a sign.
        shared = min(bits.signals[source] for source in stage.sources) - 1
        a, b = (-usable_shift(shared - bits.signals[source]) for source in stage.sources)
        return cls(stage.source, stage.across, (a, b))

    @staticmethod
    @inline
    def step(stage: Any, signals: Ints, state: Indices, safe: Ints) -> int:
        y, x = signals[stage.source], signals[stage.across]
        return arctangent(y >> stage.drops[0], x >> stage.drops[1])

    def c_expression(self, c: CScope) -> str:
        y, x = c.signal(self.source), c.signal(self.across)
        return c.call("arctangent", f"{y} >> {self.drops[0]}", f"{x} >> {self.drops[1]}")


class FixedBiquad(FixedStage, frozen=True):
    """A state-variable filter with trapezoidal integrators, after a `shift` to its scale.

    It has the float32 stage's transfer function. In a direct form, what is rounded off would be
    amplified by the square of the steps in a period. It uses two numbers of its state.
    """

    source: int
    shift: int
    response: int
    gains: tuple[_Gain, _Gain, _Gain, _Gain]

    @staticmethod
    def require(stage: floats.BiquadStage, signal: int, ranges: SignalRanges) -> None:
        FixedStage.require(stage, signal, ranges)
        ranges.hold(stage.source, ranges.size(stage.source))

    @staticmethod
    def choose_bits(stage: Any, signal: int, ranges: SignalRanges, bits: list[int]) -> int:
        # The integrators hold more than the signal at a sharp resonance, and near half the rate.
        size = max(ranges.size(signal), ranges.size(stage.source)) or 1
        return bits_to_hold(PATH_HEADROOM * size * max(1, (1 + stage.tangent) / stage.damping / 16))

    @classmethod
    def quantise(cls, stage: floats.BiquadStage, bits: Bits) -> Self:
        g, k = stage.tangent, 2 * stage.damping
        first = 1 + g * (g + k)
        leak, once, twice = (split_gain(x / first) for x in (g * (g + k), g, g * g))
        shift = usable_shift(bits.own - bits.signals[stage.source])
        response = _RESPONSES.index(stage.response)
        return cls(stage.source, shift, response, (leak, once, twice, split_gain(k)))

    @staticmethod
    @inline
    def step(stage: Any, signals: Ints, state: Indices, safe: Ints) -> int:
        x, gains, at = rescale(signals[stage.source], stage.shift), stage.gains, stage.offset
        if state[0] < INTERRUPTED:
            state[at], state[at + 1] = 0, x
        speed, level = int(state[at]), int(state[at + 1])
        band = _held(speed - _times(speed, gains[0]) + _times(x - level, gains[1]))
        low = _held(level + _times(speed, gains[1]) + _times(x - level, gains[2]))
        state[at], state[at + 1] = _held(2 * band - speed), _held(2 * low - level)
        if stage.response == _LOW_PASS:
            return low
        passed = _times(band, gains[3])
        if stage.response == _BAND_PASS:
            return passed
        return _held(x - passed - (low if stage.response == _HIGH_PASS else 0))

    def c_expression(self, c: CScope) -> str:
        x = c.call("rescale", c.signal(self.source), self.shift)
        gains = (f"{shift}, {fraction}u" for shift, fraction in self.gains)
        return c.call("biquad", "progress", c.state, x, self.response, *gains)


class FixedComplementary(FixedStage, frozen=True):
    """Adds `speed` times a `gain`, then follows its source as a FixedLowPass does."""

    source: int
    speed: int
    gain: _Gain
    shift: int
    fraction: int
    drop: int

    @staticmethod
    def require(stage: floats.ComplementaryStage, signal: int, ranges: SignalRanges) -> None:
        if stage.turn:
            ranges.resolve_position(stage.source, min(ranges.finest[signal], stage.turn / 16))
        else:
            ranges.resolve(stage.source, ranges.finest[signal])
            ranges.hold(stage.source, ranges.size(signal))
            ranges.unbounded[stage.source] |= ranges.unbounded[signal]
        # What the speed has rounded off adds up for a time constant.
        ranges.resolve(stage.speed, ranges.finest[signal] * stage.share / stage.gain)
        ranges.hold(stage.speed, ranges.size(stage.speed))

    @staticmethod
    def choose_bits(stage: Any, signal: int, ranges: SignalRanges, bits: list[int]) -> int:
        if stage.turn:
            return bits_to_hold(max(stage.turn, ranges.widest[signal]))
        size = max(ranges.size(signal), ranges.size(stage.source))
        return bits_to_hold(PATH_HEADROOM * (size or 1))

    @classmethod
    def quantise(cls, stage: floats.ComplementaryStage, bits: Bits) -> FixedStage:
        fraction, drop = split_share(stage.share)
        source_bits, speed_bits = bits.signals[stage.source], bits.signals[stage.speed]
        if stage.turn:
            return FixedAngleComplementary(
                stage.source,
                stage.speed,
                split_gain(math.ldexp(stage.gain / stage.turn, 29 - speed_bits)),
                phase_gain(stage.turn, source_bits),
                fraction,
                drop,
                split_gain(math.ldexp(stage.turn, bits.own - 32)),
            )
        gain = split_gain(math.ldexp(stage.gain, bits.own - speed_bits))
        shift = usable_shift(bits.own - source_bits)
        return cls(stage.source, stage.speed, gain, shift, fraction, drop)

    @staticmethod
    @inline
    def step(stage: Any, signals: Ints, state: Indices, safe: Ints) -> int:
        x = rescale(signals[stage.source], stage.shift)
        if state[0] >= INTERRUPTED:
            predicted = _held(state[stage.offset] + _times(signals[stage.speed], stage.gain))
            x = predicted + (part(x - predicted, stage.fraction) >> stage.drop)
        state[stage.offset] = x
        return x

    def c_expression(self, c: CScope) -> str:
        moved = c.multiply(c.signal(self.speed), *self.gain)
        x = c.call("rescale", c.signal(self.source), self.shift)
        return c.call("fuse", "progress", c.state, x, moved, f"{self.fraction}u", self.drop)


class FixedAngleComplementary(FixedStage, frozen=True):
    """A complementary filter of phases. The gain `back` takes the result to the angle's unit.

    `gain` gives an eighth of the phase that a step moves, since a product saturates at MAX_COUNTS.
    """

    source: int
    speed: int
    gain: _Gain
    turn: PhaseGain
    fraction: int
    drop: int
    back: _Gain

    @staticmethod
    @inline
    def step(stage: Any, signals: Ints, state: Indices, safe: Ints) -> int:
        x = phase(signals[stage.source], stage.turn)
        if state[0] >= INTERRUPTED:
            predicted = state[stage.offset] + 8 * _times(signals[stage.speed], stage.gain)
            x = wrap(predicted + (part(wrap(x - predicted), stage.fraction) >> stage.drop))
        state[stage.offset] = x
        return _times(x, stage.back)

    def c_expression(self, c: CScope) -> str:
        x, moved = c.phase(self.source, self.turn), c.multiply(c.signal(self.speed), *self.gain)
        share = f"{self.fraction}u", self.drop
        return c.multiply(c.call("fuse_angle", "progress", c.state, x, moved, *share), *self.back)


@inline
def _times(x: int, gain: Ints) -> int:
    return multiply(x, gain[0], gain[1])


@inline
def _held(x: int) -> int:
    return clamp(x, -MAX_COUNTS, MAX_COUNTS)
