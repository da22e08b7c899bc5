"""The columns that were read from a file, and the conversion of their units."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

from edgeevo.core.arrays import F64Array, Ints
from edgeevo.core.errors import InputError

# For each base unit, the sizes of the others, by their spellings in lower case.
_UNITS: dict[str, dict[str, float]] = {
    "s": {"s sec seconds": 1, "ms msec": 1e-3, "us μs": 1e-6, "ns": 1e-9, "min": 60, "h": 3600},
    "rad": {"rad radian radians": 1, "deg degree degrees °": math.tau / 360, "rev": math.tau},
    "rad/s": {"rpm": math.tau / 60},
    "m": {"m": 1, "cm": 1e-2, "mm": 1e-3},
    "V": {"v volt volts": 1, "mv": 1e-3},
    "A": {"a": 1, "ma": 1e-3},
    "°C": {"c °c degc celsius": 1},
}
_SIZES = {
    spelling: (base, size)
    for base, sizes in _UNITS.items()
    for spellings, size in sizes.items()
    for spelling in spellings.split()
}


@dataclass(frozen=True)
class Table:
    """Columns of numbers, by the names that were asked for.

    Attributes:
        path: The file.
        values: `[row]` for each name that the file has. An empty cell or an #N/A is NaN.
        units: The unit that the file gives for each, or "".
        lines: `[row]`, the row's line in a text file or its place in an array, counted from 1.
        header: The names of all the file's columns.
    """

    path: Path
    values: dict[str, F64Array]
    units: dict[str, str]
    lines: Ints
    header: tuple[str, ...]

    def converted(self, name: str, unit: str) -> F64Array:
        """Return a column in this unit. It is left as it is unless both units are stated."""
        stated = self.units[name]
        if not stated or not unit:
            return self.values[name]
        (base, size), (wanted_base, wanted_size) = _in_base_units(stated), _in_base_units(unit)
        if base != wanted_base:
            raise InputError(
                f"{self.path} has {name!r} in {stated}, and it is needed in {unit}. Convert that "
                f"column if they differ, and write {unit} in its header."
            )
        return self.values[name] * (size / wanted_size)


def _in_base_units(unit: str) -> tuple[str, float]:
    """Return the base unit and the size of a unit such as "mm" or "deg/s"."""
    parts = re.sub(r"\s", "", unit).casefold().split("/")
    bases, sizes = zip(*(_SIZES.get(part, (part, 1.0)) for part in parts), strict=True)
    return "/".join(bases), sizes[0] / math.prod(sizes[1:])
