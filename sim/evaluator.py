"""What every way of playing episodes has in common."""

from typing import NamedTuple, Protocol

import numpy as np

from edgeevo.core.arrays import Bools, Doubles, Indices, Ints, Seeds
from edgeevo.core.batch import Networks
from edgeevo.core.stages import Wiring
from edgeevo.sim.task import Task


class Episodes(NamedTuple):
    returns: Doubles  # [episode]: the sum of its rewards
    steps: Ints  # [episode]
    succeeded: Bools  # [episode]: by the task's `success` and `hold`

    @classmethod
    def blank(cls, count: int) -> "Episodes":
        return cls(np.zeros(count), np.zeros(count, np.int64), np.zeros(count, np.bool_))


class Evaluator(Protocol):
    """Lanes on the host, or a board. An episode depends only on its network and its seed."""

    def play(
        self, task: Task, wiring: Wiring, networks: Networks, players: Indices, seeds: Seeds
    ) -> Episodes:
        """Episode i is played from `seeds[i]` by the network `players[i]`."""
        ...
