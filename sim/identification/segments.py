"""Logs laid end to end, and cut into the segments of multiple shooting."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edgeevo.core.arrays import Bools, F64Array, Ints
from edgeevo.sim.logs import Log


class Data(NamedTuple):
    """Several logs as one table."""

    observations: F64Array  # [row, observation], NaN where there is none
    actions: F64Array  # [row, actuator]
    edges: Ints  # the first row of each log, and then the number of rows

    @classmethod
    def of(cls, logs: Sequence[Log]) -> "Data":
        """Return the table of these logs."""
        return cls(
            np.concatenate([log.observations for log in logs], dtype=float),
            np.concatenate([log.actions for log in logs], dtype=float),
            np.cumsum([0, *(len(log.actions) for log in logs)], dtype=np.int64),
        )

    @property
    def longest(self) -> int:
        """The number of steps in the longest log."""
        return int(np.diff(self.edges).max()) - 1

    def without(self, rows: Bools) -> "Data":
        """Return it as if nothing had been measured in these rows."""
        return self._replace(observations=np.where(rows[:, None], np.nan, self.observations))


class Segments(NamedTuple):
    """Stretches of logs. Each starts from its own state, and predicts the rows after its first."""

    first_rows: Ints
    rows: Ints  # [segment, step]: those that it predicts
    is_inside: Bools  # [segment, step]: the shorter ones are padded
    targets: F64Array  # [segment, step, observation], NaN in the padding too

    @classmethod
    def of(cls, data: Data, horizon: int) -> "Segments":
        """Cut each log into equal segments of at most `horizon` steps."""
        cuts = [
            np.linspace(first, end - 1, 1 - (first + 1 - end) // horizon).round().astype(np.int64)
            for first, end in itertools.pairwise(data.edges)
        ]
        first_rows = np.concatenate([each[:-1] for each in cuts])
        lengths = np.concatenate([*map(np.diff, cuts)])[:, None]
        steps = np.arange(1, lengths.max() + 1)
        rows, is_inside = first_rows[:, None] + np.minimum(steps, lengths), steps <= lengths
        return cls(first_rows, rows, is_inside, np.empty(0)).reading(data)

    @property
    def steps(self) -> int:
        """The length of the longest."""
        return int(self.rows.shape[1])

    def take(self, which: Ints | slice) -> "Segments":
        """Return some of them."""
        first_rows, rows, is_inside, targets = self
        return Segments(first_rows[which], rows[which], is_inside[which], targets[which])

    def reading(self, data: Data) -> "Segments":
        """Return them with the observations of other data on the same rows."""
        targets = np.where(self.is_inside[..., None], data.observations[self.rows], np.nan)
        return self._replace(targets=targets)

    def opening(self, steps: int) -> "Segments":
        """Return the first steps of each."""
        rows, is_inside, targets = self.rows, self.is_inside, self.targets
        return Segments(self.first_rows, rows[:, :steps], is_inside[:, :steps], targets[:, :steps])
