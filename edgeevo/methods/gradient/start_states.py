"""Choosing the states from which short stretches of episodes start.

The gradient of a whole swing-up is chaotic, and that of its first second says nothing of the top.
Short stretches from all along a policy's episodes have neither fault. Half of them start shortly
before the best rewards, which is where a controller must learn to stay.
"""

import numpy as np

from edgeevo.core.inference.packing import Networks
from edgeevo.core.jit.rng import derive_seed, seeds, uniforms
from edgeevo.core.model.wiring import Wiring
from edgeevo.sim.backends.abi import REWARD, SUCCESS_STREAK
from edgeevo.sim.gradients.kernel import BLOCK_EPISODES, SavedStates, visited_states
from edgeevo.sim.task import Task

BEST_SHARE = 0.2  # of the states, by their rewards
LONGEST_EPISODE = 2000  # steps


def start_states(
    task: Task, wiring: Wiring, networks: Networks, key: int, horizon: int, count: int
) -> tuple[SavedStates, int]:
    """Return states that the first network visits, and the steps that it played to find them."""
    starts = seeds(key, BLOCK_EPISODES)
    states, steps = visited_states(task, wiring, networks, starts, LONGEST_EPISODE)
    ages = np.concatenate([np.arange(each) for each in steps])
    rewards = np.where(ages > 0, states.words[:, REWARD].view(np.float64), -np.inf)
    # Once the goal has long been held there is nothing to learn.
    usable = np.flatnonzero(states.words[:, SUCCESS_STREAK].astype(np.int64) <= horizon // 2)
    best = usable[np.argsort(-rewards[usable], kind="stable")]
    place, lead = uniforms(derive_seed(key, 1), 2 * count).reshape(2, count)
    chosen = usable[(place * len(usable)).astype(np.int64)]
    peaks = best[(place * BEST_SHARE * len(best)).astype(np.int64)]
    chosen[::2] = (peaks - np.minimum(ages[peaks], lead * horizon / 2).astype(np.int64))[::2]
    return states.take(chosen), int(steps.sum())
