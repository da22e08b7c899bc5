"""Compiles a Task: its backend's kernels, inside the wrappers that the task needs."""

from collections.abc import Callable
from typing import NamedTuple

from edgeevo.core.jit.addresses import address_of
from edgeevo.sim.backends.abi import PlantHandle
from edgeevo.sim.backends.caches import task_cache
from edgeevo.sim.plants.frame_skip import with_frame_skip
from edgeevo.sim.plants.inspection import checked_signals
from edgeevo.sim.plants.randomisation_table import with_imperfections
from edgeevo.sim.plants.specification_table import with_specifications
from edgeevo.sim.spaces import Signal
from edgeevo.sim.task import Task


class CompiledPlant(NamedTuple):
    """A task's plant, as a handle for kernels and as functions that Python can call."""

    handle: PlantHandle
    reset: Callable[..., None]
    step: Callable[..., int]
    signals: tuple[Signal, ...]


@task_cache(64)
def compile_plant(task: Task) -> CompiledPlant:
    """Compile a task, or load it from the cache if nothing that it reaches has changed."""
    signals = checked_signals(task)
    kernels = task.backend.compile()
    if task.skipping:
        kernels = with_frame_skip(kernels, task.frames)
    if task.specifications.are_required:
        kernels = with_specifications(kernels, task, signals)
    if task.imperfections.need_wrapper or task.change_penalty:
        kernels = with_imperfections(kernels, task, signals)
    reset, step, rows, parameters = kernels
    addresses = address_of(reset), address_of(step)
    handle = PlantHandle(*addresses, rows, parameters, task.max_steps, task.hold)
    return CompiledPlant(handle, reset, step, signals)
