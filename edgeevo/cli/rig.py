"""The commands `rig build`, `rig test` and `rig adapt`."""

from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

from cyclopts import App, Group, Parameter

from edgeevo.cli.common_options import Numbers, OtherTask, PolicyPath, Repeatable, Threads
from edgeevo.cli.firmware_options import FLOAT32, Drive, Precision
from edgeevo.cli.hardware_options import virtual_plant
from edgeevo.cli.output import Json, Rows, console, show
from edgeevo.core.errors import CheckError
from edgeevo.core.policy_file import POLICY_FILE, load_policy
from edgeevo.firmware_export.firmware.rig import RETURN_SECONDS
from edgeevo.sim.compatibility import require_fit
from edgeevo.sim.loading import load_task
from edgeevo.sim.origin import adapted_to, task_of
from edgeevo.sim.task import Task
from edgeevo.workflows.boards import DEFAULT_BOARD
from edgeevo.workflows.rigs import BUILD_FOLDER, build_rig, open_rig

if TYPE_CHECKING:
    from edgeevo.workflows.adaptation.api import Adaptation

rig = App(name="rig", default_parameter=Parameter(negative=()))


@rig.command
def build(
    task: str,
    /,
    *,
    out: Path,
    board: str = DEFAULT_BOARD,
    policy: Path | None = None,
    port: str | None = None,
    drive: Drive = None,
    return_seconds: float = RETURN_SECONDS,
    safe: Numbers = (),
    precision: Precision = FLOAT32,
    json: Json = False,
) -> None:
    """Build the firmware of a rig, which is a board that is wired to a physical plant.

    The first build writes a source file in which you fill in the functions that read the sensors
    and drive the actuators. Later builds leave that file as it is.

    Args:
        task: A built-in task (see `edgeevo tasks`), or plant.py[:name].
        out: The folder for the sources. For an Arduino it is a sketch.
        board: stm32f4, uno, or an Arduino FQBN.
        policy: A policy to build in. The rig then starts by itself at power-up, and needs no host.
        port: The serial port of a board to flash.
        return_seconds: How long the plant may take to return to its start after an episode.
        safe: The action that leaves the plant safe, if the task states none and zero is not "off".
    """
    model, controller = load_task(task), None
    if policy:
        original = load_policy(policy)
        adapted = adapted_to(original, model)
        require_fit(original, adapted)
        controller = precision.convert(original, adapted)
    with console(stderr=True).status("Building"):
        built = build_rig(
            model,
            out,
            board,
            policy=controller,
            port=port,
            drive=drive,
            return_seconds=return_seconds,
            safe=safe or None,
        )
    flash, ram = built.firmware.flash_bytes, built.firmware.ram_bytes
    mode = "runs on its own" if policy else "waits for a host"
    facts = {"functions": built.functions, "files": built.files}
    rows = [
        ("Your functions", str(built.functions)),
        ("Firmware", f"{mode}; {out / BUILD_FOLDER}"),
        ("Size", f"{flash:,} bytes of flash, {ram:,} of RAM"),
    ]
    if flashed := port or drive:
        rows.append(("Flashed", str(flashed)))
        if policy:
            rows.append(("Next", "switch the rig off and on, unless it has already started"))
    show(json, {**facts, "flash_bytes": flash, "ram_bytes": ram}, rows)


@Parameter(name="*", group=Group("The rig", sort_key=3))
@dataclass(frozen=True, kw_only=True)
class WhichRig:
    """The real or virtual rig that a command plays on."""

    board: str | None = None
    """The rig's board, which sets the baud rate. By default stm32f4."""
    port: str | None = None
    """The serial port of a real rig. Without it, the rig is virtual."""
    rig_plant: str | None = None
    """Wire the virtual rig to the plant of this other task, with that task's imperfections."""
    rig_set: Repeatable = ()
    """Make the virtual rig's plant differ from the task in a parameter, as NAME=VALUE."""
    rig_delay: int = 0
    """Delay the virtual rig's actions by this many control periods."""
    safe: Numbers = ()
    """The action that leaves the plant safe, as it was given to `edgeevo rig build`."""

    def arguments(self, task: Task) -> dict[str, Any]:
        """Return the flags as the arguments that `open_rig` and `adapt` share."""
        return {
            "board": self.board,
            "port": self.port,
            "plant": virtual_plant(task, self.rig_plant, self.rig_set),
            "delay": self.rig_delay,
            "safe": self.safe or None,
        }


