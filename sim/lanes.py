"""The Evaluator that training uses: blocks of lanes, on a pool of threads."""

import os
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import NoReturn, Self

import numpy as np

from edgeevo.core.arrays import Indices, Ints, Seeds
from edgeevo.core.batch import Networks, flatten
from edgeevo.core.errors import PlantError
from edgeevo.core.limits import require_within
from edgeevo.core.policy import Policy
from edgeevo.core.stages import Wiring
from edgeevo.core.vectors import LANES
from edgeevo.sim.compiled_plant import compile_plant
from edgeevo.sim.evaluator import Episodes
from edgeevo.sim.rehearsal import rehearse
from edgeevo.sim.rollout import STOP, Schedule, play_blocks
from edgeevo.sim.task import Task

SMALL_JOB = 5_000_000  # steps times links: less is done before another thread could wake
BLOCK_EPISODES = 4 * LANES


class Lanes:
    """Plays episodes on the host. Results do not depend on the number of threads."""

    def __init__(self, threads: int | None = None) -> None:
        self.threads = usable_cores() if threads is None else threads
        require_within("threads", self.threads, 1, 1024)
        # Not numba's own pool, which ignores Ctrl-C and breaks forked children.
        self._pool = ThreadPoolExecutor(self.threads, thread_name_prefix="edgeevo")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown()

    def play(
        self, task: Task, wiring: Wiring, networks: Networks, players: Indices, seeds: Seeds
    ) -> Episodes:
        plant, stages = compile_plant(task).handle, flatten(wiring)
        episodes = Episodes.blank(len(seeds))
        work = len(seeds) * task.max_steps * (40 + len(networks.weight) // networks.size)
        schedule = self.schedule(players, seeds, work)
        try:
            self.run(
                lambda: play_blocks(plant, stages, networks, schedule, episodes), schedule, work
            )
        except Exception as error:
            suspects = np.flatnonzero(episodes.steps == 0)[: BLOCK_EPISODES * self.threads]
            explain(task, wiring, networks, schedule, suspects, f"raised {error!r}")
        if not np.isfinite(episodes.returns.sum()):
            suspects = np.flatnonzero(~np.isfinite(episodes.returns))[:8]
            explain(task, wiring, networks, schedule, suspects, "gave a value that is not finite")
        return episodes

    def schedule(self, players: Indices, seeds: Seeds, work: int) -> Schedule:
        """Blocks of whole lanes, enough of them to keep every thread busy to the end."""
        shares = 1 if work < SMALL_JOB or self.threads == 1 else 4 * self.threads
        size = min(BLOCK_EPISODES, LANES * -(-len(seeds) // (LANES * shares)))
        return Schedule(players, seeds, size, np.zeros(STOP + 1, np.int64))

    def run(self, kernel: Callable[[], None], schedule: Schedule, work: int) -> None:
        """Run a kernel on every thread. This one waits, so that it sees Ctrl-C at once."""
        if work < SMALL_JOB:
            return kernel()
        blocks = -(-len(schedule.seeds) // schedule.block_size)
        futures = [self._pool.submit(kernel) for _ in range(min(self.threads, blocks))]
        try:
            wait(futures, return_when=FIRST_EXCEPTION)
        finally:
            schedule.signals[STOP] = 1
        for future in futures:
            future.result()
        return None


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def explain(
    task: Task, wiring: Wiring, networks: Networks, schedule: Schedule, suspects: Ints, fault: str
) -> NoReturn:
    """Replay episodes in plain Python, which can point at the line or the value."""
    budget = 200_000  # steps: some seconds
    for episode in suspects:
        policy = Policy(wiring, networks.network(schedule.players[episode]))
        for _ in rehearse(task, int(schedule.seeds[episode]), _actor(task, policy)):
            if (budget := budget - 1) <= 0:
                break
    raise PlantError(f"The plant {fault}. `edgeevo check` may find where.") from None


def _actor(task: Task, policy: Policy) -> Callable[[list[float]], object]:
    state, several = policy.new_state(), isinstance(task.action.example(), tuple)

    def act(observation: list[float]) -> object:
        action = np.ravel(policy.act(observation, state)).tolist()
        return tuple(action) if several else action[0]

    return act
