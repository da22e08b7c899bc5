"""The stages of the signal path in 32-bit integers, with one class for each kind.

Nothing here is narrowed to 16 bits, where counts would overflow, rates cancel and filters stall.
Each class says how its signal is scaled, and gives its arithmetic for the host and for C. To add
a kind, write its class and list it in FIXED_KINDS.
"""

import math
from typing import Any, Self

from edgeevo.core.arrays import Indices, Ints
from edgeevo.core.errors import InputError
from edgeevo.core.jit.decorators import inline
from edgeevo.core.model import signal_stages as floats
from edgeevo.core.model.signal_formulas import INTERRUPTED, RUNNING
from edgeevo.firmware_export.int16.arithmetic import (
    SINE,
    SINE_BITS,
    SINE_SHIFT,
    PhaseGain,
    bits_to_hold,
    clamp,
    fixed_limit,
    interpolate,
    multiply,
    part,
    phase,
    phase_gain,
    rescale,
    split_gain,
    split_share,
    to_fixed,
    usable_shift,
    wrap,
)
from edgeevo.firmware_export.int16.sensor_fusion import (
    FixedArctangent,
    FixedBiquad,
    FixedComplementary,
    FixedSum,
)
from edgeevo.firmware_export.int16.stage import (
    HEADROOM,
    PATH_HEADROOM,
    Bits,
    CScope,
    FixedStage,
    SignalRanges,
)

_SUM_ROOM = 4  # in limits: one step may take a sum from one to the other, and saturates at half


class FixedClip(FixedStage, frozen=True):
    """Clamps its source, at the source's own scale."""

    source: int
    low: int
    high: int

    @staticmethod
    def choose_bits(stage: Any, signal: int, ranges: SignalRanges, bits: list[int]) -> int:
        return bits[stage.sources[0]]  # type: ignore[no-any-return]

    @classmethod
    def quantise(cls, stage: floats.ClipStage, bits: Bits) -> Self:
        return cls(stage.source, *to_fixed([stage.low, stage.high], bits.own).tolist())

    @staticmethod
    @inline
    def step(stage: Any, signals: Ints, state: Indices, safe: Ints) -> int:
        return clamp(signals[stage.source], stage.low, stage.high)

    def c_expression(self, c: CScope) -> str:
        return c.call("clamp", c.signal(self.source), self.low, self.high)


class FixedSine(FixedStage, frozen=True):
    """Looks up the sine of a phase in a table."""

    source: int
    turn: PhaseGain
    lead: int  # a phase

    @staticmethod
    def require(stage: floats.SineStage, signal: int, ranges: SignalRanges) -> None:
        ranges.resolve_position(stage.source, stage.turn / 16)

    @staticmethod
    def choose_bits(stage: Any, signal: int, ranges: SignalRanges, bits: list[int]) -> int:
        return SINE_BITS

    @classmethod
    def quantise(cls, stage: floats.SineStage, bits: Bits) -> Self:
        # Half of what the shift to 16 bits drops makes it round to the nearest.
        lead = round(stage.lead * 2**32) + 2**15
        return cls(stage.source, phase_gain(stage.turn, bits.signals[stage.source]), lead)

    @staticmethod
    @inline
    def step(stage: Any, signals: Ints, state: Indices, safe: Ints) -> int:
        position = (phase(signals[stage.source], stage.turn) + stage.lead) >> 16 & 0xFFFF
        return interpolate(SINE, position, SINE_SHIFT)

    def c_expression(self, c: CScope) -> str:
        return c.call("wave", f"{c.phase(self.source, self.turn)} + {self.lead}u")


