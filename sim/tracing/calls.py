"""Calls, operators and attributes: which are traced into, which are stood in for, and which run."""

import abc
import copy
import dataclasses
import enum
import functools
import inspect
import itertools
import math
import operator
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from edgeevo.core.jit.fingerprint import is_shared_generator
from edgeevo.core.jit.graph import TraceError
from edgeevo.core.jit.rng import Stream
from edgeevo.sim.tracing import arrays, complex_numbers, indexing, library, loops, symbols, tables
from edgeevo.sim.tracing.arrays import Complex, Masked, adopt, is_constant, protect
from edgeevo.sim.tracing.complex_numbers import is_complex
from edgeevo.sim.tracing.forms import copied, flatten, unflatten
from edgeevo.sim.tracing.memory import ChangeTracker, readable
from edgeevo.sim.tracing.symbols import SCALARS, Symbol, kind_of

LIBRARIES = {*sys.stdlib_module_names, "numpy", "scipy", "numba"} - {"__main__"}
# With constant arguments, what these define can be called once and for all.
PURE_MODULES = (
    "math",
    "cmath",
    "itertools",
    "numpy",
    "scipy.linalg",
    "scipy.special",
    "scipy.interpolate",
)
IMPURE_MODULES = "numpy.random.", "numpy.ctypeslib."
PURE_BUILTINS = {
    range,
    slice,
    str,
    float,
    int,
    bool,
    round,
    divmod,
    complex,
    sorted,
    frozenset,
    set,
}
# These look at the form of their arguments, and not at any number in them.
ON_CONTAINERS = {len, tuple, list, dict, types.SimpleNamespace, super}
ITERATORS = {zip, enumerate, reversed, itertools.product, itertools.chain}
ITERATORS |= {itertools.pairwise, itertools.combinations, itertools.permutations}
READING_METHODS = {
    "get",
    "keys",
    "values",
    "items",
    "copy",
    "index",
    "count",
    "_replace",
    "_asdict",
}
CHANGING_METHODS = {"append", "extend", "insert", "pop", "reverse", "update", "clear", "setdefault"}
ARRAY_ATTRIBUTES = {"T", "mT", "shape", "ndim", "size", "real"}
ARRAY_VIEWS = {"reshape", "ravel", "flatten", "copy", "transpose", "squeeze", "swapaxes", "item"}
SHARED_GENERATOR = (
    "The plant draws from a shared random generator, so no seed could repeat a run. Draw from the "
    "`random` that reset and step are given: random.uniform(low, high), random.normal(mean, "
    "deviation), random.integers(count)."
)
REFLECTED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "eq": "eq", "ne": "ne"}


class Inline:
    """A function of the tracer's own, or one that traced code defines. It takes symbols."""

    def __init__(self, run: Callable[..., Any]) -> None:
        self.run = run


class Lazy:
    """A generator expression, or an iterator such as `zip`, which reads each item when it is due.

    A second use is refused: it may be on the other side of a branch, and would find no items left.
    """

    def __init__(self, items: Iterator[Any], *, runs_code: bool = True) -> None:
        self._items: Iterator[Any] | None = items
        self.runs_code = runs_code  # of the plant's, which may draw or change something

    def __iter__(self) -> Iterator[Any]:
        items, self._items = self._items, None
        if items is None:
            raise TraceError("This generator or iterator is used twice. Make it a list.")
        return items


def is_users(value: Any) -> bool:
    """Whether a function or a class comes from outside Python itself, numpy and scipy."""
    module = getattr(value, "__module__", None) or ""
    return module.partition(".")[0] not in LIBRARIES


def _is_pure(function: Any) -> bool:
    module = f"{getattr(function, '__module__', '')}."
    is_io = getattr(function, "__name__", "").startswith(("load", "save", "seterr", "fromfile"))
    return isinstance(function, np.ufunc) or (
        module.startswith(PURE_MODULES) and not module.startswith(IMPURE_MODULES) and not is_io
    )


def _stand_in(function: Any) -> Any:
    name = getattr(function, "__name__", "")
    modules = [sys.modules.get(module) for module in ("scipy.linalg", "scipy.special")]
    if name in library.SCIPY_STAND_INS and any(getattr(m, name, 0) is function for m in modules):
        return library.SCIPY_STAND_INS[name]
    return library.STAND_INS.get(function)


