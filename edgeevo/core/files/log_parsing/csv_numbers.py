"""Turning cells into numbers, with either decimal mark, and dates and times into seconds."""

import re
from collections.abc import Callable, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from edgeevo.core.arrays import Bools, F64Array
from edgeevo.core.errors import InputError

# These patterns are read by both Python and Arrow.
# An empty cell, a word for a missing value, or a spreadsheet's error such as #N/A or #DIV/0!.
MISSING = r"|-|(?i:n/?a|null|none|unknown)|#N/?[A-Z]|#[A-Z/0]+[!?]"
_GROUPING = {".": "[, '\u2019\xa0\u202f]", ",": "[. '\u2019\xa0\u202f]"}  # by decimal mark
_NUMBER = {
    mark: rf"[-+{chr(0x2212)}]?(?:(?:\d+[{mark}]?\d*|[{mark}]\d+)(?:[eE][-+]?\d+)?"
    rf"|[1-9]\d{{0,2}}(?:{grouping}\d{{3}})+(?:[{mark}]\d*)?|(?i:nan|inf|infinity))"
    for mark, grouping in _GROUPING.items()
}
_DATE = r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:[.,]\d{1,9})?)?(Z|[-+]\d\d:?\d\d)?)?"
_CLOCK = r"(?:(?P<d>\d+)-)?(?P<h>\d+):(?P<m>\d\d):(?P<s>\d\d(?:[.,]\d+)?)"
_VALUE = re.compile("|".join([*_NUMBER.values(), _DATE, _CLOCK]))

Refusal = Callable[[int, str], InputError]  # is given a row and its problem


def is_value(cell: str) -> bool:
    """Return whether a cell holds a number, a date or a time."""
    return len(cell) < 400 and bool(_VALUE.fullmatch(cell))


def matching(cells: pa.Array, pattern: str) -> Bools:
    """Return which cells match a regular expression as a whole."""
    return np.asarray(pc.match_substring_regex(cells, f"^(?:{pattern})$").fill_null(False))


def to_numbers(
    columns: Mapping[str, pa.Array], separator: str, refuse: Refusal
) -> tuple[dict[str, F64Array], list[str]]:
    """Return the numbers of each column, and the names of those that held dates or times."""
    values, times, mark = {}, [], _decimal_mark(columns, separator, refuse)
    for name, cells in columns.items():
        cells = pc.if_else(matching(cells, MISSING), None, cells)
        first = "".join(cells.drop_null()[:1].to_pylist())
        if date := re.fullmatch(_DATE, first):
            _require(cells, _DATE, f"under {name!r} is not a date like {first}", refuse)
            values[name] = _dates(cells, "UTC" if date[1] else None, refuse)
        elif re.fullmatch(_CLOCK, first):
            _require(cells, _CLOCK, f"under {name!r} is not a time like {first}", refuse)
            values[name] = _clock_times(cells)
        else:
            values[name] = _numbers(cells, name, mark, refuse)
            continue
        times.append(name)
    return values, times


def _require(cells: pa.Array, pattern: str, problem: str, refuse: Refusal) -> None:
    wrong = ~matching(cells, pattern) & np.asarray(cells.is_valid())
    if wrong.any():
        row = int(wrong.argmax())
        cell = cells[row].as_py()[:40]
        dated = re.match(r"\d+[./-]\d+[./-]\d", cell)
        remedy = "Write dates as 2024-01-31 12:00:00" if dated else "Correct it, or leave it empty"
        raise refuse(row, f"{cell!r} {problem}. {remedy}.")


def _floats(cells: pa.Array) -> F64Array:
    return np.array(cells.cast(pa.float64()), np.float64)


def _numbers(cells: pa.Array, name: str, mark: str, refuse: Refusal) -> F64Array:
    problem = f"under {name!r} is not a number with {mark!r} as its decimal mark"
    _require(cells, _NUMBER[mark], problem, refuse)
    cells = pc.replace_substring_regex(cells, _GROUPING[mark], "")
    return _floats(pc.replace_substring(pc.replace_substring(cells, "\u2212", "-"), ",", "."))


def _dates(cells: pa.Array, zone: str | None, refuse: Refusal) -> F64Array:
    try:
        dates = pc.replace_substring(cells, ",", ".").cast(pa.timestamp("ns", zone))
    except pa.ArrowInvalid as error:
        quoted = re.search(r"'(.+?)'", str(error))
        row = max(0, pc.index(cells, quoted[1]).as_py()) if quoted else 0
        raise refuse(row, "this date does not exist, or only some dates have a zone.") from None
    return np.array(dates.cast(pa.int64()), np.float64) / 1e9


def _clock_times(cells: pa.Array) -> F64Array:
    parts = pc.extract_regex(pc.replace_substring(cells, ",", "."), _CLOCK).flatten()
    days, hours, minutes, seconds = (_floats(pc.utf8_lpad(part, 1, "0")) for part in parts)
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def _decimal_mark(columns: Mapping[str, pa.Array], separator: str, refuse: Refusal) -> str:
    """Return the decimal mark of the first number that can be read in only one way."""
    either_way = []
    for cells in columns.values():
        point, comma = matching(cells, _NUMBER["."]), matching(cells, _NUMBER[","])
        if (point != comma).any():
            return "." if point[(point != comma).argmax()] else ","
        for mark in ".,":
            rows = np.flatnonzero(point & np.asarray(pc.match_substring(cells, mark)))
            either_way += [(mark, int(row), cells[row].as_py()) for row in rows[:1]]
    # Those who write 1.234 for a thousand put semicolons between cells, and never commas.
    if separator == "," and any(mark == "." for mark, _, _ in either_way):
        return "."
    for mark, row, cell in either_way:
        if mark == "," or separator == ";":
            raise refuse(
                row,
                f"{cell} could be about {cell[:-4]} or {cell[:-4]}{cell[-3:]}, and no other number "
                "shows which. Save it with another number of decimals, and no thousands separator.",
            )
    return "."
