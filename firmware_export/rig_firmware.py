"""Firmware for a rig: the fixed-rate loop of `rig/` around a user's functions, for one task."""

import binascii
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import msgspec

from edgeevo.core.errors import InputError
from edgeevo.core.limits import require_within
from edgeevo.core.stages import Choice, Label
from edgeevo.firmware_export import arduino
from edgeevo.firmware_export.agent_sources import agent_sources
from edgeevo.firmware_export.board import Board
from edgeevo.firmware_export.c_export import c_files
from edgeevo.firmware_export.c_text import literal, render
from edgeevo.firmware_export.firmware import (
    Firmware,
    build_tools,
    firmware_sources,
    link_firmware,
    require_room,
    room_for_policy,
    stack_allowance,
)
from edgeevo.firmware_export.fixed import Controller, in_float32
from edgeevo.firmware_export.tools import require
from edgeevo.sim.compiled_plant import compile_plant
from edgeevo.sim.scoring import require_fit
from edgeevo.sim.task import Task

RETURN_SECONDS = 60.0

_RIG = Path(__file__).parent / "rig"
_LONGEST_PERIOD, _LONGEST_RETURN = 60.0, 3600.0  # seconds; the board's clock wraps after 4,295
_MOST_SIGNALS = 1000
_STACK_BYTES = 256  # of the loop and the loader, with some for the user's functions


@dataclass(frozen=True)
class RigSpec:
    """What a rig's firmware and its host must agree on."""

    period: int  # microseconds
    observations: int
    discrete: bool
    lowest: tuple[float, ...]
    highest: tuple[float, ...]
    safe: tuple[float, ...]

    @classmethod
    def of(cls, task: Task) -> "RigSpec":
        if task.herd or task.dt is None or task.skipping:
            raise InputError(
                "A rig needs a Task of plain functions, with its control period as dt and with "
                "no frame skip."
            )
        require_within("On a rig, dt", task.dt, 1e-4, _LONGEST_PERIOD)
        period, stage = round(1e6 * task.dt), task.action.stage()
        count = len(compile_plant(task).signals)
        require_within("On a rig, the number of signals", count + stage.size, 2, _MOST_SIGNALS)
        if isinstance(stage, Choice):
            last = stage.start + stage.count - 1
            return cls(period, count, True, (stage.start,), (last,), (stage.safe,))
        bounds = zip(*((each.low, each.high, each.safe) for each in stage.actuators), strict=True)
        return cls(period, count, False, *bounds)

    @property
    def silence(self) -> int:
        """The microseconds without a word from the host after which the rig stops."""
        return max(500_000, 4 * self.period)

    @property
    def signature(self) -> int:
        return binascii.crc32(msgspec.msgpack.encode(self))


def require_rig_board(board: Board) -> None:
    if not board.fqbn and board.chip != "stm32f4":
        raise InputError(
            f"There is no rig firmware for {board.name}. Use stm32f4, uno, or the full Arduino "
            "name of your board, such as esp32:esp32:esp32."
        )


def rig_sources(
    task: Task,
    board: Board,
    policy: Controller | None = None,
    return_seconds: float = RETURN_SECONDS,
) -> dict[str, str]:
    """Every file but the user's, by name. With a policy the rig stands alone."""
    require_rig_board(board)
    require_within("return_seconds", return_seconds, 0.001, _LONGEST_RETURN)
    spec = RigSpec.of(task)
    if policy:
        require_fit(in_float32(policy), task)
        if policy.origin.dt and round(1e6 * policy.origin.dt) != spec.period:
            raise InputError(
                f"The policy was trained for a period of {policy.origin.dt:g} s, but the task's "
                f"is {task.dt:g} s. Name the task that it was trained on."
            )
    number = (lambda value: f"{value}L") if spec.discrete else literal
    bounds = {name: map(number, getattr(spec, name)) for name in ("lowest", "highest", "safe")}
    context = {"spec": spec, "return_seconds": return_seconds, **bounds, **_labels(task)}
    own = {name: _read(name) for name in ("rig.h", "ee_rig.h", "ee_rig.c")}
    own["rig_config.h"] = render("rig/rig_config.h", **context)

    board = msgspec.structs.replace(board, slots=1, timer=True)
    if not board.fqbn:
        return firmware_sources(policy, board) | own | {"main.c": _read("stm32f4_main.c")}
    if policy:
        own |= c_files(policy, flash_bytes=room_for_policy(board))
    return agent_sources(board, policy) | own | {"ee_main.cpp": _read("arduino_main.cpp")}


def starter(task: Task) -> str:
    """The user's file, with nothing filled in."""
    return render("rig/starter.c", **_labels(task))


def virtual_functions() -> str:
    """The same file, filled in for the virtual rig."""
    return _read("virtual_rig.c")


def link_rig(sources: Mapping[str, str], board: Board, policy: Controller | None) -> Firmware:
    """Build `rig_sources` with the user's files, of which one is a sketch for an Arduino."""
    if board.fqbn:
        require(build_tools(board), f"Building firmware for {board.name}")
        sketches = [name for name in sources if name.endswith(".ino")]
        library = {f"src/{name}": sources[name] for name in sources if name not in sketches}
        library["library.properties"] = render("arduino/library.properties", digest="rig")
        library["examples/Rig/Rig.ino"] = "\n".join(sources[name] for name in sketches)
        firmware = Firmware(board, *arduino.build_sketch(library, board, "Rig"))
    else:
        firmware = link_firmware(sources, board)
    require_room(firmware, policy, (stack_allowance(policy) if policy else 0) + _STACK_BYTES)
    return firmware


def _labels(task: Task) -> dict[str, list[Label]]:
    observations = [Label(each.name, each.unit) for each in compile_plant(task).signals]
    return {"observations": observations, "actions": list(task.action.stage().labels)}


def _read(name: str) -> str:
    return (_RIG / name).read_text(encoding="utf-8")
