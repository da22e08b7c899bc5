"""Tuning: better weights for a network that already works.

Continuous commands are tuned by CMA-ES, which follows the narrow valleys of a controller's score
far better than mutation does. A network too large for that is tuned by gradients, if its search
found them useful. A choice has a score that is flat nearly everywhere, so it is tuned by a short
evolution, which may also move a link.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from edgeevo.core.inference.packing import Networks
from edgeevo.core.jit.rng import derive_seed
from edgeevo.core.model.network import Network
from edgeevo.core.model.wiring import Commands
from edgeevo.core.policy import Policy
from edgeevo.methods.base import Learner
from edgeevo.methods.es.cma import Cma
from edgeevo.methods.gradient.bptt import Bptt
from edgeevo.methods.neat.population import Population
from edgeevo.methods.neat.settings import Breeding
from edgeevo.methods.scoring import Scorer, SpentError

LARGE = 32  # links, above which gradients are quicker than CMA-ES
FINALISTS = 8
# A round is so many generations or updates, after which the results are compared.
GENERATIONS, UPDATES = 6, 60
# The episodes of each network in each round. With few, a search drifts to the edge of failure.
BRIEF = (4,) * 8
THOROUGH = (4,) * 14 + (8,) * 6 + (16,) * 4 + (32,) * 4


@dataclass(frozen=True)
class Tuner:
    """Tunes networks within NEAT's `settings`, and by `gradients` if they are given."""

    settings: Breeding
    gradients: Bptt | None = None

    def better(
        self, policy: Policy, score: Scorer, key: int, rounds: tuple[int, ...], episodes: int
    ) -> Iterator[tuple[Network, float]]:
        """Yield ever better networks of no more links, with their scores on `episodes` episodes."""
        if not policy.network.links:
            return
        starts = score.seeds(key, episodes)
        best = score(policy.wiring, policy.networks, starts)[0]
        for finalists in self._finalists(
            policy, score, derive_seed(key, policy.network.links), rounds
        ):
            scores = score(policy.wiring, finalists, starts)
            if (top := float(scores.max())) > best:
                best = top
                yield finalists.network(int(scores.argmax())), top

    def _finalists(
        self, policy: Policy, score: Scorer, key: int, rounds: tuple[int, ...]
    ) -> Iterator[Networks]:
        network, key = policy.network, key >> 1
        if not isinstance(policy.wiring.action, Commands) or not self.settings.biases:
            yield from self._evolved(policy, score, key, rounds)
        elif self.gradients and network.links > LARGE:
            learner = self.gradients.refining(policy, score.task).learner(score.task, key)
            for _ in rounds[::4]:
                yield _trained(learner, score, UPDATES, network.links)
        else:
            method = Cma(worst=score.worst).starting_from(policy)
            cma = method.learner(score.task, key)
            for episodes in rounds:
                cma.episodes = method.initial_episodes(score.task, episodes)
                yield _trained(cma, score, GENERATIONS, network.links)

    def _evolved(
        self, policy: Policy, score: Scorer, key: int, rounds: tuple[int, ...]
    ) -> Iterator[Networks]:
        network, numbers = policy.network, itertools.count()
        size = float(np.clip(np.abs(network.weight).mean(), 1e-6, 1e5))
        settings = Breeding(
            population=64,
            species=1,
            parsimony=0.0,
            max_links=network.links,
            recurrent=self.settings.recurrent,
            output_links=self.settings.output_links,
            biases=self.settings.biases,
            weight_power=size,
            initial_spread=size,
            add_node=0.0,
            add_link=1.0,
            delete_link=0.25,
            toggle_link=0.0,
        )
        population = Population(network.inputs, network.outputs, settings, seed=key)
        population.descend_from(network)
        for episodes in rounds:
            for _ in range(GENERATIONS):
                starts = score.seeds(derive_seed(key, next(numbers)), episodes // 2)
                population.tell(score(policy.wiring, population.networks, starts))
            yield population.fittest(FINALISTS)


def _trained(learner: Learner, score: Scorer, generations: int, links: int) -> Networks:
    for number in range(generations):
        learner.task = score.finer if score.finer and number % 2 else score.task
        if score.left <= 0:
            raise SpentError
        generation = learner.advance(score.evaluator)
        score.spend(learner.task, generation.steps, links, generation.effort)
    return learner.candidates(FINALISTS)
