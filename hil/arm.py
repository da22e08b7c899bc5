"""Virtual Arm boards: Cortex-M chips on unicorn, and Raspberry Pis on qemu-user."""

import contextlib
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, cast

import msgspec
from numpy.typing import ArrayLike

from edgeevo.core.errors import CheckError
from edgeevo.firmware_export.firmware import Firmware
from edgeevo.firmware_export.tools import INSTALL_EMULATOR, Tool, apt, require
from edgeevo.hil.child import VirtualBoard, child, rows_of, terminal
from edgeevo.hil.orders import Boot, Cost, Measure, Report, Reset

UNICORN = Tool("unicorn", INSTALL_EMULATOR, "module")
QEMU = {
    "aarch64": Tool("qemu-aarch64", apt("qemu-user")),
    "armv6": Tool("qemu-arm", apt("qemu-user")),
}

# The oldest cores of each kind, so that an instruction which those Pis lack stops the board.
_QEMU_MODELS = {"aarch64": "cortex-a53", "armv6": "arm1176"}
# -P keeps files in the user's folder from shadowing modules.
_EMULATOR = [sys.executable, "-P", "-m", "edgeevo.hil.emulator"]


class CortexM(VirtualBoard):
    def __init__(self, firmware: Firmware, process: subprocess.Popen[bytes]) -> None:
        super().__init__(firmware, process)
        self._speaking = threading.Lock()  # a cable presses reset from its own thread
        self._fault = ""
        self.port = f"socket://127.0.0.1:{self._order(Boot(firmware.board, firmware.image)).port}"

    def reset(self) -> None:
        self._order(Reset())

    def measure(self, observations: ArrayLike) -> list[Cost]:
        return self._order(_measure(self.firmware, observations)).costs

    def wait(self) -> None:
        self._process.wait()
        self.require_running()

    def require_running(self) -> None:
        self.reset()  # a board that has stopped answers any order with the reason

    def _order(self, order: Boot | Reset | Measure) -> Report:
        orders = cast(IO[bytes], self._process.stdin)
        with self._speaking:
            with contextlib.suppress(BrokenPipeError):  # the board has stopped; its report says why
                orders.write(msgspec.json.encode(order) + b"\n")
                orders.flush()
            line = cast(IO[bytes], self._process.stdout).readline()
        report = msgspec.json.decode(line or b"{}", type=Report)
        self._fault = report.fault or self._fault
        if self._fault or not line:
            self._stopped(self._fault)
        return report


class Pi(VirtualBoard):
    def __init__(
        self, firmware: Firmware, start: Callable[[], subprocess.Popen[bytes]], port: str
    ) -> None:
        super().__init__(firmware, start())
        self.port, self._start = port, start
        self._restarting = threading.Lock()

    def reset(self) -> None:
        """Start the agent again, as its service does."""
        with self._restarting:
            self._process = self._start()

    def wait(self) -> None:
        while True:
            (process := self._process).wait()
            with self._restarting:
                if process is self._process:
                    return super().wait()

    def measure(self, observations: ArrayLike) -> list[Cost]:
        return measure_arm(self.firmware, observations)


@contextlib.contextmanager
def boot_cortex_m(firmware: Firmware) -> Iterator[CortexM]:
    with child(_EMULATOR) as process:
        yield CortexM(firmware, process)


@contextlib.contextmanager
def boot_pi(firmware: Firmware) -> Iterator[Pi]:
    cpu = firmware.board.cpu
    with tempfile.TemporaryDirectory(prefix="edgeevo-") as folder, terminal() as (far, name):
        command = [QEMU[cpu].name, "-cpu", _QEMU_MODELS[cpu], str(*firmware.save(Path(folder)))]
        with contextlib.ExitStack() as running:

            def start() -> subprocess.Popen[bytes]:
                running.close()
                agent = child(command, stdin=far, stdout=far, stderr=subprocess.PIPE)
                return running.enter_context(agent)

            yield Pi(firmware, start, name)


def measure_arm(firmware: Firmware, observations: ArrayLike) -> list[Cost]:
    """As `VirtualBoard.measure`. It needs no model of the chip, so it serves users' boards too."""
    require([UNICORN], "Measuring a step")
    with child(_EMULATOR) as process:
        order = msgspec.json.encode(_measure(firmware, observations))
        report = msgspec.json.decode(process.communicate(order + b"\n")[0], type=Report)
    if report.fault:
        raise CheckError(f"A step for {firmware.board.name} stopped: {report.fault}.")
    return report.costs


def _measure(firmware: Firmware, observations: ArrayLike) -> Measure:
    reset, step = map(firmware.address_of, ("policy_reset", "policy_step"))
    return Measure(firmware.board.cpu, firmware.segments, reset, step, rows_of(observations))
