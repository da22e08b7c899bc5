"""The wrapper for specifications, which measures a plant's step responses and signals as it runs.

It lies inside the imperfections, so it sees true signals, and the commands that reach the plant.
In an episode's last step it compares the measurements with their limits, and changes the reward
and the success. It is compiled once, and reads its settings from a table.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from edgeevo.core.arrays import F32Array, F64Array, U64Array
from edgeevo.core.jit.addresses import record_at
from edgeevo.core.jit.decorators import Kernel, inline, kernel
from edgeevo.sim.backends.abi import (
    REWARD,
    RUNNING,
    STATUS,
    SUCCESS_STREAK,
    TERMINATED,
    TOTAL_REWARD,
    call_reset,
    call_step,
)
from edgeevo.sim.loops import MOST_LOOPS

MOST_BOUNDS = 128
_LOOPS, _BOUNDS, _LIMITS = (MOST_LOOPS,), (MOST_BOUNDS,), (4 * MOST_LOOPS + MOST_BOUNDS,)
CONFIG = np.dtype(
    [
        *((name, np.int64) for name in ("reset", "step", "rows")),  # of the inner plant
        ("dt", np.float64),
        ("loops", np.int64),
        *((name, np.int64, _LOOPS) for name in ("measured", "setpoint")),  # -1 means `constant`
        *((name, np.float64, _LOOPS) for name in ("constant", "turn", "band", "smallest_step")),
        ("duration", np.float64, _LOOPS),  # in steps
        ("bounds", np.int64),
        *((name, np.int64, _BOUNDS) for name in ("source", "index")),
        ("sign", np.float64, _BOUNDS),  # -1 turns a lowest value into a highest one
        ("limits", np.int64),
        ("limit_row", np.int64, _LIMITS),
        *((name, np.float64, _LIMITS) for name in ("limit", "limit_scale")),
        ("penalty", np.float64),
        *((name, np.int64) for name in ("hold", "has_success")),  # of the task
    ]
)
OBSERVATION, ACTION, STATE = range(3)  # the sources of a bounded signal

# After the inner plant's rows of `words` come these floats for each loop, then one for each bound,
# and last the table's address. The first four are the worst of the episode's steps, and are -inf
# until one has been measured. The others describe the present step, with times in periods.
OVERSHOOT, RISE_TIME, SETTLING_TIME, STEADY_ERROR = range(4)
SETPOINT, ERROR, SIZE, AGE, RESPONSE, PEAK, RISE_START, RISE_END, SETTLED, LOOP_ROWS = range(4, 14)
TABLE = -1

RISE_FROM, RISE_TO = 0.1, 0.9
FAILURE = 0.5  # of the penalty, for failing the task's own `success`


@kernel
def reset(
    words: U64Array, observation: F32Array, lane: int, seed: np.uint64, values: U64Array
) -> None:
    """Start the inner plant, and begin a step in each loop. The table's address is `values[-1]`."""
    words[TABLE, lane] = values[TABLE]
    config, floats = record_at(values[TABLE], CONFIG), words.view(np.float64)
    call_reset(config.reset, (words[: config.rows], observation, lane, seed, values[:TABLE]))
    for row in range(config.rows, len(words) - 1):
        floats[row, lane] = -math.inf
    for loop in range(config.loops):
        rows = floats[config.rows + LOOP_ROWS * loop :]
        begin_step(config, rows, observation, loop, lane)
        follow_steps(config, rows, observation, loop, lane, lane + 1)
    for bound in range(config.bounds):
        if config.source[bound] != ACTION:
            follow_bound(config, floats, observation, observation, bound, lane)


@partial(Kernel, _nrt=False)  # counting references would cost as much as measuring does
def step(words: U64Array, observation: F32Array, actions: F32Array, lanes: int, limit: int) -> int:
    """Step the inner plant, measure it, and judge the episodes that have ended."""
    if not lanes:
        return 0
    config, floats = record_at(words[TABLE, 0], CONFIG), words.view(np.float64)
    ended: int = call_step(config.step, (words[: config.rows], observation, actions, lanes, limit))
    for loop in range(config.loops):
        rows = floats[config.rows + LOOP_ROWS * loop :]
        for lane in range(lanes):
            if setpoint_of(config, observation, loop, lane) != rows[SETPOINT, lane]:
                end_step(config, rows, loop, lane, False)
                begin_step(config, rows, observation, loop, lane)
        follow_steps(config, rows, observation, loop, 0, lanes)
    for bound in range(config.bounds):
        for lane in range(lanes):
            follow_bound(config, floats, observation, actions, bound, lane)
    for lane in range(lanes if ended else 0):
        if words[STATUS, lane] != RUNNING:
            for loop in range(config.loops):
                rows = floats[config.rows + LOOP_ROWS * loop :]
                end_step(config, rows, loop, lane, words[STATUS, lane] == TERMINATED)
            judge(config, words, floats, lane)
    return ended


@inline
def setpoint_of(config: Any, observation: F32Array, loop: int, lane: int) -> Any:
    """Return a loop's present setpoint."""
    index = config.setpoint[loop]
    return config.constant[loop] if index < 0 else np.float64(observation[index, lane])


