"""The wrapper for imperfections, which stands between a plant and its controller.

It is compiled once and reads its settings from a table, so it serves every task, and a new setting
needs no compilation. Each of its loops runs over lanes, as the inner plant's does.

The gradient of a return and system identification use its formulas, `past_dead_zone` and `blend`.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from edgeevo.core import limits
from edgeevo.core.arrays import F32Array, U64Array
from edgeevo.core.jit import vector_math
from edgeevo.core.jit.addresses import record_at
from edgeevo.core.jit.decorators import Kernel, inline, kernel
from edgeevo.core.jit.rng import Stream, mix, open_stream
from edgeevo.core.jit.vector_math import bits_of, from_bits
from edgeevo.sim.backends.abi import REWARD, SEED, STEP_COUNT, TOTAL_REWARD, call_reset, call_step

_SIGNALS, _NUMBERS = (limits.OBSERVATIONS,), (limits.STATE_VARIABLES + 16,)
CONFIG = np.dtype(
    [
        # The inner plant: its addresses, its rows of `words`, and its parameters.
        *((name, np.int64) for name in ("reset", "step", "rows", "value_count")),
        ("values", np.uint64, _NUMBERS),
        ("varied_count", np.int64),
        ("varied", np.int64, _NUMBERS),  # indices into `values`
        *((name, np.float64, _NUMBERS) for name in ("varied_low", "varied_high")),
        ("sensors", np.int64),
        *((name, np.float32, _SIGNALS) for name in ("noise", "bias", "resolution", "offset")),
        ("actuators", np.int64),
        *((name, np.float64, _SIGNALS) for name in ("safe", "penalty", "largest_change")),
        ("slots", np.int64),  # in the queue of delayed actions: a power of two
        ("strength", np.float64),  # of the delay; all else comes scaled
        # A range for each actuator, with the lag in steps, and which of the three it draws alone.
        *((name, np.float64, (*_SIGNALS, 2)) for name in ("delay", "lag", "dead_zone")),
        ("own_draw", np.int64, (*_SIGNALS, 3)),
        ("fractional", np.int64, _SIGNALS),  # its row DELAY then holds a float
        ("is_choice", np.int64),
        ("penalised", np.int64),
        ("pushed_count", np.int64),
        ("pushed", np.int64, _NUMBERS),  # rows of `words`
        ("push", np.float64, _NUMBERS),
        ("push_every", np.float64),
    ]
)

# Rows of `words`, counted back from the last: the episode's own draws, and room to work in.
ROWS = 8
TABLE, NEXT_PUSH, KEYS, SCRATCH = range(-1, -5, -1)
# After the inner plant's rows come a bias for each sensor, and then these for each actuator.
DELAY, RESPONSE, DEAD_ZONE, COMMAND, OUTPUT, QUEUE = range(6)

SALT = np.uint64(0x1BADC0DE)  # so that the plant draws what it would draw without imperfections
JITTER_SALT = np.uint64(0x5EED0DE1A7)
BYTE_SUM_SCALE = np.float32(1 / math.sqrt(4 * (256**2 - 1) / 12))


def rows_for(table: Any) -> int:
    """Return the number of rows of `words` that the wrapped plant needs."""
    return int(
        table["rows"] + table["sensors"] + table["actuators"] * (QUEUE + table["slots"]) + ROWS
    )


@kernel
def reset(
    words: U64Array, observation: F32Array, lane: int, seed: np.uint64, table: U64Array
) -> None:
    """Draw an episode's imperfections, and start the inner plant."""
    words[TABLE, lane] = table.ctypes.data
    config, random = record_at(words[TABLE, lane], CONFIG), open_stream(seed ^ SALT, 0)
    values = words[-ROWS : SCRATCH + 1].reshape(-1)[: config.value_count]
    draw_parameters(config, values, random)
    call_reset(config.reset, (words[: config.rows], observation, lane, seed, values))

    shared = random.random(), random.random(), random.random(), random.random()
    words[NEXT_PUSH, lane] = int(random.exponential(config.push_every))
    for sensor in range(config.sensors):
        bias = config.offset[sensor] + config.bias[sensor] * random.uniform(-1, 1)
        words[config.rows + sensor, lane] = bits_of(bias)
    for actuator in range(config.actuators):
        first = first_row(config, actuator)
        draw_actuator(config, words, actuator, lane, shared, random)
        for row in range(first + COMMAND, first + QUEUE + config.slots):
            words[row, lane] = bits_of(config.safe[actuator])
    apply_sensor_errors(config, words, observation, lane, lane + 1)


