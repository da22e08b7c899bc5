"""Makes the Fit: the fitted task, and the errors before and after."""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from edgeevo.core.arrays import F64Array
from edgeevo.sim.correction import Correction, with_correction
from edgeevo.sim.identification import fitted_task, learning
from edgeevo.sim.identification.estimates import estimates
from edgeevo.sim.identification.held_out import HeldOut
from edgeevo.sim.identification.noise import are_predicted, misfit, sensor_noise
from edgeevo.sim.identification.result import Comparison, Fit
from edgeevo.sim.identification.search import Solution
from edgeevo.sim.identification.segments import Data
from edgeevo.sim.identification.shooting import Shooting
from edgeevo.sim.identification.states import states_for
from edgeevo.sim.logs import Log
from edgeevo.sim.plants.randomisation_table import sensor_errors


class Outcome(NamedTuple):
    """What the search found."""

    start: Shooting  # with the task as it was given
    uncorrected: Solution
    final: Solution  # which is the same, unless there is a correction
    layout: Correction | None  # whose weights are those of `final`
    held_out: F64Array  # errors, `[row, observation]`
    horizon: int


def summarise(
    outcome: Outcome, logs: list[Log], validate: list[Log], fixed: Collection[str]
) -> Fit:
    """Return the Fit of these logs."""
    start, uncorrected, final, layout, held_out, horizon = outcome
    fitted, model = final.shooting, final.shooting.model
    before = states_for(start, fitted.data, horizon, is_fitted=False)
    comparisons = _compare(logs, False, fitted, before)
    initial = before.errors()[HeldOut.of(fitted.data).rows[before.segments.rows]]
    if validate:
        data = Data.of(validate)
        after = states_for(fitted, data, horizon)
        before = states_for(start, data, horizon, is_fitted=False)
        comparisons += _compare(validate, True, after, before)
        held_out, initial = after.errors(), before.errors()

    names, noise = [signal.name for signal in model.signals], _noise(fitted)
    parameters, imperfections, unidentifiable = estimates(final, uncorrected)
    task = fitted_task.with_parameters(model.task.with_imperfections(strength=1), parameters)
    task = fitted_task.with_actuators(task, imperfections, fixed)
    task = fitted_task.with_sensors(task, model.signals, imperfections, noise)
    correction = learning.with_weights(layout, fitted) if layout else None
    return Fit(
        task=replace(with_correction(task, correction), source="") if correction else task,
        parameters={each.name: each.value for each in parameters},
        intervals={each.name: each.interval for each in parameters},
        unidentifiable=unidentifiable,
        imperfections={each.name: each.value for each in imperfections},
        imperfection_intervals={each.name: each.interval for each in imperfections},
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
        _shooting=replace(fitted, map=map),  # it outlives the search's threads
    )


def _noise(fitted: Shooting) -> dict[str, float]:
    """Return each sensor's noise, without that of the resolution which the task declares."""
    signals = fitted.model.signals
    resolution = np.array(sensor_errors(fitted.model.task, signals)["resolution"])
    noise = np.sqrt(np.maximum(sensor_noise(fitted) ** 2 - resolution**2 / 12, 0))
    return {
        signals[n].name: float(f"{noise[n]:.3g}")
        for n in np.flatnonzero(are_predicted(fitted)).tolist()
    }


def _rmse(names: list[str], errors: F64Array) -> dict[str, float]:
    columns = (each[~np.isnan(each)] for each in errors.reshape(-1, len(names)).T)
    pairs = zip(names, columns, strict=True)
    return {name: float(np.sqrt(np.mean(each**2))) for name, each in pairs if len(each)}


def _compare(logs: list[Log], is_held: bool, after: Shooting, before: Shooting) -> list[Comparison]:
    tables = (np.split(each.by_row(), each.data.edges[1:-1]) for each in (after, before))
    return [Comparison(log, is_held, *pair) for log, *pair in zip(logs, *tables, strict=True)]
