"""The run folder: its files, its lock, and what goes when its champion changes."""

import contextlib
import csv
import io
import itertools
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import filelock
import msgspec

from edgeevo.core.errors import InputError
from edgeevo.core.files import kinds
from edgeevo.core.files.access import (
    FileInUseError,
    FileKind,
    read_text,
    remove_outputs,
    require_replaceable,
    write_atomically,
)
from edgeevo.core.files.firmware import remove_firmware
from edgeevo.core.policy import Policy
from edgeevo.core.policy_file import POLICY_FILE, load_policy, save_policy
from edgeevo.training.checkpoint import Checkpoint, load_checkpoint, save_checkpoint
from edgeevo.training.config_file import settings_text
from edgeevo.training.history import RunHistory
from edgeevo.training.pareto import Size
from edgeevo.training.returns import ReturnLog

SETTINGS, CHECKPOINT, HISTORY = "settings.toml", "checkpoint.npz", "history.csv"
RETURNS, SUMMARY = "returns.f32", "summary.json"
SPECIES, SIZES, SIZES_FOLDER = "species.csv", "sizes.csv", "sizes"
ADAPTATION_FILE = "adaptation.json"  # which marks the folder of `edgeevo rig adapt`
LOCK = ".edgeevo.lock"
C_FOLDER, ONNX_FOLDER, FIRMWARE_FOLDER = "c", "onnx", "firmware"  # as `edgeevo run` adds them
REPORT_FILE, BOARD_TESTS_FILE = "report.html", "boards.json"

TABLE_BYTES = 256 << 20

# The tables come first: on Windows, one that is open in a spreadsheet cannot be deleted.
_KINDS = {
    HISTORY: FileKind.starting_with("a run's history", rb"\W*generation\W+env_steps"),
    SPECIES: FileKind.starting_with("a run's species", rb"\W*generation\W+species\W+members"),
    SIZES: FileKind.starting_with("a run's sizes", rb"\W*links\W+hidden\W+score\W+success"),
    SETTINGS: FileKind.starting_with(
        "a run's settings", rb'(task = [^\n]*\n)?method = "[^\n]*\nseed = \d+\s+frame_skip = '
    ),
    SUMMARY: FileKind.starting_with("a run's summary", rb'\s*{\s*"score":[^{]*"stopped_by":'),
    POLICY_FILE: kinds.POLICY,
    RETURNS: FileKind("a run's returns", lambda path: path.with_name(CHECKPOINT).exists()),
    CHECKPOINT: FileKind.starting_with("a checkpoint", rb"PK\x03\x04.{26}heading\.npy"),
}


