"""The PID baseline as an ordinary Policy: its gains, and the signal path and network they give.

Each loop computes this, in the units of its signals and its actuator, with times in seconds:

    kp * error + ki * integral(error) - kd * rate(measured) + kff * setpoint

The rate passes a first-order filter, and is that of the measurement so that a step in the setpoint
gives no kick. The integral stands still while it would push the command further past a limit. An
actuator's command is its offset plus the sum of the loops that drive it.
"""

import math
from typing import NamedTuple

import numpy as np

from edgeevo.core.arrays import F64Array
from edgeevo.core.errors import InputError
from edgeevo.core.limits import LARGEST
from edgeevo.core.model.network import Network, Node
from edgeevo.core.model.signal_stages import (
    AntiWindupStage,
    AnyStage,
    ClipStage,
    DifferenceStage,
    LastActionStage,
    LowPassStage,
    RateStage,
)
from edgeevo.core.model.wiring import Commands, Feature, Label, Scaled, Wiring
from edgeevo.core.policy import Policy
from edgeevo.sim.loops import Loop
from edgeevo.sim.plants.compile import compile_plant
from edgeevo.sim.task import Task
from edgeevo.sim.wiring.input_scaling import MAX_SCALED_INPUT
from edgeevo.sim.wiring.signal_path import action_stage

AT_LIMIT = 1e-3  # of an actuator's range: a command so near a limit is at it, also in int16
INTEGRAL_RANGES = 4  # of its actuator, at which an integral stops whatever the command is


class LoopGains(NamedTuple):
    """The gains of one loop, and the time constant of its derivative's filter."""

    kp: float
    ki: float
    kd: float
    filter_time: float
    kff: float


class PidGains(NamedTuple):
    """The gains of each loop, and the offset of each actuator."""

    loops: tuple[LoopGains, ...]
    offsets: tuple[float, ...]


def mixing_matrix(task: Task) -> F64Array:
    """Return the weight of each loop in each command, as `[actuator, loop]`.

    Raises:
        InputError: If no PID can control the task.
    """
    loops, names = task.loops, task.actuator_names
    if not loops:
        raise InputError(
            "A PID needs to know which signal follows which setpoint: "
            "Task(..., loops=[ee.Loop('temp', 'setpoint')])."
        )
    if not isinstance(task.action.stage(), Commands):
        raise InputError("A PID needs a Continuous action.")
    mixing = np.zeros((len(names), len(loops)))
    for index, loop in enumerate(loops):
        for name, weight in loop.actuator_weights.items():
            mixing[names.index(name), index] = weight
        if not loop.actuator_weights:
            if len(names) not in (1, len(loops)):
                raise InputError(
                    f"A PID needs to know which actuator the loop of {loop.measured!r} drives: "
                    f"ee.Loop(..., actuator={names[0]!r})."
                )
            mixing[index % len(names), index] = 1
    return mixing


class PidPath:
    """Adds the signals of a task's loops to a signal path. Each method returns a signal's number.

    Attributes:
        action: The task's action stage.
        mixing: As `mixing_matrix` gives it.
        driven: The first actuator of each loop, whose limits stop the loop's integral.
        reach: For each loop, the output that moves that actuator by half its range.
    """

    def __init__(self, task: Task, derived: tuple[AnyStage, ...] = ()) -> None:
        self.mixing, action = mixing_matrix(task), action_stage(task)
        assert isinstance(action, Commands) and task.dt
        self.action, self.dt, self._signals = action, task.dt, compile_plant(task).signals
        self.driven = (self.mixing != 0).argmax(axis=0).tolist()
        self.gains = np.array([each.gain for each in action.actuators])
        self.centres = np.array([each.centre for each in action.actuators])
        self._weights = self.mixing[self.driven, range(len(task.loops))]
        self.reach = np.abs(self.gains[self.driven] / self._weights)
        self._loops, self._stages = task.loops, list(derived)

    def wiring(self, features: list[Feature]) -> Wiring:
        """Return a wiring with the stages so far."""
        labels = tuple(Label(signal.name, signal.unit) for signal in self._signals)
        return Wiring(labels, tuple(features), self.action, tuple(self._stages))

    def setpoint(self, loop: Loop) -> int:
        """Return a loop's setpoint. A constant is a clip with both ends at it."""
        if isinstance(loop.setpoint, str):
            return self._observation(loop.setpoint)
        return self._add(ClipStage(self._observation(loop.measured), loop.setpoint, loop.setpoint))

    def error(self, loop: Loop, sign: float = 1) -> int:
        """Return a loop's error, or with a `sign` of -1 its negative."""
        a, b = self.setpoint(loop), self._observation(loop.measured)
        sides = (a, b) if sign > 0 else (b, a)
        return self._add(DifferenceStage(*sides, LARGEST, self.turn(loop)))

    def integral(self, index: int, sign: float, limit: float = LARGEST) -> tuple[int, float]:
        """Return the integral for a `ki` of this sign, and the sign of the error that it sums.

        The stage's anti-windup needs a sum that raises the command.
        """
        actuator = self.action.actuators[self.driven[index]]
        sign = math.copysign(1, sign * self._weights[index])
        error = self.error(self._loops[index], sign)
        command = self._add(LastActionStage(self.driven[index]))
        margin = AT_LIMIT * (actuator.high - actuator.low)
        ends = actuator.low + margin, actuator.high - margin
        return self._add(AntiWindupStage(error, command, self.dt, limit, *ends)), sign

    def rate(self, loop: Loop, filter_time: float = 0.0) -> int:
        """Return the rate of a loop's measurement."""
        rate = self._add(RateStage(self._observation(loop.measured), 1 / self.dt, self.turn(loop)))
        if not filter_time:
            return rate
        return self._add(LowPassStage(rate, -math.expm1(-self.dt / filter_time)))

    def turn(self, loop: Loop) -> float:
        """Return the turn of a loop's signal if it is an angle, and otherwise 0."""
        return self._signals[self._observation(loop.measured)].turn

    def _observation(self, name: str) -> int:
        return [signal.name for signal in self._signals].index(name)

    def _add(self, stage: AnyStage) -> int:
        if stage not in self._stages:
            self._stages.append(stage)
        return len(self._signals) + self._stages.index(stage)


