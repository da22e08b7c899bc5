"""Builds a rig's firmware: the fixed-rate loop in `runtime/rig/` around a user's functions."""

import binascii
from collections.abc import Mapping
from dataclasses import dataclass

import msgspec
from numpy.typing import ArrayLike

from edgeevo.core.errors import InputError
from edgeevo.core.limits import require_within
from edgeevo.core.model.wiring import Label
from edgeevo.firmware_export.c.export import c_files
from edgeevo.firmware_export.c.syntax import literal, render
from edgeevo.firmware_export.firmware import arduino
from edgeevo.firmware_export.firmware.agent_sources import agent_sources, packaged_sources
from edgeevo.firmware_export.firmware.board import Board
from edgeevo.firmware_export.firmware.link import (
    Firmware,
    firmware_sources,
    flash_for_policy,
    link_firmware,
    require_aligned,
    require_room,
    stack_allowance,
)
from edgeevo.firmware_export.firmware.safe_action import (
    policy_states_safe,
    restated,
    with_safe_action,
)
from edgeevo.firmware_export.int16.policy import Controller
from edgeevo.sim.compatibility import require_fit
from edgeevo.sim.plants.compile import compile_plant
from edgeevo.sim.task import Task

RETURN_SECONDS = 60.0

_MAX_PERIOD, _MAX_RETURN = 60.0, 3600.0  # seconds; the board's clock wraps after 4,295
_MAX_SIGNALS = 1000
_STACK_BYTES = 256  # of the loop and the loader, with some for the user's functions
_TABLE_ALIGNMENT = 512  # the power of two that holds the STM32F4's 102 vectors
# The AVR boards with no USB in the chip. Their bootloaders keep either RAM or the reset flags.
_REMEMBERING_ARDUINOS = {"uno", "unomini", "nano", "mega", "megaADK", "mini", "pro", "diecimila"}


@dataclass(frozen=True)
class RigSpec:
    """The period, signals and action bounds that a rig's firmware and its host must agree on."""

    period: int  # microseconds
    observations: int
    discrete: bool
    lowest: tuple[float, ...]
    highest: tuple[float, ...]
    safe: tuple[float, ...]

    @classmethod
    def of(cls, task: Task, safe: ArrayLike | None = None) -> "RigSpec":
        """Return the specification for a task. `safe` replaces the task's safe action."""
        if not task.backend.exposes_state or task.dt is None or task.skipping:
            raise InputError(
                "A rig needs a Task of plain functions, with its control period as dt and with "
                "no frame skip."
            )
        require_within("On a rig, dt", task.dt, 1e-4, _MAX_PERIOD)
        period, declared = round(1e6 * task.dt), task.action.stage()
        stage = declared if safe is None else restated(declared, safe)
        count = len(compile_plant(task).signals)
        require_within("On a rig, the number of signals", count + stage.size, 2, _MAX_SIGNALS)
        lowest, highest = zip(*stage.bounds, strict=True)
        return cls(period, count, stage.discrete, lowest, highest, stage.safe_action)

    @property
    def silence(self) -> int:
        """The host timeout: the rig stops after this many microseconds without a heartbeat."""
        return max(500_000, 4 * self.period)

    @property
    def signature(self) -> int:
        """A checksum of the specification, which the firmware reports to the host."""
        return binascii.crc32(msgspec.msgpack.encode(self))


def require_rig_board(board: Board) -> None:
    """Refuse a board for which there is no rig firmware."""
    if not board.fqbn and board.chip != "stm32f4":
        raise InputError(
            f"There is no rig firmware for {board.name}. Use stm32f4, uno, or the full Arduino "
            "name of your board, such as esp32:esp32:esp32."
        )


def remembers_stops(board: Board) -> bool:
    """Return whether a rig on this board can tell a power-up from a reset."""
    if not board.fqbn:
        return True
    vendor, architecture, name, *_ = board.fqbn.split(":")
    return (vendor, architecture) == ("arduino", "avr") and name in _REMEMBERING_ARDUINOS


def rig_sources(
    task: Task,
    board: Board,
    policy: Controller | None = None,
    return_seconds: float = RETURN_SECONDS,
    safe: ArrayLike | None = None,
) -> dict[str, str]:
    """Return every file but the user's, by name. With a policy, the rig needs no host."""
    require_rig_board(board)
    require_within("return_seconds", return_seconds, 0.001, _MAX_RETURN)
    if policy:
        # `safe` replaces the safe actions of both, so a difference between those does not count.
        agreed = None if safe is None else task.action.stage().safe_action
        require_fit(with_safe_action(policy, agreed), task)
        if safe is None and task.action.safe is None and policy_states_safe(policy):
            safe = policy.wiring.action.safe_action
    spec = RigSpec.of(task, safe)
    policy = with_safe_action(policy, spec.safe) if policy else None
    number = (lambda value: f"{value}L") if spec.discrete else literal
    bounds = {name: map(number, getattr(spec, name)) for name in ("lowest", "highest", "safe")}
    own = {name: _read(name) for name in ("rig.h", "ee_rig.h", "ee_rig.c")}
    own["rig_config.h"] = render(
        "rig/rig_config.h",
        spec=spec,
        return_seconds=return_seconds,
        watchdog_milliseconds=arduino.watchdog_milliseconds(spec.period),
        remembers_stops=remembers_stops(board),
        **bounds,
        **_labels(task),
    )

    board = msgspec.structs.replace(board, slots=1, timer=True)
    if not board.fqbn:
        require_aligned(board, _TABLE_ALIGNMENT)
        own |= {"main.c": _read("stm32f4_main.c"), "ee_vectors.c": _read("stm32f4_vectors.c")}
        return firmware_sources(policy, board) | own
    own["ee_watchdog.h"] = arduino.watchdog_header("ee", spec.period)
    if policy:
        own |= c_files(policy, flash_bytes=flash_for_policy(board))
    return agent_sources(board, policy) | own | {"ee_main.cpp": _read("arduino_main.cpp")}


def starter_source(task: Task, board: Board) -> str:
    """Return the skeleton of the file that the user fills in."""
    facts = {"arduino": bool(board.fqbn), "remembers_stops": remembers_stops(board)}
    return render("rig/starter.c", **facts, **_labels(task))


def virtual_rig_source() -> str:
    """Return the user's file as it is filled in for the virtual rig."""
    return _read("virtual_rig.c")


def link_rig(sources: Mapping[str, str], board: Board, policy: Controller | None) -> Firmware:
    """Build `rig_sources` with the user's files, of which one is a sketch for an Arduino."""
    if board.fqbn:
        sketches = [name for name in sources if name.endswith(".ino")]
        library = {f"src/{name}": sources[name] for name in sources if name not in sketches}
        library["library.properties"] = render("arduino/library.properties", digest="rig")
        library["examples/Rig/Rig.ino"] = "\n".join(sources[name] for name in sketches)
        sources = library
    firmware = link_firmware(sources, board, sketch="Rig")
    require_room(firmware, policy, (stack_allowance(policy) if policy else 0) + _STACK_BYTES)
    return firmware


def _labels(task: Task) -> dict[str, list[Label]]:
    observations = [Label(each.name, each.unit) for each in compile_plant(task).signals]
    return {"observations": observations, "actions": list(task.action.stage().labels)}


def _read(name: str) -> str:
    return packaged_sources(f"runtime/rig/{name}")[name]
