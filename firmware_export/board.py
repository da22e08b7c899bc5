"""Boards as data: one TOML file each, in `boards/` or anywhere that the user keeps one."""

import re
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from edgeevo.core.errors import InputError, suggest
from edgeevo.core.files import read_text
from edgeevo.firmware_export.toolchain import CPUS

_FOLDER = Path(__file__).parent / "boards"
_FQBN = r"^\w[\w.-]*:[\w.-]+:[\w.-]+(:[\w.,=-]+)?\Z"  # vendor:architecture:board[:options]
_NAME_BYTES = 15  # what the handshake holds

Address = Annotated[int, Meta(ge=0, lt=1 << 32)]


class Memory(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    start: Address = 0
    size: Address = 0  # in bytes; 0 where the limit is not edgeevo's to check


class Board(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What it takes to build firmware for a board, to flash it, and to talk to it.

    docs/boards.md describes the fields for those who write a board file.
    """

    name: str  # that of its file
    title: str = ""
    tested: str = "not tested"

    # Either `cpu` and `port_file`, or the `fqbn` of an Arduino core, which brings its own of both.
    cpu: str = ""  # a key of `toolchain.CPUS`
    port_file: str = ""  # defines the functions of ee_port.h
    fqbn: Annotated[str, Meta(pattern=f"^\\Z|{_FQBN}")] = ""
    flash: Memory = Memory()
    ram: Memory = Memory()
    clock_hz: Annotated[int, Meta(ge=0)] = 0
    chip: Literal["", "stm32f4", "nrf51", "atmega328p", "linux"] = ""  # its model in an emulator

    baud: Annotated[int, Meta(ge=50, le=100_000_000)] = 115_200
    dtr: bool = True  # asserted while the port is open
    rts: bool = True
    # A payload of 53 makes a frame of 63, which is all that an Arduino's ring of 64 can hold.
    buffer_bytes: Annotated[int, Meta(ge=16, lt=1 << 16)] = 53
    slots: Annotated[int, Meta(ge=1, le=128)] = 8  # episodes under way at once
    upload_bytes: Annotated[int, Meta(ge=0, le=1 << 24, multiple_of=4)] = 0  # 0: by its RAM
    timer: bool = False  # its port has ee_port_microseconds, as every Arduino core does

    flasher: Literal["", "avrdude", "pyocd"] = ""
    flasher_target: Annotated[str, Meta(pattern=r"^(\w[\w.-]*)?\Z")] = ""  # its name for the chip
    drive_file: Literal["", "firmware.bin", "firmware.hex"] = ""  # what its USB drive takes
    usb: tuple[str, ...] = ()  # "vendor:product" in hexadecimal, of its serial port

    @property
    def runs_linux(self) -> bool:
        return self.cpu in CPUS and CPUS[self.cpu].family == "linux"


def board_names() -> list[str]:
    return sorted(file.stem for file in _FOLDER.glob("*.toml"))


def boards_with_usb(usb: str) -> list[str]:
    """The built-in boards whose port has this "vendor:product"."""
    return [name for name in board_names() if usb in load_board(name).usb]


def load_board(name: str) -> Board:
    """A built-in board, a `.toml` file, or an Arduino core's name such as esp32:esp32:esp32."""
    if name.endswith(".toml"):
        return _read_board(Path(name))
    if re.match(_FQBN, name, re.ASCII):
        return Board(_plain(name.split(":")[2]), title=name, fqbn=name)
    if name not in board_names():
        raise InputError(
            f"Unknown board {name!r}. {suggest(name, board_names())} A board can also be a .toml "
            "file, or a full Arduino name such as esp32:esp32:esp32."
        )
    return _read_board(_FOLDER / f"{name}.toml")


def _read_board(path: Path) -> Board:
    try:
        fields = msgspec.toml.decode(read_text(path, "board file", 1 << 20))
        known = Board.__struct_fields__[1:]
        if unknown := [field for field in fields if field not in known]:
            raise InputError(f"{path} has no use for {unknown[0]!r}. {suggest(unknown[0], known)}")
        board = msgspec.convert({"name": _plain(path.stem), **fields}, Board)
    except msgspec.MsgspecError as error:
        raise InputError(f"{path} is not a valid board file: {error}.") from None
    if board.flasher == "avrdude" and not board.flasher_target:
        raise InputError(f'{path} needs avrdude\'s name for the chip: flasher_target = "m328p".')
    if board.fqbn:
        return board
    if not (board.cpu and board.port_file):
        raise InputError(f"{path} needs either an fqbn, or a cpu and a port_file.")
    if board.cpu not in CPUS:
        raise InputError(f"{path} has the unknown cpu {board.cpu!r}. {suggest(board.cpu, CPUS)}")
    if not (board.runs_linux or (board.flash.size and board.ram.size)):
        raise InputError(f"{path} needs both flash and ram, as {{ start = ..., size = ... }}.")
    return msgspec.structs.replace(board, port_file=str(path.parent.resolve() / board.port_file))


def _plain(name: str) -> str:
    """The name goes into a C string."""
    return re.sub(r"[^\w.-]", "_", name, flags=re.ASCII)[:_NAME_BYTES]
