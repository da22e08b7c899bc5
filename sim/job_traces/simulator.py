"""The compiled simulator of a parallel machine and its queue, with or without EASY backfilling.

An episode's state is a column of float64 in an array `[row, LANES]`: its Settings, some counters,
and then two lists that grow toward each other. A caller repeats `advance`, `set_priority` for every
waiting job, and `dispatch`.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from edgeevo.core.arrays import F64Array, U64Array
from edgeevo.core.jit.addresses import doubles_at, record_at
from edgeevo.core.jit.decorators import inline, uncounted
from edgeevo.core.jit.rng import open_stream
from edgeevo.core.jit.simd import LANES
from edgeevo.sim.job_traces.trace_file import JOB

State = Any  # a pointer to float64, since an array's strides and slices cost more than a step does

JOB_BYTES = JOB.itemsize
OVERDUE_PENALTY = 50.0  # a longest wait that is 2% past its bound doubles the cost


class Settings(NamedTuple):
    """The first numbers of a state. An address is far below 2**53, so a float holds it exactly."""

    jobs: int  # the address of the first JOB record that a window may hold
    windows: int  # the number of jobs at which a window may begin
    window: int  # in jobs
    processors: int
    backfill: bool
    load: float  # divides the times between arrivals
    shortest: float  # a briefer job counts as this long in its slowdown
    slowdown: float  # the weights of the two means in the cost
    wait: float
    max_wait: float
    margin: float  # the penalty begins this share below `max_wait`
    starts: int  # the address at which to record each job's start time, or 0


# Indices into a State.
JOBS, WINDOWS, WINDOW, PROCESSORS, BACKFILL, LOAD = range(0, 6 * LANES, LANES)
SHORTEST, SLOWDOWN_WEIGHT, WAIT_WEIGHT, MAX_WAIT, MARGIN = range(6 * LANES, 11 * LANES, LANES)
STARTS, NOW, FREE, NEXT_END, ARRIVED, WAITING, RUNNING = range(11 * LANES, 18 * LANES, LANES)
TOTAL_COST, LONGEST_WAIT, LISTS = range(18 * LANES, 21 * LANES, LANES)
# An entry of a list is a job's number, and then its priority if it waits or its start if it runs.
PRIORITY, STARTED, ENTRY = LANES, LANES, 2 * LANES


def state_rows(window: int) -> int:
    """Return the number of rows of a state. A job is in one list at most."""
    return (LISTS + ENTRY * window) // LANES


@inline
def state_at(words: U64Array, row: int, lane: int) -> State:
    """Return the State that begins at a row of a lane's column."""
    return doubles_at(np.int64(words.ctypes.data) + 8 * (LANES * row + lane))


@inline
def job_at(state: State, job: float) -> Any:
    """Return the JOB record of the window's job with this number."""
    return record_at(int(state[JOBS] + JOB_BYTES * job), JOB)


@inline
def arrival_of(state: State, job: float) -> float:
    """Return the time at which a job arrives. The window's first job arrives at 0."""
    return float((job_at(state, job).arrival - job_at(state, 0.0).arrival) / state[LOAD])


@inline
def waiting_job(state: State, place: int) -> float:
    """Return the number of the job at a place in the queue, which is in no particular order."""
    return float(state[LISTS + ENTRY * place])


@inline
def set_priority(state: State, place: int, priority: float) -> None:
    """Set the priority of the job at a place in the queue."""
    state[LISTS + ENTRY * place + PRIORITY] = priority


@inline
def _running(state: State, place: int) -> int:
    """Return the index of a running job's entry. The list is in order of falling requested end."""
    return LISTS + ENTRY * (int(state[WINDOW]) - 1 - place)


@inline
def _requested_end(state: State, place: int) -> float:
    entry = _running(state, place)
    return float(state[entry + STARTED] + job_at(state, state[entry]).requested)


@inline
def _move(state: State, source: int, target: int) -> None:
    state[target], state[target + LANES] = state[source], state[source + LANES]


