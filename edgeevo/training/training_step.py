"""One step of training: a generation, and a validation if one is due."""

from dataclasses import dataclass, field

from msgspec import structs

from edgeevo.methods.base import Generation, Leader, Learner
from edgeevo.sim.evaluators.base import Evaluator
from edgeevo.sim.task import Task
from edgeevo.training.clock import Clock
from edgeevo.training.history import RunHistory
from edgeevo.training.quietness import change_penalty_for, quieter
from edgeevo.training.restarts import handle_plateau
from edgeevo.training.state import TrainState
from edgeevo.training.validation import CANDIDATES, Validated, Validator

TRAINING_PER_VALIDATION = 12  # steps of training for each of validation
EARLY_PENALTY = 2  # times the penalty on movement of a search that works
WORKING = 0.5  # the share of successes from which a search works
SUCCESS_GAIN = 0.01  # a smaller rise in that share is no progress


@dataclass
class TrainingStep:
    """Advances a learner. A `Trainer` and the trials of a comparison both repeat this."""

    task: Task
    learner: Learner
    evaluator: Evaluator
    validator: Validator
    clock: Clock
    history: RunHistory = field(default_factory=RunHistory)
    handles_plateaus: bool = True  # which costs episodes
    quiet: bool = False  # whether a search that works goes on with a penalty on movement

    def advance(self, state: TrainState) -> tuple[TrainState, Generation]:
        """Train for one generation, and return the new state and that generation."""
        tally, learner = state.tally, self.learner
        self.validator.change_penalty = tally.change_penalty
        task = self.validator.quiet_task if self._works(state) else self._early_task(state)
        learner.task = task.phased_in(tally.generations - max(tally.began, tally.turn.began))
        generation = learner.advance(self.evaluator)
        state = state.after(generation, self.clock.seconds)
        if state.tally.effort >= state.tally.validate_at:
            state = self.validate(state)
            # While imperfections are phased in, the score falls for another reason.
            if self.handles_plateaus and learner.task is task and not learner.ends_by_itself:
                state = handle_plateau(state, learner)
                if self._works(state) and not any(state.tally.working):
                    state = self._with_penalty(state)
        return state, generation

    def _early_task(self, state: TrainState) -> Task:
        """Steer the first search to the smooth ways to its goal. Later ones may take any way."""
        tally, champion = state.tally, state.champion
        if not (self.quiet and champion and self.task.defines_success) or tally.restarts:
            return self.task
        penalty = change_penalty_for(self.task, tally.scale(champion.score))
        return quieter(self.task, EARLY_PENALTY * penalty)

    def _works(self, state: TrainState) -> bool:
        """Without a test of success, a search is taken to work from its first plateau."""
        if not self.task.defines_success:
            return state.tally.score_at_plateau is not None
        return state.leader is not None and state.leader.success >= WORKING

    def _with_penalty(self, state: TrainState) -> TrainState:
        """Begin to rank networks with a penalty on movement, if the method and task want one."""
        assert state.champion
        tally, score = state.tally, state.champion.score
        state = state.with_tally(working=(tally.generations, tally.effort))
        penalty = self.quiet * change_penalty_for(self.task, tally.scale(score))
        if not penalty:
            return state
        self.validator.change_penalty = penalty
        return self.validated_again(state).with_tally(change_penalty=penalty)

    def validated_again(self, state: TrainState) -> TrainState:
        """Scores from another task would never be beaten, or would be at once."""
        state = TrainState(
            state.tally, *self.validator.validate_again(state.champion, state.leader)
        )
        return state.with_tally(score_at_gain=None, earlier_best=None)

    def validate(self, state: TrainState) -> TrainState:
        """Let the learner's candidates challenge the leader, and add a row to the history."""
        tally, learner = state.tally, self.learner
        leader, steps = self.validator.select_best(learner.candidates(CANDIDATES), state.leader)
        champion = leader if leader.beats(state.champion) else state.champion
        assert champion
        if leader is not state.leader:
            learner.mark_best(Leader(leader.network, leader.success, tally.scale(leader.score)))
        row = {
            "generation": tally.generations,
            "env_steps": tally.steps,
            "episodes": tally.episodes,
            "seconds": round(self.clock.seconds, 4),
            "restarts": tally.restarts,
            "mean_return": tally.recent_return / (tally.episodes - tally.validated_episodes),
            "leader": leader.score,
            "champion": champion.score,
            "champion_links": champion.network.links,
        }
        self.history = self.history.extended({**row, **learner.metrics()}, learner.species_sizes())
        succeeds_more = _succeeds_more(leader, state.leader)
        if champion is leader and _succeeds_more(leader, state.champion):
            tally = structs.replace(tally, earlier_best=None)  # that score no longer counts
        state = TrainState(tally, champion, leader).with_tally(
            validate_at=tally.effort + TRAINING_PER_VALIDATION * steps,
            validated=tally.generations,
            validated_episodes=tally.episodes,
            recent_return=0.0,
        )
        if succeeds_more or tally.is_gain(leader.merit, tally.score_at_gain):
            state = state.with_tally(score_at_gain=leader.merit, last_gain=tally.generations)
        return state


def _succeeds_more(new: Validated, old: Validated | None) -> bool:
    return old is not None and new.reliability >= old.reliability + SUCCESS_GAIN
