"""Chooses each signal's fraction bits, and builds the integer signal path from them."""

import math
from typing import NamedTuple

import numpy as np

from edgeevo.core.arrays import F32Array
from edgeevo.core.errors import InputError
from edgeevo.core.model.wiring import Commands, Wiring
from edgeevo.firmware_export.int16.arithmetic import MAX_BITS, MAX_COUNTS, bits_to_hold
from edgeevo.firmware_export.int16.policy import FixedActuator, safe_integers
from edgeevo.firmware_export.int16.signal_path import FixedPath
from edgeevo.firmware_export.int16.stage import HEADROOM, RESOLUTION, Bits, SignalRanges
from edgeevo.firmware_export.int16.stages import fixed_kind

USUAL_BITS = 16
"""Signals get these fraction bits wherever they serve, so retraining seldom changes a scale."""

_LEAST_COUNTS = 16  # whole numbers that span less may be a setting, which need not stay whole


class RangeRequirement(NamedTuple):
    """A feature reads a signal from `low` to `high`, and must resolve `distance` finely."""

    signal: int
    low: float
    high: float
    distance: float


def fraction_bits(
    finest: float, widest: float, largest: float = 0.0, usual: int = USUAL_BITS
) -> int:
    """Return enough bits to resolve `finest`, that hold `widest` and if possible `largest`."""
    fewest = math.ceil(math.log2(RESOLUTION / finest)) if finest < math.inf else -MAX_BITS
    return min(max(min(usual, bits_to_hold(largest)), fewest), bits_to_hold(widest))


def signal_bits(
    wiring: Wiring, requirements: list[RangeRequirement], recorded: F32Array
) -> tuple[int, ...]:
    """Return the fraction bits of each signal of `recorded[step, signal]`."""
    count = wiring.signal_count
    largest = HEADROOM * np.abs(recorded).max(axis=0).astype(np.float64)
    whole = (recorded % 1 == 0).all(axis=0) & (np.ptp(recorded, axis=0) >= _LEAST_COUNTS)
    finest, widest, unbounded = np.full(count, np.inf), np.zeros(count), np.zeros(count, np.bool_)
    ranges = SignalRanges(finest, widest, largest, whole, unbounded)
    for signal, low, high, distance in requirements:
        ranges.resolve(signal, distance or np.inf)
        ranges.hold(signal, max(abs(low), abs(high)))
    stages = list(enumerate(wiring.derived, len(wiring.observations)))
    for signal, stage in reversed(stages):
        fixed_kind(stage).require(stage, signal, ranges)

    # An integer reading can only be seen to pass a limit that int32 holds.
    limits = {
        each.observation: max(abs(each.low or 0), abs(each.high or 0))
        for each in wiring.sensor_limits
    }
    bits = []
    for signal in range(len(wiring.observations)):
        if unbounded[signal]:  # it gets no bit to spare
            usual = 0 if whole[signal] or finest[signal] == np.inf else -MAX_BITS
            bits.append(fraction_bits(finest[signal], ranges.size(signal), usual=usual))
        else:
            room = max(largest[signal], limits.get(signal, 0))
            bits.append(fraction_bits(finest[signal], widest[signal], room))
    for signal, stage in stages:
        bits.append(fixed_kind(stage).choose_bits(stage, signal, ranges, bits))
    return tuple(bits)


def fixed_path(
    wiring: Wiring, bits: tuple[int, ...], actuators: tuple[FixedActuator, ...]
) -> FixedPath:
    """Return the integer signal path for signals that have these fraction `bits`."""
    if not wiring.has_path:
        return FixedPath()
    derived_bits, action = bits[len(wiring.observations) :], wiring.action
    action_bits = [0] * action.size if action.discrete else [each.bits for each in actuators]
    stages = tuple(
        fixed_kind(stage).quantise(stage, Bits(own, bits, action_bits))
        for stage, own in zip(wiring.derived, derived_bits, strict=True)
    )
    safe, most = safe_integers(action, actuators), []
    if not isinstance(action, Commands):
        return FixedPath(stages, derived_bits, safe, (0,) * action.size)
    for real, fixed in zip(action.actuators, actuators, strict=True):
        most.append(min(math.floor(math.ldexp(real.most_change, fixed.bits)), MAX_COUNTS))
        if real.most_change and not most[-1]:
            raise InputError(
                f"The rate limit of {real.label.name!r} is too fine for int16. Export as float32."
            )
    return FixedPath(stages, derived_bits, safe, tuple(most))
