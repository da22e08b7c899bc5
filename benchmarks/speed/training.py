"""The speed of training: by method, by threads, with imperfections, and to a given score."""

import contextlib
import dataclasses
import os
import time
from statistics import median

import numpy as np

import edgeevo as ee
from benchmarks.harness import ROOT, benchmark
from benchmarks.measuring import advance, count, timed, warm_up
from edgeevo.core.jit.rng import seeds
from edgeevo.sim.td.jobs import TDBatch

TASKS = {
    "`cartpole`": "cartpole",
    "`hill_climb.py`": ROOT / "examples" / "hill_climb.py",
    "`gym:CartPole-v1`": "gym:CartPole-v1",
}
METHODS = {
    "NEAT": ee.Neat(plain=True),
    "NEAT, on-line (softmax)": ee.Neat(selection="softmax"),
    "NEAT+Q": ee.NeatQ(),
    "Q-learning, tiles": ee.QLearning(),
    "Sarsa, tiles": ee.Sarsa(),
    "DQN": ee.Dqn(),
    "REINFORCE": ee.Reinforce(),
    "ES": ee.Es(plain=True),
    "CMA-ES": ee.Cma(plain=True),
}
PUSHED_VARIABLE = {"swing-up": "spin", "pendulum": "spin", "furuta": "pendulum_spin"}


@benchmark
def method_speed(bench):
    """Training steps a second of every method, on a built-in task, a plant file and Gymnasium.

    Each method has its defaults, and trains on one core for half a second of CPU time after its
    first generation, which may compile. The time includes validation, whose steps are not counted.
    """
    tasks = {name: ee.load_task(source) for name, source in TASKS.items()}
    bench.table("Steps a second", *tasks)
    for name in bench.rows(METHODS):
        speeds = (
            steps_a_second(task, METHODS[name], bench.size(0.5, 0)) for task in tasks.values()
        )
        bench.row(name, *(count(round(speed, -3)) for speed in speeds))


class TimeUpError(Exception):
    """Ends a run without its pruning and its final score."""


def steps_a_second(task, method, seconds):
    marks = []

    def watch(state):
        marks.append((time.process_time(), state.tally.steps))
        if marks[-1][0] - marks[0][0] > seconds:
            raise TimeUpError

    with contextlib.suppress(TimeUpError):
        ee.train(task, method, generations=10**9, threads=1, watch=watch)
    (began, before), (ended, after) = marks[0], marks[-1]
    return (after - before) / (ended - began)


@benchmark
def thread_speed(bench):
    """NEAT's training steps a second on several threads, against one.

    1,024 networks play 8 episodes of cart-pole each, for 40 generations. The time is by the wall
    clock, so it needs an idle machine, and each figure is the best of five runs.
    """
    task = ee.load_task("cartpole")
    method = ee.Neat(population=bench.size(1024, 32), episodes=8, pruning=0, plain=True)
    budget, cores, speeds = bench.budget(generations=40), len(os.sched_getaffinity(0)), {}
    bench.table("Threads", "Steps a second", "Against one")
    for threads in (n for n in (1, 2, 4, 8, 16, 32) if n <= cores):
        runs = (ee.train(task, method, threads=threads, **budget) for _ in range(bench.size(5, 1)))
        speeds[threads] = max(run.env_steps / run.seconds for run in runs)
        bench.row(threads, count(speeds[threads]), f"{speeds[threads] / speeds[1]:.2f}x")


@benchmark
def imperfection_cost(bench):
    """Training steps a second with every imperfection on, as a share of those with none.

    Each figure is the median of three seeds' 40 generations, on one core in CPU time. A sub-step is
    a step of the plant, so with sub-steps both counts are given. The target is half the speed.
    """
    shares = "All but sub-steps", "With 2 sub-steps too", "In the plant's steps"
    bench.table("Task", "Method", "Ideal", *shares, "Met")
    for name in bench.rows(PUSHED_VARIABLE, tiny=["pendulum"]):
        ideal = ee.load_task(name).ideal()
        imperfect = with_every_imperfection(ideal, PUSHED_VARIABLE[name])
        tasks = ideal, imperfect, imperfect.with_imperfections(substeps=2)
        for method in ee.Neat(plain=True), ee.Es(plain=True):
            before, after, finer = (generation_speed(bench, task, method) for task in tasks)
            cells = (f"{speed / before:.0%}" for speed in (after, finer, 2 * finer))
            met = bench.target(min(after, 2 * finer) >= before / 2)
            bench.row(name, method.name, count(before), *cells, met)


def with_every_imperfection(task, pushed):
    imperfect = task.with_imperfections(
        vary=dict.fromkeys(task.parameters, 0.1),
        noise=0.01,
        bias=0.01,
        resolution=0.005,
        delay=(0, 2),
        lag=(0, task.dt),
        dead_zone=(0, 0.1),
        pushes={pushed: 0.1},
    )
    return dataclasses.replace(imperfect, change_penalty=0.01)


def generation_speed(bench, task, method):
    warm_up(task, method)
    learners = (method.learner(task, seed) for seed in bench.seeds(3))
    results = (timed(advance, learner, bench.size(40, 1)) for learner in learners)
    return median(steps / seconds for steps, seconds in results)


@benchmark
def neat_q_speed(bench):
    """NEAT+Q's learning steps a second, and the time of a run of a million episodes.

    For the first, 1,024 copies of the fittest networks of 50 generations learn in every step of 100
    episodes of mountain car, on one core; it is the median of five. The runs have the budget of
    Whiteson and Stone (2006), and are in CPU time on one core and by the wall clock on all.
    """
    speed, links = learning_steps_a_second(bench)
    bench.note(f"{count(speed)} learning steps a second on one core, at {links:.0f} links.")
    method, budget = ee.NeatQ(episodes=bench.size(100, 1)), bench.budget(generations=100)
    bench.table("Task", "Cores", "Seconds of each seed")
    for name in bench.rows(["mountain-car-random-start", "scheduling"]):
        task = ee.load_task(name)
        warm_up(task, method)
        for threads, clock in (1, time.process_time), (None, time.perf_counter):
            runs = (
                timed(ee.train, task, method, seed=seed, threads=threads, clock=clock, **budget)
                for seed in bench.seeds(3)
            )
            bench.row(name, threads or "all", ", ".join(f"{seconds:.1f}" for _, seconds in runs))


def learning_steps_a_second(bench):
    task = ee.load_task("mountain-car-random-start")
    method, fittest = ee.NeatQ(episodes=bench.size(20, 1)), 64
    learner = method.learner(task, seed=0)
    advance(learner, bench.size(50, 1))
    networks, (copies, each) = learner.candidates(fittest), bench.size((1024, 100), (16, 2))
    batch = TDBatch(
        method.rule(method.scale_for(task)),
        np.arange(copies, dtype=np.int32) % fittest,
        np.arange(copies + 1) * each,
        seeds(0, copies * each),
        np.full(copies * each, learner.settings.rate, np.float32),
        np.zeros(copies * each, np.float32),
    )
    with ee.Lanes(threads=1) as lanes:
        results = [timed(lanes.learn, task, learner.wiring, networks, batch) for _ in range(5)]
    speed = median(played.steps.sum() / seconds for (played, _), seconds in results)
    return speed, len(networks.weight) / fittest
