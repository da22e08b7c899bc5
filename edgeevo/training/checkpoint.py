"""The checkpoint: a zip of one JSON heading and plain arrays, which `numpy.load` opens."""

import io
import math
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np

from edgeevo.core.errors import InputError
from edgeevo.core.files.access import write_atomically
from edgeevo.core.model.network import Network, Node
from edgeevo.core.model.wiring import Wiring
from edgeevo.core.policy import Origin
from edgeevo.core.serialization import Record, decode_versioned
from edgeevo.methods.base import Arrays
from edgeevo.training.budget import Budget
from edgeevo.training.history import RunHistory, SpeciesCount
from edgeevo.training.state import Tally, TrainState
from edgeevo.training.validation import Front, Validated, added_to_front

VERSION = 3


@dataclass(frozen=True)
class Checkpoint:
    """A run after a whole generation. It is plain data, so reading it needs no method's code."""

    origin: Origin
    settings: dict[str, Any]  # of the method
    budget: Budget
    wiring: Wiring
    learner: Arrays
    state: TrainState = field(default_factory=TrainState)
    history: RunHistory = field(default_factory=RunHistory)
    front: Front = ()
    played: int | None = None  # every episode so far, in a low-budget run
    rig: str = ""  # the one that they were played on
    own_method: str = ""  # the name of the method's class, if it is the user's own


class _StoredNetwork(Record, frozen=True):
    nodes: tuple[Node, ...]
    returns: list[float]
    success: float
    penalised: list[float] | None = None

    @classmethod
    def of(cls, each: Validated) -> "_StoredNetwork":
        penalised = None if each.penalised is None else each.penalised.tolist()
        return cls(each.network.nodes(), each.returns.tolist(), each.success, penalised)


class _Heading(Record, frozen=True):
    format: str
    version: int
    origin: Origin
    method: dict[str, Any]
    budget: dict[str, int | float | Literal["inf", "-inf"] | None]  # as given: steps may be 1e6
    wiring: Wiring
    tally: Tally
    champion: _StoredNetwork | None
    leader: _StoredNetwork | None
    history: tuple[dict[str, int | float], ...]
    played: int | None = None
    rig: str = ""
    front: tuple[_StoredNetwork, ...] = ()
    species: tuple[SpeciesCount, ...] = msgspec.field(default=(), name="census")
    own_method: str = ""


def save_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    """Write a checkpoint in one step, so that a crash leaves the last one whole."""
    tally, champion, leader = checkpoint.state
    heading = _Heading(
        format="edgeevo-checkpoint",
        version=VERSION,
        origin=checkpoint.origin,
        method=checkpoint.settings,
        budget={name: _as_json(each) for name, each in plain_settings(checkpoint.budget).items()},
        wiring=checkpoint.wiring,
        tally=tally,
        champion=_StoredNetwork.of(champion) if champion else None,
        leader=_StoredNetwork.of(leader) if leader else None,
        history=checkpoint.history.rows,
        played=checkpoint.played,
        rig=checkpoint.rig,
        front=tuple(map(_StoredNetwork.of, checkpoint.front)),
        species=checkpoint.history.species,
        own_method=checkpoint.own_method,
    )
    content = io.BytesIO()
    text = np.frombuffer(msgspec.json.encode(heading), np.uint8)
    np.savez(content, heading=text, allow_pickle=False, **checkpoint.learner)
    write_atomically(path, content.getvalue())


def plain_settings(settings: object) -> dict[str, Any]:
    """Return a method's or a budget's fields as a file holds them, without numpy's numbers."""
    plain: dict[str, Any] = msgspec.to_builtins(settings, enc_hook=lambda number: number.tolist())
    return plain


def _as_json(limit: float | None) -> Any:
    """JSON has no infinity, and null would mean the task's own target."""
    return str(limit) if limit and math.isinf(limit) else limit


def load_checkpoint(path: Path, *, learner: bool = True) -> Checkpoint:
    """Read a checkpoint. Leave out the `learner`, most of the file, only to describe the run."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            text = archive["heading"].tobytes()
            arrays = {name: archive[name] for name in archive if learner and name != "heading"}
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(f"{path.parent} is no run folder: it has no {path.name}.") from None
    except (OSError, ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot read the checkpoint {path}: {error}") from None
    heading = decode_versioned(text, path, _Heading, "checkpoint", VERSION)
    budget: dict[str, Any] = {
        name: float(limit) if isinstance(limit, str) else limit
        for name, limit in heading.budget.items()
    }

    def validated(stored: _StoredNetwork) -> Validated:
        wiring, worst = heading.wiring, heading.method.get("worst", 1.0)
        network = Network.from_nodes(wiring.inputs, wiring.action.outputs, stored.nodes)
        penalised = None if stored.penalised is None else np.array(stored.penalised)
        return Validated(network, np.array(stored.returns), stored.success, worst, penalised)

    champion, leader = (validated(x) if x else None for x in (heading.champion, heading.leader))
    front = tuple(map(validated, heading.front))
    return Checkpoint(
        origin=heading.origin,
        settings=heading.method,
        budget=Budget(**budget),
        wiring=heading.wiring,
        learner=arrays,
        state=TrainState(heading.tally, champion, leader),
        history=RunHistory(heading.history, heading.species),
        front=added_to_front(front, champion) if champion else (),  # the oldest have no front
        played=heading.played,
        rig=heading.rig,
        own_method=heading.own_method,
    )
