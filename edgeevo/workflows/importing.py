"""Importing another library's model: read it, give it an action stage, and check the result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np
from msgspec import structs

from edgeevo.core.arrays import F32Array, F64Array
from edgeevo.core.errors import InputError, require_one_of
from edgeevo.core.limits import require_within
from edgeevo.core.model.wiring import ActionStage, Commands, Label, Level, Wiring
from edgeevo.core.policy import Origin, Policy
from edgeevo.firmware_export.importers import action_stage
from edgeevo.firmware_export.importers.action_stage import OutputMapping
from edgeevo.firmware_export.importers.check import check_import
from edgeevo.firmware_export.importers.model import (
    ImportedModel,
    Largest,
    ModelInput,
    ReimportedPolicy,
    Rounded,
)
from edgeevo.firmware_export.importers.neat_python import read_neat
from edgeevo.firmware_export.importers.network_builder import Affine
from edgeevo.firmware_export.importers.scaling import Scaling
from edgeevo.sim.compatibility import require_fit
from edgeevo.sim.origin import origin_of
from edgeevo.sim.recorded import with_observation_count
from edgeevo.sim.spaces import Action, Continuous, Discrete, Integers, MultiBinary
from edgeevo.sim.task import Task
from edgeevo.sim.wiring.sensor_limits import with_sensor_limits
from edgeevo.sim.wiring.signal_path import PathBuilder

ImportedAction: TypeAlias = Action | Literal["choice", "binary"]

TOLERANCE = 1e-5


@dataclass(frozen=True)
class Import:
    """The result of `import_policy`.

    Attributes:
        policy: The imported policy.
        error: The largest difference from the original, as a share of the outputs' range.
        evidence: A description of that check.
        notes: The choices that the import made, such as how outputs become commands.
    """

    policy: Policy
    error: float
    evidence: str
    notes: tuple[str, ...]


def import_policy(
    file: str | PathLike[str],
    task: Task | None = None,
    *,
    action: ImportedAction | None = None,
    mapping: OutputMapping | None = None,
    threshold: float | None = None,
    log_std: bool = False,
    scaling: Mapping[str, Any] | None = None,
    output: str | None = None,
    tolerance: float = TOLERANCE,
) -> Import:
    """Turn a dense ONNX model, or neat-python's JSON, into a policy, and check the result.

    edgeevo's own ONNX export comes back as the policy that it was made from. It accepts no option
    but a `task`, which it must fit.

    ```python
    policy = ee.import_policy("ppo.onnx", ee.load_task("cartpole")).policy
    ```

    Args:
        file: The model. A name that ends in `.json` is read as neat-python's export.
        task: The task that gives the observations' names, the signal path and the action stage.
        action: The action space, if there is no task. "choice" picks the largest output, and
            "binary" makes a switch of each. With none, the raw outputs are the action, unless the
            model itself ends in a softmax, an argmax or a rounding.
        mapping: How outputs become commands. They are clipped to the bounds ("clip"), or span them
            from -1 to 1 ("symmetric"), from 0 to 1 ("unit") or through a tanh ("tanh"). By default
            "symmetric" after a tanh or a clip to -1 and 1, and otherwise "clip".
        threshold: Turns a single output into a choice of two, which is the second above this value.
            For switches it is by default 0, or 0.5 after a sigmoid.
        log_std: Whether the second half of the outputs are log deviations, which are dropped.
        scaling: What the trainer kept outside the model, each as one number or one for each. The
            model is given `(observation - mean) / std`, within plus and minus `clip`. `var` and
            `epsilon` may stand for `std`. A command is `offset + scale * output`.
        output: The name of the ONNX output that holds the action.
        tolerance: The largest error allowed, as a share of the outputs' range.

    Raises:
        CheckError: The policy's outputs differ from the model's.
    """
    require_within("The tolerance", tolerance, 0, np.inf)
    if task and action:
        raise InputError("The action stage comes from --task or from flags. Give only one.")
    model = _read(Path(file), output)
    if isinstance(model, ReimportedPolicy):
        task = task and with_observation_count(task, len(model.policy.wiring.observations))
        if log_std or scaling or any(x is not None for x in (action, mapping, threshold, output)):
            raise InputError(
                f"{file} is edgeevo's own export, and brings its action stage and its scaling "
                "along. Leave out the flags that describe them."
            )
        return _reimport(model, task)
    outside = Scaling.of(scaling or {})
    if mapping:
        require_one_of("mapping", mapping, OutputMapping)
    model = _with_last_steps(model, log_std=log_std, tanh=mapping == "tanh")
    space = task.action if task else _for_every_output(action, model)
    outputs, stage, note = _action(model, space, mapping, threshold, outside)

    features, network = model.builder.finish(outputs)
    count, labels = len(model.builder.observations), _labels(model)
    if normaliser := outside.normaliser(count):
        features = normaliser.before(features)
    wiring = Wiring(labels, features, action_stage.with_mask(stage, range(count, len(labels))))
    error = check_import(Policy(wiring, network), model, tolerance, normaliser or np.asarray)

    if task:
        wiring, notes = _wiring_for_task(wiring, model, task)
        policy = with_sensor_limits(Policy(wiring, network, origin_of(task, "import")), task)
    else:
        notes = _order_of_inputs(model)
        if not model.mask:  # any mask is the one that `action` names
            wiring = structs.replace(wiring, action=stage)
        stated = not isinstance(action, str | None) and action.safe is not None
        policy = Policy(wiring, network, Origin(method="import", safe_stated=stated))
    evidence = _evidence(error, model.runner)
    if error > tolerance:
        evidence += ", which float32's rounding explains"
    return Import(policy, error, evidence, (*model.notes, *notes, note))


def _reimport(own: ReimportedPolicy, task: Task | None) -> Import:
    """Import edgeevo's own export. It keeps its origin, whose period its signal path needs."""
    if task:
        require_fit(own.policy, task)
    origin = structs.replace(own.policy.origin, method="import")
    note = "the export's own" if own.unchanged else "the export's own, but its weights have changed"
    evidence = _evidence(own.error, "onnxruntime")
    return Import(replace(own.policy, origin=origin), own.error, evidence, (note,))


