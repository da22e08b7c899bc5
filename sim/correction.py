"""A small network that adds to a plant's step what its equations lack."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from edgeevo.core.arrays import F64Array
from edgeevo.core.errors import InputError
from edgeevo.core.serialization import Record
from edgeevo.sim.backends.functions import ExtendedStep
from edgeevo.sim.backends.interpreter import first_state
from edgeevo.sim.plants.inspection import can_substep
from edgeevo.sim.task import Task
from edgeevo.sim.tracing.forms import flatten, unflatten


class Correction(Record, frozen=True, kw_only=True):
    """A network with one layer of tanh units. Before each step, it changes the state and action.

    Places count through the numbers of the state, and then through those of the action.

    Attributes:
        size: The number of places.
        reads: The places whose values are inputs. Each is clipped to its `low` and `high`, and
            scaled to -1 to 1, so that the network does not extrapolate beyond the logs.
        angles: The places whose sines, and then whose cosines, are further inputs.
        writes: The place to which each output is added. For the state, that is in each of the
            plant's own periods.
        hidden: The weights `[unit, input]`, with a bias at the end.
        output: The weights `[output, source]`, from the inputs, the units and a bias.
    """

    size: int
    reads: list[int]
    low: list[float]
    high: list[float]
    angles: list[int]
    writes: list[int]
    hidden: list[list[float]]
    output: list[list[float]]


@dataclass(frozen=True, eq=False)
class CorrectedStep(ExtendedStep):
    """A plant's `step` with a Correction. It is traced with the plant, into the same kernel."""

    weights: Callable[[Any], tuple[F64Array, F64Array]]  # `hidden` and `output`, given `p`
    reads: tuple[int, ...]
    centres: F64Array
    gains: F64Array
    angles: tuple[int, ...]
    writes: tuple[int, ...]
    period: float  # the plant's own, or 0 if its step does not use `p.dt`

    def __call__(self, state: Any, action: Any, p: Any, random: Any) -> Any:
        """Correct the state and the action, and then step, so that the plant's limits hold."""
        numbers, (hidden, output) = flatten((state, action)), self.weights(p)
        values = np.array([1.0 * numbers[place] for place in self.reads])
        angles = np.array([1.0 * numbers[place] for place in self.angles])
        scaled = np.clip((values - self.centres) * self.gains, -1.0, 1.0)
        inputs = np.concatenate([scaled, np.sin(angles), np.cos(angles)])
        units = np.tanh(hidden @ np.concatenate([inputs, [1.0]]))
        changes = output @ np.concatenate([inputs, units, [1.0]])
        share, states = p.dt / self.period if self.period else 1.0, len(flatten(state))
        for row, place in enumerate(self.writes):
            numbers[place] = numbers[place] + changes[row] * (share if place < states else 1.0)
        return self.step(*unflatten((state, action), numbers), p, random)


def corrected_step(task: Task, correction: Correction, weights: Any = None) -> CorrectedStep:
    """Return the task's step with a correction, whose own weights `weights(p)` may replace."""
    low, high = np.array(correction.low), np.array(correction.high)
    hidden, output = np.array(correction.hidden), np.array(correction.output)
    return CorrectedStep(
        task.step,
        msgspec.json.encode(correction),
        weights or (lambda p: (hidden, output)),
        tuple(correction.reads),
        (low + high) / 2,
        2 / (high - low),
        tuple(correction.angles),
        tuple(correction.writes),
        (task.frames.dt or 0.0) if can_substep(task) else 0.0,
    )


def with_correction(task: Task, correction: Correction) -> Task:
    """Return the task with a correction in its step."""
    _require_valid(correction, len(flatten((first_state(task.functions), task.action.example()))))
    return dataclasses.replace(task, step=corrected_step(task, correction), cost=task.step_cost)


def without_correction(task: Task) -> Task:
    """Return the task with its equations alone."""
    if isinstance(task.step, CorrectedStep):
        return dataclasses.replace(task, step=task.step.step)
    return task


def _require_valid(correction: Correction, size: int) -> None:
    if correction.size != size:
        raise InputError(
            f"The correction was learned for {correction.size} numbers of state and action, but "
            f"the plant now has {size}. Identify it again."
        )
    inputs = len(correction.reads) + 2 * len(correction.angles)
    rows = [*correction.hidden, *correction.output, correction.low, correction.high]
    lengths = [inputs + 1] * len(correction.hidden)
    lengths += [inputs + len(correction.hidden) + 1] * len(correction.writes)
    if (
        [*map(len, rows)] != lengths + [len(correction.reads)] * 2
        or not (correction.hidden and correction.output)
        or not np.isfinite(np.concatenate(rows)).all()
        or not np.less(correction.low, correction.high).all()
        or not {*correction.reads, *correction.angles, *correction.writes} <= {*range(size)}
    ):
        raise InputError("The correction is damaged: its numbers do not fit together.")
