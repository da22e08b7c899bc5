"""What all virtual boards share: a child process, and what can be asked of it."""

import contextlib
import os
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from edgeevo.core.errors import CheckError
from edgeevo.firmware_export.firmware import Firmware
from edgeevo.hil.cable import Relay
from edgeevo.hil.orders import Cost


class VirtualBoard(ABC):
    """A running board. `port` is what `connect`, or any program that uses pyserial, opens."""

    port: str
    relay: Relay | None = None  # if it is behind a Cable

    def __init__(self, firmware: Firmware, process: subprocess.Popen[bytes]) -> None:
        self.firmware = firmware
        self._process = process

    @abstractmethod
    def reset(self) -> None:
        """Press the reset button."""

    @abstractmethod
    def measure(self, observations: ArrayLike) -> list[Cost]:
        """What each step costs, in an episode of `observations[step, n]`.

        The counts are exact, and leave out the agent. They are made on a second CPU with the same
        flash, so the board itself neither slows nor changes.
        """

    def wait(self) -> None:
        """Serve until the firmware faults, which raises, or the user interrupts."""
        assert self._process.stderr
        self._stopped(self._process.stderr.read().decode(errors="replace").strip())

    def require_running(self) -> None:
        if self._process.poll() is not None:
            self.wait()

    def _stopped(self, reason: str) -> NoReturn:
        name = self.firmware.board.name
        raise CheckError(f"The virtual {name} stopped: {reason.rstrip('.') or 'it was ended'}.")


def rows_of(observations: ArrayLike) -> list[bytes]:
    return [row.tobytes() for row in np.asarray(observations, "<f4")]


@contextlib.contextmanager
def child(command: Sequence[str | Path], **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """A process that lasts for the block. Each emulator also ends with its standard input, and so
    with this process, however that ends."""
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, **options}
    # In a process group of its own the child does not see Ctrl-C, which is the parent's to handle.
    process = subprocess.Popen(command, start_new_session=True, **options)
    try:
        yield process
    finally:
        process.kill()
        process.communicate()


@contextlib.contextmanager
def terminal() -> Iterator[tuple[int, str]]:
    """A serial device with no hardware: the board's end, and the name that hosts open.

    The hosts' end is held open too, or the board's would hang up between two of them.
    """
    import tty  # Windows has none

    far, near = os.openpty()
    try:
        tty.setraw(near)
        yield far, os.ttyname(near)
    finally:
        os.close(far)
        os.close(near)
