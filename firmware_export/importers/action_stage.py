"""Turns a model's outputs into an action, from what the model decides and what the user says."""

import itertools
import math
from collections.abc import Sequence
from typing import Literal, TypeAlias

from msgspec.structs import replace

from edgeevo.core.errors import InputError
from edgeevo.core.limits import LARGEST
from edgeevo.core.model.actions import ActionStage, Actuator, Choice, Choices, Commands, Level
from edgeevo.core.serialization import Label
from edgeevo.firmware_export.importers.model import Largest, Rounded
from edgeevo.firmware_export.importers.scaling import Scaling

OutputMapping: TypeAlias = Literal["clip", "symmetric", "unit", "tanh"]

_MAPPINGS = {
    "clip": "the outputs are the commands, clipped to their bounds",
    "symmetric": "outputs from -1 to 1 span the commands' bounds",
    "unit": "outputs from 0 to 1 span the commands' bounds",
    "tanh": "the tanh of the outputs spans the commands' bounds",
}


def decided(
    decisions: Sequence[Largest | Rounded], wanted: ActionStage | None
) -> tuple[ActionStage, str]:
    """Return the stage that decides as the model does, and a note that says how."""
    if isinstance(wanted, Commands):
        raise InputError("The model makes a choice, but the action is a command between bounds.")
    if wanted and wanted.size != len(decisions):
        raise InputError(
            f"The model's action has {len(decisions)} whole numbers, but {wanted.size} are needed. "
            "Check the task or the flags, or pick another output with --output."
        )
    own = wanted.parts if wanted else [None] * len(decisions)
    names = [f"action {n}" for n in range(len(own))] if len(own) > 1 else ["action"]
    parts = tuple(map(_part, decisions, own, map(Label, names)))
    if len(parts) == 1 and isinstance(parts[0], Choice):
        return parts[0], "the largest output is the choice"
    kinds = (
        f"the largest of {part.count} outputs" if isinstance(part, Choice) else "a rounded output"
        for part in parts
    )
    runs = ((kind, len(list(run))) for kind, run in itertools.groupby(kinds))
    listed = ", then ".join(f"{kind} ({n} times)" if n > 1 else kind for kind, n in runs)
    return Choices(parts), f"the action is {listed}"


def _part(
    decision: Largest | Rounded, wanted: Choice | Level | None, label: Label
) -> Choice | Level:
    if isinstance(decision, Largest):
        part = wanted or Choice(decision.outputs, 0, label=label)
        _require_outputs(decision.outputs, part.count)
        return Choice(part.count, part.safe, part.start, part.mask, label=part.label)
    low, high, shift = decision
    if wanted is None:
        if math.isinf(high - low):
            raise InputError(
                "The model rounds an output that has no bounds. Give --task, or --integers with "
                "--low and --high."
            )
        wanted = Level(int(high - low) + 1, int(min(max(0, low), high)), int(low), label=label)
    last = wanted.start + wanted.count - 1
    if wanted.mask or low > wanted.start or high < last:
        raise InputError(
            f"The model rounds an output to {low:g} to {high:g}, but {wanted.label.name!r} is a "
            f"choice from {wanted.start} to {last}{' with a mask' if wanted.mask else ''}. Check "
            "the task or the flags."
        )
    return Level(wanted.count, wanted.safe, wanted.start, shift - wanted.start, label=wanted.label)


def choices(wanted: Choice | Choices, outputs: int) -> tuple[ActionStage, str]:
    """Return the stage for outputs that are a score for each value of each choice."""
    if outputs == 1 and [part.count for part in wanted.parts] == [2]:
        raise InputError(
            "The model has 1 output, but the action needs 2. Say where its output turns from the "
            "first action to the second with --threshold."
        )
    _require_outputs(outputs, sum(part.count for part in wanted.parts))
    return decided([Largest(part.count) for part in wanted.parts], wanted)


def integers(
    wanted: Choices, outputs: int, mapping: OutputMapping, scaling: Scaling
) -> tuple[Choices, str]:
    """Return the stage that maps outputs as it would to commands, and then rounds those."""
    spans = (
        Actuator(part.label, low, high, part.safe, (low + high) / 2, (high - low) / 2)
        for part, (low, high) in zip(wanted.parts, wanted.bounds, strict=True)
    )
    stage, note = commands(Commands(tuple(spans)), outputs, mapping, scaling)
    levels = (
        Level(
            part.count, part.safe, part.start, real.centre + 0.5 - part.start, real.gain, part.label
        )
        for part, real in zip(wanted.parts, stage.actuators, strict=True)
    )
    return Choices(tuple(levels)), f"{note}, and rounded"


def with_mask(stage: ActionStage, mask: Sequence[int]) -> ActionStage:
    """Return the stage with an observation that allows each output, or with no mask."""
    if isinstance(stage, Commands):
        return stage
    parts = tuple(
        replace(part, mask=tuple(mask[first : first + part.count]))
        if isinstance(part, Choice)
        else part
        for part, first in zip(stage.parts, stage.first_outputs, strict=True)
    )
    return Choices(parts) if isinstance(stage, Choices) else replace(stage, mask=tuple(mask))


def commands(
    wanted: Commands | None, outputs: int, mapping: OutputMapping, scaling: Scaling
) -> tuple[Commands, str]:
    """Return the stage that maps the outputs to commands, and a note that says how."""
    names = (Label(f"output {index}") for index in range(outputs))
    stage = wanted or Commands(tuple(Actuator(name, -LARGEST, LARGEST, 0.0) for name in names))
    if outputs == 2 * stage.outputs:
        raise InputError(
            f"The model has {outputs} outputs, but the action needs {stage.outputs}. If they are "
            "means and then log deviations, as RLlib's are, give --log-std."
        )
    _require_outputs(outputs, stage.outputs)
    if wanted and mapping != "clip" and not scaling.scales_commands:
        lines = [
            (each.centre - each.gain, 2 * each.gain)
            if mapping == "unit"
            else (each.centre, each.gain)
            for each in stage.actuators
        ]
    else:
        offsets, scales = scaling.each("offset", outputs, 0), scaling.each("scale", outputs, 1)
        lines = list(zip(offsets.tolist(), scales.tolist(), strict=True))
    mapped = (
        replace(each, centre=centre, gain=gain)
        for each, (centre, gain) in zip(stage.actuators, lines, strict=True)
    )
    note = _MAPPINGS[mapping] if wanted else "the raw outputs are the action"
    if scaling.scales_commands:
        bounds = "clipped to its bounds" if wanted else "with no bounds"
        note = f"a command is offset + scale * output, {bounds}"
    return Commands(tuple(mapped)), note


def _require_outputs(outputs: int, needed: int) -> None:
    if outputs != needed:
        raise InputError(
            f"The model has {outputs} outputs, but the action needs {needed}. "
            "Check the task or the flags, or pick another output with --output."
        )
