"""Ensures that firmware which drives an actuator has a stated safe action, never a guess.

Zero need not be stated if every command's range includes it, since it then plainly means "off". A
discrete action always must be: action 0 is as often "full left" as "do nothing".
"""

import dataclasses
import math

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from edgeevo.core.errors import InputError
from edgeevo.core.model.wiring import ActionStage, Choices, Commands
from edgeevo.firmware_export.int16.policy import Controller, FixedPolicy, in_float32, safe_integers
from edgeevo.sim.task import Task


def task_states_safe(task: Task) -> bool:
    """Return whether the task's safe action may be sent to an actuator."""
    return task.action.safe is not None or not _may_be_guessed(task.action.stage())


def policy_states_safe(policy: Controller) -> bool:
    """Return whether the policy's safe action may be sent to an actuator."""
    return policy.origin.safe_stated or not _may_be_guessed(policy.wiring.action)


def _may_be_guessed(stage: ActionStage) -> bool:
    """Return whether the safe action is the default guess, and is not a plain zero command."""
    if not isinstance(stage, Commands):
        return stage.safe_action == tuple(
            0 if low <= 0 <= high else low for low, high in stage.bounds
        )
    nearest = tuple(min(max(0, each.low), each.high) for each in stage.actuators)
    return stage.safe_action == nearest and any(nearest)


def missing_safe_action_message(stage: ActionStage) -> str:
    """Return the message that says that a safe action is missing, and how to state it."""
    guess = " ".join(f"{value:g}" for value in stage.safe_action)
    return (
        f"No safe action was stated, and {guess} is only a guess. Give the action that leaves the "
        "plant safe with --safe, or as safe= in Python or in the task's action."
    )


def restated(stage: ActionStage, safe: ArrayLike) -> ActionStage:
    """Return the action stage with another safe action: one number, or one for each command."""
    try:
        values = np.broadcast_to(np.asarray(safe, np.float64), stage.size).tolist()
    except (ValueError, TypeError):
        each = f", or one for each of the {stage.size} actuators" if stage.size > 1 else ""
        raise InputError(f"The safe action must be one number{each}, not {safe!r}.") from None
    if not isinstance(stage, Commands):
        if broken := [value for value in values if not value.is_integer()]:
            raise InputError(f"The safe action is a choice, so {broken[0]:g} cannot be it.")
        if not isinstance(stage, Choices):
            return msgspec.structs.replace(stage, safe=int(values[0]))
        pairs = zip(stage.parts, values, strict=True)
        return Choices(tuple(msgspec.structs.replace(part, safe=int(x)) for part, x in pairs))
    actuators = []
    for actuator, value in zip(stage.actuators, values, strict=True):
        # A bound such as 0.1 was rounded inward to float32, and may still be named.
        inside = min(max(value, actuator.low), actuator.high)
        nearly = math.isclose(inside, value, rel_tol=1e-6)
        actuators.append(msgspec.structs.replace(actuator, safe=inside if nearly else value))
    return Commands(tuple(actuators))


def with_safe_action(policy: Controller, safe: ArrayLike | None) -> Controller:
    """Return the policy with `safe` as its stated safe action, or unchanged for None."""
    if safe is None:
        return policy
    stage = restated(policy.wiring.action, safe)
    original = dataclasses.replace(
        in_float32(policy),
        wiring=msgspec.structs.replace(policy.wiring, action=stage),
        origin=msgspec.structs.replace(policy.origin, safe_stated=True),
    )
    if not isinstance(policy, FixedPolicy):
        return original
    path = policy.path
    if path.safe:  # the signal path remembers it as the action before the first
        path = path._replace(safe=safe_integers(stage, policy.actuators))
    return dataclasses.replace(policy, original=original, path=path)
