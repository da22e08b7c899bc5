"""Training from its start or a checkpoint to its end."""

import contextlib
import time
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import numpy as np

from edgeevo.core import limits
from edgeevo.core.arrays import Singles
from edgeevo.core.errors import EdgeevoError, InputError
from edgeevo.core.jit import compile_seconds
from edgeevo.core.limits import require_within
from edgeevo.core.policy import Policy
from edgeevo.methods.catalogue import require_suitable
from edgeevo.methods.learner import Learner, Method
from edgeevo.methods.neat import Neat
from edgeevo.sim.evaluator import Evaluator
from edgeevo.sim.loading import at_pace_of, has_changed, origin_of, task_from
from edgeevo.sim.scoring import Score, evaluate
from edgeevo.sim.task import Task
from edgeevo.sim.workers import evaluator_for
from edgeevo.training import search
from edgeevo.training.budget import Budget
from edgeevo.training.checkpoint import Checkpoint, History
from edgeevo.training.folder import RunFolder
from edgeevo.training.judge import Judge
from edgeevo.training.search import Standing

SAVE_EVERY = 5.0  # seconds, or 20 times what the last save took

Watcher = Callable[[Standing], None]


@dataclass(frozen=True)
class Run:
    champion: Policy
    score: Score  # on fresh episodes: `evaluate` with the run's seed gives it again
    stopped_by: str
    generations: int
    env_steps: int  # of training episodes only
    seconds: float  # all of training but compilation
    compile_seconds: float
    history: History  # a row for each judgement
    returns: Singles  # of every training episode, in order
    folder: Path | None


def train(
    task: Task,
    method: Method | None = None,
    *,
    seed: int = 0,
    steps: int | None = None,
    seconds: float | None = None,
    generations: int | None = None,
    target: float | None = None,
    out: str | PathLike[str] | None = None,
    overwrite: bool = False,
    threads: int | None = None,
    executor: Executor | None = None,
    watch: Watcher | None = None,
) -> Run:
    """Find a policy for a task, by NEAT unless another method is given.

    `steps`, `seconds`, `generations` and `target` are a `Budget`. With `out`, the run is kept in
    that folder and can be resumed. `watch` is called after every generation. Episodes are
    played by `threads` threads (processes, for Gymnasium), or by the workers of an `executor`.
    """
    require_within("seed", seed, 0, limits.SEED)
    budget = Budget(steps=steps, seconds=seconds, generations=generations, target=target)
    method, clock = method or Neat(), _Clock(0.0)
    require_suitable(method, task)
    with evaluator_for(task, threads, executor) as lanes:
        learner = method.learner(task, seed)
        origin = origin_of(task, method.name, int(seed))
        start = Checkpoint(
            origin, method, budget, learner.wiring, Standing(), [], learner.snapshot()
        )
        folder = None if out is None else RunFolder(Path(out))
        if folder:
            folder.claim(overwrite)
        return _Training(task, learner, lanes, start, [], folder, clock).run(watch)


def resume(
    folder: str | PathLike[str],
    task: Task | None = None,
    *,
    steps: int | None = None,
    seconds: float | None = None,
    generations: int | None = None,
    target: float | None = None,
    changed_plant: bool = False,
    threads: int | None = None,
    executor: Executor | None = None,
    watch: Watcher | None = None,
) -> Run:
    """Go on from a run's checkpoint, exactly as if it had never stopped.

    A new budget replaces the run's own, and counts from the run's start. `task` is needed only if
    the run's was not loaded from a file. `changed_plant` accepts one that is not as it was.
    """
    run_folder = RunFolder(Path(folder))
    start, returns = run_folder.load()
    budget = Budget(steps=steps, seconds=seconds, generations=generations, target=target)
    start = replace(start, budget=start.budget if budget == Budget() else budget)
    tally, seed = start.standing.tally, start.origin.seed or 0
    if limit := budget.spent(tally.steps, tally.seconds, tally.generations):
        raise InputError(
            f"The run has already had {getattr(tally, limit):,.0f} {limit}. "
            "A budget counts from the run's start, so give a larger one."
        )
    task = at_pace_of(start.origin, task) if task else task_from(start.origin)
    origin = origin_of(task, start.method.name, seed)
    changed = has_changed(task, start.origin) or task.with_parameters(
        **start.origin.parameters
    ).parameters != dict(task.parameters)
    changed |= task.frame_skip != start.origin.frame_skip
    if changed and not changed_plant:
        raise InputError(
            f"The plant {task.source} has changed since this run began, so it cannot go on "
            "exactly. Undo the change, or accept it with --changed-plant."
        )
    with evaluator_for(task, threads, executor) as lanes:
        clock = _Clock(tally.seconds)
        learner = start.method.learner(task, seed, start.wiring)
        learner.restore(start.learner)
        start = replace(start, origin=origin)
        training = _Training(task, learner, lanes, start, [returns], run_folder, clock)
        if changed:
            training.judge_again()
        return training.run(watch)


