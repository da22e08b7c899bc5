import pickle
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support.boards import need_board
from support.commands import facts, refusal
from support.job_traces import random_jobs, write_swf

import edgeevo as ee
from edgeevo.cli import main
from edgeevo.sim.evaluation import scoring_seeds
from edgeevo.workflows.compare.saved_trials import load_trial, save_trial

DISPATCHER = Path(__file__).parents[3] / "examples" / "dispatcher.c"
JOBS = random_jobs(1, 800)
SMALL = ee.Neat(population=32)


@pytest.fixture
def trace(tmp_path):
    return write_swf(tmp_path / "jobs.swf", JOBS)


def test_training_sees_only_the_earlier_half_and_scores_only_the_later(trace, tmp_path):
    def trained(changed):
        jobs = JOBS.copy()
        jobs[changed, 3] = 17 - jobs[changed, 3]
        task = ee.load_task(write_swf(tmp_path / "changed.swf", jobs))
        return task, ee.train(task, SMALL, generations=2, threads=1)

    task, run = trained(slice(0))
    other_past, _ = trained(slice(400))
    _, other_future = trained(slice(400, None))
    assert other_future.champion.digest == run.champion.digest
    assert other_future.score.mean != run.score.mean
    assert ee.evaluate(run.champion, other_past) == ee.evaluate(run.champion, task) == run.score
    assert ee.baselines(other_past, episodes=8) == ee.baselines(task, episodes=8)


def test_a_bound_shortens_the_longest_wait(trace):
    task = ee.load_task(trace)
    free = ee.train(task, generations=2, threads=1).score.waits
    rules = ee.baselines(task, episodes=100)
    assert free.slowdown < rules["WFP3"].waits.slowdown
    bound = 0.6 * free.longest_wait
    bounded = ee.train(task.with_parameters(max_wait=bound), generations=4, threads=1).score.waits
    assert bounded.mean_longest_wait < bound < free.mean_longest_wait and bounded.overdue < 0.002
    assert bounded.slowdown < rules["first come first served"].waits.slowdown


def test_run_checks_the_board_and_reports_the_schedule_beside_the_rules(trace, tmp_path, capsys):
    need_board("stm32f4")
    out, small = tmp_path / "run", ("--population", 32, "--set", "window=40")
    result = facts(capsys, "run", trace, "--generations", 1, "--out", out, *small)
    assert result["steps"] > 100 and result["mismatches"] == 0
    assert result["score"] == pytest.approx(-result["slowdown"]) and result["longest_wait"] > 0
    page = (out / "report.html").read_text(encoding="utf-8")
    section = page.partition('<section id="schedule">')[2].partition("</section>")[0]
    evaluated = facts(capsys, "evaluate", out, "--baselines")
    assert len(evaluated["baseline_waits"]) == 5 and str(tmp_path) not in page
    for name, figures in {"this policy": evaluated, **evaluated["baseline_waits"]}.items():
        assert f"<b>{name}</b>" in section and f">{figures['slowdown']:.4g}<" in section


@pytest.mark.parametrize("precision", ["float32", "int16"])
def test_hil_gives_the_waits_of_the_boards_own_episodes(trace, tmp_path, capsys, precision):
    need_board("stm32f4")
    task = ee.load_task(trace).with_parameters(window=40)
    ee.train(task, SMALL, generations=1, threads=1, out=tmp_path / "run")
    flags = "--episodes", 3, "--precision", precision, "--max-loss", 1
    result = facts(capsys, "hil", tmp_path / "run", *flags)
    assert result["slowdown"] == pytest.approx(-result["score"]) and result["longest_wait"] > 0


