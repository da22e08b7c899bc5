"""The cache of compiled kernels on disk, and the key that a kernel is stored under.

numba checks only the file that a cached function stands in, so it would go on running old code
after an edit to a helper, a constant or an option elsewhere.
"""

import contextlib
import functools
import hashlib
import importlib.util
import pickle
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, serialize
from numba.core.runtime import rtsys

from edgeevo.core.jit.fingerprint import Digest, Place

# These register types, operators and passes with numba, so no kernel's globals lead to them.
EXTENSIONS = (
    "edgeevo.core.jit.array_support",
    "edgeevo.core.jit.decorators",
    "edgeevo.core.jit.skip_codegen",
    "edgeevo.core.jit.vector_math",
    "edgeevo.core.jit.rng",
    "edgeevo.core.jit.math_rewrite",
    "edgeevo.core.jit.simd",
    "edgeevo.core.jit.tuple_support",
)


def kernel_key(function: Callable[..., Any], options: Mapping[str, object]) -> str:
    """Return a digest of everything that a kernel's machine code depends on."""
    return _KernelDigest().of(function, sorted(options.items()), _extension_sources())


@functools.cache
def _extension_sources() -> bytes:
    digest = hashlib.sha256()
    for name in EXTENSIONS:
        spec: Any = importlib.util.find_spec(name)
        digest.update(Path(spec.origin).read_bytes())
    return digest.digest()


class _KernelDigest(Digest):
    """A digest that also covers compiler options, and the helpers of intrinsics."""

    _open_intrinsics = 0

    def visit(self, value: Any, place: Place) -> None:
        if isinstance(value, numba.core.dispatcher.Dispatcher):
            self.add(sorted(value.targetoptions.items()), value._compiler.pipeline_class.__name__)
        elif isinstance(value, numba.types.Type):
            self.add(value.name)
            return
        elif isinstance(value, tuple):
            self.add(type(value).__name__)
        super().visit(value, place)

    def visit_intrinsic(self, definition: Any, place: Place) -> None:
        self._open_intrinsics += 1
        self.visit_function(definition)
        self._open_intrinsics -= 1

    def visit_other(self, value: Any, place: Place) -> None:
        if self._open_intrinsics:  # it runs as Python, and so may use any object
            self.add(value)
        else:
            super().visit_other(value, place)


class KernelCache(caching.FunctionCache):  # type: ignore[misc]
    """A cache in which a damaged file or a full disk costs a compilation and nothing more."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _CheckedFiles(self.cache_path, self._impl.filename_base, stamp)

    @property
    def is_empty(self) -> bool:
        """Whether it holds the function for no signature."""
        return not self._cache_file._load_index()

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Load without first importing numba's typing and lowering, which only compiling needs."""
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)

    def save_overload(self, signature: Any, result: Any) -> None:
        with contextlib.suppress(OSError):
            super().save_overload(signature, result)


class _CheckedFiles(caching.IndexDataCacheFile):  # type: ignore[misc]
    """Cache files with a checksum, since damaged machine code would crash the process."""

    def save(self, key: Any, data: Any) -> None:
        # With its key, since two processes that save at once may pick one file for two entries.
        payload = serialize.dumps((key, data))
        super().save(key, (zlib.crc32(payload), payload))

    def load(self, key: Any) -> Any:
        with contextlib.suppress(Exception):  # unpickling damaged bytes can raise anything
            checksum, payload = super().load(key)
            if checksum == zlib.crc32(payload):
                saved_key, data = pickle.loads(payload)
                return data if saved_key == key else None
        return None

    def _load_index(self) -> Any:
        with contextlib.suppress(Exception):
            return super()._load_index()
        return {}
