"""Tuning: better weights for a network that already works.

Continuous commands are tuned by CMA-ES, which follows the narrow valleys of a controller's score
far better than mutation does. It goes by ranks, so it ends at the very edge of failure. If an
episode still fails, ES on raw returns backs away from that edge, since it feels the whole cost.

A network too large for these is tuned by gradients, if its search found them useful. A choice has
a score that is flat nearly everywhere, so it is tuned by a short evolution, which may move a link.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from edgeevo.core.inference.packing import Networks
from edgeevo.core.jit.rng import derive_seed
from edgeevo.core.model.network import Network
from edgeevo.core.policy import Policy
from edgeevo.methods.base import Learner
from edgeevo.methods.es.cma import Cma
from edgeevo.methods.es.openai_es import Es
from edgeevo.methods.gradient.bptt import Bptt
from edgeevo.methods.neat.population import Population
from edgeevo.methods.neat.settings import Breeding
from edgeevo.methods.scoring import Scorer, SpentError

LARGE = 32  # links, above which gradients are quicker than CMA-ES
FINALISTS = 8
LEAST_GAIN = 0.002  # of a good score
# A network is sound if it succeeds in every episode that it is compared on. Its tuning then takes
# smaller steps, and ends after so many rounds without a gain.
NOISE, FINE_NOISE, SOUND_PATIENCE = 0.2, 0.1, 4
# A round is so many generations or updates, after which the results are compared.
GENERATIONS, UPDATES = 6, 60
ES = Es(population=64, noise=0.08, rate=0.02, weight_decay=0.0, raw_returns=True)


class Effort(NamedTuple):
    """The rounds of a tuning."""

    rounds: int  # of CMA-ES or evolution, and four times those of gradients
    steadying: int  # of ES
    episodes: int = 2  # for each network of ES or evolution, and half of those for CMA-ES
    patience: int = 1000  # the rounds without a gain that end one of those methods early
    exhaustive: bool = False  # whether a sound network is tuned like any other


@dataclass(frozen=True)
class Tuner:
    """Tunes networks within NEAT's `settings`, and by `gradients` if they are given."""

    settings: Breeding
    gradients: Bptt | None = None

    def better(
        self, policy: Policy, score: Scorer, key: int, effort: Effort, episodes: int
    ) -> Iterator[tuple[Network, float]]:
        """Yield ever better networks of no more links, with their scores on `episodes` episodes."""
        if not policy.network.links:
            return
        starts, own_key = score.seeds(key, episodes), derive_seed(key, policy.network.links) >> 1
        (best,), (is_sound,) = score.with_success(policy.wiring, policy.networks, starts)
        is_sound &= not effort.exhaustive
        if policy.wiring.action.discrete or not self.settings.biases:
            phases = [self._evolved]
        elif self.gradients and policy.network.links > LARGE:
            phases = [self._by_gradients]
        else:
            phases = [partial(_by_cma, noise=FINE_NOISE if is_sound else NOISE), _by_es]
        for phase in phases:
            last_gain, mark = 0, best
            for number, finalists in enumerate(phase(policy, score, own_key, effort), 1):
                scores, sound = score.with_success(policy.wiring, finalists, starts)
                winner = int(scores.argmax())
                if scores[winner] > mark + LEAST_GAIN * score.scale:
                    last_gain, mark = number, scores[winner]
                if scores[winner] > best:
                    policy = Policy(policy.wiring, finalists.network(winner))
                    best, is_sound = float(scores[winner]), sound[winner] and not effort.exhaustive
                    yield policy.network, best
                idle = number - last_gain
                if idle >= effort.patience or (is_sound and idle >= SOUND_PATIENCE):
                    break
            if is_sound:
                return

    def _by_gradients(
        self, policy: Policy, score: Scorer, key: int, effort: Effort
    ) -> Iterator[Networks]:
        assert self.gradients
        learner = self.gradients.refining(policy, score.task).learner(score.task, key)
        for _ in range(0, effort.rounds, 4):
            yield _trained(learner, score, UPDATES, policy.network.links).candidates(FINALISTS)

    def _evolved(
        self, policy: Policy, score: Scorer, key: int, effort: Effort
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
        for _round in range(effort.rounds):
            for _ in range(GENERATIONS):
                starts = score.seeds(derive_seed(key, next(numbers)), effort.episodes)
                population.tell(score(policy.wiring, population.networks, starts))
            yield population.fittest(FINALISTS)


def _by_cma(
    policy: Policy, score: Scorer, key: int, effort: Effort, noise: float
) -> Iterator[Networks]:
    method = Cma(worst=score.worst, noise=noise).starting_from(policy)
    learner = method.learner(score.task, key)
    learner.episodes = method.initial_episodes(score.task, 2 * effort.episodes)
    for _ in range(effort.rounds):
        yield _trained(learner, score, GENERATIONS, policy.network.links).candidates(1)  # the mean


def _by_es(policy: Policy, score: Scorer, key: int, effort: Effort) -> Iterator[Networks]:
    method = ES.changed(worst=score.worst).starting_from(policy)
    method = method.changed(episodes=method.initial_episodes(score.task, effort.episodes))
    learner = method.learner(score.task, key)
    for _ in range(effort.steadying):
        yield _trained(learner, score, 2 * GENERATIONS, policy.network.links).candidates(FINALISTS)


def _trained(learner: Learner, score: Scorer, generations: int, links: int) -> Learner:
    for _ in range(generations):
        if score.left <= 0:
            raise SpentError
        generation = learner.advance(score.evaluator)
        score.spend(generation.steps, links, generation.effort)
    return learner
