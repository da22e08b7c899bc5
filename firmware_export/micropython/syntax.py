"""Writes numbers, tables and formulas in Python, and gathers the definitions that code needs."""

import ast
import copy
import inspect
import textwrap
from collections.abc import Iterable

import numpy as np

from edgeevo.firmware_export.formulas import formula
from edgeevo.firmware_export.micropython import runtime

LINE_WIDTH = 96


def literal(value: float) -> str:
    """Return an int as it is, and a float with the fewest digits that identify its float32."""
    return str(value) if isinstance(value, int) else repr(float(str(np.float32(value))))


def exact(value: float) -> str:
    """Return an expression for exactly this float32, whether a board's floats are single or double.

    A decimal would not do where a number is a bound: double floats hold it too precisely, and some
    versions of MicroPython misread its last bit.
    """
    numerator, denominator = float(value).as_integer_ratio()
    if denominator == 1 and abs(numerator) >= 10**6:
        zeros = max(abs(numerator).bit_length() - 24, 0)
        return f"float({numerator >> zeros} << {zeros})" if zeros else f"float({numerator})"
    if 1 < denominator < 2**127:  # a single float holds no larger one
        return f"{numerator} / 2**{denominator.bit_length() - 1}"
    return literal(value)


def table(name: str, values: Iterable[float]) -> str:
    """Return the statement that defines a tuple of numbers."""
    cells = " ".join(f"{literal(value)}," for value in values)
    rows = textwrap.wrap(cells, LINE_WIDTH, initial_indent=" " * 4, subsequent_indent=" " * 4)
    return "\n".join([f"{name} = (", *rows, ")"])


class _Translation(ast.NodeTransformer):
    """Turns the language of formulas into plain Python."""

    def visit_Constant(self, constant: ast.Constant) -> ast.expr:
        assert isinstance(constant.value, float)
        return ast.Constant(float(literal(constant.value)))

    def visit_Call(self, call: ast.Call) -> ast.expr:
        self.generic_visit(call)
        match ast.unparse(call.func):
            case "where":
                condition, yes, no = call.args
                return ast.IfExp(condition, yes, no)
            case "truncate":
                return ast.Call(ast.Name("float"), [ast.Call(ast.Name("int"), call.args, [])], [])
            case name:
                return ast.Call(ast.Name(f"_{name}"), call.args, [])


def python_expression(code: ast.expr) -> str:
    """Return an expression of a formula in plain Python."""
    return ast.unparse(_Translation().visit(copy.deepcopy(code)))


def definitions(code: str, integers: bool) -> list[str]:
    """Return the definitions of the names with a leading underscore that `code` calls.

    They come from `runtime` and, in float, from the formulas. Each follows those that it uses.
    """
    own = {getattr(statement, "name", "") for statement in ast.parse(code).body}
    found: dict[str, str] = {}

    def add_those_in(source: str) -> None:
        nodes = list(ast.walk(ast.parse(source)))
        called = {ast.unparse(node.func) for node in nodes if isinstance(node, ast.Call)}
        for name in (node.id for node in nodes if isinstance(node, ast.Name)):
            known = name in called or hasattr(runtime, name)
            if name.startswith("_") and known and name not in own:
                own.add(name)
                add_those_in(definition := _definition(name, integers))
                found[name] = definition

    add_those_in(code)
    return list(found.values())


def _definition(name: str, integers: bool) -> str:
    if not integers and name not in runtime.FOR_FLOATS:
        parameters, assignments, result, _ = formula(name.removeprefix("_"))
        lines = [f"def {name}({', '.join(parameters)}):"]
        lines += [f"{variable} = {python_expression(value)}" for variable, value in assignments]
        return "\n    ".join([*lines, f"return {python_expression(result)}"])
    value = getattr(runtime, name)
    if isinstance(value, tuple):
        return table(name, value)
    return f"{name} = {value}" if isinstance(value, int) else inspect.getsource(value).rstrip()
