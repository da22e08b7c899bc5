"""Running a function's syntax tree on symbols."""

import ast
import builtins
import contextlib
import inspect
import operator
import types
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any

import numpy as np

from edgeevo.core.jit.graph import TraceError
from edgeevo.sim.tracing import arrays, symbols
from edgeevo.sim.tracing.calls import Calls, Inline, Lazy
from edgeevo.sim.tracing.memory import UNSET, PlantRaised, Variables, readable
from edgeevo.sim.tracing.source import Definition, definition_of
from edgeevo.sim.tracing.symbols import Symbol

MAX_STATEMENTS = 200_000
LOOP_LENGTH = "The length of this loop"

OPERATORS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.MatMult: operator.matmul,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
# Hidden variables of a call. A `return` on one side of a branch is then joined like any assignment.
RESULT, RETURNED, BROKE, CONTINUED = "<result>", "<returned>", "<broke>", "<continued>"
JUMPS = RETURNED, BROKE, CONTINUED


@dataclass
class Scope:
    """The variables of a call or a comprehension, and the scope around them."""

    variables: dict[str, Any]
    enclosing: "Scope | None"
    function: types.FunctionType  # whose globals and file this code has
    nonlocals: set[str] = field(default_factory=set)

    def holder(self, name: str) -> "Scope | None":
        """Return the innermost scope that has this variable, or None."""
        if name in self.variables:
            return self
        return self.enclosing.holder(name) if self.enclosing else None


