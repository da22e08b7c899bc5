"""Which code a policy file may have us run.

A policy names its task, and loading a task runs a Python file. The policy may come from anyone, so
unless the user names the task, only two kinds of file are run: one under the working folder, and
one with the very bytes that the policy was trained on.
"""

import hashlib
import importlib.util
from importlib.machinery import PathFinder
from pathlib import Path

from edgeevo.core.errors import InputError
from edgeevo.core.files.access import read_bytes
from edgeevo.core.policy import Origin
from edgeevo.sim.fitted_file import is_fitted, read_fitted

_FILE_BYTES = 1 << 30


def file_hash(task_name: str) -> str:
    """Return the SHA-256 of the file that loading this task runs, or "" if there is none."""
    path = _file_of(task_name)
    if path is None or not path.is_file():
        return ""
    # Git on Windows changes line ends, and Python reads both kinds alike.
    content = read_bytes(path, "plant", _FILE_BYTES).replace(b"\r\n", b"\n")
    return hashlib.sha256(content).hexdigest()


def require_trusted(origin: Origin) -> None:
    """Refuse to load a policy's own task from a file that the user may not know."""
    path = _file_of(origin.task)
    if path is None or not path.exists():  # loading runs nothing, or says what is missing
        return
    installed = {"site-packages", "dist-packages"} & {*path.parts}  # as in a .venv in the project
    if path.is_relative_to(Path.cwd().resolve()) and not installed:
        return
    recorded = origin.declared.file_hash if origin.declared else ""
    if not recorded or recorded != file_hash(origin.task):
        raise InputError(
            f"The policy names {path}, which is outside the working folder and is not known to be "
            f"as it was in training, so it was not run. If you trust it, give --task {origin.task}"
        )


def _file_of(task_name: str) -> Path | None:
    """Find the file that loading a task would run, without running anything."""
    if is_fitted(task_name):
        return _file_of(read_fitted(Path(task_name)).task)
    if task_name.startswith("gym:"):
        module = task_name.removeprefix("gym:").rpartition(":")[0]
        return _module_file(module) if module.partition(".")[0] else None
    file = task_name if task_name.endswith(".py") else task_name.rpartition(":")[0]
    return Path(file).resolve() if file.endswith(".py") else None


def _module_file(module: str) -> Path | None:
    """Find the first file that importing it runs. A dotted name would import its parent."""
    top, *inner = module.split(".")
    spec = importlib.util.find_spec(top) or PathFinder.find_spec(top, [str(Path.cwd())])
    while spec and not spec.origin and inner:  # a folder with no __init__.py
        spec = PathFinder.find_spec(inner.pop(0), list(spec.submodule_search_locations or ()))
    return Path(spec.origin).resolve() if spec and spec.origin and spec.has_location else None
