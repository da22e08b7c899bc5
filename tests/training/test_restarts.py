"""Probes, on a landscape whose basins are known."""

from collections import Counter

import numpy as np
import pytest

import edgeevo as ee
from edgeevo.core.model.network import Node
from edgeevo.methods.es.base import EXPENSIVE_PLANT
from edgeevo.training.clock import Clock
from edgeevo.training.training_step import TrainingStep
from edgeevo.training.validation import Validated


class Scripted(ee.Learner):
    """A learner and its validator in one. Each search climbs quickly to its height, then creeps."""

    wants_probes = True
    quiet_task = property(lambda self: self.task)

    def __init__(self, heights, success=None):
        self.task = ee.load_task("mountain-car" if success is not None else "pendulum")
        self.network = ee.Network.from_nodes(1, 1, [Node("identity", 0.0)])
        self.heights, self.success, self.searches = heights, success or 0.0, 0
        self.now, self.aside, self.played = [0, 0], None, []

    def advance(self, evaluator):
        self.now[1] += 1
        self.played.append(self.now[0])
        return ee.Generation(np.zeros(1), 1000)

    def candidates(self, most):
        number, age = self.now
        return self.heights(number) * min(age / 20, 1) + 0.02 * age

    def select_best(self, score, holder):
        return Validated(self.network, np.array([score]), self.success), 0

    def start_probe(self):
        self.searches += 1
        self.aside, self.now = self.now, [self.searches, 0]

    def end_probe(self, keep):
        self.now = self.now if keep else self.aside

    def refine(self, resolution):
        return True

    snapshot = restore = None

    def run(self, generations):
        step, state = TrainingStep(self.task, self, None, self, Clock()), ee.TrainState()
        for _ in range(generations):
            state = step.advance(state)[0]
        return state


def test_a_probe_in_a_better_basin_takes_over_from_a_search_that_never_quite_stalls():
    learner = Scripted(lambda number: 300 if number == 3 else 100 - 10 * number)
    assert learner.run(1500).champion.score > 300
    assert np.bincount(learner.played).argmax() == 3


@pytest.mark.parametrize(("success", "low", "high"), [(1.0, 0.7, 0.95), (0.0, 0.4, 0.55)])
def test_probes_that_lose_get_ever_less_unless_the_task_is_unsolved(success, low, high):
    learner = Scripted(lambda number: 100 if number else 10_000, success)
    learner.run(10_000)
    assert low < learner.played.count(0) / 10_000 < high


class Refining(Scripted):
    """Each search stays at its height, and gains 8, 4 and 2 by its three closer looks."""

    def __init__(self, heights, success):
        super().__init__(heights, success)
        self.looks, self.probed = Counter(), []

    def candidates(self, most):
        return self.heights(self.now[0]) + 16 - 16 * 0.5 ** self.looks[self.now[0]]

    def refine(self, resolution):
        more = self.looks[self.now[0]] < 3
        self.looks[self.now[0]] += more
        return more

    def restart(self):
        self.searches += 1
        self.now = [self.searches, 0]

    def start_probe(self):
        self.probed.append(self.now[0])
        super().start_probe()


def test_a_later_search_goes_on_only_while_another_such_gain_would_put_it_ahead():
    first = Refining(lambda number: 50 if number else 100, success=1.0)
    first.run(1000)
    later = len(first.probed) + 1  # the number of the first search that is no probe
    heights = {0: 100, later: 50, later + 1: 90, later + 2: 101}
    learner = Refining(lambda number: heights.get(number, 50), success=1.0)
    assert learner.run(4000).champion.score == 101 + 14
    assert [learner.looks[number] for number in heights] == [3, 0, 1, 3]
    assert set(learner.probed) == {0}


def test_no_search_is_given_up_while_the_champion_fails():
    learner = Refining(lambda number: 50 if number else 100, success=0.0)
    learner.run(3000)
    mains = sorted(set(learner.probed))
    assert len(mains) > 2 and all(learner.looks[number] == 3 for number in mains[:-1])


@pytest.mark.parametrize("method", [ee.Es(population=8), ee.Cma(population=8)])
def test_a_search_that_was_set_aside_comes_back_whole_even_through_a_snapshot(method):
    task = ee.load_task("pendulum")
    learner, resumed = method.learner(task, seed=0), method.learner(task, seed=0)
    with ee.Lanes(1) as lanes:
        learner.advance(lanes)
        before = learner.snapshot()
        learner.start_probe()
        learner.advance(lanes)
    resumed.restore(learner.snapshot())
    resumed.end_probe(keep=False)
    np.testing.assert_equal(resumed.snapshot(), before | {"generation": 2})


def test_expensive_steps_and_a_given_policy_get_no_probes():
    task = ee.load_task("pendulum")
    start, slow = ee.train(task, ee.Es(), generations=1).champion, ee.load_task("gym:Pendulum-v1")
    assert slow.cost >= EXPENSIVE_PLANT and not ee.Es().learner(slow, 0).wants_probes
    assert ee.Es().learner(task, 0).wants_probes
    assert not ee.Es().starting_from(start).learner(task, 0).wants_probes
