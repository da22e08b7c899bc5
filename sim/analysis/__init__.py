"""Analyses of a task, and of a policy on it.

- `task_checker`: what `edgeevo check` reports about a task.
- `trainable`: the faults of a task that training refuses.
- `diagnosis`: whether a trained policy has failed, and why.
- `stress`: the stress test, which sweeps the `perturbations` until a policy fails.
- `finer_physics`: whether a policy exploits the error of a coarse integration step.
- `baselines`: the scores of a task's own controllers, of a PID and of LQR, and a policy's lead.
- `pid`: a PID as a Policy, whose gains `pid_tuning` finds.
- `step_response`: overshoot, rise and settling time, and the verdict on the specifications.
- `lqr`: a linear-quadratic regulator with a Kalman filter, designed on the model from `linearise`.
  That fits it to `single_steps` of the plant.
- `holding_action`: the constant command that holds a plant still.
"""
