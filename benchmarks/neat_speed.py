"""NEAT's training steps a second, beside neat-python on Gymnasium, on one core, in CPU time.

    python benchmarks/neat_speed.py

Ours is all of `train` over 300 generations, judging and scoring too, but neither compilation nor
the pruning that follows a search. Only the steps of live training episodes count. The peer runs
only its first generations, which take it seconds. Its networks are at their smallest then, and on
cart-pole its episodes have grown long by the last of them.
"""

import sys
import time

import numpy as np
from peers import environment, hardware, run_peer

import edgeevo as ee

NEAT_PYTHON = "neat-python==2.0.0", "gymnasium==1.4.0"
TASKS = {  # the peer's name for it, the peer's generations, and the ratio to reach
    "cartpole": ("CartPole-v1", 20, 1000),
    "mountain-car": ("MountainCar-v0", 8, 1000),
    "acrobot": ("Acrobot-v1", 3, 500),
}


def measure(name, population, episodes, generations):
    """The median of five seeds' steps a second, and the mean size of their networks."""
    task, method = ee.load_task(name), ee.Neat(population=population, episodes=episodes, pruning=0)
    ee.train(task, method, generations=2, threads=1)
    rates, history = [], []
    for seed in range(5):
        began = time.process_time()
        run = ee.train(task, method, seed=seed, generations=generations, threads=1)
        rates.append(run.env_steps / (time.process_time() - began))
        history += run.history
    return {
        "work": f"NEAT on {name}, {population:,} x {episodes}",
        "unit": "steps a second",
        "ours": float(np.median(rates)),
        "links": float(np.mean([row["mean_links"] for row in history])),
    }


def rows():
    """One for each task with the peer's figures, and one without for a large population."""
    python, found = environment("neat-python", *NEAT_PYTHON), []
    for name, (theirs, generations, target) in TASKS.items():
        peer = run_peer(python, "neat_python_side.py", "play", theirs, generations)
        row = measure(name, 150, 1, 300) | {"peer": "neat-python", "target": target}
        row |= {"theirs": peer["steps_per_second"], "their_links": peer["links"]}
        found.append(row | {"ratio": row["ours"] / row["theirs"]})
    return [*found, measure("cartpole", 1024, 8, 50)]


if __name__ == "__main__":
    print(f"{hardware()}; {', '.join(NEAT_PYTHON)}")
    for row in (table := rows()):
        line = f"{row['work']}: {row['ours'] / 1e6:.1f}M steps a second, {row['links']:.1f} links"
        if "peer" in row:
            line += f"; neat-python {row['theirs']:,.0f}, {row['their_links']:.1f} links"
            line += f"; {row['ratio']:,.0f}x (target {row['target']:,}x)"
        print(line)
    sys.exit(any(row["ratio"] < row["target"] for row in table if "peer" in row))