class Interpreter(Calls):
    """Runs Python, and takes both sides wherever a condition is a symbol."""

    def __init__(self) -> None:
        super().__init__()
        self.names: dict[int, str] = {}  # the first variable that each input was assigned to
        self.definitions: dict[types.CodeType, Definition] = {}  # of the functions that ran
        self._statements = 0

    def run(self, function: types.FunctionType, arguments: Any, options: Any) -> Any:
        """Trace the body of a function, and return its result."""
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        closure = Scope(
            dict(zip(function.__code__.co_freevars, cells, strict=True)), None, function
        )
        signature = inspect.signature(function, follow_wrapped=False)
        definition = self.definitions[function.__code__] = definition_of(function)
        return self._enter(definition, signature, closure, *arguments, **options)

    def _enter(
        self, node: Definition, signature: Any, outer: Scope, /, *arguments: Any, **options: Any
    ) -> Any:
        bound = signature.bind(*arguments, **options)
        bound.apply_defaults()
        scope = self._scope(outer, bound.arguments | dict.fromkeys(JUMPS, False))
        if isinstance(node, ast.Lambda):
            with _located(node, scope):
                return self.evaluate(node.body, scope)
        self._block(node.body, scope)
        returned, result = scope.variables[RETURNED], scope.variables.get(RESULT)
        with _located(node, scope):
            return readable(self.memory.branch(returned, lambda: result, lambda: None))

    def _scope(self, outer: Scope, variables: dict[str, Any]) -> Scope:
        return Scope(self.memory.own(Variables(variables)), outer, outer.function)

    def _set(self, scope: Scope, name: str, value: Any) -> None:
        if name in scope.nonlocals:
            scope = scope.holder(name) or scope
        self.memory.changing(scope.variables)
        scope.variables[name] = value

    # Statements

    def _block(self, statements: Sequence[ast.stmt], scope: Scope) -> None:
        for index, statement in enumerate(statements):
            if _jumped(scope) is not False:
                self._unless_jumped(scope, partial(self._block, statements[index:], scope))
                return
            with _located(statement, scope):
                self._statements += 1
                if self._statements > MAX_STATEMENTS:
                    raise TraceError(f"A step runs more than {MAX_STATEMENTS:,} statements.")
                self._execute(statement, scope)

    def _unless_jumped(self, scope: Scope, rest: Callable[[], None]) -> None:
        """Run `rest` where no `return`, `break` or `continue` has been reached."""

        def carry_on() -> None:
            for jump in JUMPS:
                self._set(scope, jump, False)
            rest()

        self.memory.branch(_jumped(scope), lambda: None, carry_on)

    def _execute(self, node: ast.stmt, scope: Scope) -> None:
        value = partial(self.evaluate, scope=scope)
        match node:
            case ast.Expr():
                value(node.value)
            case ast.Assign():
                result = value(node.value)
                for target in node.targets:
                    self._assign(target, result, scope)
            case ast.AnnAssign():
                if node.value:
                    self._assign(node.target, value(node.value), scope)
            case ast.AugAssign():
                get, put = self._place(node.target, scope)
                put(self.operate_in_place(OPERATORS[type(node.op)], get(), value(node.value)))
            case ast.Return():
                self._set(scope, RESULT, value(node.value) if node.value else None)
                self._set(scope, RETURNED, True)
            case ast.Break() | ast.Continue():
                self._set(scope, BROKE if isinstance(node, ast.Break) else CONTINUED, True)
            case ast.If():
                self.memory.branch(
                    self.truth(value(node.test)),
                    lambda: self._block(node.body, scope),
                    lambda: self._block(node.orelse, scope),
                )
            case ast.Match():
                self._match(value(node.subject), node.cases, scope)
            case ast.For():
                self._loop(node, scope, self.iterate(value(node.iter)))
            case ast.While():
                self._loop(node, scope, self._while(node, scope))
            case ast.Assert():
                self.memory.branch(self.truth(value(node.test)), lambda: None, _raise)
            case ast.Raise():
                _raise()
            case ast.FunctionDef():
                function = self._define(node, scope)
                for decorator in reversed(node.decorator_list):
                    function = self.call(value(decorator), function)
                self._set(scope, node.name, function)
            case ast.Nonlocal():
                scope.nonlocals.update(node.names)
            case ast.Import() | ast.ImportFrom():
                imported: dict[str, Any] = {}
                exec(ast.unparse(node), dict(scope.function.__globals__), imported)
                for name, module in imported.items():
                    self._set(scope, name, module)
            case ast.With(items=[item]) if isinstance(value(item.context_expr), np.errstate):
                self._block(node.body, scope)
            case ast.Global():
                raise TraceError("A global variable outlives the step. Keep it in the state.")
            case ast.Try():
                raise TraceError("`try` cannot be traced, since compiled arithmetic never raises.")
            case _ if not isinstance(node, ast.Pass):
                raise TraceError(f"`{ast.unparse(node).split()[0]}` cannot be traced.")

    def _match(self, subject: Any, cases: list[ast.match_case], scope: Scope) -> None:
        if cases:
            first, guard = cases[0], cases[0].guard
            matches = self._matches(subject, first.pattern, scope)
            if guard:
                matches = self._either(
                    matches, lambda: self.truth(self.evaluate(guard, scope)), lambda: False
                )
            self.memory.branch(
                matches,
                lambda: self._block(first.body, scope),
                lambda: self._match(subject, cases[1:], scope),
            )

    def _matches(self, subject: Any, pattern: ast.pattern, scope: Scope) -> Any:
        match pattern:
            case ast.MatchValue():
                wanted = self.evaluate(pattern.value, scope)
                return self.truth(self.operate(operator.eq, subject, wanted))
            case ast.MatchOr():
                return self.call(any, [self._matches(subject, p, scope) for p in pattern.patterns])
            case ast.MatchAs(pattern=None, name=None):
                return True
        raise TraceError(f"`case {ast.unparse(pattern)}` cannot be traced. Constants and _ can.")

    def _while(self, node: ast.While, scope: Scope) -> Iterator[None]:
        while _known(self.truth(self.evaluate(node.test, scope)), LOOP_LENGTH):
            yield

    def _loop(self, node: ast.For | ast.While, scope: Scope, items: Any) -> None:
        def turn(item: Any) -> None:
            if isinstance(node, ast.For):
                self._assign(node.target, item, scope)
            self._block(node.body, scope)
            self._set(scope, CONTINUED, False)

        for item in items:
            self._unless_jumped(scope, partial(turn, item))
            if _jumped(scope) is True:
                break
            # Taking a further item would run code that Python may never reach.
            if isinstance(items, Iterator) or (isinstance(items, Lazy) and items.runs_code):
                _known(_jumped(scope), LOOP_LENGTH)
        broke = scope.variables[BROKE]
        self._set(scope, BROKE, False)
        self.memory.branch(broke, lambda: None, lambda: self._block(node.orelse, scope))

    def _assign(self, target: ast.expr, value: Any, scope: Scope) -> None:
        if not isinstance(target, ast.Tuple | ast.List):
            self._place(target, scope)[1](value)
            if not _is_ours(scope):
                self._note_name(target, value)
            return
        targets, items = list(target.elts), list(self.iterate(value))
        for start, each in enumerate(targets):
            if isinstance(each, ast.Starred):
                end = len(items) - (len(targets) - start - 1)
                items[start:end], targets[start] = [self.memory.own(items[start:end])], each.value
        for each, item in zip(targets, items, strict=True):
            self._assign(each, item, scope)

    def _note_name(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name) and (name := target.id.strip("_")):
            is_row = isinstance(value, tuple) or getattr(value, "ndim", 0) == 1
            for index, item in enumerate(value) if is_row else [(None, value)]:
                while isinstance(item, Symbol) and item.number in self.memory.origins:
                    item = self.memory.origins[item.number]
                if isinstance(item, Symbol) and item.name == "input":
                    if index is None and "." in self.names.get(item.value, "."):
                        self.names[item.value] = name  # a name of its own beats a place in a row
                    self.names.setdefault(item.value, f"{name}.{index}")

    def _place(self, node: ast.expr, scope: Scope) -> tuple[Callable[[], Any], Callable[..., None]]:
        """How to read and how to write a name, an attribute or an item."""
        if isinstance(node, ast.Name):
            return partial(_look_up, scope, node.id), partial(self._set, scope, node.id)
        assert isinstance(node, ast.Attribute | ast.Subscript)
        owner = self.evaluate(node.value, scope)
        if isinstance(node, ast.Attribute):
            where = owner, node.attr
            return partial(self.get_attribute, *where), partial(self.set_attribute, *where)
        index = self.evaluate(node.slice, scope)
        return partial(self.get_item, owner, index), partial(self.set_item, owner, index)

    def _define(self, node: Definition, scope: Scope) -> Inline:
        # Python works out the signature, from a function with the same arguments and no body.
        blank = eval(f"lambda {', '.join(_parameters(node.args))}: 0")
        blank.__defaults__ = tuple(self.evaluate(each, scope) for each in node.args.defaults)
        blank.__kwdefaults__ = {
            argument.arg: self.evaluate(default, scope)
            for argument, default in zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True)
            if default
        }
        return Inline(partial(self._enter, node, inspect.signature(blank), scope))

    # Expressions

    def evaluate(self, node: ast.expr, scope: Scope) -> Any:
        """Return the value of an expression."""
        value = partial(self.evaluate, scope=scope)
        match node:
            case ast.Name():
                return _look_up(scope, node.id)
            case ast.Constant():
                return node.value
            case ast.BinOp(op=ast.Pow()) if not any(
                isinstance(n, ast.Name) for n in ast.walk(node)
            ):
                return value(node.left) ** value(node.right)  # as Python's own compiler folds it
            case ast.BinOp():
                return self.operate(OPERATORS[type(node.op)], value(node.left), value(node.right))
            case ast.Attribute() | ast.Subscript():
                return self._place(node, scope)[0]()
            case ast.Call(func=ast.Name(id="super"), args=[]):
                return super(_look_up(scope, "__class__"), next(iter(scope.variables.values())))
            case ast.Call():
                function, arguments = value(node.func), self._spread(node.args, scope)
                options: dict[str, Any] = {}
                for each in node.keywords:
                    options |= {each.arg: value(each.value)} if each.arg else value(each.value)
                return self.call(function, *arguments, **options)
            case ast.UnaryOp(op=ast.Not()):
                return symbols.logical_not(self.truth(value(node.operand)))
            case ast.UnaryOp():
                return self.operate(OPERATORS[type(node.op)], value(node.operand))
            case ast.Tuple():
                return tuple(self._spread(node.elts, scope))
            case ast.List() | ast.Set():
                items = self._spread(node.elts, scope)
                return self.memory.own(items) if isinstance(node, ast.List) else frozenset(items)
            case ast.Dict():
                entries: dict[Any, Any] = {}
                for key, item in zip(node.keys, node.values, strict=True):
                    entries |= {value(key): value(item)} if key else value(item)
                return self.memory.own(entries)
            case ast.Slice():
                ends = [each and value(each) for each in (node.lower, node.upper, node.step)]
                if not arrays.is_constant(ends):
                    raise TraceError("The ends of a slice must be constants.")
                return slice(*ends)
            case ast.IfExp():
                test = self.truth(value(node.test))
                return self._either(test, lambda: value(node.body), lambda: value(node.orelse))
            case ast.BoolOp():
                return self._short_circuit(node.op, node.values, scope)
            case ast.Compare():
                return self._compare(value(node.left), node.ops, node.comparators, scope)
            case ast.NamedExpr() if RETURNED in scope.variables:  # so not in a comprehension
                self._assign(node.target, result := value(node.value), scope)
                return result
            case ast.Lambda():
                return self._define(node, scope)
            case ast.GeneratorExp() | ast.ListComp():
                turns = self._turns(node.generators, self._scope(scope, {}))
                results = (self.evaluate(node.elt, inner) for inner in turns)
                return (
                    self.memory.own([*results]) if isinstance(node, ast.ListComp) else Lazy(results)
                )
            case ast.DictComp():
                turns = self._turns(node.generators, self._scope(scope, {}))
                return self.memory.own(
                    {self.evaluate(node.key, s): self.evaluate(node.value, s) for s in turns}
                )
        raise TraceError(f"`{ast.unparse(node)}` cannot be traced.")

    def _either(self, condition: Any, yes: Callable[[], Any], no: Callable[[], Any]) -> Any:
        return readable(self.memory.branch(condition, yes, no))

    def _spread(self, nodes: list[ast.expr], scope: Scope) -> list[Any]:
        items: list[Any] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                items.extend(self.iterate(self.evaluate(node.value, scope)))
            else:
                items.append(self.evaluate(node, scope))
        return items

    def _short_circuit(self, kind: ast.boolop, nodes: list[ast.expr], scope: Scope) -> Any:
        first = self.evaluate(nodes[0], scope)
        if len(nodes) == 1:
            return first
        sides = [lambda: first, lambda: self._short_circuit(kind, nodes[1:], scope)]
        return self._either(
            self.truth(first), *(sides if isinstance(kind, ast.Or) else sides[::-1])
        )

    def _compare(self, left: Any, kinds: list[Any], nodes: list[ast.expr], scope: Scope) -> Any:
        right, kind = self.evaluate(nodes[0], scope), kinds[0]
        if isinstance(kind, ast.Is | ast.IsNot):
            if not arrays.is_constant([left, right]) and left is not None and right is not None:
                raise TraceError("`is` cannot be traced on a computed value. Use ==.")
            result = left is right
        elif isinstance(kind, ast.In | ast.NotIn) and arrays.is_constant([left, right]):
            result = left in arrays.constant(right)
        elif isinstance(kind, ast.In | ast.NotIn):
            matches = [self.operate(operator.eq, left, each) for each in self.iterate(right)]
            result = self.call(any, matches)
        else:
            result = self.operate(OPERATORS[type(kind)], left, right)
        if isinstance(kind, ast.IsNot | ast.NotIn):
            result = symbols.logical_not(result)
        if len(nodes) == 1:
            return result
        rest = partial(self._compare, right, kinds[1:], nodes[1:], scope)
        return self._either(self.truth(result), rest, lambda: result)

    def _turns(self, loops: list[ast.comprehension], scope: Scope) -> Iterator[Scope]:
        """The scope of a comprehension, once for each item of its result."""

        def turns(items: Any) -> Iterator[Scope]:
            for item in items:
                self._assign(loops[0].target, item, scope)
                tests = (self.truth(self.evaluate(test, scope)) for test in loops[0].ifs)
                if all(_known(test, "The length of this comprehension") for test in tests):
                    yield from self._turns(loops[1:], scope) if loops[1:] else [scope]

        # As in Python, a generator evaluates its first iterable when it is made.
        return turns(self.iterate(self.evaluate(loops[0].iter, scope)))