class FixedRate(FixedStage, frozen=True):
    """Takes a change modulo 2^32, so that a counter may roll over, and multiplies it by a gain."""

    source: int
    turn: PhaseGain | None
    shift: int
    fraction: int

    @staticmethod
    def require(stage: floats.RateStage, signal: int, ranges: SignalRanges) -> None:
        ranges.resolve_position(stage.source, ranges.finest[signal] / stage.gain)

    @classmethod
    def quantise(cls, stage: floats.RateStage, bits: Bits) -> Self:
        source_bits = bits.signals[stage.source]
        count = stage.turn / 2**32 if stage.turn else 2.0**-source_bits
        turn = phase_gain(stage.turn, source_bits) if stage.turn else None
        return cls(stage.source, turn, *split_gain(math.ldexp(stage.gain * count, bits.own)))

    @staticmethod
    @inline
    def step(stage: Any, signals: Ints, state: Indices, safe: Ints) -> int:
        now = phase(signals[stage.source], stage.turn)
        change, state[stage.offset] = wrap(now - state[stage.offset]), now
        return 0 if state[0] < RUNNING else multiply(change, stage.shift, stage.fraction)

    def c_expression(self, c: CScope) -> str:
        now = c.phase(self.source, self.turn) if self.turn else f"(uint32_t){c.signal(self.source)}"
        return c.multiply(c.call("change", "progress", c.state, now), self.shift, self.fraction)


class FixedLowPass(FixedStage, frozen=True):
    """Filters its source, after a `shift` to its scale. Its share is `fraction >> 16 + drop`."""

    source: int
    shift: int
    fraction: int
    drop: int

    @staticmethod
    def choose_bits(stage: Any, signal: int, ranges: SignalRanges, bits: list[int]) -> int:
        size = max(ranges.size(signal), ranges.size(stage.source))
        return bits_to_hold(PATH_HEADROOM * (size or 1))

    @classmethod
    def quantise(cls, stage: floats.LowPassStage, bits: Bits) -> Self:
        shift = usable_shift(bits.own - bits.signals[stage.source])
        return cls(stage.source, shift, *split_share(stage.share))

    @staticmethod
    @inline
    def step(stage: Any, signals: Ints, state: Indices, safe: Ints) -> int:
        x, before = rescale(signals[stage.source], stage.shift), state[stage.offset]
        if state[0] >= INTERRUPTED:
            x = before + (part(x - before, stage.fraction) >> stage.drop)
        state[stage.offset] = x
        return x

    def c_expression(self, c: CScope) -> str:
        x = c.call("rescale", c.signal(self.source), self.shift)
        return c.call("low_pass", "progress", c.state, x, f"{self.fraction}u", self.drop)


class FixedDelay(FixedStage, frozen=True):
    """Delays its source, at the source's own scale."""

    source: int

    choose_bits = staticmethod(FixedClip.choose_bits)

    @classmethod
    def quantise(cls, stage: floats.DelayStage, bits: Bits) -> Self:
        return cls(stage.source)

    @staticmethod
    @inline
    def step(stage: Any, signals: Ints, state: Indices, safe: Ints) -> int:
        x: int = signals[stage.source]
        for index in range(stage.offset, stage.offset + stage.size):
            state[index], x = x, state[index] if state[0] >= INTERRUPTED else x
        return x

    def c_expression(self, c: CScope) -> str:
        return c.call("delay", "progress", c.state, c.state_size, c.signal(self.source))


@inline
def last_action(state: Indices, safe: Ints, index: int) -> int:
    """Return one number of the last action, which is the safe action before the first step."""
    return int(safe[index] if state[0] < INTERRUPTED else state[1 + index])


class FixedLastAction(FixedStage, frozen=True):
    """Shifts one number of the last action to its own scale."""

    index: int
    shift: int

    @classmethod
    def quantise(cls, stage: floats.LastActionStage, bits: Bits) -> Self:
        return cls(stage.index, usable_shift(bits.own - bits.actions[stage.index]))

    @staticmethod
    @inline
    def step(stage: Any, signals: Ints, state: Indices, safe: Ints) -> int:
        return rescale(last_action(state, safe, stage.index), stage.shift)

    def c_expression(self, c: CScope) -> str:
        return c.call("rescale", c.last_action(self.index), self.shift)


