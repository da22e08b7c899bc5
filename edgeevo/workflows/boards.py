"""Boards as the Evaluator of a search."""

import contextlib
from collections.abc import Iterator, Sequence

from edgeevo.core.errors import InputError
from edgeevo.firmware_export.board import load_board
from edgeevo.hil.device import connect, connect_to
from edgeevo.hil.fleet import Fleet
from edgeevo.hil.virtual import virtual_board

DEFAULT_BOARD = "stm32f4"


@contextlib.contextmanager
def open_boards(board: str | None = None, ports: Sequence[str] = ()) -> Iterator[Fleet]:
    """The boards at `ports`, flashed without a policy, or else one virtual `board`.

    with open_boards("stm32f4", ["/dev/ttyACM0", "/dev/ttyACM1"]) as boards:
        print(boards.most_links(policy.wiring), evaluate(policy, task, on=boards))
    """
    ports = [ports] if isinstance(ports, str) else list(ports)
    if len(set(ports)) < len(ports):
        raise InputError(f"A port is named twice in {', '.join(ports)}. Name each board once.")
    kind = load_board(board) if board else None
    with contextlib.ExitStack() as stack:
        ports = ports or [stack.enter_context(virtual_board(board or DEFAULT_BOARD)).port]
        devices = []
        for port in ports:
            devices.append(stack.enter_context(connect_to(kind, port) if kind else connect(port)))
            if not devices[-1].identity.upload_bytes:
                raise InputError(
                    f"The board on {port} has a policy built in, and takes no uploads. Flash it "
                    f"without one: edgeevo flash --board {board or 'BOARD'} --port {port}"
                )
        yield Fleet(devices)
