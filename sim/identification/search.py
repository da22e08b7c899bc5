"""The order in which the unknowns are fitted, from a poor guess and short segments to long ones."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from edgeevo.sim.identification.model import DELAY, IMPERFECTIONS, LAG, PARAMETER, WEIGHT
from edgeevo.sim.identification.noise import VISIBLE_MISFIT, are_lost, misfit, reweighted
from edgeevo.sim.identification.shooting import Shooting
from edgeevo.sim.identification.states import SHORTEST, growth, resegmented, with_continuity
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
    fitted = [index for index in shooting.model.indices(PARAMETER, DELAY) if index in allowed]
    shooting = _best_start(shooting, fitted)
    shooting = _best_start(reweighted(with_continuity(shooting)), fitted)
    steps, horizon = shooting.segments.steps, min(horizon, shooting.data.longest)
    while steps < horizon:
        grown = growth(shooting)
        if grown**2 > MOST_GROWTH and not is_stated:
            break
        steps = min(horizon, steps * (4 if grown**4 < MOST_GROWTH else 2))
        longer = _best_start(reweighted(with_continuity(resegmented(shooting, steps))), fitted)
        # In a chain of integrators, such as a drone's, errors grow much but no eigenvalue shows it.
        if (are_lost(longer) & ~are_lost(shooting)).any() and not is_stated:
            break
        shooting = longer
    return shooting


def _best_start(shooting: Shooting, fitted: list[int]) -> Shooting:
    """Fit these unknowns from the present values, and from others that may lead to a better fit.

    Short segments can mislead, so while more than noise is left, the guess gets another chance.
    """
    model, free = shooting.model, differentiable(shooting, fitted)

    def better(kept: Shooting, start: Shooting) -> Shooting:
        other = start.fit(free)
        return other if _is_clearly_less(other.cost(), kept.cost()) else kept

    best = shooting.fit(free)
    if shooting.point.tolist() != model.guess.tolist() and misfit(best) > VISIBLE_MISFIT:
        best = better(best, replace(shooting, point=model.guess))
    for index in set(fitted) & set(model.indices(DELAY)):
        for start in (best, shooting) if shooting.segments.steps <= SHORTEST else (best,):
            if other := _other_delay(start, [each for each in free if each != index], index):
                best = better(best, other)
    if best.point[model.indices(DELAY, LAG)].any():  # so the commands before each log matter
        best = better(best, replace(best, model=replace(model, was_running=not model.was_running)))
    # With little excitation, a wrong delay and gain can fit as well as the right ones.
    delays, point = model.indices(DELAY), shooting.point.copy()
    if (best.point[delays] != model.guess[delays]).any():
        point[delays] = model.guess[delays]
        plain = replace(shooting, point=point, model=replace(model, was_running=False))
        plain = plain.fit([index for index in free if index not in delays])
        best = best if _is_clearly_less(best.cost(), plain.cost()) else plain
    return reweighted(best)


def _is_clearly_less(cost: float, other: float) -> bool:
    return cost < 0.98 * other - 10


def differentiable(shooting: Shooting, indices: list[int]) -> list[int]:
    """Return these unknowns without the delay of a choice, which is a whole number."""
    if isinstance(shooting.model.task.action, Continuous):
        return indices
    return [index for index in indices if index not in shooting.model.indices(DELAY)]


def converged(shooting: Shooting, free: list[int]) -> Shooting:
    """Fit until the next step would be a small part of the uncertainty, and reweight."""
    for _ in range(3):
        before = shooting.deviations
        shooting = reweighted(_tightly(shooting, free))
        if np.allclose(shooting.deviations, before, rtol=0.1, atol=0):
            break
    return shooting


def _tightly(shooting: Shooting, free: list[int]) -> Shooting:
    """Errors that are not white are worth far fewer readings, so they allow an earlier stop."""
    count = np.isfinite(shooting.segments.targets).sum()
    if shooting.model.indices(WEIGHT):  # a network would go on to fit more than was validated
        return shooting.fit(free)
    return shooting.fit(free, min(1e-3, 0.05 * misfit(shooting) ** 2 / count), evaluations=40)


def select_imperfections(shooting: Shooting, allowed: list[int]) -> Solution:
    """Fit all that is allowed, and then drop each imperfection that the logs do not show.

    One that the task declares is kept. A delay becomes whole, if that fits as well.
    """
    model, free = shooting.model, differentiable(shooting, allowed)
    unknowns, optional = model.unknowns, set(model.indices(*IMPERFECTIONS))
    extra = {index for index in optional if not shooting.point[index]} - set(model.indices(DELAY))
    simple, shooting = shooting, converged(shooting, free)
    # An actuator's lag can stand in for one of the plant's own, and then both look certain.
    fewer = [index for index in free if index not in extra]
    simple = _tightly(replace(simple, deviations=shooting.deviations), fewer)
    if simple.cost() < shooting.cost() + SIGNIFICANT**2 + len(extra):
        shooting, free = simple, fewer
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


def second_attempt(solution: Solution, allowed: list[int]) -> Solution:
    """Lengthen the segments again with every imperfection free, if that leaves only noise.

    Without the dead zone, say, long simulations can end in a minimum that adding it does not leave.
    """
    shooting, steps = solution.shooting, 4 * SHORTEST
    free, horizon = differentiable(shooting, allowed), shooting.segments.steps
    if horizon <= steps or misfit(shooting) <= VISIBLE_MISFIT:
        return solution
    while True:
        shooting = reweighted(with_continuity(resegmented(shooting, min(steps, horizon))))
        shooting = reweighted(shooting.fit(free))
        if misfit(shooting) > VISIBLE_MISFIT:
            return solution
        if steps >= horizon:
            return select_imperfections(shooting, allowed)
        steps *= 4


def _other_delay(shooting: Shooting, free: list[int], index: int) -> Shooting | None:
    """Return it with a whole delay that promises a better fit, if there is one.

    The error has many minima in the delay if the commands change fast.
    """
    precision = np.diag([shooting.model.unknowns[each].deviation ** -2.0 for each in free])
    shooting, trials = shooting.fit_states().shooting, {}

    def predicted(delay: float) -> float:
        """Return about the cost that a fit of the free unknowns would reach."""
        point = shooting.point.copy()
        point[index] = delay
        trials[delay], costs = replace(shooting, point=point).fit_states(3)
        products = trials[delay].normal_equations(free)[0]
        hessian = products[1:, 1:] * (1 + 1e-9 * np.eye(len(free))) + precision
        return float(costs.sum() - products[0, 1:] @ np.linalg.solve(hessian, products[0, 1:]))

    best = present = shooting.point[index]
    costs, longest = {present: predicted(present)}, min(shooting.data.longest / 4, MAX_DELAY)
    # Longer segments need only look at the neighbours of a delay that shorter ones have found.
    wanted = {*SCANNED_DELAYS} if shooting.segments.steps <= 4 * SHORTEST else set()
    while wanted := {*wanted, round(best) - 1, round(best) + 1} - costs.keys():
        costs |= {each: predicted(each) if 0 <= each <= longest else np.inf for each in wanted}
        best = min(costs, key=costs.__getitem__)
    return trials[best] if _is_clearly_less(costs[best], costs[present]) else None
