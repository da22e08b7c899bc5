"""How NEAT's time and memory grow with each size of a job."""

import dataclasses
import functools
import math
import tempfile

import numpy as np

import edgeevo as ee
from benchmarks.harness import benchmark
from benchmarks.measuring import peak_megabytes, timed
from edgeevo.core.model.network import Node
from edgeevo.methods.scoring import PLANT_LINKS
from edgeevo.sim.wiring.input_scaling import wiring_for


@dataclasses.dataclass(frozen=True)
class Job:
    population: int = 300
    inputs: int = 2
    hidden: int = 0  # of the network that all descend from
    steps: int = 100
    recurrent: bool = False
    generations: int = 30


JOBS = {
    "none": Job(),
    "30 networks": Job(population=30),
    "10,000 networks": Job(population=10_000, generations=10),
    "100,000 networks": Job(population=100_000, generations=3),
    "200 inputs": Job(inputs=200),
    "30 hidden nodes": Job(hidden=30),
    "300 hidden nodes": Job(hidden=300),
    "300, recurrent": Job(hidden=300, recurrent=True),
    "10 steps": Job(steps=10),
    "10,000 steps": Job(steps=10_000, generations=5),
    "100,000 steps": Job(steps=100_000, generations=2),
}
TINY_JOBS = {"tiny": Job(10, inputs=200, hidden=3, steps=10, recurrent=True, generations=2)}


@benchmark
def neat_scaling(bench):
    """NEAT's CPU time and memory on one core, as each size of a job grows.

    The usual job has 300 networks, 2 inputs and episodes of 100 steps. Time is all of `train` with
    its run folder, but neither compilation nor pruning. A unit of work is one link or input in one
    training step, and the plant counts as 60. Memory is the peak of a second run.
    """
    jobs = bench.size(JOBS, TINY_JOBS)
    bench.table("Change", "Links", "ns a unit of work", "Peak MB")
    for change in bench.rows(jobs):
        bench.row(change, *measure(jobs[change]))


def reset(p, random):
    return random.uniform(-3, 3), 0.0


def step(state, torque, p, random):
    spin = 0.99 * state[1] + 0.05 * (torque + 3 * math.sin(state[0]))
    return (state[0] + 0.05 * spin, spin), math.cos(state[0]), False


def observe_2(state, p):
    return math.sin(state[0]), state[1]


def observe_20(state, p):
    seen = observe_2(state, p)
    return seen + seen + seen + seen + seen + seen + seen + seen + seen + seen


def observe_200(state, p):
    seen = observe_20(state, p)
    return seen + seen + seen + seen + seen + seen + seen + seen + seen + seen


def ancestor(task, job):
    """Return a sparse policy in which each hidden node reads two sources and feeds a later one."""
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
    observe = {2: observe_2, 200: observe_200}[job.inputs]
    task = ee.Task(reset, step, observe=observe, action=ee.Continuous(-1, 1), max_steps=job.steps)
    method = ee.Neat(
        population=job.population, recurrent=job.recurrent, max_links=5000, pruning=0, plain=True
    )
    method = method.starting_from(ancestor(task, job)) if job.hidden else method
    ee.train(task, method.changed(population=2), generations=1, total_episodes=30, threads=1)
    with tempfile.TemporaryDirectory() as out:
        train = functools.partial(
            ee.train, task, method, generations=job.generations, threads=1, out=out, overwrite=True
        )
        run, seconds = timed(train)
        megabytes = peak_megabytes(train)
    links = float(np.mean([row["mean_links"] for row in run.history]))
    work = run.env_steps * (links + PLANT_LINKS + job.inputs)
    return f"{links:.0f}", f"{1e9 * seconds / work:.2f}", f"{megabytes:.1f}"