@inline
def wrapped(error: Any, turn: float) -> Any:
    """Return an error, which goes the short way round if it is between angles."""
    return error - turn * np.rint(error / turn) if turn else error


@inline
def begin_step(config: Any, rows: F64Array, observation: F32Array, loop: int, lane: int) -> None:
    """Begin a step from where the signal is to the present setpoint."""
    setpoint = rows[SETPOINT, lane] = setpoint_of(config, observation, loop, lane)
    error = setpoint - observation[config.measured[loop], lane]
    rows[SIZE, lane] = wrapped(error, config.turn[loop])
    rows[AGE, lane], rows[PEAK, lane], rows[SETTLED, lane] = -1, 1, 0
    rows[RISE_START, lane] = rows[RISE_END, lane] = math.inf


@inline
def follow_steps(
    config: Any, rows: F64Array, observation: F32Array, loop: int, first: int, last: int
) -> None:
    """Take one more sample of the present step, in the lanes from `first` up to `last`.

    Each loop touches few rows and has no branch, so that LLVM can vectorise it.
    """
    measured, turn = config.measured[loop], config.turn[loop]
    duration, band = config.duration[loop], config.band[loop]
    lanes = range(np.uint32(first), np.uint32(last))
    for lane in lanes:
        rows[ERROR, lane] = wrapped(rows[SETPOINT, lane] - observation[measured, lane], turn)
    for lane in lanes:
        rows[AGE, lane] += 1
    for lane in lanes:  # NaN passes no comparison below
        response = 1 - rows[ERROR, lane] / rows[SIZE, lane]
        rows[RESPONSE, lane] = response if rows[AGE, lane] <= duration else math.nan
    for lane in lanes:
        response, peak = rows[RESPONSE, lane], rows[PEAK, lane]
        rows[PEAK, lane] = response if response > peak else peak
    for row, level in ((RISE_START, RISE_FROM), (RISE_END, RISE_TO)):
        for lane in lanes:
            age, earlier = rows[AGE, lane], rows[row, lane]
            rows[row, lane] = age if (rows[RESPONSE, lane] >= level) & (age < earlier) else earlier
    for lane in lanes:
        age, earlier = rows[AGE, lane], rows[SETTLED, lane]
        rows[SETTLED, lane] = age + 1 if abs(rows[RESPONSE, lane] - 1) >= band else earlier


@inline
def end_step(config: Any, rows: F64Array, loop: int, lane: int, terminated: bool) -> None:
    """Count the present step towards the episode's worst, unless it was cut short.

    A step that the plant itself ended does count, or a crash would meet every limit.
    """
    age, duration = rows[AGE, lane], config.duration[loop]
    if not terminated and age < (duration if duration < math.inf else 1):
        return
    rows[STEADY_ERROR, lane] = max(rows[STEADY_ERROR, lane], abs(rows[ERROR, lane]))
    if abs(rows[SIZE, lane]) <= config.smallest_step[loop]:
        return
    risen, settled = rows[RISE_END, lane] < math.inf, rows[SETTLED, lane] <= min(age, duration)
    rise = rows[RISE_END, lane] - rows[RISE_START, lane] if risen else math.inf
    settling = rows[SETTLED, lane] if settled else math.inf
    # As in python-control, it has no overshoot until it has risen. Else doing nothing would pass.
    overshoot = 100 * (rows[PEAK, lane] - 1) if risen else math.inf
    rows[OVERSHOOT, lane] = max(rows[OVERSHOOT, lane], overshoot)
    rows[RISE_TIME, lane] = max(rows[RISE_TIME, lane], config.dt * rise)
    rows[SETTLING_TIME, lane] = max(rows[SETTLING_TIME, lane], config.dt * settling)


@inline
def follow_bound(
    config: Any, floats: F64Array, observation: F32Array, actions: F32Array, bound: int, lane: int
) -> None:
    """Keep the greatest value so far of a bounded signal times its sign."""
    source, index = config.source[bound], config.index[bound]
    if source == STATE:
        value = floats[index, lane]
    else:
        value = np.float64(actions[index, lane] if source == ACTION else observation[index, lane])
    row = config.rows + LOOP_ROWS * config.loops + bound
    floats[row, lane] = max(floats[row, lane], config.sign[bound] * value)


@inline
def judge(config: Any, words: U64Array, floats: F64Array, lane: int) -> None:
    """Fail an episode that missed a limit, and penalise it by more the more it missed.

    One that fails the task's own test loses too, or staying short of the setpoint would pay.
    """
    missed = 0.0
    for index in range(config.limits):
        excess = floats[config.limit_row[index], lane] - config.limit[index]
        if excess > 0:
            missed += 1 / (1 + config.limit_scale[index] / excess)  # from 0 to 1
    failed = config.has_success and np.int64(words[SUCCESS_STREAK, lane]) < config.hold
    penalty = config.penalty * ((1 + missed / config.limits if missed else 0) + FAILURE * failed)
    floats[REWARD, lane] -= penalty
    floats[TOTAL_REWARD, lane] -= penalty
    words[SUCCESS_STREAK, lane] = 0 if missed or failed else config.hold
