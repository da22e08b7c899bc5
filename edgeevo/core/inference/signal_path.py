"""The signal path in every lane of a block.

`block.signals` has a row for each observation, each derived signal and each number of the path's
state. `derive` only reads that state, so it may run any number of times in a step, and
`update_path_state` advances it. Their loops are not inlined, which keeps the kernels small and
quick for a task that has no path.
"""

import numpy as np

from edgeevo.core.arrays import F32Array
from edgeevo.core.inference.lane_block import Block
from edgeevo.core.inference.packing import PackedPath, PackedWiring
from edgeevo.core.jit.decorators import inline, out_of_line
from edgeevo.core.jit.simd import clamp, load, store, where
from edgeevo.core.jit.switch import switch
from edgeevo.core.limits import FAULT_MAGNITUDE
from edgeevo.core.model.signal_formulas import INTERRUPTED, RUNNING, recall, slew
from edgeevo.core.model.signal_stages import STAGE_KINDS, Stage


@inline
def reset_path_state(block: Block, lane: int) -> None:
    """Clear one lane's derived signals and state, for the start of an episode."""
    for row in range(len(block.observation), len(block.signals)):
        block.signals[row, lane] = 0


@inline
def derive(wiring: PackedWiring, block: Block) -> None:
    """Compute the derived signals from the observations and the state."""
    if len(wiring.path.stages):
        derive_rows(wiring.path, block.signals, block.fault)


@inline
def limit_rate(wiring: PackedWiring, block: Block) -> None:
    """Clamp each command to within its rate limit of the last one."""
    path, actuators = wiring.path, wiring.actuators
    if not path.state:
        return
    for index in range(len(actuators)):
        if actuators[index, 5]:
            kept = load(block.signals, path.progress + 1 + index)
            last = recall(load(block.signals, path.progress), kept, actuators[index, 4])
            store(block.action, index, slew(load(block.action, index), last, actuators[index, 5]))


@inline
def update_path_state(wiring: PackedWiring, block: Block) -> None:
    """Store what the next step needs. Call it when the action is final, before the plant steps."""
    if wiring.path.state:
        update_state_rows(wiring.path, block.signals, block.action, block.fault)
    if len(wiring.limits):  # a reading past its limits is a fault for one step, and NaN stays
        store(block.fault, 0, load(block.fault, 0) * 0.0)


def _arguments(kind: type[Stage]) -> str:
    """Return the source text that loads the arguments of a kind's formula from a PackedPath."""
    names, parameters = kind.argument_names(), len(kind.parameter_names())
    rows = range(len(names) - parameters)
    loads = [f"load(signals, path.stages[index, {1 + row}])" for row in rows]
    return ", ".join(loads + [f"path.parameters[index, {each}]" for each in range(parameters)])


_run_stage = switch(
    "run_stage",
    "path, index, signals",
    [(kind.formula, _arguments(kind)) for kind in STAGE_KINDS],
    load=load,
)


@out_of_line
def derive_rows(path: PackedPath, signals: F32Array, fault: F32Array) -> None:
    """Compute the derived rows of `signals`, and mark a reading that is too large as a fault."""
    for observation in path.path_observations:
        reading = load(signals, observation)
        usable = where(reading < 0.0, 0.0 - reading, reading) < FAULT_MAGNITUDE
        store(fault, 0, where(usable, load(fault, 0), np.nan))

    first = path.progress - len(path.stages)
    for index in range(len(path.stages)):
        store(signals, first + index, _run_stage(path.stages[index, 0], path, index, signals))


@out_of_line
def update_state_rows(
    path: PackedPath, signals: F32Array, action: F32Array, fault: F32Array
) -> None:
    """Advance the delay lines in the lanes that have no fault, and store the action in all."""
    healthy, progress = load(fault, 0) == 0.0, load(signals, path.progress)
    lines = path.delay_lines
    for line in range(len(lines)):
        newest, first = load(signals, lines[line, 0]), lines[line, 1]
        for row in range(first + lines[line, 2] - 1, first, -1):
            moved = recall(progress, load(signals, row - 1), newest)
            store(signals, row, where(healthy, moved, load(signals, row)))
        store(signals, first, where(healthy, newest, load(signals, first)))
    for index in range(len(action)):
        store(signals, path.progress + 1 + index, load(action, index))
    store(signals, path.progress, where(healthy, RUNNING, clamp(progress, 0.0, INTERRUPTED)))
