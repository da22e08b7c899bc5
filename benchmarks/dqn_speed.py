"""DQN's steps a second beside rejax's and Stable-Baselines3's, on one core, in one run.

    python benchmarks/dqn_speed.py

All train on cart-pole: 64 x 64 relu units, Adam on a batch of 64 every 2 steps, a replay of 10,000
steps, and one-step targets from a target network. The time is CPU time, without compilation, the
filling of the replay or any evaluation. Each figure is the best of three.
"""

import dataclasses
import time

from peers import environment, one_core, print_rows, run_peer

import edgeevo as ee

REPEATS = 3
SAME = ee.Dqn(replay=10_000, lookahead=1, double=False, longest_hold=1, target_every=128)
REJAX = "rejax==0.1.3", "gymnax==1.1.0", "jax==0.10.2"
SB3 = "stable-baselines3==2.9.2", "gymnasium==1.4.0", "torch==2.13.0"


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


def rows():
    """The table, heading first."""
    rejax, sb3 = environment("rejax", *REJAX), environment("sb3", *SB3)
    with one_core():
        ours, double = our_speed(SAME), our_speed(dataclasses.replace(SAME, double=True))
        peers = {
            REJAX[0]: max(run_peer(rejax, "rejax_side.py", "dqn", 30_000, REPEATS)),
            SB3[0]: max(run_peer(sb3, "dqn_sb3.py", 4096, REPEATS)),
        }
    return [
        ("DQN", "Steps a second", "edgeevo's lead"),
        ("edgeevo", f"{ours:,.0f}", ""),
        ("edgeevo with double-Q", f"{double:,.0f}", ""),
        *((pin.replace("==", " "), f"{x:,.0f}", f"{ours / x:.1f}x") for pin, x in peers.items()),
    ]


if __name__ == "__main__":
    print_rows(rows())
