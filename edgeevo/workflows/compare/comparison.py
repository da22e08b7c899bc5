"""`compare`, and the tables and curves that summarise its trials."""

import statistics
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from edgeevo.core import limits
from edgeevo.core.errors import InputError
from edgeevo.core.files.access import FileKind, is_output, require_replaceable, write_atomically
from edgeevo.core.limits import require_within
from edgeevo.methods.base import Method
from edgeevo.methods.registry import require_suitable
from edgeevo.report.learning_curves import Curve, Panel, hold_last, save_curves
from edgeevo.sim.analysis.baselines import Baselines, baselines
from edgeevo.sim.analysis.trainable import require_trainable
from edgeevo.sim.evaluation import mean_and_interval
from edgeevo.sim.evaluators.threads import Lanes
from edgeevo.sim.evaluators.worker_pool import WorkerPool
from edgeevo.sim.task import Task
from edgeevo.sim.wiring.input_scaling import wiring_for
from edgeevo.training.budget import Budget
from edgeevo.training.checkpoint import plain_settings
from edgeevo.workflows.compare.saved_trials import (
    SAVED_TRIAL,
    TrialSetup,
    load_trial,
    remove_trials,
    save_trial,
)
from edgeevo.workflows.compare.trial import Trial, run_trial

RESULTS, FIGURE = "comparison.json", "curves.png"
UNFINISHED = "unfinished"
MAX_SEEDS = 10_000
COMPILED_STEPS, ENVIRONMENT_STEPS = 1_000_000, 100_000  # the default budgets

_RESULTS = FileKind.starting_with("a comparison", rb'{\s*"task": [^\n]*\s*"budget":')
# A PNG has no signature of ours, so it is recognised by the results beside it.
_FIGURE = FileKind(
    "a comparison's curves", lambda path: is_output(_RESULTS, path.with_name(RESULTS))
)


@dataclass(frozen=True)
class Entrant:
    """A method in a comparison, with its own changes to the task.

    Attributes:
        method: The method's settings.
        parameters: Parameters of the task, such as the weights of reward terms, that apply in
            training only. Every entrant is scored with the task's own, so a shaped reward is
            measured by its effect on the real one.
        frame_skip: How many plant steps each action is held for, in training and in scoring.
    """

    method: Method
    parameters: Mapping[str, Any] = field(default_factory=dict)
    frame_skip: int | None = None


Methods = Sequence[Method] | Mapping[str, Method | Entrant]


@dataclass(frozen=True)
class EntrantResult:
    """One entrant's results over all seeds.

    Attributes:
        score: The mean of the champions' scores.
        interval: The 95% confidence interval of that mean.
        median: The median score.
        worst: The lowest score.
        success: The mean share of episodes that succeed, if the task defines success.
        hidden_nodes: The median number of a champion's hidden nodes.
        links: The median number of a champion's links.
        steps: The median number of plant steps in training.
        seconds: The median CPU time of training.
        longest_wait: The longest that a job waits under any champion, if the task is a job trace.
    """

    score: float
    interval: tuple[float, float]
    median: float
    worst: float
    success: float | None
    hidden_nodes: float
    links: float
    steps: float
    seconds: float
    longest_wait: float | None

    @classmethod
    def of(cls, trials: Sequence[Trial]) -> "EntrantResult":
        """Summarise one entrant's trials."""
        scores = [trial.score.mean for trial in trials]
        shares = [trial.score.success for trial in trials if trial.score.success is not None]
        waits = [trial.score.waits.longest_wait for trial in trials if trial.score.waits]
        return cls(
            *mean_and_interval(np.array(scores)),
            statistics.median(scores),
            min(scores),
            statistics.fmean(shares) if shares else None,
            statistics.median(trial.champion.network.hidden for trial in trials),
            statistics.median(trial.champion.network.links for trial in trials),
            statistics.median(trial.curve[-1].steps for trial in trials),
            statistics.median(trial.curve[-1].seconds for trial in trials),
            max(waits, default=None),
        )


