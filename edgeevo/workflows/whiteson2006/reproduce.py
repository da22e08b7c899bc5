"""Running all of the paper's comparisons, and tabulating our results beside the published ones."""

import re
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from edgeevo.core.errors import InputError, suggest
from edgeevo.core.files.access import FileKind, is_output, require_replaceable, write_atomically
from edgeevo.core.limits import require_within
from edgeevo.core.serialization import decode_versioned
from edgeevo.report.learning_curves import Curve, Panel, save_curves
from edgeevo.sim.evaluation import mean_and_interval
from edgeevo.sim.evaluators.threads import Lanes
from edgeevo.sim.evaluators.worker_pool import WorkerPool
from edgeevo.sim.loading import load_task
from edgeevo.workflows.whiteson2006 import experiments, published
from edgeevo.workflows.whiteson2006.experiments import POPULATION, ExperimentSize, RunResult

FULL = ExperimentSize(runs=25, generations=100, episodes=100, scoring=1000)
QUICK = ExperimentSize(runs=2, generations=10, episodes=10, scoring=100)
VERSION = 1

_Results = dict[str, list[RunResult]]  # of one task, by method

_EXPERIMENT = FileKind.stored("a run of an experiment", "experiment")
# A PNG has no signature of ours, so it is recognised by the folder of runs beside it.
_FIGURE = FileKind(
    "an experiment's figure",
    lambda path: any(is_output(_EXPERIMENT, run) for run in path.with_suffix("").glob("*.json")),
)


class TableRow(NamedTuple):
    """The results of one method on one task."""

    runs: int
    online: tuple[float, ...]  # the mean return of all episodes, at each of the paper's milestones
    published_online: tuple[float, ...]
    score: float  # of the champions, on fresh episodes
    interval: tuple[float, float]
    published_score: float | None
    cpu_seconds: float  # of all its runs


@dataclass(frozen=True)
class Reproduction:
    """The result of `reproduce`.

    Attributes:
        size: The number and the length of the runs.
        tables: The results, by task and then by method.
        figures: A plot of the learning curves for each task.
    """

    size: ExperimentSize
    tables: dict[str, dict[str, TableRow]]
    figures: tuple[Path, ...]


class _Job(NamedTuple):
    task: str
    method: str
    file: Path
    run: Callable[[], RunResult]


class _RunFile(msgspec.Struct):
    format: str
    version: int
    result: RunResult


