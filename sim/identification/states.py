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
    scales = [spreads.get(n) or abs(starts[0, n]) or 1.0 for n in np.flatnonzero(is_float)]
    whole = Segments.of(data, data.longest)
    states = np.tile(starts[0], (len(whole.rows), 1))
    deviations = typical_changes(data)
    shooting = Shooting(model, data, whole, point, states, deviations, np.array(scales), mapper)

    # One run through each log gets clocks and counters right, and much else if it is stable.
    measured = np.isfinite(data.observations).sum() / len(data.actions)
    steps = max(SHORTEST, int(3 * len(scales) / measured))
    shooting = resegmented(shooting, min(steps, horizon))
    return with_continuity(better_states(shooting, _from_nearest(shooting, starts)))


def states_for(like: Shooting, data: Data, point: F64Array, horizon: int) -> Shooting:
    """Return the model of `like` on other data, with only the states fitted."""
    shooting = first_estimate(like.model, data, point, horizon, like.map)
    steps = shooting.segments.steps
    while steps < min(horizon, data.longest):
        steps = min(horizon, 4 * steps)
        shooting = resegmented(reweighted(shooting), steps).fit_states().shooting
    return reweighted(shooting).fit_states().shooting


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


def _from_nearest(shooting: Shooting, starts: F64Array) -> Shooting:
    """Start each segment from the one of these states whose first steps are nearest to the log."""
    opening = shooting.segments.opening(1)
    first = replace(shooting, segments=opening.take(np.zeros(len(starts), int)), states=starts)
    seen = first.simulate()[:, 0]
    nearest = np.zeros(len(opening.rows), int)
    least = np.full(len(nearest), np.inf)
    for index, each in enumerate(seen):
        distance = np.nansum(abs(opening.targets[:, 0] - each) / shooting.deviations, axis=1)
        nearest[distance < least], least = index, np.minimum(least, distance)
    return replace(shooting, states=starts[nearest])


def better_states(shooting: Shooting, other: Shooting) -> Shooting:
    """Fit the states from both starts, and take the other's where that is clearly better."""
    return _better(shooting.fit_states(), other.fit_states()).shooting


def _better(kept: StateFit, other: StateFit) -> StateFit:
    takes = other.costs < 0.7 * kept.costs - 1
    states = np.where(takes[:, None], other.shooting.states, kept.shooting.states)
    return StateFit(replace(kept.shooting, states=states), np.where(takes, other.costs, kept.costs))
