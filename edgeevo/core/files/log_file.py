"""Reading named columns of numbers from a log: a CSV, .mat or .npz file, or a rig's episode.

A CSV file may be as a serial monitor, a spreadsheet or PlotJuggler saves it. Nothing is guessed:
a column or a number that could be read in two ways is refused, with its line.
"""

import dataclasses
import math
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from edgeevo.core.errors import InputError, suggest
from edgeevo.core.files.access import read_bytes, read_text
from edgeevo.core.files.log_parsing.array_files import SUFFIXES, read_arrays
from edgeevo.core.files.log_parsing.names import Wanted
from edgeevo.core.files.log_parsing.table import Table

LOG_BYTES = 512 << 20


def read_columns(
    path: Path,
    names: Sequence[str],
    kind: str,
    *,
    columns: Mapping[str, str] | None = None,
    optional: Collection[str] = (),
    aliases: Mapping[str, Sequence[str]] | None = None,
    by_position: bool = False,
) -> Table:
    """Read the columns with these names. Dates and times of day are read as seconds.

    Args:
        path: The file. Unless it is a .mat or a .npz, it is read as text.
        names: They match in any order, case and spacing, and the file may add a unit to each.
        kind: What messages call the file, such as "recording".
        columns: For some names, what the file calls them. "millis*0.001" also scales that column,
            whose unit is then taken to be the right one.
        optional: The names that the file may lack.
        aliases: For some names, what else they are often called.
        by_position: Whether a text file that has none of the names, and just one column for each,
            is read in their order.
    """
    mapped = {name: _label_and_factor(text) for name, text in (columns or {}).items()}
    for name in mapped.keys() - names:
        raise InputError(f"A {kind} has no use for a column {name!r}. {suggest(name, names)}")
    labels = {name: label for name, (label, _) in mapped.items()}
    # An optional name gives up its column if that is mapped to another name.
    taken = {x for x in labels.values() if x in optional and x not in labels}
    wanted = Wanted(
        {name: labels.get(name, name) for name in names if name not in taken},
        frozenset(optional) - labels.keys(),
        {name: others for name, others in (aliases or {}).items() if name not in labels},
    )
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise InputError(f"{path} is a spreadsheet's own file. Save the {kind} as CSV, in UTF-8.")
    if path.suffix.lower() in SUFFIXES:
        table = read_arrays(path, read_bytes(path, kind, LOG_BYTES), wanted, LOG_BYTES)
    else:
        from edgeevo.core.files.log_parsing.csv_rows import read_csv  # Arrow is slow to import

        table = read_csv(path, read_text(path, kind, LOG_BYTES), wanted, by_position and not mapped)
    scaled = {x: table.values[x] * factor for x, (_, factor) in mapped.items() if factor}
    units = table.units | dict.fromkeys(scaled, "")
    return dataclasses.replace(table, values=table.values | scaled, units=units)


def _label_and_factor(text: str) -> tuple[str, float | None]:
    label, star, number = text.rpartition("*")
    try:
        factor = float(number)
    except ValueError:
        return text, None
    if star and not 0 < abs(factor) < math.inf:
        raise InputError(f"The factor in {text!r} must be finite, and not 0.")
    return (label, factor) if star else (text, None)
