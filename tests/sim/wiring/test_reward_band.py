"""An input is scaled by a narrow band of reward where that is needed, and nowhere else."""

import math

import gymnasium
import numpy as np
import pytest

import edgeevo as ee
from edgeevo.sim.wiring.input_scaling import wiring_for
from edgeevo.sim.wiring.reward_band import wiring_by_band


class Tank(gymnasium.Env):
    """A level that rises unless the drain is nearly full on, and must stay within 0.25 of 40."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))

    def __init__(self, action_space):
        self.action_space = action_space

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.level = self.np_random.uniform(39, 41)
        return np.float32([self.level]), {}

    def step(self, action):
        self.level += 0.4 - 0.5 * float(np.sum(action))
        return np.float32([self.level]), float(abs(self.level - 40) < 0.25), False, False, {}


def tank(action_space):
    return ee.from_gymnasium(lambda: gymnasium.wrappers.TimeLimit(Tank(action_space), 100))


@pytest.mark.parametrize("method", [ee.Es, ee.Cma])
@pytest.mark.parametrize("space", [gymnasium.spaces.Discrete(2), gymnasium.spaces.Box(0, 1, (1,))])
def test_default_searches_hold_the_band(method, space):
    assert ee.train(tank(space), method(), steps=80_000, threads=1).score.mean > 85


def test_plain_keeps_the_scale_of_random_actions():
    task = tank(gymnasium.spaces.Discrete(2))
    assert ee.Es(plain=True).wiring(task) == wiring_for(task) != ee.Es().wiring(task)


def test_a_resumed_run_keeps_the_scale(tmp_path):
    task = tank(gymnasium.spaces.Discrete(2))
    whole = ee.train(task, ee.Es(), generations=4, threads=1)
    ee.train(task, ee.Es(), generations=2, threads=1, out=tmp_path)
    assert (
        ee.resume(tmp_path, task, generations=4, threads=1).champion.digest == whole.champion.digest
    )


def drift(state, push, p, random):
    place, clock = state[0] + 0.2 + 0.25 * push, state[1] + 1
    return (place, clock), 1.0 if abs(place - 5) < 0.3 else 0.0, False


def test_a_clock_is_not_scaled_though_all_the_reward_comes_early():
    task = ee.Task(
        lambda p, random: (5.0, 0.0), drift, action=ee.Continuous(-0.7, 3), max_steps=400
    )
    place, clock = wiring_by_band(task).features
    assert abs(place.centre - 5) < 0.3 and 0.1 < 1 / place.gain < 0.6
    assert clock == wiring_for(task).features[1]


def swing(state, torque, p, random):
    speed = min(max(state[1] + 0.05 * (15 * math.sin(state[0]) + 6 * torque), -8.0), 8.0)
    angle = state[0] + 0.05 * speed
    return (angle, speed), 1.0 if math.cos(angle) > 0.98 else 0.0, False


def test_a_swing_up_to_a_narrow_band_is_left_alone():
    task = ee.Task(
        lambda p, random: (random.uniform(-3, 3), 0.0),
        swing,
        observe=lambda state, p: (math.cos(state[0]), math.sin(state[0]), state[1]),
        action=ee.Continuous(-1, 1),
        max_steps=200,
    )
    assert wiring_by_band(task) == wiring_for(task)


@pytest.mark.parametrize("name", ["cartpole", "swing-up", "furuta", "quadrotor", "lane-keeping"])
def test_built_in_tasks_are_left_alone(name):
    task = ee.load_task(name)
    assert wiring_by_band(task) == wiring_for(task)
