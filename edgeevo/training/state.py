"""The training loop's own state, apart from the learner's.

A *search* runs from a learner's start or restart to its next restart, and a run has one or more.
Where a field has a `name`, checkpoints store it under that.
"""

from typing import NamedTuple

from msgspec import field, structs

from edgeevo.core.serialization import Record
from edgeevo.methods.base import Generation
from edgeevo.training.validation import Validated

GAIN = 0.003  # of a search's progress so far, or of its score: less than this is no gain


class Turn(Record, frozen=True):
    """The present turn in a race: a probe's if `to_beat` is set, and else the main search's."""

    began: int = 0  # generation
    effort: int = 0  # at which a probe's turn began, or before which the main search's cannot end
    last_large_gain: int = field(default=0, name="strode")  # generation
    score_at_large_gain: float | None = field(default=None, name="mark")
    to_beat: float | None = None  # the score of the search that is set aside
    lost: int = 0  # probes in a row


class Tally(Record, frozen=True):
    """What a run has counted so far. Effort is steps, and the cost of learning counted in steps."""

    generations: int = 0
    steps: int = 0
    effort: int = 0
    episodes: int = 0
    seconds: float = 0.0
    first_score: float | None = None  # the mean return of the run's untrained networks
    refined: tuple[int, int] = (0, 0)  # the generation and effort at which physics became finer
    change_penalty: float = 0.0  # that networks are ranked with, once a search works
    working: tuple[int, int] = (0, 0)  # the generation and effort at which one first did

    validate_at: int = field(default=0, name="judge_at")  # effort
    validated: int = field(default=0, name="judged")  # the generation that was last validated
    validated_episodes: int = field(default=0, name="judged_episodes")  # `episodes` at that time
    recent_return: float = field(default=0.0, name="unjudged_return")  # the sum since then

    restarts: int = 0
    futile_restarts: int = 0  # searches that ended no better than an earlier one
    earlier_best: float | None = None  # the best score of the searches before this one
    began: int = 0  # the generation at which this search began
    last_gain: int = field(default=0, name="gained")  # generation
    score_at_gain: float | None = field(default=None, name="mark")
    score_at_plateau: float | None = field(default=None, name="stalled_at")
    turn: Turn = field(default_factory=Turn, name="race")

    def is_gain(self, score: float, over: float | None) -> bool:
        """Return whether `score` is enough above `over` to count as progress."""
        return over is None or score > over + self.resolution(over)

    def resolution(self, score: float) -> float:
        """Return the least gain over `score` that counts."""
        return GAIN * self.scale(score)

    def scale(self, score: float) -> float:
        """Return what training has gained, against which a difference is large or small.

        A cost that began huge would hide every later gain, so the score's own size bounds it.
        """
        return min(abs(score - (self.first_score or 0)), abs(score))


class TrainState(NamedTuple):
    """Where training stands after a generation. A `watch` callback is given this."""

    tally: Tally = Tally()
    champion: Validated | None = None  # the best network of the run
    leader: Validated | None = None  # the best of the present search

    def with_tally(self, **changes: object) -> "TrainState":
        """Return the state with some fields of its tally changed."""
        return self._replace(tally=structs.replace(self.tally, **changes))

    def after(self, generation: Generation, seconds: float) -> "TrainState":
        """Return the state with one more generation counted."""
        tally = self.tally
        earned, episodes = float(generation.returns.sum()), len(generation.returns)
        return self.with_tally(
            generations=tally.generations + 1,
            steps=tally.steps + generation.steps,
            effort=tally.effort + generation.steps + generation.effort,
            episodes=tally.episodes + episodes,
            seconds=seconds,
            recent_return=tally.recent_return + earned,
            first_score=earned / episodes if tally.first_score is None else tally.first_score,
        )
