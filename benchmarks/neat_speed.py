"""NEAT's training steps a second on cart-pole, beside neat-python, on one core, in CPU time.

    python benchmarks/neat_speed.py

Ours is all of `train` but compilation: breeding, judging and scoring too. Only the steps of live
training episodes count. The peer runs its first 20 generations, by when its episodes are long.
"""

import sys
import time

import numpy as np
from peers import environment, hardware, run_peer

import edgeevo as ee

PEER = "neat-python==2.0.0", "gymnasium==1.4.0"
LEAST_RATIO = 400


def measure(population, episodes, generations):
    """The median of five seeds' steps a second, and the mean size of their networks."""
    task, method = ee.load_task("cartpole"), ee.Neat(population=population, episodes=episodes)
    ee.train(task, method, generations=2, threads=1)
    rates, rows = [], []
    for seed in range(5):
        began = time.process_time()
        run = ee.train(task, method, seed=seed, generations=generations, threads=1)
        rates.append(run.env_steps / (time.process_time() - began))
        rows += run.history
    links, hidden = (np.mean([row[name] for row in rows]) for name in ("mean_links", "mean_hidden"))
    return np.median(rates), f"{links:.1f} links, {hidden:.1f} hidden"


def main():
    peer = run_peer(environment("neat-python", *PEER), "neat_python_side.py", 20)
    theirs = peer["steps_per_second"]
    print(f"{hardware()}; {', '.join(PEER)}")
    print(f"neat-python, 150 x 1: {theirs:,.0f} steps a second; {peer['links']:.1f} links")
    ours, size = measure(150, 1, 300)
    print(f"edgeevo, 150 x 1: {ours:,.0f} steps a second, {ours / theirs:,.0f}x; {size}")
    large, size = measure(1024, 8, 50)
    print(f"edgeevo, 1,024 x 8: {large:,.0f} steps a second; {size}")
    return 0 if ours >= LEAST_RATIO * theirs else 1


if __name__ == "__main__":
    sys.exit(main())
