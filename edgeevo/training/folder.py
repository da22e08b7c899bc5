"""The run folder."""

import contextlib
import csv
import io
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import msgspec
import numpy as np

from edgeevo.core.arrays import Singles
from edgeevo.core.errors import InputError
from edgeevo.core.files import read_text, write_whole
from edgeevo.core.policy import Policy
from edgeevo.core.policy_file import POLICY_FILE, load_policy, save_policy
from edgeevo.training.census import Census
from edgeevo.training.checkpoint import Checkpoint, History, load_checkpoint, save_checkpoint
from edgeevo.training.settings import settings_text
from edgeevo.training.sizes import Size

SETTINGS, CHECKPOINT, HISTORY = "settings.toml", "checkpoint.npz", "history.csv"
RETURNS, SUMMARY = "returns.f32", "summary.json"
SPECIES, SIZES, SIZES_FOLDER = "species.csv", "sizes.csv", "sizes"
RETURN = np.dtype("<f4")
TABLE_BYTES = 256 << 20


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._published: dict[Path, bytes] = {}  # the digest of each policy written to sizes/

    def claim(self, overwrite: bool) -> None:
        """Make the folder ours for a new run. Files of the user's own are never touched."""
        names = SETTINGS, CHECKPOINT, HISTORY, RETURNS, SUMMARY, POLICY_FILE, SPECIES, SIZES
        try:
            taken = [file for name in names if (file := self.path / name).exists()]
            taken += self._size_files()
            if taken and not overwrite:
                raise InputError(
                    f"{self.path} already holds {taken[0].name}. Choose another --out, go on with "
                    "that run by `edgeevo resume`, or replace it with --overwrite."
                )
            for file in taken:
                file.unlink()
            self.path.mkdir(parents=True, exist_ok=True)
            (self.path / RETURNS).touch(exist_ok=False)  # fails if another run got here first
        except OSError as error:
            raise InputError(f"Cannot make the run folder {self.path}: {error.strerror}.") from None

    def save(self, checkpoint: Checkpoint, returns: Singles) -> None:
        """`returns` are those of the last episodes before the checkpoint that are not yet saved."""
        self._write_returns(returns, checkpoint.standing.tally.episodes - len(returns))
        save_checkpoint(checkpoint, self.path / CHECKPOINT)
        settings = settings_text(checkpoint.origin, checkpoint.method, checkpoint.budget)
        write_whole(self.path / SETTINGS, settings.encode())

    def publish(self, champion: Policy, history: History) -> None:
        save_policy(champion, self.path / POLICY_FILE)
        columns = list(history[-1])
        self._write_table(HISTORY, columns, (map(row.get, columns) for row in history))
        (self.path / SUMMARY).unlink(missing_ok=True)  # it described an earlier champion

    def publish_species(self, census: Census) -> None:
        rows = (
            (count.generation, *each)
            for count in census
            for each in zip(count.species, count.members, strict=True)
        )
        self._write_table(SPECIES, ("generation", "species", "members"), rows)

    def publish_sizes(self, sizes: Sequence[Size]) -> None:
        """In an order that never leaves the table naming a file which is not there."""
        named = {size_file(size): size for size in sizes}
        digests = {self.path / name: size.policy.digest for name, size in named.items()}
        for path, size in zip(digests, sizes, strict=True):
            if self._published.get(path) != digests[path]:
                save_policy(size.policy, path)
        rows = ((s.links, s.hidden, s.score, s.success, name) for name, s in named.items())
        self._write_table(SIZES, ("links", "hidden", "score", "success", "file"), rows)
        for outdone in {*self._size_files()} - digests.keys():
            outdone.unlink()
        self._published = digests

    def sizes(self) -> tuple[Size, ...]:
        """What `publish_sizes` wrote, if anything."""
        path = self.path / SIZES
        if not path.exists():
            self.description()  # which says so if this is no run at all
            return ()
        sizes = []
        try:
            for row in csv.DictReader(read_text(path, "table", TABLE_BYTES).splitlines()):
                policy = load_policy(self.path / row["file"])
                success = float(row["success"]) if row["success"] else None
                sizes.append(Size.of(policy, float(row["score"]), success))
        except (KeyError, TypeError, ValueError, csv.Error) as error:
            raise InputError(
                f"{path} is damaged: {error}. `edgeevo resume` writes it again."
            ) from None
        return tuple(sizes)

    def _size_files(self) -> list[Path]:
        return [file for file in (self.path / SIZES_FOLDER).glob("*.json") if file.stem.isdecimal()]

    def _write_table(
        self, name: str, columns: Sequence[str], rows: Iterable[Iterable[float | str | None]]
    ) -> None:
        text = io.StringIO()
        table = csv.writer(text)
        table.writerow(columns)
        table.writerows([f"{x:.10g}" if isinstance(x, float) else x for x in row] for row in rows)
        write_whole(self.path / name, text.getvalue().encode())

    def summarise(self, summary: Mapping[str, object]) -> None:
        write_whole(self.path / SUMMARY, msgspec.json.format(msgspec.json.encode(summary)) + b"\n")

    def description(self) -> Checkpoint:
        """The checkpoint without its learner."""
        return load_checkpoint(self.path / CHECKPOINT, learner=False)

    def load(self) -> tuple[Checkpoint, Singles]:
        """The checkpoint, and the return of every episode before it."""
        checkpoint, path = load_checkpoint(self.path / CHECKPOINT), self.path / RETURNS
        returns = np.full(checkpoint.standing.tally.episodes, np.nan, RETURN)
        if path.exists():  # it is large and only a record, so users may have deleted it
            with path.open("rb") as file:
                file.readinto(returns.data)
        return checkpoint, returns

    def _write_returns(self, returns: Singles, first: int) -> None:
        """In place, so that saving costs no more as a run grows. The checkpoint has the count."""
        path = self.path / RETURNS
        try:
            with path.open("ab") as file:
                # A crash may have left too many, and a user too few.
                kept = min(first, file.tell() // RETURN.itemsize)
                file.truncate(RETURN.itemsize * kept)
                file.write(np.full(first - kept, np.nan, RETURN).data)
                file.write(returns.astype(RETURN, copy=False).data)
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise InputError(f"Cannot write {path}: {error.strerror}.") from None


def size_file(size: Size) -> str:
    return f"{SIZES_FOLDER}/{size.links}.json"


@contextlib.contextmanager
def new_folder(stem: Path) -> Iterator[Path]:
    """The first free one of `stem-1`, `stem-2` ... It goes again if it stays empty.

    It is made at once, or commands that start together would all choose the same.
    """
    for number in itertools.count(1):
        path = Path(f"{stem}-{number}")
        try:
            path.mkdir(parents=True)
            break
        except FileExistsError as error:
            if not os.path.lexists(path):  # it is a parent that is in the way
                raise InputError(f"Cannot make {path}: {error.filename} is no folder.") from None
        except OSError as error:
            raise InputError(f"Cannot make the folder {path}: {error.strerror}.") from None
    try:
        yield path
    finally:
        with contextlib.suppress(OSError):
            os.removedirs(path)
