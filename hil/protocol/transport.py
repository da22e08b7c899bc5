"""Sends requests over a serial port, one at a time, with retries and timeouts.

A request that gets no reply within the *retry wait* is sent again with the same sequence number,
so the agent repeats its last reply and never steps twice. The retry wait adapts to the board's
round-trip time. After `timeout` seconds in all, the request fails.
"""

import contextlib
import errno
import threading
import time
from collections import deque
from typing import NamedTuple

import serial

from edgeevo.core.errors import InputError
from edgeevo.hil.protocol.frames import (
    BITS_PER_BYTE,
    NOTICES,
    OVERHEAD,
    SEQUENCES,
    Decoder,
    Frame,
    Kind,
    Reason,
)
from edgeevo.hil.protocol.serial_ports import Port, attached_ports, describe, find_again

BAUD = 115_200
TIMEOUT = 5.0  # seconds; opening the port resets an Arduino, which takes up to 3 s to boot
REFLASH = "Flash it again with this version of edgeevo."

# Seconds to wait for a reply before a retry, on top of the time on the wire.
_FIRST_RETRY_WAIT, _MIN_RETRY_WAIT, _MAX_RETRY_WAIT = 0.2, 0.03, 1.0
_POLL_SECONDS = 0.05  # between checks for an unplugged port
_LISTEN_BYTES = 4096
_MAX_NOTICES = 1 << 16  # kept for a caller that does not listen
_READ_SECONDS = 0.002  # the timeout of one read from the port


class ControlLines(NamedTuple):
    """The states of the port's two control lines, where true is asserted."""

    dtr: bool
    rts: bool


ASSERTED = ControlLines(dtr=True, rts=True)
"""Most boards need both lines asserted. Those with USB on the chip send nothing without DTR, and
the usual circuit of an ESP32 holds it in reset under RTS alone."""


class LinkError(InputError):
    """The port cannot be used, or the board does not answer as an agent does."""


class LinkTimeoutError(LinkError):
    """No reply came before the timeout, despite retries."""


class BoardResetError(LinkError):
    """The board has lost the session since the handshake, and with it the episodes under way."""


class UnpluggedError(LinkError):
    """The port has disappeared, as when the cable is unplugged."""


class RefusedError(LinkError):
    """The agent refused a request. It then expects a new handshake."""

    def __init__(self, message: str, reason: int = 0) -> None:
        super().__init__(message)
        self.reason = reason


