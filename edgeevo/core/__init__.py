"""The Policy, and what runs one quickly on the host.

Every method produces a Policy, and every exporter, board and evaluator takes one. It is the whole
controller, from raw sensor values to the actuator's command:

    observations -> features -> Network -> action stage -> action

It computes in float32 with only + - * / and comparisons, in one fixed order, so that a chip gives
the host's bits.
"""
