"""What a run does when its search reaches a plateau: refine, restart, or race probes against it.

On a plateau the learner may first refine its search, as by playing more episodes. If it cannot, or
that gained nothing, it restarts. The run's champion is always kept.

A search that follows one point, as ES does, falls into a basin early. It then makes small gains for
so long that it hardly ever reaches a plateau. So when its large gains stop it is set aside, and a
*probe*, a short fresh search, runs until it too slows down. A probe that gets ahead becomes the
main search. Each one that does not earns the main search a longer turn.
"""

from msgspec.structs import replace

from edgeevo.methods.base import Learner
from edgeevo.sim.task import Task
from edgeevo.training.state import TrainState, Turn

PATIENCE = 30  # the least number of generations without a gain that make a plateau
RIVAL_PATIENCE = 5  # times that, for a search that has an earlier one's sound champion to beat
RELIABLE = 0.98  # the share of successful episodes that needs no second search
LARGE_GAIN = 0.05  # of a search's progress so far
EVEN_AFTER = 4  # probes lost before the main search gets as much effort as they do
DOUBLED_AFTER = 2  # probes lost for each doubling of the main search's turn


def handle_plateau(state: TrainState, learner: Learner) -> TrainState:
    """Refine or restart the search if it has stopped gaining. Call this after a validation."""
    is_rival = learner.wants_probes and _is_rival(state, learner.task)
    if learner.wants_probes and not is_rival:
        state = _take_turns(state, learner)
        if not state.leader or state.tally.turn.to_beat is not None:
            return state
    tally, now = state.tally, state.tally.generations
    # A search that took long to get here has earned more time. Rivals must be patient to find more
    # than the first search did, but not so patient that there are few of them.
    earned = RIVAL_PATIENCE * PATIENCE if is_rival else (tally.last_gain - tally.began) // 4
    if now - tally.last_gain < max(PATIENCE, earned):
        return state
    assert state.champion and state.leader
    score, best = state.leader.merit, state.champion.merit
    before = (tally.first_score or 0) if tally.score_at_plateau is None else tally.score_at_plateau
    hopeless = is_rival and best - score > score - before  # each refinement gains less
    if not hopeless and learner.refine(tally.resolution(score)):
        return state.with_tally(last_gain=now, score_at_plateau=score)
    learner.restart()
    return state._replace(leader=None).with_tally(
        restarts=tally.restarts + 1,
        futile_restarts=tally.futile_restarts + (not tally.is_gain(best, tally.earlier_best)),
        earlier_best=best,
        began=now,
        last_gain=now,
        score_at_gain=None,
        score_at_plateau=None,
        turn=Turn(began=now),
    )


def _is_rival(state: TrainState, task: Task) -> bool:
    """Whether an earlier search left a sound champion, which no probe lasts long enough to beat."""
    probing = state.tally.turn.to_beat is not None
    return state.tally.earlier_best is not None and not probing and not _fails(state, task)


def _fails(state: TrainState, task: Task) -> bool:
    assert state.champion
    return task.defines_success and state.champion.success < RELIABLE


def _take_turns(state: TrainState, learner: Learner) -> TrainState:
    """Switch between the main search and a probe. The one whose turn begins has no leader yet."""
    assert state.leader
    tally, score = state.tally, state.leader.merit
    turn, now, last = tally.turn, tally.generations, tally.turn.score_at_large_gain
    if last is None or score > last + LARGE_GAIN * abs(last - (tally.first_score or 0)):
        turn = replace(turn, score_at_large_gain=score, last_large_gain=now)

    if turn.to_beat is None:
        if _has_slowed(turn, now) and tally.effort >= turn.effort:
            learner.start_probe()
            probes_turn = Turn(now, tally.effort, now, None, score, turn.lost)
            return state._replace(leader=None).with_tally(turn=probes_turn)
    elif score > turn.to_beat or state.leader is state.champion:
        learner.end_probe(keep=True)
        return state.with_tally(
            began=turn.began,
            last_gain=now,
            score_at_gain=score,
            score_at_plateau=None,
            turn=replace(turn, to_beat=None, lost=0),
        )
    elif _has_slowed(turn, now):
        learner.end_probe(keep=False)
        away = now - turn.began  # which the main search's patience does not count
        began, failing = tally.began + away, _fails(state, learner.task)
        return state._replace(leader=None).with_tally(
            began=began,
            last_gain=min(now, tally.last_gain + away),
            turn=_after_lost_probe(turn, began, tally.effort, failing),
        )
    return state.with_tally(turn=turn)


def _has_slowed(turn: Turn, generation: int) -> bool:
    """Later probes get longer, since the task may need more time than the first ones had."""
    least = PATIENCE * (1 + turn.lost / EVEN_AFTER)
    return generation - turn.last_large_gain >= max(least, (turn.last_large_gain - turn.began) / 4)


def _after_lost_probe(turn: Turn, began: int, effort: int, failing: bool) -> Turn:
    """Return the main search's next turn. While the task is unsolved, probes get half."""
    lost = turn.lost + 1
    share = 2 ** (((min(lost, EVEN_AFTER) if failing else lost) - EVEN_AFTER) / DOUBLED_AFTER)
    until = effort + int(share * (effort - turn.effort))
    return Turn(began, until, began, turn.to_beat, None, lost)
