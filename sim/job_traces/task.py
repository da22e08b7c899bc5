"""Makes a Task of a job trace."""

import dataclasses
import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NoReturn

import msgspec
import numpy as np
from numpy.typing import NDArray

from edgeevo.core.arrays import F64Array, Seeds
from edgeevo.core.errors import InputError
from edgeevo.core.inference.packing import pack_wiring
from edgeevo.core.jit import rng
from edgeevo.core.limits import require_within
from edgeevo.core.model.wiring import Commands
from edgeevo.core.policy import Controller, Policy
from edgeevo.sim.episodes import Episodes
from edgeevo.sim.job_traces.backend import OBSERVATIONS, TraceBackend
from edgeevo.sim.job_traces.rules import FIRST_COME, RULES, SMALLEST_AREA, play_rule
from edgeevo.sim.job_traces.schedule import Schedule
from edgeevo.sim.job_traces.simulator import Settings
from edgeevo.sim.job_traces.trace_file import Trace, read_trace
from edgeevo.sim.plants.compile import compile_plant
from edgeevo.sim.rollout import kernel
from edgeevo.sim.rollout.lanes import new_control
from edgeevo.sim.spaces import Continuous
from edgeevo.sim.task import Task
from edgeevo.sim.waits import Waits

WINDOW, LARGEST_WINDOW = 1024, 16_384  # in jobs
STEP_COST = 12.0  # a step takes about 50 ns, with its share of the simulation
BLOCK, FEWEST_RESAMPLED = 16, 65_536  # jobs
WAIT_MARGIN = 0.1  # training aims this share below `max_wait`, since later jobs will differ
STEP_ALLOWANCE = 4  # a training episode's limit, over the most steps that F1 takes
TRIALS = 16  # the episodes in which rules are tried before training
FEW_WAITS = 0.01  # a mean wait below this share of the mean duration leaves nothing to gain
OVERLOAD = 3  # times the machine's capacity, which no real log asks for
RECORDED_AT_ONCE = 256  # episodes


@dataclass(frozen=True)
class Priority(Continuous):
    """The network's own output. Scaled to the bounds, it would saturate and make jobs tie."""

    def stage(self) -> Commands:
        return Commands((msgspec.structs.replace(super().stage().actuators[0], gain=1.0),))


