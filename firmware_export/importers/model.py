"""What an importer returns."""

from collections.abc import Callable
from typing import NamedTuple

from edgeevo.core.arrays import F32Array, F64Array
from edgeevo.core.policy import Policy
from edgeevo.firmware_export.importers.network_builder import Affine, NetworkBuilder


class ModelInput(NamedTuple):
    """One input of a model. The inputs' values, end to end, are the builder's observations."""

    name: str
    size: int
    whole: bool = False  # it takes only whole numbers


class Largest(NamedTuple):
    """The model picks the largest of its next `outputs` outputs."""

    outputs: int


class Rounded(NamedTuple):
    """The model gives `floor(output + shift)`, within bounds that may be infinite."""

    low: float
    high: float
    shift: float = 0.5

    @staticmethod
    def above(threshold: float) -> "Rounded":
        """Return the bit that is 1 for an output above `threshold`, and 0 for one at it."""
        return Rounded(0, 1, 1 - threshold - 2.0**-23 * max(1, abs(threshold)))

    @property
    def outputs(self) -> int:
        """The number of outputs that it reads."""
        return 1


class ImportedModel(NamedTuple):
    """A model that another tool made, as an importer has read it."""

    builder: NetworkBuilder
    outputs: Affine
    run: Callable[[F32Array], tuple[F64Array, F64Array | float]]
    """Runs the original, with every action allowed. From `[step, episode, observation]` it gives
    `[step, episode, output]`, and how far its own rounding may move each of those."""
    runner: str  # what runs the original, in words
    inputs: tuple[ModelInput, ...] = ()  # if it names them
    mask: ModelInput | None = None  # the input that allows each output
    decisions: tuple[Largest | Rounded, ...] = ()  # what the original makes of the outputs
    act: Callable[[F32Array], F64Array] | None = None
    """Gives the original's own last output for `[row, observation]`, whose rows end in the mask.
    That is a number for each decision, or else a score for each output."""
    notes: tuple[str, ...] = ()

    @property
    def all_inputs(self) -> tuple[ModelInput, ...]:
        """The inputs, and then any mask."""
        return (*self.inputs, self.mask) if self.mask else self.inputs


class ReimportedPolicy(NamedTuple):
    """A policy that was read back from edgeevo's own export, and checked against it."""

    policy: Policy
    error: float  # the largest, as a share of the outputs' range
    unchanged: bool  # it has the hash that the file names
