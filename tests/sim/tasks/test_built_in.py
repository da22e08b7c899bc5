import math

import gymnasium
import numpy as np
import pytest
from scipy.integrate import solve_ivp
from support.commands import facts, refusal

import edgeevo as ee
from edgeevo.core.jit.rng import Stream
from edgeevo.sim.evaluation import scoring_seeds
from edgeevo.sim.plants.vector_env import VectorEnv
from edgeevo.sim.tasks import BUILT_IN
from edgeevo.sim.tasks.scheduling import baselines

GYMNASIUM = {
    "cartpole": "CartPole-v1",
    "mountain-car": "MountainCar-v0",
    "mountain-car-continuous": "MountainCarContinuous-v0",
    "acrobot": "Acrobot-v1",
    "pendulum": "Pendulum-v1",
}


def pump(name, observation, rng):
    """Feeding energy in reaches the walls, the speed limits and the goals."""
    direction = np.sign(observation[-1]) if rng.random() < 0.9 else rng.choice([-1, 1])
    if name == "cartpole":
        return int(observation[2] + observation[3] > 0) if rng.random() < 0.8 else rng.integers(2)
    if name in ("mountain-car", "acrobot"):
        return int(direction) + 1
    return np.float32([direction * rng.uniform(0.7, 1) * (2 if name == "pendulum" else 1)])


@pytest.mark.parametrize("name", GYMNASIUM)
def test_a_task_follows_gymnasium_step_for_step(name):
    task, theirs, rng = (
        ee.load_task(name),
        gymnasium.make(GYMNASIUM[name]),
        np.random.default_rng(0),
    )
    assert task.max_steps == theirs.spec.max_episode_steps
    for seed in range(5):
        ours = VectorEnv(task)
        ours.start(seed, tag=0)
        theirs.reset(seed=seed)
        variables = len(theirs.unwrapped.state)
        while ours.tags:
            # From the same state each step, or chaos would blow rounding up.
            theirs.unwrapped.state = ours._words[-variables:, 0].view(float).copy()
            action = pump(name, ours.observations[0], rng)
            step = ours.step([action])
            observation, reward, terminated, truncated, _ = theirs.step(action)
            np.testing.assert_allclose(step.observations[0], observation, atol=2e-6)
            assert step.rewards[0] == pytest.approx(reward, abs=1e-5)
            assert (step.terminated[0], step.ended[0]) == (terminated, terminated or truncated)


@pytest.mark.parametrize("name", GYMNASIUM)
def test_a_task_starts_where_gymnasium_does(name):
    task, theirs = ee.load_task(name), gymnasium.make(GYMNASIUM[name]).unwrapped
    ours = np.array([task.reset(task.p, Stream(seed)) for seed in scoring_seeds(0, 500).tolist()])
    starts = np.array([(theirs.reset(seed=seed), theirs.state)[1] for seed in range(500)])
    for edge in (np.min, np.max):
        assert (abs(edge(ours, axis=0) - edge(starts, axis=0)) <= 0.02 * np.ptp(starts, 0)).all()


def test_swing_up_has_the_physics_of_semi_implicit_cartpole():
    task, theirs = ee.load_task("swing-up"), gymnasium.make("CartPole-v1").unwrapped
    theirs.kinematics_integrator, theirs.theta_threshold_radians = "semi-implicit", math.inf
    ours = VectorEnv(task)
    ours.start(4, tag=0)
    theirs.reset()
    theirs.state = np.array(task.reset(task.p, Stream(4)))
    assert abs(theirs.state - [0, 0, math.pi, 0]).max() <= 0.1
    for step in range(200):
        right = (step + 8) // 16 % 2
        x, speed, angle, spin = theirs.step(right)[0]
        expected = x, speed, math.cos(angle), math.sin(angle), spin
        np.testing.assert_allclose(
            ours.step([20 * right - 10]).observations[0], expected, atol=1e-5
        )


def test_the_double_pole_obeys_lagranges_equations():
    masses, halves, force = np.array([0.1, 0.01]), np.array([0.5, 0.05]), 0.3

    def rates(_, y):
        angles, spins, levers = y[1:3], y[4:], masses * halves
        inertia = np.diag([1 + masses.sum(), *(4 / 3 * masses * halves**2)])
        inertia[0, 1:] = inertia[1:, 0] = levers * np.cos(angles)
        push = force - 0.0005 * np.sign(y[3]) + (levers * spins**2 * np.sin(angles)).sum()
        torques = 9.8 * levers * np.sin(angles) - 0.000002 * spins
        return [*y[3:], *np.linalg.solve(inertia, [push, *torques])]

    plant = VectorEnv(ee.load_task("double-pole"))
    plant.start(0, tag=0)
    seen = [plant.step([force]).observations[0] for _ in range(10)][-1]
    exact = solve_ivp(rates, (0, 0.2), [0, math.radians(4), 0, 0, 0, 0], rtol=1e-10, atol=1e-12)
    np.testing.assert_allclose(seen, exact.y[:, -1], rtol=1e-3)


def test_xor_pays_for_the_truth_table():
    plant = VectorEnv(ee.load_task("xor"))
    plant.start(0, tag=0)
    cases = []
    while plant.tags:
        cases.append(tuple(plant.observations[0]))
        step = plant.step([cases[-1][0] != cases[-1][1]])
    assert len(set(cases)) == 4 and step.returns[0] == 4 and step.succeeded[0]


