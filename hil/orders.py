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


class Count(msgspec.Struct, tag=True):
    """Play one episode on a second CPU. Its report is the instructions of each step."""

    policy_reset: int  # the functions' addresses
    policy_step: int
    observations: list[bytes]  # little-endian float32


class Report(msgspec.Struct):
    numbers: list[int] = []
    fault: str = ""  # why the board has stopped; such a report comes unasked
