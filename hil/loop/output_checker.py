"""Comparing a board's outputs with the host's.

They must match bit for bit. An agent that does not promise that, such as one on ONNX Runtime, is
held to the same tolerance as an ONNX export, plus what rounding in the signal path may cause.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from edgeevo.core.arrays import Bools, F32Array, Ints
from edgeevo.core.policy import Decisions, Policy
from edgeevo.firmware_export.check_vectors import CheckVector
from edgeevo.firmware_export.int16.policy import Controller
from edgeevo.firmware_export.onnx.verify import agreement, rounding_tolerance
from edgeevo.firmware_export.path_rounding import allow_for_path

_BATCHES_PER_CHECK = 256
_SAMPLE_STEPS = 64


@dataclass
class BoardTally:
    """Counts over all the episodes that a board has played.

    Attributes:
        steps: The steps that it answered, including those of episodes that were played again.
        mismatches: The steps whose action or fault flag was not the host's.
        first_mismatch: A description of the first of them.
        uploads: The policies that were uploaded.
        resets: The times that it was reset or unplugged.
        replayed: The episodes that were broken off, and so played again.
        seconds: The time in the loop: plant, link, board and comparison.
        sample: Some of the first observations.
    """

    steps: int = 0
    mismatches: int = 0
    first_mismatch: str = ""
    uploads: int = 0
    resets: int = 0
    replayed: int = 0
    seconds: float = 0.0
    sample: list[F32Array] = field(default_factory=list)


class StepBatch(NamedTuple):
    """One step of every active episode, with the board's outputs."""

    slots: Ints  # [episode]
    first: Bools  # [episode]: whether this is its first step
    observations: F32Array  # [episode, observation]
    action: np.ndarray
    fault: Bools
    next_state: F32Array  # [episode, state]; empty unless the agent reports it


class OutputChecker:
    """A checker that runs the policy on the host, with a state for each of the board's slots."""

    def __init__(
        self, policy: Controller, slots: int, tally: BoardTally, exact: bool = True
    ) -> None:
        self._exact = exact
        self._policy = policy
        self._states = np.tile(policy.new_state(), (slots, 1))
        self._tally = tally
        self._batches: list[StepBatch] = []

    def add(self, batch: StepBatch) -> None:
        """Keep a batch for comparison. The arrays must not change afterwards."""
        self._batches.append(batch)

    def check_if_due(self) -> None:
        """Check the batches that wait, if there are enough to make that cheap."""
        if len(self._batches) >= _BATCHES_PER_CHECK:
            self.check()

    def check(self) -> None:
        """Check the batches that wait, and add the result to the tally."""
        batches, self._batches = self._batches, []
        if not batches:
            return
        board = StepBatch(*map(np.concatenate, zip(*batches, strict=True)))
        vector = self._host_outputs(batches if self._policy.state_size else [board])
        action, fault = vector.expected.action, vector.expected.fault
        if self._exact or not isinstance(self._policy, Policy):  # integers do not round
            wrong = (_bytes(action) != _bytes(board.action)).any(axis=1)
        else:
            wrong = ~_within_tolerance(self._policy, vector, board.action, board.next_state)
        wrong |= fault != board.fault
        tally = self._tally
        if wrong.any() and not tally.mismatches:
            row = wrong.argmax()
            tally.first_mismatch = (
                f"For the observations {board.observations[row].tolist()} the board gave "
                f"{_describe(board.action[row], board.fault[row])}, and the host "
                f"{_describe(action[row], fault[row])}."
            )
            if board.next_state.size:
                tally.first_mismatch += (
                    f" Their states are {board.next_state[row].tolist()} and "
                    f"{vector.expected.next_state[row].tolist()}."
                )
        tally.steps += len(wrong)
        tally.mismatches += int(wrong.sum())
        if not tally.sample:
            tally.sample = list(board.observations[:: -(-len(wrong) // _SAMPLE_STEPS)])

    def _host_outputs(self, batches: list[StepBatch]) -> CheckVector:
        """Return the host's outputs. Only a policy with memory needs its batches one at a time.

        Memory can amplify rounding without bound, so where the agent reports its state, the host
        takes each step from that one.
        """
        before, decided = [], []
        for slots, first, observations, _, _, reported in batches:
            self._states[slots[first]] = 0
            before.append(self._states[slots])
            decided.append(self._policy.step(observations, before[-1]))
            self._states[slots] = reported if reported.size else decided[-1].next_state
        joined = np.concatenate([each.observations for each in batches])
        expected = Decisions(*map(np.concatenate, zip(*decided, strict=True)))
        return CheckVector(joined, np.concatenate(before), expected)


def _within_tolerance(
    policy: Policy, vector: CheckVector, action: np.ndarray, state: F32Array
) -> Bools:
    """Return for each step whether rounding explains the action, and the state if there is one."""
    found = vector.expected._replace(action=action, next_state=state)
    found, tolerance = allow_for_path(policy, vector, found, rounding_tolerance(policy, vector))
    fields = agreement(policy, vector, found, tolerance)
    agrees: Bools = np.all(np.column_stack(list(fields.values())), axis=1)
    return agrees


def _bytes(actions: np.ndarray) -> np.ndarray:
    """Return the actions as `[step, byte]`. Compared as numbers, -0.0 would pass for 0.0."""
    return actions.reshape(len(actions), -1).view(np.uint8)


def _describe(action: np.ndarray, fault: bool) -> str:
    return f"{action.tolist()}{' with a fault' if fault else ''}"
