"""Hardware in the loop: a simulated plant on the host, its controller on a board.

    frames -> link -> agent -> device     bytes, requests, steps, and then whole episodes
    chips -> emulator <- virtual          a board without hardware, in a process of its own

Both kinds of board sit behind a pyserial port, so the first row cannot tell them apart.
"""
