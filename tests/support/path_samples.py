"""Policies with random signal paths, a plain version of each stage, and plants that have a path."""

import dataclasses
import math

import msgspec
import numpy as np
from scipy import signal

import edgeevo as ee
from edgeevo.core.model.signal_stages import (
    AntiWindupStage,
    ArctangentStage,
    BiquadStage,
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
    Actuator,
    Axis,
    Choice,
    Choices,
    Commands,
    Grid,
    Label,
    Level,
    Scaled,
    SensorLimit,
    Wiring,
)
from support.samples import random_network

OBSERVATIONS = 3
RESPONSES = "low-pass", "high-pass", "band-pass", "notch"


def random_path(rng, actions):
    derived = []
    for number in range(OBSERVATIONS, OBSERVATIONS + rng.integers(1, 9)):
        source, angle = int(rng.integers(number)), int(rng.integers(OBSERVATIONS))
        turn = float(rng.choice([math.tau, 4.0, 360.0]))
        other = (source + int(rng.integers(1, number))) % number
        kinds = [
            ClipStage(source, -rng.uniform(0.5, 2), rng.uniform(0.5, 2)),
            SineStage(angle, turn, cosine=bool(rng.integers(2))),
            RateStage(source, rng.uniform(0.3, 3)),
            RateStage(angle, rng.uniform(0.3, 3), turn),
            LowPassStage(source, rng.uniform(0.02, 1)),
            DelayStage(source, int(rng.integers(1, 5))),
            LastActionStage(int(rng.integers(actions))),
            DifferenceStage(source, other, rng.choice([rng.uniform(0.5, 3), 1e12])),
            DifferenceStage(source, other, rng.uniform(1, 4), turn),
            IntegralStage(source, rng.uniform(0.02, 0.5), rng.uniform(0.5, 4)),
            SumStage(source, other, *rng.normal(0, 0.7, 3), rng.choice([1.5, 1e12])),
            ArctangentStage(angle, (angle + 1) % OBSERVATIONS),
            BiquadStage(source, str(rng.choice(RESPONSES)), *rng.uniform([0.1, 0.3], [3, 1.5])),
            ComplementaryStage(source, other, rng.uniform(0.01, 0.2), rng.uniform(0.05, 1)),
            ComplementaryStage(angle, source, rng.uniform(0.01, 0.1), rng.uniform(0.3, 1), turn),
            AntiWindupStage(source, angle, rng.uniform(0.02, 0.5), rng.uniform(0.5, 4), -0.8, 0.6),
        ]
        if derived and isinstance(derived[-1], DifferenceStage) and derived[-1].turn:
            kinds += [RateStage(number - 1, rng.uniform(0.3, 3), derived[-1].turn)] * 5
        derived.append(kinds[rng.integers(len(kinds))])
    return tuple(derived)


def wrapped(angle, turn):
    return (angle + turn / 2) % turn - turn / 2 if turn else angle


def filtered(numerator, denominator, x):
    """Filter a series with scipy, from the steady state of its first value."""
    start = signal.lfilter_zi(numerator, denominator) * x[0]
    return signal.lfilter(numerator, denominator, x, zi=start)[0]


def plain_signals(wiring, observations, actions):
    """Return one episode's signals `[step, signal]`, computed in float64 a series at a time."""
    series = list(observations.astype(float).T)
    for each in wiring.derived:
        x = None if isinstance(each, LastActionStage) else series[each.source]
        match each:
            case ClipStage(_, low, high):
                y = x.clip(low, high)
            case SineStage(_, turn, cosine):
                y = (np.cos if cosine else np.sin)(math.tau * x / turn)
            case RateStage(_, gain, turn):
                y = gain * np.diff(np.unwrap(x, period=turn) if turn else x, prepend=x[0])
            case LowPassStage(_, share):
                y = [x[0]]
                for value in x[1:]:
                    y.append((1 - share) * y[-1] + share * value)
            case DelayStage(_, steps):
                y = x[np.maximum(np.arange(len(x)) - steps, 0)]
            case DifferenceStage(_, minus, limit, turn):
                y = wrapped(x - series[minus], turn).clip(-limit, limit)
            case IntegralStage(_, gain, limit):
                y = [0]
                for value in x:
                    y.append(np.clip(y[-1] + gain * value, -limit, limit))
                y = y[1:]
            case AntiWindupStage(_, command, gain, limit, low, high):
                y = [0]
                for value, now in zip(x, series[command], strict=True):
                    held = (value > 0 and now >= high) or (value < 0 and now <= low)
                    y.append(y[-1] if held else np.clip(y[-1] + gain * value, -limit, limit))
                y = y[1:]
            case SumStage(_, other, weight, other_weight, offset, limit):
                y = (weight * x + other_weight * series[other] + offset).clip(-limit, limit)
            case ArctangentStage(_, across):
                y = np.arctan2(x, series[across])
            case BiquadStage(_, response, w, damping):
                poles = [1, 2 * damping * w, w * w]
                zeros = dict(
                    zip(RESPONSES, ([w * w], [1, 0, 0], [poles[1], 0], [1, 0, w * w]), strict=True)
                )
                y = filtered(*signal.bilinear(zeros[response], poles, fs=0.5), x)
            case ComplementaryStage(_, speed, gain, share, turn):
                y = [wrapped(x[0], turn)]
                for value, moving in zip(x[1:], series[speed][1:], strict=True):
                    predicted = y[-1] + gain * moving
                    y.append(wrapped(predicted + share * wrapped(value - predicted, turn), turn))
            case LastActionStage(index):
                y = [wiring.action.safe_action[index], *actions[:-1, index]]
            case _:
                raise NotImplementedError(f"Write a plain version of {each} here.")
        series.append(np.array(y))
    return np.array(series).T


