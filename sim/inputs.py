"""The inputs that a task can give its network besides the raw observations.

```python
Task(
    ...,
    observations=["arm", Signal("pendulum", "counts", turn=2048)],
    inputs=["arm", Sin("pendulum"), Cos("pendulum"), Rate("pendulum", 0.01), LastAction()],
)
```

The policy computes them in its signal path, so every export does too. Times are in seconds.
"""

import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from edgeevo.core.errors import InputError
from edgeevo.core.limits import DERIVED, LARGEST


class Input:
    """A signal that a policy computes from its observations and its own actions."""


@dataclass(frozen=True)
class LastAction(Input):
    """The action of the previous step. In the first step, it is the safe action.

    Attributes:
        name: The command to give. By default the network is given each of them.
    """

    name: str | None = None


@dataclass(frozen=True)
class Sin(Input):
    """The sine of an angle.

    Attributes:
        of: The name of an observation whose Signal has a `turn`, or another angle.
    """

    of: Input | str


@dataclass(frozen=True)
class Cos(Input):
    """The cosine of an angle.

    Attributes:
        of: The name of an observation whose Signal has a `turn`, or another angle.
    """

    of: Input | str


@dataclass(frozen=True)
class Rate(Input):
    """How fast a signal changes, in its units a second.

    It is zero in the first step, and in the first step after a fault.

    Attributes:
        of: An observation's name, or another input. An angle with a `turn` may wrap.
        smoothing: The time constant of a LowPass on the rate, in seconds. 0 means none.
    """

    of: Input | str
    smoothing: float = 0.0

    def __post_init__(self) -> None:
        _require_seconds(self, "smoothing")


@dataclass(frozen=True)
class LowPass(Input):
    """A first-order low-pass filter, which starts from the first reading.

    Attributes:
        of: An observation's name, or another input.
        time_constant: The filter's time constant, in seconds.
    """

    of: Input | str
    time_constant: float

    def __post_init__(self) -> None:
        _require_seconds(self, "time_constant")


@dataclass(frozen=True)
class SecondOrder(Input):
    """A second-order filter, which starts as if its first reading had always been there.

    Attributes:
        of: An observation's name, or another input.
        frequency: The cutoff in Hz, or the centre of a band-pass.
        response: "low-pass", "high-pass" or "band-pass". Each has a gain of 1 where it passes.
        damping: The damping ratio, which is 1 / (2 Q). The default gives a Butterworth filter.
    """

    of: Input | str
    frequency: float
    response: Literal["low-pass", "high-pass", "band-pass"] = "low-pass"
    damping: float = math.sqrt(0.5)

    def __post_init__(self) -> None:
        _require_positive(self, "frequency", "in Hz")
        _require_positive(self, "damping", "such as 0.7")
        if self.response not in ("low-pass", "high-pass", "band-pass"):
            raise InputError(
                f"In {self}, response must be 'low-pass', 'high-pass' or 'band-pass'. For a notch, "
                "use ee.Notch."
            )


@dataclass(frozen=True)
class Notch(Input):
    """A filter that removes one frequency, such as a resonance or mains hum, and passes the rest.

    Attributes:
        of: An observation's name, or another input.
        frequency: The frequency to remove, in Hz.
        width: The width in Hz of the band that loses 3 dB or more. By default it is half of
            `frequency`.
    """

    of: Input | str
    frequency: float
    width: float | None = None

    def __post_init__(self) -> None:
        _require_positive(self, "frequency", "in Hz")
        if self.width is not None:
            _require_positive(self, "width", "in Hz")


@dataclass(frozen=True)
class Atan2(Input):
    """The angle of the point (x, y) in radians, such as a tilt from two axes of an accelerometer.

    It wraps at half a turn either side of zero, so choose the axes to make the usual angle small.

    Attributes:
        y: An observation's name, or another input.
        x: The other coordinate, in the same unit.
    """

    y: Input | str
    x: Input | str


@dataclass(frozen=True)
class Complementary(Input):
    """A complementary filter, which fuses a noisy measurement with its measured rate of change.

    It starts from the first reading of `of`. An angle is followed the short way round.

    ```python
    gyro = ee.Sum({"gyro": math.radians(1 / 131)})  # counts to rad/s
    tilt = ee.Complementary(ee.Atan2("forward", "up"), gyro, time_constant=0.5)
    ```

    Attributes:
        of: An observation's name, or another input. It is trusted over long times.
        rate: Its rate of change, in its own units a second. It is trusted over short times.
        time_constant: The time that divides the two, in seconds. A bias in `rate` shifts the result
            by this time multiplied by the bias.
    """

    of: Input | str
    rate: Input | str
    time_constant: float

    def __post_init__(self) -> None:
        _require_seconds(self, "time_constant")


