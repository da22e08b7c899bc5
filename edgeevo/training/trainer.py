"""The training loop: from a checkpoint to the end of the budget, saving on the way."""

import contextlib
import warnings
from collections.abc import Callable
from dataclasses import replace

from msgspec import structs

from edgeevo.core.errors import EdgeevoError
from edgeevo.core.model.network import Network
from edgeevo.core.policy import Policy
from edgeevo.methods.base import Learner, Method
from edgeevo.sim.analysis.finer_physics import FinerPhysics
from edgeevo.sim.evaluation import Score, score_policy
from edgeevo.sim.evaluators.base import Evaluator
from edgeevo.sim.evaluators.threads import Lanes
from edgeevo.sim.task import Task
from edgeevo.sim.wiring.sensor_limits import with_sensor_limits
from edgeevo.training.budget import LIMITS
from edgeevo.training.checkpoint import Checkpoint
from edgeevo.training.clock import Clock
from edgeevo.training.hardware_settings import SCORING_EPISODES, EpisodeCounter
from edgeevo.training.pareto import Size
from edgeevo.training.returns import ReturnLog
from edgeevo.training.run import Run
from edgeevo.training.run_folder import RunFolder
from edgeevo.training.smallest import SIZE_EPISODES, Shrinker
from edgeevo.training.state import TrainState
from edgeevo.training.stopping import reason_to_stop
from edgeevo.training.training_step import TrainingStep
from edgeevo.training.validation import Front, Validated, Validator, added_to_front

SAVE_EVERY = 5.0  # seconds, or 20 times what the last save took
OUT_OF_EPISODES, CONVERGED = "total episodes", "converged"

Callback = Callable[[TrainState], None]


