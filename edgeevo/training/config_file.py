"""Settings as TOML: one flat table with the names of the flags, and three tables for the task.

Those are `[parameters]`, `[imperfections]` and `[specifications]`.
"""

import dataclasses
import keyword
import re
import tomllib
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import tomli_w

from edgeevo.core.errors import InputError, suggest
from edgeevo.core.files.access import read_text
from edgeevo.core.limits import SETTINGS_FILE_BYTES
from edgeevo.methods.base import Method
from edgeevo.methods.registry import METHODS
from edgeevo.sim.imperfections import ACTUATOR_IMPERFECTIONS, ALL, IDEAL
from edgeevo.sim.specifications import NOTHING_REQUIRED
from edgeevo.training.budget import Budget
from edgeevo.training.checkpoint import Checkpoint, plain_settings

GENERAL = {
    "task": str,
    "method": str,
    "seed": int,
    "frame_skip": int,
    "change_penalty": float | dict[str, float],
    "threads": int,
    "scheduler": str,
    "preset": str,
    "fit": str,
    "max_flash": int,
    "parameters": dict[str, Any],
    "imperfections": dict[str, Any],
    "specifications": dict[str, Any],
}
TABLE_FIELDS = {
    "imperfections": IDEAL.__struct_fields__,
    "specifications": NOTHING_REQUIRED.__struct_fields__,
}


def read_settings(path: Path) -> dict[str, Any]:
    """Read a file's settings as they were typed, but with `_` for `-` in their names."""
    text = read_text(path, "settings file", SETTINGS_FILE_BYTES)
    try:
        typed = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        hint = "Text needs quotes, a Windows path single ones, and numbers a decimal point."
        if place := re.search(r"at line (\d+)", str(error)):
            line = text.split("\n")[int(place[1]) - 1]
            hint = f"That line is {line[:100]!r}. {hint}"  # repr shows a no-break space
        raise InputError(f"{path} is not valid TOML: {error}. {hint}") from None
    settings: dict[str, Any] = {}
    for name, value in typed.items():
        field = name.replace("-", "_") + "_" * keyword.iskeyword(name)  # --from is `from_`
        if settings.setdefault(field, value) is not value:
            raise InputError(f"{path} sets {name!r} twice.")
    return settings


def check_settings(
    settings: Mapping[str, Any], method: type[Method], path: Path | str
) -> dict[str, Any]:
    """Convert settings to their proper types, and refuse any that the method has no use for."""
    kinds = known_settings(method)
    checked = {}
    for name, value in settings.items():
        if name not in kinds:
            raise InputError(f"{path}: {_unknown(name, value, kinds, method)}")
        if isinstance(value, int) and tuple[int, ...] in (
            kinds[name],
            *typing.get_args(kinds[name]),
        ):
            value = [value]  # `hidden = 8`, as the flag takes it
        try:
            # Not strict, so that `steps = 1e6` is the whole number that it looks like.
            checked[name] = msgspec.convert(value, kinds[name], strict=isinstance(value, bool))
        except msgspec.ValidationError as error:
            choices = ", ".join(c for c in typing.get_args(kinds[name]) if isinstance(c, str))
            hint = f" Choose from: {choices}." if choices else ""
            raise InputError(f"{path}: {name} = {value!r} will not do: {error}.{hint}") from None
    if checked.get("method", method.name) != method.name:
        raise InputError(
            f"{path} is for the method {checked['method']}, not {method.name}. "
            "Name that one in the command, or delete the file's `method` line."
        )
    return checked


def known_settings(method: type[Method]) -> dict[str, Any]:
    """Return the type of each setting that a file for this method may hold."""
    return {**GENERAL, **_kinds(Budget), **_kinds(method)}


def method_settings(method: type[Method]) -> list[str]:
    """Return the names of a method's own settings."""
    return list(_kinds(method))


def _kinds(settings: type[Any]) -> dict[str, Any]:
    hints = typing.get_type_hints(settings)
    return {field.name: hints[field.name] for field in dataclasses.fields(settings)}


def _unknown(name: str, value: Any, kinds: Mapping[str, Any], method: type[Method]) -> str:
    if isinstance(value, dict) and value.keys() & kinds.keys():
        return f"settings go at the top of the file, not under [{name}]. Delete that line."
    if owners := [other.name for other in METHODS.values() if name in _kinds(other)]:
        return f"{name!r} is a setting of {' and '.join(owners)}, not of {method.name}."
    for table, fields in TABLE_FIELDS.items():
        if name in fields:
            return f"{name!r} goes under [{table}]."
    return (
        f"there is no setting {name!r}. {suggest(name.lower(), kinds)} "
        "The task's own go under [parameters], [imperfections] and [specifications]."
    )


def settings_text(run: Checkpoint) -> str:
    """Return the settings file with which `--config` repeats a run."""
    origin, actuators = run.origin, run.wiring.action.size
    imperfections = dict(origin.imperfections)
    for name in ACTUATOR_IMPERFECTIONS:
        if actuators == 2 and isinstance(imperfections.get(name), list):  # else it is ambiguous
            imperfections[name] = {ALL: imperfections[name]}
    settings = {
        "task": origin.task or None,
        "method": origin.method,
        "seed": origin.seed,
        "frame_skip": origin.frame_skip,
        "change_penalty": origin.change_penalty,
        **plain_settings(run.budget),
        **run.settings,
        "parameters": origin.parameters,
        "imperfections": imperfections,
        "specifications": origin.specifications or None,
    }
    return tomli_w.dumps({name: value for name, value in settings.items() if value is not None})
