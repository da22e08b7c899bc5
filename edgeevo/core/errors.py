"""The errors that users are meant to read. Each message names the cause and the remedy."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any, get_args


class EdgeevoError(Exception):
    """The base class of every error that edgeevo raises on purpose."""


class InputError(EdgeevoError, ValueError):
    """A file, setting or name is wrong, or a tool or port is missing. Commands exit with 2."""


class PlantError(InputError):
    """The user's plant raised an exception, did not compile, or returned something unusable."""


class MissingArgumentError(InputError):
    """An environment cannot be made, since an argument with no default was not given."""


class CheckError(EdgeevoError):
    """An export or a board disagrees with the host, or misses a bound. Commands exit with 1."""


def suggest(name: str, known: Iterable[str]) -> str:
    """Return a sentence to follow "unknown name": the nearest known name, or else all of them."""
    known = list(known)
    if nearest := get_close_matches(name, known, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(known)}." if known else "There are none."


def require_one_of(name: str, value: str, literal: Any) -> None:
    """Refuse a value that a `Literal` type does not list, and suggest the nearest one."""
    if value not in (known := get_args(literal)):
        raise InputError(f"Unknown {name} {value!r}. {suggest(str(value), known)}")
