"""Which network a run hands out: one that succeeds, moves little and has few links."""

import dataclasses

import numpy as np
import pytest

import edgeevo as ee
from edgeevo.sim.evaluators.base import Evaluator


def start(p, random):
    return random.uniform(-1, 1), random.normal(), random.normal()


def step(state, speed, p, random):
    """Only the first of the three readings matters. The others are noise."""
    position = state[0] + p.dt * (speed + random.normal(0, 0.3))
    reward = p.lure * position - (1 - p.lure) * (1 + abs(position))
    return (position, random.normal(), random.normal()), reward, False


SLIDER = ee.Task(
    start,
    step,
    action=ee.Continuous(-1, 1),
    parameters={"lure": 0.0},
    dt=0.1,
    max_steps=60,
    success=lambda state, p: abs(state[0]) < 0.2,
    hold=10,
)


def movement(policy):
    """Return the mean change of the command, late in some episodes that are played by hand."""
    random, changes = np.random.default_rng(0), []
    for position in np.linspace(-1, 1, 9):
        commands = []
        for _ in range(60):
            commands.append(float(policy.act([position, *random.normal(size=2)])[0]))
            position += 0.1 * (commands[-1] + random.normal(0, 0.3))
        changes.append(np.abs(np.diff(commands[30:])).mean())
    return np.mean(changes)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return ee.train(SLIDER, generations=60, out=tmp_path_factory.mktemp("slider"))


def test_the_champion_is_small_and_quiet_and_loses_next_to_nothing_by_it(run):
    plain = ee.train(SLIDER, ee.Neat(plain=True), generations=60)
    assert run.score.success > 0.99 and run.score.mean == pytest.approx(plain.score.mean, rel=0.03)
    assert run.champion.network.links <= 2
    assert movement(run.champion) < 0.5 * movement(plain.champion)


def test_the_run_folder_holds_that_champion_and_its_true_score(run):
    assert ee.load_policy(run.folder).digest == run.champion.digest
    (size,) = (each for each in run.sizes if each.policy.digest == run.champion.digest)
    assert size.score == run.history[-1]["champion"]
    assert run.score.mean == ee.evaluate(run.champion, SLIDER).mean


def test_an_evaluator_that_is_not_the_host_gives_the_same_champion(run):
    class Elsewhere(Evaluator):
        def run(self, request):
            return lanes.run(request)

    with ee.Lanes(1) as lanes:
        assert (
            ee.train(SLIDER, generations=60, on=Elsewhere()).champion.digest == run.champion.digest
        )


@pytest.mark.parametrize(
    ("method", "least"), [(ee.Neat(), 0.9), (ee.Es(), 0.1)], ids=["neat", "es"]
)
def test_no_reward_makes_up_for_missing_the_goal(method, least):
    lured = SLIDER.with_parameters(lure=1.0)  # running away pays far more than the goal does
    assert ee.train(lured, method, generations=80).score.success > least
    free = dataclasses.replace(lured, success=None)
    assert ee.evaluate(ee.train(free, method, generations=30).champion, free).mean > 100


def test_a_smaller_champion_still_meets_the_target_and_the_policy_that_it_started_from():
    task = ee.load_task("mountain-car")
    first = ee.train(task, ee.Neat(plain=True, pruning=0), generations=60)
    validated = first.history[-1]["champion"]
    again = ee.train(task, ee.Neat(pruning=4).starting_from(first.champion), generations=1)
    reached = ee.train(task, ee.Neat(pruning=4), target=-100)
    assert again.history[-1]["champion"] >= validated and reached.history[-1]["champion"] >= -100
