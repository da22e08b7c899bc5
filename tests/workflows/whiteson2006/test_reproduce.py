import contextlib
import json
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from support.commands import facts

import edgeevo as ee
from edgeevo.cli import main
from edgeevo.workflows.whiteson2006 import published as paper
from edgeevo.workflows.whiteson2006 import reproduce
from edgeevo.workflows.whiteson2006.experiments import ExperimentSize

TINY = ExperimentSize(runs=2, generations=10, episodes=1, scoring=4)


@pytest.fixture
def tiny(monkeypatch):
    """The whole reproduction at a size that takes seconds, in this process."""
    monkeypatch.setattr(reproduce, "QUICK", TINY)
    with ThreadPoolExecutor(1) as executor:
        monkeypatch.setattr(reproduce, "reproduce", partial(reproduce.reproduce, executor=executor))
        yield


def test_reproduce_reports_what_the_methods_do_and_goes_on_after_a_stop(tiny, tmp_path, capsys):
    command = "reproduce", "--quick", "--out", str(tmp_path)
    result = facts(capsys, *command)
    for task, published in paper.PUBLISHED_CURVES.items():
        assert result[task].keys() >= {*published, *paper.PUBLISHED_SCORES[task]}
    assert [Path(file).read_bytes()[:4] for file in result["files"]] == [b"\x89PNG"] * 2

    task = ee.load_task("scheduling")
    method = ee.Neat(
        **ee.preset("paper-scheduling", ee.Neat) | {"episodes": 1}, selection="softmax"
    )
    runs = [ee.train(task, method, seed=seed, generations=10) for seed in range(2)]
    row = result["scheduling"]["softmax NEAT"]
    assert row["online"][-1] == pytest.approx(np.mean([run.returns[-100:] for run in runs]))
    assert row["online"][-1] > row["online"][0] and row["published_online"][-1] == -10_530

    lost, kept = (tmp_path / f"quick/scheduling/softmax-neat-{seed}.json" for seed in range(2))
    scores, written = json.loads(lost.read_text())["result"]["scores"], kept.stat().st_mtime_ns
    lost.unlink()
    assert main(command) == 0 and "(-10,530)" in capsys.readouterr().out
    assert json.loads(lost.read_text())["result"]["scores"] == scores
    assert kept.stat().st_mtime_ns == written


def test_runs_are_saved_here_even_if_the_workers_are_elsewhere(tmp_path, monkeypatch):
    class Elsewhere(Executor):
        def submit(self, function, *arguments):
            future = Future()
            with contextlib.chdir(tmp_path / "worker"):
                future.set_result(function(*arguments))
            return future

    (tmp_path / "worker").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(reproduce, "QUICK", TINY)
    result = reproduce.reproduce("out", quick=True, task="scheduling", executor=Elsewhere())
    assert result.tables["scheduling"]["NEAT"].runs == 2
    assert not any((tmp_path / "worker").iterdir())


def test_a_figure_of_the_users_own_is_refused_before_any_run(tiny, tmp_path, capsys):
    figure = tmp_path / "quick/scheduling.png"
    figure.parent.mkdir()
    figure.write_bytes(b"\x89PNG of my own")
    assert main(["reproduce", "--quick", "--out", str(tmp_path)]) == 2
    assert "scheduling.png exists" in capsys.readouterr().err
    assert list(figure.parent.iterdir()) == [figure]
