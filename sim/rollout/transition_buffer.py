"""Recording the transitions that a kernel plays.

The lengths of episodes are not known beforehand. So each thread appends rows to a page of its own,
which grows, and the rows are put in order at the end. Memory follows the steps that are played,
not the step limit.
"""

from typing import NamedTuple

import numpy as np

from edgeevo.core.arrays import F32Array, Ints, U64Array
from edgeevo.core.jit.decorators import compiled, inline, out_of_line
from edgeevo.core.jit.simd import LANES
from edgeevo.core.jit.vector_math import from_bits
from edgeevo.core.model.wiring import Wiring
from edgeevo.sim.backends.abi import REWARD, STATUS, STEP_COUNT
from edgeevo.sim.episodes import FIRST_OBSERVATION, REWARD_COLUMN, STATUS_COLUMN, Transitions

STEP_ROWS = 2 * LANES  # the most that a step adds: for each lane a transition and an episode's end
FIRST_ROWS = 1 << 12


class BufferPage(NamedTuple):
    """One thread's rows. It has none if nothing is recorded."""

    used: Ints  # [1]
    place: Ints  # [row, (episode, step)]
    table: F32Array  # [row, column], as `Transitions.from_table` reads it


NO_PAGE = BufferPage(
    np.zeros(1, np.int64), np.empty((0, 2), np.int64), np.empty((0, 0), np.float32)
)


class TransitionBuffer:
    """The pages of all threads. Each takes a new page, and adds it to `pages` when it is done."""

    def __init__(self, wiring: Wiring, episodes: int, max_steps: int) -> None:
        self.pages: list[BufferPage] = []
        self._observations = len(wiring.observations)
        self._columns = FIRST_OBSERVATION + self._observations + wiring.action.size
        self._rows = STEP_ROWS + min(FIRST_ROWS, episodes * (max_steps + 1)) if episodes else 0

    def new_page(self) -> BufferPage:
        """Return an empty page."""
        table = np.empty((self._rows, self._columns), np.float32)
        return BufferPage(np.zeros(1, np.int64), np.empty((self._rows, 2), np.int64), table)

    def transitions(self, steps: Ints) -> Transitions:
        """Return the rows of all pages in order, given the number of steps in each episode."""
        first, count = (steps + 1).cumsum() - (steps + 1), (steps + 1).sum()
        assert sum(page.used[0] for page in self.pages) == count
        table = np.empty((count, self._columns), np.float32)
        for (used,), place, rows in self.pages:
            table[first[place[:used, 0]] + place[:used, 1]] = rows[:used]
        return Transitions.from_table(table, self._observations)


@inline
def is_full(page: BufferPage) -> bool:
    """Return whether a page that records may lack room for another step."""
    return bool(0 < len(page.place) < page.used[0] + STEP_ROWS)


@compiled
def enlarged(page: BufferPage) -> BufferPage:
    """Return a copy of a page with twice the room."""
    rows, columns = 2 * len(page.place), page.table.shape[1]
    place, table = np.empty((rows, 2), np.int64), np.empty((rows, columns), np.float32)
    for row in range(page.used[0]):
        place[row, 0], place[row, 1] = page.place[row, 0], page.place[row, 1]
        for column in range(columns):
            table[row, column] = page.table[row, column]
    return BufferPage(page.used, place, table)


@out_of_line
def record_observation(
    page: BufferPage, observations: F32Array, state: U64Array, lane: int, episode: int
) -> None:
    """Add a row for a lane's observation, with no action or reward yet."""
    used, table = page.used[0], page.table
    page.used[0] = used + 1
    page.place[used, 0], page.place[used, 1] = episode, state[STEP_COUNT, lane]
    for column in range(table.shape[1]):
        table[used, column] = 0
    table[used, STATUS_COLUMN] = np.int64(state[STATUS, lane])
    for index in range(len(observations)):
        table[used, FIRST_OBSERVATION + index] = observations[index, lane]


@out_of_line
def record_actions(page: BufferPage, actions: F32Array, state: U64Array, lanes: int) -> None:
    """Add actions and rewards to the last rows, which are those of the first `lanes` lanes."""
    table, first = page.table, page.table.shape[1] - len(actions)
    for lane in range(lanes):
        row = page.used[0] - lanes + lane
        table[row, REWARD_COLUMN] = from_bits(state[REWARD, lane])
        for index in range(len(actions)):
            table[row, first + index] = actions[index, lane]