def _special(value: Any, name: str) -> Any:
    """A method that the user has written for the class of `value`, or None."""
    method = getattr(type(value), name, None)
    is_written = isinstance(method, types.FunctionType) and not isinstance(
        value, Symbol | Lazy | Masked | Complex
    )
    return method if is_written and is_users(method) else None


class Calls(abc.ABC):
    """Everything that traced code does to objects. A subclass runs the bodies of functions."""

    def __init__(self) -> None:
        self.memory = ChangeTracker()
        self._builtins: library.Table = {
            abs: lambda x: self.operate(operator.abs, x),
            pow: lambda x, y: self.operate(operator.pow, x, y),
            sum: self._sum,
            math.fsum: self._sum,
            min: functools.partial(self._extreme, operator.lt),
            max: functools.partial(self._extreme, operator.gt),
            any: functools.partial(self._first, True),
            all: functools.partial(self._first, False),
            map: lambda f, *columns: Lazy(self.call(f, *row) for row in self.call(zip, *columns)),
            isinstance: lambda value, kind: isinstance(_example(value), kind),
            np.isscalar: lambda value: isinstance(value, SCALARS),
            getattr: self.get_attribute,
            hasattr: hasattr,
            type: lambda value: type(_example(value)),
            functools.partial: functools.partial,
            functools.reduce: self._reduce,
            copy.copy: functools.partial(self._copy, lambda item: item),
            copy.deepcopy: self._deep_copy,
            copied: self._deep_copy,
            flatten: lambda value: self.memory.own(flatten(value)),
            unflatten: lambda like, numbers: unflatten(like, numbers, self.memory.own),
            dataclasses.replace: self._replace,
            np.errstate: lambda **_: np.errstate(),
            np.fill_diagonal: lambda a, val: self.memory.write(a, np.diag_indices(len(a)), val),
            Stream._fraction: self._draw,
            loops.repeat: lambda count, turn, state: loops.traced_repeat(
                self.memory, count, functools.partial(self.call, turn), state
            ),
            **library.PRIMITIVES,
        }

    @abc.abstractmethod
    def run(self, function: types.FunctionType, arguments: Any, options: Any) -> Any:
        """Trace the body of a function."""

    def call(self, function: Any, /, *arguments: Any, **options: Any) -> Any:
        """Call a function, by tracing its body, using its stand-in or running it."""
        if isinstance(function, Inline):
            return function.run(*arguments, **options)
        if isinstance(function, functools.partial):
            options = function.keywords | options
            return self.call(function.func, *function.args, *arguments, **options)
        if isinstance(function, types.MethodType) and is_users(function.__func__):
            return self.call(function.__func__, function.__self__, *arguments, **options)
        if method := _special(function, "__call__"):
            return self.call(method, function, *arguments, **options)
        if isinstance(function, np.vectorize):
            return arrays.elementwise(functools.partial(self.call, function.pyfunc))(*arguments)
        if isinstance(function, np.poly1d):
            return self.call(np.polyval, function.coeffs, *arguments)
        if isinstance(function, types.BuiltinMethodType) and function.__name__ == "outer":
            (left, right), ufunc = map(arrays.as_array, arguments), function.__self__
            return self.call(ufunc, left.reshape(left.shape + (1,) * right.ndim), right, **options)
        if is_shared_generator(function):
            raise TraceError(SHARED_GENERATOR)
        if function in self._builtins:
            return self._builtins[function](*arguments, **options)
        if hasattr(function, "py_func") or hasattr(function, "cache_info"):  # numba's, lru_cache
            return self.call(function.__wrapped__, *arguments, **options)
        if isinstance(function, types.FunctionType) and is_users(function):
            return self.run(function, arguments, options)
        if isinstance(function, type) and is_users(function):
            return self._instance(function, arguments, options)
        return self._library(function, arguments, options)

    def _library(self, function: Any, arguments: Any, options: dict[str, Any]) -> Any:
        if function in ON_CONTAINERS:
            if function in (tuple, list) and arguments:
                arguments = (self.iterate(*arguments),)
            return self.memory.own(function(*arguments, **options))
        if function in ITERATORS:
            sources = [self.iterate(each) for each in arguments]
            runs_code = any(isinstance(each, Lazy) and each.runs_code for each in sources)
            return Lazy(function(*sources, **options), runs_code=runs_code)
        if function in library.OPERATORS:
            return self.operate(function, *arguments)
        if (out := options.pop("out", None)) is not None:
            mask = options.pop("where", True) if isinstance(function, np.ufunc) else True
            result = self._library(function, arguments, options)
            self.memory.write(out, ..., result if mask is True else arrays.where(mask, result, out))
            return out
        arguments = protect([[*each] if isinstance(each, Lazy) else each for each in arguments])
        if any(each is object for each in (*arguments, *options.values())):
            raise TraceError("An array of objects cannot be traced.")
        if function in library.MAKERS:
            return library.MAKERS[function](*arguments, **options)
        if function in library.REARRANGING:
            dtype = options.pop("dtype", None)
            if function in library.KEEPING_TYPE and not {"prepend", "append"} & set(options):
                dtype = arrays.kind_of_array(arrays.as_array(arguments[0]))
            result = adopt(function(*arguments, **options))
            return result if dtype is None else arrays.array(result, dtype)
        on_numbers = all(isinstance(each, SCALARS) for each in arguments)
        if is_constant([arguments, *options.values()]) and not (
            on_numbers and function in library.COMPILED_MATHS
        ):
            if function in PURE_BUILTINS or _is_pure(function):
                options = {name: arrays.constant(value) for name, value in options.items()}
                result = adopt(function(*arrays.constant(arguments), **options))
                self.memory.freeze_if_viewed(arguments, result)
                return result
        elif function is complex or any(map(is_complex, arguments)):
            return complex_numbers.apply(function, *arguments, **options)
        elif stand_in := _stand_in(function):
            return self.memory.own(stand_in(*arguments, **options))
        elif type(function).__module__.startswith("scipy.interpolate"):
            return tables.call_interpolator(self.memory, function, *arguments, **options)
        elif function is range:
            raise TraceError("The length of this loop is not a constant.")
        name = getattr(function, "__name__", type(function).__name__)
        raise TraceError(
            f"{name} is a library function that cannot be traced. If its result never "
            "changes, compute it once, outside the plant's functions. Otherwise use numpy."
        )

    def _instance(self, kind: Any, arguments: Any, options: dict[str, Any]) -> Any:
        if issubclass(kind, enum.Enum) or (issubclass(kind, tuple) and "_fields" in vars(kind)):
            return kind(*arguments, **options)
        if kind.__new__ is not object.__new__ or not kind.__dictoffset__:
            raise TraceError(f"{kind.__name__} has a __new__ or __slots__, which is not supported.")
        instance = self.memory.own(object.__new__(kind))
        # The `__init__` that `dataclass` writes has no source.
        if hasattr(kind, "__dataclass_fields__") and kind.__init__.__code__.co_filename[0] == "<":
            given = inspect.signature(kind).bind(*arguments, **options).arguments
            for field in dataclasses.fields(kind):
                if field.name in given:
                    vars(instance)[field.name] = given[field.name]
                elif field.default is not dataclasses.MISSING:
                    vars(instance)[field.name] = field.default
                elif field.default_factory is not dataclasses.MISSING:
                    vars(instance)[field.name] = self.call(field.default_factory)
            if hasattr(kind, "__post_init__"):
                self.call(instance.__post_init__)
        elif kind.__init__ is not object.__init__:
            self.call(kind.__init__, instance, *arguments, **options)
        return instance

    def operate(self, function: Any, *operands: Any) -> Any:
        """Apply a function of the `operator` module."""
        if any(map(is_complex, operands)):
            if is_constant(operands):
                return adopt(function(*arrays.constant(operands)))
            return complex_numbers.apply(function, *operands)
        if not all(isinstance(each, (*SCALARS, np.ndarray)) for each in operands):
            name = function.__name__.strip("_")
            names = f"__{name}__", f"__{REFLECTED.get(name, 'r' + name)}__"
            for special, order in zip(names, (operands, operands[::-1]), strict=True):
                method = _special(order[0], special)
                if method and (result := self.call(method, *order)) is not NotImplemented:
                    return result
            if name in ("eq", "ne") and all(type(each) in (tuple, list) for each in operands):
                same = type(operands[0]) is type(operands[1]) and len({*map(len, operands)}) == 1
                same = same and self._first(False, self.call(map, operator.eq, *operands))
                return same if name == "eq" else symbols.logical_not(same)
        result = library.operate(function, *operands)
        return self.memory.own(result) if isinstance(result, list | dict) else result

    def operate_in_place(self, function: Any, target: Any, value: Any) -> Any:
        """Apply an operator as `+=` does, and return the value to assign."""
        if method := _special(target, f"__i{function.__name__.strip('_')}__"):
            return self.call(method, target, value)
        if isinstance(target, dict | set) or (is_complex(target) and np.ndim(target.real)):
            raise TraceError("A dict, a set or a complex array cannot be changed by an operator.")
        result = self.operate(function, target, value)
        if isinstance(target, np.ndarray):
            kind = arrays.kind_of_array(target)
            if symbols.widest(kind, arrays.kind_of_array(arrays.as_array(result))) is not kind:
                raise TraceError(f"An array of {kind.__name__} cannot hold this result.")
            self.set_item(target, ..., result)
        elif isinstance(target, list) and isinstance(result, list):  # with an array, it is an array
            self.set_item(target, slice(None), result)
        else:
            return result
        return target

    def truth(self, value: Any) -> Any:
        """Return `bool(value)`, which may be a symbol."""
        if isinstance(value, np.ndarray):
            value = value.item()
        if isinstance(value, Masked | Complex) or _special(value, "__bool__"):
            raise TraceError(f"The truth of a {type(value).__name__} cannot be traced.")
        return symbols.truth(value) if isinstance(value, SCALARS) else bool(value)

    def iterate(self, items: Any) -> Iterable[Any]:
        """Return what a `for` loop over `items` goes through."""
        if isinstance(items, Iterator) or _special(items, "__iter__"):
            raise TraceError("An iterator cannot be traced. Use a list, a tuple or an array.")
        return protect(items) if isinstance(items, np.ndarray) else items  # type: ignore[no-any-return]

    def get_item(self, container: Any, index: Any) -> Any:
        """Return `container[index]`."""
        if method := _special(container, "__getitem__"):
            return self.call(method, container, index)
        if isinstance(container, Complex):
            return Complex(
                self.get_item(container.real, index), self.get_item(container.imag, index)
            )
        if container is np.r_ or container is np.c_:
            return adopt(container[index])
        return indexing.get_item(self.memory, container, index)

    def set_item(self, container: Any, index: Any, value: Any) -> None:
        """Carry out `container[index] = value`."""
        if method := _special(container, "__setitem__"):
            self.call(method, container, index, value)
        else:
            indexing.set_item(self.memory, container, index, value)

    def get_attribute(self, owner: Any, name: str, *default: Any) -> Any:
        """Return an attribute, tracing the user's property if it is one."""
        if is_complex(owner):
            is_part = name in ("real", "imag")
            return getattr(owner, name) if is_part else functools.partial(getattr(np, name), owner)
        if isinstance(owner, (*SCALARS, np.ndarray, Masked)) and not isinstance(owner, enum.Enum):
            return self._array_attribute(owner, name)
        found = inspect.getattr_static(owner, name, None)
        if isinstance(found, property | functools.cached_property) and not isinstance(owner, type):
            getter = found.fget if isinstance(found, property) else found.func
            if is_users(getter):
                value = self.call(getter, owner)
                if isinstance(found, functools.cached_property) and self.memory.owns(owner):
                    self.set_attribute(owner, name, value)
                return value
        if found is None and (method := _special(owner, "__getattr__")):
            return self.call(method, owner, name)
        value = getattr(owner, name, *default)
        if name == "_make":
            return Inline(value)
        if isinstance(owner, list | dict | tuple) and name in CHANGING_METHODS | READING_METHODS:
            return Inline(functools.partial(self._container_method, owner, name))
        return value

    def set_attribute(self, owner: Any, name: str, value: Any) -> None:
        """Set an attribute of an object that the plant has made."""
        self.memory.changing(owner)
        found = inspect.getattr_static(owner, name, None)
        if isinstance(found, property):
            self.call(found.fset, owner, value)
        elif method := _special(owner, "__setattr__"):
            self.call(method, owner, name, value)
        else:
            vars(owner)[name] = value

    def _container_method(self, owner: Any, name: str, /, *arguments: Any, **options: Any) -> Any:
        if name in CHANGING_METHODS:
            self.memory.changing(owner)
        result = getattr(owner, name)(*arguments, **options)
        return self.memory.own(result) if name in ("copy", "_asdict") else result

    def _array_attribute(self, owner: Any, name: str) -> Any:
        if name == "bit_count":
            return Inline(lambda: symbols.apply(name, int, symbols.absolute(owner)))
        if isinstance(owner, Masked) and name not in ("sum", "prod", "any", "all"):
            raise TraceError("The number of items that this mask selects is not fixed.")
        values: Any = owner if isinstance(owner, Masked) else protect(arrays.as_array(owner))
        if name in ARRAY_ATTRIBUTES:
            return getattr(values, name)
        if name == "dtype":
            return np.dtype(arrays.kind_of_array(values))
        if name in ARRAY_VIEWS:
            return Inline(lambda *sizes, **options: adopt(getattr(values, name)(*sizes, **options)))
        own: library.Table = {
            "astype": lambda dtype: arrays.array(values, dtype)[()],
            "tolist": lambda: self.memory.own(values.tolist()),
            "fill": lambda value: self.memory.write(values, ..., value),
            "sort": lambda: self.memory.write(values, ..., self.call(np.sort, values)),
        }
        if name in own:
            return Inline(own[name])
        if name in ("resize", "put", "partition") or not hasattr(np, name):
            raise TraceError(f"The attribute {name} of an array cannot be traced.")
        return functools.partial(getattr(np, name), owner)

    def _reduce(self, function: Any, items: Any, *start: Any) -> Any:
        return functools.reduce(functools.partial(self.call, function), self.iterate(items), *start)

    def _sum(self, items: Any, start: Any = 0) -> Any:
        return self._reduce(operator.add, items, start)

    def _extreme(self, beats: Any, *items: Any, key: Any = None) -> Any:
        best, *others = self.iterate(items[0]) if len(items) == 1 else items
        for item in others:
            ranks = (item, best) if key is None else (self.call(key, item), self.call(key, best))
            better = self.truth(self.operate(beats, *ranks))
            best = readable(self.memory.branch(better, lambda: item, lambda: best))  # noqa: B023
        return best

    def _first(self, wanted: bool, items: Any) -> Any:
        """`any` or `all`. Items after the one that decides are not computed, and draw nothing."""
        remaining, found, ended = iter(self.iterate(items)), False, []

        def test_next() -> Any:
            for item in remaining:
                return symbols.equal(self.truth(item), wanted)
            ended.append(True)
            return False

        while not ended and found is not True:
            found = self.memory.branch(found, lambda: True, test_next)
        return found if wanted else symbols.logical_not(found)

    def _copy(self, of_item: Callable[[Any], Any], value: Any) -> Any:
        if isinstance(value, np.ndarray | tuple | list | dict):
            if isinstance(value, np.ndarray):
                return arrays.array(value)
            if isinstance(value, dict):
                return self.memory.own({key: of_item(item) for key, item in value.items()})
            return self.memory.own(getattr(value, "_make", type(value))(map(of_item, value)))
        if isinstance(value, (*SCALARS, str, type(None))):
            return value
        result = self.memory.own(copy.copy(value))
        vars(result).update(self._copy(of_item, vars(value)))
        return result

    def _deep_copy(self, value: Any) -> Any:
        return self._copy(self._deep_copy, value)

    def _replace(self, instance: Any, /, **changes: Any) -> Any:
        names = [field.name for field in dataclasses.fields(instance) if field.init]
        return self.call(
            type(instance), **{name: getattr(instance, name) for name in names} | changes
        )

    def _draw(self, stream: Any) -> Any:
        """Record a draw. The stream's position is a variable, so one in a branch counts there."""
        position = stream._position
        self.set_attribute(stream, "_position", symbols.add(position, 1))
        return symbols.record("random", float, position)


def _example(value: Any) -> Any:
    """A value of the type that a symbol stands for."""
    return kind_of(value)() if isinstance(value, Symbol) else value
