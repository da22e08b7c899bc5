"""Tuning stops when nothing is gained, and pruning does not stop at one bad cut."""

import numpy as np
import pytest

import edgeevo as ee
from edgeevo.core.jit.rng import seeds
from edgeevo.core.model.network import Network, Node
from edgeevo.methods.pruning.pruner import Pruner
from edgeevo.methods.pruning.tuner import Effort, Tuner
from edgeevo.methods.scoring import Scorer
from edgeevo.sim.wiring.input_scaling import wiring_for

TUNER, EFFORT = Tuner(ee.Breeding()), Effort(24, 6, patience=10)


def copying(gains, tolerance):
    """A task whose command must be a weighted sum of its readings, which change in every step."""
    gains = np.array(gains)

    def reset(p, random):
        return random.uniform(-1, 1, len(gains)), 0.0

    def step(state, command, p, random):
        error = abs(command - gains @ state[0])
        return (random.uniform(-1, 1, len(gains)), max(state[1], error)), -0.01 * error, False

    return ee.Task(
        reset,
        step,
        observe=lambda state, p: state[0],
        success=lambda state, p: state[1] < tolerance,
        action=ee.Continuous(-50, 50),
        max_steps=10,
    )


def linear(task, gains):
    """The policy whose command is the weighted sum of the readings."""
    wiring = wiring_for(task)
    (actuator,) = wiring.action.actuators
    weights = [
        gain / each.gain / actuator.gain for gain, each in zip(gains, wiring.features, strict=True)
    ]
    bias = np.dot(gains, [each.centre for each in wiring.features]) / actuator.gain
    node = Node("identity", bias, tuple(range(len(gains))), tuple(weights))
    return ee.Policy(wiring, Network.from_nodes(len(gains), 1, [node]))


def scorer(task):
    return Scorer(task, ee.Lanes(threads=1), worst=1.0, scale=1.0, left=1e12)


def steps_of_tuning(gains, effort):
    task = copying([1.0, 2.0], tolerance=0.1)
    score = scorer(task)
    assert not list(TUNER.better(linear(task, gains), score, 0, effort, 32))
    return score.steps


def test_a_network_that_always_succeeds_and_gains_nothing_is_tuned_only_briefly():
    quick = steps_of_tuning([1.0, 2.0], EFFORT)
    assert quick < steps_of_tuning([1.0, 2.0], EFFORT._replace(exhaustive=True)) / 3


@pytest.mark.parametrize("key", range(3))
def test_a_network_that_often_fails_is_tuned_until_it_succeeds(key):
    task = copying([1.0, 2.0], tolerance=0.3)
    policy = linear(task, [1.2, 1.8])
    assert ee.evaluate(policy, task, episodes=500).success < 0.7
    *_, (network, _) = TUNER.better(policy, scorer(task), key, EFFORT, 192)
    assert ee.evaluate(ee.Policy(policy.wiring, network), task, episodes=500).success > 0.98


def test_a_large_network_loses_its_few_idle_links_although_every_large_cut_fails():
    gains = [1.0] * 38 + [0.0] * 2
    task = copying(gains, tolerance=0.1)
    policy, score = linear(task, np.add(gains, 1e-4)), scorer(task)
    smaller = Pruner(policy, TUNER, score, 0).down_to(policy.network, 38)
    assert smaller.source.tolist() == list(range(38))
    assert score.with_success(
        policy.wiring, ee.Policy(policy.wiring, smaller).networks, seeds(1, 64)
    )[1]
