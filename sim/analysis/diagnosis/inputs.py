"""The inputs that never matter to a policy's commands."""

import numpy as np
from msgspec.structs import replace

from edgeevo.core.arrays import F32Array, F64Array
from edgeevo.core.model.wiring import Commands, Scaled
from edgeevo.core.policy import Policy
from edgeevo.sim.analysis.diagnosis.trials import Trials, amount, listed
from edgeevo.sim.episodes import with_signals
from edgeevo.sim.wiring.input_scaling import random_rollout_signals

NO_EFFECT = 0.01  # of the most that any input changes a command
STEPS, WORK = 500, 2e8  # the most steps, and links in all, that are spent on finding the effects


def constant_inputs(trials: Trials) -> str | None:
    """Say so if an input is the same in every step, under the policy and under random actions."""
    wiring = trials.policy.wiring
    seen = np.vstack([_signals(trials), random_rollout_signals(trials.task, wiring)])
    least, most, labels, found = seen.min(axis=0), seen.max(axis=0), wiring.signals, []
    for feature in (each for each in wiring.features if isinstance(each, Scaled)):
        index, label = feature.observation, labels[feature.observation]
        low, high = np.clip([least[index], most[index]], feature.low, feature.high)
        if low == high and index not in wiring.masks:
            how = "is always" if least[index] == most[index] else "is always clipped to"
            found.append(f"{label.name!r} {how} {amount(low, label)}")
    if not found:
        return None
    return (
        f"An input never matters, since it never changes: {listed(found)}. Check how the plant "
        "computes it, and that its range and resolution let it show."
    )


def ignored_inputs(trials: Trials) -> str | None:
    """Say so if some inputs move the commands, and others vary but do not."""
    wiring, signals = trials.policy.wiring, _signals(trials)
    read = {index for feature in wiring.features for index in feature.reads}
    varying = [index for index in sorted(read) if np.ptp(signals[:, index])]
    if len(varying) < 2:
        return None
    effects, labels = _effects(trials, signals, varying), wiring.signals
    ignored = np.flatnonzero(effects < NO_EFFECT * effects.max())
    if not len(ignored):
        return None
    names = listed([repr(labels[varying[each]].name) for each in ignored])
    return (
        f"An input never matters: {names}. Holding it still changes the command by "
        f"{effects[ignored].max():.1%} of its range, against {effects.max():.1%} for "
        f"{labels[varying[effects.argmax()]].name!r}. If the controller needs it, make the reward "
        "depend on it, or give a larger budget. If not, leave it out of the inputs."
    )


def _signals(trials: Trials) -> F32Array:
    return with_signals(trials.policy.wiring, trials.transitions).observations


def _effects(trials: Trials, signals: F32Array, held: list[int]) -> F64Array:
    """Return the mean change of the command when each of these signals is held at its mean."""
    wiring, network = trials.policy.wiring, trials.policy.network
    stage = wiring.action
    if isinstance(stage, Commands):  # a rate limit would hide an effect
        stage = Commands(tuple(replace(each, most_change=0) for each in stage.actuators))
    policy, means = Policy(wiring.without_path(stage), network), signals[:, held].mean(axis=0)
    count = int(np.clip(WORK / (len(held) * (network.links + signals.shape[1])), 10, STEPS))
    state, changes = None, []
    for row in signals[np.linspace(0, len(signals) - 1, count).astype(int)]:
        rows = np.tile(row, (len(held) + 1, 1))  # the last is left as it was
        rows[np.arange(len(held)), held] = means
        action, _, state, _ = policy.step(rows, state)
        commands = action.reshape(len(rows), -1)
        changes.append(np.abs(commands[:-1] - commands[-1]))
    ranges = np.where(trials.high > trials.low, trials.high - trials.low, 1)
    return (np.mean(changes, axis=0) / ranges).max(axis=1)  # type: ignore[no-any-return]
