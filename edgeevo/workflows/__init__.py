"""The jobs that join training, exports and boards. Most are public as `ee.` functions.

A workflow checks its input before any slow work, prints nothing, and returns a result object.

- `export` and `export_platforms` write checked C, ONNX, Arduino, MicroPython and Raspberry Pi
  exports, and `importing` reads other libraries' models.
- `footprint` measures a policy on a board, and `size_limits` keeps NEAT within a board's memory.
- `adaptation` fits the simulation to a rig, and trains on that fit.
- `boards` and `rigs` open hardware as an evaluator, and `flash` puts firmware on a board.
- `hil` tests a policy on a board, and `hil_checks` decides whether that test passed.
- `deploy` exports, builds and tests in one call, and `report` writes the HTML report.
- `precompile` shortens a first run, by compiling on the other cores.
- `compare` compares methods, and `whiteson2006` repeats a paper's experiments.
"""
