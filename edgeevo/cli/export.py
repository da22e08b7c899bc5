"""The command `export`."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from edgeevo.cli.common_options import Numbers, PolicyPath
from edgeevo.cli.firmware_options import FLOAT32, Precision
from edgeevo.cli.output import Json, console, show
from edgeevo.core.errors import InputError, suggest
from edgeevo.firmware_export.c.export import Goal
from edgeevo.firmware_export.int16.policy import FixedPolicy
from edgeevo.workflows.export import Export, export_c, export_onnx
from edgeevo.workflows.export_platforms import export_arduino, export_micropython, export_pi

# Each takes a controller, a folder and a name. Those with C also take `goal` and `flash_bytes`.
FORMATS: dict[str, Callable[..., Export]] = {
    "c": export_c,
    "onnx": export_onnx,
    "arduino": export_arduino,
    "pi": export_pi,
    "micropython": export_micropython,
}


def export(
    format: Annotated[str, Parameter(help=f"One of {', '.join(FORMATS)}.")],
    policy: PolicyPath,
    /,
    *,
    out: Path,
    name: str = "policy",
    goal: Goal = "speed",
    flash_bytes: int | None = None,
    task: str | None = None,
    safe: Numbers = (),
    precision: Precision = FLOAT32,
    json: Json = False,
) -> None:
    """Export a policy, and check the exported code against the host.

    Args:
        out: The folder to write into.
        name: The name of the files, and the prefix of every name in the C.
        goal: What to optimise the C for. Unrolled code is fast, and tables with a loop are small.
        flash_bytes: The flash that the policy may use. If unrolled code might not fit, tables are
            written.
        task: The task that the policy must fit, and that int16 is calibrated on. By default, the
            one that it was trained on.
        safe: For arduino and micropython, the action that leaves the plant safe, if the task states
            none.
    """
    if format not in FORMATS:
        raise InputError(f"Unknown format {format!r}. {suggest(format, FORMATS)}")
    if safe and format not in ("arduino", "micropython"):
        raise InputError(
            "--safe is for `export arduino` and `export micropython`. For the others, state it in "
            "the task."
        )
    controller = precision.load(policy, task)
    options: dict[str, object] = {"safe": safe} if safe else {}
    if format not in ("onnx", "micropython"):
        options |= {"goal": goal, "flash_bytes": flash_bytes}
    result = FORMATS[format](controller, out, name, **options)

    facts, rows = asdict(result), [("wrote", str(file)) for file in result.files]
    rows.append(("checked", result.evidence if result.checked else "no"))
    if isinstance(controller, FixedPolicy) and (loss := controller.loss):
        facts |= {"loss": loss.share, "score": loss.int16_score, "float_score": loss.float32_score}
        rows.append(("int16", loss.text))
    show(json, facts, rows)
    if result.remedy:
        console(stderr=True).print(result.remedy, soft_wrap=True)
