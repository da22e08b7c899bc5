"""The backend that runs a Gymnasium environment."""

import inspect
from collections.abc import Callable
from typing import Any

from edgeevo.core.arrays import U64Array
from edgeevo.core.errors import PlantError
from edgeevo.core.jit.fingerprint import fingerprint
from edgeevo.sim.backends.abi import RUNNING
from edgeevo.sim.backends.base import Actor, Backend, PlantKernels, Trajectory
from edgeevo.sim.backends.caches import clear_task_caches
from edgeevo.sim.backends.callbacks import IO_REWARD
from edgeevo.sim.backends.interpreter import require_finite, require_reward, user_traceback
from edgeevo.sim.gym.env_pool import EnvPool
from edgeevo.sim.gym.reachable_code import layers_of
from edgeevo.sim.gym.spaces import has_mask, mask_size
from edgeevo.sim.spaces import ACTION_MASK
from edgeevo.sim.task import Task

STATEFUL_WRAPPERS = {
    "NormalizeObservation": "The policy scales raw readings itself, in every export.",
    "NormalizeReward": "Scores are then in the reward's own units.",
}


class GymBackend(Backend):
    """Steps a pool of live environments, one for each lane, through callbacks."""

    calls_python = may_drive_hardware = True
    exposes_state = varies_parameters = False
    unrepeatable_advice = (
        "One seed gave two different episodes, so no score could be repeated. The environment or "
        "one of its wrappers keeps something from episode to episode, shares something between "
        "instances, or has a generator of its own that `reset` does not seed. Set all of that in "
        "`reset`, and draw from `self.np_random`. If it drives a real machine, train with "
        "--total-episodes."
    )
    unfittable_advice = (
        "A Gymnasium environment keeps its state to itself, so it cannot start from a row of a "
        "log. Write its equations as a Task, with the unknowns as parameters."
    )

    def __init__(self, task: Task, make: Callable[[], Any], *, has_declared_bounds: bool) -> None:
        self.pool = EnvPool(make, len(task.observations), task.action.stage().size)
        self.has_declared_bounds = has_declared_bounds
        self._frames, self._action = task.frames, task.action

    def compile(self) -> PlantKernels:
        return self.pool.callbacks.compile()

    def run_in_python(self, seed: int, act: Actor) -> Trajectory:
        """The state is hidden, so the step count and the reward take its place."""
        number = _call("as it was made", self.pool.take)
        instance = self.pool.instances[number]
        try:
            _call("in reset", instance.reset, seed)
            yield 0, require_finite(instance.observation.tolist(), "after reset")
            for count in range(1, self._frames.limit + 1):
                if (count - 1) % self._frames.skip == 0:
                    instance.action[:] = act(instance.observation.tolist())
                when = f"in step {count}, with the action {instance.action.tolist()}"
                status = _call(when, instance.step)
                reward = float(instance.io_buffer[IO_REWARD])
                require_reward(reward, when)
                yield (count, reward), require_finite(instance.observation.tolist(), when)
                if status != RUNNING:
                    return
        finally:
            self.pool.release(number)

    def plant_hash(self) -> str:
        kind = type(self.pool.example().unwrapped)
        return fingerprint([inspect.unwrap(each).__code__ for each in (kind.reset, kind.step)])

    def environment_hash(self) -> str:
        if self.pool.code is None:
            self.pool.example()  # the first instance shows the code
        return self.pool.code.digest if self.pool.code else ""

    def refresh_if_edited(self) -> None:
        if self.pool.code and self.pool.code.has_changed():
            self.pool.renew()
            clear_task_caches()

    def why_unrepeatable(self) -> str | None:
        for layer in layers_of(self.pool.example()):
            for name in (kind.__name__ for kind in type(layer).__mro__):
                if name in STATEFUL_WRAPPERS and getattr(layer, "update_running_mean", True):
                    return (
                        f"The wrapper {name} keeps running statistics that would be no part of "
                        f"the policy. Leave it out. {STATEFUL_WRAPPERS[name]}"
                    )
        return None

    def why_unusable(self) -> str | None:
        if not mask_size(self._action) or has_mask(self._action):
            return None
        for each in self.pool.instances.values():
            if ACTION_MASK in (each.step_info or ()) and ACTION_MASK not in (each.reset_info or ()):
                return (
                    "The environment gives an action_mask from step, but none from reset, so the "
                    "first action could be a masked one. Put it in the info that reset returns too."
                )
        return None

    def abandon(self, words: U64Array) -> None:
        self.pool.callbacks.abandon(words)


def _call(when: str, method: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return method(*arguments)
    except Exception as error:
        raise PlantError(f"The environment raised {when}:\n{user_traceback(error)}") from None
