"""The signal path in C, int16 and ONNX, and built into firmware."""

import csv
import ctypes
import dataclasses
import math
import subprocess

import numpy as np
import pytest
from support.boards import need, need_board
from support.export_samples import TRAP, WARNINGS
from support.path_samples import SERVO, TANK, passing_on, path_policy, play, walks
from support.samples import random_network

import edgeevo as ee
from edgeevo.core.model.signal_stages import (
    AntiWindupStage,
    ArctangentStage,
    BiquadStage,
    ComplementaryStage,
    DelayStage,
    DifferenceStage,
    IntegralStage,
    LastActionStage,
    LowPassStage,
    RateStage,
    SineStage,
    SumStage,
)
from edgeevo.firmware_export.c.export import c_files
from edgeevo.firmware_export.c_check import compile_policies, load_files
from edgeevo.firmware_export.check_vectors import check_vectors
from edgeevo.firmware_export.firmware.board import load_board
from edgeevo.firmware_export.firmware.link import build_firmware
from edgeevo.firmware_export.firmware.rig import starter_source
from edgeevo.firmware_export.firmware.toolchain import COMPILERS, write_sources
from edgeevo.firmware_export.int16.arithmetic import to_fixed
from edgeevo.firmware_export.int16.calibration import read_recording
from edgeevo.firmware_export.int16.stages import FIXED_KINDS
from edgeevo.firmware_export.onnx.export import onnx_model
from edgeevo.firmware_export.onnx.verify import OnnxPolicy
from edgeevo.sim.wiring.input_scaling import wiring_for

SEEDS = range(24)


def in_int16(policy, recording):
    columns = np.reshape(recording, (len(recording), -1))
    return ee.to_int16(policy, recording=columns, max_loss=np.inf)


def in_onnx(policy):
    return OnnxPolicy(policy, onnx_model(policy).SerializeToString())


def commands(controller, readings):
    steps = play(controller, np.reshape(readings, (1, -1, 1)))
    return np.array([step.action.item() for step in steps])


@pytest.fixture(scope="module")
def pairs():
    policies = [path_policy(seed) for seed in SEEDS]
    return [(each, in_int16(each, walks(seed, 1, 60)[0])) for seed, each in enumerate(policies)]


@pytest.mark.parametrize(
    ("form", "compiler"),
    [("straight-line", ["gcc", "-std=c99", *TRAP]), ("arrays", ["g++", "-std=c++11"])],
)
def test_random_paths_give_the_hosts_bits_in_both_precisions(pairs, form, compiler):
    policies = [each for pair in pairs for each in pair]
    for compiled in compile_policies(policies, [*compiler, "-pedantic", *WARNINGS], form):
        compiled.check(episodes=32)


def test_random_paths_agree_in_onnx(pairs):
    for policy, _ in pairs:
        in_onnx(policy).check(episodes=16)


def test_random_paths_in_int16_follow_float32(pairs):
    """Both are told of the same last action: a random loop through it may amplify any rounding."""
    for seed, (policy, fixed) in enumerate(pairs):
        seen = walks(seed, 1, 60)
        state, exact, rounded = fixed.new_state()[None], [], []
        last = len(fixed.network.remembered) + 1 + np.arange(policy.wiring.action.size)
        for row, step in zip(seen[0], play(policy, seen), strict=True):
            _, values, state, _ = fixed.step([row], state)
            exact.append(step.values)
            rounded.append(values)
            if policy.wiring.state_size:
                bits = 0 if policy.wiring.action.discrete else [a.bits for a in fixed.actuators]
                state[:, last] = to_fixed(step.action, bits)
        error = np.abs(np.clip(exact, -1, 1) - np.clip(rounded, -1, 1))
        assert np.quantile(error, 0.9) < 0.01, seed


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("policy_wave(observation[0]", "policy_wave(-observation[0]"),
        ("50.0f", "50.5f"),
        ("< 2.0f", "< 1.0f"),
    ],
)
def test_the_check_sees_a_wrong_path(old, new):
    wiring = wiring_for(SERVO)
    policy = ee.Policy(wiring, random_network(np.random.default_rng(0), 4, 1, 2, fill=1))
    files = c_files(policy)
    assert old in files["policy.c"]
    files["policy.c"] = files["policy.c"].replace(old, new)
    with pytest.raises(ee.CheckError):
        load_files({"policy": policy}, files, ["gcc"])["policy"].check()


