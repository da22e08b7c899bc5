"""A plant of plain functions, with what is needed to call them."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from edgeevo.sim.backends.base import State
from edgeevo.sim.parameters import Parameters
from edgeevo.sim.spaces import Action
from edgeevo.sim.tracing.draws import ArrayStream
from edgeevo.sim.tracing.forms import copied, outline
from edgeevo.sim.tracing.loops import repeat


class Frames(NamedTuple):
    """A plant's own steps, of which a task with frame skip takes several for each action."""

    skip: int
    limit: int  # in an episode
    dt: float | None


@dataclass(frozen=True, eq=False)
class ExtendedStep:
    """A user's `step` inside code of ours, which a release may change and so no digest covers."""

    step: Callable[..., tuple[Any, ...]]
    data: bytes  # all that says what our code adds


class PlantFunctions(NamedTuple):
    """The part of a Task that says how its plant moves. The fields are those of Task."""

    reset: Callable[..., State]
    step: Callable[..., tuple[Any, ...]]
    observe: Callable[..., Any] | None
    reward: Callable[..., float] | None
    success: Callable[..., bool] | None
    p: Parameters
    action: Action
    reward_terms: tuple[str, ...]
    substeps: int
    frames: Frames
    hold: int

    @property
    def code(self) -> tuple[Callable[..., Any] | None, ...]:
        """The user's five functions."""
        return self.reset, self.step, self.observe, self.reward, self.success

    def identity(self) -> tuple[Hashable, ...]:
        """Return a key for the functions. It may hold their ids, so keep them as long as it."""
        try:
            hash(self.code)
        except TypeError:  # as for an instance of a dataclass
            return tuple(map(id, self.code))
        return self.code

    def weigher(self) -> Callable[[Any, Parameters], Any]:
        """Return a compilable function from `(the reward or its terms, p)` to the reward."""
        if not self.reward_terms:
            return lambda reward, p: reward
        total: Callable[[Any, Parameters], Any] = lambda terms, p: 0.0  # noqa: E731
        for index, name in enumerate(self.reward_terms):
            total = _plus_term(total, index, self.p._fields.index(name))
        return total


def _plus_term(others: Callable[..., Any], term: int, weight: int) -> Callable[..., Any]:
    # Each term gets a function, since compiled code indexes mixed tuples by constants only.
    return lambda terms, p: others(terms, p) + p[weight] * terms[term]


class WholeStep:
    """All that a plant computes in a control period. It is traced, and also runs as it is.

    The user's functions may change their arguments in place, so they are given copies.
    """

    def __init__(self, functions: PlantFunctions, fixed: Mapping[str, Any] | None = None) -> None:
        """The values in `fixed` replace those of `p`, so that the tracer sees constants."""
        self._functions, self._weigh, self._fixed = functions, functions.weigher(), fixed

    def reset(self, p: Parameters, random: ArrayStream) -> State:
        """Return the first state, which shares no memory with the user's module."""
        return copied(self._functions.reset(self._with_fixed(p), random))

    def observe(self, state: State, p: Parameters) -> Any:
        """Return the observations of a state."""
        observe, state = self._functions.observe, copied(state)
        return observe(state, self._with_fixed(p)) if observe else state

    def step(
        self, state: State, action: Any, p: Parameters, random: ArrayStream
    ) -> tuple[State, Any, float, bool, bool]:
        """Return the next state, its observations, the reward, `done` and success."""
        functions, p = self._functions, self._with_fixed(p)

        def substep(now: tuple[State, float, bool, int]) -> tuple[State, float, bool, int]:
            state, reward, done, random._position = now
            if not done:
                result = functions.step(copied(state), copied(action), p, random)
                state, done = as_state(result[0], state), bool(result[-1])
                reward = 0.0 if functions.reward else float(self._weigh(result[1], p))
            return state, reward, done, random._position

        start = state, 0.0, False, random._position
        after, reward, done, _ = repeat(functions.substeps, substep, start)
        seen = self.observe(after, p)
        if functions.reward:
            terms = functions.reward(self.observe(state, p), action, copied(seen), p)
            reward = float(self._weigh(terms, p))
        success = functions.success(copied(after), p) if functions.success else False
        return after, seen, reward, done, bool(success)

    def _with_fixed(self, p: Parameters) -> Parameters:
        return p._replace(**self._fixed) if self._fixed else p


def as_state(given: Any, like: State) -> State:
    """Return a state that may have been given as a list or a tuple in place of an array."""
    is_row = isinstance(like, np.ndarray) and isinstance(given, list | tuple)
    return np.array(given) if is_row else given


def becomes_array(state: State, after: State) -> bool:
    """Return whether `step` has turned a tuple or a list of numbers into an array of as many."""
    is_row = isinstance(state, list | tuple) and all(outline(each) == "number" for each in state)
    return is_row and isinstance(after, np.ndarray) and after.shape == (len(state),)


def example_action(functions: PlantFunctions, state: State) -> Any:
    """Return the safe action as `step` gets it. With arrays in the state, a tuple is an array."""
    action = functions.action.example()
    return np.array(action) if isinstance(action, tuple) and "array" in outline(state) else action


def random_action(functions: PlantFunctions, random: ArrayStream) -> list[Any]:
    """Return a random number for each actuator, as float32 holds it."""
    stage: Any = functions.action.stage()
    if stage.discrete:
        return [part.start + random.integers(part.count) for part in stage.parts]
    return [float(np.float32(random.uniform(low, high))) for low, high in stage.bounds]
