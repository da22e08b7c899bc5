import math
from dataclasses import replace

import numpy as np
import pytest
from support.fitting import GUESS, TRUE, play, rubbing_step, spring, spring_step, steps_of

import edgeevo as ee
from edgeevo.sim.identification import api, shooting
from edgeevo.sim.identification.held_out import HeldOut
from edgeevo.sim.identification.segments import Data
from edgeevo.sim.tasks import cartpole

NOISY = spring().with_imperfections(noise=0.01)
GUESSED = spring().with_parameters(**GUESS)


def fit_of(task, logs, **options):
    return ee.identify(task, logs, **{"threads": 1, "correction": False} | options)


def test_it_finds_the_parameters_from_guesses_that_are_off_by_three():
    fit = fit_of(GUESSED, play(NOISY))
    assert fit.parameters == pytest.approx(TRUE, rel=0.02)  # and not the reward's weight
    assert fit.imperfections == {"delay": 0} and not fit.cautions
    assert fit.noise["position"] == pytest.approx(0.01, rel=0.15)
    assert fit.validation_rmse["position"] < 0.012 < 0.2 < fit.initial_rmse["position"]
    assert fit.task.parameters == fit.parameters | {"weight": 1.0}
    for name, (low, high) in fit.task.imperfections.vary.items():
        assert 0.97 * TRUE[name] < low < high < 1.03 * TRUE[name]


def test_it_finds_the_imperfections_that_training_simulates():
    true = {"delay": 3.5, "lag": 0.2, "dead_zone": 0.8}
    plant = spring().with_imperfections(**true, offset={"position": -0.3}, noise=0.001)
    fit = fit_of(GUESSED, [play(plant, seed) for seed in range(2)])
    assert fit.imperfections == pytest.approx(true | {"offset.position": -0.3}, rel=0.03)
    again = fit.task.with_imperfections(noise=0)
    assert play(again, 5).observations == pytest.approx(play(plant, 5).observations, abs=0.01)


def test_what_is_fixed_stays_as_the_task_has_it():
    task = spring().with_imperfections(delay=(0, 2), vary={"mass": 0.1}).with_parameters(spring=3)
    fit = fit_of(task, play(NOISY.with_imperfections(delay=1)), fixed=["mass", "delay"])
    assert set(fit.parameters) == {"damping", "spring"} and fit.delay == 1
    assert fit.task.imperfections.delay == (0, 2) and fit.task.imperfections.vary["mass"] == 0.1


def test_a_free_parameter_without_effect_is_named_and_the_delay_is_still_fitted():
    fit = fit_of(spring(), play(NOISY.with_imperfections(delay=2)), free=["weight"])
    assert (fit.parameters, fit.delay) == ({}, 2)
    assert fit.cautions == ["The logs say little about weight."]


def test_a_log_in_which_nothing_moves_is_refused():
    with pytest.raises(ee.InputError, match="No reading changes"):
        fit_of(spring(), ee.Log(np.ones((50, 1)), np.zeros((50, 1))))


def test_the_intervals_hold_the_truth_and_are_no_wider_than_the_scatter():
    errors = []
    for seed in range(10):
        fit = fit_of(spring(), play(replace(NOISY, max_steps=150), seed))
        errors += [(2 * TRUE[n] - a - b) / (b - a) for n, (a, b) in fit.intervals.items()]
    assert 0.7 < 1.96 * np.sqrt(np.mean(np.square(errors))) < 1.3


def test_an_unstable_plant_is_fitted_in_closed_loop_and_its_masses_are_told_only_in_ratio():
    task = replace(ee.load_task("swing-up"), reset=cartpole.start_upright)
    true = {"cart_mass": 1.2, "pole_mass": 0.2, "half_length": 0.7}
    plant = task.with_parameters(**true).with_imperfections(delay=1, noise=0.002)
    dither = steps_of(task, 0, hold=3, size=0.3)
    log = play(plant, 0, lambda seen, step: seen @ [1.5, 3, 0, 45, 11] + dither(seen, step))
    fit = fit_of(task, log, fixed=["gravity"])
    found = fit.parameters
    assert fit.delay == 1 and fit.horizon < 100 < len(log.actions)
    assert found["half_length"] == pytest.approx(0.7, rel=0.01)
    assert found["cart_mass"] / found["force_gain"] == pytest.approx(1.2, rel=0.01)
    assert fit.unidentifiable == [{"cart_mass": 1, "pole_mass": 1, "force_gain": 1}]
    assert "cannot tell cart_mass, pole_mass, force_gain apart" in fit.cautions[0]
    (low, high), (least, most) = (
        fit.intervals["cart_mass"],
        fit.task.imperfections.vary["cart_mass"],
    )
    assert low < 1.2 < high and high / low > 5 and most / least < 1.05


