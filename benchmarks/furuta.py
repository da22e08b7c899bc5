"""Default training on `furuta`, robust and nominal, scored on the imperfect plant and on boards.

    python benchmarks/furuta.py [--seeds N] [--threads N] [--no-nominal]

Exits with status 1 unless every robust champion holds in 97% of 1,000 episodes after under 30 s,
and the first fits an Uno at 200 Hz and holds on the virtual rig.
"""

import argparse
import dataclasses
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from peers import hardware

import edgeevo as ee
from edgeevo.sim.tasks.furuta import COUNT, UPRIGHT_COSINE

RIG_EPISODES = 10


def trained(name, task, test, seed, threads):
    began = time.process_time()
    run = ee.train(task, seed=seed, threads=threads)
    used = time.process_time() - began
    score = ee.evaluate(run.champion, test, episodes=1000, seed=seed)
    print(
        f"{name} {seed}: holds in {score.success:6.1%}, scores {score.mean:4.0f}, "
        f"{run.champion.network.links:3} links, {run.seconds:4.1f} s, {used:4.1f} s of CPU",
        flush=True,
    )
    return run, score


def fits_an_uno(champion, task):
    fixed = ee.to_int16(champion, task)
    result = ee.run_in_the_loop(fixed, task, "uno", episodes=2)
    print(f"Uno, int16: {result.score}, {result.mismatches} mismatches; {result.footprint}")
    return result.mismatches == 0 and result.footprint.microseconds < 1e6 * task.dt


def holds_on_the_rig(champion, task):
    """A rig shows no state, so this reads the pendulum's encoder."""
    with tempfile.TemporaryDirectory() as folder:
        with ee.open_rig(task, episodes=folder) as rig:
            score = rig.score(champion, task, episodes=RIG_EPISODES)
        counts = [np.load(file)["observations"][:, 1] for file in Path(folder).glob("*.npz")]
    held = sum(
        len(each) > task.max_steps and np.cos(COUNT * each[-task.hold :]).max() <= UPRIGHT_COSINE
        for each in counts
    )
    print(f"Virtual rig: {score}; {held} of {RIG_EPISODES} hold")
    return held == RIG_EPISODES


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--nominal", action=argparse.BooleanOptionalAction, default=True)
    chosen, task = parser.parse_args(), ee.load_task("furuta")
    print(hardware())
    ee.train(task, generations=30)  # compiles
    seeds, nominal = range(chosen.seeds), dataclasses.replace(task.ideal(), change_penalty=0)
    results = [trained("robust", task, task, seed, chosen.threads) for seed in seeds]
    for seed in seeds if chosen.nominal else ():
        trained("nominal", nominal, task, seed, chosen.threads)
    passed = [score.success >= 0.97 and run.seconds < 30 for run, score in results]
    passed += [check(results[0][0].champion, task) for check in (fits_an_uno, holds_on_the_rig)]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
