"""The result of a fit: its numbers, its errors, and the task that it makes."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from edgeevo.core.arrays import F64Array
from edgeevo.sim.correction import Correction, with_correction
from edgeevo.sim.fitted_file import write_fitted
from edgeevo.sim.identification import learning
from edgeevo.sim.identification.model import (
    DELAY,
    IMPERFECTIONS,
    LAG,
    OFFSET,
    PARAMETER,
    Model,
    Unknown,
    lag_in_seconds,
)
from edgeevo.sim.identification.noise import are_predicted, misfit, sensor_noise
from edgeevo.sim.identification.search import Solution
from edgeevo.sim.identification.segments import Data
from edgeevo.sim.identification.shooting import Shooting
from edgeevo.sim.identification.states import states_for
from edgeevo.sim.identification.uncertainty import (
    NORMAL_95,
    simplest_basis,
    uncertainty,
    weak_directions,
)
from edgeevo.sim.imperfections import ALL, Range
from edgeevo.sim.logs import Log
from edgeevo.sim.plants.randomisation_table import sensor_errors
from edgeevo.sim.spaces import Signal
from edgeevo.sim.task import Task
from edgeevo.sim.tracing.forms import flatten, unflatten

WIDEST_SHARE = 0.5  # by which a parameter is randomised
LARGE_MISFIT = 2.0
DETERMINED = 0.1  # the deviation of a combination's logarithm, below which it is randomised


class Comparison(NamedTuple):
    """A log beside its simulations. Each array is `[row, observation]`."""

    log: Log
    is_validation: bool
    fitted: F64Array
    initial: F64Array  # by the task as it was given


@dataclass(frozen=True)
class Fit:
    """What `identify` found.

    An error is the RMS difference between a log and simulations of `horizon` steps, each of which
    starts from the state that fits it best.

    Attributes:
        task: The fitted task. Its domain randomisation is the uncertainty that remains.
        parameters: The fitted values, by name. An array's numbers are named as in "A[0, 1]".
        intervals: The 95% interval of each.
        unidentifiable: The changes that the logs do not notice. `{"a": 1, "b": -2}` means that `a`
            can be multiplied by some k, if `b` is multiplied by k to the power of -2.
        imperfections: The delay, and any lag, dead zone and offsets that the logs show, by names
            such as "delay" and "offset.angle".
        imperfection_intervals: The 95% interval of each.
        noise: The deviation of each sensor's noise.
        rmse: Each observation's error on the fitted logs.
        validation_rmse: The same on data that were not fitted.
        initial_rmse: The error on those data before the fit.
        misfit: The error over the noise, in the worst observation. At 1, only noise is left.
        horizon: The number of steps in each simulation.
        correction: The learned correction, if one was kept.
        signals: The task's observations.
        comparisons: Each log with its simulations.
    """

    task: Task
    parameters: dict[str, float]
    intervals: dict[str, Range]
    unidentifiable: list[dict[str, float]]
    imperfections: dict[str, float]
    imperfection_intervals: dict[str, Range]
    noise: dict[str, float]
    rmse: dict[str, float]
    validation_rmse: dict[str, float]
    initial_rmse: dict[str, float]
    misfit: float
    horizon: int
    correction: Correction | None = field(repr=False)
    signals: Sequence[Signal] = field(repr=False)
    comparisons: list[Comparison] = field(repr=False)
    _uncorrected: Task = field(repr=False)
    _shooting: Shooting = field(repr=False)

    @property
    def delay(self) -> float:
        """The delay in control periods, or the longest if the actuators have their own."""
        delays = self.imperfections.items()
        return max(value for name, value in delays if name.partition(".")[0] == DELAY)

    @property
    def corrected(self) -> bool:
        """Whether the task has a learned correction."""
        return self.correction is not None

    @property
    def cautions(self) -> list[str]:
        """Sentences on what the logs leave open, and on what the model does not explain."""
        sentences = [*map(_in_words, self.unidentifiable)]
        if self.misfit > LARGE_MISFIT:
            sentences.append(
                f"The error is {self.misfit:,.1f} times the sensors' noise, so the model lacks "
                "something that the plant has. The parameters may be making up for it."
            )
        return sentences

    def save(self, path: str | Path) -> None:
        """Write the task as a TOML file, which `load_task` and every command take."""
        others = self.imperfection_intervals.items()
        intervals = self.intervals | {f"imperfections.{name}": ends for name, ends in others}
        write_fitted(Path(path), self._uncorrected, self.correction, intervals)

    def predict(self, log: Log, *, known: int) -> F64Array:
        """Return the observations of one run through a log, of which it sees the first `known`."""
        data, fitted = Data.of([log]), self._shooting
        opening = Data.of([Log(log.observations[:known], log.actions[:known])])
        with np.errstate(all="ignore"):
            start = states_for(fitted, opening, fitted.point, known)
            return _table(replace(start, data=data, segments=start.segments.of(data, data.longest)))


def summarise(
    solution: Solution,
    uncorrected: Solution,
    layout: Correction | None,
    start: Shooting,
    held_out: F64Array,
    logs: list[Log],
    validate: list[Log],
    horizon: int,
) -> Fit:
    """Return the Fit. `start` has the task as it was given, and `held_out` are errors."""
    (fitted, free), model = solution, solution.shooting.model
    before = states_for(start, fitted.data, start.model.guess, horizon)
    comparisons = _compare(logs, False, fitted, before)
    rows = learning.held_out_rows(fitted.data)[before.segments.rows]
    initial = before.errors()[rows]
    if validate:
        data = Data.of(validate)
        after = states_for(fitted, data, fitted.point, horizon)
        before = states_for(start, data, start.model.guess, horizon)
        comparisons += _compare(validate, True, after, before)
        held_out, initial = after.errors(), before.errors()

    # A correction can stand in for a parameter. That widens its interval, but is no reason to
    # randomise it further, and it hides the combinations that the equations leave open.
    plain = uncorrected if layout else solution
    information, covariance = uncertainty(*plain)
    own = [n for n, index in enumerate(plain.free) if index in model.indices(PARAMETER)]
    own = [n for n in own if information[n, n] > 0]  # the others affect only starts or rewards
    parameters, among = [plain.free[n] for n in own], np.ix_(own, own)
    final = uncertainty(fitted, free).covariance if layout else covariance
    deviations = dict(zip(free, np.sqrt(final.diagonal()), strict=True))
    shown = [
        index
        for index in model.indices(*IMPERFECTIONS)
        if fitted.point[index] or model.unknowns[index].kind == DELAY
    ]

    def values(indices: list[int], deviations: dict[int, float], side: float) -> dict[str, float]:
        ends = {n: fitted.point[n] + side * NORMAL_95 * deviations.get(n, 0.0) for n in indices}
        return {_label(model.unknowns[n]): _value(model, n, end) for n, end in ends.items()}

    def intervals(indices: list[int], deviations: dict[int, float]) -> dict[str, Range]:
        lows, highs = (values(indices, deviations, side) for side in (-1, 1))
        return {name: (min(low, highs[name]), max(low, highs[name])) for name, low in lows.items()}

    names, is_predicted = [signal.name for signal in model.signals], are_predicted(fitted)
    resolution = np.array(sensor_errors(model.task, model.signals)["resolution"])
    white = np.sqrt(np.maximum(sensor_noise(fitted) ** 2 - resolution**2 / 12, 0))
    noise = {names[n]: float(f"{white[n]:.3g}") for n in np.flatnonzero(is_predicted)}
    spreads = dict(zip(parameters, _spreads(np.linalg.inv(covariance)[among]), strict=True))
    estimates = values(parameters, {}, 0)
    task = _with_parameters(model, parameters, estimates, intervals(parameters, spreads))
    task = _with_imperfections(task, model, shown, intervals(shown, deviations), noise)
    correction = layout and learning.with_weights(layout, fitted)
    return Fit(
        task=replace(with_correction(task, correction), source="") if correction else task,
        parameters=estimates,
        intervals=intervals(parameters, deviations),
        unidentifiable=_combinations(plain.shooting, parameters, information[among]),
        imperfections=values(shown, {}, 0),
        imperfection_intervals=intervals(shown, deviations),
        noise=noise,
        rmse=_rmse(names, fitted.errors()),
        validation_rmse=_rmse(names, held_out),
        initial_rmse=_rmse(names, initial),
        misfit=misfit(fitted),
        horizon=horizon,
        correction=correction,
        signals=model.signals,
        comparisons=comparisons,
        _uncorrected=task,
        _shooting=fitted,
    )


def _in_words(combination: dict[str, float]) -> str:
    if len(combination) == 1:
        return f"The logs say little about {next(iter(combination))}."
    factors = [f"{name} by k" + f"^{n:g}" * (n != 1) for name, n in combination.items()]
    return (
        f"The logs cannot tell {', '.join(combination)} apart: multiplying {', '.join(factors)} "
        "fits as well. To know the others, measure one and hold it with --fixed."
    )


def _label(unknown: Unknown) -> str:
    if unknown.kind == PARAMETER:
        return unknown.name
    return f"{unknown.kind}.{unknown.name}" if unknown.name else unknown.kind


def _value(model: Model, index: int, coordinate: float) -> float:
    """Return an unknown's value in the task's units, to six digits."""
    unknown = model.unknowns[index]
    value = unknown.value(np.clip(coordinate, *unknown.bounds))
    if unknown.kind == LAG:
        value = lag_in_seconds(value, model.task.dt or 1.0)
    return float(f"{value:.6g}")


def _combinations(
    fitted: Shooting, indices: list[int], information: F64Array
) -> list[dict[str, float]]:
    """Return the changes that the data hardly notice, as powers of a factor on each parameter."""
    unknowns = [fitted.model.unknowns[index] for index in indices]
    combinations = []
    for row in simplest_basis(weak_directions(information)):
        powers = {
            each.name: change / (1.0 if each.is_logarithmic else coordinate or 1.0)
            for each, change, coordinate in zip(unknowns, row, fitted.point[indices], strict=True)
            if abs(change) >= 0.05 * (1.0 if each.is_logarithmic else min(1.0, abs(coordinate)))
        }
        largest = max(powers.values(), key=abs)
        combinations.append({name: round(float(n / largest), 2) for name, n in powers.items()})
    return combinations


def _spreads(precision: F64Array) -> F64Array:
    """Return the deviations with which to randomise the parameters, each by itself.

    Parameters that can make up for each other have wide intervals, and independent draws from
    those would give plants that the logs rule out. So each gets its share of the well determined
    combinations, or its deviation with all the others known, whichever is larger.
    """
    values, vectors = np.linalg.eigh(precision)
    shared = vectors**2 @ np.where(values > DETERMINED**-2, 1 / values, 0.0)
    alone = 1 / precision.diagonal()
    return np.minimum(np.sqrt(np.maximum(shared, alone)), WIDEST_SHARE / NORMAL_95)  # type: ignore[no-any-return]


def _with_parameters(
    model: Model, indices: list[int], values: dict[str, float], ranges: dict[str, Range]
) -> Task:
    task, numbers = model.task, flatten(model.task.p)
    vary: dict[str, Any] = {}
    for unknown in (model.unknowns[index] for index in indices):
        numbers[unknown.places[0]], (low, high) = values[unknown.name], ranges[unknown.name]
        name, is_part, _ = unknown.name.partition("[")
        # The numbers of an array can have only one share between them.
        share = float(f"{(high - low) / abs(high + low):.3g}") if is_part else None
        vary[name] = max(share, vary.get(name, 0.0)) if share is not None else (low, high)
    p = unflatten(task.p, numbers)
    task = task.with_parameters(**{name: getattr(p, name) for name in vary})
    return task.with_imperfections(vary=task.imperfections.vary | vary)


def _with_imperfections(
    task: Task, model: Model, shown: list[int], ranges: dict[str, Range], noise: dict[str, float]
) -> Task:
    """Replace the task's own imperfections by the fitted ones. Its pushes and the like stay."""
    names = [signal.name for signal in model.signals]
    own = sensor_errors(task.with_imperfections(strength=1), model.signals)
    settings: dict[str, Any] = {kind: {} for kind in IMPERFECTIONS}
    settings |= {kind: dict(zip(names, own[kind], strict=True)) for kind in ("noise", "bias")}
    settings["noise"] |= noise
    for unknown in (model.unknowns[index] for index in shown):
        low, high = ranges[_label(unknown)]
        if unknown.kind == OFFSET:
            settings[OFFSET][unknown.name] = float(f"{(low + high) / 2:.6g}")
            bias = max(settings["bias"][unknown.name], float(f"{(high - low) / 2:.3g}"))
            settings["bias"][unknown.name] = bias
        else:
            settings[unknown.kind][unknown.name or ALL] = (low, high) if low < high else low
    for kind, given in settings.items():
        given = {name: value for name, value in given.items() if value}
        is_bare = list(given) == [ALL] and len(task.actuator_names) != 2
        settings[kind] = given[ALL] if is_bare else given or ({} if kind == OFFSET else 0)
    return task.with_imperfections(strength=1, **settings)


def _rmse(names: list[str], errors: F64Array) -> dict[str, float]:
    columns = (each[~np.isnan(each)] for each in errors.reshape(-1, len(names)).T)
    pairs = zip(names, columns, strict=True)
    return {name: float(np.sqrt(np.mean(each**2))) for name, each in pairs if len(each)}


def _table(shooting: Shooting) -> F64Array:
    """Return the prediction of each row. An angle is given the turn that the log has it in."""
    segments, table = shooting.segments, np.full(shooting.data.observations.shape, np.nan)
    errors = shooting.errors()
    predictions = np.where(np.isfinite(errors), segments.targets + errors, shooting.simulate())
    table[segments.rows[segments.is_inside]] = predictions[segments.is_inside]
    return table


def _compare(logs: list[Log], is_held: bool, after: Shooting, before: Shooting) -> list[Comparison]:
    tables = (np.split(_table(each), each.data.edges[1:-1]) for each in (after, before))
    return [Comparison(log, is_held, *pair) for log, *pair in zip(logs, *tables, strict=True)]
