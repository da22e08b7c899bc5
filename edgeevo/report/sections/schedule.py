"""The schedule section: how a job trace fares under the policy and under each rule."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from edgeevo.core.arrays import F64Array, Seeds
from edgeevo.core.policy import Policy
from edgeevo.report.svg_charts import Chart, Scale
from edgeevo.sim.job_traces.schedule import Schedule
from edgeevo.sim.job_traces.task import TraceTask
from edgeevo.sim.waits import Waits

POINTS = 200  # along the time axis
COLOURS = "c0", "c1", "c2", "c3", "c4", "c5", "c6"
TIME_UNITS = (3600.0, "hours"), (60.0, "minutes"), (1.0, "seconds"), (1e-3, "milliseconds")


class ScheduleSection(NamedTuple):
    """The figures of all episodes, and the charts of one."""

    task: TraceTask
    episodes: int
    waits: dict[str, Waits]  # by scheduler
    usage: list[Chart]  # one for each scheduler
    starvation: Chart


def schedule_section(
    task: TraceTask, schedulers: Mapping[str, Policy | str], seeds: Seeds, shown: int
) -> ScheduleSection:
    """Compare policies and rules on the episodes of `seeds`, and chart that of the seed `shown`."""
    waits = {name: task.waits(each, seeds) for name, each in schedulers.items()}
    one = np.array([shown], np.uint64)
    played = {name: task.schedule(each, one) for name, each in schedulers.items()}
    end = max(float((each.start + each.duration).max()) for each in played.values())
    unit, unit_name = next((each for each in TIME_UNITS if end >= 3 * each[0]), TIME_UNITS[-1])
    edges = np.linspace(0, end, POINTS + 1)
    times, across = edges[1:] / unit, Scale(0, end / unit)

    usage = []
    for name, schedule in played.items():
        usage.append(Chart(name, across, Scale(task.p.processors, 0), unit_name))
        usage[-1].stack(times, _usage(schedule, edges))
    oldest = {name: _oldest_wait(each, edges[1:]) / unit for name, each in played.items()}
    title = f"Wait of the oldest job in the queue, in {unit_name}"
    starvation = Chart(title, across, Scale.up(*oldest.values()), unit_name)
    for index, (name, wait) in enumerate(oldest.items()):
        starvation.line(times, wait, COLOURS[index % len(COLOURS)], name)
    starvation.level(task.p.max_wait / unit)
    return ScheduleSection(task, len(seeds), waits, usage, starvation)


def _usage(schedule: Schedule, edges: F64Array) -> F64Array:
    """Return the mean processors in use as `[width, interval]`, for three widths of job."""
    start, duration, size = schedule.start[0], schedule.duration[0], schedule.size[0]
    work_done = size * np.clip(edges[:, None] - start, 0, duration)  # [edge, job]
    width = np.digitize(size / size.max(), [1 / 8, 1 / 2], right=True)
    done = np.array([work_done[:, width == each].sum(axis=1) for each in range(3)])
    in_use: F64Array = np.diff(done) / np.diff(edges)
    return in_use


def _oldest_wait(schedule: Schedule, times: F64Array) -> F64Array:
    now = times[:, None]
    oldest: F64Array = np.where(now < schedule.start, now - schedule.arrival, 0).max(1, initial=0)
    return oldest
