"""A pass means the same in the exit status, the terminal, JUnit and the page."""

import dataclasses
import json
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support import tank
from support.boards import need_board

import edgeevo as ee
from edgeevo.cli import main

GOOD, IDLE = -0.2, 0.0  # gains


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    need_board("stm32f4")
    monkeypatch.chdir(tmp_path)


def save(gain, changes="dt=0.01"):
    imports = "import dataclasses\nfrom support import tank\n"
    plant = f"{imports}task = dataclasses.replace(tank.task, {changes})\n"
    Path("plant.py").write_text(plant, encoding="utf-8")
    ee.save_policy(tank.proportional(ee.load_task("plant.py"), gain), "policy.json")


def answers():
    """The style and the text of the page's answers to "Does it work?" and "Does it fit?"."""
    pattern = r'<div class="answer (\w*).*?</dt>(.*?)</div>'
    found = re.findall(pattern, Path("report.html").read_text(encoding="utf-8"), re.DOTALL)
    return [(style, " ".join(re.sub("<[^>]*>", " ", text).split())) for style, text in found[:2]]


def verdict(capsys, flags=""):
    """The failed checks, and the page's two answers. All the places that tell it must agree."""
    status = main(f"hil policy.json --episodes 2 --junit j.xml --report {flags}".split())
    failed = [case.get("name") for case in ElementTree.parse("j.xml").iter("testcase") if len(case)]
    works, fits = answers()
    word = "Failed" if failed else "Passed"
    assert status == bool(failed) == ("Virtual stm32f4 failed" in works[1] + fits[1])
    assert re.search(f"Verdict +{word}", capsys.readouterr().out)
    return failed, works, fits


def test_a_good_controller_passes(capsys):
    save(GOOD)
    failed, works, fits = verdict(capsys)
    assert (failed, works[0], fits[0]) == ([], "good", "good")
    assert "gives the host's actions in all 800 steps" in works[1]


def test_a_step_that_is_longer_than_the_period_fails_unless_a_deadline_allows_it(capsys):
    save(GOOD, "dt=1e-6")  # 16 cycles
    failed, works, (style, text) = verdict(capsys)
    assert (failed, works[0], style) == (["period"], "good", "bad")
    assert re.fullmatch(r"Not on stm32f4 .* A step takes .* of the 0.001 ms period\.", text)
    failed, _, (style, _) = verdict(capsys, "--deadline-ms 1")
    assert (failed, style) == ([], "doubtful")


def test_real_time_on_an_emulator_does_not_excuse_a_slow_chip(capsys):
    save(GOOD, "dt=1e-6")
    assert "period" in verdict(capsys, "--real-time --max-missed 1 --min-success 0")[0]


def test_a_controller_that_never_succeeds_fails_unless_that_is_allowed(capsys):
    save(IDLE)
    failed, (style, text), fits = verdict(capsys)
    assert (failed, style, fits[0]) == (["success"], "bad", "good")
    assert "It succeeds in 0 of 256 episodes" in text
    failed, (style, _), _ = verdict(capsys, "--min-success 0")
    assert (failed, style) == ([], "bad")


def test_a_good_controller_does_not_fail_by_the_luck_of_a_few_episodes():
    # The level stays where it starts, between 0.5 and 1, so 70% of episodes succeed.
    task = dataclasses.replace(tank.task, success=lambda state, p: state[0] < 0.85)
    policy = tank.proportional(task, IDLE)
    seed = next(n for n in range(99) if not ee.evaluate(policy, task, episodes=2, seed=n).success)
    result = ee.run_in_the_loop(policy, task, episodes=2, seed=seed)
    assert result.score.success == 0
    for least, expected in ((None, True), (0.85, False)):
        checks = ee.Requirements(min_success=least).judge(result)
        assert {check.name: check.passed for check in checks}["success"] == expected


def test_the_host_does_not_vouch_for_a_board_that_is_too_late_to_succeed(capsys):
    save(GOOD, "dt=0.001, max_steps=80")
    flags = "--real-time --max-missed 1 --cable.latency 0.1"
    assert verdict(capsys, flags)[0] == ["success"]


def test_a_task_without_success_says_that_its_score_is_not_checked(capsys):
    save(IDLE, "success=None, hold=1")
    failed, (style, text), _ = verdict(capsys)
    assert (failed, style) == ([], "bad") and "not checked" in text
    assert verdict(capsys, "--min-success 0.1")[0] == ["success"]


@pytest.mark.parametrize(
    ("gain", "dt", "expected"),
    [(GOOD, 0.01, ["good", "good"]), (GOOD, 1e-6, ["good", "bad"]), (IDLE, 0.01, ["bad", "good"])],
)
def test_a_test_that_was_stored_as_passed_is_checked_by_its_figures(capsys, gain, dt, expected):
    save(gain, f"dt={dt}")
    verdict(capsys)
    stored = json.loads(Path("boards.json").read_text(encoding="utf-8"))
    (test,) = stored["tests"]
    test["failures"] = []
    del test["checks"], test["control_period"], test["failed_checks"]  # as version 0.3.0 wrote it
    Path("boards.json").write_text(json.dumps(stored), encoding="utf-8")
    ee.write_report(".", stress=False)
    assert [style for style, _ in answers()] == expected
