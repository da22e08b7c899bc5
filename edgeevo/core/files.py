"""Reading and writing users' files so that errors name the file and nothing is half written."""

import io
import itertools
import os
from pathlib import Path

from edgeevo.core.errors import InputError


def read_bytes(path: Path, kind: str, limit: int) -> bytes:
    """The content of a file of at most `limit` bytes. `kind` says what it should be."""
    try:
        with path.open("rb") as file:
            # A pipe has no size to ask for, and one read would set aside all of the limit.
            megabytes = iter(lambda: file.read(1 << 20), b"")
            content = b"".join(itertools.islice(megabytes, (limit >> 20) + 1))
    except OSError as error:
        raise InputError(f"Cannot read the {kind} {path}: {error.strerror}.") from None
    if len(content) > limit:
        raise InputError(f"{path} is larger than a {kind} can be ({limit >> 20} MiB).")
    return content


def read_text(path: Path, kind: str, limit: int) -> str:
    """As `read_bytes`, for UTF-8 with any line ends."""
    try:
        return io.TextIOWrapper(io.BytesIO(read_bytes(path, kind, limit)), "utf-8-sig").read()
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save the {kind} as UTF-8.") from None


def write_whole(path: Path, content: bytes) -> None:
    """Replace a file in one step: a crash or a full disk leaves the old one as it was."""
    draft = path.with_name(f".{path.name}.draft")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
