import dataclasses
import math

import numpy as np
import pytest
from support import oven

import edgeevo as ee
from edgeevo.sim.analysis.pid import LoopGains, PidGains, pid_policy
from edgeevo.sim.analysis.step_response import step_response
from edgeevo.sim.evaluation import scoring_seeds
from edgeevo.sim.rollout.python_loop import rollout_steps


def controller(task, *gains):
    return pid_policy(task, PidGains((LoopGains(*gains),), (0.0,)), np.zeros(1))


@pytest.mark.parametrize(
    ("above", "below", "gains"),
    [
        ([1], [1, 3, 2], (6.0, 6.0, 0.1, 0.1, 0.0)),
        ([1], [1, 3, 2], (1.0, 1.0, 0.1, 0.1, 0.3)),  # no overshoot
        ([1, -2], [1, 3, 2], (-0.8, -0.6, -0.1, 0.2, 0.0)),  # it first moves the wrong way
    ],
)
@pytest.mark.parametrize("setpoint", [0.7, -2.0])
def test_metrics_are_those_of_python_control(above, below, gains, setpoint):
    control = pytest.importorskip("control")
    dt, (kp, ki, kd, filter_time, kff) = 0.05, gains
    model, action = control.tf(above, below), ee.Continuous(-50, 50)
    task = ee.linear_task(model, action=action, setpoint=(setpoint,) * 2, dt=dt, max_steps=600)
    info = ee.step_info(controller(task, *gains), task.ideal(), episodes=1)

    z, kept = control.tf([1, 0], [1], dt), math.exp(-dt / filter_time)
    on_error = kp + ki * dt * z / (z - 1)
    on_rate = kd * (1 - kept) * (z - 1) / (z - kept) / dt
    loop = control.feedback(control.c2d(model, dt), on_error + on_rate) * (on_error + kff)
    times, response = control.step_response(loop.minreal(), dt * np.arange(601))
    expected = control.step_info(response, times, final_output=1.0)
    assert info["overshoot"][0] == pytest.approx(expected["Overshoot"], abs=0.01)
    assert info["rise_time"][0] == pytest.approx(expected["RiseTime"])
    assert info["settling_time"][0] == pytest.approx(expected["SettlingTime"])
    assert info["steady_error"][0] == pytest.approx(abs(setpoint * (1 - response[-1])), abs=1e-4)


def test_a_response_that_never_rises_does_not_meet_an_overshoot():
    control = pytest.importorskip("control")
    model, dt = control.tf([1], [1, 1]), 0.05
    task = ee.linear_task(model, action=ee.Continuous(-50, 50), setpoint=(1, 1), dt=dt)
    task = task.ideal().with_specifications(overshoot=1)

    def judged(kp):
        """Under proportional control, the signal comes to rest at kp / (1 + kp)."""
        times, response = control.step_response(control.feedback(kp * control.c2d(model, dt)))
        info = ee.step_info(controller(task, kp, 1e-9, 1e-9, 1, 0), task, episodes=1)
        return info, lambda: control.step_info(response, times, final_output=1.0)

    near, theirs = judged(15)
    assert near.passed and near["overshoot"][0] == theirs()["Overshoot"] == 0
    short, theirs = judged(4)
    with pytest.raises(IndexError):
        theirs()
    assert not short.passed and "does not rise to 90%" in short.verdict
    assert short.measurements[0].text(short["overshoot"][0]) == "no rise"


def scripted(signal, setpoint, turn=0.0, **loop):
    """Measure a plant that plays these values, whatever its controller does."""
    task = ee.Task(
        lambda p, random: (0,),
        lambda state, action, p, random: ((state[0] + 1,), 0.0, False),
        observe=lambda state, p: (p.signal[state[0]], p.setpoint[state[0]]),
        observations=[ee.Signal("y", turn=turn), "r"],
        parameters={"signal": np.array(signal, float), "setpoint": np.array(setpoint, float)},
        loops=[ee.Loop("y", "r", **loop)],
        action=ee.Continuous(-1, 1),
        dt=0.5,
        max_steps=len(signal) - 1,
    )
    info = ee.step_info(controller(task, 1, 1, 1, 1, 0), task, episodes=1)
    return [each.values[0] for each in info.measurements]


def test_the_worst_of_several_steps_counts():
    signal = [0, 0, 5, 11, 10, 10, 9, 8.5, 7.5, 8.02]
    setpoint = [0, 10, 10, 10, 10, 8, 8, 8, 8, 8]
    assert scripted(signal, setpoint) == pytest.approx([25, 1, 2, 0.02], rel=1e-4)
    large = scripted(signal, setpoint, smallest_step=3)
    assert large == pytest.approx([10, 0.5, 1.5, 0.02], rel=1e-4)
    assert scripted(signal, setpoint, duration=2) == pytest.approx([25, 1, 2, 0.02], rel=1e-4)
    assert np.isnan(scripted(signal, setpoint, duration=3)).all()


