"""Virtual Arm boards: Cortex-M chips on unicorn, and Raspberry Pis on qemu-user."""

import contextlib
import subprocess
import threading
import time
from collections.abc import Callable, Iterator

from numpy.typing import ArrayLike

from edgeevo.firmware_export.firmware.external_tools import (
    INSTALL_EMULATOR,
    Tool,
    apt_hint,
    build_folder,
    require_tools,
)
from edgeevo.firmware_export.firmware.link import Firmware
from edgeevo.hil.emulation.messages import Boot, Measure, Reset, StepCost
from edgeevo.hil.emulation.process import (
    Emulator,
    VirtualBoard,
    child,
    pseudo_terminal,
    rows_of,
    start_emulator,
)

UNICORN = Tool("unicorn", INSTALL_EMULATOR, "module")
QEMU = {
    "aarch64": Tool("qemu-aarch64", apt_hint("qemu-user")),
    "armv6": Tool("qemu-arm", apt_hint("qemu-user")),
}

# The oldest cores of each kind, so that an instruction which those Pis lack stops the board.
_QEMU_MODELS = {"aarch64": "cortex-a53", "armv6": "arm1176"}


class CortexM(VirtualBoard):
    """A virtual Cortex-M board, which runs on unicorn."""

    def __init__(self, firmware: Firmware, running: Emulator) -> None:
        super().__init__(firmware, running.process)
        self._emulator = running
        self.port = running.request(Boot(firmware.board, firmware.image))

    def reset(self) -> None:
        """Press the reset button."""
        self._emulator.request(Reset())

    def measure(self, observations: ArrayLike) -> list[StepCost]:
        """Return the cost of each step, counted in the board's own emulator process."""
        return _measure(self._emulator, self.firmware, observations)

    def wait(self) -> None:
        """Serve until the firmware faults or the user interrupts."""
        while self._process.poll() is None:  # on Windows, Ctrl-C cannot interrupt Popen.wait
            time.sleep(0.05)
        self.require_running()

    def require_running(self) -> None:
        """Raise the reason if the board has stopped. Otherwise, reset it."""
        self.reset()  # a board that has stopped answers any request with the reason


class Pi(VirtualBoard):
    """A virtual Raspberry Pi, whose agent runs on qemu-user."""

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
        """Serve until the agent ends other than by `reset`."""
        while True:
            (process := self._process).wait()
            with self._restarting:
                if process is self._process:
                    return super().wait()

    def measure(self, observations: ArrayLike) -> list[StepCost]:
        """Return the cost of each step, counted on unicorn."""
        return measure_arm(self.firmware, observations)


@contextlib.contextmanager
def boot_cortex_m(name: str, build: Callable[[], Firmware]) -> Iterator[CortexM]:
    """Run firmware on a virtual Cortex-M until the block ends. It is built while that starts."""
    with start_emulator("board", f"The virtual {name}") as running:
        yield CortexM(build(), running)


@contextlib.contextmanager
def boot_pi(firmware: Firmware) -> Iterator[Pi]:
    """Run the firmware on a virtual Raspberry Pi until the block ends."""
    cpu = firmware.board.cpu
    with build_folder() as folder, pseudo_terminal() as (far, name):
        command = [QEMU[cpu].name, "-cpu", _QEMU_MODELS[cpu], str(*firmware.save(folder))]
        with contextlib.ExitStack() as running:

            def start() -> subprocess.Popen[bytes]:
                running.close()
                agent = child(command, stdin=far, stdout=far, stderr=subprocess.PIPE)
                return running.enter_context(agent)

            yield Pi(firmware, start, name)


def measure_arm(firmware: Firmware, observations: ArrayLike) -> list[StepCost]:
    """Return the cost of each step. No peripherals are needed, so users' boards work too."""
    require_tools([UNICORN], "Measuring a step")
    with start_emulator("board", f"A step for {firmware.board.name}") as running:
        return _measure(running, firmware, observations)


def _measure(running: Emulator, firmware: Firmware, observations: ArrayLike) -> list[StepCost]:
    reset, step = map(firmware.address_of, ("policy_reset", "policy_step"))
    request = Measure(firmware.board.cpu, firmware.segments, reset, step, rows_of(observations))
    costs: list[StepCost] = running.request(request)
    return costs
