"""The LQR baseline: the plant linearised at its equilibrium, and the regulator for that.

It is an ordinary Policy. It reads the task's observations, through a Kalman filter that is a layer
of linear nodes with memory, so it meets the same noise and delay as any other policy does.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from edgeevo.core.arrays import Doubles
from edgeevo.core.batch import gather
from edgeevo.core.columns import leaves
from edgeevo.core.errors import InputError, PlantError
from edgeevo.core.network import Network, Node
from edgeevo.core.policy import Policy
from edgeevo.core.stages import Choice, Label, Scaled, Wiring
from edgeevo.core.streams import Purpose, derive, fractions, seeds
from edgeevo.sim.compiled_plant import compile_plant
from edgeevo.sim.lanes import Lanes
from edgeevo.sim.loading import origin_of
from edgeevo.sim.rehearsal import one_step, rehearse
from edgeevo.sim.switch_table import sensor_errors
from edgeevo.sim.task import State, Task
from edgeevo.sim.variables import state_variables

NUDGE = 0.02  # of a variable's spread: near enough to be linear, yet several counts of an encoder
PAIRS = 4  # of opposite nudges, for each number that is fitted to the reward
MOST_VARIABLES = 40
DISCOUNT = 0.9995  # so that a variable which nothing can move, such as a setpoint, costs finitely
EFFORTS = np.geomspace(1e-3, 1e3, 7)  # the prices of action that are tried
TRIAL_EPISODES = 32


class Linear(NamedTuple):
    """`x' = a x + b u` and `y = c x`, for deviations from the equilibrium.

    x is in spreads, u in half ranges, and y in the observations' own units.
    """

    a: Doubles
    b: Doubles
    c: Doubles
    cost: Doubles  # [x, x]: the curvature of the reward, negated
    misfit: Doubles  # [y]: the variance that `c` leaves unexplained, as an encoder's steps do
    seen: Doubles  # [y] at the equilibrium
    action: Doubles  # [u] that holds it there, in the action's own units
    spreads: Doubles  # [x]


def lqr(task: Task) -> Policy:
    """The best of several weightings, by their scores on validation episodes."""
    model = linearise(task)
    wiring = _wiring(task, model)
    size = max(np.abs(model.cost).max(), 1e-9)
    even = np.eye(len(model.a))
    costs = even, model.cost / size + 1e-3 * even
    candidates = [_network(task, model, cost, effort) for cost in costs for effort in EFFORTS]
    starts = seeds(derive(0, Purpose.VALIDATION), TRIAL_EPISODES if task.is_random else 1)

    def score(network: Network) -> float:
        try:
            players = np.zeros(len(starts), np.int32)
            return float(
                lanes.play(task, wiring, gather([network]), players, starts).returns.mean()
            )
        except PlantError:
            return -np.inf

    with Lanes(threads=1) as lanes:
        return Policy(wiring, max(candidates, key=score), origin_of(task, "lqr"))


def linearise(task: Task) -> Linear:
    """By least squares over pairs of opposite nudges, which share their random numbers."""
    if task.equilibrium is None or task.herd:
        raise InputError("LQR needs a plant of plain functions, and Task(..., equilibrium=state).")
    variables = state_variables(task, compile_plant(task).signals)
    if not 1 <= len(variables) <= MOST_VARIABLES:
        raise InputError(f"LQR needs a state of 1 to {MOST_VARIABLES} floats.")
    rest, moving = np.array(list(leaves(task.equilibrium)), float), [v.index for v in variables]
    spreads = np.array([each.spread or 1.0 for each in variables])
    example = next(rehearse(task, 0, lambda _: None))[0]
    centre, reach = _action_range(task)
    whole, count = isinstance(task.action.stage(), Choice), len(moving) + len(centre)

    def respond(nudge: Doubles, action: Doubles, seed: int) -> Doubles:
        numbers = rest.copy()
        numbers[moving] += spreads * nudge
        state = _shaped(example, iter(enumerate(numbers.tolist())), set(moving))
        given = task.as_action(action.astype(int if whole else float).tolist())
        seen, after, reward = one_step(task, state, given, seed)
        return np.array([*(np.array(list(leaves(after))) - rest)[moving] / spreads, *seen, reward])

    pairs = PAIRS * (count + 1) * (count + 2) // 2
    draws = 2 * fractions(derive(0, Purpose.SURVEY), pairs * count).reshape(pairs, count) - 1
    nudges, pushes = np.split(NUDGE * np.concatenate([draws, -draws]), [len(moving)], axis=1)
    action = centre
    for _ in range(1 if whole else 3):  # Newton's method, for the action that holds it still
        tried = np.rint(centre + reach * pushes / NUDGE) if whole else action + reach * pushes
        given = np.column_stack([np.ones(2 * pairs), nudges, (tried - action) / reach])
        answers = np.array([*map(respond, nudges, tried, np.arange(2 * pairs) % pairs)])
        fit = np.linalg.lstsq(given, answers)[0]
        drift, a, b = (part.T for part in np.split(fit[:, : len(moving)], [1, 1 + len(moving)]))
        change = np.linalg.lstsq(b, -drift[:, 0])[0]
        action = np.clip(action + reach * change, centre - reach, centre + reach)
    left = np.abs(drift[:, 0] + b @ change)
    if left.max() > NUDGE:
        raise InputError(
            f"The plant cannot rest at its equilibrium {task.equilibrium}: whatever the action, "
            f"{variables[int(left.argmax())].name!r} moves on."
        )
    sensed = slice(len(moving), -1)
    misfit = (answers - given @ fit)[:, sensed].var(axis=0)
    after = answers[:, : len(moving)]
    cost = _curvature(nudges if whole else after, given[:, 1 + len(moving) :], answers[:, -1])
    return Linear(
        a, b, fit[1 : 1 + len(moving), sensed].T, cost, misfit, fit[0, sensed], action, spreads
    )


def _curvature(states: Doubles, actions: Doubles, rewards: Doubles) -> Doubles:
    """The nearest cost matrix with no negative direction, from a quadratic fit."""
    terms = np.column_stack([np.ones(len(states)), states, actions])
    products = (terms[:, :, None] * terms[:, None, :]).reshape(len(terms), -1)
    fit = np.linalg.lstsq(products, -rewards)[0].reshape(terms.shape[1], -1)
    own = slice(1, 1 + states.shape[1])
    values, vectors = np.linalg.eigh(fit[own, own])
    return (vectors * values.clip(0)) @ vectors.T  # type: ignore[no-any-return]


def _shaped(like: State, numbers: Iterator[tuple[int, float]], floats: set[int]) -> Any:
    if isinstance(like, tuple):
        items = [_shaped(item, numbers, floats) for item in like]
        return getattr(like, "_make", tuple)(items)
    index, number = next(numbers)
    return number if index in floats else type(like)(number)


def _action_range(task: Task) -> tuple[Doubles, Doubles]:
    """Its middle and its half width."""
    stage = task.action.stage()
    if isinstance(stage, Choice):
        half = np.array([(stage.count - 1) / 2])
        return stage.start + half, half
    low, high = np.array([(each.low, each.high) for each in stage.actuators]).T
    return (low + high) / 2, (high - low) / 2


def _reaches(model: Linear) -> Doubles:
    """How far each observation moves when the state does by its spreads."""
    sizes = np.linalg.norm(model.c, axis=1)
    return np.where(sizes > 1e-9 * (1 + np.abs(model.seen)), sizes, np.inf)


def _wiring(task: Task, model: Linear) -> Wiring:
    labels = tuple(Label(each.name, each.unit) for each in compile_plant(task).signals)
    features = tuple(
        Scaled(index, centre - 1e3 * reach, centre + 1e3 * reach, centre, 1 / reach)
        for index, (centre, reach) in enumerate(
            zip(model.seen.tolist(), np.nan_to_num(_reaches(model), posinf=1).tolist(), strict=True)
        )
    )
    return Wiring(labels, features, task.action.stage())


def gain(model: Linear, cost: Doubles, effort: float) -> Doubles:
    """`u = -gain x`."""
    from scipy.linalg import solve_discrete_are

    a, b, price = DISCOUNT * model.a, DISCOUNT * model.b, effort * np.eye(model.b.shape[1])
    try:
        to_go = solve_discrete_are(a, b, cost, price)
    except np.linalg.LinAlgError:
        raise InputError("No linear controller can hold the plant at its equilibrium.") from None
    return np.linalg.solve(price + b.T @ to_go @ b, b.T @ to_go @ a)


def _filter_gain(task: Task, model: Linear) -> tuple[Doubles, Doubles]:
    """Kalman's gain on the scaled observations, and `c` for those."""
    from scipy.linalg import solve_discrete_are

    reaches = _reaches(model)
    noise, bias, step = np.array(list(sensor_errors(task, compile_plant(task).signals).values()))
    doubt = np.diag((model.misfit + noise**2 + bias**2 / 3 + step**2 / 12) / reaches**2 + 1e-12)
    c, upset = model.c / reaches[:, None], 1e-4 * np.eye(len(model.a))
    try:
        error = solve_discrete_are(DISCOUNT * model.a.T, c.T, upset, doubt)
    except np.linalg.LinAlgError:
        raise InputError("The observations hide too much of the state for LQR.") from None
    return np.linalg.solve(c @ error @ c.T + doubt, c @ error).T, c


