"""One round of adaptation: fit the simulation, choose the best policy, and try to better it."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from edgeevo.core.jit.rng import derive_seed
from edgeevo.core.limits import SEED
from edgeevo.core.policy import Policy
from edgeevo.hil.rig.evaluator import Rig
from edgeevo.methods.base import Method
from edgeevo.methods.common.warm_start import WarmStartSettings
from edgeevo.methods.neat.learner import Neat
from edgeevo.methods.registry import METHODS
from edgeevo.sim.evaluators.threads import Lanes
from edgeevo.sim.identification.api import FEWEST_ROWS, identify
from edgeevo.sim.identification.result import Fit
from edgeevo.sim.loading import load_task
from edgeevo.sim.logs import Log, read_log
from edgeevo.sim.task import Task
from edgeevo.training.api import train
from edgeevo.workflows.adaptation.folder import FITTED_FILE, AdaptationFolder, Episode, Round
from edgeevo.workflows.adaptation.prediction import Prediction

CONFIRMATIONS = 3  # episodes of the best policy, after which the rounds end if none gains
PATIENCE = 3  # rounds without a new best policy, after which they end in any case

# Training varies each fitted parameter by at least a margin. That is a share of its value, which
# doubles with each episode that scored less than the fit predicts.
_FIRST_MARGIN, _MAX_MARGIN = 0.03, 0.2
_CLEARLY_WORSE = 1.3  # a ratio of two misfits
_AGREEING = 0.7  # the share of a policy's episodes that must score as predicted, to confirm it
_SEARCHES = 3  # at most in one round; it stops at two if it has a policy that may go to the rig
_PROMISING = 0.3  # a search starts from a policy only if that succeeds so often
_RELIABLE = 0.98  # a policy that succeeds so often needs no further search


def has_converged(rounds: Sequence[Round]) -> bool:
    """Return whether more rounds are unlikely to gain."""
    if not rounds:
        return False
    last = rounds[-1]
    since = len(list(itertools.takewhile(lambda each: each.best == last.best, rounds[::-1]))) - 1
    played = sum(each.episode.policy == last.best for each in rounds)
    settled = last.confirmed and last.next == last.best and played >= CONFIRMATIONS
    return settled or since >= PATIENCE


@dataclass(frozen=True)
class Adapter:
    """Works out what follows from the episodes so far. It plays none itself."""

    task: Task
    folder: AdaptationFolder
    rig: Rig
    host: Lanes
    min_success: float
    seed: int
    report: Callable[[str], None]

    def next_round(self, last: bool) -> Round:
        """Return the round of the latest episode. The `last` one trains no policy."""
        folder, episodes = self.folder, self.folder.progress.episodes
        number = len(episodes)
        fit = self._fit(number)
        if not fit:
            best = folder.progress.rounds[-1].best if number > 1 else 0
            return Round(episodes[-1], None, best, success=0, confirmed=False, next=best)
        fitted = self.fitted_task(number, fit)
        expected = {
            each: Prediction.of(folder.policy(each), fitted, self.host)
            for each in sorted({episode.policy for episode in episodes})
        }
        ranks = {each: self._rank(expected[each], _scores(episodes, each)) for each in expected}
        best = following = max(ranks, key=ranks.__getitem__)
        confirmed = ranks[best][0]
        surprises = sum(not expected[each.policy].allows(each.score) for each in episodes)
        wider = _with_margin(fitted, min(_FIRST_MARGIN * 2**surprises, _MAX_MARGIN))
        to_beat = Prediction.of(folder.policy(best), wider, self.host) if confirmed else None
        # Policy 0 was not trained for this plant, so it gets a rival even if it is reliable.
        unbeaten = any(x.confirmed and x.best == x.next == best for x in folder.progress.rounds)
        settled = to_beat and (unbeaten or (best != 0 and to_beat.success >= _RELIABLE))
        if not (last or settled):
            policy = self._trained(folder.policy(best), fitted, wider, to_beat, number)
            if policy:
                folder.save_policy(following := number, policy)
        return Round(episodes[-1], fit.misfit, best, expected[best].success, confirmed, following)

    def fitted_task(self, number: int, fit: Fit | None = None) -> Task:
        """Return a round's fitted task, from its file if it has one, which policies then name."""
        if self.task.source:
            return load_task(str(self.folder.fitted(number)))
        fit = fit or self._fit(number)
        assert fit
        return fit.task

    def admits(self, policy: Policy, fitted: Task) -> bool:
        """Return whether a policy may go to the rig."""
        return Prediction.of(policy, fitted, self.host).success >= self.min_success

    def _fit(self, number: int) -> Fit | None:
        """Fit the task to so many episodes, or return None if they give no fit to rely on."""
        episodes = self.folder.progress.episodes[:number]
        logs = [read_log(self.folder.episodes / each.file, self.task) for each in episodes]
        if sum(len(log.actions) for log in logs) < 2 * FEWEST_ROWS:
            self.report("The episodes are too short to fit")
            return None
        self.report("Fitting the simulation")
        threads, declared = self.host.threads, self.task.declared
        # Training adds sub-steps as a precaution. They are slow, and the logs show if they help.
        own = declared.imperfections.get("substeps", 1) if declared else self.task.substeps
        coarse = self.task.with_imperfections(substeps=min(own, self.task.substeps))
        fit = identify(coarse, logs, threads=threads)
        if coarse.substeps < self.task.substeps and fit.misfit > _CLEARLY_WORSE:
            fine = identify(self.task, logs, threads=threads)
            fit = fine if fit.misfit > _CLEARLY_WORSE * fine.misfit else fit
        if lost := _worse_than_a_constant(fit, logs):
            self.report(f"The fit does not follow {lost[0]!r}, so nothing is trained on it")
            return None
        if self.task.source:
            fit.save(self.folder.fitted(number))
            fit.save(self.folder.path / FITTED_FILE)
        return fit

    def _rank(self, expected: Prediction, scores: Sequence[float]) -> tuple[bool, bool, float]:
        """Return whether a policy is confirmed, whether it is reliable too, and its likely score.

        A few episodes say little, since their starts differ. So a confirmed policy gets the
        simulation's mean. For any other the fit may be wrong, and counts as one episode more.
        """
        agrees = sum(map(expected.allows, scores)) >= _AGREEING * len(scores)
        confirmed = agrees and expected.success >= self.min_success
        likely = expected.score if confirmed else (expected.score + sum(scores)) / (1 + len(scores))
        return confirmed, confirmed and expected.success >= _RELIABLE, likely

    def _trained(
        self, present: Policy, fitted: Task, wider: Task, to_beat: Prediction | None, number: int
    ) -> Policy | None:
        """Return a policy that may go to the rig and is expected to gain, if a search finds one."""
        played = {self.folder.policy(each.policy).digest for each in self.folder.progress.episodes}
        method, found, refined = _method_of(present), None, set()
        leader, leaders_prediction = present, Prediction.of(present, wider, self.host)
        for attempt in range(_SEARCHES):
            # A search from a policy that seldom succeeds tends to stay in that policy's basin.
            warm_start = leaders_prediction.success >= _PROMISING and leader.digest not in refined
            search = method
            if warm_start and isinstance(method, WarmStartSettings):
                search = method.starting_from(leader)
                refined.add(leader.digest)
            self.report(f"Training on the fit by {method.name}")
            seed = derive_seed(self.seed, number, attempt) % SEED
            policy = train(wider, search, seed=seed, on=self.host).champion
            if not self.rig.has_room_for(policy):
                method = method.limited_to(self.rig.most_links(policy.wiring))
                continue
            expected = Prediction.of(policy, wider, self.host)
            if expected.beats(leaders_prediction):
                leader, leaders_prediction = policy, expected
            gains = policy.digest not in played and (not to_beat or expected.beats(to_beat))
            if gains and self.admits(policy, fitted):
                found, to_beat = policy, expected
            if to_beat and (attempt or to_beat.success >= _RELIABLE):
                break
        return found


