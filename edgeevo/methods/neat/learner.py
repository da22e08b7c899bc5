"""NEAT as policy search on a Task."""

import dataclasses
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from edgeevo.core import limits
from edgeevo.core.batch import Networks
from edgeevo.core.limits import require_within
from edgeevo.core.stages import Wiring
from edgeevo.core.streams import Purpose, derive, seeds
from edgeevo.methods.learner import Arrays, Generation
from edgeevo.methods.neat.breeding import Breeding
from edgeevo.methods.neat.population import Population
from edgeevo.sim.evaluator import Evaluator
from edgeevo.sim.survey import wiring_for
from edgeevo.sim.task import Task

FEWEST_EPISODES, MOST_EPISODES = 2, 32


@dataclass(frozen=True, kw_only=True)
class Neat(Breeding):
    """Evolve the weights and the shape of a network."""

    name: ClassVar[str] = "neat"

    episodes: int | None = None
    """Episodes for each network and generation. By default few, and more when progress stalls."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.episodes is not None:
            require_within("episodes", self.episodes, 1, limits.EPISODES // self.population)

    def learner(self, task: Task, seed: int, wiring: Wiring | None = None) -> "NeatLearner":
        return NeatLearner(self, task, seed, wiring or wiring_for(task))


class NeatLearner:
    def __init__(self, settings: Neat, task: Task, seed: int, wiring: Wiring) -> None:
        if settings.recurrent is None:
            settings = dataclasses.replace(settings, recurrent=task.needs_memory)
        self.settings, self.task, self.wiring = settings, task, wiring
        self.population = Population(wiring.inputs, wiring.action.outputs, settings, seed=seed)
        self._fewest = settings.episodes or (FEWEST_EPISODES if task.is_random else 1)
        self.episodes = self._fewest
        self._key = derive(seed, Purpose.TRAINING)

    def advance(self, evaluator: Evaluator) -> Generation:
        """Every network meets the same starts, so that luck favours none of them."""
        count = self.settings.population
        starts = seeds(self._key, self.episodes, self.population.generation * limits.EPISODES)
        players = np.arange(count, dtype=np.int32).repeat(self.episodes)
        everyones = starts[None].repeat(count, axis=0).ravel()
        played = evaluator.play(
            self.task, self.wiring, self.population.networks, players, everyones
        )
        self._returns = played.returns.reshape(count, self.episodes)
        self.population.tell(self._returns.sum(axis=1) / self.episodes)
        return Generation(played.returns, int(played.steps.sum()))

    def candidates(self, most: int) -> Networks:
        return self.population.fittest(most)

    def look_closer(self, resolution: float) -> bool:
        if self.settings.episodes or not 1 < self.episodes < MOST_EPISODES:
            return False
        parents = max(2, int(self.settings.survival * len(self._returns)))
        best = self._returns[self._returns.sum(axis=1).argsort(kind="stable")[-parents:]]
        # A start that is hard for all alike changes no ranking, so it is not noise.
        noise = (best - best.mean(axis=0)).std(axis=1, ddof=1).mean() / self.episodes**0.5
        if noise < resolution:
            return False
        self.episodes *= 4
        return True

    def restart(self) -> None:
        self.population.restart()
        self.episodes = self._fewest

    def metrics(self) -> dict[str, float]:
        networks = self.population.networks
        return {
            "species": len(self.population.species.number),
            "mean_links": len(networks.weight) / networks.size,
            "mean_hidden": len(networks.bias) / networks.size - self.wiring.action.outputs,
            "episodes_each": self.episodes,
        }

    def snapshot(self) -> dict[str, Any]:
        return {**self.population.snapshot(), "episodes": self.episodes}

    def restore(self, snapshot: Arrays) -> None:
        self.population.restore(snapshot)
        self.episodes = int(snapshot["episodes"])
