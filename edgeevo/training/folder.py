"""The run folder."""

import csv
import io
import itertools
import os
from collections.abc import Mapping
from pathlib import Path

import msgspec
import numpy as np

from edgeevo.core.arrays import Singles
from edgeevo.core.errors import InputError
from edgeevo.core.files import write_whole
from edgeevo.core.policy import Policy
from edgeevo.core.policy_file import POLICY_FILE, save_policy
from edgeevo.training.checkpoint import Checkpoint, History, load_checkpoint, save_checkpoint
from edgeevo.training.settings import settings_text

SETTINGS, CHECKPOINT, HISTORY = "settings.toml", "checkpoint.npz", "history.csv"
RETURNS, SUMMARY = "returns.f32", "summary.json"
RETURN = np.dtype("<f4")


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def claim(self, overwrite: bool) -> None:
        """Make the folder ours for a new run. Files of the user's own are never touched."""
        ours = [
            self.path / n for n in (SETTINGS, CHECKPOINT, HISTORY, RETURNS, SUMMARY, POLICY_FILE)
        ]
        try:
            taken = [file for file in ours if file.exists()]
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
        text = io.StringIO()
        table = csv.DictWriter(text, history[-1])
        table.writeheader()
        table.writerows({name: f"{value:.10g}" for name, value in row.items()} for row in history)
        write_whole(self.path / HISTORY, text.getvalue().encode())
        (self.path / SUMMARY).unlink(missing_ok=True)  # it described an earlier champion

    def summarise(self, summary: Mapping[str, object]) -> None:
        write_whole(self.path / SUMMARY, msgspec.json.format(msgspec.json.encode(summary)) + b"\n")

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
                missing = first - file.tell() // RETURN.itemsize
                file.truncate(RETURN.itemsize * min(first, first - missing))
                file.write(np.full(max(0, missing), np.nan, RETURN).data)
                file.write(returns.astype(RETURN).data)
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise InputError(f"Cannot write {path}: {error.strerror}.") from None


def unused_folder(parent: Path, stem: str) -> Path:
    names = (parent / f"{stem}-{number}" for number in itertools.count(1))
    return next(name for name in names if not name.exists())
