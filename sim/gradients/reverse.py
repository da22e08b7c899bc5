"""Reverse-mode differentiation of recorded operations.

A branch has the derivative of the side that is taken. Rounding, comparisons, integers and random
draws have none.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from edgeevo.sim.backends.traced_kernels import replay
from edgeevo.sim.tracing import symbols
from edgeevo.sim.tracing.symbols import Symbol, equal, equals, less, select


def _call(name: str, *operands: Any) -> Any:
    return symbols.apply(name, float, *operands)


def _sign(x: Any) -> Any:
    return select(less(x, 0.0), -1.0, 1.0)


def _ratio(above: Any, below: Any) -> Any:
    """Divide, but give 0 at a corner such as the norm of a zero vector."""
    return select(equal(below, 0.0), 0.0, above / below)


# The partial derivatives of each operation, from its result `y` and its operands.
PARTIALS: dict[str, Callable[..., tuple[Any, ...]]] = {
    "add": lambda y, a, b: (1.0, 1.0),
    "sub": lambda y, a, b: (1.0, -1.0),
    "mul": lambda y, a, b: (b, a),
    "multiply_add": lambda y, a, b, c: (b, a, 1.0),
    "divide": lambda y, a, b: (1.0 / b, -(y * (1.0 / b))),
    "modulo": lambda y, a, b: (1.0, (y - a) / b),
    "neg": lambda y, a: (-1.0,),
    "abs": lambda y, a: (_sign(a),),
    "copysign": lambda y, a, b: (_sign(a) * _sign(y), 0.0),
    "sqrt": lambda y, a: (_ratio(0.5, y),),
    "hypot": lambda y, a, b: (_ratio(a, y), _ratio(b, y)),
    "power": lambda y, a, b: (
        select(equal(a, 0.0), select(equal(b, 1.0), 1.0, 0.0), b * y / a),
        select(equal(a, 0.0), 0.0, y * _call("log", a)),
    ),
    "exp": lambda y, a: (y,),
    "log": lambda y, a: (1.0 / a,),
    "sin": lambda y, a: (_call("cos", a),),
    "cos": lambda y, a: (-_call("sin", a),),
    "tan": lambda y, a: (1.0 + y * y,),
    "asin": lambda y, a: (_ratio(1.0, symbols.sqrt(1.0 - a * a)),),
    "acos": lambda y, a: (_ratio(-1.0, symbols.sqrt(1.0 - a * a)),),
    "atan": lambda y, a: (1.0 / (1.0 + a * a),),
    "atan2": lambda y, a, b: (_ratio(b, a * a + b * b), _ratio(-a, a * a + b * b)),
    "sinh": lambda y, a: (_call("cosh", a),),
    "cosh": lambda y, a: (_call("sinh", a),),
    "tanh": lambda y, a: (1.0 - y * y,),
}
_MEASURED = "measured"  # the `value` of a select that `measured` recorded


def measured(model: Any, value: Symbol) -> Symbol:
    """Return a symbol that has the value of `value`, and the derivative of `model`."""
    model = symbols.cast(model, float)
    return symbols.record("select", float, False, model, value, value=_MEASURED)


def pull_back(
    results: Sequence[Any], adjoints: Sequence[Any], inputs: Sequence[Symbol]
) -> list[Any]:
    """Record a vector-Jacobian product, and return the adjoint of each of the `inputs`.

    An input on which the results depend only in steps, or not at all, gets the plain number 0.
    """
    leaves = {each.number for each in inputs}
    active = _active_symbols(results, leaves)
    sums: dict[int, Any] = {}
    always_used: set[int] = set()  # whichever branches are taken

    def add(symbol: Any, adjoint: Any, is_used: bool) -> None:
        if isinstance(symbol, Symbol) and symbol.number in active and not equals(adjoint, 0):
            number = symbol.number
            sums[number] = sums[number] + adjoint if number in sums else adjoint
            if is_used:
                always_used.add(number)

    for result, adjoint in zip(results, adjoints, strict=True):
        add(result, adjoint, True)
    for number, symbol in reversed(active.items()):
        if number in leaves or number not in sums:
            continue
        adjoint, operands, is_used = sums[number], symbol.operands, number in always_used
        if symbol.name == "result":
            sums.setdefault(operands[0].number, {})[symbol.value] = adjoint
        elif symbol.name == "repeat":
            wanted = [each.number in active for each in operands]
            parts = _pull_back_loop(symbol, adjoint, wanted)
            for operand, part in zip(operands, parts, strict=True):
                add(operand, _unless_zero(part, *adjoint.values()), False)
        elif symbol.value == _MEASURED:
            add(operands[1], adjoint, is_used)
        elif symbol.name == "select":
            add(operands[1], select(operands[0], adjoint, 0.0), False)
            add(operands[2], select(operands[0], 0.0, adjoint), False)
        else:
            values = [each.value if each.name == "constant" else each for each in operands]
            partials = PARTIALS[symbol.name](symbol, *map(_as_float, values))
            for operand, partial in zip(operands, partials, strict=True):
                if operand.number in active and not equals(partial, 0):
                    part = adjoint * partial
                    if not is_used and isinstance(partial, Symbol):
                        part = _unless_zero(part, adjoint)
                    add(operand, part, is_used)
    return [sums.get(each.number, 0.0) for each in inputs]


def _as_float(x: Any) -> Any:
    """Return a constant as numpy's float, which does not raise if it is divided by zero."""
    return x if isinstance(x, Symbol) else np.float64(x)


