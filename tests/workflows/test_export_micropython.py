"""`export micropython`, with its agent and its control loop in a real MicroPython."""

import dataclasses
import shutil
from pathlib import Path

import numpy as np
import pytest
import serial
from support import micropython
from support.boards import cartpole_policy
from support.commands import facts, refusal
from support.export_samples import dense, pass_through

import edgeevo as ee
from edgeevo.cli import main
from edgeevo.core.policy import Origin
from edgeevo.hil.protocol.frames import Decoder, Frame, Kind, Reason

FURUTA = Path(__file__).parents[1] / "stored/2/furuta/policy.json"

# The clock advances by 1 ms whenever it is read, and wraps as a board's does.
BOARD = """
import json, sys
class Board:
    now, events = 2**30 - 25_000, []
    def ticks_us(self):
        self.now += 1000
        return self.now % 2**30
    def ticks_diff(self, a, b): return (a - b + 2**29) % 2**30 - 2**29
    def WDT(self, timeout):
        self.events.append(["watchdog", timeout])
        return self
    def feed(self): self.fed = self.now
board = sys.modules["time"] = sys.modules["machine"] = Board()
try:
    import policy_control as control
    readings = [[0.5, 2.0], [float("nan"), 2.0], [0.25, 1.0], [0.75, 1.0]]
    def read_sensors():
        board.now += 45_000 * (len(readings) == 2)  # one reading takes over two periods
        return readings.pop(0)
    control.read_sensors = read_sensors
    control.drive = lambda action: board.events.append([board.now // 1000 % 1000, list(action)])
    control.main()
except (IndexError, ValueError) as error:
    print(json.dumps(board.events + [str(error)]))
"""


@pytest.mark.parametrize("precision", ["float32", "int16"])
def test_furuta_passes_hil_against_the_agent(precision, tmp_path, capsys):
    flags = shutil.copy(FURUTA, tmp_path), "--precision", precision, "--max-loss", 9
    assert facts(capsys, "export", "micropython", *flags, "--out", tmp_path)["checked"]
    with micropython.agent_on_a_port(tmp_path) as (port, _):
        # This stored policy is barely trained, and the emulated clock is the host's.
        lenient = "--min-success", 0, "--deadline-ms", 10_000
        result = facts(capsys, "hil", *flags, "--port", port, "--episodes", 3, *lenient)
    assert (result["board"], result["passed"], result["mismatches"]) == ("micropython", True, 0)
    assert result["steps"] > 100 and result["exact"] == (precision == "int16")


def test_an_edited_module_fails_hil(tmp_path, capsys):
    ee.save_policy(cartpole_policy(0), tmp_path / "policy.json")
    module, *_ = ee.export_micropython(cartpole_policy(0), tmp_path, "left").files
    module.write_text(module.read_text().replace("action[0] = best", "action[0] = 1 - best"))
    with micropython.agent_on_a_port(tmp_path, "left") as (port, _):
        assert main(["hil", str(tmp_path), "--port", port, "--episodes", "2"]) == 1
    assert "differs from the host" in " ".join(capsys.readouterr().err.split())


def test_a_float_filter_that_is_slightly_off_fails_hil(tmp_path, capsys):
    module, *_ = ee.export_micropython(ee.load_policy(FURUTA), tmp_path).files
    module.write_text(module.read_text().replace("0.39346933", "0.3935"))
    lenient = "--min-success=0", "--deadline-ms=10000", "--episodes=1"
    with micropython.agent_on_a_port(tmp_path) as (port, _):
        assert main(["hil", shutil.copy(FURUTA, tmp_path), "--port", port, *lenient]) == 1
    assert "differs from the host" in " ".join(capsys.readouterr().err.split())


def test_the_agent_takes_a_long_question_in_parts(tmp_path):
    policy = dense((150, 3), "relu")
    ee.export_micropython(policy, tmp_path)
    seen = np.random.default_rng(0).normal(size=(5, 150)).astype(np.float32)
    with micropython.agent_on_a_port(tmp_path) as (port, _), ee.connect(port) as board:
        answers = board.agent.step(range(5), True, seen)
    np.testing.assert_array_equal(answers.action, policy.step(seen).action)


def test_the_agent_keeps_the_rules_of_sequence_and_leaves_at_ctrl_c(tmp_path):
    ee.export_micropython(pass_through(), tmp_path)
    question = b"\x80" + np.float32([0.5, 3]).tobytes()
    with (
        micropython.agent_on_a_port(tmp_path) as (port, process),
        serial.Serial(port, timeout=60) as line,
    ):

        def ask(*request, noise=b""):
            line.write(noise + Frame(*request).encode())
            (reply,) = Decoder().feed(line.read(1) + line.read_until(b"\0"))
            return reply.payload[0] if reply.kind == Kind.REFUSAL else reply.payload

        assert ask(Kind.STEP, 1, question) == Reason.NOT_GREETED
        assert len(ask(Kind.HELLO, 0xFFFF, noise=b"boot \x03\xff" * 99)) == 39
        assert ask(Kind.STEP, 1, question) == Reason.OUT_OF_SEQUENCE
        assert ask(Kind.STEP, 0, question) == b"\0" + question[1:]
        damaged = Frame(Kind.STEP, 1, question).encode().replace(b"\x3f", b"\x3e")
        assert ask(Kind.STEP, 0, noise=damaged) == b"\0" + question[1:]  # a retry
        for payload in question[:-1], b"\x08" + question[1:], question * 27:
            assert ask(Kind.STEP, 1, payload) == Reason.BAD_PAYLOAD
        assert ask(Kind.UPLOAD, 1, b"\x03") == Reason.UNKNOWN_KIND
        line.write(b"\r\x03")
        assert process.wait(60) != 0


def test_the_control_loop_keeps_its_period_and_ends_with_the_safe_action(tmp_path):
    ee.export_micropython(dataclasses.replace(pass_through(), origin=Origin(dt=0.02)), tmp_path)
    (_, first), watchdog, *steps, error = micropython.run(tmp_path, BOARD)
    times, actions = zip(*steps, strict=True)
    safe = [0, -3]
    assert (first, watchdog, error) == (safe, ["watchdog", 2000], "pop from empty list")
    assert actions == ([0.5, 2], safe, [0.25, 1], [0.75, 1], safe)
    assert np.diff(times).tolist() == [19, 20 + 45, 1, 14]  # back in step after the late one


def test_without_a_safe_action_or_a_period_the_control_loop_does_not_run(tmp_path, capsys):
    ee.save_policy(dataclasses.replace(cartpole_policy(0), origin=Origin()), tmp_path / "a.json")
    command = "export", "micropython", tmp_path / "a.json", "--out", tmp_path
    assert "only a guess" in facts(capsys, *command)["remedy"]
    assert micropython.run(tmp_path, BOARD)[0].startswith("no safe action was stated")
    facts(capsys, *command, "--safe", 1)
    assert micropython.run(tmp_path, BOARD)[0].startswith("the policy names no control period")


def test_a_users_own_files_stay(tmp_path, capsys):
    ee.save_policy(pass_through(), tmp_path / "a.json")
    *generated, control = ee.export_micropython(pass_through(), tmp_path).files
    control.write_text("# an afternoon's work")
    assert ee.export_micropython(cartpole_policy(0), tmp_path).files == tuple(generated)
    generated[0].write_text("# mine")
    said = refusal(capsys, "export", "micropython", tmp_path / "a.json", "--out", tmp_path)
    assert "edgeevo did not write it" in said
    assert (generated[0].read_text(), control.read_text()) == ("# mine", "# an afternoon's work")
