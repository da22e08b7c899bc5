"""`train` and `resume`."""

import contextlib
from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import replace
from os import PathLike
from pathlib import Path

import msgspec

from edgeevo.core import limits
from edgeevo.core.errors import InputError
from edgeevo.core.limits import require_within
from edgeevo.methods.base import Method
from edgeevo.methods.neat.learner import Neat
from edgeevo.methods.registry import METHODS, built_in_method, require_suitable
from edgeevo.sim.analysis.trainable import require_trainable
from edgeevo.sim.compatibility import changes_since, is_made_for, listed
from edgeevo.sim.evaluators.base import Evaluator
from edgeevo.sim.evaluators.processes import evaluator_for
from edgeevo.sim.origin import adapted_to, origin_of, own_task
from edgeevo.sim.task import Task
from edgeevo.training.budget import Budget
from edgeevo.training.checkpoint import Checkpoint, plain_settings
from edgeevo.training.clock import Clock
from edgeevo.training.hardware_settings import RIG_EPISODES, adapted, learner_on
from edgeevo.training.run import Run
from edgeevo.training.run_folder import RunFolder
from edgeevo.training.trainer import Callback, Trainer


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
    watch: Callback | None = None,
) -> Run:
    """Find a policy for a task, by NEAT unless another method is given.

        run = ee.train(ee.load_task("swing-up"), ee.Neat(population=500), seconds=10)
        print(run.score, run.champion.network.links)

    Training stops at the first stated limit that it meets. With none, it stops when progress does.

    Args:
        task: The plant, and what its controller is for.
        method: A method with its hyperparameters, such as `ee.Es(population=64)`.
        seed: The same seed and settings give the same policy, with any number of threads.
        steps: The limit on the steps of training episodes.
        seconds: The limit on the time, without compilation.
        generations: The limit on the generations.
        total_episodes: The limit on all episodes, those of validation and scoring included. It
            makes this a low-budget run, as training on a rig is.
        target: Stop when the champion scores this on the validation episodes.
        out: A folder to keep the run in, so that it can be resumed.
        overwrite: Replace a run that is already in that folder.
        threads: By default, one for each core. For a Gymnasium task they are processes.
        executor: Its workers play the episodes.
        on: Boards or a rig to play the episodes on.
        watch: A callback that is given the `TrainState` after every generation.
    """
    require_within("seed", seed, 0, limits.SEED)
    budget = Budget(
        steps=steps,
        seconds=seconds,
        generations=generations,
        total_episodes=total_episodes,
        target=target,
    )
    method, clock, rig = method or Neat(), Clock(), on.rig if on else ""
    low_budget, budget = bool(rig or total_episodes), _bounded(budget, rig)
    task = task.for_training()
    require_trainable(task, low_budget=low_budget)
    require_suitable(method, task)
    with _evaluator(task, budget, threads, executor, on) as evaluator:
        method, learner = learner_on(evaluator, adapted(method, evaluator, low_budget), task, seed)
        start = Checkpoint(
            origin_of(task, method.name, int(seed)),
            plain_settings(method),
            budget,
            learner.wiring,
            learner.snapshot(),
            played=0 if low_budget else None,
            rig=rig,
            own_method="" if type(method) in METHODS.values() else type(method).__name__,
        )
        if not is_made_for(start, task):
            start = replace(start, origin=msgspec.structs.replace(start.origin, borrowed=True))
        folder = None if out is None else RunFolder(Path(out))
        trainer = Trainer(task, method, learner, evaluator, start, clock, folder)
        trainer.require_episodes()
        if not folder:
            return trainer.run(watch)
        with folder.locked():
            folder.claim(overwrite)
            return trainer.run(watch)


