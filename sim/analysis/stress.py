"""The stress test: a sweep of one perturbation at a time, until the policy fails."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edgeevo.core.errors import InputError, PlantError
from edgeevo.core.model.wiring import Commands
from edgeevo.core.policy import Policy
from edgeevo.sim.analysis.perturbations import Perturbation, perturbations
from edgeevo.sim.backends.abi import RUNNING
from edgeevo.sim.backends.caches import unchanging_code
from edgeevo.sim.evaluation import Score, episode_count, evaluate, score_policy, scoring_seeds
from edgeevo.sim.evaluators.base import Evaluator
from edgeevo.sim.evaluators.processes import evaluator_for
from edgeevo.sim.task import Task
from edgeevo.sim.wiring.input_scaling import untrained_networks

EPISODES = 200
PASS_SHARE = 0.9  # a policy holds while it keeps this share of its successes or its gain in score
FAILURES_TO_STOP = 2  # failing points in a row after which a sweep ends
RECORDED_STEPS = 200_000  # the most steps that are recorded for chatter and saturation
UNTRAINED = 8  # random networks whose median score is the floor


class SweepPoint(NamedTuple):
    """The result at one size of a perturbation.

    Attributes:
        value: The size of the perturbation.
        score: The mean return, or NaN if the plant diverged.
        success: The share of episodes that succeeded, if the task defines success.
        holds: Whether the policy passed.
    """

    value: float
    score: float
    success: float | None
    holds: bool


@dataclass(frozen=True)
class Sweep:
    """The results of one perturbation over a range of sizes.

    Attributes:
        name: What was perturbed, such as "mass" or "noise on angle".
        unit: The unit of the values.
        ideal: The value on the ideal plant.
        points: The results by rising value. The ideal plant's is among them.
        holds: The lowest and highest values that were reached before the first failure.
        breaks: Whether there was a failure below that range, and above it.
    """

    name: str
    unit: str
    ideal: float
    points: tuple[SweepPoint, ...]
    holds: tuple[float, float]
    breaks: tuple[bool, bool]

    def __str__(self) -> str:
        (low, high), (breaks_below, breaks_above) = self.holds, self.breaks
        if low == high:
            start = [point.value for point in self.points].index(low)
            near = [point.value for point in self.points[max(0, start - 1) : start + 2]]
            *lower, last = (value for value in near if value != low)
            amounts = [*(f"{value:g}" for value in lower), self._amount(last)]
            return f"breaks at once, with {' or '.join(amounts)}"
        top = self._amount(high) if breaks_above else f"{self._amount(high)} or more"
        if self.points[0].value == self.ideal or not low:
            return f"holds up to {top}"
        bottom = f"{low:.4g}" if breaks_below else f"{low:.4g} or less"
        return f"holds from {bottom} to {top}"

    def _amount(self, value: float) -> str:
        unit = "step" if (value, self.unit) == (1, "steps") else self.unit
        return f"{value:.4g} {unit}".strip()


@dataclass(frozen=True)
class Stress:
    """The result of a stress test.

    Attributes:
        score: The score on the task as it was given.
        ideal: The score where each sweep starts, with no imperfections but those that `bar` names.
        bar: A sentence that gives the pass mark, or says why nothing was swept.
        sweeps: One sweep for each perturbation.
        chatter: The mean change of the action in a step, as a share of a command's range. For a
            discrete action, it is the share of steps in which the action changes.
        saturation: The share of steps at a bound or a rate limit. It is None for a discrete action.
    """

    score: Score
    ideal: Score
    bar: str
    sweeps: tuple[Sweep, ...]
    chatter: float
    saturation: float | None


@unchanging_code()
def stress(
    policy: Policy,
    task: Task,
    *,
    episodes: int | None = None,
    seed: int = 0,
    on: Evaluator | None = None,
) -> Stress:
    """Measure a policy's robustness by sweeping each parameter and imperfection until it fails.

    Every point of every sweep plays the same episodes, none of which training has seen.

    ```python
    for sweep in ee.stress(policy, task).sweeps:
        print(sweep.name, sweep)
    ```

    Args:
        policy: The policy to test.
        task: The task whose plant is perturbed.
        episodes: The episodes for each point. By default 200, or fewer if they are expensive.
        seed: The seed of the episodes.
        on: The evaluator that plays them. By default, this machine's cores.
    """
    if on is None:
        with evaluator_for(task) as lanes:
            return stress(policy, task, episodes=episodes, seed=seed, on=lanes)
    task.backend.refresh_if_edited()
    count = episode_count(task, EPISODES) if episodes is None else episodes

    def score(variant: Task) -> Score:
        affordable = episode_count(variant, EPISODES) if episodes is None else episodes
        return score_policy(policy, variant, episodes=affordable, seed=seed, on=on)

    given = evaluate(policy, task, episodes=count, seed=seed, on=on)
    unpenalised = dataclasses.replace(task, change_penalty=0.0)
    # The ideal plant keeps its sub-steps, since a stiff one diverges without them.
    clean = unpenalised.ideal().with_imperfections(substeps=task.substeps)
    steady = unpenalised.steady()
    ideal, note = score(clean), ""
    # A policy that has learned a long dead time is worse off without it.
    if steady.imperfections.need_wrapper and _relies_on(kept := score(steady), ideal):
        clean, ideal = steady, kept
        note = f" It relies on {steady.imperfections}, so its ideal plant has that."
    bar, holds = _pass_mark(ideal, lambda: _untrained_score(policy, clean, count, seed, on))
    chosen = list(perturbations(task, clean)) if holds else []
    # A weight in the reward changes the score, although the policy does just as well.
    if ideal.success is None and (weights := _reward_weights(chosen, policy, clean, seed, on)):
        chosen = [each for each in chosen if each.name not in weights]
        note += f" Not swept, since only the reward changes: {', '.join(weights)}."
    sweeps = tuple(_sweeps(chosen, ideal, score, holds)) if holds else ()
    recorded = min(count, max(2, RECORDED_STEPS // task.max_steps))
    chatter, saturation = _chatter_and_saturation(policy, task, recorded, seed, on)
    return Stress(given, ideal, bar + note, sweeps, chatter, saturation)


PassTest = Callable[[Score], bool]


def _relies_on(kept: Score, without: Score) -> bool:
    """Return whether the policy does clearly worse without the task's constant imperfections."""
    if kept.success is not None and without.success is not None:
        return without.success < PASS_SHARE * kept.success
    return without.interval[1] < kept.interval[0]


