"""What DQN and REINFORCE reach with their default settings and no stated budget, on one core.

python benchmarks/gradient_scores.py [--seeds 10] [--only METHOD_OR_TASK]
"""

import argparse
import time
from statistics import median

from peers import hardware

import edgeevo as ee

# A score, as Gymnasium sets it; for lane-keeping, the share of episodes that stay on the road.
GOALS = [
    (ee.Dqn(), "cartpole", 475),
    (ee.Dqn(), "acrobot", -100),
    (ee.Dqn(), "mountain-car", -110),
    (ee.Reinforce(), "cartpole", 475),
    (ee.Reinforce(), "lane-keeping", 0.95),
]


def measure(method, name, seed):
    task, began = ee.load_task(name), time.process_time()
    run = ee.train(task, method, seed=seed, threads=1)
    result = run.score.success if name == "lane-keeping" else run.score.mean
    return result, run.env_steps, time.process_time() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--only")
    arguments = parser.parse_args()
    print(f"{hardware()}; medians of {arguments.seeds} seeds\n")
    print("| method | task | goal | median | worst | seeds at the goal | steps | CPU seconds |")
    print("|---" * 8 + "|")
    for method, name, goal in GOALS:
        if arguments.only not in (None, method.name, name):
            continue
        ee.train(ee.load_task(name), method, generations=1, threads=1)  # compiles
        runs = [measure(method, name, seed) for seed in range(arguments.seeds)]
        results, steps, seconds = zip(*runs, strict=True)
        print(
            f"| {method.name} | {name} | {goal} | {median(results):.4g} | {min(results):.4g} "
            f"| {sum(result >= goal for result in results)} | {median(steps):,.0f} "
            f"| {median(seconds):.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
