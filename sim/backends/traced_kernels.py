"""The `reset` and `step` kernels of a traced plant, with the arguments and rows of `abi`."""

import functools
import hashlib
import math
import types
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from edgeevo.core.arrays import F32Array, U64Array
from edgeevo.core.jit import loop_fission, machine_code, vector_math
from edgeevo.core.jit.decorators import Kernel, specialise
from edgeevo.core.jit.graph import Cell, Graph, Program
from edgeevo.core.jit.machine_code import lanes_function
from edgeevo.sim.backends import abi
from edgeevo.sim.backends.abi import (
    PARAMETERS,
    RUNNING,
    SEED,
    STEP_COUNT,
    SUCCESS_STREAK,
    TERMINATED,
    TOTAL_REWARD,
    TRUNCATED,
)
from edgeevo.sim.backends.traced_plant import TracedPlant
from edgeevo.sim.tracing import symbols
from edgeevo.sim.tracing.forms import flatten
from edgeevo.sim.tracing.symbols import kind_of, select
from edgeevo.sim.tracing.tracer import trace

WORDS, OBSERVATION, ACTIONS, LIMIT = range(4)  # the arguments that a program gets

program: Any = None  # bound by `_bind`


def _reset(
    words: U64Array, observation: F32Array, lane: int, seed: np.uint64, values: U64Array
) -> None:
    words[SEED, lane] = seed
    for index in range(len(values)):
        words[PARAMETERS + index, lane] = values[index]
    program.run(lane, (words, observation))


def _step(words: U64Array, observation: F32Array, actions: F32Array, lanes: int, limit: int) -> int:
    ended: int = program.run(lanes, (words, observation, actions, limit))
    return ended


def traced_kernels(traced: TracedPlant) -> tuple[Kernel[..., Any], Kernel[..., Any]]:
    """Return the kernels, each keyed by the graphs that it needs.

    So an edit of `step`, or another number of sub-steps, does not compile `reset` again.
    """
    start = traced._replace(step=Graph((), ()))
    return (
        _bind(_reset, start.digest(), lambda: _reset_program(start), one_lane=True),
        _bind(_step, traced.digest(), lambda: _step_program(traced), one_lane=False),
    )


def bind_program(function: Callable[..., Any], program: Program) -> Kernel[..., Any]:
    """Return `function` as a kernel in which `program.run` is this program, keyed by its graph."""
    digest = hashlib.sha256(repr((program.graph, program.inputs, program.outputs)).encode())
    return _bind(function, digest.hexdigest()[:20], lambda: program, one_lane=False)


def _bind(
    function: Callable[..., Any], digest: str, make: Callable[[], Program], *, one_lane: bool
) -> Kernel[..., Any]:
    """Set the function's global `program` to a module whose name puts the digest in the key."""
    bound = types.ModuleType(f"program_{digest}_{_own_sources()}")
    vars(bound).update(run=lanes_function(make, one_lane=one_lane))
    return specialise(function, "program", bound)


class Inputs(list[Cell]):
    """The cells that a program reads, in the order of its graph's inputs."""

    def rows(self, argument: int, first: int, examples: Sequence[Any]) -> list[Any]:
        """Symbols for consecutive rows of an argument."""
        start = len(self)
        self.extend(Cell(argument, first + index) for index in range(len(examples)))
        return [
            symbols.record("input", kind_of(n), value=at) for at, n in enumerate(examples, start)
        ]


def _reset_program(traced: TracedPlant) -> Program:
    with symbols.recording():
        inputs = Inputs()
        (seed,), p = (
            inputs.rows(WORDS, SEED, [0]),
            inputs.rows(WORDS, PARAMETERS, traced.parameters),
        )
        *state, fault = replay(traced.reset, p, seed, 0)
        state = _typed(state, traced)
        *seen, other_fault = replay(traced.observe, state + p)
        fault = symbols.bitwise_or(fault, other_fault)
        if fault is not False:
            seen = [select(fault, math.nan, number) for number in seen]
        total = select(fault, math.nan, 0.0)
        return _program(inputs, [0, RUNNING, 0, 0.0, total], len(p), state, seen, False)


