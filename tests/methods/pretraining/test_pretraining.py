"""Searches that begin with gradients, the LQR, the PID or ES, and networks that learn."""

import dataclasses
import math

import numpy as np
import pytest
from scipy import signal

import edgeevo as ee
from edgeevo.core.jit.rng import seeds
from edgeevo.methods.common.rescaling import Conversion, rescaled
from edgeevo.methods.pretraining import plan
from edgeevo.methods.pretraining.api import start_learner
from edgeevo.methods.pruning.lamarckian import with_lifetime_learning
from edgeevo.sim.evaluators import threads
from edgeevo.training import restarts, training_step, validation

QUADROTOR = ee.load_task("quadrotor")


def start_apart(p, random):
    return random.uniform(-1, 1), 0.0, random.uniform(-1, 1), 0.0


def step_two_masses(state, forces, p, random):
    """Two unstable masses, each of which needs a force of 3 to hang still."""
    x, vx, y, vy = state
    vx += p.dt * (4 * x + y + forces[0] - 3)
    vy += p.dt * (4 * y - x + forces[1] - 3)
    x, y = x + p.dt * vx, y + p.dt * vy
    distance = math.hypot(x, y)
    reward = p.smooth * (3 - distance) + (1 - p.smooth) * (distance < p.goal)
    return (x, vx, y, vy), reward, distance > 3


MASSES = ee.Task(
    start_apart,
    step_two_masses,
    action=ee.Continuous([-20, -20], [20, 20]),
    parameters={"smooth": 1.0, "goal": 0.02},
    observations=("x", "x speed", "y", "y speed"),
    dt=0.05,
    max_steps=80,
    success=lambda state, p: math.hypot(state[0], state[2]) < p.goal,
    hold=10,
    equilibrium=(0.0, 0.0, 0.0, 0.0),
)
LARGE = dataclasses.replace(MASSES, inputs=(*MASSES.observations, ee.LastAction()))


@pytest.mark.parametrize("method", [ee.Neat(pruning=0), ee.Es(), ee.Cma()], ids=lambda m: m.name)
def test_evolution_flies_the_quadrotor_where_the_plain_method_does_not(method):
    run = ee.train(QUADROTOR, method, steps=600_000)
    plain = ee.train(QUADROTOR, method.changed(plain=True), steps=600_000)
    assert run.score.success > 0.9 and plain.score.success < 0.05
    assert run.champion.origin.method == method.name


def test_pretraining_keeps_to_the_shape_that_was_asked_for():
    assert ee.train(LARGE, ee.Es(hidden=(5, 3)), generations=4).champion.network.hidden == 8
    small = ee.train(QUADROTOR, ee.Neat(max_links=100, pruning=0), generations=4)
    assert small.champion.network.links <= 100


def test_a_plant_without_gradients_starts_from_its_lqr():
    def step(state, forces, p, random):
        after, _, done = step_two_masses(state, forces, p, random)
        return after, 1.0 if math.hypot(after[0], after[2]) < p.goal else 0.0, done

    task = dataclasses.replace(MASSES, step=step)
    assert ee.Bptt().unsuitable(task)
    few = {"method": ee.Neat(population=32, pruning=0), "generations": 2}
    assert ee.train(task, **few).score.success > 0.95
    assert ee.train(dataclasses.replace(task, equilibrium=None), **few).score.success < 0.5


def test_the_first_champion_is_the_pid_and_the_last_is_no_worse():
    task = ee.linear_task(
        signal.TransferFunction([1.0], [1.0, 2.0, 1.0]),
        dt=0.1,
        max_steps=80,
        setpoint=(-1, 1),
        action=ee.Continuous(-5, 5),
    )
    pid = ee.evaluate(ee.pid(task), task).mean
    first = ee.train(task, ee.Neat(pruning=0), generations=1)
    assert first.score.mean == pytest.approx(pid, rel=1e-4)
    assert ee.train(task, generations=12).score.mean > pid - 0.005 * abs(pid)


def test_new_networks_start_at_the_command_that_holds_the_plant():
    for method in ee.Neat(initial_spread=1e-3), ee.Es():
        learner = method.learner(MASSES, seed=0)
        policy = ee.Policy(learner.wiring, learner.candidates(1).network(0))
        assert policy.act([0.0] * 4) == pytest.approx(
            [3, 3], abs=1.5 if method.name == "es" else 0.1
        )


