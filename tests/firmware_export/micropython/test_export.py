"""The exported module, in a real MicroPython."""

import dataclasses
import functools
import subprocess

import numpy as np
import pytest
from support import micropython
from support.boards import need
from support.export_samples import commands, dense, every_kind, in_int16, pass_through, policy_of
from support.path_samples import path_policy, play, with_limits

from edgeevo.core.errors import CheckError, InputError
from edgeevo.core.model.network import Network, Node
from edgeevo.core.model.signal_stages import LowPassStage, RateStage
from edgeevo.core.model.wiring import Choice, Label, Scaled, SensorLimit, Wiring
from edgeevo.core.policy import Decisions, Origin, Policy
from edgeevo.firmware_export.check_vectors import CheckVector, check_vectors
from edgeevo.firmware_export.int16.calibration import to_int16
from edgeevo.firmware_export.int16.stage import FixedStage
from edgeevo.firmware_export.micropython.check import check_micropython
from edgeevo.firmware_export.micropython.export import micropython_files, module_source
from edgeevo.firmware_export.onnx.verify import agreement, rounding_tolerance
from edgeevo.firmware_export.path_rounding import allow_for_path

STEP_INT = """
import json, micropython, sys
import policy as module
COUNTED = hasattr(module, "large")
large, played = module.large if COUNTED else [0], []
def main(episodes):
    for episode in episodes:
        policy = module.Policy()
        for observation in episode:
            large[0] = 0
            before = micropython.mem_total()
            micropython.heap_lock()
            action, fault = policy.step_int(observation)
            micropython.heap_unlock()
            allocated = large[0] if COUNTED else micropython.mem_total() - before
            played.append([allocated, fault] + action)
main(json.load(sys.stdin))
print(json.dumps(played))
"""
# With the heap locked, a large frame moves to the stack, so only this one shows its allocation.
UNLOCKED = STEP_INT.replace("micropython.heap_lock()", "").replace("micropython.heap_unlock()", "")


@functools.cache
def samples():
    paths = [path_policy(seed) for seed in range(21)]
    paths[::4] = map(with_limits, paths[::4])
    return [*every_kind()[1:16:3], *every_kind()[16:], dense((6, 40, 3), "relu"), *paths]


@functools.cache
def quantised():
    return [in_int16(policy) for policy in samples()]


@functools.cache
def joined(policy, episodes=8):
    """Return the observations and states `[episode, step]`, and all steps as one test vector."""
    seen, states, expected = zip(*check_vectors(policy, episodes), strict=True)
    seen, states, *expected = (
        np.stack(each, axis=1) for each in (seen, states, *zip(*expected, strict=True))
    )
    flat = [each.reshape(each.shape[0] * 16, *each.shape[2:]) for each in (seen, states, *expected)]
    return seen, states, CheckVector(*flat[:2], Decisions(*flat[2:]))


def as_actions(found, expected):
    numbers = found.astype(np.uint32).view(np.float32) if expected.dtype == np.float32 else found
    return numbers.reshape(expected.shape)


def test_the_samples_have_every_kind_of_stage():
    kinds = {type(stage) for policy in quantised() for stage in policy.path.derived}
    assert kinds == set(FixedStage.__subclasses__())


@pytest.mark.parametrize("case", ["int16", "int16 with single floats", "single floats"])
def test_it_gives_the_hosts_bits(case, tmp_path):
    for policy in quantised() if "int16" in case else samples():
        source, (seen, _, vector) = module_source(policy), joined(policy)
        source = micropython.with_single_floats(source) if "single" in case else source
        fault, action, _ = micropython.play(tmp_path, source, seen)
        vector.require_bits(case, fault=fault, action=as_actions(action, vector.expected.action))


def test_double_floats_stay_within_the_tolerance(tmp_path):
    for policy in samples():
        seen, states, vector = joined(policy)
        fault, action, state = micropython.play(tmp_path, module_source(policy), seen, states)
        vector.require_bits("float", fault=fault)
        found = vector.expected._replace(
            action=as_actions(action, vector.expected.action),
            next_state=as_actions(state, vector.expected.next_state),
        )
        found, tolerance = allow_for_path(policy, vector, found, rounding_tolerance(policy, vector))
        # In float32, an angle of 1e10 has no digit left for its place in the turn.
        extreme = (np.abs(np.hstack([vector.observations, vector.state])) > 1e4).any(axis=1)
        for field, agrees in agreement(policy, vector, found, tolerance).items():
            vector.require((agrees.T | extreme).T, "float", field, getattr(found, field))


@pytest.mark.parametrize("board", ["locked heap", "open heap", "31-bit integers"])
def test_step_int_gives_the_hosts_integers_and_allocates_nothing(board, tmp_path):
    rng = np.random.default_rng(0)
    for policy in quantised():
        # Readings of every size, and at both ends of the small integers.
        shape = 6, 16, len(policy.observation_bits)
        seen = rng.integers(-(2**30), 2**30, shape) >> rng.integers(0, 20, (6, 1, 1))
        seen[0] = rng.choice([-(2**30), 2**30 - 1], shape[1:])
        state, expected = np.tile(policy.new_state(), (6, 1)), []
        for step in seen.swapaxes(0, 1):
            action, _, state, fault = policy.step_int(step, state)
            expected.append(np.column_stack([np.zeros(6, int), fault, action]))

        source = module_source(policy)
        source = micropython.with_small_integers(source) if "31" in board else source
        (tmp_path / "policy.py").write_text(source)
        found = micropython.run(tmp_path, UNLOCKED if "open" in board else STEP_INT, seen.tolist())
        np.testing.assert_array_equal(found, np.concatenate(np.stack(expected, axis=1)))


