"""Comparing what a board answered with what the host computes, bit for bit."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from edgeevo.core.arrays import Bools, Ints, Singles
from edgeevo.core.policy import Policy
from edgeevo.hil.agent import Answers

_BATCH_ROUNDS = 256
_SAMPLE_STEPS = 64


@dataclass
class Tally:
    """All the episodes that a board has played."""

    steps: int = 0
    mismatches: int = 0  # steps whose action or fault flag was not the host's
    first_mismatch: str = ""  # in words
    seconds: float = 0.0  # in the loop: plant, link, board and comparison
    sample: list[Singles] = field(default_factory=list)  # observations from the first rounds


class Round(NamedTuple):
    """One step of every episode under way."""

    slots: Ints  # [episode]
    first: Bools  # [episode]
    observations: Singles  # [episode, observation]
    action: np.ndarray
    fault: Bools


class Referee:
    """Follows the board's slots with states of its own, some rounds behind the loop."""

    def __init__(self, policy: Policy, slots: int, tally: Tally) -> None:
        self._policy = policy
        self._states = np.zeros((slots, policy.state_size), np.float32)
        self._tally = tally
        self._rounds: list[Round] = []

    def note(self, slots: Ints, first: Bools, observations: Singles, answers: Answers) -> None:
        """Keep a round for comparison. The arrays must not change afterwards."""
        self._rounds.append(Round(slots, first, observations, *answers))
        if len(self._rounds) == _BATCH_ROUNDS:
            self.catch_up()

    def catch_up(self) -> None:
        """Compare the rounds that are kept, and add them to the tally."""
        rounds, self._rounds = self._rounds, []
        if not rounds:
            return
        every = Round(*map(np.concatenate, zip(*rounds, strict=True)))
        action, fault = self._decide(rounds if self._policy.state_size else [every])
        wrong = (_bytes(action) != _bytes(every.action)).any(axis=1) | (fault != every.fault)
        tally = self._tally
        if wrong.any() and not tally.mismatches:
            row = wrong.argmax()
            tally.first_mismatch = (
                f"For the observations {every.observations[row].tolist()} the board gave "
                f"{_describe(every.action[row], every.fault[row])}, and the host "
                f"{_describe(action[row], fault[row])}."
            )
        tally.steps += len(wrong)
        tally.mismatches += int(wrong.sum())
        if not tally.sample:
            tally.sample = list(every.observations[:: -(-len(wrong) // _SAMPLE_STEPS)])

    def _decide(self, rounds: list[Round]) -> Answers:
        """The host's answers. Only a policy with memory needs its rounds one at a time."""
        actions, faults = [], []
        for slots, first, observations, _, _ in rounds:
            self._states[slots[first]] = 0
            decisions = self._policy.step(observations, self._states[slots])
            self._states[slots] = decisions.next_state
            actions.append(decisions.action)
            faults.append(decisions.fault)
        return Answers(np.concatenate(actions), np.concatenate(faults))


def _bytes(actions: np.ndarray) -> np.ndarray:
    """[step, byte]: as numbers, -0.0 would pass for 0.0."""
    return actions.reshape(len(actions), -1).view(np.uint8)


def _describe(action: np.ndarray, fault: bool) -> str:
    return f"{action.tolist()}{' with a fault' if fault else ''}"
