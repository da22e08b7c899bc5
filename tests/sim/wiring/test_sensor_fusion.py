"""Sums, atan2, biquads and complementary filters, from their declarations to float32 and int16."""

import dataclasses
import math
from pathlib import Path

import numpy as np
import pytest
from scipy import signal
from support.path_samples import filtered, wrapped

import edgeevo as ee
from edgeevo.core.inference.offline_signals import signals_over
from edgeevo.core.jit.decorators import kernel
from edgeevo.core.model.network import Network, Node
from edgeevo.firmware_export.int16.arithmetic import to_fixed
from edgeevo.firmware_export.int16.signal_path import run_stages
from edgeevo.sim.wiring.signal_path import PathBuilder

RATE = 1000  # Hz
SENSORS = ee.Task(
    lambda p, random: (0.0, 0.0, 0.0, 0.0),
    lambda state, action, p, random: (state, 0.0, False),
    observations=[
        "a",
        "b",
        ee.Signal("heading", "°", turn=360),
        ee.Signal("bearing", turn=math.tau),
    ],
    action=ee.Continuous(-1, 1),
    dt=1 / RATE,
    max_steps=10,
)


def wiring_of(*inputs, task=SENSORS):
    return PathBuilder(dataclasses.replace(task, inputs=inputs)).wiring()


def readings(**columns):
    named = (columns.get(name, 0) for name in ("a", "b", "heading", "bearing"))
    return np.column_stack(np.broadcast_arrays(*named)).astype(np.float32)


def in_float32(declared, seen):
    return signals_over(wiring_of(declared), seen[None], np.zeros((1, len(seen))))[0, :, -1]


@kernel
def run_steps(path, signals, state):
    for row in signals:
        run_stages(path, row, state)
        state[:1] = 2


