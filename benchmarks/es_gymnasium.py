"""ES on LunarLander and MuJoCo, on one core, each until its target or its limit of CPU time.

    pip install "gymnasium[box2d,mujoco]"
    python benchmarks/es_gymnasium.py [NAME ...] [--minutes M] [--seed S]

Scores are of fresh episodes, with the environment's own reward. Exits with status 1 on a miss.
"""

import argparse
import contextlib
import sys
import time
from pathlib import Path

import gymnasium
from peers import hardware

import edgeevo as ee

LINEAR = {"hidden": (0,), "episodes": 1}
WALKING = {"population": 16, "noise": 0.1, "rate": 0.06, "alive_bonus": 1, "raw_returns": True}
RUNS = {
    "LunarLander-v3": (
        200,
        ee.Es(hidden=(0,), population=64, noise=0.7, rate=0.3, weight_decay=0.04),
    ),
    "HalfCheetah-v5": (2386, ee.Es(**LINEAR, population=16, noise=0.15, rate=0.08)),
    "Hopper-v5": (3403, ee.Es(**LINEAR, **WALKING)),
    "Walker2d-v5": (None, ee.Es(**LINEAR, **WALKING)),
}
# Hovering is dear and teaches nothing, so training cuts it short. Scoring does not.
LANDER_STEPS, LANDER_MARGIN = 400, 30
MOST_OVERHEAD = 0.15
EPISODES, BOARD_EPISODES = 100, 20


def train(name, seed, minutes):
    (target, method), task = RUNS[name], ee.load_task(f"gym:{name}")
    folder, began, steps = Path("runs", f"{name}-{method.name}-{seed}"), time.process_time(), [0]

    def watch(standing):
        tally, used = standing.tally, time.process_time() - began
        steps[0] = tally.steps
        if tally.judged == tally.generations:
            print(f"  {used:.0f} s, {tally.steps:,} steps: {standing.champion.score:.0f}")
        if used > 60 * minutes:
            raise KeyboardInterrupt  # a run's own budget is of wall time, which others' load eats

    trained_on, goal = task, target
    if name == "LunarLander-v3":
        trained_on, goal = (
            task.with_parameters(max_episode_steps=LANDER_STEPS),
            target + LANDER_MARGIN,
        )
    with contextlib.suppress(KeyboardInterrupt):
        options = {"out": folder, "overwrite": True, "threads": 1, "watch": watch}
        ee.train(trained_on, method, seed=seed, target=goal, steps=10**9, **options)
    seconds, champion = time.process_time() - began, ee.load_policy(folder)
    with ee.Lanes(threads=1) as lanes:
        score = ee.evaluate(champion, task, episodes=EPISODES, seed=seed, on=lanes)
    print(f"{name}: {score}, target {target}, after {steps[0]:,} steps and {seconds:.0f} CPU s")
    passed = target is None or score.mean >= target
    return passed & agrees_with_board(champion, task) if name == "LunarLander-v3" else passed


def agrees_with_board(champion, task):
    with ee.Lanes(threads=1) as lanes:
        host = ee.evaluate(champion, task, episodes=BOARD_EPISODES, on=lanes)
    with ee.virtual_board("stm32f4", champion) as virtual, ee.connect(virtual.port) as board:
        there = ee.evaluate(champion, task, episodes=BOARD_EPISODES, on=board)
    print(f"  on the host {host.mean!r}, on the virtual STM32F4 {there.mean!r}, {host.steps} steps")
    return host == there


class Timed(gymnasium.Wrapper):
    """Sums the CPU time of the environment's own work."""

    seconds = 0.0

    def step(self, action):
        began = time.thread_time()
        result = self.env.step(action)
        Timed.seconds += time.thread_time() - began
        return result


def overhead(name="HalfCheetah-v5", warm_up=2, generations=4):
    """All that is not `step`, with resets and the stopwatch counted as ours."""
    task, marks = ee.from_gymnasium(lambda: Timed(gymnasium.make(name))), []
    learner = RUNS[name][1].learner(task, seed=0)
    with ee.Lanes(threads=1) as lanes:
        for count in (warm_up, generations):
            steps = sum(learner.advance(lanes).steps for _ in range(count))
            marks.append((time.process_time(), Timed.seconds))
    whole, stepping = (after - before for before, after in zip(*marks, strict=True))
    share = whole / stepping - 1
    print(f"{name}: {1e6 * stepping / steps:.0f} us a step, and {share:.1%} more of our own")
    return share < MOST_OVERHEAD


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help=f"of: {', '.join(RUNS)}, overhead")
    parser.add_argument("--minutes", type=float, default=45, help="of CPU time for each run")
    parser.add_argument("--seed", type=int, default=0)
    chosen = parser.parse_args()
    print(hardware())
    passed = [
        overhead() if name == "overhead" else train(name, chosen.seed, chosen.minutes)
        for name in chosen.names or [*RUNS, "overhead"]
    ]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
