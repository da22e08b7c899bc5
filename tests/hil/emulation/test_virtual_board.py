import importlib.util
import os
import signal
import subprocess
import sys

import pytest

from edgeevo.core.errors import CheckError, InputError
from edgeevo.core.policy_file import save_policy
from edgeevo.firmware_export.firmware.link import firmware_sources, link_firmware
from edgeevo.hil.emulation.messages import StepCost
from edgeevo.hil.emulation.virtual_board import boot
from edgeevo.hil.loop.board_evaluator import connect

UNALIGNED_STORE = "int *volatile odd = (int *)0x20003001; *odd = 1; ee_port_open();"
START_CRYSTAL = "CLOCK_TASKS_HFCLKSTART = 1;\n    while (!CLOCK_EVENTS_HFCLKSTARTED) {"

# What silicon would not forgive: the board, the file, a text and its replacement, the complaint.
SLIPS = [
    ("stm32f4", "cortex_m.c", "CPACR |= CPACR_FPU_FULL_ACCESS;", "", "FPU before enabling"),
    ("stm32f4", "port.c", "RCC_AHB1ENR |= GPIOAEN;", "", "GPIOA before enabling its clock"),
    ("stm32f4", "port.c", "|= USART2EN", "|= 1", "USART2 before enabling its clock"),
    ("stm32f4", "port.c", "give_to_usart(RX_PIN);", "", "alternate mode or PA2 and PA3 on AF7"),
    ("stm32f4", "port.c", "16000000u", "84000000u", "without 115200 baud"),
    ("stm32f4", "port.c", "!ee_port_ready()", "0", "without waiting for TXE"),
    ("stm32f4", "port.c", "0x40023840u", "0x40023844u", "0x40023844, which is not modelled"),
    ("stm32f4", "port.c", "TIM2_EGR = EGR_UG;", "", "timer without 1 MHz"),
    ("microbit", "port.c", "TIMER0_BITMODE = BITMODE_32;", "", "timer without 32 bits"),
    ("microbit", "port.c", "UART_BAUDRATE = BAUDRATE;", "", "without 115200 baud"),
    ("microbit", "port.c", "GPIO_PIN_CNF(RX_PIN) = PIN_INPUT;", "", "P0.25 as a connected input"),
    ("microbit", "port.c", "UART_ENABLE = UART_ENABLED;", "", "before enabling it"),
    ("microbit", "port.c", "UART_EVENTS_TXDRDY = 0;", "", "without waiting for TXDRDY"),
    ("microbit", "main.c", "ee_port_open();", "*(volatile int *)0x20004000 = 1;", "CPU faulted"),
    ("microbit", "main.c", "ee_port_open();", UNALIGNED_STORE, "CPU faulted"),
    ("microbit", "port.c", START_CRYSTAL, "{", "without the crystal running"),
]


@pytest.mark.parametrize(("board", "file", "old", "new", "complaint"), SLIPS)
def test_a_misused_peripheral_stops_the_board(
    policy, edited_firmware, capfd, board, file, old, new, complaint
):
    firmware = edited_firmware(policy, board, file, old, new)
    with (
        pytest.raises(CheckError, match=f"The virtual {board} stopped: .*{complaint}"),
        boot(firmware) as virtual,
        connect(virtual.port) as device,
    ):
        device.agent.step_with_state([0], True, [[1, 2, 3, 4]], timed=True)
    assert capfd.readouterr().err == ""


# 6 instructions, and 5 in each of as many turns as the bits of the first observation say.
KNOWN_STEP = r"""
void policy_reset(void) {}
__attribute__((naked)) void policy_step(void) {
    __asm__(".syntax unified\n push {lr}\n ldr r0, [r1]\n dsb\n"
            "1: bl 2f\n subs r0, #1\n bne 1b\n"
            "movs r0, #0\n nop\n pop {pc}\n"
            "2: nop\n bx lr\n");
}
"""


def test_instructions_are_counted_exactly(policy, any_board):
    sources = {**firmware_sources(policy, any_board), "policy.c": KNOWN_STEP}
    smallest = 2.0**-149  # the float32 whose bits are 1
    with boot(link_firmware(sources, any_board)) as board:
        costs = board.measure([[turns * smallest, 0, 0, 0] for turns in (1, 7, 100)])
    assert costs == [StepCost(count, stack_bytes=4) for count in (11, 41, 506)]


def test_a_stack_of_several_pages_is_measured_exactly(policy, any_board):
    deep = "mov r1, sp\\n subs r1, r1, r0\\n str r0, [r1]\\n dsb"
    sources = {**firmware_sources(policy, any_board), "policy.c": KNOWN_STEP.replace("dsb", deep)}
    with boot(link_firmware(sources, any_board)) as board:
        costs = board.measure([[depth * 2.0**-149, 0, 0, 0] for depth in (8, 9000, 8)])
    assert [cost.stack_bytes for cost in costs] == [12, 9004, 12]


def test_counting_leaves_the_boards_episodes_alone(virtual, policy):
    state, seen = policy.new_state(), [1, 2, 3, 4]
    with connect(virtual.port) as board:
        for first in (True, False, False):
            assert (board.agent.step([0], first, [seen]).action == policy.act(seen, state)).all()
            assert virtual.measure([seen])[0].instructions > policy.network.links


@pytest.mark.parametrize(("ending", "status"), [("SIGKILL", -9), ("SIGINT", 130)])
def test_the_board_command_serves_and_leaves_no_child(policy, tmp_path, ending, status):
    save_policy(policy, tmp_path / "policy.json")
    built_in = ending == "SIGKILL"
    arguments = [tmp_path] if built_in else ["--cable.noise", "1"]
    with subprocess.Popen(
        [sys.executable, "-m", "edgeevo", "board", "microbit", *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as parent:
        try:
            port = parent.stdout.readline().split()[-1]
            assert port.startswith("socket://127.0.0.1:")
            with connect(port) as board:
                assert board.agent.hold(policy) != built_in
        finally:
            os.kill(parent.pid, signal.Signals[ending])
        # The child shares the parent's standard error, which so ends only when both have.
        assert parent.communicate(timeout=30) == ("", "")
        assert parent.returncode == status


def test_unicorn_stays_out_of_this_process(virtual):
    assert "unicorn" not in sys.modules


def test_a_missing_extra_is_named(virtual, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"unicorn.*\.\[emulator\]"), boot(virtual.firmware):
        pass
