"""Schedulers that are evolved on job traces, beside the usual rules."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import edgeevo as ee
from benchmarks.harness import ROOT, benchmark
from benchmarks.measuring import peak_megabytes, timed, warm_up
from edgeevo.sim.evaluation import scoring_seeds

TRACES = ROOT.parent / "shared" / "data" / "traces"
LUBLIN, NASA = "lublin_256.swf", "NASA-iPSC-1993-3.1-cln.swf.gz"
# The file, its parameters, whether the wait is bound, and the most slowdown as a share of F1's.
CASES = {
    "lublin": (LUBLIN, {"backfill": False}, False, 0.5),
    "lublin-backfill": (LUBLIN, {}, False, 0.75),
    "lublin-bound": (LUBLIN, {"backfill": False}, True, 1.0),
    "lublin-backfill-bound": (LUBLIN, {}, True, 1.0),
    # This log's arrivals are really start times, so it has no queue at its own load.
    "nasa": (NASA, {"backfill": False, "load": 2}, False, None),
    "nasa-backfill": (NASA, {"load": 2}, False, None),
}


@benchmark
def job_traces(bench):
    """Default training on a trace's earlier half, against the rules on 256 windows of its later.

    On Lublin's trace, the targets are half of F1's slowdown without backfilling and three quarters
    with it, below every rule's, in 20 s of CPU time. With the longest wait bound to F1's, they are
    to keep that bound and to beat F1.
    """
    windows = scoring_seeds(0, bench.size(256, 2))
    for name in bench.rows(CASES, ["lublin-backfill-bound"]):
        file, parameters, bound, share = CASES[name]
        if not (TRACES / file).exists():
            bench.skipped.add(file)
            continue
        task = ee.load_task(TRACES / file).with_parameters(**parameters)
        rules = {rule: task.waits(rule, windows) for rule in task.baselines}
        f1, best = rules["F1"], min(each.slowdown for each in rules.values())
        task = task.with_parameters(max_wait=f1.longest_wait) if bound else task
        warm_up(task, ee.Neat(population=4))
        bench.table(name, "Slowdown", "Of F1's", "Longest wait, h", "Links", "CPU seconds", "Met")
        for rule, waits in rules.items():
            bench.row(rule, *cells(waits, f1))
        for seed in bench.seeds(10):
            run, cpu = timed(ee.train, task, seed=seed, threads=1, **bench.budget())
            waits, met = task.waits(run.champion, windows), ""
            if share:
                enough = not waits.overdue if bound else waits.slowdown < best
                met = bench.target(waits.slowdown <= share * f1.slowdown and enough and cpu <= 20)
            links = run.champion.network.links
            bench.row(f"seed {seed}", *cells(waits, f1), links, f"{cpu:.1f}", met)


def cells(waits, f1):
    ratio = waits.slowdown / f1.slowdown
    return f"{waits.slowdown:.1f}", f"{ratio:.2f}", f"{waits.longest_wait / 3600:.0f}"


@benchmark
def long_traces(bench):
    """The CPU time and the peak memory of loading a made-up SWF trace, and of default training."""
    bench.table("Jobs", "File, MB", "Loading, s", "Loading, MB", "Training, s", "Training, MB")
    with tempfile.TemporaryDirectory() as folder:
        for count in bench.size((10_000, 100_000, 1_000_000), (400,)):
            path = write_trace(Path(folder, "jobs.swf"), count)
            task, loading = timed(ee.load_task, path)
            warm_up(task, ee.Neat(population=4))
            _, training = timed(ee.train, task, threads=1, **bench.budget())
            to_load = peak_megabytes(partial(ee.load_task, path))
            to_train = peak_megabytes(partial(ee.train, task, threads=1, generations=1))
            figures = path.stat().st_size / 1e6, loading, to_load, training, to_train
            bench.row(f"{count:,}", *(f"{each:.3g}" for each in figures))


def write_trace(path, count):
    """Write jobs that keep 256 processors about 90% busy, and ask for up to thrice their time."""
    rng, fields = np.random.default_rng(0), np.full((count, 18), -1)
    duration, size = np.ceil(rng.lognormal(6, 1.7, count)), 2 ** rng.integers(0, 9, count)
    gaps = rng.exponential((duration * size).mean() / (0.9 * 256), count)
    requested = duration * rng.uniform(1, 3, count)
    columns = np.arange(count) + 1, gaps.cumsum(), duration, size, requested
    fields[:, [0, 1, 3, 4, 8]] = np.transpose(columns)
    np.savetxt(path, fields, "%d", header="MaxProcs: 256", comments="; ")
    return path
