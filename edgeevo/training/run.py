"""The result of training."""

import math
from dataclasses import dataclass
from pathlib import Path

from edgeevo.core.arrays import F32Array
from edgeevo.core.policy import Policy
from edgeevo.sim.evaluation import Score
from edgeevo.sim.task import Task
from edgeevo.training.history import Row
from edgeevo.training.pareto import Size, smallest


@dataclass(frozen=True)
class Run:
    """What `train` and `resume` return.

    Attributes:
        champion: The best policy that the run found.
        score: The champion's, on fresh episodes. `evaluate` with the run's seed gives it again.
        stopped_by: `"target"`, `"no progress"`, `"default budget"`, `"converged"`, or the name of
            a stated limit.
        generations: How many there were.
        env_steps: The steps of training episodes, without those of validation and scoring.
        seconds: All the time of training but that of compilation.
        compile_seconds: The time spent compiling kernels or loading them.
        history: A row for each validation, as in `history.csv`.
        returns: Those of the training episodes, in order, up to ten million.
        folder: The run folder, if there is one.
        task: The task as it was given, or with the sub-steps that its physics turned out to need.
        total_episodes: Every episode that a low-budget run played.
        sizes: For NEAT and NEAT+Q, the best policy at each size, the smallest first.
    """

    champion: Policy
    score: Score
    stopped_by: str
    generations: int
    env_steps: int
    seconds: float
    compile_seconds: float
    history: list[Row]
    returns: F32Array
    folder: Path | None
    task: Task
    total_episodes: int | None = None
    sizes: tuple[Size, ...] = ()

    def smallest(self, score: float = -math.inf, success: float = 0.0) -> Policy:
        """Return the policy of fewest links that does this well on the validation episodes."""
        return smallest(self.sizes, score, success).policy

    def summary(self) -> dict[str, object]:
        """Return the figures that `summary.json` holds."""
        counts = "stopped_by", "generations", "env_steps", "total_episodes"
        return {
            **self.score.as_dict(),
            "seed": self.champion.origin.seed,
            "hidden_nodes": self.champion.network.hidden,
            "links": self.champion.network.links,
            **{name: getattr(self, name) for name in (*counts, "seconds", "compile_seconds")},
        }
