"""A loop that stays a loop in the graph, so that its code is compiled once."""

from collections.abc import Callable
from typing import Any, TypeVar

from edgeevo.sim.tracing import symbols
from edgeevo.sim.tracing.forms import flatten, unflatten
from edgeevo.sim.tracing.memory import ChangeTracker

State = TypeVar("State")


def repeat(count: int, turn: Callable[[State], State], state: State) -> State:
    """Apply `turn` to a state `count` times. It must not change anything outside the state."""
    for _ in range(count):
        state = turn(state)
    return state


def traced_repeat(memory: ChangeTracker, count: int, turn: Callable[[Any], Any], state: Any) -> Any:
    """Record `repeat` as one operation."""
    if count == 1:
        return turn(state)
    first = [*flatten(state), memory.fault]
    while True:  # an integer that a turn makes a float must be one from the start
        carried = [symbols.placeholder(symbols.kind_of(number)) for number in first]
        memory.origins |= {new.number: old for new, old in zip(carried, first, strict=True)}
        memory.fault = carried[-1]
        turned = flatten(turn(unflatten(state, carried, memory.own)))
        pairs = [*zip(carried[:-1], turned, strict=True)]
        kinds = [symbols.widest(old.kind, symbols.kind_of(new)) for old, new in pairs]
        if kinds == [old.kind for old, _ in pairs]:
            break
        first = [*map(symbols.cast, first, [*kinds, bool])]
    after = [*map(symbols.cast, turned, kinds)]
    if memory.fault is carried[-1]:  # the body cannot fail
        memory.fault = first.pop()
        carried.pop()
    else:
        after.append(memory.fault)
    last = symbols.record_loop(count, first, carried, after)
    if len(last) > len(flatten(state)):
        memory.fault = last[-1]
    return unflatten(state, last, memory.own)
