"""Generates the test vectors that exports are checked on: observations and the host's outputs."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np

from edgeevo.core.arrays import Bools, F32Array, F64Array
from edgeevo.core.errors import CheckError
from edgeevo.core.inference.packing import reading_limits
from edgeevo.core.limits import LARGEST
from edgeevo.core.model.signal_stages import (
    ClipStage,
    DifferenceStage,
    RateStage,
    SineStage,
)
from edgeevo.core.model.wiring import Axis, Scaled, Wiring
from edgeevo.core.policy import Decisions
from edgeevo.firmware_export.int16.policy import Controller, FixedPolicy, FixedScaled

STEPS = 16
EPISODES = 256

_F32_MAX = float(np.finfo(np.float32).max)
_EXTREMES = (0.0, -0.0, 1e-30, -1e-30, 1e30, -1e30, _F32_MAX, -_F32_MAX)


class CheckVector(NamedTuple):
    """A test vector: one step of a batch of episodes, with the host's outputs."""

    observations: F32Array  # [episode, observation]
    state: F32Array  # [episode, state]: the host's, before the step
    expected: Decisions

    def require(self, agrees: Bools, subject: str, field: str, found: np.ndarray) -> None:
        """Raise CheckError for the first element of `found` where `agrees` is false."""
        if agrees.all():
            return
        place = tuple(np.argwhere(~agrees)[0])
        column = f"[{place[1]}]" if len(place) > 1 else ""
        raise CheckError(
            f"{subject} disagrees with the host on {field}{column}: {found[place]} against "
            f"{getattr(self.expected, field)[place]}, for the observation "
            f"{self.observations[place[0]].tolist()}."
        )

    def require_bits(self, subject: str, **fields: np.ndarray) -> None:
        """Raise CheckError unless these fields of Decisions match the host bit for bit."""
        for field, found in fields.items():
            same = _bits(found) == _bits(getattr(self.expected, field))
            self.require(same, subject, field, found)


def _bits(array: np.ndarray) -> np.ndarray:
    """Return floats as integers, so that 0.0 and -0.0 compare as different."""
    return array.view(np.uint32) if array.dtype == np.float32 else array


def check_vectors(
    policy: Controller, episodes: int = EPISODES, steps: int = STEPS
) -> Iterator[CheckVector]:
    """Yield a test vector for each step of `episodes` parallel episodes. They are seeded."""
    state: np.ndarray = np.tile(policy.new_state(), (episodes, 1))
    wiring = _calibrated_wiring(policy) if isinstance(policy, FixedPolicy) else policy.wiring
    rows = check_observations(wiring, steps * episodes).reshape(steps, episodes, -1)
    _smooth_rate_inputs(wiring, rows[:, ::2])
    _correlate_differences(wiring, rows[:, 1::2])
    _cover_sensor_limits(wiring, rows.reshape(steps * episodes, -1))
    for observations in rows:
        expected = policy.step(observations, state)
        yield CheckVector(observations, state, expected)
        state = expected.next_state


def _smooth_rate_inputs(wiring: Wiring, episodes: F32Array) -> None:
    """Make `episodes[step, episode]` a random walk where a rate is taken: jumps saturate it."""
    rng = np.random.default_rng(0)
    step_sizes = {
        reader.observation: step_size for reader, step_size in _readers(wiring) if step_size
    }
    for observation, step_size in step_sizes.items():
        column = episodes[:, :, observation]
        ordinary = np.abs(column) < LARGEST
        moves = rng.normal(0, min(step_size, LARGEST), column.shape).cumsum(axis=0)
        column[ordinary] = (np.where(ordinary[0], column[0], 0) + moves)[ordinary]


def _correlate_differences(wiring: Wiring, episodes: F32Array) -> None:
    """Bring the two readings of a difference close, so that it does not always saturate."""
    rng, count = np.random.default_rng(0), len(wiring.observations)
    derived = dict(enumerate(wiring.derived, count))
    clips = {signal: each.source for signal, each in derived.items() if isinstance(each, ClipStage)}
    for each in wiring.derived:
        sides = [clips.get(signal, signal) for signal in each.sources]
        if isinstance(each, DifferenceStage) and max(sides) < count:
            # Each side leads in turn, since only one may have been given its usual range.
            for turn, (leader, follower) in enumerate((sides, sides[::-1])):
                led, column = episodes[:, turn::2, leader], episodes[:, turn::2, follower]
                ordinary = (np.abs(led) < LARGEST) & (np.abs(column) < LARGEST)
                gaps = rng.normal(0, each.limit if each.limit < LARGEST / 2 else 1, led.shape)
                column[ordinary] = (led + gaps)[ordinary]


