"""Turns the inputs that a task declares, in names and seconds, into the stages of a Wiring."""

import math
from dataclasses import replace
from typing import NamedTuple

import msgspec

from edgeevo.core import limits
from edgeevo.core.errors import InputError, suggest
from edgeevo.core.limits import LARGEST
from edgeevo.core.model.signal_stages import (
    AnyStage,
    ArctangentStage,
    ClipStage,
    ComplementaryStage,
    DelayStage,
    DifferenceStage,
    IntegralStage,
    LastActionStage,
    LowPassStage,
    RateStage,
    SineStage,
    SumStage,
)
from edgeevo.core.model.wiring import (
    ActionStage,
    Choice,
    Commands,
    Feature,
    Label,
    Level,
    Scaled,
    Wiring,
)
from edgeevo.sim.inputs import (
    Atan2,
    Complementary,
    Cos,
    Difference,
    History,
    Input,
    Integral,
    LastAction,
    LowPass,
    Notch,
    Rate,
    SecondOrder,
    Sin,
    Sum,
)
from edgeevo.sim.plants.compile import compile_plant
from edgeevo.sim.spaces import Continuous, Signal
from edgeevo.sim.task import Task
from edgeevo.sim.wiring.filter_design import biquad_for


class InputSignal(NamedTuple):
    """A signal that the network is given."""

    number: int  # among the wiring's signals
    signal: Signal  # what is known of its range
    scale_like: int  # the signal whose scale it takes, so that a history's values share one


