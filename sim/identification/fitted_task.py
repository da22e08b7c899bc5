"""Puts a fit's estimates into its task, with their uncertainty as domain randomisation."""

from collections.abc import Collection, Sequence
from typing import Any

from edgeevo.sim.identification.estimates import Estimate
from edgeevo.sim.identification.model import OFFSET
from edgeevo.sim.imperfections import ACTUATOR_IMPERFECTIONS, ALL
from edgeevo.sim.plants.randomisation_table import sensor_errors
from edgeevo.sim.spaces import Signal
from edgeevo.sim.task import Task
from edgeevo.sim.tracing.forms import flatten, unflatten


def with_parameters(task: Task, parameters: Sequence[Estimate]) -> Task:
    """Return the task with these values, and with their ranges in `vary`."""
    numbers, vary = flatten(task.p), dict[str, Any]()
    for unknown, value, _, (low, high) in parameters:
        numbers[unknown.places[0]] = value
        name, is_in_array, _ = unknown.name.partition("[")
        if is_in_array:  # whose numbers can have only one share between them
            vary[name] = max(vary.get(name, 0.0), float(f"{(high - low) / abs(high + low):.3g}"))
        else:
            vary[name] = low, high
    p = unflatten(task.p, numbers)
    task = task.with_parameters(**{name: getattr(p, name) for name in vary})
    return task.with_imperfections(vary=task.imperfections.vary | vary)


def with_actuators(task: Task, imperfections: Sequence[Estimate], fixed: Collection[str]) -> Task:
    """Return the task with the fitted delay, lag and dead zone. Those in `fixed` stay its own."""
    settings: dict[str, Any] = {}
    for kind in (each for each in ACTUATOR_IMPERFECTIONS if each not in fixed):
        ranges = {
            unknown.name or ALL: (low, high) if low < high else low
            for unknown, _, _, (low, high) in imperfections
            if unknown.kind == kind
        }
        # With two actuators, a bare pair could also mean a value for each.
        is_bare = set(ranges) <= {ALL} and len(task.actuator_names) != 2
        settings[kind] = ranges.get(ALL, 0) if is_bare or not ranges else ranges
    return task.with_imperfections(**settings)


def with_sensors(
    task: Task,
    signals: Sequence[Signal],
    imperfections: Sequence[Estimate],
    noise: dict[str, float],
) -> Task:
    """Return the task with the fitted noise and offsets. An offset's uncertainty is a `bias`."""
    names, own = [signal.name for signal in signals], sensor_errors(task, signals)
    settings = {kind: dict(zip(names, own[kind], strict=True)) for kind in ("noise", "bias")}
    settings |= {"noise": settings["noise"] | noise, OFFSET: {}}
    for unknown, value, _, (low, high) in imperfections:
        if unknown.kind == OFFSET:
            name, uncertain = unknown.name, float(f"{(high - low) / 2:.3g}")
            settings[OFFSET][name] = value
            settings["bias"][name] = max(settings["bias"][name], uncertain)
    used = {kind: {n: x for n, x in each.items() if x} for kind, each in settings.items()}
    return task.with_imperfections(
        **used | {"noise": used["noise"] or 0, "bias": used["bias"] or 0}
    )
