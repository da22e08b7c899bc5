"""Cross compilers: C sources in, an ELF file out. Arduino cores have theirs in `arduino.py`."""

import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from edgeevo.core.errors import InputError
from edgeevo.firmware_export.tools import INSTALL_EMULATOR, Tool, apt, run

Toolchain = Literal["zig", "gcc"]

COMPILERS: dict[Toolchain, Tool] = {
    "zig": Tool("ziglang", INSTALL_EMULATOR, "module"),
    "gcc": Tool("arm-none-eabi-gcc", apt("gcc-arm-none-eabi libnewlib-arm-none-eabi")),
}


class Cpu(NamedTuple):
    family: Literal["cortex_m", "linux"]
    zig: str  # the flags that select it
    gcc: str = ""


CPUS = {
    "cortex-m0": Cpu(
        "cortex_m",
        zig="-target thumb-freestanding-eabi -mcpu=cortex_m0",
        gcc="-mthumb -mcpu=cortex-m0",
    ),
    "cortex-m4f": Cpu(
        "cortex_m",
        zig="-target thumb-freestanding-eabihf -mcpu=cortex_m4+vfp4d16sp",
        gcc="-mthumb -mcpu=cortex-m4 -mfloat-abi=hard -mfpu=fpv4-sp-d16",
    ),
    # No C library: the port makes its six system calls itself, which spares the first build the
    # half minute that zig takes to compile musl.
    "aarch64": Cpu("linux", zig="-target aarch64-freestanding-none"),
    "armv6": Cpu("linux", zig="-target arm-freestanding-eabihf -mcpu=arm1176jzf_s"),
}

# No flag here touches floating point: exported C has to keep the host's bits under a compiler's
# defaults, since users build it with flags of their own. Without -g, zig strips the symbols.
_FLAGS = "-Os -g -ffreestanding -ffunction-sections -fdata-sections -Wl,--gc-sections"


def compile_elf(sources: Mapping[str, str], cpu: Cpu, toolchain: Toolchain) -> bytes:
    """Build `sources`, which are file names and their text: C, headers and any linker script."""
    command = [*_compiler(cpu, toolchain), *_FLAGS.split(), "-o", "firmware.elf"]
    command += [name for name in sources if name.endswith(".c")]
    if cpu.family == "cortex_m":
        command += ["-T", "cortex_m.ld", "-Wl,-e,reset"]  # zig overrides the script's entry point
    with tempfile.TemporaryDirectory(prefix="edgeevo-") as folder:
        write_sources(sources, Path(folder))
        # Left to itself, zig keeps the objects of every build for ever, and never uses them again.
        cache = str(Path(folder, "cache"))
        run(command, folder, f"{toolchain} could not build the firmware", ZIG_LOCAL_CACHE_DIR=cache)
        return Path(folder, "firmware.elf").read_bytes()


def write_sources(sources: Mapping[str, str], folder: Path) -> None:
    for name, text in sources.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")


def _compiler(cpu: Cpu, toolchain: Toolchain) -> list[str]:
    if toolchain == "zig":
        unchecked = ["-fno-sanitize=all", "-fno-stack-protector"]  # zig adds both unless told
        return [sys.executable, "-m", "ziglang", "cc", *cpu.zig.split(), *unchecked]
    if not cpu.gcc:
        raise InputError("arm-none-eabi-gcc builds no Linux programs. Use the zig toolchain.")
    return ["arm-none-eabi-gcc", *cpu.gcc.split(), "-nostartfiles"]
