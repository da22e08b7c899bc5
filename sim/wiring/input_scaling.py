"""Scales a policy's inputs to about -1 to 1, from their bounds and from random rollouts."""

import dataclasses
import math

import numpy as np

from edgeevo.core.arrays import F32Array
from edgeevo.core.errors import InputError
from edgeevo.core.inference.offline_signals import signals_over
from edgeevo.core.inference.packing import Networks, pack_networks
from edgeevo.core.jit.rng import Purpose, derive_seed, uniforms
from edgeevo.core.limits import FAULT_MAGNITUDE, LARGEST
from edgeevo.core.model.network import Network, Node
from edgeevo.core.model.wiring import Axis, Feature, Grid, Scaled, Wiring
from edgeevo.sim.backends.caches import task_cache
from edgeevo.sim.plants.compile import compile_plant
from edgeevo.sim.plants.randomisation_table import sensor_errors
from edgeevo.sim.spaces import Signal
from edgeevo.sim.task import Task
from edgeevo.sim.wiring.random_rollouts import random_rollouts
from edgeevo.sim.wiring.signal_path import PathBuilder

MAX_SCALED_INPUT = 1e6  # far past any use, and far from overflow


@task_cache(64)
def with_true_bounds(task: Task) -> Task:
    """Return the task without its observations' bounds, if they are only placeholders.

    Gymnasium does not enforce a Box's bounds, so many are wrong. If one is, none is trusted.
    """
    if task.backend.has_declared_bounds:
        return task
    signals = compile_plant(task).signals
    from_box = [each.scaled and not each.bins for each in signals]
    low, high = np.array([(each.low, each.high) for each in signals]).T
    if not (np.isfinite([low, high]) & from_box).any():
        return task
    seen, errors = random_rollouts(task).observations, sensor_errors(task, signals)
    slack = np.dot([3.5, 1, 1], [errors[name] for name in ("noise", "bias", "resolution")])
    slack += 1e-3 * np.nan_to_num(high - low, posinf=1.0)  # for rounding
    if not (((seen < low - slack) | (seen > high + slack)) & from_box).any():
        return task
    unbounded = [
        dataclasses.replace(each, low=-math.inf, high=math.inf) if box else each
        for each, box in zip(signals, from_box, strict=True)
    ]
    return dataclasses.replace(task, observations=tuple(unbounded))


@task_cache(64)
def wiring_for(task: Task) -> Wiring:
    """Return a wiring with inputs of about -1 to 1, whatever the observations' units."""
    plan = PathBuilder(with_true_bounds(task))
    seen = random_rollout_signals(task, plan.wiring()).astype(np.float64)
    means, deviations = seen.mean(axis=0).tolist(), seen.std(axis=0).tolist()
    for number in plan.error_signals:
        means[number], deviations[number] = 0.0, math.hypot(means[number], deviations[number])
    return plan.wiring(
        tuple(
            _feature(number, signal, means[like], deviations[like])
            for number, signal, like in plan.input_signals
        )
    )


def wiring_by_bounds(task: Task) -> Wiring:
    """Return a wiring that scales each bounded input by its bounds alone.

    Random actions may end every episode before the plant has moved, and so show too little.
    """
    plan, features = PathBuilder(with_true_bounds(task)), list(wiring_for(task).features)
    for index, (number, signal, _) in enumerate(plan.input_signals):
        if signal.bounded and signal.scaled and not signal.bins:
            low, high = signal.low, signal.high
            features[index] = Scaled(number, low, high, (low + high) / 2, 2 / (high - low))
    return plan.wiring(tuple(features))


def random_rollout_signals(task: Task, wiring: Wiring) -> F32Array:
    """Return the wiring's signals in the random rollouts, as `[row, signal]`."""
    episodes, ages, seen, taken, _ = random_rollouts(task)
    if not wiring.derived:
        return seen
    for index in wiring.path_observations:
        if np.abs(seen[:, index]).max() >= FAULT_MAGNITUDE:
            raise InputError(
                f"The observation {wiring.observations[index].name!r} passes "
                f"{FAULT_MAGNITUDE:.2g}, which the signal path takes for a fault. Give it in a "
                "larger unit."
            )
    shape = episodes.max() + 1, ages.max() + 1
    observations, actions = (
        np.zeros((*shape, each.shape[1]), np.float32) for each in (seen, taken)
    )
    observations[episodes, ages], actions[episodes, ages] = seen, taken
    signals: F32Array = signals_over(wiring, observations, actions)[episodes, ages]
    return signals


def untrained_networks(wiring: Wiring, count: int, seed: int = 0) -> Networks:
    """Return linear networks with random weights and biases from -1 to 1."""
    inputs, outputs, sources = wiring.inputs, wiring.action.outputs, tuple(range(wiring.inputs))
    draws = (
        2 * uniforms(derive_seed(seed, Purpose.RANDOM_ROLLOUTS), count * outputs * (1 + inputs)) - 1
    )
    layers = (
        [Node("identity", bias, sources, tuple(weights)) for bias, *weights in rows]
        for rows in draws.reshape(count, outputs, -1).tolist()
    )
    return pack_networks([Network.from_nodes(inputs, outputs, nodes) for nodes in layers])


def scaled_about(index: int, low: float, high: float, centre: float, half_range: float) -> Scaled:
    """Return the feature that is -1 and 1 at `half_range` from `centre`, and cannot overflow."""
    centre, half_range = min(max(centre, -1e37), 1e37), max(half_range, 1 / LARGEST)
    low = max(low, centre - MAX_SCALED_INPUT * half_range, -1e37)
    high = min(high, centre + MAX_SCALED_INPUT * half_range, 1e37)
    return Scaled(index, min(low, high), max(low, high), centre, 1 / half_range)


def _feature(index: int, signal: Signal, mean: float, deviation: float) -> Feature:
    if signal.bins:
        return Grid(
            (Axis(index, signal.low, signal.bins / (signal.high - signal.low), signal.bins),)
        )
    if not signal.scaled:
        return Scaled(index, max(signal.low, -LARGEST), min(signal.high, LARGEST))
    declared = (signal.high - signal.low) / 2
    moves = deviation > 1e-6 * abs(mean)
    if signal.bounded and (not moves or 8 * deviation > declared):
        centre, half_range = signal.low + declared, declared
    elif moves:
        # Zero is usually where a plant is meant to rest, and symmetric about.
        centre = 0.0 if abs(mean) < deviation else _two_digits(mean, deviation)
        half_range = _two_digits(2 * deviation, deviation)
    else:
        centre, half_range = mean, abs(mean) or 1.0
    return scaled_about(index, signal.low, signal.high, centre, half_range)


def _two_digits(value: float, scale: float) -> float:
    """Round to two digits of `scale`, which is all that random rollouts can tell."""
    return round(value, 1 - int(np.floor(np.log10(scale))))
