"""The evaluator that training uses by default: blocks of SIMD lanes, on a pool of threads."""

import os
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from functools import partial
from typing import Self

import numpy as np

from edgeevo.core.arrays import F32Array, Indices, Ints
from edgeevo.core.inference.packing import Networks, pack_wiring
from edgeevo.core.jit.simd import LANES
from edgeevo.core.limits import require_within
from edgeevo.core.model.wiring import Wiring
from edgeevo.sim.episodes import Episodes, Transitions
from edgeevo.sim.evaluators.base import EpisodeRequest, Evaluator
from edgeevo.sim.plants.compile import compile_plant
from edgeevo.sim.plants.diagnostics import explaining_faults
from edgeevo.sim.rollout.kernel import Schedule, play_blocks, widest_first
from edgeevo.sim.rollout.lanes import STOP, new_control
from edgeevo.sim.rollout.tabular import is_table, play_table
from edgeevo.sim.rollout.transition_buffer import TransitionBuffer
from edgeevo.sim.rollout.watchdog import watchdog
from edgeevo.sim.task import Task
from edgeevo.sim.td.jobs import LearnedWeights, TDBatch, TDRule
from edgeevo.sim.td.population import learn_population
from edgeevo.sim.td.replay import ReplayJob, learn_from_replay
from edgeevo.sim.td.single_network import learn_single_network
from edgeevo.sim.td.step import TDJob
from edgeevo.sim.td.tabular import learn_tables

# Work is measured in steps times links.
SMALL_JOB = 5_000_000  # is done before another thread could wake
BRIEF_JOB = 150_000_000  # is done before anyone misses an answer to Ctrl-C
BLOCK_EPISODES = 4 * LANES  # the most that a thread takes at a time


class Lanes(Evaluator):
    """An evaluator that plays episodes on this machine, 64 side by side on each thread.

    Results do not depend on the number of threads.

    ```python
    with ee.Lanes(threads=2) as lanes:
        print(ee.evaluate(policy, task, on=lanes))
    ```

    Args:
        threads: The number of threads. The default is one for each core that the process may use.
    """

    on_host = True

    def __init__(self, threads: int | None = None) -> None:
        self.threads = usable_cores() if threads is None else threads
        require_within("threads", self.threads, 1, 1024)
        # numba's own pool would ignore Ctrl-C and break forked children.
        self._pool = ThreadPoolExecutor(self.threads, thread_name_prefix="edgeevo")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown()

    def run(self, request: EpisodeRequest) -> Episodes:
        task, wiring, networks, players, seeds, exploration, record = request
        count = len(seeds)
        if exploration:  # the TD kernel explores, here with a step size of 0
            rate, epsilon = np.zeros(count, np.float32), np.full(count, request.epsilon, np.float32)
            batch = TDBatch(TDRule(), players, np.arange(count + 1), seeds, rate, epsilon)
            return self.learn(task, wiring, networks, batch, record)[0]
        plant, packed = compile_plant(task).handle, pack_wiring(wiring)
        played, work = Episodes.blank(count), _work(task, networks, count)
        size = self._block_size(count, work)
        order = np.empty(count, np.int64)
        widest_first(networks.first_node, players, order)
        schedule = Schedule(order, players[order], seeds[order], size, new_control())
        buffer = TransitionBuffer(wiring, count, task.max_steps) if record else None
        if not buffer and is_table(packed, networks):
            kernel = partial(play_table, plant, packed, networks, schedule, played)
        else:
            kernel = partial(play_blocks, plant, packed, networks, schedule, played, buffer)
        with (
            explaining_faults(task, wiring, networks, players, seeds, played),
            watchdog(task, self.time_limit, schedule.control, played),
        ):
            self.run_kernel(kernel, schedule.control, -(-count // size), work)
        return played._replace(transitions=buffer.transitions(played.steps)) if buffer else played

    def learn(
        self, task: Task, wiring: Wiring, networks: Networks, batch: TDBatch, record: bool = False
    ) -> tuple[Episodes, LearnedWeights]:
        runs, count = len(batch.players), len(batch.seeds)
        players = batch.players.repeat(np.diff(batch.first))
        work = 3 * _work(task, networks, count)
        kept = np.full(count, batch.rate.any())
        if batch.rule.tabular:
            kept, size = np.isin(np.arange(count), batch.first[1:] - 1), 1
        elif count > runs:  # a lane is busy for long, so fewer in a block beat an idle thread
            size = min(BLOCK_EPISODES, max(LANES // 4, -(-runs // self.threads)))
        else:
            size = self._block_size(count, work)
        job = TDJob(
            compile_plant(task).handle,
            pack_wiring(wiring),
            networks,
            batch,
            bool(batch.exploration.any()),
            size,
            new_control(),
            Episodes.blank(count),
            LearnedWeights.allocate(networks, players, kept),
        )
        buffer = TransitionBuffer(wiring, count if record else 0, task.max_steps)
        if batch.rule.tabular:
            kernel = partial(learn_tables, job)
        elif batch.rule.single_network:
            kernel = partial(learn_single_network, job)
        else:
            kernel = partial(learn_population, job, buffer)
        with (
            explaining_faults(task, wiring, networks, players, batch.seeds, job.played),
            watchdog(task, self.time_limit, job.control, job.played),
        ):
            self.run_kernel(kernel, job.control, -(-runs // size), work)
        transitions = buffer.transitions(job.played.steps) if record else None
        return job.played._replace(transitions=transitions), job.learned

    def replay(
        self,
        wiring: Wiring,
        networks: Networks,
        players: Indices,
        rule: TDRule,
        transitions: Transitions,
        rows: Ints,
        rate: F32Array,
    ) -> LearnedWeights:
        learned, control = LearnedWeights.allocate(networks, players, True), new_control()
        rule, packed = rule._replace(trace=0.0, sarsa=False), pack_wiring(wiring)
        job = ReplayJob(packed, networks, players, rule, transitions, rows, rate, control, learned)
        work = 3 * LANES * len(rows) * len(networks.weight) // networks.size
        self.run_kernel(partial(learn_from_replay, job), control, -(-len(players) // LANES), work)
        return learned

    def _block_size(self, episodes: int, work: int) -> int:
        """Return a multiple of LANES. Blocks end half idle, so only a long job is cut finely."""
        blocks = 1 if work < SMALL_JOB else self.threads
        if blocks > 1 and work >= BRIEF_JOB * blocks:
            blocks *= 4  # to keep every thread busy to the end
        return min(BLOCK_EPISODES, LANES * -(-episodes // (LANES * blocks)))

    def run_kernel(self, kernel: Callable[[], None], control: Ints, blocks: int, work: int) -> None:
        """Run a kernel on every thread. In a long job this one waits, to see Ctrl-C at once."""
        threads = 1 if work < SMALL_JOB else max(1, min(self.threads, blocks))
        helps = work < BRIEF_JOB * threads
        futures = [self._pool.submit(kernel) for _ in range(threads - 1 if helps else threads)]
        try:
            if helps:
                kernel()
            if futures:
                wait(futures, return_when=FIRST_EXCEPTION)
        finally:
            control[STOP] = 1
        for future in futures:
            future.result()


def _work(task: Task, networks: Networks, episodes: int) -> int:
    """Return the most work that the episodes can take."""
    plant = 20 * (1 + task.substeps) * task.step_cost
    return int(episodes * task.max_steps * (plant + len(networks.weight) // networks.size))


def usable_cores() -> int:
    """Return the number of cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
