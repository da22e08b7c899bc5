"""The Q-learning that one generation of NEAT+Q's networks does during its episodes.

Episodes may be computed that on-line selection never uses. So the weights after every episode are
kept until it is known which episode was each network's last.
"""

import numpy as np

from edgeevo.core.arrays import Bools, F32Array, Indices, Ints, Seeds, concatenated_ranges
from edgeevo.core.inference.packing import Networks
from edgeevo.core.model.wiring import Wiring
from edgeevo.methods.neat.episode_seeds import EpisodeSeeds
from edgeevo.methods.neat.online.scheduler import EpisodeResults
from edgeevo.methods.td.settings import TDSettings
from edgeevo.sim.episodes import Episodes, Transitions, group_by_length, with_signals
from edgeevo.sim.evaluators.base import Evaluator
from edgeevo.sim.evaluators.threads import Lanes
from edgeevo.sim.task import Task
from edgeevo.sim.td.jobs import DIVERGED, LearnedWeights, TDBatch, TDRule


class LifetimeLearning:
    """The episode source of one generation, whose networks learn as they play."""

    def __init__(
        self,
        evaluator: Evaluator,
        task: Task,
        wiring: Wiring,
        networks: Networks,
        settings: TDSettings,
        rule: TDRule,
        episode_seeds: EpisodeSeeds,
        *,
        learn_after: bool,
        record: bool,
    ) -> None:
        self._evaluator, self._task, self._wiring = evaluator, task, wiring
        self._settings, self._rule, self._record = settings, rule, record
        self._seeds = episode_seeds
        self._learns_online = evaluator.on_host and not learn_after
        self._replay_wiring = wiring.without_path(wiring.action) if wiring.derived else wiring
        self._host = evaluator if evaluator.on_host else Lanes(threads=1)
        self._initial, self._latest = networks, _copy(networks)
        self._nodes, self._links = np.diff(networks.first_node), np.diff(networks.first_link)
        self._diverged = np.zeros(networks.size, np.bool_)
        self._history: list[tuple[Indices, Ints, LearnedWeights]] = []  # genomes, turns, weights
        self._recorded: list[tuple[Ints, Episodes]] = []  # with their indices among all episodes
        self._supplied = 0

    def supply(self, counts: Ints) -> EpisodeResults:
        """Play and learn from each network's next `counts[network]` episodes."""
        players, turn, starts = self._seeds.take(counts)
        rate = self._settings.annealed(turn) * np.float32(self._settings.rate)
        total = len(turn)
        result = EpisodeResults(np.zeros(total), np.zeros_like(turn), np.zeros(total, np.bool_))
        # TD kernels play all learning episodes in one batch. Otherwise each waits for the last.
        # Once a network has stopped learning, its episodes can run side by side.
        position = 0 if self._learns_online else turn - (self._seeds.taken - counts)[players]
        batch = np.where(rate > 0, position, len(turn))
        order = batch.argsort(kind="stable")
        for chosen in np.split(order, np.flatnonzero(np.diff(batch[order])) + 1):
            genomes = players[chosen]
            played, learned = self._play(genomes, starts[chosen], rate[chosen])
            result.returns[chosen], result.steps[chosen] = played.returns, played.steps
            result.diverged[chosen] = self._diverged[genomes]
            if learned:
                result.diverged[chosen] = self._keep_weights(genomes, learned)
                self._history.append((genomes, turn[chosen], learned))
            if self._record:
                self._recorded.append((self._supplied + chosen, played))
        self._supplied += len(turn)
        return result

    def _play(
        self, genomes: Indices, starts: Seeds, rate: F32Array
    ) -> tuple[Episodes, LearnedWeights | None]:
        networks, players = self._latest.take(genomes)
        job, exploration = (self._task, self._wiring, networks), self._settings.exploration
        learns = bool(rate.any())
        if self._learns_online and (learns or self._rule.softmax):
            # Without learning no episode waits for another, so each is a sequence of its own.
            last = np.flatnonzero(_ends_run(genomes) | (not learns))
            explorations = np.full(len(genomes), exploration, np.float32)
            first = np.append(0, last + 1)
            td_batch = TDBatch(self._rule, players[last], first, starts, rate, explorations)
            played, learned = self._evaluator.learn(*job, td_batch, self._record)
            return played, learned if learns else None
        record = self._record or learns
        played = self._evaluator.play(*job, players, starts, exploration=exploration, record=record)
        return played, self._learn_from(played, networks, players, rate) if learns else None

    def _learn_from(
        self, played: Episodes, networks: Networks, genomes: Indices, rate: F32Array
    ) -> LearnedWeights:
        """Train each network on its own episode, last step first, which carries rewards back."""
        assert played.transitions
        saved, ends = with_signals(self._wiring, played.transitions), (played.steps + 1).cumsum()
        learned = LearnedWeights.allocate(networks, genomes, kept=True)
        for episodes in group_by_length(played.steps):
            steps = played.steps[episodes]
            back = np.arange(steps.max())[:, None]
            rows, rates = ends[episodes] - 2 - back % steps, rate[episodes] * (back < steps)
            job = self._replay_wiring, networks, genomes[episodes], self._rule, saved, rows, rates
            into = concatenated_ranges(learned.first[episodes], np.diff(learned.first)[episodes])
            learned.weights[into] = self._host.replay(*job).weights
        return learned

    def replay(self, genomes: Indices, saved: Transitions, rows: Ints, rate: F32Array) -> None:
        """Learn from the transitions of earlier generations, before any episode is played."""
        job = self._replay_wiring, self._latest, genomes, self._rule, saved, rows, rate
        learned = self._host.replay(*job)
        self._keep_weights(genomes, learned)
        self._initial = _copy(self._latest)

    def _keep_weights(self, genomes: Indices, learned: LearnedWeights) -> Bools:
        """Continue from each network's last entry, and return which entries have diverged."""
        largest = np.maximum.reduceat(np.abs(learned.weights), learned.first[:-1])
        diverged: Bools = ~(largest <= DIVERGED) | self._diverged[genomes]
        self._diverged[genomes[diverged]] = True
        # One that has diverged keeps its old weights, which a board can still be given.
        last = np.flatnonzero(_ends_run(genomes) & ~self._diverged[genomes])
        self._write(learned, last, genomes[last], self._latest)
        return diverged

    def networks_after(self, played: Ints) -> Networks:
        """Return the networks as they were after `played[network]` episodes."""
        networks = _copy(self._initial)
        for genomes, turn, learned in self._history:
            wanted = played[genomes]
            last = np.flatnonzero((turn + 1 == wanted) | (_ends_run(genomes) & (turn < wanted)))
            self._write(learned, last, genomes[last], networks)
        for weights in (networks.bias, networks.weight):
            np.nan_to_num(weights, copy=False).clip(-DIVERGED, DIVERGED, out=weights)
        return networks

    def transitions(self, order: Ints, most: int) -> Transitions:
        """Return the transitions of the last episodes in `order`, enough for `most` rows."""
        (steps, first), rows = np.zeros((2, self._supplied), np.int64), 0
        for indices, played in self._recorded:
            steps[indices] = played.steps + 1
            first[indices] = rows + steps[indices].cumsum() - steps[indices]
            rows += int(steps[indices].sum())
        order = order[steps[order].sum() - steps[order].cumsum() < most]
        parts = [played.transitions for _, played in self._recorded if played.transitions]
        chosen = concatenated_ranges(first[order], steps[order])
        return with_signals(self._wiring, Transitions.join(parts).rows(chosen))

    def _write(
        self, learned: LearnedWeights, entries: Ints, genomes: Indices, into: Networks
    ) -> None:
        """Copy the weights of these entries into the networks `genomes`."""
        first, nodes, links = learned.first[entries], self._nodes[genomes], self._links[genomes]
        bias = learned.weights[concatenated_ranges(first, nodes)] + np.float32(0)  # never -0.0
        into.bias[concatenated_ranges(into.first_node[genomes].astype(np.int64), nodes)] = bias
        weight = learned.weights[concatenated_ranges(first + nodes, links)]
        into.weight[concatenated_ranges(into.first_link[genomes].astype(np.int64), links)] = weight


def _copy(networks: Networks) -> Networks:
    """Return the networks with a copy of their weights."""
    return networks._replace(bias=networks.bias + np.float32(0), weight=networks.weight.copy())


def _ends_run(genomes: Indices) -> Bools:
    """Return whether each episode is the last of a run of episodes by the same network."""
    return np.append(genomes[1:] != genomes[:-1], True)
