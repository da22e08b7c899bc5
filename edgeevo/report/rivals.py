"""The policy and its baselines on the same fresh episodes, and which of those to replay."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from edgeevo.core.arrays import Doubles, Seeds
from edgeevo.core.network import Network, Node
from edgeevo.core.policy import Policy
from edgeevo.core.stages import Choice, Scaled, Wiring
from edgeevo.core.vectors import LANES
from edgeevo.methods.learner import PLANT_LINKS
from edgeevo.report.charts import Chart, Scale
from edgeevo.sim.evaluator import Episodes, Evaluator
from edgeevo.sim.scoring import Score, episodes_for, mean_and_interval
from edgeevo.sim.task import Task

WORK = 5e9  # steps times links that one controller may take: about a second of one core
FEW = 8  # episodes for a task's own baselines, which are Python of any speed


class Rival(NamedTuple):
    name: str
    colour: str
    returns: Doubles
    score: Score
    lead: tuple[float, float] | None  # the policy's over this one, with its 95% margin


def affordable_episodes(policy: Policy, task: Task) -> int:
    """As many as `evaluate` plays, or fewer, or none. Counted in work, so that pages repeat."""
    each_step = WORK / task.max_steps
    if LANES * policy.network.links > each_step:  # a block costs this much with one episode in it
        return 0
    most = int(each_step / (policy.network.links + PLANT_LINKS * task.cost))
    return min(most, episodes_for(task, 1000))


def affordable_steps(policy: Policy, task: Task) -> int:
    """Of one episode alone."""
    return int(WORK / (LANES * policy.network.links + PLANT_LINKS * task.cost))


def rivals(
    policies: Mapping[str, tuple[Policy, str]], task: Task, seeds: Seeds, few: int, on: Evaluator
) -> list[Rival]:
    """`policies` have a name and a colour. The first is the page's own."""
    found: list[Rival] = []

    def add(name: str, colour: str, returns: Doubles, score: Score) -> None:
        lead = None
        if found:  # episode by episode, which takes the luck of the starts out
            mean, (_, high) = mean_and_interval(found[0].returns[: len(returns)] - returns)
            lead = mean, high - mean
        found.append(Rival(name, colour, returns, score, lead))

    def play(policy: Policy) -> Episodes:
        players = np.zeros(len(seeds), np.int32)
        return on.play(task, policy.wiring, policy.networks, players, seeds)

    for name, (policy, colour) in policies.items():
        played = play(policy)
        add(name, colour, played.returns, Score.of(task, played))
    for name, baseline in task.baselines.items():
        returns = np.asarray(baseline(task, seeds[:few]), float)
        add(name, "muted", returns, Score(*mean_and_interval(returns), len(returns), 0, None))
    return found


def idle_policy(policy: Policy, task: Task) -> Policy:
    """It always takes the safe action, which gives any task's scores a scale."""
    stage = task.action.stage()
    if isinstance(stage, Choice):
        biases = [float(stage.start + index == stage.safe) for index in range(stage.count)]
    else:
        biases = [(each.safe - each.centre) / each.gain for each in stage.actuators]
    network = Network.from_nodes(1, len(biases), [Node("identity", bias) for bias in biases])
    return Policy(Wiring(policy.wiring.observations, (Scaled(0),), stage), network)


def spread_chart(shown: list[Rival]) -> Chart:
    """Every episode's return, worst first: a mean hides the one episode in fifty that fails."""
    returns = [each.returns for each in shown]
    chart = Chart("Return of each episode", Scale(0, 100), Scale.up(*returns), "percentile")
    for each in reversed(shown):
        share = np.linspace(0, 100, len(each.returns))
        chart.line(share, np.sort(each.returns), each.colour, each.name if len(shown) > 1 else "")
    return chart
