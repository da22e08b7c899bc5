"""Each cause of failure is found on a small plant that has it, and not once it is remedied."""

import dataclasses
import re
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from support.commands import facts

import edgeevo as ee
from edgeevo.cli import main
from edgeevo.core.model.network import Network, Node
from edgeevo.sim.wiring.input_scaling import wiring_for


def reset(p, random):
    return (random.uniform(0.5, 1) * (1.0 if random.uniform(0, 1) < 0.5 else -1.0),)


def step(state, force, p, random):
    """A lever that falls away from zero, unless the force is larger than `pull` times its tilt."""
    tilt = state[0] + 0.1 * (p.pull * state[0] + p.power * force)
    reward = p.alive - p.error * tilt**2 - p.effort * force**2
    return (tilt,), reward, abs(tilt) > p.fallen


SETTINGS = {"pull": 0.5, "power": 1.0, "alive": 5.0, "error": 1.0, "effort": 0.0, "fallen": 2.0}
LEVER = ee.Task(
    reset,
    step,
    observations=["tilt"],
    action=ee.Continuous(-1, 1, name="force", unit="N"),
    parameters=SETTINGS,
    success=lambda state, p: abs(state[0]) < 0.3,
    max_steps=100,
)
RELAY = dataclasses.replace(LEVER, action=ee.Discrete(3, start=-1, name="force"))


def diagnosis_of(task):
    with ee.Lanes(threads=1) as on:
        run = ee.train(task, ee.Cma(hidden=(0,), plain=True), generations=15, on=on)
        return ee.diagnose(run.champion, run.task, on=on)


def linear(task, *weights, bias=0.0):
    node = Node("identity", bias, tuple(range(len(weights))), weights)
    return ee.Policy(wiring_for(task), Network.from_nodes(len(weights), 1, [node]))


@pytest.mark.parametrize("task", [LEVER, RELAY, dataclasses.replace(LEVER, success=None)])
def test_a_run_that_works_raises_no_alarm(task):
    diagnosis = diagnosis_of(task)
    assert diagnosis.failure is None and not diagnosis.causes


@pytest.mark.parametrize("task", [LEVER, RELAY])
def test_an_actuator_too_weak_to_stop_a_fall(task):
    causes = diagnosis_of(task.with_parameters(power=0.2)).causes
    assert re.search(r"100% .* 'force' at -1( N)? or 1", causes["weak_actuator"])
    assert "ending_early" not in causes


def test_a_strong_actuator_is_not_blamed_for_a_bad_policy():
    for weight in (0.0, 5.0, -0.1):
        diagnosis = ee.diagnose(linear(LEVER, weight), LEVER)
        assert diagnosis.failure and "weak_actuator" not in diagnosis.causes


def test_ending_early_and_the_remedy_that_it_gives():
    task = LEVER.with_parameters(alive=-10.0)
    text = diagnosis_of(task).causes["ending_early"]
    bonus = float(re.search(r"Add more than ([\d.]+) to", text)[1])
    assert 10 < bonus < 14  # the cost of a step, and of a tilt below 2
    assert diagnosis_of(task.with_parameters(alive=bonus - 10)).failure is None


def test_a_command_that_costs_too_much_to_move():
    task = dataclasses.replace(LEVER, success=None).with_parameters(pull=0.0, effort=1e5)
    causes = diagnosis_of(task).causes
    assert list(causes) == ["still_command"] and "cost of effort" in causes["still_command"]
    causes = ee.diagnose(linear(task, 0.0, bias=9.0), task.with_parameters(fallen=99.0)).causes
    assert "'force' sits at its bound of 1 N in 100% of steps" in causes["still_command"]


def test_a_reward_that_is_the_same_for_all():
    task = LEVER.with_parameters(error=0.0, fallen=1e9)
    assert "all score 500" in ee.diagnose(linear(task, 1.0), task).causes["flat_reward"]


def test_inputs_that_never_matter():
    task = dataclasses.replace(
        LEVER,
        observe=lambda state, p: (state[0], state[0] ** 3, 7.0, state[0] + 100),
        observations=["tilt", "cube", ee.Signal("gyro", "V"), ee.Signal("far", low=0, high=90)],
    )
    causes = ee.diagnose(linear(task, 0.3, 0.0, 1.0, 0.0), task).causes
    assert "'gyro' is always 7 V, 'far' is always clipped to 90." in causes["constant_input"]
    assert "matters: 'cube', 'far'. " in causes["ignored_input"]


class Oven(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gymnasium.spaces.Box(0.0, 1.0, (1,))

    def __init__(self, power):
        self.power = power

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.heat = self.np_random.uniform(0, 10)
        return np.float32([self.heat]), {}

    def step(self, action):
        self.heat += 0.1 * (self.power * float(action[0]) - self.heat)
        return np.float32([self.heat]), -abs(self.heat - 100), False, False, {}


@pytest.mark.parametrize(("power", "is_weak"), [(80, True), (110, False), (300, False)])
def test_a_gymnasium_heater_at_full_power(power, is_weak):
    task = ee.from_gymnasium(lambda: gymnasium.wrappers.TimeLimit(Oven(power), 40))
    with ee.Lanes(threads=1) as on:
        diagnosis = ee.diagnose(linear(task, 0.0, bias=9.0), task, on=on)
    assert "no better than a constant command" in diagnosis.failure
    assert ("weak_actuator" in diagnosis.causes) == is_weak


def test_train_and_resume_say_why(capsys, tmp_path):
    command = "train", "cma", f"{Path(__file__)}:LEVER", "--generations=10", "--threads=1"
    run = tmp_path / "run"
    assert main([*command, "--set=power=0.2", f"--out={run}"]) == 0
    summary = capsys.readouterr().out
    assert re.search(r"Failed +The policy succeeds in 0.0%.*\nWhy +The actuator cannot", summary)
    assert "Next" not in summary
    resumed = facts(capsys, "resume", str(run), "--generations=11", "--threads=1")
    assert "weak_actuator" in resumed["diagnosis"]["causes"]
    working = facts(capsys, *command, f"--out={tmp_path / 'working'}")
    assert working["diagnosis"] == {"failure": None, "causes": {}}
