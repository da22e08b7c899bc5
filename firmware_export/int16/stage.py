"""What the integer stages of the signal path have in common. `stages` lists the kinds."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import msgspec

from edgeevo.core.arrays import Bools, F64Array
from edgeevo.firmware_export.int16.arithmetic import PhaseGain, bits_to_hold

HEADROOM = 4  # an input saturates no sooner than at this many times what was recorded
RESOLUTION = 2**13  # counts in an input's reach, an axis's cell or a command's span, at least

PATH_HEADROOM = 16  # on top of HEADROOM: a raw rate has spikes that its filter must get whole


class SignalRanges(NamedTuple):
    """What each signal must resolve and hold, in its own units."""

    finest: F64Array  # the smallest distance that must have RESOLUTION counts
    widest: F64Array  # the largest size that a feature reads
    largest: F64Array  # HEADROOM times the largest size that was recorded
    whole: Bools  # whether it was recorded as whole counts
    unbounded: Bools  # whether it may go far past any recording, as an encoder's count does

    def size(self, signal: int) -> float:
        """Return the size that a signal must hold."""
        return float(max(self.widest[signal], self.largest[signal]))

    def resolve(self, signal: int, distance: float) -> None:
        """Require that a signal resolves `distance`."""
        self.finest[signal] = min(self.finest[signal], distance)

    def hold(self, signal: int, size: float) -> None:
        """Require that a signal holds `size`, whatever resolution that costs."""
        self.widest[signal] = max(self.widest[signal], size)

    def resolve_position(self, signal: int, distance: float) -> None:
        """Require the same of an unbounded signal. Whole counts are exact with no fraction."""
        self.unbounded[signal] = True
        self.resolve(signal, max(distance, RESOLUTION) if self.whole[signal] else distance)


class Bits(NamedTuple):
    """The fraction bits of a stage's own signal, of every signal, and of each action number."""

    own: int
    signals: tuple[int, ...]
    actions: list[int]


class CScope(NamedTuple):
    """What the C of one stage can refer to. It can also read `progress`."""

    call: Callable[..., str]  # a function of path.c.jinja, with its arguments
    signal: Callable[[int], str]
    last_action: Callable[[int], str]
    state: str  # a pointer to the numbers that it keeps
    state_size: int

    def multiply(self, x: str, shift: int, fraction: int) -> str:
        """Return the C for `arithmetic.multiply`."""
        return self.call("part", self.call("rescale", x, shift), f"{fraction}u")

    def phase(self, signal: int, gain: PhaseGain) -> str:
        """Return the C for `arithmetic.phase` of a signal."""
        x = self.signal(signal)
        terms = [f"(uint32_t){x} * {gain.whole}u"]
        if gain.fraction:
            terms.append(f"(uint32_t){self.call('part', x, f'{gain.fraction}u')}")
        return " + ".join(terms)


class FixedStage(msgspec.Struct, frozen=True, array_like=True):
    """The integer version of a stage. Its fields, in order, are in a FixedPolicy's digest.

    A field is an int, a PhaseGain or a tuple of a fixed length. The kinds share one record type, so
    fields with the same name must have the same shape.

    Attributes:
        step: The host's arithmetic, a compiled function of `(stage, signals, state, safe)`. It
            returns the signal and advances what the stage keeps, which is `stage.size` numbers
            from `state[stage.offset]` on. `stage` is a record with the class's fields, `state[0]`
            is the progress, the last action follows that, and `safe` is the safe action.
    """

    step: ClassVar[Callable[..., int]]

    @staticmethod
    def require(stage: Any, signal: int, ranges: SignalRanges) -> None:
        """Pass what its signal needs back to its sources. By default they need the same."""
        for source in stage.sources:
            ranges.resolve(source, ranges.finest[signal])
            ranges.hold(source, ranges.widest[signal])
            ranges.unbounded[source] |= ranges.unbounded[signal]

    @staticmethod
    def choose_bits(stage: Any, signal: int, ranges: SignalRanges, bits: list[int]) -> int:
        """Return the fraction bits of its signal, given the `bits` of the earlier signals."""
        return bits_to_hold(PATH_HEADROOM * (ranges.size(signal) or 1))

    @classmethod
    def quantise(cls, stage: Any, bits: Bits) -> "FixedStage":
        """Return the integer version of a float32 stage."""
        raise NotImplementedError

    def c_expression(self, c: CScope) -> str:
        """Return the C that does what `step` does."""
        raise NotImplementedError
