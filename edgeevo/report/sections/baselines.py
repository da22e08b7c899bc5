"""The baselines section: the policy and other controllers, scored on the same episodes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edgeevo.core.arrays import F64Array, Seeds
from edgeevo.core.jit.simd import LANES
from edgeevo.core.model.actions import outputs_for_safe_action
from edgeevo.core.model.network import Network, Node
from edgeevo.core.model.wiring import Scaled, Wiring
from edgeevo.core.policy import Policy
from edgeevo.methods.scoring import PLANT_LINKS
from edgeevo.report.svg_charts import Chart, Scale
from edgeevo.sim.analysis.baselines import PairedDifference, baseline_returns, score_from_returns
from edgeevo.sim.evaluation import Score
from edgeevo.sim.evaluators.base import Evaluator
from edgeevo.sim.task import Task

# Effort is counted in steps times links, not by the clock, so that a page is the same each time.
WORK = 5e9  # the budget for one controller, which is about a second of one core
ALWAYS_SAFE = "always the safe action"


class NamedPolicy(NamedTuple):
    """A policy with its name and colour on the page."""

    name: str
    colour: str
    policy: Policy


class ControllerResult(NamedTuple):
    """A controller's results, with its name and colour on the page."""

    name: str
    colour: str
    returns: F64Array
    score: Score

    def lead_over(self, other: "ControllerResult") -> tuple[float, float]:
        """Return the mean lead over `other` and its 95% margin, paired episode by episode."""
        return PairedDifference.between(self.returns[: len(other.returns)], other.returns)


def affordable_episodes(policy: Policy, task: Task, rounds: int = 1) -> int:
    """Return how many episodes fit the budget, in each of `rounds` rounds."""
    each_step = WORK / (rounds * task.max_steps)
    if LANES * policy.network.links > each_step:  # a block costs this much with one episode in it
        return 0
    return int(each_step / (policy.network.links + PLANT_LINKS * task.step_cost))


def affordable_steps(policy: Policy, task: Task) -> int:
    """Return how many steps of a single episode fit the budget."""
    return int(WORK / (LANES * policy.network.links + PLANT_LINKS * task.step_cost))


def run_policy(named: NamedPolicy, task: Task, seeds: Seeds, on: Evaluator) -> ControllerResult:
    """Score a policy on the episodes of these seeds."""
    name, colour, policy = named
    played = on.play(task, policy.wiring, policy.networks, np.zeros(len(seeds), np.int32), seeds)
    return ControllerResult(name, colour, played.returns, Score.of(task, played))


def run_baseline(name: str, task: Task, seeds: Seeds) -> ControllerResult:
    """Score one of the task's own baselines on the episodes of these seeds."""
    returns = baseline_returns(task, name, seeds)
    return ControllerResult(name, "muted", returns, score_from_returns(returns))


def returns_chart(shown: Sequence[ControllerResult]) -> Chart:
    """Chart every episode's return, worst first, since a mean hides a rare failure."""
    returns = [each.returns for each in shown]
    chart = Chart("Return of each episode", Scale(0, 100), Scale.up(*returns), "percentile")
    for each in reversed(shown):
        chart.line(np.linspace(0, 100, len(each.returns)), np.sort(each.returns), each.colour)
    return chart


def safe_action_policy(policy: Policy, task: Task) -> Policy:
    """Return a policy that always takes the safe action, which gives the scores a scale."""
    stage = task.action.stage()
    biases = outputs_for_safe_action(stage)
    network = Network.from_nodes(1, len(biases), [Node("identity", bias) for bias in biases])
    return Policy(Wiring(policy.wiring.observations, (Scaled(0),), stage), network)
