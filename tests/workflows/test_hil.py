import json

import msgspec
import numpy as np
import pytest
from samples import random_network, random_policy

from edgeevo.cli import main
from edgeevo.core.policy import Origin, Policy
from edgeevo.core.policy_file import save_policy
from edgeevo.core.stages import Choice
from edgeevo.firmware_export.board import load_board
from edgeevo.firmware_export.firmware import firmware_sources, link_firmware
from edgeevo.hil.virtual import boot, virtual_board
from edgeevo.sim.loading import load_task
from edgeevo.sim.scoring import evaluate
from edgeevo.workflows.hil import run_in_the_loop


def cartpole_policy(seed):
    wiring = msgspec.structs.replace(random_policy(seed).wiring, action=Choice(2, safe=0))
    return Policy(wiring, random_network(np.random.default_rng(seed), 4, 2, 3), Origin("cartpole"))


POLICY = cartpole_policy(0)


@pytest.fixture
def hil(tmp_path, capsys):
    """Runs the command, and gives its exit status, output and errors."""
    save_policy(POLICY, tmp_path / "policy.json")
    return lambda *flags: (main(["hil", str(tmp_path), *map(str, flags)]), *capsys.readouterr())


def test_a_virtual_board_scores_as_the_host_does_and_the_firmware_is_kept(tmp_path):
    task = load_task("cartpole")
    result = run_in_the_loop(POLICY, task, episodes=40, seed=5, out=tmp_path / "a folder")
    assert result.score == evaluate(POLICY, task, episodes=40, seed=5)
    assert (result.board, result.steps, result.mismatches) == ("stm32f4", result.score.steps, 0)
    assert [file.name for file in result.files] == ["firmware.elf", "firmware.bin", "firmware.hex"]
    assert result.flash_bytes == result.files[1].stat().st_size
    assert 2 * POLICY.network.links < result.instructions < 1000


def test_the_summary_for_people(hil):
    status, out, _ = hil("--board", "microbit")
    assert status == 0
    assert "virtual microbit" in out
    assert "Mismatches    0 in " in out


def test_a_port_is_tested_as_the_board_that_answers_on_it(hil):
    with virtual_board("microbit", POLICY) as virtual:
        status, out, _ = hil("--port", virtual.port, "--episodes", 3, "--json")
        refused, _, error = hil("--port", virtual.port, "--board", "stm32f4")
    facts = json.loads(out)
    assert (status, facts["board"], facts["mismatches"]) == (0, "microbit", 0)
    assert facts["score"] == evaluate(POLICY, load_task("cartpole"), episodes=3).mean
    assert facts["steps"] / facts["steps_per_second"] > 0
    sizes = virtual.firmware.flash_bytes, virtual.firmware.ram_bytes
    assert (facts["flash_bytes"], facts["ram_bytes"], facts["instructions"]) == (*sizes, None)
    assert refused == 2
    assert "calls itself 'microbit'" in error


def test_someone_elses_board_is_tested_without_sizes(hil):
    board = msgspec.structs.replace(load_board("stm32f4"), name="my-rig")
    with boot(link_firmware(firmware_sources(POLICY, board), board)) as virtual:
        status, out, _ = hil("--port", virtual.port)
    assert status == 0
    assert "my-rig on socket://" in out
    assert "Flash" not in out


def test_a_board_with_another_policy_is_told_which_file_to_flash(hil, tmp_path):
    with virtual_board("microbit", cartpole_policy(1)) as virtual:
        status, _, error = hil("--port", virtual.port, "--out", tmp_path)
    assert status == 2
    assert f"copy {tmp_path / 'firmware.hex'} to" in error
    assert (tmp_path / "firmware.hex").exists()


def test_a_mismatch_is_printed_and_then_fails(hil):
    board = load_board("stm32f4")
    sources = firmware_sources(POLICY, board)
    sources["ee_agent.c"] = sources["ee_agent.c"].replace("(int32_t)action", "(1 - action)")
    with boot(link_firmware(sources, board)) as virtual:
        status, out, error = hil("--port", virtual.port, "--json")
    facts = json.loads(out)
    assert status == 1
    assert facts["mismatches"] == facts["steps"] > 0
    assert f"differs from the host in {facts['steps']} of" in error


def test_boards_are_listed_with_how_they_were_tested(capsys):
    assert main(["boards", "--json"]) == 0
    listed = json.loads(capsys.readouterr().out)["boards"]
    assert {board["name"] for board in listed} >= {"microbit", "stm32f4"}
    assert main(["boards"]) == 0
    assert "unicorn, QEMU" in capsys.readouterr().out
