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
from edgeevo.core.jit.decorators import inline, kernel
from edgeevo.sim.identification.model import Model, Variants
from edgeevo.sim.identification.segments import Data, Segments

CHUNK = 1 << 18  # simulated numbers at a time, which bounds the memory
OUTLIER = 4.0  # deviations, beyond which an error counts by its size and not its square (Huber)
FAILED = 1e6  # deviations: the error of a simulation that does not stay finite
STATE_PRIOR = 10.0  # of a state's scale: how far it may move if the segment says nothing of it


class Linearised(NamedTuple):
    """The errors of some segments in deviations, with their derivatives.

    `rows` is `[segment, row, number]`. Row 0 has the errors, and then come their derivatives by
    each float of the state, in units of its scale, and by each unknown. The last numbers of a row
    are for the states' prior.
    """

    costs: F64Array  # [segment]
    rows: F64Array
    floats: int

    def projected(self) -> tuple[F64Array, F64Array]:
        """Remove from the errors and the unknowns' rows all that a change of the states can undo.

        Return those rows, and the changes `[segment, float, row]` that do it.
        """
        by_state = self.rows[:, 1 : 1 + self.floats]
        rows = np.delete(self.rows, slice(1, 1 + self.floats), axis=1)
        hessian = by_state @ by_state.mT * (1 + 1e-12 * np.eye(self.floats))
        moves: Any = -np.linalg.solve(hessian, by_state @ rows.mT)
        rows += moves.mT @ by_state
        return rows, moves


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

    def chunks(
        self, function: Callable[[slice], Any], variants: int, count: int = 0
    ) -> Iterator[Any]:
        """Call a function on slices of the segments, each of which fits in memory."""
        size = max(1, CHUNK // (variants * self.segments.targets[0].size))
        count = count or len(self.states)
        slices = [slice(first, first + size) for first in range(0, count, size)]
        return (self.map if slices[1:] else map)(function, slices)

    def simulate(self) -> F64Array:
        """Return the predictions `[segment, step, observation]`."""
        variants = self.model.variants(self.point[None], self.data)
        return self._simulate(variants, self.segments, self.states[:, None])[:, 0]

    def errors(self) -> F64Array:
        """Return the predictions less the targets. A failed prediction's error is infinite."""
        errors, turns = self.simulate() - self.segments.targets, self._turns
        errors -= turns * np.rint(errors / np.where(turns, turns, np.inf))
        return np.where(np.isnan(errors) & np.isfinite(self.segments.targets), np.inf, errors)

    def by_row(self) -> F64Array:
        """Return the predictions `[row, observation]`, with an angle in the turn of the log's."""
        segments, errors = self.segments, self.errors()
        predictions = np.where(np.isfinite(errors), segments.targets + errors, self.simulate())
        table = np.full(self.data.observations.shape, np.nan)
        table[segments.rows[segments.is_inside]] = predictions[segments.is_inside]
        return table

    def trajectory(self, states: F64Array | None = None) -> F64Array:
        """Return the state after each step, as `[segment, step, number]`."""
        variants = self.model.variants(self.point[None], self.data)
        starts = (self.states if states is None else states)[:, None]
        runs = variants.runs(self.segments.first_rows, starts, self.segments.steps)
        return self.model.simulator.states(runs)[:, 0]

    def linearise(
        self,
        perturbed: "Perturbed",
        which: Ints | slice,
        states: F64Array,
        centres: F64Array | None = None,
    ) -> Linearised:
        """Simulate some segments from these states, whose weak prior lies about `centres`."""
        variants, steps, side = perturbed
        simulator, segments = self.model.simulator, self.segments.take(which)
        floats = np.flatnonzero(simulator.is_float)
        steps = np.concatenate([np.full(len(floats), side * simulator.precision), steps])
        starts = np.repeat(states[:, None], 1 + len(steps), axis=1)
        starts[:, 1 + np.arange(len(floats)), floats] += steps[: len(floats)] * self.state_scales
        order = np.maximum(np.arange(1 + len(steps)) - len(floats), 0)
        seen = self._simulate(variants.take(order), segments, starts)
        rows = np.zeros((len(states), 1 + len(steps), segments.targets[0].size + len(floats)))
        costs = np.zeros(len(states))
        _differentiate(seen, segments.targets, self.deviations, self._turns, steps, rows, costs)
        diagonal = np.arange(len(floats))
        rows[:, 1 + diagonal, diagonal - len(floats)] = 1 / STATE_PRIOR
        if centres is not None and len(floats):
            away = (states - centres)[:, floats] / (STATE_PRIOR * self.state_scales)
            rows[:, 0, -len(floats) :] = away
            costs += np.vecdot(away, away)
        return Linearised(costs, rows, len(floats))

    def perturbed(self, free: Sequence[int], side: float = 1.0) -> "Perturbed":
        """Return the variants that finite differences in these unknowns need."""
        steps = self.model.differences(free, side)
        points = np.tile(self.point, (1 + len(free), 1))
        points[1 + np.arange(len(free)), free] += steps
        return Perturbed(self.model.variants(points, self.data), steps, side)

    def fit_states(self, iterations: int = 20, centres: F64Array | None = None) -> "StateFit":
        """Fit each segment's state by Levenberg-Marquardt, with a weak prior about `centres`."""
        floats, scales = self.model.simulator.is_float, self.state_scales
        perturbed, prior = self.perturbed([]), self.states if centres is None else centres
        states, identity = self.states.copy(), np.eye(len(scales))

        def measure(which: Ints, trial: F64Array) -> list[F64Array]:
            def part(some: slice) -> tuple[F64Array, ...]:
                chosen = which[some]
                costs, rows, _ = self.linearise(perturbed, chosen, trial[some], prior[chosen])
                products = rows[:, 1:] @ rows.mT
                return costs, products[..., 0], products[..., 1:]

            parts = self.chunks(part, 1 + len(scales), len(which))
            return [*map(np.concatenate, zip(*parts, strict=True))]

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

    def cost(self) -> float:
        """Return the sum of the squared errors in deviations, with outliers as Huber has them."""
        return float(self.fit_states(0).costs.sum())

    def normal_equations(
        self, free: Sequence[int], centres: F64Array | None = None
    ) -> tuple[F64Array, F64Array]:
        """Return the products of the projected rows with each other, and the states' changes."""
        perturbed, prior = self.perturbed(free), self.states if centres is None else centres

        def part(which: slice) -> tuple[F64Array, F64Array]:
            local = self.linearise(perturbed, which, self.states[which], prior[which])
            rows, moves = local.projected()
            return (rows @ rows.mT).sum(axis=0), moves

        parts = [*self.chunks(part, 1 + len(self.state_scales) + len(free))]
        products: Any = sum(each[0] for each in parts)
        return products, np.concatenate([each[1] for each in parts])

    def fit(self, free: Sequence[int], tolerance: float = 1e-3, evaluations: int = 25) -> Self:
        """Fit these unknowns and the states, until the cost falls by under `tolerance` of it."""
        start = self.fit_states().shooting
        return _Problem(start, list(free)).solve(tolerance, evaluations) if free else start  # type: ignore[return-value]

    def _simulate(self, variants: Variants, segments: Segments, starts: F64Array) -> F64Array:
        runs = variants.runs(segments.first_rows, starts, segments.steps)
        seen = self.model.simulator.observations(runs)
        if variants.offsets.any():
            seen += variants.offsets[:, None]
        return seen

    @property
    def _turns(self) -> F64Array:
        return np.array([signal.turn for signal in self.model.signals], float)


class Perturbed(NamedTuple):
    """The plant, and then a variant of it for each of some unknowns."""

    variants: Variants
    steps: F64Array  # the differences in those unknowns
    side: float  # a factor on the differences in the states


class StateFit(NamedTuple):
    """The result of `Shooting.fit_states`."""

    shooting: Shooting
    costs: F64Array  # [segment]


@inline
def _wrapped(difference: Any, turn: Any) -> Any:
    return difference - turn * np.rint(difference / turn) if turn else difference


@kernel
def _differentiate(
    seen: F64Array,
    targets: F64Array,
    deviations: F64Array,
    turns: F64Array,
    steps: F64Array,
    rows: F64Array,
    costs: F64Array,
) -> None:
    """Fill in Huber's loss, and the errors and derivatives with the weights that minimise it."""
    segments, variants, length, sensors = seen.shape
    weights = np.zeros(length)
    for segment in range(segments):
        for sensor in range(sensors):
            base, turn = seen[segment, 0, :, sensor], turns[sensor]
            for step in range(length):
                target, weights[step] = targets[segment, step, sensor], 0.0
                if np.isnan(target):
                    continue
                error = _wrapped(base[step] - target, turn) / deviations[sensor]
                size = abs(error) if abs(error) < FAILED else FAILED
                costs[segment] += min(size, OUTLIER) * (2 * size - min(size, OUTLIER))
                if size < FAILED:
                    weight = np.sqrt(OUTLIER / size) if size > OUTLIER else 1.0
                    rows[segment, 0, step * sensors + sensor] = weight * error
                    weights[step] = weight / deviations[sensor]
            for variant in range(1, variants):
                other, gain = seen[segment, variant, :, sensor], 1 / steps[variant - 1]
                for step in range(length):
                    slope = _wrapped(other[step] - base[step], turn) * weights[step] * gain
                    if abs(slope) < 1e100:
                        rows[segment, variant, step * sensors + sensor] = slope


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

        low, high = self._bounds
        margin = np.minimum(1e-3, (high - low) / 100)
        start = np.clip(self._best.point[self._free], low + margin, high - margin)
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
        errors: F64Array = (shooting.point[self._free] - self._guess) / self._deviations
        return errors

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
