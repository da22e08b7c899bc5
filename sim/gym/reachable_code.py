"""The code and the values that a Gymnasium environment's own classes and functions can reach."""

import dis
import functools
import sys
import types
import zlib
from collections.abc import Callable, Container, Iterable, Iterator
from typing import Any

import numpy as np

from edgeevo.core.jit.fingerprint import LITERALS, code_objects, fingerprint
from edgeevo.core.libraries import INSTALLED

Numbers = tuple[Any, ...]
NumbersRead = dict[str, set[str]]  # for each function by name, the numbers that it reads, as text

LONGEST_CONSTANT = 1000  # A longer list or dict is taken for data that is being logged.
_NAMING = "LOAD_GLOBAL", "LOAD_DEREF", "IMPORT_NAME", "STORE_GLOBAL", "STORE_DEREF"


class EnvironmentCode:
    """The user's code behind one environment, as it was when this was made.

    Attributes:
        digest: A digest of that code and its constants, or "" if none of it is the user's.
        numbers: The numbers that each of the user's functions reads by name.
    """

    def __init__(self, make: Callable[[], Any], environment: Any) -> None:
        self._package = type(environment.unwrapped).__module__.partition(".")[0]
        self._roots = [make, *_code_of(environment)]
        reached = self.reached()
        self._constants, read = _constants_in(reached), _numbers_read(reached, self._package)
        digests = {fingerprint(function.__code__, numbers) for function, numbers in read}
        self.digest = fingerprint(*sorted(digests)) if digests else ""
        self.numbers: NumbersRead = {}
        for function, numbers in read:
            name = f"{function.__module__}.{function.__qualname__}"
            self.numbers.setdefault(name, set()).add(repr(numbers))

    def reached(self) -> list[Any]:
        """Return all that the code reaches now, in the user's files and its own package."""
        found, opened, waiting = [], set(), list(self._roots)
        while waiting:
            found.append(value := waiting.pop())
            if id(value) not in opened:
                opened.add(id(value))
                waiting.extend(_contents(value, self._package))
        return found

    def has_changed(self) -> bool:
        """Return whether any code or constant that it reaches has been changed since."""
        return _constants_in(self.reached()) != self._constants


def layers_of(environment: Any) -> Iterator[Any]:
    """Yield an environment's wrappers from the outermost, and then the environment itself."""
    yield environment
    if environment is not environment.unwrapped and hasattr(environment, "env"):
        yield from layers_of(environment.env)


def _code_of(environment: Any) -> list[Any]:
    """Return the classes of its layers and of their members, and any functions they hold."""
    held = (value for layer in layers_of(environment) for value in (layer, *vars(layer).values()))
    code = types.FunctionType, types.BuiltinFunctionType, types.MethodType, types.ModuleType
    return [value if isinstance(value, code) else type(value) for value in held]


def _constants_in(values: Iterable[Any]) -> list[object]:
    """Return a copy of the code and plain data, to tell later whether any has changed."""
    return [
        zlib.crc32(value.tobytes()) if isinstance(value, np.ndarray) else value
        for value in values
        if isinstance(value, (*LITERALS, types.CodeType, np.ndarray, np.generic))
    ]


def _numbers_read(values: Iterable[Any], package: str) -> list[tuple[types.FunctionType, Numbers]]:
    """Return the user's functions among `values`, each with the numbers that it reads by name.

    Unlike `_constants_in`, this leaves out whatever an episode may change, so a run can record it.
    """
    functions = [v for v in values if isinstance(v, types.FunctionType) and _is_own(v, package)]
    assigned = {
        names[1]
        for function in functions
        for names in _dotted_names(function.__code__)
        if names[0] in ("STORE_GLOBAL", "STORE_DEREF")
    }
    return [
        (each, tuple(filter(_is_numeric, (each.__defaults__, *_named_by(each, assigned)))))
        for each in functions
    ]


def _is_numeric(value: Any) -> bool:
    return all(map(_is_numeric, value)) if type(value) is tuple else isinstance(value, int | float)


def _contents(value: Any, package: str) -> Iterable[Any]:
    if isinstance(value, tuple | list | dict):
        items = value.values() if isinstance(value, dict) else value
        return list(items) if len(value) <= LONGEST_CONSTANT else ()
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    if isinstance(value, types.MethodType | staticmethod | classmethod):
        return [value.__func__]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, types.ModuleType) or not _is_own(value, package):
        return ()
    if isinstance(value, types.FunctionType):
        return [value.__code__, value.__defaults__, *_named_by(value)]
    bases = value.__bases__ if isinstance(value, type) else (type(value),)
    members = getattr(value, "__dict__", {}).items()
    return [*bases, *(each for name, each in members if name != "__slotnames__")]  # pickle adds it


def _is_own(value: Any, package: str) -> bool:
    module = (value if isinstance(value, type | types.FunctionType) else type(value)).__module__
    top = str(module).partition(".")[0]
    if top in ("gymnasium", "edgeevo", *sys.builtin_module_names):
        return False
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    return top in (package, "__main__") or not file.startswith(INSTALLED)


def _named_by(function: types.FunctionType, skipped: Container[str] = ()) -> Iterator[Any]:
    """Yield the values that a function names. `np.random.normal` names only the last."""
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    enclosed = {name: cell.cell_contents for name, cell in cells if cell != types.CellType()}
    scopes: dict[str, Any] = {
        "LOAD_GLOBAL": function.__globals__,
        "LOAD_DEREF": enclosed,
        "IMPORT_NAME": sys.modules,
    }
    for operation, name, *attributes in _dotted_names(function.__code__):
        if operation not in scopes or name in skipped:
            continue
        value = scopes[operation].get(name)
        for attribute in attributes:
            if isinstance(value, types.ModuleType):
                value = getattr(value, attribute, None)
        yield value


@functools.cache
def _dotted_names(outer: types.CodeType) -> list[list[str]]:
    """Return each dotted name as the operation on its first part, followed by its parts."""
    found: list[list[str]] = []
    for code in code_objects(outer):
        current: list[str] = []
        for instruction in dis.get_instructions(code):
            if instruction.opname in _NAMING:
                found.append(current := [instruction.opname, instruction.argval])
            elif instruction.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                current.append(instruction.argval)
            else:
                current = []
    return found
