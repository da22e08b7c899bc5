"""The one training loop, which serves every method, and the run folders that it keeps.

- `api` has `train` and `resume`, which set up a `Trainer`.
- `trainer` repeats `training_step` until `stopping` gives a reason, and then finishes the run.
- `training_step` advances the method's learner by a generation. Now and then, `validation` chooses
  the champion on episodes that training never plays, and `restarts` deals with a plateau.
- `quietness` adds a penalty on movement once a search works. After the search, `smallest` polishes
  and prunes the champion.
- `state` is the loop's own state. `saving` writes it to a `checkpoint` in a `run_folder`.

The course of a run depends on its seed alone. Threads, budgets and interruptions only decide how
far it gets.
"""