def _unless_zero(part: Any, *adjoints: Any) -> Any:
    """Return 0 if all the adjoints are. The side of a branch that is not taken may hold a NaN."""
    unused = functools.reduce(symbols.bitwise_and, (equal(each, 0.0) for each in adjoints))
    return select(unused, 0.0, part)


def _active_symbols(results: Sequence[Any], leaves: set[int]) -> dict[int, Symbol]:
    """Return the symbols behind the results that have a derivative by a leaf, in recorded order."""
    reached, waiting = {}, [each for each in results if isinstance(each, Symbol)]
    while waiting:
        symbol = waiting.pop()
        if symbol.number not in reached and symbol.kind in (float, tuple):
            reached[symbol.number] = symbol
            if symbol.name in PARTIALS or symbol.name in ("select", "repeat", "result"):
                waiting += symbol.operands
            elif symbol.number not in leaves:
                del reached[symbol.number]
    active: dict[int, Symbol] = {}
    for number in sorted(reached):
        if number in leaves or any(each.number in active for each in reached[number].operands):
            active[number] = reached[number]
    return active


def _pull_back_loop(loop: Symbol, adjoints: dict[int, Any], wanted: list[bool]) -> list[Any]:
    """Return the adjoints of a loop's operands, by a loop that runs its turns in reverse.

    A first loop keeps the state before each turn in a shift register. So the body is recorded only
    twice, however many turns there are.
    """
    count, body = loop.value
    size = len(body.outputs)
    first, fixed = list(loop.operands[:size]), list(loop.operands[size:])
    kept = count * size

    def forward(history: list[Any]) -> list[Any]:
        return replay(body, history[:size] + fixed) + history[:-size]

    def backward(carried: list[Any]) -> list[Any]:
        history, sums = carried[:kept], carried[kept : kept + len(wanted)]
        given = history[:size] + carried[kept + len(wanted) :]
        places = [place for place in range(len(given)) if place < size or wanted[place]]
        parts = pull_back(replay(body, given), sums[:size], [given[place] for place in places])
        for place, part in zip(places, parts, strict=True):
            sums[place] = part if place < size else sums[place] + part
        return history[size:] + history[:size] + sums + given[size:]

    history = _record_loop(count - 1, forward, first * count)
    sums = [adjoints.get(place, 0.0) for place in range(len(wanted))]
    return _record_loop(count, backward, history + sums + fixed)[kept : kept + len(wanted)]


def _record_loop(count: int, turn: Callable[[list[Any]], list[Any]], first: list[Any]) -> list[Any]:
    carried = [symbols.placeholder(symbols.kind_of(each)) for each in first]
    return symbols.record_loop(count, first, carried, turn(carried))
