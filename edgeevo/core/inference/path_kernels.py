"""The loops over a signal path's stages and delay lines.

Other kernels call them by address. So they are compiled once, and only for a policy with a path.
Their first arguments are the fields of a `PackedPath`.
"""

import functools

import numpy as np

from edgeevo.core.arrays import F32Array, Indices
from edgeevo.core.jit.addresses import address_caller, address_of
from edgeevo.core.jit.decorators import Kernel
from edgeevo.core.jit.simd import clamp, load, store, where
from edgeevo.core.jit.switch import switch
from edgeevo.core.limits import FAULT_MAGNITUDE
from edgeevo.core.model.signal_formulas import INTERRUPTED, RUNNING, recall
from edgeevo.core.model.signal_stages import STAGE_KINDS, Stage

_ROWS = "float32[:, ::1]"
_DERIVE = f"void(int32[:, ::1], {_ROWS}, int32[::1], int64, {_ROWS}, {_ROWS})"
_UPDATE = f"void(int32[:, ::1], int64, {_ROWS}, {_ROWS}, {_ROWS})"

call_derive, call_update = address_caller(_DERIVE), address_caller(_UPDATE)


@functools.cache
def path_addresses() -> tuple[int, int]:
    """Compile or load the kernels, and return the addresses for `call_derive` and `call_update`."""
    _derive_rows.dispatcher.compile(_DERIVE)
    _update_state_rows.dispatcher.compile(_UPDATE)
    return address_of(_derive_rows.dispatcher), address_of(_update_state_rows.dispatcher)


def _arguments(kind: type[Stage]) -> str:
    """Return the source text that loads the arguments of a kind's formula."""
    names, parameters = kind.argument_names(), len(kind.parameter_names())
    loads = [f"load(signals, stages[index, {1 + row}])" for row in range(len(names) - parameters)]
    return ", ".join(loads + [f"parameters[index, {each}]" for each in range(parameters)])


_run_stage = switch(
    "run_stage",
    "stages, parameters, index, signals",
    [(kind.formula, _arguments(kind)) for kind in STAGE_KINDS],
    load=load,
)


@functools.partial(Kernel, _nrt=False)
def _derive_rows(
    stages: Indices,
    parameters: F32Array,
    path_observations: Indices,
    progress: int,
    signals: F32Array,
    fault: F32Array,
) -> None:
    """Compute the derived rows of `signals`, and mark a reading that is too large as a fault."""
    for observation in path_observations:
        reading = load(signals, observation)
        usable = where(reading < 0.0, 0.0 - reading, reading) < FAULT_MAGNITUDE
        store(fault, 0, where(usable, load(fault, 0), np.nan))

    first = progress - len(stages)
    for index in range(len(stages)):
        value = _run_stage(stages[index, 0], stages, parameters, index, signals)
        store(signals, first + index, value)


@functools.partial(Kernel, _nrt=False)
def _update_state_rows(
    lines: Indices, progress_row: int, signals: F32Array, action: F32Array, fault: F32Array
) -> None:
    """Advance the delay lines in the lanes that have no fault, and store the action in all."""
    healthy, progress = load(fault, 0) == 0.0, load(signals, progress_row)
    for line in range(len(lines)):
        newest, first = load(signals, lines[line, 0]), lines[line, 1]
        for row in range(first + lines[line, 2] - 1, first, -1):
            moved = recall(progress, load(signals, row - 1), newest)
            store(signals, row, where(healthy, moved, load(signals, row)))
        store(signals, first, where(healthy, newest, load(signals, first)))
    for index in range(len(action)):
        store(signals, progress_row + 1 + index, load(action, index))
    store(signals, progress_row, where(healthy, RUNNING, clamp(progress, 0.0, INTERRUPTED)))
