"""NEAT with default settings: its champions, and its exported C in Gymnasium's own environments.

python benchmarks/neat_scores.py [TASK ...] [--seeds 3] [--episodes 300]
"""

import argparse
import time

import gymnasium
import numpy as np

import edgeevo as ee
from edgeevo.firmware_export.c_check import compile_policies

ENVIRONMENTS = {
    "cartpole": "CartPole-v1",
    "mountain-car": "MountainCar-v0",
    "mountain-car-continuous": "MountainCarContinuous-v0",
    "acrobot": "Acrobot-v1",
    "pendulum": "Pendulum-v1",
}
OTHERS = "swing-up", "scheduling", "xor", "double-pole", "double-pole-no-velocity"


def score_in_gymnasium(policy, name, episodes):
    (compiled,) = compile_policies([policy])
    environments = gymnasium.make_vec(name, episodes, vectorization_mode="sync")
    observations, _ = environments.reset(seed=0)
    returns, running = np.zeros(episodes), np.ones(episodes, bool)
    state = np.zeros((episodes, policy.state_size), np.float32)
    while running.any():
        decided = compiled.step(observations, state)
        observations, rewards, terminated, truncated, _ = environments.step(decided.action)
        returns += rewards * running
        running, state = running & ~(terminated | truncated), decided.next_state
    return returns.mean(), returns.std() / episodes**0.5


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=[*ENVIRONMENTS, *OTHERS])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--episodes", type=int, default=300, help="in Gymnasium; 0 for none")
    options = parser.parse_args()
    for name in options.tasks:
        task = ee.load_task(name)
        ee.train(task, generations=1)
        for seed in range(options.first_seed, options.first_seed + options.seeds):
            began = time.process_time()
            run = ee.train(task, seed=seed)
            line = (
                f"{name} seed {seed}: {run.score}; {run.champion.network.links} links; "
                f"{run.seconds:.1f} s ({time.process_time() - began:.1f} s of CPU)"
            )
            if name in ENVIRONMENTS and options.episodes:
                mean, error = score_in_gymnasium(run.champion, ENVIRONMENTS[name], options.episodes)
                line += f"; its C in {ENVIRONMENTS[name]}: {mean:.1f} ± {1.96 * error:.1f}"
            print(line, flush=True)
