"""Writes numbers, names, users' text and formulas in C, and renders the templates."""

import ast
import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from edgeevo.core.errors import InputError
from edgeevo.core.files.template_cache import TemplateCache
from edgeevo.core.model.wiring import Label
from edgeevo.firmware_export.formulas import formula, untranslatable

# With the export's folder on the include path, a header of the same name would hide one of these.
_SYSTEM_HEADERS = re.compile(
    "arduino|assert|complex|ctype|errno|features|fenv|float|inttypes|iso646|limits|locale|math"
    "|setjmp|signal|std(align|arg|atomic|bit|bool|ckdint|def|int|io|lib|noreturn)|strings?|tgmath"
    "|threads|time|uchar|wchar|wctype"
)


def require_name(name: str) -> None:
    """Refuse a name that cannot serve both as a file's stem and as a prefix in C and C++."""
    # C reserves a leading underscore, and C++ two in a row.
    if len(name) > 64 or not re.fullmatch("[A-Za-z][A-Za-z0-9]*(_[A-Za-z0-9]+)*", name):
        raise InputError(
            f"{name!r} cannot name an export. Use up to 64 ASCII letters and digits, a letter "
            "first, with single underscores between words, such as 'left_wheel'."
        )
    if _SYSTEM_HEADERS.fullmatch(name.lower()):
        raise InputError(
            f"An export named {name!r} would hide the system's own {name}.h. Choose another name, "
            f"such as '{name}_policy'."
        )


def literal(value: float) -> str:
    """Return the shortest float literal that a compiler reads back as the same float32."""
    if value == 0 or 1e-4 <= abs(value) < 1e7:
        return np.format_float_positional(np.float32(value), trim="0") + "f"
    return np.format_float_scientific(np.float32(value), trim="-") + "f"


def comment(text: str) -> str:
    """Return the text as one line that is safe inside a C block comment."""
    line = " ".join("".join(c if c.isprintable() else " " for c in text).split())
    line = re.sub(r"\*(?=/)|/(?=\*)|\?(?=\?)", r"\g<0> ", line)  # ?? begins a trigraph
    return f'"{line}"' if line.endswith("\\") else line


def describe(label: Label) -> str:
    """Return a signal's name and unit, for use in a C comment."""
    return comment(f"{label.name} ({label.unit})" if label.unit else label.name)


class Function(NamedTuple):
    """A formula translated into a C function."""

    name: str
    parameters: tuple[str, ...]
    statements: list[str]


def functions(names: Iterable[str], prefix: str) -> list[Function]:
    """Return the named formulas and all that they call, with callees before their callers."""
    found: dict[str, Function] = {}

    def add(name: str) -> None:
        if name not in found:
            for called in formula(name).calls:
                add(called)
            found[name] = _function(name, prefix)

    for name in names:
        add(name)
    return list(found.values())


def _function(name: str, prefix: str) -> Function:
    parameters, assignments, result, _ = formula(name)
    declared, statements = set(parameters), []
    for variable, value in assignments:
        kind = "" if variable in declared else "float "
        statements.append(f"{kind}{variable} = {c_expression(value, prefix)};")
        declared.add(variable)
    statements.append(f"return {c_expression(result, prefix)};")
    return Function(f"{prefix}_{name}", parameters, statements)


_CONDITIONAL, _COMPARISON, _SUM, _PRODUCT = range(4)  # in order of precedence
_ARITHMETIC = {
    ast.Add: ("+", _SUM),
    ast.Sub: ("-", _SUM),
    ast.Mult: ("*", _PRODUCT),
    ast.Div: ("/", _PRODUCT),
}
_COMPARISONS = {ast.Lt: "<", ast.LtE: "<=", ast.Eq: "==", ast.GtE: ">=", ast.Gt: ">"}


def c_expression(code: ast.expr, prefix: str, at_least: int = _CONDITIONAL) -> str:
    """Return `code` in C, in parentheses if its precedence is below `at_least`."""

    def inner(part: ast.expr, precedence: int = _CONDITIONAL) -> str:
        return c_expression(part, prefix, precedence)

    match code:
        case ast.Constant(float(value)):
            return literal(value)
        case ast.Name(variable):
            return variable
        case ast.BinOp(left, operator, right) if type(operator) in _ARITHMETIC:
            sign, precedence = _ARITHMETIC[type(operator)]
            # Floats are not associative: a * (b * c) keeps its parentheses.
            text = f"{inner(left, precedence)} {sign} {inner(right, precedence + 1)}"
        case ast.Compare(left, [comparison], [right]) if type(comparison) in _COMPARISONS:
            sign, precedence = _COMPARISONS[type(comparison)], _COMPARISON
            text = f"{inner(left, _SUM)} {sign} {inner(right, _SUM)}"
        case ast.Call(ast.Name("where"), arguments, []):
            condition, yes, no = (inner(argument, _COMPARISON) for argument in arguments)
            text, precedence = f"{condition} ? {yes} : {no}", _CONDITIONAL
        case ast.Call(ast.Name("truncate"), [argument], []):
            return f"(float)(int32_t)({inner(argument)})"
        case ast.Call(ast.Name(function), arguments, []):
            return f"{prefix}_{function}({', '.join(map(inner, arguments))})"
        case _:
            raise untranslatable(code)
    return text if precedence >= at_least else f"({text})"


_templates = Environment(
    loader=PackageLoader("edgeevo.firmware_export"),
    bytecode_cache=TemplateCache(),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_templates.filters.update(literal=literal, comment=comment, describe=describe)


def render(template: str, **context: object) -> str:
    """Return the text of a template in `templates/`, filled in with `context`."""
    return _templates.get_template(f"{template}.jinja").render(context)
