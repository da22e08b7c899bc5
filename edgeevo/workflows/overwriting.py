"""An export replaces an earlier export, and never a file of the user's own."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from edgeevo.core.errors import InputError
from edgeevo.core.files import write_whole

_OPENING_BYTES = 3  # a comment's opening may come ahead of a signature


def require_ours(paths: Iterable[Path], signature: bytes, symbol: bytes | None = None) -> None:
    """Refuse any that exists, unless it opens with `signature` or is a program with `symbol`."""
    for path in paths:
        try:
            with path.open("rb") as file:
                start = file.read(len(signature) + _OPENING_BYTES)
                ours = signature in start
                if symbol and start.startswith(b"\x7fELF"):
                    ours = symbol in file.read()
        except FileNotFoundError:
            continue
        except OSError as error:
            raise InputError(f"Cannot write {path}: {error.strerror}.") from None
        if not ours:
            raise InputError(
                f"{path} exists, and edgeevo did not write it. Move it, or export into another "
                "folder or under another name."
            )


def write_all(contents: Mapping[Path, bytes]) -> tuple[Path, ...]:
    for path, content in contents.items():
        write_whole(path, content)
    return tuple(contents)
