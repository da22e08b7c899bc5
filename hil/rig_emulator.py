"""The process that is a virtual rig. Like `emulator.py`, it only runs as a program of its own.

Its standard input brings a pickled import path and Setup, and then a line for each look at the
plant's history.
"""

import contextlib
import os
import pickle
import select
import socket
import sys
import threading
from collections.abc import Callable

import msgspec

from edgeevo.hil.chips import FirmwareError
from edgeevo.hil.emulator import Cpu
from edgeevo.hil.orders import Boot
from edgeevo.hil.rig_chip import Mechanism, RigChip, WatchdogError
from edgeevo.hil.virtual_rig import RigReport, Setup

_REPORTS = os.fdopen(os.dup(sys.stdout.fileno()), "wb")


class RigCpu(Cpu):
    def drive(self, baud: int, trade: Callable[[bytes], bytes], rig: Mechanism) -> None:
        self.run(RigChip(baud, trade, rig, self._engine))


class Line:
    """The far end of the UART. Emulated time outruns the clock only while the host keeps up."""

    def __init__(self, setup: Setup, rig: Mechanism) -> None:
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._host: socket.socket | None = None
        self._patience, self._rig, self._stride = setup.patience, rig, rig.stride / 1e6
        self._head_start, self._heard, self._announced = setup.head_start, False, False

    def trade(self, sent: bytes) -> bytes:
        self._head_start -= self._stride
        if self._head_start > 0:
            return b""
        if not self._announced:
            self._announced = True
            _report(RigReport(port=self._listener.getsockname()[1]))
        if self._host:
            with contextlib.suppress(OSError):  # nobody reads, so the bytes are lost, as on a wire
                self._host.send(sent)
        # A host that is only slow gets its patience. After that, the rig goes on at its real pace.
        seconds = self._patience if self._heard else self._stride
        received = self._receive(seconds if self._rig.powered else None)
        self._heard = bool(received)
        return received

    def _receive(self, seconds: float | None) -> bytes:
        while select.select([self._host or self._listener], [], [], seconds)[0]:
            if not self._host:
                self._host, _ = self._listener.accept()
                self._host.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                self._host.setblocking(False)
                continue
            with contextlib.suppress(ConnectionError):
                if received := self._host.recv(4096):
                    return received
            self._host.close()
            self._host = None
        return b""


def _report(report: RigReport) -> None:
    _REPORTS.write(msgspec.msgpack.encode(report).hex().encode() + b"\n")
    _REPORTS.flush()


def main() -> None:
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # what a plant prints is no report

    def obey() -> None:
        # Standard input ends when the parent does, even one that is killed.
        for _ in sys.stdin.buffer:
            _report(RigReport(history=list(rig.history.copy())))
        os._exit(0)

    try:
        sys.path[:] = pickle.load(sys.stdin.buffer)
        setup: Setup = pickle.load(sys.stdin.buffer)
        rig = Mechanism(setup.plant, setup.delay, setup.seed)
        line = Line(setup, rig)
        threading.Thread(target=obey).start()
        while True:
            with contextlib.suppress(WatchdogError):
                RigCpu(Boot(setup.board, setup.image)).drive(setup.board.baud, line.trade, rig)
    except FirmwareError as error:
        _report(RigReport(fault=str(error)))
    except Exception as error:
        _report(RigReport(fault=f"its plant or its emulator raised {error!r}"))
    finally:
        os._exit(0)


if __name__ == "__main__":
    main()
