"""Turning a rig's samples into an episode, with lost ones filled in and rewards computed."""

import enum
import io
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from edgeevo.core.arrays import Bools, F32Array, F64Array, Ints
from edgeevo.core.errors import InputError, PlantError
from edgeevo.core.policy import Policy
from edgeevo.firmware_export.firmware.rig import RigSpec
from edgeevo.hil.protocol.frames import SEQUENCES, Frame
from edgeevo.sim.backends.abi import TERMINATED, TRUNCATED
from edgeevo.sim.backends.functions import WholeStep
from edgeevo.sim.backends.interpreter import first_state, user_traceback
from edgeevo.sim.change_penalty import change_costs
from edgeevo.sim.episodes import Transitions
from edgeevo.sim.task import Task
from edgeevo.sim.tracing.forms import unflatten

SAMPLE = 0xF0


class Ending(enum.IntEnum):
    """The reason why the rig applied the safe action and switched off."""

    NOT_ENDED = 0
    TIME_LIMIT = 1
    LIMIT = 2
    NOT_FINITE = 3
    SILENCE = 4
    STOPPED = 5
    STUCK = 6
    BAD_ACTION = 7
    BAD_READING = 8


def sample_type(spec: RigSpec) -> np.dtype[Any]:
    """Return the layout of a sample frame's payload."""
    action = "action", "<i4" if spec.discrete else "<f4", (len(spec.safe),)
    return np.dtype([("tag", "u1"), ("seen", "<f4", (spec.observations,)), action])


@dataclass(frozen=True)
class RigEpisode:
    """One episode on a rig. If it has n steps, its arrays have n + 1 rows.

    Attributes:
        policy: The policy that played it.
        ending: Why it ended.
        late: The number of control periods that the rig's loop missed.
        observations: `[row, observation]`.
        actions: `[row, actuator]`. The last row is the safe action.
        received: `[row]`. It is false where a sample was lost, and the row was filled in.
        rewards: `[step]`, from the task's `reward`.
    """

    policy: Policy
    ending: Ending
    late: int
    observations: F32Array
    actions: F32Array
    received: Bools
    rewards: F64Array

    def transitions(self) -> Transitions:
        """Return the episode as the transitions that a method learns from."""
        status, actions = np.zeros(len(self.received), np.int32), self.actions.copy()
        status[-1], actions[-1] = TERMINATED if self.ending == Ending.LIMIT else TRUNCATED, 0
        rewards = np.append(self.rewards, 0).astype(np.float32)
        return Transitions(self.observations, actions, rewards, status)

    def file(self, dt: float) -> bytes:
        """Return the content of an .npz file that holds the episode, whose period is `dt`."""
        content, arrays, wiring = io.BytesIO(), dict(vars(self)), self.policy.wiring
        arrays["time"] = dt * np.arange(len(self.received))
        arrays["observation_names"] = [label.name for label in wiring.observations]
        arrays["action_names"] = [label.name for label in wiring.action.labels]
        arrays |= {"policy": self.policy.digest.hex(), "ending": self.ending.name.lower()}
        np.savez(content, **arrays)
        return content.getvalue()


def decode_samples(
    frames: Sequence[Frame], spec: RigSpec, tag: int, steps: int | None, turns: Sequence[float] = ()
) -> tuple[F32Array, F32Array, Bools]:
    """Return an episode's observations and actions, and which of their rows were received.

    Without `steps`, the rows end at the last sample. A lost observation is interpolated, and a lost
    action is the one before it. `turns` has the size of a full turn for each observation that is an
    angle, and 0 for the others: an angle that wraps is interpolated the short way round.
    """
    kind = sample_type(spec)
    ours = [f for f in frames if f.kind == SAMPLE and len(f.payload) == kind.itemsize]
    samples = np.frombuffer(b"".join(frame.payload for frame in ours), kind)
    current = samples["tag"] == tag
    samples, numbers = samples[current], np.array([f.sequence for f in ours], np.int64)[current]
    # The numbers wrap around, and a bad line can bring a frame twice.
    half = SEQUENCES // 2
    numbers = ((np.diff(numbers, prepend=0) + half) % SEQUENCES - half).cumsum()
    numbers, first = np.unique(numbers, return_index=True)
    rows = np.arange(1 + (numbers.max(initial=0) if steps is None else steps))
    received = np.isin(rows, numbers)
    if not received.any():
        seen = np.full((len(rows), spec.observations), np.nan, np.float32)
        return seen, np.full((len(rows), len(spec.safe)), np.nan, np.float32), received
    held = samples[first[(numbers.searchsorted(rows, "right") - 1).clip(0)]]
    seen, lost = held["seen"].copy(), rows[~received]
    if len(lost):
        for column, known, turn in itertools.zip_longest(seen.T, samples["seen"][first].T, turns):
            column[lost] = _interpolate(lost, numbers, known, turn)
    return seen, held["action"].astype(np.float32), received


def _interpolate(lost: Ints, numbers: Ints, known: F32Array, turn: float | None) -> F64Array:
    if not turn or not np.ptp(known) <= turn:  # an angle that spans more than a turn does not wrap
        return np.interp(lost, numbers, known)
    unwrapped, before = np.unwrap(known, period=turn), (numbers.searchsorted(lost) - 1).clip(0)
    filled: F64Array = np.interp(lost, numbers, unwrapped) + (known - unwrapped)[before]
    return filled


def reward_function(task: Task) -> Callable[[F32Array, F32Array], F64Array]:
    """Return a function from an episode's observations and actions to the task's rewards."""
    if not task.reward:
        raise InputError(
            "A rig shows only observations, so its task needs a reward of its own: "
            "Task(..., reward=f) with f(observation, action, next_observation, p), and a step "
            "that returns (state, done)."
        )
    reward, weigh, p = task.reward, task.functions.weigher(), task.p
    example = WholeStep(task.functions).observe(first_state(task.functions), p)
    stage = task.action.stage()
    action_type = np.int64 if stage.discrete else np.float64
    weights, largest = change_costs(task.change_penalty, stage)

    def rewards(observations: F32Array, actions: F32Array) -> F64Array:
        seen = [unflatten(example, row) for row in observations.tolist()]
        taken = map(task.as_action, actions.astype(action_type).tolist())
        try:
            steps = zip(seen, taken, seen[1:], strict=False)
            earned = np.array([weigh(reward(*step, p), p) for step in steps], np.float64)
        except Exception as error:
            raise PlantError(f"reward raised on the rig:\n{user_traceback(error)}") from None
        if not np.isfinite(earned).all():
            step = int(np.isfinite(earned).argmin())
            raise PlantError(f"reward gave {earned[step]} for the rig's {seen[step + 1]}.")
        changes = np.abs(np.diff(actions[: len(earned)], axis=0, prepend=[stage.safe_action]))
        return earned - np.minimum(changes, largest) ** 2 @ weights  # type: ignore[no-any-return]

    return rewards
