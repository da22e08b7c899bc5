"""Putting firmware on a board with its usual tool. Each is told exactly which device to write."""

import os
import tempfile
from pathlib import Path

from edgeevo.core.errors import InputError
from edgeevo.firmware_export.arduino import ARDUINO_CLI, builders
from edgeevo.firmware_export.board import Board
from edgeevo.firmware_export.firmware import Firmware
from edgeevo.firmware_export.tools import Tool, apt, run

_AVRDUDE = Tool("avrdude", apt("avrdude"))
_PYOCD = Tool("pyocd", "pip install pyocd, or name the board's USB drive with --drive.")
_PATIENCE = 180  # seconds
# The interface chips of Nucleos and micro:bits both show this file on their drives.
_DRIVE_MARK = "DETAILS.TXT"


def flasher(board: Board) -> Tool:
    if board.fqbn and (ARDUINO_CLI in builders(board) or not board.flasher):
        return ARDUINO_CLI
    if board.flasher:
        return {"avrdude": _AVRDUDE, "pyocd": _PYOCD}[board.flasher]
    if board.runs_linux:
        raise InputError(
            "A Raspberry Pi is not flashed. Copy what `edgeevo export pi` writes to it, start the "
            "agent there, and test it with `edgeevo hil POLICY --port PORT`."
        )
    raise InputError(
        f"The file of {board.name} names no flasher. Add one, or name the board's USB drive with "
        "--drive."
    )


def flash_through_port(firmware: Firmware, port: str, serial_number: str) -> None:
    """`serial_number` is that of the port's USB device, and so of the debug probe within it."""
    board, tool = firmware.board, flasher(firmware.board)
    if tool == ARDUINO_CLI:
        arguments = ["upload", "--fqbn", board.fqbn, f"--port={port}", "--input-dir", "."]
    elif tool == _AVRDUDE:
        arguments = ["-p", board.flasher_target, "-c", "arduino", "-b", str(board.baud), "-P", port]
        arguments += ["-D", "-U", "flash:w:firmware.hex:i"]  # the bootloader erases as it goes
    elif serial_number:
        arguments = ["load", "--no-wait", f"--uid={serial_number}", "firmware.hex"]
        arguments += [f"--target={board.flasher_target}"] if board.flasher_target else []
    else:  # left to itself, pyocd would take any probe that it finds
        raise InputError(
            f"{port} has no USB serial number to pick its debug probe by. Name the board's own "
            "port, or its USB drive with --drive."
        )
    with tempfile.TemporaryDirectory(prefix="edgeevo-") as folder:
        firmware.save(Path(folder))
        run([tool.name, *arguments], folder, f"{tool.name} could not flash {port}", _PATIENCE)


def require_drive(board: Board, drive: Path) -> None:
    """Refuse any folder but a board's drive, so that no file of the user's is replaced."""
    if not board.drive_file:
        raise InputError(f"{board.name} is not flashed through a USB drive. Leave out --drive.")
    if not os.access(drive / _DRIVE_MARK, os.F_OK):
        raise InputError(
            f"{drive} is not a board's USB drive: it has no {_DRIVE_MARK}. Name the folder where "
            "the drive is mounted, such as /media/$USER/MICROBIT."
        )


def flash_through_drive(firmware: Firmware, drive: Path) -> None:
    """The drive is no real disk: it flashes what is written as it comes, so nothing is renamed."""
    require_drive(firmware.board, drive)
    path = drive / firmware.board.drive_file
    try:
        with path.open("wb") as file:
            file.write(firmware.files[path.name])
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None


def drive_complaint(drive: Path) -> str:
    """What the board has said about a file that it would not flash, if anything."""
    try:
        return (drive / "FAIL.TXT").read_text(errors="replace").strip()
    except OSError:
        return ""
