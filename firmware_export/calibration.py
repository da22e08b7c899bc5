"""Making a FixedPolicy from a policy's own episodes, and measuring what that costs."""

import csv
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from edgeevo.core.arrays import Doubles, Seeds, Singles
from edgeevo.core.errors import CheckError, InputError
from edgeevo.core.files import read_text
from edgeevo.core.limits import require_within
from edgeevo.core.policy import Policy
from edgeevo.core.stages import Choice
from edgeevo.core.vectors import LANES
from edgeevo.firmware_export.fixed import Controller, FixedPolicy, Loss, faults
from edgeevo.firmware_export.quantise import Recording, quantise
from edgeevo.sim.loading import task_of
from edgeevo.sim.plant import Plant
from edgeevo.sim.scoring import episodes_for, require_fit, scoring_seeds
from edgeevo.sim.task import Task

MAX_LOSS = 0.02

_CALIBRATION_SEED = 16  # scores come from seed 0, so they are of other episodes
_CALIBRATION_STEPS = 2000  # kept of each episode, at most
_MOST_EPISODES = 512
_RECORDING_BYTES = 64 << 20


def to_int16(
    policy: Policy,
    task: Task | None = None,
    *,
    recording: ArrayLike | None = None,
    max_loss: float = MAX_LOSS,
) -> FixedPolicy:
    """The policy in int16, with its `loss` measured. The same every time.

    Args:
        task: Where to calibrate and score; by default the one that the policy was trained on.
        recording: `[step, observation]` from a real plant, to use in place of a task.
        max_loss: A larger share than this raises CheckError.
    """
    require_within("The largest loss", max_loss, 0, np.inf)
    if recording is not None:
        if task is not None:
            raise InputError("int16 is calibrated on a task or on a recording. Give only one.")
        fixed, loss = _from_recording(policy, recording)
    elif task is None and not policy.origin.task:
        raise InputError(
            "int16 takes its ranges from what the policy meets, and this policy names no task. "
            "Give one with --task, or observations from the real plant with --recording."
        )
    else:
        fixed, loss = _from_task(policy, task or task_of(policy))
    if loss.share > max_loss:
        raise CheckError(
            f"int16 loses more than the {100 * max_loss:g}% allowed: {loss.text}. Use float32, or "
            "accept the loss with a larger --max-loss."
        )
    return replace(fixed, loss=loss)


def _from_task(policy: Policy, task: Task) -> tuple[FixedPolicy, Loss]:
    require_fit(policy, task)
    count = episodes_for(task, _MOST_EPISODES)
    kept, stride = [], -(-task.max_steps // _CALIBRATION_STEPS)

    def keep(age: int, observations: Singles, states: Singles) -> None:
        if age % stride == 0:
            kept.append((observations, states))

    play(policy, task, scoring_seeds(_CALIBRATION_SEED, min(count, LANES)), keep)
    fixed = quantise(policy, Recording(*map(np.concatenate, zip(*kept, strict=True))))

    exact, rounded = (play(each, task, scoring_seeds(0, count)) for each in (policy, fixed))
    # Of the returns' size, not of their mean's, which may be near zero where their signs differ.
    share = float((exact.mean() - rounded.mean()) / max(np.abs(exact).mean(), 1e-30))
    text = (
        f"it scores {rounded.mean():.6g} against float32's {exact.mean():.6g} on the same {count} "
        f"episodes, a {'loss' if share >= 0 else 'gain'} of {abs(share):.2%}"
    )
    return fixed, Loss(share, text, float(exact.mean()), float(rounded.mean()))


def play(
    controller: Controller,
    task: Task,
    seeds: Seeds,
    watch: Callable[[int, Singles, Singles], None] | None = None,
) -> Doubles:
    """Each episode's return. `watch` gets the age, observations and states of every step."""
    plant, returns = Plant(task), np.zeros(len(seeds))
    for first in range(0, len(seeds), LANES):
        for episode in range(first, min(first + LANES, len(seeds))):
            plant.start(int(seeds[episode]), tag=episode)
        states: np.ndarray = np.tile(controller.new_state(), (len(plant.tags), 1))
        age = 0
        while plant.tags:
            observations = plant.observations
            if watch:
                watch(age, observations, states)
            decisions = controller.step(observations, states)
            step = plant.step(decisions.action)
            returns[step.tags] = step.returns
            states, age = decisions.next_state[~step.ended], age + 1
    return returns


def read_recording(path: Path, policy: Policy) -> Doubles:
    """A CSV file with a row for each step, and a column for each observation, in their order.

    With a header that has all the observations' names, those pick the columns.
    """
    lines = read_text(path, "recording", _RECORDING_BYTES).strip().splitlines(keepends=True)
    names = [label.name.strip() for label in policy.wiring.observations]
    try:
        table = csv.reader(lines)
        header = [cell.strip() for cell in next(table, [])]
        named = len(set(names) & set(header)) == len(names)
        rows = lines[table.line_num :] if named or any(c[:1].isalpha() for c in header) else lines
        columns = [header.index(name) for name in names] if named else None
        if len(rows) > 1:
            return np.loadtxt(rows, delimiter=",", quotechar='"', usecols=columns, ndmin=2)
    except (ValueError, csv.Error) as error:
        raise InputError(f"{path} must be rows of numbers with commas between: {error}") from None
    raise InputError(f"The recording {path} needs two rows of numbers or more.")


def _from_recording(policy: Policy, rows: ArrayLike) -> tuple[FixedPolicy, Loss]:
    """With no plant to close the loop, the loss is how far the actions are from float32's."""
    seen, wanted = np.asarray(rows, np.float32), len(policy.wiring.observations)
    if seen.ndim != 2 or seen.shape[1] != wanted or len(seen) < 2:
        raise InputError(
            f"A recording needs two rows or more, each with the policy's {wanted} observations, "
            f"but this one has the shape {seen.shape}."
        )
    seen = seen[~faults(policy, seen)]
    states, exact = _replay(policy, seen)
    fixed = quantise(policy, Recording(seen, states))
    _, rounded = _replay(fixed, seen)
    if isinstance(policy.wiring.action, Choice):
        share = float((exact != rounded).mean())
        text = f"it makes another choice than float32 in {share:.2%}"
    else:
        spread = np.where(np.ptp(exact, axis=0), np.ptp(exact, axis=0), np.abs(exact[0]) + 1e-30)
        share = float((np.abs(exact - rounded).mean(axis=0) / spread).max())
        text = f"its commands are off by {share:.2%} of their range, in the mean"
    return fixed, Loss(share, f"{text} of {len(seen):,} recorded steps; no loop was closed")


def _replay(controller: Controller, seen: Singles) -> tuple[np.ndarray, np.ndarray]:
    """The state before each step of one episode, and its action."""
    if not controller.state_size or not len(seen):
        return np.zeros((len(seen), 0), np.float32), controller.step(seen).action
    states: list[np.ndarray] = [controller.new_state()[None]]
    actions = []
    for row in seen:
        decisions = controller.step(row[None], states[-1])
        states.append(decisions.next_state)
        actions.append(decisions.action)
    return np.concatenate(states[:-1]), np.concatenate(actions)
