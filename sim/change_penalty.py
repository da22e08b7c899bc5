"""The reward that a step loses when its command differs from the one before."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from edgeevo.core.errors import InputError
from edgeevo.core.limits import LARGEST, require_within
from edgeevo.core.model.wiring import ActionStage
from edgeevo.sim.imperfections import by_actuator

Penalty = float | dict[str, float]


def checked_penalty(given: Any, actuators: Sequence[str]) -> Penalty:
    """Return a Task's `change_penalty` as one number, or as a dict by actuator name."""
    penalty = given.tolist() if isinstance(given, np.ndarray) else given
    if isinstance(penalty, tuple | list) and len(penalty) == len(set(actuators)) == len(actuators):
        penalty = dict(zip(actuators, penalty, strict=True))
    for value in penalty.values() if isinstance(penalty, Mapping) else [penalty]:
        if not isinstance(value, numbers.Real):
            raise InputError(
                "change_penalty must be one number, or one for each actuator by name, as in "
                f"{dict.fromkeys(actuators[:3], 0.1)}, not {given!r}."
            )
        require_within("change_penalty", float(value), 0, LARGEST)
    if not isinstance(penalty, Mapping):
        return penalty  # type: ignore[no-any-return]
    by_actuator("change_penalty", penalty, actuators)  # refuses a wrong name
    return {name: float(value) for name, value in penalty.items()}


def change_costs(penalty: Penalty, stage: ActionStage) -> tuple[list[float], list[float]]:
    """Return each actuator's `weight` and `cap`. A change loses `weight * min(change, cap)**2`."""
    penalties = by_actuator("change_penalty", penalty, [label.name for label in stage.labels])
    if stage.discrete:
        return penalties, [1.0] * stage.size
    spans = [high - low for low, high in stage.bounds]
    return [each * (2 / span) ** 2 for each, span in zip(penalties, spans, strict=True)], spans
