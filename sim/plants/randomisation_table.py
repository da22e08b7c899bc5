"""Checks a task's imperfections against its plant, and lays them out for `randomisation`."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from edgeevo.core import limits
from edgeevo.core.errors import InputError, suggest
from edgeevo.core.jit.addresses import address_of
from edgeevo.core.jit.soa import leaves
from edgeevo.core.limits import require_within
from edgeevo.sim.backends.abi import PARAMETERS
from edgeevo.sim.backends.base import PlantKernels, compile_kernels
from edgeevo.sim.change_penalty import change_costs
from edgeevo.sim.imperfections import (
    ACTUATOR_IMPERFECTIONS,
    ALL,
    MAX_DELAY,
    SENSOR_IMPERFECTIONS,
    is_fractional,
)
from edgeevo.sim.plants import randomisation
from edgeevo.sim.plants.state_variables import state_variables
from edgeevo.sim.spaces import Signal, by_part
from edgeevo.sim.task import Task


def with_imperfections(inner: PlantKernels, task: Task, signals: Sequence[Signal]) -> PlantKernels:
    """Return the `inner` plant wrapped in the task's imperfections and change penalty."""
    table = np.zeros((), randomisation.CONFIG)
    table["reset"], table["step"] = address_of(inner.reset), address_of(inner.step)
    table["rows"] = inner.rows
    _fill(table, "value_count", values=inner.parameters)
    if varied := list(_varied(task)):
        index, low, high = zip(*varied, strict=True)
        _fill(table, "varied_count", varied=index, varied_low=low, varied_high=high)
    errors = sensor_errors(task, signals, (*SENSOR_IMPERFECTIONS, "offset"))
    if np.any(list(errors.values())):
        _fill(table, "sensors", **errors)
    _set_actuators(table, task)
    _set_pushes(table, task)
    kernels = compile_kernels(randomisation.reset, randomisation.step)
    return PlantKernels(*kernels, randomisation.rows_for(table), table.reshape(1).view(np.uint64))


def _fill(table: Any, count: str, **columns: Any) -> None:
    """Fill the start of each column, and set the field `count` to their length."""
    for name, column in columns.items():
        table[count], table[name][: len(column)] = len(column), column


def _varied(task: Task) -> Iterator[tuple[int, float, float]]:
    """Yield each varied number's index among the parameters, and its range."""
    vary = task.imperfections.vary
    if vary and not task.backend.varies_parameters:
        raise InputError(
            "A Gymnasium environment takes its parameters when it is made, so they cannot vary "
            "from episode to episode. Draw them in its own reset."
        )
    numbers = ((name, each) for name, value in task.p._asdict().items() for each in leaves(value))
    for index, (name, nominal) in enumerate(numbers):
        if name in vary:
            yield index, *task.imperfections.varied_range(name, nominal)


def sensor_errors(
    task: Task, signals: Sequence[Signal], settings: Sequence[str] = SENSOR_IMPERFECTIONS
) -> dict[str, list[float]]:
    """Return these imperfections of each observation: by default its noise, bias and resolution."""
    names, columns = [signal.name for signal in signals], {}
    mask = getattr(task.action, "mask", ())
    flags = {names[index] for index in mask if not signals[index].scaled}  # no sensor's readings
    for setting in settings:
        sizes = getattr(task.imperfections, setting)
        if not isinstance(sizes, dict):
            sizes = {name: sizes for name in names if name not in flags}
        sizes = by_part(sizes, names)
        for name in sizes:
            if name not in names:
                hint = suggest(name, names)
                raise InputError(f"{setting} names {name!r}, which is no observation. {hint}")
        columns[setting] = [task.imperfections.strength * sizes.get(name, 0.0) for name in names]
    inexact = np.any(list(columns.values()), axis=0)
    for index in mask:
        if inexact[index]:
            raise InputError(
                f"{names[index]!r} says which actions are allowed, so it must be exact."
            )
    return columns


def _set_actuators(table: Any, task: Task) -> None:
    imperfections, stage = task.imperfections, task.action.stage()
    names = task.actuator_names
    delay, lag, dead_zone = (
        np.array(imperfections.ranges(each, names)) for each in ACTUATOR_IMPERFECTIONS
    )
    require_within(
        "With imperfections, the number of actuators", stage.size, 1, limits.OBSERVATIONS
    )
    if stage.discrete:
        if lag.any() or dead_zone.any():
            raise InputError(
                "lag and dead_zone need a Continuous action. A choice can have a delay."
            )
        if delay.any() and stage.masked:
            raise InputError("A masked choice cannot have a delay: it may no longer be allowed.")
    if lag.any() and task.dt is None:
        raise InputError("lag is in seconds, so the task needs its control period: Task(..., dt=).")
    penalty, largest = change_costs(task.change_penalty, stage)
    longest = math.ceil(imperfections.strength * delay.max())
    require_within("delay times strength", longest, 0, MAX_DELAY)
    table["slots"], table["strength"] = 1 << longest.bit_length(), imperfections.strength
    table["penalised"], table["is_choice"] = any(penalty), stage.discrete
    _fill(
        table,
        "actuators",
        safe=stage.safe_action,
        penalty=penalty,
        largest_change=largest,
        delay=delay,
        fractional=[*map(is_fractional, delay)],
        dead_zone=imperfections.strength * dead_zone,
        lag=imperfections.strength * lag / (task.dt or 1),
        own_draw=np.transpose([_are_named(task, each) for each in ACTUATOR_IMPERFECTIONS]),
    )


def _are_named(task: Task, setting: str) -> list[bool]:
    """Return which actuators have their own value of a setting. The others share one draw."""
    value, names = getattr(task.imperfections, setting), task.actuator_names
    if isinstance(value, tuple) and len(names) == 2 and value[0] != value[1]:
        for_each = dict(zip(names, value, strict=True))
        raise InputError(
            f"With two actuators, {setting}={list(value)} could mean one value for each, or a "
            f"range for both. For the first, write {setting}={for_each}; for the second, "
            f"{setting}={ {ALL: list(value)} }. With a flag, that is --with "
            f'"{setting}.{names[0]}={value[0]:g}" or --with "{setting}.{ALL}={list(value)}".'
        )
    return [isinstance(value, dict) and name in value for name in names]


def _set_pushes(table: Any, task: Task) -> None:
    imperfections = task.imperfections
    if not imperfections.pushes:
        return
    if not task.backend.exposes_state:
        raise InputError("A Gymnasium environment keeps its state to itself, so none can push it.")
    variables = state_variables(task)
    places = {name: each.place for each in variables for name in each.names}
    pushes = by_part(imperfections.pushes, list(places))
    if unknown := [name for name in pushes if name not in places]:
        raise InputError(
            f"pushes names {unknown[0]!r}, which is no float of the state. These are: "
            f"{', '.join(each.name for each in variables)}."
        )
    first = PARAMETERS + len(list(leaves(task.p)))
    sizes = [imperfections.strength * size for size in pushes.values()]
    _fill(table, "pushed_count", pushed=[first + places[name] for name in pushes], push=sizes)
    # Rounded down and raised by one, such waits give each period the same chance of a push.
    chance = 1 / imperfections.push_every
    table["push_every"] = -1 / math.log1p(-chance) if chance < 1 else 0
