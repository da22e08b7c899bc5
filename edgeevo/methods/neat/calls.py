"""How Python calls the kernels of breeding.

A small generation takes less time than a few dozen numpy calls, so the calls themselves count.
numba takes microseconds to type a NamedTuple argument, and runs Python to hand back an array. So
these kernels are given plain tuples, allocate nothing, and fill arrays that their callers made.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from edgeevo.core import limits
from edgeevo.core.arrays import Ints
from edgeevo.core.jit import Arguments, Kernel, Result

Fields = tuple[Any, ...]
"""A NamedTuple as a plain one, on its way into a kernel."""

Count: TypeAlias = float
"""A whole number on its way out. `Kernel` takes a slower path for any result but a float."""

Scratch = Ints
"""Rows with an item for each genome or node. No kernel expects anything in them."""


def scratch_for(population: int) -> Scratch:
    return np.empty((8, max(population, limits.NODES + 1)), np.int64)


def filling(function: Callable[Arguments, Result]) -> Kernel[Arguments, Result]:
    """For a kernel that only fills arrays, and so need not count references to them."""
    return Kernel(function, _nrt=False)
