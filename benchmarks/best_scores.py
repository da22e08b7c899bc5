"""The best scores that a method's defaults reach on five tasks, beside the published ones.

    python benchmarks/best_scores.py [TASK ...] [--seeds 10]

The defaults and methods were chosen on seeds from 100 up, and are tested on seeds from 0. A budget
is in steps, so that a run repeats exactly, and must fit into 30 s on two threads, by the wall clock
of an idle machine. Each champion is scored on 10,000 fresh episodes. Exits with status 1 if a
median misses its target, a champion is too large or a run too slow.
"""

import argparse
import sys
from statistics import median
from typing import NamedTuple

from es_classic import MET, measure
from peers import print_rows

import edgeevo as ee


class Contest(NamedTuple):
    published: float  # the best in RL Baselines3 Zoo, or in Whiteson and Stone (2006)
    target: float
    method: object
    steps: int | None = None  # by default, training stops when it sees fit


CONTESTS = {
    "mountain-car": Contest(-100.8, -99, ee.Es()),
    "acrobot": Contest(-73.5, -66, ee.Es(), 375_000_000),
    "pendulum": Contest(-151.3, -143, ee.Es(), 900_000_000),
    "mountain-car-random-start": Contest(-52.02, -50.5, ee.Cma(), 300_000_000),
    "scheduling": Contest(-7819, -7450, ee.Cma(), 100_000_000),
}
MOST_LINKS, MOST_SECONDS = 300, 30


def row(name, seeds):
    published, target, method, steps = CONTESTS[name]
    results = measure(name, method, seeds, threads=2, steps=steps)
    scores, links = [each.score for each in results], max(each.links for each in results)
    slowest = max(each.seconds for each in results)
    met = median(scores) >= target and links <= MOST_LINKS and slowest <= MOST_SECONDS
    figures = (f"{x:,.5g}" for x in (published, target))
    spread = (f"{x:,.2f}" for x in (median(scores), min(scores), max(scores)))
    seconds = f"{slowest:.1f}"
    budget = f"{steps / 1e6:.0f}M" if steps else "default"
    return name, method.name, budget, str(seeds), *figures, *spread, str(links), seconds, MET[met]


def rows(names=CONTESTS, seeds=10):
    """The table, heading first."""
    scores = "Published", "Target", "Median", "Worst", "Best"
    heading = "Task", "Method", "Steps", "Seeds", *scores, "Most links", "Most seconds", "Met"
    return [heading, *(row(name, seeds) for name in names)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tasks", nargs="*", help=f"of: {', '.join(CONTESTS)}")
    parser.add_argument("--seeds", type=int, default=10)
    chosen = parser.parse_args()
    print_rows(table := rows(chosen.tasks or CONTESTS, chosen.seeds))
    sys.exit(any(each[-1] == MET[False] for each in table))
