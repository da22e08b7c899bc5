"""The commands `train` and `resume`."""

import contextlib
import sys
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from edgeevo.cli.common_options import Scheduler, Threads, Token
from edgeevo.cli.control_output import describe_run
from edgeevo.cli.hardware_options import NO_HARDWARE, Hardware
from edgeevo.cli.output import Json, Rows, show, show_table
from edgeevo.cli.progress import watching
from edgeevo.cli.report import ReportFlag, report_rows, require_report_replaceable, update_report
from edgeevo.cli.train_options import BudgetFlags, Request, TrainingOptions, folder_for, parse_flags
from edgeevo.core import limits
from edgeevo.core.errors import InputError
from edgeevo.core.jit.rng import derive_seed
from edgeevo.core.policy_file import POLICY_FILE
from edgeevo.methods.registry import METHODS, method_named
from edgeevo.sim.evaluators.worker_pool import dask_cluster
from edgeevo.sim.origin import own_task
from edgeevo.training import api
from edgeevo.training.budget import Budget
from edgeevo.training.hardware_settings import require_whole_episodes
from edgeevo.training.run import Run
from edgeevo.training.run_folder import CHECKPOINT, RunFolder
from edgeevo.training.trainer import Callback
from edgeevo.workflows.precompile import precompiling


@dataclass(frozen=True, kw_only=True)
class TrainCommandOptions(TrainingOptions):
    """The flags of `train`, besides the budget and the method's settings."""

    report: ReportFlag = False
    hardware: Hardware = NO_HARDWARE


def train(*tokens: Token) -> None:
    """Train a policy with a built-in method, or with your own as file.py:Class."""
    if not tokens:
        raise InputError(f"Name a method and a task. The methods are: {', '.join(METHODS)}.")
    if tokens[0] in ("-h", "--help"):
        print("Usage: edgeevo train METHOD TASK [OPTIONS]\n")
        show_table((name, (cls.__doc__ or "").partition("\n")[0]) for name, cls in METHODS.items())
        print("\nMETHOD may also be file.py:Class, for your own subclass of edgeevo.Method.")
        print("`edgeevo train METHOD --help` lists a method's options.")
    elif parsed := parse_flags(tokens[1:], f"train {tokens[0]}", tokens[0], TrainCommandOptions):
        options, request = parsed
        if options.report and options.out:
            require_report_replaceable(options.out)
        with precompiling(request.task, request.method, options.threads, exports=options.report):
            run = run_training(options, request, options.hardware)
        _show_run(run, options.report, options.threads, options.json)


def run_training(
    options: TrainingOptions, request: Request, hardware: Hardware = NO_HARDWARE
) -> Run:
    """Train as the flags say, with a progress display, and return the run."""
    if hardware.requested:
        require_whole_episodes(request.method)
    with (
        folder_for(options.out, request.task, request.method.name) as out,
        dask_cluster(options.scheduler) as executor,
        _interruptible(out, hardware) as watch,
        hardware.open(request.task, options.seed, out) as on,
    ):
        return api.train(
            request.task,
            request.method,
            seed=options.seed,
            out=out,
            overwrite=options.overwrite,
            threads=options.threads,
            executor=executor,
            on=on,
            watch=watch,
            **asdict(request.budget),
        )


def resume(
    folder: Path,
    /,
    *,
    budget: BudgetFlags = Budget(),  # noqa: B008 - it is frozen
    task: str | None = None,
    method: str | None = None,
    changed_plant: bool = False,
    threads: Threads = None,
    scheduler: Scheduler = None,
    report: ReportFlag = False,
    hardware: Hardware = NO_HARDWARE,
    json: Json = False,
) -> None:
    """Continue a run from its checkpoint.

    Args:
        folder: The run folder. A new budget counts from the start of that run.
        task: The run's task, if its file has moved.
        method: The run's method as file.py:Class, if it is one of your own.
        changed_plant: Continue even though the plant has changed since the checkpoint.
    """
    stored = RunFolder(folder).description()
    plant = own_task(stored, task)
    # A new seed keeps a virtual rig from repeating the initial states that the run has seen.
    seed = derive_seed(stored.origin.seed or 0, stored.played or 0) % limits.SEED
    if report:
        require_report_replaceable(folder)
    with (
        dask_cluster(scheduler) as executor,
        _interruptible(folder, hardware) as watch,
        hardware.open(plant, seed, folder) as on,
    ):
        run = api.resume(
            folder,
            plant,
            method=method_named(method) if method else None,
            changed_plant=changed_plant,
            threads=threads,
            executor=executor,
            on=on,
            watch=watch,
            **asdict(budget),
        )
    _show_run(run, report, threads, json)


def _show_run(run: Run, report: bool, threads: int | None, json: bool) -> None:
    assert run.folder
    page = update_report(run.folder, run.task, threads) if report else None
    facts, compared = describe_run(run, threads)
    rows = [*run_rows(run), *compared, ("Files", str(run.folder)), *report_rows(page)]
    show(json, {**run_facts(run), **facts, "report": page}, rows)


@contextlib.contextmanager
def _interruptible(folder: Path, hardware: Hardware) -> Iterator[Callback]:
    """Yield the progress callback. After Ctrl-C, say how to resume the run."""
    try:
        with watching() as watch:
            yield watch
    except KeyboardInterrupt:
        if (folder / CHECKPOINT).exists():
            flags = ", with the same flags for the hardware" if hardware.requested else ""
            print(f"Interrupted. To continue: edgeevo resume {folder}{flags}", file=sys.stderr)
        raise


def run_facts(run: Run) -> dict[str, object]:
    """Return a finished run as the keys of `--json`."""
    assert run.folder
    return {"policy": run.folder / POLICY_FILE, **run.summary()}


def run_rows(run: Run) -> Rows:
    """Return the summary rows of a finished run."""
    network = run.champion.network
    effort = f"{run.generations:,} generations, {run.env_steps:,} steps, {run.seconds:.1f} s"
    if run.total_episodes:
        effort += f", {run.total_episodes:,} episodes in all"
    return [
        ("Score", str(run.score)),
        ("Network", f"{network.inputs} inputs, {network.hidden} hidden, {network.links} links"),
        ("Training", f"{effort}; stopped by: {run.stopped_by}"),
    ]
