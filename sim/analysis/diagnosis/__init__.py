"""Tells whether a policy has failed, and finds out why by measurement.

- `api` has `diagnose`, and the rule for what counts as failed.
- `trials` plays the policy and constant commands on the same episodes.
- `commands` finds an actuator that is too weak, and a command that never moves.
- `rewards` finds a reward that is the same for all, and one that pays for ending early.
- `inputs` finds the inputs that never change, and those that the policy ignores.
"""