_VIRTUAL = WhichRig()


@rig.command
def test(
    policy: PolicyPath,
    /,
    *,
    task: OtherTask = None,
    episodes: int = 10,
    seed: int = 0,
    out: Path | None = None,
    which: WhichRig = _VIRTUAL,
    json: Json = False,
) -> None:
    """Score a policy on a real or a virtual rig.

    Args:
        episodes: How many episodes to run.
        seed: The seed that chooses the virtual rig's initial states.
        out: A folder to save each episode in.
    """
    controller = load_policy(policy)
    model = task_of(controller, task)
    require_fit(controller, model)  # refused now, not after a build
    opened = open_rig(model, seed=seed, episodes=out, **which.arguments(model))
    with console(stderr=True).status("Running episodes"), opened as on:
        score = on.score(controller, model, episodes=episodes)
    facts = {**score.as_dict(), "steps": score.steps}
    show(json, facts, [("Score", str(score)), ("Rig", on.rig)])


@rig.command
def adapt(
    policy: PolicyPath,
    /,
    *,
    out: Path,
    task: OtherTask = None,
    total_episodes: int = 10,
    min_success: float = 0.9,
    seed: int = 0,
    threads: Threads = None,
    which: WhichRig = _VIRTUAL,
    json: Json = False,
) -> None:
    """Adapt a policy to a rig: play it, fit the task to what happened, and train on that fit.

    This repeats while it gains, and on-line evolution then spends the episodes that are left, if
    they are enough for it. The same command resumes a run that was interrupted.

    Args:
        out: A folder for the episodes, the fitted task and the adapted policy.
        total_episodes: The limit on all the rig's episodes, counted from the run's start.
        min_success: A new policy goes to the rig only if it succeeds in this share of simulated
            episodes, across the uncertainty of the fit.
        seed: Seeds the searches, and the virtual rig's initial states.
    """
    from edgeevo.workflows.adaptation import api  # the other commands need no training

    controller = load_policy(policy)
    model, errors = task_of(controller, task), console(stderr=True)
    try:
        adapted = api.adapt(
            controller,
            model,
            out=out,
            total_episodes=total_episodes,
            min_success=min_success,
            seed=seed,
            threads=threads,
            report=errors.print,
            **which.arguments(model),
        )
    except KeyboardInterrupt:
        errors.print("Interrupted. To continue, give the same command again.")
        raise
    facts = {
        "policy": out / POLICY_FILE,
        "rig_episodes": adapted.rig_episodes,
        "confirmed": adapted.confirmed,
        "fitted": adapted.fitted,
        "rounds": adapted.rounds,
    }
    show(json, facts, _adaptation_rows(adapted, out))
    if not adapted.confirmed:
        raise CheckError(
            f"No policy both succeeded in {min_success:.0%} of the fitted task's episodes and did "
            f"as well on the rig. See what the task lacks with `edgeevo identify TASK {out}`."
        )


def _adaptation_rows(adapted: "Adaptation", out: Path) -> Rows:
    first, last = adapted.rounds[0], adapted.rounds[-1]
    scores = [each.episode.score for each in adapted.rounds if each.episode.policy == last.best]
    rows = [("Rig score", f"{first.episode.score:.6g} at first, then {fmean(scores):.6g}")]
    if last.misfit is not None:
        rows.append(("Fit", f"{adapted.fitted}; its error is {last.misfit:.2g} times the noise"))
        rows.append(("Success", f"{last.success:.1%} across the fit's uncertainty"))
    return [*rows, ("Episodes", f"{adapted.rig_episodes:,}"), ("Policy", str(out / POLICY_FILE))]
