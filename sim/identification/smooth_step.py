"""A traced plant's step in the form that finite differences need.

Its observations are float64, in the rows after the state, and an encoder's are not rounded.
"""

from typing import Any

import numpy as np

from edgeevo.core.arrays import F32Array, U64Array
from edgeevo.core.jit.graph import Cell, Graph, Program
from edgeevo.sim.backends.abi import PARAMETERS
from edgeevo.sim.backends.base import compile_step
from edgeevo.sim.backends.traced_kernels import Inputs, bind_program, maths_graph, replay
from edgeevo.sim.backends.traced_plant import TracedPlant
from edgeevo.sim.tracing import symbols
from edgeevo.sim.tracing.forms import flatten
from edgeevo.sim.tracing.symbols import cast, kind_of

WORDS, ACTIONS = range(2)  # the arguments of `program`
MEAN_ROUNDING = {"floor": -0.5, "floor_divide": -0.5, "rint": 0.0, "to_int": 0.0, "ceil": 0.5}
ARITHMETIC = "add", "sub", "mul", "neg", "divide", "modulo", "multiply_add", "select", "sin", "cos"

program: Any = None  # bound by `bind_program`


def _step(words: U64Array, observation: F32Array, actions: F32Array, lanes: int, limit: int) -> int:
    ended: int = program.run(lanes, (words, actions))
    return ended


def compile_smooth_step(plant: TracedPlant) -> Any:
    """Return the step, with the signature of `abi`. Where Python would raise, it observes NaN."""
    with symbols.recording():
        inputs = Inputs()
        p = inputs.rows(WORDS, PARAMETERS, plant.parameters)
        before = inputs.rows(WORDS, PARAMETERS + len(p), flatten(plant.state))
        action = inputs.rows(ACTIONS, 0, flatten(plant.action))
        *after, fault = replay(plant.step, before + action + p, 0, 0)
        state = [*map(cast, after, map(kind_of, before))]
        seen = _unrounded(plant.observe, state, p)[:-1]
        seen = [symbols.select(fault, np.nan, cast(each, float)) for each in seen]
        graph = symbols.graph_of([*state, *seen, False])
    cells = [Cell(WORDS, PARAMETERS + len(p) + row) for row in range(len(state + seen))]
    return compile_step(bind_program(_step, Program(graph, inputs, cells, maths_graph)))


def _unrounded(observe: Graph, state: list[Any], p: list[Any]) -> list[Any]:
    """Record `observe`, with the mean of each rounding error in place of the rounding.

    An observation that also reads the state directly keeps its rounding, as x - floor(x) must.
    """
    everything = Graph(observe.operations, tuple(range(len(observe.operations))))
    exact = replay(everything, state + p)
    smooth, is_direct = list(exact), list[bool]()
    for place, (name, _, operands, value) in enumerate(observe.operations):
        given = [smooth[each] for each in operands]
        reads_state = any(is_direct[each] for each in operands)
        is_changed = any(smooth[each] is not exact[each] for each in operands)
        if name in MEAN_ROUNDING:
            whole = symbols.divide(*given) if name == "floor_divide" else given[0]
            smooth[place], reads_state = symbols.add(whole, MEAN_ROUNDING[name]), False
        elif is_changed and name == "to_float":
            smooth[place] = given[0]
        elif is_changed and name in ARITHMETIC:
            floats = [each if kind_of(each) is bool else cast(each, float) for each in given]
            smooth[place] = symbols.record(name, float, *floats)
        is_direct.append(reads_state or (name == "input" and value < len(state)))
    return [(exact if is_direct[place] else smooth)[place] for place in observe.outputs]
