"""The signal path in every lane of a block.

`block.signals` has a row for each observation, each derived signal and each number of the path's
state. `derive` only reads that state, so it may run any number of times in a step, and
`update_path_state` advances it.
"""

from edgeevo.core.arrays import F32Array
from edgeevo.core.inference.lane_block import Block
from edgeevo.core.inference.packing import PackedPath, PackedWiring
from edgeevo.core.inference.path_kernels import call_derive, call_update
from edgeevo.core.jit.decorators import inline
from edgeevo.core.jit.simd import load, store
from edgeevo.core.model.signal_formulas import recall, slew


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


@inline
def derive_rows(path: PackedPath, signals: F32Array, fault: F32Array) -> None:
    """Compute the derived rows of `signals`, and mark a reading that is too large as a fault."""
    fields = path.stages, path.parameters, path.path_observations, path.progress
    call_derive(path.derive, (*fields, signals, fault))


@inline
def update_state_rows(
    path: PackedPath, signals: F32Array, action: F32Array, fault: F32Array
) -> None:
    """Advance the delay lines in the lanes that have no fault, and store the action in all."""
    call_update(path.update, (path.delay_lines, path.progress, signals, action, fault))