def _network(task: Task, model: Linear, cost: Doubles, effort: float) -> Network:
    """Nodes: the estimate of the state, the action within its bounds, and the outputs."""
    (correction, c), feedback = _filter_gain(task, model), -gain(model, cost, effort)
    (states, inputs), actions, stage = correction.shape, len(feedback), task.action.stage()
    centre, reach = _action_range(task)
    holding = (model.action - centre) / reach
    if isinstance(stage, Choice):  # the nearest choice k has the largest 2 k u - k^2
        choices = np.linspace(-1, 1, stage.count)
        output_weight, output_bias = 2 * choices[:, None], -(choices**2)
    else:
        output_weight, output_bias = np.eye(actions), np.zeros(actions)

    hidden, nodes = states + actions, states + actions + stage.outputs
    weight, kept = np.zeros((nodes, inputs + 2 * nodes)), np.eye(states) - correction @ c
    weight[:states, :inputs] = correction
    weight[:states, inputs + nodes :][:, :hidden] = kept @ np.hstack([model.a, model.b])
    weight[states:hidden, inputs : inputs + states] = feedback
    weight[hidden:, inputs + states : inputs + hidden] = output_weight
    bias = [*(-kept @ model.b @ holding), *holding, *output_bias]
    kinds = ["identity"] * states + ["clamped"] * actions + ["identity"] * stage.outputs
    rows = [
        Node(kind, offset, tuple(np.flatnonzero(row).tolist()), tuple(row[row != 0].tolist()))
        for kind, offset, row in zip(kinds, bias, weight, strict=True)
    ]
    return Network.from_nodes(inputs, stage.outputs, rows)
