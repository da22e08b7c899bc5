"""One control period of the bare plant from each of many states, as linearisation needs."""

from typing import Any

import numpy as np

from edgeevo.core.arrays import F64Array, Ints
from edgeevo.core.jit.simd import LANES
from edgeevo.sim.backends.abi import PARAMETERS, REWARD, SEED, STEP_COUNT
from edgeevo.sim.backends.interpreter import call_function, one_step, require_finite
from edgeevo.sim.plants.inspection import checked_signals
from edgeevo.sim.task import Task
from edgeevo.sim.tracing.forms import flatten, unflatten
from edgeevo.sim.tracing.symbols import kind_of


class SingleSteps:
    """Steps and observes states that are given as `[state, number]`.

    The numbers at the places `floats` are floats. The others keep the types that `reset` gives.
    """

    def __init__(self, task: Task, floats: list[int]) -> None:
        self._task, self._floats, self._observations = task, floats, len(checked_signals(task))
        self._example = next(task.backend.run_in_python(0, lambda _: None))[0]

    def observe(self, states: F64Array) -> F64Array:
        """Return the observations of each state."""
        plant = self._task.functions
        if not plant.observe:
            return states
        seen = (call_function(plant, "observe", self._state(x), plant.p) for x in states)
        return np.array([require_finite(flatten(x), "near the equilibrium") for x in seen], float)

    def step(self, states: F64Array, actions: F64Array, seeds: Ints) -> tuple[F64Array, F64Array]:
        """Return the next states and the last rewards. The actions must be exact in float32."""
        if self._task.backend.traced:
            after, rewards = self._in_lanes(states, actions, seeds)
            if np.isfinite(after).all() and np.isfinite(rewards).all():
                return after, rewards
        return self._in_python(states, actions, seeds)  # which also explains a fault

    def _in_lanes(
        self, states: F64Array, actions: F64Array, seeds: Ints
    ) -> tuple[F64Array, F64Array]:
        task, (count, size) = self._task, states.shape
        _, step, rows, parameters = task.backend.compile()
        own = slice(PARAMETERS + len(parameters), PARAMETERS + len(parameters) + size)
        is_float = np.array([[kind_of(x) is float] for x in flatten(task.backend.traced.state)])
        words, commands = np.zeros((rows, count), np.int64), actions.T.astype(np.float32)
        words[SEED], words[STEP_COUNT] = seeds, -1  # the streams of `one_step` begin at 0
        words[PARAMETERS : own.start] = parameters.view(np.int64)[:, None]
        words[own] = np.where(is_float, states.view(np.int64).T, (states.T * ~is_float).astype(int))
        seen = np.zeros((self._observations, LANES), np.float32)
        for first in range(0, count, LANES):
            lanes = np.arange(first, first + LANES).clip(max=count - 1)
            block = np.ascontiguousarray(words[:, lanes])
            given = np.ascontiguousarray(commands[:, lanes])
            for _ in range(task.frame_skip):
                step(block.view(np.uint64), seen, given, LANES, task.frames.limit)
            words[:, lanes] = block
        floats = words.view(np.float64)
        return np.where(is_float, floats[own], words[own]).T, floats[REWARD]

    def _in_python(
        self, states: F64Array, actions: F64Array, seeds: Ints
    ) -> tuple[F64Array, F64Array]:
        task, results = self._task, []
        given = actions.astype(int if task.action.stage().discrete else float).tolist()
        for numbers, action, seed in zip(states, given, seeds.tolist(), strict=True):
            state = self._state(numbers)
            _, after, reward = one_step(task.functions, state, task.as_action(action), seed)
            results.append([*flatten(after), reward])
        table = np.array(results, float)
        return table[:, :-1], table[:, -1]

    def _state(self, numbers: F64Array) -> Any:
        pairs = enumerate(zip(flatten(self._example), numbers.tolist(), strict=True))
        typed = (new if at in self._floats else type(old)(new) for at, (old, new) in pairs)
        return unflatten(self._example, typed)
