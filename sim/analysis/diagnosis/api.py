"""`diagnose`, which says whether a policy has failed, and why."""

from dataclasses import dataclass, field

import numpy as np

from edgeevo.core.errors import InputError
from edgeevo.core.policy import Policy
from edgeevo.sim.analysis.baselines import PairedDifference
from edgeevo.sim.analysis.diagnosis.commands import still_command, weak_actuator
from edgeevo.sim.analysis.diagnosis.inputs import constant_inputs, ignored_inputs
from edgeevo.sim.analysis.diagnosis.rewards import ending_early, flat_reward
from edgeevo.sim.analysis.diagnosis.trials import Trials, amount, listed
from edgeevo.sim.evaluation import Score, episode_count, evaluate, scoring_seeds
from edgeevo.sim.evaluators.base import Evaluator
from edgeevo.sim.evaluators.processes import evaluator_for
from edgeevo.sim.task import Task

SELDOM = 0.5  # a policy that succeeds less often has failed
EPISODES = 32  # for each trial, or FEWEST_EPISODES if they are expensive
FEWEST_EPISODES = 8
LONGEST = 100_000  # the steps of an episode that is still recorded
# Of a constant command's score: a lead below the first is none, and one above the second is real.
LEADS = 0.001, 0.05


@dataclass(frozen=True)
class Diagnosis:
    """Whether a policy has failed, and why. Printing it gives all its sentences.

    Attributes:
        failure: How it has failed, or None if it has not.
        causes: A text with the figures and the remedy for each cause that was found. The keys are
            "constant_input", "flat_reward", "weak_actuator", "ending_early", "still_command" and
            "ignored_input".
    """

    failure: str | None = None
    causes: dict[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        return "\n".join([self.failure or "No failure was found.", *self.causes.values()])


def diagnose(
    policy: Policy,
    task: Task,
    *,
    score: Score | None = None,
    seed: int = 0,
    on: Evaluator | None = None,
) -> Diagnosis:
    """Say whether a policy has failed, and measure why.

    It has failed if it succeeds in under half of the episodes. If the task has no test of success,
    it has failed if it misses any `target` and does no better than a constant command.

    ```python
    print(ee.diagnose(run.champion, run.task))
    ```

    Args:
        policy: The policy to examine.
        task: The task to play. It is also played with constant commands, up to their bounds.
        score: The policy's score, if it is known. By default it is measured.
        seed: Chooses the episodes, as for `evaluate`.
        on: The `Lanes` to play them on. The default is this machine's cores.
    """
    if on is None:
        with evaluator_for(task) as host:
            return diagnose(policy, task, score=score, seed=seed, on=host)
    if on.rig:
        raise InputError("A diagnosis holds the actuator at its bounds, so it needs a simulation.")
    score, failure = score or evaluate(policy, task, seed=seed, on=on), None
    if score.success is not None:
        if score.success >= SELDOM:
            return Diagnosis()
        failure = f"The policy succeeds in {score.success:.1%} of episodes."
    elif task.target is not None and score.mean >= task.target:
        return Diagnosis()
    if task.max_steps > LONGEST:
        return Diagnosis(failure)
    count = max(episode_count(task, EPISODES), FEWEST_EPISODES if task.is_random else 2)
    trials = Trials(policy, task, scoring_seeds(seed, count), on)
    failure = failure or _no_better_than_constant(trials)
    return Diagnosis(failure, _causes(trials) if failure else {})


def _no_better_than_constant(trials: Trials) -> str | None:
    if not trials.constants:
        return None
    command, best = max(trials.constants.items(), key=lambda each: each[1].returns.mean())
    lead, score = PairedDifference.between(trials.own.returns, best.returns), best.returns.mean()
    if lead.mean > np.clip(lead.margin, *np.multiply(LEADS, abs(score))):
        return None
    pairs = zip(trials.stage.labels, command, strict=True)
    held = listed([f"{label.name!r} at {amount(value, label)}" for label, value in pairs])
    return (
        f"The policy does no better than a constant command. On the same {len(best.returns)} "
        f"episodes it scores {score + lead.mean:.4g}, and {held} scores {score:.4g}."
    )


def _causes(trials: Trials) -> dict[str, str]:
    found = {
        "constant_input": constant_inputs(trials),
        "flat_reward": flat_reward(trials),
        "weak_actuator": weak_actuator(trials),
        "ending_early": ending_early(trials),
    }
    found["still_command"] = still_command(trials, is_explained=any(found.values()))
    if not any(text for name, text in found.items() if name != "constant_input"):
        found["ignored_input"] = ignored_inputs(trials)  # those others would explain it
    return {name: text for name, text in found.items() if text}
