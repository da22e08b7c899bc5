"""Episodes to watch: their signals as charts, and the numbers that the page's player shows."""

from typing import NamedTuple

import msgspec
import numpy as np

from edgeevo.core.arrays import Doubles
from edgeevo.core.controllers import Controllers
from edgeevo.core.policy import Policy
from edgeevo.core.stages import Choice, Label
from edgeevo.report.charts import Chart, Scale
from edgeevo.sim.plant import Plant
from edgeevo.sim.task import Task

OBSERVATIONS, ACTIONS = 16, 8  # the first so many are shown
STEPS, NUMBERS = 10_000, 60_000  # at most, of each episode

SCENES = {  # the functions of scenes.js
    "cartpole": "cartpole",
    "gym:CartPole-v1": "cartpole",
    "swing-up": "swingUp",
    "double-pole": "doublePole",
    "double-pole-no-velocity": "doublePole",
    "pendulum": "pendulum",
    "gym:Pendulum-v1": "pendulum",
    "acrobot": "acrobot",
    "gym:Acrobot-v1": "acrobot",
    "mountain-car": "mountainCar",
    "mountain-car-random-start": "mountainCar",
    "gym:MountainCar-v0": "mountainCar",
    "mountain-car-continuous": "mountainCar",
    "gym:MountainCarContinuous-v0": "mountainCar",
    "cliff-walk": "cliffWalk",
    "lane-keeping": "laneKeeping",
    "xor": "xor",
    "scheduling": "queue",
    "furuta": "furuta",
}


class Strip(NamedTuple):
    chart: Chart
    unit: str = ""
    column: int | None = None  # of the frames, for the value under the cursor


class Take(NamedTuple):
    """One episode. A frame has what was seen, what was then done, and what that earned."""

    title: str
    frames: Doubles  # [step + 1, column]; the last repeats the action and reward before it
    strips: list[Strip]
    total: float  # the return
    outcome: str  # to follow "in 200 steps"
    left_out: int  # signals


def film(title: str, policy: Policy, task: Task, seed: int, most_steps: int) -> Take:
    """Step by step, and not by an Evaluator, which could not stop an episode early."""
    seen, done = _labels(policy)
    plant, controller = Plant(task), Controllers(policy.wiring, policy.networks)
    plant.start(seed, tag=0)
    frames, limit = [], min(most_steps, STEPS, NUMBERS // (len(seen) + len(done) + 1))
    for _ in range(max(1, limit)):
        observations = plant.observations
        action = controller(observations)
        step = plant.step(action)
        result = np.append(action[0, :ACTIONS], step.rewards)
        frames.append(np.append(observations[0, :OBSERVATIONS], result))
        if step.ended[0]:
            break
    frames.append(np.append(step.observations[0, :OBSERVATIONS], result))

    if not step.ended[0]:
        outcome = f" of up to {task.max_steps:,}, which is as far as the page shows"
    else:
        outcome = ", when the plant ended it" if step.terminated[0] else ""
        if task.success:
            outcome += ": a success" if step.succeeded[0] else ": a failure"
    table, left_out = np.array(frames), observations.size + action.size - len(seen) - len(done)
    strips = _strips(policy, task, table)
    return Take(title, table, strips, float(step.returns[0]), outcome, left_out)


def player_data(takes: list[Take], policy: Policy, task: Task) -> str:
    """The JSON that replay.js reads. It holds none of the user's names."""
    action, scene = policy.wiring.action, SCENES.get(task.source)
    if isinstance(action, Choice):
        low, high = float(action.start), float(action.start + action.count - 1)
    else:
        low, high = action.actuators[0].low, action.actuators[0].high
    data = {
        "scene": scene,
        "parameters": dict(task.parameters) if scene else {},
        "dt": task.dt,
        "action": {"column": len(_labels(policy)[0]), "low": low, "high": high},
        "takes": [[list(map(_rounded, frame)) for frame in take.frames.tolist()] for take in takes],
    }
    return msgspec.json.encode(data).decode()


def _rounded(value: float) -> float:
    """Five digits, but counts keep all of theirs."""
    return int(value) if abs(value) < 1e9 and value % 1 == 0 else float(f"{value:.5g}")


def _labels(policy: Policy) -> tuple[list[Label], list[Label]]:
    """Of the observations and the actions that are shown."""
    action = policy.wiring.action
    done = [action.label] if isinstance(action, Choice) else [a.label for a in action.actuators]
    return list(policy.wiring.observations[:OBSERVATIONS]), done[:ACTIONS]


def _strips(policy: Policy, task: Task, frames: Doubles) -> list[Strip]:
    seen, done = _labels(policy)
    time = np.arange(len(frames)) * (task.dt or 1.0)
    across, unit = Scale.across(time, least_ticks=4), "seconds" if task.dt else "steps"
    stage = policy.wiring.action
    bounds = [] if isinstance(stage, Choice) else [(a.low, a.high) for a in stage.actuators]
    reached = {len(seen) + index: pair for index, pair in enumerate(bounds[:ACTIONS])}

    strips = []
    for column, label in enumerate([*seen, *done, Label("reward")]):
        values, observed = frames[:, column], column < len(seen)
        chart = Chart(label.name, across, Scale.up(values, least_ticks=2), unit)
        colour = "c0" if observed else "c1" if column < len(seen) + len(done) else "c2"
        chart.line(time, values, colour, held=not observed)
        for bound in reached.get(column, ()):
            chart.level(bound)
        strips.append(Strip(chart, label.unit, column))
    if task.source == "scheduling":
        jobs = frames[:, : len(seen)].reshape(-1, 4, 4).sum(axis=2).T  # [type, step]
        queue = Chart("jobs in the queue", across, Scale(jobs.sum(axis=0).max(), 0), unit)
        queue.stack(time, jobs, [f"type {kind}" for kind in (1, 2, 3, 4)])
        strips[: len(seen)] = [Strip(queue)]
    return strips
