"""The faults of a reward that keep a policy from learning."""

import numpy as np

from edgeevo.sim.analysis.diagnosis.trials import Trials


def flat_reward(trials: Trials) -> str | None:
    """Say so if the policy and every constant command earn the same in each episode."""
    own, others = trials.own, trials.constants.values()
    if len(others) < 2 or not all(np.array_equal(each.returns, own.returns) for each in others):
        return None
    return (
        f"The policy and {len(others)} constant commands all score {own.returns.mean():.4g}, so "
        "nothing leads the search to the goal. Reward getting nearer to it, or hold each action "
        "for several steps with --frame-skip. Check too that the actuator can reach it."
    )


def ending_early(trials: Trials) -> str | None:
    """Say so if most episodes end in failure, and going on as they were would have earned less."""
    own, limit = trials.own, trials.task.max_steps
    ended = (own.steps < limit) & ~own.succeeded
    if ended.mean() < 0.5:
        return None
    steps, returns, last = own.steps[ended], own.returns[ended], own.last_rewards[ended]
    # The last step may hold a penalty for ending.
    earlier = (steps - 1).sum()
    each_step = (returns - last).sum() / earlier if earlier else last.mean()
    lasting = each_step * limit
    if each_step >= 0 or lasting >= returns.mean():
        return None
    add = "Add" if trials.task.defines_success else "Unless ending is the goal, add"
    return (
        f"Ending early pays better than going on. {ended.mean():.0%} of episodes end early, after "
        f"{steps.mean():,.0f} of {limit:,} steps, and score {returns.mean():.4g}. At "
        f"{each_step:.3g} a step, one that lasted would score {lasting:.4g}. {add} more than "
        f"{-each_step:.3g} to every step's reward, or take more than "
        f"{returns.mean() - lasting:.4g} off for ending early."
    )