class Link:
    """An open serial port: a device such as /dev/ttyACM0 or COM3, or any URL of pyserial's."""

    def __init__(
        self, port: str, baud: int = BAUD, timeout: float = TIMEOUT, lines: ControlLines = ASSERTED
    ) -> None:
        self.retries = 0  # requests sent again, not counting handshakes
        self.handshakes = 0  # HELLOs sent; a booting board misses the first few
        self._baud, self.timeout, self._lines = baud, timeout, lines
        self._sequence = 0
        self._slowest, self._retry_wait = 0.0, _FIRST_RETRY_WAIT
        self._notices: deque[Frame] = deque(maxlen=_MAX_NOTICES)
        self._open(port)
        self._device = Port(port) if "://" in port else describe(port)

    def close(self) -> None:
        """Close the port."""
        if self.port.startswith("socket://127.0.0.1:"):
            # pyserial sleeps for 0.3 s after closing a socket, which a virtual board does not need.
            threading.Thread(target=self._serial.close, daemon=True).start()
        else:
            self._serial.close()

    def reopen(self) -> None:
        """Wait for an unplugged port to return, perhaps under another name, and open it."""
        self.close()
        deadline = time.monotonic() + self.timeout
        while time.monotonic() < deadline:
            if name := find_again(self._device):
                with contextlib.suppress(LinkError):  # a new port denies access for a moment
                    return self._open(name)
            time.sleep(_POLL_SECONDS)
        raise LinkTimeoutError(
            f"The port {self.port} went away, and did not come back in {self.timeout:g} s. Check "
            "the cable and the board's power."
        )

    def request(self, kind: int, payload: bytes, reply_bytes: int) -> bytes:
        """Send a request, and return its reply's payload of `reply_bytes` or more."""
        # Never reused, even after a timeout: the board may have served the lost request.
        self._sequence = (self._sequence + 1) % SEQUENCES
        try:
            reply = self._send_with_retries(
                Frame(kind, self._sequence, payload), reply_bytes + OVERHEAD
            )
        except OSError as error:
            raise self._unplugged(error) from None
        if reply.kind != Kind.REFUSAL:
            return reply.payload
        reason = int.from_bytes(reply.payload[:1])
        if reason == Reason.NOT_GREETED:
            raise BoardResetError(f"The board on {self.port} was reset. Check its power.")
        if reason == Reason.OUT_OF_SEQUENCE:
            raise BoardResetError(
                f"The board on {self.port} is out of sequence with the host. Check that no other "
                "program uses the port."
            )
        raise RefusedError(
            f"The board on {self.port} refused the request {_name(Kind, kind)} as "
            f"{_name(Reason, reason)}. {REFLASH}",
            reason,
        )

    def listen(self) -> list[Frame]:
        """Return the notices that the agent has sent since the last call.

        That includes those which came during requests. If there are none, it reads the port
        briefly.
        """
        if not self._notices:
            try:
                self._receive(_LISTEN_BYTES)
            except OSError as error:
                raise self._unplugged(error) from None
        return [self._notices.popleft() for _ in range(len(self._notices))]

    def _open(self, port: str) -> None:
        try:
            opened = serial.serial_for_url(
                port,
                self._baud,
                timeout=_READ_SECONDS,
                write_timeout=self.timeout,
                exclusive=True,
                do_not_open=True,
            )
            # Before opening, since on many boards these lines reach the reset and boot pins.
            opened.dtr, opened.rts = self._lines
            opened.open()
        except (OSError, ValueError) as error:
            raise LinkError(_open_error_message(port, error)) from None
        self.port, self._serial, self._decoder = port, opened, Decoder()

    def _unplugged(self, error: OSError) -> UnpluggedError:
        return UnpluggedError(
            f"The link to {self.port} broke: {error}. Check the cable and the board's power."
        )

    def _send_with_retries(self, request: Frame, expected: int) -> Frame:
        """Send the request until its reply comes, or until `timeout` has passed.

        An early retry could overflow a busy board's buffer. So the retry wait doubles with each
        retry, and shrinks only after round trips that needed none (Karn's rule).
        """
        encoded, is_handshake = request.encode(), request.kind == Kind.HELLO
        on_the_wire = (len(encoded) + expected) * BITS_PER_BYTE / self._baud
        began, retries = time.monotonic(), self.retries
        while True:
            self._serial.write(encoded)
            self.handshakes += is_handshake
            wait = max(self._retry_wait, _FIRST_RETRY_WAIT if is_handshake else 0)
            if reply := self._await_reply(request, expected, on_the_wire + wait):
                break
            if time.monotonic() > began + on_the_wire + self.timeout:
                raise LinkTimeoutError(
                    f"No answer on {self.port} for {self.timeout:g} s at {self._baud} baud. Check "
                    "that this is the board's port, and that the board runs edgeevo's firmware."
                )
            if not is_handshake:  # a handshake waits for a boot, so it needs no back-off
                self.retries += 1
                self._retry_wait = min(2 * wait, _MAX_RETRY_WAIT)
        if retries == self.retries and not is_handshake:
            self._slowest = max(time.monotonic() - began, 0.9 * self._slowest)
            self._retry_wait = min(max(3 * self._slowest, _MIN_RETRY_WAIT), _MAX_RETRY_WAIT)
        return reply

    def _await_reply(self, request: Frame, expected: int, seconds: float) -> Frame | None:
        """Wait for the reply, skipping noise, echoes, and late replies to earlier requests."""
        deadline = time.monotonic() + seconds
        kinds = request.kind | Kind.REPLY, Kind.REFUSAL
        while True:
            for frame in self._receive(expected):
                if frame.sequence == request.sequence and frame.kind in kinds:
                    return frame
            if time.monotonic() > deadline:
                return None

    def _receive(self, expected: int) -> list[Frame]:
        # pyserial waits for as many bytes as it is asked for, so ask for no more than must come.
        missing = max(1, expected - self._decoder.begun)
        frames = self._decoder.feed(self._serial.read(missing))
        self._notices.extend(frame for frame in frames if frame.kind in NOTICES)
        return frames


def _name(names: type[Kind | Reason], number: int) -> str:
    return next((each.name for each in names if each == number), f"{number:#04x}")


def _open_error_message(port: str, error: Exception) -> str:
    number = getattr(error, "errno", None)
    # On Windows pyserial gives the cause only as text. A port that is held there denies access.
    if "FileNotFoundError(" in str(error):
        number = errno.ENOENT
    elif "PermissionError(" in str(error):
        number = errno.EBUSY
    match number:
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
