"""DQN with its default settings on two outside environments, on one core.

    python benchmarks/dqn_gymnasium.py lunar-lander    # needs gymnasium[box2d]
    python benchmarks/dqn_gymnasium.py breakout        # needs minatar

Each champion is scored on 200 episodes that neither training nor its choice has played. It then
plays 5 of them on the virtual STM32F4, which must give the host's score.
"""

import argparse
import time

from peers import hardware

import edgeevo as ee

BREAKOUT_STEPS = 500_000


def lunar_lander():
    """Training stops by itself at the environment's own threshold, 200."""
    return ee.from_gymnasium("LunarLander-v3"), None


def breakout():
    """The screen is 10 x 10 cells in 4 channels. Actions stick one time in ten."""
    from minatar.gym import register_envs

    register_envs()
    return ee.from_gymnasium("MinAtar/Breakout-v1"), BREAKOUT_STEPS


def main():
    games = {"lunar-lander": lunar_lander, "breakout": breakout}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("game", choices=games)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--target", type=float, help="stop at this validation score")
    arguments = parser.parse_args()
    task, steps = games[arguments.game]()
    print(f"{task.source} on {hardware()}\n")
    print("| seed | score | steps | CPU seconds | stopped by | same on the board |")
    print("|---" * 6 + "|")
    ee.train(task, ee.Dqn(), generations=1, threads=1)  # compiles
    for seed in arguments.seeds:
        began = time.process_time()
        run = ee.train(task, ee.Dqn(), seed=seed, steps=steps, target=arguments.target, threads=1)
        seconds = time.process_time() - began
        with ee.Lanes(1) as lanes:
            score = ee.evaluate(run.champion, task, episodes=200, seed=seed, on=lanes)
            host = ee.evaluate(run.champion, task, episodes=5, seed=seed, on=lanes)
        board = ee.run_in_the_loop(run.champion, task, "stm32f4", episodes=5, seed=seed)
        same = board.score.mean == host.mean and not board.mismatches
        cells = seed, score, f"{run.env_steps:,}", f"{seconds:.0f}", run.stopped_by, same
        print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main()