def _evidence(error: float, runner: str) -> str:
    return f"within {error:.1e} of the outputs' range, against {runner}"


def _read(path: Path, output: str | None) -> ImportedModel | ReimportedPolicy:
    if path.suffix.lower() != ".json":
        from edgeevo.firmware_export.importers.onnx_model import read_onnx  # onnx is slow to import

        return read_onnx(path, output)
    if output is not None:
        raise InputError("--output names an output of an ONNX model. Leave it out for JSON.")
    return read_neat(path)


def _with_last_steps(model: ImportedModel, *, log_std: bool, tanh: bool) -> ImportedModel:
    """Return the model without its log deviations, and with a tanh that its trainer applied."""
    if not (log_std or tanh):
        return model
    if model.decisions or (log_std and len(model.outputs) % 2):
        raise InputError(
            "--log-std and --mapping need outputs that are commands, or an even number of means "
            f"and log deviations. The model's {len(model.outputs)} are not."
        )
    kept = len(model.outputs) // 2 if log_std else len(model.outputs)
    outputs = model.outputs.take(range(kept))

    def run(observations: F32Array) -> tuple[F64Array, F64Array]:
        values, rounding = np.stack(np.broadcast_arrays(*model.run(observations)))[..., :kept]
        if tanh:
            values = np.tanh(values)
            rounding = rounding * (1 - values**2)
        return values, rounding

    outputs = model.builder.activate("tanh", outputs) if tanh else outputs
    return model._replace(outputs=outputs, run=run)


def _for_every_output(action: ImportedAction | None, model: ImportedModel) -> Action | None:
    """Return the action space, with as many values or actuators as the model has."""
    count = len(model.decisions) or len(model.outputs)
    if action == "choice":
        return Discrete(len(model.outputs))
    if action == "binary":
        return MultiBinary(count)
    if isinstance(action, str):
        raise InputError(f"The action must be a space, 'choice' or 'binary', not {action!r}.")
    if isinstance(action, MultiBinary) and action.stage().size == 1:
        return replace(action, count=count)
    if isinstance(action, Continuous | Integers) and action.stage().size == 1:
        return replace(action, low=np.repeat(action.low, count), shape=None)
    return action


