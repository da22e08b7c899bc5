"""LQR as a method. It is designed from the plant's equations, so its generations only score it."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from edgeevo.core.inference.packing import Networks
from edgeevo.core.jit.rng import Purpose, derive_seed, seeds
from edgeevo.core.jit.simd import LANES
from edgeevo.core.model.wiring import Choices, Wiring
from edgeevo.methods.base import Arrays, Generation, Learner, Method
from edgeevo.sim.analysis.lqr import lqr
from edgeevo.sim.evaluation import episode_count
from edgeevo.sim.evaluators.base import Evaluator
from edgeevo.sim.task import Task
from edgeevo.sim.wiring.sensor_limits import without_sensor_limits


@dataclass(frozen=True, kw_only=True)
class Lqr(Method):
    """A linear-quadratic regulator with a Kalman filter, designed at the task's equilibrium.

    ```python
    run = ee.train(task, ee.Lqr())
    ```
    """

    name: ClassVar[str] = "lqr"

    def unsuitable(self, task: Task) -> str | None:
        """Return a reason if the task has no equilibrium, or several choices."""
        if isinstance(task.action.stage(), Choices):
            return "it needs a Continuous or a Discrete action"
        if task.equilibrium is None:
            return "it needs a state in which the plant can rest: Task(..., equilibrium=)"
        return None

    def learner(self, task: Task, seed: int, wiring: Wiring | None = None) -> "LqrLearner":
        """Design the regulator."""
        return LqrLearner(task, seed)


class LqrLearner(Learner):
    """A learner whose only candidate is the regulator."""

    ends_by_itself = finished = True

    def __init__(self, task: Task, seed: int) -> None:
        self.task, self._seed, self._policy = task, seed, without_sensor_limits(lqr(task))
        self.wiring, self._generation = self._policy.wiring, 0

    def advance(self, evaluator: Evaluator) -> Generation:
        key = derive_seed(self._seed, Purpose.TRAINING, self._generation)
        starts = seeds(key, episode_count(self.task, LANES))
        players = np.zeros(len(starts), np.int32)
        played = evaluator.play(self.task, self.wiring, self._policy.networks, players, starts)
        self._generation += 1
        return Generation(played.returns, int(played.steps.sum()))

    def candidates(self, most: int) -> Networks:
        return self._policy.networks

    def snapshot(self) -> dict[str, Any]:
        return {"generation": self._generation}

    def restore(self, snapshot: Arrays) -> None:
        self._generation = int(snapshot["generation"])
