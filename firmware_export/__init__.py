"""Everything that turns a policy into code for a device, and other tools' models into policies.

    int16/             quantisation to fixed point, with its calibration
    c/                 the C export, in float32 or int16
    c_tables.py        the table-driven form of a network, and the C interpreter that runs it
    c_check.py         compiles a C export on this computer and compares it with the host
    onnx/              the ONNX export and its check
    micropython/       the MicroPython export, in float or int16, and its check
    importers/         ONNX and neat-python models as policies
    firmware/          building firmware for a board, and flashing it
    upload_format.py   the binary format in which a policy is uploaded to a running agent
    check_vectors.py   the test vectors that every export is checked on
    path_rounding.py   the tolerance for a signal path that runs in other floats than the host's
    formulas.py        parses the formulas that numba and the exports share
    link_terms.py      groups each node's links into the terms of its sum

The data folders hold the C that runs on a board (`runtime/`), the UART drivers and start-up code
(`ports/`), the built-in board files (`boards/`) and the Jinja templates (`templates/`).
"""
