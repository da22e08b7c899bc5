"""Adapting a policy to a rig in a few episodes, by way of a simulation that is fitted to them.

- `api` is `adapt`, which opens the rig and runs the rounds.
- `rounds` decides, after each episode, which policy is best and which is to play next.
- `prediction` is what the fitted simulation expects of a policy, which lets it onto the rig or not.
- `online` spends the episodes that are left on on-line evolution.
- `folder` keeps all of it in files, so that a run can be resumed.
"""
