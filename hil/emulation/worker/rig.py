"""The program that is the virtual rig: rig firmware on unicorn, wired to a simulated plant."""

import pickle
import sys
import threading
import time

from edgeevo.hil.emulation.worker.board import EmulatedCpu
from edgeevo.hil.emulation.worker.rig_peripherals import ResetCause, ResetError, RigChip, RigPlant
from edgeevo.hil.emulation.worker.server import UartSocket, run_in_thread, serve
from edgeevo.hil.rig.virtual import LoadPlant, RigQuery, RigSetup


class EmulatedRig:
    """Runs the rig. Emulated time is faster than real time only while the host keeps up."""

    _plant: RigPlant

    def __init__(self) -> None:
        self._uart = UartSocket()
        self._heard = b""  # in the last exchange
        self._ready = threading.Event()  # set once the head starts are over

    def answer(self, request: LoadPlant | RigSetup | RigQuery) -> object:
        """Serve a control message, and return its reply."""
        if request is RigQuery.HISTORY:
            return list(self._plant.history.copy())
        if request is RigQuery.SUCCESS:
            return self._plant.succeeded
        if isinstance(request, LoadPlant):
            return self._load(request)
        self._setup, self._head_start = request, request.head_start
        self._resets = list(request.resets)
        self._plant = RigPlant(self._task, request.delay, request.seed)
        run_in_thread(self._run)
        self._ready.wait()
        return self._uart.port

    def _load(self, request: LoadPlant) -> str | None:
        sys.path[:] = request.import_path
        try:
            self._task = pickle.loads(request.plant)
        except ModuleNotFoundError as error:
            if not error.name:
                raise
            return error.name
        return None

    def _run(self) -> None:
        boot, ram = self._setup.boot, self._setup.boot.board.ram
        cpu, flags = EmulatedCpu(boot), int(ResetCause.POWER_UP)
        while True:
            chip = RigChip(boot.board.baud, self._exchange, self._plant, cpu.engine, flags)
            try:
                cpu.run(chip)
            except ResetError as reset:
                kept = cpu.engine.mem_read(ram.start, ram.size)
                cpu, flags = EmulatedCpu(boot), reset.cause
                if reset.cause != ResetCause.POWER_UP:  # the others keep RAM, and earlier flags
                    cpu.engine.mem_write(ram.start, bytes(kept))
                    flags |= chip.registers[chip.CSR]

    def _exchange(self, sent: bytes) -> bytes:
        interval = self._plant.exchange_interval / 1e6
        if not self._ready.is_set():
            self._head_start -= interval
            if self._head_start > 0:
                return b""
            if self._resets:
                self._head_start = self._setup.head_start
                raise ResetError(self._resets.pop(0))
            self._ready.set()
        self._uart.send(sent)
        self._heard = self._await_host(interval) if self._plant.powered else self._uart.receive()
        return self._heard

    def _await_host(self, interval: float) -> bytes:
        """Wait for a host that is merely slow. After that, the rig goes on in real time."""
        received = self._uart.receive(self._setup.patience if self._heard else interval)
        # A retry is no heartbeat, so a few at full speed would make the firmware stop for silence.
        deadline, earlier = time.monotonic() + interval, set(self._heard.split(b"\0"))
        while received and earlier.issuperset(received.split(b"\0")):
            if (left := deadline - time.monotonic()) <= 0:
                break
            received += self._uart.receive(left)
        return received


if __name__ == "__main__":
    serve(EmulatedRig().answer)
