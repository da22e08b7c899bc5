"""Multiple shooting: least squares on short simulations, each from a state that is also fitted.

The states are eliminated by variable projection (Golub and Pereyra). For any values of the
unknowns, each segment's state is fitted by itself, so scipy's optimiser sees only the unknowns.
Time and memory therefore grow in proportion to the log.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from edgeevo.core.arrays import F64Array, Ints
from edgeevo.sim.identification.model import Model, Variants
from edgeevo.sim.identification.segments import Data, Segments

CHUNK = 1 << 19  # simulated numbers at a time, which bounds the memory
OUTLIER = 4.0  # deviations, beyond which an error counts by its size and not its square (Huber)
FAILED = 1e6  # deviations: the error of a simulation that does not stay finite
STATE_PRIOR = 10.0  # of a state's scale: how far it may move if the segment says nothing of it


class Linearised(NamedTuple):
    """The errors of some segments in deviations, and their derivatives."""

    costs: F64Array  # [segment]
    errors: F64Array  # [segment, number]
    by_state: F64Array  # [segment, float of the state, number], in units of the states' scales
    by_unknown: F64Array  # [segment, unknown, number]


@dataclass(frozen=True)
class Shooting:
    """A model on the segments of some logs, with the present estimate of all that is unknown."""

    model: Model
    data: Data
    segments: Segments
    point: F64Array  # the coordinate of each unknown
    states: F64Array  # [segment, number], at each one's first row
    deviations: F64Array  # [observation]: the unit of its errors
    state_scales: F64Array  # [float of the state]
    map: Callable[..., Iterator[Any]] = map

    def chunks(self, function: Callable[[slice], Any], variants: int, count: int = 0) -> list[Any]:
        """Call a function on slices of the segments, each of which fits in memory."""
        size = max(1, CHUNK // (variants * self.segments.targets[0].size))
        count = count or len(self.states)
        slices = [slice(first, first + size) for first in range(0, count, size)]
        return list((self.map if slices[1:] else map)(function, slices))

    def simulate(self) -> F64Array:
        """Return the predictions `[segment, step, observation]`."""
        variants = self.model.variants(self.point[None], self.data)
        return self._simulate(variants, self.segments, self.states[:, None])[:, 0]

    def errors(self) -> F64Array:
        """Return the predictions less the targets. A failed prediction's error is infinite."""
        errors = self._wrapped(self.simulate() - self.segments.targets)
        return np.where(np.isnan(errors) & np.isfinite(self.segments.targets), np.inf, errors)

    def trajectory(self, states: F64Array | None = None) -> F64Array:
        """Return the state after each step, as `[segment, step, number]`."""
        variants = self.model.variants(self.point[None], self.data)
        starts = (self.states if states is None else states)[:, None]
        runs = variants.runs(self.segments.first_rows, starts, self.segments.steps)
        return self.model.simulator.states(runs)[:, 0]

    def linearise(
        self, variants: Variants, steps: F64Array, which: Any, states: F64Array, side: float = 1.0
    ) -> Linearised:
        """Differentiate by the states, and by the unknowns in which the later variants differ.

        `steps` are those differences, and `side` is a factor on the ones in the states.
        """
        simulator, segments = self.model.simulator, self.segments.take(which)
        floats = np.flatnonzero(simulator.is_float)
        steps = np.concatenate([np.full(len(floats), side * simulator.precision), steps])
        starts = np.repeat(states[:, None], 1 + len(steps), axis=1)
        starts[:, 1 + np.arange(len(floats)), floats] += steps[: len(floats)] * self.state_scales
        order = np.maximum(np.arange(1 + len(steps)) - len(floats), 0)
        seen = self._simulate(variants.take(order), segments, starts)
        errors = self._wrapped(seen[:, 0] - segments.targets) / self.deviations
        costs, errors, slopes = _robust(errors, np.isfinite(segments.targets))
        changes = self._wrapped(seen[:, 1:] - seen[:, :1])
        changes *= (slopes / self.deviations)[:, None]
        changes = changes.reshape(len(states), len(steps), -1) / steps[:, None]
        changes[~(abs(changes) < 1e100)] = 0.0
        errors = errors.reshape(len(states), -1)
        return Linearised(costs, errors, changes[:, : len(floats)], changes[:, len(floats) :])

    def perturbed(self, free: Sequence[int], side: float = 1.0) -> tuple[Variants, F64Array]:
        """Return the plant and then a variant for each free unknown, with their differences."""
        steps = self.model.differences(free, side)
        points = np.tile(self.point, (1 + len(free), 1))
        points[1 + np.arange(len(free)), free] += steps
        return self.model.variants(points, self.data), steps

    def fit_states(self, iterations: int = 20, centres: F64Array | None = None) -> "StateFit":
        """Fit each segment's state by Levenberg-Marquardt, with a weak prior about `centres`."""
        variants, steps = self.perturbed([])
        floats, scales = self.model.simulator.is_float, self.state_scales
        centres, prior = self.states if centres is None else centres, _state_prior(len(scales))
        states, identity = self.states.copy(), np.eye(len(scales))

        def measure(which: Ints, trial: F64Array) -> list[F64Array]:
            def part(rows: slice) -> tuple[F64Array, ...]:
                local = self.linearise(variants, steps, which[rows], trial[rows])
                gradient = np.vecdot(local.by_state, local.errors[:, None])
                return local.costs, gradient, local.by_state @ local.by_state.mT

            parts = self.chunks(part, 1 + len(scales), len(which))
            cost, gradient, hessian = map(np.concatenate, zip(*parts, strict=True))
            away = np.nan_to_num((trial - centres[which])[:, floats] / scales)
            pull = away @ prior
            return [cost + np.vecdot(away, pull), gradient + pull, hessian + prior]

        active, damping = np.arange(len(states)), np.zeros(len(states))
        cost, gradient, hessian = measure(active, states)
        for _ in range(iterations):
            damped = hessian[active] * (1 + identity * (damping[active, None, None] + 1e-12))
            step = -np.linalg.solve(damped, gradient[active, :, None])[..., 0]
            gains = -np.vecdot(step, gradient[active]) > 1e-5 * cost[active] + 1e-4
            active, step = active[gains], step[gains]
            if not len(active):
                break
            trial = states[active]
            trial[:, floats] += step * scales
            tried = measure(active, trial)
            better = tried[0] < cost[active]
            for kept, new in zip((states, cost, gradient, hessian), (trial, *tried), strict=True):
                kept[active[better]] = new[better]
            damping[active] = np.where(better, damping[active] / 10, damping[active] * 30 + 1e-3)
        return StateFit(replace(self, states=states), cost)

    def project(self, local: Linearised, away: F64Array | None = None) -> tuple[F64Array, F64Array]:
        """Remove from the errors and their derivatives all that a change of the states can undo.

        Return the rows `[segment, 1 + unknown, number]`, of which the first has the errors, and
        the changes of the states `[segment, float, 1 + unknown]` that do it. The states' prior,
        from whose centre they are `away`, adds some numbers at the end.
        """
        _, errors, by_state, by_unknown = local
        count, floats = by_state.shape[:2]
        rows = np.concatenate([errors[:, None], by_unknown], axis=1)
        prior_rows = np.zeros((count, rows.shape[1], floats))
        prior_rows[:, 0] = 0.0 if away is None else away / STATE_PRIOR
        hessian = by_state @ by_state.mT * (1 + 1e-12 * np.eye(floats)) + _state_prior(floats)
        moves = -np.linalg.solve(hessian, by_state @ rows.mT + prior_rows.mT / STATE_PRIOR)
        parts = rows + moves.mT @ by_state, prior_rows + moves.mT / STATE_PRIOR
        return np.concatenate(parts, axis=2), moves

    def normal_equations(
        self, free: Sequence[int], centres: F64Array | None = None
    ) -> tuple[F64Array, F64Array]:
        """Return the products of the rows of `project` with each other, and its changes."""
        variants, steps = self.perturbed(free)
        away = self.states - (self.states if centres is None else centres)
        away = np.nan_to_num(away[:, self.model.simulator.is_float] / self.state_scales)

        def part(which: slice) -> tuple[F64Array, F64Array]:
            local = self.linearise(variants, steps, which, self.states[which])
            rows, moves = self.project(local, away[which])
            flat = rows.transpose(1, 0, 2).reshape(1 + len(free), -1)
            return flat @ flat.T, moves

        parts = self.chunks(part, 1 + len(self.state_scales) + len(free))
        return sum(each[0] for each in parts), np.concatenate([each[1] for each in parts])

    def fit(self, free: Sequence[int], tolerance: float = 1e-3, evaluations: int = 25) -> Self:
        """Fit these unknowns and the states, until the cost falls by less than `tolerance` of it."""
        start = self.fit_states().shooting
        return _Problem(start, list(free)).solve(tolerance, evaluations) if free else start  # type: ignore[return-value]

    def _simulate(self, variants: Variants, segments: Segments, starts: F64Array) -> F64Array:
        runs = variants.runs(segments.first_rows, starts, segments.steps)
        seen = self.model.simulator.observations(runs)
        if variants.offsets.any():
            seen += variants.offsets[:, None]
        return seen

    def _wrapped(self, differences: F64Array) -> F64Array:
        for index, signal in enumerate(self.model.signals):
            if signal.turn:
                angles = differences[..., index]
                angles -= signal.turn * np.rint(angles / signal.turn)
        return differences


