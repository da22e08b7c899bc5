"""From a task to the origin that a policy records of it, and from there back to the task."""

import dataclasses
import warnings
from typing import Any

from edgeevo.core.errors import InputError, MissingArgumentError
from edgeevo.core.policy import Origin, Policy
from edgeevo.sim.compatibility import (
    Trained,
    inputs_of,
    ranges_of,
    require_fit,
    require_unedited,
)
from edgeevo.sim.loading import declared_settings, load_task, stored_parameters
from edgeevo.sim.recorded import with_observation_count, with_recorded_imperfections
from edgeevo.sim.specifications import NOTHING_REQUIRED
from edgeevo.sim.task import Task
from edgeevo.sim.tasks import BUILT_IN
from edgeevo.sim.trust import require_trusted, require_trusted_arguments


def origin_of(task: Task, method: str = "", seed: int | None = None) -> Origin:
    """Describe a task for a policy's file. A built-in one has no hash: its physics is fixed."""
    return Origin(
        task=task.source,
        plant_hash="" if task.source in BUILT_IN else task.backend.plant_hash(),
        parameters=stored_parameters(task),
        dt=task.dt,
        method=method,
        seed=seed,
        frame_skip=task.frame_skip,
        imperfections=task.imperfections.as_dict(),
        change_penalty=task.change_penalty,
        safe_stated=task.action.safe is not None,
        inputs=inputs_of(task),
        ranges=ranges_of(task),
        environment_hash=task.backend.environment_hash(),
        declared=task.declared,
        specifications=task.specifications.as_dict(),
    )


def own_task(trained: Trained, name: str | None = None) -> Task:
    """Load the task that a policy names, or the same under a new `name`, with its run's settings.

    Those are the ones that flags or a settings file changed. All else is as the task's file now
    has it. A policy that does not record what the file declared keeps every value that it had.
    """
    origin = trained.origin
    if name is None:
        if not origin.task:
            raise InputError("This policy names no task that can be loaded. Give one with --task.")
        require_trusted(origin)
    task = _load_with_arguments(name or origin.task, origin)
    now = declared_settings(task)
    then = origin.declared or now

    def merged(setting: str) -> Any:
        return _merged(*(getattr(each, setting) for each in (origin, then, now)))

    task = dataclasses.replace(task, change_penalty=merged("change_penalty"))
    task = with_recorded_imperfections(task, merged("imperfections"))
    stated = then.specifications if origin.declared else {}
    required = _merged(origin.specifications, stated, now.specifications)
    task = task.with_specifications(NOTHING_REQUIRED, **required)
    kept = {key: value for key, value in merged("parameters").items() if key in task.parameters}
    task = task.with_parameters(**kept).with_frame_skip(merged("frame_skip"))
    return with_observation_count(task, len(trained.wiring.observations))


def _load_with_arguments(name: str, origin: Origin) -> Task:
    """Load a task with what a run gave its environment's constructor, beyond the defaults."""
    declared = (origin.declared or origin).parameters
    given = {key: value for key, value in origin.parameters.items() if declared.get(key) != value}
    require_trusted_arguments(given, name)
    return load_task(name, given)


def _merged(used: Any, then: Any, now: Any) -> Any:
    """Take what the file says `now`, unless the run `used` something other than it said `then`."""
    if not all(isinstance(each, dict) for each in (used, then, now)):
        return now if used == then else used
    values = {key: _merged(used.get(key), then.get(key), now.get(key)) for key in used | then | now}
    return {key: value for key, value in values.items() if value is not None}


def adapted_to(trained: Trained, task: Task) -> Task:
    """Give a task that the user named the policy's observation count and frame skip."""
    task = with_observation_count(task, len(trained.wiring.observations))
    return with_frame_skip_of(trained.origin, task)


def with_frame_skip_of(origin: Origin, task: Task) -> Task:
    """Give a task the frame skip that a policy was trained with, unless it has its own."""
    return task if task.skipping else task.with_frame_skip(origin.frame_skip)


def task_of(policy: Policy, name: str | None = None) -> Task:
    """Load the task called `name`, or else the policy's own, which must be as it was then."""
    if name is not None:
        try:
            return adapted_to(policy, load_task(name))
        except MissingArgumentError:  # an environment that cannot be made without the run's
            return adapted_to(policy, _load_with_arguments(name, policy.origin))
    task = own_task(policy)
    require_unedited(policy, task)
    return task


def require_current(policy: Policy, name: str | None = None) -> Task | None:
    """Refuse to export a policy that no longer fits the task called `name`, or else its own.

    Return the task, if one was loaded. A policy whose own cannot be loaded is exported as it is.
    """
    if name is not None:
        task = task_of(policy, name)
        require_fit(policy, task)
        return task
    if not policy.origin.task or policy.origin.task in BUILT_IN:
        return None
    try:
        task = own_task(policy)
    except InputError as error:
        warnings.warn(f"The policy was not compared with its task. {error}", stacklevel=2)
        return None
    require_unedited(policy, task)
    return task
