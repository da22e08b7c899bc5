"""The MicroPython export: one module that needs no library, in float or in int16.

    export.py    gathers the module, the control loop and the agent
    step.py      the statements of a step: signal path, inputs, network and action
    syntax.py    numbers, tables and formulas as Python
    runtime.py   the functions and classes that an export copies, where it needs them
    check.py     runs an export on this computer and compares it with the host

The files in `templates/micropython/` lay the parts out.
"""
