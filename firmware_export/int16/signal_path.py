"""A whole signal path in 32-bit integers, and the kernel that runs it on the host."""

from typing import Any, NamedTuple, get_args

import msgspec
import numpy as np

from edgeevo.core.arrays import Indices, Ints
from edgeevo.core.jit.decorators import inline, uncounted
from edgeevo.core.jit.switch import switch
from edgeevo.core.model.signal_formulas import RUNNING
from edgeevo.core.model.wiring import Wiring
from edgeevo.firmware_export.int16.arithmetic import PhaseGain, clamp
from edgeevo.firmware_export.int16.stage import FixedStage
from edgeevo.firmware_export.int16.stages import last_action

_KINDS = FixedStage.__subclasses__()  # importing `stages` has defined them all
_step = switch(
    "step_fixed_stage",
    "stage, signals, state, safe",
    [(kind.step, "stage, signals, state, safe") for kind in _KINDS],
)


def _shape(annotation: Any) -> tuple[int, ...]:
    """Return the shape of a stage's field, which is an int, a PhaseGain or a tuple of either."""
    if annotation in (PhaseGain, PhaseGain | None):
        return (2,)
    return (len(items), *_shape(items[0])) if (items := get_args(annotation)) else ()


# A record has the fields of every kind, and says where the stage's own numbers lie in the state.
_FIELDS = dict.fromkeys(("kind", "offset", "size"), int) | {
    field.name: field.type for kind in _KINDS for field in msgspec.structs.fields(kind)
}
_RECORD = np.dtype([(name, np.int64, _shape(each)) for name, each in _FIELDS.items()])


class PackedFixedPath(NamedTuple):
    """A FixedPath in the form that the kernel reads."""

    derived: np.ndarray  # [stage], of records
    safe: Ints
    most_change: Ints


class FixedPath(NamedTuple):
    """An integer signal path, whose state is laid out as in float32. The default is no path."""

    derived: tuple[FixedStage, ...] = ()
    bits: tuple[int, ...] = ()  # [derived signal]: fraction bits
    safe: tuple[int, ...] = ()  # [number of the action]
    most_change: tuple[int, ...] = ()  # [number of the action]; 0 is no limit

    def pack(self, wiring: Wiring) -> PackedFixedPath:
        """Return it in the form that the kernel reads."""
        records = np.zeros(len(self.derived), _RECORD)
        records["offset"] = wiring.state_offsets
        records["size"] = [stage.state_size for stage in wiring.derived]
        for record, stage in zip(records, self.derived, strict=True):
            record["kind"] = _KINDS.index(type(stage))
            for name, value in msgspec.structs.asdict(stage).items():
                record[name] = PhaseGain(1, 0) if value is None else value  # no angle, no scaling
        safe, most_change = (np.array(each, np.int64) for each in (self.safe, self.most_change))
        return PackedFixedPath(records, safe, most_change)

    def interrupted(self, state: Indices) -> Indices:
        """Return `state[batch, k]` as it is after a fault."""
        after = state.copy()
        if state.size:
            after[:, 0], after[:, 1 : 1 + len(self.safe)] = state[:, 0] > 0, self.safe
        return after


@uncounted
def run_stages(path: PackedFixedPath, signals: Ints, state: Indices) -> None:
    """Fill in one controller's `signals` after its observations, and advance the stages' state."""
    first = len(signals) - len(path.derived)
    for index in range(len(path.derived)):
        stage = path.derived[index]
        signals[first + index] = _step(stage.kind, stage, signals, state, path.safe)


@inline
def limit_and_store_action(path: PackedFixedPath, action: Ints, state: Indices) -> None:
    """Bring one controller's action within its rate limits, and keep it in `state`."""
    if len(state):
        for index in range(len(action)):
            last, most = last_action(state, path.safe, index), path.most_change[index]
            if most:
                action[index] = clamp(action[index], last - most, last + most)
            state[1 + index] = action[index]
        state[0] = RUNNING
