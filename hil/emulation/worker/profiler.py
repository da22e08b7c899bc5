"""Counts the instructions and the stack that a step takes on an Arm CPU, using unicorn."""

import functools
import struct
from collections.abc import Iterator
from typing import NamedTuple

from unicorn import arm64_const as arm64
from unicorn import arm_const as arm
from unicorn import unicorn_const as uc
from unicorn.unicorn_py3.unicorn import Uc

from edgeevo.hil.emulation.messages import Measure, StepCost

PAGE = 0x1000
_AREA_BYTES = 0x100_0000  # for each of the state, the observations and the action
_SCRATCH = 0x7000_0000
_STACK_BYTES = 0x4_0000
_PAINT = b"\xa5"


class Core(NamedTuple):
    """unicorn's constants for one Arm core."""

    architecture: int
    mode: int
    model: int
    first_argument: int = arm.UC_ARM_REG_R0  # registers
    stack: int = arm.UC_ARM_REG_SP
    link: int = arm.UC_ARM_REG_LR

    def engine(self) -> Uc:
        """Return a new emulator of this core."""
        engine = Uc(self.architecture, self.mode)
        engine.ctl_set_cpu_model(self.model)
        return engine


# Not UC_MODE_MCLASS, which makes every model a Cortex-M33.
CORES = {
    "cortex-m0": Core(uc.UC_ARCH_ARM, uc.UC_MODE_THUMB, arm.UC_CPU_ARM_CORTEX_M0),
    "cortex-m4f": Core(uc.UC_ARCH_ARM, uc.UC_MODE_THUMB, arm.UC_CPU_ARM_CORTEX_M4),
    "armv6": Core(uc.UC_ARCH_ARM, uc.UC_MODE_ARM, arm.UC_CPU_ARM_1176),
    "aarch64": Core(
        uc.UC_ARCH_ARM64,
        uc.UC_MODE_ARM,
        arm64.UC_CPU_ARM64_A72,
        arm64.UC_ARM64_REG_X0,
        arm64.UC_ARM64_REG_SP,
        arm64.UC_ARM64_REG_LR,
    ),
}


def thumb_instructions(engine: Uc, address: int, size: int) -> list[int]:
    """Return the instructions in a block. A 32-bit one has its first halfword on top."""
    halves = iter(struct.unpack(f"<{size // 2}H", engine.mem_read(address, size)))
    return [half << 16 | next(halves) if half >= 0xE800 else half for half in halves]


def measure(request: Measure) -> Iterator[StepCost]:
    """Yield the cost of each call of `policy_step`, from its first instruction to its return."""
    core = CORES[request.cpu]
    engine, thumb = core.engine(), core.mode == uc.UC_MODE_THUMB
    if request.cpu == "armv6":  # Linux would have turned the FPU on
        engine.reg_write(arm.UC_ARM_REG_C1_C0_2, 0xF << 20)
        engine.reg_write(arm.UC_ARM_REG_FPEXC, 1 << 30)
    low = min(address for address, _ in request.segments) & -PAGE
    high = max(address + len(content) for address, content in request.segments)
    engine.mem_map(low, high - low + PAGE & -PAGE)
    for address, content in request.segments:
        engine.mem_write(address, content)
    state, observation, action, floor = (_SCRATCH + part * _AREA_BYTES for part in range(4))
    top = return_address = floor + _STACK_BYTES
    engine.mem_map(state, return_address + PAGE - state)

    below_top = _PAINT * (_STACK_BYTES - PAGE)
    blocks: list[tuple[int, int]] = []
    engine.hook_add(
        uc.UC_HOOK_BLOCK, lambda _, at, size, __: blocks.append((at, size)), begin=low, end=high
    )

    @functools.cache
    def length(block: tuple[int, int]) -> int:
        return len(thumb_instructions(engine, *block)) if thumb else block[1] // 4

    def call(function: int, *arguments: int) -> StepCost:
        for index, argument in enumerate(arguments):
            engine.reg_write(core.first_argument + index, argument)
        engine.reg_write(core.stack, top)
        engine.reg_write(core.link, return_address | thumb)
        engine.mem_write(floor, _PAINT * _STACK_BYTES)
        blocks.clear()
        engine.emu_start(function, return_address)
        stack = engine.mem_read(floor, _STACK_BYTES)
        # A comparison is far quicker than `lstrip`, and nearly every step stays in the top page.
        used = len((stack[-PAGE:] if stack.startswith(below_top) else stack).lstrip(_PAINT))
        return StepCost(sum(map(length, blocks)), stack_bytes=used + -used % 4)

    call(request.policy_reset, state)
    for seen in request.observations:
        engine.mem_write(observation, seen)
        yield call(request.policy_step, state, observation, action)
