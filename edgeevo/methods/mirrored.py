"""A generation of mirrored pairs: the job that ES sends to its workers, and the gradient.

Noise is never sent or stored. Each side draws it from the generation's key and the pair's number.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edgeevo.core.arrays import Doubles, Ints, Seeds, Singles
from edgeevo.core.jit import compiled, kernel
from edgeevo.core.stages import Wiring
from edgeevo.core.streams import open_stream, seeds
from edgeevo.methods.normaliser import Moments, Normalisation
from edgeevo.methods.weight_space import WeightSpace
from edgeevo.sim.evaluator import Episodes, Evaluator
from edgeevo.sim.task import Task

GROUP = 8  # pairs that meet the same starts


class Answer(NamedTuple):
    """What a worker sends back."""

    returns: Doubles  # [episode], by pair, then side, then start
    steps: Ints  # [episode]
    moments: list[Moments]  # one for each pair that was watched, so that no slicing changes a sum


@dataclass(frozen=True)
class Pairs:
    """Pair k is the networks at `centre + noise * normal(key, k)` and at `centre - ` the same."""

    wiring: Wiring
    space: WeightSpace
    normalisation: Normalisation
    centre: Singles
    noise: float
    key: int
    starts: Seeds  # [group, episode]
    watched: int  # the pairs below this number report their inputs' moments

    def __call__(self, evaluator: Evaluator, task: Task, pairs: Ints) -> Answer:
        watched, rest = pairs[pairs < self.watched], pairs[pairs >= self.watched]
        played, moments = [], []
        if len(watched):
            played.append(self._play(evaluator, task, watched, record=True))
            assert played[0].transitions
            rows = (played[0].steps + 1).reshape(len(watched), -1).sum(axis=1)
            seen = np.split(played[0].transitions.observations, rows.cumsum()[:-1])
            moments = [Moments.of(self.wiring, each) for each in seen]
        if len(rest):
            played.append(self._play(evaluator, task, rest))
        returns = np.concatenate([each.returns for each in played])
        return Answer(returns, np.concatenate([each.steps for each in played]), moments)

    def points(self, pairs: Ints) -> Singles:
        """`[2 * pair, parameter]`"""
        points = np.empty((2 * len(pairs), len(self.centre)), np.float32)
        _mirror(self.centre, np.float32(self.noise), self._keys(pairs), points)
        return points

    def gradient(self, fitness: Doubles) -> Singles:
        """The direction in which the ranks of `fitness[member]` rise."""
        # A start that is hard for a whole group says nothing about its members.
        group = np.arange(len(fitness)) // (2 * GROUP)
        ranks = centred_ranks(fitness - (np.bincount(group, fitness) / np.bincount(group))[group])
        leads = ((ranks[::2] - ranks[1::2]) / len(ranks)).astype(np.float32)
        return _weighted_noise(self._keys(np.arange(len(leads))), leads, len(self.centre))

    def _keys(self, pairs: Ints) -> Seeds:
        return seeds(self.key, int(pairs.max()) + 1)[pairs]

    def _play(
        self, evaluator: Evaluator, task: Task, pairs: Ints, record: bool = False
    ) -> Episodes:
        networks = self.space.networks(self.points(pairs), self.normalisation)
        starts = self.starts[pairs.repeat(2) // GROUP]
        players = np.arange(networks.size, dtype=np.int32).repeat(starts.shape[1])
        return evaluator.play(task, self.wiring, networks, players, starts.ravel(), record=record)


def centred_ranks(values: Doubles) -> Doubles:
    """From -0.5 to 0.5. Equals share a rank, so flat ground gives no direction."""
    _, place, equals = np.unique(values, return_inverse=True, return_counts=True)
    middle = equals.cumsum() - (equals + 1) / 2
    return middle[place] / (len(values) - 1) - 0.5  # type: ignore[no-any-return]


@compiled
def _draw(key: int, into: Singles) -> None:
    for parameter in range(len(into)):
        into[parameter] = open_stream(key, parameter).normal()


@kernel
def _mirror(centre: Singles, noise: np.float32, keys: Seeds, into: Singles) -> None:
    normal = np.empty(len(centre), np.float32)
    for pair in range(len(keys)):
        _draw(keys[pair], normal)
        for parameter in range(len(centre)):
            into[2 * pair, parameter] = centre[parameter] + noise * normal[parameter]
            into[2 * pair + 1, parameter] = centre[parameter] - noise * normal[parameter]


@kernel
def _weighted_noise(keys: Seeds, weights: Singles, size: int) -> Singles:
    normal, total = np.empty(size, np.float32), np.zeros(size, np.float32)
    for pair in range(len(keys)):
        if weights[pair]:
            _draw(keys[pair], normal)
            for parameter in range(size):
                total[parameter] += weights[pair] * normal[parameter]
    return total
