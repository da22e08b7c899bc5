"""The section on specifications: step metrics and step responses, beside those of the baselines."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edgeevo.hil.checks import Check
from edgeevo.report.sections.baselines import NamedPolicy
from edgeevo.report.svg_charts import Chart, Scale
from edgeevo.sim.analysis.step_response import StepInfo, step_info, step_response
from edgeevo.sim.evaluation import scoring_seeds
from edgeevo.sim.plants.compile import compile_plant
from edgeevo.sim.task import Task

BASELINE_EPISODES = 128  # their metrics are only shown, and measuring is slower than scoring
CLOSE_UP = 0.15  # of a step: how much of either side of the setpoint the second chart shows


class StepResponses(NamedTuple):
    """Each controller's measurements, the policy's first, and the charts of their responses."""

    measured: list[tuple[NamedPolicy, StepInfo]]
    charts: list[Chart]

    @property
    def checks(self) -> list[Check]:
        """The verdict on the policy, if anything is required of it."""
        info = self.measured[0][1]
        return [Check("specifications", info.passed, info.verdict)] if info.required else []


def step_responses(
    policies: Sequence[NamedPolicy], task: Task, episodes: int, seed: int
) -> StepResponses:
    """Measure the controllers on the same episodes, and chart two episodes for each loop."""
    counts = [episodes] + [min(episodes, BASELINE_EPISODES)] * (len(policies) - 1)
    measured = [
        (each, step_info(each.policy, task, episodes=count, seed=seed))
        for each, count in zip(policies, counts, strict=True)
    ]
    info, seeds, charts = measured[0][1], scoring_seeds(seed, episodes).tolist(), []
    for index, loop in enumerate(task.loops):
        typical = np.argsort(info.step_sizes[loop.measured])[episodes // 2]
        charts.append(_chart("a typical step", policies, task, index, seeds[typical]))
        worst = np.nan_to_num(info["overshoot", loop.measured], nan=-1, posinf=-1).argmax()
        title = "the largest overshoot"
        charts.append(_chart(title, policies, task, index, seeds[worst], close_up=True))
    return StepResponses(measured, charts)


def _chart(
    title: str,
    policies: Sequence[NamedPolicy],
    task: Task,
    index: int,
    seed: int,
    close_up: bool = False,
) -> Chart:
    """Chart one loop in one episode. The policy sets the scale, since a baseline may diverge."""
    loop = task.loops[index]
    responses = [np.array(step_response(each.policy, task, seed))[:, index] for each in policies]
    setpoint, own = responses[0]
    times = (task.dt or 1) * np.arange(max(len(each[0]) for each in responses))
    step = setpoint[0] - own[0]
    shown = np.r_[setpoint, own, setpoint[0] + CLOSE_UP * step]
    if close_up and step:  # leave out the rise
        shown = np.r_[shown[(setpoint[0] - shown) / step < CLOSE_UP], setpoint[0] - CLOSE_UP * step]
    unit = next(each.unit for each in compile_plant(task).signals if each.name == loop.measured)
    name = f"{loop.measured} ({unit})" if unit else loop.measured
    chart = Chart(f"{name}: {title}", Scale(0, times[-1]), Scale.up(shown), "seconds")
    chart.line(times[: len(setpoint)], setpoint, "muted", "setpoint", held=True)
    for each, (_, signal) in reversed([*zip(policies, responses, strict=True)]):
        chart.line(times[: len(signal)], signal, each.colour, each.name)
    if close_up:
        for side in (-1, 1):
            chart.level(setpoint[0] + side * loop.band * step)
    if loop.duration:
        chart.events.append(chart.x.at(loop.duration))
    return chart
