"""What a virtual board and the process that started it say to each other, a line of JSON each.

Orders go to the board's standard input, and each gets one Report on its standard output. None of
this travels on the serial port, which carries only what a real board's would.
"""

import msgspec

from edgeevo.firmware_export.board import Board


class Boot(msgspec.Struct, tag=True):
    """The first order. Its report is the TCP port on the loopback interface."""

    board: Board
    image: bytes


class Reset(msgspec.Struct, tag=True):
    """Press the reset button."""


class Measure(msgspec.Struct, tag=True):
    """Play one episode on a CPU of its own. As the first order, it is also the only one."""

    cpu: str
    segments: list[tuple[int, bytes]]
    policy_reset: int  # the functions' addresses
    policy_step: int
    observations: list[bytes]  # little-endian float32


class Cost(msgspec.Struct, frozen=True):
    """Of one call of policy_step."""

    instructions: int
    stack_bytes: int
    cycles: int | None = None  # only simavr counts them


class Report(msgspec.Struct):
    port: int = 0
    costs: list[Cost] = []
    fault: str = ""  # why the board has stopped; such a report comes unasked
