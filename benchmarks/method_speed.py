"""Training steps a second of every method on each kind of task, on one core in CPU time.

    python benchmarks/method_speed.py

Each method has its defaults, and trains for half a second after its first generation, which may
compile. The time includes the judging of champions, whose steps are not counted.
"""

import contextlib
import time
from pathlib import Path

from peers import print_rows

import edgeevo as ee

SECONDS = 0.5
TASKS = {
    "`cartpole`": "cartpole",
    "`hill_climb.py`": Path(__file__).parents[1] / "examples" / "hill_climb.py",
    "`gym:CartPole-v1`": "gym:CartPole-v1",
}
METHODS = {
    "NEAT": ee.Neat(),
    "NEAT, on-line (softmax)": ee.Neat(selection="softmax"),
    "NEAT+Q": ee.NeatQ(),
    "Q-learning, tiles": ee.QLearning(),
    "Sarsa, tiles": ee.Sarsa(),
    "DQN": ee.Dqn(),
    "REINFORCE": ee.Reinforce(),
    "ES": ee.Es(),
    "CMA-ES": ee.Cma(),
}


class TimeUpError(Exception):
    """Ends a run without its pruning and its final score."""


def steps_a_second(task, method):
    marks = []

    def watch(standing):
        marks.append((time.process_time(), standing.tally.steps))
        if marks[-1][0] - marks[0][0] > SECONDS:
            raise TimeUpError

    with contextlib.suppress(TimeUpError):
        ee.train(task, method, generations=10**9, threads=1, watch=watch)
    (began, before), (ended, after) = marks[0], marks[-1]
    return (after - before) / (ended - began)


def rows():
    """The table, heading first."""
    tasks, table = [*map(ee.load_task, TASKS.values())], [("Steps a second", *TASKS)]
    for name, method in METHODS.items():
        speeds = (steps_a_second(task, method) for task in tasks)
        table.append(
            (name, *(f"{x / 1e6:.1f}M" if x > 1e6 else f"{round(x, -3):,.0f}" for x in speeds))
        )
    return table


if __name__ == "__main__":
    print_rows(rows())
