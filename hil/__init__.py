"""Hardware in the loop: a simulated plant on the host, its controller on a board.

    frames -> link -> agent               bytes, requests, and then steps and uploads
    job, bench, loops -> device, fleet    whole episodes, on one board and on several
    referee, timing, trace                what is checked, measured and kept of them
    arm, uno, cable -> virtual            a board without hardware, in a process of its own
    chips, meter -> emulator              that process, for a Cortex-M
    frames -> runner                      an agent in Python, for a small computer

Both kinds of board sit behind a pyserial port, so the first rows cannot tell them apart.
"""
