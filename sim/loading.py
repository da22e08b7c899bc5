"""Finding a task by its name: a built-in one, `plant.py[:name]`, `file.py:MyEnv` or `gym:Id`."""

import dataclasses
import importlib
import sys
import types
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import cloudpickle
import msgspec
import numpy as np

from edgeevo.core.errors import EdgeevoError, InputError, PlantError, suggest
from edgeevo.core.policy import DeclaredSettings
from edgeevo.sim.backends.interpreter import user_traceback
from edgeevo.sim.correction import with_correction
from edgeevo.sim.fitted_file import is_fitted, read_fitted
from edgeevo.sim.recorded import with_recorded_imperfections
from edgeevo.sim.task import Task
from edgeevo.sim.tasks import BUILT_IN
from edgeevo.sim.trust import file_hash

TRACE_SUFFIXES = ".swf", ".swf.gz", ".csv"


def load_task(name: str | Path, arguments: Mapping[str, Any] | None = None) -> Task:
    """Return the task of this name, as every command finds it.

    Args:
        name: That of a built-in task, `plant.py`, `plant.py:name` for one of several in a file,
            `file.py:MyEnv` for a Gymnasium environment's class, or `gym:Id`, with `gym:module:Id`
            for an environment that a module registers. It may also be the `.toml` file that
            `identify` wrote, or a job trace that ends in `.swf`, `.swf.gz` or `.csv`.
        arguments: Arguments for an environment's constructor. Other tasks do not use them.
    """
    name = str(name)
    if name in BUILT_IN:
        module, _, attribute = BUILT_IN[name].location.partition(":")
        task: Task = getattr(importlib.import_module(f"edgeevo.sim.tasks.{module}"), attribute)
        return dataclasses.replace(task, source=name)
    if name.startswith("gym:"):
        return _environment(name.removeprefix("gym:"), name, arguments or {})
    if is_fitted(name):
        return _fitted(Path(name))
    if name.lower().endswith(TRACE_SUFFIXES):
        from edgeevo.sim.job_traces.task import trace_task

        return dataclasses.replace(trace_task(Path(name)), source=str(Path(name).resolve()))
    file, _, attribute = (name, "", "") if name.endswith(".py") else name.rpartition(":")
    if not file.endswith(".py"):
        raise InputError(
            f"Unknown task {name!r}. {suggest(name, BUILT_IN)} A plant of your own is "
            "plant.py or plant.py:name, and a Gymnasium environment is file.py:MyEnv or gym:Id. "
            "A job trace ends in .swf, .swf.gz or .csv."
        )
    path = Path(file).resolve()
    tasks = _tasks_in(run_file(path, "plant"), attribute)
    if attribute and attribute not in tasks:
        raise InputError(
            f"{file} has no Task or gymnasium.Env class called {attribute!r}. "
            + suggest(attribute, tasks)
        )
    if not tasks:
        raise InputError(
            f"{file} makes no Task and no gymnasium.Env class. End it with "
            "`task = edgeevo.Task(...)`."
        )
    if not attribute and len(tasks) > 1 and "task" not in tasks:
        choices = ", ".join(f"{file}:{key}" for key in tasks)
        raise InputError(f"{file} makes several tasks. Name one: {choices}.")
    attribute = attribute or ("task" if "task" in tasks else next(iter(tasks)))
    found, source = tasks[attribute], f"{path}:{attribute}"
    if not isinstance(found, Task):
        return _environment(found, source, arguments or {})
    task = _loaded(found, source)
    return task.with_parameters(**arguments or {}) if hasattr(task, "arguments") else task


def _fitted(path: Path) -> Task:
    fitted = read_fitted(path)
    try:
        task = load_task(fitted.task)
        # An environment's own method would also pass text from this file to its constructor.
        task = Task.with_parameters(task, **fitted.parameters)
        task = with_recorded_imperfections(task, fitted.imperfections)
        task = task.with_frame_skip(fitted.frame_skip)
        if fitted.plant_hash and fitted.plant_hash != task.backend.plant_hash():
            warnings.warn(
                f"The plant has been edited since {path} was fitted. If its equations have "
                "changed, identify it again.",
                stacklevel=3,
            )
        if fitted.correction:
            task = with_correction(task, fitted.correction)
    except InputError as error:
        raise InputError(f"{path}, a fit of {fitted.task}: {error}") from None
    return _loaded(task, str(path.resolve()))


