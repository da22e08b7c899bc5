"""Exports that include the serial agent: for Arduino, for MicroPython and for a Raspberry Pi."""

import os
import re
from collections.abc import Mapping
from os import PathLike
from pathlib import Path

from numpy.typing import ArrayLike

from edgeevo.core.files.access import FileKind, require_replaceable
from edgeevo.core.files.firmware import PROGRAM
from edgeevo.firmware_export.c.export import Goal
from edgeevo.firmware_export.c.syntax import render, require_name
from edgeevo.firmware_export.firmware.arduino import ANY_ARDUINO, NOTICE, library_files
from edgeevo.firmware_export.firmware.board import load_board
from edgeevo.firmware_export.firmware.link import build_firmware
from edgeevo.firmware_export.firmware.safe_action import (
    missing_safe_action_message,
    policy_states_safe,
    with_safe_action,
)
from edgeevo.firmware_export.int16.policy import Controller, in_float32
from edgeevo.firmware_export.micropython.check import check_micropython
from edgeevo.firmware_export.micropython.export import micropython_files
from edgeevo.hil.protocol import frames
from edgeevo.workflows.export import Draft, Export, draft_c, draft_onnx

_PROTOCOL_FOLDER = Path(frames.__file__).parent
_PROGRAMS = {"agent-arm64": "pi", "agent-arm": "pi32"}  # as systemd names the architectures
_TEXT = FileKind.starting_with("part of an export", rb"(#|/\*) " + re.escape(NOTICE.encode()))


def export_arduino(
    policy: Controller,
    out: str | PathLike[str],
    name: str = "policy",
    *,
    goal: Goal = "speed",
    flash_bytes: int | None = None,
    safe: ArrayLike | None = None,
) -> Export:
    """Write a policy as a library for Arduino and PlatformIO, with example sketches.

    The C is checked as in `export_c`. A sketch that is already in the folder is left as it is.

    Args:
        policy: A policy, or what `to_int16` makes of one.
        out: The folder that becomes the library.
        name: The prefix of every name in the C.
        goal: As in `export_c`.
        flash_bytes: As in `export_c`.
        safe: The action that leaves the plant safe, if the task stated none. Without a safe action,
            the Control sketch refuses to build.
    """
    require_name(name)
    policy = with_safe_action(policy, safe)
    texts = library_files(policy, ANY_ARDUINO, name)
    contents = {path: text.encode() for path, text in texts.items()}
    files = _files_to_write(Path(out), contents, user_edited="*.ino")
    c = draft_c(policy, Path(out, "src"), name, goal, flash_bytes)
    remedies = [c.remedy] if c.remedy else []
    if not policy_states_safe(policy):
        reason = missing_safe_action_message(policy.wiring.action)
        remedies.append(f"The Control sketch will not build. {reason}")
    return Draft({**c.contents, **files}, c.evidence, "\n".join(remedies)).write()


def export_micropython(
    policy: Controller,
    out: str | PathLike[str],
    name: str = "policy",
    *,
    safe: ArrayLike | None = None,
) -> Export:
    """Write a policy as the MicroPython module `<name>.py`, which needs no library.

    It is first run on this computer with single floats, and must match the host bit for bit. Beside
    it are `<name>_agent.py`, which answers `edgeevo hil`, and the example `<name>_control.py`. An
    example that is already in the folder is left as it is.

    Args:
        policy: A policy, or what `to_int16` makes of one.
        out: The folder to write into.
        name: The name of the module.
        safe: The action that leaves the plant safe, if the task stated none. Without a safe action,
            the example refuses to run.

    Raises:
        CheckError: The module differs from the host.
    """
    policy = with_safe_action(policy, safe)
    texts = micropython_files(policy, name)
    contents = {file: text.encode() for file, text in texts.items()}
    files = _files_to_write(Path(out), contents, user_edited=f"{name}_control.py")
    check_micropython(policy, texts[f"{name}.py"])
    remedy = ""
    if not policy_states_safe(policy):
        reason = missing_safe_action_message(policy.wiring.action)
        remedy = f"{name}_control.py will not run. {reason}"
    return Draft(files, "the host's bits, run by Python with single floats", remedy).write()


def export_pi(
    policy: Controller,
    out: str | PathLike[str],
    name: str = "policy",
    *,
    goal: Goal = "speed",
    flash_bytes: int | None = None,
) -> Export:
    """Write a folder for a Raspberry Pi, with the C and ONNX exports and an agent for each.

    The static programs match the host bit for bit. The Python runner uses the ONNX model, which is
    float32 even if the programs are int16. The arguments are those of `export_c`.
    """
    require_name(name)
    programs = {
        program: build_firmware(policy, load_board(board), goal=goal).elf
        for program, board in _PROGRAMS.items()
    }
    files = _files_to_write(Path(out), programs | _pi_texts(name), user_edited="*.service")
    c = draft_c(policy, Path(out), name, goal, flash_bytes)
    onnx = draft_onnx(in_float32(policy), Path(out), name)
    evidence = c.evidence and f"C: {c.evidence}; ONNX: {onnx.evidence}"
    export = Draft({**c.contents, **onnx.contents, **files}, evidence, c.remedy).write()
    for program in programs:
        Path(out, program).chmod(0o755)
    return export


def _pi_texts(name: str) -> dict[str, bytes]:
    runner = (_PROTOCOL_FOLDER / "runner.py").read_text(encoding="utf-8")
    runner = runner.replace(frames.__name__, "frames").replace("policy.onnx", f"{name}.onnx")
    texts = {
        "runner.py": runner,
        "frames.py": (_PROTOCOL_FOLDER / "frames.py").read_text(encoding="utf-8"),
        "requirements.txt": "cobs\nnumpy\nonnxruntime\npyserial\n",
    }
    files = {file: f"# {NOTICE}\n{text}" for file, text in texts.items()}
    files["edgeevo-agent.service"] = render("agent.service", onnx=False)
    files["edgeevo-onnx.service"] = render("agent.service", onnx=True)
    return {file: text.encode() for file, text in files.items()}


def _files_to_write(
    folder: Path, contents: Mapping[str, bytes], user_edited: str
) -> dict[Path, bytes]:
    """Return the files that are to be written, and refuse to replace any of the user's own.

    Users fill in those that match the pattern `user_edited`, so one that exists is left as it is.
    """
    files = {folder / name: content for name, content in contents.items()}
    kept = {path for path in files if path.match(user_edited) and os.path.lexists(path)}
    files = {path: content for path, content in files.items() if path not in kept}
    for path in files:
        require_replaceable(PROGRAM if path.name in _PROGRAMS else _TEXT, path)
    return files
