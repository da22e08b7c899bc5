"""The base class for a user's own optimiser with `ask` and `tell`."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from edgeevo.core import limits
from edgeevo.core.arrays import F64Array
from edgeevo.core.errors import InputError
from edgeevo.core.inference.packing import Networks
from edgeevo.core.model.wiring import Wiring
from edgeevo.methods.base import Arrays, Generation
from edgeevo.methods.es.base import FixedTopology, FixedTopologyLearner
from edgeevo.sim.evaluators.base import Evaluator
from edgeevo.sim.task import Task

DEFAULT_EPISODES = 4
_STATE_PREFIX = "state_"  # the prefix of the optimiser's arrays in a snapshot


@dataclass(frozen=True, kw_only=True)
class WeightSearch(FixedTopology):
    """A base class for a black-box optimiser of the weights of an MLP.

    A subclass keeps all that changes in `state`, a dict of arrays. Training then gives it flags,
    validation, restarts, checkpoints and boards. Here is the cross-entropy method:

    ```python
    @dataclass(frozen=True, kw_only=True)
    class CrossEntropy(ee.WeightSearch):
        name = "cem"
        elites: int = 8

        def initial_state(self, point):
            return {"mean": point, "deviation": np.ones_like(point)}

        def ask(self, state, random):
            shape = self.population, len(state["mean"])
            return random.normal(state["mean"], state["deviation"], shape)

        def tell(self, state, points, fitness):
            best = points[fitness.argsort()[-self.elites :]]
            return {"mean": best.mean(axis=0), "deviation": best.std(axis=0) + 0.05}

    ee.train(task, CrossEntropy(), out="runs/cem", generations=20)
    ee.resume("runs/cem", method=CrossEntropy, generations=40)
    ```
    """

    default_hidden: ClassVar[tuple[int, ...]] = (8,)

    population: int = 64
    """The number of networks in a generation."""
    plain: bool = True
    """Start from random weights, and rank by the return alone. If not, as ES does by default."""

    def __post_init__(self) -> None:
        super().__post_init__()
        limits.require_within("population", self.population, 2, limits.POPULATION)
        self.require_episodes(self.population)

    @abstractmethod
    def initial_state(self, point: F64Array) -> Arrays:
        """Return the state of a search that starts at `point[parameter]`. A typical step is 1."""

    @abstractmethod
    def ask(self, state: Arrays, random: np.random.Generator) -> F64Array:
        """Return the points to try, as `[population, parameter]`."""

    @abstractmethod
    def tell(self, state: Arrays, points: F64Array, fitness: F64Array) -> Arrays:
        """Return the next state. A higher fitness is better."""

    def for_few_episodes(self) -> Self:
        """Return the settings with one episode per member, unless a number was given."""
        return self.with_defaults(episodes=1).changed(plain=True)

    def learner(self, task: Task, seed: int, wiring: Wiring | None = None) -> "_AskTellLearner":
        """Start the optimiser on a task."""
        return _AskTellLearner(self, task, seed, wiring)


class _AskTellLearner(FixedTopologyLearner):
    def __init__(self, method: WeightSearch, task: Task, seed: int, wiring: Wiring | None) -> None:
        self.settings = method
        super().__init__(method, task, seed, wiring)

    def restart(self) -> None:
        self.require_population_fits(self.settings.population)
        self._best = self.initial_point()[None].astype(np.float64)
        self._state = self.settings.initial_state(self._best[0].copy())

    def advance(self, evaluator: Evaluator) -> Generation:
        method, random = self.settings, np.random.default_rng(self.noise_key())
        points = np.asarray(method.ask(self._state, random), np.float64)
        if points.shape != (method.population, self.space.size) or not np.isfinite(points).all():
            raise InputError(
                f"ask must return {method.population} finite points of {self.space.size} "
                f"parameters each. It returned an array of the shape {points.shape}."
            )
        episodes = method.initial_episodes(self.task, DEFAULT_EPISODES)
        fitness, generation = self.play(evaluator, points, episodes)
        self._best = points[np.argsort(-fitness, kind="stable")[:4]]
        self._state = method.tell(self._state, points, fitness)
        return generation

    def best_candidates(self, most: int) -> Networks:
        return self.space.networks(self._best[:most].astype(np.float32))

    def search_state(self) -> dict[str, Any]:
        own = {_STATE_PREFIX + name: np.array(array) for name, array in self._state.items()}
        return {"best": self._best, **own}

    def load_state(self, state: Arrays) -> None:
        self._best = state["best"]
        names = (name for name in state if name.startswith(_STATE_PREFIX))
        self._state = {name.removeprefix(_STATE_PREFIX): np.array(state[name]) for name in names}
