"""A digest of a function and of all the code and constants that it reaches."""

import collections
import dis
import enum
import functools
import hashlib
import itertools
import random
import sys
import types
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from edgeevo.core.errors import PlantError

# What these packages define changes only with their version, which the digest also holds.
LIBRARIES = ("builtins", "math", "cmath", "operator", "_operator", "numpy", "numba", "llvmlite")
LARGE_LIBRARIES = ("scipy", "control", "pandas", "sympy", "casadi", "torch", "jax", "sklearn")
LITERALS = (bool, int, float, complex, str, bytes, type(None), type(...), slice, range)


def code_objects(code: types.CodeType) -> Iterator[types.CodeType]:
    """Yield a function's code, and that of the functions and comprehensions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from code_objects(constant)


def globals_used(function: types.FunctionType) -> list[str]:
    """Return the names of the globals that a function reads."""
    return sorted(_reads(function.__code__)[0] & function.__globals__.keys())


def chained_attributes(function: types.FunctionType) -> list[str]:
    """Return the attributes that a function reads from anything but its arguments."""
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
    """Return whether a module or function belongs to one of the LIBRARIES."""
    module = value.__name__ if isinstance(value, types.ModuleType) else None
    module = module or getattr(value, "__module__", None) or ""
    return isinstance(value, np.ufunc) or module.partition(".")[0] in LIBRARIES


def fingerprint(*values: object) -> str:
    """Return the values' digest. Policy files store it, so it must stay the same for old code.

    It raises a PlantError for a value that numba could not compile in, such as a dict.
    """
    return _StoredDigest().of(*values)


class Place(NamedTuple):
    """The place in the code at which a value was reached."""

    name: str
    attributes: Sequence[str] = ()  # those that the code may ask of a module
    modules: frozenset[int] = frozenset()  # the ids of those on the way here


class Digest:
    """A hash that follows functions through their globals, closures and default arguments."""

    def __init__(self) -> None:
        self._hash = hashlib.sha256()
        self._visited: dict[int, int] = {}

    def of(self, *values: object) -> str:
        """Return the digest of the values as 20 hexadecimal digits."""
        self.visit(values, Place("a value"))
        return self._hash.hexdigest()[:20]

    def add(self, *parts: object) -> None:
        """Hash the text of the parts."""
        self._hash.update(repr(parts).encode())

    def visit(self, value: Any, place: Place) -> None:
        """Hash a value and everything that it reaches."""
        value = getattr(value, "py_func", value) if callable(value) else value
        if isinstance(value, enum.Enum):
            self.add(value.name, value.value)
        elif isinstance(value, (*LITERALS, np.generic, np.dtype)):
            self.add(value)
        elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
            self.add(value.dtype, value.shape, hashlib.sha256(value.tobytes()).digest())
        elif isinstance(value, frozenset):
            self.add(sorted(map(repr, value)))
        elif isinstance(value, tuple | list):
            self.add(len(value), getattr(value, "_fields", None))
            for item in value:
                self.visit(item, place)
        elif isinstance(value, types.CodeType):
            self.add(value.co_code, value.co_names, value.co_varnames, value.co_argcount)
            self.visit(value.co_consts, place)
        elif isinstance(value, types.ModuleType):
            self.visit_module(value, place)
        elif isinstance(value, enum.EnumMeta):
            self.visit(tuple(value), place)
        elif isinstance(value, type):
            self.add(value.__qualname__, getattr(value, "_fields", None))
            self.visit(tuple(getattr(value, "_field_defaults", {}).values()), place)
        elif callable(value) and is_from_library(value) and not _holds_data(value):
            self.add(getattr(value, "__module__", None), getattr(value, "__name__", None))
        elif callable(value) and isinstance(getattr(value, "_defn", None), types.FunctionType):
            self.visit_intrinsic(value._defn, place)
        elif isinstance(value, types.FunctionType):
            self.visit_function(value)
        else:
            self.visit_other(value, place)

    def visit_module(self, module: types.ModuleType, place: Place) -> None:
        """Hash the attributes that the code reads from a module, unless it is a library."""
        self.add(module.__name__)
        if is_from_library(module) or id(module) in place.modules:
            return
        for name in place.attributes:
            if name in vars(module):
                inner = Place(name, place.attributes, place.modules | {id(module)})
                self.visit(getattr(module, name), inner)

    def visit_function(self, function: types.FunctionType) -> None:
        """Hash a function's code and the values that it refers to."""
        if id(function) in self._visited:
            self.add("as before", self._visited[id(function)])
            return
        self._visited[id(function)] = len(self._visited)
        attributes = chained_attributes(function)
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
            self.visit(value, Place(name, attributes))

    def visit_intrinsic(self, definition: Any, place: Place) -> None:
        """Hash the Python function that defines an intrinsic."""
        self.visit(definition.__code__, place)

    def visit_other(self, value: Any, place: Place) -> None:
        """Refuse a value that compiled code cannot use."""
        raise PlantError(f"It cannot use {place.name!r}, a {type(value).__name__}.")


