"""The command `identify`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from edgeevo.cli.common_options import Repeatable, TaskName, Threads
from edgeevo.cli.output import Json, console, show
from edgeevo.cli.task_options import UNCHANGED, TaskChanges
from edgeevo.core.errors import InputError
from edgeevo.core.files.access import require_replaceable
from edgeevo.core.files.kinds import FIT_PAGE
from edgeevo.report.fit_page import write_fit_page
from edgeevo.sim.fitted_file import require_savable
from edgeevo.sim.identification import api
from edgeevo.sim.identification.result import Fit
from edgeevo.sim.logs import parse_columns, read_logs

Names = Annotated[tuple[str, ...], Parameter(consume_multiple=True)]


def identify(
    task: TaskName,
    /,
    *logs: Path,
    out: Path,
    free: Names = (),
    fixed: Names = (),
    validate: Annotated[tuple[Path, ...], Parameter(consume_multiple=True)] = (),
    column: Repeatable = (),
    validate_column: Repeatable = (),
    horizon: float | None = None,
    no_correction: bool = False,
    changes: TaskChanges = UNCHANGED,
    threads: Threads = None,
    json: Json = False,
) -> None:
    """Fit a task's parameters, delay, lag, dead zone, sensor offsets and noise to logs.

    The result is a task that every command takes, with its uncertainty as domain randomisation.

    Args:
        logs: CSV, .mat or .npz files of the real plant, or folders of rig episodes.
        out: The .toml file to write. A page of the fit goes beside it, as .html.
        free: The parameters to fit. By default, all that affect the observations.
        fixed: Parameters to leave as they are, and any of delay, lag, dead_zone and offset.
        validate: Logs on which to report the error. By default a fifth of the rows is held out.
        column: What the logs call an observation, an actuator or the time, as NAME=COLUMN or
            NAME=COLUMN*FACTOR. Repeat the flag for more.
        validate_column: The same for the logs of --validate, where they differ.
        horizon: The seconds that each simulation lasts. By default an episode, at most 1,024
            steps, and less if the plant is unstable.
        no_correction: Do not learn a network for what the equations lack.
    """
    plant = changes.apply(changes.load(task))
    if validate_column and not validate:
        raise InputError("--validate-column needs a log to read: give --validate too.")
    require_savable(out, plant)
    page = out.with_suffix(".html")
    require_replaceable(FIT_PAGE, page)
    api.require_identifiable(plant)
    columns = parse_columns(column)
    fitted = read_logs(logs, plant, columns)
    held_out = read_logs(validate, plant, columns | parse_columns(validate_column))
    with console(stderr=True).status("Fitting"):
        fit = api.identify(
            plant,
            fitted,
            free=free or None,
            fixed=fixed,
            validate=held_out,
            horizon=horizon,
            correction=not no_correction,
            threads=threads,
        )
    fit.save(out)
    write_fit_page(fit, page)
    names = (
        *("parameters", "intervals", "unidentifiable", "delay", "imperfections"),
        *("imperfection_intervals", "noise", "rmse", "validation_rmse", "initial_rmse", "misfit"),
        *("horizon", "corrected"),
    )
    facts = {"task": out, "page": page} | {name: getattr(fit, name) for name in names}
    show(json, facts, _rows(fit))
    if not json:
        print("", *fit.cautions, f"Wrote {out} and {page}.", sep="\n")


def _rows(fit: Fit) -> Iterator[tuple[str, ...]]:
    yield "Estimate", "Value", "95% interval"
    for values, intervals in (
        (fit.parameters, fit.intervals),
        (fit.imperfections, fit.imperfection_intervals),
    ):
        for name, (low, high) in intervals.items():
            yield name, f"{values[name]:.5g}", f"{low:.5g} to {high:.5g}" if low < high else ""
    yield "Learned correction", "kept" if fit.corrected else "none"
    yield ()
    yield f"RMS error in {fit.horizon:,} steps", "Noise", "Fitted data", "Held out", "Before"
    columns = fit.noise, fit.rmse, fit.validation_rmse, fit.initial_rmse
    for name in fit.rmse:
        yield name, *(f"{each[name]:.3g}" if name in each else "" for each in columns)
