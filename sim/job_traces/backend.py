"""The backend that runs the simulator as a plant, in which a step scores one waiting job."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeevo.core.arrays import F32Array, U64Array
from edgeevo.core.jit.decorators import Kernel, inline, kernel, uncounted
from edgeevo.core.jit.simd import LANES
from edgeevo.core.jit.soa import write
from edgeevo.core.jit.vector_math import bits_of, log
from edgeevo.sim.backends import abi
from edgeevo.sim.backends.abi import (
    BLANK,
    REWARD,
    STATUS,
    STEP_COUNT,
    TERMINATED,
    TOTAL_REWARD,
    TRUNCATED,
    EpisodeHeader,
)
from edgeevo.sim.backends.base import Actor, Backend, PlantKernels, Trajectory, compile_kernels
from edgeevo.sim.job_traces.simulator import (
    FREE,
    MAX_WAIT,
    NOW,
    PROCESSORS,
    WAITING,
    Settings,
    State,
    advance,
    arrival_of,
    begin,
    dispatch,
    episode_return,
    job_at,
    set_priority,
    state_at,
    state_rows,
    waiting_job,
)
from edgeevo.sim.job_traces.trace_file import Trace
from edgeevo.sim.spaces import Signal

OBSERVATIONS = (
    Signal("log requested time", "ln s"),
    Signal("log size", "ln processors"),
    Signal("fits", low=0, high=1),  # in the free processors
    Signal("free share", low=0, high=1),  # of the processors
    Signal("log queue length", "ln jobs"),
    Signal("urgency", scaled=False),  # (wait / max_wait) ** 3, which leaves young jobs alone
)

# The simulator's state begins at this row of `words`. The two rows before it hold the place in the
# queue of the job that is observed, and the logarithm of the queue's length.
STATE, PLACE, LOG_WAITING = abi.PARAMETERS + 2, -2 * LANES, -LANES


class TraceBackend(Backend):
    """Steps one simulator in each lane."""

    calls_python = exposes_state = varies_parameters = may_drive_hardware = False
    has_declared_bounds = True
    unrepeatable_advice = "One seed gave two different schedules, which is a fault in edgeevo."
    unfittable_advice = (
        "A job trace has no parameters to fit: it is itself a log, which the simulator replays. "
        "Train on it directly, with `edgeevo train`."
    )

    def __init__(self, trace: Trace, jobs: NDArray[Any], settings: Settings) -> None:
        self._trace, self._settings = trace, settings
        self._jobs = jobs  # kept alive, since the settings hold only their address

    @property
    def name(self) -> str:
        return "numba"

    def compile(self) -> PlantKernels:
        rows = STATE + state_rows(self._settings.window)
        parameters = np.array(self._settings, float).view(np.uint64)
        return PlantKernels(*compile_kernels(reset, step), rows, parameters)

    def run_in_python(self, seed: int, act: Actor) -> Trajectory:
        """The state is large, so the step count takes its place."""
        plant, limit = self.compile(), self._settings.window**2
        words = np.zeros((plant.rows, LANES), np.uint64)
        observation = np.zeros((len(OBSERVATIONS), LANES), np.float32)
        plant.reset(words, observation, 0, np.uint64(seed), plant.parameters)
        yield 0, observation[:, 0].tolist()
        while words[STATUS, 0] == abi.RUNNING:
            action = np.full((1, LANES), act(observation[:, 0].tolist()), np.float32)
            plant.step(words, observation, action, 1, limit)
            yield int(words[STEP_COUNT, 0]), observation[:, 0].tolist()

    def plant_hash(self) -> str:
        return self._trace.digest

    def refresh_if_edited(self) -> None:
        """No code of the user's is run."""


@kernel
def reset(
    words: U64Array, observation: F32Array, lane: int, seed: np.uint64, settings: U64Array
) -> None:
    """Start an episode in a lane, and show its first job."""
    write(words, lane, EpisodeHeader(seed, 0, abi.RUNNING, 0, 0.0, 0.0), BLANK)
    state = state_at(words, STATE, lane)
    begin(state, settings.view(np.float64), seed)
    _next_pass(state)
    _observe(state, observation, lane)


@partial(Kernel, _nrt=False)  # counting references would cost more than most steps do
def step(words: U64Array, observation: F32Array, actions: F32Array, lanes: int, limit: int) -> int:
    """Take the observed job's priority. Once every waiting job has one, start jobs and go on."""
    ended = 0
    for lane in range(lanes):
        state, priority, more = state_at(words, STATE, lane), actions[0, lane], True
        set_priority(state, int(state[PLACE]), -math.inf if math.isnan(priority) else priority)
        state[PLACE] += 1
        words[STEP_COUNT, lane] += np.uint64(1)
        if state[PLACE] == state[WAITING]:
            dispatch(state)
            more = _next_pass(state)
        if more and np.int64(words[STEP_COUNT, lane]) < limit:
            _observe(state, observation, lane)
            continue
        if more:
            _finish_in_order_of_arrival(state)
        words[STATUS, lane] = TRUNCATED if more else TERMINATED
        words[REWARD, lane] = words[TOTAL_REWARD, lane] = bits_of(episode_return(state))
        ended += 1
    return ended


@inline
def _next_pass(state: State) -> bool:
    more = advance(state)
    state[PLACE], state[LOG_WAITING] = 0.0, log(max(state[WAITING], 1.0))
    return more


@inline
def _observe(state: State, observation: F32Array, lane: int) -> None:
    number = waiting_job(state, int(state[PLACE]))
    job = job_at(state, number)
    observed = (
        job.log_time,
        job.log_size,
        job.size <= state[FREE],
        state[FREE] / state[PROCESSORS],
        state[LOG_WAITING],
        ((state[NOW] - arrival_of(state, number)) / state[MAX_WAIT]) ** 3,
    )
    write(observation, lane, observed, observed)


@uncounted
def _finish_in_order_of_arrival(state: State) -> None:
    """Schedule the rest of a truncated episode, which must not gain by leaving jobs out."""
    more = True
    while more:
        for place in range(int(state[WAITING])):
            set_priority(state, place, 0.0)
        dispatch(state)
        more = advance(state)