SEVERAL = Choices(
    (
        Level(2, safe=1, label=Label("relay")),
        Choice(2, safe=5, start=4, lowest=True),
        Level(7, safe=0, start=-3, centre=3.5, gain=-3.5),
        Choice(3, safe=1, start=-1, mask=(2, 0, 1)),
    )
)


def path_policy(seed):
    """Return a random policy. The seed also picks the action, rate limits, grids and recurrence."""
    rng = np.random.default_rng(seed)
    if seed % 3:
        throttle = Actuator(Label("throttle"), 0.0, 1.0, 0.25, 0.5, 0.5, 0.1 * (seed % 2))
        torque = Actuator(Label("torque", "N m"), -3.0, 10.0, 0.0, 3.5, 6.5, 1.5 * (seed % 3 - 1))
        stage = Commands((throttle, torque))
    elif seed % 9 == 6:
        stage = SEVERAL
    else:
        stage = Choice(3, safe=1, start=-1, mask=(0, 1, 2) if seed % 2 else ())
    derived = random_path(rng, stage.size)
    signals = OBSERVATIONS + len(derived)
    features = [
        Scaled(index, -8.0, 9.0, rng.normal(0, 0.3), rng.uniform(0.3, 1))
        for index in range(signals)
        if index == signals - 1 or rng.random() < 0.7
    ]
    if seed % 4 == 0:
        features.append(Grid((Axis(signals - 1, -1.53, 1.0, 3),)))
    labels = tuple(Label(f"x{index}", "m") for index in range(OBSERVATIONS))
    wiring = Wiring(labels, tuple(features), stage, derived)
    network = random_network(rng, wiring.inputs, stage.outputs, 4, recurrent=seed % 5 == 0)
    return ee.Policy(wiring, network)


LIMITS = SensorLimit(0, -1.7, 2.0), SensorLimit(2, low=-0.9), SensorLimit(1, high=1.3)


def with_limits(policy, limits=LIMITS):
    wiring = msgspec.structs.replace(policy.wiring, sensor_limits=tuple(limits))
    return dataclasses.replace(policy, wiring=wiring)


def walks(seed, episodes, steps):
    """Return slow random walks `[episode, step, observation]`."""
    rng = np.random.default_rng(seed)
    start = rng.normal(size=(episodes, 1, OBSERVATIONS))
    moves = rng.normal(0, 0.4, (episodes, steps, OBSERVATIONS))
    return (start + moves.cumsum(axis=1)).astype(np.float32)


def play(controller, observations):
    """Return the Decisions of each step of `observations[episode, step]`."""
    state, steps = np.tile(controller.new_state(), (len(observations), 1)), []
    for seen in observations.swapaxes(0, 1):
        steps.append(controller.step(seen, state))
        state = steps[-1].next_state
    return steps


def passing_on(derived, *, observations=1, most_change=0.0, reach=1e4):
    """Return a policy whose command is its last signal."""
    actuator = Actuator(Label("command"), -reach, reach, 0.0, most_change=most_change)
    labels = tuple(Label(f"x{index}") for index in range(observations))
    last = Scaled(observations + len(derived) - 1)
    wiring = Wiring(labels, (last,), Commands((actuator,)), tuple(derived))
    network = random_network(
        np.random.default_rng(0), 1, 1, 0, activations=["identity"] * 2, fill=1
    )
    network = dataclasses.replace(network, bias=np.zeros(1, "f4"), weight=np.ones(1, "f4"))
    return ee.Policy(wiring, network)


def _reset(p, random):
    return random.uniform(-3.0, 3.0), random.uniform(-5.0, 5.0)


def _step(state, volts, p, random):
    angle, speed = state
    speed += 0.02 * (12.0 * volts - 0.2 * speed)
    angle += 0.02 * speed
    return (angle, speed), math.cos(angle), abs(speed) > 12.0


def _counts(state, p):
    return (float(math.floor(state[0] * 2048 / math.tau)),)


SERVO = ee.Task(
    _reset,
    _step,
    observe=_counts,
    observations=[ee.Signal("shaft", "counts", turn=2048)],
    inputs=[ee.Sin("shaft"), ee.Cos("shaft"), ee.Rate("shaft", 0.02), ee.LastAction()],
    action=ee.Continuous(-2, 2, name="voltage", unit="V", rate_limit=50),
    dt=0.02,
    max_steps=150,
)
"""A motor that must stop at a whole turn, and has only an encoder."""


def _fill(state, flow, p, random):
    level, target = state
    return (level + 0.5 * (flow - 0.02 * level), target), -abs(level - target), False


ERROR = ee.Difference("target", "level", limit=5)
TANK = ee.Task(
    lambda p, random: (random.uniform(20.0, 30.0), random.uniform(60.0, 80.0)),
    _fill,
    observations=[ee.Signal("level", "cm", 0, 100), ee.Signal("target", "cm")],
    inputs=[ERROR, ee.Integral(ERROR, 40), ee.Rate("level")],
    action=ee.Continuous(0, 2, name="flow"),
    dt=0.5,
    max_steps=100,
)
"""A leaking tank, which random actions leave far below its target."""