class PathBuilder:
    """Builds all of a task's Wiring but the scaling. A signal that is named twice is derived once.

    Attributes:
        action: The task's action stage.
        input_signals: The signals that the network is given, in order.
    """

    def __init__(self, task: Task) -> None:
        self._task, self._observed = task, compile_plant(task).signals
        self._stages: dict[AnyStage, int] = {}
        self.action = action_stage(task)
        if isinstance(task.inputs, str | Input):
            raise InputError(f"A task's inputs are a list: inputs=[{task.inputs!r}].")
        observed = [InputSignal(index, each, index) for index, each in enumerate(self._observed)]
        listed = [each for declared in task.inputs for each in self._lower_input(declared)]
        self.input_signals = listed or observed

    def wiring(self, features: tuple[Feature, ...] = ()) -> Wiring:
        """Return the wiring, with a feature for each input signal. By default they are unscaled."""
        labels = tuple(Label(signal.name, signal.unit) for signal in self._observed)
        features = features or tuple(Scaled(each.number) for each in self.input_signals)
        return Wiring(labels, features, self.action, tuple(self._stages))

    @property
    def error_signals(self) -> list[int]:
        """The signals that a controller brings to zero, wherever random actions leave them."""
        return [number for stage, number in self._stages.items() if stage.is_error]

    def _lower_input(self, declared: object) -> list[InputSignal]:
        """Add the stages of one entry of `Task.inputs`, and return its signals."""
        if not isinstance(declared, History):
            return self._lower(declared)
        every = self._steps(declared.every, declared) if declared.every else 1
        steps = max(1, round(min(every, 1e9)))
        if steps * (declared.length - 1) > limits.PATH_STATE:
            raise InputError(
                f"{declared} reaches {steps * (declared.length - 1):,} steps back, and a policy "
                f"keeps at most {limits.PATH_STATE:,} values. Shorten it, lengthen the control "
                "period, or use a LowPass."
            )
        history = []
        for source in self._lower(declared.of):
            history.append(source)
            for _ in range(declared.length - 1):
                older = self._add(DelayStage(self._clipped(history[-1]), steps), source.signal)
                history.append(older._replace(scale_like=source.scale_like))
        return history

    def _lower(self, declared: object) -> list[InputSignal]:
        """Add the stages of an input that may be inside another, and return its signals."""
        match declared:
            case str():
                return [self._observation(declared)]
            case LastAction(name):
                return self._actions(name)
            case Sin(of) | Cos(of):
                return [self._sine(declared, of)]
            case Rate(LowPass(of, seconds), smoothing):
                # The same signal, but a position that grows without end is never in the filter.
                return self._lower(LowPass(Rate(of, seconds), smoothing))
            case Rate(Notch() | SecondOrder() as biquad, smoothing):
                return self._lower(LowPass(replace(biquad, of=Rate(biquad.of)), smoothing))
            case Rate(Sum(terms, _, math.inf), smoothing):  # and never in a sum
                rates = Sum({Rate(of): weight for of, weight in terms.items()})
                return self._lower(LowPass(rates, smoothing))
            case Rate(of, smoothing):
                changes = (self._rate(source, declared) for source in self._lower(of))
                return [self._low_pass(source, smoothing, declared) for source in changes]
            case LowPass(of, seconds):
                return [self._low_pass(source, seconds, declared) for source in self._lower(of)]
            case Notch(of) | SecondOrder(of):
                return [self._biquad(source, declared) for source in self._lower(of)]
            case Atan2():
                return [self._arctangent(declared)]
            case Complementary():
                return [self._complementary(declared)]
            case Sum():
                return [self._sum(declared)]
            case Difference():
                return [self._difference(declared)]
            case Integral(of):
                return [self._integral(source, declared) for source in self._lower(of)]
            case History():
                raise InputError(f"{declared} must be outermost, as in History(Rate('x'), 4).")
        kinds = ", ".join(kind.__name__ for kind in Input.__subclasses__())
        raise InputError(f"An input is an observation's name or one of {kinds}, not {declared!r}.")

    def _observation(self, name: str) -> InputSignal:
        names = [signal.name for signal in self._observed]
        if name not in names:
            remedy = _as_difference(name, names) or suggest(name, names)
            raise InputError(f"The task has no observation {name!r}. {remedy}")
        if names.count(name) > 1:
            raise InputError(f"Several observations are called {name!r}. Give each its own name.")
        index = names.index(name)
        return InputSignal(index, self._observed[index], index)

    def _actions(self, name: str | None) -> list[InputSignal]:
        stage = self.action
        if isinstance(stage, Commands):
            signals = [Signal(a.label.name, a.label.unit, a.low, a.high) for a in stage.actuators]
        else:
            signals = [_choice_signal(part) for part in stage.parts]
        names = [signal.name for signal in signals]
        if name is not None and name not in names:
            raise InputError(f"The task has no action {name!r}. {suggest(str(name), names)}")
        return [
            self._add(LastActionStage(index), signal)
            for index, signal in enumerate(signals)
            if name in (None, signal.name)
        ]

    def _sine(self, declared: Input, of: object) -> InputSignal:
        angle = self._single(of, declared)
        if not angle.signal.turn:
            raise InputError(
                f"{declared} needs the name of an observation that says how large a turn is, such "
                "as Signal('angle', 'rad', turn=math.tau) or Signal('angle', 'counts', turn=2048), "
                "or an Atan2."
            )
        stage = SineStage(angle.number, angle.signal.turn, cosine=isinstance(declared, Cos))
        return self._add(stage, Signal(angle.signal.name, "", -1.0, 1.0, scaled=False))

    def _rate(self, source: InputSignal, declared: Input) -> InputSignal:
        stage = RateStage(self._clipped(source), self._steps(1.0, declared), source.signal.turn)
        return self._add(stage, Signal(source.signal.name))

    def _low_pass(self, source: InputSignal, seconds: float, declared: Input) -> InputSignal:
        if not seconds:
            return source
        self._refuse_angle(source, declared)
        steps = self._filter_steps(seconds, declared)
        stage = LowPassStage(self._clipped(source), -math.expm1(-1 / max(steps, 1e-3)))
        return self._add(stage, replace(source.signal, bins=0, turn=0.0))

    def _biquad(self, source: InputSignal, declared: Notch | SecondOrder) -> InputSignal:
        self._refuse_angle(source, declared)
        stage = biquad_for(declared, self._clipped(source), _period(self._task, str(declared)))
        return self._add(stage, Signal(source.signal.name))

    def _arctangent(self, declared: Atan2) -> InputSignal:
        y, x = (self._clipped(self._single(each, declared)) for each in (declared.y, declared.x))
        signal = Signal("angle", "rad", -math.pi, math.pi, turn=math.tau)
        return self._add(ArctangentStage(y, x), signal)

    def _complementary(self, declared: Complementary) -> InputSignal:
        source, rate = self._single(declared.of, declared), self._single(declared.rate, declared)
        self._refuse_angle(rate, declared)
        share = 1 / (1 + self._filter_steps(declared.time_constant, declared))
        dt, turn = _period(self._task, str(declared)), source.signal.turn
        stage = ComplementaryStage(self._clipped(source), self._clipped(rate), dt, share, turn)
        reach = turn / 2 or math.inf
        return self._add(stage, Signal(source.signal.name, "", -reach, reach, turn=turn))

    def _sum(self, declared: Sum) -> InputSignal:
        """Add a stage for the first two terms, and one for each further term."""
        sources = [self._single(of, declared) for of in declared.terms]
        for source in sources:
            self._refuse_angle(source, declared)
        terms = list(zip(map(self._clipped, sources), declared.terms.values(), strict=True))
        (total, weight), *others = terms if len(terms) > 1 else [*terms, (terms[0][0], 0.0)]
        name, limit = sources[0].signal.name, min(float(declared.limit), LARGEST)
        for other, other_weight in others[:-1]:
            stage = SumStage(total, other, weight, other_weight)
            total, weight = self._add(stage, Signal(name)).number, 1.0
        other, other_weight = others[-1]
        stage = SumStage(total, other, weight, other_weight, float(declared.offset), limit)
        return self._add(stage, Signal(name, "", -limit, limit))

    def _single(self, of: object, declared: Input) -> InputSignal:
        source, *others = self._lower(of)
        if others:
            raise InputError(f"{declared} needs one signal on each side. Name the LastAction.")
        return source

    def _difference(self, declared: Difference) -> InputSignal:
        sides = [self._single(each, declared) for each in (declared.a, declared.b)]
        turns = {side.signal.turn for side in sides} - {0}
        if len(turns) > 1:
            raise InputError(f"The angles of {declared} differ in their turn. Give them one unit.")
        limit, turn = min(float(declared.limit), LARGEST), max(turns, default=0.0)
        a, b = map(self._clipped, sides)
        reach = min(limit, turn / 2 or limit)
        signal = Signal(sides[0].signal.name, "", -reach, reach, turn=turn)
        return self._add(DifferenceStage(a, b, limit, turn), signal)

    def _integral(self, source: InputSignal, declared: Integral) -> InputSignal:
        self._refuse_angle(source, declared)
        limit = float(declared.limit)
        stage = IntegralStage(self._clipped(source), _period(self._task, str(declared)), limit)
        return self._add(stage, Signal(source.signal.name, "", -limit, limit))

    def _refuse_angle(self, source: InputSignal, declared: Input) -> None:
        """Refuse an observed angle. A derived one wraps only when it is far from zero."""
        if source.signal.turn and source.number < len(self._observed):
            raise InputError(
                f"{declared} would go the long way round where the angle wraps. Use its Sin, Cos "
                "or Rate, or its Difference from a target."
            )

    def _clipped(self, source: InputSignal) -> int:
        """Return the signal that a stage should read, which keeps to an observation's bounds."""
        low, high = max(source.signal.low, -LARGEST), min(source.signal.high, LARGEST)
        unbounded = (low, high) == (-LARGEST, LARGEST)
        if source.number >= len(self._observed) or unbounded or source.signal.turn:
            return source.number
        return self._add(ClipStage(source.number, low, high), source.signal).number

    def _add(self, stage: AnyStage, signal: Signal) -> InputSignal:
        number = self._stages.setdefault(stage, len(self._observed) + len(self._stages))
        limits.require_within("The number of derived signals", len(self._stages), 0, limits.DERIVED)
        return InputSignal(number, signal, number)

    def _filter_steps(self, seconds: float, declared: Input) -> float:
        steps = self._steps(seconds, declared)
        if steps > limits.FILTER_STEPS:
            raise InputError(
                f"{declared} lasts {steps:,.0f} steps, and past {limits.FILTER_STEPS:,} a filter "
                "stalls in float32. Shorten it, or lengthen the control period."
            )
        return steps

    def _steps(self, seconds: float, declared: Input) -> float:
        return float(seconds) / _period(self._task, str(declared))