def _pass_mark(ideal: Score, untrained: Callable[[], float]) -> tuple[str, PassTest | None]:
    """Return the pass mark as a sentence and as a test. There is no test if the policy is poor."""
    if ideal.success is not None:
        if ideal.success < 0.5:
            return f"It succeeds in only {ideal.success:.0%} even on the ideal plant.", None
        least = PASS_SHARE * ideal.success
        return f"It holds while {least:.0%} succeed.", lambda score: (score.success or 0) >= least
    floor = untrained()
    if ideal.interval[0] <= floor:
        return "Even on the ideal plant it does no better than untrained networks.", None
    least = floor + PASS_SHARE * (ideal.mean - floor)
    return (
        f"It holds while it scores {least:.4g}, which is {PASS_SHARE:.0%} of the way from "
        "untrained networks to its score on the ideal plant.",
        lambda score: score.mean >= least,
    )


def _untrained_score(policy: Policy, task: Task, episodes: int, seed: int, on: Evaluator) -> float:
    """Return the median score of some random linear networks, since any one may diverge."""
    networks = untrained_networks(policy.wiring, UNTRAINED, seed)
    starts = scoring_seeds(seed, -(-episodes // UNTRAINED))
    played = on.play_each(task, policy.wiring, networks, starts)
    return float(np.median(played.returns.reshape(UNTRAINED, -1).mean(axis=1)))


def _reward_weights(
    chosen: Sequence[Perturbation], policy: Policy, task: Task, seed: int, on: Evaluator
) -> list[str]:
    """Return the parameters that, when doubled, change the returns but no observation."""
    starts = scoring_seeds(seed, min(8, max(1, RECORDED_STEPS // (10 * task.max_steps))))
    job = policy.wiring, policy.networks, np.zeros(len(starts), np.int32), starts
    parameters, weights = [each for each in chosen if each.is_parameter], []
    if not parameters or task.max_steps > RECORDED_STEPS:
        return []
    usual = on.play(task, *job, record=True)
    for perturbation in parameters:
        with contextlib.suppress(InputError):
            other = on.play(perturbation.variant(2.0), *job, record=True)
            assert usual.transitions and other.transitions
            same = np.array_equal(usual.transitions.observations, other.transitions.observations)
            if same and not np.array_equal(usual.returns, other.returns):
                weights.append(perturbation.name)
    return weights


def _sweeps(
    chosen: Iterable[Perturbation], ideal: Score, score: Callable[[Task], Score], holds: PassTest
) -> Iterator[Sweep]:
    for perturbation in chosen:
        sweep = _sweep(perturbation, ideal, score, holds)
        if sweep and perturbation.parts and _changes_nothing(sweep, ideal):
            yield from _sweeps(perturbation.parts, ideal, score, holds)
        elif sweep:
            yield sweep


def _changes_nothing(sweep: Sweep, ideal: Score) -> bool:
    """Return whether the score is constant at powers of two, where scaling adds no rounding."""
    scores = [point.score for point in sweep.points if point.value in (0.5, 2, 4)]
    return not any(sweep.breaks) and np.allclose(scores, ideal.mean, rtol=1e-9, atol=0)


def _sweep(
    perturbation: Perturbation, ideal: Score, score: Callable[[Task], Score], holds: PassTest
) -> Sweep | None:
    """Sweep outward from the ideal value. Return None if the plant accepts no such change."""

    def outward(values: Iterable[float]) -> Iterator[SweepPoint]:
        failures = 0
        for value in values:
            try:
                result = score(perturbation.variant(value))
            except PlantError:
                yield SweepPoint(value, np.nan, None, False)
                return
            except InputError:  # an environment that refuses the value, or then has other spaces
                return
            moved = abs(result.mean - ideal.mean) > (1 - PASS_SHARE) * abs(ideal.mean)
            held = holds(result) and not (perturbation.must_not_change and moved)
            yield SweepPoint(value, result.mean, result.success, held)
            failures = 0 if held else failures + 1
            if failures == FAILURES_TO_STOP:
                return

    below, above = list(outward(perturbation.below)), list(outward(perturbation.above))
    if not below + above:
        return None
    start = SweepPoint(perturbation.ideal, ideal.mean, ideal.success, True)
    low, broke_low = _last_holding([start, *below])
    high, broke_high = _last_holding([start, *above])
    points = (*reversed(below), start, *above)
    name, unit = perturbation.name, perturbation.unit
    return Sweep(name, unit, start.value, points, (low, high), (broke_low, broke_high))


def _last_holding(outward: Sequence[SweepPoint]) -> tuple[float, bool]:
    """Return the last value before the first failure, and whether there was a failure."""
    broken = next((index for index, point in enumerate(outward) if not point.holds), len(outward))
    return outward[broken - 1].value, broken < len(outward)


def _chatter_and_saturation(
    policy: Policy, task: Task, episodes: int, seed: int, on: Evaluator
) -> tuple[float, float | None]:
    """Return the chatter and the saturation, each of the actuator that has most."""
    starts, stage = scoring_seeds(seed, episodes), policy.wiring.action
    players = np.zeros(episodes, np.int32)
    log = on.play(task, policy.wiring, policy.networks, players, starts, record=True).transitions
    assert log
    acted = log.status == RUNNING
    changes = np.abs(np.diff(log.actions, axis=0, prepend=0))
    changes[~(acted & np.roll(acted, 1))] = 0  # an episode's first step follows none
    steps = max(1, int(acted.sum()) - episodes)
    if not isinstance(stage, Commands):
        return np.count_nonzero(changes.any(axis=1)) / steps, None
    low, high = np.array([(each.low, each.high) for each in stage.actuators], np.float32).T
    fastest = np.array([0.999 * each.most_change or np.inf for each in stage.actuators])
    at_bound = ((log.actions <= low) | (log.actions >= high) | (changes >= fastest))[acted]
    chatter = changes.sum(axis=0, dtype=float) / steps / (high - low)
    return float(chatter.max()), float(at_bound.mean(axis=0).max())
