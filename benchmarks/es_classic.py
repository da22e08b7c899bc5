"""ES and CMA-ES with default settings on the classic tasks: the median of 10 seeds, on one core.

    python benchmarks/es_classic.py [ROW ...]

Each champion is scored on 10,000 fresh episodes. Exits with status 1 if a median misses its mark.
"""

import sys
import time
from statistics import median
from typing import NamedTuple

from peers import print_rows

import edgeevo as ee

ROWS = {
    "es:cartpole": (ee.Es(), 475),
    "es:mountain-car": (ee.Es(), -110),
    "es:mountain-car-continuous": (ee.Es(), 90),
    "es:acrobot": (ee.Es(), -100),
    "es:pendulum": (ee.Es(), -155),
    "binary:cartpole": (ee.Es(binary=True), 475),
    "cma:pendulum": (ee.Cma(), -145),
}
SEEDS, EPISODES = 10, 10_000
MET = {True: "yes", False: "no"}


class Result(NamedTuple):
    score: float
    links: int
    steps: int
    seconds: float


def measure(name, method, seeds, threads=1, **budget):
    """A Result for each seed, each scored on episodes of its own so that their luck evens out.

    One thread is timed in CPU time, and several by the wall clock.
    """
    task, results = ee.load_task(name), []
    now = time.process_time if threads == 1 else time.perf_counter
    ee.train(task, method, generations=1, threads=1)  # compiles
    for seed in range(seeds):
        began = now()
        run = ee.train(task, method, seed=seed, threads=threads, **budget)
        seconds = now() - began
        with ee.Lanes(threads=1) as lanes:
            score = ee.evaluate(run.champion, task, episodes=EPISODES, seed=seed, on=lanes)
        results.append(Result(score.mean, run.champion.network.links, run.env_steps, seconds))
        print(method.name, name, seed, results[-1], file=sys.stderr)
    return results


def row(name):
    method, mark = ROWS[name]
    scores, _, steps, seconds = zip(*measure(name.partition(":")[2], method, SEEDS), strict=True)
    cost = f"{median(steps) / 1e6:.1f}M", f"{median(seconds):.1f}"
    figures = str(mark), f"{median(scores):.1f}", f"{min(scores):.1f}"
    return name, *figures, *cost, MET[median(scores) >= mark]


def rows(names=ROWS):
    """The table, heading first."""
    return [("Run", "Mark", "Median", "Worst", "Steps", "CPU s", "Met"), *map(row, names)]


if __name__ == "__main__":
    print_rows(table := rows(sys.argv[1:] or ROWS))
    sys.exit(any(each[-1] == MET[False] for each in table))
