"""Steps a second of ES beside evosax, on one core, in CPU time, with compilation left out.

    python benchmarks/es_speed.py

Both train 16 tanh units with one episode a member, and count only the steps of live training
episodes. The peer only runs generations, so that is the work compared. The last column is for all
of `train`, which also judges champions and scores the last. Linux only, since nothing but affinity
keeps XLA to one core.
"""

import os
import sys
import time

from peers import environment, hardware, run_peer

import edgeevo as ee

PEER = "evosax==0.3.2", "gymnax==1.1.0", "jax==0.10.2"
HIDDEN, POPULATIONS = 16, (1024, 150)
TASKS = {  # the peer's name, generations, and the ratio to reach with each population
    "cartpole": ("CartPole-v1", 100, (2, 1)),
    "pendulum": ("Pendulum-v1", 100, (2, 1)),
    "acrobot": ("Acrobot-v1", 30, (10, 1)),
}


def steps_a_second(task, generations, population):
    """Of the generations alone, and of all of `train`."""
    method = ee.Es(hidden=(HIDDEN,), population=population, episodes=1, noise=0.25, rate=0.2)
    ee.train(task, method, generations=2, threads=1)
    began, learner = time.process_time(), method.learner(task, seed=0)
    with ee.Lanes(threads=1) as lanes:
        steps = sum(learner.advance(lanes).steps for _ in range(generations))
    between = time.process_time()
    run = ee.train(task, method, generations=generations, threads=1)
    return steps / (between - began), run.env_steps / (time.process_time() - between)


def main():
    python, passed = environment("evosax", *PEER), True
    print(f"{hardware()}; {', '.join(PEER)}\n")
    print("| task | population | edgeevo | evosax | ratio | with judging |\n" + "|---" * 6 + "|")
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    for name, (theirs, generations, goals) in TASKS.items():
        peers = run_peer(python, "es_evosax_side.py", theirs, HIDDEN, generations, *POPULATIONS)
        for population, peer, goal in zip(POPULATIONS, peers, goals, strict=True):
            ours, whole = steps_a_second(ee.load_task(name), generations, population)
            rates = f"{ours / 1e6:.1f}M | {peer / 1e6:.1f}M"
            print(
                f"| {name} | {population:,} | {rates} | {ours / peer:.1f}x | {whole / peer:.1f}x |"
            )
            passed &= ours >= goal * peer
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
