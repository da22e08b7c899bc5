"""The penalty on movement that a run adds to the task's reward, so that its champion is quiet.

Most rewards do not care whether a motor chatters, and evolution then lets it. The penalty follows
the score that it is weighed against, and is fixed once a search works. It ranks networks, and is in
no score that is reported.
"""

import dataclasses
import math

from edgeevo.core.model.wiring import Commands
from edgeevo.sim.backends.caches import task_cache
from edgeevo.sim.imperfections import by_actuator
from edgeevo.sim.task import Task

WEIGHT = 0.5  # the share of its score that a controller loses if it always moves half its range


def change_penalty_for(task: Task, scale: float) -> float:
    """Return the penalty that suits a score of this size, or 0 if no actuator moves in time."""
    stage = task.action.stage()
    if not (task.dt and scale and isinstance(stage, Commands)):
        return 0.0
    # Each value makes another task, so a slowly rising score must give few of them.
    return 2 ** (round(2 * math.log2(WEIGHT * scale / (task.max_steps * stage.size))) / 2)


def quieter(task: Task, penalty: float) -> Task:
    """Return the task with this much more `change_penalty`."""
    return _with_penalty(task, penalty) if penalty else task


@task_cache(16)
def _with_penalty(task: Task, penalty: float) -> Task:
    names = task.actuator_names
    own = by_actuator("change_penalty", task.change_penalty, names)
    more = {name: each + penalty for name, each in zip(names, own, strict=True)}
    return dataclasses.replace(task, change_penalty=more if len(set(own)) > 1 else own[0] + penalty)
