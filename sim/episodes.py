"""The results of playing episodes: their returns and, if they were recorded, their transitions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edgeevo.core.arrays import Bools, F32Array, F64Array, Indices, Ints
from edgeevo.core.inference.offline_signals import signals_over
from edgeevo.core.model.wiring import Wiring
from edgeevo.sim.backends.abi import RUNNING

# The columns of a table that transitions are recorded in. The action follows the observations.
REWARD_COLUMN, STATUS_COLUMN, FIRST_OBSERVATION = range(3)


class Transitions(NamedTuple):
    """Whole episodes, end to end. An episode of n steps has n + 1 rows, one per observation."""

    observations: F32Array  # [row, observation]
    actions: F32Array  # [row, number]: the action that followed; 0 in an episode's last row
    rewards: F32Array  # [row]: the reward for that action
    status: Indices  # [row]: RUNNING, but TERMINATED or TRUNCATED in an episode's last row

    @classmethod
    def from_table(cls, table: F32Array, observations: int) -> "Transitions":
        """Split a recorded table, whose rows hold so many observations, into its columns."""
        first_action = FIRST_OBSERVATION + observations
        return cls(
            table[:, FIRST_OBSERVATION:first_action].copy(),
            table[:, first_action:].copy(),
            table[:, REWARD_COLUMN].copy(),
            table[:, STATUS_COLUMN].astype(np.int32),
        )

    @classmethod
    def join(cls, parts: "Sequence[Transitions]") -> "Transitions":
        """Return the parts end to end."""
        return cls._make(map(np.concatenate, zip(*parts, strict=True)))

    def rows(self, which: slice | Ints | Bools) -> "Transitions":
        """Return some of the rows."""
        return Transitions._make(column[which] for column in self)


class Episodes(NamedTuple):
    """The outcome of each of several episodes."""

    returns: F64Array  # [episode]: the sum of its rewards
    steps: Ints  # [episode]
    succeeded: Bools  # [episode]: by the task's `success` and `hold`
    transitions: Transitions | None = None

    @classmethod
    def blank(cls, count: int) -> "Episodes":
        """Return zeros for an evaluator to fill in."""
        return cls(np.zeros(count), np.zeros(count, np.int64), np.zeros(count, np.bool_))

    @classmethod
    def join(cls, parts: "Sequence[Episodes]") -> "Episodes":
        """Return the parts end to end."""
        returns, steps, succeeded, recorded = zip(*parts, strict=True)
        joined = Transitions.join(recorded) if recorded[0] else None
        return cls(np.concat(returns), np.concat(steps), np.concat(succeeded), joined)


def group_by_length(lengths: Ints) -> list[Ints]:
    """Group indices so that padding each group to its longest at most doubles the work."""
    sizes = np.frexp(lengths)[1]
    return [np.flatnonzero(sizes == size) for size in np.unique(sizes)]


def with_signals(wiring: Wiring, saved: Transitions) -> Transitions:
    """Return whole episodes with all of the wiring's signals in place of their observations."""
    if not wiring.derived:
        return saved
    ends = np.flatnonzero(saved.status != RUNNING) + 1
    lengths = np.diff(ends, prepend=0)
    signals = np.empty((len(saved.status), len(wiring.signals)), np.float32)
    for episodes in group_by_length(lengths):
        end, length = ends[episodes, None], lengths[episodes, None]
        rows = end - length + np.arange(length.max())
        padded = np.minimum(rows, end - 1)
        computed = signals_over(wiring, saved.observations[padded], saved.actions[padded])
        signals[rows[rows < end]] = computed[rows < end]
    return saved._replace(observations=signals)
