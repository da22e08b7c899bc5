"""The limits that a user may state for training."""

import math
from dataclasses import dataclass
from functools import cached_property

from edgeevo.core.limits import require_within
from edgeevo.sim.task import Task

LIMITS = {"steps": 1, "seconds": 1e-3, "generations": 1, "total_episodes": 1}  # the least of each


@dataclass(frozen=True, kw_only=True)
class Budget:
    """Training stops at the first limit that it meets. With none, it stops when progress does."""

    steps: int | None = None
    """Stop after this many steps of training episodes."""
    seconds: float | None = None
    """Stop after this long, compilation left out."""
    generations: int | None = None
    """Stop after this many generations."""
    total_episodes: int | None = None
    """Play no more episodes, validation and scoring included, and use them sparingly."""
    target: float | None = None
    """Stop when the champion scores this on the validation episodes."""

    def __post_init__(self) -> None:
        for name, least in LIMITS.items():
            if getattr(self, name) is not None:
                require_within(name, getattr(self, name), least, 10**18)
        if self.target is not None:
            require_within("target", self.target, -math.inf, math.inf)

    @cached_property
    def limited(self) -> bool:
        """Whether any limit is stated. A target alone is none."""
        return any(getattr(self, name) is not None for name in LIMITS)

    def target_for(self, task: Task) -> float | None:
        """Return the score that ends training. A task's own counts only if no limit is stated."""
        return task.target if self.target is None and not self.limited else self.target

    def spent(self, steps: int, seconds: float, generations: int) -> str | None:
        """Return the name of a limit that has been met. An `EpisodeCounter` keeps the total."""
        for name, used in ("steps", steps), ("generations", generations), ("seconds", seconds):
            if used >= (getattr(self, name) or math.inf):
                return name
        return None
