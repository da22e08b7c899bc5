"""Makes a Gymnasium environment of a Task."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from edgeevo.core.arrays import F32Array
from edgeevo.core.errors import InputError
from edgeevo.core.inference.offline_signals import advance_path_state, signals_at
from edgeevo.core.model.wiring import Commands
from edgeevo.sim.gym.spaces import space_of
from edgeevo.sim.plants.vector_env import VectorEnv
from edgeevo.sim.task import Task
from edgeevo.sim.wiring.input_scaling import with_true_bounds
from edgeevo.sim.wiring.signal_path import PathBuilder


def to_gymnasium(task: Task) -> "TaskEnv":
    """Return a Gymnasium environment that steps the same compiled plant as training does.

    Its observations are the task's inputs, which by default are the task's observations. It applies
    the task's bounds and rate limits, as every policy does. `info` holds `action_mask` if the task
    has a mask, and `is_success` at the end of an episode if the task defines success.

    Args:
        task: The task to wrap.
    """
    task.backend.refresh_if_edited()
    return TaskEnv(task)


class TaskEnv(gymnasium.Env[F32Array, Any]):
    """The environment that `to_gymnasium` returns."""

    def __init__(self, task: Task) -> None:
        plan, self.task, self._plant = PathBuilder(with_true_bounds(task)), task, VectorEnv(task)
        self._wiring, self._stage = plan.wiring(), plan.action
        self._input_numbers = [each.number for each in plan.input_signals]
        bounds = [(each.signal.low, each.signal.high) for each in plan.input_signals]
        with np.errstate(over="ignore"):  # past float32 is unbounded
            self._low, self._high = np.array(bounds, np.float32).T
        self.observation_space = spaces.Box(self._low, self._high)
        self.action_space = space_of(task.action)
        if isinstance(self._stage, Commands):
            self._action_low, self._action_high = np.array(self._stage.bounds, np.float32).T
            changes = [actuator.most_change or np.inf for actuator in self._stage.actuators]
            self._max_change = np.array(changes, np.float32)
        self.spec = EnvSpec(
            "edgeevo/Task-v0",
            lambda: TaskEnv(task),  # type: ignore[arg-type]
            reward_threshold=task.target,
            max_episode_steps=task.max_steps,
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[F32Array, dict[str, Any]]:
        """Start an episode. A seed from `scoring_seeds` gives the one that `evaluate` plays."""
        super().reset(seed=seed)
        self._plant = VectorEnv(self.task)
        start = int(self.np_random.integers(2**63)) if seed is None else seed % 2**64
        self._plant.start(start, tag=0)
        self._path = np.zeros(self._wiring.state_size, np.float32)
        self._last = np.array(self._stage.safe_action, np.float32)
        return self._observe(self._plant.observations[0])

    def step(self, action: Any) -> tuple[F32Array, float, bool, bool, dict[str, Any]]:
        """Take one action, limited as a policy would limit it."""
        if not self._plant.tags:
            raise gymnasium.error.ResetNeeded("No episode is running. Call reset first.")
        if isinstance(self._stage, Commands):
            action = np.clip(action, self._action_low, self._action_high)
            action = self._last = action.clip(
                self._last - self._max_change, self._last + self._max_change
            )
        elif not self.action_space.contains(action := self._whole(action)):
            raise InputError(f"The action {action!r} is not in {self.action_space}.")
        advance_path_state(self._wiring, self._plant.observations[0], action, self._path)
        step = self._plant.step(action)
        seen, info = self._observe(step.observations[0])
        ended, terminated = bool(step.ended[0]), bool(step.terminated[0])
        if ended and self.task.defines_success:
            info["is_success"] = bool(step.succeeded[0])
        return seen, float(step.rewards[0]), terminated, ended and not terminated, info

    def _whole(self, action: Any) -> Any:
        """Round an action for a Box of integers, which libraries give as floats."""
        is_box = isinstance(self.action_space, spaces.Box)
        return np.rint(action).astype(np.int64) if is_box else action

    def _observe(self, seen: F32Array) -> tuple[F32Array, dict[str, Any]]:
        mask = self._wiring.masks
        info = {"action_mask": (seen[mask] > 0).astype(np.int8)} if mask else {}
        signals = signals_at(self._wiring, seen[None], self._path[None])[0]
        return np.clip(signals[self._input_numbers], self._low, self._high), info
