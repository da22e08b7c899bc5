"""The faults that show in a policy's commands, or in what the strongest commands can do."""

from collections.abc import Iterator

import numpy as np

from edgeevo.core.arrays import Bools
from edgeevo.core.model.wiring import Choice, Commands
from edgeevo.sim.analysis.diagnosis.trials import Command, Outcomes, Trials, amount, listed

STILL = 0.01  # of its range: a command that stays so near one value is not moving
NEARLY_ALWAYS = 0.95  # of the steps
MOST_FAILURES = 0.8  # the share of the failed episodes that a weak actuator must explain
FROM_LOW, FROM_HIGH = (0.0, 0.1, 0.5), (1.0, 0.9, 0.5)  # a Push, in shares of a range
WEAKENED = 0.2  # the share of random choices that makes a constant choice a little weaker
SLACK = 0.02  # by which the policy may beat a full command that is still the best

# A command at a bound, and the episodes of it, of one a little weaker, and of a moderate one.
Push = tuple[Command, Outcomes | None, Outcomes | None, Outcomes | None]


def still_command(trials: Trials, *, is_explained: bool) -> str | None:
    """Say so if a command keeps one value, or sits at a bound."""
    found = []
    for index, (value, share) in _still_commands(trials).items():
        label = trials.stage.labels[index]
        at_bound = value in (trials.low[index], trials.high[index]) and not trials.stage.discrete
        where = "sits at its bound of" if at_bound else "stays at"
        found.append(f"{label.name!r} {where} {amount(value, label)} in {share:.0%} of steps")
    if not found:
        return None
    cost = "change_penalty" if trials.task.change_penalty else "any cost of effort"
    remedy = f"Lower {cost}, reward getting nearer to the goal, or give a larger budget."
    remedy = "Fix the cause above first." if is_explained else remedy
    return f"The command never moves: {listed(found)}. {remedy}"


def weak_actuator(trials: Trials) -> str | None:
    """Say so if, where the policy fails, a full command does best of all and is not enough.

    An actuator that is strong enough overshoots at its bound, so that a weaker command does better.
    """
    failed = ~trials.own.succeeded
    for actuators, pushes in _pushes(trials):
        best = {push[0]: _is_best(trials, *push[1:]) & failed for push in pushes}
        share = np.any([0 * failed, *best.values()], axis=0).sum() / max(failed.sum(), 1)
        if share < MOST_FAILURES:
            continue
        labels, commands = trials.stage.labels, [each for each in best if best[each].any()]
        bounds = [
            f"{labels[n].name!r} at {' or '.join(amount(each[n], labels[n]) for each in commands)}"
            for n in actuators
        ]
        return (
            f"The actuator cannot hold the plant. In {share:.0%} of the failed episodes, nothing "
            f"that was tried does better than {listed(bounds)} all along, and even that is not "
            "enough. Give it a wider range, or the plant a lighter load or easier starts. If the "
            "plant is meant to be swung up, give a larger budget."
        )
    return None


def _still_commands(trials: Trials) -> dict[int, tuple[float, float]]:
    """Return the value and the share of steps at it, for each actuator that does not move."""
    usual = np.quantile(trials.commands, 0.5, axis=0, method="lower")
    near = 0 if trials.stage.discrete else STILL * (trials.high - trials.low)
    shares = (np.abs(trials.commands - usual) <= near).mean(axis=0)
    still = np.flatnonzero(shares >= NEARLY_ALWAYS).tolist()
    return {index: (float(usual[index]), float(shares[index])) for index in still}


def _pushes(trials: Trials) -> Iterator[tuple[list[int], list[Push]]]:
    """Yield groups of actuators, each with the ways in which it can push its hardest."""
    stage, play = trials.stage, trials.constant
    if isinstance(stage, Choice) and not stage.mask:
        yield [0], [(c, play(c), play(c, WEAKENED), play(c, 1.0)) for c in trials.constants]
    if not isinstance(stage, Commands):
        return
    everyone = list(range(stage.size))
    yield everyone, [_push(trials, everyone, FROM_LOW), _push(trials, everyone, FROM_HIGH)]
    for index, (value, _) in _still_commands(trials).items():
        if stage.size > 1 and value in stage.bounds[index]:
            levels = FROM_LOW if value == trials.low[index] else FROM_HIGH
            yield [index], [_push(trials, [index], levels)]


def _push(trials: Trials, actuators: list[int], levels: tuple[float, ...]) -> Push:
    """Play these actuators at each level, and the others as the policy has them."""
    commands = np.tile(trials.usual_command, (3, 1))
    shares = np.array(levels)[:, None]
    commands[:, actuators] = ((1 - shares) * trials.low + shares * trials.high)[:, actuators]
    full, weaker, moderate = map(tuple, commands.tolist())
    # Where switching off is best, effort may only cost too much.
    is_off = all(full[index] == trials.stage.safe_action[index] for index in actuators)
    played = None if is_off else trials.constant(full)
    return full, played, trials.constant(weaker), trials.constant(moderate)


def _is_best(
    trials: Trials, full: Outcomes | None, weaker: Outcomes | None, moderate: Outcomes | None
) -> Bools:
    """Return for each episode whether the full command fails, though nothing does better."""
    own = trials.own
    if not (full and weaker and moderate):
        return np.zeros(len(own.steps), bool)
    rivals = [weaker, moderate, *trials.constants.values()]
    falls = (full.steps > moderate.steps) & (own.steps <= (1 + SLACK) * full.steps + 1)
    falls &= np.all([full.steps >= each.steps for each in rivals], axis=0)
    # A command that overshoots only late still earns the most, but not in its last step.
    lags = (full.returns > weaker.returns) & (full.last_rewards > weaker.last_rewards)
    lags &= np.all([full.returns >= each.returns for each in rivals], axis=0)
    lags &= own.returns <= full.returns + SLACK * np.abs(full.returns)
    is_best = np.where(full.steps < trials.task.max_steps, falls, lags)
    return is_best & ~np.any([each.succeeded for each in (full, *rivals)], axis=0)  # type: ignore[no-any-return]
