"""What follows a search: polishing, pruning, and choosing the smallest network that is as good."""

import contextlib
import math
from collections.abc import Iterator

from edgeevo.core.jit.rng import Purpose, derive_seed
from edgeevo.core.model.network import Network
from edgeevo.core.policy import Policy
from edgeevo.methods.base import Learner
from edgeevo.methods.pretraining.api import tuner_for
from edgeevo.methods.pruning.pruner import Pruner
from edgeevo.methods.scoring import Scorer, SpentError, step_work
from edgeevo.sim.analysis import finer_physics
from edgeevo.sim.analysis.finer_physics import FinerPhysics
from edgeevo.training.budget import Budget
from edgeevo.training.quietness import quieter
from edgeevo.training.state import Tally, TrainState
from edgeevo.training.validation import Front, Validated, Validator

# In steps times links, about 0.1 and 4 s of one core: any search counts as between these two.
SHORT_SEARCH, LONG_SEARCH = 0.5e9, 20e9
# With no stated budget, the search stops early, and each polishing may take so many times the work
# of pruning. With one, pruning and both polishings share the work that `pruning` allows.
POLISHING = 3
# A strong penalty on movement would keep a search from the boldest ways to its goal. So it is mild
# until those are found, and then grows by this factor.
LATER_PENALTY = 4
SIZE_EPISODES = 64  # to see whether a network holds with finer physics


class Shrinker:
    """Adds smaller and better versions of a champion to the validator's front.

    With `physics`, it adds none that owes its result to too coarse a step.
    """

    def __init__(
        self,
        state: TrainState,
        learner: Learner,
        validator: Validator,
        physics: FinerPhysics | None,
        budget: Budget,
        seed: int,
    ) -> None:
        assert state.champion
        self._champion, self._tally = champion, tally = state.champion, state.tally
        self._validator, self._physics, task = validator, physics, validator.quiet_task
        self._first, self._target = learner.baseline, budget.target_for(task)
        self._baseline: Validated | None = None  # the first, once it has been validated
        work = tally.effort * step_work(task, champion.network.links)
        self._work, self._polishing = (
            learner.pruning * min(max(share * work, SHORT_SEARCH), LONG_SEARCH)
            for share in ((1 / 2, 1 / 4) if budget.limited else (1, POLISHING))
        )
        scale, episode = tally.scale(champion.score), tally.steps / tally.episodes
        self._scorer = Scorer(task, validator.evaluator, validator.worst, scale, 0, episode)
        policy = Policy(learner.wiring, champion.network)
        key = derive_seed(seed, Purpose.SEARCH, 0, 1)
        self._pruner = Pruner(policy, tuner_for(learner), self._scorer, key)

    def repaired(self) -> Network | None:
        """Return the champion with weights that also suit finer physics, if tuning finds any."""
        assert self._physics
        self._use_finer_physics()
        self._scorer.left = 2 * self._polishing
        with contextlib.suppress(SpentError):
            for network in self._pruner.polished(self._champion.network):
                if self._physics.mends(network, self._champion.network, tolerance=1.0):
                    return network
        return None

    def prune(self) -> None:
        """Validate ever smaller versions of the best network."""
        self._validate(self._pruner.smaller(self._front[-1].network), self._work)

    def smallest(self) -> Validated:
        """Return the smallest network that is as good as the best, after polishing and pruning."""
        self._validate(self._pruner.polished(self._front[-1].network), self._polishing)
        if self._validator.change_penalty:
            self._validator.change_penalty *= LATER_PENALTY
            self._validator.validate_again(*self._front)
            self._scorer.task = self._validator.quiet_task
            if self._scorer.finer:
                self._use_finer_physics()
        if self._first:
            self._baseline = self._validator.validate(self._first)[0]
        self.prune()
        self._validate(self._pruner.polished(self._choice().network), self._polishing)
        choice, front = self._choice(), self._front
        others = (each for each in front if each.network.links != choice.network.links)
        self._validator.front = tuple(
            sorted((*others, choice), key=lambda each: each.network.links)
        )
        return choice

    @property
    def _front(self) -> Front:
        return self._validator.front or (self._champion,)

    def _choice(self) -> Validated:
        """No saving in size or movement is worth missing the target or the baseline's score."""
        best, baseline = self._front[-1], self._baseline
        good = [each for each in self._front if _is_as_good(each, best, self._tally)]
        if self._target is not None and self._champion.score >= self._target:
            good = [each for each in good if each.score >= self._target] or [self._champion]
        if baseline and _is_as_reliable(baseline, best):
            return next((each for each in good if each.score >= baseline.score), baseline)
        return good[0]

    def _use_finer_physics(self) -> None:
        assert self._physics
        self._scorer.finer = quieter(self._physics.task, self._validator.change_penalty)

    def _validate(self, networks: Iterator[Network], work: float) -> None:
        self._scorer.left, physics = work, self._physics
        with contextlib.suppress(SpentError):
            for network in map(Network.pruned, networks):
                before = self._validator.front
                steps = self._validator.validate(network)[1]
                self._scorer.spend(self._scorer.task, steps, network.links)
                is_new = self._validator.front is not before
                may_be_chosen = self._choice().network is network
                episodes = finer_physics.EPISODES if may_be_chosen else SIZE_EPISODES
                if is_new and physics and physics.overrates(network, episodes):
                    self._validator.front = before
                    if may_be_chosen:
                        self._use_finer_physics()


def _is_as_good(small: Validated, best: Validated, tally: Tally) -> bool:
    """Return whether it falls short by less than a standard error, or than the least gain."""
    noise = float((best.earned - small.earned).std()) / math.sqrt(len(best.returns))
    allowed = max(noise, tally.resolution(best.merit))
    return _is_as_reliable(small, best) and small.merit >= best.merit - allowed


def _is_as_reliable(small: Validated, best: Validated) -> bool:
    noise = math.sqrt(best.success * (1 - best.success) / len(best.returns))
    return small.reliability >= best.reliability - noise
