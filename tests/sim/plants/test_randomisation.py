"""Each imperfection, read off a plant that shows what reached it."""

import dataclasses
import math
from typing import NamedTuple

import gymnasium
import numpy as np
import pytest
from scipy import stats
from support.commands import facts, refusal

import edgeevo as ee
from edgeevo.hil.rig.telemetry import reward_function
from edgeevo.sim.plants.state_variables import state_variables
from edgeevo.sim.plants.vector_env import VectorEnv


class Probe(NamedTuple):
    applied: float
    mass: float
    drift: float
    time: float


def start(p, random):
    return Probe(0.0, p.mass * 1.0, 0.0, 0.0)


def step(state, force, p, random):
    return Probe(force, p.mass * 1.0, state.drift, state.time + p.dt), 1.0, False


PROBE = ee.Task(
    start,
    step,
    action=ee.Continuous(-2, 2),
    observations=Probe._fields,
    parameters={"mass": 2, "unused": 1.0},
    dt=0.1,
    max_steps=200,
)
COMMANDS = np.sin(np.arange(40.0)).astype(np.float32) * 2


def play(task, commands=COMMANDS, episodes=64, first_seed=0):
    """Observations [step, episode, observation] and rewards [step, episode]."""
    if episodes > 64:
        blocks = [play(task, commands, 64, first) for first in range(0, episodes, 64)]
        return [np.concatenate(parts, axis=1) for parts in zip(*blocks, strict=True)]
    plant = VectorEnv(task)
    for seed in range(episodes):
        plant.start(first_seed + seed, seed)
    steps = [plant.step(np.full(episodes, command)) for command in commands]
    return np.array([s.observations for s in steps]), np.array([s.rewards for s in steps])


def test_delay_lag_and_dead_zone_follow_their_equations():
    seen, _ = play(PROBE.with_imperfections(delay=3, lag=0.25, dead_zone=0.5))
    output, expected = 0.0, []
    for command in [0, 0, 0, *COMMANDS[:-3]]:
        wanted = np.sign(command) * max(abs(command) - 0.5, 0)
        output = wanted + (output - wanted) * math.exp(-0.1 / 0.25)
        expected.append(output)
    np.testing.assert_allclose(seen[:, :, 0].T, np.tile(expected, (64, 1)), atol=1e-6)


def test_a_range_is_drawn_from_once_for_each_episode():
    seen, _ = play(PROBE.with_imperfections(delay=(1, 4), vary={"mass": 0.25}), np.ones(10), 4096)
    assert set((seen[:, :, 0] == 0).sum(axis=0)) == {1, 2, 3, 4}
    assert (seen[:, :, 1] == seen[0, :, 1]).all()
    assert stats.kstest(seen[0, :, 1], stats.uniform(1.5, 1).cdf).pvalue > 0.01


def test_strength_shrinks_a_range_toward_the_nominal_value():
    task = PROBE.with_imperfections(vary={"mass": (4, 6)}, delay=1, strength=0.5)
    seen, _ = play(task, [1], 4096)
    assert stats.kstest(seen[0, :, 1], stats.uniform(3, 1).cdf).pvalue > 0.01
    assert seen[0, :, 0].mean() == pytest.approx(0.5, abs=0.03)


def test_noise_is_normal_and_independent_between_steps_sensors_and_episodes():
    seen, _ = play(PROBE.with_imperfections(noise={"applied": 0.5, "drift": 2}), np.zeros(200))
    one, other = seen[:, :, 0] / 0.5, seen[:, :, 2] / 2
    assert (seen[:, :, 1] == 2).all()
    for draws in (one, other):
        assert abs(draws.std() - 1) < 0.02
        assert stats.kstest(draws.ravel(), "norm").statistic < 0.02
    for a, b in (one, other), (one[1:], one[:-1]), (one[:, 1:], one[:, :-1]):
        assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < 0.03


def test_a_bias_lasts_an_episode_and_readings_come_in_steps():
    seen, _ = play(PROBE.with_imperfections(bias={"drift": 3}, resolution={"applied": 0.25}))
    assert (seen[:, :, 2] == seen[0, :, 2]).all()
    assert stats.kstest(seen[0, :, 2], stats.uniform(-3, 6).cdf).pvalue > 0.01
    np.testing.assert_array_equal(seen[:, 0, 0], np.round(COMMANDS * 4) / 4)


