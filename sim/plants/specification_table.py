"""Checks a task's specifications against its plant, and lays them out for `step_metrics`."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from edgeevo.core.arrays import F64Array
from edgeevo.core.errors import InputError, suggest
from edgeevo.core.jit.addresses import address_of
from edgeevo.core.jit.rng import Purpose, derive_seed, seeds, uniforms
from edgeevo.core.jit.simd import LANES
from edgeevo.core.jit.soa import leaves
from edgeevo.core.limits import require_within
from edgeevo.core.model.wiring import Commands
from edgeevo.sim.backends.abi import PARAMETERS, REWARD, RUNNING, STATUS
from edgeevo.sim.backends.base import PlantKernels, compile_kernels
from edgeevo.sim.plants import frame_skip, step_metrics
from edgeevo.sim.plants.state_variables import state_variables
from edgeevo.sim.plants.step_metrics import ACTION, LOOP_ROWS, MOST_BOUNDS, OBSERVATION, STATE
from edgeevo.sim.spaces import Signal, by_part
from edgeevo.sim.specifications import BOUNDS, STEP_METRICS, Limit
from edgeevo.sim.task import Task

ROUNDING = 1e-6  # of a limit: a signal in float32, or a number of periods, may be so far past it
PROBE_EPISODES, PROBE_STEPS = 16, 200  # of constant commands, for the default penalty

_TABLES: dict[bytes, Any] = {}  # never emptied, since compiled plants hold the addresses


class Bound(NamedTuple):
    """A limit on a signal, and where the wrapper finds that signal."""

    limit: Limit
    source: int
    position: int
    unit: str


def with_specifications(inner: PlantKernels, task: Task, signals: Sequence[Signal]) -> PlantKernels:
    """Return the `inner` plant, wrapped so that it is measured and judged."""
    table, bounds = np.zeros((), step_metrics.CONFIG), bounds_of(task, signals)
    table["reset"], table["step"] = address_of(inner.reset), address_of(inner.step)
    table["rows"], table["dt"] = inner.rows, task.dt or 1
    _fill(table, "loops", list(_loop_settings(task, signals)))
    sources = [
        {"source": each.source, "index": each.position, "sign": sign_of(each.limit)}
        for each in bounds
    ]
    _fill(table, "bounds", sources)
    rows = measurement_rows(task, bounds)
    limits = [
        {
            "limit_row": rows[limit.metric, limit.signal],
            "limit": largest_allowed(limit),
            "limit_scale": abs(limit.value) or 1.0,
        }
        for limit in limits_of(task, bounds)
    ]
    _fill(table, "limits", limits)
    stated = task.specifications.penalty
    table["penalty"] = _default_penalty(inner, task, len(signals)) if stated is None else stated
    table["hold"], table["has_success"] = task.hold, task.success is not None
    address = np.uint64(_TABLES.setdefault(table.tobytes(), table).ctypes.data)
    kernels = compile_kernels(step_metrics.reset, step_metrics.step)
    count = inner.rows + LOOP_ROWS * len(task.loops) + len(bounds) + 1
    return PlantKernels(*kernels, count, np.append(inner.parameters, address))


def bounds_of(task: Task, signals: Sequence[Signal]) -> list[Bound]:
    """Return the task's bounds. A name is an observation's, an actuator's or a state variable's."""
    given = {metric: getattr(task.specifications, metric) for metric in BOUNDS}
    labels = enumerate(task.action.stage().labels)
    known = {label.name: (ACTION, index, label.unit) for index, label in labels}
    known |= {each.name: (OBSERVATION, index, each.unit) for index, each in enumerate(signals)}
    named = {name for values in given.values() for name in by_part(values, list(known))}
    listed = list(known)
    if named - known.keys() and task.backend.exposes_state:
        first = PARAMETERS + len(list(leaves(task.p)))
        for each in state_variables(task):
            known = dict.fromkeys(each.names, (STATE, first + each.place, each.unit)) | known
            listed += {each.name} - {*listed}
    bounds = []
    for metric, values in given.items():
        for name, value in by_part(values, list(known)).items():
            if name not in known:
                raise InputError(
                    f"{metric} names {name!r}, which is no observation, actuator or state "
                    f"variable. {suggest(name, listed)}"
                )
            bounds.append(Bound(Limit(metric, name, value), *known[name]))
    require_within("The number of bounds", len(bounds), 0, MOST_BOUNDS)
    return bounds


def limits_of(task: Task, bounds: Sequence[Bound]) -> list[Limit]:
    """Return all that the task requires."""
    return [*task.specifications.step_limits(task.loops), *(each.limit for each in bounds)]


def sign_of(limit: Limit) -> int:
    """Return the factor that makes a limit an upper one. Its measurement is kept times this."""
    return -1 if limit.metric == "lowest" else 1


def largest_allowed(limit: Limit) -> float:
    """Return the largest measurement, times its sign, that meets the limit."""
    return sign_of(limit) * limit.value + ROUNDING * abs(limit.value)


def first_row(task: Task) -> int:
    """Return the first of the wrapper's rows of `words`."""
    return task.backend.compile().rows + (frame_skip.ROWS if task.skipping else 0)


