"""Compiles on the other cores what a first run will need later.

numba compiles one kernel at a time in a process. So further processes each do some tiny jobs, which
leave their kernels in the cache on disk. The run never waits for them: what it does not find in the
cache, it compiles itself.
"""

import contextlib
import subprocess
import sys
from collections.abc import Callable, Iterator

import numpy as np

from edgeevo.core.inference.single_network import step_rows
from edgeevo.core.model.network import Network, Node
from edgeevo.core.model.wiring import Choice, Label, Scaled, Wiring
from edgeevo.core.policy import Policy
from edgeevo.methods.base import Method
from edgeevo.methods.es.openai_es import Es
from edgeevo.methods.neat.learner import Neat
from edgeevo.sim.backends.base import compile_kernels
from edgeevo.sim.episodes import Episodes
from edgeevo.sim.evaluators.base import EpisodeRequest, Evaluator
from edgeevo.sim.evaluators.threads import usable_cores
from edgeevo.sim.loading import load_task
from edgeevo.sim.plants import randomisation
from edgeevo.sim.rollout.kernel import main_kernel
from edgeevo.sim.task import Task


@contextlib.contextmanager
def precompiling(
    task: Task, method: Method, threads: int | None, *, exports: bool = False
) -> Iterator[None]:
    """Compile in the background while the block trains, unless the kernels are in the cache."""
    jobs = _training_jobs(task, method) if main_kernel.is_missing else []
    jobs += [_step_policy] if exports and step_rows.is_missing else []
    count = min(len(jobs), (threads or usable_cores()) - 1)
    with contextlib.ExitStack() as stack:
        for first in range(count):
            # -P keeps a user's own files from taking the place of modules.
            command = [sys.executable, "-P", "-m", __name__]
            command += [job.__name__ for job in jobs[first::count]]
            quiet = subprocess.DEVNULL
            with contextlib.suppress(OSError):  # the run does not need the process
                process = subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet)
                stack.enter_context(process)
                stack.callback(process.kill)
        yield


def _training_jobs(task: Task, method: Method) -> list[Callable[[], object]]:
    """Return what a run needs once it has its main kernel.

    Breeding does not come first, since the run itself begins by compiling a part of it.
    """
    if not isinstance(method, Neat):
        return []
    if method.is_plain() or task.action.stage().discrete:
        return [_breed]
    has_wrapper = task.imperfections.need_wrapper or task.change_penalty
    return [_tune, _breed] if has_wrapper else [_add_imperfections, _breed, _tune]


class _NoPlant(Evaluator):
    """Makes up returns, since the run itself compiles the kernel that plays episodes."""

    on_host = True

    def run(self, request: EpisodeRequest) -> Episodes:
        blank = Episodes.blank(len(request.seeds))
        return blank._replace(returns=request.players.astype(float), steps=blank.steps + 1)


def _policy() -> Policy:
    observations = tuple(Label(name) for name in "abcd")
    wiring = Wiring(observations, tuple(map(Scaled, range(4))), Choice(count=2, safe=0))
    return Policy(wiring, Network.from_nodes(4, 2, [Node("identity", 0.0, (0,), (1.0,))] * 2))


def _generation(method: Method) -> None:
    method.learner(load_task("cartpole"), 0, _policy().wiring).advance(_NoPlant())


def _breed() -> None:
    _generation(Neat(plain=True))


def _tune() -> None:
    _generation(Es(plain=True, raw_inputs=True))


def _add_imperfections() -> None:
    compile_kernels(randomisation.reset, randomisation.step)


def _step_policy() -> None:
    _policy().step(np.zeros((1, 4)))


if __name__ == "__main__":
    for name in sys.argv[1:]:
        globals()[name]()
