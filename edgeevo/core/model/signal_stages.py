"""The stages of the signal path, with one class for each kind.

Signals are numbered: first the observations, then one *derived signal* for each stage. A stage is
a difference equation. Its signal is a function of earlier signals, of past values of its input and
of its output, and of its parameters. The training kernel, the float32 C, the ONNX graph and the
interpreter of uploaded policies are all generated from the classes here.

To add a kind, write its formula in `signal_formulas` and its class here, and put the class at the
end of `AnyStage`. `firmware_export.int16.stages` holds the integer versions.
"""

import math
from collections.abc import Sequence
from typing import Literal, TypeAlias, get_args

import numpy as np

from edgeevo.core.errors import InputError, require_one_of
from edgeevo.core.jit.simd import clamp
from edgeevo.core.limits import FILTER_STEPS, LARGEST, PATH_STATE, require_within
from edgeevo.core.model.signal_formulas import (
    anti_windup_integral,
    arctangent,
    biquad,
    complementary,
    difference,
    integral,
    low_pass,
    rate_of_change,
    recall,
    wave,
    weighted_sum,
)
from edgeevo.core.model.stage import PlacedStage as PlacedStage
from edgeevo.core.model.stage import Stage as Stage
from edgeevo.core.serialization import Label

Response: TypeAlias = Literal["low-pass", "high-pass", "band-pass", "notch"]

_RADIANS_TURN = float(np.float32(math.tau))

_NAME_LENGTH = 200  # of the part of a label that a stage takes from its sources


class ClipStage(Stage, frozen=True, tag="clipped"):
    """Clamps its source."""

    source: int
    low: float = -LARGEST
    high: float = LARGEST

    formula = staticmethod(clamp)
    parameter_range = -LARGEST, LARGEST
    repeats_signal = True

    def __post_init__(self) -> None:
        self.round_to_float32("low", "high")
        require_within("low", self.low, -LARGEST, LARGEST)
        require_within("high", self.high, self.low, LARGEST)

    def label(self, signals: Sequence[Label], actions: Sequence[Label]) -> Label:
        source = signals[self.source]
        return Label(f"{self.low:g}", source.unit) if self.low == self.high else source


class SineStage(Stage, frozen=True, tag="wave"):
    """Takes the sine or the cosine of an angle that goes round once in `turn`."""

    source: int
    turn: float
    cosine: bool = False

    formula = staticmethod(wave)
    output_range = -1.0, 1.0
    per_turn = property(lambda self: _inverse(self.turn))
    lead = property(lambda self: 0.25 if self.cosine else 0.0)

    def __post_init__(self) -> None:
        self.round_to_float32("turn")
        require_turn(self.turn)

    def label(self, signals: Sequence[Label], actions: Sequence[Label]) -> Label:
        return _label("cos {}" if self.cosine else "sin {}", signals[self.source].name)

    @property
    def input_turn(self) -> float:
        return self.turn


class RateStage(Stage, frozen=True, tag="change"):
    """Multiplies the change since the last step by `gain`. With a `turn`, the change wraps.

    It is zero in the first step, and in the first step after a fault.
    """

    source: int
    gain: float
    turn: float = 0.0

    formula = staticmethod(rate_of_change)
    past_inputs = 1
    per_turn = property(lambda self: _inverse(self.turn))

    def __post_init__(self) -> None:
        self.round_to_float32("gain", "turn")
        require_within("A rate's gain", self.gain, 1e-10, 1e10)
        if self.turn:
            require_turn(self.turn)

    def label(self, signals: Sequence[Label], actions: Sequence[Label]) -> Label:
        source = signals[self.source]
        return _label("{} rate", source.name, f"{source.unit or 1}/s")

    @property
    def input_turn(self) -> float:
        return self.turn


class LowPassStage(Stage, frozen=True, tag="smoothed"):
    """Starts at the first value of its source, and then goes `share` of the way to it each step."""

    source: int
    share: float

    formula = staticmethod(low_pass)
    past_outputs = 1
    parameter_range = 0.0, 1.0

    def __post_init__(self) -> None:
        self.round_to_float32("share")
        require_within("A filter's share", self.share, 0.5 / FILTER_STEPS, 1)

    def label(self, signals: Sequence[Label], actions: Sequence[Label]) -> Label:
        return _label("filtered {}", signals[self.source].name, signals[self.source].unit)


class DelayStage(Stage, frozen=True, tag="delayed"):
    """Gives its source `steps` ago, or the first value until there have been so many steps."""

    source: int
    steps: int = 1

    formula = staticmethod(recall)
    past_inputs = 1
    repeats_signal = True

    def __post_init__(self) -> None:
        require_within("A delay's steps", self.steps, 1, PATH_STATE)

    def label(self, signals: Sequence[Label], actions: Sequence[Label]) -> Label:
        source = signals[self.source]
        return _label(f"{{}} [t-{self.steps}]", source.name, source.unit)

    @property
    def state_size(self) -> int:
        return self.steps


