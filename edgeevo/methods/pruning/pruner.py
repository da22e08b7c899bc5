"""Pruning: making a trained network smaller, step by step.

Evolution keeps whatever does no harm, so a champion has many more links than its task needs. Each
step here removes the links that matter least, or bypasses a node. If even that loses score, the
network is tuned at its new size.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from edgeevo.core.arrays import F64Array, Ints, Seeds
from edgeevo.core.inference.packing import Networks, pack_networks
from edgeevo.core.limits import LARGEST
from edgeevo.core.model.network import Network
from edgeevo.core.model.wiring import Commands
from edgeevo.core.policy import Policy
from edgeevo.methods.common.rescaling import Conversion, rescaled
from edgeevo.methods.pruning.tuner import FINALISTS, LARGE, Effort, Tuner
from edgeevo.methods.scoring import Scorer, SpentError

CANDIDATE_LINKS = 64  # the most links that one step tries to remove; it takes the smallest weights
LEAST_CUT = 0.15  # of the links of a large network
SCREENING_EPISODES, FINAL_EPISODES, POLISHING_EPISODES = 4, 32, 192
# The tuning after a cut and the polishing, where success shows when enough has been done,
QUICK = Effort(6, 0, patience=2), Effort(24, 6, patience=6)
# and where it does not: there is no test of success, or a choice's score is flat for long.
PATIENT = Effort(8, 2, exhaustive=True), Effort(24, 10, patience=10, exhaustive=True)
QUIETING = PATIENT[1]  # since noise hides the first gains
REPAIRING = PATIENT[1]._replace(episodes=4)  # so that most generations meet a failure
ACCEPTED_LOSS, REPAIRABLE_LOSS, LARGEST_LOSS = 0.003, 0.25, 0.5  # as shares of a good score


class Pruner:
    """A search for smaller and better versions of a policy's network.

    A continuous controller is pruned with rescaled inputs. A weight's size then tells how much it
    matters, and a link that goes leaves its mean behind in the bias. The networks that come and go
    are for the policy's own wiring.
    """

    def __init__(self, policy: Policy, tuner: Tuner, score: Scorer, key: int) -> None:
        self._tuner, self._scorer, self._key, own = tuner, score, key, policy
        if isinstance(policy.wiring.action, Commands):
            own = rescaled(policy, score.task, score.evaluator, key, tuner.settings.biases)
        self._wiring, self._final_seeds = own.wiring, score.seeds(key, FINAL_EPISODES)
        is_quick = score.task.defines_success and not policy.wiring.action.discrete
        self._after_cut, self._polishing = QUICK if is_quick else PATIENT
        self._to_own = Conversion.between(policy.wiring, own.wiring)
        self._to_given = Conversion.between(own.wiring, policy.wiring)

    def smaller(self, network: Network) -> Iterator[Network]:
        """Yield ever smaller networks, until one link is left or most of the score is lost."""
        return (each for each, _ in self._steps(network))

    def down_to(self, network: Network, links: int) -> Network:
        """Return a network of this size, or else the smallest that a search could still repair."""
        with contextlib.suppress(SpentError):
            for smaller, loss in self._steps(network) if network.links > links else ():
                network = smaller if loss <= REPAIRABLE_LOSS else network
                if smaller.links <= links:
                    break
        return network

    def polished(self, network: Network, effort: Effort | None = None) -> Iterator[Network]:
        """Yield ever better versions of a network, none of them larger."""
        return self._better(network, effort or self._polishing, POLISHING_EPISODES)

    def learned(self, network: Network, episodes: int) -> Network:
        """Return the network with better weights, if a brief tuning finds any."""
        with contextlib.suppress(SpentError):
            for better in self._better(network, Effort(8, 3, episodes), 16 * episodes):
                network = better
        return network

    def _better(self, network: Network, effort: Effort, episodes: int) -> Iterator[Network]:
        policy = Policy(self._wiring, self._to_own(network))
        for better, _ in self._tuner.better(policy, self._scorer, self._key, effort, episodes):
            yield self._to_given(better)

    def _score(self, networks: Networks, starts: Seeds) -> F64Array:
        return self._scorer(self._wiring, networks, starts)

    def _steps(self, network: Network) -> Iterator[tuple[Network, float]]:
        """Yield each smaller network, and the share of a good score that it has lost."""
        network, scale = self._to_own(network), self._scorer.scale
        first = score = float(self._score(pack_networks([network]), self._final_seeds)[0])
        while network.links > 1 and score >= first - LARGEST_LOSS * scale:
            wanted = score - ACCEPTED_LOSS * scale
            cut, score = self._cut(network, wanted, LEAST_CUT)
            if network.links > LARGE and score < wanted - LARGEST_LOSS * scale:
                cut, score = self._cut(network, wanted, 0)  # or pruning would end here
            network = cut
            job = Policy(self._wiring, network), self._scorer, self._key, self._after_cut
            tuning = self._tuner.better(*job, FINAL_EPISODES)
            while score < wanted and (better := next(tuning, None)):
                network, score = better[0].pruned(), better[1]
            yield self._to_given(network), (first - score) / (scale or 1)

    def _cut(self, network: Network, wanted: float, share: float) -> tuple[Network, float]:
        """Return the smallest of several cuts that scores `wanted`, or else the best of them."""
        candidates = np.abs(network.weight).argsort(kind="stable")
        tried = candidates[:CANDIDATE_LINKS]
        candidates[:CANDIDATE_LINKS] = tried[self._ranking(_without(network, list(tried[:, None])))]
        least = max(1, int(share * network.links)) if network.links > LARGE else 2
        several = np.unique(np.geomspace(least, max(2, network.links // 2), FINALISTS).astype(int))
        singles = candidates[: FINALISTS * (network.links <= LARGE), None]
        cuts = _without(network, [*singles, *(candidates[:n] for n in several)])
        finalists = [cuts.network(index).pruned() for index in range(cuts.size)]
        if network.links <= CANDIDATE_LINKS and (shorter := list(_bypasses(network))):
            best = self._ranking(pack_networks(shorter))[: FINALISTS // 2]
            finalists += [shorter[index] for index in best]
        scores = self._score(pack_networks(finalists), self._final_seeds).tolist()
        return max(
            zip(finalists, scores, strict=True),
            key=lambda each: (min(each[1], wanted), -each[0].links, each[1]),
        )

    def _ranking(self, networks: Networks) -> Ints:
        return (-self._score(networks, self._final_seeds[:SCREENING_EPISODES])).argsort(
            kind="stable"
        )


def _without(network: Network, cuts: list[Ints]) -> Networks:
    """Return a copy of the network for each cut, with that cut's weights set to zero."""
    copies = pack_networks([network] * len(cuts))
    for weights, cut in zip(copies.weight.reshape(len(cuts), -1), cuts, strict=True):
        weights[cut] = 0
    return copies


def _bypasses(network: Network) -> Iterator[Network]:
    """Yield the smaller networks in which direct links replace one hidden node."""
    read, column = np.unique(network.source, return_inverse=True)
    matrix = np.zeros((network.size, len(read)), np.float32)
    matrix[network.target, column] = network.weight
    for node in range(network.hidden):
        own = read == network.inputs + node
        middle, slope = (0.5, 0.25) if network.activations[node] == "sigmoid" else (0.0, 1.0)
        for gain in slope, slope / 4:  # the second suits a node that is often saturated
            readers = matrix[:, own].sum(axis=1)
            direct = matrix * ~own + gain * np.outer(readers, matrix[node])
            bias = network.bias + readers * (middle + gain * network.bias[node])
            direct, bias = direct.clip(-LARGEST, LARGEST), bias.clip(-LARGEST, LARGEST)
            target, source = direct.nonzero()
            links = {"target": target.astype(np.int32), "source": read[source]}
            shorter = replace(network, bias=bias, weight=direct[target, source], **links).pruned()
            if shorter.links < network.links:
                yield shorter