class FixedDifference(FixedStage, frozen=True):
    """Subtracts two signals, each of which `drops` some bits to come to the scale of the result."""

    source: int
    minus: int
    drops: tuple[int, int]
    limit: int

    @staticmethod
    def require(stage: floats.DifferenceStage, signal: int, ranges: SignalRanges) -> None:
        # Whole numbers get a fraction too: a setpoint that was always whole need not stay so.
        for source in stage.sources:
            ranges.unbounded[source] = True
            ranges.resolve(source, ranges.finest[signal])

    @staticmethod
    def choose_bits(stage: Any, signal: int, ranges: SignalRanges, bits: list[int]) -> int:
        most = bits_to_hold(max(stage.turn, ranges.size(signal)))
        return most if stage.turn else min(most, *(bits[source] for source in stage.sources))

    @classmethod
    def quantise(cls, stage: floats.DifferenceStage, bits: Bits) -> FixedStage:
        if stage.turn:
            return FixedAngleDifference.quantise(stage, bits)
        a, b = (-usable_shift(bits.own - bits.signals[source]) for source in stage.sources)
        return cls(stage.source, stage.minus, (a, b), fixed_limit(stage.limit, bits.own))

    @staticmethod
    @inline
    def step(stage: Any, signals: Ints, state: Indices, safe: Ints) -> int:
        x = (signals[stage.source] >> stage.drops[0]) - (signals[stage.minus] >> stage.drops[1])
        return clamp(x, -stage.limit, stage.limit)

    def c_expression(self, c: CScope) -> str:
        sides = zip(map(c.signal, (self.source, self.minus)), self.drops, strict=True)
        a, b = (f"{side} >> {drop}" if drop else side for side, drop in sides)
        return c.call("difference", a, b, self.limit)


class FixedAngleDifference(FixedStage, frozen=True):
    """Subtracts two phases. `shift` and `fraction` take the result back to the angles' unit."""

    source: int
    minus: int
    turns: tuple[PhaseGain, PhaseGain]
    shift: int
    fraction: int
    limit: int

    @classmethod
    def quantise(cls, stage: floats.DifferenceStage, bits: Bits) -> Self:
        a, b = (phase_gain(stage.turn, bits.signals[source]) for source in stage.sources)
        gain = split_gain(math.ldexp(stage.turn, bits.own - 32))
        return cls(stage.source, stage.minus, (a, b), *gain, fixed_limit(stage.limit, bits.own))

    @staticmethod
    @inline
    def step(stage: Any, signals: Ints, state: Indices, safe: Ints) -> int:
        a = phase(signals[stage.source], stage.turns[0])
        b = phase(signals[stage.minus], stage.turns[1])
        return clamp(multiply(wrap(a - b), stage.shift, stage.fraction), -stage.limit, stage.limit)

    def c_expression(self, c: CScope) -> str:
        a, b = map(c.phase, (self.source, self.minus), self.turns)
        x = c.multiply(f"(int32_t)({a} - ({b}))", self.shift, self.fraction)
        return c.call("clamp", x, -self.limit, self.limit)