def _step_program(traced: TracedPlant) -> Program:
    with symbols.recording():
        inputs = Inputs()
        seed, age, streak = (
            inputs.rows(WORDS, row, [0])[0] for row in (SEED, STEP_COUNT, SUCCESS_STREAK)
        )
        (total,), (limit,) = inputs.rows(WORDS, TOTAL_REWARD, [0.0]), inputs.rows(LIMIT, 0, [0])
        p = inputs.rows(WORDS, PARAMETERS, traced.parameters)
        state = inputs.rows(WORDS, PARAMETERS + len(p), flatten(traced.state))
        action, age = inputs.rows(ACTIONS, 0, flatten(traced.action)), age + 1
        *numbers, reward, done, success, fault = replay(traced.step, state + action + p, seed, age)
        state, seen = _typed(numbers[: len(state)], traced), numbers[len(state) :]
        reward = select(fault, math.nan, reward)
        status = select(done, TERMINATED, select(symbols.less(age, limit), RUNNING, TRUNCATED))
        progress = [age, status, select(success, streak + 1, 0), reward, total + reward]
        ended = symbols.bitwise_or(done, symbols.less_equal(limit, age))
        return _program(inputs, progress, len(p), state, seen, ended)


def _typed(state: list[Any], traced: TracedPlant) -> list[Any]:
    return [*map(symbols.cast, state, map(kind_of, flatten(traced.state)))]


def _program(
    inputs: Inputs,
    progress: list[Any],
    parameters: int,
    state: list[Any],
    seen: list[Any],
    ended: Any,
) -> Program:
    outputs = [Cell(WORDS, row) for row in range(STEP_COUNT, PARAMETERS)]
    outputs += [Cell(WORDS, PARAMETERS + parameters + index) for index in range(len(state))]
    outputs += [Cell(OBSERVATION, index) for index in range(len(seen))]
    return Program(
        symbols.graph_of([*progress, *state, *seen, ended]), inputs, outputs, maths_graph
    )


def replay(graph: Graph, inputs: list[Any], *stream: Any) -> list[Any]:
    """Record a graph again, on other inputs. `stream` is the key and the substream to draw from."""
    values: list[Any] = []
    for name, kind, operands, value in graph.operations:
        given = [values[position] for position in operands]
        if name == "random":
            value = symbols.record("draw", kind, *stream, *given)
        elif name == "repeat" and value[1].is_random:
            body = _with_stream_inputs(value[1], [*map(kind_of, (*given, *stream))])
            value = symbols.record(name, kind, *given, *stream, value=(value[0], body))
        elif name != "constant":
            value = (
                inputs[value]
                if name == "input"
                else symbols.record(name, kind, *given, value=value)
            )
        values.append(value)
    return [values[position] for position in graph.outputs]


def _with_stream_inputs(body: Graph, kinds: list[type]) -> Graph:
    """Return the body of a loop with two more inputs, which say what stream it draws from."""
    with symbols.recording():
        *inputs, key, substream = (
            symbols.record("input", kind, value=at) for at, kind in enumerate(kinds)
        )
        return symbols.graph_of(replay(body, inputs, key, substream))


@functools.cache
def maths_graph(name: str) -> Graph:
    """Trace a function of `vector_math` like a plant, so that it is written only once."""
    function = getattr(vector_math, name).py_func
    return trace(function, *[0.0] * function.__code__.co_argcount).graph


@functools.cache
def _own_sources() -> str:
    """Return a digest of the code that turns a graph into a kernel, for the cache's key."""
    paths = [*Path(symbols.__file__).parent.glob("*.py")]
    paths += map(Path, (abi.__file__, loop_fission.__file__, machine_code.__file__, __file__))
    texts = (path.read_bytes() for path in sorted(paths))
    return hashlib.sha256(b"".join(texts)).hexdigest()[:20]
