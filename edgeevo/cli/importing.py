"""The command `import`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from edgeevo.cli.common_options import Assignments, Numbers
from edgeevo.cli.output import Json, show
from edgeevo.cli.task_options import TaskChanges
from edgeevo.core.errors import InputError
from edgeevo.core.files.access import FileKind, require_distinct, require_replaceable
from edgeevo.core.policy_file import POLICY_FILE, load_policy, save_policy
from edgeevo.firmware_export.importers.action_stage import OutputMapping
from edgeevo.firmware_export.importers.scaling import read_scaling
from edgeevo.sim.evaluation import evaluate
from edgeevo.sim.spaces import Continuous, Discrete, Integers, MultiBinary, MultiDiscrete
from edgeevo.workflows.importing import TOLERANCE, ImportedAction, import_policy

_EPISODES = 64
# An earlier import may be replaced, since it can be made again. A trained policy may not.
_IMPORT = FileKind("an import", lambda path: load_policy(path).origin.method == "import")


def import_(
    file: Path,
    /,
    *,
    out: Path,
    task: str | None = None,
    assignments: Assignments = (),
    choice: bool = False,
    choices: Annotated[tuple[int, ...], Parameter(consume_multiple=True)] = (),
    binary: bool = False,
    integers: bool = False,
    threshold: float | None = None,
    low: Numbers = (),
    high: Numbers = (),
    safe: Numbers = (),
    mapping: OutputMapping | None = None,
    log_std: bool = False,
    scale: Numbers = (),
    offset: Numbers = (),
    mean: Numbers = (),
    std: Numbers = (),
    clip: Numbers = (),
    scaling: Path | None = None,
    output: str | None = None,
    tolerance: float = TOLERANCE,
    json: Json = False,
) -> None:
    """Turn an ONNX model, or neat-python's JSON, into a policy file, and check the result.

    Args:
        file: A dense ONNX model, edgeevo's own ONNX export, or a .json file from
            neat.export.export_network_json.
        out: The policy file to write.
        task: The task that gives the action space and the names of the observations. The policy is
            scored on it. With no task and no other flags, the raw outputs are the action.
        choice: Take the index of the largest output as the action.
        choices: The number of values of each of several choices, whose outputs follow one another.
        binary: Make a switch of each output.
        integers: Round the commands to whole numbers from --low to --high.
        threshold: Turn a single output into a choice of two, which is the second above this value.
            With --binary it is by default 0, or 0.5 after a sigmoid.
        low: The lower bound of each command, or one for all.
        high: The upper bound of each command, or one for all.
        safe: The value of each command when a sensor fails. By default, the one nearest to 0.
        mapping: How outputs become commands. They are clipped to the bounds (clip), or span them
            from -1 to 1 (symmetric), from 0 to 1 (unit) or through a tanh (tanh). By default
            symmetric after a tanh, and otherwise clip.
        log_std: Drop the second half of the outputs, which are log deviations.
        scale: A command is offset + scale * output. Give one value, or one for each command.
        offset: See --scale.
        mean: The model takes (observation - mean) / std. Give one value, or one for each.
        std: See --mean.
        clip: The largest size of a normalised observation.
        scaling: A .json or .toml file with any of scale, offset, mean, std and clip, or var and
            epsilon in place of std. Flags override it.
        output: The name of the ONNX output that holds the action.
        tolerance: The largest error allowed, as a share of the outputs' range.
    """
    out = out / POLICY_FILE if out.is_dir() else out
    require_distinct([out], [file, scaling] if scaling else [file])
    require_replaceable(_IMPORT, out)
    if assignments and task is None:
        raise InputError("--set changes a task, so it needs --task.")
    changes = TaskChanges(assignments=assignments)
    plant = None if task is None else changes.apply(changes.load(task))
    flags = {"scale": scale, "offset": offset, "mean": mean, "std": std, "clip": clip}
    outside = read_scaling(scaling) if scaling else {}
    kinds = {"choice": choice, "choices": choices, "binary": binary, "integers": integers}
    result = import_policy(
        file,
        plant,
        action=_action([name for name in kinds if kinds[name]], choices, low, high, safe),
        mapping=mapping,
        threshold=threshold,
        log_std=log_std,
        scaling=outside | {name: values for name, values in flags.items() if values},
        output=output,
        tolerance=tolerance,
    )
    network = result.policy.network
    score = evaluate(result.policy, plant, episodes=_EPISODES) if plant else None
    save_policy(result.policy, out)

    facts = {"policy": out, "checked": True, "error": result.error, "notes": result.notes}
    facts |= {"hidden": network.hidden, "links": network.links, "score": score and score.mean}
    size = f"{network.inputs} inputs, {network.hidden} hidden, {network.links:,} links"
    rows = [("wrote", str(out)), ("network", size), ("action", "; ".join(result.notes))]
    rows.append(("checked", result.evidence))
    show(json, facts, [*rows, ("score", str(score))] if score else rows)


def _action(
    kinds: list[str], counts: tuple[int, ...], low: Numbers, high: Numbers, safe: Numbers
) -> ImportedAction | None:
    """Return the action that the flags describe. `kinds` names those of them that say its kind."""
    bounded = kinds == ["integers"] or (not kinds and bool(low or high or safe))
    if len(kinds) > 1 or (bool(low), bool(high)) != (bounded, bounded):
        raise InputError(
            "Give one of --choice, --choices and --binary, or both --low and --high, with "
            "--integers for whole numbers."
        )
    if bounded:
        space = Integers if kinds else Continuous
        return space(low * len(safe or low) if len(low) == 1 else low, high, safe=safe or None)
    if len(counts) == 1 and len(safe) < 2 and all(x.is_integer() for x in safe):
        return Discrete(counts[0], safe=int(safe[0]) if safe else None)
    if counts:
        return MultiDiscrete(counts, safe=safe or None)
    if kinds == ["binary"]:
        return MultiBinary(len(safe), safe=safe) if safe else "binary"
    if safe:
        raise InputError("--safe needs the number of actions: give --choices N for --choice.")
    return "choice" if kinds else None
