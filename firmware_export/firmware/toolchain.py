"""Cross-compiles C into an ELF file. Arduino cores use their own compilers: see `arduino.py`."""

import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from edgeevo.core.errors import InputError
from edgeevo.firmware_export.firmware.external_tools import (
    INSTALL_EMULATOR,
    Tool,
    apt_hint,
    attempt,
    build_folder,
    run,
)

Toolchain = Literal["zig", "gcc"]

COMPILERS: dict[Toolchain, Tool] = {
    "zig": Tool("ziglang", INSTALL_EMULATOR, "module"),
    "gcc": Tool(
        "arm-none-eabi-gcc",
        apt_hint(
            "gcc-arm-none-eabi libnewlib-arm-none-eabi",
            elsewhere="Install the Arm GNU Toolchain, or leave out --toolchain gcc.",
        ),
    ),
}


class Cpu(NamedTuple):
    """The compiler flags that select a CPU."""

    family: Literal["cortex_m", "linux"]
    zig: str  # the flags that select it
    gcc: str = ""
    zig_with_libc: str = ""  # for a user's sources that include a C library's headers
    has_fpu: bool = True


CPUS = {
    "cortex-m0": Cpu(
        "cortex_m",
        zig="-target thumb-freestanding-eabi -mcpu=cortex_m0",
        gcc="-mthumb -mcpu=cortex-m0",
        has_fpu=False,
    ),
    "cortex-m4f": Cpu(
        "cortex_m",
        zig="-target thumb-freestanding-eabihf -mcpu=cortex_m4+vfp4d16sp",
        gcc="-mthumb -mcpu=cortex-m4 -mfloat-abi=hard -mfpu=fpv4-sp-d16",
        # zig has no C library for bare metal, but musl's functions of maths and strings call no
        # system, and the linker drops the rest.
        zig_with_libc="-target thumb-linux-musleabihf -mcpu=cortex_m4+vfp4d16sp -static",
    ),
    # No C library: the port makes its six system calls itself, which spares the first build the
    # half minute that zig takes to compile musl.
    "aarch64": Cpu("linux", zig="-target aarch64-freestanding-none"),
    "armv6": Cpu("linux", zig="-target arm-freestanding-eabihf -mcpu=arm1176jzf_s"),
}

# No flag here touches floating point: exported C must match the host exactly under a compiler's
# defaults, since users build it with flags of their own. Without -g, zig strips the symbols.
_FLAGS = "-Os -g -ffreestanding -ffunction-sections -fdata-sections -Wl,--gc-sections"
_LIBC_HEADER = re.compile(r'^\s*#\s*include\s*[<"]((?:math|stdlib|string)\.h)[>"]', re.MULTILINE)


def compile_elf(sources: Mapping[str, str], cpu: Cpu, toolchain: Toolchain) -> bytes:
    """Compile and link `sources`, the text of C files, headers and any linker script by name."""
    included = {header for text in sources.values() for header in _LIBC_HEADER.findall(text)}
    needs_libc = bool(included - sources.keys())
    command = [*_compiler(cpu, toolchain, needs_libc), *_FLAGS.split(), "-o", "firmware.elf"]
    command += [name for name in sources if name.endswith(".c")]
    command += ["-lm"] if needs_libc else []
    if cpu.family == "cortex_m":
        command += ["-T", "cortex_m.ld", "-Wl,-e,reset"]  # zig overrides the script's entry point
    with build_folder() as folder:
        write_sources(sources, folder)
        # Left to itself, zig keeps the objects of every build for ever, and never uses them again.
        cache = str(folder / "cache")
        # zig takes 5 s to compile its runtime library, which most firmware for an FPU never calls.
        may_do_without = toolchain == "zig" and cpu.has_fpu and not needs_libc
        bare = [*command, "-nostdlib"]
        if not may_do_without or attempt(bare, folder, ZIG_LOCAL_CACHE_DIR=cache).returncode:
            failure = f"{toolchain} could not build the firmware"
            run(command, folder, failure, ZIG_LOCAL_CACHE_DIR=cache)
        return (folder / "firmware.elf").read_bytes()


def write_sources(sources: Mapping[str, str], folder: Path) -> None:
    """Write the files into `folder`, making subfolders as needed."""
    for name, text in sources.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")


def _compiler(cpu: Cpu, toolchain: Toolchain, needs_libc: bool) -> list[str]:
    if toolchain == "zig":
        unchecked = ["-fno-sanitize=all", "-fno-stack-protector"]  # zig adds both unless told
        target = cpu.zig_with_libc if needs_libc and cpu.zig_with_libc else cpu.zig
        return [sys.executable, "-m", "ziglang", "cc", *target.split(), *unchecked]
    if not cpu.gcc:
        raise InputError("arm-none-eabi-gcc builds no Linux programs. Use the zig toolchain.")
    return ["arm-none-eabi-gcc", *cpu.gcc.split(), "-nostartfiles"]
