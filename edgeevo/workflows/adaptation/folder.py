"""The folder of an adaptation: its episodes, each round's fit and policy, and its progress."""

from pathlib import Path

import msgspec

from edgeevo.core.errors import InputError
from edgeevo.core.files import kinds
from edgeevo.core.files.access import read_text, require_replaceable, write_atomically
from edgeevo.core.policy import Policy
from edgeevo.core.policy_file import POLICY_FILE, load_policy, save_policy
from edgeevo.core.serialization import decode_versioned
from edgeevo.sim.logs import EPISODES_FOLDER
from edgeevo.training.run_folder import ADAPTATION_FILE, LOCK

FITTED_FILE = "fitted.toml"

_VERSION = 1
_PROGRESS_BYTES = 64 << 20


class Episode(msgspec.Struct, frozen=True):
    """An episode that the rig played to its end."""

    file: str
    policy: int  # the round that trained it, or 0 for the one that the run started from
    score: float


class Round(msgspec.Struct, frozen=True):
    """What followed from one episode on the rig. A policy is named by the round that trained it.

    Attributes:
        episode: The episode, with its `policy` and its `score`.
        misfit: The error of the fit to all episodes so far, as a multiple of the sensors' noise.
            It is None if the episodes are too short to fit, or the fit does not follow them.
        best: The best of the policies that the rig has played.
        success: The share of episodes in which that succeeds, across the fit's uncertainty.
        confirmed: Whether that share is enough, and the rig's scores agree with the simulation's.
        next: The policy that the rig is to play next.
    """

    episode: Episode
    misfit: float | None
    best: int
    success: float
    confirmed: bool
    next: int


class Progress(msgspec.Struct, kw_only=True):
    """The content of `adaptation.json`."""

    format: str = "edgeevo-adaptation"
    version: int = _VERSION
    settings: dict[str, str]  # which a run must keep when it is resumed
    played: int = 0  # counted before the rig is armed, so that an interruption leaves none out
    episodes: list[Episode] = []
    rounds: list[Round] = []


class AdaptationFolder:
    """Reads and writes the files of one adaptation."""

    def __init__(self, path: Path, start: Policy, settings: dict[str, str]) -> None:
        """Begin a run in an empty folder, or take up the one with these settings that is there."""
        self.path, self.episodes, self.online = path, path / EPISODES_FOLDER, path / "online"
        self._file, self.progress = path / ADAPTATION_FILE, Progress(settings=settings)
        if self._file.exists():
            text = read_text(self._file, "adaptation", _PROGRESS_BYTES)
            stored = decode_versioned(text, self._file, Progress, "adaptation", _VERSION)
            if stored.played:
                self.progress = stored
        elif taken := [each.name for each in path.iterdir() if each.name != LOCK]:
            raise InputError(f"{path} already holds {taken[0]}. Choose a new or empty --out.")
        for name, value in settings.items():
            if (before := self.progress.settings.get(name)) != value:
                raise InputError(
                    f"{path} holds an adaptation whose {name} is {before}, and not {value}. Give "
                    "the same to resume it, or choose another --out."
                )
        require_replaceable(kinds.POLICY, path / POLICY_FILE)
        self.save()
        self.save_policy(0, start)

    def save(self) -> None:
        """Write the progress."""
        write_atomically(self._file, msgspec.json.format(msgspec.json.encode(self.progress)))

    def count_episode(self) -> None:
        """Record that the rig is about to play an episode."""
        self.progress.played += 1
        self.save()

    def fitted(self, number: int) -> Path:
        """Return the path of a round's fitted task, which the policy that it trained names."""
        return self.path / "rounds" / str(number) / FITTED_FILE

    def policy(self, number: int) -> Policy:
        """Read the policy that a round trained."""
        return load_policy(self.fitted(number).with_name(POLICY_FILE))

    def save_policy(self, number: int, policy: Policy) -> None:
        """Write the policy that a round trained."""
        save_policy(policy, self.fitted(number).with_name(POLICY_FILE))
