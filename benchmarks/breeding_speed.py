"""A generation of breeding and speciation, beside radiate and neat-python, in CPU time.

    python benchmarks/breeding_speed.py

Networks have 4 inputs and 2 outputs, and fitness is drawn at random. The figure is the mean of the
first 20 generations; neat-python runs fewer of its large ones, in which its networks are smaller.
Ours includes making the networks ready to run. radiate needs this Python to be 3.12 or later, or
else a `python3.12`.
"""

import sys
import time

import numpy as np
from neat_speed import NEAT_PYTHON
from peers import environment, hardware, run_peer

import edgeevo as ee

RADIATE = "radiate==0.0.16", "numpy"
GENERATIONS, REPEATS = 20, 5
NEAT_PYTHONS_GENERATIONS = {150: 20, 1000: 20, 10_000: 3}  # by population
TARGETS = {"radiate": 2, "neat-python": 50}


def seconds_a_generation(size, seed):
    population = ee.Population(4, 2, ee.Breeding(population=size), seed=seed)
    random, began = np.random.default_rng(seed), time.process_time()
    for _ in range(GENERATIONS):
        population.tell(random.random(size))
    return (time.process_time() - began) / GENERATIONS


def rows():
    """One for each population and peer, with seconds a generation."""
    interpreter = sys.executable if sys.version_info >= (3, 12) else "python3.12"
    radiate = environment("radiate", *RADIATE, interpreter=interpreter)
    neat_python = environment("neat-python", *NEAT_PYTHON)
    seconds_a_generation(10, 0)
    found = []
    for size, generations in NEAT_PYTHONS_GENERATIONS.items():
        ours = float(np.median([seconds_a_generation(size, seed) for seed in range(REPEATS)]))
        peers = {
            "radiate": run_peer(radiate, "radiate_side.py", size, GENERATIONS, REPEATS),
            "neat-python": run_peer(neat_python, "neat_python_side.py", "breed", size, generations),
        }
        for peer, theirs in peers.items():
            row = {"work": f"breeding {size:,} networks", "peer": peer, "unit": "s a generation"}
            figures = {"ours": ours, "theirs": theirs, "ratio": theirs / ours}
            found.append(row | figures | {"target": TARGETS[peer]})
    return found


if __name__ == "__main__":
    print(f"{hardware()}; {RADIATE[0]}, {NEAT_PYTHON[0]}")
    for row in (table := rows()):
        print(
            f"{row['work']}: {1e3 * row['ours']:.3g} ms; {row['peer']} "
            f"{1e3 * row['theirs']:.4g} ms, {row['ratio']:.1f}x (target {row['target']}x)"
        )
    sys.exit(any(row["ratio"] < row["target"] for row in table))
