"""The agent on a board, as the host sees it: observations in, actions out."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from edgeevo.core.arrays import Bools, Singles
from edgeevo.core.errors import InputError
from edgeevo.core.stages import Choice
from edgeevo.firmware_export.fixed import Controller
from edgeevo.hil.frames import FIRST_STEP, IDENTITY_BYTES, Identity, Kind
from edgeevo.hil.link import Link, LinkError


class WrongPolicyError(InputError):
    """The board holds another policy than the one that it is asked to play."""


class Answers(NamedTuple):
    """The board's part of `Decisions`."""

    action: np.ndarray  # int64 [batch] for a choice, else float32 [batch, actuator]
    fault: Bools  # [batch]


class Agent:
    """One session with the agent at the far end of `link`. Making one is the handshake."""

    def __init__(self, link: Link) -> None:
        self.link = link
        reply = link.request(Kind.HELLO, b"", IDENTITY_BYTES)
        try:
            self.identity = identity = Identity.decode(reply)
        except ValueError as error:
            raise LinkError(
                f"Cannot work with the board on {link.port}: {error}. Flash it with firmware "
                "built by this version of edgeevo."
            ) from None
        self._question, self._answer = np.dtype(identity.question), np.dtype(identity.answer)

    def require(self, policy: Controller) -> None:
        """Refuse a board that holds another policy."""
        identity, wiring = self.identity, policy.wiring
        if identity.policy_hash != policy.digest:
            raise WrongPolicyError(
                f"The board on {self.link.port} holds the policy {identity.policy_hash.hex()}, "
                f"not {policy.digest.hex()}. Flash it with this policy's firmware."
            )
        shape = len(wiring.observations), wiring.action.size, isinstance(wiring.action, Choice)
        named = identity.observations, identity.actions, identity.discrete
        if named != shape or identity.state not in (0, policy.state_size):
            raise LinkError(
                f"The agent on {self.link.port} names this policy, but not its observations and "
                "actions. Correct the agent's handshake."
            )

    def step(self, slots: ArrayLike, first: ArrayLike, observations: ArrayLike) -> Answers:
        """One step of the episode in each of `slots[batch]`, in as few frames as will hold them.

        Where `first` is true the episode begins, so the board resets that slot's state.
        """
        return self.step_with_state(slots, first, observations)[0]

    def step_with_state(
        self, slots: ArrayLike, first: ArrayLike, observations: ArrayLike
    ) -> tuple[Answers, Singles]:
        """As `step`, with each slot's new state. That is empty unless the agent shows it."""
        slots = np.asarray(slots)
        questions = np.empty(len(slots), self._question)
        questions["slot"] = slots | np.multiply(first, FIRST_STEP)
        questions["seen"] = observations
        size = self.identity.steps_per_frame
        replies = [self._ask(questions[at : at + size]) for at in range(0, len(slots), size)]
        answers = np.frombuffer(b"".join(replies), self._answer)
        action = answers["action"].astype(np.int64 if self.identity.discrete else np.float32)
        return Answers(action, answers["fault"] != 0), answers["state"]

    def _ask(self, questions: np.ndarray) -> bytes:
        expected = len(questions) * self._answer.itemsize
        payload, room = questions.tobytes(), self.identity.buffer_bytes
        while len(payload) > room:
            self.link.request(Kind.PART, payload[:room], 0)
            payload = payload[room:]
        reply = self.link.request(Kind.STEP, payload, expected)
        if len(reply) != expected:
            raise LinkError(
                f"The agent on {self.link.port} answered {len(questions)} steps with {len(reply)} "
                f"bytes, not {expected}. Correct the agent's reply."
            )
        return reply
