"""The usual priority rules, played on the same simulator and the same jobs as a policy."""

import math

import numpy as np

from edgeevo.core.arrays import F64Array, Seeds, U64Array
from edgeevo.core.jit.decorators import inline, kernel
from edgeevo.core.jit.simd import LANES
from edgeevo.sim.job_traces.simulator import (
    NOW,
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

RULES = "first come first served", "shortest job", "smallest area", "WFP3", "F1"
FIRST_COME, SHORTEST_JOB, SMALLEST_AREA, WFP3, F1 = range(len(RULES))


def play_rule(name: str, settings: Settings, seeds: Seeds) -> tuple[F64Array, F64Array]:
    """Return each episode's return, and the number of steps that a policy would take for it."""
    words = np.empty((state_rows(settings.window), LANES), np.uint64)
    numbers, outcomes = np.array(settings, float), np.zeros((len(seeds), 2))
    for seed, outcome in zip(seeds, outcomes, strict=True):  # a call each, so that Ctrl-C is seen
        _play(RULES.index(name), words, numbers, np.uint64(seed), outcome)
    return outcomes[:, 0], outcomes[:, 1]


@kernel
def _play(
    rule: int, words: U64Array, settings: F64Array, seed: np.uint64, outcome: F64Array
) -> None:
    state = state_at(words, 0, 0)
    begin(state, settings, seed)
    while advance(state):
        for place in range(int(state[WAITING])):
            set_priority(state, place, _priority(rule, state, waiting_job(state, place)))
        outcome[1] += state[WAITING]
        dispatch(state)
    outcome[0] = episode_return(state)


@inline
def _priority(rule: int, state: State, number: float) -> float:
    time: float = job_at(state, number).requested
    size: float = job_at(state, number).size
    if rule == SHORTEST_JOB:
        return -time
    if rule == SMALLEST_AREA:
        return -time * size
    if rule == WFP3:  # Tang, Lan, Desai and Buettner (2009)
        return float((state[NOW] - arrival_of(state, number)) / time) ** 3 * size
    if rule == F1:  # Carastan-Santos and de Camargo (2017)
        arrival = max(arrival_of(state, number), 1.0)
        return -(math.log10(max(time, 1.0)) * size + 870 * math.log10(arrival))
    return 0.0  # ties go to the earlier job
