"""The replay section: recorded episodes as charts, and as data for the page's player."""

import itertools
from typing import NamedTuple

import msgspec
import numpy as np

from edgeevo.core.arrays import F64Array
from edgeevo.core.inference.offline_signals import signals_over
from edgeevo.core.model.wiring import Commands, Label, Wiring
from edgeevo.core.policy import Policy
from edgeevo.report.svg_charts import Chart, Scale
from edgeevo.sim.plants.vector_env import StepResult
from edgeevo.sim.rollout.python_loop import rollout_steps
from edgeevo.sim.task import Task

SIGNALS, ACTIONS = 16, 8  # only the first so many are shown
STEPS, NUMBERS = 10_000, 60_000  # the most that the page holds of one episode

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
    "quadrotor": "quadrotor",
}


class SignalChart(NamedTuple):
    """The chart of one signal over an episode."""

    chart: Chart
    unit: str = ""
    column: int | None = None  # of the frames, for the value under the cursor


class Replay(NamedTuple):
    """A recorded episode. A frame holds the observations, action, reward and derived signals."""

    title: str
    frames: F64Array  # [step + 1, column]; the last repeats the action and reward before it
    charts: list[SignalChart]
    total: float  # the return
    outcome: str  # the end of the sentence "A return of 5 in 200 steps"
    left_out: int  # how many observations and actions are not shown


def record_replay(title: str, policy: Policy, task: Task, seed: int, most_steps: int) -> Replay:
    """Run one episode for at most `most_steps`, and chart its signals."""
    wiring, derived = policy.wiring, _derived(policy.wiring)
    shown = min(len(wiring.observations), SIGNALS), min(wiring.action.size, ACTIONS)
    limit = min(most_steps, STEPS, NUMBERS // (sum(shown) + 1 + len(derived)))
    # An evaluator cannot stop an episode early, so this one runs step by step.
    state = policy.new_state()
    rollout = rollout_steps(
        task, [seed], lambda _number, _episodes, seen: np.atleast_2d(policy.act(seen[0], state))
    )
    steps = list(itertools.islice(rollout, max(1, limit)))
    last, rows = steps[-1].result, [*steps, steps[-1]]  # the last row repeats action and reward
    observations = np.concat([*(step.observations for step in steps), last.observations])
    actions = np.concat([row.actions for row in rows], dtype=np.float32)
    rewards = np.concat([row.result.rewards for row in rows])
    signals = signals_over(wiring, observations[None], actions[None])[0][:, derived]
    frames = np.column_stack([observations[:, :SIGNALS], actions[:, :ACTIONS], rewards, signals])
    charts = _signal_charts(wiring, task, frames)
    left_out = observations.shape[1] + actions.shape[1] - sum(shown)
    return Replay(title, frames, charts, float(last.returns[0]), _outcome(task, last), left_out)


def scene_for(task: Task) -> str | None:
    """Return the name of the task's animation, if it has one. The server's has four job types."""
    scene = SCENES.get(task.source)
    return None if scene == "queue" and len(task.observations) != 16 else scene


def player_data(replays: list[Replay], wiring: Wiring, task: Task) -> str:
    """Return the JSON that replay.js reads. It holds none of the user's names."""
    action, scene = wiring.action, scene_for(task)
    low, high = map(float, action.bounds[0])
    data = {
        "scene": scene,
        "parameters": dict(task.parameters) if scene else {},
        "dt": task.dt,
        "action": {"column": len(wiring.observations[:SIGNALS]), "low": low, "high": high},
        "takes": [
            [list(map(_rounded, frame)) for frame in replay.frames.tolist()] for replay in replays
        ],
    }
    return msgspec.json.encode(data).decode()


def _rounded(value: float) -> float:
    """Round to five digits, but keep all the digits of a whole number."""
    return int(value) if abs(value) < 1e9 and value % 1 == 0 else float(f"{value:.5g}")


def _outcome(task: Task, last: StepResult) -> str:
    if not last.ended[0]:
        return f" of up to {task.max_steps:,}, which is as far as the page shows"
    ending = ", when the plant ended it" if last.terminated[0] else ""
    if task.defines_success:
        ending += ": a success" if last.succeeded[0] else ": a failure"
    return ending


def _derived(wiring: Wiring) -> list[int]:
    """Return the derived signals to show: those that the network reads and that are no copies."""
    read = {number for feature in wiring.features for number in feature.reads}
    first = len(wiring.observations)
    stages = enumerate(wiring.derived, first)
    new = [number for number, each in stages if number in read and not each.repeats_signal]
    return new[: max(0, SIGNALS - first)]


def _signal_charts(wiring: Wiring, task: Task, frames: F64Array) -> list[SignalChart]:
    time = np.arange(len(frames), dtype=np.float64) * (task.dt or 1)
    across, unit = Scale.across(time, least_ticks=4), "seconds" if task.dt else "steps"
    columns = itertools.count()

    def signal_chart(label: Label, colour: str, *, held: bool = False) -> SignalChart:
        column = next(columns)
        chart = Chart(label.name, across, Scale.up(frames[:, column], least_ticks=2), unit)
        chart.line(time, frames[:, column], colour, held=held)
        return SignalChart(chart, label.unit, column)

    observations = [signal_chart(label, "c0") for label in wiring.observations[:SIGNALS]]
    actions = [signal_chart(label, "c1", held=True) for label in wiring.action.labels[:ACTIONS]]
    reward = signal_chart(Label("reward"), "c2", held=True)
    derived = [signal_chart(wiring.signals[number], "c5") for number in _derived(wiring)]
    if isinstance(wiring.action, Commands):
        for each, actuator in zip(actions, wiring.action.actuators, strict=False):
            each.chart.level(actuator.low)
            each.chart.level(actuator.high)
    if scene_for(task) == "queue":
        jobs = frames[:, : len(observations)].reshape(-1, 4, 4).sum(axis=2).T  # [type, step]
        queue = Chart("jobs in the queue", across, Scale(jobs.sum(axis=0).max(), 0), unit)
        queue.stack(time, jobs, [f"type {kind}" for kind in (1, 2, 3, 4)])
        observations = [SignalChart(queue)]
    return [*observations, *derived, *actions, reward]
