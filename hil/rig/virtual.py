"""The virtual rig: real firmware on an emulated STM32F4, wired to a plant in a child process."""

import contextlib
import enum
import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from edgeevo.core.errors import InputError
from edgeevo.core.limits import require_within
from edgeevo.firmware_export.firmware.board import Board
from edgeevo.firmware_export.firmware.link import Firmware
from edgeevo.hil.emulation.messages import Boot
from edgeevo.hil.emulation.process import Emulator, start_emulator
from edgeevo.hil.emulation.virtual_board import require_emulator
from edgeevo.hil.emulation.worker.rig_peripherals import PeriodRecord, ResetCause
from edgeevo.hil.protocol.transport import LinkError
from edgeevo.sim.evaluators.worker_pool import pickle_for_workers
from edgeevo.sim.task import Task

MAX_DELAY = 10_000


class LoadPlant(NamedTuple):
    """The first request to the emulator. The reply is None, or a module that it cannot import."""

    import_path: list[str]
    plant: bytes  # a pickled Task


class RigSetup(NamedTuple):
    """A request to start the rig with the arguments of `boot_rig`. The reply is its port."""

    boot: Boot
    delay: int
    seed: int
    patience: float
    head_start: float
    resets: Sequence[ResetCause]


class RigQuery(enum.Enum):
    """The later requests, which ask for what only a simulated plant can tell."""

    HISTORY = enum.auto()
    SUCCESS = enum.auto()


class VirtualRig:
    """A running virtual rig, whose firmware listens on `port`."""

    def __init__(self, running: Emulator, setup: RigSetup) -> None:
        self._emulator = running
        self.port: str = running.request(setup)

    def history(self) -> list[PeriodRecord]:
        """Return the latest periods as the plant saw them, whatever the firmware reported."""
        return list(self._emulator.request(RigQuery.HISTORY))

    def succeeded(self) -> bool:
        """Return whether the last episode succeeded, by the task's `success` and `hold`."""
        return bool(self._emulator.request(RigQuery.SUCCESS))


def require_virtual_rig(board: Board) -> None:
    """Refuse a board that cannot be a virtual rig here."""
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
    resets: Sequence[ResetCause] = (),
) -> Iterator[VirtualRig]:
    """Run a rig's firmware against `plant`, until the block ends.

    Args:
        firmware: The rig's firmware.
        plant: The task that stands in for the physical plant.
        delay: The periods that an action takes to reach the plant.
        seed: Chooses the starts.
        patience: The seconds that emulated time waits for a host which has fallen behind.
        head_start: The emulated seconds that pass, at full speed, before the block begins.
        resets: These come first, and each is followed by a head start of its own.
    """
    require_virtual_rig(firmware.board)
    require_within("The rig's delay", delay, 0, MAX_DELAY)
    boot = Boot(firmware.board, firmware.image)
    setup = RigSetup(boot, delay, seed, patience, head_start, resets)
    with start_emulator("rig", "The virtual rig") as running:
        if missing := running.request(LoadPlant(sys.path, pickle_for_workers(plant))):
            raise InputError(
                f"The virtual rig's process cannot import {missing!r}, which the plant needs. "
                "Put its folder on sys.path."
            )
        rig = VirtualRig(running, setup)
        try:
            yield rig
        except LinkError:
            rig.history()  # raises if the emulator has stopped, and says why
            raise