def reproduce(
    out: str | PathLike[str],
    *,
    quick: bool = False,
    runs: int | None = None,
    task: str | None = None,
    threads: int | None = None,
    executor: Executor | None = None,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> Reproduction:
    """Repeat the experiments of Whiteson and Stone (2006) on mountain car and job scheduling.

    Each run's result is saved as it ends, so the same call continues after an interruption.

    Args:
        out: The folder for the figures and each run's result.
        quick: Whether to make two runs with a hundredth of the episodes, to see that it works.
        runs: How many runs to make of each method. The paper has 25.
        task: "mountain-car-random-start" or "scheduling", to use only that task.
        threads: How many runs to make at once. By default, one per core.
        executor: An executor, such as that of `dask_cluster`, to make the runs on instead.
        on_progress: A callback that is given the number of finished runs and their total.
    """
    usual = QUICK if quick else FULL
    size = usual if runs is None else usual._replace(runs=runs)
    require_within("runs", size.runs, 2, 1000)
    threads = Lanes(threads).threads  # checked, or else one for each core
    if task not in (None, *published.TITLE):
        raise InputError(f"The paper has no task {task!r}. {suggest(str(task), published.TITLE)}")
    folder = Path(out) / ("quick" if quick else "full")
    jobs = [job for job in _jobs(folder, size, usual) if task in (None, job.task)]
    require_replaceable(_EXPERIMENT, *(job.file for job in jobs))
    require_replaceable(_FIGURE, *{folder / f"{job.task}.png" for job in jobs})
    waiting = [job for job in jobs if not is_output(_EXPERIMENT, job.file)]
    finished = len(jobs) - len(waiting)
    on_progress(finished, len(jobs))
    with WorkerPool(threads, executor) as pool:
        for index, result in pool.as_completed([job.run for job in waiting]):
            stored = _RunFile("edgeevo-experiment", VERSION, result)
            write_atomically(waiting[index].file, msgspec.json.encode(stored))
            finished += 1
            on_progress(finished, len(jobs))

    results: dict[str, _Results] = {job.task: {} for job in jobs}
    for job in jobs:
        stored = decode_versioned(job.file.read_bytes(), job.file, _RunFile, "experiment", VERSION)
        results[job.task].setdefault(job.method, []).append(stored.result)
    tables = {
        task: {method: _row(task, method, parts) for method, parts in methods.items()}
        for task, methods in results.items()
    }
    figures = (_draw(task, results[task], tables[task], size, folder) for task in results)
    return Reproduction(size, tables, tuple(figures))


def _jobs(folder: Path, size: ExperimentSize, usual: ExperimentSize) -> Iterator[_Job]:
    """Yield the jobs seed by seed, so that stopping early leaves every method equally far."""

    def job(task: str, method: str, number: int, run: Callable[[], RunResult]) -> _Job:
        stem = re.sub(r"[^a-z+]+", "-", method.lower())
        return _Job(task, method, folder / task / f"{stem}-{number}.json", run)

    # Q-learning's runs share one block of lanes, so fewer would save little.
    together = size._replace(runs=max(size.runs, usual.runs))
    for task in published.TITLE:
        run = partial(experiments.run_q_learning, task, together)
        yield job(task, published.Q_LEARNING, together.runs, run)
    for seed in range(size.runs):
        for task in published.TITLE:
            for variant in published.EVOLVING:
                run = partial(experiments.run_evolving, task, variant, seed, size)
                yield job(task, variant, seed, run)
        run = partial(experiments.run_tiles, published.CAR, seed, size)
        yield job(published.CAR, published.TILES, seed, run)
    for name in load_task(published.SCHEDULING).baselines:
        run = partial(experiments.run_scheduler, published.SCHEDULING, name, size)
        yield job(published.SCHEDULING, name, size.scoring, run)


def _row(task: str, method: str, parts: list[RunResult]) -> TableRow:
    scores = np.concatenate([part.scores for part in parts])
    curves = np.array([curve for part in parts for curve in part.curves])
    online = []
    if len(curves):
        generations = (round(share * curves.shape[1]) - 1 for share in published.MILESTONES)
        online = [float(curves[:, generation].mean()) for generation in generations]
    return TableRow(
        len(scores),
        tuple(online),
        published.PUBLISHED_CURVES[task].get(method, ()),
        *mean_and_interval(scores),
        published.PUBLISHED_SCORES[task].get(method),
        sum(part.cpu_seconds for part in parts),
    )


def _draw(
    task: str, results: _Results, table: dict[str, TableRow], size: ExperimentSize, folder: Path
) -> Path:
    episodes = (np.arange(size.generations) + 1) * POPULATION * size.episodes
    levels: dict[str, float] = {
        name: table[name].score for name in ("generalized c-mu", "linear program") if name in table
    }
    panels = []
    for title, methods in published.COMPARISONS.items():
        runs = ([curve for part in results[name] for curve in part.curves] for name in methods)
        curves = {name: Curve.of(episodes, each) for name, each in zip(methods, runs, strict=True)}
        # The first generations are far below the rest, and would flatten it.
        low = min(curve.middle[size.generations // 20 :].min() for curve in curves.values())
        high = max([*(curve.middle.max() for curve in curves.values()), *levels.values()])
        margin = 0.1 * (high - low)
        view = low - margin, high + margin
        panels.append(Panel(curves, "episodes", "mean return", title, levels, y_range=view))
    return save_curves(panels, folder / f"{task}.png", columns=2)
