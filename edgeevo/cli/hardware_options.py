"""The flags that move training from this computer to boards or a rig."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

from cyclopts import Group, Parameter

from edgeevo.cli.common_options import Numbers, Repeatable
from edgeevo.cli.task_options import with_assignments
from edgeevo.core.errors import InputError
from edgeevo.sim.evaluators.base import Evaluator
from edgeevo.sim.loading import load_task
from edgeevo.sim.task import Task


@Parameter(name="*", group=Group("On hardware", sort_key=3))
@dataclass(frozen=True, kw_only=True)
class Hardware:
    """The boards or the rig that training runs its episodes on."""

    board: str | None = None
    """Compute every action on this board from `edgeevo boards`. Without --port it is virtual."""
    port: Repeatable = ()
    """The serial port of a board that accepts uploads. Repeat the flag to use several boards."""
    rig: bool = False
    """Train on a plant that is wired to the board: a real rig on --port, or else a virtual one."""
    rig_plant: str | None = None
    """Wire the virtual rig to the plant of this other task, with that task's imperfections."""
    rig_set: Repeatable = ()
    """Make the virtual rig's plant differ from the task in a parameter, as NAME=VALUE."""
    rig_delay: int = 0
    """Delay the virtual rig's actions by this many control periods."""
    safe: Numbers = ()
    """The action that leaves a rig's plant safe, as it was given to `edgeevo rig build`."""

    def __post_init__(self) -> None:
        if (self.rig_plant or self.rig_set or self.rig_delay) and not self.rig:
            raise InputError(
                "--rig-plant, --rig-set and --rig-delay describe a virtual rig. Add --rig."
            )
        if self.safe and not self.rig:
            raise InputError("--safe is for a rig. Add --rig, or state safe= in the task's action.")
        if self.rig and len(self.port) > 1:
            raise InputError("Training uses only one rig, since no two are alike. Give one --port.")

    @property
    def requested(self) -> bool:
        """Whether any flag asks for a board or a rig."""
        return bool(self.board or self.port or self.rig)

    def open(
        self, task: Task, seed: int, folder: Path
    ) -> contextlib.AbstractContextManager[Evaluator | None]:
        """Open the boards or the rig, or give None. A rig saves its episodes within `folder`."""
        if not self.requested:
            return contextlib.nullcontext()
        from edgeevo.sim.logs import EPISODES_FOLDER
        from edgeevo.workflows.boards import open_boards  # these are slow to import
        from edgeevo.workflows.rigs import open_rig

        if not self.rig:
            return open_boards(self.board, self.port)
        return open_rig(
            task,
            self.board,
            *self.port,
            plant=virtual_plant(task, self.rig_plant, self.rig_set),
            delay=self.rig_delay,
            seed=seed,
            episodes=folder / EPISODES_FOLDER,
            safe=self.safe or None,
        )


def virtual_plant(task: Task, name: str | None, assignments: Repeatable) -> Task | None:
    """Return the plant that --rig-plant and --rig-set describe, or None if neither is given."""
    plant = load_task(name) if name else None
    return with_assignments(plant or task, assignments) if assignments else plant


NO_HARDWARE = Hardware()
