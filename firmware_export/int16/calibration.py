"""Calibrates int16 on a policy's episodes or on a recording, and measures the loss."""

import math
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from edgeevo.core.arrays import F32Array, F64Array
from edgeevo.core.errors import CheckError, InputError
from edgeevo.core.files.log_file import read_columns
from edgeevo.core.files.log_parsing.array_files import episode_aliases
from edgeevo.core.inference.offline_signals import signals_at
from edgeevo.core.jit.simd import LANES
from edgeevo.core.limits import require_within
from edgeevo.core.model.wiring import Scaled
from edgeevo.core.policy import Policy
from edgeevo.firmware_export.int16.closed_loop import play_closed_loop
from edgeevo.firmware_export.int16.policy import Controller, FixedPolicy, Loss, faults
from edgeevo.firmware_export.int16.quantise_io import input_stage
from edgeevo.firmware_export.int16.quantise_network import Recording, quantise
from edgeevo.sim.compatibility import require_fit
from edgeevo.sim.evaluation import episode_count, scoring_seeds
from edgeevo.sim.origin import task_of
from edgeevo.sim.task import Task

MAX_LOSS = 0.02

_CALIBRATION_SEED = 16  # scores come from seed 0, so they are of other episodes
_CALIBRATION_STEPS = 2000  # kept of each episode, at most
_MAX_EPISODES = 512
_USUAL_INPUT = 0.99  # training scales the inputs to about 1; the rest allows for rounding
_MAX_STEPS_NEEDED = 3000  # of a recording, however small the loss that it is to show


def to_int16(
    policy: Policy,
    task: Task | None = None,
    *,
    recording: ArrayLike | None = None,
    max_loss: float = MAX_LOSS,
) -> FixedPolicy:
    """Quantise a policy to int16, and measure what that loses against float32.

    The ranges are calibrated on the policy's own episodes, or on a recording. The result is
    deterministic, and can be exported or put on a board wherever a Policy can.

    ```python
    fixed = ee.to_int16(policy)
    print(fixed.loss.text)
    ee.export_c(fixed, "controller")
    ```

    Args:
        policy: The float32 policy.
        task: The task to calibrate and score on. The default is the one it was trained on.
        recording: Observations `[step, observation]` from a real plant, to calibrate on instead.
            The task still gives the score. Without a task, the recording must be long and varied.
        max_loss: The largest loss to accept, as a share. The default of 0.02 is 2%.

    Returns:
        The int16 policy, with its `loss`.

    Raises:
        CheckError: The loss is larger than `max_loss`.
    """
    require_within("The largest loss", max_loss, 0, np.inf)
    if recording is not None:
        task = task or _training_task(policy)
        fixed, loss = _calibrate_on_recording(policy, recording, task, max_loss)
    elif task is None and not policy.origin.task:
        raise InputError(
            "int16 needs observations to calibrate its ranges on, and this policy names no task. "
            "Give one with --task, or observations from the real plant with --recording."
        )
    else:
        task = task or task_of(policy)
        fixed = _calibrate_on_task(policy, task)
        loss = _closed_loop_loss(fixed, task)
    if loss.share > max_loss:
        wider = "" if recording is None else "Record a wider range, or leave the recording out. "
        raise CheckError(
            f"int16 loses more than the {100 * max_loss:g}% allowed: {loss.text}. {wider}Use "
            "float32, or accept the loss with a larger --max-loss."
        )
    return replace(fixed, loss=loss)