@uncounted
def begin(state: State, settings: F64Array, seed: np.uint64) -> None:
    """Draw a window, and empty the machine. If `settings` records, it moves to its next row."""
    for row in range(LISTS // LANES):
        state[LANES * row] = settings[row] if row < len(settings) else 0.0
    state[JOBS] += JOB_BYTES * open_stream(seed, 0).integers(0, int(state[WINDOWS]))
    state[FREE], state[NEXT_END] = state[PROCESSORS], math.inf
    if state[STARTS]:
        settings[STARTS // LANES] += 8 * state[WINDOW]


@uncounted
def advance(state: State) -> bool:
    """Go to the next arrival or end at which a waiting job fits. Return False if none is left."""
    while state[ARRIVED] < state[WINDOW] or state[WAITING]:
        state[NOW] = min(_next_arrival(state), state[NEXT_END])
        if state[NEXT_END] == state[NOW]:
            _release_ended(state)
        while _next_arrival(state) == state[NOW]:
            state[LISTS + ENTRY * int(state[WAITING])] = state[ARRIVED]
            state[WAITING] += 1
            state[ARRIVED] += 1
        for place in range(int(state[WAITING]) if state[FREE] else 0):
            if job_at(state, waiting_job(state, place)).size <= state[FREE]:
                return True
    return False


@inline
def _next_arrival(state: State) -> float:
    return arrival_of(state, state[ARRIVED]) if state[ARRIVED] < state[WINDOW] else math.inf


@inline
def _release_ended(state: State) -> None:
    kept, next_end = 0, math.inf
    for place in range(int(state[RUNNING])):
        entry = _running(state, place)
        job = job_at(state, state[entry])
        end = state[entry + STARTED] + job.duration
        if end <= state[NOW]:
            state[FREE] += job.size
        else:
            _move(state, entry, _running(state, kept))
            kept, next_end = kept + 1, min(next_end, end)
    state[RUNNING], state[NEXT_END] = kept, next_end


@uncounted
def dispatch(state: State) -> None:
    """Start jobs in order of priority until one does not fit, and then backfill around that one."""
    while state[WAITING] and state[FREE]:
        first = _highest(state, math.inf, math.inf, math.inf)
        size = job_at(state, waiting_job(state, first)).size
        if size > state[FREE]:
            if state[BACKFILL]:
                _backfill(state, size)
            return
        _start(state, first)


@inline
def _backfill(state: State, reserved_size: float) -> None:
    """Start jobs that end before the reserved job can start, or that it leaves room for."""
    reserved_at, spare = state[NOW], state[FREE] - reserved_size
    for place in range(int(state[RUNNING]) - 1, -1, -1):
        end = _requested_end(state, place)
        if spare >= 0 and end > reserved_at:
            break
        reserved_at, spare = end, spare + job_at(state, state[_running(state, place)]).size
    while state[FREE]:
        place = _highest(state, state[FREE], spare, reserved_at)
        if place < 0:
            return
        job = job_at(state, waiting_job(state, place))
        if state[NOW] + job.requested > reserved_at:
            spare -= job.size
        _start(state, place)


@uncounted
def _highest(state: State, free: float, spare: float, reserved_at: float) -> int:
    """Return the place of the first job in priority that may start, or -1. The earlier wins a tie.

    A job may start if it fits in `free`, and either fits in `spare` or ends by `reserved_at`.
    """
    best, best_number, best_priority = -1, math.inf, -math.inf
    for place in range(int(state[WAITING])):
        number, priority = state[LISTS + ENTRY * place], state[LISTS + ENTRY * place + PRIORITY]
        if priority > best_priority or (priority == best_priority and number < best_number):
            job = job_at(state, number)
            if job.size <= free and (
                job.size <= spare or state[NOW] + job.requested <= reserved_at
            ):
                best, best_number, best_priority = place, number, priority
    return best


@uncounted
def _start(state: State, place: int) -> None:
    number, now = waiting_job(state, place), state[NOW]
    job, wait = job_at(state, number), now - arrival_of(state, number)
    state[WAITING] -= 1
    _move(state, LISTS + ENTRY * int(state[WAITING]), LISTS + ENTRY * place)

    slot = int(state[RUNNING])
    while slot and _requested_end(state, slot - 1) < now + job.requested:
        _move(state, _running(state, slot - 1), _running(state, slot))
        slot -= 1
    state[_running(state, slot)], state[_running(state, slot) + STARTED] = number, now
    state[RUNNING] += 1
    state[FREE] -= job.size
    state[NEXT_END] = min(state[NEXT_END], now + job.duration)

    slowdown = max((wait + job.duration) / max(job.duration, state[SHORTEST]), 1.0)
    state[TOTAL_COST] += state[SLOWDOWN_WEIGHT] * slowdown + state[WAIT_WEIGHT] * wait
    state[LONGEST_WAIT] = max(state[LONGEST_WAIT], wait)
    if state[STARTS]:
        doubles_at(int(state[STARTS]))[int(number)] = now


@inline
def episode_return(state: State) -> float:
    """Return minus the mean cost of the jobs, which is raised if a wait has passed its bound."""
    excess = max(state[LONGEST_WAIT] / state[MAX_WAIT] - 1 + state[MARGIN], 0.0)
    return float(-state[TOTAL_COST] / state[WINDOW] * (1 + OVERDUE_PENALTY * excess))
