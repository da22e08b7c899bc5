"""What follows a search: polishing, pruning, and choosing the smallest network that is as good."""

import contextlib
import math
from collections.abc import Iterator

from edgeevo.core.jit.rng import Purpose, derive_seed
from edgeevo.core.model.network import Network
from edgeevo.core.policy import Policy
from edgeevo.methods.base import Learner
from edgeevo.methods.pretraining.api import tuner_for
from edgeevo.methods.pruning.pruner import QUIETING, REPAIRING, Pruner
from edgeevo.methods.pruning.tuner import Effort
from edgeevo.methods.scoring import Scorer, SpentError, step_work
from edgeevo.sim.analysis import finer_physics
from edgeevo.sim.analysis.finer_physics import FinerPhysics, WorseOfTwoSteps
from edgeevo.training.budget import Budget
from edgeevo.training.state import Tally, TrainState
from edgeevo.training.validation import Validated, Validator

# In steps times links, about 0.1 and 4 s of one core: any search counts as between these two.
SHORT_SEARCH, LONG_SEARCH = 0.5e9, 20e9
# With no stated budget, the search stops early, and each polishing may take so many times the work
# of pruning. With one, each pruning has half of the work that `pruning` allows, and each
# polishing a quarter.
POLISHING = 3
# Once a network is small and sound, it is tuned with a penalty on movement so many times as large.
LATER_PENALTY = 4
RESTLESS = 0.01  # of the score: a network that loses less to the first penalty is quiet enough
REGAINED = 0.05  # of the score, and of the episodes: what polishing usually wins back
TUNING_SUBSTEPS = 4, 16  # the first is cheap, and nearly always enough
SIZE_EPISODES = 64  # to see whether a network holds with finer physics
SIZE_TOLERANCE = 0.5  # of the champion's, since one of many networks would pass by luck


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
        self._tried = [champion]  # the networks that may still be chosen
        self._polished: set[int] = set()  # the sizes that were polished with the present penalty
        self._substeps = iter(TUNING_SUBSTEPS)
        self._effort: Effort | None = None  # of a polishing, if it is not the pruner's own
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
        original = network = self._champion.network
        mended = None
        while not mended and self._use_finer_physics():
            self._scorer.left = 2 * self._polishing
            with contextlib.suppress(SpentError):
                for tuned in self._pruner.polished(network, REPAIRING):
                    network = tuned
                    if self._physics.mends(tuned, original):
                        return tuned
                    mended = tuned if self._physics.mends(tuned, original, 1.0) else mended
        return mended

    def prune(self) -> None:
        """Validate ever smaller versions of the best network."""
        while not self._validate(self._pruner.smaller(self._best.network), self._work):
            pass

    def smallest(self) -> Validated:
        """Return the smallest network that is as good as the best, after polishing and pruning."""
        validator = self._validator
        self._tried = list(validator.front or self._tried)
        self._prune_and_polish()
        best = self._best
        if best.score - best.merit > RESTLESS * self._tally.scale(best.merit):
            validator.change_penalty *= LATER_PENALTY
            self._scorer.task, self._polished = validator.quiet_task, set()
            self._effort = QUIETING
            self._tried = [*filter(None, validator.validate_again(best, *validator.front or ()))]
            self._polish(self._promising)
            self._prune_and_polish()
        if self._first:
            self._baseline = validator.validate(self._first)[0]
        self._polish(self._choice())
        choice = self._choice()
        others = (each for each in validator.front or () if _links(each) != _links(choice))
        validator.front = tuple(sorted((*others, choice), key=_links))
        return choice

    def _prune_and_polish(self) -> None:
        """Few weights are tuned faster and better than many, so pruning comes first."""
        self.prune()
        self._polish(self._promising)

    def _polish(self, validated: Validated) -> None:
        while _links(validated) not in self._polished:  # again, if the physics has become finer
            self._polished.add(_links(validated))
            self._validate(self._pruner.polished(validated.network, self._effort), self._polishing)

    @property
    def _promising(self) -> Validated:
        """The smallest network that polishing may well make as good as the best."""
        best = self._best
        least = best.merit - REGAINED * self._tally.scale(best.score)
        near = (
            each
            for each in self._tried
            if each.merit >= least and each.reliability >= best.reliability - REGAINED
        )
        return min(near, key=lambda each: (_links(each), -each.merit))

    @property
    def _reliable(self) -> list[Validated]:
        """The networks that succeed as often as any, as far as validation can tell."""
        surest = max(self._tried, key=lambda each: each.reliability)
        return [each for each in self._tried if _is_as_reliable(each, surest)]

    @property
    def _best(self) -> Validated:
        return max(self._reliable, key=lambda each: (each.merit, -_links(each)))

    def _choice(self) -> Validated:
        """No saving in size or movement is worth missing the target or the baseline's score."""
        best, baseline = self._best, self._baseline
        good = [each for each in self._reliable if _is_as_good(each, best, self._tally)]
        good.sort(key=lambda each: (_links(each), -each.merit))
        if self._target is not None and self._champion.score >= self._target:
            good = [each for each in good if each.score >= self._target] or [self._champion]
        if baseline and _is_as_reliable(baseline, best):
            return next((each for each in good if each.score >= baseline.score), baseline)
        return good[0]

    def _use_finer_physics(self) -> bool:
        """Tune with the next finer step beside the task's own. Return whether there is one."""
        substeps = next(self._substeps, None)
        if substeps:
            self._scorer.evaluator = WorseOfTwoSteps(self._validator.evaluator, substeps)
            self._scorer.plays, self._polished = 2, set()
        return bool(substeps)

    def _validate(self, networks: Iterator[Network], work: float) -> bool:
        """Return False if it stopped because the networks must be tuned with finer physics."""
        self._scorer.left, physics = work, self._physics
        with contextlib.suppress(SpentError):
            for network in map(Network.pruned, networks):
                before = self._validator.front
                validated, steps = self._validator.validate(network)
                self._scorer.spend(steps, network.links)
                self._tried.append(validated)
                may_be_chosen = validated is self._choice() or validated is self._best
                episodes = finer_physics.EPISODES if may_be_chosen else SIZE_EPISODES
                counts = may_be_chosen or self._validator.front is not before
                if counts and physics and physics.overrates(network, episodes, SIZE_TOLERANCE):
                    self._validator.front = before
                    self._tried.pop()
                    if may_be_chosen and self._use_finer_physics():
                        return False
                elif not counts:
                    self._tried.pop()
        return True


def _links(validated: Validated) -> int:
    return validated.network.links


def _is_as_good(small: Validated, best: Validated, tally: Tally) -> bool:
    """Return whether it falls short by less than a standard error, or than the least gain."""
    noise = float((best.earned - small.earned).std()) / math.sqrt(len(best.returns))
    return small.merit >= best.merit - max(noise, tally.resolution(best.merit))


def _is_as_reliable(one: Validated, other: Validated) -> bool:
    """Return whether it succeeds less often by at most two standard errors."""
    share = other.reliability
    return one.reliability >= share - 2 * math.sqrt(share * (1 - share) / len(other.returns))
