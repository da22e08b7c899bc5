"""Encodes and decodes the protocol's frames, as docs/protocol.md specifies them.

This module imports only the standard library and cobs, so that it can be copied to a Raspberry Pi
along with `runner.py`.
"""

import binascii
import enum
import struct
from typing import NamedTuple

from cobs import cobs

VERSION = 1
SEQUENCES = 1 << 16
BITS_PER_BYTE = 10  # on a UART, with the start and stop bits
FIRST_STEP = 0x80  # in a question's slot byte: reset the slot's state before this step
FIRST_PIECE, LAST_PIECE = 0x01, 0x02  # in an upload's first byte
NOTICES = range(0xF0, 0xFF)  # the kinds that an agent sends unasked

_HEADER = struct.Struct("<BH")
_CHECKSUM_BYTES = 4
_IDENTITY = struct.Struct("<BB8sHHHBI16sH")
_EXACT, _DISCRETE, _TIMED = 0x01, 0x02, 0x04
_MIN_BUFFER_BYTES = 16
_MAX_FRAME_BYTES = 1 << 17  # above any that a 16-bit buffer size allows

IDENTITY_BYTES = _IDENTITY.size
OVERHEAD = _HEADER.size + _CHECKSUM_BYTES + 3
"""The fewest bytes that a frame adds to its payload, with one of COBS and two delimiters."""


class Kind(enum.IntEnum):
    """The type of a frame, which is its first byte."""

    HELLO = 0x01
    STEP = 0x02
    PART = 0x03
    UPLOAD = 0x04
    TIMED_STEP = 0x05
    REPLY = 0x80  # added to the kind of the request
    REFUSAL = 0xFF


class Reason(enum.IntEnum):
    """The reason for a refusal, which is that frame's payload."""

    NOT_GREETED = 1
    OUT_OF_SEQUENCE = 2
    UNKNOWN_KIND = 3
    BAD_PAYLOAD = 4
    NO_POLICY = 5
    TOO_BIG = 6
    BAD_POLICY = 7
    UNKNOWN_FEATURE = 8


class Frame(NamedTuple):
    """A request, reply or notice."""

    kind: int
    sequence: int
    payload: bytes = b""

    def encode(self) -> bytes:
        """Return the bytes on the wire. The leading zero ends any noise that came before."""
        body = _HEADER.pack(self.kind, self.sequence) + self.payload
        return b"\0%b\0" % cobs.encode(body + _checksum(body))


class Decoder:
    """Finds the intact frames in a stream of bytes, however the stream is split up."""

    def __init__(self) -> None:
        self._pending = b""  # what has come since the last delimiter
        self._opened = False  # that delimiter ended no frame, so it may be the next one's first

    @property
    def begun(self) -> int:
        """An upper bound on the bytes of the next frame that have already arrived."""
        return self._opened + len(self._pending)

    def feed(self, received: bytes) -> list[Frame]:
        """Take more bytes, and return the intact frames that they complete."""
        *pieces, rest = (self._pending + received).split(b"\0")
        self._pending = rest[-_MAX_FRAME_BYTES:]
        frames = [_decode(piece) if piece else None for piece in pieces]
        if frames:
            self._opened = frames[-1] is None
        return [frame for frame in frames if frame]


def _checksum(body: bytes) -> bytes:
    return binascii.crc32(body).to_bytes(_CHECKSUM_BYTES, "little")


def _decode(piece: bytes) -> Frame | None:
    try:
        decoded = cobs.decode(piece)
    except cobs.DecodeError:
        return None
    body, checksum = decoded[:-_CHECKSUM_BYTES], decoded[-_CHECKSUM_BYTES:]
    if len(body) < _HEADER.size or checksum != _checksum(body):
        return None
    kind, sequence = _HEADER.unpack_from(body)
    return Frame(kind, sequence, body[_HEADER.size :])


class Identity(NamedTuple):
    """The description of itself that an agent sends in the handshake."""

    policy_hash: bytes
    observations: int  # 0 while it has no policy
    actions: int  # numbers in one action
    discrete: bool  # they are int32, or else float32
    exact: bool  # they match the host bit for bit, or else within a tolerance
    buffer_bytes: int  # the largest payload of a request
    slots: int  # episodes under way at once
    upload_bytes: int  # room for a policy sent over the link
    board: str
    state: int = 0  # float32 of the policy's state that follow each action
    timed: bool = False  # it supports TIMED_STEP

    @classmethod
    def decode(cls, payload: bytes) -> "Identity":
        """Read the reply to HELLO, ignoring any fields after the known ones. Raises ValueError."""
        if payload and payload[0] != VERSION:
            raise ValueError(f"it speaks protocol version {payload[0]}, and the host {VERSION}")
        if len(payload) < IDENTITY_BYTES:
            raise ValueError(f"its handshake has {len(payload)} bytes, not {IDENTITY_BYTES}")
        _, flags, policy_hash, observations, actions, *limits, board, state = _IDENTITY.unpack_from(
            payload
        )
        buffer_bytes, slots, upload_bytes = limits
        if not 1 <= slots <= FIRST_STEP or buffer_bytes < _MIN_BUFFER_BYTES:
            raise ValueError(f"{slots} slots and a buffer of {buffer_bytes} bytes cannot serve it")
        return cls(
            policy_hash,
            observations,
            actions,
            bool(flags & _DISCRETE),
            bool(flags & _EXACT),
            buffer_bytes,
            slots,
            upload_bytes,
            board.rstrip(b"\0").decode(errors="replace"),
            state,
            bool(flags & _TIMED),
        )

    def encode(self) -> bytes:
        """Return the payload of the reply to HELLO."""
        flags = _EXACT * self.exact | _DISCRETE * self.discrete | _TIMED * self.timed
        shape = self.observations, self.actions
        limits = self.buffer_bytes, self.slots, self.upload_bytes
        name = self.board.encode()
        return _IDENTITY.pack(VERSION, flags, self.policy_hash, *shape, *limits, name, self.state)

    @property
    def question(self) -> list[tuple[str, str, tuple[int, ...]]]:
        """The numpy record fields of one question in a STEP request."""
        return [("slot", "u1", ()), ("seen", "<f4", (self.observations,))]

    @property
    def answer(self) -> list[tuple[str, str, tuple[int, ...]]]:
        """The numpy record fields of one answer in the reply to a STEP."""
        shape = () if self.discrete and self.actions == 1 else (self.actions,)
        action = "action", "<i4" if self.discrete else "<f4", shape
        return [("fault", "u1", ()), action, ("state", "<f4", (self.state,))]

    @property
    def steps_per_frame(self) -> int:
        """The number of steps that fit one request and its reply, which is at least 1."""
        numbers = max(self.observations, self.actions + self.state)
        return max(1, self.buffer_bytes // (1 + 4 * numbers))