@dataclass(frozen=True)
class Comparison:
    """The result of `compare`.

    Attributes:
        task: The task that every entrant was scored on.
        budget: The budget of each trial.
        trials: Each entrant's trials, one for each seed.
        baselines: The scores of the task's baselines.
    """

    task: Task
    budget: Budget
    trials: Mapping[str, Sequence[Trial]]
    baselines: Baselines

    @property
    def results(self) -> dict[str, EntrantResult]:
        """Each entrant's results over all seeds."""
        return {name: EntrantResult.of(trials) for name, trials in self.trials.items()}

    def summary(self) -> dict[str, object]:
        """Return the results as the keys of `edgeevo compare --json`."""
        budget = plain_settings(self.budget)
        return {
            "task": self.task.source,
            "budget": {name: budget[name] for name in ("steps", "seconds")},
            "methods": self.results,
            "baselines": {name: score.mean for name, score in self.baselines.items()},
            "left_out": self.baselines.left_out,
        }

    def panels(self) -> list[Panel]:
        """Return the learning curves against steps and against CPU time."""
        levels = {name: score.mean for name, score in self.baselines.items()}
        if self.task.target is not None:
            levels["target"] = self.task.target
        return [
            Panel(
                {name: _curve(trials, axis) for name, trials in self.trials.items()},
                label,
                "score: mean over seeds, 95% band",
                levels=levels,
                log_x=True,
            )
            for axis, label in enumerate(("training steps of the plant", "seconds of one core"))
        ]

    def save(self, folder: Path) -> None:
        """Write `comparison.json` and `curves.png` into a folder."""
        runs = {
            name: [
                {
                    "seed": trial.champion.origin.seed,
                    "score": trial.score.mean,
                    "curve": [point._asdict() for point in trial.curve],
                }
                for trial in trials
            ]
            for name, trials in self.trials.items()
        }
        text = msgspec.json.encode({**self.summary(), "runs": runs})
        write_atomically(folder / RESULTS, msgspec.json.format(text) + b"\n")
        save_curves(self.panels(), folder / FIGURE)


def _curve(trials: Sequence[Trial], axis: int) -> Curve:
    """Return the mean curve, from where every seed has a score to where the last one ends."""
    runs = [np.array(trial.curve).T for trial in trials]
    first, last = (max(run[axis, end] for run in runs) for end in (0, -1))
    grid = np.geomspace(max(first, 1e-6), max(last, 1e-6), 60)
    return Curve.of(grid, [hold_last(run[axis], run[2], grid) for run in runs])