def measurement_rows(task: Task, bounds: Sequence[Bound]) -> dict[tuple[str, str], int]:
    """Return the row of `words` that holds each measurement, by its metric and its signal."""
    first = first_row(task)
    rows = {
        (metric, loop.measured): first + LOOP_ROWS * index + row
        for index, loop in enumerate(task.loops)
        for row, metric in enumerate(STEP_METRICS)
    }
    after_loops = enumerate(bounds, first + LOOP_ROWS * len(task.loops))
    return rows | {(each.limit.metric, each.limit.signal): row for row, each in after_loops}


def _loop_settings(task: Task, signals: Sequence[Signal]) -> Iterator[dict[str, float]]:
    names = [signal.name for signal in signals]
    for loop in task.loops:
        measured, observed = names.index(loop.measured), isinstance(loop.setpoint, str)
        yield {
            "measured": measured,
            "setpoint": names.index(str(loop.setpoint)) if observed else -1,
            "constant": 0 if observed else float(np.float32(loop.setpoint)),
            "turn": signals[measured].turn,
            "band": loop.band,
            "smallest_step": loop.smallest_step,
            "duration": loop.steps_measured(task.dt or 1),
        }


def _fill(table: Any, count: str, entries: Sequence[dict[str, Any]]) -> None:
    table[count] = len(entries)
    for index, entry in enumerate(entries):
        for name, value in entry.items():
            table[name][index] = value


def _default_penalty(plant: PlantKernels, task: Task, observations: int) -> float:
    """Return half of what an episode of poor control loses, to one digit.

    That is far more than a good controller could gain by missing a limit, and even a wide miss
    costs no more than not controlling at all.
    """
    rewards = _rewards_of_constant_commands(plant, task, observations)
    best = rewards.max() if len(rewards) else 0.0
    loss = (len(rewards) and best - np.median(rewards)) or abs(best) or 1.0
    return float(f"{loss * task.max_steps / 2:.1g}")


def _rewards_of_constant_commands(plant: PlantKernels, task: Task, observations: int) -> F64Array:
    stage, key = task.action.stage(), derive_seed(0, Purpose.RANDOM_ROLLOUTS)
    words, seen = np.zeros((plant.rows, LANES), np.uint64), np.zeros((observations, LANES), "f4")
    actions = np.tile(np.array(stage.safe_action, np.float32)[:, None], LANES)
    if isinstance(stage, Commands):
        draws = uniforms(key, stage.size * LANES).reshape(stage.size, LANES)
        actions[:] = [
            a.low + (a.high - a.low) * x for a, x in zip(stage.actuators, draws, strict=True)
        ]
    starts, rewards = seeds(key, PROBE_EPISODES), []
    waiting = np.arange(PROBE_EPISODES)
    for _ in range(min(PROBE_STEPS, task.max_steps)):
        for lane in waiting:
            plant.reset(words, seen, lane, starts[lane], plant.parameters)
        plant.step(words, seen, actions, PROBE_EPISODES, task.max_steps)
        rewards.append(words.view(np.float64)[REWARD, :PROBE_EPISODES].copy())
        waiting = np.flatnonzero(words[STATUS, :PROBE_EPISODES] != RUNNING)
    task.backend.abandon(np.delete(words[:, :PROBE_EPISODES], waiting, axis=1))
    every = np.concatenate(rewards)
    return every[np.isfinite(every)]