def _tasks_in(values: Mapping[str, object], named: str) -> dict[str, Task | type]:
    """Return a file's Tasks, and its environment classes if one is named or it has no Task."""
    tasks = {key: value for key, value in values.items() if isinstance(value, Task)}
    gymnasium = sys.modules.get("gymnasium")  # slow to import, and any such class has done it
    if not gymnasium or (tasks and not named):
        return {**tasks}
    classes = {
        key: value
        for key, value in values.items()
        if isinstance(value, type)
        and issubclass(value, gymnasium.Env)
        and (key == named or value.__module__ == values["__name__"])
    }
    return {**tasks, **classes}


def _environment(environment: str | type, source: str, arguments: Mapping[str, Any]) -> Task:
    from edgeevo.sim.gym.from_env import load_environment

    task = load_environment(environment, arguments)
    # The file declares only defaults. The other arguments are settings of the run.
    defaults = {key: stored_parameters(task)[key] for key in task.parameters}
    return _loaded(task, source, parameters=defaults).with_parameters(**arguments)


def _loaded(task: Task, source: str, **settings: Any) -> Task:
    settings["file_hash"] = file_hash(source)
    declared = msgspec.structs.replace(declared_settings(task), **settings)
    return dataclasses.replace(task, source=source, declared=declared)


def declared_settings(task: Task) -> DeclaredSettings:
    """Return the settings of a task that flags can change, as a policy records them."""
    return DeclaredSettings(
        parameters=stored_parameters(task),
        imperfections=task.imperfections.as_dict(),
        change_penalty=task.change_penalty,
        frame_skip=task.frame_skip,
        safe=[] if task.action.safe is None else list(task.action.stage().safe_action),
        specifications=task.specifications.as_dict(),
    )


def run_file(path: Path, kind: str) -> dict[str, object]:
    """Run a user's file as `python` would, with its folder on the path, but not as __main__."""
    try:
        source = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read the {kind} {path}: {error.strerror}.") from None
    module = sys.modules[f"edgeevo_{kind}"] = types.ModuleType(f"edgeevo_{kind}")
    module.__file__ = str(path)
    cloudpickle.register_pickle_by_value(module)  # no worker could import it
    known, wrote = set(sys.modules), sys.dont_write_bytecode
    sys.path.insert(0, str(path.parent))
    # Python trusts bytecode whose source has the same size and second, which a quick edit keeps.
    sys.dont_write_bytecode = True
    try:
        exec(compile(source, path, "exec"), vars(module))
    except EdgeevoError as error:
        raise PlantError(f"{path}: {error}") from None
    except Exception as error:
        raise PlantError(f"{path} does not run:\n{user_traceback(error)}") from None
    finally:
        sys.dont_write_bytecode = wrote
        sys.path.remove(str(path.parent))
        # Forget the helpers beside it, so that the next load sees their edits.
        for name in set(sys.modules) - known:
            top = name.partition(".")[0]
            if top != "edgeevo" and _lies_at(sys.modules[name], path.parent / top):
                del sys.modules[name]
    return vars(module)


def _lies_at(module: object, stem: Path) -> bool:
    file = Path(getattr(module, "__file__", None) or "")
    return file == stem.with_suffix(".py") or file.is_relative_to(stem)


def stored_parameters(task: Task) -> dict[str, Any]:
    """Return them as JSON gives them back. It has no infinity, so that is stored as text."""
    return {
        name: np.array(value, None if np.isfinite(value).all() else str).tolist()
        for name, value in task.parameters.items()
    } | getattr(task, "arguments", {})  # an environment's, which need not be numbers
