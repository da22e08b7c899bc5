"""A plant's logs, read into the task's names and units, with one row for each control period."""

import contextlib
import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np

from edgeevo.core.arrays import F64Array
from edgeevo.core.errors import InputError
from edgeevo.core.files.log_file import read_columns
from edgeevo.core.files.log_parsing.array_files import episode_aliases
from edgeevo.core.files.log_parsing.names import MissingColumnError, listed
from edgeevo.core.files.log_parsing.table import Table
from edgeevo.core.model.wiring import Commands
from edgeevo.sim.plants.compile import compile_plant
from edgeevo.sim.spaces import Signal
from edgeevo.sim.task import Task

TIME = "time"
EPISODES_FOLDER = "episodes"  # in a run folder

_TIME_ALIASES = "t", "timestamp", "seconds", "datetime"
_MOST_ROWS = 20_000_000
_MOST_SPACING = 100  # control periods from row to row; more suggests milliseconds
_JITTER = 0.1  # of a period, within which a row counts as on time
_OVERSHOOT = 0.05  # of an actuator's range, by which a logged command may exceed it
_TURNS = {"rad": math.tau, "deg": 360.0}
_HOW_TO_MAP = "--column {!r}, or `columns=` in Python"


class _EmptyLogError(InputError):
    """A log has too few rows to show a step."""


@dataclass(frozen=True, eq=False)
class Log:
    """What a plant was told and what it did, with a row for each of the task's control periods.

    Attributes:
        observations: `[row, observation]`, in the task's order and units. It is NaN where nothing
            was measured.
        actions: `[row, actuator]`, the command that was sent after that row's observations.
        name: What messages and pages call it.
    """

    observations: F64Array
    actions: F64Array
    name: str = ""


def read_log(
    path: str | PathLike[str], task: Task, columns: Mapping[str, str] | None = None
) -> Log:
    """Read a log of a task's plant from a CSV, .mat or .npz file, or from a rig's episode.

    Columns are matched to the task's observations and actuators by name, and converted to their
    units. With a column `time`, the rows are resampled to the task's `dt`: commands are held, and
    observations are interpolated, though not into gaps. An angle with a `turn` is unwrapped.

    Args:
        path: The file.
        task: The task that describes the plant.
        columns: What the file calls an observation, an actuator or `time`, where that differs, as
            in `{"level": "y1", "time": "millis*0.001"}`. A factor scales the column.
    """
    signals, stage = compile_plant(task).signals, task.action.stage()
    table = _read_table(Path(path), task, [signal.name for signal in signals], columns)
    timed = TIME in table.values and all(signal.name != TIME for signal in signals)
    if timed and task.dt:
        periods = _periods(table, task.dt)
    else:
        periods = np.arange(len(table.lines), dtype=np.float64)
        if task.dt:
            assumed = (
                f"{path} has no column 'time', so its rows are taken to be {task.dt:g} s apart."
            )
            warnings.warn(assumed, stacklevel=2)
    rows = int(np.nanmax(periods) + _JITTER) + 1
    observations = np.full((rows, len(signals)), np.nan)
    for column, signal in zip(observations.T, signals, strict=True):
        if signal.name in table.values:
            at, values = _samples(table, periods, signal.name, signal.unit)
            column[:] = _measured(at, _unwrapped(table, values, signal), rows)
    actions = np.empty((rows, stage.size))
    for number, (label, safe) in enumerate(zip(stage.labels, stage.safe_action, strict=True)):
        at, values = _samples(table, periods, label.name, label.unit)
        if isinstance(stage, Commands):
            actuator = stage.actuators[number]
            _require_in_range(table, label.name, values, actuator.low, actuator.high)
        actions[:, number] = _held(at, values, rows, safe, averaged=isinstance(stage, Commands))
    end = np.flatnonzero(np.isfinite(observations).any(axis=1))[-1] + 1  # the rest shows nothing
    return Log(observations[:end], actions[:end], Path(path).name)


def read_logs(
    paths: Iterable[str | PathLike[str]], task: Task, columns: Mapping[str, str] | None = None
) -> list[Log]:
    """Read several logs as `read_log` does. A folder stands for the rig episodes in it."""
    logs = []
    for path in map(Path, paths):
        if not path.is_dir():
            logs.append(read_log(path, task, columns))
            continue
        before = len(logs)
        for episode in saved_episodes(path) or saved_episodes(path / EPISODES_FOLDER):
            with contextlib.suppress(_EmptyLogError):  # the rig stopped before its first step
                logs.append(read_log(episode, task, columns))
        if len(logs) == before:
            raise InputError(f"The folder {path} holds no rig episodes. Name each log's file.")
    return logs


def saved_episodes(folder: Path) -> list[Path]:
    """Return the files of the rig episodes in a folder, in the order in which they were played."""
    numbered = (path for path in folder.glob("[0-9]*.npz") if path.stem.isdecimal())
    return sorted(numbered, key=lambda path: int(path.stem))


def parse_columns(assignments: Iterable[str]) -> dict[str, str]:
    """Return the mapping that flags such as `--column level=y1` give."""
    columns: dict[str, str] = {}
    for assignment in assignments:
        name, _, column = map(str.strip, assignment.partition("="))
        if not name or not column:
            raise InputError(f"A column is mapped as NAME=COLUMN, not as {assignment!r}.")
        if columns.setdefault(name, column) != column:
            raise InputError(f"{name!r} is mapped to both {columns[name]!r} and {column!r}.")
    return columns