@dataclass(frozen=True, eq=False, kw_only=True)
class TraceTask(Task):
    """The Task of a job trace. It plays the trace's later half, and `for_training` the earlier."""

    trace: Trace
    training: bool = False
    binding_wait: float = math.inf  # in training, the bound if `max_wait` is above it

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.skipping or self.change_penalty or self.imperfections.need_wrapper:
            raise InputError(
                "A job trace takes no imperfection, frame skip or change penalty, since its steps "
                "score different jobs. Change its parameters instead, as with --set load=1.2"
            )
        self._check_settings()
        if not self.training:  # each arrival and each end may have every waiting job scored
            self._set("max_steps", int(self.p.window) ** 2)
        # With no bound the urgency is always 0, so a weight on it would never be trained.
        seen = OBSERVATIONS if math.isfinite(self.p.max_wait) else OBSERVATIONS[:-1]
        self._set("inputs", tuple(each.name for each in seen))

    def _check_settings(self) -> None:
        p, trace = self.p, self.trace
        require_within(
            "processors, which the largest job needs,", p.processors, trace.largest, 1e12
        )
        require_within("window", p.window, 1, min(LARGEST_WINDOW, len(trace.jobs) // 2))
        require_within("load", p.load, 1e-3, 1e3)
        require_within("shortest", p.shortest, 1e-9, 1e12)
        require_within("max_wait", p.max_wait, 1e-9, math.inf)
        if p.window % 1 or p.processors % 1 or p.backfill not in (True, False):
            raise InputError("window and processors are whole numbers, and backfill true or false.")
        if not (0 <= p.slowdown <= 1e12 and 0 <= p.wait <= 1e12 and p.slowdown + p.wait):
            raise InputError(
                "slowdown and wait are the weights of two costs. Give one of them a positive "
                "weight, and neither a negative one."
            )

    @cached_property
    def backend(self) -> TraceBackend:
        """The compiled simulator."""
        return TraceBackend(self.trace, self.jobs, self.settings)

    @cached_property
    def jobs(self) -> NDArray[Any]:
        """The jobs that this task's windows are drawn from."""
        earlier, later = np.split(self.trace.jobs, [len(self.trace.jobs) // 2])
        return _resampled(earlier) if self.training else later

    @property
    def settings(self) -> Settings:
        """The parameters, as the simulator reads them."""
        max_wait = min(self.p.max_wait, self.binding_wait if self.training else math.inf)
        return Settings(
            **{**self.parameters, "window": int(self.p.window), "max_wait": max_wait},
            jobs=self.jobs.ctypes.data,
            windows=len(self.jobs) - int(self.p.window) + 1,
            margin=WAIT_MARGIN if self.training else 0.0,
            starts=0,
        )

    def for_training(self) -> Task:
        """Return the task on the earlier half, with limits that follow from the rules' results."""
        if self.training:
            return self
        earlier, trials = dataclasses.replace(self, training=True), rng.seeds(0, TRIALS)
        for doubt in earlier._doubts(trials):
            warnings.warn(doubt, stacklevel=2)
        # A poor policy lets the queue grow, and uncut it would take most of the time.
        steps = STEP_ALLOWANCE * int(play_rule("F1", earlier.settings, trials)[1].max())
        earlier = dataclasses.replace(earlier, max_steps=min(self.max_steps, steps))
        if math.isinf(self.p.max_wait):
            return earlier
        # A bound that the earlier jobs never near would teach nothing. The policy sees a wait as a
        # share of the bound, so what it learns under a tighter one carries over.
        fair, greedy = (
            earlier.waits(RULES[rule], trials).longest_wait for rule in (FIRST_COME, SMALLEST_AREA)
        )
        return dataclasses.replace(earlier, binding_wait=(fair + greedy) / 2 or math.inf)

    def _doubts(self, trials: Seeds) -> Iterator[str]:
        """Yield each sign that the machine or its load is not what the user means."""
        p, jobs = self.p, self.jobs
        if not self.trace.processors and p.processors == self.trace.largest:
            yield (
                "The trace does not say how large the machine is, so it has the largest job's "
                f"{p.processors} processors. If it has more, give --set processors=N"
            )
        work = p.load * (jobs["duration"] * jobs["size"]).sum()
        if work > OVERLOAD * p.processors * np.ptp(jobs["arrival"]):
            yield (
                f"The jobs ask for over {OVERLOAD} times the work that the machine can do as they "
                "arrive. Check its processors, and that arrivals are in seconds, dates or a unit "
                "that the header states, as in 'arrival (h)'."
            )
        if self.waits("F1", trials).mean_wait < FEW_WAITS * jobs["duration"].mean():
            yield (
                "Hardly a job of this trace has to wait, so every scheduler does about as well. "
                "To make a queue, shorten the gaps between arrivals, as with --set load=2"
            )

    def for_scoring(self) -> Task:
        """Return the task on the later half."""
        return dataclasses.replace(self, training=False) if self.training else self

    def waits(self, controller: Controller | str, seeds: Seeds) -> Waits:
        """Return the slowdown and the waits under a policy, or under the rule of this name."""
        parts = np.array_split(seeds, -(-len(seeds) // RECORDED_AT_ONCE))
        schedules = (self.schedule(controller, part) for part in parts)
        figures = [each.figures(self.p.shortest, self.p.max_wait) for each in schedules]
        return Waits.of(np.concatenate(figures))

    def schedule(self, controller: Controller | str, seeds: Seeds) -> Schedule:
        """Play episodes under a policy or the rule of this name, and return every job's times."""
        settings, count = self.settings, len(seeds)
        starts = np.empty((count, settings.window))
        recording = settings._replace(starts=starts.ctypes.data)
        if isinstance(controller, str):
            play_rule(controller, recording, seeds)
        elif not isinstance(controller, Policy):  # int16 has no kernel
            for seed, row in zip(seeds.tolist(), starts, strict=True):
                one = TraceBackend(self.trace, self.jobs, settings._replace(starts=row.ctypes.data))
                _play_in_python(one, controller, seed)
        else:  # on this thread alone, since each episode takes the next row as it begins
            parameters = np.array(recording, float).view(np.uint64)
            plant = compile_plant(self).handle._replace(parameters=parameters)
            players = np.zeros(count, np.int32)
            turns = kernel.Schedule(np.arange(count), players, seeds, count, new_control())
            wiring = pack_wiring(controller.wiring)
            kernel.play_blocks(plant, wiring, controller.networks, turns, Episodes.blank(count))
        firsts = np.array([rng.Stream(seed).integers(settings.windows) for seed in seeds.tolist()])
        jobs = self.jobs[firsts[:, None] + np.arange(settings.window)]
        arrival = (jobs["arrival"] - jobs["arrival"][:, :1]) / settings.load
        return Schedule(arrival, starts, jobs["duration"], jobs["size"])


def trace_task(path: Path) -> Task:
    """Return the Task of a trace file."""
    trace = read_trace(path)
    return TraceTask(
        _in_backend,
        _in_backend,
        trace=trace,
        action=Priority(-1000, 1000, name="priority"),
        observations=OBSERVATIONS,
        parameters={
            "processors": max(trace.processors, trace.largest),
            "backfill": True,
            "window": min(WINDOW, len(trace.jobs) // 4),
            "load": 1.0,
            "slowdown": 1.0,
            "wait": 0.0,
            "shortest": 10.0,
            "max_wait": math.inf,
        },
        reward_terms=("slowdown", "wait"),
        max_steps=1,  # which the window sets
        cost=STEP_COST,
        baselines={name: partial(_rule_returns, name) for name in RULES},
    )


def _resampled(jobs: NDArray[Any]) -> NDArray[Any]:
    """Return a block bootstrap of the jobs: short runs of them, with their gaps, in random order.

    A few coincidences decide a trace's mean slowdown, and a policy would be fitted to those.
    """
    length, blocks = min(BLOCK, len(jobs)), max(len(jobs), FEWEST_RESAMPLED) // BLOCK
    firsts = (rng.uniforms(0, blocks) * (len(jobs) - length + 1)).astype(np.int64)
    chosen = (firsts[:, None] + np.arange(length)).ravel()
    drawn: NDArray[Any] = jobs[chosen]
    drawn["arrival"] = np.diff(jobs["arrival"], prepend=0)[chosen].cumsum()
    return drawn


def _play_in_python(backend: TraceBackend, controller: Controller, seed: int) -> None:
    state = controller.new_state()[None]

    def act(observation: Sequence[float]) -> float:
        decision = controller.step([observation], state)
        state[:] = decision.next_state
        return float(decision.action.item())

    for _ in backend.run_in_python(seed, act):
        pass


def _in_backend(*_: object) -> NoReturn:
    raise InputError("A trace's reset and step are compiled. Step it through ee.to_gymnasium.")


def _rule_returns(name: str, task: TraceTask, seeds: Seeds) -> F64Array:
    return play_rule(name, task.settings, seeds)[0]
