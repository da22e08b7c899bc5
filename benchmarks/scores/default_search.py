"""What `train` gives with no flags, on plants that are hard in different ways."""

import sys
import time
from statistics import median

import numpy as np

import edgeevo as ee
from benchmarks.harness import ROOT, benchmark
from benchmarks.measuring import timed, warm_up
from edgeevo.sim.evaluation import scoring_seeds

USERS_PLANTS = "quadrotor_scalar", "heavy_swing_up", "wheel_pendulum", "bicopter", "maglev"
UNSEEN_PLANTS = "crane", "elastic_arm", "distillation_column", "magnetic_bearings"
# The least share of successes, the most links, and the most movement in a step while it holds.
TARGETS = {"quadrotor": (0.97, 200, 1), "swing-up": (0.97, 12, 1), "furuta": (0.98, 12, 0.04)}
OTHER_TARGETS, MOST_SECONDS = (0.97, 300, 1), 20
MOVEMENT_EPISODES = 64


def plants():
    """Return what `load_task` takes for each plant that is here, by its name."""
    files = [ROOT.parent / "shared" / "plants" / f"{name}.py" for name in USERS_PLANTS]
    files += [ROOT / "benchmarks" / "scores" / "plants" / f"{name}.py" for name in UNSEEN_PLANTS]
    return {name: name for name in TARGETS} | {file.stem: file for file in files if file.exists()}


@benchmark
def default_search(bench):
    """The default champion's success, size and movement, and the time that it takes.

    Success is on 1,000 fresh episodes. Movement is the mean change of a command in a step, as a
    share of its range, in the last fifth of an episode. Seconds are on two threads, without
    compilation. The defaults were tuned on seeds from 100 up, and never on the last four plants.
    """
    columns = (
        "Seeds that meet it",
        "Success",
        "Score",
        "Links",
        "Movement",
        "Seconds",
        "CPU seconds",
    )
    bench.table("Plant", *columns, "Met")
    for name in bench.rows(plants(), tiny=["swing-up"]):
        task, rows = ee.load_task(plants()[name]), []
        warm_up(task, ee.Neat())
        for seed in bench.seeds(10):
            run, cpu = timed(
                ee.train, task, seed=seed, threads=2, clock=time.process_time, **bench.budget()
            )
            score = ee.evaluate(run.champion, task, episodes=bench.size(1000, 10), seed=seed)
            links, moved = run.champion.network.links, movement(run.champion, task)
            rows.append((score.success, score.mean, links, moved, run.seconds, cpu))
            print(name, f"seed {seed}:", *(f"{each:.5g}" for each in rows[-1]), file=sys.stderr)
        least_success, most_links, most_movement = TARGETS.get(name, OTHER_TARGETS)
        success, scores, links, moved, seconds, cpu = np.transpose(rows)
        met = (success >= least_success) & (links <= most_links) & (moved <= most_movement)
        met &= seconds <= MOST_SECONDS
        cells = spread(success, ".1%"), spread(scores, ".4g"), spread(links, ".0f")
        cells += spread(moved, ".1%"), spread(seconds, ".1f"), spread(cpu, ".1f")
        bench.row(name, f"{met.sum()} of {len(met)}", *cells, bench.target(met.all()))


def movement(policy, task):
    """Return the mean change of a command in a late step, as a share of its range."""
    starts, players = scoring_seeds(0, MOVEMENT_EPISODES), np.zeros(MOVEMENT_EPISODES, np.int32)
    with ee.Lanes(threads=1) as lanes:
        played = lanes.play(task, policy.wiring, policy.networks, players, starts, record=True)
    episodes = np.split(played.transitions.actions, np.cumsum(played.steps + 1)[:-1])
    late = (each[:-1][-max(2, task.max_steps // 5) :] for each in episodes if len(each) > 2)
    changes = np.concatenate([np.abs(np.diff(each, axis=0)) for each in late])
    return float((changes / np.ptp(policy.wiring.action.bounds, axis=1)).mean())


def spread(values, style):
    """Return the median, and the least and the greatest."""
    return f"{median(values):{style}} ({min(values):{style}} to {max(values):{style}})"
