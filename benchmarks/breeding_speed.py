"""A generation of breeding and speciation, beside radiate and neat-python, in CPU time.

    python benchmarks/breeding_speed.py

Networks have 4 inputs and 2 outputs, and fitness is drawn at random. The figure is the mean of the
first 20 generations; neat-python runs fewer of its large ones, in which its networks are smaller.
The targets are 2x radiate and 50x neat-python.
Ours includes making the networks ready to run. radiate needs this Python to be 3.12 or later, or
else a `python3.12`.
"""

import sys
import time

import numpy as np
from neat_speed import NEAT_PYTHON
from peers import environment, print_rows, run_peer

import edgeevo as ee

RADIATE = "radiate==0.0.16", "numpy"
GENERATIONS = 20
REPEATS = {150: 101, 1000: 21, 10_000: 5}  # by population: a short run is easily disturbed
NEAT_PYTHONS_GENERATIONS = {150: 20, 1000: 20, 10_000: 3}  # by population


def seconds_a_generation(size, seed):
    population = ee.Population(4, 2, ee.Breeding(population=size), seed=seed)
    random, began = np.random.default_rng(seed), time.process_time()
    for _ in range(GENERATIONS):
        population.tell(random.random(size))
    return (time.process_time() - began) / GENERATIONS


def rows():
    """The table, heading first."""
    interpreter = sys.executable if sys.version_info >= (3, 12) else "python3.12"
    radiate = environment("radiate", *RADIATE, interpreter=interpreter)
    neat_python = environment("neat-python", *NEAT_PYTHON)
    seconds_a_generation(10, 0)
    peers = (pin.replace("==", " ") for pin in (RADIATE[0], NEAT_PYTHON[0]))
    table = [("Networks", "edgeevo", *(cell for peer in peers for cell in (peer, "Lead")))]
    for size, generations in NEAT_PYTHONS_GENERATIONS.items():
        repeats = REPEATS[size]
        ours = float(np.median([seconds_a_generation(size, seed) for seed in range(repeats)]))
        theirs = (
            run_peer(radiate, "radiate_side.py", size, GENERATIONS, repeats),
            run_peer(neat_python, "neat_python_side.py", "breed", size, generations),
        )
        cells = (cell for x in theirs for cell in (f"{1e3 * x:,.2f} ms", f"{x / ours:.1f}x"))
        table.append((f"{size:,}", f"{1e3 * ours:.2f} ms", *cells))
    return table


if __name__ == "__main__":
    print_rows(rows())
