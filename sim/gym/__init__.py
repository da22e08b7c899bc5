"""Conversion between Gymnasium environments and Tasks.

- `from_env` makes a Task of an environment, and `to_env` makes an environment of a Task.
- `arguments` checks what an environment's constructor is given.
- `spaces` converts Gymnasium's spaces, and flattens observations into rows of numbers.
- `backend` runs such a Task, on the live instances that `env_pool` keeps.
- `global_random` gives each instance its own `np.random` and `random`.
- `reachable_code` finds the user's code behind an environment, to digest it and to notice edits.
"""