class Trainer:
    """Trains from a checkpoint, which for a new run holds generation 0.

    One assignment replaces `checkpoint` after each generation, so Ctrl-C never finds half of one.
    What follows the search, such as pruning, leaves no trace there. A resumed run therefore takes
    the course that it would have taken without the stop.
    """

    def __init__(
        self,
        task: Task,
        method: Method,
        learner: Learner,
        evaluator: Evaluator,
        checkpoint: Checkpoint,
        clock: Clock,
        folder: RunFolder | None = None,
        returns: ReturnLog | None = None,
    ) -> None:
        self.checkpoint, self.clock, self.folder = checkpoint, clock, folder
        self.origin, self.seed = checkpoint.origin, checkpoint.origin.seed or 0
        self.returns = returns or ReturnLog()
        self.counter = None
        if checkpoint.played is not None:
            total = checkpoint.budget.total_episodes
            evaluator = self.counter = EpisodeCounter(evaluator, checkpoint.played, total, method)
        self.validator = Validator(
            task,
            checkpoint.wiring,
            self.seed,
            evaluator,
            low_budget=bool(self.counter),
            front=checkpoint.front if learner.keeps_sizes else None,
            worst=method.worst_share(),
        )
        self.validator.change_penalty = checkpoint.state.tally.change_penalty
        self._is_plain = method.is_plain()
        self._polishes = bool(learner.pruning) and not (
            self._is_plain or learner.wiring.action.discrete
        )
        self.step = TrainingStep(
            task,
            learner,
            evaluator,
            self.validator,
            clock,
            checkpoint.history,
            handles_plateaus=not self.counter,
            quiet=not self._is_plain,
        )
        self._policies: dict[Network, Policy] = {}

    def require_episodes(self, validations: int = 0) -> None:
        """Refuse a total of episodes that is too small, even after so many extra validations."""
        if self.counter:
            generations = 0 if self.checkpoint.state.champion else 1
            self.counter.require_spare(generations, validations)

    def accept_changed_plant(self) -> None:
        """Score the champion and the leader again, on the plant as it is now."""
        self._keep(self.step.validated_again(self.checkpoint.state), snapshot=False)

    def run(self, watch: Callback | None) -> Run:
        """Search until there is a reason to stop, and finish the run. An interruption saves it."""
        try:
            state, reason = self._search(watch)
            with self._host() as host:
                state, reason, physics = self._check_physics(state, reason, host, watch)
                if physics:
                    self._drop_flattered_sizes(state, physics)
                if self.step.learner.pruning and not self.counter:
                    state = self._shrink(state, physics, host)
            return self._finish(state, reason)
        except (KeyboardInterrupt, EdgeevoError):
            with contextlib.suppress(EdgeevoError):  # the first fault is the one to report
                self._save()
            raise

    def _search(self, watch: Callback | None) -> tuple[TrainState, str]:
        state, save_at = self.checkpoint.state, self._save()
        while not (reason := self._reason_to_stop(state)):
            state, generation = self.step.advance(state)
            self.returns.append(generation.returns)
            self._keep(state)
            if watch:
                watch(state)
            if state.tally.seconds > save_at:
                save_at = self._save()
        self._save()
        if state.tally.validated < state.tally.generations:
            state = self.step.validate(state)
        return state, reason

    def _reason_to_stop(self, state: TrainState) -> str | None:
        learner, budget = self.step.learner, self.checkpoint.budget
        if learner.ends_by_itself and not budget.limited and budget.target is None:
            return CONVERGED if learner.finished and state.champion else None
        if reason := reason_to_stop(
            state, self.step.task, self.checkpoint.budget, self.validator, self._polishes
        ):
            return reason
        return OUT_OF_EPISODES if self.counter and self.counter.spare(generations=1) < 0 else None

    # Finer physics

    def _host(self) -> contextlib.AbstractContextManager[Evaluator]:
        """What follows the search is simulated here, so that a board gives the same champion."""
        own = self.step.evaluator
        return contextlib.nullcontext(own) if own.on_host else Lanes()

    def _check_physics(
        self, state: TrainState, reason: str, host: Evaluator, watch: Callback | None
    ) -> tuple[TrainState, str, FinerPhysics | None]:
        """End with a champion whose result does not rest on too coarse a step.

        It also returns the check, if the task has kept its step and smaller sizes need it too.
        """
        assert state.champion
        if self.checkpoint.rig:
            return state, reason, None
        champion = Policy(self.checkpoint.wiring, state.champion.network, self.origin)
        physics = FinerPhysics(champion, self.step.task, host, state.tally.first_score or 0.0)
        if not physics.overrates(champion.network):
            return state, reason, physics
        if self.counter or self.step.learner.ends_by_itself:
            repaired = None
        elif self._polishes and not self.checkpoint.budget.limited:
            repaired = self._shrinker(state, physics, host).repaired()
        else:
            repaired = physics.repaired(champion.network)
        if repaired:
            return state._replace(champion=self.validator.validate(repaired)[0]), reason, physics
        return *self._go_finer(state, reason, physics.task, watch), None

    def _go_finer(
        self, state: TrainState, reason: str, finer: Task, watch: Callback | None
    ) -> tuple[TrainState, str]:
        """Validate and score with more sub-steps, and train with them if any budget is left."""
        if reason == CONVERGED:
            self.step.learner.restart()
        spent = reason in LIMITS or self.counter or self.step.learner.finished
        sequel = "Its score is with them." if spent else "Training goes on with them."
        warnings.warn(
            f"The champion does clearly worse when each period is cut into {finer.substeps} "
            f"sub-steps, so the plant's step is too coarse. {sequel} To have them from the start, "
            f"give --with substeps={finer.substeps}",
            stacklevel=1,
        )
        self.step.task = self.validator.task = self.step.learner.task = finer
        self.origin = structs.replace(self.origin, imperfections=finer.imperfections.as_dict())
        self._policies.clear()
        if not self.counter:  # a low-budget run has no episodes to spare
            state = self.step.validated_again(state)
        if spent:
            return state, reason
        now, effort = state.tally.generations, state.tally.effort
        self._keep(state.with_tally(refined=(now, effort), last_gain=now, futile_restarts=0))
        return self._search(watch)

    def _drop_flattered_sizes(self, state: TrainState, physics: FinerPhysics) -> None:
        if self.validator.front and state.champion:
            sound = (
                each
                for each in self.validator.front
                if each is state.champion or not physics.overrates(each.network, SIZE_EPISODES)
            )
            self.validator.front = added_to_front(tuple(sound), state.champion)

    def _shrinker(
        self, state: TrainState, physics: FinerPhysics | None, host: Evaluator
    ) -> Shrinker:
        self.validator.evaluator = host
        return Shrinker(
            state, self.step.learner, self.validator, physics, self.checkpoint.budget, self.seed
        )

    def _shrink(
        self, state: TrainState, physics: FinerPhysics | None, host: Evaluator
    ) -> TrainState:
        """Prune the champion. Unless the method is plain, the smallest good one takes its place."""
        shrinker = self._shrinker(state, physics, host)
        if not self._is_plain:
            return state._replace(champion=shrinker.smallest())
        shrinker.prune()
        return state

    # Saving and results

    def _keep(self, state: TrainState, *, snapshot: bool = True) -> None:
        self.checkpoint = replace(
            self.checkpoint,
            origin=self.origin,
            state=state,
            history=self.step.history,
            learner=self.step.learner.snapshot() if snapshot else self.checkpoint.learner,
            front=self.validator.front or (),
        )

    def _save(self) -> float:
        """Write the last whole generation, and return the time at which to do so next."""
        began = self.clock.seconds
        if self.folder:
            played = self.counter.played if self.counter else None
            self.folder.save(replace(self.checkpoint, played=played), self.returns)
            if champion := self.checkpoint.state.champion:
                sizes = self._sizes(self.checkpoint.front)
                self.folder.publish(self._policy(champion), self.checkpoint.history, sizes)
        return self.clock.seconds + max(SAVE_EVERY, 20 * (self.clock.seconds - began))

    def _policy(self, validated: Validated) -> Policy:
        """Make the policy that is handed out. It has sensor limits, unlike the search's."""
        if validated.network not in self._policies:
            policy = Policy(self.checkpoint.wiring, validated.network, self.origin)
            policy = self.step.learner.final_policy(policy)
            policy = with_sensor_limits(policy, self.step.task, low_budget=bool(self.counter))
            self._policies[validated.network] = policy
        return self._policies[validated.network]

    def _sizes(self, front: Front) -> tuple[Size, ...]:
        knows_success = self.step.task.defines_success and not self.checkpoint.rig
        return tuple(
            Size.of(self._policy(each), each.score, each.success if knows_success else None)
            for each in front
        )

    def _score(self, champion: Policy, reason: str) -> Score:
        task, on = self.step.task.for_scoring(), self.step.evaluator
        if not self.counter:
            return score_policy(champion, task, seed=self.seed, on=on)
        episodes = int(self.counter.left) if reason == OUT_OF_EPISODES else SCORING_EPISODES
        score = score_policy(champion, task, episodes=episodes, seed=self.seed, on=on)
        self._save()  # for the count of episodes
        return score

    def _finish(self, state: TrainState, reason: str) -> Run:
        assert state.champion
        champion, seconds = self._policy(state.champion), self.clock.seconds
        # Finer physics may have replaced the champion, or changed its score, since the last row.
        *earlier, last = self.step.history.rows
        rows = (
            *earlier,
            {**last, "champion": state.champion.score, "champion_links": champion.network.links},
        )
        run = Run(
            champion=champion,
            score=self._score(champion, reason),
            stopped_by=reason,
            generations=state.tally.generations,
            env_steps=state.tally.steps,
            seconds=seconds,
            compile_seconds=self.clock.compiling,
            history=list(rows),
            returns=self.returns.values,
            folder=self.folder.path if self.folder else None,
            task=self.step.task.for_scoring(),
            total_episodes=self.counter.played if self.counter else None,
            sizes=self._sizes(self.validator.front or ()),
        )
        if self.folder:
            self.folder.publish(champion, self.step.history._replace(rows=rows), run.sizes)
            self.folder.summarise(run.summary())
        return run
