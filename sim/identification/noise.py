"""The size of a fit's errors, and how much of it is the sensors' noise."""

from dataclasses import replace

import numpy as np

from edgeevo.core.arrays import Bools, F64Array
from edgeevo.sim.identification.segments import Data
from edgeevo.sim.identification.shooting import OUTLIER, Shooting

VISIBLE_MISFIT = 1.15  # white errors give 1, within a few hundredths
LARGE_MISFIT = 2.0
FINEST = 1e-4  # of a signal's deviation: no reading is trusted further


def typical_changes(data: Data) -> F64Array:
    """Return how far each observation moves in a few steps, as a first unit for its errors."""
    sizes = [_robust_rms(each[4:] - each[:-4]) for each in _columns(data.observations)]
    return np.maximum(sizes, 10 * _floors(data))


def reweighted(shooting: Shooting) -> Shooting:
    """Return it with each observation's errors measured in their own present deviation."""
    columns = _columns(shooting.errors())
    count = sum(map(len, columns))
    # Fitting the states has made the errors smaller than the noise.
    fitted = min(len(shooting.states) * len(shooting.state_scales), count / 2)
    sizes = np.array([*map(_robust_rms, columns)]) * np.sqrt(count / (count - fitted))
    # Rare but large errors, as when a setpoint steps, must not outweigh all the rest.
    floors = _floors(shooting.data)
    means = [
        np.minimum(abs(each), floor / FINEST).sum() / max(1, len(each))
        for each, floor in zip(columns, floors, strict=True)
    ]
    return replace(shooting, deviations=np.max([sizes, 0.2 * np.array(means), floors], axis=0))


def sensor_noise(shooting: Shooting) -> F64Array:
    """Return the deviation of the part of each observation's errors that is white.

    A model's errors change slowly, so second differences leave little of them.
    """
    columns = _columns(shooting.errors())
    return np.array([_robust_rms(np.diff(each, 2)) / 6**0.5 for each in columns])


def misfit(shooting: Shooting) -> float:
    """Return the errors over the noise, in the observation where that is largest."""
    sizes = error_sizes(shooting.errors())
    ratios = sizes / np.maximum(sensor_noise(shooting), _floors(shooting.data))
    return float(ratios[are_predicted(shooting)].max(initial=1.0))


def are_predicted(shooting: Shooting) -> Bools:
    """Return which observations are logged and also move in simulation, as no setpoint does."""
    moves = np.ptp(shooting.simulate(), axis=1).any(axis=0)
    return moves & np.isfinite(shooting.data.observations).any(axis=0)  # type: ignore[no-any-return]


def are_lost(shooting: Shooting) -> Bools:
    """Return which observations the simulations follow far worse than a constant would."""
    sizes, spreads = error_sizes(shooting.errors()), _floors(shooting.data) / FINEST
    return are_predicted(shooting) & (sizes > 2 * spreads)


def error_sizes(errors: F64Array) -> F64Array:
    """Return the RMS error of each observation, in which outliers count for little."""
    return np.array([*map(_robust_rms, _columns(errors))])


def overall_error(errors: F64Array, counted: Bools) -> float:
    """Return the geometric mean of some observations' errors, which does not depend on units."""
    return float(np.exp(np.log(error_sizes(errors)[counted] + 1e-300).mean()))


def _columns(table: F64Array) -> list[F64Array]:
    return [np.clip(each[~np.isnan(each)], -1e30, 1e30) for each in np.moveaxis(table, -1, 0)]


def _floors(data: Data) -> F64Array:
    """Return the least deviations. Each log has its own mean, as a wheel's angle may."""
    logs = [_columns(each) for each in np.split(data.observations, data.edges[1:-1])]
    sizes = []
    for pieces in zip(*logs, strict=True):
        centred = np.concatenate([each - np.median(each) for each in pieces if len(each)] or [[]])
        sizes.append(_robust_rms(centred) or abs(np.concatenate(pieces)).max(initial=0) or 1.0)
    return np.array([FINEST * size for size in sizes])


def _robust_rms(values: F64Array) -> float:
    """Return the RMS, with each value cut to a few times that."""
    if not len(values):
        return 0.0
    size = float(np.percentile(abs(values), 90))
    for _ in range(4):
        size = float(np.sqrt(np.mean(np.minimum(abs(values), OUTLIER * size) ** 2)))
    return size
