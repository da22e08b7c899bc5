"""Calibrating int16 on a task or a recording, and the loss that is measured."""

from dataclasses import replace

import msgspec
import numpy as np
import pytest
from support.export_samples import commands, pass_through, policy_of

import edgeevo as ee
from edgeevo.core.errors import CheckError, InputError
from edgeevo.core.model.network import Node
from edgeevo.core.model.wiring import Choice, Label, Scaled
from edgeevo.core.policy import Origin
from edgeevo.firmware_export.int16.calibration import read_recording, to_int16
from edgeevo.firmware_export.int16.closed_loop import play_closed_loop
from edgeevo.sim.evaluation import evaluate, scoring_seeds
from edgeevo.sim.loading import load_task


def normal(*shape):
    return np.random.default_rng(1).normal(size=shape)


def balancer():
    nodes = [Node("identity", 0.0), Node("identity", 0.0, (0, 1, 2, 3), (0.1, 0.5, 10.0, 2.0))]
    return policy_of([Scaled(index) for index in range(4)], Choice(2, safe=0), nodes)


def test_the_loss_is_that_of_the_closed_loop():
    task, policy = load_task("cartpole"), balancer()
    fixed = to_int16(policy, task)
    assert fixed.loss.float32_score == evaluate(policy, task, episodes=512).mean > 400
    assert (
        fixed.loss.int16_score
        == play_closed_loop(fixed, task, scoring_seeds(0, 512)).returns.mean()
    )
    assert abs(fixed.loss.share) < 0.01


def test_a_loss_past_the_bound_fails():
    """A shared offset leaves too few bits for the difference that decides."""
    nodes = [Node("identity", 3e4), Node("identity", 3e4, (0, 1, 2, 3), (0.1, 0.5, 10.0, 2.0))]
    policy = policy_of(balancer().wiring.features, Choice(2, safe=0), nodes)
    with pytest.raises(CheckError, match=r"more than the 2% allowed: it scores .* --max-loss"):
        to_int16(policy, load_task("cartpole"))
    assert to_int16(policy, load_task("cartpole"), max_loss=1).loss.share > 0.02


def test_nothing_to_calibrate_on_is_refused():
    with pytest.raises(InputError, match=r"--task, or .* --recording"):
        to_int16(balancer())
    with pytest.raises(InputError, match="finite observations"):
        to_int16(balancer(), recording=np.full((3, 4), np.nan))
    with pytest.raises(InputError, match="4 observations"):
        to_int16(balancer(), recording=np.ones((3, 5)))


@pytest.mark.parametrize(
    "text", ["1,2\n3,4\n", "a,b\r\n1,2\r\n3,4", '\ufefft,x1,"x0"\n0,2,1\n\n1,4,"3"\n']
)
def test_a_recordings_header_may_name_its_columns(text, tmp_path):
    (tmp_path / "log.csv").write_bytes(text.encode())
    assert read_recording(tmp_path / "log.csv", pass_through()).tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize("text", ["", "x0,x1\n", "x0,x1\n1,\n2,\n", "1,2\n3\n"])
def test_a_bad_recording_is_refused(text, tmp_path):
    (tmp_path / "log.csv").write_text(text)
    with pytest.raises(InputError, match=r"log\.csv"):
        read_recording(tmp_path / "log.csv", pass_through())


def test_a_recording_of_a_plant_at_rest_is_scored_on_the_task_too():
    task, calm = load_task("cartpole"), 1e-5 * normal(500, 4)
    with pytest.raises(CheckError, match=r"it scores .* 500 recorded steps. Record a wider"):
        to_int16(balancer(), task, recording=calm)
    trained = ee.train(task, ee.Neat(population=50), generations=5, threads=1).champion
    with pytest.raises(CheckError, match="it scores"):
        to_int16(trained, recording=calm[:10])


def test_a_task_scores_a_recording_and_leaves_its_hash_alone():
    alone = to_int16(balancer(), recording=normal(500, 4))
    scored = to_int16(balancer(), load_task("cartpole"), recording=normal(500, 4))
    assert alone.digest == scored.digest
    assert alone.loss.int16_score is None
    assert scored.loss.int16_score > 400


def test_without_a_task_a_short_or_narrow_recording_is_refused():
    policy = policy_of(
        [Scaled(0, gain=0.5)], commands((-9.0, 9.0)), [Node("identity", 0.0, (0,), (1.0,))]
    )
    with pytest.raises(InputError, match=r"10 usable steps .* Record 150"):
        to_int16(policy, recording=normal(10, 1))
    with pytest.raises(InputError, match=r"'x0' stays between .* saturate"):
        to_int16(policy, recording=1e-3 * normal(1000, 1))
    assert to_int16(policy, recording=normal(150, 1)).loss.share < 0.001


def test_a_task_that_is_gone_leaves_the_recording_to_stand_alone():
    policy = replace(balancer(), origin=Origin("gone.py"))
    with pytest.warns(UserWarning, match=r"recording alone.*gone"):
        assert "no loop was closed" in to_int16(policy, recording=normal(500, 4)).loss.text


def test_a_recording_in_other_units_is_refused(tmp_path):
    labels = Label("angle", "rad"), Label("spin", "rad/s")
    wiring = msgspec.structs.replace(pass_through().wiring, observations=labels)
    policy, log = replace(pass_through(), wiring=wiring), tmp_path / "log.csv"
    log.write_text("Spin (rad/s),Angle (rad)\n2,1\n4,3")
    assert read_recording(log, policy).tolist() == [[1, 2], [3, 4]]
    log.write_text("spin,angle [deg]\n2,1\n4,3")
    assert read_recording(log, policy)[:, 0] == pytest.approx(np.radians([1, 3]))
    log.write_text("spin,angle [counts]\n2,1\n4,3")
    with pytest.raises(InputError, match="'angle' in counts, and it is needed in rad"):
        read_recording(log, policy)
