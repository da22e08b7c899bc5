"""The host's client for the agent on a board: the handshake, policy uploads and steps."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from edgeevo.core.arrays import Bools, F32Array
from edgeevo.core.errors import InputError
from edgeevo.firmware_export.int16.policy import Controller
from edgeevo.firmware_export.upload_format import NotUploadableError, upload_image
from edgeevo.hil.protocol.frames import (
    FIRST_PIECE,
    FIRST_STEP,
    IDENTITY_BYTES,
    LAST_PIECE,
    Identity,
    Kind,
    Reason,
)
from edgeevo.hil.protocol.transport import REFLASH, BoardResetError, Link, LinkError, RefusedError

_TIME_BYTES = 4
_UPLOAD_REFUSALS: dict[int, str] = {
    Reason.TOO_BIG: "has no room for this policy. Use a smaller one, or build it in.",
    Reason.BAD_POLICY: f"finds this policy malformed. {REFLASH}",
    Reason.UNKNOWN_FEATURE: (
        "has older agent firmware, which cannot run a feature of this policy: a signal-path stage, "
        f"an activation or its kind of action. {REFLASH}"
    ),
}


class WrongPolicyError(InputError):
    """The board holds another policy than the one that it is asked to play."""


class StepReply(NamedTuple):
    """The actions and fault flags that the board returned for a batch of steps."""

    action: np.ndarray  # as Policy.step gives it
    fault: Bools  # [batch]


class AgentClient:
    """A session with the agent at the other end of `link`. Creating one does the handshake."""

    def __init__(self, link: Link) -> None:
        self.link = link
        self.compute_seconds = 0.0
        """The board's own timing of the last `step_with_state`, if that was `timed`."""
        self.handshake()

    def handshake(self) -> None:
        """Begin a new session, as is needed after a reset or a refusal."""
        self._read_identity(self.link.request(Kind.HELLO, b"", IDENTITY_BYTES))

    def hold(self, policy: Controller) -> bool:
        """Upload `policy` unless the board already runs it, and return whether it was sent."""
        missing = self.identity.policy_hash != policy.digest
        if missing and self.identity.upload_bytes:
            self.upload(policy)
        self.require(policy)
        return missing

    def upload(self, policy: Controller) -> None:
        """Upload `policy` to the board's RAM, where it replaces any other until a reset."""
        image, capacity = upload_image(policy), self.identity.upload_bytes
        if image.needs > capacity:
            raise NotUploadableError(
                f"This policy of {policy.network.links:,} links needs {image.needs:,} bytes of "
                f"RAM, and the board on {self.link.port} takes uploads of {capacity:,}. Use a "
                "smaller network, or build it in with `edgeevo flash POLICY`."
            )
        self.send_image(image.content)

    def send_image(self, content: bytes) -> None:
        """Send an upload image, in pieces that fit the agent's buffer."""
        room = self.identity.buffer_bytes - 1
        try:
            for at in range(0, len(content), room):
                last = at + room >= len(content)
                flags = (FIRST_PIECE if at == 0 else 0) | (LAST_PIECE if last else 0)
                piece = bytes([flags]) + content[at : at + room]
                reply = self.link.request(Kind.UPLOAD, piece, IDENTITY_BYTES if last else 0)
        except RefusedError as error:
            self.handshake()
            if problem := _UPLOAD_REFUSALS.get(error.reason):
                raise NotUploadableError(f"The board on {self.link.port} {problem}") from None
            raise
        self._read_identity(reply)

    def _read_identity(self, reply: bytes) -> None:
        try:
            self.identity = identity = Identity.decode(reply)
        except ValueError as error:
            problem = f"Cannot work with the board on {self.link.port}: {error}."
            raise LinkError(f"{problem} {REFLASH}") from None
        self._question, self._answer = np.dtype(identity.question), np.dtype(identity.answer)

    def require(self, policy: Controller) -> None:
        """Refuse a board that holds another policy."""
        identity, wiring = self.identity, policy.wiring
        if identity.policy_hash != policy.digest:
            raise WrongPolicyError(
                f"The board on {self.link.port} holds the policy {identity.policy_hash.hex()}, "
                f"not {policy.digest.hex()}, and takes no uploads. Flash it with this policy, or "
                "with none so that it does."
            )
        shape = len(wiring.observations), wiring.action.size, wiring.action.discrete
        named = identity.observations, identity.actions, identity.discrete
        if named != shape or identity.state not in (0, policy.state_size):
            raise LinkError(
                f"The agent on {self.link.port} names this policy, but not its observations and "
                "actions. Correct the agent's handshake."
            )

    def step(self, slots: ArrayLike, first: ArrayLike, observations: ArrayLike) -> StepReply:
        """Step the episode in each of `slots[batch]`, in as few frames as possible.

        Where `first` is true the episode begins, so the board resets that slot's state.
        """
        return self.step_with_state(slots, first, observations)[0]

    def step_with_state(
        self, slots: ArrayLike, first: ArrayLike, observations: ArrayLike, timed: bool = False
    ) -> tuple[StepReply, F32Array]:
        """Do `step`, and also return each slot's new state, if the agent reports it."""
        slots = np.asarray(slots)
        questions = np.empty(len(slots), self._question)
        questions["slot"] = slots | np.multiply(first, FIRST_STEP)
        questions["seen"] = observations
        size = self.identity.steps_per_frame
        timed, self.compute_seconds = timed and self.identity.timed, 0.0
        batches = (questions[at : at + size] for at in range(0, len(slots), size))
        replies = b"".join([self._request_steps(batch, timed) for batch in batches])
        answers = np.frombuffer(replies, self._answer)
        action = answers["action"].astype(np.int64 if self.identity.discrete else np.float32)
        return StepReply(action, answers["fault"] != 0), answers["state"]

    def _request_steps(self, questions: np.ndarray, timed: bool) -> bytes:
        answers = len(questions) * self._answer.itemsize
        kind, expected = (Kind.TIMED_STEP, answers + _TIME_BYTES) if timed else (Kind.STEP, answers)
        payload, room = questions.tobytes(), self.identity.buffer_bytes
        try:
            while len(payload) > room:
                self.link.request(Kind.PART, payload[:room], 0)
                payload = payload[room:]
            reply = self.link.request(kind, payload, expected)
        except RefusedError as error:
            if error.reason == Reason.NO_POLICY:  # then a repeated handshake has hidden the reset
                raise BoardResetError(
                    f"The board on {self.link.port} has no policy. Upload one, as after any reset."
                ) from None
            raise
        if len(reply) != expected:
            raise LinkError(
                f"The agent on {self.link.port} answered {len(questions)} steps with {len(reply)} "
                f"bytes, not {expected}. Correct the agent's reply."
            )
        self.compute_seconds += 1e-6 * int.from_bytes(reply[answers:], "little")
        return reply[:answers]
