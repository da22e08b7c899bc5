"""Symbols, which stand for numbers that are not known yet, and Python's arithmetic on them.

Every function here takes symbols and plain numbers alike, and gives a plain number where it can.
"""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from edgeevo.core.jit.graph import (
    MAX_OPERATIONS,
    MEANINGS,
    TOO_LARGE,
    TRANSCENDENTAL,
    Graph,
    NeedsPythonError,
    Operation,
    TraceError,
)

MAX_SYMBOLS = 4 * MAX_OPERATIONS  # some turn out to be unused

_RECORDED: ContextVar[dict[object, "Symbol"]] = ContextVar("recorded symbols")


class Symbol:
    """The result of an operation. Its arithmetic operators record further operations."""

    __slots__ = "kind", "name", "number", "operands", "value"

    def __init__(self, name: str, kind: type, operands: tuple[Any, ...], value: Any) -> None:
        self.name, self.kind, self.operands, self.value = name, kind, operands, value
        self.number = len(_RECORDED.get())

    def _unknown(self, *_: object) -> Any:
        raise TraceError(
            "This needs a constant, but the value depends on the state, the action, a parameter "
            "or a random draw."
        )

    # Library code that asks any of these must not get an answer that holds for one state only.
    __bool__ = __float__ = __index__ = __eq__ = __lt__ = __gt__ = __hash__ = __format__ = _unknown

    def __neg__(self) -> Any:
        return negative(self)


SCALARS = Symbol, float, int, np.floating, np.integer, np.bool_


@contextlib.contextmanager
def recording() -> Iterator[None]:
    """Symbols can be made inside this block. Each thread has its own record."""
    token = _RECORDED.set({})
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        _RECORDED.reset(token)


def record(name: str, kind: type, *operands: Any, value: Any = None) -> Symbol:
    """Return the symbol for an operation, which is recorded once for the same operands."""
    recorded = _RECORDED.get()
    operands = tuple(map(_as_symbol, operands))
    key = name, kind, repr(value), *(each.number for each in operands)
    if key not in recorded:
        if len(recorded) > MAX_SYMBOLS:
            raise TraceError(TOO_LARGE)
        recorded[key] = Symbol(name, kind, operands, value)
    return recorded[key]


def _as_symbol(x: Any) -> Symbol:
    if isinstance(x, Symbol):
        return x
    kind = kind_of(x)
    if kind is int and not -(2**63) <= x < 2**63:
        raise TraceError(f"The integer {x} does not fit in 64 bits.")
    return record("constant", kind, value=kind(x))


def placeholder(kind: type) -> Symbol:
    """Return a new symbol, for a variable of a loop."""
    return record("placeholder", kind, value=len(_RECORDED.get()))


def graph_of(results: Sequence[Any], inputs: Sequence[Symbol] = ()) -> Graph:
    """Return the operations that these results need. Any `inputs` become the graph's inputs."""
    outputs = [_as_symbol(each) for each in results]
    recorded, needed = list(_RECORDED.get().values()), {each.number for each in outputs}
    given = {symbol.number: index for index, symbol in enumerate(inputs)}
    for symbol in reversed(recorded):
        if symbol.number in needed and symbol.number not in given:
            needed.update(each.number for each in symbol.operands)
    place = {number: position for position, number in enumerate(sorted(needed))}
    operations = (
        Operation("input", s.kind, (), given[s.number])
        if s.number in given
        else Operation(s.name, s.kind, tuple(place[each.number] for each in s.operands), s.value)
        for s in (recorded[number] for number in place)
    )
    return Graph(tuple(operations), tuple(place[each.number] for each in outputs))


def record_loop(
    count: int, first: list[Any], carried: list[Symbol], results: list[Any]
) -> list[Any]:
    """Record a loop, and return its variables after `count` turns.

    They start as `first`, and a turn takes them from the placeholders `carried` to `results`.
    """
    varying = {each.number for each in carried}
    fixed: dict[int, Symbol] = {}
    for symbol in list(_RECORDED.get().values())[carried[0].number :]:
        if any(each.number in varying for each in symbol.operands):
            varying.add(symbol.number)
            fixed |= {each.number: each for each in symbol.operands}
    fixed |= {each.number: each for each in map(_as_symbol, results)}
    outer = [s for s in fixed.values() if s.number not in varying and s.name != "constant"]
    body = graph_of(results, carried + outer)
    loop = record("repeat", tuple, *first, *outer, value=(count, body))
    return [record("result", each.kind, loop, value=at) for at, each in enumerate(carried)]


