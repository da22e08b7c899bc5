"""The classical controllers as methods, so that they get run folders, exports and reports.

- `pid`: a PID that is tuned on the task's episodes.
- `lqr`: a linear-quadratic regulator with a Kalman filter.

Both are designed in `edgeevo.sim.analysis`, where they also serve as baselines.
"""