def test_a_rescaled_policy_acts_the_same_on_inputs_of_unit_size():
    policy = ee.train(QUADROTOR, ee.Bptt(hidden=(4,)), generations=40).champion
    with ee.Lanes(1) as lanes:
        new = rescaled(policy, QUADROTOR, lanes, key=0)
        episodes = np.zeros(8, np.int32), seeds(1, 8)
        played = lanes.play(QUADROTOR, policy.wiring, policy.networks, *episodes, record=True)
    seen = played.transitions.observations[:: len(played.transitions.rewards) // 50]
    back = ee.Policy(policy.wiring, Conversion.between(new.wiring, policy.wiring)(new.network))
    for other in new, back:
        assert np.allclose(
            [other.act(row, other.new_state()) for row in seen],
            [policy.act(row, policy.new_state()) for row in seen],
            atol=1e-4,
        )
    rate = len(seen[0]) - 3  # the roll rate, which random actions make huge
    before, after = (
        seen[:, rate].std() * each.wiring.features[rate].gain for each in (policy, new)
    )
    assert before < 0.05 and 0.2 < after < 3


@pytest.mark.parametrize("by_gradients", [False, True])
def test_offspring_inherit_what_the_fittest_network_learned(by_gradients):
    task, method = (
        (QUADROTOR, ee.Neat(population=128)) if by_gradients else (MASSES, ee.Neat(population=128))
    )
    start = ee.train(task, ee.Bptt(hidden=(6,)), generations=30 if by_gradients else 8).champion
    with ee.Lanes(1) as lanes:
        start = rescaled(start, task, lanes, key=0)
    scores = []
    for learns in False, True:
        learner = method.refining(start).learner(task, seed=0)
        if learns:
            with_lifetime_learning(learner, ee.Bptt() if by_gradients else None)
        with ee.Lanes(1) as lanes:
            learner.advance(lanes)
            learner.advance(lanes)
            scores.append(
                ee.evaluate(ee.Policy(start.wiring, learner.candidates(2).network(0)), task).mean
            )
    assert scores[1] > scores[0] + 0.02 * abs(scores[0])


def one_mass(goal):
    def step(state, force, p, random):
        (x, speed, *_), reward, done = step_two_masses((*state, 0.0, 0.0), (force, 3.0), p, random)
        return (x, speed), reward, done

    changes = {
        "action": ee.Continuous(-20, 20),
        "equilibrium": None,
        "observations": (),
        "max_steps": 30,
    }
    task = dataclasses.replace(
        MASSES,
        reset=lambda p, random: (random.uniform(-1, 1), 0.0),
        step=step,
        success=lambda state, p: abs(state[0]) < p.goal,
        **changes,
    )
    return task.with_parameters(goal=goal)


@pytest.mark.parametrize(
    ("task", "method"),
    [
        (LARGE, ee.Neat(population=12)),
        (LARGE, ee.Cma(population=8)),
        (one_mass(goal=-1.0), ee.Neat(population=12, pruning=0)),  # so every stage is tried
    ],
    ids=["neat", "cma", "failing"],
)
def test_one_seed_gives_one_policy_across_stages_threads_and_resumes(
    task, method, tmp_path, monkeypatch
):
    monkeypatch.setattr(threads, "SMALL_JOB", 0)
    monkeypatch.setattr(restarts, "PATIENCE", 2)
    monkeypatch.setattr(validation, "EPISODES", 16)
    monkeypatch.setattr(training_step, "TRAINING_PER_VALIDATION", 0)
    stages = plan.stages_for

    def shorter(*job):
        return [each._replace(generations=each.generations // 30) for each in stages(*job)]

    monkeypatch.setattr("edgeevo.methods.pretraining.api.stages_for", shorter)
    straight = ee.train(task, method, generations=71, threads=1)
    assert {"episodes_each" in row for row in straight.history} == {False, True}
    assert straight.history[-1]["restarts"] > 1
    ee.train(task, method, generations=1, threads=3, out=tmp_path)
    for generations in range(8, 72, 7):
        resumed = ee.resume(tmp_path, task, generations=generations, threads=2)
    assert np.array_equal(resumed.returns, straight.returns)
    assert resumed.champion.digest == straight.champion.digest


def test_plain_and_low_budget_searches_have_no_stages():
    for method in ee.Neat(plain=True), ee.Neat().for_few_episodes(), ee.Es(plain=True):
        assert type(start_learner(method, QUADROTOR, 0)) is type(method.learner(QUADROTOR, 0))
