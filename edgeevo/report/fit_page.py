"""The page of a fit: its numbers, and each logged signal against its simulations."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from edgeevo.core.files.access import require_replaceable, write_atomically
from edgeevo.core.files.kinds import FIT_PAGE, FIT_PAGE_SIGNATURE
from edgeevo.core.serialization import Label
from edgeevo.report.page import render
from edgeevo.report.svg_charts import Chart, Scale, evenly_spaced
from edgeevo.sim.identification.result import Comparison, Fit
from edgeevo.sim.spaces import Signal

MOST_LOGS = 6  # of the fitted ones, and as many of those for validation


def write_fit_page(fit: Fit, path: str | Path) -> None:
    """Write an HTML page that shows a fit, with the measured against the simulated signals."""
    path, shown = Path(path), []
    require_replaceable(FIT_PAGE, path)
    for is_validation in True, False:
        group = [each for each in fit.comparisons if each.is_validation == is_validation]
        shown += [group[index] for index in evenly_spaced(len(group), MOST_LOGS)]
    logs = [(each, [*_charts(fit, each)]) for each in shown]
    content = {"fit": fit, "name": path.stem, "logs": logs}
    write_atomically(path, render("fit.html.jinja", content, FIT_PAGE_SIGNATURE))


def _charts(fit: Fit, comparison: Comparison) -> Iterator[Chart]:
    log, _, fitted, initial = comparison
    times = np.arange(len(log.actions)) * (fit.task.dt or 1)

    def chart(label: Signal | Label, *values: np.ndarray) -> Chart:
        title = f"{label.name} ({label.unit})" if label.unit else label.name
        unit = "seconds" if fit.task.dt else "steps"
        return Chart(title, Scale.across(times), Scale.up(*values), unit)

    for index, signal in enumerate(fit.signals):
        if np.isfinite(measured := log.observations[:, index]).any():
            signals = chart(signal, measured)
            signals.line(times, initial[:, index], "muted", "before")
            signals.line(times, measured, "c0", "measured")
            signals.line(times, fitted[:, index], "c1", "fitted")
            errors = chart(
                Label(f"error of {signal.name}", signal.unit), fitted[:, index] - measured
            )
            errors.line(times, fitted[:, index] - measured, "c1")
            errors.level(0)
            yield from (signals, errors)
    for label, commands in zip(fit.task.action.stage().labels, log.actions.T, strict=True):
        actuator = chart(label, commands)
        actuator.line(times, commands, "c2", "command", held=True)
        yield actuator
