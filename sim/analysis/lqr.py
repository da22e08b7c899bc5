"""The LQR baseline: a linear-quadratic regulator with a Kalman filter (LQG).

It is an ordinary Policy. It reads the task's observations through the filter, which is a layer of
recurrent linear nodes, so it meets the same noise and delay as any other policy does.
"""

import contextlib
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from edgeevo.core.arrays import F64Array
from edgeevo.core.errors import InputError, PlantError
from edgeevo.core.jit.rng import Purpose, derive_seed, seeds
from edgeevo.core.model.network import Network, Node
from edgeevo.core.model.wiring import Choice, Choices, Label, Scaled, Wiring
from edgeevo.core.policy import Policy
from edgeevo.sim.analysis.linearise import (
    EXACT,
    STEP_SIZE,
    LinearModel,
    action_range,
    linearise,
    with_actuator_states,
    with_loads,
)
from edgeevo.sim.backends.caches import task_cache
from edgeevo.sim.evaluators.threads import Lanes
from edgeevo.sim.inputs import Difference
from edgeevo.sim.origin import origin_of
from edgeevo.sim.plants.compile import compile_plant
from edgeevo.sim.plants.randomisation_table import sensor_errors
from edgeevo.sim.task import Task
from edgeevo.sim.wiring.sensor_limits import with_sensor_limits
from edgeevo.sim.wiring.signal_path import action_stage

WIDE_STEP_SIZE = 0.25  # large enough to span an encoder's steps, backlash and dry friction
DISCOUNT = 0.9995  # it keeps the cost of an uncontrollable variable, such as a setpoint, finite
ACTION_COSTS = np.geomspace(1e-3, 1e3, 7)  # the values of R that are tried
PROCESS_NOISES = 1e-4, 1e-7  # the variances per step that are tried, in spreads squared
LOAD_NOISES = 1e2, 1e4  # a load's variance per step, over that of the plant's own states
TRIAL_EPISODES = 16


class _Design(NamedTuple):
    model: LinearModel
    kalman_gain: F64Array
    feedback: F64Array


def lqr(task: Task) -> Policy:
    """Design a linear-quadratic regulator with a Kalman filter, and return it as a Policy.

    The plant is linearised at the task's `equilibrium`. Several weightings are tried, and the best
    on validation episodes is returned. They are also played without the random imperfections, since
    with those all may fail, and the one that fails last need not be one that works.

    ```python
    print(ee.evaluate(ee.lqr(task), task))
    ```

    Raises:
        InputError: If the task has no equilibrium, no action within the bounds holds the plant
            there, or no linear controller can stabilise it.
    """
    if isinstance(task.action.stage(), Choices):
        raise InputError(f"LQR needs a Continuous or a Discrete action, not {task.action}.")
    task.backend.refresh_if_edited()
    return _best_design(task)


@task_cache(8)
def _best_design(task: Task) -> Policy:
    import scipy.linalg  # noqa: F401 - its BLAS must be loaded before it can be limited
    from threadpoolctl import threadpool_limits

    starts = seeds(derive_seed(0, Purpose.VALIDATION), TRIAL_EPISODES if task.is_random else 1)
    plants = task, task.steady()

    def score(policy: Policy) -> float:
        try:
            job = policy.wiring, policy.networks, starts
            return sum(float(lanes.play_each(plant, *job).returns.mean()) for plant in plants)
        except PlantError:
            return -np.inf

    # More threads would only slow such small matrices, and change their last bits.
    with Lanes(threads=1) as lanes, threadpool_limits(1, "blas"):
        best = max(_designs(task), key=score, default=None)
    if best is None:
        raise InputError("No linear controller can see the plant and hold it at its equilibrium.")
    return with_sensor_limits(best, task)


def _designs(task: Task) -> Iterator[Policy]:
    """Yield a policy for each linearisation, state cost, action cost and process noise."""
    models, origin = [linearise(task, STEP_SIZE)], origin_of(task, "lqr")
    with contextlib.suppress(InputError, PlantError):  # so far out, the plant may not even run
        models.append(linearise(task, WIDE_STEP_SIZE))
    for plain, design in itertools.product(models, (_regulators, _with_integral_action)):
        with contextlib.suppress(np.linalg.LinAlgError):
            for model, kalman_gain, feedback in design(task, plain):
                network = _network(task, model, kalman_gain, feedback)
                yield Policy(_wiring(task, model), network, origin)


def _regulators(task: Task, plain: LinearModel) -> Iterator[_Design]:
    model = with_actuator_states(plain, task)
    own = _plant_identity(model)
    reward_cost = model.cost / max(np.abs(model.cost).max(), 1e-9) + 1e-3 * own
    filters = [_kalman_gain(task, model, variance * own) for variance in PROCESS_NOISES]
    costs = itertools.product((own, reward_cost), ACTION_COSTS)
    gains = (-_lqr_gain(model, *each) for each in costs)
    for feedback in itertools.chain(gains, _tracking_gains(task, model)):
        yield from (_Design(model, each, feedback) for each in filters)


