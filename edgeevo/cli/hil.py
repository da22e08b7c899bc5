"""The commands `hil` and `replay`."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from cyclopts import Group, Parameter

from edgeevo.cli import board_output
from edgeevo.cli import firmware_options as flags
from edgeevo.cli.common_options import OtherTask, PolicyPath
from edgeevo.cli.firmware_options import BOARD_HELP, FLOAT32, Precision
from edgeevo.cli.output import Json, show
from edgeevo.cli.report import ReportFlag, report_rows, update_report
from edgeevo.core.errors import CheckError, EdgeevoError, InputError
from edgeevo.core.files.access import require_distinct, require_replaceable
from edgeevo.core.files.kinds import JUNIT
from edgeevo.core.jit.simd import LANES
from edgeevo.core.limits import require_within
from edgeevo.core.policy_file import load_policy
from edgeevo.firmware_export.firmware.board import load_board
from edgeevo.firmware_export.int16.policy import Controller
from edgeevo.hil.checks import Check
from edgeevo.hil.emulation.virtual_board import counts_cycles
from edgeevo.hil.loop import trace as tracing
from edgeevo.hil.loop.control_loops import RealTime
from edgeevo.hil.loop.episode_queue import CutShortError
from edgeevo.sim.evaluation import Score
from edgeevo.sim.origin import require_current, task_of
from edgeevo.sim.task import Task
from edgeevo.workflows.boards import DEFAULT_BOARD
from edgeevo.workflows.hil import run_in_the_loop
from edgeevo.workflows.hil_checks import Requirements, require_passed, write_junit
from edgeevo.workflows.report import ReportFiles, keep_board_test

TO_PASS = Group("To pass", sort_key=2)
RequirementFlags = Annotated[Requirements, Parameter(name="*", group=TO_PASS)]
DEFAULT_REQUIREMENTS = Requirements()


def hil(
    policy: PolicyPath,
    /,
    *,
    board: Annotated[str | None, Parameter(help=f"{BOARD_HELP} By default stm32f4.")] = None,
    port: str | None = None,
    task: OtherTask = None,
    episodes: int | None = None,
    seed: int = 0,
    real_time: bool = False,
    rate: float | None = None,
    per_frame: int | None = None,
    junit: Path | None = None,
    trace: Path | None = None,
    report: ReportFlag = False,
    goal: flags.GoalFlag = "speed",
    out: flags.FirmwareFolder = None,
    toolchain: flags.ToolchainFlag = "zig",
    precision: Precision = FLOAT32,
    requirements: RequirementFlags = DEFAULT_REQUIREMENTS,
    cable: flags.CableFlags = None,
    json: Json = False,
) -> None:
    """Test a policy on a board, in the loop with its simulated plant.

    The board computes every action, and each one is compared with the host's. The exit status is 1
    if any differs, or if a requirement or one of the task's specifications is not met.

    Args:
        port: The serial port of a board that holds the policy or accepts uploads. Without it, the
            board is virtual.
        episodes: How many episodes to run. By default, as many as take a few thousand steps, or 20
            s in real time.
        seed: The seed that chooses the episodes, as in `edgeevo evaluate`.
        real_time: Step the plant at the task's own rate. A late reply leaves the last action in
            force.
        rate: Run in real time at this many steps a second, whatever the task's own rate is.
        per_frame: The most episodes that share a serial frame. By default as many as fit, or 1 if
            the board's clock has to check a deadline.
        junit: A file to write the checks to, as JUnit XML.
        trace: A file to write every step to, for `edgeevo replay`.
    """
    outputs = [path for path in (junit, trace) if path]
    if out:
        outputs += [out / f"firmware.{suffix}" for suffix in ("elf", "bin", "hex")]
    if report:
        outputs += [ReportFiles.of(policy).page, ReportFiles.of(policy).tests]
    require_distinct(outputs, [policy])
    with _writing_junit(junit) as checks:
        if per_frame is None:  # a board's clock times whole frames, which would hide a slow step
            has_clock = port is not None or counts_cycles(load_board(board or DEFAULT_BOARD))
            per_frame = 1 if has_clock and requirements.deadline_ms is not None else LANES
        controller, plant = _load(policy, task, precision)
        if report:
            ReportFiles.of(policy).require_replaceable()
        pace = _real_time(plant, rate, requirements) if real_time or rate is not None else None
        try:
            result = run_in_the_loop(
                controller,
                plant,
                board,
                port=port,
                episodes=episodes,
                seed=seed,
                out=out,
                goal=goal,
                toolchain=toolchain,
                real_time=pace,
                per_frame=per_frame,
                trace=trace,
                cable=cable,
            )
        except CutShortError as error:
            if error.finished.any():
                score = Score.of(plant, error.episodes)
                facts = {**score.as_dict(), "steps": score.steps, "passed": False}
                show(json, facts, [("Score", f"{score}, cut short")])
            raise
        checks += requirements.judge(result)
    page = None
    if report:
        keep_board_test(policy, result, checks)
        page = update_report(policy, plant, stress=False)
    rows = [("Score", str(result.score)), *board_output.loop_rows(result)]
    rows += board_output.timing_rows(result) + board_output.verdict_rows(result, checks)
    rows += board_output.file_rows(result.files) + report_rows(page)
    show(json, {**board_output.loop_facts(result, checks), "report": page}, rows)
    require_passed(checks)


def replay(
    trace: Path,
    policy: PolicyPath,
    /,
    *,
    task: str | None = None,
    precision: Precision = FLOAT32,
    json: Json = False,
) -> None:
    """Replay a board's trace on the host, and check the plant and the policy against it.

    Args:
        trace: A file that `edgeevo hil --trace` wrote.
        task: The task, if `edgeevo hil` was given one.
    """
    header, score, tally, missed = tracing.replay(trace, *_load(policy, task, precision))
    counts = {"steps": score.steps, "mismatches": tally.mismatches, "missed": missed}
    rows = [
        ("Score", str(score)),
        ("Mismatches", f"{tally.mismatches:,} in {tally.steps:,} replies from {header.board}"),
    ]
    if header.period:
        rows.append(("Deadlines", f"{missed:,} of {score.steps:,} missed"))
    show(json, {**score.as_dict(), **counts, "board": header.board}, rows)
    if tally.mismatches:
        raise CheckError(f"The traced board differs from the host. {tally.first_mismatch}")


def _load(path: Path, task_name: str | None, precision: Precision) -> tuple[Controller, Task]:
    """Load a policy and its task, and run the plant's file only once for both."""
    policy = load_policy(path)
    task = require_current(policy, task_name) or task_of(policy)
    return precision.convert(policy, task), task


def _real_time(task: Task, rate: float | None, requirements: Requirements) -> RealTime:
    if rate is not None:
        require_within("--rate", rate, 0.001, 1_000_000)
    period = 1 / rate if rate else task.dt
    if not period:
        raise InputError("This task has no control period. Give a rate: --rate 100.")
    deadline = None if requirements.deadline_ms is None else requirements.deadline_ms / 1000
    return RealTime(period, deadline)


@contextlib.contextmanager
def _writing_junit(junit: Path | None) -> Iterator[list[Check]]:
    """Yield a list for the checks, and write them, or the error that came first, to `junit`.

    The file is written in every case, so that an earlier pass never outlives a failed test.
    """
    if junit:
        require_replaceable(JUNIT, junit)
    checks: list[Check] = []
    started, failure = time.monotonic(), "The test was interrupted."
    try:
        yield checks
        failure = ""
    except EdgeevoError as error:
        failure = str(error)
        raise
    finally:
        if junit:
            write_junit(junit, checks, time.monotonic() - started, failure)
