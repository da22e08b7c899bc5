"""Recording the transitions of episodes whose lengths are not known beforehand.

Each thread adds rows to a page of its own, in the order that its lanes meet them. So memory follows
the steps that are played, not the step limit.
"""

import threading
from typing import NamedTuple

import numpy as np

from edgeevo.core.arrays import Ints, Singles, Words
from edgeevo.core.block import Block
from edgeevo.core.jit import compiled, inline
from edgeevo.core.stages import Wiring
from edgeevo.core.vectors import LANES
from edgeevo.sim.evaluator import Transitions
from edgeevo.sim.plant_template import AGE, STATUS

TICK_ROWS = 2 * LANES  # at most: each lane's step, and the end of its episode
FIRST_ROWS = 1 << 12
REWARD_COLUMN, STATUS_COLUMN, FIRST_OBSERVATION = range(3)  # the action comes last


class Page(NamedTuple):
    """It has no rows if nothing is recorded."""

    used: Ints  # [1]
    place: Ints  # [row, (episode, age)]
    numbers: Singles  # [row, column]


class Log:
    """Kernels hand in pages. A board's episode may be played again, so boards write by place.

    For them, `observations`, `actions`, `rewards` and `status` begin with `[episode, age]`.
    """

    def __init__(self, wiring: Wiring, episodes: int, max_steps: int) -> None:
        self.wanted = episodes > 0
        self.pages: list[Page] = []
        self._first_action = FIRST_OBSERVATION + len(wiring.observations)
        self._shape = episodes, max_steps + 1, self._first_action + wiring.action.size
        self._table: Singles | None = None
        self._lock = threading.Lock()

    def new_page(self) -> Page:
        rows = FIRST_ROWS * self.wanted
        numbers = np.empty((rows, self._shape[2]), np.float32)
        return Page(np.zeros(1, np.int64), np.empty((rows, 2), np.int64), numbers)

    def transitions(self, steps: Ints) -> Transitions:
        first, count = (steps + 1).cumsum() - (steps + 1), (steps + 1).sum()
        if self.pages:
            assert sum(page.used[0] for page in self.pages) == count
            numbers = np.empty((count, self._shape[2]), np.float32)
            for (used,), place, written in self.pages:
                numbers[first[place[:used, 0]] + place[:used, 1]] = written[:used]
        else:
            episode = np.arange(len(steps)).repeat(steps + 1)
            numbers = self._by_place()[episode, np.arange(count) - first[episode]]
        *columns, status = self._split(numbers)
        return Transitions._make([*map(np.ascontiguousarray, columns), status.astype(np.int32)])

    def __getattr__(self, name: str) -> Singles:
        if name not in Transitions._fields:
            raise AttributeError(name)
        return self._split(self._by_place())[Transitions._fields.index(name)]

    def _by_place(self) -> Singles:
        with self._lock:
            if self._table is None:
                self._table = np.zeros(self._shape, np.float32)
            return self._table

    def _split(self, numbers: Singles) -> list[Singles]:
        """In the order of `Transitions`."""
        seen, action = slice(FIRST_OBSERVATION, self._first_action), slice(self._first_action, None)
        return [numbers[..., part] for part in (seen, action, REWARD_COLUMN, STATUS_COLUMN)]


@inline
def is_full(page: Page) -> bool:
    return bool(0 < len(page.place) < page.used[0] + TICK_ROWS)


@compiled
def enlarged(page: Page) -> Page:
    rows = 2 * len(page.place)
    place, numbers = (
        np.empty((rows, 2), np.int64),
        np.empty((rows, page.numbers.shape[1]), np.float32),
    )
    for row in range(page.used[0]):
        place[row, 0], place[row, 1] = page.place[row, 0], page.place[row, 1]
        for column in range(numbers.shape[1]):
            numbers[row, column] = page.numbers[row, column]
    return Page(page.used, place, numbers)


@inline
def note_observation(page: Page, block: Block, words: Words, lane: int, episode: int) -> None:
    """A new row, with no action or reward yet."""
    row, numbers = page.used[0], page.numbers[page.used[0]]
    page.used[0] += 1
    page.place[row, 0], page.place[row, 1] = episode, words[AGE, lane]
    numbers[REWARD_COLUMN], numbers[STATUS_COLUMN] = 0, np.int64(words[STATUS, lane])
    for index in range(len(block.observation)):
        numbers[FIRST_OBSERVATION + index] = block.observation[index, lane]
    for column in range(FIRST_OBSERVATION + len(block.observation), len(numbers)):
        numbers[column] = 0


@inline
def note_outcomes(page: Page, block: Block, rewards: Singles, lanes: int) -> None:
    """Complete the last rows, which are those of the first `lanes` lanes."""
    for lane in range(lanes):
        numbers = page.numbers[page.used[0] - lanes + lane]
        numbers[REWARD_COLUMN] = rewards[lane]
        for index in range(len(block.action)):
            numbers[FIRST_OBSERVATION + len(block.observation) + index] = block.action[index, lane]
