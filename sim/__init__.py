"""Plants, and the episodes that controllers play on them.

A Task describes a plant and the goal of its controller. It is compiled once, into a step that moves
a whole block of lanes, and everything uses that step: training, scoring, and the plant behind a
board. An Evaluator plays episodes: it takes networks and seeds, and gives returns.

- `task` is the Task. `spaces`, `inputs`, `parameters`, `imperfections`, `change_penalty`, `loops`
  and `specifications` hold its parts, `tasks` holds the built-in ones, and `gym` converts to and
  from Gymnasium.
- `ode` and `linear_model` make a Task of differential equations or of a linear model.
- `job_traces` makes a Task of a parallel machine's jobs, and `waits` has the figures on those.
- `backends` run a plant's own code, and `plants` compiles a whole Task on top of them.
- `tracing` turns that code into a graph, and `gradients` differentiates the graph.
- `wiring` chooses a policy's inputs, scaling and sensor limits for a task.
- `rollout` and `td` are the kernels that play episodes, and `evaluators` run those in parallel.
  `episodes` holds what they give back.
- `evaluation` scores a policy, and `analysis` checks, linearises and stresses a task.
- `logs` reads what a real plant did, in a task's names and units.
- `identification` fits a task to logs. `correction` and `fitted_file` are parts of what it makes.
- `loading`, `origin`, `recorded`, `compatibility` and `trust` find the task of a stored policy.
"""
