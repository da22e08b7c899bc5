"""Compiles users' plain Python into a kernel. Their functions are cloned, never changed."""

import dis
import types
from typing import Any

import numba
import numpy as np
from numba.cpython import hashing  # noqa: F401 - cached code with a set or dict links to it

from edgeevo.core.errors import PlantError
from edgeevo.core.jit import tuple_support  # noqa: F401 - it extends numba
from edgeevo.core.jit.decorators import compiled, intrinsic
from edgeevo.core.jit.fingerprint import chained_attributes, globals_used, is_from_library
from edgeevo.core.jit.math_rewrite import PlantCompiler, vectorisable_version
from edgeevo.core.jit.rng import stream_type


class FunctionCloner:
    """Makes compilable copies of users' functions and of the values that they reach."""

    def __init__(self) -> None:
        self._clones: dict[int, Any] = {}

    def clone(self, value: Any, names: list[str], inside: frozenset[int] = frozenset()) -> Any:
        """Return the copy of a value. `names` are the attributes that may be read from a module."""
        if isinstance(value, types.ModuleType):
            return value if id(value) in inside else self._module(value, names, inside)
        if type(value) is tuple:
            return tuple(self.clone(item, names, inside) for item in value)
        if type(value) is list and all(isinstance(item, int | float) for item in value):
            # numba takes no global list. A tuple of one type is indexed and added as a list is.
            return tuple(np.array(value).tolist())
        if not callable(value) or isinstance(value, type):
            return value
        function = getattr(value, "py_func", value)
        if isinstance(function, types.FunctionType) and not is_from_library(function):
            return self._function(function)
        return vectorisable_version(value)

    def _module(self, module: types.ModuleType, names: list[str], inside: frozenset[int]) -> Any:
        proxy = types.ModuleType(module.__name__)
        for name in names:
            if hasattr(module, name):
                value = self.clone(getattr(module, name), names, inside | {id(module)})
                setattr(proxy, name, value)
        return proxy

    def _function(self, function: types.FunctionType) -> Any:
        if id(function) not in self._clones:
            if any(op.opname == "PUSH_EXC_INFO" for op in dis.get_instructions(function)):
                raise PlantError("Compiled arithmetic never raises, so `try` would catch nothing.")
            # Loading cached code imports this name, and the user's module may be gone by then.
            scope: dict[str, Any] = {"__name__": __name__}
            cells = tuple(types.CellType() for _ in function.__closure__ or ())
            clone = types.FunctionType(function.__code__, scope, None, function.__defaults__, cells)
            clone.__kwdefaults__ = function.__kwdefaults__
            # An index past a user's table must raise, not read whatever lies there.
            self._clones[id(function)] = compiled(
                clone, forceinline=True, boundscheck=True, pipeline_class=PlantCompiler
            )
            names = chained_attributes(function)
            for name in globals_used(function):
                scope[name] = self.clone(function.__globals__[name], names)
            for cell, original in zip(cells, function.__closure__ or (), strict=True):
                cell.cell_contents = self.clone(original.cell_contents, names)
        return self._clones[id(function)]


@intrinsic
def blank_state(typing: Any, reset: Any, step: Any, action: Any, p: Any) -> Any:
    """Return zeros of the type that holds every state that `reset` and `step` return.

    People start a speed at the integer 0. If it stayed an integer, it would never move.
    """
    start = typing.resolve_function_type(reset, (p, stream_type), {})
    kind = numba.types.unliteral(start.return_type)
    while True:
        stepped = typing.resolve_function_type(step, (kind, action, p, stream_type), {})
        narrower, kind = kind, _unify(typing, kind, stepped.return_type[0])
        if kind == narrower:
            break
    return kind(reset, step, action, p), lambda context, *_: context.get_constant_null(kind)


def _unify(typing: Any, one: Any, other: Any) -> Any:
    if not isinstance(one, numba.types.BaseTuple):
        return typing.unify_types(one, numba.types.unliteral(other))
    items = [_unify(typing, *pair) for pair in zip(one, other, strict=True)]
    named = getattr(one, "instance_class", None) or getattr(other, "instance_class", None)
    return numba.types.BaseTuple.from_types(items, named)
