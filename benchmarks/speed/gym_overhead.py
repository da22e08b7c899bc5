"""What edgeevo adds to the time that a Gymnasium environment itself takes."""

import time
from functools import partial
from statistics import median

import gymnasium
import numpy as np

import edgeevo as ee
from benchmarks.harness import benchmark
from benchmarks.measuring import count, duration, interleaved, timed, warm_up
from benchmarks.networks import layers_as_network, random_layers
from benchmarks.peers.environments import NEAT_PYTHON
from benchmarks.scores.gym import ES_RUNS
from edgeevo.core.jit.rng import seeds
from edgeevo.sim.wiring.input_scaling import wiring_for


class StepTimer(gymnasium.Wrapper):
    """Sums the CPU time of the steps of all the environments that it wraps."""

    seconds = 0.0

    def step(self, action):
        began = time.process_time()
        result = self.env.step(action)
        StepTimer.seconds += time.process_time() - began
        return result


class StepAndResetTimer(StepTimer):
    """Adds the resets to the same sum."""

    def reset(self, **options):
        began = time.process_time()
        result = self.env.reset(**options)
        StepTimer.seconds += time.process_time() - began
        return result


def split_time(play):
    """Return the environments' CPU time and the rest, for each step that `play` says it made."""
    StepTimer.seconds = 0.0
    steps, seconds = timed(play)
    return StepTimer.seconds / steps, (seconds - StepTimer.seconds) / steps


@benchmark
def gym_overhead(bench):
    """The CPU time that edgeevo adds to a step of a Gymnasium environment, inference included.

    The environment's steps and resets are timed from inside, in the 10,000 steps that edgeevo
    plays. The cost of that clock counts as edgeevo's.
    """
    cases = [("Pendulum-v1", (), 1)]
    if bench.has("mujoco", "gymnasium[mujoco]"):
        names = "HalfCheetah-v5", "Hopper-v5"
        cases += [(name, hidden, 32) for name in names for hidden in ((), (64, 64))]
    bench.table("Environment", "Hidden layers", "Episodes at once", "Its own step", "edgeevo adds")
    for name, hidden, together in cases:
        theirs, ours = rollout_time(name, hidden, together, bench.size(10_000, 1))
        added = f"{duration(ours)} ({ours / theirs:.0%})"
        bench.row(name, hidden or "none", together, duration(theirs), added)


def rollout_time(name, hidden, together, least_steps):
    task = ee.from_gymnasium(
        lambda: StepAndResetTimer(gymnasium.make(name, disable_env_checker=True))
    )
    wiring = wiring_for(task)
    layers = random_layers(
        (wiring.inputs, *hidden, wiring.action.outputs), np.random.default_rng(0)
    )
    unbiased = layers_as_network([(weights, 0 * biases) for weights, biases in layers])
    job = task, wiring, ee.Policy(wiring, unbiased).networks, np.zeros(together, np.int32)

    def play():
        steps = 0
        while steps < least_steps:
            steps += int(lanes.play(*job, seeds(steps, together)).steps.sum())
        return steps

    with ee.Lanes(threads=1) as lanes:
        lanes.play(*job, seeds(0, together))  # makes the environments
        return split_time(play)


@benchmark
def neat_on_gymnasium(bench):
    """NEAT's steps a second on `gym:CartPole-v1`, against bare stepping and against neat-python.

    Ours is all of `train` for 20 generations, and counts only the steps of training episodes. Bare
    stepping is a loop over one environment of `gymnasium.make`. The target is 85% of that.
    """
    task, method = ee.load_task("gym:CartPole-v1"), ee.Neat(pruning=0, plain=True)
    warm_up(task, method)
    budget = bench.budget(generations=20)

    def ours():
        run, seconds = timed(ee.train, task, method, threads=1, **budget)
        return run.env_steps / seconds

    sides = interleaved([ours, partial(bare_speed, bench.size(200_000, 10))], bench.size(3, 1))
    speed, bare = map(median, sides)
    peer = NEAT_PYTHON.run(bench, "play", "CartPole-v1", bench.size(20, 1))
    theirs = peer["steps_per_second"] if peer else 0
    bench.table("edgeevo", "Bare stepping", "Share", NEAT_PYTHON, "Met")
    met = bench.target(speed >= 0.85 * bare and speed > theirs)
    bench.row(count(speed), count(bare), f"{speed / bare:.0%}", count(theirs) if peer else "", met)


def bare_speed(steps):
    env, began = gymnasium.make("CartPole-v1"), time.process_time()
    seen = env.reset(seed=0)[0]
    for _ in range(steps):
        seen, _, ended, cut, _ = env.step(int(seen[2] + seen[3] > 0))
        if ended or cut:
            seen = env.reset()[0]
    return steps / (time.process_time() - began)


@benchmark
def es_overhead(bench):
    """How much longer a generation of ES on HalfCheetah takes than the environment's own steps.

    It is the CPU time of four generations after the first two, with the settings of `es-gymnasium`.
    Resets and the clock count as edgeevo's. The target is under 15%.
    """
    if not bench.has("mujoco", "gymnasium[mujoco]") and not bench.tiny:
        return
    name = bench.size("HalfCheetah-v5", "CartPole-v1")
    task = ee.from_gymnasium(lambda: StepTimer(gymnasium.make(name)))
    learner = ES_RUNS["HalfCheetah-v5"].method.learner(task, seed=0)
    with ee.Lanes(threads=1) as lanes:
        for _ in range(2):
            learner.advance(lanes)
        theirs, ours = split_time(lambda: sum(learner.advance(lanes).steps for _ in range(4)))
    bench.table("Environment", "Its own step", "edgeevo adds", "Met")
    bench.row(name, duration(theirs), f"{ours / theirs:.1%}", bench.target(ours < 0.15 * theirs))
