"""The commands for boards: `hil`, `board` and `boards`."""

import sys
from pathlib import Path

from edgeevo.cli.output import Json, show, show_table
from edgeevo.core.errors import InputError
from edgeevo.core.policy_file import load_policy
from edgeevo.firmware_export.board import board_names, load_board
from edgeevo.firmware_export.toolchain import Toolchain
from edgeevo.hil.ports import attached_ports
from edgeevo.hil.virtual import virtual_board
from edgeevo.sim.loading import task_of
from edgeevo.workflows.hil import LoopResult, run_in_the_loop


def hil(
    policy: Path,
    /,
    *,
    board: str | None = None,
    port: str | None = None,
    task: str | None = None,
    episodes: int | None = None,
    seed: int = 0,
    out: Path | None = None,
    toolchain: Toolchain = "zig",
    json: Json = False,
) -> None:
    """Test a policy on a board, in the loop with its plant.

    Parameters
    ----------
    policy
        A policy file or a run folder.
    board
        One of `edgeevo boards`. By default stm32f4, or whichever answers on the port.
    port
        The serial port of a board that holds the firmware. Without it, the board is virtual.
    task
        The plant, if not the one that the policy was trained on.
    episodes
        By default, as many as take some thousands of steps.
    seed
        Chooses the episodes, as it does for `edgeevo evaluate`.
    out
        A folder to keep the firmware in, as ELF, BIN and HEX.
    toolchain
        The cross compiler: ziglang, or arm-none-eabi-gcc.
    """
    controller = load_policy(policy)
    result = run_in_the_loop(
        controller,
        task_of(controller, task),
        board,
        port=port,
        episodes=episodes,
        seed=seed,
        out=out,
        toolchain=toolchain,
    )
    rows = [("Score", str(result.score)), *loop_rows(result)]
    if result.files:
        rows.append(("Files", ", ".join(map(str, result.files))))
    show(json, loop_facts(result), rows)
    result.require_match()


def loop_facts(result: LoopResult) -> dict[str, object]:
    """The result for `--json`."""
    score = result.score
    return {
        **vars(result),
        "score": score.mean,
        "interval": score.interval,
        "episodes": score.episodes,
        "success": score.success,
    }


def loop_rows(result: LoopResult) -> list[tuple[str, str]]:
    """The result for people, without the score and the files."""
    where = f"{result.board} on {result.port}" if result.port else f"virtual {result.board}"
    rows = [("Board", f"{where}, {result.steps_per_second:,.0f} steps a second")]
    if result.flash_bytes is not None:
        rows.append(("Flash", f"{result.flash_bytes:,} bytes, with the serial agent"))
        rows.append(("RAM", f"{result.ram_bytes:,} bytes, with the agent's buffers; no stack"))
    if result.instructions is not None:
        rows.append(("Instructions", f"{result.instructions:,} a step, the most in a sample"))
    return [*rows, ("Mismatches", f"{result.mismatches:,} in {result.steps:,} steps")]


def board(board: str, policy: Path | None = None, /, *, json: Json = False) -> None:
    """Start a virtual board, print its port, and serve until Ctrl-C.

    Parameters
    ----------
    board
        One of `edgeevo boards`.
    policy
        The policy file or run folder that its firmware holds.
    """
    if policy is None:
        raise InputError(
            f"A board's firmware holds one policy. Name it: edgeevo board {board} POLICY"
        )
    with virtual_board(board, load_policy(policy)) as virtual:
        show(json, {"port": virtual.port}, [("Port", virtual.port)])
        sys.stdout.flush()  # a script that reads the port from a pipe needs it now
        virtual.wait()


def boards(*, json: Json = False) -> None:
    """List the boards, and the serial ports that are attached."""
    known, ports = (
        [load_board(name) for name in board_names()],
        [p.device for p in attached_ports()],
    )
    if json:
        show(json, {"boards": known, "ports": ports}, [])
        return
    rows = [
        (each.name, each.title, _kib(each.flash.size), _kib(each.ram.size), each.tested)
        for each in known
    ]
    show_table(("Name", "Board", "Flash", "RAM", "Tested on"), rows)
    print(f"\nAttached ports: {', '.join(ports) or 'none'}")


def _kib(size: int) -> str:
    return f"{size // 1024} KiB"