def test_an_encoder_that_rounds_and_wraps_is_followed():
    def step(state, torque, p, random):
        speed = state[1] + p.dt * (p.gain * torque - p.drag * state[1])
        return (state[0] + p.dt * speed, speed), 0.0, False

    task = spring(
        step,
        observe=lambda state, p: (round(state[0] * 256 / math.tau) % 256,),
        observations=[ee.Signal("angle", turn=256)],
        parameters={"gain": 4.0, "drag": 0.5},
    )
    fit = fit_of(task.with_parameters(gain=1.5, drag=1.5), play(task))
    assert fit.parameters == pytest.approx(task.parameters, rel=0.002)


def test_the_delay_of_a_choice_is_a_whole_number():
    task = ee.load_task("cartpole")
    plant = task.with_parameters(half_length=1.0).with_imperfections(delay=2, noise=0.001)
    logs = [play(plant, seed, steps_of(plant, seed, hold=1)) for seed in range(5)]
    fit = fit_of(task, logs, free=["half_length"])
    assert fit.task.imperfections.delay == 2
    assert fit.parameters == pytest.approx({"half_length": 1.0}, rel=0.01)


def test_a_log_may_start_while_a_delayed_plant_is_running():
    plant = NOISY.with_imperfections(delay=12)
    log = play(plant, 0, steps_of(plant, 0, hold=40))
    fit = fit_of(GUESSED, ee.Log(log.observations[95:], log.actions[95:]))
    assert fit.imperfections == {"delay": 12} and fit.misfit < 1.15


def test_lost_and_wild_readings_do_little_harm():
    log = play(NOISY)
    log.observations[::3] = log.observations[200:260] = np.nan
    log.observations[[50, 301]] = 1000
    assert fit_of(GUESSED, log).parameters == pytest.approx(TRUE, rel=0.03)


def looping_step(state, force, p, random):
    left = 1.0
    while left > 0.6 + 0 * state[0]:  # only numba takes this
        left -= 0.5
    return spring_step(state, force, p, random)


def opaque_step(state, force, p, random):
    return spring_step(state, float(repr(force)), p, random)


def disturbed_step(state, force, p, random):
    return spring_step(state, force + random.normal(0, 0.01) + random.uniform(0, 0.01), p, random)


def counting_step(state, force, p, random):
    motion, reward, done = spring_step(state[:2], force + state[2] % 20 / 10, p, random)
    return (*motion, state[2] + 1), reward, done


@pytest.mark.parametrize(
    ("task", "backend"),
    [
        (spring(looping_step), "numba"),
        (spring(opaque_step, max_steps=50), "python"),
        (spring(disturbed_step), "traced"),
        (replace(spring(counting_step), reset=lambda p, random: (0.5, 0.0, 0)), "traced"),
        (spring().with_frame_skip(3).with_imperfections(substeps=2), "traced"),
    ],
    ids=["numba", "python", "random", "counter", "frame skip"],
)
def test_each_kind_of_plant_is_fitted(task, backend):
    assert task.backend.name == backend
    fit = fit_of(task.with_parameters(**GUESS), play(task.with_imperfections(noise=0.002)))
    assert fit.parameters == pytest.approx(TRUE, rel=0.02)


def test_a_differential_equation_with_an_array_an_integer_and_a_zero_is_fitted():
    task = ee.ode_task(
        [0.5, 0.0],
        lambda t, x, u, a, gain, load: a @ x + np.array([0, gain * u + load]),
        reward=lambda before, u, after, p: 0.0,
        action=ee.Continuous(-1, 1),
        parameters={"a": np.array([[0, 1], [-4, -0.5]]), "gain": 2, "load": 0.0},
        dt=0.05,
        max_steps=300,
    )
    plant = task.with_parameters(a=[[0, 1], [-9, -1]], gain=3.5, load=-0.7)
    fit = fit_of(task, play(plant.with_imperfections(noise=0.002)))
    true = {"a[0, 1]": 1, "a[1, 0]": -9, "a[1, 1]": -1, "gain": 3.5, "load": -0.7}
    assert fit.parameters == pytest.approx(true, rel=0.02)
    assert fit.task.p.a == pytest.approx(plant.p.a, rel=0.02)


def test_a_correction_learns_what_the_equations_lack():
    plant = spring(rubbing_step).with_imperfections(noise=0.002)
    logs, fresh = [play(plant, seed) for seed in range(2)], play(plant, 9)
    plain, fit = (fit_of(spring(), logs, validate=fresh, correction=each) for each in (False, True))
    assert plain.misfit > 5 and "lacks something" in plain.cautions[-1]
    assert fit.corrected and fit.task.backend.name == "traced"
    assert fit.validation_rmse["position"] < plain.validation_rmse["position"] / 3

    def error(task):  # in the kernel that trains
        return np.std(play(task.with_imperfections(noise=0), 9).observations - fresh.observations)

    assert error(fit.task.with_imperfections(vary={})) < error(plain.task) / 3
    # The misfit that the correction has removed is not left in the domain randomisation.
    wide, narrow = (np.ptp(each.task.imperfections.vary["mass"]) for each in (plain, fit))
    assert narrow < wide / 3


