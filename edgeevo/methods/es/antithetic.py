"""Mirrored (antithetic) sampling, fitness shaping and the gradient estimate of ES.

As in Salimans et al. (2017), noise is never sent to a worker. Both sides draw it from the
generation's seed and the pair's number.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from edgeevo.core.arrays import F32Array, F64Array, Ints, Seeds
from edgeevo.core.jit.decorators import kernel
from edgeevo.core.jit.rng import open_stream, seeds_at
from edgeevo.core.model.wiring import Wiring
from edgeevo.methods.common.observation_normaliser import InputMoments, Normalisation
from edgeevo.methods.es.parameterisation import WeightSpace
from edgeevo.sim.episodes import Episodes, with_signals
from edgeevo.sim.evaluators.base import Evaluator
from edgeevo.sim.task import Task

GROUP = 8  # pairs that play the same episodes when fitness is ranked
RANK_DEVIATION = 6**-0.5  # the standard deviation of the difference of two random ranks


class PairResults(NamedTuple):
    """The results that a worker sends back."""

    played: Episodes  # by pair, then side, then start
    moments: list[InputMoments]  # one per recorded pair, so that sums do not depend on the workers


@dataclass(frozen=True)
class MirroredPairs:
    """One generation of ES, as a job that workers can share.

    Pair k is the two networks at `centre + noise * normal(key, k)` and `centre - noise *
    normal(key, k)`.
    """

    wiring: Wiring
    space: WeightSpace
    normalisation: Normalisation
    centre: F32Array
    noise: float
    count: int
    key: int
    starts_key: int
    episodes: int  # for each member
    recorded: int  # this many of the first pairs report the moments of their inputs
    ranked: bool = True  # if not, a pair's weight is the difference of its members' returns
    top_heavy: bool = False  # whether the best ranks get most of the weight

    def __call__(self, evaluator: Evaluator, task: Task, pairs: Ints) -> PairResults:
        """Play the pairs with these numbers."""
        points, recorded = self.points(pairs), int(np.searchsorted(pairs, self.recorded))
        played, moments = [], []
        if recorded:
            part = pairs[:recorded], points[: 2 * recorded]
            played.append(self._play(evaluator, task, *part, record=True))
            assert played[0].transitions
            rows = (played[0].steps + 1).reshape(recorded, -1).sum(axis=1)
            signals = with_signals(self.wiring, played[0].transitions).observations
            seen = np.split(signals, rows.cumsum()[:-1])
            moments = [InputMoments.of(self.wiring, each) for each in seen]
        if recorded < len(pairs):
            played.append(self._play(evaluator, task, pairs[recorded:], points[2 * recorded :]))
        return PairResults(
            Episodes.join([each._replace(transitions=None) for each in played]), moments
        )

    def points(self, pairs: Ints) -> F32Array:
        """Return the members of these pairs, as `[2 * pair, parameter]`."""
        normals = self._all_normals if len(pairs) == self.count else self._normals(pairs)
        return _mirrored(self.centre, np.float32(self.noise), normals)

    def gradient(self, fitness: F64Array) -> F32Array:
        """Estimate the gradient of `fitness[member]`, or of its ranks."""
        if self.ranked:
            weights = _rank_differences(fitness, self.top_heavy)
        else:
            weights = _return_differences(fitness)
        return _weighted_sum(self._all_normals, weights.astype(np.float32))

    @cached_property
    def _all_normals(self) -> F32Array:
        """The noise of every pair. Without workers, sampling and the gradient share it."""
        return self._normals(np.arange(self.count))

    def _normals(self, pairs: Ints) -> F32Array:
        return _sample_normals(seeds_at(self.key, pairs), len(self.centre))

    def _play(
        self, evaluator: Evaluator, task: Task, pairs: Ints, points: F32Array, record: bool = False
    ) -> Episodes:
        networks = self.space.networks(points, self.normalisation)
        group = pairs.repeat(2) // (GROUP if self.ranked else 1)
        numbers = group[:, None] * self.episodes + np.arange(self.episodes)
        starts = seeds_at(self.starts_key, numbers.ravel())
        players = np.arange(networks.size, dtype=np.int32).repeat(self.episodes)
        return evaluator.play(task, self.wiring, networks, players, starts, record=record)


def _rank_differences(fitness: F64Array, top_heavy: bool) -> F64Array:
    """Return each pair's weight in the gradient, from its members' ranks."""
    # A start that is hard for a whole group says nothing about its members.
    group = np.arange(len(fitness)) // (2 * GROUP)
    ranks = centred_ranks(fitness - (np.bincount(group, fitness) / np.bincount(group))[group])
    if top_heavy:  # the fourth power keeps their standard deviation about the same
        ranks = np.square(np.square(ranks + 0.5))
    return (ranks[::2] - ranks[1::2]) / len(ranks)


def _return_differences(fitness: F64Array) -> F64Array:
    """Return each pair's weight as in Augmented Random Search (Mania et al. 2018).

    The weights are scaled to the size that ranks would give.
    """
    differences = fitness[::2] - fitness[1::2]
    typical = np.sqrt(np.mean(differences**2)) or 1.0
    return differences * (RANK_DEVIATION / typical / len(fitness))


def centred_ranks(values: F64Array) -> F64Array:
    """Return ranks from -0.5 to 0.5. Ties share a rank, so equal fitness gives no gradient."""
    order, middle = values.argsort(), np.empty(len(values))
    ordered = values[order]
    middle[order] = (ordered.searchsorted(ordered) + ordered.searchsorted(ordered, "right") - 1) / 2
    return middle / (len(values) - 1) - 0.5


@kernel
def _sample_normals(keys: Seeds, size: int) -> F32Array:
    normals = np.empty((len(keys), size), np.float32)
    for pair in range(len(keys)):
        key, row = keys[pair], normals[pair]
        for parameter in range(size):
            row[parameter] = open_stream(key, parameter).normal()
    return normals


@kernel
def _mirrored(centre: F32Array, noise: np.float32, normals: F32Array) -> F32Array:
    points = np.empty((2 * len(normals), len(centre)), np.float32)
    for pair in range(len(normals)):
        for parameter in range(len(centre)):
            step = noise * normals[pair, parameter]
            points[2 * pair, parameter] = centre[parameter] + step
            points[2 * pair + 1, parameter] = centre[parameter] - step
    return points


@kernel
def _weighted_sum(rows: F32Array, weights: F32Array) -> F32Array:
    """Return `weights @ rows`, summed in a fixed order, which BLAS does not promise."""
    total = np.zeros(rows.shape[1], np.float32)
    for row in range(len(rows)):
        for column in range(len(total)):
            total[column] += weights[row] * rows[row, column]
    return total
