"""How NEAT's time and memory grow with each size of a job, on one core, in CPU time.

    python benchmarks/neat_scaling.py

Each row changes one size of a usual job. Time is all of `train` with its run folder, but neither
compilation nor pruning. Work is training steps times a network's links, plus 60 for the plant and
one for each input. Memory is the peak that Python, numpy and the kernels allocate in a second run.
"""

import dataclasses
import functools
import math
import tempfile
import time
import tracemalloc

import numpy as np
from peers import hardware

import edgeevo as ee
from edgeevo.core.network import Node
from edgeevo.methods.learner import PLANT_LINKS
from edgeevo.sim.survey import wiring_for


@dataclasses.dataclass(frozen=True)
class Job:
    population: int = 300
    inputs: int = 2
    hidden: int = 0  # of the network that all descend from
    steps: int = 100
    recurrent: bool = False
    generations: int = 30


JOBS = [
    Job(),
    Job(population=30),
    Job(population=10_000, generations=10),
    Job(population=100_000, generations=3),
    Job(inputs=20),
    Job(inputs=200),
    Job(hidden=3),
    Job(hidden=30),
    Job(hidden=300),
    Job(hidden=30, recurrent=True),
    Job(hidden=300, recurrent=True),
    Job(steps=10),
    Job(steps=10_000, generations=5),
    Job(steps=100_000, generations=2),
]


def reset(p, random):
    return random.uniform(-3, 3), 0.0


def step(state, torque, p, random):
    spin = 0.99 * state[1] + 0.05 * (torque + 3 * math.sin(state[0]))
    return (state[0] + 0.05 * spin, spin), math.cos(state[0]), False


def see_2(state, p):
    return math.sin(state[0]), state[1]


def see_20(state, p):
    seen = see_2(state, p)
    return seen + seen + seen + seen + seen + seen + seen + seen + seen + seen


def see_200(state, p):
    seen = see_20(state, p)
    return seen + seen + seen + seen + seen + seen + seen + seen + seen + seen


def ancestor(task, job):
    """A sparse network in which each hidden node reads two sources, and a later node reads it."""
    random, size = np.random.default_rng(0), job.hidden + 1
    sources = [set() for _ in range(size)]
    for node in range(job.hidden):
        sources[node].update(random.integers(job.inputs + node, size=2).tolist())
        sources[random.integers(node + 1, size)].add(job.inputs + node)
        if job.recurrent and node % 3 == 0:
            sources[node].add(job.inputs + size + int(random.integers(size)))
    names = ["tanh"] * job.hidden + ["identity"]
    nodes = [
        Node(name, 0.0, tuple(sorted(rows)), tuple(random.normal(size=len(rows))))
        for name, rows in zip(names, sources, strict=True)
    ]
    return ee.Policy(wiring_for(task), ee.Network.from_nodes(job.inputs, 1, nodes))


def measure(job):
    observe = {2: see_2, 20: see_20, 200: see_200}[job.inputs]
    task = ee.Task(reset, step, observe=observe, action=ee.Continuous(-1, 1), max_steps=job.steps)
    method = ee.Neat(population=job.population, recurrent=job.recurrent, max_links=5000, pruning=0)
    method = method.starting_from(ancestor(task, job)) if job.hidden else method
    ee.train(task, method.changed(population=2), generations=1, total_episodes=30, threads=1)
    with tempfile.TemporaryDirectory() as out:
        train = functools.partial(
            ee.train, task, method, generations=job.generations, threads=1, out=out, overwrite=True
        )
        began = time.process_time()
        run = train()
        seconds = time.process_time() - began
        tracemalloc.start()
        train()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    links = float(np.mean([row["mean_links"] for row in run.history]))
    work = run.env_steps * (links + PLANT_LINKS + job.inputs)
    figures = {"links": links, "seconds": seconds, "seconds_a_work": seconds / work, "bytes": peak}
    return dataclasses.asdict(job) | figures


def rows():
    return map(measure, JOBS)


if __name__ == "__main__":
    print(
        f"{hardware()}\n\n| job | links | seconds | ns a unit of work | MB |\n" + "|---" * 5 + "|"
    )
    usual = dataclasses.asdict(Job())
    for row in rows():
        changes = ", ".join(f"{name} {row[name]}" for name in usual if row[name] != usual[name])
        times = f"{row['seconds']:.2f} | {1e9 * row['seconds_a_work']:.2f}"
        print(f"| {changes or 'usual'} | {row['links']:.0f} | {times} | {row['bytes'] / 1e6:.1f} |")
