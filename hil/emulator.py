"""The process that is a virtual board: real firmware on unicorn, its UART on a loopback socket.

unicorn's engine is under the GPL, so only this module and its meter import it, and they only ever
run as a program of their own. `arm.py` starts it.
"""

import contextlib
import os
import socket
import struct
import sys
import threading
from collections.abc import Callable
from typing import NoReturn

import msgspec
from unicorn import arm_const as arm
from unicorn import unicorn_const as uc
from unicorn.unicorn_py3.unicorn import Uc, UcError

from edgeevo.hil.chips import CHIPS, Chip, FirmwareError
from edgeevo.hil.meter import CORES, PAGE, measure, thumb_instructions
from edgeevo.hil.orders import Boot, Measure, Report, Reset

_THUMB = 1  # the lowest bit of an address that is jumped to
_NEVER = 0xFFFFFFFE  # an address for emulation to end at


class Cpu:
    """A Cortex-M just out of reset, with its flash and RAM."""

    def __init__(self, boot: Boot) -> None:
        flash, ram = boot.board.flash, boot.board.ram
        self._engine = engine = CORES[boot.board.cpu].engine()
        engine.mem_map(flash.start, flash.size, uc.UC_PROT_READ | uc.UC_PROT_EXEC)
        engine.mem_write(flash.start, boot.image)
        engine.mem_map(ram.start, ram.size, uc.UC_PROT_READ | uc.UC_PROT_WRITE)
        engine.mem_write(ram.start, b"\xa5" * ram.size)  # real RAM does not start as zeros
        stack, self._entry = struct.unpack_from("<II", boot.image)
        engine.reg_write(arm.UC_ARM_REG_SP, stack)
        self._stopped_by: Exception | None = None

    def run(self, chip: Chip) -> None:
        """Run the firmware until it faults, or `chip` raises."""

        def read(engine: Uc, offset: int, size: int, page: int) -> int:
            # ctypes prints a complaint about a callback that raises where a number is due.
            try:
                return 0 if self._stopped_by else chip.read(page + offset)
            except Exception as error:
                self._stopped_by = error
                engine.emu_stop()
                return 0

        def write(engine: Uc, offset: int, size: int, value: int, page: int) -> None:
            chip.write(page + offset, value)

        for page in {address & -PAGE for address in chip.registers}:
            self._engine.mmio_map(page, PAGE, read, page, write, page)
        self._run_while_fpu_is_off(chip)
        self._execute(self._engine.reg_read(arm.UC_ARM_REG_PC), _NEVER)

    def _run_while_fpu_is_off(self, chip: Chip) -> None:
        """unicorn's FPU is always on, and a real one faults until CPACR is written.

        Watching each block is slow, so it ends with that write.
        """

        def watch(engine: Uc, address: int, size: int, _: None) -> None:
            if not chip.fpu_is_off:
                engine.emu_stop()
            elif any(map(_uses_fpu, thumb_instructions(engine, address, size))):
                raise FirmwareError("it used the FPU before enabling it in CPACR")

        hook = self._engine.hook_add(uc.UC_HOOK_BLOCK, watch)
        self._execute(self._entry, _NEVER)
        self._engine.hook_del(hook)

    def _execute(self, start: int, end: int) -> None:
        try:
            self._engine.emu_start(start | _THUMB, end)
        except UcError as error:
            near = self._engine.reg_read(arm.UC_ARM_REG_PC)
            raise FirmwareError(f"the CPU faulted near {near:#010x}: {error}") from None
        finally:
            if self._stopped_by:
                raise self._stopped_by


def _uses_fpu(instruction: int) -> bool:
    """Whether it is an instruction for coprocessor 10 or 11."""
    return instruction & 0xEC000E00 == 0xEC000A00 and instruction & 0x03000000 != 0x03000000


class _ResetError(Exception):
    """Ends the run of a CPU whose reset button was pressed."""


class Cable:
    """The far end of the UART. Hosts plug in one after another, and the firmware runs on."""

    def __init__(self) -> None:
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.reset_pressed = False
        self._host: socket.socket | None = None

    def trade(self, sent: bytes) -> bytes:
        received = b""
        while not received:
            if self._host is None:
                self._host, _ = self.listener.accept()
                self._host.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            with contextlib.suppress(ConnectionError):
                self._host.sendall(sent)
                received = self._host.recv(PAGE)
            if not received:
                self._host.close()
                self._host, sent = None, b""
        if self.reset_pressed:  # as on a chip, what arrives during a reset is lost
            self.reset_pressed = False
            raise _ResetError
        return received


def _report(report: Report) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(report) + b"\n")
    sys.stdout.buffer.flush()


def _run_then_exit(work: Callable[[], None]) -> NoReturn:
    """Either thread ends the process, whatever the other is doing."""
    try:
        work()
    except FirmwareError as error:
        _report(Report(fault=str(error)))
    except Exception as error:
        _report(Report(fault=f"the emulator failed: {error!r}"))
    finally:
        os._exit(0)


def main() -> None:
    boot = msgspec.json.decode(sys.stdin.buffer.readline(), type=Boot | Measure)
    if isinstance(boot, Measure):
        _run_then_exit(lambda: _report(Report(costs=list(measure(boot)))))
    cable = Cable()

    def obey() -> None:
        # Standard input ends when the parent does, even one that is killed.
        for line in sys.stdin.buffer:
            order = msgspec.json.decode(line, type=Reset | Measure)
            cable.reset_pressed |= isinstance(order, Reset)
            _report(Report(costs=list(measure(order)) if isinstance(order, Measure) else []))

    def run() -> None:
        while True:
            with contextlib.suppress(_ResetError):
                Cpu(boot).run(CHIPS[boot.board.chip](boot.board.baud, cable.trade))

    _report(Report(cable.listener.getsockname()[1]))
    threading.Thread(target=_run_then_exit, args=(obey,)).start()
    _run_then_exit(run)


if __name__ == "__main__":
    main()
