"""One sitting of a run: from a checkpoint to the budget's end, saving on the way."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from edgeevo.core.arrays import Singles
from edgeevo.core.errors import EdgeevoError, InputError
from edgeevo.core.policy import Policy
from edgeevo.methods.learner import Learner
from edgeevo.sim.evaluator import Evaluator
from edgeevo.sim.scoring import Score, evaluate
from edgeevo.sim.task import Task
from edgeevo.training import search
from edgeevo.training.checkpoint import Checkpoint, History
from edgeevo.training.course import Clock, Course
from edgeevo.training.folder import RunFolder
from edgeevo.training.hardware import SCORING_EPISODES, Counting, generation_episodes
from edgeevo.training.judge import FRUGAL_JUDGEMENT, Judge
from edgeevo.training.search import Standing

SAVE_EVERY = 5.0  # seconds, or 20 times what the last save took
OUT_OF_EPISODES = "total episodes"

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
    total_episodes: int | None = None  # of a frugal run: the judge's and the score's too


class Sitting:
    def __init__(
        self,
        task: Task,
        learner: Learner,
        evaluator: Evaluator,
        start: Checkpoint,
        returns: list[Singles],
        folder: RunFolder | None,
        clock: Clock,
    ) -> None:
        self.task, self.start, self.folder, self.clock = task, start, folder, clock
        frugal = start.played is not None
        self.counting = Counting(evaluator, start.played or 0) if frugal else None
        evaluator = self.counting or evaluator
        judge = Judge(task, start.wiring, start.origin.seed or 0, evaluator, frugal=frugal)
        self.course = Course(learner, evaluator, judge, clock, list(start.history), not frugal)
        self.returns, self.saved = returns, len(returns)
        # Replaced in one assignment, so that Ctrl-C at any moment finds a whole generation here.
        self.whole = start.standing, start.learner, len(start.history), len(returns)

    def require_episodes(self, besides: int = 0) -> None:
        """Refuse a total that leaves too few to end with a champion and its score."""
        if (lacking := besides - self.spare(generations=not self.whole[0].champion)) > 0:
            total = self.start.budget.total_episodes or 0
            raise InputError(
                f"A total of {total:,} episodes, counted from the run's start, is too small to "
                f"choose and score a champion. Give --total-episodes {total + lacking:.0f} or more."
            )

    def spare(self, generations: int) -> float:
        """The episodes that would be left after so many generations, a judgement and the score."""
        if not (self.counting and (total := self.start.budget.total_episodes)):
            return math.inf
        training = generations * generation_episodes(self.start.method)
        return total - self.counting.played - training - FRUGAL_JUDGEMENT - SCORING_EPISODES

    def run(self, watch: Watcher | None) -> Run:
        try:
            standing, reason = self.search(watch)
            # After the checkpoint, so that stopping here leaves no trace in a resumed run.
            if standing.tally.judged < standing.tally.generations:
                standing = self.course.judged(standing)
            return self.finish(standing, reason)
        except (KeyboardInterrupt, EdgeevoError):
            with contextlib.suppress(EdgeevoError):  # the first fault is the one to report
                self.save()
            raise

    def search(self, watch: Watcher | None) -> tuple[Standing, str]:
        standing, save_at, course = self.whole[0], self.save(), self.course
        while not (reason := self.reason_to_stop(standing)):
            standing, generation = course.advance(standing)
            self.returns.append(generation.returns.astype(np.float32))
            self.whole = standing, course.learner.snapshot(), len(course.history), len(self.returns)
            if watch:
                watch(standing)
            if self.clock.seconds > save_at:
                save_at = self.save()
        self.save()
        return standing, reason

    def reason_to_stop(self, standing: Standing) -> str | None:
        reason = search.reason_to_stop(standing, self.task, self.start.budget, self.course.judge)
        return reason or (OUT_OF_EPISODES if self.spare(generations=1) < 0 else None)

    def judge_again(self) -> None:
        """Scores from another plant would never be beaten, or would be at once."""
        standing = self.whole[0]
        champion, leader = (
            self.course.judge.verdict(each.network)[0] if each else None
            for each in (standing.champion, standing.leader)
        )
        tally = replace(standing.tally, mark=None, earlier_best=None)
        self.whole = Standing(tally, champion, leader), *self.whole[1:]

    def policy(self, standing: Standing) -> Policy:
        assert standing.champion
        return Policy(self.start.wiring, standing.champion.network, self.start.origin)

    @property
    def played(self) -> int | None:
        return self.counting.played if self.counting else None

    def save(self) -> float:
        """Write the last whole generation, and say when to do so next."""
        began, (standing, snapshot, rows, chunks) = self.clock.seconds, self.whole
        if self.folder:
            history = self.course.history[:rows]
            unsaved = np.concatenate([np.zeros(0, np.float32), *self.returns[self.saved : chunks]])
            checkpoint = replace(self.start, standing=standing, history=history, learner=snapshot)
            self.folder.save(replace(checkpoint, played=self.played), unsaved)
            self.saved = chunks
            if standing.champion:
                self.folder.publish(self.policy(standing), history)
        return self.clock.seconds + max(SAVE_EVERY, 20 * (self.clock.seconds - began))

    def score(self, champion: Policy, reason: str) -> Score:
        seed, on = champion.origin.seed or 0, self.course.evaluator
        if not self.counting:
            return evaluate(champion, self.task, seed=seed, on=on)
        left = (self.start.budget.total_episodes or 0) - self.counting.played
        episodes = left if reason == OUT_OF_EPISODES else SCORING_EPISODES
        score = evaluate(champion, self.task, episodes=episodes, seed=seed, on=on)
        self.save()  # for the count
        # Success is a matter of the plant's state, which a rig does not show.
        return replace(score, success=None) if self.start.rig else score

    def finish(self, standing: Standing, reason: str) -> Run:
        champion, tally, seconds = self.policy(standing), standing.tally, self.clock.seconds
        run = Run(
            champion,
            self.score(champion, reason),
            reason,
            tally.generations,
            tally.steps,
            seconds,
            self.clock.compiling,
            self.course.history,
            np.concatenate(self.returns),
            self.folder.path if self.folder else None,
            self.played,
        )
        if self.folder:
            self.folder.publish(champion, run.history)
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
        "total_episodes": run.total_episodes,
        "seconds": run.seconds,
        "compile_seconds": run.compile_seconds,
    }
