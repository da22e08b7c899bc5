"""Backpropagation through time, as a method. tests/sim/gradients checks its gradients."""

import dataclasses
import math

import numpy as np
import pytest
from scipy.linalg import solve_discrete_are

import edgeevo as ee
from edgeevo.core.jit.rng import seeds
from edgeevo.core.model.network import Network, Node
from edgeevo.methods.registry import require_suitable
from edgeevo.sim.analysis.holding_action import holding_action
from edgeevo.sim.evaluators import threads
from edgeevo.sim.evaluators.base import Evaluator
from edgeevo.sim.gradients.kernel import episode_gradients, visited_states
from edgeevo.training import restarts, training_step, validation


def start_lift(p, random):
    return random.uniform(-1, 1), 0.0


def step_lift(state, force, p, random):
    height, speed = state
    cost = height**2 + 0.1 * speed**2 + 0.1 * (force - p.weight) ** 2
    return (height + 0.1 * speed, speed + 0.1 * (force - p.weight)), -p.price * cost, False


LIFT = ee.Task(
    start_lift,
    step_lift,
    observe=lambda state, p: (p.unit * state[0], state[1] / p.unit),
    action=ee.Continuous(-10, 20),
    parameters={"weight": 3.0, "price": 1.0, "unit": 1.0},
    max_steps=60,
)


def lqr_return():
    """Return the best mean return that any controller of the lift can have."""
    a, b = np.array([[1, 0.1], [0, 1]]), np.array([[0], [0.1]])
    return -solve_discrete_are(a, b, np.diag([1, 0.1]), 0.1)[0, 0] / 3


def score(policy, task=LIFT):
    return ee.evaluate(policy, task, episodes=4000).mean


@pytest.mark.parametrize("units", [{}, {"price": 1e6, "unit": 1e4}, {"price": 1e-6, "unit": 1e-3}])
def test_it_reaches_the_optimum_of_lqr_in_any_units(units):
    task = LIFT.with_parameters(**units)
    run = ee.train(task, ee.Bptt(), generations=200, threads=1)
    assert score(run.champion, task) / task.p.price == pytest.approx(lqr_return(), rel=0.05)


def test_it_flies_the_quadrotor():
    run = ee.train(ee.load_task("quadrotor"), ee.Bptt(), seed=100, steps=200_000, threads=1)
    assert run.score.success > 0.95 and 200_000 <= run.env_steps < 210_000


def test_a_recurrent_network_does_without_the_speed():
    blind = dataclasses.replace(LIFT, observe=lambda state, p: (state[0],), needs_memory=True)
    with_memory, without = (
        ee.train(blind, method, generations=600, threads=1)
        for method in (ee.Bptt(hidden=(6,)), ee.Bptt(hidden=(6,), recurrent=False))
    )
    assert with_memory.score.mean > 1.3 * lqr_return() > 0.6 * without.score.mean


def test_a_new_network_gives_the_command_that_holds_the_plant_still():
    first = ee.train(LIFT, ee.Bptt(), generations=1, threads=1).champion
    assert first.act([0.7, -2.0]) == pytest.approx(3.0, abs=1e-4)
    quadrotor = ee.load_task("quadrotor")
    hover = 2 * math.sqrt(0.027 * 9.81 / 4 / 3.16e-10) / 21_702 - 1
    assert holding_action(quadrotor, quadrotor.action.stage()) == pytest.approx([hover] * 4)


def sparse_policy(activation):
    wiring = ee.Bptt().learner(LIFT, 0).wiring
    hidden = Node(activation, 0.0, (0, 5), (0.2, 0.1))
    output = Node("identity", -0.1, (1, 2), (-0.5, -0.5))
    return ee.Policy(wiring, Network.from_nodes(2, 1, [hidden, output]))


def test_it_improves_a_policy_of_any_topology_and_keeps_that_topology():
    start = sparse_policy("tanh")
    method = ee.Bptt().starting_from(start)
    assert score(ee.train(LIFT, method, generations=1, threads=1).champion) == score(start)
    champion = ee.train(LIFT, method, generations=400, threads=1).champion
    assert score(start) < 1.5 * lqr_return() < 1.1 * lqr_return() < score(champion)
    assert champion.network.source.tolist() == [0, 5, 1, 2]
    with pytest.raises(ee.InputError, match="other activations"):
        ee.train(LIFT, ee.Bptt().starting_from(sparse_policy("gauss")), generations=1)


