"""Server job scheduling, after Whiteson and Stone (JMLR 7, 2006).

A server runs one queued job a step and earns that job's utility at its age. It sees how many jobs
of each type wait in each of four age ranges, at index 4 x type + range, and names one of those
buckets to serve its youngest job. Empty buckets are masked.

No two jobs have the same age, so the jobs of one type are a set of ages: six words of 50 bits.
"""

import dataclasses
from typing import Any

import numpy as np

from edgeevo.core import limits
from edgeevo.core.errors import InputError
from edgeevo.core.jit.rng import Stream
from edgeevo.sim.parameters import Parameters, changed_parameters, checked_parameters
from edgeevo.sim.spaces import Discrete, Signal
from edgeevo.sim.task import Task
from edgeevo.sim.tasks.scheduling.baselines import SCHEDULERS
from edgeevo.sim.tasks.scheduling.jobs import BACKLOG, SPAN, draw_type, utility

Ages = tuple[int, ...]  # bit b of word w: a job of age 50 w + b waits
State = tuple[int, tuple[Ages, ...]]  # the step, and the ages of each type

MOST_TYPES = (limits.STATE_VARIABLES - 1) // 6
WORD = (1 << SPAN) - 1


def draw_word(first: int, last: int, p: Parameters, random: Stream) -> list[int]:
    """Draw jobs for the bits from `last` down to `first`, and return a word for each type."""
    words = [0] * len(p.mix)
    for bit in range(last, first - 1, -1):
        drawn = draw_type(p, random)
        words = [word | (drawn == kind) << bit for kind, word in enumerate(words)]
    return words


def reset(p: Parameters, random: Stream) -> State:
    """Start with a job of each age from 100 down to 1."""
    oldest = draw_word(0, 0, p, random)
    older = draw_word(0, SPAN - 1, p, random)
    younger = draw_word(1, SPAN - 1, p, random)
    return 0, tuple((*words, 0, 0, 0) for words in zip(younger, older, oldest, strict=True))


def pass_time(ages: Ages, word: int, served: int, arrival: bool) -> Ages:
    """Take the bit `served` out of a word, add any arrival, and age every job."""
    left = [jobs ^ (served if word == index else 0) for index, jobs in enumerate(ages)]
    left[0] |= arrival
    carried = [0, *((jobs & WORD) >> SPAN - 1 for jobs in left[:-1])]
    return tuple((jobs << 1 | carry) & WORD for jobs, carry in zip(left, carried, strict=True))


def step(state: State, action: int, p: Parameters, random: Stream) -> tuple[State, float, bool]:
    """Serve the youngest job of a bucket and earn its utility. A new job may then arrive."""
    time, queue = state
    kind, age_range = min(action >> 2, len(queue) - 1), action & 3
    ages = queue[kind]
    word, jobs = age_range, ages[age_range]
    if age_range == 3 and jobs == 0:
        word, jobs = (4, ages[4]) if ages[4] else (5, ages[5])
    youngest = jobs & -jobs
    age = SPAN * word + (youngest - 1).bit_count()
    # Only a controller that ignores the mask can name an empty bucket. That must never pay.
    idle = sum(curve[-1] for curve in p.utility)
    reward = utility(p.utility[kind], age) if jobs else idle

    arrival = draw_type(p, random) if time < BACKLOG else -1
    queue = tuple(
        pass_time(ages, word, youngest if kind == each else 0, arrival == each)
        for each, ages in enumerate(queue)
    )
    return (time + 1, queue), reward, time + 1 == 2 * BACKLOG


def observe(state: State, p: Parameters) -> list[int]:
    """Return the number of jobs in each bucket. The last age range spans three words."""
    buckets: list[int] = []
    for ages in state[1]:
        counts = [jobs.bit_count() for jobs in ages]
        buckets += [*counts[:3], sum(counts[3:])]
    return buckets


def _buckets(types: int) -> dict[str, Any]:
    """Return the action and the observations of a server with so many types of job."""
    signals = [
        Signal(f"type {kind + 1} aged {ages}", "jobs", 0, BACKLOG)
        for kind in range(types)
        for ages in ("0-49", "50-99", "100-149", "150 up")
    ]
    action = Discrete(len(signals), mask=range(len(signals)), name="bucket")
    return {"action": action, "observations": signals}


class ServerTask(Task):
    """The server's Task, whose buckets follow the number of curves in `utility`."""

    def with_parameters(self, **changes: Any) -> Task:
        """Return the task with other parameters. New types with no `mix` arrive equally often."""
        given = checked_parameters(changes, floats=changes)
        curves = np.array(given.get("utility", self.p.utility))
        if curves.ndim != 2 or not 1 <= len(curves) <= MOST_TYPES or curves.shape[1] < 2:
            raise InputError(
                f"utility needs a curve for each of 1 to {MOST_TYPES} types, with two or more "
                f"points that are {SPAN} steps apart, such as [[0,-10,-80],[0,-50,-60]]."
            )
        types = len(curves)
        mix = self.p.mix if types == len(self.p.mix) else (1 / types,) * types
        resized = {**self.parameters, **checked_parameters({"utility": curves, "mix": mix}, ())}
        parameters = changed_parameters(resized, given)
        if min(parameters["mix"]) < 0 or not 0 < sum(parameters["mix"]) < np.inf:
            raise InputError("mix needs a share above 0 for some type, and none below 0.")
        buckets = {} if types == len(self.p.mix) else _buckets(types)
        return dataclasses.replace(self, parameters=parameters, **buckets)


task = ServerTask(
    reset,
    step,
    observe=observe,
    **_buckets(4),
    parameters={
        "utility": (  # of each type, at the ages 0, 50, 100, 150 and 200
            (0.0, 0.0, 0.0, -50.0, -150.0),
            (0.0, 0.0, 0.0, -100.0, -150.0),
            (0.0, -50.0, -150.0, -150.0, -150.0),
            (0.0, -100.0, -150.0, -150.0, -150.0),
        ),
        "mix": (0.25, 0.25, 0.25, 0.25),  # the types' shares of arrivals, in proportion
    },
    max_steps=2 * BACKLOG,
    baselines=SCHEDULERS,
)
