"""Reads and writes policy files, which are JSON."""

from os import PathLike
from pathlib import Path

import msgspec

from edgeevo.core.errors import InputError
from edgeevo.core.files import kinds
from edgeevo.core.files.access import read_text, require_replaceable, write_atomically
from edgeevo.core.limits import POLICY_FILE_BYTES
from edgeevo.core.model.network import Network, Node
from edgeevo.core.model.signal_stages import STAGE_KINDS, SumStage, kind_number
from edgeevo.core.model.wiring import Choices, Wiring
from edgeevo.core.policy import Origin, Policy
from edgeevo.core.serialization import Record, decode_versioned

VERSION = 4
POLICY_FILE = "policy.json"  # its name in a run folder


class StoredPolicy(Record, frozen=True):
    """The content of a policy file."""

    format: str
    version: int
    origin: Origin
    wiring: Wiring
    nodes: tuple[Node, ...]

    @classmethod
    def of(cls, policy: Policy) -> "StoredPolicy":
        """Return the stored form of a policy."""
        version = format_version(policy)
        return cls("edgeevo-policy", version, policy.origin, policy.wiring, policy.network.nodes())

    def policy(self) -> Policy:
        """Return the policy that it stores."""
        network = Network.from_nodes(self.wiring.inputs, self.wiring.action.outputs, self.nodes)
        return Policy(self.wiring, network, self.origin)


def format_version(policy: Policy) -> int:
    """Return the version to write: 4 if the policy has something that 3 lacks, and otherwise 3."""
    origin = policy.origin
    needs_4 = (
        isinstance(policy.wiring.action, Choices)
        or any(kind_number(stage) >= STAGE_KINDS.index(SumStage) for stage in policy.wiring.derived)
        or "swish" in policy.network.activations
        or origin.specifications
        or (origin.declared and origin.declared.specifications)
    )
    return 4 if needs_4 else 3


def save_policy(policy: Policy, path: str | PathLike[str]) -> None:
    """Write a policy file.

    Args:
        policy: The policy to store.
        path: A new file, or an earlier policy file to replace.

    Raises:
        InputError: If `path` holds anything but a policy file.
    """
    require_replaceable(kinds.POLICY, Path(path))
    text = msgspec.json.format(msgspec.json.encode(StoredPolicy.of(policy)), indent=1)
    write_atomically(Path(path), text + b"\n")


def load_policy(path: str | PathLike[str]) -> Policy:
    """Read a policy. The file holds only data, so opening it runs no code.

    Args:
        path: A policy file, or a run folder, which stands for its champion.

    Raises:
        InputError: If the file is missing, damaged or of a newer format.
    """
    file = Path(path) / POLICY_FILE if Path(path).is_dir() else Path(path)
    text = read_text(file, "policy file", POLICY_FILE_BYTES)
    stored = decode_versioned(text, file, StoredPolicy, "policy", VERSION)
    try:
        return stored.policy()
    except InputError as error:
        raise InputError(f"{file} is damaged: {error}") from None
