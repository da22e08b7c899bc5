"""Which code a policy file may have us run, and with which arguments.

A policy names its task, and loading a task runs a Python file. The policy may come from anyone, so
unless the user names the task, only two kinds of file are run: one under the working folder, and
one with the same bytes as in training.

A policy also records the arguments of an environment's constructor, which may take any text for a
file to write, a pickle to load or a module to import. So text is passed on only if this user has
given it before.
"""

import contextlib
import hashlib
import importlib.util
import json
import os
import re
import shlex
import tomllib
import warnings
from collections.abc import Mapping
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from edgeevo.core.errors import InputError
from edgeevo.core.files.access import read_bytes
from edgeevo.core.policy import Origin
from edgeevo.sim.fitted_file import is_fitted, read_fitted

_FILE_BYTES = 1 << 30
_NO_FOLDER = OSError, RuntimeError  # the second is for a user with no home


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


def trust_arguments(arguments: Mapping[str, Any]) -> None:
    """Remember the text among an environment's arguments, which the user has given."""
    try:
        for name, value in _with_text(arguments).items():
            _marker(name, value).mkdir(parents=True, exist_ok=True)
    except _NO_FOLDER as error:
        warnings.warn(
            "Later commands will not trust the text among the environment's arguments. Set "
            f"XDG_STATE_HOME to a folder that can be written. {error}",
            stacklevel=2,
        )


def require_trusted_arguments(arguments: Mapping[str, Any], task_name: str) -> None:
    """Refuse a policy's recorded arguments if they hold text that the user has never given."""
    text = _with_text(arguments)
    if unknown := [name for name in text if not _is_trusted(name, text[name])]:
        command = ["edgeevo", "check", task_name]
        for name, value in arguments.items():
            command += ["--set", f"{name}={_as_typed(value)}"]
        raise InputError(
            f"The policy gives its environment text for {', '.join(map(repr, unknown))}, which "
            "could name a file or code, so the environment was not made. If you trust these "
            f"arguments, give them once yourself: {' '.join(map(_quoted, command))}"
        )


def _as_typed(value: Any) -> str:
    """Return the text for --set. That is read as TOML first, where ' turns off escapes."""
    unescaped = repr(value).replace("\\\\", "\\")
    with contextlib.suppress(tomllib.TOMLDecodeError):
        if tomllib.loads(f"value = {unescaped}")["value"] == value:
            return unescaped
    return repr(value)


def _quoted(word: str) -> str:
    """Prefer double quotes, the only ones that cmd knows, unless a shell would expand the word."""
    if re.fullmatch(r"[\w+=:./-]+", word):
        return word
    is_expanded = re.search(r'["$`!%]|\\\\|\\$|[\u201c-\u201e]', word)  # PowerShell's quotes
    return shlex.quote(word) if is_expanded else f'"{word}"'


def _with_text(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if not _is_numeric(value)}


def _is_numeric(value: Any) -> bool:
    """Text that spells a number counts, since a policy file stores infinity in that way."""
    if isinstance(value, list | tuple):
        return all(map(_is_numeric, value))
    try:
        float(value)
    except (TypeError, ValueError, OverflowError):
        return False
    return True


def _is_trusted(name: str, value: Any) -> bool:
    try:
        return _marker(name, value).exists()
    except _NO_FOLDER:
        return False


def _marker(name: str, value: Any) -> Path:
    """Return the empty folder that exists if the user has given this argument."""
    state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state"
    digest = hashlib.sha256(json.dumps([name, value], sort_keys=True).encode()).hexdigest()
    return Path(state, "edgeevo", "trusted_arguments", digest)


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
