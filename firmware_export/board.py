"""Boards as data: one TOML file each, in `boards/`."""

from pathlib import Path

import msgspec

from edgeevo.core.errors import InputError, suggest

_FOLDER = Path(__file__).parent / "boards"


class Memory(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    start: int
    size: int  # in bytes


class Board(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What it takes to build firmware for a board, and to talk to it."""

    name: str  # that of its file
    title: str
    cpu: str  # a key of `toolchain.CPUS`
    chip: str  # names its port, `ports/<chip>.c`, and its model in the emulator
    flash: Memory
    ram: Memory
    baud: int
    buffer_bytes: int  # the largest payload of a frame
    slots: int  # episodes under way at once
    flash_file: str  # the firmware file that the board's USB drive takes
    tested: str


def board_names() -> list[str]:
    return sorted(file.stem for file in _FOLDER.glob("*.toml"))


def load_board(name: str) -> Board:
    if name not in board_names():
        raise InputError(f"Unknown board {name!r}. {suggest(name, board_names())}")
    fields = msgspec.toml.decode((_FOLDER / f"{name}.toml").read_bytes())
    return msgspec.convert({"name": name, **fields}, Board)
