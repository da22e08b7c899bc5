"""The virtual rig's hardware: an STM32F4 with DMA and a watchdog, wired to a simulated plant.

Time is emulated. Instructions take none, and each read of the timer advances it to the next event
outside the CPU: a step of the plant, or the end of a UART transfer. So an episode is the same
however fast or busy this computer is.
"""

import enum
import math
from collections import deque
from collections.abc import Callable
from typing import ClassVar, NamedTuple, Protocol

import numpy as np

from edgeevo.core.jit.rng import seeds
from edgeevo.core.jit.simd import LANES
from edgeevo.firmware_export.firmware.rig import RigSpec
from edgeevo.hil.emulation.worker.peripherals import FirmwareError, Stm32f4
from edgeevo.hil.protocol.frames import BITS_PER_BYTE
from edgeevo.sim.backends.abi import REWARD, SUCCESS_STREAK
from edgeevo.sim.plants.compile import compile_plant
from edgeevo.sim.task import Task

POWER, LIMIT_SWITCH, WINCH = 0x60000000, 0x60000004, 0x60000008  # as in virtual_rig.c
ACTUATORS, SENSORS = 0x60001000, 0x60002000
WINCH_PERIODS = 2
HISTORY_PERIODS = 10_000

_NO_LIMIT = 1 << 62  # it is the firmware that counts an episode's steps
_MAX_JUMP = 100_000  # microseconds, so that a loop can feed its watchdog
_WATCHDOG_COUNT = 125  # microseconds, with the prescaler as reset leaves it
_BURST = 64  # bytes that arrive between two reads of the timer
_NEVER = 1 << 63


class PeriodRecord(NamedTuple):
    """The plant's inputs at the end of one period, as an oscilloscope would show them."""

    microseconds: int
    powered: bool
    command: list[float]  # before any delay
    returning: bool
    observation: list[float]  # at the period's start
    at_limit: bool


class RigPlant:
    """The plant behind the registers. It is at rest while unpowered or at its limit."""

    def __init__(self, task: Task, delay: int, seed: int) -> None:
        self.spec, self._plant, self._backend = RigSpec.of(task), compile_plant(task), task.backend
        self._delay, self._seed = delay, seed
        self.exchange_interval = self.spec.silence * 2 // 5  # microseconds
        self.powered, self.at_limit, self.starts = False, False, 0
        self.winch = 0  # the periods until the plant is back at a start
        self.history: deque[PeriodRecord] = deque(maxlen=HISTORY_PERIODS)
        self._words = np.zeros((self._plant.handle.rows, LANES), np.uint64)
        self._seen = np.zeros((self.spec.observations, LANES), np.float32)
        self._action = np.zeros((len(self.spec.safe), LANES), np.float32)
        self._seen_bits = self._seen.view(np.uint32)[:, 0]
        self.actuators = np.zeros(len(self.spec.safe), np.uint32)
        self._command = self.actuators.view(np.int32 if self.spec.discrete else np.float32)
        self._restart()

    @property
    def succeeded(self) -> bool:
        """Whether the episode so far meets the task's criterion of success."""
        return int(self._words[SUCCESS_STREAK, 0]) >= self._plant.handle.hold

    def _restart(self) -> None:
        seed, plant = seeds(self._seed, 1, self.starts)[0], self._plant
        plant.reset(self._words, self._seen, 0, seed, plant.handle.parameters)
        self._delayed = deque([list(self.spec.safe)] * self._delay)
        self.at_limit, self.sensors = False, self._seen_bits.tolist()

    def step(self, now: int) -> None:
        """Record the period that ends at `now` microseconds, and advance the plant."""
        command, seen = self._command.tolist(), self._seen[:, 0].tolist()
        self.history.append(
            PeriodRecord(now, self.powered, command, self.winch > 0, seen, self.at_limit)
        )
        if self.winch:
            self.winch -= 1
            if not self.winch:
                self._restart()
                self.starts += 1
        elif self.powered and not self.at_limit:
            self._delayed.append(command)
            self._action[:, 0] = self._delayed.popleft()
            before = self._words[:, 0].copy()
            ended = self._plant.step(self._words, self._seen, self._action, 1, _NO_LIMIT)
            if math.isnan(self._words.view(np.float64)[REWARD, 0]):  # a traced plant never raises
                self._backend.replay_step(before, self._action[:, 0])
            self.at_limit, self.sensors = bool(ended), self._seen_bits.tolist()


