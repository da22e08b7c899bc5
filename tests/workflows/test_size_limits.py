import numpy as np
import pytest
from support.boards import need_board
from support.commands import facts, refusal

import edgeevo as ee
from edgeevo.firmware_export.firmware.board import load_board
from edgeevo.firmware_export.firmware.link import build_firmware, build_without_policy


def bloated(task, method):
    """The networks with most links and most nodes, after selection for size alone."""
    learner = method.learner(task, 0)
    population = learner.population
    for _ in range(250):
        population.tell(np.diff(population.networks.first_link + population.networks.first_node))
    networks = (population.networks.network(index) for index in range(method.population))
    policies = [ee.Policy(learner.wiring, network) for network in networks]
    return {max(policies, key=lambda p: getattr(p.network, by)) for by in ("links", "hidden")}


def test_the_largest_networks_of_a_search_nearly_fill_a_budget_of_flash():
    need_board("stm32f4")
    task, board = ee.load_task("double-pole-no-velocity"), load_board("stm32f4")
    growing = ee.Neat(population=30, add_node=0.5, add_link=1, parsimony=0, max_links=100)
    method = ee.fit(growing, task, "stm32f4", max_flash=1400)
    for policy in bloated(task, method):
        agent = build_without_policy(policy, board, "zig").flash_bytes
        assert 1100 < build_firmware(policy, board, goal="size").flash_bytes - agent <= 1400
        assert policy.network.hidden <= method.max_hidden < 30


def test_a_run_that_is_held_to_a_small_board_builds_for_it(tmp_path, capsys):
    need_board("microbit")
    board = load_board("microbit")
    small = tmp_path / "small.toml"
    small.write_text(
        f"cpu = 'cortex-m0'\nport_file = '{board.port_file}'\n"
        "flash = { size = 4500 }\nram = { start = 0x20000000, size = 4096 }\n"
    )
    train = "train", "neat", "scheduling", "--generations=2", "--population=10", "--plain", "--out"
    free = facts(capsys, *train, tmp_path / "free")
    with pytest.raises(ee.InputError, match="bytes of flash"):
        build_firmware(ee.load_policy(free["policy"]), load_board(str(small)))
    held = facts(capsys, *train, tmp_path / "held", "--fit", small)
    firmware = build_firmware(ee.load_policy(held["policy"]), load_board(str(small)))
    assert firmware.flash_bytes <= 4500 and 5 < held["links"] < free["links"]


def test_what_cannot_fit_is_refused_before_training(capsys):
    need_board("stm32f4")
    flags = "swing-up", "--fit=stm32f4", "--max-flash=20"
    assert "Not even one link fits" in refusal(capsys, "train", "neat", *flags, "--max-links=1")
    assert "Only neat" in refusal(capsys, "train", "es", *flags)
    assert "needs a board" in refusal(capsys, "train", "neat", "swing-up", "--max-flash=2000")
