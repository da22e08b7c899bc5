"""Testing a policy in the loop: build the firmware, find a board, and play episodes on it."""

from dataclasses import dataclass
from pathlib import Path

from edgeevo.core.errors import CheckError, InputError
from edgeevo.core.policy import Policy
from edgeevo.firmware_export.board import board_names, load_board
from edgeevo.firmware_export.firmware import Firmware, build_firmware
from edgeevo.firmware_export.toolchain import Toolchain
from edgeevo.hil.agent import WrongPolicyError
from edgeevo.hil.device import Device, connect
from edgeevo.hil.link import BAUD, SilenceError
from edgeevo.hil.virtual import boot
from edgeevo.sim.scoring import Score, evaluate, require_fit
from edgeevo.sim.task import Task

DEFAULT_BOARD = "stm32f4"
_DEFAULT_STEPS = 8000  # under a second on the virtual STM32F4, half a minute at 115,200 baud


@dataclass(frozen=True)
class LoopResult:
    board: str
    port: str | None  # None for a virtual board
    score: Score
    steps: int
    mismatches: int
    first_mismatch: str
    steps_per_second: float
    flash_bytes: int | None  # None for a board that edgeevo builds no firmware for
    ram_bytes: int | None  # without the stack
    instructions: int | None  # the most in a sample of the policy's steps; virtual boards only
    files: tuple[Path, ...]

    def require_match(self) -> None:
        if self.mismatches:
            raise CheckError(
                f"The board differs from the host in {self.mismatches:,} of {self.steps:,} steps. "
                f"{self.first_mismatch} Check that the firmware was built from the exported C, "
                "unedited, and without fast math or -ffp-contract=fast."
            )


def run_in_the_loop(
    policy: Policy,
    task: Task,
    board: str | None = None,
    *,
    port: str | None = None,
    episodes: int | None = None,
    seed: int = 0,
    out: Path | None = None,
    toolchain: Toolchain = "zig",
) -> LoopResult:
    """Score `policy` with every decision made on a board, and compare each with the host's.

    Args:
        board: By default a virtual STM32F4, or with a `port` whichever board answers there.
        port: That of a board which already holds this policy's firmware.
        episodes: By default, from 2 to 100: as many as take some thousands of steps.
        out: A folder to keep the firmware in. It is written before any port is opened.
    """
    require_fit(policy, task)
    count = min(100, max(2, _DEFAULT_STEPS // task.max_steps)) if episodes is None else episodes
    files: list[Path] = []

    def build(name: str) -> Firmware:
        firmware = build_firmware(policy, load_board(name), toolchain)
        files.extend(firmware.save(out) if out else ())
        return firmware

    firmware: Firmware | None
    if port is None:
        firmware = build(board or DEFAULT_BOARD)
        with boot(firmware) as virtual, connect(virtual.port) as device:
            score = evaluate(policy, task, episodes=count, seed=seed, on=device)
            instructions = max(c.instructions for c in virtual.measure(device.tally.sample))
    else:
        firmware, instructions = build(board) if board else None, None
        try:
            with connect(port, baud=firmware.board.baud if firmware else BAUD) as device:
                _require_board(device, board)
                if not firmware and device.identity.board in board_names():
                    firmware = build(device.identity.board)
                score = evaluate(policy, task, episodes=count, seed=seed, on=device)
        except (SilenceError, WrongPolicyError) as error:
            raise type(error)(f"{error} {_how_to_flash(firmware, out)}") from None

    tally = device.tally
    return LoopResult(
        device.identity.board,
        port,
        score,
        tally.steps,
        tally.mismatches,
        tally.first_mismatch,
        tally.steps / tally.seconds,
        firmware.flash_bytes if firmware else None,
        firmware.ram_bytes if firmware else None,
        instructions,
        tuple(files),
    )


def _require_board(device: Device, board: str | None) -> None:
    if board and device.identity.board != board:
        raise InputError(
            f"The board on {device.agent.link.port} calls itself {device.identity.board!r}, not "
            f"{board!r}. Check the port, or leave out --board."
        )


def _how_to_flash(firmware: Firmware | None, out: Path | None) -> str:
    if firmware and out:
        return f"To flash it, copy {out / firmware.board.drive_file} to its USB drive."
    return "`edgeevo hil POLICY --board BOARD --out DIR` writes the firmware to flash."
