"""The file of a fitted task, which names a plant and holds the numbers that were fitted to it.

It is TOML and holds only data, so that a user can read it, edit it and keep it with the plant.
"""

import contextlib
import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import tomli_w

from edgeevo.core.errors import InputError
from edgeevo.core.files.access import read_text, require_replaceable, write_atomically
from edgeevo.core.files.kinds import FITTED_TASK
from edgeevo.core.limits import SETTINGS_FILE_BYTES
from edgeevo.core.serialization import Record, decode_versioned
from edgeevo.sim.correction import Correction
from edgeevo.sim.task import Task
from edgeevo.sim.tasks import BUILT_IN

KIND, VERSION, SUFFIX = "fitted-task", 1, ".toml"


class FittedFile(Record, frozen=True, kw_only=True):
    """The content of the file.

    Attributes:
        task: The name of the task that was fitted. A plant's path is relative to this file.
        plant_hash: The digest of that plant's code, unless it is built in.
        frame_skip: The number of the plant's steps in a row of the logs.
        parameters: Values in place of the plant's own.
        imperfections: These replace the plant's own.
        intervals: The 95% intervals of the fit, which nothing reads.
        correction: The learned correction.
    """

    format: str
    version: int
    task: str
    plant_hash: str = ""
    frame_skip: int = 1
    parameters: dict[str, Any] = {}  # noqa: RUF012 - msgspec copies it
    imperfections: dict[str, Any] = {}  # noqa: RUF012
    intervals: dict[str, tuple[float, float]] = {}  # noqa: RUF012
    correction: Correction | None = None


def is_fitted(name: str) -> bool:
    """Return whether a task's name is that of such a file."""
    return name.lower().endswith(SUFFIX)


def read_fitted(path: Path) -> FittedFile:
    """Read the file, and make the path of its plant absolute."""
    try:
        table = tomllib.loads(read_text(path, "fitted task", SETTINGS_FILE_BYTES))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is damaged, or is not a fitted task: {error}") from None
    if "format" not in table:
        raise InputError(
            f"{path} is not a task that `edgeevo identify` wrote. A file of settings goes after "
            "--config."
        )
    fitted = decode_versioned(msgspec.json.encode(table), path, FittedFile, KIND, VERSION)
    if is_fitted(fitted.task) or fitted.task.startswith("gym:"):
        raise InputError(f"The task in {path} must be a built-in one or a plant's .py file.")
    if fitted.task in BUILT_IN:
        return fitted
    return msgspec.structs.replace(
        fitted, task=os.path.normpath(path.resolve().parent / fitted.task)
    )


def require_savable(path: Path, task: Task) -> None:
    """Refuse to save a fit of this task at this path, if it could not be written or loaded."""
    if not is_fitted(path.name):
        raise InputError(f"The name of a fitted task must end in {SUFFIX}, and {path} does not.")
    if not task.source:
        raise InputError(
            "The file of a fitted task names its plant, so the plant needs a file too. Put it in "
            "plant.py, and fit `ee.load_task('plant.py')`."
        )
    require_replaceable(FITTED_TASK, path)


def write_fitted(
    path: Path,
    task: Task,
    correction: Correction | None,
    intervals: Mapping[str, tuple[float, float]],
) -> None:
    """Write a task whose parameters and imperfections are the fitted ones."""
    require_savable(path, task)
    name, parameters = task.source, dict(task.parameters)
    if is_fitted(name):
        name = read_fitted(Path(name)).task
    elif task.declared:  # what was not fitted follows later edits of the plant
        own = task.declared.parameters
        parameters = {
            key: value
            for key, value in parameters.items()
            if key in task.imperfections.vary
            or msgspec.json.decode(msgspec.json.encode(value)) != own.get(key)
        }
    is_built_in = name in BUILT_IN
    if not is_built_in:
        with contextlib.suppress(ValueError):  # on another drive
            name = Path(os.path.relpath(name, path.resolve().parent)).as_posix()
    fitted = FittedFile(
        format=f"edgeevo-{KIND}",
        version=VERSION,
        task=name,
        plant_hash="" if is_built_in else task.backend.plant_hash(),
        frame_skip=task.frame_skip,
        parameters=parameters,
        imperfections=task.imperfections.as_dict(),
        intervals={name: (low, high) for name, (low, high) in intervals.items() if low < high},
        correction=correction,
    )
    text = tomli_w.dumps(msgspec.to_builtins(fitted))
    # tomli_w gives each number of an array its own line.
    text = re.sub(r"\[\n([-+.\de,\s]+),\n *\]", lambda row: f"[{' '.join(row[1].split())}]", text)
    write_atomically(path, text.encode())
