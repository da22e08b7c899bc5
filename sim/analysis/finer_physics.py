"""A check of whether a policy owes its result to too coarse an integration step.

Evolution exploits whatever the simulation allows, the error of an Euler step included. So a
champion plays its validation episodes once more with each control period cut into sub-steps.
"""

import dataclasses
import itertools
import math
from typing import Any

import numpy as np

from edgeevo.core.arrays import Bools, F64Array, Seeds
from edgeevo.core.errors import PlantError
from edgeevo.core.inference.packing import pack_networks
from edgeevo.core.jit.rng import Purpose, derive_seed, seeds, uniforms
from edgeevo.core.model.network import Network
from edgeevo.core.policy import Policy
from edgeevo.sim.backends.base import State
from edgeevo.sim.backends.caches import task_cache
from edgeevo.sim.backends.functions import as_state, random_action
from edgeevo.sim.episodes import Episodes
from edgeevo.sim.evaluation import episode_count
from edgeevo.sim.evaluators.base import EpisodeRequest, Evaluator
from edgeevo.sim.imperfections import MAX_SUBSTEPS
from edgeevo.sim.loading import load_task
from edgeevo.sim.plants.inspection import can_substep
from edgeevo.sim.task import Task
from edgeevo.sim.tracing.draws import ArrayStream
from edgeevo.sim.tracing.forms import copied, flatten

EPISODES = 256
LOST_SUCCESS = 0.03  # a smaller fall in the success rate is ignored
LOST_SCORE = 0.1  # so is a loss of less than this share of the gain over untrained networks
EXACT = 1e-4  # a step whose relative error is smaller than this needs no comparison
SAMPLES, SAMPLED_STEPS = 12, 48
REPAIRS, VARIANTS, VARIANT_EPISODES = 8, 32, 8
AS_IN_GYMNASIUM = "cartpole", "acrobot", "pendulum"  # the built-in ones that have a `dt`


class FinerPhysics:
    """A comparison of a task with the same task at the most sub-steps.

    Attributes:
        coarse: The task as it was given.
        task: The task with the most sub-steps.
        differs: Whether sub-steps make the plant more exact.
    """

    def __init__(self, policy: Policy, task: Task, on: Evaluator, untrained: float) -> None:
        """Prepare the comparison. `untrained` is the score of untrained networks."""
        self.coarse, self.task = task, task.with_imperfections(substeps=MAX_SUBSTEPS)
        self._wiring, self._on, self._untrained = policy.wiring, on, untrained
        self._key = derive_seed(policy.origin.seed or 0, Purpose.VALIDATION)
        self._starts = seeds(self._key, episode_count(task, EPISODES))
        self.differs, self._scores_compare = _step_error(task)

    def overrates(self, network: Network, episodes: int = EPISODES, tolerance: float = 1.0) -> bool:
        """Return whether the network does clearly better with the coarse step than the fine one."""
        if not self.differs:
            return False
        coarse, fine = self._play([network], self._starts[:episodes])
        return self._is_worse(fine, coarse, tolerance)

    def mends(self, network: Network, original: Network, tolerance: float = 0.3) -> bool:
        """Return whether it does as well with either step as the original with the coarse one."""
        wanted, played = (
            self._play([original], self._starts)[0],
            self._play([network], self._starts),
        )
        return not any(self._is_worse(each, wanted, tolerance) for each in played)

    def repaired(self, network: Network) -> Network | None:
        """Return the network with perturbed weights that do as well with both steps, or None."""
        best = network
        for attempt in range(REPAIRS):
            key = derive_seed(self._key, attempt)
            variants = [best] + [
                _perturbed(best, derive_seed(key, n), n) for n in range(1, VARIANTS)
            ]
            played = self._play(variants, seeds(key, min(len(self._starts), VARIANT_EPISODES)))
            measured = list(played if self._scores_compare else played[:1])
            scores = np.min([_means(each.returns, VARIANTS) for each in measured], axis=0)
            successes = np.min([_means(each.succeeded, VARIANTS) for each in played], axis=0)
            best = variants[int(np.lexsort((scores, successes))[-1])]
            if self.mends(best, network):
                return best
        return None

    def _play(self, networks: list[Network], starts: Seeds) -> tuple[Episodes, Episodes]:
        """Play each network from each start, with the coarse step and then with the fine one."""
        job = self._wiring, pack_networks(networks), starts
        return self._on.play_each(self.coarse, *job), self._on.play_each(self.task, *job)

    def _is_worse(self, played: Episodes, than: Episodes, tolerance: float = 1.0) -> bool:
        if _exceeds(than.succeeded.astype(float) - played.succeeded, tolerance * LOST_SUCCESS):
            return True
        if self.coarse.success and not than.succeeded.any():  # it is reported as failing anyway
            return False
        gained = float(than.returns.mean()) - self._untrained
        lost = than.returns - played.returns
        allowed = tolerance * LOST_SCORE * gained
        return self._scores_compare and gained > 0 and _exceeds(lost, allowed)


