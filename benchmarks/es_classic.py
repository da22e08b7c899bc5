"""ES and CMA-ES with default settings on the classic tasks: the median of 10 seeds, on one core.

    python benchmarks/es_classic.py [ROW ...]

Each champion is scored on 10,000 fresh episodes. Exits with status 1 if a median misses its mark.
"""

import statistics
import sys
import time

from peers import hardware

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
SEEDS, EPISODES, SCORING_SEED = range(10), 10_000, 12345


def measure(task, method, seed):
    began = time.process_time()
    run = ee.train(task, method, seed=seed, threads=1)
    seconds = time.process_time() - began
    with ee.Lanes(threads=1) as lanes:
        score = ee.evaluate(run.champion, task, episodes=EPISODES, seed=SCORING_SEED, on=lanes)
    return score.mean, run.env_steps, seconds


def main(rows):
    print(f"{hardware()}\n\n| | mark | median | worst | seeds past the mark | steps | CPU s |")
    print("|---" * 7 + "|")
    passed = True
    for row in rows:
        (method, mark), task = ROWS[row], ee.load_task(row.partition(":")[2])
        ee.train(task, method, generations=1, threads=1)  # compiles
        scores, steps, seconds = zip(*(measure(task, method, s) for s in SEEDS), strict=True)
        median, past = statistics.median(scores), sum(score >= mark for score in scores)
        cost = f"{statistics.median(steps) / 1e6:.1f}M | {statistics.median(seconds):.1f}"
        print(f"| {row} | {mark} | {median:.1f} | {min(scores):.1f} | {past} | {cost} |")
        passed &= median >= mark
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or ROWS))
