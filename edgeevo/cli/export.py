"""`edgeevo export`"""

from dataclasses import asdict
from pathlib import Path
from typing import Literal

from edgeevo.cli.output import Json, console, show
from edgeevo.core.policy_file import load_policy
from edgeevo.workflows.export import export_c, export_onnx


def export(
    format: Literal["c", "onnx"],
    policy: Path,
    /,
    *,
    out: Path,
    name: str = "policy",
    json: Json = False,
) -> None:
    """Write a policy as C or ONNX, and check it against the host.

    Parameters
    ----------
    format
        C has the host's bits; ONNX is within a tolerance.
    policy
        A policy file or a run folder.
    out
        The folder to write into.
    name
        Names the files, and starts every name in the C.
    """
    result = {"c": export_c, "onnx": export_onnx}[format](load_policy(policy), out, name)
    rows = [("wrote", str(file)) for file in result.files]
    show(json, asdict(result), [*rows, ("checked", result.evidence if result.checked else "no")])
    if result.remedy:
        console(stderr=True).print(result.remedy, soft_wrap=True)
