"""The fitted numbers in the task's units, with their intervals and their ranges for training."""

from typing import NamedTuple

import numpy as np

from edgeevo.core.arrays import F64Array
from edgeevo.sim.identification.model import (
    DELAY,
    IMPERFECTIONS,
    LAG,
    PARAMETER,
    WEIGHT,
    Unknown,
    lag_in_seconds,
)
from edgeevo.sim.identification.search import Solution
from edgeevo.sim.identification.shooting import Shooting
from edgeevo.sim.identification.uncertainty import simplest_basis, uncertainty, weak_directions
from edgeevo.sim.imperfections import Range

NORMAL_95 = 1.96
WIDEST_SHARE = 0.5  # of a logarithm, by which a parameter is randomised
DETERMINED = 0.1  # the deviation of a combination's logarithm, below which it is randomised


class Estimate(NamedTuple):
    """One fitted number."""

    unknown: Unknown
    value: float
    interval: Range  # of 95%
    randomised: Range

    @property
    def name(self) -> str:
        """Its name, such as "mass", "delay" or "offset.angle"."""
        kind, name = self.unknown.kind, self.unknown.name
        return name if kind == PARAMETER else f"{kind}.{name}" if name else kind


class Estimates(NamedTuple):
    """All that a fit found, but for the correction."""

    parameters: list[Estimate]
    imperfections: list[Estimate]  # the delay, and the others that are not zero
    unidentifiable: list[dict[str, float]]


def estimates(solution: Solution, uncorrected: Solution) -> Estimates:
    """Return the estimates of a fit. If it has no correction, it is also the `uncorrected` one.

    A correction can stand in for a parameter. That widens the interval, but is no reason for more
    randomisation, since the weights stay. It also hides what the equations leave unidentifiable.
    """
    (fitted, free), model = solution, solution.shooting.model
    information, plain = uncertainty(*uncorrected)
    own = [n for n, index in enumerate(uncorrected.free) if index in model.indices(PARAMETER)]
    own = [n for n in own if information[n, n] > 0]  # the others affect only starts or rewards
    parameters, among = [uncorrected.free[n] for n in own], np.ix_(own, own)

    covariance = plain if solution is uncorrected else uncertainty(fitted, free).covariance
    deviations, spreads = np.zeros((2, len(fitted.point)))
    deviations[parameters] = np.sqrt(plain.diagonal()[own])  # if the correction has held them
    deviations[free] = np.sqrt(covariance.diagonal())
    others = np.flatnonzero(~np.isin(free, model.indices(WEIGHT)))
    precision = np.linalg.inv(covariance)
    given_weights = np.linalg.inv(precision[np.ix_(others, others)])
    spreads[np.take(free, others)] = np.sqrt(abs(given_weights.diagonal()))
    if set(parameters) <= set(free):  # a misfit that a correction has removed is no uncertainty
        places = [free.index(index) for index in parameters]
        spreads[parameters] = _spreads(precision[np.ix_(places, places)].astype(float))
    else:
        spreads[parameters] = _spreads(np.linalg.inv(plain)[among].astype(float))

    def estimate(index: int) -> Estimate:
        ranges = (_range(fitted, index, NORMAL_95 * each[index]) for each in (deviations, spreads))
        return Estimate(model.unknowns[index], _range(fitted, index, 0.0)[0], *ranges)

    shown = [
        n for n in model.indices(*IMPERFECTIONS) if fitted.point[n] or n in model.indices(DELAY)
    ]
    combinations = _combinations(uncorrected.shooting, parameters, information[among])
    return Estimates([*map(estimate, parameters)], [*map(estimate, shown)], combinations)


def _range(fitted: Shooting, index: int, margin: float) -> Range:
    """Return an unknown's values on either side of its coordinate, to six digits."""
    unknown, ends = fitted.model.unknowns[index], fitted.point[index] + np.array([-margin, margin])
    values = unknown.value(np.clip(ends, *unknown.bounds))
    if unknown.kind == LAG:
        values = [lag_in_seconds(each, fitted.model.task.dt or 1.0) for each in values]
    low, high = sorted(float(f"{each:.6g}") for each in values)
    return low, high


def _spreads(precision: F64Array) -> F64Array:
    """Return the deviations with which to randomise the parameters, each by itself.

    Parameters that can make up for each other have wide intervals, and independent draws from
    those would give plants that the logs rule out. So each gets its share of the well determined
    combinations, or its deviation with all the others known, whichever is larger.
    """
    values, vectors = np.linalg.eigh(precision)
    shared = vectors**2 @ np.where(values > DETERMINED**-2, 1 / values, 0.0)
    variances: F64Array = np.maximum(shared, 1 / precision.diagonal())
    return np.minimum(np.sqrt(variances), WIDEST_SHARE / NORMAL_95)


def _combinations(
    fitted: Shooting, indices: list[int], information: F64Array
) -> list[dict[str, float]]:
    """Return the changes that the data hardly notice, as powers of a factor on each parameter."""
    unknowns = [fitted.model.unknowns[index] for index in indices]
    is_logarithmic = np.array([each.is_logarithmic for each in unknowns], bool)
    sizes = np.where(is_logarithmic | (fitted.point[indices] == 0), 1.0, fitted.point[indices])
    combinations = []
    for changes in simplest_basis(weak_directions(information)):
        powers = np.where(abs(changes) < 0.05 * np.minimum(1, abs(sizes)), 0.0, changes / sizes)
        powers = (powers / powers[abs(powers).argmax()]).round(2).tolist()
        combinations.append({each.name: n for each, n in zip(unknowns, powers, strict=True) if n})
    return combinations
