"""The decorators that hand functions to numba.

None of them uses `fastmath`, which would fuse and reorder what must match a chip bit for bit.
"""

# The `signal` module wraps this in conversions that cost more than a small kernel does.
import _signal  # type: ignore[import-not-found]
import contextlib
import functools
import threading
import time
import types
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar, cast

import numba
from numba.core import event

from edgeevo.core.jit.kernel_cache import KernelCache, kernel_key
from edgeevo.core.jit.skip_codegen import HelperCompiler

Function = TypeVar("Function", bound=Callable[..., Any])
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# Python's error model tests every divisor for zero, and that keeps a loop scalar.
_COMMON_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}


def compiled(function: Function, **options: object) -> Function:
    """Compile a helper that only compiled code may call, which halves its compile time."""
    options = {"pipeline_class": HelperCompiler, **options}
    dispatcher = numba.njit(no_cpython_wrapper=True, **_COMMON_OPTIONS, **options)(function)
    return cast(Function, dispatcher)


def uncounted(function: Function) -> Function:
    """Compile a helper without reference counting. It is cheaper to call, but cannot allocate."""
    return compiled(function, _nrt=False)


def inline(function: Function) -> Function:
    """Compile a helper of a hot loop, which is `uncounted` and always inlined."""
    return compiled(function, forceinline=True, _nrt=False)


def out_of_line(function: Function) -> Function:
    """Compile what a hot loop seldom calls. Left unsaid, inlining is inherited from the caller."""
    return compiled(function, forceinline=False, _nrt=False)


def intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    """Declare a function that emits LLVM instructions. Only this package may use it."""
    return cast(Callable[..., Any], numba.extending.intrinsic(definition))


class Kernel(Generic[Arguments, Result]):
    """A compiled function that Python calls. It releases the GIL and is cached on disk."""

    def __init__(self, function: Callable[Arguments, Result], **options: object) -> None:
        self.py_func = function
        self._options = {"nogil": True, **_COMMON_OPTIONS, **options}
        self._returns = function.__annotations__.get("return") not in (None, float)
        self._entry: Any = None
        self.__doc__ = function.__doc__

    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if not self._returns or threading.current_thread() is not threading.main_thread():
            return self.dispatcher(*args, **kwargs)  # type: ignore[no-any-return]
        if not self.dispatcher.overloads and not kwargs:  # compile while Ctrl-C still works
            self.dispatcher.compile(tuple(map(numba.typeof, args)))
        # numba runs Python code to hand back an array or a NamedTuple, and crashes if that raises.
        interrupts: list[object] = []
        handler = _signal.signal(_signal.SIGINT, lambda *caught: interrupts.append(caught))
        try:
            return self.dispatcher(*args, **kwargs)  # type: ignore[no-any-return]
        finally:
            _signal.signal(_signal.SIGINT, handler)
            if interrupts:
                _signal.raise_signal(_signal.SIGINT)

    def unchecked(self, *args: Any) -> None:
        """Call with exactly the types of the first call. Checking costs a microsecond a tuple."""
        if self._entry is None:
            self._entry = self.dispatcher.compile(tuple(map(numba.typeof, args)))
        self._entry(*args)

    @functools.cached_property
    def key(self) -> str:
        """The cache key. It is made on first use, when all the helpers have been defined."""
        return kernel_key(self.py_func, self._options)

    @functools.cached_property
    def dispatcher(self) -> Any:
        """numba's function object, with the disk cache attached."""
        dispatcher = self.uncached()
        with contextlib.suppress(RuntimeError):  # no writable folder: compile on every start
            dispatcher._cache = KernelCache(dispatcher.py_func)
        return dispatcher

    @property
    def is_missing(self) -> bool:
        """Whether there is a cache on disk, and this kernel is neither in it nor compiled."""
        cache = self.dispatcher._cache
        return isinstance(cache, KernelCache) and not self.dispatcher.overloads and cache.is_empty

    def uncached(self) -> Any:
        """Return a new dispatcher that ignores the disk cache."""
        function = cast(types.FunctionType, self.py_func)
        copy = types.FunctionType(
            function.__code__, function.__globals__, None, function.__defaults__
        )
        # numba names its cache files, and its symbols, after this.
        copy.__qualname__ = f"{function.__name__}_{self.key}"
        return numba.njit(**self._options)(copy)


def kernel(function: Callable[Arguments, Result]) -> Kernel[Arguments, Result]:
    """Compile a function as a Kernel with the default options."""
    return Kernel(function)


def specialise(template: Callable[..., Any], name: str, bound: object) -> Kernel[..., Any]:
    """Return a kernel made from `template`, with its global `name` set to `bound`."""
    scope = {**template.__globals__, name: bound}
    return Kernel(types.FunctionType(template.__code__, scope, template.__name__))


class _CompileClock(event.Listener):  # type: ignore[misc]
    """Sums the time spent under numba's lock, which covers compiling and loading the cache."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._depth = 0
        self._began = 0.0
        self._lock = threading.Lock()

    def on_start(self, _: object) -> None:
        with self._lock:
            if self._depth == 0:
                self._began = time.perf_counter()
            self._depth += 1

    def on_end(self, _: object) -> None:
        with self._lock:
            self._depth -= 1
            if self._depth == 0:
                self.seconds += time.perf_counter() - self._began


_clock = _CompileClock()
event.register("numba:compiler_lock", _clock)


def compile_seconds() -> float:
    """Return the time that this process has spent compiling kernels or loading them."""
    return _clock.seconds
