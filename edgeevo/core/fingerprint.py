"""A digest of everything that a function's machine code depends on.

numba checks only the file that a cached function stands in, so it would go on running old code
after an edit to a helper or a constant elsewhere. Kernels are cached under this digest instead.
"""

import dis
import enum
import functools
import hashlib
import itertools
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from edgeevo.core.errors import PlantError

# What these packages define changes only with their version, which the digest also holds.
LIBRARIES = ("builtins", "math", "cmath", "operator", "_operator", "numpy", "numba", "llvmlite")
LITERALS = (bool, int, float, complex, str, bytes, type(None), type(...), slice, range)


def code_objects(code: types.CodeType) -> Iterator[types.CodeType]:
    """A function's code, and that of the functions and comprehensions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from code_objects(constant)


def globals_used(function: types.FunctionType) -> list[str]:
    """The globals that a function reads."""
    return sorted(_reads(function.__code__)[0] & function.__globals__.keys())


def chained_attributes(function: types.FunctionType) -> list[str]:
    """The attributes that a function asks of anything but its own arguments, such as modules."""
    return sorted(_reads(function.__code__)[1])


@functools.cache
def _reads(outer: types.CodeType) -> tuple[set[str], set[str]]:
    names, attributes = set(), set()
    for code in code_objects(outer):
        arguments = code.co_varnames[: code.co_argcount]
        for before, this in itertools.pairwise(dis.get_instructions(code)):
            if this.opname == "LOAD_GLOBAL":
                names.add(this.argval)
            elif this.opname in ("LOAD_ATTR", "LOAD_METHOD") and before.argval not in arguments:
                attributes.add(this.argval)
    return names, attributes


def is_from_library(value: object) -> bool:
    module = value.__name__ if isinstance(value, types.ModuleType) else None
    module = module or getattr(value, "__module__", None) or ""
    return isinstance(value, np.ufunc) or module.partition(".")[0] in LIBRARIES


def fingerprint(*values: object) -> str:
    """Follows functions through their globals, closures and defaults; refuses what it cannot."""
    digest = hashlib.sha256()
    visited: dict[int, int] = {}

    def add(*parts: object) -> None:
        digest.update(repr(parts).encode())

    def visit(value: Any, name: str, names: list[str], inside: frozenset[int]) -> None:
        value = getattr(value, "py_func", value) if callable(value) else value
        if isinstance(value, enum.Enum):
            add(value.name, value.value)
        elif isinstance(value, (*LITERALS, np.generic, np.dtype)):
            add(value)
        elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
            add(value.dtype, value.shape, hashlib.sha256(value.tobytes()).digest())
        elif isinstance(value, frozenset):
            add(sorted(map(repr, value)))
        elif isinstance(value, tuple | list):
            add(len(value), getattr(value, "_fields", None))
            for item in value:
                visit(item, name, names, inside)
        elif isinstance(value, types.CodeType):
            add(value.co_code, value.co_names, value.co_varnames, value.co_argcount)
            visit(value.co_consts, name, names, inside)
        elif isinstance(value, types.ModuleType):
            add(value.__name__)
            if not is_from_library(value) and id(value) not in inside:
                for attribute in (each for each in names if each in vars(value)):
                    visit(getattr(value, attribute), attribute, names, inside | {id(value)})
        elif isinstance(value, enum.EnumMeta):
            visit(tuple(value), name, names, inside)
        elif isinstance(value, type):
            add(value.__qualname__, getattr(value, "_fields", None))
            visit(tuple(getattr(value, "_field_defaults", {}).values()), name, names, inside)
        elif callable(value) and is_from_library(value):
            add(getattr(value, "__module__", None), getattr(value, "__name__", None))
        elif hasattr(value, "_defn"):  # an intrinsic, whose globals are LLVM's types
            visit(value._defn.__code__, name, names, inside)
        elif isinstance(value, types.FunctionType):
            visit_function(value)
        else:
            raise PlantError(
                f"The plant uses {name!r}, a {type(value).__name__}, which cannot be compiled in. "
                "Use numbers, tuples, NamedTuples, numpy arrays and plain functions."
            )

    def visit_function(function: types.FunctionType) -> None:
        if id(function) in visited:
            add("as before", visited[id(function)])
            return
        visited[id(function)] = len(visited)
        names = chained_attributes(function)
        reached = {
            "code": function.__code__,
            "a default argument": (
                function.__defaults__,
                tuple((function.__kwdefaults__ or {}).items()),
            ),
        }
        cells = (cell.cell_contents for cell in function.__closure__ or ())
        reached |= zip(function.__code__.co_freevars, cells, strict=True)
        scope = function.__globals__
        for name, value in [*reached.items(), *((n, scope[n]) for n in globals_used(function))]:
            visit(value, name, names, frozenset())

    visit(values, "a value", [], frozenset())
    return digest.hexdigest()[:20]


@functools.cache
def core_sources() -> str:
    """A digest of the modules that extend numba, whose effects no global reveals."""
    sources = sorted(Path(__file__).parent.glob("*.py"))
    texts = (path.read_bytes() for path in sources)
    return hashlib.sha256(b"".join(text for text in texts if b"from numba" in text)).hexdigest()
