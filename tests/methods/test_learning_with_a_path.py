"""The methods that learn between steps, on tasks with a signal path or with imperfections."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from support.reference_policy import inputs_of
from support.reference_td import Senses, assert_matches_reference, random_table, td_batch
from support.samples import random_network

import edgeevo as ee
from edgeevo.core.inference.packing import pack_networks
from edgeevo.core.jit.rng import derive_seed, seeds
from edgeevo.methods.common.mlp import MlpLayout
from edgeevo.methods.gradient.buffer import (
    ACTION_INDEX,
    NEXT_OFFSET,
    OUTPUTS,
    ReplayBuffer,
    row_width,
)
from edgeevo.methods.gradient.collector import GAUSSIAN, Collector, Exploration, epsilon_greedy
from edgeevo.methods.td.tile_coding import tile_coded_wiring
from edgeevo.sim.backends.abi import RUNNING
from edgeevo.sim.episodes import with_signals
from edgeevo.sim.evaluators.base import Evaluator
from edgeevo.sim.td.jobs import TDRule
from edgeevo.sim.wiring.input_scaling import wiring_for
from edgeevo.sim.wiring.signal_path import PathBuilder


def start_drift(p, random):
    return random.uniform(-9, 9), 0.0, random.uniform(-1, 1)


def drift(state, action, p, random):
    """It pays to name the way that the next move goes, which is nearly always that of the last."""
    x, _, speed = state
    speed = 0.5 if speed > 0 else -0.5
    return (x + speed, float(action), speed), 2 * speed * action, random.random() < p.ending


DRIFT = ee.Task(
    start_drift,
    drift,
    observe=lambda state, p: state[:2],
    observations=["x", "push"],
    inputs=["x", ee.Rate("x")],
    action=ee.Discrete(3, start=-1, safe=0),
    parameters={"ending": 0.0},
    dt=0.1,
    max_steps=10,
)
PATH = [
    "x",
    "push",
    ee.Rate("x", 0.2),
    ee.History(ee.LastAction(), 2),
    ee.History(ee.LowPass("x", 0.3), 2, every=0.2),
]
UNEVEN = replace(DRIFT, inputs=PATH).with_parameters(ending=0.15)

SMALL = {"population": 12, "episodes": 6, "discount": 0.5, "output_activation": "identity"}
# With no mutation and hardly any spread, only learning can find the answer.
SMALL |= {"lamarckian": True, "initial_spread": 0.01, "mutate_weights": 0.0, "exploration": 0.2}
SMALL |= {"add_node": 0.0, "add_link": 0.0, "delete_link": 0.0, "toggle_link": 0.0}
METHODS = {
    "table": ee.QLearning(values="table", discount=0.5),
    "tiles": ee.Sarsa(discount=0.5),
    "network": ee.QLearning(values="network", discount=0.5),
    "neat-q": ee.NeatQ(**SMALL),
    "replay": ee.NeatQ(**SMALL | {"episodes": 1}, replay=300, memory=205),
    "after": ee.NeatQ(**SMALL, learn_after=True),
    "dqn": ee.Dqn(hidden=(16,), update_every=8, learning_rate=0.01, discount=0.5),
    "reinforce": ee.Reinforce(),
}
each_method = pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)


@pytest.mark.parametrize("count", [1, 80])
@pytest.mark.parametrize("rule", [TDRule(0.9), TDRule(0.9, 0.5, sarsa=True)])
def test_networks_learn_from_the_inputs_that_the_policy_would_have(rule, count):
    wiring, rng, kinds = wiring_for(UNEVEN), np.random.default_rng(0), ("tanh", "identity")
    networks = [random_network(rng, wiring.inputs, 3, 2, activations=kinds) for _ in range(count)]
    batch = td_batch(rule._replace(single_network=count == 1), count, 3)
    assert_matches_reference(UNEVEN, wiring, networks, batch, range(0, count, 7))


def test_tiles_learn_from_the_inputs_that_the_policy_would_have():
    task = replace(UNEVEN, inputs=[ee.LowPass("x", 0.3), ee.Rate("x"), ee.LastAction()])
    wiring, batch = (
        tile_coded_wiring(task, tilings=2, bins=2),
        td_batch(TDRule(0.9, 0.7, tabular=True), 1, 8),
    )
    assert_matches_reference(task, wiring, [random_table(wiring)], batch, [0])


def test_saved_steps_hold_the_inputs_that_the_policy_had():
    wiring = wiring_for(UNEVEN)
    networks, players = pack_networks([random_table(wiring)]), np.zeros(70, np.int32)
    played = ee.Lanes(1).play(
        UNEVEN, wiring, networks, players, seeds(0, 70), exploration=0.5, record=True
    )
    saved, senses = played.transitions, Senses(wiring)
    for row, signals in enumerate(with_signals(wiring, saved).observations):
        assert inputs_of(wiring, signals) == senses.inputs(saved.observations[row])
        senses.took(saved.observations[row], saved.actions[row, 0])
        if saved.status[row] != RUNNING:
            senses.state = None


def episodes_of_actors(task, exploration):
    """The rows of each episode. No input is scaled, so the first two are the observations."""
    wiring = PathBuilder(task).wiring()
    layout = MlpLayout(wiring.inputs, (), wiring.action.outputs)
    collector, experience = Collector(wiring, layout), ReplayBuffer(row_width(wiring), 10**6)
    collector.begin(task, derive_seed(0), 8, 200)
    collector.play(layout.initial(0) / 10, exploration, experience, 10**6)
    table = experience.rows
    following = np.arange(len(table)) + table[:, NEXT_OFFSET].astype(int)
    for first in np.setdiff1d(range(len(table)), following[table[:, NEXT_OFFSET] > 0]):
        rows = [first]
        while table[rows[-1], NEXT_OFFSET]:
            rows.append(following[rows[-1]])
        yield wiring, table[rows], table[rows, -wiring.inputs :]


def test_experience_holds_the_inputs_that_the_policy_would_have():
    episodes = list(episodes_of_actors(UNEVEN, epsilon_greedy(0.5, 3)))
    assert len(episodes) > 20
    for wiring, rows, inputs in episodes:
        senses = Senses(wiring)
        for row, seen in zip(rows, inputs, strict=True):
            assert seen.tolist() == senses.inputs(seen[:2])
            senses.took(seen[:2], row[ACTION_INDEX] - 1)


def test_noisy_commands_keep_to_the_rate_limit_and_are_remembered_as_given():
    action = ee.Continuous(-1, 1, rate_limit=2.5)
    task = replace(UNEVEN, inputs=["x", "push", ee.LastAction()], action=action)
    for _, rows, inputs in episodes_of_actors(task, Exploration(GAUSSIAN, np.float32([1]))):
        _, given, remembered = inputs.T
        assert np.array_equal(given, remembered)
        wanted = rows[:-1, OUTPUTS].clip(-1, 1).clip(given[:-1] - 0.25, given[:-1] + 0.25)
        assert np.array_equal(given[1:], wanted)


@each_method
def test_a_task_that_needs_a_rate_is_learned_and_resumed_exactly(method, tmp_path):
    straight = ee.train(DRIFT, method, generations=8, threads=1)
    assert straight.score.mean > 8  # the first step has no rate; by position alone it is under 2
    ee.train(DRIFT, method, generations=3, threads=1, out=tmp_path)
    resumed = ee.resume(tmp_path, DRIFT, generations=8, threads=1)
    assert np.array_equal(resumed.returns, straight.returns)


@pytest.mark.parametrize("kind", [ee.Sarsa, ee.NeatQ])
def test_a_policy_with_a_path_goes_on_learning(kind, tmp_path):
    start = ee.train(DRIFT, METHODS["network"], generations=2, out=tmp_path).champion
    run = ee.train(DRIFT, kind(from_=tmp_path, discount=0.5), generations=2)
    assert run.champion.wiring == start.wiring and run.score.mean > 8


@each_method
def test_imperfections_are_phased_in(method):
    late = DRIFT.with_imperfections(vary={"ending": (1.0, 1.0)}, phase_in=2)
    steps = []
    for generations in (1, 2, 3):
        run = ee.train(late, method, generations=generations, threads=1)
        steps.append((run.env_steps, len(run.returns)))
    lengths = np.divide(*np.diff([(0, 0), *steps], axis=0).T)
    assert lengths == pytest.approx([10, 2, 1], rel=0.5)


@pytest.mark.parametrize("name", ["tiles", "dqn", "reinforce"])
def test_neither_an_executor_nor_a_board_is_passed_over_in_silence(name):
    with ThreadPoolExecutor(1) as pool, pytest.warns(match="only validate its policies"):
        ee.train(DRIFT, METHODS[name], generations=1, executor=pool)
    with pytest.raises(ee.InputError, match="on a board"):
        ee.train(DRIFT, METHODS[name], generations=1, on=Evaluator())