def test_it_compiles_for_a_board(tmp_path):
    need(micropython.MICROPYTHON)
    for policy in samples()[-1], quantised()[-1]:
        for file, text in micropython_files(policy).items():
            (tmp_path / file).write_text(text)
            subprocess.run(["mpy-cross", "-msmall-int-bits=31", file], cwd=tmp_path, check=True)


@pytest.mark.parametrize("convert", [lambda policy: policy, in_int16], ids=["float", "int16"])
def test_a_reading_at_its_limit_is_no_fault_and_a_short_list_is_an_error(convert, tmp_path):
    policy = convert(with_limits(pass_through(), [SensorLimit(0, 0.1, 0.7)]))
    (tmp_path / "policy.py").write_text(module_source(policy))
    script = """
import json, policy
faults = [policy.Policy().step((x, 0))[1] for x in (0.0999999, 0.1, 0.7, 0.7000001)]
try:
    policy.Policy().step([0.5])
except ValueError as error:
    print(json.dumps([faults, str(error)]))
"""
    assert micropython.run(tmp_path, script) == [
        [True, False, False, True],
        "the policy takes 2 observations",
    ]


def test_the_check_passes_every_sample_and_finds_a_changed_weight():
    for policy in *samples()[::6], *quantised()[::6]:
        check_micropython(policy, module_source(policy))
    policy = pass_through()
    source = module_source(policy).replace("1.0 * x[1]", "1.0000001 * x[1]")
    with pytest.raises(CheckError, match=r"disagrees with the host on action\[1\]"):
        check_micropython(policy, source)


def test_names_and_units_stay_comments(tmp_path):
    hostile = Label('x\nraise SystemExit(1)\r"""\\', "\u2028°C _tanh(")
    action = Choice(2, safe=0, label=hostile)
    policy = policy_of([Scaled(0)], action, [Node("relu", 0.0, (0,), (1.0,))] * 2, (hostile,))
    policy = dataclasses.replace(policy, origin=Origin(hostile.name))
    source = module_source(policy)
    assert all(line.lstrip()[0] == "#" for line in source.splitlines() if "SystemExit" in line)
    seen = np.ones((1, 1, 1), np.float32)
    assert next(micropython.play(tmp_path, source, seen)).tolist() == [False]


@pytest.mark.parametrize("name", ["class", "main", "machine", "time", "left-wheel"])
def test_a_name_that_could_not_be_imported_is_refused(name):
    with pytest.raises(InputError, match=name):
        micropython_files(pass_through(), name)


def test_a_network_that_no_board_holds_is_refused():
    with pytest.raises(InputError, match="up to 32,768 links, and this policy has 40,400"):
        module_source(dense((200, 200, 2), "relu"))


def encoder_policy():
    """Return a policy that is small enough for a micro:bit, and readings for it."""
    stages = RateStage(0, 0.3, 360.0), LowPassStage(1, 0.4)
    features = Scaled(1, -9, 9, gain=0.1), Scaled(2, -9, 9, gain=0.2)
    nodes = [Node("relu", 0.1, (0, 1), (0.7, -1.3)), Node("identity", -0.2, (0, 2), (0.3, 1.1))]
    wiring = Wiring((Label("shaft"),), features, commands((-2.3, 2.3)), stages)
    counts = 900_000 + np.random.default_rng(0).integers(-20, 30, 12).cumsum()
    return Policy(wiring, Network.from_nodes(2, 1, nodes)), counts


def test_floats_on_a_32_bit_board():
    policy, counts = encoder_policy()
    script = f"""
import struct
policy = Policy()
for x in {counts.tolist()}: print(*struct.unpack("i", struct.pack("f", policy.step([x])[0][0])))
"""
    found = np.int32(micropython.on_a_microbit(module_source(policy), script)).view(np.float32)
    expected = [each.action.item() for each in play(policy, counts.reshape(1, -1, 1))]
    assert np.ptp(expected) > 0.1
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_integers_on_a_32_bit_board():
    policy, counts = encoder_policy()
    policy = to_int16(policy, recording=np.tile(counts, 20)[:, None], max_loss=np.inf)
    readings = [*(counts << policy.observation_bits[0]).tolist(), 2**30 - 1, 1 - 2**30, 2**31 - 1]
    script = f"""
policy = Policy()
before = result = None
for reading in {[[each] for each in readings]}:
    gc.collect()
    before = gc.mem_alloc()
    result = policy.step_int(reading)
    print(gc.mem_alloc() > before, result[0][0])
"""
    wrapper = "Policy.step", "_to_fixed", "_is_plausible"
    printed = micropython.on_a_microbit(module_source(policy), script, without=wrapper)
    state, expected = None, []
    for reading in readings:
        action, _, state, _ = policy.step_int([[reading]], state)
        expected.append(str(action.item()))
    assert printed[1::2] == expected and len(set(expected)) > 5
    assert printed[::2] == ["False"] * 14 + ["True"]  # the last reading is no small integer
