"""The flags that the commands which export C or build firmware share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Group, Parameter

from edgeevo.core.errors import InputError
from edgeevo.core.policy import Policy
from edgeevo.core.policy_file import load_policy
from edgeevo.firmware_export.c.export import Goal
from edgeevo.firmware_export.firmware.toolchain import Toolchain
from edgeevo.firmware_export.int16.calibration import MAX_LOSS, read_recording, to_int16
from edgeevo.firmware_export.int16.policy import Controller
from edgeevo.hil.emulation.fault_injection import Cable
from edgeevo.sim.origin import require_current
from edgeevo.sim.task import Task

BOARD_HELP = "A name from `edgeevo boards`, a board's .toml file, or an Arduino FQBN."
_GOAL = "What to optimise the C for. A network that is too large for speed is built for size."

GoalFlag = Annotated[Goal, Parameter(help=_GOAL)]
ToolchainFlag = Annotated[Toolchain, Parameter(help="The compiler to use for a Cortex-M.")]
FirmwareFolder = Annotated[Path | None, Parameter(help="A folder to save the firmware in.")]
Drive = Annotated[Path | None, Parameter(help="The board's USB drive, to flash it by a file copy.")]
CableFlags = Annotated[Cable | None, Parameter(group=Group("A virtual board's cable", sort_key=3))]


@Parameter(name="*", group=Group("Precision", sort_key=1))
@dataclass(frozen=True, kw_only=True)
class Precision:
    """The flags of every command that can work in int16."""

    precision: Literal["float32", "int16"] = "float32"
    """The number format. int16 is for chips without a floating-point unit."""
    max_loss: float = MAX_LOSS
    """The share of its score that the policy may lose by quantisation to int16."""
    recording: Path | None = None
    """A log of the real plant (CSV, .mat, .npz or a rig's episode), to calibrate int16 on."""

    def load(self, path: Path, task: str | None) -> Controller:
        """Load a policy in this precision. Refuse one that no longer fits its task."""
        policy = load_policy(path)
        return self.convert(policy, require_current(policy, task))

    def convert(self, policy: Policy, task: Task | None) -> Controller:
        """Return the policy in this precision. int16 is calibrated on `task`, or else its own."""
        if self.precision == "float32":
            if self.recording:
                raise InputError("--recording calibrates int16. Add --precision int16.")
            return policy
        recording = read_recording(self.recording, policy) if self.recording else None
        return to_int16(policy, task, recording=recording, max_loss=self.max_loss)


FLOAT32 = Precision()
