"""Starts a virtual board: chooses the emulator for a board, and boots firmware on it."""

import contextlib
from collections.abc import Callable, Iterator

from numpy.typing import ArrayLike

from edgeevo.core.errors import InputError
from edgeevo.firmware_export.c.export import Goal
from edgeevo.firmware_export.firmware.board import Board, load_board
from edgeevo.firmware_export.firmware.external_tools import Tool, require_tools
from edgeevo.firmware_export.firmware.link import Firmware, build_firmware
from edgeevo.firmware_export.int16.policy import Controller
from edgeevo.hil.emulation.arm import QEMU, UNICORN, boot_cortex_m, boot_pi, measure_arm
from edgeevo.hil.emulation.avr import SIMAVR, boot_uno, measure_uno
from edgeevo.hil.emulation.fault_injection import Cable, Relay
from edgeevo.hil.emulation.messages import StepCost
from edgeevo.hil.emulation.process import VirtualBoard
from edgeevo.hil.protocol.transport import LinkError


def emulator_tools(board: Board) -> tuple[Tool, ...]:
    """Return the tools that a virtual `board` needs. Refuse a board that has no emulator."""
    if board.chip == "atmega328p" and board.fqbn:
        return SIMAVR
    if board.chip == "linux" and board.runs_linux:
        return (QEMU[board.cpu],)
    if board.chip in ("stm32f4", "nrf51") and not (board.fqbn or board.runs_linux):
        return (UNICORN,)
    raise InputError(
        f"There is no virtual {board.name}. Flash a real one with `edgeevo flash`, and test it "
        "with --port."
    )


def counts_cycles(board: Board) -> bool:
    """Return whether a virtual `board` counts the chip's cycles, and not the host's time."""
    return board.chip == "atmega328p"


def require_emulator(board: Board) -> None:
    """Refuse a board whose emulator does not exist or is not installed."""
    require_tools(emulator_tools(board), f"The virtual {board.name}")


def boot(
    firmware: Firmware, cable: Cable | None = None
) -> contextlib.AbstractContextManager[VirtualBoard]:
    """Run `firmware` on the board that it was built for, until the block ends."""
    return build_and_boot(firmware.board, lambda: firmware, cable)


@contextlib.contextmanager
def build_and_boot(
    target: Board, build: Callable[[], Firmware], cable: Cable | None = None
) -> Iterator[VirtualBoard]:
    """Run the firmware that `build` makes, until the block ends."""
    require_emulator(target)
    start = {"atmega328p": boot_uno, "linux": boot_pi}.get(target.chip)
    booting = start(build()) if start else boot_cortex_m(target.name, build)
    with booting as board, contextlib.ExitStack() as plugged:
        if cable:
            board.relay = Relay(cable, board.port, board.reset)
            board.port = plugged.enter_context(contextlib.closing(board.relay)).port
        try:
            yield board
        except LinkError:
            board.require_running()  # if it has stopped, it has the better reason
            raise


def virtual_board(
    name: str, policy: Controller | None = None, goal: Goal = "speed", cable: Cable | None = None
) -> contextlib.AbstractContextManager[VirtualBoard]:
    """Build firmware and run it on an emulated board, as a context manager.

    ```python
    with ee.virtual_board("stm32f4", policy) as virtual, ee.connect(virtual.port) as board:
        print(ee.evaluate(policy, task, on=board))
    ```

    Args:
        name: A built-in board such as "stm32f4" or "uno", or the path of a board file.
        policy: The policy to build in. With None, the firmware accepts uploads.
        goal: Whether to optimise the policy's C for "speed" or for "size".
        cable: A slow or faulty cable to put between the host and the board.

    Returns:
        A context manager that gives the running board. Its `port` can be passed to `connect`.
    """
    return boot(build_firmware(policy, load_board(name), goal=goal), cable)


def measure(firmware: Firmware, observations: ArrayLike) -> list[StepCost]:
    """Return the cost of each step without booting a board, or [] if it has no emulator."""
    if not firmware.board.fqbn:
        return measure_arm(firmware, observations)
    return measure_uno(firmware, observations) if counts_cycles(firmware.board) else []
