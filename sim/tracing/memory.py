"""What a plant may change, and how the two sides of a branch are joined.

Both sides of a computed condition run, one after the other. What the first side changed is put
back before the second runs. Then each number that differs between them becomes a select.
"""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from edgeevo.core.jit.graph import TraceError
from edgeevo.sim.tracing import arrays, symbols
from edgeevo.sim.tracing.symbols import SCALARS, Symbol, bitwise_and, logical_not

Owned = TypeVar("Owned")

UNSET: Any = object()  # a variable that one side of a branch did not assign


class PlantRaised(Exception):  # noqa: N818 - it is the plant's error, not the tracer's
    """The code that is being traced has reached a `raise` or a false `assert`."""


class Conflict:
    """A variable that the two sides of a branch left in different forms. Reading it is an error."""


def readable(value: Any) -> Any:
    """Return the value, or raise TraceError if it is a Conflict."""
    if isinstance(value, Conflict):
        raise TraceError(
            "This value has a different shape or type on each side of a condition that depends on "
            "the state."
        )
    return value


class Variables(dict[str, Any]):
    """The local variables of a call."""


class _Alias(NamedTuple):
    """Where `condition` holds, two arrays are one array in Python, so they change together."""

    condition: Any
    joined: Any
    source: Any


class _Side(NamedTuple):
    result: Any
    contents: dict[int, tuple[Any, Any]]  # each object that the side changed, and what it held
    raised: bool


