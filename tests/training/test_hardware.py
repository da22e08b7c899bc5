"""Starting from a policy, training on boards, and low-budget runs on a rig."""

import dataclasses
import tomllib

import numpy as np
import pytest
from support import rigs
from support.boards import need_board
from support.commands import facts, refusal
from support.rigs import controller, slider
from support.samples import random_policy

import edgeevo as ee
from edgeevo.core.model.network import Node
from edgeevo.sim.evaluators.base import Evaluator
from edgeevo.workflows.boards import open_boards

BRIEF = dataclasses.replace(ee.load_task("cartpole"), max_steps=12, target=None, cost=1e4)


class CountingEvaluator(Evaluator):
    """No more than an Evaluator, with a record of all that it has played."""

    def __init__(self, rig="", fail_at=None):
        self.rig, self.played, self.links, self._fail_at = rig, 0, 0, fail_at

    def run(self, request):
        self.played += len(request.seeds)
        self.links = max(self.links, np.diff(request.networks.first_link).max())
        if self._fail_at and self.played >= self._fail_at:
            raise KeyboardInterrupt
        return ee.Lanes(threads=1).run(request)


def test_a_population_begins_with_its_ancestor_whatever_its_links():
    nodes = [
        Node("relu", 0.5, (0, 1, 6, 9), (1.0, -2.0, 0.25, 0.5)),
        Node("relu", -0.5, (1, 2), (3.0, 4.0)),
        Node("sigmoid", 1.5, (2, 3, 7), (5.0, 6.0, 7.0)),
        Node("identity", 2.5, (0, 4), (8.0, 9.0)),
    ]
    population = ee.Population(2, 2, ee.Breeding(population=20, add_node=1, recurrent=True))
    population.descend_from(ee.Network.from_nodes(2, 2, nodes))
    assert population.networks.network(0).nodes() == tuple(nodes)
    mutants = [population.networks.network(index) for index in range(1, 20)]
    assert {mutant.activations[:3] for mutant in mutants if mutant.hidden == 3} == {("relu",) * 3}

    nodes[1] = Node("tanh", 0.0, (0,), (1.0,))
    with pytest.raises(ee.InputError, match="this policy has relu, tanh"):
        population.descend_from(ee.Network.from_nodes(2, 2, nodes))


@pytest.mark.parametrize("kind", [ee.Neat, ee.NeatQ])
def test_a_run_from_a_file_keeps_its_wiring_and_resumes_without_it(kind, tmp_path):
    task, file = dataclasses.replace(BRIEF, max_steps=200), tmp_path / "start.json"
    start = ee.train(task, ee.Es(population=16, hidden=(2,)), generations=1).champion
    ee.save_policy(start, file)
    method = kind(from_=file, population=20)
    straight = ee.train(task, method, generations=6)
    first = ee.train(task, method, generations=1, out=tmp_path / "run")
    assert first.champion.digest == start.digest
    file.unlink()
    resumed = ee.resume(tmp_path / "run", task, generations=6)
    assert resumed.champion.digest == straight.champion.digest
    assert np.array_equal(resumed.returns, straight.returns)
    assert resumed.champion.wiring == start.wiring
    assert resumed.score.mean > first.score.mean


def test_neat_q_refuses_a_start_that_it_cannot_learn_in():
    start = random_policy(3, action="choice", recurrent=True)
    task = dataclasses.replace(BRIEF, action=ee.Discrete(start.wiring.action.count, start=-1))
    with pytest.raises(ee.InputError, match="cannot learn by backpropagation"):
        ee.train(task, ee.NeatQ().starting_from(start))


@pytest.fixture(scope="module")
def board():
    need_board("stm32f4")
    with open_boards("stm32f4") as fleet:
        yield fleet


SCHEDULING = dataclasses.replace(ee.load_task("scheduling"), max_steps=4, cost=1e6)
SLIDER = dataclasses.replace(slider, max_steps=10, cost=1e5)


@pytest.mark.parametrize(
    ("task", "method"),
    [
        (SLIDER, ee.Neat(population=12, add_node=0.5, recurrent=True, selection="softmax")),
        (SCHEDULING, ee.NeatQ(population=3, episodes=2, lamarckian=True, learn_after=True)),
        (SLIDER, ee.Es(population=8, hidden=(3,))),
        (BRIEF, ee.Cma(population=6, hidden=(0,))),
    ],
    ids=["neat", "neat-q", "es", "cma"],
)
def test_a_board_in_lockstep_gives_the_hosts_champion(task, method, board, tmp_path):
    tally = board.devices[0].tally
    before, host = tally.steps, ee.train(task, method, seed=5, generations=3)
    ee.train(task, method, seed=5, generations=2, on=board, out=tmp_path)
    run = ee.resume(tmp_path, task, generations=3, on=board)
    assert (run.champion.digest, run.score) == (host.champion.digest, host.score)
    assert np.array_equal(run.returns, host.returns)
    assert tally.steps - before > run.env_steps + run.score.steps


