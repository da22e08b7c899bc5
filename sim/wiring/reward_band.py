"""Scales an input by the narrow band in which the reward is high, if it has one.

Random actions may throw a regulator a hundred times further than its band is wide. On their scale,
a search of weights would have to place a threshold to within 1% before it earned anything.
"""

import numpy as np
from msgspec.structs import replace

from edgeevo.core.arrays import Bools, F64Array, Ints
from edgeevo.core.model.wiring import Feature, Scaled, Wiring
from edgeevo.sim.backends.caches import task_cache
from edgeevo.sim.task import Task
from edgeevo.sim.wiring.input_scaling import random_rollout_signals, scaled_about, wiring_for
from edgeevo.sim.wiring.random_rollouts import random_rollouts

FEWEST_EPISODES = 4  # that reach the band. In fewer, any input may happen to keep one value.
LARGEST_SHARE = 0.15  # of the steps. A smooth cost, such as a square, has more near its best.
NARROW = 12  # random actions scatter an input at least this many times as widely as its band
DRIFT = 1.5  # and on average take it this many times as far from the band as it began
DECISIVE = 0.5  # the least share of the steps in an input's band that have the high reward


@task_cache(64)
def wiring_by_band(task: Task) -> Wiring:
    """Return `wiring_for(task)`, with each input that has a narrow band at about -1 to 1 in it."""
    wiring, rollouts = wiring_for(task), random_rollouts(task)
    order = np.lexsort((rollouts.ages, rollouts.episodes))
    # A reward goes with the observation that follows it.
    follows = rollouts.ages[order[1:]] > 0
    rewards, after = rollouts.rewards[order[:-1][follows]], order[1:][follows]
    if not len(rewards):
        return wiring
    high = rewards > (np.median(rewards) + rewards.max()) / 2
    reaching = len(np.unique(rollouts.episodes[after[high]]))
    if reaching < FEWEST_EPISODES or high.mean() > LARGEST_SHARE:
        return wiring
    signals, ages = random_rollout_signals(task, wiring)[after], rollouts.ages[after]

    def rescaled(feature: Feature) -> Feature:
        if not isinstance(feature, Scaled):
            return feature
        seen = signals[:, feature.observation].astype(float)
        # A swing-up begins as far away as it gets. There, so large an input would drown the others.
        if wiring.inputs > 1 and not _drifts_away(seen, ages, high):
            return feature
        return _about_band(feature, seen, ages, high)

    return replace(wiring, features=tuple(map(rescaled, wiring.features)))


def is_scaled_by_band(wiring: Wiring, task: Task) -> bool:
    """Return whether the wiring has an input that `wiring_by_band` scaled."""
    rescaled = set(wiring_by_band(task).features) - set(wiring_for(task).features)
    return not rescaled.isdisjoint(wiring.features)


def _drifts_away(seen: F64Array, ages: Ints, high: Bools) -> bool:
    distance = np.abs(seen - seen[high].mean())
    return bool(distance.mean() > DRIFT * distance[ages == 1].mean())


def _about_band(feature: Scaled, seen: F64Array, ages: Ints, high: Bools) -> Scaled:
    centre = float(seen[high].mean())
    # A coarse sensor may give one reading throughout the band.
    resolution = min(np.diff(np.unique(seen)), default=np.inf)
    half_width = max(2 * float(seen[high].std()), resolution)
    # What all episodes share, as a clock does, would leave the band under any policy.
    shared = np.bincount(ages, seen)[ages] / np.bincount(ages)[ages]
    scatter = min(2 * (seen - shared).std(), 1 / feature.gain)
    if scatter < NARROW * half_width:
        return feature
    # A joint at its stop may keep one value while the reward is high, and yet not be the cause.
    if high[np.abs(seen - centre) <= half_width].mean() < DECISIVE:
        return feature
    return scaled_about(feature.observation, feature.low, feature.high, centre, half_width)
