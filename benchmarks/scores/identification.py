"""System identification: its errors on real logs, and its intervals and cost on simulated ones."""

import time
from dataclasses import replace

import numpy as np
import scipy.optimize  # noqa: F401 - so that no time includes the import
from scipy import signal

import edgeevo as ee
from benchmarks import real_plants as real
from benchmarks.harness import benchmark
from benchmarks.measuring import peak_megabytes, timed
from benchmarks.peers.environments import JAX_SYSID
from edgeevo.sim.plants.vector_env import VectorEnv
from edgeevo.sim.tasks import cartpole

MOST_SECONDS = 30


def rms(errors, axis=None):
    return np.sqrt(np.nanmean(np.square(errors), axis=axis))


def free_run_error(fit, log, known):
    return rms(fit.predict(log, known=known) - log.observations)


def tclab(correction):
    fit = ee.identify(real.TCLAB, real.tclab_log(), correction=correction)
    error, named = fit.rmse["T1"], fit.unidentifiable
    return (
        f"{error:.3f} °C; {fit.imperfections}; unidentifiable: {named}",
        error <= 0.25 and len(named) == 1,
        fit,
    )


def furuta(correction):
    """Predict 0.5 s from each 0.1 s of the 2 V file."""
    fit = ee.identify(real.FURUTA, [real.furuta_log(1), real.furuta_log(4)], correction=correction)
    log, errors = real.furuta_log(2), []
    for first in range(0, len(log.actions) - 150, 25):
        window = ee.Log(log.observations[first : first + 150], log.actions[first : first + 150])
        errors.append(np.degrees(fit.predict(window, known=25) - window.observations)[25:])
    whole, last = rms(errors, (0, 1)), rms(np.array(errors)[:, -1], 0)
    text = "{:.2f}° and {:.2f}°; at the end, {:.2f}° and {:.2f}°".format(*whole, *last)
    return text, (whole < [1.5, 4.6]).all(), fit


def tanks(correction):
    fit = ee.identify(real.TANKS, real.tanks_log("Est"), correction=correction)
    error = free_run_error(fit, real.tanks_log("Val"), known=50)
    return f"{error:.3f} V", error < 0.18 or not correction, fit


def emps(correction):
    fit = ee.identify(real.EMPS, real.emps_log("DATA_EMPS"), correction=correction)
    error, mass = free_run_error(fit, real.emps_log("DATA_EMPS_PULSES"), 20), fit.parameters["M"]
    met = abs(mass / 95.1 - 1) < 0.03 and (error < 2.64e-3 or not correction)
    return f"{1000 * error:.2f} mm; {mass:.1f} kg", met, fit


@benchmark
def identify_real(bench):
    """`identify` on the logs of four real plants, with and without the learned correction.

    The errors are those of free runs through test logs, and for the TCLab through the fitted log.
    The CPU time covers reading, fitting, testing and any compiling. The targets are the best
    published errors, in 30 s each.
    """
    if not real.DATA.is_dir():
        bench.skipped.add("the logs of real plants")
        return
    cases = {each.__name__: each for each in (tclab, furuta, tanks, emps)}
    bench.table("Plant", "Correction", "Test error", "CPU seconds", "Met")
    for name in bench.rows(cases, ["tclab"]):
        for correction in bench.size((False, True), (False,)):
            (text, met, fit), cpu = timed(cases[name], correction)
            kept = "kept" if fit.corrected else "dropped" if correction else "off"
            bench.row(name, kept, text, f"{cpu:.1f}", bench.target(met and cpu < MOST_SECONDS))


@benchmark
def vs_jax_sysid(bench):
    """The cascaded tanks' equations, alone and with a network, fitted here and by jax-sysid.

    Both start from the same guesses. A time is the CPU time of the fit, after imports. jax
    compiles in each process, and edgeevo loads its kernels from disk. The target is half the time.
    """
    if not real.DATA.is_dir():
        bench.skipped.add("the logs of real plants")
        return
    bench.table("Network", "Library", "Test error", "CPU seconds", "Met")
    for units in bench.size((0, 8), (0,)):
        log, test = real.tanks_log("Est"), real.tanks_log("Val")
        fit, ours = timed(ee.identify, real.TANKS, log, correction=bool(units), threads=1)
        bench.row(units, "edgeevo", f"{free_run_error(fit, test, 50):.3f}", f"{ours:.1f}")
        if result := JAX_SYSID.run(bench, real.DATA / "cascaded-tanks/dataBenchmark.csv", units):
            error, theirs = result
            bench.row(
                units, JAX_SYSID, f"{error:.3f}", f"{theirs:.1f}", bench.target(2 * ours <= theirs)
            )


