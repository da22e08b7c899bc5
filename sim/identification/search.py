"""The order in which the unknowns are fitted, from a poor guess and short segments to long ones."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from edgeevo.sim.identification.model import DELAY, PARAMETER
from edgeevo.sim.identification.noise import reweighted
from edgeevo.sim.identification.shooting import Shooting
from edgeevo.sim.identification.states import growth, resegmented, with_continuity
from edgeevo.sim.identification.uncertainty import uncertainty
from edgeevo.sim.imperfections import MAX_DELAY
from edgeevo.sim.spaces import Continuous

MOST_GROWTH = 100  # of an error within a segment
SCANNED_DELAYS = 0, 1, 2, 3, 4, 6, 8, 11, 16, 22, 32, 45, 64
SIGNIFICANT = 3.0  # deviations from zero, or from a whole delay


class Solution(NamedTuple):
    """A fit, and which of its unknowns were left free."""

    shooting: Shooting
    free: list[int]


def lengthen(shooting: Shooting, allowed: list[int], horizon: int, is_stated: bool) -> Shooting:
    """Fit the parameters and the delay on ever longer segments, up to `horizon` steps.

    Unless the horizon was stated, this stops before an unstable plant's errors grow too much.
    """
    model = shooting.model
    delays = [index for index in model.indices(DELAY) if index in allowed]
    free = differentiable(
        shooting, [*filter(allowed.__contains__, model.indices(PARAMETER, DELAY))]
    )
    shooting = _scan_delays(shooting, free, delays)
    shooting = with_continuity(reweighted(shooting.fit(free)))
    shooting = reweighted(_scan_delays(shooting, free, delays).fit(free))
    steps, horizon = shooting.segments.steps, min(horizon, shooting.data.longest)
    while steps < horizon:
        grown = growth(shooting)
        factor = 4 if grown**4 < MOST_GROWTH and steps >= 32 else 2
        if grown**2 > MOST_GROWTH and not is_stated:
            break
        steps = min(horizon, factor * steps)
        shooting = reweighted(with_continuity(resegmented(shooting, steps)))
        shooting = reweighted(shooting.fit(free))
    return _scan_delays(shooting, free, delays)


def differentiable(shooting: Shooting, indices: list[int]) -> list[int]:
    """Return these unknowns without the delay of a choice, which is a whole number."""
    if isinstance(shooting.model.task.action, Continuous):
        return indices
    return [index for index in indices if index not in shooting.model.indices(DELAY)]


def converged(shooting: Shooting, free: list[int]) -> Shooting:
    """Fit until the next step would be a small part of the uncertainty, and reweight."""
    count = np.isfinite(shooting.segments.targets).sum()
    for _ in range(3):
        before = shooting.deviations
        shooting = reweighted(shooting.fit(free, tolerance=0.05 / count, evaluations=40))
        if np.allclose(shooting.deviations, before, rtol=0.1, atol=0):
            break
    return shooting


def select_imperfections(shooting: Shooting, allowed: list[int]) -> Solution:
    """Fit all that is allowed, and then drop each imperfection that the logs do not show.

    One that the task declares is kept. A delay becomes whole, if that fits as well.
    """
    unknowns, free = shooting.model.unknowns, differentiable(shooting, allowed)
    optional = set(shooting.model.indices("delay", "lag", "dead_zone", "offset"))
    shooting = converged(shooting, free)
    point, covariance = shooting.point.copy(), uncertainty(shooting, free).covariance
    kept = list(free)
    while True:
        choices = []
        for index in optional.intersection(kept):
            deviation = np.sqrt(max(covariance.diagonal()[free.index(index)], 1e-300))
            is_delay = unknowns[index].kind == DELAY
            plain = [] if unknowns[index].guess else [0.0]
            plain += [max(0.0, np.rint(point[index]))] if is_delay and deviation < 0.2 else []
            choices += [(abs(point[index] - each) / deviation, index, each) for each in plain]
        if not choices or min(choices)[0] > SIGNIFICANT:
            break
        # The others follow, as they would in a linear fit with this one held.
        _, index, value = min(choices)
        column = covariance[:, free.index(index)]
        gains = column / column[free.index(index)]
        point[kept] += gains[np.isin(free, kept)] * (value - point[index])
        point[index], covariance = value, covariance - np.outer(gains, column)
        kept.remove(index)
    # Far from the fit, that linear prediction may be worse than no change in the others.
    unmoved = np.where(np.isin(range(len(point)), kept), shooting.point, point)
    bounds = np.array([each.bounds for each in unknowns]).T
    trials = [
        replace(shooting, point=np.clip(each, *bounds)).fit_states() for each in (point, unmoved)
    ]
    return Solution(converged(min(trials, key=lambda fit: fit.costs.sum()).shooting, kept), kept)


def _scan_delays(shooting: Shooting, free: list[int], delays: list[int]) -> Shooting:
    """Try whole delays, since the error has many minima in them if the commands change fast."""
    others = [index for index in free if index not in delays]
    precision = np.diag([shooting.model.unknowns[each].deviation ** -2.0 for each in others])

    def predicted(index: int, delay: float) -> tuple[float, Shooting]:
        """Return about the cost that a fit of the other unknowns would reach."""
        point = shooting.point.copy()
        point[index] = delay
        trial, costs = replace(shooting, point=point).fit_states(4)
        products = trial.normal_equations(others)[0]
        hessian = products[1:, 1:] * (1 + 1e-9 * np.eye(len(others))) + precision
        return costs.sum() - products[0, 1:] @ np.linalg.solve(hessian, products[0, 1:]), trial

    for index in delays:
        longest = min(shooting.data.longest / 4, MAX_DELAY)
        tried = {shooting.point[index]: predicted(index, shooting.point[index])}
        present = tried[shooting.point[index]][0]
        wanted = {each for each in SCANNED_DELAYS if each <= longest}
        while wanted := wanted - tried.keys():
            tried |= {delay: predicted(index, delay) for delay in sorted(wanted)}
            best = round(min(tried, key=lambda delay: tried[delay][0]))
            wanted = {each for each in (best - 1, best + 1) if 0 <= each <= longest}
        cost, trial = min(tried.values(), key=lambda each: each[0])
        if cost < 0.98 * present - 10:
            shooting = trial
    return shooting
