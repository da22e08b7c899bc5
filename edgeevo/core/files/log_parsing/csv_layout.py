"""Finding a text file's separator, header and units among its first lines."""

import csv
import itertools
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from edgeevo.core.errors import InputError
from edgeevo.core.files.log_parsing.csv_numbers import MISSING, is_value
from edgeevo.core.files.log_parsing.names import MissingColumnError, Wanted, listed

TOP_LINES = 200  # within which the numbers must start

_SEPARATORS = ";\t,| "
_LABELLED = re.compile(r"([^\W\d][^:=]{0,80}?)\s*[:=]\s*([^:=]*)")  # the Serial Plotter's angle:1.5


class Layout(NamedTuple):
    """Where the wanted numbers are."""

    separator: str
    start: int  # the first line that may hold numbers, counted from 1
    header: list[str]  # without any empty cells at its end
    columns: dict[str, int]
    units: dict[str, str]
    labelled: bool = False  # whether each cell starts with its column's name


class _Row(NamedTuple):
    line: int
    cells: list[str]
    width: int  # without any empty cells at its end


def find_layout(path: Path, lines: Sequence[str], wanted: Wanted, by_position: bool) -> Layout:
    """Return the layout under the row that has the most of the wanted names.

    A file with no header has the columns "1", "2" and so on. With `by_position`, a file that has
    just one column for each name is read in their order.
    """
    tops = {separator: list(_rows(lines, separator)) for separator in _SEPARATORS}
    headers = [
        (wanted.matches(header), separator, header, row, below)
        for separator, rows in tops.items()
        for row, below in itertools.pairwise([*rows, _Row(0, [], 0)])
        if not _is_numbers(header := _labels(row) or row.cells[: row.width])
    ]
    # Of equal ones, take one with numbers under it, since a title may mention the names too.
    headers.sort(key=lambda each: (len(wanted.lacking(each[0])), -len(each[0]), _misfit(*each[3:])))
    found = headers[0][0] if headers else {}
    if not found or wanted.lacking(found):
        layout = _by_position(path, tops, wanted) if by_position else None
        if layout or not found:
            return layout or _without_names(path, tops, wanted)
    _, separator, header, row, below = headers[0]
    columns = wanted.columns(header, f"{path}, line {row.line}")
    units = {name: wanted.unit(name, header[column]) for name, column in columns.items()}
    if _labels(row):
        return Layout(separator, row.line, header, columns, units, labelled=True)
    if len(below.cells) >= row.width and _is_units([below.cells[n] for n in columns.values()]):
        row = below
        units = {name: _unit(row.cells[column]) or units[name] for name, column in columns.items()}
    return Layout(separator, row.line + 1, header, columns, units)


def _rows(lines: Sequence[str], separator: str) -> Iterator[_Row]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                width = max(column for column, cell in enumerate(cells) if cell) + 1
                yield _Row(reader.line_num, cells, width)
    except csv.Error:  # a cell is far too long, so this is not the separator
        return


def _misfit(row: _Row, below: _Row) -> bool:
    """Return whether the row `below` cannot be data under the header `row`."""
    fits = _labels(row) == _labels(below) if _labels(row) else any(map(is_value, below.cells))
    return not fits or len(below.cells) < row.width


def _labels(row: _Row) -> list[str]:
    """Return the names in a row such as `angle:1.5,speed:2`, or none for any other row."""
    cells = [_LABELLED.fullmatch(cell) for cell in row.cells[: row.width]]
    labels = [cell[1] for cell in cells if cell and is_value(cell[2])]
    return labels if len(labels) == row.width else []


def _by_position(path: Path, tops: dict[str, list[_Row]], wanted: Wanted) -> Layout | None:
    """Return the layout that starts at the first row with exactly one number for each name."""
    names = list(wanted.labels)
    # With one column and no header, 1,5 could be two columns.
    for separator in _SEPARATORS if len(names) > 1 else ",":
        rows = tops[separator]
        for place, (line, cells, width) in enumerate(rows):
            if width <= len(names) <= len(cells) and _is_numbers(cells):
                _require_no_other_order(path, rows[:place], wanted)
                columns = {name: column for column, name in enumerate(names)}
                return Layout(separator, line, names, columns, dict.fromkeys(names, ""))
    return None


def _require_no_other_order(path: Path, above: list[_Row], wanted: Wanted) -> None:
    """Refuse to read by position if the rows `above` the numbers suggest another order."""
    names = list(wanted.labels)
    for line, cells, _ in above:
        if any(found != [names.index(name)] for name, found in wanted.matches(cells).items()):
            wanted.columns(cells, f"{path}, line {line}")  # which refuses an incomplete header
    full = [row for row in above if row.width == len(names)]
    if full and not re.fullmatch(rf"(?!(?:{MISSING})$)#.*", full[-1].cells[0]):
        line, cells, _ = full[-1]
        if any(map(is_value, cells)):
            raise InputError(
                f"{path}, line {line}: this is neither a header nor a row of numbers. Correct it."
            )
        if len(names) > 1:
            taken = f"The columns {listed(cells)} of {path} are read as {listed(names)}."
            warnings.warn(taken, stacklevel=2)


def _without_names(path: Path, tops: dict[str, list[_Row]], wanted: Wanted) -> Layout:
    """Return the layout of columns that are asked for by number.

    If the file has names, but not the wanted ones, `wanted.columns` refuses it and lists them.
    """
    for separator, rows in tops.items():
        for place, (row, below) in enumerate(itertools.pairwise(rows)):
            # A serial monitor may open in the middle of a line, which is then shorter.
            if not 1 < len(row.cells) == len(below.cells):
                continue
            if labels := _labels(row):
                wanted.columns(labels, f"{path}, line {row.line}")
            if not _is_numbers(row.cells):
                continue
            header = [str(column + 1) for column in range(max(r.width for r in rows[place:]))]
            named = [above for above in rows[:place] if above.width >= row.width]
            if named and not wanted.matches(header):
                wanted.columns(named[-1].cells, f"{path}, line {named[-1].line}")
            columns = wanted.columns(header, f"{path}, whose columns have only numbers for names")
            return Layout(separator, row.line, header, columns, dict.fromkeys(columns, ""))
    raise MissingColumnError(
        f"{path} needs rows of numbers under a header with the names "
        f"{listed(list(wanted.labels.values()))}, within its first {TOP_LINES} lines."
    )


def _is_numbers(cells: list[str]) -> bool:
    present = [cell for cell in cells if not re.fullmatch(MISSING, cell)]
    return bool(present) and all(map(is_value, present))


def _is_units(cells: list[str]) -> bool:
    """Return whether a row holds units, such as `rad`, `[1/s]`, or `-` for none."""
    if any(is_value(cell) or re.search(r"[,;\t|]|\d\d", cell) for cell in cells):
        return False
    return any(cell == "-" or not re.fullmatch(MISSING, cell) for cell in cells)


def _unit(cell: str) -> str:
    unit = cell[1:-1] if cell.startswith(("(", "[")) else cell
    return "" if unit == "-" else unit