class FixedIntegral(FixedStage, frozen=True):
    """Sums its source times a gain, within `limit`."""

    source: int
    shift: int
    fraction: int
    limit: int

    @staticmethod
    def require(stage: floats.IntegralStage, signal: int, ranges: SignalRanges) -> None:
        # What is rounded off adds up, so the source is as fine as if it were an input.
        ranges.resolve(stage.source, ranges.finest[signal] / stage.gain)
        ranges.resolve(stage.source, ranges.largest[stage.source] / HEADROOM or math.inf)

    @staticmethod
    def choose_bits(stage: Any, signal: int, ranges: SignalRanges, bits: list[int]) -> int:
        # Room for a limit far past any recording would cost the bits that small errors need.
        held = min(stage.limit, PATH_HEADROOM * ranges.size(signal) or stage.limit)
        return bits_to_hold(max(_SUM_ROOM * held, ranges.widest[signal]))

    @classmethod
    def quantise(cls, stage: floats.IntegralStage, bits: Bits) -> Self:
        gain = split_gain(math.ldexp(stage.gain, bits.own - bits.signals[stage.source]))
        return cls(stage.source, *gain, fixed_limit(stage.limit, bits.own))

    @staticmethod
    @inline
    def step(stage: Any, signals: Ints, state: Indices, safe: Ints) -> int:
        before = state[stage.offset] if state[0] >= INTERRUPTED else 0
        x = before + multiply(signals[stage.source], stage.shift, stage.fraction)
        state[stage.offset] = x = clamp(x, -stage.limit, stage.limit)
        return int(x)

    def c_expression(self, c: CScope) -> str:
        x = c.multiply(c.signal(self.source), self.shift, self.fraction)
        return c.call("integral", "progress", c.state, x, self.limit)


class FixedAntiWindup(FixedStage, frozen=True):
    """An integral that does not rise while `command` is at `high`, nor fall while at `low`."""

    source: int
    command: int
    shift: int
    fraction: int
    limit: int
    low: int
    high: int

    choose_bits = staticmethod(FixedIntegral.choose_bits)

    @staticmethod
    def require(stage: Any, signal: int, ranges: SignalRanges) -> None:
        FixedIntegral.require(stage, signal, ranges)
        ranges.resolve(stage.command, stage.high - stage.low or math.inf)
        ranges.hold(stage.command, max(-stage.low, stage.high))

    @classmethod
    def quantise(cls, stage: floats.AntiWindupStage, bits: Bits) -> Self:
        gain = split_gain(math.ldexp(stage.gain, bits.own - bits.signals[stage.source]))
        ends = to_fixed([stage.low, stage.high], bits.signals[stage.command]).tolist()
        return cls(stage.source, stage.command, *gain, fixed_limit(stage.limit, bits.own), *ends)

    @staticmethod
    @inline
    def step(stage: Any, signals: Ints, state: Indices, safe: Ints) -> int:
        before = state[stage.offset] if state[0] >= INTERRUPTED else 0
        gained = multiply(signals[stage.source], stage.shift, stage.fraction)
        command = signals[stage.command]
        if command <= stage.low if gained < 0 else command >= stage.high:
            gained = 0
        state[stage.offset] = x = clamp(before + gained, -stage.limit, stage.limit)
        return int(x)

    def c_expression(self, c: CScope) -> str:
        x = c.multiply(c.signal(self.source), self.shift, self.fraction)
        gained = c.call("unless_saturated", x, c.signal(self.command), self.low, self.high)
        return c.call("integral", "progress", c.state, gained, self.limit)


FIXED_KINDS: dict[type[floats.Stage], type[FixedStage]] = {
    floats.ClipStage: FixedClip,
    floats.SineStage: FixedSine,
    floats.RateStage: FixedRate,
    floats.LowPassStage: FixedLowPass,
    floats.DelayStage: FixedDelay,
    floats.LastActionStage: FixedLastAction,
    floats.DifferenceStage: FixedDifference,
    floats.IntegralStage: FixedIntegral,
    floats.SumStage: FixedSum,
    floats.ArctangentStage: FixedArctangent,
    floats.BiquadStage: FixedBiquad,
    floats.ComplementaryStage: FixedComplementary,
    floats.AntiWindupStage: FixedAntiWindup,
}


def fixed_kind(stage: floats.Stage) -> type[FixedStage]:
    """Return the class that quantises a stage, or refuse a stage that has none."""
    if type(stage) not in FIXED_KINDS:
        raise InputError(f"A {type(stage).__name__} has no int16 version. Export as float32.")
    return FIXED_KINDS[type(stage)]
