"""A traced function as plain data: a list of operations on single numbers."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from edgeevo.core.errors import EdgeevoError
from edgeevo.core.jit.rng import seeds

MAX_OPERATIONS = 20_000
TOO_LARGE = f"The plant takes more than {MAX_OPERATIONS:,} operations a step."
LONG_OPERATION = 25  # what a transcendental function or a random draw counts for

# These are computed by the functions of the same names in `vector_math`.
TRANSCENDENTAL: dict[str, Callable[..., Any]] = {
    name: getattr(np, name)
    for name in (
        *("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh"),
        *("exp", "log", "hypot", "power"),
    )
}
# What each operation means. Operands have one type, but for the condition of "select".
MEANINGS: dict[str, Callable[..., Any]] = {
    **TRANSCENDENTAL,
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs", "xor")},
    **{name: getattr(operator, name) for name in ("lt", "le", "eq", "ne")},
    **{name: getattr(np, name) for name in ("divide", "sqrt", "floor", "ceil", "rint", "copysign")},
    **{name: getattr(np, name) for name in ("floor_divide", "left_shift", "right_shift")},
    "modulo": np.mod,
    "and": operator.and_,
    "or": operator.or_,
    "bit_count": int.bit_count,
    "multiply_add": lambda a, b, c: a * b + c,  # rounded once in compiled code
    "select": lambda condition, yes, no: yes if condition else no,
    "bits_of": lambda number: np.float64(number).view(np.int64),
    "from_bits": lambda bits: np.int64(bits).view(np.float64),
    "to_float": float,
    "to_int": lambda number: int(number) if math.isfinite(number) else 0,
}


class TraceError(EdgeevoError):
    """A plant does something that a graph cannot express, so it has to run some other way."""

    def __init__(self, reason: str, file: str = "", line: int = 0) -> None:
        super().__init__(reason)
        self.reason, self.file, self.line = reason, file, line
        self.names: dict[int, str] = {}  # of the inputs, as far as the trace came

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}: {self.reason}" if self.file else self.reason


class NeedsPythonError(TraceError):
    """A plant does arithmetic that numba would compile, but to other results than Python's."""


class Operation(NamedTuple):
    """One step of a graph.

    `name` is a key of `MEANINGS`, or one of these:

    - "constant" is `value`, and "input" is the input whose number is `value`.
    - "random" is the uniform draw whose position in the stream is the operand.
    - "repeat" has the value `(count, body)`. It runs the graph `body` that many times on its
      operands, and each time the outputs replace the first of them. It gives a tuple of these.
    - "result" is the item of that tuple whose number is `value`.
    """

    name: str
    kind: type  # of the result: float, int or bool
    operands: tuple[int, ...]  # the positions of earlier operations
    value: Any = None


class Graph(NamedTuple):
    """Operations in an order in which they can run, and the positions of the results."""

    operations: tuple[Operation, ...]
    outputs: tuple[int, ...]

    @property
    def is_random(self) -> bool:
        """Whether it draws a random number."""
        return any(
            name == "random" or (name == "repeat" and value[1].is_random)
            for name, _, _, value in self.operations
        )

    @property
    def output_kinds(self) -> list[type]:
        return [self.operations[position].kind for position in self.outputs]

    @property
    def size(self) -> int:
        """About how many instructions it compiles to."""
        return sum(
            value[1].size
            if name == "repeat"
            else LONG_OPERATION
            if name in TRANSCENDENTAL or name == "random"
            else bool(operands)
            for name, _, operands, value in self.operations
        )

    def evaluate(self, inputs: Sequence[Any], seed: int = 0, first_draw: int = 0) -> list[Any]:
        """Run the graph in Python, with numpy's maths functions."""
        values: list[Any] = []
        with np.errstate(all="ignore"):
            for name, kind, operands, value in self.operations:
                given = [values[position] for position in operands]
                if name == "input":
                    value = inputs[value]
                elif name == "random":
                    value = (int(seeds(seed, 1, first_draw + given[0])[0]) >> 12) * 2.0**-52
                elif name == "repeat":
                    count, body = value
                    for _ in range(count):
                        given[: len(body.outputs)] = body.evaluate(given, seed, first_draw)
                    value = given
                elif name == "result":
                    value = given[0][value]
                elif name != "constant":
                    value = MEANINGS[name](*given)
                # Integers wrap around at 64 bits, as they do in compiled code.
                values.append((int(value) + 2**63) % 2**64 - 2**63 if kind is int else kind(value))
        return [values[position] for position in self.outputs]


class Cell(NamedTuple):
    """Where a number is kept: a row of an array `[row, LANES]`, or a number shared by all lanes."""

    argument: int
    row: int = 0


class Program(NamedTuple):
    """A graph, with the cells that it reads and writes."""

    graph: Graph
    inputs: Sequence[Cell]
    outputs: Sequence[Cell]  # any further output of the graph is a boolean that is counted
    expand: Callable[[str], Graph]  # a function of floats that LLVM lacks, in simpler operations