def _calibrate_on_task(policy: Policy, task: Task) -> FixedPolicy:
    require_fit(policy, task)
    count = episode_count(task, _MAX_EPISODES)
    kept, stride = [], -(-task.max_steps // _CALIBRATION_STEPS)

    def keep(age: int, observations: F32Array, states: F32Array) -> None:
        if age % stride == 0:
            kept.append((observations, states))

    play_closed_loop(policy, task, scoring_seeds(_CALIBRATION_SEED, min(count, LANES)), keep)
    return quantise(policy, Recording(*map(np.concatenate, zip(*kept, strict=True))))


def _closed_loop_loss(fixed: FixedPolicy, task: Task) -> Loss:
    policy, count = fixed.original, episode_count(task, _MAX_EPISODES)
    exact, rounded = (
        play_closed_loop(each, task, scoring_seeds(0, count)).returns for each in (policy, fixed)
    )
    # Relative to the mean magnitude, since returns of both signs may have a mean near zero.
    share = float((exact.mean() - rounded.mean()) / max(np.abs(exact).mean(), 1e-30))
    change = f"a {'loss' if share > 0 else 'gain'} of {abs(share):.2%}"
    if abs(share) < 0.00005:  # it would be shown as 0.00%
        change = "a loss of under 0.01%" if share > 0 else "with no loss"
    text = (
        f"it scores {rounded.mean():.6g} against float32's {exact.mean():.6g} on the same {count} "
        f"episodes, {change}"
    )
    return Loss(share, text, float(exact.mean()), float(rounded.mean()))


def read_recording(path: Path, policy: Policy) -> F64Array:
    """Return `[step, observation]` from a log that has a row for each step."""
    labels = policy.wiring.observations
    names = [label.name for label in labels]
    aliases = episode_aliases("observations", names)
    table = read_columns(path, names, "recording", aliases=aliases, by_position=True)
    values = np.column_stack([table.converted(label.name, label.unit) for label in labels])
    if len(values) < 2:
        raise InputError(f"The recording {path} needs two rows of numbers or more.")
    for name, column in zip(names, values.T, strict=True):
        if np.isnan(column).all():
            raise InputError(f"{path} has no number under {name!r}. Record every observation.")
    return values


def _training_task(policy: Policy) -> Task | None:
    """Return the task that the policy was trained on, or None if it cannot be loaded."""
    if not policy.origin.task:
        return None
    try:
        task = task_of(policy)
        require_fit(policy, task)
    except InputError as error:
        warnings.warn(f"int16 is checked on the recording alone. {error}", stacklevel=3)
        return None
    return task


def _calibrate_on_recording(
    policy: Policy, rows: ArrayLike, task: Task | None, max_loss: float
) -> tuple[FixedPolicy, Loss]:
    """Calibrate on the recording alone, so that the hash does not depend on the task."""
    recorded, wanted = np.asarray(rows, np.float32), len(policy.wiring.observations)
    if recorded.ndim != 2 or recorded.shape[1] != wanted or len(recorded) < 2:
        raise InputError(
            f"A recording needs two rows or more, each with the policy's {wanted} observations, "
            f"but this one has the shape {recorded.shape}."
        )
    seen = recorded[~faults(policy, recorded)]
    states, exact = _replay(policy, seen)
    fixed = quantise(policy, Recording(seen, states))
    share, text = _open_loop_loss(policy, exact, _replay(fixed, seen)[1])
    text += f" of {len(seen):,} recorded steps"
    if left_out := len(recorded) - len(seen):
        text += f" ({left_out:,} more have a missing or faulty reading)"
    if task:
        require_fit(policy, task)
        loss = _closed_loop_loss(fixed, task)
        return fixed, loss._replace(share=max(loss.share, share), text=f"{loss.text}; {text}")
    if max_loss < 1:  # a bound that allows any loss needs no evidence
        _require_enough_steps(len(seen), max_loss)
        _require_trained_ranges(fixed, signals_at(policy.wiring, seen, states))
    return fixed, Loss(share, f"{text}; no loop was closed")


def _open_loop_loss(policy: Policy, exact: np.ndarray, rounded: np.ndarray) -> tuple[float, str]:
    """Return how far the int16 actions are from the float32 ones, as a share and in words."""
    if policy.wiring.action.discrete:
        share = float((exact != rounded).reshape(len(exact), -1).any(axis=1).mean())
        return share, f"it makes another choice than float32 in {share:.2%}"
    spread = np.where(np.ptp(exact, axis=0), np.ptp(exact, axis=0), np.abs(exact[0]) + 1e-30)
    share = float((np.abs(exact - rounded).mean(axis=0) / spread).max())
    return share, f"its commands are off by {share:.2%} of their range, in the mean"


def _require_enough_steps(steps: int, max_loss: float) -> None:
    """Refuse a short recording: n steps without an error show only a rate under 3 / n."""
    needed = math.ceil(3 / max(max_loss, 3 / _MAX_STEPS_NEEDED))
    if steps < needed:
        raise InputError(
            f"A recording of {steps:,} usable steps cannot show that int16 loses under "
            f"{100 * max_loss:g}%. Record {needed:,} or more, or name the plant with --task."
        )


def _require_trained_ranges(fixed: FixedPolicy, signals: F32Array) -> None:
    """Refuse inputs that would saturate at values that were usual in training.

    On a recording of a plant at rest int16 agrees with float32, yet the first push would saturate.
    """
    wiring = fixed.wiring
    spans = input_stage(wiring, signals, fixed.limit).spans
    for feature in wiring.features:
        if not isinstance(feature, Scaled) or feature == Scaled(feature.observation):
            continue  # an input that is taken raw says nothing about its usual size
        usual = _USUAL_INPUT / abs(feature.gain or 1)
        low, high = np.clip(feature.centre + np.array([-usual, usual]), feature.low, feature.high)
        if not any(n == feature.observation and a <= low and high <= b for n, a, b in spans):
            seen = signals[:, feature.observation]
            raise InputError(
                f"In the recording, {wiring.signals[feature.observation].name!r} stays between "
                f"{seen.min():.3g} and {seen.max():.3g}, so int16 would saturate within the "
                f"{low:.3g} to {high:.3g} that the policy is scaled for. Record starts and "
                "disturbances too, or name the plant with --task."
            )


def _replay(controller: Controller, seen: F32Array) -> tuple[np.ndarray, np.ndarray]:
    """Run the observations as one episode, and return each step's prior state and its action."""
    if not controller.state_size or not len(seen):
        return np.zeros((len(seen), 0), np.float32), controller.step(seen).action
    states: list[np.ndarray] = [controller.new_state()[None]]
    actions = []
    for row in seen:
        decisions = controller.step(row[None], states[-1])
        states.append(decisions.next_state)
        actions.append(decisions.action)
    return np.concatenate(states[:-1]), np.concatenate(actions)
