"""When the jobs of some episodes started, and the figures that follow from that."""

from typing import NamedTuple

import numpy as np

from edgeevo.core.arrays import F64Array


class Schedule(NamedTuple):
    """The jobs of some episodes, each array as `[episode, job]`. Times are in seconds."""

    arrival: F64Array
    start: F64Array
    duration: F64Array
    size: F64Array

    @property
    def wait(self) -> F64Array:
        """The time from each job's arrival to its start."""
        return self.start - self.arrival

    def figures(self, shortest: float, max_wait: float) -> F64Array:
        """Return `[episode, figure]`: mean slowdown, mean wait, longest wait and overdue share."""
        wait = self.wait
        slowdown = np.maximum((wait + self.duration) / np.maximum(self.duration, shortest), 1)
        return np.array([slowdown.mean(1), wait.mean(1), wait.max(1), (wait > max_wait).mean(1)]).T
