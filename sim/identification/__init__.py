"""System identification: fits a task's parameters and imperfections to logs of the real plant.

A log is cut into segments, each of which is simulated from a state of its own (multiple shooting).
An unstable plant or a poor guess then cannot run far from the log. Segments start short and grow.

- `api` checks the arguments and runs the steps.
- `summary` makes the `result` from the `estimates`, which `fitted_task` puts into the task.
- `search` lengthens the segments, scans delays, and drops imperfections that the logs do not show.
- `learning` fits a correction, which `held_out` tests, and `uncertainty` gives covariances.
- `states` finds each segment's state, and `noise` measures the errors.
- `shooting` is the least squares, on the `segments` of the logs and the unknowns of `model`.
- `simulator` runs the plant in lanes, by `smooth_step` if it is traced.
"""
