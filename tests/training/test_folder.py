"""What a run folder keeps, whatever form the settings had."""

import dataclasses
import math

import numpy as np
import pytest
from commands import facts, refusal

import edgeevo as ee
from edgeevo.methods.catalogue import METHODS
from edgeevo.training.folder import RunFolder, new_folder
from edgeevo.training.settings import plain_settings


@pytest.mark.parametrize(
    ("settings", "budget"),
    [
        ({"max_links": 1e2}, {"steps": 1e4}),
        ({"population": np.int64(20), "add_node": np.float64(0.1)}, {"steps": np.int64(5000)}),
        ({}, {"steps": 1e4 / 3, "target": math.inf}),
    ],
    ids=["floats", "numpy", "fraction and infinity"],
)
def test_a_run_resumes_with_the_numbers_that_python_gave_it(tmp_path, settings, budget):
    task, method = ee.load_task("cartpole"), ee.Neat(pruning=0, **settings)
    run = ee.train(task, method, out=tmp_path, threads=1, **budget)
    kept = RunFolder(tmp_path).description()
    assert kept.method == method and {name: getattr(kept.budget, name) for name in budget} == budget
    assert ee.resume(tmp_path, threads=1).champion.digest == run.champion.digest


@pytest.mark.parametrize("method", METHODS.values())
def test_every_setting_is_kept(method):
    assert list(plain_settings(method()).items()) == list(dataclasses.asdict(method()).items())


def test_returns_that_were_deleted_are_nan_and_the_later_ones_keep_their_places(tmp_path):
    task, method = ee.load_task("cartpole"), ee.Neat(population=20, pruning=0)
    straight = ee.train(task, method, generations=4, threads=1).returns
    lost = len(ee.train(task, method, generations=2, out=tmp_path, threads=1).returns)
    (tmp_path / "returns.f32").unlink()
    straight[:lost] = np.nan
    np.testing.assert_equal(ee.resume(tmp_path, generations=4, threads=1).returns, straight)
    np.testing.assert_equal(np.fromfile(tmp_path / "returns.f32", "<f4"), straight)


def test_commands_that_start_together_get_a_folder_each(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with new_folder(tmp_path / "runs/cartpole-neat"):  # as one that is still compiling has
        result = facts(capsys, "train", "neat", "cartpole", "--generations=1", "--pruning=0")
    assert result["policy"] == "runs/cartpole-neat-2/policy.json"
    assert [folder.name for folder in tmp_path.glob("runs/*")] == ["cartpole-neat-2"]


@pytest.mark.parametrize("block", [lambda runs: runs.touch(), lambda runs: runs.symlink_to("gone")])
def test_something_else_called_runs_is_named(tmp_path, monkeypatch, capsys, block):
    monkeypatch.chdir(tmp_path)
    block(tmp_path / "runs")
    assert "runs/cartpole-neat-1" in refusal(capsys, "train", "neat", "cartpole")