class LastActionStage(Stage, frozen=True, tag="acted"):
    """Gives one number of the last action. Before the first step, that is the safe action.

    It reads no signal: its source is in the path's state, and its parameter is the action stage's.
    """

    index: int = 0

    formula = staticmethod(recall)
    source_fields = ("index",)
    repeats_signal = True

    def label(self, signals: Sequence[Label], actions: Sequence[Label]) -> Label:
        return _label("last {}", actions[self.index].name, actions[self.index].unit)

    @property
    def sources(self) -> tuple[int, ...]:
        return ()

    @property
    def parameters(self) -> tuple[float, ...]:
        return ()

    def place(self, signal: int, progress: int, first: int, safe: Sequence[float]) -> PlacedStage:
        return PlacedStage([progress, progress + 1 + self.index], (float(safe[self.index]),), [])


class DifferenceStage(Stage, frozen=True, tag="subtracted"):
    """Subtracts the signal `minus` from its source, within `limit`. With a `turn`, it wraps."""

    source: int
    minus: int
    limit: float
    turn: float = 0.0

    formula = staticmethod(difference)
    source_fields = "source", "minus"
    is_error = True
    per_turn = property(lambda self: _inverse(self.turn))

    def __post_init__(self) -> None:
        self.round_to_float32("limit", "turn")
        _require_limit(self.limit)
        if self.turn:
            require_turn(self.turn)

    def label(self, signals: Sequence[Label], actions: Sequence[Label]) -> Label:
        a, b = signals[self.source], signals[self.minus]
        return _label("({})", f"{a.name} - {b.name}", a.unit or b.unit)

    @property
    def output_turn(self) -> float:
        return self.turn


class IntegralStage(Stage, frozen=True, tag="summed"):
    """Starts at zero, and adds `gain` times its source each step. It stays within `limit`."""

    source: int
    gain: float
    limit: float

    formula = staticmethod(integral)
    past_outputs = 1
    is_error = True

    def __post_init__(self) -> None:
        self.round_to_float32("gain", "limit")
        require_within("An integral's gain", self.gain, 1e-10, 1e10)
        _require_limit(self.limit)

    def label(self, signals: Sequence[Label], actions: Sequence[Label]) -> Label:
        source = signals[self.source]
        return _label("{} integral", source.name, f"{source.unit} s".lstrip())


class SumStage(Stage, frozen=True, tag="sum"):
    """Gives `weight * source + other_weight * other + offset`, within `limit`."""

    source: int
    other: int
    weight: float
    other_weight: float
    offset: float = 0.0
    limit: float = LARGEST

    formula = staticmethod(weighted_sum)
    source_fields = "source", "other"
    parameter_range = -LARGEST, LARGEST

    def __post_init__(self) -> None:
        self.round_to_float32("weight", "other_weight", "offset", "limit")
        for number in (self.weight, self.other_weight, self.offset):
            require_within("A sum's weight or offset", number, -LARGEST, LARGEST)
        _require_limit(self.limit)

    def label(self, signals: Sequence[Label], actions: Sequence[Label]) -> Label:
        terms = (self.weight, signals[self.source]), (self.other_weight, signals[self.other])
        factors = {1.0: "", -1.0: "-"}
        parts = [
            factors.get(weight, f"{weight:.4g} ") + each.name for weight, each in terms if weight
        ]
        text = " + ".join([*parts, f"{self.offset:.4g}"] if self.offset or not parts else parts)
        return _label("({})", text.replace("+ -", "- "))


class ArctangentStage(Stage, frozen=True, tag="atan2"):
    """Gives `atan2(source, across)`, in radians."""

    source: int
    across: int

    formula = staticmethod(arctangent)
    source_fields = "source", "across"
    output_range = -math.pi, math.pi

    def label(self, signals: Sequence[Label], actions: Sequence[Label]) -> Label:
        names = f"{signals[self.source].name}, {signals[self.across].name}"
        return _label("atan2({})", names, "rad")

    @property
    def output_turn(self) -> float:
        return _RADIANS_TURN


