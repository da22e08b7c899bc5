"""`run` applies the checks of `hil`, and `evaluate` leaves out a baseline that does not apply."""

import json
from pathlib import Path

import pytest
from support.boards import need_board
from support.commands import facts, refusal

import edgeevo as ee
from edgeevo.cli import main


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_plant(arguments):
    plant = (
        f"import dataclasses\nfrom support import tank\ntask = dataclasses.replace({arguments})\n"
    )
    Path("plant.py").write_text(plant, encoding="utf-8")


def test_run_fails_a_controller_that_is_too_slow_or_never_succeeds(capsys):
    need_board("stm32f4")
    write_plant("tank.task, dt=1e-6, max_steps=60, success=lambda state, p: False")
    command = ["run", "plant.py", "--generations=1", "--population=8", "--no-report"]
    assert main([*command, "--json"]) == 1
    result = json.loads(capsys.readouterr().out)
    failed = [check["name"] for check in result["checks"] if not check["passed"]]
    assert failed == ["success", "period"] and Path(result["policy"]).exists()
    assert facts(capsys, *command, "--min-success=0", "--deadline-ms=1")["passed"]


def test_run_checks_the_flash_of_its_own_board(capsys):
    need_board("stm32f4")
    command = ["run", "cartpole", "--generations=1", "--plain", "--min-success=0", "--no-report"]
    assert main([*command, "--max-flash=100", "--json"]) == 1
    checks = json.loads(capsys.readouterr().out)["checks"]
    assert [check["name"] for check in checks if not check["passed"]] == ["flash"]
    assert facts(capsys, *command, "--max-flash=100000")["passed"]
    assert "Not even one link" in refusal(
        capsys, *command, "--fit=stm32f4", "--max-flash=20", "--max-links=1"
    )


@pytest.mark.parametrize("flag", ["--baselines", "--stress"])
def test_evaluate_leaves_out_lqr_where_it_does_not_apply(capsys, flag):
    write_plant("tank.ee.load_task('pendulum'), equilibrium=(0.0, 5.0)")  # still turning
    ee.train(ee.load_task("plant.py"), ee.Neat(population=8), generations=1, out=".")
    result = facts(capsys, "evaluate", "policy.json", "--episodes=4", flag)
    assert result["score"] < 0 and "cannot rest" in result["left_out"]["LQR"]
