"""The stopping rule: a target, a stated budget, or else the end of progress."""

from edgeevo.methods.scoring import PLANT_LINKS
from edgeevo.sim.task import Task
from edgeevo.training.budget import Budget
from edgeevo.training.restarts import PATIENCE, RELIABLE
from edgeevo.training.state import TrainState
from edgeevo.training.validation import ALL_SUCCEED, Validator

# The default budget is whichever of these two comes first,
DEFAULT_WORK = 50e9  # steps times links: about ten seconds of one core
DEFAULT_GENERATIONS = 2000
# times one of these, by how the champion does.
WHILE_FAILING, ONCE_SUCCEEDING, WITHOUT_SUCCESS_TEST = 4, 0.5, 2
BEFORE_POLISHING = 0.1  # once all episodes succeed, polishing gains more in the same time
RELIABLE_BEFORE_POLISHING = 0.97
FUTILE_RESTARTS = 2  # end a run whose task does not say what success is


def reason_to_stop(
    state: TrainState, task: Task, budget: Budget, validator: Validator, polishes: bool = False
) -> str | None:
    """Return why training should stop now, as `Run.stopped_by` gives it, or None to go on.

    A run that `polishes` its champion afterwards can stop its search sooner.
    """
    tally, champion = state.tally, state.champion
    target = budget.target_for(task)
    if champion and target is not None and validator.confirms(champion, target):
        return "target"
    if budget.limited or not champion:
        return budget.spent(tally.steps, tally.seconds, tally.generations)

    since = tally.refined
    if target is not None or (task.defines_success and _is_unreliable(state, polishes)):
        allowed: float = WHILE_FAILING
    elif task.defines_success:
        if not tally.is_gain(champion.merit, tally.earlier_best):  # the champion's search has ended
            return "no progress"
        is_ready = polishes and champion.reliability >= ALL_SUCCEED
        allowed = BEFORE_POLISHING if is_ready else ONCE_SUCCEEDING
        since = max(since, tally.working)
    else:
        if tally.futile_restarts >= FUTILE_RESTARTS:
            return "no progress"
        allowed = WITHOUT_SUCCESS_TEST
    # A run that went over to finer physics has its budget anew, and pays for the sub-steps.
    generations, effort = tally.generations - since[0], tally.effort - since[1]
    cost = task.step_cost * (task.substeps if any(tally.refined) else 1)
    work = effort * (PLANT_LINKS * cost + champion.network.links)
    used = max(work / DEFAULT_WORK, generations / DEFAULT_GENERATIONS)
    return "default budget" if used >= allowed else None


def _is_unreliable(state: TrainState, polishes: bool) -> bool:
    """While the champion's search is still gaining, one failed episode counts against it."""
    tally, champion, leader = state
    assert champion
    if polishes:
        return champion.success < RELIABLE_BEFORE_POLISHING
    leads = leader and leader.rank == champion.rank
    gaining = leads and tally.generations < tally.last_gain + PATIENCE
    return champion.success < (1 if gaining else RELIABLE)
