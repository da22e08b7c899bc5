"""The command `compare`."""

import itertools
import tomllib
from pathlib import Path

from edgeevo.cli.common_options import Scheduler, TaskName
from edgeevo.cli.output import Json, show, show_table
from edgeevo.cli.progress import counting_runs
from edgeevo.cli.task_options import UNCHANGED, TaskChanges
from edgeevo.cli.train_options import folder_for
from edgeevo.core.errors import InputError
from edgeevo.methods.presets import preset
from edgeevo.methods.registry import method_named
from edgeevo.sim.evaluators.worker_pool import dask_cluster
from edgeevo.sim.task import Task
from edgeevo.sim.waits import wait_text
from edgeevo.training.config_file import check_settings, method_settings
from edgeevo.workflows.compare import comparison as workflow
from edgeevo.workflows.compare.comparison import FIGURE, RESULTS, UNFINISHED, Comparison, Entrant

HEADINGS = "Method", "Score", "95% interval", "Worst", "Success", "Links", "Steps", "Seconds"
TRACE_HEADINGS = tuple(each.replace("Success", "Longest wait") for each in HEADINGS)


def compare(
    task: TaskName,
    /,
    *methods: str,
    seeds: int = 10,
    first_seed: int = 0,
    steps: int | None = None,
    seconds: float | None = None,
    changes: TaskChanges = UNCHANGED,
    out: Path | None = None,
    overwrite: bool = False,
    threads: int | None = None,
    scheduler: Scheduler = None,
    json: Json = False,
) -> None:
    """Train several methods from many seeds at an equal budget, and plot their learning curves.

    After an interruption, the same command continues with the runs that had not finished.

    Args:
        methods: Each is a built-in method, your own as file.py:Class, or a variant of either, such
            as neat:population=50,frame_skip=4. A variant may also name a preset, or set parameters
            of the task for its training only.
        seeds: How many runs to make of each method.
        first_seed: The seed of the first run. The others count up from it.
        steps: The plant steps that each run may use. By default 1,000,000, or 100,000 for a
            Gymnasium task.
        seconds: The CPU seconds that each run may use.
        out: The folder for the results and the plot. By default, a new one under runs/.
        overwrite: Replace a comparison that is already in that folder.
        threads: How many runs to make at once. By default, one per core.
    """
    plant = changes.apply(changes.load(task))
    entrants = {text: entrant_from(text, plant) for text in methods}
    done = itertools.count(1)
    # Without --out, the repeated command may get another folder, so finished runs wait elsewhere.
    unfinished = None if out else Path("runs", f"compare-{UNFINISHED}")
    with (
        folder_for(out, plant, "compare") as out,
        dask_cluster(scheduler) as executor,
        counting_runs() as count,
    ):
        comparison = workflow.compare(
            plant,
            entrants,
            seeds=seeds,
            first_seed=first_seed,
            steps=steps,
            seconds=seconds,
            out=out,
            overwrite=overwrite,
            unfinished=unfinished,
            threads=threads,
            executor=executor,
            on_trial=lambda: count(next(done), seeds * len(entrants)),
        )
    if not json:
        show_table(_table(comparison))
        print()
    facts = {**comparison.summary(), "files": [out / RESULTS, out / FIGURE]}
    left_out = [(name, f"Left out. {why}") for name, why in comparison.baselines.left_out.items()]
    show(json, facts, [*left_out, ("Files", f"{out}: {RESULTS}, {FIGURE}")])


def entrant_from(text: str, task: Task) -> Entrant:
    """Parse `METHOD[:setting=value,...]`, whose values are written as in TOML."""
    file, separator, rest = text.rpartition(".py:")  # that colon belongs to file.py:Class
    name, _, changes = rest.partition(":")
    name = file + separator + name
    method = method_named(name)
    try:
        typed = tomllib.loads(f"changes = {{{changes}}}")["changes"]
    except tomllib.TOMLDecodeError:
        raise InputError(
            f"{text} needs the form {name}:setting=1,other=[2,3], with any text in quotes."
        ) from None
    values = {key.replace("-", "_"): value for key, value in typed.items()}
    method_keys = {*method_settings(method), "frame_skip", "preset"}
    task_keys = (values.keys() & task.parameters.keys()) - method_keys
    parameters = {key: values.pop(key) for key in task_keys}
    values = check_settings(values, method, text)
    if others := values.keys() - method_keys:
        raise InputError(
            f"{text}: {min(others)} is not a setting of a method. If compare has it, use its flag."
        )
    if "preset" in values:
        values = preset(values.pop("preset"), method) | values
    frame_skip = values.pop("frame_skip", None)
    return Entrant(method(**values), parameters, frame_skip)


def _table(comparison: Comparison) -> list[tuple[str, ...]]:
    """Return the headings, and a row for each method and each baseline."""
    rows: list[tuple[str, ...]] = [HEADINGS]
    for name, each in comparison.results.items():
        outcome = "" if each.success is None else f"{each.success:.0%}"
        if each.longest_wait is not None:  # a job trace, which defines no success
            rows[0], outcome = TRACE_HEADINGS, wait_text(each.longest_wait)
        costs = f"{each.links:,.0f}", f"{each.steps:,.0f}", f"{each.seconds:.3g}"
        scores = *_score_cells(each.score, each.interval), f"{each.worst:.5g}"
        rows.append((name, *scores, outcome, *costs))
    for name, score in comparison.baselines.items():
        wait = ("", wait_text(score.waits.longest_wait)) if score.waits else ()
        rows.append((f"{name} (baseline)", *_score_cells(score.mean, score.interval), *wait))
    return rows


def _score_cells(mean: float, interval: tuple[float, float]) -> tuple[str, str]:
    return f"{mean:.5g}", f"{interval[0]:.4g} to {interval[1]:.4g}"
