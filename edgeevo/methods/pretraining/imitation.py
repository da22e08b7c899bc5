"""A linear network that imitates the LQR.

The LQR reads the observations through a Kalman filter. A search's networks read the task's inputs
and have no memory, so its commands are regressed on those inputs.
"""

import numpy as np

from edgeevo.core.inference.packing import pack_networks
from edgeevo.core.jit.rng import seeds
from edgeevo.core.model.network import Network, Node
from edgeevo.core.model.wiring import Commands, Wiring
from edgeevo.core.policy import Policy
from edgeevo.methods.common.observation_normaliser import scaled_inputs
from edgeevo.sim.backends.abi import RUNNING
from edgeevo.sim.episodes import with_signals
from edgeevo.sim.evaluators.base import Evaluator
from edgeevo.sim.task import Task

EPISODES = 32
WORKING = 0.5  # the share of successful episodes below which a teacher is not worth imitating
# The best fit may just repeat the last action, so several ridge penalties are tried on the plant.
RIDGES = np.geomspace(1e-7, 1e-1, 13)


def imitation(
    teacher: Policy, task: Task, wiring: Wiring, on: Evaluator, key: int
) -> Network | None:
    """Return the linear network that best stands in for a policy, or None if that mostly fails."""
    assert isinstance(wiring.action, Commands)
    starts = seeds(key, EPISODES if task.is_random else 1)
    players = np.zeros(len(starts), np.int32)
    played = on.play(task, teacher.wiring, teacher.networks, players, starts, record=True)
    assert played.transitions
    if task.defines_success and played.succeeded.mean() < WORKING:
        return None
    steps = with_signals(wiring, played.transitions)
    centre, gain, low, high = np.array(
        [(each.centre, each.gain, each.low, each.high) for each in wiring.action.actuators]
    ).T
    good = (played.succeeded | (not task.defines_success)).repeat(played.steps + 1)
    unclipped = ((low < steps.actions) & (steps.actions < high)).all(axis=1)
    steps = steps.rows(good & unclipped & (steps.status == RUNNING))
    if len(steps.status) <= wiring.inputs:
        return None
    inputs, outputs = scaled_inputs(wiring, steps.observations), (steps.actions - centre) / gain
    fits = pack_networks([_ridge_regression(inputs, outputs, ridge) for ridge in RIDGES])
    tried = on.play_each(task, wiring, fits, starts)
    totals = (each.reshape(fits.size, -1).sum(axis=1) for each in (tried.returns, tried.succeeded))
    return fits.network(int(np.lexsort(tuple(totals))[-1]))


def _ridge_regression(inputs: np.ndarray, outputs: np.ndarray, ridge: float) -> Network:
    mean, deviation = inputs.mean(axis=0), inputs.std(axis=0) + 1e-9
    normal, count = (inputs - mean) / deviation, inputs.shape[1]
    # These are no matrix products, whose last bits would depend on BLAS and its threads.
    covariance = np.einsum("ri,rj->ij", normal, normal) + ridge * len(normal) * np.eye(count)
    weights = np.linalg.solve(covariance, np.einsum("ri,rj->ij", normal, outputs)).T / deviation
    biases = outputs.mean(axis=0) - (weights * mean).sum(axis=1)
    nodes = [
        Node("identity", bias, tuple(range(count)), tuple(row))
        for bias, row in zip(biases.tolist(), weights.tolist(), strict=True)
    ]
    return Network.from_nodes(count, len(nodes), nodes)
