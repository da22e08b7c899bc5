"""`identify`, which fits a task to logs."""

import itertools
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from edgeevo.core.errors import InputError, PlantError, suggest
from edgeevo.core.limits import require_within
from edgeevo.sim.backends.functions import random_action
from edgeevo.sim.backends.interpreter import first_state, one_step
from edgeevo.sim.correction import without_correction
from edgeevo.sim.evaluators.threads import usable_cores
from edgeevo.sim.identification.held_out import HeldOut
from edgeevo.sim.identification.learning import learn_correction
from edgeevo.sim.identification.model import (
    IMPERFECTIONS,
    PARAMETER,
    WEIGHT,
    Model,
    imperfection_unknowns,
    parameter_unknowns,
)
from edgeevo.sim.identification.noise import VISIBLE_MISFIT, are_predicted, misfit, overall_error
from edgeevo.sim.identification.result import Fit
from edgeevo.sim.identification.search import (
    Solution,
    converged,
    lengthen,
    second_attempt,
    select_imperfections,
)
from edgeevo.sim.identification.segments import Data
from edgeevo.sim.identification.shooting import Shooting
from edgeevo.sim.identification.simulator import Simulator
from edgeevo.sim.identification.states import first_estimate, states_for
from edgeevo.sim.identification.summary import Outcome, summarise
from edgeevo.sim.logs import Log
from edgeevo.sim.plants.inspection import checked_signals
from edgeevo.sim.task import Task
from edgeevo.sim.tracing.draws import ArrayStream
from edgeevo.sim.tracing.forms import flatten

FEWEST_ROWS, MOST_UNKNOWNS = 20, 128
LONGEST_DEFAULT_HORIZON = 1024  # steps
SEARCH_ROWS, SEARCH_PIECES = 60_000, 12  # of longer logs, only the last steps of a fit use all


def identify(
    task: Task,
    logs: Log | Sequence[Log],
    *,
    free: Collection[str] | None = None,
    fixed: Collection[str] = (),
    validate: Log | Sequence[Log] = (),
    horizon: float | None = None,
    correction: bool = True,
    threads: int | None = None,
) -> Fit:
    """Fit a task's parameters and imperfections to logs of the real plant.

    ```python
    fit = ee.identify(task, ee.read_log("run.csv", task), free=["mass", "friction"])
    print(fit.parameters, fit.intervals)
    fit.save("fitted.toml")
    ```

    Args:
        task: The plant, whose parameters are the first guesses. A parameter keeps the sign of its
            guess, so guess 0 for one whose sign is not known.
        logs: The commands and observations to fit.
        free: The parameters to fit. By default, all that affect the observations.
        fixed: Parameters to leave as they are, and any of "delay", "lag", "dead_zone", "offset".
        validate: Logs on which to report the error. They are not fitted, but a correction that
            does not help on them is dropped. Without them, the error is reported on a fifth of the
            rows, for a fit to the other rows.
        horizon: The length of each simulation, in seconds, or in steps if the task has no `dt`. By
            default it is an episode, at most 1,024 steps, and less if the plant is unstable.
        correction: Whether to try a learned correction, if the equations leave more than noise.
        threads: The number of threads, by default one for each core. It does not change the result.
    """
    logs, validate = ([each] if isinstance(each, Log) else [*each] for each in (logs, validate))
    threads = usable_cores() if threads is None else threads
    require_within("threads", threads, 1, 1024)
    task = without_correction(task)
    model, allowed = _model(task, logs, validate, free, fixed)
    steps = min(task.max_steps, LONGEST_DEFAULT_HORIZON)
    if horizon is not None:
        require_within("horizon", horizon, 2 * (task.dt or 1), 1e9 * (task.dt or 1))
        steps = round(horizon / (task.dt or 1))
    data = Data.of(logs)
    pool = ThreadPoolExecutor(threads, initializer=lambda: np.seterr(all="ignore"))
    with pool, threadpool_limits(1), np.errstate(all="ignore"):
        mapper = pool.map if threads > 1 else map
        start = _scaled(first_estimate(model, _sample(data, steps), model.guess, steps, mapper))
        found = lengthen(start, allowed, steps, is_stated=horizon is not None)
        solution = second_attempt(select_imperfections(found, allowed), allowed)
        outcome = _with_held_out(start, solution, allowed, correction)
        if validate and outcome.layout and not _correction_helps(outcome, Data.of(validate)):
            outcome = outcome._replace(final=solution, layout=None)
        if len(start.data.actions) < len(data.actions):
            outcome = _refitted(outcome, data)
        fit = summarise(outcome, logs, validate, fixed)
    affecting = {name.partition("[")[0] for name in fit.parameters}
    idle = [n for n in free or () if n in task.parameters and n not in {*affecting, *fixed}]
    return replace(fit, unidentifiable=[*fit.unidentifiable, *({name: 1.0} for name in idle)])


