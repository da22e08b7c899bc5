"""Reading a text file's rows with Arrow's CSV parser, once the other lines are left out."""

import re
import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from edgeevo.core.arrays import Ints
from edgeevo.core.errors import InputError
from edgeevo.core.files.log_parsing.csv_layout import TOP_LINES, Layout, find_layout
from edgeevo.core.files.log_parsing.csv_numbers import MISSING, is_value, matching, to_numbers
from edgeevo.core.files.log_parsing.names import Wanted
from edgeevo.core.files.log_parsing.table import Table

_ARRIVAL = r"^\d\d:\d\d:\d\d\.\d{3} -> "  # which Arduino's serial monitor can put before each line


def read_csv(path: Path, text: str, wanted: Wanted, by_position: bool) -> Table:
    """Return the wanted columns of a file's text."""
    lines = pc.split_pattern(pa.array([text], pa.string()), "\n").flatten()
    lines = pc.replace_substring_regex(lines, _ARRIVAL, "")
    layout = find_layout(path, lines[:TOP_LINES].to_pylist(), wanted, by_position)
    lines, numbers = _data_lines(path, lines, layout)
    cells, numbers = _cells(path, lines, numbers, layout)

    def refuse(row: int, problem: str) -> InputError:
        return InputError(f"{path}, line {numbers[row]}: {problem}")

    if layout.labelled:
        for name, column in layout.columns.items():
            label = rf"{_literal(layout.header[column])}\s*[:=]\s*"
            if not (labelled := matching(cells[name], f"{label}.*")).all():
                raise refuse(int(labelled.argmin()), f"{name!r} is not where other lines have it.")
            cells[name] = pc.replace_substring_regex(cells[name], f"^{label}", "")
    values, times = to_numbers(cells, layout.separator, refuse)
    units = layout.units | dict.fromkeys(times, "s")
    return Table(path, values, units, numbers, tuple(layout.header))


def _literal(text: str) -> str:
    """Return a pattern for just this text. Arrow refuses some of what `re.escape` writes."""
    return "".join(rf"\x{{{ord(character):x}}}" for character in text[:200])


def _data_lines(path: Path, lines: pa.Array, layout: Layout) -> tuple[pa.Array, Ints]:
    """Return the lines that hold rows, and their numbers."""
    separator, wide = re.escape(layout.separator), len(layout.header) > 1
    if layout.separator == " ":
        lines = pc.replace_substring_regex(pc.ascii_trim_whitespace(lines), " +", " ")
    else:
        lines = pc.replace_substring_regex(lines, f'{separator} +"', f'{layout.separator}"')
    named = [] if all(map(is_value, layout.header)) else layout.header
    header = separator.join(f'[ "]*{_literal(cell)}[ "]*' for cell in named)
    skipped = matching(lines, rf'(?:[\s{separator}]|"")*|{header}[\s{separator}]*')
    skipped |= matching(lines, r"\s*#.*") & ~matching(lines, f"(?:{MISSING})(?:{separator}.*)?")
    skipped[: layout.start - 1] = True
    if wide:
        # A board's messages come between its rows, and a log is often cut off within its last line.
        others = matching(lines, rf'\s*[^\d\s.+\-"{separator}][^"{separator}]*') & ~skipped
        cut_off = lines[-1].as_py().count(layout.separator) < len(layout.header) - 1
        others[-1] |= cut_off and not skipped[-1] and '"' not in lines[-1].as_py()
        if others.any():
            warnings.warn(
                f"Lines of {path} that are not whole rows are left out: {others.sum():,}, from "
                f"line {others.argmax() + 1}.",
                stacklevel=2,
            )
        skipped |= others
    return lines.filter(~skipped), np.flatnonzero(~skipped) + 1


def _cells(
    path: Path, lines: pa.Array, numbers: Ints, layout: Layout
) -> tuple[dict[str, pa.Array], Ints]:
    """Return the wanted columns as text, and the number of each row's first line."""
    if not len(lines):
        return dict.fromkeys(layout.columns, lines), numbers
    width, ragged = len(layout.header), []

    def stop(row: csv.InvalidRow) -> str:
        ragged.append(row)
        return "error"

    def wrong_width(line: int, cells: int) -> InputError:
        return InputError(
            f"{path}, line {line}: rows have {width} cells here, and this one has {cells}. Correct "
            "it or remove it. Numbers with decimal commas need semicolons between them."
        )

    lines = _without_spare_separators(lines, layout.separator, width)
    names = [str(column) for column in range(width)]
    text = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0].as_buffer()
    # Only a quoted cell can span lines, so a row starts where an even number of quotes precede it.
    quotes = np.asarray(pc.count_substring(lines, '"')).cumsum() % 2
    starts = numbers[np.append(0, quotes[:-1]) == 0]
    try:
        table = csv.read_csv(
            pa.BufferReader(text),
            csv.ReadOptions(column_names=names, use_threads=False, block_size=1 << 24),
            csv.ParseOptions(
                delimiter=layout.separator, newlines_in_values=True, invalid_row_handler=stop
            ),
            csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                include_columns=[names[column] for column in layout.columns.values()],
            ),
        )
    except pa.ArrowInvalid:
        if ragged and "\n" not in ragged[0].text:
            rows = numbers if quotes[-1] else starts
            raise wrong_width(rows[ragged[0].number - 1], ragged[0].actual_columns) from None
        table = pa.table({})
    if table.num_rows != len(numbers) and (quotes[-1] or table.num_rows != len(starts)):
        line = starts[-1] if quotes[-1] else numbers[quotes.argmax()]
        raise InputError(f"{path}, line {line}: this row does not end. Is a quote left open?")
    trimmed = (pc.utf8_trim_whitespace(column.combine_chunks()) for column in table.columns)
    cells = dict(zip(layout.columns, trimmed, strict=True))
    return cells, numbers if table.num_rows == len(numbers) else starts


def _without_spare_separators(lines: pa.Array, separator: str, width: int) -> pa.Array:
    """Remove the empty cells that some programs write after the last column."""
    separator = re.escape(separator)
    if width > 250 or not matching(lines, rf".*{separator}\s*").any():  # Arrow's limit on a repeat
        return lines
    cell = f'(?:"(?:[^"]|"")*"|[^"{separator}]*)'
    row = rf"^((?:{cell}{separator}){{{width - 1}}}{cell}){separator}[\s{separator}]*$"
    spare = pc.match_substring_regex(lines, row)  # which is far quicker than a replacement
    return pc.replace_with_mask(
        lines, spare, pc.replace_substring_regex(lines.filter(spare), row, r"\1")
    )
