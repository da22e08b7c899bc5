"""The lives of one generation of learning networks.

Episodes may be computed that on-line selection never consumes, so the weights after every episode
are kept until it is known which was each network's last.
"""

import numpy as np

from edgeevo.core.arrays import Bools, Indices, Ints, Seeds, Singles, ragged
from edgeevo.core.batch import Networks
from edgeevo.core.stages import Wiring
from edgeevo.methods.neat.turns import Turns
from edgeevo.methods.online import Supplied
from edgeevo.methods.values import Learning
from edgeevo.sim.evaluator import Episodes, Evaluator, Transitions
from edgeevo.sim.lanes import Lanes
from edgeevo.sim.lesson import DIVERGED, Learned, Lesson, Rule, Tutor
from edgeevo.sim.study import of_like_length, with_signals
from edgeevo.sim.task import Task


class Lifetimes:
    def __init__(
        self,
        evaluator: Evaluator,
        task: Task,
        wiring: Wiring,
        born: Networks,
        settings: Learning,
        rule: Rule,
        turns: Turns,
        *,
        learn_after: bool,
        record: bool,
    ) -> None:
        self._evaluator, self._task, self._wiring, self._born = evaluator, task, wiring, born
        self._settings, self._rule, self._turns, self._record = settings, rule, turns, record
        self._tutor = evaluator if isinstance(evaluator, Tutor) and not learn_after else None
        self._studying = wiring.over_signals(wiring.action) if wiring.derived else wiring
        self._host = evaluator if isinstance(evaluator, Lanes) else Lanes(threads=1)
        # A network's weights are its biases and then its links', as in `Learned`.
        self._first = (born.first_node + born.first_link).astype(np.int64)
        self._is_bias = np.zeros(self._first[-1], np.bool_)
        self._is_bias[ragged(self._first[:-1], np.diff(born.first_node))] = True
        self._latest = np.empty(self._first[-1], np.float32)
        self._latest[self._is_bias], self._latest[~self._is_bias] = born.bias, born.weight
        self._at_birth = self._latest.copy()
        self._diverged = np.zeros(born.size, np.bool_)
        self._past: list[tuple[Indices, Ints, Learned]] = []  # players, turns, the weights after
        self._met: list[tuple[Ints, Episodes]] = []  # each episode's index among those supplied
        self._supplied = 0

    def supply(self, counts: Ints) -> Supplied:
        players, turn, starts = self._turns.take(counts)
        rate = self._settings.annealed(turn) * np.float32(self._settings.rate)
        result = Supplied(np.zeros(len(turn)), np.zeros_like(turn), np.zeros(len(turn), np.bool_))
        # A tutor plays all learning episodes in one batch; else each waits for the one before.
        # Once a network has stopped learning, its episodes can run side by side.
        position = 0 if self._tutor else turn - (self._turns.taken - counts)[players]
        batch = np.where(rate > 0, position, len(turn))
        order = batch.argsort(kind="stable")
        for chosen in np.split(order, np.flatnonzero(np.diff(batch[order])) + 1):
            who = players[chosen]
            played, learned = self._play(who, starts[chosen], rate[chosen])
            result.returns[chosen], result.steps[chosen] = played.returns, played.steps
            result.diverged[chosen] = self._diverged[who]
            if learned:
                result.diverged[chosen] = self._adopt(who, learned)
                self._past.append((who, turn[chosen], learned))
            if self._record:
                self._met.append((self._supplied + chosen, played))
        self._supplied += len(turn)
        return result

    def _play(self, who: Indices, starts: Seeds, rate: Singles) -> tuple[Episodes, Learned | None]:
        job = self._task, self._wiring, self._networks(self._latest)
        amount = self._settings.exploration
        if self._tutor and (rate.any() or self._rule.softmax):
            changes = np.diff(who, prepend=-1, append=-1) if rate.any() else np.ones(len(who) + 1)
            first, amounts = np.flatnonzero(changes), np.full(len(who), amount, np.float32)
            lesson = Lesson(self._rule, who[first[:-1]], first, starts, rate, amounts)
            played, learned = self._tutor.learn(*job, lesson, self._record)
            return played, learned if rate.any() else None
        record = self._record or bool(rate.any())
        played = self._evaluator.play(*job, who, starts, exploration=amount, record=record)
        return played, self._learn_from(played, who, rate) if rate.any() else None

    def _learn_from(self, played: Episodes, who: Indices, rate: Singles) -> Learned:
        """Each network from its own episode, last step first, which carries rewards back."""
        assert played.transitions
        networks, ends = self._networks(self._latest), (played.steps + 1).cumsum()
        saved, sizes = with_signals(self._wiring, played.transitions), np.diff(self._first)[who]
        learned = Learned(np.append(0, sizes.cumsum()), np.empty(sizes.sum(), np.float32))
        for episodes in of_like_length(played.steps):
            steps = played.steps[episodes]
            back = np.arange(steps.max())[:, None]
            rows, rates = ends[episodes] - 2 - back % steps, rate[episodes] * (back < steps)
            job = self._studying, networks, who[episodes], self._rule, saved, rows, rates
            into = ragged(learned.first[episodes], sizes[episodes])
            learned.weights[into] = self._host.study(*job).weights
        return learned

    def study(self, who: Indices, saved: Transitions, rows: Ints, rate: Singles) -> None:
        """Learn from what `transitions` gave in earlier generations, before any episode."""
        networks = self._networks(self._latest)
        self._adopt(
            who, self._host.study(self._studying, networks, who, self._rule, saved, rows, rate)
        )
        self._at_birth = self._latest.copy()

    def _adopt(self, who: Indices, learned: Learned) -> Bools:
        """Go on from each network's last entry. Says which entries are of a diverged network."""
        largest = np.maximum.reduceat(np.abs(learned.weights), learned.first[:-1])
        diverged: Bools = ~(largest <= DIVERGED) | self._diverged[who]
        self._diverged[who[diverged]] = True
        # One that has diverged keeps its old weights, which a board can still be given.
        last = np.flatnonzero((np.diff(who, append=-1) != 0) & ~self._diverged[who])
        self._copy(learned, last, who[last], self._latest)
        return diverged

    def networks_after(self, played: Ints) -> Networks:
        """The networks as they were after `played[network]` episodes."""
        weights = self._at_birth.copy()
        for who, turn, learned in self._past:
            lived = turn < played[who]
            last = np.flatnonzero(
                lived & ~(np.append(lived[1:], False) & (np.diff(who, append=-1) == 0))
            )
            self._copy(learned, last, who[last], weights)
        return self._networks(np.nan_to_num(weights).clip(-DIVERGED, DIVERGED))

    def transitions(self, order: Ints, most: int) -> Transitions:
        """Of the last episodes in this order, enough for `most` rows, with all their signals."""
        (steps, first), rows = np.zeros((2, self._supplied), np.int64), 0
        for indices, played in self._met:
            steps[indices] = played.steps + 1
            first[indices] = rows + steps[indices].cumsum() - steps[indices]
            rows += int(steps[indices].sum())
        order = order[steps[order].sum() - steps[order].cumsum() < most]
        everything = Transitions.join(
            [played.transitions for _, played in self._met if played.transitions]
        )
        return with_signals(self._wiring, everything.rows(ragged(first[order], steps[order])))

    def _copy(self, learned: Learned, entries: Ints, who: Indices, into: Singles) -> None:
        sizes = self._first[who + 1] - self._first[who]
        into[ragged(self._first[who], sizes)] = learned.weights[
            ragged(learned.first[entries], sizes)
        ]

    def _networks(self, weights: Singles) -> Networks:
        bias = weights[self._is_bias] + np.float32(0)  # never -0.0
        return self._born._replace(bias=bias, weight=weights[~self._is_bias])
