"""Runs a plant from given states through logged commands, with one run in each lane."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from edgeevo.core.arrays import Bools, F32Array, F64Array, Ints, U64Array
from edgeevo.core.errors import InputError
from edgeevo.core.jit.addresses import address_of
from edgeevo.core.jit.decorators import kernel
from edgeevo.core.jit.simd import LANES
from edgeevo.core.jit.vector_math import bits_of, from_bits
from edgeevo.sim.backends.abi import PARAMETERS, call_step
from edgeevo.sim.backends.function_backend import FunctionBackend
from edgeevo.sim.backends.functions import WholeStep, example_action
from edgeevo.sim.backends.interpreter import NUMBER, first_state, one_step
from edgeevo.sim.identification.smooth_step import compile_smooth_step
from edgeevo.sim.parameters import parameter_tuple
from edgeevo.sim.task import Task
from edgeevo.sim.tracing.draws import ArrayStream, Size
from edgeevo.sim.tracing.forms import flatten, unflatten


class Runs(NamedTuple):
    """Simulations of equal length: each of some variants of the plant, from each of some rows."""

    parameters: F64Array  # [variant, number]
    commands: F32Array  # [series, row, actuator], as they reach the plant
    series: Ints  # [variant]: which commands it gets
    first_rows: Ints  # [segment]
    states: F64Array  # [segment, variant, number]
    steps: int


class Simulator:
    """A task's plant without its imperfections and its random disturbances.

    Attributes:
        parameters: The numbers of the plant's `p`.
        is_float: Which numbers of the state are floats.
        is_traced: Whether the plant is a graph, whose results are smooth and in float64.
        precision: About the least relative change whose effect on a result can be trusted.
    """

    def __init__(self, task: Task, step: Any = None, extra: Mapping[str, F64Array] = {}) -> None:
        """`step` replaces the task's own, and may read `extra` arrays as further parameters."""
        functions = task.functions._replace(step=step or task.step)
        if extra:
            p = parameter_tuple({**task.p._asdict(), **extra}, {*task.array_parameters, *extra})
            functions = functions._replace(p=p)
        state = first_state(functions)
        self._action, random = example_action(functions, state), ArrayStream(0)
        WholeStep(functions).step(state, self._action, functions.p, random)
        if random._position:
            functions = functions._replace(step=_Undisturbed(functions.step))
        seen, after, _ = one_step(functions, state, self._action, 0)
        backend = FunctionBackend(functions)
        self._functions, self._sensors = functions, len(seen)
        self._state = backend.traced.state if backend.traced else after
        numbers = flatten(self._state)
        if len(numbers) != len(flatten(state)) or not all(isinstance(n, NUMBER) for n in numbers):
            raise InputError(
                "The plant's state holds other things than a fixed count of numbers, so it cannot "
                "be estimated from a log. Keep it in tuples, arrays or a dataclass of numbers."
            )
        self.parameters = np.array(flatten(functions.p), float)
        self.is_float, self.is_traced = _are_floats(self._state), bool(backend.traced)
        self.precision = 1e-3 if backend.name == "numba" else 1e-6
        self._step, self._are_float_parameters = 0, _are_floats(functions.p)
        if backend.traced:
            self._step = address_of(compile_smooth_step(backend.traced))
        elif not backend.calls_python:
            self._step = address_of(backend.compile().step)

    def observations(self, runs: Runs) -> F64Array:
        """Return the observations after each step, as `[segment, variant, step, observation]`."""
        return self._run(runs, len(self.is_float) + np.arange(self._sensors))

    def states(self, runs: Runs) -> F64Array:
        """Return the state after each step, as `[segment, variant, step, number]`."""
        recorded = self._run(runs, np.arange(len(self.is_float)))
        if self._step and not self.is_float.all():
            return np.where(self.is_float, recorded, recorded.view(np.int64))
        return recorded

    def _run(self, runs: Runs, wanted: Ints) -> F64Array:
        """Record some of the numbers of the state, which the observations follow."""
        recorded = np.empty((*runs.states.shape[:2], runs.steps, len(wanted)))
        if not self._step:
            self._run_in_python(runs, wanted, recorded)
            return recorded
        plant = _Plant(
            self._step,
            self._functions.frames.skip,
            self._sensors,
            not self.is_traced,
            _words(runs.parameters, self._are_float_parameters),
            _words(runs.states, self.is_float),
        )
        _run_in_lanes(plant, runs.commands, runs.series, runs.first_rows, wanted, recorded)
        return recorded

    def _run_in_python(self, runs: Runs, wanted: Ints, recorded: F64Array) -> None:
        functions, random = self._functions, ArrayStream(0)
        whole = WholeStep(functions._replace(success=None))
        recorded[:] = np.nan
        for segment, variant in np.ndindex(runs.states.shape[:2]):
            first = runs.first_rows[segment]
            commands = runs.commands[runs.series[variant], first : first + runs.steps]
            try:
                p = _like(functions.p, runs.parameters[variant])
                state = _like(self._state, runs.states[segment, variant])
                for step, command in enumerate(commands):
                    for _ in range(functions.frames.skip):
                        state, seen, *_ = whole.step(state, _like(self._action, command), p, random)
                    recorded[segment, variant, step] = np.take(flatten((state, seen)), wanted)
            except Exception:  # a trial value may be one for which the equations do not hold
                continue


