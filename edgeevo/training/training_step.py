"""One step of training: a generation, and a validation if one is due."""

from dataclasses import dataclass, field

from edgeevo.methods.base import Generation, Learner
from edgeevo.sim.evaluators.base import Evaluator
from edgeevo.sim.task import Task
from edgeevo.training.clock import Clock
from edgeevo.training.history import RunHistory
from edgeevo.training.restarts import handle_plateau
from edgeevo.training.state import TrainState
from edgeevo.training.validation import CANDIDATES, Validator

TRAINING_PER_VALIDATION = 12  # steps of training for each of validation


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

    def advance(self, state: TrainState) -> tuple[TrainState, Generation]:
        """Train for one generation, and return the new state and that generation."""
        tally, learner = state.tally, self.learner
        learner.task = self.task.phased_in(tally.generations - max(tally.began, tally.turn.began))
        generation = learner.advance(self.evaluator)
        state = state.after(generation, self.clock.seconds)
        if state.tally.effort >= state.tally.validate_at:
            state = self.validate(state)
            # While imperfections are phased in, the score falls for another reason.
            if self.handles_plateaus and learner.task is self.task and not learner.ends_by_itself:
                state = handle_plateau(state, learner)
        return state, generation

    def validate(self, state: TrainState) -> TrainState:
        """Let the learner's candidates challenge the leader, and add a row to the history."""
        tally, learner = state.tally, self.learner
        leader, steps = self.validator.select_best(learner.candidates(CANDIDATES), state.leader)
        champion = leader if leader.beats(state.champion) else state.champion
        assert champion
        if leader is not state.leader:
            learner.mark_best()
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
        state = TrainState(tally, champion, leader).with_tally(
            validate_at=tally.effort + TRAINING_PER_VALIDATION * steps,
            validated=tally.generations,
            validated_episodes=tally.episodes,
            recent_return=0.0,
        )
        if tally.is_gain(leader.score, tally.score_at_gain):
            state = state.with_tally(score_at_gain=leader.score, last_gain=tally.generations)
        return state
