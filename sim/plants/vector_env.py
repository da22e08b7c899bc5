"""Steps a task from Python, by the same compiled code that training runs."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from edgeevo.core.arrays import Bools, F32Array, F64Array, Ints, U64Array
from edgeevo.core.errors import InputError, PlantError
from edgeevo.core.jit.simd import LANES
from edgeevo.sim.backends.abi import (
    REWARD,
    RUNNING,
    STATUS,
    STEP_COUNT,
    SUCCESS_STREAK,
    TERMINATED,
    TOTAL_REWARD,
)
from edgeevo.sim.backends.interpreter import user_traceback
from edgeevo.sim.plants.compile import compile_plant
from edgeevo.sim.task import Task


class StepResult(NamedTuple):
    """The results of one step, for each episode that took it."""

    tags: list[int]
    observations: F32Array  # [episode, observation], after the step
    rewards: F64Array
    ended: Bools
    terminated: Bools  # ended by the plant, not by the step limit
    returns: F64Array  # so far
    steps: Ints  # so far
    succeeded: Bools  # if the episode ends here
    words: U64Array  # [row, episode]


class VectorEnv:
    """Up to LANES episodes side by side, for a controller that runs outside the kernels.

    ```python
    plant = VectorEnv(task)
    plant.start(seed, tag=0)
    while plant.tags:
        step = plant.step(controller(plant.observations))
    ```
    """

    def __init__(self, task: Task) -> None:
        self.tags: list[int] = []
        """The running episodes, in the order of `observations` and of the actions to give."""
        self._backend, self._compiled = task.backend, compile_plant(task)
        self._words = np.zeros((self._compiled.handle.rows, LANES), np.uint64)
        self._observation = np.zeros((len(self._compiled.signals), LANES), np.float32)
        self._action = np.zeros((task.action.stage().size, LANES), np.float32)

    def __del__(self) -> None:
        """Free what the unfinished episodes hold."""
        if self.tags:
            self._backend.abandon(self._words[:, : len(self.tags)])

    @property
    def observations(self) -> F32Array:
        """The running episodes' observations, as `[episode, observation]`."""
        return self._observation[:, : len(self.tags)].T.copy()

    def start(self, seed: int, tag: int) -> None:
        """Add an episode. `tag` is the caller's name for it."""
        lane = len(self.tags)
        if lane == LANES:
            raise InputError(f"A VectorEnv runs at most {LANES} episodes at once.")
        parameters = self._compiled.handle.parameters
        try:
            self._compiled.reset(self._words, self._observation, lane, np.uint64(seed), parameters)
        except Exception as error:
            raise self._fault("reset", error) from None
        if math.isnan(self._words.view(np.float64)[TOTAL_REWARD, lane]):  # a traced `reset` failed
            next(self._backend.run_in_python(int(seed), lambda _: None))
        self.tags = [*self.tags, tag]

    def step(self, actions: ArrayLike) -> StepResult:
        """Take `actions[episode]` or `actions[episode, actuator]`, and drop ended episodes."""
        lanes, handle = len(self.tags), self._compiled.handle
        before, columns = self.observations, self._words[:, :lanes].copy()
        self._action[:, :lanes] = np.reshape(actions, (lanes, len(self._action))).T
        try:
            ended = self._compiled.step(
                self._words, self._observation, self._action, lanes, handle.max_steps
            )
        except Exception as error:
            for column, action in zip(columns.T, self._action.T, strict=False):
                self._backend.replay_step(column, action)
            raise self._fault("The plant", error) from None
        words = self._words[:, :lanes].copy()
        integers, floats = words.view(np.int64), words.view(np.float64)
        step = StepResult(
            self.tags,
            self.observations,
            floats[REWARD],
            integers[STATUS] != RUNNING,
            integers[STATUS] == TERMINATED,
            floats[TOTAL_REWARD],
            integers[STEP_COUNT],
            integers[SUCCESS_STREAK] >= handle.hold,
            words,
        )
        finite = np.isfinite(step.observations).all(axis=1) & np.isfinite(step.rewards)
        if not finite.all():
            lane = int(np.argmin(finite))
            self._backend.replay_step(columns[:, lane], self._action[:, lane])
            raise PlantError(
                f"The plant gave the observations {step.observations[lane]} and the reward "
                f"{step.rewards[lane]} in step {step.steps[lane]}, after {before[lane]} and the "
                f"action {self._action[:, lane]}. All must be finite: clip the state, end the "
                "episode before it runs away, or integrate in smaller steps."
            )
        if ended:
            running = np.flatnonzero(~step.ended)
            self._words[:, : len(running)] = words[:, running]
            self._observation[:, : len(running)] = self._observation[:, running]
            self.tags = [self.tags[lane] for lane in running]
        return step

    def _fault(self, who: str, error: Exception) -> PlantError:
        if self._backend.calls_python:
            who = who if self._backend.exposes_state else "The environment"
            return PlantError(f"{who} raised:\n{user_traceback(error)}")
        return PlantError(f"{who} raised {error!r}.")