def test_a_correction_that_does_not_help_on_held_out_rows_is_dropped():
    log = play(spring().with_imperfections(noise=0.001))
    drift = np.random.default_rng(0).normal(0, 0.002, 419)
    log.observations[:, 0] += np.convolve(drift, np.ones(20), "valid")
    fit = fit_of(spring(), log, correction=True)
    assert fit.misfit > 2 and not fit.corrected
    assert all(low < TRUE[name] < high for name, (low, high) in fit.intervals.items())


def sine(size, period):
    return lambda seen, step: [size * math.sin(math.tau * step / period)]


def test_the_repeats_of_held_out_commands_are_held_out_too():
    commands = np.random.default_rng(0).normal(size=(1000, 2))
    plain = HeldOut.of(Data.of([ee.Log(commands[:, :1], commands)]))
    assert plain.rows.sum() == 200 and plain.is_new and not plain.has_repeats
    commands[450:570] = commands[190:310]
    held_out = HeldOut.of(Data.of([ee.Log(commands[:, :1], commands)]))
    assert np.flatnonzero(held_out.rows & ~plain.rows).tolist() == [*range(459, 559)]
    assert held_out.is_new and held_out.has_repeats


def sticking_step(state, force, p, random):
    """The spring with a friction that remembers its direction, which no correction can."""
    friction = state[2] + p.dt * (state[1] - abs(state[1]) * state[2]) / 0.4
    motion, reward, done = spring_step(state[:2], force - 2 * friction, p, random)
    return (*motion, friction), reward, done


@pytest.mark.parametrize("period", [60, 130])
def test_a_correction_that_only_learns_a_repeated_motion_is_dropped(period):
    plant = replace(spring(sticking_step), reset=lambda p, random: (0.0, 0.0, 0.0))
    log = play(plant.with_imperfections(noise=0.0005), 0, sine(4, period))
    fit = fit_of(spring(), log, correction=True)
    assert fit.misfit > 5 and not fit.corrected


def test_a_correction_of_a_repeated_motion_is_kept_if_it_leaves_only_noise():
    plant = spring(rubbing_step).with_imperfections(noise=0.002)
    logs, other = [play(plant, 0, sine(size, 42)) for size in (1.5, 5)], play(plant, 9)
    fits = (fit_of(spring(), logs, correction=each) for each in (False, True))
    plain, corrected = (np.nanstd(x.predict(other, known=30) - other.observations) for x in fits)
    assert corrected < plain / 5


def test_a_correction_that_does_not_help_on_the_validation_logs_is_dropped():
    log = play(spring(rubbing_step).with_imperfections(noise=0.002))
    plain = fit_of(spring(), log)
    without_friction = play(plain.task.with_imperfections(vary={}), 1)
    assert "--validate" in fit_of(spring(), log, correction=True).cautions[-1]
    assert not fit_of(spring(), log, correction=True, validate=without_friction).corrected


def test_a_long_log_is_searched_in_part_and_fitted_whole_by_any_number_of_threads(monkeypatch):
    log = play(replace(NOISY, max_steps=2400))
    whole = fit_of(GUESSED, log, horizon=1.25)
    monkeypatch.setattr(api, "SEARCH_ROWS", 600)
    monkeypatch.setattr(shooting, "CHUNK", 4000)
    one, two = (fit_of(GUESSED, log, horizon=1.25, threads=count) for count in (1, 2))
    assert one.parameters == two.parameters == pytest.approx(TRUE, rel=0.01)
    assert np.ptp(one.intervals["mass"]) < 1.2 * np.ptp(whole.intervals["mass"])
    np.testing.assert_array_equal(*(fit.predict(log, known=2000) for fit in (one, two)))


def test_a_prediction_reads_only_the_known_rows():
    fit, log = fit_of(GUESSED, play(NOISY)), play(NOISY, 3)
    predicted = fit.predict(log, known=30)
    assert np.std((predicted - log.observations)[1:]) < 0.012
    log.observations[30:] = 7
    assert fit.predict(log, known=30)[1:] == pytest.approx(predicted[1:], abs=1e-9)


@pytest.mark.parametrize(
    ("task", "rows", "options", "message"),
    [
        (spring(), 400, {"free": ["mas"]}, "no parameter 'mas'.*mass"),
        (spring(), 400, {"horizon": 0.01}, "horizon must be between"),
        (spring(), 10, {}, "at least 20 rows"),
        (ee.load_task("swing-up"), 400, {}, "needs 5 observations"),
        ("gym:Pendulum-v1", 400, {}, "Write its equations as a Task"),
    ],
)
def test_what_cannot_be_fitted_is_refused(task, rows, options, message):
    log = play(replace(NOISY, max_steps=rows))
    with pytest.raises(ee.InputError, match=message):
        ee.identify(ee.load_task(task) if isinstance(task, str) else task, log, **options)
