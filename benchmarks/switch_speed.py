"""Training steps a second with every imperfection on, against none, on one core in CPU time.

    python benchmarks/switch_speed.py

A sub-step is a step of the plant, so with sub-steps both counts are given. Exits with status 1 if
the switches cost more than half.
"""

import dataclasses
import sys
import time

from peers import hardware

import edgeevo as ee

PUSHED = {"swing-up": "spin", "pendulum": "spin", "furuta": "pendulum_spin"}
GENERATIONS, REPEATS = 40, 3


def every_switch(task, name):
    switched = task.with_imperfections(
        vary=dict.fromkeys(task.parameters, 0.1),
        noise=0.01,
        bias=0.01,
        resolution=0.005,
        delay=(0, 2),
        lag=(0, task.dt),
        dead_zone=(0, 0.1),
        pushes={PUSHED[name]: 0.1},
    )
    return dataclasses.replace(switched, change_penalty=0.01)


def speed(task, method):
    ee.train(task, method, generations=1, threads=1)
    speeds = []
    for seed in range(REPEATS):
        learner, began = method.learner(task, seed), time.process_time()
        with ee.Lanes(threads=1) as lanes:
            steps = sum(learner.advance(lanes).steps for _ in range(GENERATIONS))
        speeds.append(steps / (time.process_time() - began))
    return sorted(speeds)[REPEATS // 2]


def main():
    print(hardware())
    shares = []
    for name in PUSHED:
        ideal = ee.load_task(name).ideal()
        switched = every_switch(ideal, name)
        for method in (ee.Neat(), ee.Es()):
            before, after = speed(ideal, method), speed(switched, method)
            finer = speed(switched.with_imperfections(substeps=2), method)
            shares += [after / before, 2 * finer / before]
            print(
                f"{name:9} {method.name:4}  ideal {before / 1e6:5.1f}M  every switch but sub-steps "
                f"{after / before:4.0%}  with 2 sub-steps too {finer / before:4.0%} "
                f"({2 * finer / before:.0%} in the plant's steps)"
            )
    return 0 if min(shares) >= 0.5 else 1


if __name__ == "__main__":
    sys.exit(main())
