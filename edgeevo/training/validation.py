"""Validation: choosing the champion on fixed episodes that training never plays."""

import math
from typing import NamedTuple

import numpy as np

from edgeevo.core.arrays import F64Array, Seeds
from edgeevo.core.inference.packing import Networks, pack_networks
from edgeevo.core.jit.rng import Purpose, derive_seed, seeds
from edgeevo.core.model.network import Network
from edgeevo.core.model.wiring import Wiring
from edgeevo.methods.scoring import mean_of_worst
from edgeevo.sim.episodes import Episodes
from edgeevo.sim.evaluation import episode_count
from edgeevo.sim.evaluators.base import Evaluator
from edgeevo.sim.task import Task
from edgeevo.training.quietness import quieter

CANDIDATES = 8
EPISODES = 512
SCREENING_SHARE = 16  # candidates are first screened on one in so many of the episodes
LEAST_SCREENING = 8  # episodes: fewer cannot rule a challenger out, unless they are all there are
FEW_EPISODES = 128  # a champion that was picked on fewer may owe its score to luck
ALL_SUCCEED = 0.995  # above this share, a difference in success is luck

# In a low-budget run: the candidates, each one's screening episodes, and the winner's after that.
LOW_BUDGET_CANDIDATES, LOW_BUDGET_SCREENING, LOW_BUDGET_EPISODES = 2, 2, 5


class Validated(NamedTuple):
    """A network with its results on the validation episodes."""

    network: Network
    returns: F64Array
    success: float
    worst: float = 1.0  # the share of the episodes that its score is the mean of
    penalised: F64Array | None = None  # its returns, less the run's own penalty on movement

    @property
    def score(self) -> float:
        """The mean return, of the worst episodes if only those count."""
        return float(mean_of_worst(self.returns, self.worst))

    @property
    def earned(self) -> F64Array:
        """The returns that it is ranked by."""
        return self.returns if self.penalised is None else self.penalised

    @property
    def merit(self) -> float:
        """Its score, less the penalty on movement."""
        return float(mean_of_worst(self.earned, self.worst))

    @property
    def reliability(self) -> float:
        """Its share of successes, as far as that tells networks apart."""
        return min(self.success, ALL_SUCCEED)

    @property
    def rank(self) -> tuple[float, float]:
        """Success counts first, so that no reward makes up for missing the goal."""
        return self.reliability, self.merit

    def beats(self, other: "Validated | None") -> bool:
        """A tie goes to the smaller network."""
        if other is None:
            return True
        return (self.rank, -self.network.links) > (other.rank, -other.network.links)


Front = tuple[Validated, ...]
"""The Pareto front of size against rank: the smallest first, each better than all before it."""


def added_to_front(front: Front, new: Validated) -> Front:
    """Return the front with a new network, unless one that is no larger does as well."""
    links, rank = new.network.links, new.rank
    if any(each.network.links <= links and each.rank >= rank for each in front):
        return front
    smaller = (each for each in front if each.network.links < links)
    better = (each for each in front if each.network.links > links and each.rank > rank)
    return (*smaller, new, *better)


class Validator:
    """Plays the validation episodes. If it has a `front`, each network that it scores may join."""

    def __init__(
        self,
        task: Task,
        wiring: Wiring,
        seed: int,
        evaluator: Evaluator,
        *,
        low_budget: bool = False,
        front: Front | None = None,
        worst: float = 1.0,
    ) -> None:
        self.task, self._wiring, self.evaluator = task, wiring, evaluator
        self.front, self.worst = front, worst
        self.change_penalty = 0.0  # that networks are ranked with, on top of the task's own
        count = episode_count(task, EPISODES) if task.is_random else 1
        self._most, screening = CANDIDATES, max(1, count // SCREENING_SHARE)
        if low_budget:
            self._most, screening = LOW_BUDGET_CANDIDATES, LOW_BUDGET_SCREENING
            count = LOW_BUDGET_EPISODES
        key = derive_seed(seed, Purpose.VALIDATION)
        self._seeds = seeds(key, count)
        self._screening = self._seeds[:screening]
        self._screening_decides = low_budget or screening >= min(count, LEAST_SCREENING)
        needs_confirming = task.is_random and not low_budget and count < FEW_EPISODES
        self._confirming = seeds(key, 2 * count if needs_confirming else 0, count)
        self._unconfirmed: Validated | None = None

    def select_best(self, candidates: Networks, leader: Validated | None) -> tuple[Validated, int]:
        """Return the better of the leader and the best candidate, and the steps that this took."""
        if candidates.size > self._most:
            candidates = candidates.take(np.arange(self._most, dtype=np.int32))[0]
        screened = self._play(self.quiet_task, candidates, self._screening)
        returns = screened.returns.reshape(-1, len(self._screening))
        successes = (screened.succeeded == 1).reshape(returns.shape).mean(axis=1)
        winner = int(np.lexsort((-mean_of_worst(returns, self.worst), -successes))[0])
        network, steps = candidates.network(winner).pruned(), int(screened.steps.sum())
        may_succeed_more = leader and leader.reliability < min(successes[winner], ALL_SUCCEED)
        if leader and self._screening_decides and not may_succeed_more:
            lead = self._lead(returns[winner], leader.earned[: len(self._screening)])
            hopeless = lead.mean() + lead.std() / np.sqrt(len(lead)) < 0
            tied = not lead.any() and not leader.earned.std()  # as at a perfect score
            if hopeless or (tied and network.links >= leader.network.links):
                return leader, steps
        challenger, more = self.validate(network)
        return leader if leader and not challenger.beats(leader) else challenger, steps + more

    def _lead(self, ours: F64Array, theirs: F64Array) -> F64Array:
        """Compare episode by episode, or the worst with the worst if only those count."""
        if self.worst == 1:
            return ours - theirs
        return (np.sort(ours) - np.sort(theirs))[: math.ceil(self.worst * len(ours))]

    def validate(self, network: Network) -> tuple[Validated, int]:
        """Play all the validation episodes. Return the results, and the steps that they took."""
        networks = pack_networks([network.pruned()])
        played = self._play(self.task, networks, self._seeds)
        success = float(np.mean(played.succeeded == 1))
        validated = Validated(network, played.returns, success, self.worst)
        if self.change_penalty:
            quiet = self._play(self.quiet_task, networks, self._seeds)
            validated = validated._replace(penalised=quiet.returns)
        if self.front is not None:
            self.front = added_to_front(self.front, validated)
        return validated, int(played.steps.sum())

    def validate_again(self, *networks: Validated | None) -> list[Validated | None]:
        """Return their results on the task as it is now. Older results could not be compared."""
        if self.front:
            self.front = ()
        return [self.validate(each.network)[0] if each else None for each in networks]

    @property
    def quiet_task(self) -> Task:
        """The task with the run's own penalty on movement."""
        return quieter(self.task, self.change_penalty)

    def confirms(self, champion: Validated, target: float) -> bool:
        """Ask for two standard errors more, since it was picked on these very episodes."""
        error = float(champion.returns.std()) / math.sqrt(len(champion.returns))
        if champion.returns.mean() - 2 * error < target or champion is self._unconfirmed:
            return False
        if len(self._confirming):
            networks = pack_networks([champion.network.pruned()])
            returns = self._play(self.task, networks, self._confirming).returns
            if returns.mean() - returns.std() / math.sqrt(len(returns)) < target:
                self._unconfirmed = champion
        return champion is not self._unconfirmed

    def _play(self, task: Task, networks: Networks, starts: Seeds) -> Episodes:
        return self.evaluator.play_each(task, self._wiring, networks, starts)