def _cover_sensor_limits(wiring: Wiring, rows: F32Array) -> None:
    """Keep most rows within the sensor limits, since a fault hides the network.

    In the others, one reading is at a limit or at a neighbouring float, or far past it.
    """
    if not wiring.sensor_limits:
        return
    rng = np.random.default_rng(0)
    rows[:] = np.where(np.isfinite(rows), rows.clip(*reading_limits(wiring).T), rows)
    ends = [(each.observation, x) for each in wiring.sensor_limits for x in each.ends]
    chosen = rng.choice(len(rows), len(rows) // 8, replace=False)
    columns, edges = np.resize(ends, (len(chosen), 2)).T
    far = rng.random(len(chosen)) < 0.2
    rows[chosen, columns.astype(np.int64)] = np.where(
        far, rng.choice(_EXTREMES, len(chosen)), _nudged(rng, edges)
    )


def _readers(wiring: Wiring) -> Iterator[tuple[Scaled | Axis, float]]:
    """Yield each feature, rewritten to read the observation that its signal comes from.

    Each comes with a step size. Behind a rate, that is the change per step which makes the
    network's input about 1. Otherwise it is 0.
    """
    observations = len(wiring.observations)
    for feature in wiring.features:
        for reader in (feature,) if isinstance(feature, Scaled) else feature.axes:
            signal, size, step_size = reader.observation, 1 / abs(reader.gain or 1), 0.0
            while signal >= observations:
                derived = wiring.derived[signal - observations]
                if not derived.sources:
                    break
                signal = derived.sources[0]
                if isinstance(derived, RateStage):
                    step_size = size = size / derived.gain
                if isinstance(derived, RateStage | SineStage):
                    reader = Scaled(signal, gain=min(1 / (derived.turn or size), 1.0))
            else:
                yield msgspec.structs.replace(reader, observation=signal), step_size


def _calibrated_wiring(policy: FixedPolicy) -> Wiring:
    """Return the wiring with the calibrated ranges, outside which an input only saturates."""
    features = list(policy.wiring.features)
    for number, fixed in enumerate(policy.features):
        if isinstance(fixed, FixedScaled) and fixed.low < fixed.high:
            unit = 2.0 ** -policy.signal_bits[fixed.observation]
            low, high = fixed.low * unit, fixed.high * unit
            features[number] = Scaled(
                fixed.observation, low, high, (low + high) / 2, 4 / (high - low)
            )
    return msgspec.structs.replace(policy.wiring, features=tuple(features))


def check_observations(wiring: Wiring, count: int) -> F32Array:
    """Return `[count, observation]`: mostly typical values, with edge cases and faults."""
    rng = np.random.default_rng(0)
    readers: dict[int, list[Scaled | Axis]] = defaultdict(list)
    for reader, _ in _readers(wiring):
        readers[reader.observation].append(reader)

    rows = rng.normal(size=(count, len(wiring.observations)))
    on_edges = rng.random(count) < 0.25
    for observation, all_readers in readers.items():
        for turn, reader in enumerate(all_readers):
            share = slice(turn, None, len(all_readers))
            size = len(rows[share])
            edges = _nudged(rng, _edges(rng, reader, size))
            rows[share, observation] = np.where(on_edges[share], edges, _inside(rng, reader, size))

    # A mask forbids some actions at random, and in a few rows all of them.
    mask = wiring.masks
    closed = (rng.random((count, len(mask))) < 0.25) | (rng.random((count, 1)) < 0.03)
    rows[:, mask] = np.where(closed, 0.0, rows[:, mask])

    # Few rows are extreme, because a huge value saturates the network and hides the rest.
    extreme = (rng.random((count, 1)) < 0.08) & (rng.random(rows.shape) < 0.5)
    rows = np.where(extreme, rng.choice(_EXTREMES, rows.shape), rows).clip(-_F32_MAX, _F32_MAX)
    for turn, row in enumerate(rng.choice(count, count // 16, replace=False)):
        rows[row, turn % rows.shape[1]] = rng.choice([np.nan, np.inf, -np.inf])
    return rows.astype(np.float32)


def _inside(rng: np.random.Generator, reader: Scaled | Axis, size: int) -> F64Array:
    if isinstance(reader, Axis):
        return reader.origin + rng.uniform(-0.5, reader.cells + 0.5, size) / reader.gain
    # Where the network's input is near 1 in size, unless clipping lets none of that through.
    reach = 2 / abs(reader.gain or 1)
    low, high = max(reader.low, reader.centre - reach), min(reader.high, reader.centre + reach)
    typical = rng.uniform(*((low, high) if low < high else (reader.low, reader.high)), size)
    return np.where(rng.random(size) < 0.9, typical, reader.centre + reach * rng.normal(0, 4, size))


def _edges(rng: np.random.Generator, reader: Scaled | Axis, size: int) -> F64Array:
    if isinstance(reader, Axis):
        return reader.origin + rng.integers(0, reader.cells + 1, size) / reader.gain
    return rng.choice([reader.low, reader.centre, reader.high], size)


def _nudged(rng: np.random.Generator, values: F64Array) -> F32Array:
    """Return each value as a float32, or at random the float32 just above or below it."""
    singles = values.clip(-_F32_MAX, _F32_MAX).astype(np.float32)
    sides = rng.integers(-1, 2, len(values))
    return np.nextafter(singles, np.where(sides, sides * _F32_MAX, singles).astype(np.float32))
