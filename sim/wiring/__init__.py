"""Chooses a policy's wiring for a task: its inputs, its signal path and its action stage.

- `signal_path` turns the task's `inputs` into the stages of a signal path.
- `filter_design` gives it the biquads of notches and second-order filters.
- `random_rollouts` plays random actions, to see the typical size of each observation.
- `input_scaling` scales the inputs to about -1 to 1 from that.
- `reward_band` scales an input by a narrow band of high reward instead, for ES and CMA-ES.
- `sensor_limits` sets the readings that a trained policy takes for a failed sensor.
"""
