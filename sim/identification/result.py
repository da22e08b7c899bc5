"""The result of a fit."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edgeevo.core.arrays import F64Array
from edgeevo.core.errors import InputError
from edgeevo.sim.correction import Correction
from edgeevo.sim.fitted_file import write_fitted
from edgeevo.sim.identification.model import DELAY
from edgeevo.sim.identification.noise import LARGE_MISFIT
from edgeevo.sim.identification.segments import Data, Segments
from edgeevo.sim.identification.shooting import Shooting
from edgeevo.sim.identification.states import states_for
from edgeevo.sim.imperfections import Range
from edgeevo.sim.logs import Log
from edgeevo.sim.spaces import Signal
from edgeevo.sim.task import Task


class Comparison(NamedTuple):
    """A log beside its simulations. Each array is `[row, observation]`."""

    log: Log
    is_validation: bool
    fitted: F64Array
    initial: F64Array  # by the task as it was given


@dataclass(frozen=True)
class Fit:
    """What `identify` found.

    An error is the RMS difference between a log and simulations of `horizon` steps, each of which
    starts from the state that fits it best.

    Attributes:
        task: The fitted task. Its domain randomisation is the uncertainty that remains.
        parameters: The fitted values, by name. An array's numbers are named as in "A[0, 1]".
        intervals: The 95% interval of each.
        unidentifiable: The changes that the logs do not notice. `{"a": 1, "b": -2}` means that `a`
            can be multiplied by some k, if `b` is multiplied by k to the power of -2.
        imperfections: The delay, and any lag, dead zone and offsets that the logs show, by names
            such as "delay" and "offset.angle".
        imperfection_intervals: The 95% interval of each.
        noise: The deviation of each sensor's noise.
        rmse: Each observation's error on the fitted logs.
        validation_rmse: The same on data that were not fitted.
        initial_rmse: The error on those data before the fit.
        misfit: The error over the noise, in the worst observation. At 1, only noise is left.
        horizon: The number of steps in each simulation.
        correction: The learned correction, if one was kept.
        signals: The task's observations.
        comparisons: Each log with its simulations.
    """

    task: Task
    parameters: dict[str, float]
    intervals: dict[str, Range]
    unidentifiable: list[dict[str, float]]
    imperfections: dict[str, float]
    imperfection_intervals: dict[str, Range]
    noise: dict[str, float]
    rmse: dict[str, float]
    validation_rmse: dict[str, float]
    initial_rmse: dict[str, float]
    misfit: float
    horizon: int
    correction: Correction | None = field(repr=False)
    signals: Sequence[Signal] = field(repr=False)
    comparisons: list[Comparison] = field(repr=False)
    _uncorrected: Task = field(repr=False)
    _shooting: Shooting = field(repr=False)

    @property
    def delay(self) -> float:
        """The delay in control periods, or the longest if the actuators have their own."""
        delays = self.imperfections.items()
        return max(value for name, value in delays if name.partition(".")[0] == DELAY)

    @property
    def corrected(self) -> bool:
        """Whether the task has a learned correction."""
        return self.correction is not None

    @property
    def cautions(self) -> list[str]:
        """Sentences on what the logs leave open, and on what the model does not explain."""
        sentences = [*map(_in_words, self.unidentifiable)]
        if self.misfit > LARGE_MISFIT:
            sentences.append(
                f"The error is {self.misfit:,.1f} times the sensors' noise, so the model lacks "
                "something that the plant has. The parameters may be making up for it."
            )
        if self.corrected and not any(each.is_validation for each in self.comparisons):
            sentences.append(
                "The correction was tested only on rows of the same logs, and may do harm in other "
                "kinds of motion. Test it on a different run, with --validate."
            )
        return sentences

    def save(self, path: str | Path) -> None:
        """Write the task as a TOML file, which `load_task` and every command take."""
        others = self.imperfection_intervals.items()
        intervals = self.intervals | {f"imperfections.{name}": ends for name, ends in others}
        write_fitted(Path(path), self._uncorrected, self.correction, intervals)

    def predict(self, log: Log, *, known: int) -> F64Array:
        """Simulate a whole log from the state that fits its first `known` rows.

        Return the observations `[row, observation]`, which are NaN in the first row.
        """
        if not np.isfinite(log.observations[1 : max(known, 0)]).any():
            raise InputError(f"The state needs readings from row 1 on, and {known} rows have none.")
        data, fitted = Data.of([log]), self._shooting
        opening = Data.of([Log(log.observations[:known], log.actions[:known])])
        with np.errstate(all="ignore"):
            start = states_for(fitted, opening, known)
            return replace(start, data=data, segments=Segments.of(data, data.longest)).by_row()


def _in_words(combination: dict[str, float]) -> str:
    if len(combination) == 1:
        return f"The logs say little about {next(iter(combination))}."
    factors = [f"{name} by k" + f"^{n:g}" * (n != 1) for name, n in combination.items()]
    return (
        f"The logs cannot tell {', '.join(combination)} apart: multiplying {', '.join(factors)} "
        "fits as well. To know the others, measure one and hold it with --fixed."
    )
