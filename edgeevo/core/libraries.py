"""Where libraries are, and the parts that are needed of two, without the wait for the rest.

`import cmaes` spends 0.6 s on scipy.stats, for optimisers that are not used here. `import onnx`
spends as long on ml_dtypes, for number formats that no export has.
"""

import functools
import importlib.util
import sysconfig
from pathlib import Path
from typing import Any, Literal

# The folders of Python and of its packages. Code elsewhere is taken for the user's own.
INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def optimiser_class(name: Literal["CMA", "SepCMA"]) -> Any:
    """Return the class of this name from the `cmaes` library."""
    return getattr(_module("cmaes", f"_{name.lower()}"), name)


def onnx_messages() -> Any:
    """Return the module of ONNX's protocol buffer classes, such as `ModelProto`."""
    return _module("onnx", "onnx_ml_pb2")


@functools.cache
def _module(package: str, name: str) -> Any:
    """Load one file of a package, without running the package's `__init__.py`."""
    found: Any = importlib.util.find_spec(package)
    file = Path(found.origin).with_name(f"{name}.py")
    spec: Any = importlib.util.spec_from_file_location(f"{package}.{name}", file)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
