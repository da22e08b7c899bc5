"""Episodes of random actions, which show the typical size of a task's observations and rewards."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from edgeevo.core.arrays import F32Array, F64Array, Ints
from edgeevo.core.jit.rng import Purpose, derive_seed, seeds, uniforms
from edgeevo.core.jit.simd import LANES
from edgeevo.core.model.wiring import ActionStage, Choice, Commands, Level
from edgeevo.sim.backends.caches import task_cache
from edgeevo.sim.rollout.python_loop import rollout_steps
from edgeevo.sim.task import Task
from edgeevo.sim.wiring.signal_path import action_stage

ROLLOUT_STEPS = 500


class Rollouts(NamedTuple):
    """Episodes of random actions, with a row for each step."""

    episodes: Ints
    ages: Ints  # the steps that its episode took before it
    observations: F32Array  # [row, observation]
    actions: F32Array  # [row, actuator]
    rewards: F64Array


@task_cache(1)  # a method asks all its questions about one task in a row
def random_rollouts(task: Task) -> Rollouts:
    """Return the first ROLLOUT_STEPS steps of the task's random rollouts."""
    return Rollouts._make(map(np.concatenate, zip(*random_steps(task, ROLLOUT_STEPS), strict=True)))


def random_steps(task: Task, steps: int) -> Iterator[Rollouts]:
    """Yield the first steps of all the episodes, then their second steps, and so on.

    Some episodes change their action every step and some hold it for long, since jitter alone
    moves a heavy plant nowhere.
    """
    stage, key = action_stage(task), derive_seed(0, Purpose.RANDOM_ROLLOUTS)
    count = LANES // 4 if task.backend.calls_python else LANES
    holds = np.geomspace(1, min(steps, task.max_steps), count).astype(np.int64)
    draws = uniforms(derive_seed(key), (steps + LANES) * stage.outputs).reshape(-1, stage.outputs)
    last = np.full((count, stage.size), stage.safe_action, np.float32)

    def act(number: int, episodes: Ints, seen: F32Array) -> F32Array:
        actions = _actions_from(stage, draws[number // holds[episodes] + episodes], seen)
        if isinstance(stage, Commands) and stage.limited:
            most = np.array([each.most_change or np.inf for each in stage.actuators], np.float32)
            actions = last[episodes] = actions.clip(last[episodes] - most, last[episodes] + most)
        return actions

    for step in itertools.islice(rollout_steps(task, seeds(key, count).tolist(), act), steps):
        running = len(step.episodes)
        ages, actions = np.full(running, step.number), step.actions.reshape(running, -1)
        rewards = step.result.rewards.copy()  # a view would keep the lanes' whole state
        yield Rollouts(step.episodes, ages, step.observations, actions, rewards)


def _actions_from(stage: ActionStage, draws: F64Array, seen: F32Array) -> F32Array:
    if not isinstance(stage, Commands):
        parts = zip(stage.parts, np.split(draws, stage.first_outputs[1:], axis=1), strict=True)
        return np.column_stack([_choice_from(*each, seen) for each in parts]).astype(np.float32)
    low, high = np.array(stage.bounds).T
    return np.clip(low + draws * (high - low), low, high).astype(np.float32)  # type: ignore[no-any-return]


def _choice_from(part: Choice | Level, draws: F64Array, seen: F32Array) -> Ints:
    if isinstance(part, Level):
        return part.start + (draws[:, 0] * part.count).astype(np.int64)
    if part.mask:
        draws = np.where(seen[:, part.mask] > 0, draws, -1)
    return np.where(draws.max(axis=1) < 0, part.safe, draws.argmax(axis=1) + part.start)
