import dataclasses
import math

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.signal import lti
from support import oven

import edgeevo as ee
from edgeevo.sim.analysis.pid import LoopGains, PidGains, gains_of, pid_policy
from edgeevo.sim.analysis.pid_tuning import space_of, tune_pid
from edgeevo.sim.evaluation import scoring_seeds
from edgeevo.sim.wiring.input_scaling import wiring_for


def plain_pid(gains, offset, readings, dt=1.0):
    """The textbook PID with conditional integration, for a command from 0 to 100."""
    integral, rate, before, command = 0.0, 0.0, readings[0][0], 0.0
    for measured, setpoint in readings:
        error = setpoint - measured
        push = gains.ki * error
        if not ((command >= 99.9 and push > 0) or (command <= 0.1 and push < 0)):
            integral += dt * error
        rate += -math.expm1(-dt / gains.filter_time) * ((measured - before) / dt - rate)
        wanted = gains.kp * error + gains.ki * integral - gains.kd * rate + gains.kff * setpoint
        before, command = measured, min(max(offset + wanted, 0), 100)
        yield command


@pytest.mark.parametrize("sign", [1, -1])
def test_the_printed_gains_are_those_of_a_textbook_pid(sign):
    given = PidGains((LoopGains(8.0 * sign, 0.9 * sign, 12.0 * sign, 2.5, 0.4),), (15.0,))
    policy = pid_policy(oven.task, given, np.array([50.0]))
    (gains,), (offset,) = gains_of(policy, oven.task)
    assert [*gains, offset] == pytest.approx([*given.loops[0], 15], rel=1e-4)
    times = np.arange(200)
    readings = np.transpose([50 + 12 * np.sin(times / 12), np.where(times < 90, 48, 53)])
    state = policy.new_state()
    commands = [policy.act(each, state)[0] for each in readings]
    np.testing.assert_allclose(commands, list(plain_pid(gains, offset, readings)), atol=0.01)
    assert {0, 100} <= set(commands) and policy.network.links == 4


def test_tuning_is_as_good_as_scipy_and_the_same_on_any_threads():
    task, seeds = oven.task, scoring_seeds(1, 128)
    with ee.Lanes(1) as lanes:

        def cost(x):
            gains = PidGains((LoopGains(*np.exp(x[:4]), x[4]),), (10 * x[5],))
            policy = pid_policy(task, gains, np.zeros(1))
            players = np.zeros(len(seeds), np.int32)
            return -lanes.play(task, policy.wiring, policy.networks, players, seeds).returns.mean()

        start = [*np.log([6, 0.4, 10, 1]), 1, -2]
        peer = minimize(cost, start, method="Powell", options={"maxfev": 400}).fun
        policy = ee.pid(task, on=lanes)
    assert -ee.evaluate(policy, task, episodes=128, seed=1).mean < 1.01 * peer
    with ee.Lanes(2) as lanes:
        assert tune_pid(dataclasses.replace(task), on=lanes) == tune_pid(task)


def test_with_the_tasks_inputs_it_is_the_same_controller():
    error = ee.Difference("setpoint", "air", limit=5)
    task = dataclasses.replace(oven.task, inputs=[error, ee.Rate("air"), ee.LastAction()])
    lean, wide = ee.pid(task), ee.pid(task, with_inputs=True)
    assert wide.wiring.features[:3] == wiring_for(task).features and wide.network.links == 4
    assert ee.evaluate(wide, task, episodes=20) == ee.evaluate(lean, task, episodes=20)


def test_mixed_loops_with_a_constant_setpoint_and_a_reversed_plant():
    """The sum of the commands moves one output, and their difference moves the other backwards."""
    lag, back = lti([1], [4, 1]), lti([-1], [4, 1])
    action = ee.Continuous([-3, -3], [3, 3], name=["a", "b"])
    loops = [
        ee.Loop("sum", "sum setpoint", {"a": 1, "b": 1}),
        ee.Loop("twist", 0.5, {"a": -1, "b": 1}),
    ]
    task = ee.linear_task(
        [[lag, lag], [lag, back]],
        action=action,
        setpoint=([-1, 0.5], [1, 0.5]),
        outputs=["sum", "twist"],
        dt=0.5,
        max_steps=60,
        loops=loops,
    )
    policy, gains = ee.pid(task), tune_pid(task).gains
    assert ee.evaluate(policy, task, episodes=100).success > 0.95
    assert gains.loops[0].kp > 0 > gains.loops[1].kp and gains.loops[1].kff == 0
    np.testing.assert_allclose(gains_of(policy, task).loops, gains.loops, rtol=1e-3)
    space = space_of(task)
    point = space.sample(0, 2)[1]
    found = space.gains_in(space.networks(point[None]).network(0).pruned())
    np.testing.assert_allclose(found.loops, space.gains_at(point).loops, rtol=1e-4)
    ee.to_int16(policy, task)  # which refuses one that scores less


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"loops": []}, "which signal follows which setpoint"),
        ({"action": ee.Discrete(2)}, "Continuous"),
        ({"action": ee.Continuous([0, 0], [1, 1])}, "which actuator"),
    ],
)
def test_a_task_that_no_pid_can_control_is_refused(changes, message):
    with pytest.raises(ee.InputError, match=message):
        ee.pid(dataclasses.replace(oven.task, **changes))


def test_a_lead_is_paired_and_says_when_the_pid_will_do():
    task, tuned = oven.task, ee.pid(oven.task)
    (gains,), offsets = tune_pid(task).gains
    slow = pid_policy(task, PidGains((gains._replace(kp=gains.kp / 2),), offsets), np.zeros(1))
    lead = ee.baselines(task, slow, episodes=200).leads["PID"]
    ours, theirs = (ee.evaluate(each, task, episodes=200) for each in (slow, tuned))
    assert lead.score.mean == pytest.approx(ours.mean - theirs.mean)
    assert lead.score.margin < (ours.interval[1] - ours.mean) / 2
    assert not lead.is_ahead and str(lead).endswith("The PID is all that is needed.")
    ahead = lead._replace(score=lead.score._replace(mean=-lead.score.mean))
    assert ahead.is_ahead and "more than the PID" in str(ahead) and "needed" not in str(ahead)