@pytest.mark.parametrize("name", ["drift", 2, "state[2]"])
def test_pushes_come_as_often_and_as_hard_as_asked(name):
    seen, _ = play(PROBE.with_imperfections(pushes={name: 0.5}, push_every=10), np.zeros(200))
    jumps = np.diff(seen[:, :, 2], axis=0)
    assert np.mean(jumps != 0) == pytest.approx(0.1, abs=0.01)
    assert stats.kstest(jumps[jumps != 0], stats.uniform(-0.5, 1).cdf).pvalue > 0.01


def unpacking(state, force, p, random):
    (x, _), pipe, count, speed = state
    return ((x + force, speed), (pipe[1], force), count + 1, x), 0.0, False


def test_state_variables_are_called_what_step_calls_them():
    first = (0.0, 1.0), (0.0, 0.0), 0, 2.0
    task = ee.Task(lambda p, r: first, unpacking, action=ee.Continuous(-1, 1), max_steps=9)
    variables = state_variables(task)
    assert [v.name for v in variables] == ["x", "observation 1", "pipe.0", "pipe.1", "speed"]
    assert "observation 5" in variables[-1].names
    seen = dataclasses.replace(task, observe=lambda s, p: s[0][0], observations=["speed"])
    names = [v.name for v in state_variables(seen)]
    assert names == ["speed", "state[1]", "pipe.0", "pipe.1", "state[5]"]


def test_substeps_are_the_plant_at_a_shorter_period():
    pendulum = ee.load_task("pendulum")
    fine, _ = play(dataclasses.replace(pendulum, dt=0.05 / 3), COMMANDS.repeat(3))
    seen, _ = play(pendulum.with_imperfections(substeps=3))
    np.testing.assert_array_equal(seen, fine[2::3])
    assert not np.allclose(seen, play(pendulum)[0], atol=0.01)


def test_a_change_of_command_costs_its_square():
    _, rewards = play(dataclasses.replace(PROBE, change_penalty=0.5))
    expected = 1 - 0.5 * (np.diff(COMMANDS, prepend=0) / 2) ** 2
    np.testing.assert_allclose(rewards[:, 0], expected, atol=1e-6)


def test_sensor_errors_leave_the_plant_and_its_reward_alone():
    road = ee.load_task("lane-keeping")
    _, true_rewards = play(road, np.zeros(4))
    _, rewards = play(road.with_imperfections(noise=1.0, bias=1.0), np.zeros(4))
    np.testing.assert_array_equal(rewards, true_rewards)


def test_a_gymnasium_environment_gets_its_actions_late():
    task = ee.load_task("gym:Pendulum-v1").with_imperfections(delay=2)
    seen, _ = play(task, episodes=1, first_seed=5)
    with gymnasium.make("Pendulum-v1") as environment:
        environment.reset(seed=5)
        expected = [environment.step(np.float32([u]))[0] for u in [0, 0, *COMMANDS[:-2]]]
    np.testing.assert_allclose(seen[:, 0], expected, atol=1e-6)


EVERYTHING = ee.Imperfections(
    vary={"pole_mass": 0.5, "half_length": (0.4, 0.7)},
    noise=0.01,
    bias={"angle": 0.01},
    resolution={"position": 0.01},
    delay=(0, 2),
    pushes={"spin": 0.5},
    push_every=20,
    substeps=2,
)


@pytest.mark.parametrize("skip", [1, 2])
def test_an_episode_is_the_same_in_any_lane_and_alone(skip):
    task = ee.load_task("cartpole").with_imperfections(EVERYTHING).with_frame_skip(skip)
    policy = ee.train(task, ee.Neat(plain=True, pruning=0), generations=1, threads=1).champion
    seeds = np.arange(300, dtype=np.uint64)
    with ee.Lanes(2) as lanes:
        together = lanes.play(task, policy.wiring, policy.networks, np.zeros(300, np.int32), seeds)
    assert len(set(together.steps)) > 5  # so lanes are refilled at different times
    for seed in range(0, 300, 37):
        plant = VectorEnv(task)
        plant.start(seed, 0)
        while plant.tags:
            last = plant.step([policy.act(plant.observations[0])])
        assert last.returns[0] == together.returns[seed]


