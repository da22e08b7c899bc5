"""From a trained policy to checked exports and tested firmware."""

from dataclasses import dataclass
from importlib.util import find_spec
from os import PathLike
from pathlib import Path

from edgeevo.core.errors import InputError
from edgeevo.core.policy import Policy
from edgeevo.firmware_export.board import load_board
from edgeevo.firmware_export.tools import INSTALL_EMULATOR
from edgeevo.sim.task import Task
from edgeevo.workflows.export import Export, export_c, export_onnx
from edgeevo.workflows.hil import DEFAULT_BOARD, LoopResult, run_in_the_loop


@dataclass(frozen=True)
class Deployment:
    c: Export
    onnx: Export
    loop: LoopResult

    @property
    def files(self) -> tuple[Path, ...]:
        return *self.c.files, *self.onnx.files, *self.loop.files


def require_tools(board: str | None = None) -> None:
    """Refuse an unknown board or a missing extra now, and not after training."""
    load_board(board or DEFAULT_BOARD)
    for package in ("ziglang", "unicorn"):
        if not find_spec(package):
            raise InputError(f"The virtual board needs {package}. {INSTALL_EMULATOR}")


def deploy(
    policy: Policy,
    task: Task,
    out: str | PathLike[str],
    *,
    board: str | None = None,
    port: str | None = None,
    seed: int = 0,
) -> Deployment:
    """Write `c/`, `onnx/` and `firmware/` under `out`, and test the firmware in the loop."""
    out = Path(out)
    c, onnx = export_c(policy, out / "c"), export_onnx(policy, out / "onnx")
    loop = run_in_the_loop(policy, task, board, port=port, seed=seed, out=out / "firmware")
    return Deployment(c, onnx, loop)