@dataclass(frozen=True)
class Sum(Input):
    """A weighted sum of signals. With one term, it converts counts to another unit.

    ```python
    speed = ee.Sum({ee.Rate("left"): 0.5, ee.Rate("right"): 0.5})
    ```

    Attributes:
        terms: The weight of each signal, by an observation's name or by another input.
        offset: A constant to add.
        limit: The result is clipped to within this of zero.
    """

    terms: Mapping[Input | str, float]
    offset: float = 0.0
    limit: float = math.inf

    def __post_init__(self) -> None:
        if not isinstance(self.terms, Mapping) or not self.terms:
            raise InputError(
                f"A Sum takes a weight for each signal, as in Sum({{'a': 0.5, 'b': -2}}), not "
                f"{self.terms!r}."
            )
        for number in (*self.terms.values(), self.offset):
            if not isinstance(number, numbers.Real) or not abs(float(number)) <= LARGEST:
                raise InputError(
                    f"In {self}, each weight and the offset must be a number of at most "
                    f"{LARGEST:g} in size."
                )
        _require_limit(self, self.limit)
        # Plain floats keep the text by which a policy remembers its inputs the same.
        object.__setattr__(self, "terms", {each: float(x) for each, x in self.terms.items()})

    def __hash__(self) -> int:
        return hash((frozenset(self.terms.items()), self.offset, self.limit))


@dataclass(frozen=True)
class Difference(Input):
    """One signal less another, such as a setpoint less its measurement.

    If either is an angle with a `turn`, the difference is taken the short way round.

    ```python
    error = ee.Difference("target", "level", limit=5)
    inputs = [error, ee.Integral(error, limit=40), ee.Rate("level")]
    ```

    Attributes:
        a: An observation's name, or another input.
        b: The signal to subtract from `a`.
        limit: The result is clipped to within this of zero, in the signals' unit.
    """

    a: Input | str
    b: Input | str
    limit: float = math.inf

    def __post_init__(self) -> None:
        _require_limit(self, self.limit)


@dataclass(frozen=True)
class Integral(Input):
    """The integral of a signal over time. Each episode starts it at zero.

    Attributes:
        of: An observation's name, or another input.
        limit: It stops this far either side of zero, so it cannot wind up. The unit is the
            signal's times seconds.
    """

    of: Input | str
    limit: float

    def __post_init__(self) -> None:
        if not isinstance(self.limit, numbers.Real) or not 0 < float(self.limit) <= LARGEST:
            raise InputError(
                f"In {self}, limit must be above 0 and at most {LARGEST:g}, in the signal's unit "
                "times seconds."
            )


@dataclass(frozen=True)
class History(Input):
    """The latest values of a signal, with this step's first. It cannot be inside another input.

    Attributes:
        of: An observation's name, or another input.
        length: How many values the network is given.
        every: The time between them in seconds, rounded to whole steps. By default it is one step.
    """

    of: Input | str
    length: int
    every: float = 0.0

    def __post_init__(self) -> None:
        _require_seconds(self, "every")
        if not isinstance(self.length, numbers.Integral) or not 1 <= self.length <= DERIVED:
            raise InputError(f"The length of {self} must be a whole number from 1 to {DERIVED:,}.")


def _require_seconds(declared: Input, field: str) -> None:
    seconds = getattr(declared, field)
    if not isinstance(seconds, numbers.Real) or not 0 <= float(seconds) < math.inf:
        raise InputError(f"In {declared}, {field} must be a time in seconds, 0 or more.")


def _require_positive(declared: Input, field: str, hint: str) -> None:
    number = getattr(declared, field)
    if not isinstance(number, numbers.Real) or not 0 < float(number) < math.inf:
        raise InputError(f"In {declared}, {field} must be a number above 0, {hint}.")


def _require_limit(declared: Input, limit: object) -> None:
    if not isinstance(limit, numbers.Real) or not float(limit) > 0:
        raise InputError(f"In {declared}, limit must be a number above 0, in the signals' unit.")