def test_a_load_after_the_duration_counts_only_for_the_steady_error():
    signal, setpoint = [0, 5, 10, 10, 10, 14, 12, 11, 11, 11], [10] * 10
    assert scripted(signal, setpoint) == pytest.approx([40, 0.5, math.inf, 1])
    assert scripted(signal, setpoint, duration=2) == pytest.approx([0, 0.5, 1, 1])


def test_an_angle_steps_the_short_way_round():
    signal = [350, 355, 5, 12, 10, 10, 10, 10, 10, 10]
    assert scripted(signal, [10] * 10, turn=360) == pytest.approx([10, 1, 2, 0])


GAINS = 6.0, 0.6, 10.0, 2.0, 0.0


def play(policy, task, count=100):
    players, seeds = np.zeros(count, np.int32), scoring_seeds(0, count)
    with ee.Lanes(1) as lanes:
        return lanes.play(task, policy.wiring, policy.networks, players, seeds)


@pytest.mark.parametrize("skip", [1, 2])
def test_only_episodes_that_miss_lose_reward_and_fail(skip):
    free = oven.task.with_frame_skip(skip)
    policy = controller(free, *GAINS)
    overshoot = ee.step_info(policy, free, episodes=100)["overshoot"]
    limit = np.sort(overshoot)[59:61].mean()
    task = free.with_specifications(overshoot=limit, penalty=1000)
    before, after, missed = play(policy, free), play(policy, task), overshoot > limit
    assert (after.succeeded == ~missed).all() and missed.sum() == 40
    lost = before.returns - after.returns
    assert not lost[~missed].any() and (lost[missed] > 1000).all() and (lost < 2000).all()
    assert (np.diff(lost[np.argsort(overshoot)]) >= 0).all()
    info = ee.step_info(policy, task, episodes=100)
    assert not info.passed and "in 60 of 100 episodes" in info.verdict
    assert ee.step_info(policy, task.with_specifications(share=0.6), episodes=100).passed
    assert ee.evaluate(policy, task, episodes=100).success == 0.6


def test_bounds_are_on_true_signals_hidden_states_and_commands():
    task = oven.task.ideal().with_specifications(
        highest={"element": 55, "air": 100, "power": 100}, lowest={"power": 0}
    )
    policy, seed = controller(task, *GAINS), int(scoring_seeds(0, 1)[0])
    state, commands = policy.new_state(), []

    def act(seen):
        commands.append(float(policy.act(seen, state)[0]))
        return commands[-1]

    element, air, *_ = np.transpose([s for s, _ in task.backend.run_in_python(seed, act)])
    info = ee.step_info(policy, task, episodes=1)
    assert info["highest", "element"][0] == pytest.approx(element.max(), rel=1e-5)
    assert info["highest", "air"][0] == pytest.approx(air.max(), rel=1e-5)
    assert info["lowest"][0] == pytest.approx(min(commands), abs=1e-3)
    assert [each.signal for each in info.required if each.missed[0]] == ["element"]
    np.testing.assert_allclose(step_response(policy, task, seed)[1][0], air, rtol=1e-5)

    # With no gain to speak of, the noise cannot reach the plant, and must not be measured.
    idle, noisy = controller(task, 1e-9, 1e-9, 1e-9, 1, 0), task.with_imperfections(noise=5.0)
    assert ee.step_info(idle, noisy, episodes=1)["highest", "air"][0] == pytest.approx(air[0])


def test_the_wrapper_changes_no_observation():
    required = oven.task.with_specifications(overshoot=1)
    seen = [
        [s.result.observations for s in rollout_steps(task, [1, 2], lambda *_: np.full(2, 50.0))]
        for task in (oven.task, required)
    ]
    np.testing.assert_array_equal(*seen)


def test_a_limit_that_is_never_measured_is_not_met():
    loops = [ee.Loop("air", "setpoint", smallest_step=100)]
    task = dataclasses.replace(oven.task, loops=loops).with_specifications(overshoot=5)
    info = ee.step_info(controller(task, *GAINS), task, episodes=4)
    assert not info.passed and "no episode had a step" in info.verdict


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"loops": [ee.Loop("aire", "setpoint")]}, "Did you mean 'air'"),
        ({"loops": [ee.Loop("air", 50, "fan")]}, "no actuator"),
        ({"loops": ee.Loop("air", 50)}, "are a list"),
        ({"loops": [ee.Loop("air", 50, duration=500)]}, "lasts only 120 s"),
        ({"loops": [], "specifications": ee.Specifications(overshoot=5)}, "which signal follows"),
        ({"specifications": ee.Specifications(overshoot=-1)}, "must be between"),
        ({"specifications": ee.Specifications(overshoot="5%")}, "must be a number"),
        ({"specifications": ee.Specifications(rise_time={"oil": 5})}, "no loop measures"),
        ({"specifications": ee.Specifications(highest=60)}, "each signal by name"),
        ({"specifications": ee.Specifications(highest={"elment": 60})}, "mean 'element'"),
    ],
)
def test_a_wrong_declaration_is_refused(changes, message):
    with pytest.raises(ee.InputError, match=message):
        ee.evaluate(controller(oven.task, *GAINS), dataclasses.replace(oven.task, **changes))
