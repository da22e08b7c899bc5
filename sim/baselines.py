"""Other controllers, scored on the episodes that `evaluate` plays."""

import numpy as np

from edgeevo.sim.lqr import lqr
from edgeevo.sim.scoring import Score, evaluate, mean_and_interval, scoring_seeds
from edgeevo.sim.task import Task


def baselines(task: Task, *, episodes: int = 100, seed: int = 0) -> dict[str, Score]:
    """The task's own, and LQR if it names an equilibrium."""
    scores = {}
    for name, play in task.baselines.items():
        mean, interval = mean_and_interval(np.asarray(play(task, scoring_seeds(seed, episodes))))
        scores[name] = Score(mean, interval, episodes, steps=0, success=None)
    if task.equilibrium is not None:
        scores["LQR"] = evaluate(lqr(task), task, episodes=episodes, seed=seed)
    return scores
