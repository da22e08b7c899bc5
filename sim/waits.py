"""The figures on waiting jobs, which stand beside the score of a job trace."""

from dataclasses import asdict, dataclass

from edgeevo.core.arrays import F64Array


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
            f"slowdown {self.slowdown:.4g}, mean wait {wait_text(self.mean_wait)}, "
            f"longest wait {wait_text(self.longest_wait)}"
        )
        return f"{text}, {100 * self.overdue:.2g}% of jobs past max_wait" if self.overdue else text


def wait_text(seconds: float) -> str:
    """Format a wait in seconds or in hours."""
    return f"{seconds / 3600:.4g} h" if seconds >= 3600 else f"{seconds:.4g} s"