def kind_of(x: Any) -> type:
    """Return the type of a number or a symbol: float, int or bool."""
    if isinstance(x, Symbol):
        return x.kind
    if isinstance(x, float | np.floating):
        return float
    if isinstance(x, bool | np.bool_):
        return bool
    if isinstance(x, int | np.integer):
        return int
    raise TraceError(f"A real number is needed here, not a {type(x).__name__}.")


def refuse_small_integers(*operands: Any) -> None:
    """Refuse numpy's integers that wrap around long before a graph's int64 does."""
    for dtype in (each.dtype for each in operands if isinstance(each, np.ndarray | np.integer)):
        if dtype.kind == "u" or (dtype.kind == "i" and dtype.itemsize < 4):
            raise NeedsPythonError(f"Arithmetic in {dtype} is not supported. Use int or float.")


def widest(*kinds: type) -> type:
    """Return the one of these types that can hold the values of the others."""
    return float if float in kinds else int if int in kinds else bool


def equals(x: Any, constant: float) -> bool:
    """Whether `x` is known to be this constant."""
    return not isinstance(x, Symbol) and bool(x == constant)


def apply(name: str, kind: type, *operands: Any) -> Any:
    """Record an operation, or compute it now if its operands are constants."""
    # Transcendental functions are left to the compiled code, whose last bits are not numpy's.
    if name in TRANSCENDENTAL or any(isinstance(each, Symbol) for each in operands):
        return record(name, kind, *operands)
    return kind(MEANINGS[name](*operands))


def cast(x: Any, kind: type) -> Any:
    """Convert a number to float, int or bool."""
    if not isinstance(x, Symbol):
        return kind(x)
    if x.kind is kind:
        return x
    return not_equal(x, 0) if kind is bool else record(f"to_{kind.__name__}", kind, x)


def truth(x: Any) -> Any:
    """Return `bool(x)`."""
    return cast(x, bool)


def _promoted(least: type, *operands: Any) -> tuple[Any, ...]:
    """Return the operands' common type, at least `least`, and then the operands in that type."""
    kind = widest(least, *map(kind_of, operands))
    if kind is int:
        refuse_small_integers(*operands)
    return kind, *(cast(each, kind) for each in operands)


def operation(name: str, least: type) -> Callable[..., Any]:
    """Return a function that applies an operation in a type at least as wide as `least`."""
    return lambda *operands: apply(name, *_promoted(least, *operands))


def _comparison(name: str) -> Callable[..., Any]:
    def compare(a: Any, b: Any) -> Any:
        kind = widest(int, kind_of(a), kind_of(b))
        return apply(name, bool, cast(a, kind), cast(b, kind))

    return compare


negative, absolute = operation("neg", int), operation("abs", int)
modulo, floor_divide = operation("modulo", int), operation("floor_divide", int)
left_shift, right_shift = operation("left_shift", int), operation("right_shift", int)
sqrt, copysign = operation("sqrt", float), operation("copysign", float)
exp, log = operation("exp", float), operation("log", float)
bitwise_xor = operation("xor", bool)
less, less_equal, equal, not_equal = map(_comparison, ("lt", "le", "eq", "ne"))


def add(a: Any, b: Any) -> Any:
    """Return `a + b`."""
    kind, a, b = _promoted(int, a, b)
    if kind is int and (equals(a, 0) or equals(b, 0)):  # not for floats: -0.0 + 0.0 is 0.0
        return b if equals(a, 0) else a
    return apply("add", kind, a, b)


def subtract(a: Any, b: Any) -> Any:
    """Return `a - b`."""
    kind, a, b = _promoted(int, a, b)
    return a if equals(b, 0) and math.copysign(1, b) > 0 else apply("sub", kind, a, b)


def multiply(a: Any, b: Any) -> Any:
    """Return `a * b`."""
    kind, a, b = _promoted(int, a, b)
    return a if equals(b, 1) else b if equals(a, 1) else apply("mul", kind, a, b)


