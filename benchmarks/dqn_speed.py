"""DQN's steps a second beside rejax's and Stable-Baselines3's, on one core, in one run.

    python benchmarks/dqn_speed.py

All train on cart-pole: 64 x 64 relu units, Adam on a batch of 64 every 2 steps, a replay of 10,000
steps, and one-step targets from a target network. The time is CPU time, without compilation, the
filling of the replay or any evaluation. Each figure is the best of three.
"""

import dataclasses
import os
import time

from peers import environment, hardware, run_peer

import edgeevo as ee

REPEATS = 3
SAME = ee.Dqn(replay=10_000, lookahead=1, double=False, longest_hold=1, target_every=128)
PEERS = {
    "rejax": ("dqn_rejax.py", 30_000, "rejax==0.1.3", "gymnax==1.1.0", "jax==0.10.2"),
    "sb3": ("dqn_sb3.py", 4096, "stable-baselines3==2.9.2", "gymnasium==1.4.0", "torch==2.13.0"),
}


def our_speed(method, steps=50_000):
    learner, speeds = method.learner(ee.load_task("cartpole"), 0), []
    with ee.Lanes(1) as lanes:
        learner.advance(lanes)
        for _ in range(REPEATS):
            taken, began = 0, time.process_time()
            while taken < steps:
                taken += learner.advance(lanes).steps
                learner.snapshot()  # as the training loop does
            speeds.append(taken / (time.process_time() - began))
    return max(speeds)


def main():
    pythons = {name: environment(name, *pins) for name, (_, _, *pins) in PEERS.items()}
    # Peers inherit this, so none of their threads waits for work on another core at their cost.
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    ours = our_speed(SAME)
    speeds = {"edgeevo": ours}
    speeds["edgeevo with double-Q"] = our_speed(dataclasses.replace(SAME, double=True))
    for name, (script, steps, pin, *_) in PEERS.items():
        speeds[pin.replace("==", " ")] = max(run_peer(pythons[name], script, steps, REPEATS))
    print(f"{hardware()}\n\n| DQN | steps a second | edgeevo's lead |\n|---|---|---|")
    for name, speed in speeds.items():
        lead = "" if name.startswith("edgeevo") else f"{ours / speed:.1f}x"
        print(f"| {name} | {speed:,.0f} | {lead} |")


if __name__ == "__main__":
    main()
