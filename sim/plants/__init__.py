"""A whole Task as machine code: its backend's kernels, inside any wrappers that it needs.

A wrapper is itself a plant, which calls the one inside it by address. It is compiled only once.

- `compile` puts the kernels together, after `inspection` has checked that the functions fit.
- `frame_skip` is the wrapper that repeats actions.
- `randomisation` is the wrapper that applies imperfections, as `randomisation_table` lists them.
- `step_metrics` is the wrapper that judges specifications, as `specification_table` lists them.
- `vector_env` steps a compiled plant from Python.
- `state_variables` names the numbers of the state, and `diagnostics` explains a kernel's fault.
"""