class _StoredDigest(Digest):
    """A digest that refuses a class whose methods it would miss."""

    def visit(self, value: Any, place: Place) -> None:
        is_class = isinstance(value, type) and not issubclass(value, tuple | enum.Enum)
        if is_class and not is_from_library(value):
            self.visit_other(value, place)
        super().visit(value, place)


class PlantDigest(Digest):
    """A digest of any plant, which also follows dicts, objects and the methods of classes.

    Attributes:
        has_shared_generator: Whether the code reaches a random generator that outlives a call.
    """

    has_shared_generator = False

    def __init__(self) -> None:
        super().__init__()
        self._objects: list[Any] = []  # kept, so that no id in `_visited` is used again

    def visit(self, value: Any, place: Place) -> None:
        if is_shared_generator(value) or (value is np and "random" in place.attributes):
            self.has_shared_generator = True
        elif isinstance(value, types.MethodType):
            self.visit((value.__func__, value.__self__), place)
        elif isinstance(value, functools.partial):
            self.visit((value.func, value.args, value.keywords), place)
        elif isinstance(value, type | types.FunctionType | types.ModuleType) and _is_foreign(value):
            self.add(value.__name__)
        elif isinstance(value, type) and value.__module__ == "edgeevo.sim.task":
            self.add(value.__name__)  # a Task that a plant calls counts by its data alone
        elif isinstance(value, type):
            self._visit_class(value, place)
        elif isinstance(value, list) and not self._is_new(value):
            return
        else:
            if isinstance(value, tuple) and type(value) is not tuple:
                self.visit(type(value), place)
            super().visit(value, place)

    def _visit_class(self, kind: type, place: Place) -> None:
        if self._is_new(kind):
            self.add(kind.__qualname__, getattr(kind, "_fields", None))
            self.visit(kind.__bases__, place)
            for name, member in vars(kind).items():
                function = getattr(member, "fget", None) or getattr(member, "__func__", member)
                if isinstance(function, types.FunctionType) or not name.startswith("_"):
                    self.visit(getattr(function, "func", function), place)

    def visit_other(self, value: Any, place: Place) -> None:
        if not self._is_new(value):
            return
        self.visit(type(value), place)
        if isinstance(value, Mapping):
            self.visit(tuple(value.items()), place)
        elif isinstance(value, set):
            self.visit(frozenset(value), place)
        elif isinstance(value, np.ndarray | collections.deque):
            self.visit(tuple(value), place)
        kind = type(value)
        held = {  # but not what it has cached so far, such as a Task's compiled plant
            name: each
            for name, each in getattr(value, "__dict__", {}).items()
            if not isinstance(getattr(kind, name, None), functools.cached_property)
        }
        held |= {name: getattr(value, name, None) for name in getattr(kind, "__slots__", ())}
        if _is_foreign(kind) and not isinstance(value, types.SimpleNamespace):
            # Only a library object's data counts. The rest may differ from process to process.
            data = np.ndarray, float, tuple, list, types.FunctionType
            held = {name: each for name, each in held.items() if isinstance(each, data)}
        self.visit(tuple(held.items()), place)

    def _is_new(self, value: object) -> bool:
        if id(value) in self._visited:
            self.add("as before", self._visited[id(value)])
            return False
        self._visited[id(value)] = len(self._visited)
        self._objects.append(value)
        return True


def _holds_data(function: object) -> bool:
    """Return whether a callable of numpy's was made by the user, as a polynomial is."""
    is_series = type(function).__module__.startswith("numpy.polynomial")
    return is_series or isinstance(function, np.poly1d | np.vectorize)


def _is_foreign(value: Any) -> bool:
    """Return whether a module, class or function is from Python, pytest or a numerical library."""
    name = value.__name__ if isinstance(value, types.ModuleType) else value.__module__ or ""
    package = name.partition(".")[0]
    libraries = *LIBRARIES, *LARGE_LIBRARIES, "_pytest"  # which a test module's `assert` calls
    return package in libraries or package in sys.stdlib_module_names


def is_shared_generator(value: object) -> bool:
    """Return whether it is a random generator, one of its methods, or a module that has one."""
    is_method = isinstance(value, types.MethodType | types.BuiltinMethodType)
    owner = value.__self__ if is_method else value  # type: ignore[attr-defined]
    generators = (random.Random, np.random.RandomState, np.random.Generator)
    return isinstance(owner, generators) or value is random or value is np.random
