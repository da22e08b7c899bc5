"""The signal path in 32-bit integers: what it consists of, and the host's version.

Nothing here is narrowed to 16 bits, where counts would overflow, rates cancel and filters stall.
Changes are taken modulo 2^32, so a counter may roll over. An angle becomes a *phase*, which
goes round once in 2^32: then the short way round is a plain difference, and nothing is divided.
`templates/path.c.jinja` has the same arithmetic in C.
"""

from typing import NamedTuple, TypeAlias

import numpy as np

from edgeevo.core.arrays import Indices, Ints
from edgeevo.core.filters import INTERRUPTED, RUNNING

WIDEST = 2**29
"""Counts in any bound, at most, so that two can be added or subtracted."""

WAVE_BITS = 14
SINE_SHIFT = 9  # each of the sine's 128 straight lines is so many bits of a 16-bit phase long
SINE = np.rint(np.ldexp(np.sin(np.linspace(0, 2 * np.pi, 129)), WAVE_BITS)).astype(np.int64)


def _wrapped(x: Ints) -> Ints:
    return x.astype(np.int32).astype(np.int64)


def _part(x: Ints, fraction: int) -> Ints:
    return x * fraction >> 16


def _rescaled(x: Ints, shift: int) -> Ints:
    """`x * 2 ** shift`, saturated at WIDEST."""
    return (x << shift if shift > 0 else x >> -shift).clip(-WIDEST, WIDEST)


def _times(x: Ints, shift: int, fraction: int) -> Ints:
    """`x * 2 ** shift * fraction / 2 ** 16`. It saturates no sooner than at half of WIDEST."""
    return _part(_rescaled(x, shift), fraction)


class Turn(NamedTuple):
    """The phase that one count of an angle is worth: `whole + fraction / 2 ** 16`."""

    whole: int
    fraction: int

    def phase(self, x: Ints) -> Ints:
        return _wrapped(_wrapped(x * self.whole) + _part(x, self.fraction))


# Each `follow` gives the signal for `x[batch]`, and moves `kept[batch, number]` on.


class FixedClipped(NamedTuple):
    source: int
    low: int
    high: int

    def follow(self, x: Ints, kept: Indices, progress: Indices) -> Ints:
        return x.clip(self.low, self.high)


class FixedWave(NamedTuple):
    source: int
    turn: Turn
    lead: int  # a phase

    def follow(self, x: Ints, kept: Indices, progress: Indices) -> Ints:
        line, along = np.divmod((self.turn.phase(x) + self.lead) >> 16 & 0xFFFF, 1 << SINE_SHIFT)
        sine: Ints = SINE[line] + ((SINE[line + 1] - SINE[line]) * along >> SINE_SHIFT)
        return sine


class FixedChange(NamedTuple):
    """Its gain is `2 ** shift * fraction / 2 ** 16`."""

    source: int
    turn: Turn | None
    shift: int
    fraction: int

    def follow(self, x: Ints, kept: Indices, progress: Indices) -> Ints:
        now = self.turn.phase(x) if self.turn else x
        change, kept[:, 0] = _wrapped(now - kept[:, 0]), now
        return np.where(progress < RUNNING, 0, _times(change, self.shift, self.fraction))


class FixedSmoothed(NamedTuple):
    """`shift` brings the source to the filter's scale. Its share is `fraction >> 16 + drop`."""

    source: int
    shift: int
    fraction: int
    drop: int

    def follow(self, x: Ints, kept: Indices, progress: Indices) -> Ints:
        x, before = _rescaled(x, self.shift), kept[:, 0]
        moved = before + (_part(x - before, self.fraction) >> self.drop)
        kept[:, 0] = smoothed = np.where(progress < INTERRUPTED, x, moved)
        return smoothed