@partial(Kernel, _nrt=False)  # counting references would cost as much as an imperfection does
def step(words: U64Array, observation: F32Array, actions: F32Array, lanes: int, limit: int) -> int:
    """Step the inner plant. `actions` is restored, since callers go on to read it."""
    if not lanes:
        return 0
    config = record_at(words[TABLE, 0], CONFIG)
    if config.pushed_count:
        apply_pushes(config, words, lanes)
    for lane in range(lanes):
        words[SCRATCH, lane] = 0
    for actuator in range(config.actuators):
        apply_actuator_errors(config, words, actions, actuator, lanes)

    arguments = words[: config.rows], observation, actions, lanes, limit
    ended: int = call_step(config.step, arguments)

    for actuator in range(config.actuators):
        row = first_row(config, actuator) + COMMAND
        for lane in range(lanes):
            actions[actuator, lane] = from_bits(words[row, lane])
    if config.penalised:
        for lane in range(lanes):
            penalty = from_bits(words[SCRATCH, lane])
            words[REWARD, lane] = bits_of(from_bits(words[REWARD, lane]) - penalty)
            words[TOTAL_REWARD, lane] = bits_of(from_bits(words[TOTAL_REWARD, lane]) - penalty)
    apply_sensor_errors(config, words, observation, 0, lanes)
    return ended


@inline
def past_dead_zone(command: float, safe: float, dead_zone: float) -> float:
    """Return what is left of a command, which loses up to `dead_zone` on either side of `safe`."""
    return command - vector_math.clip(command - safe, -dead_zone, dead_zone)


@inline
def blend(start: float, end: float, share: float) -> float:
    """Go a share of the way from `start` to `end`, as a lag and a fraction of a delay both do."""
    return start + share * (end - start)


@inline
def first_row(config: Any, actuator: int) -> int:
    """Return the first of an actuator's rows of `words`."""
    return config.rows + config.sensors + actuator * (QUEUE + config.slots)  # type: ignore[no-any-return]


@inline
def draw_parameters(config: Any, values: U64Array, random: Stream) -> None:
    """Fill `values` with the plant's parameters, and draw those that vary."""
    for index in range(len(values)):
        values[index] = config.values[index]
    for index in range(config.varied_count):
        drawn = random.uniform(config.varied_low[index], config.varied_high[index])
        values[config.varied[index]] = bits_of(drawn)


@inline
def draw_actuator(
    config: Any, words: U64Array, actuator: int, lane: int, shared: Any, random: Stream
) -> None:
    """Draw a delay, a lag and a dead zone, or use the `shared` draws for them."""
    first, own = first_row(config, actuator), config.own_draw[actuator]
    low, high = config.delay[actuator, 0], config.delay[actuator, 1]
    drawn = random.random() if own[0] else shared[0]
    if config.fractional[actuator]:
        words[first + DELAY, lane] = bits_of((low + (high - low) * drawn) * config.strength)
    else:
        delay = np.floor(low + (high + 1 - low) * drawn)
        words[first + DELAY, lane] = int(delay * config.strength + shared[1])
    low, high = config.lag[actuator, 0], config.lag[actuator, 1]
    lag = low + (high - low) * (random.random() if own[1] else shared[2])
    words[first + RESPONSE, lane] = bits_of(1 - vector_math.exp(-1 / lag))
    low, high = config.dead_zone[actuator, 0], config.dead_zone[actuator, 1]
    dead_zone = low + (high - low) * (random.random() if own[2] else shared[3])
    words[first + DEAD_ZONE, lane] = bits_of(dead_zone)


@inline
def apply_pushes(config: Any, words: U64Array, lanes: int) -> None:
    """Push the state of each episode whose push is due, and schedule its next."""
    for lane in range(lanes):
        if words[STEP_COUNT, lane] == words[NEXT_PUSH, lane]:
            count = np.int64(words[STEP_COUNT, lane])
            random = open_stream(words[SEED, lane] ^ SALT, count + 1)
            for index in range(config.pushed_count):
                row, jump = config.pushed[index], config.push[index] * random.uniform(-1, 1)
                words[row, lane] = bits_of(from_bits(words[row, lane]) + jump)
            words[NEXT_PUSH, lane] = count + 1 + int(random.exponential(config.push_every))


