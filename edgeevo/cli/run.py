"""The command `run`, which goes from a task to tested firmware."""

from dataclasses import dataclass, replace
from typing import Annotated

from cyclopts import Parameter

from edgeevo.cli.board_output import loop_facts, loop_rows, verdict_rows
from edgeevo.cli.common_options import Token
from edgeevo.cli.control_output import describe_run
from edgeevo.cli.firmware_options import FLOAT32, Drive, GoalFlag, Precision
from edgeevo.cli.hil import TO_PASS
from edgeevo.cli.output import console, show
from edgeevo.cli.report import report_rows, update_report
from edgeevo.cli.train import run_facts, run_rows, run_training
from edgeevo.cli.train_options import TrainingOptions, parse_flags
from edgeevo.training.run import Run
from edgeevo.training.run_folder import RunFolder
from edgeevo.workflows.deploy import deploy, require_outputs_replaceable, require_ready
from edgeevo.workflows.hil_checks import Requirements, require_passed
from edgeevo.workflows.precompile import precompiling
from edgeevo.workflows.report import ReportFiles, keep_board_test


@Parameter(name="*", group=TO_PASS)
@dataclass(frozen=True, kw_only=True)
class RunRequirements(Requirements):
    """The requirements without --max-flash, which `RunOptions` has already."""

    max_flash: Annotated[int | None, Parameter(parse=False)] = None


@dataclass(frozen=True, kw_only=True)
class RunOptions(TrainingOptions):
    """The flags of `run`, besides the budget and the method's settings."""

    method: Annotated[str, Parameter(name="--method")] = "neat"
    """A built-in method, or your own as file.py:Class. With --help, its settings are listed."""
    board: str | None = None
    """A name from `edgeevo boards`. By default stm32f4."""
    port: str | None = None
    """The serial port of a real board, which is then flashed. Without it, the board is virtual."""
    drive: Drive = None
    goal: GoalFlag = "speed"
    report: Annotated[bool, Parameter(negative="--no-report")] = True
    """Write report.html in the run folder."""
    stress: bool = False
    """Add a stress test to the report, which takes a few more seconds."""
    precision: Precision = FLOAT32
    requirements: RunRequirements = RunRequirements()
    max_flash: Annotated[int | None, Parameter(group=TO_PASS)] = None
    """The bytes of flash that the whole firmware may use. With --fit, it is instead what the policy
    may add when built with --goal size, as for `train`."""

    def __post_init__(self) -> None:
        if not self.fit:  # then it is no limit on training, but a check of the board test
            checked = replace(self.requirements, max_flash=self.max_flash)
            vars(self).update(requirements=checked, max_flash=None)


def run(*tokens: Token, method: str = "neat") -> None:
    """Train a policy, export it, build its firmware, test that on a board, and write a report."""
    parsed = parse_flags(tokens, "run", method, RunOptions, about=run.__doc__ or "")
    if not parsed:
        return
    options, request = parsed
    require_ready(options.board, options.port, options.drive)
    if options.out:
        ReportFiles.in_folder(options.out).require_replaceable(page=options.report)
        require_outputs_replaceable(options.out)
    with precompiling(request.task, request.method, options.threads, exports=True):
        trained = run_training(options, request)
        assert trained.folder
        with RunFolder(trained.folder).locked():
            _deploy_and_show(trained, options)


def _deploy_and_show(trained: Run, options: RunOptions) -> None:
    assert trained.folder
    with console(stderr=True).status("Exporting, building and testing on the board"):
        deployed = deploy(
            options.precision.convert(trained.champion, trained.task),
            trained.task,
            trained.folder,
            board=options.board,
            port=options.port,
            drive=options.drive,
            goal=options.goal,
            seed=options.seed,
        )
    checks = options.requirements.judge(deployed.loop)
    keep_board_test(trained.folder, deployed.loop, checks)
    page = None
    if options.report:
        page = update_report(trained.folder, trained.task, options.threads, options.stress)
    facts, compared = describe_run(trained, options.threads)
    facts |= {**loop_facts(deployed.loop, checks), **run_facts(trained)}
    facts |= {"board_score": deployed.loop.score.mean, "files": deployed.files, "report": page}
    names = ", ".join(dict.fromkeys(f"{file.parent.name}/" for file in deployed.files))
    files = "Files", f"{trained.folder}: policy.json, {names}"
    tested = *loop_rows(deployed.loop), *verdict_rows(deployed.loop, checks)
    rows = [*run_rows(trained), *compared, *tested, files, *report_rows(page)]
    show(options.json, facts, rows)
    require_passed(checks)
