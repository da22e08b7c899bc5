"""Reading a job trace from a file in the Standard Workload Format (SWF), or from a CSV."""

import gzip
import hashlib
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeevo.core.arrays import F64Array, Ints
from edgeevo.core.errors import InputError
from edgeevo.core.files.log_file import read_columns

FEWEST_JOBS = 16
MOST_CHARACTERS = 1 << 30  # about ten million jobs
LARGEST_VALUE = 1e12
CHUNK = 1 << 20  # characters that are parsed at a time

# Times are in seconds. The simulator reads the logarithms in every step, so they are stored.
JOB = np.dtype(
    [(name, float) for name in ("arrival", "duration", "requested", "size", "log_time", "log_size")]
)

# The fields of an SWF line, from 0, as the Parallel Workloads Archive defines version 2.2.
SUBMIT, RUN_TIME, ALLOCATED, REQUESTED_SIZE, REQUESTED_TIME, STATUS, FIELDS = 1, 3, 4, 7, 8, 10, 18
PARTIAL_RUNS = 2, 3, 4  # these statuses mark the parts of a job that also has a line of its own

CSV_ALIASES = {
    "arrival": ("submit", "submit time", "arrival time"),
    "duration": ("run time", "runtime", "elapsed"),
    "size": ("processors", "cpus", "ncpus", "cores"),
    "requested": ("requested time", "time limit", "timelimit"),
}


@dataclass(frozen=True, eq=False)
class Trace:
    """The jobs that ran on a machine.

    Attributes:
        jobs: A JOB record for each, in order of arrival.
        processors: The machine's size as the file states it, or 0 if it does not.
        left_out: The number of jobs that never ran, or whose arrival, duration or size is missing.
    """

    jobs: NDArray[Any]
    processors: int
    left_out: int

    @cached_property
    def largest(self) -> int:
        """The size of the largest job."""
        return int(self.jobs["size"].max())

    @cached_property
    def digest(self) -> str:
        """A digest of the jobs, which is the same for any form of the file."""
        digest = hashlib.sha256()
        for name in ("arrival", "duration", "requested", "size"):
            digest.update(self.jobs[name].astype("<f8").tobytes())
        return digest.hexdigest()[:24]


def read_trace(path: Path) -> Trace:
    """Read a `.swf`, `.swf.gz` or `.csv` file."""
    columns, lines, processors = (_read_csv if path.suffix.lower() == ".csv" else _read_swf)(path)
    arrival, duration, requested, size = columns
    ran = np.isfinite(arrival) & (duration > 0) & (size > 0)
    faults = {
        "a job's size must be a whole number of processors": ran & (size != np.floor(size)),
        f"a time or a size is above {LARGEST_VALUE:g}": (np.abs(columns) > LARGEST_VALUE).any(0),
    }
    for fault, rows in faults.items():
        if rows.any():
            raise _damaged(path, lines[rows.argmax()], fault)
    if (count := np.count_nonzero(ran)) < FEWEST_JOBS:
        raise InputError(
            f"{path} has {count} jobs with an arrival, a duration and a size, and a trace needs at "
            f"least {FEWEST_JOBS}. Give a longer one."
        )
    kept = np.flatnonzero(ran)[np.argsort(arrival[ran], kind="stable")]
    jobs = np.empty(count, JOB)
    jobs["arrival"], jobs["size"] = arrival[kept] - arrival[kept[0]], size[kept]
    jobs["requested"] = np.where(requested > 0, requested, duration)[kept]
    # A job is stopped at its requested time, without which no reservation could be kept.
    jobs["duration"] = np.minimum(duration[kept], jobs["requested"])
    jobs["log_time"], jobs["log_size"] = np.log(jobs["requested"]), np.log(jobs["size"])
    return Trace(jobs, processors, len(ran) - int(count))


def _read_csv(path: Path) -> tuple[F64Array, Ints, int]:
    """Return `[(arrival, duration, requested, size), job]`, each job's line, and 0 processors."""
    names = "arrival", "duration", "size", "requested"
    table = read_columns(path, names, "trace", optional=("requested",), aliases=CSV_ALIASES)
    times = (
        table.converted(name, "s") if name in table.values else np.full(len(table.lines), np.nan)
        for name in ("arrival", "duration", "requested")
    )
    return np.array([*times, table.values["size"]]), table.lines, 0


def _read_swf(path: Path) -> tuple[F64Array, Ints, int]:
    """Return the same as `_read_csv`, but with the machine's size from the header."""
    parts, lines = [np.empty((4, 0))], [np.empty(0, np.int64)]
    header = {"MaxNodes": "0"}
    for first, chunk in _chunks(path):
        # A blank line or a comment holds no job.
        numbered = [(n, line) for n, line in enumerate(chunk, first) if line.strip()[:1] not in ";"]
        if len(numbered) < len(chunk):
            header.update(re.findall(r";\s*(MaxProcs|MaxNodes):\s*(\d{1,9})\b", "\n".join(chunk)))
        if not numbered:
            continue
        fields = _parse(path, numbered).T
        arrival = np.where(fields[SUBMIT] >= 0, fields[SUBMIT], np.nan)
        size = np.where(fields[ALLOCATED] > 0, fields[ALLOCATED], fields[REQUESTED_SIZE])
        whole = ~np.isin(fields[STATUS], PARTIAL_RUNS)
        parts.append(np.array([arrival, fields[RUN_TIME], fields[REQUESTED_TIME], size])[:, whole])
        lines.append(np.array([number for number, _ in numbered])[whole])
    processors = int(header.get("MaxProcs", header["MaxNodes"]))
    return np.concatenate(parts, axis=1), np.concatenate(lines), processors


def _chunks(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Yield the file's lines in lists, each with the number of its first line."""
    opener, first = gzip.open if path.suffix.lower() == ".gz" else open, 1
    try:
        # Only comments hold text, so their encoding does not matter.
        with opener(path, "rt", encoding="utf-8-sig", errors="replace") as file:
            for _ in range(MOST_CHARACTERS // CHUNK):
                if not (text := file.read(CHUNK) + file.readline(CHUNK)):
                    return
                chunk = text.removesuffix("\n").split("\n")
                yield first, chunk
                first += len(chunk)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is not a whole gzip file ({error}). Copy it again.") from None
    except OSError as error:
        raise InputError(f"Cannot read the trace {path}: {error.strerror}.") from None
    raise InputError(f"{path} is longer than a trace can be (1 GiB of text). Give a part of it.")


def _parse(path: Path, numbered: list[tuple[int, str]]) -> F64Array:
    """Return `[line, field]`. If any line is damaged, halve the list until it is found."""
    try:
        table = np.loadtxt([line for _, line in numbered], comments=";", ndmin=2)
    except ValueError:
        table = np.empty((0, 0))
    if table.shape[1] == FIELDS and np.isfinite(table).all():
        return table
    if half := len(numbered) // 2:
        return np.vstack([_parse(path, numbered[:half]), _parse(path, numbered[half:])])
    number, line = numbered[0]
    found = " ".join(line[:400].split())[:100]
    raise _damaged(path, number, f"a job is {FIELDS} numbers, but this is {found!r}")


def _damaged(path: Path, line: int, fault: str) -> InputError:
    return InputError(f"{path}, line {line}: {fault}. Correct the line or remove it.")
