"""Linearisation, LQR and the baselines, against textbook solutions."""

import dataclasses
from pathlib import Path

import numpy as np
import pytest
from scipy import signal
from scipy.linalg import solve_discrete_are

import edgeevo as ee
from edgeevo.sim.analysis.linearise import linearise, with_actuator_states
from edgeevo.sim.analysis.single_steps import SingleSteps


def test_the_linear_model_is_the_pendulums_own():
    model = linearise(ee.load_task("pendulum"))
    scale, pull = np.diag(model.spreads), 15 * 0.05
    a = scale @ model.a @ np.linalg.inv(scale)
    np.testing.assert_allclose(a, [[1 + 0.05 * pull, 0.05], [pull, 1]], atol=2e-3)
    np.testing.assert_allclose(scale @ model.b / 2, [[0.05 * 0.15], [0.15]], atol=2e-3)
    np.testing.assert_allclose(model.c / model.spreads, [[0, 0], [1, 0], [0, 1]], atol=2e-3)


def start_cart(p, random):
    return random.uniform(-1, 1), random.uniform(-1, 1)


def step_cart(state, force, p, random):
    x, speed = state
    speed += p.dt * (force - p.slope)
    x += p.dt * speed
    return (x, speed), -(x * x + 0.1 * speed * speed + 0.01 * (force - p.slope) ** 2), False


CART = ee.Task(
    start_cart,
    step_cart,
    action=ee.Continuous(-30, 30),
    parameters={"slope": 2.0},
    dt=0.05,
    max_steps=200,
    equilibrium=(0, 0),
)


def test_on_a_linear_plant_it_comes_near_the_optimum():
    a, b = np.array([[1, 0.05], [0, 1]]), np.array([[0.05**2], [0.05]])
    q = np.diag([1, 0.1])
    optimum = -np.trace(solve_discrete_are(a, b, q, 0.01) - q) / 3  # starts have a variance of 1/3
    score = ee.baselines(CART, episodes=5000)["LQR"]
    assert 1.15 * optimum < score.mean < 0.95 * optimum


def test_it_estimates_what_it_cannot_see():
    blind = dataclasses.replace(CART, observe=lambda state, p: (round(1000 * state[0]),))
    plant = ee.to_gymnasium(blind)
    policy, (seen, _) = ee.lqr(blind), plant.reset(seed=1)
    memory = policy.new_state()
    assert abs(seen[0]) > 100
    for _ in range(200):
        seen = plant.step(policy.act(seen, memory))[0]
    assert abs(seen[0]) <= 2


def test_it_balances_cart_pole_with_two_actions():
    assert ee.baselines(ee.load_task("cartpole"))["LQR"].mean == 500


@pytest.mark.parametrize(
    ("equilibrium", "message"),
    [(None, "equilibrium=state"), ((0, 0, 0), r"\(number, number\)"), ((0, 100), "cannot rest")],
)
def test_a_wrong_equilibrium_is_refused(equilibrium, message):
    with pytest.raises(ee.EdgeevoError, match=message):
        ee.lqr(dataclasses.replace(CART, equilibrium=equilibrium))


@pytest.mark.parametrize("slope", [-40.0, 33.0])
def test_an_equilibrium_that_needs_an_action_outside_the_bounds_is_refused(slope):
    with pytest.raises(ee.EdgeevoError, match=f"an action of about {slope:g}, which is outside"):
        ee.lqr(CART.with_parameters(slope=slope))


@pytest.mark.parametrize("slope", [29.0, 30.0])
def test_an_equilibrium_may_need_all_of_the_action(slope):
    assert linearise(CART.with_parameters(slope=slope)).action == pytest.approx([slope])


def test_one_actuator_may_make_up_for_another_that_is_at_its_bound():
    def step(state, forces, p, random):
        return step_cart(state, forces[0] + forces[1], p, random)

    task = dataclasses.replace(CART, step=step, action=ee.Continuous([-30, -10], [30, 10]))
    assert linearise(task.with_parameters(slope=38.0)).action[0] == 30
    with pytest.raises(ee.EdgeevoError, match="outside the action's bounds"):
        linearise(task.with_parameters(slope=43.0))