def test_the_check_sees_a_wrong_difference_behind_a_tight_limit():
    policy = passing_on([DifferenceStage(0, 1, 1e-5)], observations=2)
    files = c_files(policy)
    files["policy.c"] = files["policy.c"].replace("- observation[1]", "- observation[1] + 1e-6f")
    with pytest.raises(ee.CheckError):
        load_files({"policy": policy}, files, ["gcc"])["policy"].check()


@pytest.mark.parametrize("form", ["c", "int16", "int16 c", "onnx"])
def test_a_fault_gives_the_safe_action_at_once_and_poisons_nothing(form):
    policy = passing_on([LowPassStage(0, 0.5)], most_change=2.0, reach=20)
    policy = in_int16(policy, [-9.5, 9.5]) if "int16" in form else policy
    controller = compile_policies([policy])[0] if form.endswith("c") else policy
    if form == "onnx":
        controller = in_onnx(policy)
        controller.new_state = policy.new_state
    found = commands(controller, [5, 5, 5, 1e30, np.nan, 1, 1, 1])
    assert found == pytest.approx([2, 4, 5, 0, 0, 2, 2, 1.5], abs=2e-3)


@pytest.mark.parametrize("turn", [2048, 600])
def test_int16_takes_raw_counts_far_past_its_calibration(turn):
    recorded = np.random.default_rng(0).integers(-9, 10, 200).cumsum()
    far = 15_000_000 + recorded
    rate = in_int16(passing_on([RateStage(0, 200.0, turn)]), recorded)
    assert rate.observation_bits == (0,)
    for readings in (far, far % turn):
        assert commands(rate, readings)[1:] == pytest.approx(200 * np.diff(far), abs=0.3)
    sine = in_int16(passing_on([SineStage(0, turn)], reach=1), recorded)
    assert commands(sine, far) == pytest.approx(np.sin(far % turn / turn * math.tau), abs=6e-4)


def test_an_int16_angle_too_large_to_hold_is_a_fault_not_a_frozen_angle():
    fixed = in_int16(passing_on([SineStage(0, math.tau)], reach=1), np.linspace(-3, 3, 50))
    turns = np.array([0.1, 4000.1, 1e5])
    decided = fixed.step(turns[:, None] * math.tau)
    assert decided.fault.tolist() == [False, False, True]
    assert decided.action[:2, 0] == pytest.approx(math.sin(0.1 * math.tau), abs=3e-3)


def test_a_stage_with_no_int16_version_is_refused(monkeypatch):
    monkeypatch.delitem(FIXED_KINDS, LowPassStage)
    with pytest.raises(ee.InputError, match="LowPassStage has no int16 version"):
        in_int16(passing_on([LowPassStage(0, 0.5)]), [1, 2])


def test_a_slow_int16_filter_does_not_stall():
    policy = passing_on([LowPassStage(0, 0.002)], reach=30)
    fixed, readings = in_int16(policy, [19.5] + [21.5] * 200), [20.0] + [20.02] * 1500
    assert commands(fixed, readings)[-1] == pytest.approx(20.02 - 0.02 * math.exp(-3), abs=1e-3)