def divide(a: Any, b: Any) -> Any:
    """Return `a / b`."""
    kind, a, b = _promoted(float, a, b)
    return a if equals(b, 1) else apply("divide", kind, a, b)


def multiply_add(a: Any, b: Any, total: Any) -> Any:
    """Return `a * b + total`. A constant zero drops the product, as in a sparse matrix."""
    kind, a, b, total = _promoted(int, a, b, total)
    if equals(a, 0) or equals(b, 0):
        return total
    if equals(total, 0):
        return multiply(a, b)
    if kind is int or equals(a, 1) or equals(b, 1):
        return add(total, multiply(a, b))
    return apply("multiply_add", kind, a, b, total)


def power(base: Any, exponent: Any) -> Any:
    """Return `base ** exponent`, by multiplication for a constant integer exponent."""
    if isinstance(exponent, Symbol) or kind_of(exponent) is float:
        if float not in (kind_of(base), kind_of(exponent)) and equals(base, -1):
            return subtract(1, multiply(2, bitwise_and(exponent, 1)))
        if float not in (kind_of(base), kind_of(exponent)):
            raise NeedsPythonError("A computed power of an integer needs a float: write 2.0 ** n.")
        return apply("power", *_promoted(float, base, exponent))
    result, left = cast(1, widest(int, kind_of(base))), abs(int(exponent))
    while left:
        if left & 1:
            result = multiply(result, base)
        base, left = multiply(base, base), left >> 1
    return divide(1.0, result) if exponent < 0 else result


def _logical(name: str, deciding: bool) -> Callable[..., Any]:
    def combine(a: Any, b: Any) -> Any:
        kind, a, b = _promoted(bool, a, b)
        if kind is float:
            raise TraceError("& and | take integers and booleans, not floats.")
        for one, other in ((a, b), (b, a)):
            if kind is bool and not isinstance(one, Symbol):
                return one if one is deciding else other
        return a if a is b else apply(name, kind, a, b)

    return combine


bitwise_and, bitwise_or = _logical("and", False), _logical("or", True)


def logical_not(x: Any) -> Any:
    """Return `not x`."""
    return bitwise_xor(truth(x), True)


def invert(x: Any) -> Any:
    """Return `~x`, which for a boolean is `not x`, as in numpy."""
    return logical_not(x) if kind_of(x) is bool else bitwise_xor(x, -1)


def select(condition: Any, yes: Any, no: Any) -> Any:
    """`yes if condition else no`, in the wider of their two types."""
    condition, (kind, yes, no) = truth(condition), _promoted(bool, yes, no)
    if not isinstance(condition, Symbol):
        return yes if condition else no
    yes = _as_symbol(True if yes is condition else yes)
    no = _as_symbol(False if no is condition else no)
    if yes.name == "select" and yes.operands[0] is condition:
        yes = yes.operands[1]
    if no.name == "select" and no.operands[0] is condition:
        no = no.operands[2]
    if yes is no:
        return yes.value if yes.name == "constant" else yes
    if yes.value is True and no.value is False:
        return condition
    return record("select", kind, condition, yes, no)


def larger(a: Any, b: Any) -> Any:
    """Return Python's `max`, which keeps `a` if either is NaN."""
    return select(less(a, b), b, a)


def smaller(a: Any, b: Any) -> Any:
    """Return Python's `min`, which keeps `a` if either is NaN."""
    return select(less(b, a), b, a)


def is_nan(x: Any) -> Any:
    """Return whether `x` is NaN."""
    return not_equal(x, x)


def _define_operator(name: str, function: Callable[..., Any]) -> None:
    def forward(self: Symbol, other: Any) -> Any:
        return function(self, other) if isinstance(other, SCALARS) else NotImplemented

    def reflected(self: Symbol, other: Any) -> Any:
        return function(other, self) if isinstance(other, SCALARS) else NotImplemented

    setattr(Symbol, f"__{name}__", forward)
    setattr(Symbol, f"__r{name}__", reflected)


# With these, numpy's own `cross`, `outer`, `diff` and the like work on arrays of symbols.
for _name, _function in {"add": add, "sub": subtract, "mul": multiply, "truediv": divide}.items():
    _define_operator(_name, _function)