def _known(condition: Any, subject: str) -> bool:
    if isinstance(condition, Symbol):
        raise TraceError(f"{subject} depends on the state, the action or a parameter.")
    return bool(condition)


def _is_ours(scope: Scope) -> bool:
    """Whether this is code of edgeevo's that calls a plant. The built-in tasks are plants."""
    module = str(scope.function.__module__)
    return module.startswith("edgeevo.") and ".tasks." not in module


def _raise() -> None:
    raise PlantRaised


def _jumped(scope: Scope) -> Any:
    return reduce(symbols.bitwise_or, (scope.variables[jump] for jump in JUMPS))


def _look_up(scope: Scope, name: str) -> Any:
    if holder := scope.holder(name):
        return readable(holder.variables[name])
    value = scope.function.__globals__.get(name, vars(builtins).get(name, UNSET))
    if value is UNSET:
        raise NameError(f"name {name!r} is not defined")
    return value


def _parameters(node: ast.arguments) -> Iterator[str]:
    yield from (each.arg for each in (*node.posonlyargs, *node.args))
    if node.vararg or node.kwonlyargs:
        yield f"*{node.vararg.arg if node.vararg else ''}"
    yield from (each.arg for each in node.kwonlyargs)
    if node.kwarg:
        yield f"**{node.kwarg.arg}"


@contextlib.contextmanager
def _located(node: ast.stmt | ast.expr, scope: Scope) -> Iterator[None]:
    """Turn any error into a TraceError that names the innermost line of the user's own code."""
    try:
        yield
    except PlantRaised:
        raise
    except Exception as error:
        if not isinstance(error, TraceError):
            error = TraceError(f"This cannot be traced ({type(error).__name__}: {error}).")
        if not error.file and not _is_ours(scope):
            error.file, error.line = scope.function.__code__.co_filename, node.lineno
        raise error from error.__context__
