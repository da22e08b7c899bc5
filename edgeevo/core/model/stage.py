"""What every stage of the signal path has in common. `signal_stages` has the kinds."""

from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple, TypeVar

from edgeevo.core.jit.simd import Vector
from edgeevo.core.limits import LARGEST
from edgeevo.core.serialization import Label, Record

Argument = TypeVar("Argument")


class DelayLine(NamedTuple):
    """Rows of the state that hold the past values of a signal, newest first.

    The first step fills all of them with its value, and a fault leaves them as they are.
    """

    signal: int
    first_row: int
    length: int


class PlacedStage(NamedTuple):
    """A stage's arguments and state within one path. Its rows are the signals, then the state."""

    rows: list[int]  # the formula's first arguments
    parameters: tuple[float, ...]  # and its other ones
    delay_lines: list[DelayLine]


class Stage(Record, frozen=True, tag_field="kind"):
    """A stage of the signal path. The tag and the fields of a subclass are stored in policy files.

    Attributes:
        formula: Computes the signal, in the language that `activations` describes. It takes
            `progress` if it needs that, the past inputs, the past outputs, the sources, and then
            parameters, which are named after attributes of the stage. Its result must be finite,
            and at most 2^40 in size, whenever its parameters are within `parameter_range`.
        source_fields: The fields that hold the numbers of its sources. The first is its input.
        past_inputs: How many past values of the input the formula takes.
        past_outputs: How many past values of its own signal the formula takes.
        parameter_range: A board refuses an upload with a parameter outside this range.
        output_range: The range that its signal fills whatever its input is, if there is one.
        repeats_signal: Whether it only repeats another signal, and so needs no plot of its own.
        is_error: Whether a controller brings it to zero, so that it is scaled about zero.
    """

    formula: ClassVar[Callable[..., Vector]]
    source_fields: ClassVar[tuple[str, ...]] = ("source",)
    past_inputs: ClassVar[int] = 0
    past_outputs: ClassVar[int] = 0
    parameter_range: ClassVar[tuple[float, float]] = 0.0, LARGEST
    output_range: ClassVar[tuple[float, float] | None] = None
    repeats_signal: ClassVar[bool] = False
    is_error: ClassVar[bool] = False

    def label(self, signals: Sequence[Label], actions: Sequence[Label]) -> Label:
        """Return the label of its signal, given those of the earlier signals and of the action."""
        raise NotImplementedError

    @property
    def sources(self) -> tuple[int, ...]:
        """The numbers of the signals that it reads."""
        return tuple(getattr(self, field) for field in self.source_fields)

    @property
    def state_size(self) -> int:
        """How many numbers it keeps between steps: past inputs, then past outputs."""
        return self.past_inputs + self.past_outputs

    @property
    def parameters(self) -> tuple[float, ...]:
        """The values of the formula's parameters."""
        return tuple(getattr(self, name) for name in self.parameter_names())

    @property
    def input_turn(self) -> float:
        """The turn that its input must have as an angle, or 0 if any input will do."""
        return 0.0

    @property
    def output_turn(self) -> float:
        """The turn of its signal if that is an angle that wraps, and otherwise 0."""
        return 0.0

    @classmethod
    def parameter_names(cls) -> tuple[str, ...]:
        """Return the names of the formula's parameters."""
        names = cls.argument_names()
        rows = names.count("progress") + cls.past_inputs + cls.past_outputs + len(cls.source_fields)
        return names[rows:]

    @classmethod
    def signal_arguments(
        cls, progress: Argument, past: Sequence[Argument], sources: Sequence[Argument]
    ) -> list[Argument]:
        """Put the formula's arguments in order, up to its parameters."""
        if "progress" in cls.argument_names():
            return [progress, *past, *sources]
        return [*past, *sources]

    @classmethod
    def argument_names(cls) -> tuple[str, ...]:
        """Return the names of all of the formula's arguments."""
        code = cls.formula.__code__
        return code.co_varnames[: code.co_argcount]

    def place(self, signal: int, progress: int, first: int, safe: Sequence[float]) -> PlacedStage:
        """Return its place in a path, given the rows of its signal, `progress` and its state.

        The last action follows `progress` in the state, and `safe` is the safe action.
        """
        end = first + self.state_size
        outputs = end - self.past_outputs
        past = range(outputs - self.past_inputs, end)  # of a longer line, the oldest
        lines = (
            DelayLine(self.sources[0], first, outputs - first),
            DelayLine(signal, outputs, self.past_outputs),
        )
        rows = self.signal_arguments(progress, past, self.sources)
        return PlacedStage(rows, self.parameters, [line for line in lines if line.length])