class WorseOfTwoSteps(Evaluator):
    """Plays each episode with the task's step and with a finer one, and keeps the worse outcome.

    A network that is tuned on it cannot gain from the error of either.
    """

    on_host = True

    def __init__(self, host: Evaluator, substeps: int) -> None:
        self._host, self._substeps = host, substeps

    def run(self, request: EpisodeRequest) -> Episodes:
        coarse = self._host.run(request)
        finer = _finer(request.task, self._substeps)
        fine = self._host.run(request._replace(task=finer, record=False))
        returns = np.minimum(coarse.returns, fine.returns)
        return coarse._replace(returns=returns, succeeded=coarse.succeeded & fine.succeeded)


@task_cache(16)
def _finer(task: Task, substeps: int) -> Task:
    return task.with_imperfections(substeps=min(substeps * task.substeps, MAX_SUBSTEPS))


def _perturbed(network: Network, key: int, number: int) -> Network:
    """Change each weight and bias by up to a share of itself, which grows with `number`."""
    share = 0.02 * 25 ** (number / VARIANTS)
    factors = 1 + share * (2 * uniforms(key, network.links + network.size) - 1).astype(np.float32)
    weight, bias = np.split(factors, [network.links])
    return dataclasses.replace(network, weight=network.weight * weight, bias=network.bias * bias)


def _means(values: F64Array | Bools, networks: int) -> F64Array:
    means: F64Array = values.reshape(networks, -1).mean(axis=1)
    return means


def _step_error(task: Task) -> tuple[bool, bool]:
    """Return whether sub-steps make the plant more exact, and whether scores still compare."""
    if task.substeps == MAX_SUBSTEPS or _is_benchmark(task) or not can_substep(task):
        return False, False
    try:
        changes, rewards = _one_period(task)
    except (
        PlantError,
        ArithmeticError,
        ValueError,
        TypeError,
    ):  # the plant cannot take shorter steps
        return False, False
    # A reward that is multiplied by `p.dt` shrinks with the step.
    return _converges(changes), bool(np.abs(rewards[-1]).sum() >= 0.75 * np.abs(rewards[0]).sum())


def _is_benchmark(task: Task) -> bool:
    """Return whether the task copies one of Gymnasium's, whose step is part of its definition."""
    if task.source not in AS_IN_GYMNASIUM:
        return False
    original = load_task(task.source)
    return (task.step, task.p) == (original.step, original.p)


def _exceeds(losses: F64Array, allowed: float) -> bool:
    """Return whether the mean loss is above `allowed`, and two standard errors above zero."""
    error = float(losses.std()) / math.sqrt(len(losses))
    return bool(losses.mean() > max(allowed, 2 * error))


def _one_period(task: Task) -> tuple[F64Array, F64Array]:
    """Integrate one control period from states that random actions reach, at four step sizes.

    Return the change of state `[step size, sample, variable]` and the last reward `[step size,
    sample]`. The period is cut into the task's own number of sub-steps, and then into 2, 4 and 8
    times as many.
    """
    random, actions = ArrayStream(0), []

    def act(seen: list[float]) -> Any:
        actions.append(task.as_action(random_action(task.functions, random)))
        return actions[-1]

    single = dataclasses.replace(task, skipping=None, dt=task.frames.dt, hold=1)
    moments = itertools.islice(single.backend.run_in_python(0, act), SAMPLED_STEPS + 1)
    visited = [state for state, _ in moments]
    samples = list(zip(visited, actions, strict=False))[:: max(1, len(actions) // SAMPLES)]
    stepped = [[_integrate(task, *sample, parts) for sample in samples] for parts in (1, 2, 4, 8)]
    changes, rewards = ([[each[n] for each in row] for row in stepped] for n in (0, 1))
    return np.array(changes), np.array(rewards)


def _integrate(task: Task, start: State, action: Any, parts: int) -> tuple[F64Array, float]:
    """Return one period's change of state and last reward, with each sub-step cut into `parts`."""
    state, p = start, task.p._replace(dt=task.p.dt / parts)
    for _ in range(task.substeps * parts):
        # Each part draws the same numbers, so that only the integration differs.
        result = task.step(copied(state), copied(action), p, ArrayStream(0))
        state = as_state(result[0], state)
    reward = 0.0 if task.reward else task.functions.weigher()(result[1], p)
    return np.array(flatten(state), float) - flatten(start), reward


def _converges(changes: F64Array) -> bool:
    """Return whether shorter steps change the state, and converge.

    They do not if `step` also counts its calls or shifts a queue. Sub-steps would then make it
    another plant, and not a more exact one.
    """
    first, _, last = np.median(np.abs(np.diff(changes, axis=0)), axis=1)
    inexact = np.maximum(first, last) > EXACT * np.abs(changes[-1]).mean(axis=0)
    return bool(inexact.any() and (last < 0.6 * first)[inexact].all())
