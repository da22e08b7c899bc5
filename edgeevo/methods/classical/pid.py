"""The PID as a method. Each trial of its tuning is a generation."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from edgeevo.core.arrays import F64Array
from edgeevo.core.errors import InputError
from edgeevo.core.inference.packing import Networks
from edgeevo.core.jit.rng import derive_seed
from edgeevo.core.model.wiring import Wiring
from edgeevo.core.policy import Policy
from edgeevo.methods.base import Arrays, Generation, Learner, Method
from edgeevo.sim.analysis.pid import mixing_matrix
from edgeevo.sim.analysis.pid_tuning import search, space_of
from edgeevo.sim.evaluators.base import Evaluator
from edgeevo.sim.task import Task


@dataclass(frozen=True, kw_only=True)
class Pid(Method):
    """A PID for each of the task's loops, with a filtered derivative, feed-forward and anti-windup.

    Its gains are tuned on the task's own episodes, by random search and then CMA-ES. A stated
    budget is spent on further searches.

    ```python
    run = ee.train(task, ee.Pid())
    ```
    """

    name: ClassVar[str] = "pid"

    def unsuitable(self, task: Task) -> str | None:
        """Return why no PID can control the task, if none can."""
        try:
            mixing_matrix(task)
        except InputError as error:
            return "a" + str(error)[1:].rstrip(".")
        return None

    def learner(self, task: Task, seed: int, wiring: Wiring | None = None) -> "PidLearner":
        """Start tuning on a task."""
        return PidLearner(task, seed)


class PidLearner(Learner):
    """The state of the tuning. A search follows from its seed and its scores, so those are kept."""

    ends_by_itself = True

    def __init__(self, task: Task, seed: int) -> None:
        self.task, self._seed, self._space = task, seed, space_of(task)
        self.wiring = self._space.wiring
        self._begin(0)
        self._best = self._trial.points[:1]

    def _begin(self, searches: int) -> None:
        seed = derive_seed(self._seed, searches) if searches else self._seed
        self._searches, self._trials = searches, search(self._space, seed)
        self._trial, self._scores = next(self._trials), np.zeros(0)

    def _tell(self, scores: F64Array) -> None:
        self._best = self._trial.points[[scores.argmax()]]
        self._scores = np.append(self._scores, scores)
        try:
            self._trial = self._trials.send(scores)
        except StopIteration:
            self._begin(self._searches + 1)
            self.finished = True

    def restart(self) -> None:
        self._begin(self._searches + 1)
        self.finished = False

    def advance(self, evaluator: Evaluator) -> Generation:
        scores, played = self._space.play(self._trial, self.task, evaluator)
        self._tell(scores)
        return Generation(played.returns, int(played.steps.sum()))

    def candidates(self, most: int) -> Networks:
        return self._space.networks(self._best)

    def final_policy(self, policy: Policy) -> Policy:
        tuned = self._space.policy(self._space.gains_in(policy.network))
        return replace(tuned, origin=policy.origin)

    def snapshot(self) -> dict[str, Any]:
        search = {"searches": self._searches, "scores": self._scores}
        return {**search, "best": self._best, "finished": self.finished}

    def restore(self, snapshot: Arrays) -> None:
        self._begin(int(snapshot["searches"]))
        while (told := len(self._scores)) < len(snapshot["scores"]):
            self._tell(snapshot["scores"][told : told + len(self._trial.points)])
        self._best, self.finished = snapshot["best"], bool(snapshot["finished"])
