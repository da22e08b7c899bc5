"""A network's fitness: the mean of its episodes, or of the worst, with a bonus for success."""

import math
from dataclasses import dataclass

import numpy as np

from edgeevo.core.arrays import Bools, F64Array
from edgeevo.core.limits import EPISODES, require_within
from edgeevo.methods.common.settings import Settings
from edgeevo.sim.task import Task


@dataclass(frozen=True, kw_only=True)
class FitnessSettings(Settings):
    """How many episodes give a network its fitness, and which of them count."""

    episodes: int | None = None
    """Episodes per network and generation. By default a few, and more on a plateau."""
    worst: float = 1.0
    """Rank networks by the mean of this share of their episodes, the worst ones (CVaR)."""
    plain: bool = False
    """Evolve by return alone, with no pre-training, learning or penalty on movement. The champion
    is the search's own, and is still chosen by success first."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_within("worst", self.worst, 0.01, 1)

    def worst_share(self) -> float:
        """Return the share of the episodes, the worst, whose mean ranks a network."""
        return self.worst

    def is_plain(self) -> bool:
        """Return whether its champion is simply the best, however large or restless that is."""
        return self.plain

    def with_success(self, returns: F64Array, succeeded: Bools, population: int) -> F64Array:
        """Return a generation's returns, with a bonus that puts each success before any reward."""
        if self.plain or np.count_nonzero(succeeded) in (0, len(succeeded)):
            return returns
        bonus = float(returns.max() - returns.min()) * (len(returns) / population)
        return returns + bonus * succeeded

    def initial_episodes(self, task: Task, default: int) -> int:
        """Return the episodes per network at first. A deterministic task needs only one."""
        return self.episodes or (max(default, math.ceil(1 / self.worst)) if task.is_random else 1)

    def require_episodes(self, population: int) -> None:
        """Refuse too few episodes for the worst share, or too many for one generation."""
        if self.episodes is not None:
            name = "episodes" if self.worst == 1 else f"With --worst {self.worst:g}, episodes"
            require_within(name, self.episodes, math.ceil(1 / self.worst), EPISODES // population)
