"""Default champions beside a tuned PID and LQR, and training to a required overshoot."""

import dataclasses

import edgeevo as ee
from benchmarks.harness import ROOT, benchmark
from benchmarks.measuring import timed

USERS_PLANTS = ROOT.parent / "shared" / "plants"
# Steps of under 5 degrees are left out, since the sensor resolves 0.3. A load arrives at 400 s.
HEATER_LOOP = ee.Loop("temp", "setpoint", duration=400, smallest_step=5)
LOOPS = {
    "heater": [HEATER_LOOP],
    "maglev": [ee.Loop("gap", "wanted")],
    **{name: [] for name in ("bicopter", "furuta_rig", "quadrotor_scalar")},  # these have an LQR
}
SCIPY_PID = -330.5  # on the heater, with feed-forward and anti-windup
FRESH = 1000  # the seed of episodes that no run is scored on


def plants():
    """Return the file of each plant that is here, by its name."""
    files = {name: USERS_PLANTS / f"{name}.py" for name in LOOPS}
    found = {name: file for name, file in files.items() if file.exists()}
    return {**found, "dc_motor": ROOT / "examples" / "dc_motor.py"}


def load(name):
    task = ee.load_task(plants()[name])
    return dataclasses.replace(task, loops=LOOPS.get(name, task.loops))


@benchmark
def pid(bench):
    """The tuned PID on each plant with a setpoint, on the 1,000 episodes of `evaluate`.

    The target is that on the heater it is within 1% of a PID that scipy tuned, or better.
    """
    bench.table("Plant", "Seed", "Score", "Success", "CPU seconds", "Met")
    with_loops = [name for name in plants() if LOOPS.get(name, True)]
    for name in bench.rows(with_loops, tiny=["dc_motor"]):
        task = load(name)
        ee.pid(task, FRESH)  # compiles
        for seed in bench.seeds(10):
            policy, cpu = timed(ee.pid, task, seed)
            score = ee.evaluate(policy, task)
            met = bench.target(score.mean >= 1.01 * SCIPY_PID) if name == "heater" else ""
            bench.row(name, seed, f"{score.mean:.5g}", f"{score.success:.1%}", f"{cpu:.2f}", met)


@benchmark
def classical(bench):
    """The default champion's lead over the PID and LQR, on 1,000 paired fresh episodes.

    The target is that it never scores less or succeeds less often than either beyond the 95%
    interval, and that on the heater it scores more than the PID beyond that interval.
    """
    bench.table(
        "Plant", "Seed", "Links", "Score", "Success", "Beside", "Its success", "Lead", "Met"
    )
    for name in bench.rows(plants(), tiny=["dc_motor"]):
        task = load(name)
        for seed in bench.seeds(3):
            run, count = ee.train(task, seed=seed, **bench.budget()), bench.size(1000, 10)
            score = ee.evaluate(run.champion, run.task, episodes=count, seed=FRESH)
            own = name, seed, run.champion.network.links, f"{score.mean:.5g}", _success(score)
            others = ee.baselines(run.task, run.champion, episodes=count, seed=FRESH)
            for other, lead in others.leads.items():
                least = 1 if (name, other) == ("heater", "PID") else 0
                met = bench.target(lead.score.sign >= least and lead.success.sign >= 0)
                by = f"{lead.score.mean:+.4g} ± {lead.score.margin:.2g}"
                bench.row(*own, other, _success(lead.baseline), by, met)
            for other, reason in others.left_out.items():
                bench.row(*own, other, "", reason)


@benchmark
def specifications(bench):
    """Default training without and with a required overshoot, judged on 1,000 fresh episodes.

    The target is that the first champion misses the limit, and the second meets it in 95%. Scores
    and successes are those of the task without the limit.
    """
    limits = {name: most for name, most in (("heater", 2), ("dc_motor", 1)) if name in plants()}
    bench.table("Plant", "Overshoot", "Seed", "Trained with it", "Meets", "Score", "Success", "Met")
    for name in bench.rows(limits, tiny=["dc_motor"]):
        free, count = load(name), bench.size(1000, 10)
        required = free.with_specifications(overshoot=limits[name])
        for seed in bench.seeds(3):
            for task in free, required:
                champion = ee.train(task, seed=seed, **bench.budget()).champion
                info = ee.step_info(champion, required, episodes=count, seed=FRESH)
                score = ee.evaluate(champion, free, episodes=count, seed=FRESH)
                cells = f"{info.met.mean():.1%}", f"{score.mean:.5g}", _success(score)
                trained = "yes" if task is required else "no"
                met = bench.target(info.passed == (task is required))
                bench.row(name, f"{limits[name]}%", seed, trained, *cells, met)


def _success(score):
    return "" if score.success is None else f"{score.success:.1%}"