class StateFit(NamedTuple):
    """The result of `Shooting.fit_states`."""

    shooting: Shooting
    costs: F64Array  # [segment]


def _state_prior(count: int) -> F64Array:
    return np.eye(count) / STATE_PRIOR**2


def _robust(errors: F64Array, is_measured: Any) -> tuple[F64Array, F64Array, F64Array]:
    """Return each segment's Huber loss, the weighted errors, and their weights."""
    has_failed = ~(abs(errors) < FAILED)
    errors = np.where(is_measured, np.where(has_failed, FAILED, errors), 0.0)
    sizes = abs(errors)
    capped = np.minimum(sizes, OUTLIER)
    weights = (is_measured & ~has_failed) * np.sqrt(OUTLIER / np.maximum(sizes, OUTLIER))
    return (capped * (2 * sizes - capped)).sum(axis=(1, 2)), errors * weights, weights


class _Problem:
    """The fit as scipy sees it.

    Gauss-Newton needs only the products of the errors and their derivatives. So in place of a row
    for each error, scipy gets a small triangular factor with the same products.
    """

    def __init__(self, start: Shooting, free: list[int]) -> None:
        unknowns = [start.model.unknowns[index] for index in free]
        self._free, self._centres, self._best, self._tried = free, start.states, start, start
        self._guess = start.model.guess[free]
        self._deviations = np.array([each.deviation for each in unknowns])
        self._bounds = np.array([each.bounds for each in unknowns]).T
        self._moves = np.zeros((len(start.states), len(start.state_scales), len(free)))
        # scipy takes its first trust region from the size of the start, which this makes 1.
        self._origin = start.point[free] - len(free) ** -0.5

    def solve(self, tolerance: float, evaluations: int) -> Shooting:
        from scipy.optimize import least_squares

        start = np.clip(self._best.point[self._free], *(self._bounds + [[1e-3], [-1e-3]]))
        least_squares(
            self._errors,
            start - self._origin,
            self._jacobian,
            bounds=self._bounds - self._origin,
            ftol=max(tolerance, 1e-12),
            xtol=1e-7,
            max_nfev=evaluations,
        )
        return self._best

    def _prior(self, shooting: Shooting) -> F64Array:
        return (shooting.point[self._free] - self._guess) / self._deviations

    def _errors(self, shifted: F64Array) -> F64Array:
        best = self._best
        point, states = best.point.copy(), best.states.copy()
        point[self._free] = shifted + self._origin
        moves = self._moves @ (point - best.point)[self._free]
        states[:, best.model.simulator.is_float] += moves * best.state_scales
        self._tried, costs = replace(best, point=point, states=states).fit_states(6, self._centres)
        self._norm = np.sqrt(costs.sum() + np.sum(self._prior(self._tried) ** 2)) + 1e-150
        return np.concatenate([[self._norm], np.zeros(len(shifted))])

    def _jacobian(self, shifted: F64Array) -> F64Array:
        """scipy asks for this at each point that it accepts, which is the last that it tried."""
        self._best = self._tried
        products, moves = self._best.normal_equations(self._free, self._centres)
        self._moves = moves[..., 1:]
        gradient = (products[0, 1:] + self._prior(self._best) / self._deviations) / self._norm
        rest = products[1:, 1:] + np.diag(self._deviations**-2) - np.outer(gradient, gradient)
        values, vectors = np.linalg.eigh(rest)
        return np.vstack([gradient, np.sqrt(np.maximum(values, 0))[:, None] * vectors.T])