def _with_held_out(
    start: Shooting, solution: Solution, allowed: list[int], may_correct: bool
) -> Outcome:
    """Measure the error on held-out rows, and add a correction if that lowers it."""
    whole, held_out = solution.shooting, HeldOut.of(solution.shooting.data)
    trained = converged(held_out.hidden_from(whole), solution.free)
    errors, horizon = held_out.errors(trained, whole), whole.segments.steps
    is_worth_trying = may_correct and misfit(whole) > VISIBLE_MISFIT
    if is_worth_trying and (learned := learn_correction(solution, allowed, held_out, errors)):
        return Outcome(start, solution, *learned, horizon)
    return Outcome(start, solution, solution, None, errors, horizon)


def _correction_helps(outcome: Outcome, data: Data) -> bool:
    fits = outcome.final.shooting, outcome.uncorrected.shooting
    with_it, without = (states_for(each, data, outcome.horizon) for each in fits)
    counted = are_predicted(without)
    return overall_error(with_it.errors(), counted) < overall_error(without.errors(), counted)


def _refitted(outcome: Outcome, data: Data) -> Outcome:
    """Return the fit of all the data, from that of a sample. A correction keeps its weights."""
    found, free = outcome.final
    free = [index for index in free if index not in found.model.indices(WEIGHT)]
    final = Solution(converged(states_for(found, data, outcome.horizon), free), free)
    return outcome._replace(
        final=final, uncorrected=outcome.uncorrected if outcome.layout else final
    )


def require_identifiable(task: Task) -> None:
    """Refuse a task whose plant cannot be started from a chosen state."""
    if not task.backend.exposes_state:
        raise InputError(task.backend.unfittable_advice)


def _model(
    task: Task,
    logs: list[Log],
    validate: list[Log],
    free: Collection[str] | None,
    fixed: Collection[str],
) -> tuple[Model, list[int]]:
    """Check the arguments. Return the model, and which of its unknowns may be fitted."""
    require_identifiable(task)
    task.backend.refresh_if_edited()
    signals = checked_signals(task)
    if not logs:
        raise InputError("Give at least one log to fit.")
    for log in (*logs, *validate):
        _require_usable(log, len(signals), len(task.actuator_names))
    if sum(np.isfinite(log.observations).any(axis=1).sum() for log in logs) < FEWEST_ROWS:
        raise InputError(f"A fit needs at least {FEWEST_ROWS} rows with readings. Log for longer.")
    if not any(
        np.ptp(each[~np.isnan(each)])
        for log in logs
        for each in log.observations.T
        if np.isfinite(each).any()
    ):
        raise InputError(
            "No reading changes in the logs. Log the plant while its command moves it."
        )
    for name in (*(free or ()), *fixed):
        if name not in (known := [*task.parameters, *IMPERFECTIONS]):
            raise InputError(f"The task has no parameter {name!r}. {suggest(name, known)}")
    names = [name for name in (task.parameters if free is None else free) if name not in fixed]
    task = _with_floats(task, [name for name in names if name in task.parameters], free is not None)
    names = [name for name in names if name != "dt" and _is_float(task.parameters.get(name))]
    parameters = [*parameter_unknowns(task, names)]
    if len(parameters) > MOST_UNKNOWNS:
        raise InputError(
            f"The task has {len(parameters)} numbers to fit, and the most is {MOST_UNKNOWNS}. Name "
            "the unknown ones with --free."
        )
    unknowns = [*parameters, *imperfection_unknowns(task, signals, Data.of(logs))]
    allowed = [index for index, each in enumerate(unknowns) if each.kind not in fixed]
    return Model(task, signals, Simulator(task), unknowns), allowed


