"""Files that released versions wrote must open in every later one. Never write these again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import edgeevo as ee

HERE = Path(__file__).parent
RUNS = sorted(path.parent for path in HERE.glob("*/*/checkpoint.npz"))


def test_there_is_a_run_of_each_first_method():
    names = {"neat", "neat-q", "q-learning", "sarsa", "dqn", "reinforce", "es", "cma"}
    assert {run.name for run in RUNS if run.parent.name == "1"} == names


@pytest.mark.parametrize(
    "name", ["2/signal-path.json", "3/sensor-limits.json", "4/sensor-fusion.json"]
)
def test_a_stored_policy_acts_as_it_did(name):
    policy = ee.load_policy(HERE / name)
    recorded = json.loads((HERE / name).with_name("recorded.json").read_text())
    state = policy.new_state()
    assert policy.digest.hex() == recorded["digest"]
    assert [policy.act(seen, state).tolist() for seen in recorded["observations"]] == recorded[
        "actions"
    ]


@pytest.mark.parametrize(
    ("name", "version"), [("3/sensor-limits.json", 3), ("4/sensor-fusion.json", 4)]
)
def test_a_stored_policy_is_written_again_in_its_own_version(name, version, tmp_path):
    ee.save_policy(ee.load_policy(HERE / name), tmp_path / "policy.json")
    written = json.loads((tmp_path / "policy.json").read_text())
    assert written == json.loads((HERE / name).read_text()) and written["version"] == version


def test_a_stored_fitted_task_gives_its_policy_the_score_that_it_did():
    task, policy = (
        ee.load_task(HERE / "fitted-1/fitted.toml"),
        ee.load_policy(HERE / "fitted-1/policy.json"),
    )
    recorded = json.loads((HERE / "fitted-1/recorded.json").read_text())
    assert task.parameters == recorded["parameters"]
    assert ee.evaluate(policy, task, episodes=16).mean == pytest.approx(recorded["score"])


@pytest.mark.parametrize("folder", RUNS, ids=lambda run: f"{run.parent.name}/{run.name}")
def test_a_stored_run_scores_as_it_did_and_resumes(folder, tmp_path):
    recorded, policy = json.loads((folder / "summary.json").read_text()), ee.load_policy(folder)
    digests = json.loads((folder.parent / "digests.json").read_text())
    assert policy.digest.hex() == digests[folder.name]  # boards in the field answer with it
    task = ee.load_task(policy.origin.task).with_imperfections(**policy.origin.imperfections)
    score = ee.evaluate(policy, task, episodes=recorded["episodes"])
    assert score.mean == pytest.approx(recorded["score"])

    before = np.fromfile(folder / "returns.f32", "<f4")
    run = ee.resume(shutil.copytree(folder, tmp_path / "run"), generations=4)
    assert len(run.returns) > len(before) and np.array_equal(run.returns[: len(before)], before)
    assert run.history[0]["generation"] == 1
