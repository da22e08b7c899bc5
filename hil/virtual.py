"""Virtual boards: real firmware on an emulated CPU, in a child process, behind a serial port."""

import contextlib
import importlib.util
import subprocess
import sys
from collections.abc import Iterator
from typing import IO, cast

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from edgeevo.core.errors import CheckError, InputError
from edgeevo.core.policy import Policy
from edgeevo.firmware_export.board import load_board
from edgeevo.firmware_export.firmware import Firmware, build_firmware
from edgeevo.firmware_export.toolchain import INSTALL_EMULATOR
from edgeevo.hil.link import LinkError
from edgeevo.hil.orders import Boot, Count, Report, Reset


class VirtualBoard:
    """A running board. `port` is what `connect`, or any program that uses pyserial, opens."""

    def __init__(self, firmware: Firmware, process: subprocess.Popen[bytes]) -> None:
        self.firmware = firmware
        self._orders = cast(IO[bytes], process.stdin)
        self._reports = cast(IO[bytes], process.stdout)
        (number,) = self._order(Boot(firmware.board, firmware.image))
        self.port = f"socket://127.0.0.1:{number}"

    def reset(self) -> None:
        """Press the reset button."""
        self._order(Reset())

    def count_instructions(self, observations: ArrayLike) -> list[int]:
        """What each step costs, in an episode of `observations[step, n]`.

        The count is exact, of instructions and not cycles, and leaves out the agent. It is made on
        a second CPU with the same flash, so the board itself neither slows nor changes.
        """
        address_of = self.firmware.address_of
        rows = [row.tobytes() for row in np.asarray(observations, "<f4")]
        return self._order(Count(address_of("policy_reset"), address_of("policy_step"), rows))

    def wait(self) -> None:
        """Serve until the firmware faults, which raises, or the user interrupts."""
        self._next_report()

    def _order(self, order: Boot | Reset | Count) -> list[int]:
        with contextlib.suppress(BrokenPipeError):  # the board has stopped; its report says why
            self._orders.write(msgspec.json.encode(order) + b"\n")
            self._orders.flush()
        return self._next_report()

    def _next_report(self) -> list[int]:
        line = self._reports.readline()
        report = msgspec.json.decode(line, type=Report) if line else Report(fault="it was ended")
        if report.fault:
            raise CheckError(f"The virtual {self.firmware.board.name} stopped: {report.fault}.")
        return report.numbers


@contextlib.contextmanager
def boot(firmware: Firmware) -> Iterator[VirtualBoard]:
    """Run `firmware` on the board that it was built for, until the block ends."""
    if not importlib.util.find_spec("unicorn"):
        raise InputError(f"A virtual board needs unicorn. {INSTALL_EMULATOR}")
    # -P keeps files in the user's folder from shadowing modules. In a process group of its own the
    # child does not see Ctrl-C, which is for the parent to handle.
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", "edgeevo.hil.emulator"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
    )
    try:
        board = VirtualBoard(firmware, process)
        try:
            yield board
        except LinkError:
            board.reset()  # if the board has stopped, any order raises the better reason
            raise
    finally:
        process.kill()
        process.communicate()


def virtual_board(name: str, policy: Policy) -> contextlib.AbstractContextManager[VirtualBoard]:
    """Build firmware for `policy`, and boot it.

    with virtual_board("stm32f4", policy) as virtual, connect(virtual.port) as board:
        print(evaluate(policy, task, on=board))
    """
    return boot(build_firmware(policy, load_board(name)))