@pytest.mark.parametrize("warm", [False, True])
def test_one_seed_gives_one_policy_at_any_thread_count_and_across_resumes(
    tmp_path, monkeypatch, warm
):
    monkeypatch.setattr(threads, "SMALL_JOB", 0)
    monkeypatch.setattr(restarts, "PATIENCE", 3)
    monkeypatch.setattr(validation, "EPISODES", 16)
    monkeypatch.setattr(training_step, "TRAINING_PER_VALIDATION", 1)
    if warm:
        ee.save_policy(sparse_policy("tanh"), tmp_path / "start.json")
    shape = {"from_": tmp_path / "start.json"} if warm else {"hidden": (4,), "recurrent": True}
    method, out = ee.Bptt(episodes=70, **shape), tmp_path / "run"
    straight = ee.train(LIFT, method, generations=161, threads=1)
    assert straight.history[-1]["restarts"]
    assert {row["episodes_each"] for row in straight.history} == {70, 140, 280}
    ee.train(LIFT, method, generations=1, threads=3, out=out)
    (tmp_path / "start.json").unlink(missing_ok=True)
    for generations in range(41, 162, 40):
        resumed = ee.resume(out, LIFT, generations=generations, threads=3)
    assert resumed.champion.digest == straight.champion.digest
    assert np.array_equal(resumed.returns, straight.returns)


def step_in_band(state, force, p, random):
    height = state[0] + 0.1 * force
    return (height, 0.0), (1.0 if abs(height) < 0.1 else 0.0) - 0.01 * force**2, False


def step_untraceably(state, force, p, random):
    height = state[0] + force
    while abs(height) > 1:
        height /= 2
    return (height, 0.0), -(height**2), False


BAND = dataclasses.replace(LIFT, step=step_in_band)


@pytest.mark.parametrize(
    ("task", "reason"),
    [
        (lambda: ee.load_task("cartpole"), "is a choice"),
        (lambda: ee.load_task("gym:Pendulum-v1"), "Gymnasium"),
        (lambda: dataclasses.replace(LIFT, step=step_untraceably), "traced"),
        (lambda: ee.load_task("quadrotor").with_frame_skip(50), "too long"),
        (lambda: ee.load_task("quadrotor").with_imperfections(delay=600), "too long"),
        (lambda: BAND, "only in steps"),
        (lambda: dataclasses.replace(BAND, dt=0.1).with_imperfections(substeps=4), "only in steps"),
    ],
)
def test_a_plant_without_useful_derivatives_is_refused(task, reason):
    with pytest.raises(ee.InputError, match=f"{reason}.* These can: neat, .*es, cma"):
        require_suitable(ee.Bptt(), task())


def test_stretches_from_saved_states_swing_the_pendulum_up():
    task = ee.load_task("pendulum")
    saved, whole = (
        ee.train(task, ee.Bptt(saved_states=each, horizon=50), generations=300).score.mean
        for each in (True, False)
    )
    assert saved > -180 and saved > whole + 20


def test_states_are_saved_again_when_a_run_adds_a_penalty_to_its_task():
    task, evaluator = ee.load_task("pendulum"), Evaluator()
    first, resumed = (ee.Bptt(saved_states=True).learner(task, 0) for _ in range(2))
    first.advance(evaluator)
    resumed.restore(first.snapshot())
    first.task = resumed.task = dataclasses.replace(task, change_penalty=1.0)
    assert np.array_equal(first.advance(evaluator).returns, resumed.advance(evaluator).returns)


def test_an_episode_from_a_saved_state_goes_on_as_the_first_did():
    task = dataclasses.replace(LIFT, dt=0.1).with_imperfections(delay=2, lag=0.2, noise=0.01)
    policy, starts = ee.train(task, ee.Bptt(), generations=5).champion, seeds(0, 3)
    job = task, policy.wiring, policy.networks
    states, steps = visited_states(*job, starts, horizon=60)
    episodes = np.zeros(3, np.int32), starts
    first, whole = (episode_gradients(Evaluator(), *job, *episodes, n).played for n in (25, 60))
    middle = states.take(np.cumsum(steps) - steps + 25)
    rest = episode_gradients(Evaluator(), *job, *episodes, 60, starts=middle).played
    assert (rest.steps == 35).all()
    np.testing.assert_allclose(first.returns + rest.returns, whole.returns, rtol=1e-12)
