"""The seeds of a generation's episodes. A network's k-th does not depend on when it is played."""

import numpy as np

from edgeevo.core import limits
from edgeevo.core.arrays import Indices, Ints, Seeds
from edgeevo.core.jit import kernel
from edgeevo.core.streams import key_at


class Turns:
    """Hands out each network's first seed, its second, and so on."""

    def __init__(self, key: int, generation: int, count: int, own_starts: bool) -> None:
        self._numbering = np.uint64(key), generation, limits.EPISODES * own_starts
        self.taken = np.zeros(count, np.int64)

    def take(self, counts: Ints) -> tuple[Indices, Ints, Seeds]:
        """For each episode: its network, how many that has played before it, and its seed."""
        before, self.taken = self.taken, self.taken + counts
        return _deal(before, counts, *self._numbering)


@kernel
def _deal(
    taken: Ints, counts: Ints, key: np.uint64, generation: int, stride: int
) -> tuple[Indices, Ints, Seeds]:
    total = 0
    for count in counts:
        total += count
    players, turns = np.empty(total, np.int32), np.empty(total, np.int64)
    seeds, episode = np.empty(total, np.uint64), 0
    for player in range(len(counts)):
        for turn in range(taken[player], taken[player] + counts[player]):
            players[episode], turns[episode] = player, turn
            seeds[episode] = key_at(key_at(key, generation), turn + stride * player)
            episode += 1
    return players, turns, seeds
