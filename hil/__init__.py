"""Hardware in the loop: a simulated plant on the host, its controller on a board.

    frames -> link -> agent -> device     bytes, requests, steps, and then whole episodes
    arm, uno -> virtual                   a board without hardware, in a process of its own
    chips, meter -> emulator              that process, for a Cortex-M
    frames -> runner                      an agent in Python, for a small computer

Both kinds of board sit behind a pyserial port, so the first row cannot tell them apart.
"""
