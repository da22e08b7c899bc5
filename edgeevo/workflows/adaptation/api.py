"""`adapt`, which opens the rig, runs the rounds, and then evolves on-line."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from edgeevo.core import limits
from edgeevo.core.errors import InputError
from edgeevo.core.jit.rng import derive_seed
from edgeevo.core.limits import require_within
from edgeevo.core.policy import Policy
from edgeevo.core.policy_file import POLICY_FILE, save_policy
from edgeevo.sim.compatibility import require_fit
from edgeevo.sim.evaluators.processes import evaluator_for
from edgeevo.sim.logs import saved_episodes
from edgeevo.sim.origin import task_of
from edgeevo.sim.task import Task
from edgeevo.training.run_folder import RunFolder
from edgeevo.workflows.adaptation.folder import FITTED_FILE, AdaptationFolder, Episode, Round
from edgeevo.workflows.adaptation.online import ScreenedRig, evolve_online
from edgeevo.workflows.adaptation.rounds import Adapter, has_converged
from edgeevo.workflows.rigs import open_rig, rig_name


@dataclass(frozen=True)
class Adaptation:
    """What `adapt` returns.

    Attributes:
        policy: The best policy that the rig played. It is also in the folder, as `policy.json`.
        confirmed: Whether it succeeds across the fit's uncertainty, and scored as much on the rig.
        fitted: The file of the task that was fitted to the rig. A task that was not loaded from a
            file has none.
        rig_episodes: Every episode that the rig played, those that were cut short included.
        rounds: For each episode that was fitted to, its score and what followed from it.
    """

    policy: Policy
    confirmed: bool
    fitted: Path | None
    rig_episodes: int
    rounds: tuple[Round, ...]


def adapt(
    policy: Policy,
    task: Task | None = None,
    *,
    out: str | PathLike[str],
    total_episodes: int = 10,
    min_success: float = 0.9,
    board: str | None = None,
    port: str | None = None,
    plant: Task | None = None,
    delay: int = 0,
    safe: ArrayLike | None = None,
    seed: int = 0,
    threads: int | None = None,
    report: Callable[[str], None] = lambda text: None,
) -> Adaptation:
    """Adapt a policy to a rig whose plant differs from the task.

    The rig plays an episode, the task is fitted to all the episodes so far, and a policy is trained
    on that fit to play the next. Once that stops gaining, on-line evolution spends the episodes
    that are left, if they are enough for it. The same call resumes a run that was interrupted.

    ```python
    adapted = ee.adapt(run.champion, task, out="runs/rig", port="/dev/ttyACM0")
    ```

    Args:
        policy: The policy that plays the first episode.
        task: The task that the rig was built for. By default it is the policy's own.
        out: A folder for the episodes, the fits and the policies.
        total_episodes: The limit on all the rig's episodes, counted from the run's start.
        min_success: A new policy goes to the rig only if it succeeds in this share of simulated
            episodes, across the uncertainty of the fit.
        board: The rig's board, as for `open_rig`. So are `port`, `plant`, `delay` and `safe`.
        seed: Seeds the searches, and a virtual rig's initial states.
        threads: By default, one for each core.
        report: A callback that is given a line of text at each step.
    """
    require_within("total_episodes", total_episodes, 2, limits.EPISODES)
    require_within("min_success", min_success, 0, 1)
    require_within("seed", seed, 0, limits.SEED)
    task, path = task or task_of(policy), Path(out)
    require_fit(policy, task)
    settings = {
        "first policy": policy.digest.hex(),
        "task": task.source,
        "rig": rig_name(task, port, plant, delay),
    }
    with RunFolder(path).locked(), evaluator_for(task, threads) as host, warnings.catch_warnings():
        # Searches start from the policy of an earlier fit, which is the point of adapting.
        warnings.filterwarnings("ignore", "The policy was not trained on")
        folder = AdaptationFolder(path, policy, settings)
        progress = folder.progress
        # A new seed keeps a virtual rig from repeating the initial states that the run has seen.
        starts = derive_seed(seed, progress.played) % limits.SEED
        with open_rig(
            task,
            board,
            port,
            plant=plant,
            delay=delay,
            seed=starts,
            episodes=folder.episodes,
            safe=safe,
        ) as rig:
            adapter = Adapter(task, folder, rig, host, min_success, seed, report)
            _run_rounds(adapter, total_episodes)
            best = _spend_the_rest(adapter, total_episodes)
        save_policy(best, path / POLICY_FILE)
    rounds, fitted = tuple(progress.rounds), path / FITTED_FILE
    saved = fitted if fitted.exists() else None
    return Adaptation(best, rounds[-1].confirmed, saved, progress.played, rounds)


def _run_rounds(adapter: Adapter, total: int) -> None:
    folder, progress = adapter.folder, adapter.folder.progress
    while True:
        if len(progress.rounds) < len(progress.episodes):
            progress.rounds.append(adapter.next_round(last=progress.played >= total))
            folder.save()
            save_policy(folder.policy(progress.rounds[-1].best), folder.path / POLICY_FILE)
        if progress.played >= total or has_converged(progress.rounds):
            break
        number = progress.rounds[-1].next if progress.rounds else 0
        score, _ = _play(adapter, folder.policy(number))
        progress.episodes.append(Episode(saved_episodes(folder.episodes)[-1].name, number, score))
        folder.save()
    if not progress.rounds:
        raise InputError(
            f"All {progress.played} episodes were cut short. Give a larger --total-episodes."
        )


def _spend_the_rest(adapter: Adapter, total: int) -> Policy:
    """Return the best policy, after on-line evolution if it can start from a confirmed one."""
    folder, progress = adapter.folder, adapter.folder.progress
    best = folder.policy(progress.rounds[-1].best)
    if not progress.rounds[-1].confirmed:
        return best
    fitted = adapter.fitted_task(len(progress.rounds))
    screened = ScreenedRig(
        adapter.rig,
        lambda policy: _play(adapter, policy),
        lambda policy: adapter.admits(policy, fitted),
        lowest=min(each.score for each in progress.episodes),
    )
    return evolve_online(best, fitted, screened, folder, total - progress.played, adapter.seed)


def _play(adapter: Adapter, policy: Policy) -> tuple[float, int]:
    """Play one episode on the rig, and return its score and steps, which come from telemetry."""
    adapter.folder.count_episode()
    number = adapter.folder.progress.played
    player, seed = np.zeros(1, np.int32), np.zeros(1, np.uint64)
    played = adapter.rig.play(adapter.task, policy.wiring, policy.networks, player, seed)
    score, steps = float(played.returns[0]), int(played.steps[0])
    adapter.report(f"Episode {number} on the rig scored {score:.6g} in {steps:,} steps")
    return score, steps
