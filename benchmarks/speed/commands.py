"""The wall time of whole commands, the first time and again."""

import json
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.baseline import on_both, run_python
from benchmarks.harness import ROOT, benchmark
from benchmarks.measuring import timed

# The most seconds, the first time and again.
TARGETS = {"--help": (None, 0.2), "train neat cartpole": (15, 1.5), "run quadrotor": (45, 15)}
CACHES = "NUMBA_CACHE_DIR", "ZIG_GLOBAL_CACHE_DIR", "XDG_CACHE_HOME", "TMPDIR"
PLANT = """
import math
import edgeevo as ee

def reset(p, random):
    return random.uniform(-math.pi, math.pi), 0.0

def step(state, torque, p, random):
    angle, speed = state
    speed += p.dt * (15.0 * math.sin(angle) + {gain} * torque)
    return (angle + p.dt * speed, speed), math.cos(angle), False

task = ee.Task(reset, step, action=ee.Continuous(-2, 2), dt=0.05, max_steps=200)
"""


def edgeevo(tree, folder, command, cold=True):
    """Return a command's output and its seconds. If `cold`, it has only the folder's caches."""
    caches = dict.fromkeys(CACHES if cold else (), folder)
    call = partial(run_python, tree, "-m", "edgeevo", *command.split(), cwd=folder, **caches)
    return timed(call, clock=time.perf_counter)


@benchmark
def command_time(bench):
    """The wall time of three commands on all cores, with empty caches and again."""
    bench.table("Command", "First time", "Target", "Again", "Target", "Met")
    for command in bench.rows(TARGETS, tiny=["--help"]):
        cells, met = [], True
        with tempfile.TemporaryDirectory() as folder:
            for most in TARGETS[command]:
                seconds = edgeevo(ROOT, folder, command)[1]
                cells += f"{seconds:.3g} s", f"{most} s" if most else ""
                met &= most is None or seconds <= most
        bench.row(f"`edgeevo {command}`", *cells, bench.target(met))


def runs_of_swing_up(bench, tree):
    """Return the seconds and the summary of the first run, and of later ones with each seed."""
    command = bench.size("run swing-up", "train es swing-up --generations 1")
    with tempfile.TemporaryDirectory() as folder:
        commands = [f"{command} --json --seed {seed}" for seed in (0, *bench.seeds(1))]
        results = [edgeevo(tree, folder, each, cold=not bench.tiny) for each in commands]
    return [(seconds, json.loads(output)) for output, seconds in results]


@benchmark
def main_job(bench):
    """The wall time of `edgeevo run swing-up` in this checkout, against the commit of `--against`.

    The first time has seed 0 and empty caches. It is run again for each of `--seeds`, by default
    0, with the caches that it left. The sides take turns, and each figure is a median.
    """
    ours, theirs = on_both(bench, partial(runs_of_swing_up, bench))
    bench.table("Run", "This checkout", bench.options.against, "Ratio", "Target", "Met")
    for name, which in ("First time", slice(1)), ("Again", slice(1, None)):
        now, then = (
            [run for runs in side for run in runs[which]] for side in (ours, theirs or ours)
        )
        ratio = median(run[0] for run in now) / median(run[0] for run in then)
        bench.row(name, _cell(now), _cell(then), f"{ratio:.2f}", 0.5, bench.target(ratio <= 0.5))


def _cell(runs):
    score, success, links = (
        median(summary[key] for _, summary in runs) for key in ("score", "success", "links")
    )
    seconds = median(seconds for seconds, _ in runs)
    return f"{seconds:.3g} s: {score:.1f}, {success:.1%}, {links:g} links"


def before_and_after_an_edit(bench, tree):
    """Return the seconds of a first `train`, and of another after the plant has been edited."""
    with tempfile.TemporaryDirectory() as folder:
        command, seconds = bench.size("train neat plant.py --generations 1", "--help"), []
        for gain in 3.0, 3.5:
            Path(folder, "plant.py").write_text(PLANT.format(gain=gain))
            seconds.append(edgeevo(tree, folder, command)[1])
    return seconds


@benchmark
def edited_plant(bench):
    """The wall time of `train --generations 1` on an edited plant, against the baseline's first.

    It is the whole command, so the champion's pruning and scoring count too.
    """
    ours, theirs = on_both(bench, partial(before_and_after_an_edit, bench))
    edited, first = median(each[1] for each in ours), median(each[0] for each in theirs or ours)
    bench.table("After an edit", "The baseline's first time", "Ratio", "Target", "Met")
    ratio = edited / first
    bench.row(
        f"{edited:.3g} s", f"{first:.3g} s", f"{ratio:.2f}", 0.33, bench.target(ratio <= 1 / 3)
    )
