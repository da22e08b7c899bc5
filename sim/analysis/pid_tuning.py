"""Tunes a PID on a task's own episodes, with its imperfections and its specifications.

Nothing is assumed about the plant, not even the direction in which an actuator moves a signal. So a
wide random sample of gains comes first, and CMA-ES goes on from the best of it. A second round
tries each integral and derivative afresh, since CMA-ES may have turned a useful one off.
"""

import dataclasses
import itertools
import math
from collections.abc import Generator
from typing import NamedTuple

import numpy as np

from edgeevo.core.arrays import F64Array, Seeds
from edgeevo.core.inference.packing import Networks, pack_networks
from edgeevo.core.jit.rng import Purpose, derive_seed, seeds, uniforms
from edgeevo.core.libraries import optimiser_class
from edgeevo.core.model.network import Network, Node
from edgeevo.core.model.wiring import Feature, Scaled
from edgeevo.core.policy import Policy
from edgeevo.sim.analysis.pid import LoopGains, PidGains, PidPath, pid_policy
from edgeevo.sim.backends.caches import task_cache
from edgeevo.sim.episodes import Episodes
from edgeevo.sim.evaluation import episode_count
from edgeevo.sim.evaluators.base import Evaluator
from edgeevo.sim.evaluators.processes import evaluator_for
from edgeevo.sim.origin import origin_of
from edgeevo.sim.task import Task
from edgeevo.sim.wiring.input_scaling import random_rollout_signals, wiring_for
from edgeevo.sim.wiring.sensor_limits import with_sensor_limits

# A point has these coordinates for each loop, and then an offset for each actuator. The first is
# the logarithm of kp. `_positive` of the next three gives ki and kd over kp, and the filter's time.
GAIN, INTEGRAL_RATE, DERIVATIVE_TIME, FILTER_TIME, FEED_FORWARD, DIRECTION, COORDINATES = range(7)
INPUTS = 5  # of a loop: its error, an integral for each direction, its rate and its setpoint
LINEAR_STEP = 0.25  # of half an actuator's range, for a unit of feed-forward or of offset
SHORTEST_FILTER = 0.15  # periods: such a filter keeps a thousandth of its last value

SAMPLE = 256  # random points for one loop; there are 4 times as many for two, and 16 for more
POPULATION = 16
MOST_EPISODES = 64  # for each member of a generation
# Each round's first step size, its generations for each loop, and its share of MOST_EPISODES. As
# the points draw together, it takes more episodes to tell them apart.
ROUNDS = (0.5, 20, 0.25), (0.25, 24, 0.75)
ROUNDS_WITH_LIMITS = (0.5, 60, 0.25), (0.15, 40, 0.75)  # few gains may meet the specifications


class Trial(NamedTuple):
    """Points to score, all on the same episodes."""

    points: F64Array
    starts: Seeds


class TunedPid(NamedTuple):
    """The result of tuning, and the steps of the plant that it took."""

    gains: PidGains
    steps: int


