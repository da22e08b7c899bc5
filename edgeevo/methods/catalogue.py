"""The methods, by the names that commands and run folders use."""

from edgeevo.core.errors import InputError, suggest
from edgeevo.methods.learner import Method
from edgeevo.methods.neat import Neat

METHODS: dict[str, type[Method]] = {method.name: method for method in (Neat,)}


def method_named(name: str) -> type[Method]:
    if name not in METHODS:
        raise InputError(f"Unknown method {name!r}. {suggest(name, METHODS)}")
    return METHODS[name]
