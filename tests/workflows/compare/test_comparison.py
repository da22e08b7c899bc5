import json
import threading
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from support.commands import facts, refusal

import edgeevo as ee
from edgeevo.cli import main
from edgeevo.cli.compare import entrant_from
from edgeevo.report.learning_curves import Curve, Panel, hold_last, save_curves
from edgeevo.sim.evaluators import threads
from edgeevo.training.budget import Budget
from edgeevo.workflows.compare import comparison as workflow
from edgeevo.workflows.compare.trial import run_trial

HILL = Path(__file__).parents[3] / "examples" / "hill_climb.py"
SMALL = ee.Neat(population=20, episodes=2)


@pytest.mark.parametrize("plain", [True, False])
def test_a_trial_gives_what_train_gives_in_the_steps_that_fit_the_budget(plain):
    task, method = ee.load_task("pendulum"), SMALL.changed(plain=plain, pruning=0)
    comparison = ee.compare(task, [method], seeds=2, steps=8_000_000, threads=1)
    for seed, trial in enumerate(comparison.trials["neat"]):
        run = ee.train(task, method, seed=seed, steps=trial.curve[-1].steps)
        assert (trial.champion.digest, trial.score) == (run.champion.digest, run.score)
        assert trial.curve[-1].steps == run.env_steps
        assert trial.curve[-1].score > trial.curve[0].score


def test_variants_get_equal_steps_of_the_plant_and_are_scored_by_the_tasks_reward(tmp_path, capsys):
    variants = "neat:population=20,time=1000", "neat:population=20,frame-skip=4"
    command = "compare", HILL, *variants, "--seeds", 3, "--steps", 200_000, "--threads", 1
    results = facts(capsys, *command, "--out", tmp_path)["methods"]
    runs = json.loads((tmp_path / "comparison.json").read_text())["runs"]
    for name in variants:
        scores = [run["score"] for run in runs[name]]
        assert min(scores) >= -200
        assert 100_000 < results[name]["steps"] <= 200_000
        interval = stats.ttest_1samp(scores, 0).confidence_interval()
        assert results[name]["interval"] == pytest.approx(tuple(interval))
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")
    assert "--overwrite" in refusal(capsys, *command, "--out", tmp_path)


def test_the_table_has_the_baselines_and_an_overrun_is_told(tmp_path, capsys):
    flags = "--seeds", "2", "--steps", "10", "--threads", "1", "--out", str(tmp_path)
    with pytest.warns(UserWarning, match="more than the budget"):
        assert main(["compare", "scheduling", "neat:population=5", *flags]) == 0
    table = capsys.readouterr().out
    assert all(f"{name} (baseline)" in table for name in ee.load_task("scheduling").baselines)


@pytest.mark.parametrize(
    ("method", "words"),
    [
        ("naet", "Did you mean 'neat'"),
        ("neat:populaton=5", "Did you mean 'population'"),
        ("neat:population", "needs the form"),
        ("neat:steps=5", "use its flag"),
        ("dqn", "These can: neat"),
    ],
)
def test_a_bad_entrant_is_refused_before_any_training(method, words, tmp_path, capsys):
    assert words in refusal(capsys, "compare", "pendulum", "neat", method, "--out", tmp_path / "c")
    assert not (tmp_path / "c").exists()


def test_a_variant_may_start_from_a_preset():
    entrant = entrant_from("neat:preset='xor',population=7", ee.load_task("xor"))
    assert entrant.method == ee.Neat(**ee.preset("xor", ee.Neat) | {"population": 7}) != ee.Neat()


def test_a_variant_may_be_of_the_users_own_method(tmp_path):
    file = tmp_path / "mine.py"
    file.write_text("import edgeevo as ee\nclass Mine(ee.Neat): pass\n", encoding="utf-8")
    for settings, population in (("", ee.Neat().population), (":population=7", 7)):
        method = entrant_from(f"{file}:Mine{settings}", ee.load_task("xor")).method
        assert (type(method).__name__, method.population) == ("Mine", population)


def test_curves_hold_their_last_value_and_names_stay_text(tmp_path):
    np.testing.assert_equal(hold_last([1, 3], [10, 30], [0, 1, 2, 3, 9]), [np.nan, 10, 10, 30, 30])
    curves = {r"$\bad{$ <b>": Curve.of([1, 2], [[0, 1], [2, 5]])}
    text = save_curves([Panel(curves, "x", "y")], tmp_path / "figure.svg").read_text()
    assert r"$\bad{$ &lt;b&gt;" in text


@pytest.fixture
def started(monkeypatch):
    """The seeds of the trials that start. The third meets Ctrl-C."""
    seeds, run_trial = [], workflow.run_trial

    def run_or_interrupt(task, method, seed, *rest):
        seeds.append(seed)
        if len(seeds) == 3:
            raise KeyboardInterrupt
        return run_trial(task, method, seed, *rest)

    monkeypatch.setattr(workflow, "run_trial", run_or_interrupt)
    return seeds


QUICK = "compare", "pendulum", "neat:population=5", "--seeds=3", "--steps=20000", "--threads=1"


@pytest.mark.parametrize("out", [(), ("--out", "here")])
def test_an_interrupted_comparison_goes_on_and_ends_as_a_whole_one_does(
    out, started, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match="130"):
        main([*QUICK, *out])
    resumed = facts(capsys, *QUICK, *out)["methods"]["neat:population=5"]
    assert started == [0, 1, 2, 2]
    assert not list(tmp_path.rglob("*unfinished"))
    whole = facts(capsys, *QUICK, "--out", "whole")["methods"]["neat:population=5"]
    assert resumed | {"seconds": 0} == whole | {"seconds": 0}


@pytest.mark.parametrize("change", ["--first-seed=5", "--seconds=99", "--with=delay=1"])
def test_the_trials_of_another_comparison_are_not_used(change, started, tmp_path, capsys):
    with pytest.raises(SystemExit, match="130"):
        main([*QUICK, "--out", str(tmp_path)])
    facts(capsys, *QUICK, change, "--out", tmp_path)
    assert len(started) == 6


@pytest.mark.parametrize("name", ["comparison.json", "curves.png"])
def test_overwrite_replaces_only_a_comparison(name, tmp_path, capsys):
    facts(capsys, *QUICK, "--out", tmp_path / "ours")
    facts(capsys, *QUICK, "--out", tmp_path / "ours", "--overwrite")
    (tmp_path / name).write_text("mine")
    assert "did not write it" in refusal(capsys, *QUICK, "--out", tmp_path, "--overwrite")
    assert (tmp_path / name).read_text() == "mine"


def test_a_trial_runs_even_long_jobs_on_the_thread_whose_time_it_measures(monkeypatch):
    callers, play = set(), threads.play_blocks

    def noting_the_thread(*arguments):
        callers.add(threading.current_thread())
        play(*arguments)

    monkeypatch.setattr(threads, "BRIEF_JOB", 0)  # so every job counts as long
    monkeypatch.setattr(threads, "play_blocks", noting_the_thread)
    task = ee.load_task("pendulum")
    run_trial(task, SMALL, 0, Budget(steps=10_000), task)
    assert callers == {threading.current_thread()}
