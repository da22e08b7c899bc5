"""Imperfections and change penalties that differ between actuators."""

import math

import numpy as np
import pytest

import edgeevo as ee
from edgeevo.sim.plants.vector_env import VectorEnv
from edgeevo.sim.recorded import with_recorded_imperfections

ACTION = ee.Continuous([-1, 0], [1, 2000], name=["valve", "heater"])


def echo(**changes):
    """It shows the commands that reached it."""
    functions = lambda p, random: (0.0, 0.0), lambda state, action, p, random: (action, 0.0, False)
    return ee.Task(*functions, action=ACTION, dt=0.1, max_steps=9, **changes)


def steps(task, count=1, episodes=1):
    plant = VectorEnv(task)
    for seed in range(episodes):
        plant.start(seed, seed)
    return [plant.step([[1, 1000]] * episodes) for _ in range(count)]


def reached(count=1, episodes=1, **settings):
    played = steps(echo().with_imperfections(**settings), count, episodes)
    return np.array([step.observations for step in played]).squeeze()


def test_each_actuator_has_its_own_dead_zone_lag_and_delay():
    assert reached(dead_zone={"valve": 0.05, "heater": 100}) == pytest.approx([0.95, 900])
    assert reached(dead_zone={"all": 0.5, "heater": 100}) == pytest.approx([0.5, 900])
    assert reached(lag={"heater": 0.2}) == pytest.approx([1, 1000 * (1 - math.exp(-0.5))])
    assert reached(3, delay={"valve": 2, "heater": 1}).tolist() == [[0, 0], [0, 1000], [1, 1000]]


def test_an_offset_shifts_every_reading_and_a_bias_scatters_about_it():
    assert reached(offset={"observation 1": -5}).tolist() == [1, 995]
    first = reached(episodes=64, offset={"observation 0": 2}, bias={"observation 0": 0.5})[:, 0]
    assert 2.5 <= first.min() < 2.6 and 3.4 < first.max() <= 3.5


def test_named_actuators_draw_for_themselves_and_the_rest_share_a_draw():
    def lost(dead_zone):
        return ([1, 1000] - reached(episodes=64, dead_zone=dead_zone)).T

    valve, heater = lost({"valve": (0, 0.5), "heater": (100, 200)})
    assert 0 <= valve.min() < 0.1 and 0.4 < valve.max() <= 0.5
    assert 100 <= heater.min() < 120 and 180 < heater.max() <= 200
    assert abs(np.corrcoef(valve, heater)[0, 1]) < 0.4
    np.testing.assert_allclose(*lost({"all": (0, 0.5)}), atol=1e-4)


@pytest.mark.parametrize("setting", ["dead_zone", "lag", "delay"])
def test_a_bare_pair_for_two_actuators_is_refused_with_both_spellings(setting):
    spellings = rf"{setting}={{'valve': 1.*'heater': 2.*{setting}={{'all': \[1"
    with pytest.raises(ee.InputError, match=spellings):
        reached(**{setting: [1, 2]})


def test_a_recorded_pair_is_still_one_range_and_is_recorded_as_before():
    recorded = {"delay": [0, 2], "lag": [0.1, 0.3], "dead_zone": [0.0, 0.5]}
    task = with_recorded_imperfections(echo(), recorded)
    assert task.imperfections.as_dict() == recorded
    before = [
        [0.19812701642513275, 372.9219665527344],
        [0.31312260031700134, 317.4459533691406],
    ]
    assert steps(task, 3, 2)[-1].observations.tolist() == before


def test_a_wrong_name_gets_a_suggestion():
    with pytest.raises(ee.InputError, match="Did you mean 'heater'"):
        reached(lag={"heatr": 0.1})
    with pytest.raises(ee.InputError, match="Did you mean 'valve'"):
        echo(change_penalty={"valv": 1})


@pytest.mark.parametrize(
    ("penalty", "reward"), [((1, 0.1), -1.1), ({"heater": 0.25}, -0.25), (0.5, -1)]
)
def test_each_actuator_has_its_own_change_penalty(penalty, reward):
    assert steps(echo(change_penalty=penalty))[0].rewards[0] == pytest.approx(reward)


def test_penalties_of_another_count_are_refused():
    with pytest.raises(ee.InputError, match="one for each actuator by name"):
        echo(change_penalty=(1, 2, 3))


def test_a_steady_task_keeps_the_least_of_each():
    task = echo().with_imperfections(delay={"valve": (2, 4)}, lag={"all": (0.5, 1)}, strength=0.5)
    assert task.steady().imperfections.as_dict() == {"delay": {"valve": 1}, "lag": 0.25}


def test_one_actuator_can_have_a_fractional_delay_beside_a_whole_one():
    assert reached(2, delay={"valve": 0.25, "heater": 1}).tolist() == [[0.75, 0], [1, 1000]]


def test_whole_delays_are_recorded_as_integers_and_a_steady_task_keeps_a_fraction():
    assert str(echo().with_imperfections(delay={"all": (0.0, 2.0)}).imperfections) == "delay=[0, 2]"
    assert echo().with_imperfections(delay={"all": (0.4, 2)}).steady().imperfections.delay == 0.4
    with pytest.raises(ee.InputError, match="delay"):
        echo().with_imperfections(delay=math.inf)
