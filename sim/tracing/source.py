"""Finding the syntax tree of a function."""

import ast
import functools
import linecache
import marshal
import types
from collections.abc import Iterator, Mapping
from typing import Any

from edgeevo.core.jit.fingerprint import code_objects
from edgeevo.core.jit.graph import TraceError

Definition = ast.FunctionDef | ast.Lambda


# A definition that has been found stays, since the user may edit the file while a run goes on.
# Workers that lack the file are sent its definitions.
DEFINITIONS: dict[types.CodeType, Definition] = {}


def definition_of(function: types.FunctionType) -> Definition:
    """Return the syntax tree that a function was compiled from, or raise TraceError."""
    code = function.__code__
    if found := DEFINITIONS.get(code):
        return found
    for attempt in range(2):
        if attempt:  # the file may have been edited and imported again
            linecache.checkcache(code.co_filename)
        text = "".join(linecache.getlines(code.co_filename, function.__globals__))
        if found := _find(text, code):
            return DEFINITIONS.setdefault(code, found)
    raise TraceError(
        f"The source of {code.co_name} is missing, or has changed since it was imported.",
        code.co_filename,
        code.co_firstlineno,
    )


def packed_definitions(definitions: Mapping[types.CodeType, Definition]) -> dict[bytes, Definition]:
    """Return the definitions in a form that pickles, which code does not."""
    return {marshal.dumps(code): definition for code, definition in definitions.items()}


def add_definitions(packed: Mapping[bytes, Definition]) -> None:
    """Make the definitions that another process has packed known in this one."""
    DEFINITIONS.update((marshal.loads(code), definition) for code, definition in packed.items())


def _find(text: str, code: types.CodeType) -> Definition | None:
    try:
        tree, compiled = _parse(text)
    except SyntaxError:
        return None
    if not (
        code in compiled
        or any("@pytest_ar" in each.co_names for each in code_objects(code))  # a rewritten assert
        # A notebook compiles each statement by itself, which can give other instructions.
        or any(code in _compile([each]) for each in tree.body)
    ):
        return None
    candidates = [
        node
        for node in _around(tree, code.co_firstlineno)
        if isinstance(node, Definition)
        and getattr(node, "name", "<lambda>") == code.co_name
        and [*getattr(node, "decorator_list", ()), node][0].lineno == code.co_firstlineno
    ]
    # Of several lambdas on a line, the innermost of those that hold most of the instructions.
    return max(reversed(candidates), key=lambda node: _instructions_in(node, code), default=None)


def _around(node: Any, line: int) -> Iterator[ast.AST]:
    """Yield the nodes that span a line, outer ones first. Walking a whole file would be slow."""
    yield node
    for child in ast.iter_child_nodes(node):
        first = [*getattr(child, "decorator_list", ()), child][0]
        if getattr(first, "lineno", line) <= line <= getattr(child, "end_lineno", line):
            yield from _around(child, line)


@functools.lru_cache(maxsize=32)
def _parse(text: str) -> tuple[ast.Module, set[types.CodeType]]:
    tree = ast.parse(text)
    return tree, _compile(tree.body)


def _compile(statements: list[ast.stmt]) -> set[types.CodeType]:
    module = ast.Module(statements, [])
    return set(code_objects(compile(module, "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, True)))


def _instructions_in(node: Definition, code: Any) -> int:
    if not isinstance(node, ast.Lambda):
        return 0
    body = node.body
    start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
    return sum(
        column is not None and start <= (line, column) and (last_line, last_column) <= end
        for line, last_line, column, last_column in code.co_positions()
    )
