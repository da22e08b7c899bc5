"""Quantises the input and action stages to int32, with ranges from recorded observations."""

import math
from typing import NamedTuple

import numpy as np

from edgeevo.core.arrays import F32Array
from edgeevo.core.errors import InputError
from edgeevo.core.model.wiring import Actuator, Axis, Scaled, Wiring
from edgeevo.firmware_export.int16.arithmetic import MAX_COUNTS, to_fixed
from edgeevo.firmware_export.int16.forward import CELL
from edgeevo.firmware_export.int16.policy import (
    FixedActuator,
    FixedAxis,
    FixedFeature,
    FixedGrid,
    FixedScaled,
)
from edgeevo.firmware_export.int16.quantise_signals import (
    RangeRequirement,
    fraction_bits,
    signal_bits,
)
from edgeevo.firmware_export.int16.stage import HEADROOM

# A good controller keeps its plant in a small part of the range that a disturbance reaches. So an
# input also covers the size that the network expects, unless that costs too much resolution.
_EXPECTED_INPUT = 2.0
_MAX_HEADROOM = 32


class QuantParams(NamedTuple):
    """Quantisation parameters: an integer x with `|x| <= top` means `offset + scale * x`."""

    scale: float
    top: int
    offset: float = 0.0


class Range(NamedTuple):
    """The range that an input covers without saturating, in its observation's units."""

    low: float
    centre: float
    high: float

    @property
    def reach(self) -> float:
        """The larger distance from the centre to an end."""
        return max(self.high - self.centre, self.centre - self.low)


class InputStage(NamedTuple):
    """The quantised input stage, with the formats and ranges that were chosen."""

    bits: tuple[int, ...]  # [signal]
    features: tuple[FixedFeature, ...]
    params: list[QuantParams]  # [feature]
    spans: list[tuple[int, float, float]]  # signal, low, high: what each feature covers


def input_stage(wiring: Wiring, recorded: F32Array, limit: int) -> InputStage:
    """Quantise the features for `recorded[step, signal]`, with values within `limit`."""
    ranges, required = {}, []
    # 16 bits hold all of a range such as a sine's, so a narrower one would only saturate sooner.
    full_ranges = {
        signal: np.array(stage.output_range, np.float32)
        for signal, stage in enumerate(wiring.derived, len(wiring.observations))
        if stage.output_range
    }
    for number, feature in enumerate(wiring.features):
        if isinstance(feature, Scaled):
            seen = full_ranges.get(feature.observation, recorded[:, feature.observation])
            ranges[number] = each = _range(feature, seen)
            required.append(RangeRequirement(feature.observation, each.low, each.high, each.reach))
        else:
            required += [
                RangeRequirement(a.observation, a.origin, a.origin + a.cells / a.gain, 1 / a.gain)
                for a in feature.axes
            ]
    bits = signal_bits(wiring, required, recorded)

    features: list[FixedFeature] = []
    params = []
    for number, feature in enumerate(wiring.features):
        if isinstance(feature, Scaled):
            fixed, quant = _scaled(feature, ranges[number], bits[feature.observation], limit)
            features.append(fixed)
            params.append(quant)
        else:
            features.append(FixedGrid(tuple(_axis(a, bits[a.observation]) for a in feature.axes)))
            params.append(QuantParams(1 / CELL, CELL))
    return InputStage(bits, tuple(features), params, [each[:3] for each in required])


def _range(feature: Scaled, recorded: F32Array) -> Range:
    ends = np.array([recorded.min(), recorded.max()], np.float64)
    least, most = ends.clip(feature.low, feature.high).tolist()
    # A centre far from the recording would spend the 16 bits on the distance between the two.
    near = least - (most - least) <= feature.centre <= most + (most - least)
    centre = min(max(feature.centre, feature.low), feature.high) if near else (least + most) / 2
    seen = max(most - centre, centre - least)
    expected = _EXPECTED_INPUT / abs(feature.gain or 1)
    reach = max(HEADROOM * seen, min(expected, _MAX_HEADROOM * seen)) or expected
    return Range(max(centre - reach, feature.low), centre, min(centre + reach, feature.high))


def _scaled(feature: Scaled, held: Range, bits: int, limit: int) -> tuple[FixedScaled, QuantParams]:
    low, centre, high = (round(math.ldexp(edge, bits)) for edge in held)
    reach, shift = max(high - centre, centre - low), 0
    while (top := (reach + (1 << shift >> 1)) >> shift) > limit:
        shift += 1
    origin = centre - (1 << shift >> 1)  # so that the shift rounds to the nearest
    offset = (math.ldexp(centre, -bits) - feature.centre) * feature.gain
    quant = QuantParams(math.ldexp(feature.gain, shift - bits), top, offset)
    return FixedScaled(feature.observation, low, high, origin, shift), quant


def _axis(axis: Axis, bits: int) -> FixedAxis:
    """Quantise a grid axis. Each edge is the least float32 in its cell, found by bisection."""

    def nth_float(rank: np.ndarray) -> F32Array:
        size = np.abs(rank).astype(np.int32).view(np.float32)
        signed: F32Array = np.where(rank < 0, -size, size)
        return signed

    cells = np.arange(1, axis.cells)
    infinity = int(np.float32(np.inf).view(np.int32))
    outside, inside = np.full(len(cells), -infinity), np.full(len(cells), infinity)
    with np.errstate(over="ignore"):
        for _ in range(32):
            middle = (outside + inside) // 2
            reached = (nth_float(middle) - np.float32(axis.origin)) * np.float32(axis.gain) >= cells
            outside, inside = np.where(reached, outside, middle), np.where(reached, middle, inside)
    return FixedAxis(axis.observation, tuple(to_fixed(nth_float(inside), bits).tolist()))


def fixed_actuator(actuator: Actuator, output: QuantParams, remembered: bool) -> FixedActuator:
    """Quantise an actuator whose network output has the parameters `output`.

    If the signal path has `remembered` the command, its format must also hold the safe value.
    """
    swing = abs(actuator.gain) * output.scale * output.top
    nearest = min(max(actuator.centre, actuator.low), actuator.high)
    span = min(swing, actuator.high - actuator.low) or 1e-30
    widest = max(abs(actuator.centre) + swing, abs(nearest), abs(actuator.safe) * remembered)
    bits = fraction_bits(min(span, 8 * actuator.most_change or span), widest)
    # Inwards, so that no command lies outside the user's bounds.
    low = max(math.ceil(math.ldexp(actuator.low, bits)), -2 * MAX_COUNTS)
    high = min(math.floor(math.ldexp(actuator.high, bits)), 2 * MAX_COUNTS)
    if low > high:
        raise InputError(
            f"The bounds of {actuator.label.name!r} are too narrow for int16 beside an output "
            f"that swings by {swing:g}. Export it as float32."
        )
    gain, shift = math.ldexp(actuator.gain * output.scale, bits), 0
    while shift < 30 and abs(gain) * 2 ** (shift + 1) < 2**15:
        shift += 1
    centre = round(math.ldexp(actuator.centre, bits))
    return FixedActuator(bits, low, high, centre, round(gain * 2**shift), shift)