class ChangeTracker:
    """Keeps track of the objects that the plant has made, which are the only ones it may change."""

    def __init__(self) -> None:
        self.fault: Any = False  # whether Python would have raised an exception
        self.origins: dict[int, Any] = {}  # what each variable of a loop starts as, by its number
        self._path: Any = True  # whether Python would be running the present code
        self._made: dict[int, tuple[Any, int]] = {}  # each object, and when it was made
        self._clock = 0
        self._undo: list[tuple[int, dict[int, tuple[Any, Any]]]] = []  # for each open branch
        self._aliases: list[_Alias] = []
        self._frozen: dict[int, Any] = {}

    def own(self, made: Owned) -> Owned:
        """Note that the plant has made this object, and return it."""
        self._clock += 1
        self._made[id(made)] = made, self._clock
        return made

    def owns(self, target: Any) -> bool:
        """Return whether the plant made this object during the step."""
        return id(target) in self._made

    def freeze_if_viewed(self, arguments: Any, result: Any) -> None:
        """Forbid changes to the arrays among the arguments, if a library has returned a view.

        It got read-only copies of them, so its view is read-only too, and would miss a change.
        """
        parts = result if isinstance(result, tuple | list) else [result]
        if any(isinstance(each, np.ndarray) and not each.flags.writeable for each in parts):
            roots = (_root(each) for each in arguments if isinstance(each, np.ndarray))
            self._frozen |= {id(root): root for root in roots}

    def fail_if(self, condition: Any) -> None:
        """Note that Python would raise an exception here if the condition holds."""
        self.fault = symbols.bitwise_or(self.fault, bitwise_and(self._path, condition))

    def changing(self, target: Any) -> None:
        """Call this before an object is changed."""
        if isinstance(target, np.ndarray):
            allowed = target.dtype == object and target.flags.writeable
            target, made = _root(target), 0
        else:
            allowed, made = self.owns(target), self._made.get(id(target), (0, 0))[1]
        if not allowed:
            raise TraceError(
                f"This changes a {type(target).__name__} that may outlive the step. Keep whatever "
                "changes in the state, or change a copy."
            )
        if id(target) in self._frozen:
            raise TraceError("This changes an array that shares its memory. Change a copy.")
        if self._undo and made <= self._undo[-1][0] and id(target) not in self._undo[-1][1]:
            self._undo[-1][1][id(target)] = target, _contents(target)

    def write(self, target: Any, index: Any, value: Any) -> None:
        """`target[index] = value` for an array, converted to the array's type as numpy would."""
        self._assign(target, index, value)
        # The change reaches the arrays that the target stands for, then all that stand for those.
        changed: dict[int, Any] = {id(_root(target)): True}
        for condition, joined, source in reversed(self._aliases):
            if id(joined) in changed:
                condition, key = bitwise_and(condition, changed[id(joined)]), id(_root(source))
                self._assign(source, ..., arrays.where(condition, joined, source))
                changed[key] = symbols.bitwise_or(changed.get(key, False), condition)
        for condition, joined, source in self._aliases:
            if id(_root(source)) in changed:
                self._assign(joined, ..., arrays.where(condition, source, joined))
                changed[id(joined)] = True

    def _assign(self, target: Any, index: Any, value: Any) -> None:
        self.changing(target)
        kind = symbols.kind_of(target.flat[0]) if target.size else float
        target[index] = arrays.array(value, kind)[()]

    def branch(self, condition: Any, yes: Callable[[], Any], no: Callable[[], Any]) -> Any:
        """`yes() if condition else no()`."""
        if not isinstance(condition, Symbol):
            return yes() if condition else no()
        first, second = self._run(condition, yes), self._run(logical_not(condition), no)
        if first.raised and second.raised:
            raise PlantRaised
        if first.raised or second.raised:
            first = second = second if first.raised else first
        changed = [target for target, _ in (first.contents | second.contents).values()]
        # Variables come last, since joining two different objects reads what they hold.
        changed.sort(key=lambda each: (isinstance(each, Variables), type(each) is not np.ndarray))
        for target in changed:
            before = target, _contents(target)
            one, other = (side.contents.get(id(target), before)[1] for side in (first, second))
            self.changing(target)
            _fill(target, self._join_contents(condition, one, other))
        return self.join(condition, first.result, second.result)

    def _run(self, condition: Any, side: Callable[[], Any]) -> _Side:
        outer, self._path = self._path, bitwise_and(self._path, condition)
        self._undo.append((self._clock, {}))
        try:
            result, raised = side(), False
        except PlantRaised:
            result, raised = None, True
            self.fail_if(True)
        self._path, contents = outer, {}
        for key, (target, before) in self._undo.pop()[1].items():
            contents[key] = target, _contents(target)
            _fill(target, before)
        return _Side(result, contents, raised)

    def _join_contents(self, condition: Any, one: Any, other: Any) -> Any:
        if isinstance(one, np.ndarray):
            return arrays.where(condition, one, other)
        if isinstance(one, Variables):
            return {
                name: self.join(condition, one.get(name, UNSET), other.get(name, UNSET))
                for name in one | other
            }
        if len(one) != len(other) or (isinstance(one, dict) and list(one) != list(other)):
            raise TraceError("The size of a list or dict depends on a condition on the state.")
        if isinstance(one, dict):
            return {key: readable(self.join(condition, one[key], other[key])) for key in one}
        return [readable(self.join(condition, *pair)) for pair in zip(one, other, strict=True)]

    def join(self, condition: Any, one: Any, other: Any) -> Any:
        """`one if condition else other`, for values of any form."""
        if one is other or other is UNSET or one is UNSET:
            return other if one is UNSET else one
        if isinstance(one, SCALARS) and isinstance(other, SCALARS):
            return symbols.select(condition, one, other)
        if isinstance(one, tuple) and isinstance(other, tuple) and len(one) == len(other):
            items = [self.join(condition, *pair) for pair in zip(one, other, strict=True)]
            if any(isinstance(item, Conflict) for item in items):
                return Conflict()
            return getattr(one, "_make", getattr(other, "_make", tuple))(items)
        if type(one) is not type(other) or isinstance(one, tuple):
            return Conflict()
        if isinstance(one, np.ndarray):
            return self._join_arrays(condition, one, other)
        if isinstance(one, str):
            return one if one == other else Conflict()
        if isinstance(one, list | dict) or hasattr(one, "__dataclass_fields__"):
            return self._join_objects(condition, one, other)
        return Conflict()

    def _join_arrays(self, condition: Any, one: Any, other: Any) -> Any:
        if one.shape != other.shape:
            return Conflict()
        joined = arrays.array(arrays.where(condition, one, other))
        for holds, source in ((condition, one), (logical_not(condition), other)):
            self._aliases.append(_Alias(bitwise_and(self._path, holds), joined, source))
        return joined

    def _join_objects(self, condition: Any, one: Any, other: Any) -> Any:
        """The result is a copy, so none of the three may change from here on."""
        joined = copy.copy(one)
        try:
            _fill(joined, self._join_contents(condition, _contents(one), _contents(other)))
        except TraceError:
            return Conflict()
        for source in (one, other):
            self._made.pop(id(source), None)
        return joined


def _root(array: Any) -> Any:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def _contents(target: Any) -> Any:
    return copy.copy(target if isinstance(target, np.ndarray | list | dict) else vars(target))


def _fill(target: Any, contents: Any) -> None:
    if isinstance(target, np.ndarray):
        target[...] = contents
    elif isinstance(target, list):
        target[:] = contents
    else:
        items = target if isinstance(target, dict) else vars(target)
        items.clear()
        items.update(contents)