def in_int16(declared, seen, calibration=None):
    """The integer signal at its full width, before the network narrows it."""
    wiring = wiring_of(declared)
    policy = ee.Policy(wiring, Network.from_nodes(1, 1, [Node("identity", 0.0, (0,), (1.0,))]))
    recording = seen[:: len(seen) // 200] if calibration is None else calibration
    fixed = ee.to_int16(policy, recording=recording, max_loss=np.inf)
    path, state = fixed.path.pack(wiring), fixed.new_state()
    signals = np.zeros((len(seen), wiring.signal_count), np.int64)
    signals[:, :4] = to_fixed(seen, fixed.observation_bits)
    run_steps(path, signals, state)
    return np.ldexp(signals[:, -1], -fixed.signal_bits[-1])


both = pytest.mark.parametrize("run", [in_float32, in_int16])

FILTERS = [
    (ee.SecondOrder("a", 30), signal.butter(2, 30, fs=RATE)),
    (ee.SecondOrder("a", 1), signal.butter(2, 1, fs=RATE)),
    (ee.SecondOrder("a", 450), signal.butter(2, 450, fs=RATE)),
    (ee.SecondOrder("a", 2, "high-pass"), signal.butter(2, 2, "highpass", fs=RATE)),
    (ee.SecondOrder("a", 250, "band-pass", math.tan(math.pi / 20)), signal.iirpeak(250, 5, RATE)),
    (ee.Notch("a", 50, width=2), signal.iirnotch(50, 25, RATE)),
    (ee.Notch("a", 1.3), signal.iirnotch(1.3, 2, RATE)),
    (ee.Notch("a", 450, width=1), signal.iirnotch(450, 450, RATE)),
]


@both
@pytest.mark.parametrize(("declared", "design"), FILTERS, ids=lambda each: str(each)[:60])
def test_a_biquad_is_the_one_that_scipy_designs_even_at_its_limits(run, declared, design):
    time = np.arange(6000) / RATE
    tone = np.sin(math.tau * declared.frequency * time) * (time < 3)
    noise = np.random.default_rng(0).normal(0, 0.1, len(time)) * (time < 2)
    seen = readings(a=2.1 + tone + noise - 1.3 * (time > 1))
    wanted = filtered(*design, seen[:, 0].astype(float))
    assert np.abs(run(declared, seen) - wanted).max() < 0.002 * np.abs(seen).max()


@pytest.mark.parametrize(("run", "error"), [(in_float32, 1e-6), (in_int16, 3e-5)])
def test_atan2_is_right_in_every_quadrant_and_on_the_axes(run, error):
    points = np.random.default_rng(0).integers(-32768, 32768, (3000, 2))
    points[:9] = [(y, x) for y in (-7, 0, 7) for x in (-7, 0, 7)]
    found = run(ee.Atan2("a", "b"), readings(a=points[:, 0], b=points[:, 1]))
    assert np.abs(found - np.arctan2(*points.T)).max() < error
    assert found[4] == found[5] == 0


@both
def test_a_complementary_filter_is_the_textbook_one(run):
    measured, speed = np.random.default_rng(0).normal([[3], [0.5]], 1, (2, 2000))
    alpha = 0.2 / (0.2 + 1 / RATE)
    wanted = [measured[0]]
    for value, moving in zip(measured[1:], speed[1:], strict=True):
        wanted.append(alpha * (wanted[-1] + moving / RATE) + (1 - alpha) * value)
    found = run(ee.Complementary("a", "b", 0.2), readings(a=measured, b=speed))
    assert found == pytest.approx(wanted, abs=5e-4)


@both
def test_a_fused_angle_has_no_lag_and_goes_the_short_way_round(run):
    true = 170 + 900 * np.arange(2000) / RATE
    seen = readings(heading=true % 360, b=900 * 16.4)
    found = run(ee.Complementary("heading", ee.Sum({"b": 1 / 16.4}), 0.5), seen)
    assert np.abs(wrapped(found - true, 360)).max() < 0.03 and np.abs(found).max() <= 180


@both
def test_a_sum_of_several_terms_is_limited_only_at_its_end(run):
    a, b = np.random.default_rng(0).normal(0, 3, (2, 400))
    declared = ee.Sum({"a": 5, "b": -0.25, ee.Sum({"a": -2}, offset=1): 2}, offset=0.5, limit=4)
    wanted = (a - 0.25 * b + 2.5).clip(-4, 4)
    assert run(declared, readings(a=a, b=b)) == pytest.approx(wanted, abs=1e-3)


def test_the_int16_rate_of_a_sum_of_encoders_is_right_far_past_its_calibration():
    left, right = np.random.default_rng(0).integers(-9, 10, (2, 200)).cumsum(axis=1)
    declared, near = ee.Rate(ee.Sum({"a": 0.5, "b": 0.5})), readings(a=left, b=right)
    found = in_int16(declared, near + np.float32([1e7, -3e6, 0, 0]), calibration=near)
    assert found[1:] == pytest.approx(RATE * np.diff(left + right) / 2, abs=0.5)


def test_the_rate_of_a_filtered_encoder_is_right_far_from_zero():
    counts = np.random.default_rng(0).integers(-9, 10, 200).cumsum()
    wanted = RATE * np.diff(filtered(*signal.iirnotch(50, 2, RATE), counts))
    found = in_float32(ee.Rate(ee.Notch("a", 50)), readings(a=1e7 + counts))
    assert found[1:] == pytest.approx(wanted, abs=0.1)


@both
def test_atan2_is_an_angle_like_any_other_in_radians(run):
    angle = np.linspace(2, 5, 400)
    seen = readings(a=np.sin(angle), b=np.cos(angle), bearing=angle - 0.25)
    assert run(ee.Difference(ee.Atan2("a", "b"), "bearing"), seen) == pytest.approx(0.25, abs=1e-3)
    assert run(ee.Cos(ee.Atan2("a", "b")), seen) == pytest.approx(np.cos(angle), abs=1e-3)


def test_an_array_of_observations_is_filtered_part_by_part():
    task = dataclasses.replace(SENSORS, observations=[ee.Signal("v", size=2), "g", "h"])
    inputs = ee.Notch("v", 50), ee.Atan2("v", "g"), ee.Sum({"v": 2, "v[0]": -1}, offset=-3)
    wiring = wiring_of(*inputs, task=task)
    assert [wiring.signals[each.observation].name for each in wiring.features] == [
        *("notch v[0]", "notch v[1]", "atan2(v[0], g)", "atan2(v[1], g)"),
        *("(v[0] - 3)", "(2 v[1] - v[0] - 3)"),
    ]


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: ee.Notch("a", 500), "between 1 and 450 Hz. Shorten the control period"),
        (lambda: ee.SecondOrder("a", 0.5), "between 1 and 450 Hz. Use a LowPass"),
        (lambda: ee.Notch("a", 2, width=0.01), "rings .* larger width"),
        (lambda: ee.Notch("a", 50, width=600), "at most 450 Hz"),
        (lambda: ee.Notch("a", -50), "frequency must be a number above 0, in Hz"),
        (lambda: ee.SecondOrder("a", 5, "notch"), "use ee.Notch"),
        (lambda: ee.SecondOrder("a", 5, damping=1e9), "damping ratio"),
        (lambda: ee.Notch("heading", 50), "long way round"),
        (lambda: ee.Sum({"heading": 2}), "long way round"),
        (lambda: ee.Sum(["a", "b"]), "a weight for each signal"),
        (lambda: ee.Sum({"a": math.nan}), "each weight and the offset"),
        (lambda: ee.Atan2("a", "c"), "no observation 'c'"),
        (lambda: ee.Complementary("a", "b", 60), "60,000 steps"),
    ],
)
def test_a_filter_that_cannot_work_is_refused(declare, message):
    with pytest.raises(ee.InputError, match=message):
        wiring_of(declare())


def test_the_balancing_robot_learns_from_raw_counts_and_balances_in_int16():
    task = ee.load_task(Path(__file__).parents[3] / "examples/balancing_robot.py")
    champion = ee.train(task, ee.Cma(hidden=()), generations=60, threads=1).champion
    assert ee.evaluate(champion, task, episodes=64).success > 0.9
    assert ee.to_int16(champion, dataclasses.replace(task, cost=16)).loss.share < 0.005
