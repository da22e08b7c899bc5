"""Which rows of the logs are held out of a fit, and the error on them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from edgeevo.core.arrays import Bools, F64Array
from edgeevo.sim.identification.segments import Data
from edgeevo.sim.identification.shooting import Shooting
from edgeevo.sim.identification.states import better_states

BLOCKS, HELD_BLOCKS = 10, (2, 7)  # in shorter blocks, a network can interpolate a drift
ALIKE = 0.05  # the mean squared difference of a repeat from a block, as a share of its variance
MOST_HELD = 0.7  # of the rows


class HeldOut(NamedTuple):
    """The rows on which a fit to the other rows is tested.

    Attributes:
        rows: `[row]`, a fifth of the logs and any repeats of it.
        has_repeats: Whether the logs repeat their commands.
        is_new: Whether the held-out motion is absent from the other rows. It is not if the repeats
            are too many to hold out, as in a log of one fast sine.
    """

    rows: Bools
    has_repeats: bool
    is_new: bool

    @classmethod
    def of(cls, data: Data) -> "HeldOut":
        """Hold out two blocks, with their repeats, since a network can learn a motion by heart."""
        measured = np.isfinite(data.observations).any(axis=1).cumsum()
        blocks = [measured * BLOCKS // measured[-1] == each for each in HELD_BLOCKS]
        own = np.any(blocks, axis=0)
        repeats = np.any([_repeats(data.actions, block) for block in blocks], axis=0)
        is_new = bool(np.mean(own | repeats) <= MOST_HELD)
        return cls(own | repeats if is_new else own, bool(repeats.any()), is_new)

    def hidden_from(self, shooting: Shooting) -> Shooting:
        """Return it as if these rows had not been measured."""
        data = shooting.data.without(self.rows)
        return replace(shooting, data=data, segments=shooting.segments.reading(data))

    def errors(self, trained: Shooting, whole: Shooting) -> F64Array:
        """Return the errors in these rows. Only the states are fitted to those of `whole`."""
        segments, errors = whole.segments, on_all_rows(trained, whole).errors()
        return errors[self.rows[segments.rows] & segments.is_inside]


def on_all_rows(trained: Shooting, whole: Shooting) -> Shooting:
    """Return a fit with the readings of `whole`, and with its states fitted to them."""
    on_all = replace(trained, data=whole.data, segments=whole.segments)
    return better_states(on_all, replace(on_all, states=whole.states))


def _repeats(commands: F64Array, block: Bools) -> Bools:
    """Return the rows elsewhere in which the commands run as they do in a block."""
    rows, first, length = len(commands), int(block.argmax()), int(block.sum())
    found = np.zeros(rows, bool)
    if length < 2 or not np.ptp(commands[block], axis=0).any():
        return found
    scaled = (commands - commands[block].mean(axis=0)) / (commands.std(axis=0) + 1e-300)
    pattern, size = scaled[block], 1 << rows.bit_length()
    spectra = np.fft.rfft(scaled, size, axis=0) * np.fft.rfft(pattern, size, axis=0).conj()
    products = np.fft.irfft(spectra.sum(axis=1), size)[: rows - length + 1]
    squares, own = np.append(0, np.sum(scaled**2, axis=1).cumsum()), np.sum(pattern**2)
    differences = squares[length:] - squares[:-length] - 2 * products + own
    for start in np.flatnonzero(differences < ALIKE * own):
        if abs(start - first) >= length:
            found[start : start + length] = True
    return found