@pytest.mark.parametrize("limit", [50, 1e12])
@pytest.mark.parametrize("error", [0.01, -0.01])
def test_an_int16_integral_gathers_a_small_error_whatever_its_limit(limit, error):
    fixed = in_int16(passing_on([IntegralStage(0, 0.01, limit)], reach=2), [5.0] * 10 + [-5.0] * 20)
    assert commands(fixed, [error] * 500)[-1] == pytest.approx(5 * error, rel=0.01)


def test_an_int16_integral_stops_at_its_limit():
    fixed = in_int16(passing_on([IntegralStage(0, 0.5, 3)], reach=3), [2.5, 4, -9, -9])
    found = commands(fixed, [2, 900, 900, -1, np.nan, -1, -900, 1])
    assert found == pytest.approx([1, 3, 3, 2.5, 0, 2, -3, -2.5], abs=2e-3)


@pytest.mark.parametrize("turn", [0, 600])
def test_an_int16_difference_is_fine_far_past_its_calibration(turn):
    recorded = np.random.default_rng(0).integers(-90, 90, (200, 2))
    fixed = in_int16(
        passing_on([DifferenceStage(0, 1, 20, turn)], observations=2, reach=20), recorded
    )
    seen = [[1e6 + 2.5, 1e6], [-1e6, -1e6 + 7], [1e6, -1e6], [595, 5]]
    wanted = [2.5, -7, 20, -10 if turn else 20]
    assert fixed.step(seen).action[:, 0] == pytest.approx(wanted, abs=0.02)


def test_an_int16_header_gives_every_observation_and_input_its_range():
    policy = ee.Policy(wiring_for(TANK), random_network(np.random.default_rng(0), 3, 1, 0, fill=1))
    fixed = in_int16(policy, np.linspace([20, 70], [80, 70], 99))
    header, held = c_files(fixed)["policy.h"], 2.0 ** (31 - fixed.observation_bits[1])
    assert f"0_BITS {fixed.observation_bits[0]} /* 0 to 100 */" in header
    assert f"/* any int32_t: {-held:.4g} to {held:.4g} */" in header
    assert "/* (target - level) (cm): -5 to 5 */" in header
    assert fixed.step([[50, 0.99 * held], [50, held]]).fault.tolist() == [False, True]


def test_any_integers_are_safe_and_a_counter_may_roll_over(pairs, tmp_path):
    rolling = in_int16(passing_on([RateStage(0, 1.0)]), np.arange(0, 300, 3))
    policies, rng = (
        [rolling, *(fixed for _, fixed in pairs if not len(fixed.network.remembered))],
        np.random.default_rng(0),
    )
    for index, fixed in enumerate(policies):
        write_sources(c_files(fixed, f"p{index}"), tmp_path)
    (tmp_path / "all.c").write_text("".join(f'#include "p{n}.c"\n' for n in range(len(policies))))
    subprocess.run(
        ["gcc", *TRAP, "-shared", "-fPIC", "all.c", "-o", "all.so"], cwd=tmp_path, check=True
    )
    library = ctypes.CDLL(str(tmp_path / "all.so"))
    for index, fixed in enumerate(policies):
        shape = 40, 1, len(fixed.observation_bits)
        seen = rng.choice([-(2**31), 2**31 - 1, 0], shape) >> rng.choice([0, 0, 1, 12], shape)
        ours, theirs = fixed.new_state()[None], np.zeros(fixed.state_size + 1, np.int32)
        action = np.zeros(fixed.wiring.action.size, np.int32)
        for row in seen.astype(np.int32):
            library[f"p{index}_step_int"](theirs.ctypes, row.ctypes, action.ctypes)
            wanted, _, ours, _ = fixed.step_int(row, ours)
            assert (action == wanted).all() and (theirs[:-1] == ours).all()
    step = 3 << rolling.observation_bits[0]
    state = rolling.step_int([[2**31 - 1]]).next_state
    assert rolling.step_int([[-(2**31) - 1 + step]], state).values == pytest.approx(3, abs=0.01)