def played(plant, seed, feedback, dither):
    """Return a log of an episode, with linear feedback and random steps in the command."""
    random, env, rows = np.random.default_rng(seed), VectorEnv(plant), []
    (low, high), pushes = plant.action.stage().bounds[0], random.uniform(-1, 1, plant.max_steps)
    env.start(seed, tag=0)
    while env.tags:
        seen = env.observations[0]
        command = np.clip(np.sum(seen * feedback) + dither * pushes[len(rows) // 5], low, high)
        rows.append((seen, [np.float32(command)]))
        env.step([command])
    return ee.Log(*(np.array(each, float) for each in zip(*rows, strict=True)))


@benchmark
def identify_intervals(bench):
    """How often the 95% intervals hold the truth, on one simulated episode for each seed.

    Each guess is three times too large or too small. The target is 90% to 99% for each plant.
    """
    upright = replace(ee.load_task("swing-up"), reset=cartpole.start_upright)
    pole = (
        upright.with_imperfections(delay=1, noise=0.01),
        ["pole_mass", "half_length", "force_gain"],
    )
    furuta = ee.load_task("furuta").ideal().with_imperfections(delay=1, noise=1.0)
    pendulum = ee.load_task("pendulum").with_imperfections(delay=1.5, dead_zone=0.3, noise=0.02)
    cases = {
        "pendulum": (pendulum, ["gravity", "mass"], 0, 2),
        "furuta": (furuta, ["arm_mass", "pendulum_length", "arm_friction", "resistance"], 0, 2),
        "balanced": (*pole, [1.5, 3, 0, 45, 11], 3),
        "balanced-without-dither": (*pole, [1.5, 3, 0, 45, 11], 0),
    }
    bench.table("Plant", "Intervals", "Hold the truth", "Median half-width", "Met")
    for name in bench.rows(cases, ["pendulum"]):
        (plant, free, *controller), held, widths = cases[name], [], []
        for seed in bench.seeds(50):
            factors = 3.0 ** np.random.default_rng(seed).choice([-1, 1], len(free))
            true = np.array([plant.parameters[each] for each in free])
            guess = plant.ideal().with_parameters(**dict(zip(free, true * factors, strict=True)))
            log = played(plant, 1000 + seed, *controller)
            fit = ee.identify(guess, log, free=free, correction=False, threads=1)
            low, high = np.transpose([fit.intervals[each] for each in free])
            held += [*((low <= true) & (true <= high))]
            widths += [*((high - low) / true / 2)]
        met = bench.target(0.9 <= np.mean(held) <= 0.99)
        bench.row(name, len(held), f"{np.mean(held):.1%}", f"{np.median(widths):.2%}", met)


@benchmark
def identify_scaling(bench):
    """The CPU time and the peak memory of a fit, against the rows of one simulated heater's log.

    The target is that neither grows faster than the log.
    """
    true, rows_before = {"Ua": 0.05, "Ub": 0.05, "CH": 7.0, "CS": 1.0}, None
    a = np.array([[1 - 0.05, 0.05], [0.05 / 7, 1 - 0.1 / 7]])
    transfer = signal.ss2tf(a, [[0], [0.032 / 7]], [[1, 0]], [[0]])
    bench.table("Rows", "CPU seconds", "Peak MB", "Error of Ua", "Met")
    for rows in bench.size((10_000, 100_000, 1_000_000), (1000,)):
        random = np.random.default_rng(0)
        power = random.uniform(0, 100, rows // 100).repeat(100)
        seen = (
            22.2 + signal.lfilter(transfer[0][0], transfer[1], power) + random.normal(0, 0.1, rows)
        )
        log, fits = ee.Log(seen[:, None], power[:, None]), []
        began = time.process_time()
        peak = peak_megabytes(lambda: fits.append(ee.identify(real.TCLAB, log, threads=1)))  # noqa: B023
        costs = np.array([time.process_time() - began, peak])
        met = bench.target(rows_before is None or (costs / rows <= 1.1 * rows_before).all())
        error, rows_before = fits[0].parameters["Ua"] / true["Ua"] - 1, costs / rows
        bench.row(f"{rows:,}", f"{costs[0]:.1f}", f"{peak:.0f}", f"{error:.1e}", met)
