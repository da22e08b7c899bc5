"""Reading columns from MATLAB's .mat files, numpy's .npz files, and so a rig's episodes."""

import io
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from edgeevo.core.errors import InputError
from edgeevo.core.files.log_parsing.names import Wanted
from edgeevo.core.files.log_parsing.table import Table

SUFFIXES = ".mat", ".npz"


def read_arrays(path: Path, content: bytes, wanted: Wanted, limit: int) -> Table:
    """Return the wanted columns of a file's content, which may unpack to `limit` bytes."""
    variables = _variables(path, content, limit)
    arrays = dict(_episode_columns(variables) or _columns("", variables))
    header = list(arrays)
    chosen = {name: header[column] for name, column in wanted.columns(header, str(path)).items()}
    lengths = {label: len(arrays[label]) for label in chosen.values()}
    if len(set(lengths.values())) > 1:
        sizes = ", ".join(f"{label!r} has {length:,}" for label, length in lengths.items())
        raise InputError(f"The arrays of {path} need as many rows each, but {sizes}.")
    return Table(
        path,
        {name: arrays[label].astype(np.float64) for name, label in chosen.items()},
        {name: wanted.unit(name, label) for name, label in chosen.items()},
        np.arange(max(lengths.values())) + 1,
        tuple(header),
    )


def episode_aliases(kind: str, names: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """Return where an episode that stores no names has these "observations" or "actions"."""
    return {name: (f"{kind}[{number}]",) for number, name in enumerate(names)}


def _variables(path: Path, content: bytes, limit: int) -> dict[str, Any]:
    from scipy.io import loadmat

    try:
        if path.suffix.lower() == ".mat":
            return dict(loadmat(io.BytesIO(content), simplify_cells=True))
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if sum(member.file_size for member in archive.infolist()) <= limit:
                return dict(np.load(io.BytesIO(content)))
    except NotImplementedError:
        raise InputError(f"{path} is in MATLAB's format 7.3. Save it with `save -v7`.") from None
    except Exception as error:  # both libraries raise many kinds for a damaged file
        raise InputError(
            f"Cannot read {path} as a {path.suffix} file: {error}. Save arrays of numbers in it."
        ) from None
    raise InputError(f"{path} unpacks to more than {limit >> 20} MiB. Save only a part of it.")


def _columns(name: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each series of numbers: "x", a struct's field "s.x", or a matrix's column "x[0]"."""
    if isinstance(value, np.ndarray) and value.dtype.names:
        value = {field: value[field] for field in value.dtype.names}
    if isinstance(value, Mapping):
        for key, part in value.items():
            yield from _columns(f"{name}.{key}" if name else key, part)
    elif isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        if value.ndim == 1 or value.squeeze().ndim == 1:
            yield name, value.ravel()
        elif value.ndim == 2:
            series = value.T if len(value) >= value.shape[1] else value  # time is the longer axis
            yield from ((f"{name}[{n}]", column) for n, column in enumerate(series))


def _episode_columns(variables: Mapping[str, Any]) -> list[tuple[str, np.ndarray]]:
    """Return the columns of a rig's episode, with NaN for its lost samples, if this is one."""
    if not {"observations", "actions", "received", "ending"} <= variables.keys():
        return []
    columns = list(_columns("time", variables.get("time")))
    for kind in ("observations", "actions"):
        series = np.where(variables["received"], variables[kind].T, np.nan)
        names = variables.get(f"{kind[:-1]}_names", [f"{kind}[{n}]" for n in range(len(series))])
        columns += zip(map(str, names), series, strict=True)
    return columns
