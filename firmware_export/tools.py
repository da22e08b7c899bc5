"""Programs that edgeevo calls on: whether each is here, how to get it, and running it."""

import importlib.util
import os
import shutil
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from edgeevo.core.errors import InputError

INSTALL_EMULATOR = 'Install the emulator extra: in a clone of edgeevo, pip install ".[emulator]"'


class MissingToolError(InputError):
    """A program or package that the job needs is not installed."""


class Tool(NamedTuple):
    name: str
    remedy: str
    kind: Literal["program", "module", "file"] = "program"

    @property
    def present(self) -> bool:
        if self.kind == "module":
            return importlib.util.find_spec(self.name) is not None
        return Path(self.name).exists() if self.kind == "file" else bool(shutil.which(self.name))


def apt(packages: str) -> str:
    return f"On Debian or Ubuntu: sudo apt install {packages}"


def require(tools: Iterable[Tool], job: str) -> None:
    if missing := [tool for tool in tools if not tool.present]:
        names = " and ".join(Path(tool.name).name for tool in missing)
        remedies = "\n".join(dict.fromkeys(tool.remedy for tool in missing))
        raise MissingToolError(f"{job} needs {names}. {remedies}")


def attempt(
    command: Sequence[str | Path], folder: str | Path, seconds: float | None = None, **setting: str
) -> subprocess.CompletedProcess[str]:
    """Run a tool in `folder` with those environment variables, and keep what it prints."""
    try:
        return subprocess.run(
            command,
            cwd=folder,
            env={**os.environ, **setting},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=seconds,
        )
    except subprocess.TimeoutExpired:
        return subprocess.CompletedProcess(command, 1, "", f"It had not finished in {seconds} s.")


def run(
    command: Sequence[str | Path],
    folder: str | Path,
    failure: str,
    seconds: float | None = None,
    **setting: str,
) -> None:
    """If the tool fails, raise the words `failure` and then its own."""
    done = attempt(command, folder, seconds, **setting)
    if done.returncode:
        raise InputError(f"{failure}:\n{done.stderr.strip() or done.stdout.strip()}")
