"""What a task's network is given, where that is more than the observations as they come.

    Task(
        ...,
        observations=["arm", Signal("pendulum", "counts", turn=2048)],
        inputs=["arm", Sin("pendulum"), Cos("pendulum"), Rate("pendulum", 0.01), LastAction()],
    )

The policy works these out itself, so they go with it into every export. Times are in seconds.
"""

import math
import numbers
from dataclasses import dataclass

from edgeevo.core.errors import InputError
from edgeevo.core.limits import DERIVED, LARGEST


class Input:
    """A signal that a policy works out from observations and from its own actions."""


@dataclass(frozen=True)
class LastAction(Input):
    """The action of the step before; in the first step, the safe one.

    Of several commands it is each one, unless `name` picks one.
    """

    name: str | None = None


@dataclass(frozen=True)
class Sin(Input):
    """The sine of an observation whose Signal has a `turn`."""

    of: str


@dataclass(frozen=True)
class Cos(Input):
    """The cosine of an observation whose Signal has a `turn`."""

    of: str


@dataclass(frozen=True)
class Rate(Input):
    """How fast a signal changes, in its units a second. It is zero in the first step.

    An angle with a `turn` may wrap. `smoothing` is the time constant of a LowPass on the rate.
    """

    of: Input | str
    smoothing: float = 0.0

    def __post_init__(self) -> None:
        _require_seconds(self, "smoothing")


@dataclass(frozen=True)
class LowPass(Input):
    """A first-order filter, which starts from the first reading."""

    of: Input | str
    time_constant: float

    def __post_init__(self) -> None:
        _require_seconds(self, "time_constant")


@dataclass(frozen=True)
class Difference(Input):
    """`a - b`, such as a setpoint less its measurement, clipped to within `limit` of zero.

    If either is an angle with a `turn`, it is the short way round.
    """

    a: Input | str
    b: Input | str
    limit: float = math.inf

    def __post_init__(self) -> None:
        if not isinstance(self.limit, numbers.Real) or not float(self.limit) > 0:
            raise InputError(f"In {self}, limit must be a number above 0, in the signals' unit.")


@dataclass(frozen=True)
class Integral(Input):
    """The sum of a signal over time, in its units times seconds. Each episode starts it at zero.

    It stops at `limit` either side of zero, so it cannot wind up.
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
    """The latest `length` values of a signal, this step's first.

    They are a step apart, or the whole number of steps that is nearest to `every`.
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
