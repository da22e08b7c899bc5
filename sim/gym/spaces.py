"""Converts Gymnasium's spaces to Signals and actions, and its observations to flat rows."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from edgeevo.core import limits
from edgeevo.core.errors import InputError
from edgeevo.sim.spaces import (
    ACTION_MASK,
    Action,
    Continuous,
    Discrete,
    Integers,
    MultiBinary,
    MultiDiscrete,
    Signal,
)

Path = tuple[str | int, ...]  # the keys that lead into a Dict or Tuple

MASK_METHOD = "action_masks"  # sb3-contrib's name for it


class Part(NamedTuple):
    """An array or a number inside an observation."""

    path: Path
    space: Any

    @property
    def size(self) -> int:
        """The count of its numbers."""
        return math.prod(self.space.shape)

    def pick(self, observation: Any) -> Any:
        """Return this part of an observation."""
        for key in self.path:
            observation = observation[key]
        return observation


def parts_of(space: Any, path: Path = ()) -> Iterator[Part]:
    """Yield the parts in the order of the flat row. A Dict's keys are always sorted."""
    if isinstance(space, spaces.Dict):
        for key in sorted(space.spaces, key=str):
            yield from parts_of(space[key], (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, inner in enumerate(space):
            yield from parts_of(inner, (*path, index))
    elif isinstance(
        space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
    ):
        yield Part(path, space)
    else:
        raise InputError(
            f"The environment's {_name(path)!r} is a {type(space).__name__} space, which is no "
            "fixed row of numbers. Wrap the environment to give Box, Discrete, MultiDiscrete or "
            "MultiBinary, or a Dict or Tuple of those."
        )


def size_of(space: Any) -> int:
    """Return the length of a space's flat row."""
    return sum(part.size for part in parts_of(space))


def signals_of(space: Any) -> tuple[Signal, ...]:
    """Return a Signal for each number of an observation space."""
    parts = list(parts_of(space))
    limits.require_within("The number of observations", size_of(space), 1, limits.OBSERVATIONS)
    return tuple(_signal(part, index) for part in parts for index in np.ndindex(part.space.shape))


def _signal(part: Part, index: tuple[int, ...]) -> Signal:
    space, name = part.space, _name(part.path) + (str(list(index)) if index else "")
    if isinstance(space, spaces.MultiBinary) or space.dtype == np.bool_:
        return Signal(name, low=0, high=1, scaled=False)
    if isinstance(space, spaces.Box):
        low, high = float(space.low[index]), float(space.high[index])
        if low == high:  # a constant, which needs no clipping
            return Signal(name)
        return Signal(
            name,
            low=low if low > -limits.LARGEST else -math.inf,
            high=high if high < limits.LARGEST else math.inf,
        )
    # The sensor stays one number, and the policy turns it into an input for each value.
    count = int(space.n if isinstance(space, spaces.Discrete) else space.nvec[index])
    low = int(np.asarray(space.start)[index]) - 0.5
    return Signal(name, low=low, high=low + count, bins=count)


def _name(path: Path) -> str:
    named = path and isinstance(path[0], str)
    return ".".join(map(str, path if named else ("observation", *path)))


def action_of(space: Any) -> Action:
    """Return the action that an action space describes, or refuse the space."""
    if isinstance(space, spaces.Discrete):
        return Discrete(int(space.n), start=int(space.start))
    if isinstance(space, spaces.MultiDiscrete):
        return MultiDiscrete(space.nvec.ravel().tolist(), start=space.start.ravel().tolist())
    if isinstance(space, spaces.MultiBinary):
        return MultiBinary(math.prod(space.shape))
    if isinstance(space, spaces.Box):
        kind = Continuous if np.issubdtype(space.dtype, np.floating) else Integers
        return kind(space.low.ravel().tolist(), space.high.ravel().tolist())
    raise InputError(
        f"The environment's action is a {type(space).__name__} space. Wrap the environment to take "
        "a Discrete, MultiDiscrete, MultiBinary or Box."
    )


def space_of(action: Action) -> Any:
    """Return Gymnasium's space for an action. Several numbers are one flat row."""
    low, high = np.array(action.stage().bounds).T
    match action:
        case Discrete():
            return spaces.Discrete(action.count, start=action.start)
        case MultiDiscrete():
            return spaces.MultiDiscrete(high - low + 1, start=low)
        case MultiBinary():
            return spaces.MultiBinary(len(low))
        case Integers():
            return spaces.Box(low, high, dtype=np.int64)
    return spaces.Box(np.float32(low), np.float32(high))


def mask_size(action: Action) -> int:
    """Return the length of this action's mask, or 0 if it can have none."""
    return action.stage().outputs if isinstance(action, Discrete | MultiDiscrete) else 0


def has_mask(action: Action) -> bool:
    """Return whether observations mask this action."""
    return isinstance(action, Discrete | MultiDiscrete) and bool(action.mask)


def observation_writer(space: Any, row: Any) -> Callable[[Any], None]:
    """Return a function that puts an observation into `row`."""
    parts = list(parts_of(space))
    pieces = np.split(row, np.cumsum([part.size for part in parts[:-1]], dtype=int))
    views = [piece.reshape(part.space.shape) for part, piece in zip(parts, pieces, strict=True)]

    def write_whole(observation: Any) -> None:
        views[0][...] = observation

    def write_parts(observation: Any) -> None:
        for part, view in zip(parts, views, strict=True):
            view[...] = part.pick(observation)

    return write_parts if parts[0].path else write_whole


def mask_places(space: Any, count: int) -> range | None:
    """Return where in the flat row a Dict observation has its action mask, if it has one."""
    first = 0
    for part in parts_of(space):
        if part.path == (ACTION_MASK,) and part.size == count:
            return range(first, first + count)
        first += part.size
    return None


def mask_writer(environment: Any, row: Any) -> Callable[[Any, bool], None]:
    """Return a function of `info` and `terminated` that puts the action mask into `row`."""
    has_method = environment.has_wrapper_attr(MASK_METHOD)
    method = environment.get_wrapper_attr(MASK_METHOD) if has_method else lambda: True

    def write(info: Any, terminated: bool) -> None:
        if not info or (mask := info.get(ACTION_MASK)) is None:
            mask = True if terminated else method()
        # Gymnasium's mask of a MultiDiscrete is a tuple of arrays, and sb3-contrib's is flat.
        row[:] = np.hstack(mask) if isinstance(mask, tuple) else mask

    return write


def action_reader(space: Any, row: Any) -> Callable[[], Any]:
    """Return a function that copies the action out of `row`, for the environment to keep."""
    if isinstance(space, spaces.Discrete):
        return lambda: int(row[0])
    view, kind = row.reshape(space.shape), space.dtype
    return lambda: view.astype(kind)