def pid_policy(
    task: Task, gains: PidGains, setpoint_centres: F64Array, beside: Wiring | None = None
) -> Policy:
    """Return a PID as a policy with no hidden node. Each input is one term of one loop.

    An input is 1 when its term moves the command by half its range, so that the weights are about
    1 whatever the units. The network also has the inputs of `beside`, first and with no links.
    """
    path, first = PidPath(task, beside.derived if beside else ()), beside.inputs if beside else 0
    features: list[Feature] = list(beside.features if beside else ())
    columns, offsets = [], np.array(gains.offsets)
    for index, (loop, own) in enumerate(zip(task.loops, gains.loops, strict=True)):
        reach, centre = float(path.reach[index]), float(setpoint_centres[index])
        limit = min(2 * INTEGRAL_RANGES * reach / abs(own.ki), LARGEST)
        integral, sign = path.integral(index, own.ki, limit)
        terms = [
            (path.error(loop), own.kp, 0.0),
            (integral, sign * own.ki, 0.0),
            (path.rate(loop, own.filter_time), -own.kd, 0.0),
        ]
        if own.kff:
            terms.append((path.setpoint(loop), own.kff, centre))
            offsets += path.mixing[:, index] * own.kff * centre
        for signal, gain, middle in terms:
            span = min(MAX_SCALED_INPUT * reach / abs(gain), LARGEST)
            features.append(Scaled(signal, middle - span, middle + span, middle, abs(gain) / reach))
            columns.append(math.copysign(reach, gain) * path.mixing[:, index] / path.gains)
    sources, wiring = tuple(range(first, first + len(columns))), path.wiring(features)
    biases = ((offsets - path.centres) / path.gains).tolist()
    rows = zip(biases, np.transpose(columns).tolist(), strict=True)
    nodes = [Node("identity", bias, sources, tuple(weights)) for bias, weights in rows]
    return Policy(wiring, Network.from_nodes(wiring.inputs, len(nodes), nodes))


def gains_of(policy: Policy, task: Task) -> PidGains:
    """Read the gains back from what `pid_policy` returned without `beside`."""
    path, wiring, network = PidPath(task), policy.wiring, policy.network
    features = [each for each in wiring.features if isinstance(each, Scaled)]
    slopes = np.zeros((network.outputs, network.inputs))  # of each command, by each signal
    slopes[network.target, network.source] = network.weight
    slopes *= np.outer(path.gains, [each.gain for each in features])
    offsets = path.centres + path.gains * network.bias - slopes @ [each.centre for each in features]
    observed, loops, first = len(wiring.observations), [], 0
    for index, actuator in enumerate(path.driven):
        fed = any(each.observation < observed for each in features[first + 3 : first + 4])
        kp, ki, minus_kd, *kff = slopes[actuator, first:][: 3 + fed] / path.mixing[actuator, index]
        smoothing = wiring.derived[features[first + 2].observation - observed]
        assert isinstance(smoothing, LowPassStage)
        filter_time = -path.dt / math.log1p(-smoothing.share)
        gains = kp, math.copysign(ki, kp), -minus_kd, filter_time, sum(kff)
        loops.append(LoopGains(*map(float, gains)))
        first += 3 + fed
    return PidGains(tuple(loops), tuple(offsets.tolist()))
