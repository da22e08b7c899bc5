"""Adaptation through the virtual rig, to a slider on a slope that its task does not have."""

import dataclasses
import json

import numpy as np
import pytest
from support.boards import need_board
from support.commands import facts

import edgeevo as ee
from edgeevo.core.model.network import Node
from edgeevo.core.model.wiring import Label, Scaled, Wiring
from edgeevo.hil.rig.evaluator import Rig
from edgeevo.sim.origin import origin_of
from edgeevo.workflows.adaptation import rounds
from edgeevo.workflows.adaptation.prediction import Prediction

PLANT = """
import edgeevo as ee

def reset(p, random):
    return (random.uniform(0.4, 0.6),)

def step(state, push, p, random):
    x = state[0] + 0.1 * (p.gain * push + p.drift)
    return (x,), abs(x) > 9

def reward(before, push, after, p):
    return 1 - abs(after[0])

def is_home(state, p):
    return abs(state[0]) < 0.05

task = ee.Task(
    reset, step, reward=reward, success=is_home, hold=10, action=ee.Continuous(-1, 1), dt=0.01,
    observations=["position"], parameters={"gain": 1.0, "drift": 0.0}, max_steps=60,
)
sloping = task.with_parameters(gain=2.0, drift=1.0).with_imperfections(noise=0.002)
steep = task.with_parameters(drift=1.5).with_imperfections(noise=0.002)
"""

pytestmark = pytest.mark.filterwarnings("ignore:The policy was not trained on")


@pytest.fixture(autouse=True)
def short_searches(monkeypatch):
    def train(task, method, **options):
        return ee.train(task, method.changed(population=64, plain=True), generations=15, **options)

    need_board("stm32f4")
    monkeypatch.setattr(rounds, "train", train)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("adaptation")
    (folder / "plant.py").write_text(PLANT)
    task = ee.load_task(str(folder / "plant.py"))
    wiring = Wiring((Label("position"),), (Scaled(0),), task.action.stage())
    network = ee.Network.from_nodes(1, 1, [Node("identity", 0.0, (0,), (-12.0,))])
    ee.save_policy(ee.Policy(wiring, network, origin_of(task)), folder / "start.json")
    return folder


def adapt(files, out, plant="sloping", **options):
    start, plant = ee.load_policy(files / "start.json"), ee.load_task(f"{files}/plant.py:{plant}")
    return ee.adapt(start, out=out, plant=plant, threads=1, **options)


def success(policy, files):
    return ee.evaluate(policy, ee.load_task(f"{files}/plant.py:sloping"), episodes=64).success


def players(folder):
    return [str(np.load(file)["policy"]) for file in sorted(folder.glob("episodes/*.npz"))]


def test_the_command_wins_back_a_plant_that_it_sees_only_by_telemetry(files, tmp_path, capsys):
    flags = "--out", tmp_path, "--rig-plant", f"{files}/plant.py:sloping", "--threads", 1
    result = facts(capsys, "rig", "adapt", files / "start.json", *flags)
    policy = ee.load_policy(result["policy"])
    assert success(ee.load_policy(files / "start.json"), files) < 0.1
    assert success(policy, files) > 0.95
    assert result["rig_episodes"] == len(players(tmp_path)) < 10
    assert policy.digest.hex() in players(tmp_path)
    fitted = ee.load_task(result["fitted"]).parameters
    assert fitted == pytest.approx({"gain": 2, "drift": 1}, rel=0.05)
    with pytest.raises(ee.InputError, match="give that command again"):
        ee.resume(tmp_path)


def test_no_new_policy_plays_if_none_succeeds_on_the_fit(files, tmp_path):
    adapted = adapt(files, tmp_path, "steep", total_episodes=2)
    assert not adapted.confirmed
    assert players(tmp_path) == [ee.load_policy(files / "start.json").digest.hex()] * 2


def test_nothing_is_trained_on_a_fit_that_does_not_follow_the_rig(files, tmp_path, monkeypatch):
    def poor_fit(task, logs, **options):
        return dataclasses.replace(ee.identify(task, logs, **options), rmse={"position": 9.0})

    monkeypatch.setattr(rounds, "identify", poor_fit)
    adapted = adapt(files, tmp_path, total_episodes=2)
    assert (adapted.confirmed, adapted.fitted, len(set(players(tmp_path)))) == (False, None, 1)


def test_an_interrupted_run_resumes_and_counts_every_episode(files, tmp_path, monkeypatch):
    listen = Rig._arm_and_listen

    def interrupt_the_second(rig, *arguments):
        status = listen(rig, *arguments)
        if rig.played == 1:
            raise KeyboardInterrupt
        return status

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Rig, "_arm_and_listen", interrupt_the_second)
        adapt(files, tmp_path, total_episodes=3)
    with pytest.raises(ee.InputError, match=r"whose rig is .*sloping, and not .*steep"):
        adapt(files, tmp_path, "steep")
    adapted = adapt(files, tmp_path, total_episodes=3)
    assert adapted.rig_episodes == len(players(tmp_path)) == 3
    assert [each.episode.file for each in adapted.rounds] == ["000000.npz", "000002.npz"]
    assert success(adapted.policy, files) > 0.95


def test_online_evolution_spends_the_rest_on_networks_that_succeed(files, tmp_path, monkeypatch):
    run, played = Rig.run, {}

    def record(rig, request):
        played[request.policy(0).digest] = request.policy(0)
        return run(rig, request)

    monkeypatch.setattr(Rig, "run", record)
    adapted = adapt(files, tmp_path, total_episodes=70)
    assert adapted.rig_episodes == len(players(tmp_path)) == 70
    assert json.loads((tmp_path / "online/summary.json").read_text())["generations"] > 1
    fitted, (_, *later) = ee.load_task(str(adapted.fitted)), played.values()
    assert len(later) > 3
    assert min(ee.evaluate(each, fitted, episodes=256).success for each in later) > 0.8


def test_a_folder_with_other_files_is_left_alone(files, tmp_path):
    (tmp_path / "policy.json").write_text("mine")
    with pytest.raises(ee.InputError, match=r"already holds policy\.json"):
        adapt(files, tmp_path)
    assert (tmp_path / "policy.json").read_text() == "mine"


def test_a_fit_on_which_all_fail_does_not_bring_back_the_policy_that_crashed():
    adapter = rounds.Adapter(None, None, None, None, min_success=0.9, seed=0, report=print)
    crashed = adapter._rank(Prediction(np.full(8, -200.0), success=0), scores=[-160])
    flew = adapter._rank(Prediction(np.full(8, -900.0), success=0), scores=[810, 370])
    assert flew > crashed