def test_a_policy_remembers_its_imperfections_and_a_run_resumes_exactly(tmp_path):
    task = ee.load_task("cartpole").with_imperfections(EVERYTHING, phase_in=6)
    task = dataclasses.replace(task, change_penalty=0.01)
    straight = ee.train(task, generations=8, threads=1)
    ee.train(task, generations=3, out=tmp_path, threads=1)
    resumed = ee.resume(tmp_path, generations=8)
    np.testing.assert_array_equal(resumed.returns, straight.returns)
    assert resumed.score == straight.score
    with pytest.raises(ee.InputError, match="has changed"):
        ee.resume(tmp_path, task.with_imperfections(delay=5), generations=9)


@pytest.mark.parametrize("method", [ee.Neat(episodes=2), ee.Es(episodes=2), ee.Cma(episodes=2)])
def test_training_phases_them_in(method):
    weighed = dataclasses.replace(PROBE, step=lambda s, a, p, r: (s, p.mass, False), max_steps=1)
    task = weighed.with_imperfections(vary={"mass": (10, 10)}, phase_in=8)
    run = ee.train(task, method, generations=10, threads=1)
    assert run.returns.reshape(10, -1).mean(axis=1).tolist() == [2, 3, 4, 5, 6, 7, 8, 9, 10, 10]
    assert run.score.mean == 10


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("swing-up", {"dealy": 1}, "'delay'"),
        ("swing-up", {"delay": -0.5}, "between 0 and 1,000"),
        ("swing-up", {"delay": (3, 1)}, "lower end first"),
        ("swing-up", {"delay": 10**6}, "between 0 and 1,000"),
        ("swing-up", {"lag": math.nan}, "lag must be between"),
        ("swing-up", {"vary": {"pole_mas": 0.1}}, "pole_mass"),
        ("swing-up", {"vary": {"pole_mass": 20}}, "0.2 for up to 20%"),
        ("swing-up", {"noise": {"spinn": 0.1}}, "no observation.*spin"),
        ("swing-up", {"noise": -1}, "noise must be between"),
        ("swing-up", {"pushes": {"tilt": 1}}, "position, speed, angle, spin"),
        ("cartpole", {"lag": 0.1}, "Continuous"),
        ("scheduling", {"delay": 1}, "masked"),
        ("scheduling", {"noise": 1}, "must be exact"),
        ("mountain-car", {"substeps": 2}, "p.dt"),
        ("gym:Pendulum-v1", {"vary": {"g": 0.1}}, "its own reset"),
        ("gym:Pendulum-v1", {"pushes": {0: 0.1}}, "keeps its state"),
    ],
)
def test_an_imperfection_that_cannot_work_is_refused(name, settings, message):
    with pytest.raises(ee.EdgeevoError, match=message):
        VectorEnv(ee.load_task(name).with_imperfections(**settings))


def test_a_rig_charges_for_changes_as_the_simulation_does():
    task = dataclasses.replace(ee.load_task("swing-up"), change_penalty=0.5)
    seen, rewards = play(task, COMMANDS[:10], episodes=1)
    readings = np.vstack([seen[:1, 0], seen[:, 0]])  # its reward reads only the later of each pair
    actions = np.append(COMMANDS[:10], 0)[:, None]
    np.testing.assert_allclose(reward_function(task)(readings, actions), rewards[:, 0], atol=1e-6)