def _choice_signal(part: Choice | Level) -> Signal:
    """Return a choice as an input. Values with no order get one each, unless there are only two."""
    bins = part.count if isinstance(part, Choice) and part.count != 2 else 0
    margin = 0.5 if bins or part.count == 1 else 0.0
    low, high = part.start - margin, part.start + part.count - 1 + margin
    return Signal(part.label.name, "", low, high, bins=bins)


def action_stage(task: Task) -> ActionStage:
    """Return the task's action stage, with any rate limit as the most change in one step."""
    if not isinstance(task.action, Continuous) or task.action.rate_limit is None:
        return task.action.stage()
    stage, dt = task.action.stage(), _period(task, "A rate limit")
    limited = [
        # A limit that crosses the whole range in a step is none.
        msgspec.structs.replace(each, most_change=rate * dt)
        if rate * dt < each.high - each.low
        else each
        for each, rate in zip(stage.actuators, task.action.rate_limits(), strict=True)
    ]
    return msgspec.structs.replace(stage, actuators=tuple(limited))


def _as_difference(text: str, names: list[str]) -> str:
    """Return how to declare what looks like a subtraction, or else "". Names may hold hyphens."""
    splits = [
        (text[:place].strip(), text[place + 1 :].strip())
        for place, letter in enumerate(text[:1000])
        if letter == "-"
    ]
    known = [(a, b) for a, b in splits if a in names and b in names]
    if known:
        return "For one signal less another, write ee.Difference({!r}, {!r}).".format(*known[0])
    if " - " in text:
        return f"For one signal less another, write ee.Difference(a, b), with two of {names}."
    return ""


def _period(task: Task, subject: str) -> float:
    if task.dt is None:
        raise InputError(f"{subject} needs the control period: give the task its dt, in seconds.")
    return task.dt