def _require_usable(log: Log, sensors: int, actuators: int) -> None:
    name, rows = log.name or "A log", len(log.actions)
    if np.shape(log.observations) != (rows, sensors) or np.shape(log.actions) != (rows, actuators):
        raise InputError(
            f"{name} needs {sensors} observations and {actuators} actions in each row, but has "
            f"the shapes {np.shape(log.observations)} and {np.shape(log.actions)}."
        )
    if not np.isfinite(log.actions).all() or np.isinf(log.observations).any():
        raise InputError(f"{name} needs finite actions, and observations that are finite or NaN.")
    if not np.isfinite(log.observations[1:]).any():
        raise InputError(f"{name} has no readings after its first row.")


def _is_float(value: Any) -> bool:
    return all(isinstance(number, float) for number in flatten(value))


def _with_floats(task: Task, names: Sequence[str], are_stated: bool) -> Task:
    """Turn these parameters into floats, but for flags and those that the plant counts with."""
    action = task.as_action(random_action(task.functions, ArrayStream(0)))
    for name in names:
        value = task.parameters[name]
        if _is_float(value):
            continue
        trial = replace(task, parameters={**task.parameters, name: np.add(value, 0.0).tolist()})
        try:
            one_step(trial.functions, first_state(trial.functions), action, 0)
            is_number = np.array(value).dtype != bool
        except PlantError:
            is_number = False
        if are_stated and not is_number:
            raise InputError(f"{name} is a flag or a count, so it cannot be fitted.")
        task = trial if is_number else task
    return task


def _sample(data: Data, horizon: int) -> Data:
    """Return the data, or if they are very long, pieces from all over them."""
    rows, length = len(data.actions), max(SEARCH_ROWS // SEARCH_PIECES, horizon + 1)
    if rows <= max(SEARCH_ROWS, 2 * length):
        return data
    logs = []
    for first in np.linspace(0, rows - length, max(1, SEARCH_ROWS // length)).astype(int):
        cuts = np.unique(np.clip(data.edges, first, first + length))
        pieces = [slice(*ends) for ends in itertools.pairwise(cuts)]
        logs += [
            Log(data.observations[each], data.actions[each])
            for each in pieces
            if each.stop > each.start + 1
        ]
    sample = Data.of(logs)
    lengths = np.diff(sample.edges)
    # A piece's first rows answer commands from before it.
    ages = np.arange(len(sample.actions)) - sample.edges[:-1].repeat(lengths)
    return sample.without(ages < lengths.repeat(lengths) // 50)


def _scaled(shooting: Shooting) -> Shooting:
    """Give each parameter that was guessed as 0 a scale, at which it changes the motion much."""
    unknowns = list(shooting.model.unknowns)
    zeros = [n for n in shooting.model.indices(PARAMETER) if not unknowns[n].is_logarithmic]
    effects = shooting.normal_equations(zeros)[0].diagonal()[1:]
    count = np.isfinite(shooting.segments.targets).sum()
    for index, effect in zip(zeros, effects, strict=True):
        unknowns[index] = replace(unknowns[index], scale=np.sqrt(count / effect) if effect else 1.0)
    return replace(shooting, model=replace(shooting.model, unknowns=unknowns))
