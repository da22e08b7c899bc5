"""The two optimisers of the `cmaes` library.

Each is loaded from its own file, since `import cmaes` spends 0.6 s on scipy.stats for its others.
"""

import functools
import importlib.util
from pathlib import Path
from typing import Any, Literal


@functools.cache
def optimiser_class(name: Literal["CMA", "SepCMA"]) -> Any:
    """Return the library's class of this name."""
    package: Any = importlib.util.find_spec("cmaes")
    file = Path(package.origin).with_name(f"_{name.lower()}.py")
    spec: Any = importlib.util.spec_from_file_location(f"cmaes.{file.stem}", file)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return getattr(module, name)