class RunFolder:
    """Reads and writes the files of one run."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._published: dict[Path, bytes] = {}  # the digest of each policy that was written

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keep every other run out of the folder. The lock ends with the process that holds it."""
        lock = filelock.FileLock(self.path / LOCK, blocking=False)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            raise InputError(
                f"Another run is using {self.path}. Wait for it, stop it, or choose another --out."
            ) from None
        except OSError as error:
            raise InputError(f"Cannot use the run folder {self.path}: {error.strerror}.") from None
        try:
            for draft in self.path.glob(".*.draft"):  # left by a run that was killed
                draft.unlink(missing_ok=True)
            yield
        finally:
            lock.release()

    def claim(self, overwrite: bool) -> None:
        """Empty the locked folder for a new run. Files of the user's own are never touched."""
        taken = [file for file in self._files() if file.exists()]
        if taken and not overwrite:
            raise InputError(
                f"{self.path} already holds {taken[0].name}. Choose another --out, go on with "
                "that run by `edgeevo resume`, or replace it with --overwrite."
            )
        self.require_writable()
        for file, kind in self._files().items():
            remove_outputs(kind, file)
        if taken:
            self._remove_exports()
            remove_outputs(kinds.BOARD_TESTS, self.path / BOARD_TESTS_FILE)

    def require_writable(self) -> None:
        """Refuse a folder in which a file of the user's has the name of one of a run's."""
        for file, kind in self._files().items():
            require_replaceable(kind, file)

    def _files(self) -> dict[Path, FileKind]:
        sizes = dict.fromkeys(self._size_files(), kinds.POLICY)
        return {self.path / name: kind for name, kind in _KINDS.items()} | sizes

    def _remove_exports(self) -> None:
        """What was made from a champion must not stay beside its successor, ready to be flashed."""
        remove_outputs(kinds.REPORT, self.path / REPORT_FILE)
        remove_outputs(kinds.C_EXPORT, *(self.path / C_FOLDER).glob("*"))
        remove_outputs(kinds.ONNX_EXPORT, *(self.path / ONNX_FOLDER).glob("*"))
        remove_firmware(self.path / FIRMWARE_FOLDER)
        for name in C_FOLDER, ONNX_FOLDER, FIRMWARE_FOLDER:
            with contextlib.suppress(OSError):  # it is not there, or holds files of the user's
                (self.path / name).rmdir()

    def save(self, checkpoint: Checkpoint, returns: ReturnLog) -> None:
        """Write what `resume` needs, and the settings that would repeat the run."""
        returns.save(self.path / RETURNS, checkpoint.state.tally.episodes)
        save_checkpoint(checkpoint, self.path / CHECKPOINT)
        self._write_record(SETTINGS, settings_text(checkpoint).encode())

    def publish(self, champion: Policy, history: RunHistory, sizes: Sequence[Size]) -> None:
        """Write the run's results so far."""
        path = self.path / POLICY_FILE
        if path not in self._published and path.exists():
            with contextlib.suppress(InputError):
                self._published[path] = load_policy(path).digest
        if self._published.get(path) != champion.digest:
            self._remove_exports()
        save_policy(champion, path)
        self._published[path] = champion.digest
        columns = list(dict.fromkeys(name for row in history.rows for name in row))
        self._write_table(HISTORY, columns, (map(row.get, columns) for row in history.rows))
        (self.path / SUMMARY).unlink(missing_ok=True)  # it described an earlier champion
        if sizes:
            self._publish_sizes(sizes)
        if history.species:
            rows = (
                (count.generation, *each)
                for count in history.species
                for each in zip(count.species, count.members, strict=True)
            )
            self._write_table(SPECIES, ("generation", "species", "members"), rows)

    def _publish_sizes(self, sizes: Sequence[Size]) -> None:
        """Write them in an order that never leaves the table naming a missing file."""
        named = {size_file(size): size for size in sizes}
        digests = {self.path / name: size.policy.digest for name, size in named.items()}
        for path, size in zip(digests, sizes, strict=True):
            if self._published.get(path) != digests[path]:
                save_policy(size.policy, path)
        rows = ((s.links, s.hidden, s.score, s.success, name) for name, s in named.items())
        self._write_table(SIZES, ("links", "hidden", "score", "success", "file"), rows)
        for outdone in {*self._size_files()} - digests.keys():
            outdone.unlink()
            self._published.pop(outdone, None)
        self._published |= digests

    def sizes(self) -> tuple[Size, ...]:
        """Read the best policy at each size, if the run kept any."""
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
        self._write_record(name, text.getvalue().encode())

    def _write_record(self, name: str, content: bytes) -> None:
        """For a file that the checkpoint can give again, and so is not worth ending a run for."""
        try:
            write_atomically(self.path / name, content)
        except FileInUseError:
            warnings.warn(
                f"{self.path / name} is open in another program, and so is not kept up to date. "
                "Once it is closed, the run's next save or `edgeevo resume` writes it.",
                stacklevel=1,
            )

    def summarise(self, summary: Mapping[str, object]) -> None:
        """Write `summary.json`, which marks the run as finished."""
        write_atomically(
            self.path / SUMMARY, msgspec.json.format(msgspec.json.encode(summary)) + b"\n"
        )

    def description(self) -> Checkpoint:
        """Read the checkpoint without its learner."""
        if (self.path / ADAPTATION_FILE).exists():
            raise InputError(
                f"{self.path} is the folder of `edgeevo rig adapt`, and not of one training run. "
                "To resume it, give that command again with the same --out."
            )
        return load_checkpoint(self.path / CHECKPOINT, learner=False)

    def load(self) -> tuple[Checkpoint, ReturnLog]:
        """Read all that `resume` needs."""
        checkpoint = load_checkpoint(self.path / CHECKPOINT)
        return checkpoint, ReturnLog.load(self.path / RETURNS, checkpoint.state.tally.episodes)


def size_file(size: Size) -> str:
    """Return the path of a size's policy within the run folder."""
    return f"{SIZES_FOLDER}/{size.links}.json"


@contextlib.contextmanager
def new_folder(stem: Path) -> Iterator[Path]:
    """Make the first free one of `stem-1`, `stem-2` ..., and remove it again if it stays empty.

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
