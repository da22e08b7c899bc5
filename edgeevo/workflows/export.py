"""Exporting: make the files, check them against the host, and only then write them."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from edgeevo.core.errors import InputError
from edgeevo.core.files import write_whole
from edgeevo.core.policy import Policy
from edgeevo.firmware_export import c_export
from edgeevo.firmware_export.c_check import check_c, system_compiler
from edgeevo.firmware_export.c_text import require_name


@dataclass(frozen=True)
class Export:
    """What was written. An export that fails its check raises CheckError and writes nothing."""

    files: tuple[Path, ...]
    checked: bool
    evidence: str = ""  # what the check showed
    remedy: str = ""  # why there was none, and how to get one


def export_c(policy: Policy, out: str | PathLike[str], name: str = "policy") -> Export:
    """Write `<name>.h` and `<name>.c` into the folder `out`.

    They must give the host's bits when built by the system's compiler, or else for a virtual board.
    With neither, they are written unchecked.
    """
    files = c_export.c_files(policy, name)
    contents = {Path(out, file): text.encode() for file, text in files.items()}
    _require_ours(contents, c_export.SIGNATURE)
    if compiler := system_compiler():
        check_c(policy, name, files, compiler)
        return Export(_write(contents), True, f"the host's bits, built by {shlex.join(compiler)}")
    remedy = "The C is not checked. Install a C compiler such as gcc or clang."
    return Export(_write(contents), False, remedy=remedy)


def export_onnx(policy: Policy, out: str | PathLike[str], name: str = "policy") -> Export:
    """Write `<name>.onnx` into the folder `out`. It must be within tolerance of the host."""
    # onnx takes half a second to import.
    from edgeevo.firmware_export import onnx_export
    from edgeevo.firmware_export.onnx_check import OnnxPolicy

    require_name(name)
    model = onnx_export.onnx_model(policy, name).SerializeToString()
    contents = {Path(out, f"{name}.onnx"): model}
    _require_ours(contents, onnx_export.SIGNATURE)
    OnnxPolicy(policy, model).check()
    return Export(_write(contents), True, "within tolerance of the host, run by onnxruntime")


def _require_ours(contents: Mapping[Path, bytes], signature: bytes) -> None:
    """Refuse to replace any file but an earlier export."""
    for path in contents:
        try:
            with path.open("rb") as file:
                ours = file.read(len(signature)) == signature
        except FileNotFoundError:
            continue
        except OSError as error:
            raise InputError(f"Cannot write {path}: {error.strerror}.") from None
        if not ours:
            raise InputError(
                f"{path} exists, and edgeevo did not write it. Move it, or export into another "
                "folder or under another name."
            )


def _write(contents: Mapping[Path, bytes]) -> tuple[Path, ...]:
    for path, content in contents.items():
        write_whole(path, content)
    return tuple(contents)