@inline
def apply_actuator_errors(
    config: Any, words: U64Array, actions: F32Array, actuator: int, lanes: int
) -> None:
    """Replace the command by what reaches the plant, and add its penalty to SCRATCH."""
    first = first_row(config, actuator)
    weight, largest = config.penalty[actuator], config.largest_change[actuator]
    for lane in range(lanes):
        command = np.float64(actions[actuator, lane])
        change = min(abs(command - from_bits(words[first + COMMAND, lane])), largest)
        words[SCRATCH, lane] = bits_of(from_bits(words[SCRATCH, lane]) + weight * change * change)
        words[first + COMMAND, lane] = bits_of(command)
    if config.fractional[actuator]:
        apply_fractional_delay(config, words, actions, actuator, lanes)
    elif config.slots > 1:
        queue, last = np.uint64(first + QUEUE), np.uint64(config.slots - 1)
        for lane in range(lanes):
            count = words[STEP_COUNT, lane]
            words[queue + (count & last), lane] = words[first + COMMAND, lane]
            due = queue + ((count - words[first + DELAY, lane]) & last)
            actions[actuator, lane] = from_bits(words[due, lane])
    if config.lag[actuator, 1] or config.dead_zone[actuator, 1]:
        safe, is_past_dead_zone = config.safe[actuator], config.fractional[actuator]
        for lane in range(lanes):
            dead = 0.0 if is_past_dead_zone else from_bits(words[first + DEAD_ZONE, lane])
            wanted = past_dead_zone(np.float64(actions[actuator, lane]), safe, dead)
            output = from_bits(words[first + OUTPUT, lane])
            output = blend(output, wanted, from_bits(words[first + RESPONSE, lane]))
            words[first + OUTPUT, lane], actions[actuator, lane] = bits_of(output), output


@inline
def apply_fractional_delay(
    config: Any, words: U64Array, actions: F32Array, actuator: int, lanes: int
) -> None:
    """Apply a delay that ends within a period, and the dead zone.

    A real plant gets the older command for that fraction of the period, and then the newer one.
    A `step` takes one command, so it gets their mean over the period. Choices have no mean, so it
    gets the older one in that fraction of the periods, at random.
    """
    first, safe = first_row(config, actuator), config.safe[actuator]
    queue, last = np.uint64(first + QUEUE), np.uint64(config.slots - 1)
    for lane in range(lanes):
        count, delay = words[STEP_COUNT, lane], from_bits(words[first + DELAY, lane])
        command = from_bits(words[first + COMMAND, lane])
        dead = from_bits(words[first + DEAD_ZONE, lane])
        words[queue + (count & last), lane] = bits_of(past_dead_zone(command, safe, dead))
        due, fraction = count - np.uint64(delay), delay - np.floor(delay)
        newer = from_bits(words[queue + (due & last), lane])
        older = from_bits(words[queue + ((due - np.uint64(1)) & last), lane])
        if config.is_choice:
            random = open_stream(words[SEED, lane] ^ JITTER_SALT, np.int64(count))
            fraction = 1.0 if random.random() < fraction else 0.0
        actions[actuator, lane] = blend(newer, older, fraction)


@inline
def apply_sensor_errors(
    config: Any, words: U64Array, observation: F32Array, first: int, last: int
) -> None:
    """Turn true observations into readings, in the lanes from `first` up to `last`."""
    if not config.sensors:
        return
    # A loop that touches only 32-bit numbers takes twice the lanes in an instruction.
    lanes, keys = range(np.uint32(first), np.uint32(last)), words[KEYS].view(np.uint32)
    for lane in lanes:
        keys[lane] = mix(words[SEED, lane] ^ (words[STEP_COUNT, lane] << np.uint64(20)) ^ SALT)
    for sensor in range(config.sensors):
        noise, resolution = config.noise[sensor], config.resolution[sensor]
        if config.bias[sensor] or config.offset[sensor]:
            row = config.rows + sensor
            for lane in lanes:
                observation[sensor, lane] += from_bits(words[row, lane])
        if noise:
            offset = np.uint32(sensor * 0x9E3779B9)
            for lane in lanes:
                key = np.uint32(keys[lane] + offset)
                observation[sensor, lane] += noise * approximate_normal(key)
        if resolution:
            for lane in lanes:
                reading = observation[sensor, lane]
                observation[sensor, lane] = resolution * np.rint(reading / resolution)


@inline
def approximate_normal(key: Any) -> Any:
    """Return a nearly normal number within 3.5 deviations: the sum of a 32-bit hash's bytes.

    A normal from a Stream would cost more than a step of most plants. The hash is Wellons's
    lowbias32.
    """
    word = np.uint32((key ^ (key >> 16)) * 0x7FEB352D)
    word = np.uint32((word ^ (word >> 15)) * 0x846CA68B)
    word = np.uint32(word ^ (word >> 16))
    pairs = np.uint32((word & 0x00FF00FF) + ((word >> 8) & 0x00FF00FF))
    return np.float32(np.int32((pairs & 0xFFFF) + (pairs >> 16) - 510)) * BYTE_SUM_SCALE
