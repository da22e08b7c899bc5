"""How episodes make a score, what they cost, and scoring within a budget."""

from dataclasses import dataclass

import numpy as np

from edgeevo.core.arrays import Bools, F64Array, Seeds
from edgeevo.core.inference.packing import Networks
from edgeevo.core.jit.rng import seeds
from edgeevo.core.model.wiring import Wiring
from edgeevo.sim.evaluators.base import Evaluator
from edgeevo.sim.task import Task

PLANT_LINKS = 60  # what a typical plant's step costs, in links


def step_work(task: Task, links: float) -> float:
    """Return what one step costs with a network of this size, in links."""
    return PLANT_LINKS * task.step_cost + links


def mean_of_worst(returns: F64Array, share: float) -> F64Array:
    """Return the CVaR over the last axis. An episode on the edge of the share counts in part."""
    if share == 1:
        return np.add.reduce(returns, -1) / returns.shape[-1]  # type: ignore[no-any-return]
    counted = share * returns.shape[-1]
    weights = np.clip(counted - np.arange(returns.shape[-1]), 0, 1) / counted
    return (np.sort(returns, axis=-1) * weights).sum(axis=-1)  # type: ignore[no-any-return]


class SpentError(Exception):
    """A scorer's budget is used up."""


@dataclass
class Scorer:
    """Gives each network one number on the same episodes, in which success counts too."""

    task: Task
    evaluator: Evaluator
    worst: float  # the share of the episodes, the worst, that count
    scale: float  # the size of a good score, which a failed episode loses
    left: float  # work, in steps times links
    episode: float = 0  # the steps of an episode, when it last played
    steps: int = 0  # so far
    effort: int = 0  # so far, besides the steps
    plays: int = 1  # how many times the evaluator plays each episode

    def seeds(self, key: int, count: int) -> Seeds:
        """Return the seeds of so many episodes, or of one if they would all be alike."""
        return seeds(key, count if self.task.is_random else 1)

    def __call__(self, wiring: Wiring, networks: Networks, starts: Seeds) -> F64Array:
        """Return each network's score, or raise SpentError if the budget does not allow that."""
        return self.with_success(wiring, networks, starts)[0]

    def with_success(
        self, wiring: Wiring, networks: Networks, starts: Seeds
    ) -> tuple[F64Array, Bools]:
        """Return each network's score, and whether it succeeded in every episode."""
        count, links = networks.size, len(networks.weight) / networks.size
        if self.left < count * len(starts) * self.episode * step_work(self.task, links):
            raise SpentError
        played = self.evaluator.play_each(self.task, wiring, networks, starts)
        self.spend(int(played.steps.sum()), links)
        self.episode = float(played.steps.mean())
        succeeded = (played.succeeded == 1).reshape(count, -1)
        earned = played.returns.reshape(count, -1) + self.scale * succeeded
        return mean_of_worst(earned, self.worst), succeeded.all(axis=1)

    def spend(self, steps: int, links: float, effort: int = 0) -> None:
        """Count the work that was done with networks of this size."""
        self.steps, self.effort = self.steps + steps, self.effort + effort
        self.left -= (self.plays * steps + effort) * step_work(self.task, links)
