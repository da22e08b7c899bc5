"""Runs an exported ONNX policy on a small computer, and answers `edgeevo hil` with it.

    python3 runner.py /dev/serial0

It needs numpy, onnxruntime, pyserial and cobs, and has frames.py and the model beside it. For a
loop of your own:

    controller = Controller("policy.onnx")
    action = controller.act(read_sensors())
"""

import argparse
import json
import os
from pathlib import Path

import numpy as np
import serial
from numpy.typing import ArrayLike

from edgeevo.hil.protocol.frames import (
    FIRST_STEP,
    SEQUENCES,
    Decoder,
    Frame,
    Identity,
    Kind,
    Reason,
)

MODEL = "policy.onnx"
_BUFFER_BYTES = 2048  # half of what a Linux terminal holds unread
_SLOTS = 64


class Controller:
    """Runs the policy in an ONNX file that edgeevo exported."""

    def __init__(self, model: str | Path) -> None:
        # Unless told otherwise before it is imported, onnxruntime sends telemetry.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # a pool costs more than so small a network does
        self.session = onnxruntime.InferenceSession(str(model), options, ["CPUExecutionProvider"])
        widths = {each.name: each.shape[1] for each in self.session.get_inputs()}
        self.observations, self.state_size = widths["observation"], widths.get("state", 0)
        self.reset()

    def reset(self) -> None:
        """Reset the state, as at the start of an episode."""
        self._state = np.zeros((1, self.state_size), np.float32)

    def act(self, observation: ArrayLike) -> np.ndarray:
        """Return the action for raw observations, or the safe action if one is a fault."""
        action, self._state = self.step(np.array([observation], np.float32), self._state)
        return np.asarray(action[0])

    def step(self, seen: np.ndarray, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the actions and next states of a batch."""
        if not self.state_size:
            return self.session.run(["action"], {"observation": seen})[0], state
        feed = {"observation": seen, "state": state}
        action, state = self.session.run(["action", "next_state"], feed)
        return action, state


class Agent:
    """The board's side of the protocol, which answers requests with a Controller."""

    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        session, state = controller.session, controller.state_size
        (action,) = (each for each in session.get_outputs() if each.name == "action")
        metadata = session.get_modelmeta().custom_metadata_map
        self._fault_bounds = np.array(metadata.get("fault_bounds", "inf").split(), np.float32)
        limits = json.loads(metadata.get("sensor_limits", "[[-Infinity, Infinity]]"))
        self._low, self._high = np.array(limits, np.float32).T
        self._identity = Identity(
            policy_hash=bytes.fromhex(metadata["policy_hash"]),
            observations=controller.observations,
            actions=1 if len(action.shape) == 1 else action.shape[1],
            discrete=action.type == "tensor(int64)",
            exact=False,
            buffer_bytes=_BUFFER_BYTES,
            slots=_SLOTS,
            upload_bytes=0,
            board="onnx",
            state=state,
        )
        self._question = np.dtype(self._identity.question)
        self._states = np.zeros((_SLOTS, state), np.float32)
        self._partial = b""  # the start of a question that comes in parts
        self._last: Frame | None = None

    def reply_to(self, request: Frame) -> Frame | None:
        """Return the reply to a request, or None. A retry gets the last reply again."""
        if not 0 < request.kind < Kind.REPLY:  # no request, but perhaps an echo
            return None
        if request.kind != Kind.HELLO and self._last and request.sequence == self._last.sequence:
            return self._last
        outcome = self._serve(request)
        if isinstance(outcome, Reason):
            return Frame(Kind.REFUSAL, request.sequence, bytes([outcome]))
        self._last = Frame(request.kind | Kind.REPLY, request.sequence, outcome)
        return self._last

    def _serve(self, request: Frame) -> bytes | Reason:
        if request.kind == Kind.HELLO:
            self._partial = b""
            return self._identity.encode()
        if not self._last:
            return Reason.NOT_GREETED
        if request.sequence != (self._last.sequence + 1) % SEQUENCES:
            return Reason.OUT_OF_SEQUENCE
        payload = self._partial + request.payload
        if request.kind == Kind.STEP:
            return self._step(payload)
        if request.kind != Kind.PART:
            return Reason.UNKNOWN_KIND
        if len(payload) >= self._question.itemsize:
            return Reason.BAD_PAYLOAD
        self._partial = payload
        return b""

    def _step(self, payload: bytes) -> bytes | Reason:
        count, rest = divmod(len(payload), self._question.itemsize)
        if rest or count > self._identity.steps_per_frame:
            return Reason.BAD_PAYLOAD
        questions = np.frombuffer(payload, self._question)
        slots = questions["slot"] % FIRST_STEP
        if (slots >= _SLOTS).any():
            return Reason.BAD_PAYLOAD
        self._partial = b""
        answers = np.empty(count, self._identity.answer)
        seen = questions["seen"]
        accepted = (np.abs(seen) < self._fault_bounds) & (seen >= self._low) & (seen <= self._high)
        answers["fault"] = ~accepted.all(axis=1)
        # One batch, unless a slot comes twice and so needs its own last state.
        whole = count and len(set(slots)) == count
        for rows in [slice(None)] if whole else [slice(row, row + 1) for row in range(count)]:
            batch, seen = slots[rows], questions["seen"][rows].copy()
            self._states[batch[questions["slot"][rows] >= FIRST_STEP]] = 0
            action, self._states[batch] = self._controller.step(seen, self._states[batch])
            answers["action"][rows], answers["state"][rows] = action, self._states[batch]
        return answers.tobytes()


def main() -> None:
    """Serve the host on the serial port that the command line names."""
    parser = argparse.ArgumentParser(description="Answer `edgeevo hil` with an ONNX policy.")
    parser.add_argument("port", help="such as /dev/serial0")
    parser.add_argument("--baud", type=int, default=115_200)
    parser.add_argument("--model", type=Path, default=Path(__file__).with_name(MODEL))
    options = parser.parse_args()
    if not options.model.is_file():
        parser.error(f"there is no model {options.model}")
    agent, decoder = Agent(Controller(options.model)), Decoder()
    try:
        with serial.serial_for_url(options.port, options.baud, exclusive=True) as port:
            while True:
                for request in decoder.feed(port.read(port.in_waiting or 1)):
                    if reply := agent.reply_to(request):
                        port.write(reply.encode())
    except OSError as error:
        parser.exit(2, f"The port {options.port} cannot be used: {error}\n")
    except KeyboardInterrupt:
        parser.exit(130)


if __name__ == "__main__":
    main()
