"""How few episodes `ee.adapt` needs to win back a rig that differs from its task."""

import dataclasses
import functools
import math
import sys
import tempfile
import warnings

import numpy as np

import edgeevo as ee
from benchmarks.harness import benchmark
from benchmarks.measuring import cpu_with_children, score_of, timed
from benchmarks.scores.rig_recovery import DIFFERENCES
from edgeevo.sim.tasks import cartpole, quadrotor


def heavy(task):
    return task.with_parameters(**DIFFERENCES).with_imperfections(delay=1, noise=0.01)


def rough_step(state, command, p, random):
    """Lose 1 N to a dead zone and 1 N to dry friction, and 0.4% of the spin in every step."""
    force = command - min(max(command, -1.0), 1.0) - math.tanh(50 * state[1])
    after, done = cartpole.step_swing(state, force, p, random)
    return (*after[:3], 0.996 * after[3]), done


def rough(task):
    return dataclasses.replace(heavy(task), step=rough_step, source="")


def rebuilt_furuta(task):
    longer = {"pendulum_length": 0.16, "pendulum_mass": 0.032, "arm_mass": 0.12}
    changed = task.with_parameters(**longer, resistance=10.0, arm_friction=0.001)
    return changed.with_imperfections(vary={}, delay=2, dead_zone=0.25)


def weak_rotor_step(state, action, p, random):
    """Turn the first rotor 5% slower than it is asked to."""
    return quadrotor.step(state, (action + 1) * np.array([0.95, 1, 1, 1]) - 1, p, random)


def loaded_quadrotor(task):
    changed = dataclasses.replace(task, step=weak_rotor_step, source="")
    return changed.with_parameters(mass=0.032, lag=0.1).with_imperfections(delay=3)


# Each has its task, its rig, its episodes, the success that a seed must reach, and how many must.
CASES = {
    "heavy": ("swing-up", heavy, 3, 0.95, 0.9),
    "rough": ("swing-up", rough, 10, 0.9, 0.8),
    "furuta": ("furuta", rebuilt_furuta, 10, 0.9, None),
    "quadrotor": ("quadrotor", loaded_quadrotor, 10, 0.9, None),
}


@benchmark
def rig_adaptation(bench):
    """The success of a task's default champion on a rig that differs, before and after `adapt`.

    The rig is the virtual one, whose plant the host knows only by its telemetry. Success is over
    1,000 further episodes of that plant. Episodes are the most of any seed, and seconds are the
    median CPU time of one adaptation.
    """

    @functools.cache
    def champion(name, seed):
        return ee.train(ee.load_task(name), seed=seed, threads=1, **bench.budget()).champion

    bench.table("Rig", "Seeds that reach it", "Met", "Before", "After", "Episodes", "Seconds")
    for case in bench.rows(CASES, tiny=["heavy"]):
        name, differ, episodes, wanted, share = CASES[case]
        task = ee.load_task(name)
        if bench.tiny:  # too short to fit, so nothing is trained
            task = dataclasses.replace(task, max_steps=3, hold=1)
        runs = [
            one_run(champion(name, seed), task, differ(task), episodes, seed)
            for seed in bench.seeds(10 if share else 3)
        ]
        before, after, played, seconds = np.transpose(runs)
        reached = np.count_nonzero(after >= wanted)
        met = bench.target(reached >= share * len(runs)) if share else ""
        shares = (f"{each.min():.0%} to {each.max():.0%}" for each in (before, after))
        counts = f"{reached} of {len(runs)} reach {wanted:.0%}"
        bench.row(case, counts, met, *shares, f"{played.max():.0f}", f"{np.median(seconds):.0f}")


def one_run(start, task, plant, episodes, seed):
    options = {"plant": plant, "total_episodes": episodes, "seed": seed, "threads": 1}
    with tempfile.TemporaryDirectory() as out:
        adapted, seconds = timed(ee.adapt, start, task, out=out, **options, clock=cpu_with_children)
    with warnings.catch_warnings(action="ignore"):  # that the plant is not the one trained on
        before, after = (score_of(each, plant).success for each in (start, adapted.policy))
    print(  # since a row takes minutes
        f"seed {seed}: {before:.1%} to {after:.1%} in {adapted.rig_episodes} episodes and "
        f"{seconds:.0f} s, {'confirmed' if adapted.confirmed else 'not confirmed'}",
        file=sys.stderr,
    )
    return before, after, adapted.rig_episodes, seconds
