"""The portable agent's files, set up for one policy and one board."""

from pathlib import Path

from edgeevo.firmware_export.board import Board
from edgeevo.firmware_export.c_text import render

AGENT = Path(__file__).parent / "agent"


def agent_sources(board: Board, state_size: int) -> dict[str, str]:
    """By file name. They call `policy.h` and the functions of `ee_port.h`, and have no `main`."""
    # Every slot holds a state, so a policy with a long memory gets fewer of them.
    affordable = (board.ram.size or 1 << 30) // 4 // max(1, 4 * state_size)
    slots = max(1, min(board.slots, affordable))
    return {
        "ee_config.h": render("ee_config.h", board=board, slots=slots),
        **{file.name: file.read_text(encoding="utf-8") for file in sorted(AGENT.glob("ee_*"))},
    }
