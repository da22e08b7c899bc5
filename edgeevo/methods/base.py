"""What the training loop asks of a method. It knows methods through these two classes alone."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from edgeevo.core.arrays import F64Array
from edgeevo.core.errors import InputError
from edgeevo.core.inference.packing import Networks
from edgeevo.core.model.network import Network
from edgeevo.core.model.wiring import Wiring
from edgeevo.core.policy import Policy
from edgeevo.sim.evaluators.base import Evaluator
from edgeevo.sim.task import Task

Arrays = Mapping[str, NDArray[Any]]


class Generation(NamedTuple):
    """What a learner reports of one generation, or of a like stretch of training."""

    returns: F64Array
    """Those of all its training episodes, in the order played."""
    steps: int
    """The steps of those episodes."""
    effort: int = 0
    """What learning cost besides, counted in steps of the same plant."""

    @classmethod
    def join(cls, parts: "Sequence[Generation]") -> "Generation":
        """Return several stretches of training as one."""
        returns, steps, effort = zip(*parts, strict=True)
        return cls(np.concatenate(returns), sum(steps), sum(effort))


class Leader(NamedTuple):
    """The best network of a search so far, as validation found it."""

    network: Network
    success: float
    scale: float
    """What training has gained, against which a loss of score is large or small."""


class Learner(ABC):
    """The state of a method's search. Four methods are required, and the rest are optional."""

    wiring: Wiring
    """The inputs and actions that all of its networks share."""
    task: Task
    """Training may replace it between generations, as when it phases imperfections in."""
    keeps_sizes = False
    """Whether its networks differ in size, so that a run keeps the best of each size."""
    pruning = 0.0
    """The effort to spend on pruning its champion, as a share of the search's."""
    baseline: Network | None = None
    """The PID or the policy that it starts from, whose score no smaller network may fall below."""
    wants_probes = False
    """Whether short fresh searches should race this one. That needs the two methods on probes."""
    ends_by_itself = False
    """Whether it has a schedule of its own, which a run without a stated budget follows."""
    finished = False
    """Whether that schedule has come to its end."""

    @abstractmethod
    def advance(self, evaluator: Evaluator) -> Generation:
        """Play one generation's episodes on the evaluator, and learn from them."""

    @abstractmethod
    def candidates(self, most: int) -> Networks:
        """Return the most promising networks of the moment, best first, to be validated."""

    @abstractmethod
    def snapshot(self) -> Arrays:
        """Return all that `restore` needs to go on exactly. Later steps must not change it."""

    @abstractmethod
    def restore(self, snapshot: Arrays) -> None:
        """Go on from a snapshot."""

    def refine(self, resolution: float) -> bool:
        """On a plateau, spend more if noise could hide gains of this size. Say whether it did."""
        return False

    def restart(self) -> None:  # noqa: B027 - optional
        """Start a new search, on a plateau that `refine` does not help with."""

    def mark_best(self, leader: Leader) -> None:  # noqa: B027 - optional
        """Be told that a candidate is the best of this search so far."""

    def start_probe(self) -> None:
        """Set the search aside, and start a new one."""
        raise NotImplementedError

    def end_probe(self, keep: bool) -> None:
        """Keep the new search, or go back to the one that was set aside."""
        raise NotImplementedError

    def final_policy(self, policy: Policy) -> Policy:
        """Return one of its networks, with its wiring, in the form that is handed out."""
        return policy

    def metrics(self) -> Mapping[str, float]:
        """Return the method's own columns of the history."""
        return {}

    def species_sizes(self) -> Mapping[int, int]:
        """Return the members of each species, by its number, if the method has species."""
        return {}


class Method(ABC):
    """A way of finding a policy. A subclass is a frozen dataclass of settings, and has a `name`.

    Its flags, its settings files and its part of a checkpoint all follow from its fields.
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]
    name: ClassVar[str]
    """What commands and run folders call it."""
    learns_between_steps: ClassVar[bool] = False
    """If so, it cannot train on a board or a rig, which play whole episodes."""

    @abstractmethod
    def learner(self, task: Task, seed: int, wiring: Wiring | None = None) -> Learner:
        """Start a search. A resumed run passes the wiring that it began with."""

    def unsuitable(self, task: Task) -> str | None:
        """Return the reason why it cannot train on this task, if there is one."""
        return None

    def worst_share(self) -> float:
        """Return the share of the episodes, the worst, whose mean it ranks networks by."""
        return 1.0

    def is_plain(self) -> bool:
        """Return whether its champion is simply the best, however large or restless that is."""
        return True

    def for_whole_episodes(self) -> Self:
        """Return the settings for an evaluator that can only play whole episodes."""
        return self

    def for_few_episodes(self) -> Self:
        """Return the settings for a low-budget run."""
        return self

    def generation_episodes(self) -> int:
        """Return how many episodes a generation of a low-budget run plays."""
        raise InputError(
            f"{self.name} does not say how many episodes it plays, so it has no total."
        )

    def limited_to(self, links: int) -> Self:
        """Return settings that grow no network with more links, or itself if it grows none."""
        return self
