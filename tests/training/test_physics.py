"""What a run reports does not rest on too coarse a step, and its seconds hold for any episode."""

import dataclasses
import math
import warnings

import pytest
from scipy.integrate import solve_ivp

import edgeevo as ee


def at_rest(p, random):
    return random.uniform(-0.01, 0.01), 0.0


def swing(state, push, p, random):
    """Explicit Euler feeds an oscillator energy, so that it swings high with no help."""
    angle, speed = state
    speed, angle = speed + p.dt * (0.02 * push - angle - 0.05 * speed), angle + p.dt * speed
    return (angle, speed), min(1.0, angle**2 + speed**2), False


def is_high(state, p):
    return state[0] ** 2 + state[1] ** 2 > 1


SWING = ee.Task(
    at_rest, swing, action=ee.Continuous(-1, 1), dt=0.25, max_steps=160, success=is_high
)
SMALL = ee.Neat(population=20, pruning=0)


def exact_end(policy):
    state = 0.01, 0.0
    for _ in range(SWING.max_steps):
        (push,) = policy.act(state)
        motion = lambda _, x: (x[1], 0.02 * push - x[0] - 0.05 * x[1])  # noqa: B023, E731
        state = solve_ivp(motion, (0, SWING.dt), state).y[:, -1]
    return state


def test_a_success_that_comes_from_the_step_is_not_reported(tmp_path):
    with pytest.warns(UserWarning, match="too coarse"):
        run = ee.train(SWING, SMALL, generations=3, out=tmp_path)
    assert ee.evaluate(run.champion, SWING).success > 0.9
    assert run.score.success == 0 and not is_high(exact_end(run.champion), None)
    with pytest.warns(UserWarning, match="too coarse"):
        resumed, straight = (
            ee.resume(tmp_path, SWING, generations=4),
            ee.train(SWING, SMALL, generations=4),
        )
    assert resumed.champion.digest == straight.champion.digest and resumed.score.success == 0


def test_nor_is_such_a_score():
    task = dataclasses.replace(SWING, success=None)
    with pytest.warns(UserWarning, match="too coarse"):
        run = ee.train(task, ee.Neat(population=20, pruning=0), generations=8)
    assert run.score.mean < 0.5 * ee.evaluate(run.champion, task).mean


def test_a_run_with_budget_left_goes_on_with_finer_steps(tmp_path):
    with pytest.warns(UserWarning, match="too coarse"):
        run = ee.train(SWING, SMALL, generations=6, target=10, out=tmp_path)
    assert (run.generations, run.task.substeps) == (6, 16)
    with warnings.catch_warnings(action="error"):
        assert ee.resume(tmp_path, SWING, generations=7).task.substeps == 16


def test_a_champion_that_never_succeeds_keeps_the_step_that_it_was_given():
    task = dataclasses.replace(SWING, success=lambda state, p: False)
    with warnings.catch_warnings(action="error"):
        assert ee.train(task, SMALL, generations=8).task is task


def test_a_comparison_reports_no_such_success():
    compared = ee.compare(SWING, [SMALL], seeds=2, steps=100_000, threads=1)
    assert compared.results["neat"].success == 0


def counting(state, push, p, random):
    angle, calls = state
    return (angle + p.dt * (push - angle), calls + 1), 1.0, calls > 200


def test_a_step_that_counts_its_calls_is_not_cut():
    task = dataclasses.replace(SWING, step=counting, success=lambda state, p: state[1] < 200)
    with warnings.catch_warnings(action="error"):
        assert ee.train(task, SMALL, generations=2).score.success == 1


def test_the_default_swing_up_and_its_smaller_sizes_survive_finer_steps():
    task = ee.load_task("swing-up")
    run, finer = ee.train(task), task.with_imperfections(substeps=16)
    assert run.task is task and run.score.success >= 0.99
    assert run.history[-1]["champion"] == pytest.approx(run.score.mean, rel=0.01)
    # A loss of 3% passes the check, whose 256 episodes measure it to within another 3%.
    assert ee.evaluate(run.champion, finer).success >= run.score.success - 0.06
    assert ee.evaluate(run.smallest(success=0.99), finer).success >= 0.9


@pytest.mark.parametrize("method", [SMALL, ee.QLearning()], ids=lambda m: m.name)
def test_seconds_stop_episodes_that_never_end(method):
    def drift(state, choice, p, random):
        return math.sin(state + choice), 1.0, False

    task = ee.Task(lambda p, random: random.random(), drift, action=ee.Discrete(2), max_steps=1e9)
    with pytest.raises(ee.InputError, match="Lower its max_steps"):
        ee.train(task, method, seconds=0.3)


def test_episodes_that_end_by_themselves_need_no_limit():
    task = dataclasses.replace(ee.load_task("mountain-car"), max_steps=1e9, hold=1, success=None)

    def fall(state, choice, p, random):
        return state, 1.0, random.random() < 0.01

    assert ee.train(dataclasses.replace(task, step=fall), SMALL, seconds=0.3).score.mean > 50
