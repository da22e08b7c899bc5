"""Firmware: a policy, the agent and a chip's port, linked for one board."""

import io
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import cast

from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from edgeevo.core.errors import InputError
from edgeevo.core.files import write_whole
from edgeevo.core.policy import Policy
from edgeevo.firmware_export.board import Board
from edgeevo.firmware_export.c_export import c_files
from edgeevo.firmware_export.toolchain import CPUS, Toolchain, compile_elf

_AGENT = Path(__file__).parent / "agent"
_PORTS = Path(__file__).parent / "ports"
_AGENT_STACK_BYTES = 512


@dataclass(frozen=True)
class Firmware:
    """A linked program. Its sizes are those of the whole: policy, agent and start-up code."""

    board: Board
    elf: bytes = field(repr=False)

    @cached_property
    def image(self) -> bytes:
        """What the flash holds, from its first address."""
        image = bytearray()
        for segment in self._parsed.iter_segments("PT_LOAD"):
            if segment["p_filesz"]:
                image = image.ljust(segment["p_paddr"] - self.board.flash.start, b"\xff")
                image += segment.data()
        return bytes(image)

    @property
    def flash_bytes(self) -> int:
        return len(self.image)

    @property
    def ram_bytes(self) -> int:
        """Variables and buffers, without the stack."""
        return self.address_of("bss_end") - self.board.ram.start

    def address_of(self, symbol: str) -> int:
        table = cast(SymbolTableSection, self._parsed.get_section_by_name(".symtab"))
        (found,) = table.get_symbol_by_name(symbol) or []
        return int(found["st_value"])

    def save(self, folder: Path) -> tuple[Path, ...]:
        """Write firmware.elf for debuggers, and firmware.bin and firmware.hex for flashing."""
        files = {
            folder / "firmware.elf": self.elf,
            folder / "firmware.bin": self.image,
            folder / "firmware.hex": intel_hex(self.image, self.board.flash.start),
        }
        for path, content in files.items():
            write_whole(path, content)
        return tuple(files)

    @cached_property
    def _parsed(self) -> ELFFile:
        return ELFFile(io.BytesIO(self.elf))


def build_firmware(policy: Policy, board: Board, toolchain: Toolchain = "zig") -> Firmware:
    """Firmware that answers the host with `policy`. One that does not fit is refused."""
    # Every slot holds a state, so a policy with a long memory gets fewer of them.
    affordable = board.ram.size // 4 // max(1, 4 * policy.state_size)
    slots = max(1, min(board.slots, affordable))
    firmware = link_firmware(firmware_sources(policy, board), board, toolchain, slots)
    needs = (
        ("flash", firmware.flash_bytes, board.flash.size),
        ("RAM, stack included", firmware.ram_bytes + _stack_allowance(policy), board.ram.size),
    )
    for memory, needed, available in needs:
        if needed > available:
            raise InputError(
                f"The firmware needs {needed:,} bytes of {memory}; {board.name} has {available:,}. "
                f"Train a smaller network than this one of {policy.network.links:,} links, or "
                "choose a larger board."
            )
    return firmware


def firmware_sources(policy: Policy, board: Board) -> dict[str, str]:
    """Every file of the firmware, by name."""
    family = CPUS[board.cpu].family
    files = [*sorted(_AGENT.glob("*.[ch]")), _PORTS / f"{board.chip}.c", _PORTS / f"{family}.c"]
    memories = (
        f"FLASH_START = {board.flash.start:#x};\n"
        f"RAM_START = {board.ram.start:#x};\n"
        f"RAM_BYTES = {board.ram.size};\n"
    )
    return {
        **c_files(policy),
        **{file.name: file.read_text(encoding="utf-8") for file in files},
        f"{family}.ld": memories + (_PORTS / f"{family}.ld").read_text(encoding="utf-8"),
    }


def link_firmware(
    sources: Mapping[str, str], board: Board, toolchain: Toolchain = "zig", slots: int | None = None
) -> Firmware:
    """Build what `firmware_sources` gave, or an edited copy of it."""
    defines = {
        "EE_BOARD": f'"{board.name}"',
        "EE_BAUD": board.baud,
        "EE_BUFFER_BYTES": board.buffer_bytes,
        "EE_SLOTS": slots or board.slots,
    }
    return Firmware(board, compile_elf(sources, defines, CPUS[board.cpu], toolchain))


def _stack_allowance(policy: Policy) -> int:
    """Room for every value of a step to be spilled, twice over."""
    wiring = policy.wiring
    values = len(wiring.observations) + len(wiring.features) + policy.network.size
    return _AGENT_STACK_BYTES + 8 * values


def intel_hex(image: bytes, start: int) -> bytes:
    """`image` as an Intel HEX file. `start` is its address, a multiple of 16."""
    data, end_of_file, upper_address = 0, 1, 4

    def record(kind: int, address: int, content: bytes) -> str:
        fields = bytes([len(content), *address.to_bytes(2, "big"), kind, *content])
        return f":{fields.hex().upper()}{-sum(fields) & 0xFF:02X}\n"

    lines = []
    for offset in range(0, len(image), 16):
        upper, lower = divmod(start + offset, 1 << 16)
        if offset == 0 or lower == 0:
            lines.append(record(upper_address, 0, upper.to_bytes(2, "big")))
        lines.append(record(data, lower, image[offset : offset + 16]))
    lines.append(record(end_of_file, 0, b""))
    return "".join(lines).encode()
