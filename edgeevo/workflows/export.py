"""C and ONNX exports, which are generated, checked against the host, and only then written."""

import functools
import os
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from edgeevo.core.errors import InputError
from edgeevo.core.files.access import is_output, require_replaceable, write_atomically
from edgeevo.core.files.kinds import C_EXPORT, ONNX_EXPORT
from edgeevo.firmware_export.c import export
from edgeevo.firmware_export.c.syntax import render, require_name
from edgeevo.firmware_export.c_check import check_c, system_compiler
from edgeevo.firmware_export.check_vectors import STEPS, check_vectors
from edgeevo.firmware_export.int16.policy import Controller, FixedPolicy

_CHECK_BOARD = "stm32f4"


@dataclass(frozen=True)
class Export:
    """The result of an export. One that fails its check raises CheckError and writes nothing.

    Attributes:
        files: The files that were written.
        checked: Whether the exported code was run and compared with the host.
        evidence: What that check showed.
        remedy: What is left for the user to do, such as installing a compiler for the check.
    """

    files: tuple[Path, ...]
    checked: bool
    evidence: str = ""
    remedy: str = ""


class Draft(NamedTuple):
    """An export that is ready to be written: it failed no check, and its paths are free."""

    contents: Mapping[Path, bytes]
    evidence: str  # empty if it could not be checked
    remedy: str = ""

    def write(self) -> Export:
        """Write the files."""
        for path, content in self.contents.items():
            write_atomically(path, content)
        return Export(tuple(self.contents), bool(self.evidence), self.evidence, self.remedy)


def export_c(
    policy: Controller,
    out: str | PathLike[str],
    name: str = "policy",
    *,
    goal: export.Goal = "speed",
    flash_bytes: int | None = None,
) -> Export:
    """Write a policy as portable C99, in `<name>.h` and `<name>.c`, with a `CMakeLists.txt`.

    The code is first built with the system's compiler, or else for a virtual board, and must match
    the host bit for bit. If neither is available, it is written unchecked.

    ```python
    export = ee.export_c(run.champion, "firmware")
    assert export.checked
    ```

    Args:
        policy: A policy, or what `to_int16` makes of one.
        out: The folder to write into.
        name: The name of the files, and the prefix of every name in the C.
        goal: "speed" prefers unrolled code, and "size" prefers tables with a loop.
        flash_bytes: The flash that the policy may use. If unrolled code might not fit, tables are
            written.

    Raises:
        CheckError: The C differs from the host.
    """
    return _with_cmake(draft_c(policy, Path(out), name, goal, flash_bytes), Path(out), name).write()


def export_onnx(policy: Controller, out: str | PathLike[str], name: str = "policy") -> Export:
    """Write a policy as `<name>.onnx` in the folder `out`.

    The model is first run with onnxruntime, and must match the host within a tolerance.

    Raises:
        CheckError: The model differs from the host.
    """
    return draft_onnx(policy, Path(out), name).write()


def draft_c(
    policy: Controller, out: Path, name: str, goal: export.Goal, flash_bytes: int | None
) -> Draft:
    """Generate and check a C export without writing it."""
    if flash_bytes is not None and (needed := export.table_bytes(policy)) > flash_bytes:
        halve = "" if isinstance(policy, FixedPolicy) else ", or halve it with --precision int16"
        raise InputError(
            f"The weights alone need {needed:,} bytes of flash, and there are {flash_bytes:,}. Use "
            f"a smaller network than this one of {policy.network.links:,} links{halve}."
        )
    files_named = functools.partial(export.c_files, policy, goal=goal, flash_bytes=flash_bytes)
    files = files_named(name)
    contents = {out / file: text.encode() for file, text in files.items()}
    require_replaceable(C_EXPORT, *contents)
    problems = ["The C is not checked: that needs a compiler or a virtual board."]
    checks: list[Callable[[], str]] = [
        lambda: _check_on_this_computer(policy, name, files),
        lambda: _check_on_a_virtual_board(policy, files_named("policy")),
    ]
    for check in checks:
        try:
            return Draft(contents, check())
        except InputError as error:  # a missing or broken tool; a mismatch is a CheckError
            problems.append(str(error))
    return Draft(contents, "", "\n".join(problems))


def draft_onnx(policy: Controller, out: Path, name: str) -> Draft:
    """Generate and check an ONNX export without writing it."""
    from edgeevo.firmware_export.onnx import export
    from edgeevo.firmware_export.onnx.verify import OnnxPolicy

    require_name(name)
    if isinstance(policy, FixedPolicy):
        raise InputError("An ONNX export is float32. Leave out --precision, or export C.")
    path = out / f"{name}.onnx"
    require_replaceable(ONNX_EXPORT, path)
    model = export.onnx_model(policy, name).SerializeToString()
    OnnxPolicy(policy, model).check()
    return Draft({path: model}, "within tolerance of the host, run by onnxruntime")


def _with_cmake(draft: Draft, out: Path, name: str) -> Draft:
    """Add the CMake file, which builds every C export in the folder. The user's own one stays."""
    path = out / "CMakeLists.txt"
    if os.path.lexists(path) and not is_output(C_EXPORT, path):
        advice = f"{path} is yours, and is left as it is. Build {name}.c with -ffp-contract=off."
        return draft._replace(remedy=f"{draft.remedy}\n{advice}".lstrip())
    names = {name, *(source.stem for source in out.glob("*.c") if _is_c_export(source))}
    text = render("CMakeLists.txt", names=sorted(names))
    return draft._replace(contents={**draft.contents, path: text.encode()})


def _is_c_export(source: Path) -> bool:
    """Return whether a C file is an export that still has its own name, and so is no copy."""
    return (
        is_output(C_EXPORT, source) and os.fsencode(f" {source.stem}_reset(") in source.read_bytes()
    )


def _check_on_this_computer(policy: Controller, name: str, files: Mapping[str, str]) -> str:
    compiler = system_compiler()
    check_c(policy, name, files, compiler)
    return f"the host's bits, built by {shlex.join(compiler)}"


def _check_on_a_virtual_board(policy: Controller, files: Mapping[str, str]) -> str:
    """Check the C inside firmware, which has the default name and reports actions and faults."""
    from edgeevo.firmware_export.firmware.board import load_board
    from edgeevo.firmware_export.firmware.link import firmware_sources, link_firmware
    from edgeevo.hil.emulation.virtual_board import boot
    from edgeevo.hil.loop.board_evaluator import connect

    target = load_board(_CHECK_BOARD)
    firmware = link_firmware({**firmware_sources(policy, target), **files}, target)
    if firmware.flash_bytes > target.flash.size:
        raise InputError(f"The policy is too large for a virtual {_CHECK_BOARD}.")
    with boot(firmware) as virtual, connect(virtual.port) as board:
        slots = range(board.identity.slots)
        steps = 4 * STEPS  # longer episodes, since a board holds only a few at a time
        for step, vector in enumerate(check_vectors(policy, len(slots), steps)):
            answers = board.agent.step(slots, step == 0, vector.observations)
            vector.require_bits(f"The C export, on a virtual {_CHECK_BOARD},", **answers._asdict())
    return f"the host's bits, on a virtual {_CHECK_BOARD}"
