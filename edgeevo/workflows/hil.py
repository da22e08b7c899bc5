"""Testing a policy in the loop: build the firmware, find a board, and play episodes on it."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

from edgeevo.core.errors import CheckError, InputError
from edgeevo.firmware_export.arduino import ANY_ARDUINO
from edgeevo.firmware_export.board import Board, board_names, load_board
from edgeevo.firmware_export.c_export import Goal
from edgeevo.firmware_export.firmware import Firmware, build_firmware
from edgeevo.firmware_export.fixed import Controller, FixedPolicy
from edgeevo.firmware_export.toolchain import Toolchain
from edgeevo.firmware_export.tools import MissingToolError
from edgeevo.hil.agent import WrongPolicyError
from edgeevo.hil.device import Device, connect, connect_to
from edgeevo.hil.link import SilenceError
from edgeevo.hil.virtual import boot, require_emulator
from edgeevo.sim.scoring import Score, require_fit
from edgeevo.sim.task import Task
from edgeevo.workflows.footprint import Footprint

DEFAULT_BOARD = "stm32f4"
_DEFAULT_STEPS = 8000  # under a second on the virtual STM32F4, half a minute at 115,200 baud
_HOW_TO_FLASH = (
    "The command is `edgeevo flash POLICY --board BOARD --port PORT`, with the same --precision as "
    "here."
)


@dataclass(frozen=True)
class LoopResult:
    board: str
    port: str | None  # None for a virtual board
    score: Score
    steps: int
    mismatches: int
    first_mismatch: str
    steps_per_second: float
    exact: bool  # the board promises the host's bits, and not only a tolerance
    footprint: Footprint  # sizes where edgeevo builds this firmware; a step's cost if it is virtual
    files: tuple[Path, ...]

    def require_match(self) -> None:
        if not self.mismatches:
            return
        remedy = (
            "Check that the firmware was built from the exported C, unedited, and without fast "
            "math or -ffp-contract=fast."
            if self.exact
            else "Rounding cannot explain that. Check that it runs the exported model, unchanged."
        )
        raise CheckError(
            f"The board differs from the host in {self.mismatches:,} of {self.steps:,} steps. "
            f"{self.first_mismatch} {remedy}"
        )


def run_in_the_loop(
    policy: Controller,
    task: Task,
    board: str | None = None,
    *,
    port: str | None = None,
    episodes: int | None = None,
    seed: int = 0,
    out: Path | None = None,
    goal: Goal = "speed",
    toolchain: Toolchain = "zig",
) -> LoopResult:
    """Score `policy` with every decision made on a board, and compare each with the host's.

    Args:
        board: By default a virtual STM32F4, or with a `port` whichever board answers there.
        port: That of a board which already holds this policy's firmware.
        episodes: By default, from 2 to 100: as many as take some thousands of steps.
        out: A folder to keep the firmware in.
    """
    require_fit(policy.original if isinstance(policy, FixedPolicy) else policy, task)
    count = min(100, max(2, _DEFAULT_STEPS // task.max_steps)) if episodes is None else episodes
    files: list[Path] = []

    def build(target: Board) -> Firmware:
        firmware = build_firmware(policy, target, toolchain, goal)
        files.extend(firmware.save(out) if out else ())
        return firmware

    if port is None:
        target = load_board(board or DEFAULT_BOARD)
        require_emulator(target)
        with boot(build(target)) as virtual, connect_to(target, virtual.port) as device:
            score = device.score(policy, task, episodes=count, seed=seed)
            cost = Footprint.of(virtual.firmware, virtual.measure(device.tally.sample))
    else:
        named, cost = load_board(board) if board else None, Footprint()
        try:
            with connect_to(named, port) if named else connect(port) as device:
                built_for = _built_for(device, named)
                score = device.score(policy, task, episodes=count, seed=seed)
        except (SilenceError, WrongPolicyError) as error:
            raise type(error)(f"{error} {_HOW_TO_FLASH}") from None
        # Testing a board takes no compiler, so without one only the sizes are missing.
        with contextlib.suppress(*() if out else (MissingToolError,)):
            cost = Footprint.of(build(built_for)) if built_for else cost

    identity, tally = device.identity, device.tally
    return LoopResult(
        identity.board,
        port,
        score,
        tally.steps,
        tally.mismatches,
        tally.first_mismatch,
        tally.steps / tally.seconds,
        identity.exact,
        cost,
        tuple(files),
    )


def _built_for(device: Device, named: Board | None) -> Board | None:
    """The board whose firmware, as edgeevo builds it, is what answers."""
    name = device.identity.board
    if name == ANY_ARDUINO.name or not device.identity.exact:  # it could be on any board
        return None
    if named and name != named.name:
        raise InputError(
            f"The board on {device.agent.link.port} calls itself {name!r}, not {named.name!r}. "
            "Check the port, or leave out --board."
        )
    return named or (load_board(name) if name in board_names() else None)
