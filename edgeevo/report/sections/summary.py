"""The summary, which answers in the first screen: how the policy compares, and what to take."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from edgeevo.core.files import kinds
from edgeevo.core.files.access import is_output
from edgeevo.core.policy import Policy
from edgeevo.report.sections.baselines import ControllerResult
from edgeevo.report.sections.boards import BoardTest
from edgeevo.training.run_folder import C_FOLDER, ONNX_FOLDER

RELIABLE = 0.95  # the share of successes from which the answer is a plain yes


class Lead(NamedTuple):
    """The policy's mean lead over another controller, and its 95% margin."""

    name: str
    lead: float
    margin: float


def leads(results: Sequence[ControllerResult]) -> list[Lead]:
    """Return the lead of the first controller over each of the others, the strongest one first."""
    found = (Lead(other.name, *results[0].lead_over(other)) for other in results[1:])
    return sorted(found, key=lambda each: each.lead)


def current_exports(folder: Path, policy: Policy, tests: Sequence[BoardTest]) -> dict[str, str]:
    """Return the precision of each export in a run folder, "c" or "onnx", that is of this policy.

    An int16 export has a hash of its own. It counts if this policy was tested in int16.
    """
    exports = {}
    header, model = folder / C_FOLDER / "policy.h", folder / ONNX_FOLDER / "policy.onnx"
    if all(is_output(kinds.C_EXPORT, path) for path in (header, header.with_suffix(".c"))):
        text = header.read_bytes()
        if ", ".join(f"0x{byte:02x}" for byte in policy.digest).encode() in text:
            exports["c"] = "float32"
        elif b"Form: int16" in text and any(test.precision == "int16" for test in tests):
            exports["c"] = "int16"
    if is_output(kinds.ONNX_EXPORT, model) and policy.digest.hex().encode() in model.read_bytes():
        exports["onnx"] = "float32"
    return exports
