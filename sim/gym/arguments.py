"""The arguments of an environment's constructor, which a policy file records."""

import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

from edgeevo.core.errors import InputError, MissingArgumentError, suggest

_OWN_FILE = "name a file that ends in `task = ee.from_gymnasium(lambda: MyEnv(...))`."


class Constructor(NamedTuple):
    """The keyword arguments that a class or function takes."""

    defaults: dict[str, Any]  # `inspect.Parameter.empty` for an argument that has none
    takes_any: bool  # it has **kwargs

    @classmethod
    def of(cls, function: Callable[..., Any], /, **defaults: Any) -> Self:
        """Return what `function` takes, with these further defaults."""
        listed = inspect.signature(function).parameters.values()
        own = {
            each.name: each.default
            for each in listed
            if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
        }
        return cls(own | defaults, any(each.kind == each.VAR_KEYWORD for each in listed))

    @property
    def numbers(self) -> dict[str, Any]:
        """The defaults that are finite numbers. They are the task's parameters."""
        return {
            name: value
            for name, value in self.defaults.items()
            if isinstance(value, int | float) and math.isfinite(value) and not name.startswith("_")
        }

    def checked(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Return the arguments as a policy file gives them back, so that every load is alike."""
        for name in arguments:
            if name not in self.defaults and not self.takes_any:
                hint = suggest(name, self.defaults)
                raise InputError(f"The environment has no parameter {name!r}. {hint}")
        return {name: _as_stored(name, value) for name, value in arguments.items()}

    def require_complete(self, arguments: Mapping[str, Any]) -> None:
        """Refuse to leave out an argument that has no default."""
        empty = (name for name, value in self.defaults.items() if value is inspect.Parameter.empty)
        if missing := [name for name in empty if name not in arguments]:
            flags = " ".join(f"--set {name}=VALUE" for name in missing)
            raise MissingArgumentError(
                f"The environment has no default for {' or '.join(missing)}. Give {flags}, or "
                + _OWN_FILE
            )


def _as_stored(name: str, value: Any) -> Any:
    """Return the value with lists for tuples, if both JSON and a run's TOML can hold it."""
    if isinstance(value, list | tuple):
        return [_as_stored(name, each) for each in value]
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {key: _as_stored(name, each) for key, each in value.items()}
    if type(value) in (str, bool, int) or (type(value) is float and math.isfinite(value)):
        return value
    raise InputError(
        f"A policy file cannot record {value!r} for {name}. It takes text, finite numbers, true "
        f"and false, and lists and tables of those. For any other value, {_OWN_FILE}"
    )
