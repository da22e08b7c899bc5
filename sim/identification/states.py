"""Estimates of the state at the start of each segment, of which a log shows only a part."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from edgeevo.core.arrays import F64Array
from edgeevo.sim.backends.interpreter import first_state
from edgeevo.sim.identification.model import Model
from edgeevo.sim.identification.noise import reweighted, typical_changes
from edgeevo.sim.identification.segments import Data, Segments
from edgeevo.sim.identification.shooting import Shooting, StateFit
from edgeevo.sim.plants.state_variables import state_variables
from edgeevo.sim.tracing.forms import flatten

SHORTEST = 8  # steps in a segment, over which even a poor guess follows the log
RESETS = 64  # that are tried as the start of each segment


def first_estimate(
    model: Model, data: Data, point: F64Array, horizon: int, mapper: Callable[..., Any] = map
) -> Shooting:
    """Return the model on short segments, of at most `horizon` steps, with their states fitted."""
    task, is_float = model.task, model.simulator.is_float
    resets = [flatten(first_state(task.functions, seed)) for seed in range(RESETS)]
    starts = np.array(resets + [flatten(task.equilibrium)] * (task.equilibrium is not None), float)
    spreads = {each.place: each.spread for each in state_variables(task)}
    scales = [spreads.get(n) or abs(starts[0, n]) or 1.0 for n in np.flatnonzero(is_float).tolist()]
    whole = Segments.of(data, data.longest)
    states = np.tile(starts[0], (len(whole.rows), 1))
    deviations = typical_changes(data)
    shooting = Shooting(model, data, whole, point, states, deviations, np.array(scales), mapper)

    # One run through each log gets clocks and counters right, and much else if it is stable.
    measured = np.isfinite(data.observations).sum() / len(data.actions)
    steps = max(SHORTEST, int(3 * len(scales) / measured))
    shooting = resegmented(shooting, min(steps, horizon))
    return with_continuity(better_states(shooting, _on_first_readings(shooting, starts)))


def states_for(like: Shooting, data: Data, horizon: int, *, is_fitted: bool = True) -> Shooting:
    """Return the plant of `like` on other data, with only the states fitted.

    A fit knows the sizes of its errors. For a guess they are measured as the segments grow.
    """
    shooting = first_estimate(like.model, data, like.point, horizon, like.map)
    steps = shooting.segments.steps
    while True:
        shooting = (
            replace(shooting, deviations=like.deviations) if is_fitted else reweighted(shooting)
        )
        shooting = shooting.fit_states().shooting
        if steps >= min(horizon, data.longest):
            return shooting.fit_states().shooting
        steps = min(horizon, 4 * steps)
        shooting = resegmented(shooting, steps)


def resegmented(shooting: Shooting, horizon: int) -> Shooting:
    """Return it with other segments, which start on the present simulations."""
    table, segments = _state_table(shooting), Segments.of(shooting.data, horizon)
    table[shooting.segments.first_rows] = shooting.states
    return replace(shooting, segments=segments, states=table[segments.first_rows])


def with_continuity(shooting: Shooting) -> Shooting:
    """Start a segment where the one before it ends, if that leads to a much better fit."""
    best = shooting.fit_states()
    for _ in range(3):
        before = best.shooting
        ends = _state_table(before)[before.segments.first_rows]
        tried = _better(best, replace(before, states=ends).fit_states(8))
        best, has_changed = tried, (tried.costs < best.costs).any()
        if not has_changed:
            break
    floats = best.shooting.states[:, shooting.model.simulator.is_float]
    spreads = np.subtract(*np.percentile(floats, [75, 25], axis=0))
    return replace(best.shooting, state_scales=np.maximum(shooting.state_scales, spreads))


def growth(shooting: Shooting) -> float:
    """Return the factor by which an error in the state grows over the more unstable segments."""
    shooting = _sampled(shooting, 200)
    floats, scales = np.flatnonzero(shooting.model.simulator.is_float), shooting.state_scales
    step = shooting.model.simulator.precision
    starts = np.repeat(shooting.states[None], 1 + len(floats), axis=0)
    starts[1 + np.arange(len(floats)), :, floats] += step * scales[:, None]
    ends = np.array([shooting.trajectory(each)[:, -1, floats] for each in starts])
    transitions = np.nan_to_num(((ends[1:] - ends[0]) / (step * scales)).transpose(1, 2, 0))
    radii = abs(np.linalg.eigvals(np.clip(transitions, -1e9, 1e9))).max(axis=1, initial=0)
    return float(np.percentile(radii, 75))


def _sampled(shooting: Shooting, most: int) -> Shooting:
    which = slice(None, None, -(-len(shooting.states) // most))
    return replace(shooting, segments=shooting.segments.take(which), states=shooting.states[which])


def _state_table(shooting: Shooting) -> F64Array:
    """Return the simulated state at each row. A run that has diverged keeps its first state."""
    segments, later = shooting.segments, shooting.trajectory()
    later = np.where(
        (abs(later) < 1e12).all(axis=2, keepdims=True), later, shooting.states[:, None]
    )
    table = np.zeros((len(shooting.data.actions), shooting.states.shape[1]))
    table[segments.first_rows] = shooting.states
    table[segments.rows[segments.is_inside]] = later[segments.is_inside]
    return table


def _on_first_readings(shooting: Shooting, starts: F64Array) -> Shooting:
    """Start each segment from the nearest of these states, and move that onto its first readings.

    Only what the readings show directly is moved. A speed would otherwise help a position to
    cover a long distance, and the fit might not recover from that.
    """
    opening = shooting.segments.opening(1)
    first = replace(shooting, segments=opening.take(np.zeros(len(starts), int)), states=starts)
    seen = first.simulate()[:, 0]
    nearest = np.zeros(len(opening.rows), int)
    least = np.full(len(nearest), np.inf)
    for index, each in enumerate(seen):
        distance = np.nansum(abs(opening.targets[:, 0] - each) / shooting.deviations, axis=1)
        nearest[distance < least], least = index, np.minimum(least, distance)
    first = replace(shooting, segments=opening, states=starts[nearest])
    distances = np.nan_to_num(abs(first.errors()), posinf=0).mean(axis=(0, 1))
    first = replace(first, deviations=np.maximum(first.deviations, 1e-3 * distances))
    rows = first.linearise(first.perturbed([]), slice(None), first.states).rows
    effects = abs(rows[:, 1:, : len(distances)]).mean(axis=0)
    is_shown = (effects > 0.5 * effects.max(axis=0, initial=0)).any(axis=1)
    first = replace(first, state_scales=first.state_scales * np.where(is_shown, 100, 1e-3))
    return replace(shooting, states=first.fit_states().shooting.states)


def better_states(shooting: Shooting, other: Shooting) -> Shooting:
    """Fit the states from both starts, and take the other's where that is clearly better."""
    return _better(shooting.fit_states(), other.fit_states()).shooting


def _better(kept: StateFit, other: StateFit) -> StateFit:
    takes = other.costs < 0.7 * kept.costs - 1
    states = np.where(takes[:, None], other.shooting.states, kept.shooting.states)
    return StateFit(replace(kept.shooting, states=states), np.where(takes, other.costs, kept.costs))