def test_neat_keeps_within_a_boards_capacity():
    small, method = CountingEvaluator(), ee.Neat(population=20, add_node=1, parsimony=0, plain=True)
    ee.train(SLIDER, method, generations=10, on=small)
    assert small.links > 5
    small.links, small.most_links = 0, lambda wiring: 5
    ee.train(SLIDER, method, generations=10, on=small)
    assert small.links == 5
    small.most_links = lambda wiring: 0
    with pytest.raises(ee.InputError, match="no room for an uploaded network"):
        ee.train(SLIDER, method, on=small)


@pytest.mark.parametrize("method", [ee.Neat(), ee.NeatQ(), ee.Es(), ee.Cma()], ids=lambda m: m.name)
def test_every_episode_on_a_rig_counts(method):
    rig = CountingEvaluator("a rig")
    run = ee.train(BRIEF, method, total_episodes=97, on=rig)
    assert rig.played == run.total_episodes == 97
    assert len(run.returns) >= 48


def test_a_rig_has_a_budget_by_default_and_keeps_stated_settings(tmp_path):
    rig = CountingEvaluator("a rig")
    run = ee.train(slider, ee.Neat(population=256, episodes=1), on=rig)
    assert (rig.played, len(run.returns)) == (500, 256)
    with pytest.raises(ee.InputError, match="Give --total-episodes 35 or more"):
        ee.train(slider, total_episodes=34, on=rig, out=tmp_path / "none")
    assert rig.played == 500 and not (tmp_path / "none").exists()


def test_an_interrupted_run_on_a_rig_keeps_its_count_and_its_rig(tmp_path):
    broken, mended = CountingEvaluator("this rig", fail_at=50), CountingEvaluator("this rig")
    method = ee.Neat().starting_from(controller(0.1, feedback=-0.5))
    with pytest.raises(KeyboardInterrupt):
        ee.train(slider, method, total_episodes=200, on=broken, out=tmp_path)
    for other, words in (
        (None, "was on this rig"),
        (CountingEvaluator("that rig"), "began on this rig"),
    ):
        with pytest.raises(ee.InputError, match=words):
            ee.resume(tmp_path, slider, on=other)
    run = ee.resume(tmp_path, slider, on=mended)
    assert broken.played + mended.played == 200
    assert run.score.mean > ee.evaluate(method.start(), slider).mean + 2
    with pytest.raises(ee.InputError, match="too small"):
        ee.resume(tmp_path, slider, on=mended)


def test_the_commands_train_and_resume_on_a_virtual_rig(capsys, tmp_path):
    need_board("stm32f4")
    ee.save_policy(controller(0.1, feedback=-0.5), tmp_path / "start.json")
    run, rig = tmp_path / "run", ["--rig", "--rig-set", "gain=2", "--rig-delay", "1"]
    command = ["train", "neat", rigs.__file__, "--from", tmp_path / "start.json", "--out", run]
    first = facts(capsys, *command, *rig, "--total-episodes", 40)
    assert (first["total_episodes"], first["success"]) == (40, None)
    assert tomllib.loads((run / "settings.toml").read_text())["population"] == 8
    assert "a virtual rig with gain=2.0, a delay of 1" in refusal(capsys, "resume", run)
    assert facts(capsys, "resume", run, *rig, "--total-episodes", 80)["generations"] == 2
    assert len(list(run.glob("episodes/*.npz"))) == 80


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("dqn cartpole --board stm32f4", "These can: neat, neat-q, es, cma, pid, lqr."),
        ("neat pendulum --rig", "needs a reward of its own"),
        ("neat swing-up --rig-delay 1", "Add --rig"),
        ("neat swing-up --rig --board uno", "needs its --port"),
        ("neat swing-up --rig --port a --port b", "Give one --port"),
        ("neat swing-up --rig --rig-set cart_mas=2", "cart_mass"),
    ],
)
def test_refusals(arguments, words, capsys, tmp_path):
    assert words in refusal(capsys, "train", *arguments.split(), "--out", tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_build_keeps_the_users_file_and_drops_stale_ones(capsys, tmp_path):
    need_board("stm32f4")
    command, mine = ["rig", "build", rigs.__file__, "--out", tmp_path], tmp_path / "my_rig.c"
    assert facts(capsys, *command)["functions"] == str(mine)
    mine.write_text(edited := mine.read_text() + "/* mine */\n")
    ee.save_policy(controller(0.1), tmp_path / "policy.json")
    assert facts(capsys, *command, "--policy", tmp_path / "policy.json")["ram_bytes"] < 4000
    assert mine.read_text() == edited and not (tmp_path / "ee_loader.c").exists()
    (tmp_path / "main.c").write_text("int main(void);")
    assert "main.c exists, and edgeevo did not write it" in refusal(capsys, *command)
