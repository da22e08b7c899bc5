"""Running statistics of a network's inputs, and the normalisation that follows from them.

A run's wiring is fixed, so the normalisation is folded into the weights and biases of every network
before it plays. What is scored is then exactly what is exported, at no cost to a step.
"""

from typing import NamedTuple, Self

import numpy as np

from edgeevo.core.arrays import F32Array, F64Array
from edgeevo.core.model.wiring import Scaled, Wiring

SMALLEST_DEVIATION = 0.05  # so that a sensor that hardly moved is not amplified without limit
LARGEST_INPUT = 8.0  # no recorded input is normalised to more than this, in place of clipping
RESOLUTION = 1e-3  # of the mean: a smaller deviation is lost in the rounding of a folded bias


class Normalisation(NamedTuple):
    """A shift and a gain for each input. The first layer sees `(input - mean) * gain`."""

    mean: F32Array  # [input]
    gain: F32Array  # [input]

    @classmethod
    def none(cls, inputs: int) -> Self:
        """Return the normalisation that changes nothing."""
        return cls(np.zeros(inputs, np.float32), np.ones(inputs, np.float32))


class InputMoments(NamedTuple):
    """Sums and extremes of the inputs. One-hot inputs count as 0, and so are not normalised."""

    steps: F64Array  # [input], all alike
    total: F64Array
    squares: F64Array
    least: F64Array
    most: F64Array

    @classmethod
    def none(cls, inputs: int) -> Self:
        """Return the moments of no steps."""
        zeros, infinite = np.zeros(inputs), np.full(inputs, np.inf)
        return cls(zeros, zeros, zeros, infinite, -infinite)

    @classmethod
    def of(cls, wiring: Wiring, signals: F32Array) -> Self:
        """Return the moments of the inputs that follow from the raw `signals[step, signal]`."""
        seen = scaled_inputs(wiring, signals)
        sums = seen.sum(axis=0), (seen * seen).sum(axis=0)
        return cls(
            np.full(wiring.inputs, float(len(seen))), *sums, seen.min(axis=0), seen.max(axis=0)
        )

    def joined(self, other: "InputMoments") -> "InputMoments":
        """Return the moments of both sets of steps together."""
        return InputMoments(
            self.steps + other.steps,
            self.total + other.total,
            self.squares + other.squares,
            np.minimum(self.least, other.least),
            np.maximum(self.most, other.most),
        )

    def normalisation(self, smallest: float = SMALLEST_DEVIATION) -> Normalisation:
        """Return the normalisation that gives each input a mean of 0 and a deviation near 1."""
        if not self.steps[0]:
            return Normalisation.none(len(self.steps))
        mean = self.total / self.steps
        deviation = np.sqrt(np.maximum(self.squares / self.steps - mean * mean, 0))
        furthest = np.maximum(self.most - mean, mean - self.least)
        unit = np.max([deviation, furthest / LARGEST_INPUT, RESOLUTION * abs(mean)], axis=0)
        # Nothing is known of the scale of an input that never moved.
        unit = np.where(self.most > self.least, np.maximum(unit, smallest), 1.0)
        return Normalisation(mean.astype(np.float32), (1 / unit).astype(np.float32))


def scaled_inputs(wiring: Wiring, signals: F32Array) -> F64Array:
    """Return the network's inputs as `[step, input]`, with zeros for the one-hot ones."""
    inputs = np.zeros((wiring.inputs, len(signals)))  # so that a sum runs along a row
    for feature, first in zip(wiring.features, wiring.first_inputs, strict=False):
        if isinstance(feature, Scaled):
            raw = signals[:, feature.observation].astype(np.float64)
            inputs[first] = (raw.clip(feature.low, feature.high) - feature.centre) * feature.gain
    return inputs.T
