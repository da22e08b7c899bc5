"""The commands `tasks` and `check`."""

import sys
from dataclasses import asdict

from edgeevo.cli.common_options import Assignments, TaskName
from edgeevo.cli.output import Json, show
from edgeevo.core.errors import CheckError
from edgeevo.sim.tasks import BUILT_IN

RUNS_AS = {"traced": "traced code", "numba": "code that numba compiled", "python": "plain Python"}


def tasks(*, json: Json = False) -> None:
    """List the built-in tasks."""
    summaries = {name: entry.summary for name, entry in BUILT_IN.items()}
    show(json, {"tasks": summaries}, summaries.items())


def check(task: TaskName, /, *, assignments: Assignments = (), json: Json = False) -> None:
    """Check that a task is deterministic, stays finite and is vectorised, and measure its speed."""
    from edgeevo.cli.task_options import TaskChanges  # here, so that `tasks` needs no numba
    from edgeevo.sim.analysis import task_checker
    from edgeevo.sim.plants.inspection import checked_signals

    changes = TaskChanges(assignments=assignments)
    plant = changes.apply(changes.load(task))
    checked_signals(plant)  # so that a faulty plant is not called a slow one
    if plant.backend.calls_python and (cause := plant.backend.why_slow()):
        print(f"Checking in plain Python, which takes a while. {cause}", file=sys.stderr)
    result = task_checker.check(plant)
    answers = {name: getattr(result, name) for name in ("deterministic", "finite", "vectorised")}
    words = {True: "yes", False: "no", None: "not known yet"}
    rows = [(name.capitalize(), words[answer]) for name, answer in answers.items()]
    if result.backend:
        rows.append(("Runs as", RUNS_AS[result.backend]))
    if speed := result.steps_per_second:
        count = f"{speed / 1e6:.3g}M" if speed >= 1e6 else f"{speed:,.0f}"
        rows.append(("Speed", f"{count} steps a second on one thread"))
    if plant.backend.exposes_state:
        needs = {"dt": plant.dt, "a separate reward(observation, action, next, p)": plant.reward}
        lacking = " and ".join(name for name, given in needs.items() if not given)
        rows.append(("Fit for a rig", f"no: that needs {lacking}" if lacking else "yes"))
    show(json, asdict(result), [*rows, *(("To change", advice) for advice in result.advice)])
    if not (result.deterministic and result.finite):
        raise CheckError(f"{task} is not ready for training yet.")