def test_a_clock_in_the_state_is_ignored():
    def step(state, force, p, random):
        moved, reward, done = step_cart(state[:2], force, p, random)
        return (*moved, state[2] + p.dt), reward, done

    def reset(p, random):
        return (*start_cart(p, random), 0.0)

    timed = dataclasses.replace(CART, reset=reset, step=step, equilibrium=(0, 0, 0))
    with_clock, without = (ee.baselines(task)["LQR"].mean for task in (timed, CART))
    assert with_clock == pytest.approx(without, rel=0.02)


def test_a_baseline_that_does_not_apply_is_left_out_with_its_reason():
    own = {"broken": lambda task, seeds: 1 / 0, "constant": lambda task, seeds: [-3] * len(seeds)}
    scores = ee.baselines(dataclasses.replace(CART, equilibrium=(0, 100), baselines=own))
    assert {name: score.mean for name, score in scores.items()} == {"constant": -3}
    assert "cannot rest" in scores.left_out["LQR"]
    assert "ZeroDivisionError" in scores.left_out["broken"]


def test_the_model_of_a_fractional_delay_is_the_modified_z_transform_of_an_integrator():
    """With a delay of 1.4, a pulse moves x by 0.6 in the second period and 0.4 in the third."""
    task = ee.Task(
        lambda p, random: random.uniform(-1, 1),
        lambda x, u, p, random: (x + u, -x * x, False),
        action=ee.Continuous(-1, 1),
        equilibrium=0.0,
        max_steps=20,
    ).with_imperfections(delay=1.4)
    model = with_actuator_states(linearise(task), task)
    pulse = [(model.c @ np.linalg.matrix_power(model.a, n) @ model.b).item() for n in range(4)]
    np.testing.assert_allclose(pulse, [0, 0.6, 1, 1], atol=1e-6)


def test_it_tracks_every_setpoint_of_a_coupled_process_with_dead_times():
    """The plant is Wood and Berry's distillation column."""
    lags = [[(12.8, 16.7), (-18.9, 21)], [(6.6, 10.9), (-19.4, 14.4)]]
    task = ee.linear_task(
        [[signal.lti([gain], [time, 1]) for gain, time in row] for row in lags],
        dead_time=[[1, 3], [7, 3]],
        action=ee.Continuous([-0.5, -0.5], [0.5, 0.5]),
        setpoint=(-1, 1),
        band=0.002,
        dt=2,
    ).ideal()
    assert ee.evaluate(ee.lqr(task), task, episodes=32).success == 1


def test_it_leaves_no_steady_error_under_a_load_that_its_model_lacks():
    """The arm's weight varies by half, and follows a sine of the angle."""
    task = ee.load_task(Path(__file__).parents[3] / "examples" / "dc_motor.py")
    regulator = ee.lqr(task)
    assert ee.evaluate(regulator, task, episodes=200).success > 0.9
    assert np.median(ee.step_info(regulator, task, episodes=32)["steady_error"]) < 1e-3


def step_counted(state, force, p, random):
    x, speed, count = state
    speed += p.dt * (force - np.sin(x)) + random.normal(0, 0.01)
    return (x + p.dt * speed, speed, count + 1), -x * x - count, False


def test_steps_in_lanes_are_those_of_python():
    rest = 0.0, 0.0, 0
    task = dataclasses.replace(
        CART, reset=lambda p, random: rest, step=step_counted, equilibrium=rest
    )
    plant, random = SingleSteps(task.with_frame_skip(3), [0, 1]), np.random.default_rng(0)
    states = np.column_stack([random.normal(size=(70, 2)), np.arange(70)])
    job = states, random.integers(-9, 9, (70, 1)) / 4, np.arange(70)
    for ours, theirs in zip(plant._in_lanes(*job), plant._in_python(*job), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-12)