class FixedDelayed(NamedTuple):
    source: int

    def follow(self, x: Ints, kept: Indices, progress: Indices) -> Ints:
        line = np.where(progress[:, None] < INTERRUPTED, x[:, None], np.column_stack([x, kept]))
        kept[:] = line[:, :-1]
        return line[:, -1]


class FixedActed(NamedTuple):
    number: int  # within the action
    shift: int


class FixedSummed(NamedTuple):
    """Its gain is `2 ** shift * fraction / 2 ** 16`."""

    source: int
    shift: int
    fraction: int
    limit: int

    def follow(self, x: Ints, kept: Indices, progress: Indices) -> Ints:
        total = np.where(progress < INTERRUPTED, 0, kept[:, 0]) + _times(
            x, self.shift, self.fraction
        )
        summed: Ints = total.clip(-self.limit, self.limit)
        kept[:, 0] = summed
        return summed


class FixedSubtracted(NamedTuple):
    """Each side `drops` so many bits, to come to the scale of the result."""

    source: int
    minus: int
    drops: tuple[int, int]
    limit: int

    def between(self, a: Ints, b: Ints) -> Ints:
        return ((a >> self.drops[0]) - (b >> self.drops[1])).clip(-self.limit, self.limit)


class FixedApart(NamedTuple):
    """A difference of angles. `shift` and `fraction` take it from a phase back to their unit."""

    source: int
    minus: int
    turns: tuple[Turn, Turn]
    shift: int
    fraction: int
    limit: int

    def between(self, a: Ints, b: Ints) -> Ints:
        apart = _wrapped(self.turns[0].phase(a) - self.turns[1].phase(b))
        return _times(apart, self.shift, self.fraction).clip(-self.limit, self.limit)


FixedDerived: TypeAlias = (
    FixedClipped
    | FixedWave
    | FixedChange
    | FixedSmoothed
    | FixedDelayed
    | FixedActed
    | FixedSummed
    | FixedSubtracted
    | FixedApart
)


class FixedPath(NamedTuple):
    """Its state is laid out as the float path's is. The default is no path."""

    derived: tuple[FixedDerived, ...] = ()
    bits: tuple[int, ...] = ()  # [derived signal]: fraction bits
    safe: tuple[int, ...] = ()  # [number of the action]
    most_change: tuple[int, ...] = ()  # [number of the action]; 0 is no limit

    def signals(self, observations: Ints, state: Indices, places: list[int]) -> Ints:
        """`[batch, signal]`. What the signals keep in `state[batch, k]` moves on."""
        columns = list(observations.T)
        progress = state[:, 0] if state.size else np.zeros(len(state), np.int32)
        for each, first, end in zip(self.derived, places, [*places[1:], None], strict=False):
            if isinstance(each, FixedActed):
                columns.append(_rescaled(self._last(state)[:, each.number], each.shift))
            elif isinstance(each, FixedSubtracted | FixedApart):
                columns.append(each.between(columns[each.source], columns[each.minus]))
            else:
                columns.append(each.follow(columns[each.source], state[:, first:end], progress))
        return np.column_stack(columns) if self.derived else observations

    def finish(self, wanted: Ints, state: Indices) -> Ints:
        """The action within its rate limits, which `state` then holds."""
        if not state.size:
            return wanted
        last, most = self._last(state), np.array([most or 2**32 for most in self.most_change])
        action = wanted.reshape(last.shape).clip(last - most, last + most)
        state[:, 0], state[:, 1 : 1 + len(self.safe)] = RUNNING, action
        return action.reshape(wanted.shape)

    def interrupted(self, state: Indices) -> Indices:
        """The state after a fault."""
        after = state.copy()
        if state.size:
            after[:, 0], after[:, 1 : 1 + len(self.safe)] = state[:, 0] > 0, self.safe
        return after

    def _last(self, state: Indices) -> Ints:
        kept = state[:, 1 : 1 + len(self.safe)].astype(np.int64)
        return np.where(state[:, :1] < INTERRUPTED, self.safe, kept)