class BiquadStage(Stage, frozen=True, tag="biquad"):
    """A second-order filter: the bilinear transform of one with the damping ratio `damping`.

    `tangent` is its prewarped natural frequency, `tan(pi * hertz * dt)`.
    """

    source: int
    response: Response
    tangent: float
    damping: float

    formula = staticmethod(biquad)
    past_inputs = past_outputs = 2
    parameter_range = 0.0, 4.0
    dc_gain = property(lambda self: float(self.response in ("low-pass", "notch")))
    slope_gain = property(lambda self: self.friction if self.response == "band-pass" else 0.0)
    stiffness = property(lambda self: self._normalised(4 * self.tangent * self.tangent))
    friction = property(lambda self: self._normalised(4 * self.damping * self.tangent))

    def __post_init__(self) -> None:
        self.round_to_float32("tangent", "damping")
        require_one_of("response", self.response, Response)
        require_within("A filter's prewarped frequency", self.tangent, 1e-4, 100)
        require_within("A filter's damping ratio", self.damping, 1e-3, 1000)

    def label(self, signals: Sequence[Label], actions: Sequence[Label]) -> Label:
        source = signals[self.source]
        return _label(f"{self.response} {{}}", source.name, source.unit)

    @property
    def curvature_gain(self) -> float:
        """The first coefficient of the numerator, which is usually called b0."""
        low, band = self.tangent * self.tangent, 2 * self.damping * self.tangent
        gains = {"low-pass": low, "high-pass": 1.0, "band-pass": band, "notch": 1 + low}
        return self._normalised(gains[self.response])

    def _normalised(self, coefficient: float) -> float:
        first = 1 + self.tangent * (self.tangent + 2 * self.damping)
        return float(np.float32(coefficient / first))


class ComplementaryStage(Stage, frozen=True, tag="complementary"):
    """Adds `gain` times the signal `speed` each step, then goes `share` of the way to its source.

    It starts at the first value of its source. With a `turn`, it wraps to within half a turn.
    """

    source: int
    speed: int
    gain: float
    share: float
    turn: float = 0.0

    formula = staticmethod(complementary)
    source_fields = "source", "speed"
    past_outputs = 1
    per_turn = property(lambda self: _inverse(self.turn))

    def __post_init__(self) -> None:
        self.round_to_float32("gain", "share", "turn")
        require_within("A complementary filter's gain", self.gain, 1e-10, 1e10)
        require_within("A filter's share", self.share, 0.5 / FILTER_STEPS, 1)
        if self.turn:
            require_turn(self.turn)

    def label(self, signals: Sequence[Label], actions: Sequence[Label]) -> Label:
        return _label("fused {}", signals[self.source].name, signals[self.source].unit)

    @property
    def input_turn(self) -> float:
        return self.turn

    @property
    def output_turn(self) -> float:
        return self.turn


class AntiWindupStage(Stage, frozen=True, tag="anti_windup"):
    """An integral with anti-windup by conditional integration.

    It does not rise while the signal `command` is at `high` or above, nor fall while that is at
    `low` or below. Otherwise it is an IntegralStage.
    """

    source: int
    command: int
    gain: float
    limit: float
    low: float
    high: float

    formula = staticmethod(anti_windup_integral)
    source_fields = "source", "command"
    past_outputs = 1
    parameter_range = -LARGEST, LARGEST
    is_error = True

    def __post_init__(self) -> None:
        self.round_to_float32("gain", "limit", "low", "high")
        require_within("An integral's gain", self.gain, 1e-10, 1e10)
        _require_limit(self.limit)
        require_within("low", self.low, -LARGEST, LARGEST)
        require_within("high", self.high, self.low, LARGEST)

    def label(self, signals: Sequence[Label], actions: Sequence[Label]) -> Label:
        source = signals[self.source]
        return _label("{} integral", source.name, f"{source.unit} s".lstrip())


# An upload names a kind by its position here, so add new ones only at the end.
AnyStage: TypeAlias = (
    ClipStage
    | SineStage
    | RateStage
    | LowPassStage
    | DelayStage
    | LastActionStage
    | DifferenceStage
    | IntegralStage
    | SumStage
    | ArctangentStage
    | BiquadStage
    | ComplementaryStage
    | AntiWindupStage
)
STAGE_KINDS: tuple[type[Stage], ...] = get_args(AnyStage)


def kind_number(stage: Stage) -> int:
    """Return the number by which kernels and uploads know a stage's kind, or refuse the stage."""
    if type(stage) not in STAGE_KINDS:
        raise InputError(
            f"{type(stage).__name__} is no kind of signal-path stage. Add it to AnyStage in "
            f"{__name__}."
        )
    return STAGE_KINDS.index(type(stage))


def require_turn(turn: float) -> None:
    """Refuse a size of one turn that float32 cannot work with."""
    require_within("An angle's turn", turn, 1e-6, 1e10)


def _require_limit(limit: float) -> None:
    require_within("The limit of a difference, a sum or an integral", limit, 1e-12, LARGEST)


def _inverse(turn: float) -> float:
    """Return `1 / turn`, or 0. Formulas multiply by it, as soft float misrounds some quotients."""
    return float(np.float32(1 / turn)) if turn else 0.0


def _label(pattern: str, name: str, unit: str = "") -> Label:
    return Label(pattern.format(name[:_NAME_LENGTH]), unit[:_NAME_LENGTH])
