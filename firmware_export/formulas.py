"""Activations and signal-path formulas as syntax trees, for the exporters to translate.

`core.model` defines each of them once, in a small part of Python. Reading that source keeps its
order of operations, which decides the bits, and its names, which make the exports readable.
"""

import ast
import copy
import functools
import inspect
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from edgeevo.core.model import activations, signal_formulas, signal_stages
from edgeevo.core.model.signal_stages import Stage

_BUILT_IN = "where", "truncate"  # each exporter has its own form of these


class Formula(NamedTuple):
    """A function of floats. Its expressions name only its parameters and its own variables."""

    parameters: tuple[str, ...]
    assignments: tuple[tuple[str, ast.expr], ...]
    result: ast.expr
    calls: tuple[str, ...]  # the other formulas that it uses


class _Substitution(ast.NodeTransformer):
    """Replaces names by expressions, and folds the signs of constants."""

    def __init__(self, values: Mapping[str, ast.expr]) -> None:
        self.values = dict(values)

    def visit_Name(self, name: ast.Name) -> ast.expr:
        return self.values.get(name.id, name)

    def visit_UnaryOp(self, operation: ast.UnaryOp) -> ast.expr:
        self.generic_visit(operation)
        match operation:
            case ast.UnaryOp(ast.USub(), ast.Constant(float(value))):
                return ast.Constant(-value)
        return operation


class _Inlining(_Substitution):
    """Also resolves `a if parameter else b`, or makes it a `where` if the value is not known."""

    def visit_IfExp(self, choice: ast.IfExp) -> ast.AST:
        self.generic_visit(choice)
        if isinstance(choice.test, ast.Constant):
            return choice.body if choice.test.value else choice.orelse
        is_zero = ast.Compare(choice.test, [ast.Eq()], [ast.Constant(0.0)])
        return ast.Call(ast.Name("where"), [is_zero, choice.orelse, choice.body], [])


@functools.cache
def formula(name: str) -> Formula:
    """Return an activation, a stage's formula, or a function that they call, such as `clamp`."""
    function = (vars(signal_formulas) | vars(signal_stages) | vars(activations))[name].py_func
    definition = ast.parse(inspect.getsource(function)).body[0]
    assert isinstance(definition, ast.FunctionDef)
    used = inspect.getclosurevars(function).globals.items()
    constants = _Substitution({k: ast.Constant(x) for k, x in used if isinstance(x, float)})
    assignments = []
    for statement in definition.body:
        match constants.visit(statement):
            case ast.Expr(ast.Constant(str())):
                continue
            case ast.Assign([ast.Name(variable)], value):
                assignments.append((variable, value))
            case ast.Return(ast.expr() as result):
                parameters = tuple(parameter.arg for parameter in definition.args.args)
                return Formula(parameters, tuple(assignments), result, calls_in(definition))
            case _:
                raise untranslatable(statement)
    raise untranslatable(definition)


def stage_expression(kind: type[Stage], arguments: Sequence[str | float]) -> ast.expr:
    """Return the signal of a stage, given its formula's arguments as variables or as constants.

    That is a call, unless the formula has an `if` on a parameter. Then it is the formula's body,
    so that an export holds only the branch that its stage takes.
    """
    name = kind.formula.__name__
    parameters, assignments, result, _ = formula(name)
    values = [ast.Name(each) if isinstance(each, str) else ast.Constant(each) for each in arguments]
    body = [*(value for _, value in assignments), result]
    if not any(isinstance(node, ast.IfExp) for part in body for node in ast.walk(part)):
        return ast.Call(ast.Name(name), [*values], [])
    inlining = _Inlining(dict(zip(parameters, values, strict=True)))
    for variable, value in assignments:
        inlining.values[variable] = inlining.visit(copy.deepcopy(value))
    inlined: ast.expr = inlining.visit(copy.deepcopy(result))
    return inlined


def calls_in(code: ast.AST) -> tuple[str, ...]:
    """Return the names of the formulas that some code calls."""
    called = (ast.unparse(node.func) for node in ast.walk(code) if isinstance(node, ast.Call))
    return tuple(name for name in dict.fromkeys(called) if name not in _BUILT_IN)


def untranslatable(code: ast.AST) -> TypeError:
    """Return the error for code that is outside the language of formulas."""
    return TypeError(
        f"Cannot export `{ast.unparse(code)}`: keep to the language that "
        f"{activations.__name__} describes."
    )