def _worse_than_a_constant(fit: Fit, logs: Sequence[Log]) -> list[str]:
    """Return the observations whose error in the fit is far larger than their own deviation."""
    spreads = np.nanstd(np.concatenate([log.observations for log in logs]), axis=0)
    pairs = zip((signal.name for signal in fit.signals), spreads, strict=True)
    return [name for name, spread in pairs if spread and fit.rmse.get(name, 0) > 2 * spread]


def _scores(episodes: Sequence[Episode], policy: int) -> list[float]:
    return [each.score for each in episodes if each.policy == policy]


def _method_of(policy: Policy) -> Method:
    """Return the method that trained a policy, with its defaults, or else NEAT."""
    own = METHODS.get(policy.origin.method, Neat)()
    return Neat() if own.learns_between_steps else own


def _with_margin(fitted: Task, margin: float) -> Task:
    """Return the task with each uncertain parameter varied by at least this share."""
    imperfections, vary = fitted.imperfections, dict(fitted.imperfections.vary)
    for name, spread in vary.items():
        if isinstance(spread, tuple) and isinstance(nominal := fitted.parameters[name], float):
            low, high = imperfections.varied_range(name, nominal)
            ends = low, high, nominal * (1 - margin), nominal * (1 + margin)
            vary[name] = min(ends), max(ends)
        elif isinstance(spread, float):
            vary[name] = max(spread, margin)
    return fitted.with_imperfections(vary=vary)
