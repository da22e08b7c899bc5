"""Matching the wanted names to the names of a file's columns."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from edgeevo.core.errors import InputError

# "angle (rad)", "angle [rad]" or "angle_rad". "x[0]" is a name, and "angle_a" is not in amperes.
_WITH_UNIT = re.compile(
    r"(.+?)\s*[(\[](?!\d+\]$)([^\[\]]*)[)\]]|(.+)_(s|sec|ms|us|ns|deg|rad|rpm|mm|cm)"
)
_LISTED = 20  # columns, in a message


@dataclass(frozen=True)
class Wanted:
    """The columns to look for.

    Attributes:
        labels: For each name, what its column is called.
        optional: The names that a file may lack.
        aliases: For some names, what else their columns may be called.
    """

    labels: Mapping[str, str]
    optional: frozenset[str]
    aliases: Mapping[str, Sequence[str]]

    def matches(self, header: Sequence[str]) -> dict[str, list[int]]:
        """Return the columns that fit each name best, for the names that any column fits."""
        exact: dict[str, list[int]] = {}
        loose: dict[str, list[int]] = {}
        for column, cell in enumerate(header):
            exact.setdefault(cell, []).append(column)
            for spelling in {_normalised(cell), _normalised(_name_and_unit(cell)[0])} - {""}:
                loose.setdefault(spelling, []).append(column)
        found = {
            name: exact.get(label.strip()) or loose.get(_normalised(label), [])
            for name, label in self.labels.items()
        }
        taken = {column for columns in found.values() for column in columns}
        for name, aliases in self.aliases.items():
            # A single letter must match exactly, since t is a time and T is a temperature.
            fits = (loose.get(_normalised(x)) if len(x) > 1 else exact.get(x) for x in aliases)
            others = {column for columns in fits for column in columns or ()}
            found[name] = found.get(name) or sorted(others - taken)
        return {name: found[name] for name in self.labels if found[name]}

    def lacking(self, found: Mapping[str, object]) -> list[str]:
        """Return the names that a file must have and that were not found."""
        return [name for name in self.labels if name not in found and name not in self.optional]

    def columns(self, header: Sequence[str], where: str) -> dict[str, int]:
        """Return the one column of each name, or refuse the header, which is at `where`."""
        found = self.matches(header)
        for name, columns in found.items():
            rivals = [other for other in found if found[other] == columns]
            if len(columns) > 1 or len(rivals) > 1:
                raise InputError(
                    f"{where}: it is not clear which column is {name!r}, since "
                    f"{listed([header[column] for column in columns])} could be "
                    f"{' or '.join(map(repr, rivals))}. Give each column a name of its own, "
                    f"spelled as in {listed(list(self.labels))}."
                )
        if lacking := self.lacking(found) or ([] if found else list(self.labels)):
            raise MissingColumnError(
                f"{where}: the header lacks {listed([self.labels[name] for name in lacking])}. "
                f"It has {listed([cell for cell in header if cell])}.",
                lacking[0],
            )
        return {name: column for name, (column,) in found.items()}

    def unit(self, name: str, cell: str) -> str:
        """Return the unit in a header's cell. Brackets that belong to the name itself hold none."""
        return "" if _normalised(cell) == _normalised(name) else _name_and_unit(cell)[1]


class MissingColumnError(InputError):
    """A file has no column for `name`. Whoever can map columns may add how to."""

    def __init__(self, message: str, name: str = "") -> None:
        super().__init__(message)
        self.name = name


def listed(names: Sequence[str]) -> str:
    """Return names as text for a message, shortened if there are many."""
    more = f" and {len(names) - _LISTED:,} more" if len(names) > _LISTED else ""
    return ", ".join(repr(name[:80]) for name in names[:_LISTED]) + more


def _name_and_unit(cell: str) -> tuple[str, str]:
    found = _WITH_UNIT.fullmatch(cell) if len(cell) < 200 else None
    return (found[1] or found[3], (found[2] or found[4] or "").strip()) if found else (cell, "")


def _normalised(name: str) -> str:
    """Normalise a name. numpy starts a header with #, and PlotJuggler starts a name with /."""
    return re.sub(r"[\s_-]+", "", name.casefold().lstrip("#/ "))
