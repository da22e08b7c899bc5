"""Training from its start or a checkpoint to its end."""

import contextlib
from concurrent.futures import Executor
from dataclasses import replace
from os import PathLike
from pathlib import Path

from edgeevo.core import limits
from edgeevo.core.errors import InputError
from edgeevo.core.limits import require_within
from edgeevo.methods.catalogue import require_suitable
from edgeevo.methods.learner import Method
from edgeevo.methods.neat import Neat
from edgeevo.sim.evaluator import Evaluator
from edgeevo.sim.loading import at_pace_of, is_as_recorded, origin_of, task_from
from edgeevo.sim.task import Task
from edgeevo.sim.workers import evaluator_for
from edgeevo.training.budget import Budget
from edgeevo.training.checkpoint import Checkpoint
from edgeevo.training.course import Clock
from edgeevo.training.folder import RunFolder
from edgeevo.training.hardware import RIG_EPISODES, fitted, learner_on, rig_of
from edgeevo.training.judge import FRUGAL_VERDICT
from edgeevo.training.search import Standing
from edgeevo.training.sitting import Run, Sitting, Watcher


def train(
    task: Task,
    method: Method | None = None,
    *,
    seed: int = 0,
    steps: int | None = None,
    seconds: float | None = None,
    generations: int | None = None,
    total_episodes: int | None = None,
    target: float | None = None,
    out: str | PathLike[str] | None = None,
    overwrite: bool = False,
    threads: int | None = None,
    executor: Executor | None = None,
    on: Evaluator | None = None,
    watch: Watcher | None = None,
) -> Run:
    """Find a policy for a task, by NEAT unless another method is given.

    The arguments from `steps` to `target` are a `Budget`. With `out`, the run is kept in that
    folder and can be resumed. `watch` is called after every generation. Episodes are played by
    `threads` threads (processes, for Gymnasium), by the workers of an `executor`, or `on` boards
    or a rig. On a rig, or with `total_episodes`, the run is frugal with episodes.
    """
    require_within("seed", seed, 0, limits.SEED)
    budget = Budget(
        steps=steps,
        seconds=seconds,
        generations=generations,
        total_episodes=total_episodes,
        target=target,
    )
    method, clock, rig = method or Neat(), Clock(), rig_of(on)
    require_suitable(method, task)
    frugal, budget = bool(rig or total_episodes), _bounded(budget, rig)
    with _evaluator(task, threads, executor, on) as evaluator:
        method, learner = learner_on(evaluator, fitted(method, evaluator, frugal), task, seed)
        origin = origin_of(task, method.name, int(seed))
        start = Checkpoint(
            origin, method, budget, learner.wiring, Standing(), [], learner.snapshot()
        )
        start = replace(start, played=0 if frugal else None, rig=rig)
        folder = None if out is None else RunFolder(Path(out))
        sitting = Sitting(task, learner, evaluator, start, [], folder, clock)
        sitting.require_episodes()
        if folder:
            folder.claim(overwrite)
        return sitting.run(watch)


def resume(
    folder: str | PathLike[str],
    task: Task | None = None,
    *,
    steps: int | None = None,
    seconds: float | None = None,
    generations: int | None = None,
    total_episodes: int | None = None,
    target: float | None = None,
    changed_plant: bool = False,
    threads: int | None = None,
    executor: Executor | None = None,
    on: Evaluator | None = None,
    watch: Watcher | None = None,
) -> Run:
    """Go on from a run's checkpoint, exactly as if it had never stopped.

    A new budget replaces the run's own, and counts from the run's start. `task` is needed only if
    the run's was not loaded from a file. `changed_plant` accepts one that is not as it was.
    """
    run_folder, rig = RunFolder(Path(folder)), rig_of(on)
    start, returns = run_folder.load()
    budget = Budget(
        steps=steps,
        seconds=seconds,
        generations=generations,
        total_episodes=total_episodes,
        target=target,
    )
    _require_resumable(start, budget, rig, folder)
    budget = start.budget if budget == Budget() else _bounded(budget, rig)
    tally, seed = start.standing.tally, start.origin.seed or 0
    task = task_of_run(start, task)
    changed = not is_as_recorded(task, start.origin)
    if (changed or rig != start.rig) and not changed_plant:
        was = "" if changed else f" on {start.rig}"
        raise InputError(
            f"The plant {task.source} has changed since this run began{was}, so it cannot go on "
            "exactly. Undo the change, or accept it with --changed-plant."
        )
    changed |= rig != start.rig
    with _evaluator(task, threads, executor, on) as evaluator:
        clock = Clock(tally.seconds)
        method = fitted(start.method, evaluator, frugal=False)
        method, learner = learner_on(evaluator, method, task, seed, start.wiring)
        learner.restore(start.learner)
        origin = origin_of(task, method.name, seed)
        start = replace(start, origin=origin, method=method, budget=budget, rig=rig)
        sitting = Sitting(task, learner, evaluator, start, [returns], run_folder, clock)
        sitting.require_episodes(besides=2 * FRUGAL_VERDICT * changed)
        if changed:
            sitting.judge_again()
        return sitting.run(watch)


def task_of_run(checkpoint: Checkpoint, task: Task | None) -> Task:
    return at_pace_of(checkpoint.origin, task) if task else task_from(checkpoint.origin)


def _require_resumable(start: Checkpoint, budget: Budget, rig: str, folder: object) -> None:
    tally = start.standing.tally
    if limit := budget.spent(tally.steps, tally.seconds, tally.generations):
        raise InputError(
            f"The run has already had {getattr(tally, limit):,.0f} {limit}. "
            "A budget counts from the run's start, so give a larger one."
        )
    if start.rig and not rig:
        raise InputError(f"This run was on {start.rig}. Name that again, with --rig.")
    if start.played is None and (rig or budget.total_episodes):
        raise InputError(
            "This run spends episodes freely. To go on with few, or on a rig, start a new run "
            f"from its champion: edgeevo train METHOD TASK --from {folder}"
        )


def _bounded(budget: Budget, rig: str) -> Budget:
    """The usual rule, to stop when progress does, could keep a rig running for days."""
    return replace(budget, total_episodes=RIG_EPISODES) if rig and not budget.limited else budget


def _evaluator(
    task: Task, threads: int | None, executor: Executor | None, on: Evaluator | None
) -> contextlib.AbstractContextManager[Evaluator]:
    if on and executor:
        raise InputError("Episodes are played by a scheduler's workers or on a board, not both.")
    return contextlib.nullcontext(on) if on else evaluator_for(task, threads, executor)
