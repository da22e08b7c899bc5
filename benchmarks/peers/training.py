"""The speed of training against other libraries, on one core, in CPU time without compilation."""

import dataclasses
import math
from statistics import fmean, median

import numpy as np

import edgeevo as ee
from benchmarks.harness import benchmark
from benchmarks.measuring import advance, count, one_core, timed, warm_up
from benchmarks.peers.environments import EVOSAX, NEAT_PYTHON, RADIATE, REJAX, SB3
from edgeevo.sim.wiring.input_scaling import wiring_for

NEAT_TASKS = {  # Gymnasium's name, neat-python's generations, and the ratio to reach
    "cartpole": ("CartPole-v1", 20, 1500),
    "mountain-car": ("MountainCar-v0", 8, 1500),
    "acrobot": ("Acrobot-v1", 3, 1500),
}
# By population: the repeats, since a short run is easily disturbed, and neat-python's generations.
BREEDING_SIZES = {150: (101, 20), 1000: (21, 20), 10_000: (5, 3)}
ES_TASKS = {  # gymnax's name, and the generations
    "cartpole": ("CartPole-v1", 100),
    "pendulum": ("Pendulum-v1", 100),
    "acrobot": ("Acrobot-v1", 30),
}
ES_HIDDEN = 16
CARTPOLE_GOAL, CARTPOLE_EPISODES = 475, 100


@benchmark
def vs_neat_python(bench):
    """NEAT's steps a second on our compiled plants, against neat-python on Gymnasium's Python ones.

    The ratio therefore compares the plants as well as the libraries. Ours is the median of five
    seeds, each all of `train` over 300 generations (50 in the last row) with validation and scoring
    but no pruning. Only the steps of live training episodes count. neat-python runs only its first
    generations, when its networks are smallest. Links are the populations' means.
    """
    sides = "edgeevo", "Links", NEAT_PYTHON, "Links"
    bench.table("NEAT on", "Networks x episodes", *sides, "Ratio", "Target", "Met")
    for name in bench.rows(NEAT_TASKS, tiny=["cartpole"]):
        environment, generations, target = NEAT_TASKS[name]
        peer = NEAT_PYTHON.run(bench, "play", environment, bench.size(generations, 1))
        ours, links = neat_speed(bench, name, population=150, episodes=1, generations=300)
        cells = [name, "150 x 1", count(ours), f"{links:.1f}"]
        if peer:
            theirs = peer["steps_per_second"]
            cells += count(theirs), f"{peer['links']:.1f}", f"{ours / theirs:,.0f}x"
            cells += f"{target:,}x", bench.target(ours >= target * theirs)
        bench.row(*cells)
    ours, links = neat_speed(bench, "cartpole", population=1024, episodes=8, generations=50)
    bench.row("cartpole", "1,024 x 8", count(ours), f"{links:.1f}")


def neat_speed(bench, name, population, episodes, generations):
    task, method = (
        ee.load_task(name),
        ee.Neat(population=population, episodes=episodes, pruning=0, plain=True),
    )
    warm_up(task, method, generations=2)
    budget = bench.budget(generations=generations)
    runs = [timed(ee.train, task, method, seed=n, threads=1, **budget) for n in bench.seeds(5)]
    links = fmean(row["mean_links"] for run, _ in runs for row in run.history)
    return median(run.env_steps / seconds for run, seconds in runs), links


@benchmark
def vs_radiate(bench):
    """The time of a generation of NEAT's breeding and speciation, against radiate and neat-python.

    Networks have 4 inputs and 2 outputs, and fitness is random. Each figure is the mean of the
    first 20 generations; neat-python runs only 3 of the largest population. Ours includes making
    the networks ready to run. The targets are 2 times radiate's speed and 50 times neat-python's.
    radiate needs this Python to be 3.12 or later, or else a `python3.12`.
    """
    generations = 20
    breeding_seconds(10, generations, seed=0)  # compiles
    bench.table("Networks", "edgeevo", RADIATE, "Ratio", "Met", NEAT_PYTHON, "Ratio", "Met")
    for size, (repeats, their_generations) in bench.size(BREEDING_SIZES, {20: (1, 1)}).items():
        ours = median(breeding_seconds(size, generations, seed) for seed in range(repeats))
        radiate = RADIATE.run(bench, size, generations, repeats)
        neat_python = NEAT_PYTHON.run(bench, "breed", size, their_generations)
        cells = [f"{size:,}", f"{1e3 * ours:.2f} ms"]
        for theirs, target in (radiate, 2), (neat_python, 50):
            if theirs is None:
                cells += "skipped", "", ""
            else:
                met = bench.target(theirs >= target * ours)
                cells += f"{1e3 * theirs:,.2f} ms", f"{theirs / ours:.1f}x", met
        bench.row(*cells)


def breeding_seconds(size, generations, seed):
    population = ee.Population(4, 2, ee.Breeding(population=size), seed=seed)
    rng = np.random.default_rng(seed)

    def breed():
        for _ in range(generations):
            population.tell(rng.random(size))

    return timed(breed)[1] / generations


