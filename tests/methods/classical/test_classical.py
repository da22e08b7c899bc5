import json

import pytest
from support import oven
from support.commands import facts, refusal

import edgeevo as ee
from edgeevo.cli import main
from edgeevo.workflows.hil import _check_specifications


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pid") / "run"
    return ee.train(ee.load_task(oven.__file__), ee.Pid(), out=folder, threads=1)


def test_a_resumed_tuning_is_the_same(tuned, tmp_path):
    assert tuned.stopped_by == "converged" and tuned.champion.network.hidden == 0
    assert tuned.score.mean == pytest.approx(ee.evaluate(ee.pid(tuned.task), tuned.task).mean, 0.01)
    ee.train(tuned.task, ee.Pid(), out=tmp_path / "run", generations=7, threads=1)
    resumed = ee.resume(tmp_path / "run", generations=tuned.generations, threads=1)
    assert (resumed.returns == tuned.returns).all()


def test_train_lqr_saves_the_regulator(capsys, tmp_path):
    task = ee.load_task("cartpole")
    shown = facts(capsys, "train", "lqr", "cartpole", "--out", tmp_path / "run", "--threads", 1)
    assert ee.load_policy(shown["policy"]).digest == ee.lqr(task).digest
    assert (shown["generations"], shown["stopped_by"]) == (1, "converged")
    assert "equilibrium" in refusal(capsys, "train", "lqr", oven.__file__, "--out", tmp_path / "b")
    assert "ee.Loop" in refusal(capsys, "train", "pid", "cartpole", "--out", tmp_path / "c")


def test_a_missed_specification_fails_and_training_then_meets_it(tuned, capsys, tmp_path):
    flags = "--require", "overshoot=0.5", "--require", "highest.element=66", "--threads", "1"
    assert main(["evaluate", str(tuned.folder), *flags, "--json"]) == 1
    printed = capsys.readouterr()
    assert json.loads(printed.out)["step_info"]["met"] < 0.5 and "overshoot of air" in printed.err

    run = tmp_path / "run"
    shown = facts(capsys, "train", "pid", oven.__file__, *flags, "--out", run, "--report")
    assert shown["step_info"]["passed"] and shown["gains"]["loops"]["air"]["kp"] > 0
    page = (run / "report.html").read_text("utf-8")
    assert "at most 0.5%" in page and "air (C): a typical step" in page
    fresh = facts(capsys, "evaluate", run, "--seed", 5, "--threads", 1)  # the run's flags apply
    assert fresh["step_info"]["met"] == fresh["success"] >= 0.95


def test_a_board_test_fails_on_a_missed_specification(tuned):
    pytest.importorskip("unicorn")
    fixed = ee.to_int16(tuned.champion, tuned.task)
    for policy, limit, passes in (tuned.champion, 0.5, False), (fixed, 50, True):
        task = tuned.task.with_specifications(overshoot=limit)
        result = ee.run_in_the_loop(policy, task, episodes=2)
        checks = {check.name: check.passed for check in ee.Requirements().judge(result)}
        assert checks["actions"] and checks["specifications"] == passes


def test_a_board_that_loses_episodes_fails_although_the_host_meets_the_limit(tuned):
    task = tuned.task.with_specifications(steady_error=2)
    for success, passes in (1.0, True), (0.5, False):
        on_board = ee.Score(0.0, (0.0, 0.0), episodes=4, steps=480, success=success)
        assert _check_specifications(tuned.champion, task, on_board, seed=0).passed == passes
