"""What the methods that learn a value for each action need of a task."""

from edgeevo.sim.spaces import Discrete
from edgeevo.sim.task import Task


def why_no_action_values(task: Task) -> str | None:
    """Return why a value cannot be learned for each of the task's actions, if it cannot."""
    if isinstance(task.action, Discrete):
        return None
    kind = type(task.action).__name__ if task.action.stage().discrete else "continuous"
    return f"it learns a value for each action, and this task's action is {kind}"
