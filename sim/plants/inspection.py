"""What a few steps in Python show about a task, before it is compiled."""

from typing import Any

from edgeevo.core import limits
from edgeevo.core.errors import PlantError
from edgeevo.core.limits import require_within
from edgeevo.core.model.actions import Commands, allowed_values
from edgeevo.sim.backends.base import Actor
from edgeevo.sim.backends.functions import as_state
from edgeevo.sim.backends.interpreter import call_function, first_state
from edgeevo.sim.spaces import Signal
from edgeevo.sim.task import Task
from edgeevo.sim.tracing.draws import ArrayStream
from edgeevo.sim.tracing.forms import flatten, outline


def checked_signals(task: Task) -> tuple[Signal, ...]:
    """Take one step, refuse functions that do not fit together, and return the Signals."""
    episode = task.backend.run_in_python(0, safe_actor(task))
    state, observation = next(episode)
    next(episode)
    episode.close()
    if task.substeps > 1 and not can_substep(task):
        raise PlantError(
            "substeps needs a plant of plain functions whose step moves on by `p.dt`, and a `dt` "
            "in its Task. Otherwise each sub-step would take a whole period."
        )
    if task.equilibrium is not None and outline(as_state(task.equilibrium, state)) != outline(
        state
    ):
        raise PlantError(
            f"The equilibrium must be a state such as reset gives, {outline(state)}, "
            f"but is {task.equilibrium!r}."
        )
    size, count = len(flatten(state)), len(observation)
    require_within("The number of state variables", size, 0, limits.STATE_VARIABLES)
    require_within("The number of observations", count, 1, limits.OBSERVATIONS)
    declared = task.observations or [f"observation {index}" for index in range(count)]
    if len(declared) != count:
        raise PlantError(
            f"The task names {len(declared)} observations, but "
            f"{'observe' if task.observe else 'reset'} returns {count}."
        )
    return tuple(each if isinstance(each, Signal) else Signal(each) for each in declared)


def safe_actor(task: Task) -> Actor:
    """Return an actor that takes the safe action, or the first allowed if that is masked."""
    stage, safe = task.action.stage(), task.as_action(flatten(task.action.example()))
    if isinstance(stage, Commands) or not stage.masked:
        return lambda _: safe

    def act(seen: list[float]) -> Any:
        allowed = ((part.safe, allowed_values(part, seen)) for part in stage.parts)
        return task.as_action([own if own in values else values[0] for own, values in allowed])

    return act


def can_substep(task: Task) -> bool:
    """Return whether `step` uses `p.dt`. The actions tried are extreme, to move it from rest."""
    if not task.backend.exposes_state or not hasattr(task.p, "dt"):
        return False
    actions = [*map(task.as_action, zip(*task.action.stage().bounds, strict=True))]
    state, halved = first_state(task.functions), task.p._replace(dt=task.p.dt / 2)

    def after(action: Any, p: Any) -> list[Any]:
        return flatten(call_function(task.functions, "step", state, action, p, ArrayStream(0))[0])

    return any(after(action, task.p) != after(action, halved) for action in actions)
