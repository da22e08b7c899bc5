"""Hardware in the loop: a simulated plant on the host, its controller on a board.

    frames -> link -> agent               bytes, requests, and then steps and uploads
    job, bench, loops -> device, fleet    whole episodes, on one board and on several
    referee, timing, trace, recorder      what is checked, measured and kept of them
    telemetry -> rig                      episodes of a plant that is wired to the board
    arm, uno, cable -> virtual            a board without hardware, in a process of its own
    chips, meter -> emulator              that process, for a Cortex-M
    rig_chip -> rig_emulator              the same for a rig, which `virtual_rig` starts
    child, orders, far_end                how the host and those processes talk
    frames -> runner                      an agent in Python, for a small computer

Real and virtual boards sit behind a pyserial port, so the first rows cannot tell them apart.
"""