class PidSpace:
    """The search space of a task's PID. All its points are networks on one wiring.

    Each loop has two hidden nodes: the derivative's filter, and the sum of its terms.
    """

    def __init__(self, task: Task) -> None:
        self.task, self._path = task, PidPath(task)
        path, self._loops = self._path, len(task.loops)
        features: list[Feature] = []
        self._integral_signs = np.zeros((self._loops, 2))
        for index, loop in enumerate(task.loops):
            (direct, sign), (reverse, _) = path.integral(index, 1), path.integral(index, -1)
            self._integral_signs[index] = sign, -sign
            signals = path.error(loop), direct, reverse, path.rate(loop), path.setpoint(loop)
            features += map(Scaled, signals)
        self.wiring = path.wiring(features)
        seen = random_rollout_signals(task, self.wiring).astype(float)
        seen = seen[:, [each.reads[0] for each in features]]
        errors, setpoints = seen[:, ::INPUTS], seen[:, INPUTS - 1 :: INPUTS]
        self._kp = path.reach / np.where(errors.any(axis=0), np.abs(errors).mean(axis=0), 1)
        self._centres, spreads = setpoints.mean(axis=0), np.ptp(setpoints, axis=0) / 2
        # Feed-forward from an angle would jump where it wraps.
        spreads[(spreads == 0) | [bool(path.turn(loop)) for loop in task.loops]] = np.inf
        self._kff = LINEAR_STEP * path.reach / spreads
        self.size = COORDINATES * self._loops + len(path.gains)

    def sample(self, key: int, count: int) -> F64Array:
        """Return random points, from sluggish to aggressive and in either direction."""
        episode, actuators = np.log(max(self.task.max_steps, 20)), len(self._path.gains)
        low = [-2.5, 0.0, 0.0, 0.0, -1.0, -1.0] * self._loops + [-3.0] * actuators
        high = [3.5, episode, episode - 0.5, 4.0, 1.0, 1.0] * self._loops + [3.0] * actuators
        points = low + uniforms(key, count * self.size).reshape(count, -1) * np.subtract(high, low)
        points[::2, -actuators:] = 0  # most plants with a command of either sign need no offset
        directions = points[:, DIRECTION:-actuators:COORDINATES]
        directions[:] = np.copysign(3, directions)  # too far from 0 for CMA-ES to turn it by chance
        return points

    def with_one_term_of(self, point: F64Array, others: F64Array) -> F64Array:
        """Return `point`, and copies that each take an integral or a derivative from another."""
        points = np.tile(point, (len(others), 1))
        for row in range(1, len(points)):
            term = [DERIVATIVE_TIME, FILTER_TIME] if row % 4 else [INTEGRAL_RATE]
            taken = COORDINATES * (row // 4 % self._loops) + np.array(term)
            points[row, taken] = others[row, taken]
        return points

    def networks(self, points: F64Array) -> Networks:
        """Return the networks at `points[network, coordinate]`."""
        return pack_networks([self._network(self.gains_at(point)) for point in points])

    def gains_at(self, point: F64Array) -> PidGains:
        """Return the gains at a point."""
        path, own = self._path, point[: COORDINATES * self._loops].reshape(self._loops, -1).T
        kp = np.copysign(self._kp * np.exp(own[GAIN].clip(-9, 9)), own[DIRECTION])
        ki = kp * _positive(own[INTEGRAL_RATE]) / (path.dt * self.task.max_steps)
        kd = kp * path.dt * _positive(own[DERIVATIVE_TIME])
        filter_time = path.dt * (SHORTEST_FILTER + _positive(own[FILTER_TIME].clip(-9, 9)))
        kff = self._kff * own[FEED_FORWARD]
        offsets = path.centres + LINEAR_STEP * path.gains * point[own.size :]
        offsets -= path.mixing @ (kff * self._centres)
        loops = np.transpose([kp, ki, kd, filter_time, kff]).tolist()
        return PidGains(tuple(map(LoopGains._make, loops)), tuple(offsets.tolist()))

    def gains_in(self, network: Network) -> PidGains:
        """Return the gains that one of the `networks` has, also after it was pruned."""
        path, inputs, count = self._path, network.inputs, self._loops
        weights = np.zeros((network.size, inputs + 2 * network.size))
        weights[network.target, network.source] = network.weight
        loops = []
        for index in range(count):
            kp, *integrals, _, kff = weights[count + index, INPUTS * index :][:INPUTS]
            ki, kd = (
                self._integral_signs[index] @ integrals,
                -weights[count + index, inputs + index],
            )
            filter_time = -path.dt / np.log(weights[index, inputs + network.size + index])
            loops.append(LoopGains(*map(float, (kp, ki, kd, filter_time, kff))))
        offsets = path.centres + path.gains * network.bias[2 * count :]
        return PidGains(tuple(loops), tuple(offsets.tolist()))

    def policy(self, gains: PidGains, *, with_inputs: bool = False) -> Policy:
        """Return the PID in the form that is handed out, with or without the task's own inputs."""
        beside = wiring_for(self.task) if with_inputs else None
        return pid_policy(self.task, gains, self._centres, beside)

    def _network(self, gains: PidGains) -> Network:
        path, count, inputs = self._path, self._loops, INPUTS * self._loops
        last_step = inputs + 2 * count + len(path.gains)
        filters, sums = [], []
        for index, (kp, ki, kd, filter_time, kff) in enumerate(gains.loops):
            first, kept, way = INPUTS * index, np.exp(-path.dt / filter_time), int(ki < 0)
            filters.append(Node("identity", 0.0, (first + 3, last_step + index), (1 - kept, kept)))
            sources = first, first + 1 + way, first + 4, inputs + index
            weights = kp, self._integral_signs[index, way] * ki, kff, -kd
            sums.append(Node("identity", 0.0, sources, weights))
        biases = (gains.offsets - path.centres) / path.gains
        sources_of_outputs = tuple(range(inputs + count, inputs + 2 * count))
        outputs = [
            Node("identity", bias, sources_of_outputs, tuple(row))
            for bias, row in zip(biases, path.mixing / path.gains[:, None], strict=True)
        ]
        return Network.from_nodes(inputs, len(outputs), [*filters, *sums, *outputs])

    def play(self, trial: Trial, task: Task, on: Evaluator) -> tuple[F64Array, Episodes]:
        """Return the mean return of each of a trial's points, and the episodes."""
        count, (points, starts) = len(trial.points), trial
        played = on.play_each(task, self.wiring, self.networks(points), starts)
        return played.returns.reshape(count, -1).mean(axis=1), played


def _positive(x: F64Array) -> F64Array:
    """Grow as an exponential, but pass through about 0. On a logarithm a term would stay off."""
    return np.abs(np.sinh(x.clip(-16, 16))) / 2 + 1e-4  # type: ignore[no-any-return]


def search(space: PidSpace, seed: int) -> Generator[Trial, F64Array, F64Array]:
    """Yield trials, be sent the score of each of their points, and at last return the best."""
    task, loops, numbers = space.task, len(space.task.loops), itertools.count()
    most = episode_count(task, MOST_EPISODES) if task.is_random else 1

    def trial(points: F64Array, effort: float) -> Trial:
        key = derive_seed(seed, Purpose.TRAINING, next(numbers))
        return Trial(points, seeds(key, math.ceil(effort * most) if task.is_random else 1))

    means: list[F64Array] = []
    rounds = ROUNDS_WITH_LIMITS if task.specifications.are_required else ROUNDS
    for number, (step_size, generations, effort) in enumerate(rounds):
        key = derive_seed(seed, Purpose.SEARCH, number)
        points = space.sample(key, SAMPLE * 4 ** min(loops - 1, 2))
        if means:
            points = space.with_one_term_of(means[-1], points[: SAMPLE // 2 * loops])
        scores = yield trial(points, effort / 8)
        points = points[np.argsort(-scores, kind="stable")[:POPULATION]]
        scores = yield trial(points, 2 * effort)
        best = points[scores.argmax()]
        optimiser = optimiser_class("CMA")(
            best, step_size, population_size=POPULATION, seed=key % 2**32
        )
        finalists = [*means[-1:], best]
        for _ in range(generations * loops):
            points = np.array([optimiser.ask() for _ in range(POPULATION)])
            scores = yield trial(points, effort)
            optimiser.tell(list(zip(points, -scores, strict=True)))
            means.append(optimiser.mean)
    points = np.array([*finalists, np.mean(means[-6:], axis=0), *means[-9::2]])
    scores = yield trial(points, 4)
    return points[scores.argmax()]  # type: ignore[no-any-return]


def tune_pid(task: Task, seed: int = 0, on: Evaluator | None = None) -> TunedPid:
    """Return the tuned gains. They do not depend on the evaluator, so they are tuned only once."""
    task.backend.refresh_if_edited()
    tuned = _tuned_by_seed(task)
    if seed in tuned:
        return tuned[seed]
    if on is None:
        with evaluator_for(task) as host:
            return tune_pid(task, seed, host)
    space, steps = space_of(task), 0
    trials = search(space, seed)
    trial = next(trials)
    while True:
        scores, played = space.play(trial, task, on)
        steps += int(played.steps.sum())
        try:
            trial = trials.send(scores)
        except StopIteration as end:
            return tuned.setdefault(seed, TunedPid(space.gains_at(end.value), steps))


def pid(
    task: Task, seed: int = 0, on: Evaluator | None = None, *, with_inputs: bool = False
) -> Policy:
    """Tune a PID for each of the task's `loops`, and return them as one Policy.

    It has a filtered derivative, feed-forward from the setpoint and anti-windup.

    ```python
    print(ee.evaluate(ee.pid(task), task))
    ```

    Args:
        task: A task with `loops` and a `Continuous` action.
        seed: Chooses the episodes and the search. The same seed gives the same gains.
        on: Where to play the episodes. The default is this machine's cores.
        with_inputs: Also give the network the task's own inputs, with no links yet, so that NEAT
            can grow it.

    Raises:
        InputError: If no PID can control the task.
    """
    gains = tune_pid(task, seed, on).gains
    policy = space_of(task).policy(gains, with_inputs=with_inputs)
    return with_sensor_limits(
        dataclasses.replace(policy, origin=origin_of(task, "pid", seed)), task
    )


@task_cache(8)
def space_of(task: Task) -> PidSpace:
    """Return the search space of a task's PID."""
    return PidSpace(task)


@task_cache(8)
def _tuned_by_seed(task: Task) -> dict[int, TunedPid]:
    return {}
