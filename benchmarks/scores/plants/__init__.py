"""Plants of 10 to 15 states and several actuators, on which no default has been tuned.

Each file is a task as a user would write it: `crane`, `elastic_arm`, `distillation_column` and
`magnetic_bearings`. A classical controller solves each, and doing nothing solves none.
"""
