"""The constant command that holds a plant still, such as a quadrotor's hover."""

import numpy as np

from edgeevo.core.arrays import F64Array
from edgeevo.core.jit.rng import Purpose, derive_seed, seeds
from edgeevo.core.jit.simd import LANES
from edgeevo.core.model.wiring import Commands, Wiring
from edgeevo.sim.backends.abi import PARAMETERS
from edgeevo.sim.backends.caches import task_cache
from edgeevo.sim.plants.compile import compile_plant
from edgeevo.sim.task import Task
from edgeevo.sim.tracing.forms import flatten
from edgeevo.sim.tracing.symbols import kind_of

ITERATIONS = 4
PROBE = 0.01  # the step of the finite differences, as a share of half a command's range


def holding_outputs(task: Task, wiring: Wiring) -> F64Array:
    """Return the network's outputs that give the holding action, or zeros if that is unknown."""
    stage = wiring.action
    if not isinstance(stage, Commands) or not task.backend.traced:
        return np.zeros(stage.outputs)
    centre, gain = np.array([(each.centre, each.gain) for each in stage.actuators]).T
    # Rounding keeps the last bits of a least-squares solution, which vary by host, out of a run.
    return ((holding_action(task, stage) - centre) / gain).round(6) + 0.0  # type: ignore[no-any-return]


@task_cache(8)
def holding_action(task: Task, stage: Commands) -> F64Array:
    """Return the commands under which the state changes least in a step, by Gauss-Newton.

    The plant must be traced. The state is the task's equilibrium. If it has none, the change is the
    mean over its starts.
    """
    reset, step, rows, parameters = task.backend.compile()
    starts = np.zeros((rows, LANES), np.uint64)
    seen = np.zeros((len(compile_plant(task).signals), LANES), np.float32)
    for lane, seed in enumerate(seeds(derive_seed(0, Purpose.RANDOM_ROLLOUTS), LANES)):
        reset(starts, seen, lane, seed, parameters)
    places = np.flatnonzero([kind_of(each) is float for each in flatten(task.backend.traced.state)])
    floats = PARAMETERS + len(parameters) + places
    if task.equilibrium is not None:
        starts.view(float)[floats] = np.array(flatten(task.equilibrium), float)[places, None]
    low, high = np.array([(each.low, each.high) for each in stage.actuators]).T
    centre, reach = (low + high) / 2, (high - low) / 2

    def drift(shares: F64Array) -> F64Array:
        words, commands = starts.copy(), (centre + reach * shares).astype(np.float32)
        step(words, seen, commands[:, None].repeat(LANES, axis=1), LANES, task.max_steps)
        change: F64Array = (words.view(float) - starts.view(float))[floats].mean(axis=1)
        return np.where(np.isfinite(change), change, 0)

    shares = np.zeros(len(centre))
    for _ in range(ITERATIONS):
        now, probes = drift(shares), PROBE * np.eye(len(shares))
        slopes = np.transpose([(drift(shares + each) - now) / PROBE for each in probes])
        shares = np.clip(shares - np.linalg.lstsq(slopes, now)[0], PROBE - 1, 1 - PROBE)
    return centre + reach * shares  # type: ignore[no-any-return]
