"""The process that is a virtual rig. Like `emulator.py`, it only runs as a program of its own."""

import contextlib
import pickle
import sys
import threading

from edgeevo.hil.emulator import Cpu
from edgeevo.hil.far_end import Socket, obey, run_beside
from edgeevo.hil.rig_chip import Mechanism, RigChip, WatchdogError
from edgeevo.hil.virtual_rig import Look, Setup


class EmulatedRig:
    """Emulated time outruns the clock only while the host keeps up."""

    _mechanism: Mechanism

    def __init__(self) -> None:
        self._uart, self._heard, self._open = Socket(), False, threading.Event()

    def answer(self, order: Setup | Look) -> object:
        if order is Look.HISTORY:
            return list(self._mechanism.history.copy())
        if order is Look.SUCCESS:
            return self._mechanism.succeeded
        sys.path[:] = order.import_path
        self._setup, self._head_start = order, order.head_start
        self._mechanism = Mechanism(pickle.loads(order.plant), order.delay, order.seed)
        run_beside(self._run)
        self._open.wait()
        return self._uart.port

    def _run(self) -> None:
        boot = self._setup.boot
        while True:
            with contextlib.suppress(WatchdogError):
                cpu = Cpu(boot)
                cpu.run(RigChip(boot.board.baud, self._trade, self._mechanism, cpu.engine))

    def _trade(self, sent: bytes) -> bytes:
        stride = self._mechanism.stride / 1e6
        if not self._open.is_set():
            self._head_start -= stride
            if self._head_start > 0:
                return b""
            self._open.set()
        self._uart.send(sent)
        # A host that is only slow gets its patience. After that, the rig goes on at its real pace.
        seconds = self._setup.patience if self._heard else stride
        received = self._uart.receive(seconds if self._mechanism.powered else None)
        self._heard = bool(received)
        return received


if __name__ == "__main__":
    obey(EmulatedRig().answer)