def resume(
    folder: str | PathLike[str],
    task: Task | None = None,
    *,
    method: type[Method] | None = None,
    steps: int | None = None,
    seconds: float | None = None,
    generations: int | None = None,
    total_episodes: int | None = None,
    target: float | None = None,
    changed_plant: bool = False,
    threads: int | None = None,
    executor: Executor | None = None,
    on: Evaluator | None = None,
    watch: Callback | None = None,
) -> Run:
    """Go on from a run's checkpoint, exactly as if it had never stopped.

    A new budget replaces the run's own, and counts from the run's start. The arguments that are
    not listed are as in `train`.

    Args:
        folder: The run folder.
        task: Needed only if the run's was not loaded from a file, or that file has moved.
        method: The class of a method of your own. A run folder holds its settings, but no code.
        changed_plant: Go on although the plant is not as it was.
    """
    budget = Budget(
        steps=steps,
        seconds=seconds,
        generations=generations,
        total_episodes=total_episodes,
        target=target,
    )
    run_folder, rig = RunFolder(Path(folder)), on.rig if on else ""
    run_folder.description()  # which refuses any other folder before a lock is put there
    with run_folder.locked():
        run_folder.require_writable()
        start, returns = run_folder.load()
        _require_resumable(start, budget, rig, folder)
        budget = start.budget if budget == Budget() else _bounded(budget, rig)
        task, settings = _task_of(start, task), _method_of(start, method)
        origin = origin_of(task, settings.name, start.origin.seed or 0)
        origin = msgspec.structs.replace(origin, borrowed=start.origin.borrowed)
        changes = changes_since(start, task, origin)
        if rig != start.rig:
            changes.append(f"The run began on {start.rig}.")
        if changes and not changed_plant:
            raise InputError(
                f"The run's plant has changed, so it cannot go on exactly. {listed(changes)} "
                "Undo the change, or accept it with --changed-plant."
            )
        with _evaluator(task, budget, threads, executor, on) as evaluator:
            clock, seed = Clock(start.state.tally.seconds), origin.seed or 0
            settings = adapted(settings, evaluator, low_budget=False)
            settings, learner = learner_on(evaluator, settings, task, seed, start.wiring)
            learner.restore(start.learner)
            start = replace(
                start, origin=origin, settings=plain_settings(settings), budget=budget, rig=rig
            )
            trainer = Trainer(task, settings, learner, evaluator, start, clock, run_folder, returns)
            trainer.require_episodes(validations=2 if changes else 0)
            if changes:
                trainer.accept_changed_plant()
            return trainer.run(watch)


def _task_of(run: Checkpoint, given: Task | None) -> Task:
    task = (adapted_to(run, given) if given else own_task(run)).for_training()
    require_trainable(task, low_budget=run.played is not None)
    if any(run.state.tally.refined):
        return task.with_imperfections(substeps=run.origin.imperfections.get("substeps", 1))
    return task


def _method_of(run: Checkpoint, given: type[Method] | None) -> Method:
    if run.own_method and not given:
        raise InputError(
            f"This run's method is your own class {run.own_method}. Name it: method="
            f"{run.own_method} in Python, or --method FILE.py:{run.own_method}"
        )
    kind = given or built_in_method(run.origin.method)
    if kind.name != run.origin.method:
        raise InputError(f"This run's method is {run.origin.method}, not {kind.name}.")
    try:
        settings = {"plain": True} | run.settings  # as every method was before checkpoint format 3
        stored = msgspec.convert(settings, kind, strict=False)  # training took 1e3 for an int
    except msgspec.ValidationError as error:
        raise InputError(f"The run's settings do not suit {kind.name}: {error}.") from None
    return replace(stored)  # msgspec skips `__init__`, which sets the fields that a run lacks


def _require_resumable(start: Checkpoint, budget: Budget, rig: str, folder: object) -> None:
    tally = start.state.tally
    if limit := budget.spent(tally.steps, tally.seconds, tally.generations):
        raise InputError(
            f"The run has already had {getattr(tally, limit):,.0f} {limit}. "
            "A budget counts from the run's start, so give a larger one."
        )
    if start.rig and not rig:
        raise InputError(f"This run was on {start.rig}. Name that again, with --rig.")
    if start.played is None and (rig or budget.total_episodes):
        raise InputError(
            "This run does not count its episodes. To go on with few, or on a rig, start a new run "
            f"from its champion: edgeevo train METHOD TASK --from {folder}"
        )


def _bounded(budget: Budget, rig: str) -> Budget:
    """The usual rule, to stop when progress does, could keep a rig running for days."""
    return replace(budget, total_episodes=RIG_EPISODES) if rig and not budget.limited else budget


@contextlib.contextmanager
def _evaluator(
    task: Task, budget: Budget, threads: int | None, executor: Executor | None, on: Evaluator | None
) -> Iterator[Evaluator]:
    if on and executor:
        raise InputError("Episodes are played by a scheduler's workers or on a board, not both.")
    if on:
        yield on
        return
    with evaluator_for(task, threads, executor) as lanes:
        lanes.time_limit = budget.seconds
        yield lanes