def compare(
    task: Task,
    methods: Methods,
    *,
    seeds: int = 10,
    first_seed: int = 0,
    steps: int | None = None,
    seconds: float | None = None,
    out: str | PathLike[str] | None = None,
    overwrite: bool = False,
    unfinished: str | PathLike[str] | None = None,
    threads: int | None = None,
    executor: Executor | None = None,
    on_trial: Callable[[], None] = lambda: None,
) -> Comparison:
    """Train several methods from many seeds at an equal budget, and score their champions.

    ```python
    comparison = ee.compare(task, [ee.Neat(), ee.Es()], seeds=10, out="comparison")
    print(comparison.results["neat"].score)
    ```

    Args:
        task: The task to train and score on.
        methods: A list of methods, or a mapping from names to methods or `Entrant`s.
        seeds: How many trials to run of each method.
        first_seed: The seed of the first trial. The others count up from it.
        steps: The plant steps that each trial may use. With no budget, it is 1,000,000, or 100,000
            for a Gymnasium task.
        seconds: The CPU seconds that each trial may use.
        out: A folder to write `comparison.json` and `curves.png` into.
        overwrite: Whether to replace a comparison that is already in `out`.
        unfinished: The folder that holds finished trials until all are done, so that the same call
            continues after an interruption. By default, one within `out`.
        threads: How many trials to run at once, each in its own process. By default, one per core.
        executor: An executor, such as that of `dask_cluster`, to run the trials on instead.
        on_trial: A callback that is called as each trial ends.
    """
    threads = Lanes(threads).threads  # checked, or else one for each core
    require_within("seeds", seeds, 1, MAX_SEEDS)
    require_within("The first seed", first_seed, 0, limits.SEED - seeds)
    if steps is None and seconds is None:
        steps = ENVIRONMENT_STEPS if task.backend.calls_python else COMPILED_STEPS
    budget, entrants = Budget(steps=steps, seconds=seconds), _named_entrants(methods)
    require_trainable(task)
    setups = []
    for entrant in entrants.values():
        test = task if entrant.frame_skip is None else task.with_frame_skip(entrant.frame_skip)
        training = test.with_parameters(**entrant.parameters)
        require_suitable(entrant.method, training)
        setups.append(TrialSetup(training, entrant.method, budget, test))
    wiring_for(task)  # reports a broken plant here, and compiles it once for all the workers
    levels = baselines(task, seed=first_seed)  # first, so that a refusal costs no training
    if out is not None:
        _require_free(Path(out), overwrite)
        unfinished = unfinished or Path(out, UNFINISHED)
    each_seed = range(first_seed, first_seed + seeds)
    calls = [
        partial(run_trial, setup.training, setup.method, seed, budget, setup.test)
        for setup in setups
        for seed in each_seed
    ]
    files = []
    if unfinished:
        digests = [setup.digest() for setup in setups]
        files = [Path(unfinished, f"{each}-{seed}.json") for each in digests for seed in each_seed]
    done = _load_or_run(calls, files, threads, executor, on_trial)
    trials = {name: done[n * seeds : (n + 1) * seeds] for n, name in enumerate(entrants)}
    comparison = Comparison(task, budget, trials, levels)
    for name, result in comparison.results.items():
        if result.steps > (steps or result.steps) or result.seconds > (seconds or result.seconds):
            warnings.warn(
                f"One generation of {name} is more than the budget, so it had an advantage. "
                "Raise the budget, or shrink its population.",
                stacklevel=2,
            )
    if out is not None:
        comparison.save(Path(out))
    if unfinished:
        remove_trials(files, Path(unfinished))
    return comparison


def _named_entrants(methods: Methods) -> dict[str, Entrant]:
    named = methods if isinstance(methods, Mapping) else {each.name: each for each in methods}
    if not named:
        raise InputError("Name at least one method to compare.")
    if len(named) < len(methods):
        raise InputError("A method appears twice. Name each variant: {'small': ..., 'large': ...}.")
    return {name: one if isinstance(one, Entrant) else Entrant(one) for name, one in named.items()}


def _require_free(folder: Path, overwrite: bool) -> None:
    """Refuse a folder that cannot take the results, before any time is spent on training."""
    require_replaceable(_RESULTS, folder / RESULTS)
    require_replaceable(_FIGURE, folder / FIGURE)
    taken = [name for name in (RESULTS, FIGURE) if (folder / name).exists()]
    if taken and not overwrite:
        raise InputError(
            f"{folder} already holds {taken[0]}. Choose another --out, or give --overwrite."
        )


def _load_or_run(
    calls: Sequence[Callable[[], Trial]],
    files: Sequence[Path],
    threads: int,
    executor: Executor | None,
    on_trial: Callable[[], None],
) -> list[Trial]:
    """Return each call's trial. With `files`, saved trials are loaded and new ones are saved."""
    require_replaceable(SAVED_TRIAL, *files)
    trials = {index: trial for index, file in enumerate(files) if (trial := load_trial(file))}
    for _ in trials:
        on_trial()
    waiting = [index for index in range(len(calls)) if index not in trials]
    for number, trial in _run([calls[index] for index in waiting], threads, executor):
        trials[waiting[number]] = trial
        if files:
            save_trial(trial, files[waiting[number]])
        on_trial()
    return [trials[index] for index in range(len(calls))]


def _run(
    calls: Sequence[Callable[[], Trial]], threads: int, executor: Executor | None
) -> Iterator[tuple[int, Trial]]:
    """Yield each call's index and trial as it ends."""
    if executor or threads > 1:
        with WorkerPool(min(threads, len(calls)), executor) as pool:
            yield from pool.as_completed(calls)
    else:
        yield from enumerate(call() for call in calls)