class _Clock:
    """Training time, which leaves compilation out."""

    def __init__(self, seconds: float) -> None:
        self._began, self._compiled = time.perf_counter() - seconds, compile_seconds()

    @property
    def compiling(self) -> float:
        return compile_seconds() - self._compiled

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._began - self.compiling


class _Training:
    def __init__(
        self,
        task: Task,
        learner: Learner,
        evaluator: Evaluator,
        start: Checkpoint,
        returns: list[Singles],
        folder: RunFolder | None,
        clock: _Clock,
    ) -> None:
        self.task, self.learner, self.evaluator = task, learner, evaluator
        self.start, self.folder, self.clock = start, folder, clock
        self.judge = Judge(task, start.wiring, start.origin.seed or 0, evaluator)
        self.history, self.returns, self.saved = list(start.history), returns, len(returns)
        # Replaced in one assignment, so that Ctrl-C at any moment finds a whole generation here.
        self.whole = start.standing, start.learner, len(self.history), len(returns)

    def run(self, watch: Watcher | None) -> Run:
        standing, save_at = self.whole[0], self.save()
        try:
            while not (reason := search.reason_to_stop(standing, self.task, self.start.budget)):
                standing = self.next_generation(standing)
                if watch:
                    watch(standing)
                if self.clock.seconds > save_at:
                    save_at = self.save()
        except (KeyboardInterrupt, EdgeevoError):
            with contextlib.suppress(EdgeevoError):  # the first fault is the one to report
                self.save()
            raise
        self.save()
        # After the checkpoint, so that stopping here leaves no trace in a resumed run.
        if standing.tally.judged < standing.tally.generations:
            standing = self.judged(standing)
        return self.finish(standing, reason)

    def next_generation(self, standing: Standing) -> Standing:
        generation = self.learner.advance(self.evaluator)
        self.returns.append(generation.returns.astype(np.float32))
        standing = search.count(standing, generation, self.clock.seconds)
        if standing.tally.effort >= standing.tally.judge_at:
            standing = search.meet_stall(self.judged(standing), self.learner)
        self.whole = standing, self.learner.snapshot(), len(self.history), len(self.returns)
        return standing

    def judged(self, before: Standing) -> Standing:
        standing, tally = search.judge_candidates(before, self.learner, self.judge), before.tally
        assert standing.champion and standing.leader
        row = {
            "generation": tally.generations,
            "env_steps": tally.steps,
            "episodes": tally.episodes,
            "seconds": round(self.clock.seconds, 4),
            "restarts": tally.restarts,
            "mean_return": tally.unjudged_return / (tally.episodes - tally.judged_episodes),
            "leader": standing.leader.score,
            "champion": standing.champion.score,
            "champion_links": standing.champion.network.links,
        }
        self.history.append({**row, **self.learner.metrics()})
        return standing

    def judge_again(self) -> None:
        """Scores from another plant would never be beaten, or would be at once."""
        standing = self.whole[0]
        champion, leader = (
            self.judge.verdict(each.network)[0] if each else None
            for each in (standing.champion, standing.leader)
        )
        tally = replace(standing.tally, mark=None, earlier_best=None)
        self.whole = Standing(tally, champion, leader), *self.whole[1:]

    def policy(self, standing: Standing) -> Policy:
        assert standing.champion
        return Policy(self.start.wiring, standing.champion.network, self.start.origin)

    def save(self) -> float:
        """Write the last whole generation, and say when to do so next."""
        began, (standing, snapshot, rows, chunks) = self.clock.seconds, self.whole
        if self.folder:
            history = self.history[:rows]
            unsaved = np.concatenate([np.zeros(0, np.float32), *self.returns[self.saved : chunks]])
            checkpoint = replace(self.start, standing=standing, history=history, learner=snapshot)
            self.folder.save(checkpoint, unsaved)
            self.saved = chunks
            if standing.champion:
                self.folder.publish(self.policy(standing), history)
        return self.clock.seconds + max(SAVE_EVERY, 20 * (self.clock.seconds - began))

    def finish(self, standing: Standing, reason: str) -> Run:
        champion, tally, seconds = self.policy(standing), standing.tally, self.clock.seconds
        run = Run(
            champion,
            evaluate(champion, self.task, seed=champion.origin.seed or 0, on=self.evaluator),
            reason,
            tally.generations,
            tally.steps,
            seconds,
            self.clock.compiling,
            self.history,
            np.concatenate(self.returns),
            self.folder.path if self.folder else None,
        )
        if self.folder:
            self.folder.publish(champion, self.history)
            self.folder.summarise(summary_of(run))
        return run


def summary_of(run: Run) -> dict[str, object]:
    return {
        "score": run.score.mean,
        "interval": run.score.interval,
        "success": run.score.success,
        "episodes": run.score.episodes,
        "seed": run.champion.origin.seed,
        "hidden_nodes": run.champion.network.hidden,
        "links": run.champion.network.links,
        "stopped_by": run.stopped_by,
        "generations": run.generations,
        "env_steps": run.env_steps,
        "seconds": run.seconds,
        "compile_seconds": run.compile_seconds,
    }