def _read_table(
    path: Path, task: Task, observed: Sequence[str], columns: Mapping[str, str] | None
) -> Table:
    actuators = task.actuator_names
    for name in set(observed) & set(actuators):
        raise InputError(f"{name!r} names both an observation and an actuator. Rename one.")
    aliases = episode_aliases("observations", observed) | episode_aliases("actions", actuators)
    try:
        table = read_columns(
            path,
            list(dict.fromkeys([*observed, *actuators, TIME])),
            "log",
            columns=columns,
            optional=[*observed, TIME],
            aliases={TIME: _TIME_ALIASES} | aliases,
        )
    except MissingColumnError as error:
        how = _HOW_TO_MAP.format(f"{error.name or actuators[0]}=COLUMN")
        raise InputError(f"{error} Say which column is which with {how}.") from None
    if absent := [name for name in observed if name not in table.values]:
        how = _HOW_TO_MAP.format(f"{absent[0]}=COLUMN")
        lacks = f"{path} has no column for {listed(absent)}"
        if len(absent) == len(observed):
            raise InputError(f"{lacks}. It has {listed(table.header)}. Map them with {how}.")
        warnings.warn(f"{lacks}, taken as not measured. Map a column with {how}.", stacklevel=3)
    if len(table.lines) < 2:
        raise _EmptyLogError(f"The log {path} needs two rows of numbers or more.")
    return table


def _periods(table: Table, dt: float) -> F64Array:
    """Return each row's time in control periods since the first, or NaN if it has none."""
    times = table.converted(TIME, "s")
    known = np.isfinite(times)
    if known.sum() < 2:
        raise InputError(f"{table.path} needs a time in two rows or more.")
    periods: F64Array = np.where(known, times - times[known][0], np.nan) / dt
    steps, lines = np.diff(periods[known]), table.lines[known][1:]
    if (steps < 0).any():
        raise InputError(
            f"{table.path}, line {lines[(steps < 0).argmax()]}: the time goes back. Sort the rows "
            "by time or, if the clock started again, save each part as a log of its own."
        )
    spacing = float(np.median(steps[steps > 0])) if steps.any() else math.inf
    if spacing > 1.5 and (steps == 0).mean() >= 0.5 and _is_dense(table):
        raise InputError(
            f"Most rows of {table.path} have the same time as the row above. Save the times with "
            f"more digits, or remove them if the rows are {dt:g} s apart."
        )
    if spacing > _MOST_SPACING:
        raise InputError(
            f"The rows of {table.path} are {spacing * dt:g} s apart, and dt is {dt:g} s. "
            "If the times are not in seconds, give their unit in the header, as in 'time (ms)', or "
            f"scale them with {_HOW_TO_MAP.format('time=COLUMN*0.001')}."
        )
    if steps.sum() > _MOST_ROWS:
        raise InputError(
            f"{table.path} spans more than {_MOST_ROWS:,} control periods. Its longest pause ends "
            f"at line {lines[steps.argmax()]}. Correct that time, or split the log there."
        )
    # Where there is one row for a period, small differences are the logger's and not the plant's.
    whole = periods.round()
    on_time = np.nanmax(np.abs(periods - whole)) <= _JITTER and spacing > 0.5
    return whole if on_time else periods


def _is_dense(table: Table) -> bool:
    """Return whether most cells are filled, unlike those of a log with a row for each message."""
    return bool(np.mean([np.isfinite(column).mean() for column in table.values.values()]) > 0.9)


def _samples(table: Table, periods: F64Array, name: str, unit: str) -> tuple[F64Array, F64Array]:
    """Return when a column has a value, and those values."""
    values = table.converted(name, unit)
    known = np.isfinite(values) & np.isfinite(periods)
    if not known.any():
        raise InputError(f"{table.path} has no number under {name!r}. Fill or remove that column.")
    return periods[known], values[known]


def _unwrapped(table: Table, values: F64Array, signal: Signal) -> F64Array:
    turn = signal.turn or _TURNS.get(signal.unit, 0.0)
    if not turn or np.ptp(values) > 1.1 * turn:  # an angle that spans more does not wrap
        return values
    if signal.turn:
        return np.unwrap(values, period=turn)
    if np.abs(np.diff(values)).max(initial=0) > 0.75 * turn:
        raise InputError(
            f"{signal.name!r} jumps by about a turn in {table.path}. If it is an angle that wraps, "
            f"say so in the task: Signal({signal.name!r}, {signal.unit!r}, turn={turn:.8g})."
        )
    return values


def _require_in_range(table: Table, name: str, values: F64Array, low: float, high: float) -> None:
    margin = _OVERSHOOT * (high - low)
    if values.min() < low - margin or values.max() > high + margin:
        raise InputError(
            f"{table.path} has {name!r} from {values.min():g} to {values.max():g}, and the task "
            f"allows {low:g} to {high:g}. Widen the task's bounds, or scale the column with "
            f"{_HOW_TO_MAP.format(f'{name}=COLUMN*FACTOR')}."
        )


def _measured(at: F64Array, values: F64Array, rows: int) -> F64Array:
    """Return the value at the start of each period that has a sample near it, and else NaN."""
    column, nearest = np.full(rows, np.nan), at.round().astype(np.int64).clip(0, rows - 1)
    column[nearest] = np.interp(nearest, at, values)
    return column


def _held(at: F64Array, values: F64Array, rows: int, first: float, averaged: bool) -> F64Array:
    """Return each period's command, where every one holds until the next, and `first` before them.

    A period in which it changes gets its mean if that is `averaged`, and else that of its middle.
    """
    starts = np.arange(rows + 1.0)
    at, values = np.append(-1.0, at), np.append(first, values)
    middle: F64Array = values[at.searchsorted(starts[:-1] + 0.5, "right") - 1]
    if not averaged or (at == at.round()).all():
        return middle
    edges = np.append(at, rows + 1.0)
    integral = np.append(0.0, np.cumsum(values * np.diff(edges)))
    means: F64Array = np.diff(np.interp(starts, edges, integral))
    return means