def _action(
    model: ImportedModel,
    space: Action | None,
    mapping: OutputMapping | None,
    threshold: float | None,
    scaling: Scaling,
) -> tuple[Affine, ActionStage, str]:
    """Return the network's outputs, the action stage, and a note that says how the two meet."""
    outputs, wanted = model.outputs, space.stage() if space else None
    count, activations = len(outputs), model.builder.activations_of(outputs)
    decisions: Sequence[Largest | Rounded] = model.decisions
    if threshold is not None and decisions:
        raise InputError("The model makes its own choice, so leave out --threshold.")
    if not decisions and isinstance(space, MultiBinary) and count == space.stage().size:
        usual = 0.5 if activations == {"sigmoid"} else 0.0
        decisions = [Rounded.above(usual if threshold is None else threshold)] * count
    elif threshold is not None:
        if count != 1:
            raise InputError(
                f"--threshold needs a model with one output, not {count}, or --binary."
            )
        outputs, decisions = Affine.join([Affine.constant(threshold), outputs]), [Largest(2)]
    elif model.mask and not (decisions or wanted):
        decisions = [Largest(count)]

    if mapping and scaling.scales_commands and mapping != "tanh":
        raise InputError("Give either --mapping, or a scale and an offset.")
    used = mapping or ("symmetric" if activations <= {"tanh", "clamped"} else "clip")
    stage: ActionStage
    if decisions:
        stage, note = action_stage.decided(decisions, wanted)
    elif wanted is None or isinstance(wanted, Commands):
        if mapping and mapping != "tanh" and not wanted:
            raise InputError(
                "--mapping needs commands with bounds: give --task, or --low and --high."
            )
        stage, note = action_stage.commands(wanted, count, used, scaling)
    elif isinstance(space, Integers) and count != sum(part.count for part in wanted.parts):
        stage, note = action_stage.integers(space.stage(), count, used, scaling)
    else:
        stage, note = action_stage.choices(wanted, count)
    is_mapped = not decisions and (isinstance(stage, Commands) or isinstance(stage.parts[0], Level))
    if (mapping or scaling.scales_commands) and not is_mapped:
        raise InputError("--mapping, --scale and --offset are for commands, not for a choice.")
    if model.mask and (is_mapped or model.mask.size != len(outputs)):
        raise InputError(
            f"The input {model.mask.name!r} is taken for an action mask, which needs a choice and "
            f"a value for each of the {len(outputs)} outputs. It has {model.mask.size}."
        )
    return outputs, stage, note


def _labels(model: ImportedModel) -> tuple[Label, ...]:
    """Return the labels of the model's inputs, and then of its mask."""
    if len(inputs := model.all_inputs) < 2:
        return tuple(Label(f"observation {n}") for n in range(len(model.builder.observations)))
    return tuple(Label(f"{each.name}[{n}]") for each in inputs for n in range(each.size))


def _order_of_inputs(model: ImportedModel) -> tuple[str, ...]:
    listed = ", then ".join(f"{each.size} of {each.name!r}" for each in model.all_inputs)
    masking = ", which mask the choice" if model.mask else ""
    return (f"the observations are {listed}{masking}",) if len(model.all_inputs) > 1 else ()


def _wiring_for_task(
    own: Wiring, model: ImportedModel, task: Task
) -> tuple[Wiring, tuple[str, ...]]:
    """Return the model's wiring with the task's signal path, mask and rate limits, and notes."""
    plan, count = PathBuilder(task), len(model.builder.observations)
    path, stage = plan.wiring(), own.action
    mask = path.masks
    if isinstance(stage, Commands) and isinstance(path.action, Commands):
        pairs = zip(stage.actuators, path.action.actuators, strict=True)
        stage = Commands(tuple(structs.replace(a, most_change=b.most_change) for a, b in pairs))

    signals = list(range(len(path.observations)))
    notes = ["the model takes the raw observations, not the task's inputs"] if task.inputs else []
    if takes_inputs := bool(task.inputs) and count == len(plan.input_signals):
        signals = [each.number for each in plan.input_signals]
        names = ", ".join(path.signals[each].name for each in signals)
        notes = [f"the model takes the task's inputs, unscaled: {names}"]
    elif len(signals) != count:
        signals = [each for each in signals if each not in mask]
    if len(signals) not in (count, count if mask else len(own.observations)):
        inputs = f", and {len(plan.input_signals)} inputs" if task.inputs else ""
        raise InputError(
            f"The model takes {count} observations, but the task gives {len(path.observations)}"
            f"{inputs}. Name the task that it was trained on."
        )
    inputs_given = model.inputs if len(signals) == count else model.all_inputs
    if len(inputs_given) > 1:
        groups = _matched(inputs_given, {each: path.signals[each].name for each in signals})
        signals = [signal for group in groups for signal in group]
        for each, group in zip(inputs_given, groups, strict=True):
            notes.append(f"{each.name!r} is {', '.join(path.signals[n].name for n in group)}")
    if model.mask and not (mask := mask or signals[count:]):
        notes.append(f"the task has no mask, so {model.mask.name!r} allows every action")
    features = tuple(structs.replace(f, observation=signals[f.reads[0]]) for f in own.features)
    derived = path.derived if takes_inputs else ()
    stage = action_stage.with_mask(stage, mask)
    return Wiring(path.observations, features, stage, derived), tuple(notes)


def _matched(inputs: Sequence[ModelInput], names: Mapping[int, str]) -> list[list[int]]:
    """Give each input the signals that bear its name, or else the first that are left."""
    named = [[n for n in names if names[n].partition("[")[0] == each.name] for each in inputs]
    named = [own if len(own) == each.size else [] for own, each in zip(named, inputs, strict=True)]
    left = (signal for signal in names if not any(signal in own for own in named))
    return [own or list(islice(left, each.size)) for own, each in zip(named, inputs, strict=True)]