def test_compare_gives_the_longest_wait_also_of_a_saved_trial(trace, tmp_path, capsys):
    flags = "--set", "window=40", "--seeds", 2, "--steps", 100_000, "--threads", 1
    arguments = "compare", trace, "neat:population=8", *flags, "--out", tmp_path / "out"
    assert main([*map(str, arguments)]) == 0
    headings, *rows = capsys.readouterr().out.split("\n\n")[0].splitlines()
    assert "Longest wait" in headings and len(rows) == 6
    assert all(re.search(r"\d [hs]\b", row) for row in rows)

    task = ee.load_task(trace).with_parameters(window=40)
    comparison = ee.compare(task, [ee.Neat(population=8)], seeds=2, steps=100_000, threads=1)
    trials = comparison.trials["neat"]
    waits = [ee.evaluate(each.champion, task, seed=n).waits for n, each in enumerate(trials)]
    assert comparison.results["neat"].longest_wait == max(each.longest_wait for each in waits)
    save_trial(trials[0], tmp_path / "trial.json")
    assert load_trial(tmp_path / "trial.json").score == trials[0].score


def test_a_run_resumes_exactly_unless_its_trace_has_changed(trace, tmp_path, capsys):
    def train(generations, out):
        flags = "--population", 32, "--set", "backfill=false", "--out", tmp_path / out
        return facts(capsys, "train", "neat", trace, "--generations", generations, *flags)

    whole, _ = train(3, "whole"), train(1, "part")
    assert facts(capsys, "resume", tmp_path / "part", "--generations", 3)["score"] == whole["score"]
    write_swf(trace, JOBS[1:])
    assert "changed" in refusal(capsys, "resume", tmp_path / "part", "--generations", 4)


@pytest.mark.skipif(not shutil.which("gcc"), reason="gcc is not installed")
def test_the_example_dispatcher_gives_the_simulators_schedule(trace, tmp_path):
    task = ee.load_task(trace).with_parameters(window=400, max_wait=5000)
    policy = ee.train(task, SMALL, generations=1, threads=1).champion
    ee.export_c(policy, tmp_path)
    program, sources = tmp_path / "dispatcher", (DISPATCHER, tmp_path / "policy.c")
    flags = "-std=c99", "-Wall", "-Werror", f"-I{tmp_path}", "-o", program
    subprocess.run(["gcc", *flags, *sources, "-lm"], check=True)
    text = "\n".join(f"{a - JOBS[400, 0]} {d} {r} {n}" for a, d, r, n in JOBS[400:])
    printed = subprocess.check_output([program, "16", "5000"], input=text, text=True)
    starts = [start for _, start in sorted(np.loadtxt(printed.splitlines()).tolist())]
    assert starts == task.schedule(policy, scoring_seeds(0, 1)).start[0].tolist()


def test_a_worker_gets_the_jobs_themselves(trace):
    task = ee.load_task(trace)
    expected, sent = ee.baselines(task, episodes=4), pickle.dumps(task)
    task.trace.jobs["size"] = 1
    assert ee.baselines(pickle.loads(sent), episodes=4) == expected


def test_training_warns_that_a_csv_does_not_give_the_machines_size(tmp_path):
    path = tmp_path / "jobs.csv"
    np.savetxt(path, JOBS[:, [0, 1, 3]], delimiter=",", header="arrival,duration,size", comments="")
    with pytest.warns(UserWarning, match="16 processors.*--set processors"):
        ee.train(ee.load_task(path), SMALL, generations=1)


@pytest.mark.parametrize(
    ("name", "message"), [("processors", "has to wait"), ("load", "in seconds")]
)
def test_training_warns_of_a_load_that_is_probably_a_mistake(trace, name, message):
    with pytest.warns(UserWarning, match=message):
        ee.load_task(trace).with_parameters(**{name: 1000}).for_training()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--set processors=8", "largest job"),
        ("--set window=401", "window must be between 1 and 400"),
        ("--set window=10.5", "whole numbers"),
        ("--set slowdown=0", "weights"),
        ("--set max_wait=0", "max_wait"),
        ("--with delay=1", "no imperfection"),
        ("--frame-skip 2", "frame skip"),
    ],
)
def test_settings_that_make_no_sense_are_refused(trace, capsys, flags, message):
    assert message in refusal(capsys, "train", "neat", trace, *flags.split())
