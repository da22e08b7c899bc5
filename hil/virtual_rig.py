"""The virtual rig: real firmware on an emulated STM32F4, wired to a plant in a child process."""

import contextlib
import subprocess
import sys
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from edgeevo.core.errors import CheckError, InputError
from edgeevo.core.limits import require_within
from edgeevo.firmware_export.board import Board
from edgeevo.firmware_export.firmware import Firmware
from edgeevo.hil.child import child
from edgeevo.hil.link import LinkError
from edgeevo.hil.rig_chip import Period
from edgeevo.hil.virtual import require_emulator
from edgeevo.sim.crew import pack
from edgeevo.sim.task import Task

MOST_DELAY = 10_000


class Setup(NamedTuple):
    board: Board
    image: bytes
    plant: Task
    delay: int
    seed: int
    patience: float
    head_start: float


class RigReport(msgspec.Struct):
    """It travels as MessagePack, since JSON has no NaN."""

    port: int = 0
    history: list[Period] = []
    fault: str = ""


class VirtualRig:
    def __init__(self, process: subprocess.Popen[bytes], setup: Setup) -> None:
        self._process = process
        # With our path, it can import whichever module the plant comes from.
        self.port = f"socket://127.0.0.1:{self._order(pack(sys.path) + pack(setup)).port}"

    def history(self) -> list[Period]:
        """The latest periods, as the plant saw them and whatever the firmware says."""
        return self._order(b"\n").history

    def _order(self, order: bytes) -> RigReport:
        assert self._process.stdin and self._process.stdout
        with contextlib.suppress(BrokenPipeError):  # it has stopped; its report says why
            self._process.stdin.write(order)
            self._process.stdin.flush()
        line = self._process.stdout.readline().decode()
        report = msgspec.msgpack.decode(bytes.fromhex(line), type=RigReport) if line else None
        if not report or report.fault:
            raise CheckError(f"The virtual rig stopped: {report.fault if report else 'it ended'}.")
        return report


def require_virtual_rig(board: Board) -> None:
    if board.chip != "stm32f4" or board.fqbn:
        raise InputError(f"The virtual rig is an stm32f4. A rig on {board.name} needs its --port.")
    require_emulator(board)


@contextlib.contextmanager
def boot_rig(
    firmware: Firmware,
    plant: Task,
    *,
    delay: int = 0,
    seed: int = 0,
    patience: float = 5.0,
    head_start: float = 0.0,
) -> Iterator[VirtualRig]:
    """Run a rig's firmware against `plant`, until the block ends.

    Args:
        delay: The periods that an action takes to reach the plant.
        seed: Chooses the starts.
        patience: The seconds that emulated time waits for a host which has fallen behind.
        head_start: The emulated seconds that pass, at full speed, before the block begins.
    """
    require_virtual_rig(firmware.board)
    require_within("The rig's delay", delay, 0, MOST_DELAY)
    setup = Setup(firmware.board, firmware.image, plant, delay, seed, patience, head_start)
    # -P keeps files in the user's folder from shadowing modules.
    with child([sys.executable, "-P", "-m", "edgeevo.hil.rig_emulator"]) as process:
        rig = VirtualRig(process, setup)
        try:
            yield rig
        except LinkError:
            rig.history()  # if it has stopped, it has the better reason
            raise