class Memory(Protocol):
    """The emulator's memory, as DMA accesses it."""

    def mem_read(self, address: int, size: int) -> bytearray: ...

    def mem_write(self, address: int, data: bytes) -> None: ...


class ResetCause(enum.IntEnum):
    """A cause of reset, as the flags that it sets in RCC_CSR. Each sets the pin's flag too."""

    POWER_UP = 0x0E000000
    BROWN_OUT = 0x06000000
    PIN = 0x04000000
    WATCHDOG = 0x24000000


class ResetError(Exception):
    """Ends the run of a CPU that is reset."""

    def __init__(self, cause: ResetCause) -> None:
        self.cause = cause


class RigChip(Stm32f4):
    """The rig's STM32F4. It calls `exchange` at regular intervals of emulated time."""

    CR3, HIFCR, CSR, VTOR = 0x40004414, 0x4002600C, 0x40023874, 0xE000ED08
    IWDG_KR, IWDG_RLR, IWDG_SR = 0x40003000, 0x40003008, 0x4000300C
    RX_CR, RX_NDTR, RX_PAR, RX_M0AR = range(0x40026088, 0x40026098, 4)
    TX_CR, TX_NDTR, TX_PAR, TX_M0AR = range(0x400260A0, 0x400260B0, 4)
    DMA = HIFCR, RX_CR, RX_NDTR, RX_PAR, RX_M0AR, TX_CR, TX_NDTR, TX_PAR, TX_M0AR
    RESET_VALUES: ClassVar = {
        **Stm32f4.RESET_VALUES,
        **dict.fromkeys((CR3, CSR, VTOR, IWDG_KR, IWDG_SR, *DMA, POWER, ACTUATORS, SENSORS), 0),
        IWDG_RLR: 0xFFF,
    }
    CLOCKS: ClassVar = {
        **Stm32f4.CLOCKS,
        CR3: Stm32f4.CLOCKS[Stm32f4.CR1],
        **dict.fromkeys(DMA, ("DMA1", Stm32f4.AHB1ENR, 1 << 21)),
    }
    RECEIVING, SENDING, SENT_FLAGS = 0x08000501, 0x08000441, 0x00300000
    WATCHDOG_START, WATCHDOG_UNLOCK, WATCHDOG_FEED = 0xCCCC, 0x5555, 0xAAAA
    RMVF = 1 << 24

    def __init__(
        self,
        baud: int,
        exchange: Callable[[bytes], bytes],
        rig: RigPlant,
        memory: Memory,
        reset_flags: int,
    ) -> None:
        super().__init__(baud, exchange)
        self.registers[self.CSR] = reset_flags
        self.now, self._rig, self._memory = 0, rig, memory
        self._byte_time, self._interval = 1e6 * BITS_PER_BYTE / baud, rig.exchange_interval
        self._step_at, self._exchange_at = rig.spec.period, self._interval
        self._sent_at = self._watchdog_at = _NEVER
        self._arrived, self._flags, self._timer_checked = b"", 0, False
        self._ring_bytes = 0
        rig.powered = False  # a reset lets go of every pin

    def read(self, address: int) -> int:
        """Return a register's value, or a sensor's."""
        # The commonest come first, since this is where the virtual rig spends its time.
        if SENSORS <= address < SENSORS + 4 * len(self._rig.sensors):
            return self._rig.sensors[address - SENSORS >> 2]  # type: ignore[no-any-return]
        if address == self.TIM2_CNT and self._timer_checked:
            return self.microseconds()
        if address in (self.RX_NDTR, self.TX_CR):
            return self.registers[address]
        if address == LIMIT_SWITCH:
            return self._rig.at_limit
        if address == WINCH:
            return self._rig.winch > 0
        if address in (self.SR, self.DR):
            raise FirmwareError("it used the UART directly, which would hold up the loop")
        self._timer_checked |= address == self.TIM2_CNT
        return super().read(address)

    def write(self, address: int, value: int) -> None:
        """Set a register, or an actuator."""
        rig = self._rig
        if address == self.IWDG_KR:
            running = self._watchdog_at != _NEVER
            if value == self.WATCHDOG_START or (value == self.WATCHDOG_FEED and running):
                self._watchdog_at = self.now + _WATCHDOG_COUNT * (self.registers[self.IWDG_RLR] + 1)
            self.registers[address] = value
        elif address == self.IWDG_RLR and self.registers[self.IWDG_KR] != self.WATCHDOG_UNLOCK:
            raise FirmwareError("it set the watchdog's time without unlocking it")
        elif address == self.CSR:
            if value & self.RMVF:
                self.registers[address] = 0
        elif ACTUATORS <= address < ACTUATORS + 4 * len(rig.actuators):
            rig.actuators[address - ACTUATORS >> 2] = value & 0xFFFFFFFF
        elif address == self.HIFCR:
            self._flags &= ~value
        elif address == self.TX_NDTR:
            if self._sent_at != _NEVER:
                raise FirmwareError("it changed a DMA stream in the middle of a transfer")
            self.registers[address] = value
        elif address == self.TX_CR and value & 1:
            self._start_sending(value)
        elif address == POWER:
            rig.powered = bool(value)
        elif address == WINCH:
            rig.winch = WINCH_PERIODS
        else:
            super().write(address, value)
            if address == self.RX_NDTR:
                self._ring_bytes = value

    def _uart_requirements(self) -> dict[str, bool]:
        registers = self.registers
        return super()._uart_requirements() | {
            "DMAR and DMAT in CR3": registers[self.CR3] == 0xC0,
            "both streams aimed at DR": registers[self.RX_PAR] == registers[self.TX_PAR] == self.DR,
            "stream 5 circling on channel 4": registers[self.RX_CR] == self.RECEIVING,
        }

    def _start_sending(self, control: int) -> None:
        if not self._uart_checked:
            self._check_uart()
        if control != self.SENDING or self._flags or self._sent_at != _NEVER:
            raise FirmwareError("it started DMA stream 6 while busy, flagged or wrongly set up")
        self.registers[self.TX_CR] = control
        self._sent_at = self.now + int(self.registers[self.TX_NDTR] * self._byte_time) + 1

    def microseconds(self) -> int:
        """Advance emulated time to the next event, handle it, and return the time."""
        if self.now >= self._exchange_at and not self._arrived:
            self._arrived = self._exchange(bytes(self._sent))
            self._sent.clear()
            self._exchange_at = self.now + self._interval
        then = min(self._step_at, self._sent_at, self.now + _MAX_JUMP)
        if self._arrived:
            then = min(then, self.now + int(min(len(self._arrived), _BURST) * self._byte_time) + 1)
            self._deliver(max(1, int((then - self.now) / self._byte_time)))
            self._exchange_at = then + self._interval
        self.now = then
        if then == self._sent_at:
            self._finish_sending()
        if then == self._step_at:
            self._rig.step(then)
            self._step_at += self._rig.spec.period
        if then > self._watchdog_at:
            raise ResetError(ResetCause.WATCHDOG)
        return then & 0xFFFFFFFF

    def _deliver(self, count: int) -> None:
        self._check_uart()
        registers = self.registers
        piece, self._arrived = self._arrived[:count], self._arrived[count:]
        while piece:
            left = registers[self.RX_NDTR]
            part, piece = piece[:left], piece[left:]
            self._memory.mem_write(registers[self.RX_M0AR] + self._ring_bytes - left, part)
            registers[self.RX_NDTR] = left - len(part) or self._ring_bytes

    def _finish_sending(self) -> None:
        """End a DMA transfer. Memory is read only now, so a reused buffer sends garbage."""
        registers = self.registers
        self._sent += self._memory.mem_read(registers[self.TX_M0AR], registers[self.TX_NDTR])
        registers[self.TX_CR] &= ~1
        registers[self.TX_NDTR], self._flags, self._sent_at = 0, self.SENT_FLAGS, _NEVER
