"""The ways of finding a policy.

A method is a frozen dataclass of settings. It makes a Learner, which the one training loop
advances, judges and saves.
"""
