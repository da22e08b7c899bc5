"""When the jobs of some episodes started, and the figures that follow from that."""

from dataclasses import asdict, dataclass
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


@dataclass(frozen=True)
class Waits:
    """How the jobs of some episodes fared. Times are in seconds.

    Attributes:
        slowdown: The mean bounded slowdown.
        mean_wait: The mean wait.
        longest_wait: The longest wait of any job, which shows starvation.
        mean_longest_wait: The mean of each episode's longest wait.
        overdue: The share of jobs that waited for longer than `max_wait`.
    """

    slowdown: float
    mean_wait: float
    longest_wait: float
    mean_longest_wait: float
    overdue: float

    @classmethod
    def of(cls, figures: F64Array) -> "Waits":
        """Summarise the rows of `Schedule.figures`."""
        slowdown, wait, longest, overdue = figures.mean(axis=0).tolist()
        return cls(slowdown, wait, float(figures[:, 2].max()), longest, overdue)

    def as_dict(self) -> dict[str, float]:
        """Return the figures as the keys of `--json`."""
        return asdict(self)

    def __str__(self) -> str:
        text = (
            f"slowdown {self.slowdown:.4g}, mean wait {_time(self.mean_wait)}, "
            f"longest wait {_time(self.longest_wait)}"
        )
        return f"{text}, {100 * self.overdue:.2g}% of jobs past max_wait" if self.overdue else text


def _time(seconds: float) -> str:
    return f"{seconds / 3600:.4g} h" if seconds >= 3600 else f"{seconds:.4g} s"
