"""Numerical linearisation of a task's `step` and `observe` at its equilibrium."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edgeevo.core.arrays import F64Array
from edgeevo.core.errors import InputError
from edgeevo.core.jit.rng import Purpose, derive_seed, uniforms
from edgeevo.sim.analysis.single_steps import SingleSteps
from edgeevo.sim.imperfections import is_fractional
from edgeevo.sim.plants.inspection import checked_signals
from edgeevo.sim.plants.state_variables import StateVariable, state_variables
from edgeevo.sim.task import Task
from edgeevo.sim.tracing.forms import flatten

STEP_SIZE = 0.02  # the size of the finite differences, as a share of a variable's spread
EXACT = 1e-9  # in spreads: anything smaller is rounding
PAIRS = 4  # of opposite offsets, for each coefficient that is fitted to the reward
LINEAR_PAIRS = 256  # these suffice where the reward is not fitted
MOST_VARIABLES, MOST_DELAY = 40, 64


class LinearModel(NamedTuple):
    """The state-space model `x' = a x + b u` and `y = c x`, in deviations from the equilibrium.

    x is in spreads, u in half ranges, and y in the observations' own units.
    """

    a: F64Array
    b: F64Array
    c: F64Array
    cost: F64Array  # [x, x]: the curvature of the reward, negated
    residual_variance: F64Array  # [y]: what `c` leaves unexplained, such as an encoder's steps
    seen: F64Array  # [y] at the equilibrium
    action: F64Array  # [u] that holds it there, in the action's own units
    spreads: F64Array  # of the plant's own variables, which come first in x


def linearise(task: Task, size: float = STEP_SIZE) -> LinearModel:
    """Fit a model by least squares to central differences, whose pairs share random numbers.

    A clock in the state never rests, so it is held at its value in the equilibrium.
    """
    if task.equilibrium is None or not task.backend.exposes_state:
        raise InputError("LQR needs a plant of plain functions, and Task(..., equilibrium=state).")
    checked_signals(task)  # refuses an equilibrium that is no state
    return _linearise(task, size, state_variables(task))


def _linearise(task: Task, size: float, variables: Sequence[StateVariable]) -> LinearModel:
    if not 1 <= len(variables) <= MOST_VARIABLES:
        raise InputError(f"LQR needs a state of 1 to {MOST_VARIABLES} floats, besides clocks.")
    rest, moving = np.array(flatten(task.equilibrium), float), [v.place for v in variables]
    spreads = np.array([each.spread or 1.0 for each in variables])
    plant, (centre, reach) = SingleSteps(task, moving), action_range(task)
    discrete, count = task.action.stage().discrete, len(moving) + len(centre)
    pairs = PAIRS * (count + 1) * (count + 2) // 2
    key = derive_seed(0, Purpose.RANDOM_ROLLOUTS)
    draws = 2 * uniforms(key, pairs * count).reshape(pairs, count) - 1
    action, few = centre, min(pairs, LINEAR_PAIRS)
    # Newton's method finds the action that holds the plant still. The last fit is the model.
    for used in [pairs] if discrete else [few, few, pairs]:
        opposed = size * np.concatenate([draws[:used], -draws[:used]])
        state_offsets, action_offsets = np.split(opposed, [len(moving)], axis=1)
        moves = reach * action_offsets
        tried = np.rint(centre + moves / size) if discrete else action + moves
        tried = tried.astype(np.float32).astype(float)  # as a policy would give them
        given = np.column_stack([np.ones(2 * used), state_offsets, (tried - action) / reach])
        states = np.tile(rest, (2 * used, 1))
        states[:, moving] += spreads * state_offsets
        after, rewards = plant.step(states, tried, np.tile(np.arange(used), 2))
        after = (after - rest)[:, moving] / spreads
        fit = np.linalg.lstsq(given, after)[0]
        drift, a, b = (part.T for part in np.split(fit, [1, 1 + len(moving)]))
        change = np.linalg.lstsq(b, -drift[:, 0], rcond=EXACT)[0]  # actuators may have one effect
        needed = action + reach * change
        action = np.clip(needed, centre - reach, centre + reach)
    # A clock advances by the same amount whatever the state and the action are.
    influence = np.abs(np.hstack([a - np.eye(len(a)), b])).max(axis=1)
    clocks = (influence < EXACT) & (np.abs(drift[:, 0]) > EXACT)
    if clocks.any():
        return _linearise(task, size, list(itertools.compress(variables, ~clocks)))
    left = np.abs(drift[:, 0] + b @ change)
    if left.max() > size:
        raise InputError(
            f"The plant cannot rest at its equilibrium {task.equilibrium}: whatever the action, "
            f"{variables[int(left.argmax())].name!r} moves on."
        )
    if b.any() and (needed != action).any() and _exceeds_bounds(b, (needed - centre) / reach, size):
        raise InputError(
            f"The plant cannot rest at its equilibrium {task.equilibrium}: that needs an action "
            f"of about {', '.join(f'{each:.3g}' for each in needed)}, which is outside the "
            "action's bounds. Widen the bounds, or give another equilibrium."
        )
    cost = _quadratic_cost(state_offsets if discrete else after, given[:, -len(centre) :], rewards)
    some = np.r_[:few, pairs : pairs + few]
    seen = plant.observe(states[some])
    fit = np.linalg.lstsq(given[some], seen)[0]
    c, residual_variance = fit[1 : 1 + len(moving)].T, (seen - given[some] @ fit).var(axis=0)
    return LinearModel(a, b, c, cost, residual_variance, fit[0], action, spreads)


def _exceeds_bounds(b: F64Array, needed: F64Array, tolerance: float) -> bool:
    """Return whether no action from -1 to 1 has nearly the effect of the action `needed`.

    Clipping would not tell, because one actuator may make up for another that is at its bound.
    """
    from scipy.optimize import lsq_linear

    effect = b / np.linalg.norm(b, 2)
    nearest = lsq_linear(effect, effect @ needed, bounds=(-1, 1))
    return bool(np.linalg.norm(nearest.fun) > tolerance)


def with_loads(model: LinearModel) -> LinearModel:
    """Return the model with a constant state for each actuator, which adds to its command."""
    count = len(model.action)
    return model._replace(
        a=np.block([[model.a, model.b], [np.zeros((count, len(model.a))), np.eye(count)]]),
        b=np.pad(model.b, ((0, count), (0, 0))),
        c=np.pad(model.c, ((0, 0), (0, count))),
        cost=np.pad(model.cost, (0, count)),
        spreads=np.pad(model.spreads, (0, count), constant_values=1),
    )


def with_actuator_states(model: LinearModel, task: Task) -> LinearModel:
    """Return the model with states added for each actuator's mid-range lag and delay."""
    imperfections = task.imperfections
    lag, delay = (
        imperfections.strength * np.mean(imperfections.ranges(name, task.actuator_names), axis=1)
        for name in ("lag", "delay")
    )
    if lag.any() and task.dt:
        kept = np.array([math.exp(-task.dt / each) if each else 0.0 for each in lag])
        model = _with_input_state(model, kept, through=1 - kept, stored=1 - kept)
    fractional = [*map(is_fractional, imperfections.ranges("delay", task.actuator_names))]
    delay = np.where(fractional, delay, np.round(delay))
    for step in range(min(math.ceil(delay.max()), MOST_DELAY // len(model.action))):
        late = np.clip(delay - step, 0, 1)  # the share of a period in which the older command acts
        model = _with_input_state(model, kept=0 * late, through=1 - late, stored=np.ceil(late))
    return model


def _with_input_state(
    model: LinearModel, kept: F64Array, through: F64Array, stored: F64Array
) -> LinearModel:
    """Add an input state `m' = kept m + stored u`. The plant gets `(1 - through) m + through u`."""
    count, one = len(model.action), np.eye(len(model.action))
    below = np.zeros((count, len(model.a)))
    return model._replace(
        a=np.block([[model.a, (1 - through) * model.b], [below, kept * one]]),
        b=np.vstack([through * model.b, stored * one]),
        c=np.pad(model.c, ((0, 0), (0, count))),
        cost=np.pad(model.cost, (0, count)),
    )


def _quadratic_cost(states: F64Array, actions: F64Array, rewards: F64Array) -> F64Array:
    """Fit a quadratic to the rewards, and return the nearest positive semidefinite cost matrix."""
    terms = np.column_stack([np.ones(len(states)), states, actions])
    row, column = np.tril_indices(terms.shape[1])
    # A product of two terms stands for two entries of the matrix.
    weight, fit = np.where(row == column, 1, math.sqrt(2)), np.zeros((terms.shape[1],) * 2)
    products = terms[:, row] * terms[:, column] * weight
    fit[row, column] = np.linalg.lstsq(products, -rewards)[0] / weight
    own = slice(1, 1 + states.shape[1])
    values, vectors = np.linalg.eigh(fit[own, own], UPLO="L")
    return (vectors * values.clip(0)) @ vectors.T  # type: ignore[no-any-return]


def action_range(task: Task) -> tuple[F64Array, F64Array]:
    """Return the middle and the half width of each action's range."""
    low, high = np.array(task.action.stage().bounds, np.float64).T
    return (low + high) / 2, (high - low) / 2