def _with_integral_action(task: Task, plain: LinearModel) -> Iterator[_Design]:
    """Yield designs whose filter also estimates a constant load on each actuator.

    The feed-forward cancels it, so no steady error is left. The filter knows the clamped command,
    so it does not wind up.
    """
    model = with_actuator_states(with_loads(plain), task)
    if not (gains := list(_tracking_gains(task, model))):
        return
    own, loads = _plant_identity(model), np.arange(len(plain.a), len(plain.a) + len(plain.action))
    for variance, ratio in itertools.product(PROCESS_NOISES, LOAD_NOISES):
        noise = variance * own
        noise[loads, loads] *= ratio
        kalman_gain = _kalman_gain(task, model, noise)
        yield from (_Design(model, kalman_gain, feedback) for feedback in gains)


def _tracking_gains(task: Task, model: LinearModel) -> Iterator[F64Array]:
    """Yield gains that bring the errors among the task's inputs to zero, whatever the setpoints.

    Each regulates the plant about the steady state of its setpoints, with that state's action as
    feed-forward. A setpoint is a variable that never moves.
    """
    rows = dict(zip((each.name for each in compile_plant(task).signals), model.c, strict=True))
    pairs = [(each.a, each.b) for each in task.inputs if isinstance(each, Difference)]
    errors = np.array([rows[str(a)] - rows[str(b)] for a, b in pairs if a in rows and b in rows])
    moves = np.hstack([model.a - np.eye(len(model.a)), model.b])
    fixed = np.abs(moves).max(axis=1) < EXACT
    if not errors.any() or not fixed.any():
        return
    # Random actions may take a signal much farther than its setpoint goes, as they spin a motor.
    sizes, of_setpoints = (np.linalg.norm(each, axis=1) for each in (errors, errors[:, fixed]))
    errors /= np.where(of_setpoints > 1e-6 * sizes, of_setpoints, sizes).clip(EXACT)[:, None]
    at_rest = np.vstack([moves, np.pad(errors, ((0, 0), (0, len(model.action))))])
    given = np.pad(fixed, (0, len(model.action)))
    steady = np.linalg.lstsq(at_rest[:, ~given], -at_rest[:, given])[0]
    states, actions = np.split(steady, [np.count_nonzero(~fixed)])
    for action_cost in ACTION_COSTS:
        feedback = -_lqr_gain(model, errors.T @ errors, action_cost)
        feedback[:, fixed] = actions - feedback[:, ~fixed] @ states
        yield feedback


def _plant_identity(model: LinearModel) -> F64Array:
    """Return the identity on the plant's own states, with zeros for the actuators' states."""
    return np.diag((np.arange(len(model.a)) < len(model.spreads)).astype(float))


def _observation_scales(model: LinearModel) -> F64Array:
    """Return how far each observation moves when the state moves by its spreads."""
    sizes = np.linalg.norm(model.c, axis=1)
    return np.where(sizes > 1e-9 * (1 + np.abs(model.seen)), sizes, np.inf)


def _wiring(task: Task, model: LinearModel) -> Wiring:
    labels = tuple(Label(each.name, each.unit) for each in compile_plant(task).signals)
    scales = np.nan_to_num(_observation_scales(model), posinf=1).tolist()
    features = tuple(
        Scaled(index, centre - 1e3 * scale, centre + 1e3 * scale, centre, 1 / scale)
        for index, (centre, scale) in enumerate(zip(model.seen.tolist(), scales, strict=True))
    )
    return Wiring(labels, features, action_stage(task))


def _lqr_gain(model: LinearModel, cost: F64Array, action_cost: float) -> F64Array:
    """Return the LQR gain of `u = -gain x`, from the discrete algebraic Riccati equation."""
    from scipy.linalg import solve_discrete_are

    a, b, r = DISCOUNT * model.a, DISCOUNT * model.b, action_cost * np.eye(model.b.shape[1])
    cost_to_go = solve_discrete_are(a, b, cost, r)
    return np.linalg.solve(r + b.T @ cost_to_go @ b, b.T @ cost_to_go @ a)


def _kalman_gain(task: Task, model: LinearModel, process_noise: F64Array) -> F64Array:
    """Return the steady-state Kalman gain, on the scaled observations."""
    from scipy.linalg import solve_discrete_are

    scales, own = _observation_scales(model), _plant_identity(model)
    noise, bias, step = np.array(list(sensor_errors(task, compile_plant(task).signals).values()))
    variance = model.residual_variance + noise**2 + bias**2 / 3 + step**2 / 12
    sensor_noise = np.diag(variance / scales**2 + 1e-12)
    c = model.c / scales[:, None]
    error = solve_discrete_are(DISCOUNT * model.a.T, c.T, process_noise, sensor_noise)
    return own @ np.linalg.solve(c @ error @ c.T + sensor_noise, c @ error).T


def _network(task: Task, model: LinearModel, kalman_gain: F64Array, feedback: F64Array) -> Network:
    """Return a network whose nodes are the state estimate, the clamped action and the outputs."""
    (states, inputs), actions, stage = kalman_gain.shape, len(feedback), task.action.stage()
    c = model.c / _observation_scales(model)[:, None]
    centre, reach = action_range(task)
    holding = (model.action - centre) / reach
    if isinstance(stage, Choice):  # the nearest choice k has the largest 2 k u - k^2
        choices = np.linspace(-1, 1, stage.count)
        output_weight, output_bias = 2 * choices[:, None], -(choices**2)
    else:
        output_weight, output_bias = np.eye(actions), np.zeros(actions)

    hidden, nodes = states + actions, states + actions + stage.outputs
    weight, kept = np.zeros((nodes, inputs + 2 * nodes)), np.eye(states) - kalman_gain @ c
    weight[:states, :inputs] = kalman_gain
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