@benchmark
def vs_evosax(bench):
    """The steps a second of ES, against evosax on gymnax. That is built for GPUs, and has one core.

    Both train 16 tanh units with one episode a member, and count only the steps of live training
    episodes. evosax only runs generations, so that is the work compared. The last column is for all
    of `train`, which also validates champions and scores the last. Its target, with 1,024
    networks, is four times evosax's speed.
    """
    populations = bench.size((1024, 150), (16,))
    bench.table("ES on", "Population", "edgeevo", EVOSAX, "Ratio", "With validation", "Met")
    with one_core():
        for name in bench.rows(ES_TASKS, tiny=["cartpole"]):
            environment, generations = ES_TASKS[name]
            generations = bench.size(generations, 2)
            peer = EVOSAX.run(bench, environment, ES_HIDDEN, generations, *populations)
            for index, population in enumerate(populations):
                ours, whole = es_speed(ee.load_task(name), generations, population)
                cells = ["skipped"]
                if peer:
                    ratios = (f"{speed / peer[index]:.1f}x" for speed in (ours, whole))
                    cells = [f"{peer[index] / 1e6:.2f}M", *ratios]
                    cells += [bench.target(whole >= 4 * peer[index])] if index == 0 else []
                bench.row(name, f"{population:,}", count(ours), *cells)


def es_speed(task, generations, population):
    """Return the steps a second of the generations alone, and of all of `train`."""
    method = ee.Es(
        hidden=(ES_HIDDEN,), population=population, episodes=1, noise=0.25, rate=0.2, plain=True
    )
    warm_up(task, method, generations=2)
    steps, seconds = timed(lambda: advance(method.learner(task, seed=0), generations))
    run, run_seconds = timed(ee.train, task, method, generations=generations, threads=1)
    return steps / seconds, run.env_steps / run_seconds


@benchmark
def vs_dqn(bench):
    """DQN's steps a second, against Stable-Baselines3 and against rejax, which is built for GPUs.

    All train on their own cart-pole: 64 x 64 relu units, Adam on a batch of 64 every 2 steps, a
    replay buffer of 10,000 steps, and one-step targets from a target network. The time leaves out
    the filling of the buffer and any evaluation. Each figure is the best of three.
    """
    method = ee.Dqn(replay=10_000, lookahead=1, double=False, longest_hold=1, target_every=128)
    steps, repeats = bench.size((50_000, 3), (1, 1))
    bench.table("DQN", "Steps a second", "edgeevo's ratio")
    with one_core():
        ours = dqn_speed(method, steps, repeats)
        bench.row("edgeevo", count(ours))
        double = dqn_speed(dataclasses.replace(method, double=True), steps, repeats)
        bench.row("edgeevo with double-Q", count(double))
        for peer, *arguments in (REJAX, "dqn", bench.size(30_000, 2)), (SB3, bench.size(4096, 128)):
            if speeds := peer.run(bench, *arguments, repeats):
                bench.row(peer, count(max(speeds)), f"{ours / max(speeds):.1f}x")
            else:
                bench.row(peer, "skipped")


def dqn_speed(method, least_steps, repeats):
    learner = method.learner(ee.load_task("cartpole"), 0)

    def train():
        steps = 0
        while steps < least_steps:
            steps += learner.advance(lanes).steps
            learner.snapshot()  # as the training loop does
        return steps

    with ee.Lanes(1) as lanes:
        learner.advance(lanes)
        return max(steps / seconds for steps, seconds in (timed(train) for _ in range(repeats)))


@benchmark
def vs_ppo(bench):
    """The time in which REINFORCE solves cart-pole, against the PPO of rejax, built for GPUs.

    About every 2,000 steps, the policy plays 100 fresh episodes by its likeliest actions, and a
    mean of 475 solves the task. Those episodes are not timed. REINFORCE has its defaults, and PPO
    64 x 64 units with the RL Baselines3 Zoo's settings.
    """
    seeds, stretch = bench.size(15, 1), 2048
    our_limit, their_limit = bench.size((5_000_000, 200_000), (1, stretch))  # in steps
    with one_core():
        reinforce_solves(seeds, our_limit)  # compiles
        ours = [reinforce_solves(seed, our_limit) for seed in range(seeds)]
        protocol = seeds, CARTPOLE_GOAL, CARTPOLE_EPISODES, stretch, their_limit
        theirs = REJAX.run(bench, "ppo", *protocol)
    bench.table("Method", "Seeds solved", "Median steps", "Median seconds", "Slowest")
    for name, results in ("edgeevo REINFORCE", ours), (f"{REJAX} PPO", theirs):
        if results is None:
            bench.row(name, "skipped")
            continue
        seconds, steps = zip(*results, strict=True)
        solved = f"{sum(map(math.isfinite, seconds))} of {seeds}"
        times = f"{median(seconds):.3f}", f"{max(seconds):.3f}"
        bench.row(name, solved, f"{median(steps):,.0f}", *times)


def reinforce_solves(seed, most_steps):
    """Return the seconds and steps until the goal, which are infinite if it is not reached."""
    wiring_for.cache_clear()  # the random rollouts that scale the inputs count too
    task, steps = ee.load_task("cartpole"), 0
    learner, spent = timed(ee.Reinforce().learner, task, seed)
    with ee.Lanes(1) as lanes:
        while steps < most_steps:
            generation, seconds = timed(learner.advance, lanes)
            steps, spent = steps + generation.steps, spent + seconds
            policy = ee.Policy(learner.wiring, learner.candidates(1).network(0))
            score = ee.evaluate(policy, task, episodes=CARTPOLE_EPISODES, seed=steps, on=lanes)
            if score.mean >= CARTPOLE_GOAL:
                return spent, steps
    return math.inf, math.inf
