"""Cross compilers: C sources in, an ELF file out."""

import importlib.util
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from edgeevo.core.errors import InputError

Toolchain = Literal["zig", "gcc"]

INSTALL_EMULATOR = 'Install the emulator extra: in a clone of edgeevo, pip install ".[emulator]"'


class Cpu(NamedTuple):
    family: str  # names its start-up code and linker script in `ports/`
    zig: str  # the flags that select it
    gcc: str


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
}

# No flag here touches floating point: exported C has to keep the host's bits under a compiler's
# defaults, since users build it with flags of their own. Without -g, zig strips the symbols.
_FLAGS = "-Os -g -ffreestanding -ffunction-sections -fdata-sections -Wl,--gc-sections"


def compile_elf(
    sources: Mapping[str, str], defines: Mapping[str, object], cpu: Cpu, toolchain: Toolchain
) -> bytes:
    """Build `sources`, which are file names and their text: C, headers and one linker script."""
    command = [*_compiler(cpu, toolchain), *_FLAGS.split(), "-o", "firmware.elf"]
    command += [f"-D{name}={value}" for name, value in defines.items()]
    command += [name for name in sources if name.endswith(".c")]
    command += ["-T", f"{cpu.family}.ld"]
    with tempfile.TemporaryDirectory(prefix="edgeevo-") as folder:
        for name, text in sources.items():
            Path(folder, name).write_text(text, encoding="utf-8")
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise InputError(f"{toolchain} could not build the firmware:\n{done.stderr.strip()}")
        return Path(folder, "firmware.elf").read_bytes()


def _compiler(cpu: Cpu, toolchain: Toolchain) -> list[str]:
    if toolchain == "gcc":
        if not shutil.which("arm-none-eabi-gcc"):
            raise InputError(
                "arm-none-eabi-gcc is not on the PATH. Install it with newlib (on Debian: "
                "gcc-arm-none-eabi and libnewlib-arm-none-eabi), or use the zig toolchain."
            )
        return ["arm-none-eabi-gcc", *cpu.gcc.split(), "-nostartfiles"]
    if not importlib.util.find_spec("ziglang"):
        raise InputError(f"Building firmware needs ziglang. {INSTALL_EMULATOR}")
    # zig adds run-time checks unless told not to, and overrides the linker script's entry point.
    bare_metal = ["-fno-sanitize=all", "-fno-stack-protector", "-Wl,-e,reset"]
    return [sys.executable, "-m", "ziglang", "cc", *cpu.zig.split(), *bare_metal]