@pytest.mark.parametrize(
    "text",
    ["*/ oops {0} {x}", "oops *\\\n/ ??/", '=oops("a", 1)\n#error', "oops" + "*" * 196 + "/"],
)
def test_names_and_units_stay_text(text, tmp_path):
    task = dataclasses.replace(
        SERVO,
        observations=[ee.Signal(text, text, turn=2048)],
        inputs=[ee.Sin(text), ee.History(ee.Rate(text, 0.1), 2), ee.LastAction(text)],
        action=ee.Continuous(-2, 2, name=text, unit=text),
    )
    policy = ee.Policy(wiring_for(task), random_network(np.random.default_rng(0), 4, 1, 0, fill=1))
    write_sources(
        c_files(policy) | {"rig.h": "", "mine.c": starter_source(task, load_board("stm32f4"))},
        tmp_path,
    )
    for file in ("policy.c", "mine.c"):
        assert "oops" in (tmp_path / file).read_text()
        assert b"oops" not in subprocess.check_output(
            ["gcc", "-std=c99", *WARNINGS, "-E", file], cwd=tmp_path
        )

    with (tmp_path / "log.csv").open("w", newline="") as log:
        csv.writer(log).writerows([["1", text], [7, 1], [8, 2]])
    assert read_recording(tmp_path / "log.csv", policy).tolist() == [[1], [2]]


def test_a_history_that_outgrows_a_boards_ram_is_named():
    with pytest.raises(ee.InputError, match="Shorten its histories"):
        build_firmware(passing_on([DelayStage(0, 4096)]), need_board("microbit"))


EVERYTHING = passing_on(
    [
        SineStage(0, math.tau),
        RateStage(0, 3.0, 600.0),
        RateStage(1, 0.5),
        LowPassStage(3, 0.01),
        LastActionStage(),
        DelayStage(4, 40),
        DifferenceStage(0, 5, 3.0, 600.0),
        IntegralStage(7, 0.05, 1.0),
        DifferenceStage(6, 8, 1.5),
        ArctangentStage(1, 9),
        ComplementaryStage(10, 4, 0.02, 0.05, math.tau),
        BiquadStage(11, "notch", 0.3, 0.2),
        ComplementaryStage(12, 9, 0.02, 0.3),
        AntiWindupStage(13, 5, 0.05, 1.0, -1.9, 1.9),
        SumStage(13, 14, 0.4, -0.7, 0.1),
    ],
    most_change=0.5,
    reach=2,
)


def test_int16_without_the_wrapper_needs_no_library_however_it_is_optimised(tmp_path):
    need(COMPILERS["gcc"])
    write_sources(c_files(in_int16(EVERYTHING, walks(0, 1, 99)[0, :, 0])), tmp_path)
    build = [
        "arm-none-eabi-gcc",
        "-mthumb",
        "-mcpu=cortex-m0",
        "-DPOLICY_NO_FLOAT",
        "-c",
        "policy.c",
    ]
    for level in ("-Os", "-O2"):
        subprocess.run([*build, level], cwd=tmp_path, check=True)
        assert subprocess.check_output(["arm-none-eabi-nm", "-u", "policy.o"], cwd=tmp_path) == b""


@pytest.mark.parametrize(
    ("board", "precision"), [("uno", "int16"), ("uno", "float32"), ("microbit", "float32")]
)
def test_a_board_gives_the_hosts_bits(board, precision):
    """On an Uno `int` has 16 bits."""
    need_board(board)
    policy = in_int16(EVERYTHING, walks(0, 1, 99)[0, :, 0]) if precision == "int16" else EVERYTHING
    with ee.virtual_board(board, policy) as virtual, ee.connect(virtual.port) as device:
        for step, trial in enumerate(check_vectors(policy, episodes=1, steps=150)):
            answers = device.agent.step([0], step == 0, trial.observations)
            assert answers.action.tobytes() == trial.expected.action.tobytes()
            assert answers.fault == trial.expected.fault