class _CentralStream(ArrayStream):
    """A stream whose every draw is the middle of its distribution."""

    def _fraction(self) -> float:
        return 0.5

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Size = None) -> Any:
        return loc + 0.0 * scale + (0.0 if size is None else np.zeros(size))


@dataclass(frozen=True)
class _Undisturbed:
    """A `step` without its random draws, since those of the real plant are not known."""

    step: Any

    def __call__(self, state: Any, action: Any, p: Any, random: Any) -> Any:
        return self.step(state, action, p, _CentralStream(0))


def _are_floats(value: Any) -> Bools:
    return np.array([isinstance(number, float) for number in flatten(value)], bool)


def _like(example: Any, numbers: Any) -> Any:
    pairs = zip(flatten(example), numbers.tolist(), strict=True)
    return unflatten(example, (type(old)(new) for old, new in pairs))


def _words(numbers: F64Array, is_float: Bools) -> U64Array:
    words = np.array(numbers, order="C").view(np.uint64)
    words[..., ~is_float] = numbers[..., ~is_float].astype(np.int64)
    return words


class _Plant(NamedTuple):
    step: int  # an address
    skip: int
    sensors: int
    has_float32_observations: bool
    parameters: U64Array
    states: U64Array


@kernel
def _run_in_lanes(
    plant: _Plant,
    commands: F32Array,
    series: Ints,
    first_rows: Ints,
    wanted: Ints,
    recorded: F64Array,
) -> None:
    segments, variants, steps, _ = recorded.shape
    state_row = PARAMETERS + plant.parameters.shape[1]
    sensor_row = state_row + plant.states.shape[2]
    words = np.zeros((sensor_row + plant.sensors, LANES), np.uint64)
    seen = np.zeros((plant.sensors, LANES), np.float32)
    actions = np.zeros((commands.shape[2], LANES), np.float32)
    segment, variant = np.zeros(LANES, np.int64), np.zeros(LANES, np.int64)
    for first in range(0, segments * variants, LANES):
        lanes = min(LANES, segments * variants - first)
        for lane in range(lanes):
            segment[lane], variant[lane] = divmod(first + lane, variants)
            for row in range(PARAMETERS, state_row):
                words[row, lane] = plant.parameters[variant[lane], row - PARAMETERS]
            for row in range(state_row, sensor_row):
                words[row, lane] = plant.states[segment[lane], variant[lane], row - state_row]
        for step in range(steps):
            for actuator in range(len(actions)):
                for lane in range(lanes):
                    row = min(first_rows[segment[lane]] + step, commands.shape[1] - 1)
                    actions[actuator, lane] = commands[series[variant[lane]], row, actuator]
            for _frame in range(plant.skip):
                call_step(plant.step, (words, seen, actions, lanes, 1))
            for sensor in range(plant.sensors if plant.has_float32_observations else 0):
                for lane in range(lanes):
                    words[sensor_row + sensor, lane] = bits_of(np.float64(seen[sensor, lane]))
            for index in range(len(wanted)):
                for lane in range(lanes):
                    number = from_bits(words[state_row + wanted[index], lane])
                    recorded[segment[lane], variant[lane], step, index] = number