def test_flags_change_a_files_imperfections_and_the_run_folder_repeats_them(capsys, tmp_path):
    config, first, second = tmp_path / "a.toml", tmp_path / "first", tmp_path / "second"
    config.write_text("generations = 2\n[imperfections]\ndead-zone = 0.5\nnoise = {spin = 0.1}\n")
    flags = "--with", "noise.cos angle=0.01", "--with", "delay=[0,2]", "--change-penalty", 0.1
    trained = facts(capsys, "train", "neat", "swing-up", "--config", config, "--out", first, *flags)
    origin = ee.load_policy(first).origin
    noise = {"spin": 0.1, "cos angle": 0.01}
    assert origin.imperfections == {"noise": noise, "delay": [0, 2], "dead_zone": 0.5}
    assert origin.change_penalty == 0.1
    assert facts(capsys, "evaluate", first)["score"] == trained["score"]
    assert facts(capsys, "evaluate", first, "--ideal")["score"] != trained["score"]
    facts(capsys, "train", "neat", "--config", first / "settings.toml", "--out", second)
    assert (first / "policy.json").read_bytes() == (second / "policy.json").read_bytes()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("delay = 1", "under [imperfections]"),
        ("[imperfections]\npopulation = 5", "goes above [imperfections]"),
        ("[imperfections]\nvary = 0.2", "by name"),
        ("[imperfections]\nlag = '10ms'", "seconds"),
    ],
)
def test_a_misplaced_or_malformed_imperfection_is_explained(capsys, tmp_path, text, message):
    (tmp_path / "a.toml").write_text(text)
    assert message in refusal(capsys, "train", "neat", "swing-up", "--config", tmp_path / "a.toml")


def test_a_fractional_delay_gives_the_mean_command_of_each_period_after_the_dead_zone():
    seen, _ = play(PROBE.with_imperfections(delay=1.3, dead_zone=0.5), episodes=1)
    tenths = (np.sign(COMMANDS) * np.maximum(abs(COMMANDS) - 0.5, 0)).repeat(10)
    arrived = np.concatenate([np.zeros(13), tenths[:-13]])
    np.testing.assert_allclose(seen[:, 0, 0], arrived.reshape(-1, 10).mean(axis=1), atol=1e-6)


@pytest.mark.parametrize("fraction", [0.1, 0.5, 0.8])
def test_a_fractional_delay_is_within_its_stated_error_of_the_exact_solution(fraction):
    """The plant is x' = u - x. The bound is f (1 - f) dt^2 / 2 times the command's change."""
    dt, decay = PROBE.dt, math.exp(-PROBE.dt)
    lag = ee.Task(
        lambda p, random: (0.0,),
        lambda x, u, p, random: ((u + (x[0] - u) * decay,), 0.0, False),
        action=PROBE.action,
        dt=dt,
        max_steps=200,
    )
    seen = play(lag.with_imperfections(delay=fraction), episodes=1)[0].ravel()
    start, older, newer = np.r_[0, seen[:-1]], np.r_[0, COMMANDS[:-1]], COMMANDS
    switch = older + (start - older) * math.exp(-fraction * dt)
    exact = newer + (switch - newer) * math.exp(-(1 - fraction) * dt)
    bound = fraction * (1 - fraction) * dt**2 / 2 * abs(newer - older)
    assert (abs(seen - exact) <= bound + 1e-6).all()


def test_a_range_with_a_fractional_end_is_drawn_from_uniformly_and_scaled_by_strength():
    seen, _ = play(PROBE.with_imperfections(delay=(1, 4.5), strength=0.5), np.ones(4), 1024)
    delays = (1 - seen[:, :, 0]).sum(axis=0)
    assert stats.kstest(delays, stats.uniform(0.5, 1.75).cdf).pvalue > 0.01


def test_a_choice_with_a_fractional_delay_is_late_in_that_share_of_the_steps():
    task = dataclasses.replace(PROBE, action=ee.Discrete(9), step=counting)
    choices = 2 * (np.arange(100) % 5)
    seen = play(task.with_imperfections(delay=1.25), choices)[0][2:, :, 0].T
    late = seen == choices[:-2]
    assert (late | (seen == choices[1:-1])).all()
    assert late.mean() == pytest.approx(0.25, abs=0.02)
    assert abs(np.corrcoef(late[:, 1:].ravel(), late[:, :-1].ravel())[0, 1]) < 0.05


def counting(state, choice, p, random):
    return step(state, float(choice), p, random)


def test_the_name_of_an_array_stands_for_all_of_its_parts():
    task = ee.Task(
        lambda p, random: np.zeros(3),
        lambda x, u, p, random: (x, 0.0, False),
        action=PROBE.action,
        observations=[ee.Signal("position", size=2), "other"],
        max_steps=200,
    )
    for setting in "noise", "pushes":
        seen, _ = play(task.with_imperfections(**{setting: {"position": 1}}, push_every=2))
        assert seen.any(axis=(0, 1)).tolist() == [True, True, False]
