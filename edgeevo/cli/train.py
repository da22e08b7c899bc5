"""`edgeevo train` and `edgeevo resume`."""

import contextlib
import sys
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from edgeevo.cli.options import Limits, Options, Request, Token, parse, stem_of
from edgeevo.cli.output import Json, show, show_table
from edgeevo.cli.progress import watching
from edgeevo.core.errors import InputError
from edgeevo.core.policy_file import POLICY_FILE
from edgeevo.methods.catalogue import METHODS
from edgeevo.sim.crew import dask_cluster
from edgeevo.sim.loading import load_task
from edgeevo.training import loop
from edgeevo.training.budget import Budget
from edgeevo.training.folder import CHECKPOINT, unused_folder
from edgeevo.training.sitting import Run, Watcher, summary_of


def train(*tokens: Token) -> None:
    if not tokens:
        raise InputError(f"Name a method and a task. The methods are: {', '.join(METHODS)}.")
    if tokens[0] in ("-h", "--help"):
        print("Usage: edgeevo train METHOD TASK [OPTIONS]\n")
        show_table(("Method", ""), [(name, each.__doc__ or "") for name, each in METHODS.items()])
        print("\n`edgeevo train METHOD --help` lists a method's options.")
    elif parsed := parse(tokens[1:], f"train {tokens[0]}", tokens[0], Options):
        run = start(*parsed)
        show(parsed[0].json, run_facts(run), [*run_rows(run), ("Files", str(run.folder))])


def start(options: Options, request: Request) -> Run:
    stem = f"{stem_of(request.task)}-{request.method.name}"
    out = options.out or unused_folder(Path("runs"), stem)
    with dask_cluster(options.scheduler) as executor, _interruptible(out) as watch:
        return loop.train(
            request.task,
            request.method,
            seed=options.seed,
            out=out,
            overwrite=options.overwrite,
            threads=options.threads,
            executor=executor,
            watch=watch,
            **asdict(request.budget),
        )


def resume(
    folder: Path,
    /,
    *,
    budget: Limits = Budget(),  # noqa: B008 - it is frozen
    task: str | None = None,
    changed_plant: bool = False,
    threads: int | None = None,
    scheduler: str | None = None,
    json: Json = False,
) -> None:
    """Go on with a run from its checkpoint. A new budget counts from the run's start.

    Parameters
    ----------
    folder
        The run folder.
    task
        The run's plant, if its file has moved.
    changed_plant
        Go on although the plant is not as it was.
    threads
        By default, one for each core. For a Gymnasium task they are processes.
    scheduler
        The address of a Dask scheduler, whose workers then play the episodes.
    """
    with dask_cluster(scheduler) as executor, _interruptible(folder) as watch:
        run = loop.resume(
            folder,
            load_task(task) if task else None,
            changed_plant=changed_plant,
            threads=threads,
            executor=executor,
            watch=watch,
            **asdict(budget),
        )
    show(json, run_facts(run), [*run_rows(run), ("Files", str(folder))])


@contextlib.contextmanager
def _interruptible(folder: Path) -> Iterator[Watcher]:
    try:
        with watching() as watch:
            yield watch
    except KeyboardInterrupt:
        if (folder / CHECKPOINT).exists():
            print(f"Interrupted. To go on: edgeevo resume {folder}", file=sys.stderr)
        raise


def run_facts(run: Run) -> dict[str, object]:
    assert run.folder
    return {"policy": run.folder / POLICY_FILE, **summary_of(run)}


def run_rows(run: Run) -> list[tuple[str, str]]:
    network = run.champion.network
    effort = f"{run.generations:,} generations, {run.env_steps:,} steps, {run.seconds:.1f} s"
    return [
        ("Score", str(run.score)),
        ("Network", f"{network.inputs} inputs, {network.hidden} hidden, {network.links} links"),
        ("Training", f"{effort}; stopped by: {run.stopped_by}"),
    ]
