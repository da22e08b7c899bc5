"""The serial link: one request at a time, sent again until its reply comes."""

import errno
import time
from typing import NamedTuple

import serial

from edgeevo.core.errors import InputError
from edgeevo.hil.frames import OVERHEAD, SEQUENCES, Decoder, Frame, Kind, Reason
from edgeevo.hil.ports import attached_ports

BAUD = 115_200
TIMEOUT = 5.0  # seconds; opening the port resets an Arduino, which is then deaf for up to 3

_RETRY_SECONDS = 0.2  # allowed for a reply, besides the time on the wire
_READ_SECONDS = 0.02
_BITS_PER_BYTE = 10  # with the start and stop bits


class Lines(NamedTuple):
    """Whether the port's two control lines are asserted."""

    dtr: bool
    rts: bool


ASSERTED = Lines(dtr=True, rts=True)
"""What most boards need: those with USB on the chip send nothing without DTR, and the usual
circuit of an ESP32 holds it in reset under RTS alone."""


class LinkError(InputError):
    """The port cannot be used, or the board does not answer as an agent does."""


class SilenceError(LinkError):
    """No reply came in time."""


class BoardResetError(LinkError):
    """The board has restarted since the handshake, so the episodes under way are lost."""


class Link:
    """An open port: a device such as /dev/ttyACM0 or COM3, or any URL that pyserial knows."""

    def __init__(
        self, port: str, baud: int = BAUD, timeout: float = TIMEOUT, lines: Lines = ASSERTED
    ) -> None:
        self.port = port
        self.retries = 0
        self._timeout = timeout
        self._sequence = 0
        self._decoder = Decoder()
        try:
            self._serial = serial.serial_for_url(
                port,
                baud,
                timeout=_READ_SECONDS,
                write_timeout=timeout,
                exclusive=True,
                do_not_open=True,
            )
            # Before opening, since on many boards these lines reach the reset and boot pins.
            self._serial.dtr, self._serial.rts = lines
            self._serial.open()
        except (OSError, ValueError) as error:
            raise LinkError(_why_not_open(port, error)) from None

    def close(self) -> None:
        self._serial.close()

    def request(self, kind: Kind, payload: bytes, reply_bytes: int) -> bytes:
        """The payload of the board's reply, which is expected to have `reply_bytes` or more."""
        # Never reused, even after a timeout: the board may have served the lost request.
        self._sequence = (self._sequence + 1) % SEQUENCES
        try:
            reply = self._exchange(Frame(kind, self._sequence, payload), reply_bytes + OVERHEAD)
        except OSError as error:
            raise LinkError(
                f"The link to {self.port} broke: {error}. Check the cable and the board's power."
            ) from None
        if reply.kind != Kind.REFUSAL:
            return reply.payload
        if reply.payload == bytes([Reason.NOT_GREETED]):
            raise BoardResetError(
                f"The board on {self.port} was reset in mid-run. Check its power, and run again."
            )
        reasons = {bytes([reason]): reason.name for reason in Reason}
        raise LinkError(
            f"The board on {self.port} refused a {kind.name} request "
            f"({reasons.get(reply.payload, reply.payload.hex())}). Check that no other program "
            "uses the port, and that the firmware was built by this version of edgeevo."
        )

    def _exchange(self, request: Frame, expected: int) -> Frame:
        encoded = request.encode()
        on_the_wire = (len(encoded) + expected) * _BITS_PER_BYTE / self._serial.baudrate
        give_up = time.monotonic() + on_the_wire + self._timeout
        while True:
            self._serial.write(encoded)
            if reply := self._await_reply(request, expected, on_the_wire + _RETRY_SECONDS):
                return reply
            if time.monotonic() > give_up:
                raise SilenceError(
                    f"No answer on {self.port} for {self._timeout:g} s at "
                    f"{self._serial.baudrate} baud. Check that this is the board's port, and that "
                    "the board runs edgeevo's firmware."
                )
            self.retries += 1

    def _await_reply(self, request: Frame, expected: int, seconds: float) -> Frame | None:
        """Skips noise, echoes of the request, and late replies to earlier ones."""
        deadline = time.monotonic() + seconds
        kinds = request.kind | Kind.REPLY, Kind.REFUSAL
        # pyserial waits for as many bytes as it is asked for, so ask for no more than must come.
        missing = expected
        while True:
            for frame in self._decoder.feed(self._serial.read(missing)):
                if frame.sequence == request.sequence and frame.kind in kinds:
                    return frame
            if time.monotonic() > deadline:
                return None
            missing = max(1, expected - 1 - len(self._decoder.pending))


def _why_not_open(port: str, error: Exception) -> str:
    match getattr(error, "errno", None):
        case errno.ENOENT:
            attached = ", ".join(each.device for each in attached_ports()) or "none"
            return (
                f"There is no port {port}. Plug the board in with a cable that carries data, or "
                f"choose an attached port ({attached})."
            )
        case errno.EBUSY | errno.EAGAIN:  # the second is another program's lock
            return f"The port {port} is busy. Close the serial monitor or program that holds it."
        case errno.EACCES | errno.EPERM:
            return (
                f"No permission to open {port}. Join the group that owns it (on Debian and "
                "Ubuntu: sudo usermod -aG dialout $USER), then log in again."
            )
    return f"Cannot open the port {port}: {error}. `edgeevo boards` lists the attached ports."