@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"mix": (5, 1, 0, 2), "utility": -np.eye(4, 5, 1)},
        {"mix": (5, 1, 0, 2, 1, 3), "utility": -(np.arange(18).reshape(6, 3) ** 2)},
        {"utility": [[0, -1]]},
    ],
)
def test_scheduling_matches_a_queue_kept_as_a_list(parameters):
    task = ee.load_task("scheduling").with_parameters(**parameters)
    rng = np.random.default_rng(0)
    for seed in range(4):
        types, plant = baselines.job_types(task, seed), VectorEnv(task)
        plant.start(seed, tag=0)
        queue = [[types[job], 100 - job] for job in range(100)]
        for time in range(200):
            buckets = [4 * kind + min(age // 50, 3) for kind, age in queue]
            counts = np.bincount(buckets, minlength=4 * len(task.p.utility))
            assert plant.observations[0].tolist() == counts.tolist()
            # Serving the young lets others reach the highest ages.
            action = rng.choice(buckets[-20:] if seed % 2 else buckets)
            kind, age = queue.pop(len(buckets) - 1 - buckets[::-1].index(action))
            curve = task.p.utility[kind]
            points = [*curve, *(curve[-1] + (curve[-1] - curve[-2]) * np.arange(1, 6))]
            worth = np.interp(age, 50 * np.arange(len(points)), points)
            assert plant.step([action]).rewards[0] == pytest.approx(worth)
            queue += [[types[100 + time], 0]] if time < 100 else []
            queue = [[kind, age + 1] for kind, age in queue]
        assert not plant.tags and (2 not in types) == bool(parameters)


def test_a_server_with_other_job_types_trains_and_reports(tmp_path, capsys):
    curves = "utility=[[0,-1,-2],[0,-50,-60],[0,0,-90],[0,-5,-5],[0,-9,-99]]"
    flags = "--generations", 1, "--population", 16, "--out", tmp_path
    trained = facts(capsys, "train", "neat", "scheduling", "--set", curves, *flags)
    assert facts(capsys, "evaluate", tmp_path)["score"] == trained["score"]
    page = ee.write_report(tmp_path, episodes=2, stress=False).read_text(encoding="utf-8")
    assert "type 5 aged 0-49" in page
    for wrong in ("utility=[0,-1]", "mix=[1,2]", "mix=[0,0,0,0]"):
        assert wrong.partition("=")[0] in refusal(
            capsys, "train", "neat", "scheduling", "--set", wrong
        )


def test_the_schedulers_score_as_published():
    task, starts = ee.load_task("scheduling"), scoring_seeds(0, 300)
    c_mu = task.baselines["generalized c-mu"](task, starts)
    assert c_mu.mean() == pytest.approx(-10_891, rel=0.015)
    few = {name: play(task, starts[:30]).mean() for name, play in task.baselines.items()}
    assert few["linear program"] == pytest.approx(-7_819, rel=0.04)
    assert few["generalized c-mu"] > few["insertion"] > max(few["random"], few["FIFO"])


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_built_in_task_passes_its_check(name):
    result = ee.check(ee.load_task(name))
    assert result.deterministic and result.finite and result.vectorised and not result.advice


def test_furuta_without_losses_keeps_its_energy_and_its_angular_momentum():
    """Both are summed over points of the two rods, whose speeds come from geometry alone."""
    task = ee.load_task("furuta").with_parameters(
        arm_friction=0, pendulum_friction=0, motor_constant=0
    )
    p, along = task.p._replace(dt=1e-5), (np.arange(400) + 0.5) / 400

    def points(arm, pendulum):
        out = np.array([math.cos(arm), math.sin(arm), 0])
        rod = math.sin(pendulum) * np.array([-out[1], out[0], 0]) - [0, 0, math.cos(pendulum)]
        first, second = p.arm_length * out, p.pendulum_length * rod
        return np.vstack([np.outer(along, first), first + np.outer(along, second)])

    def invariants(state):
        masses, place = np.repeat([p.arm_mass, p.pendulum_mass], 400) / 400, points(*state[:2])
        speed = (points(*(np.array(state[:2]) + 1e-7 * np.array(state[2:]))) - place) / 1e-7
        energy = masses @ ((speed**2).sum(axis=1) / 2 + 9.81 * place[:, 2])
        return energy, masses @ np.cross(place, speed)[:, 2]

    first = state = (0.3, 2.5, 4.0, -3.0)
    for _ in range(30_000):
        state = task.step(state, 0.0, p, None)[0]
    assert abs(state[1] - first[1]) > 2
    np.testing.assert_allclose(invariants(state), invariants(first), rtol=2e-3)


def test_furuta_turns_at_the_speed_where_its_motor_and_friction_balance():
    task, state = ee.load_task("furuta"), (0.0, 0.0, 0.0, 0.0)
    for _ in range(4000):
        state = task.step(state, 1.0, task.p, None)[0]
    assert state[2] == pytest.approx(0.042 / 8.4 / (0.042**2 / 8.4 + 0.0005), rel=1e-3)
