"""On-line evolution on the rig, in which a network plays only if it succeeds in simulation."""

from collections.abc import Callable

import numpy as np

from edgeevo.core.model.wiring import Wiring
from edgeevo.core.policy import Policy
from edgeevo.core.policy_file import POLICY_FILE, load_policy
from edgeevo.methods.neat.learner import Neat
from edgeevo.sim.episodes import Episodes
from edgeevo.sim.evaluators.base import EpisodeRequest, Evaluator
from edgeevo.sim.task import Task
from edgeevo.training.api import resume, train
from edgeevo.training.hardware_settings import EpisodeCounter, adapted
from edgeevo.training.run_folder import CHECKPOINT, RunFolder
from edgeevo.workflows.adaptation.folder import AdaptationFolder


class ScreenedRig(Evaluator):
    """A rig that plays only the networks that `admits` lets through.

    Any other gets an episode of no steps, which is not counted, and the lowest return so far.
    """

    def __init__(
        self,
        rig: Evaluator,
        play: Callable[[Policy], tuple[float, int]],
        admits: Callable[[Policy], bool],
        lowest: float,
    ) -> None:
        self.rig, self._rig, self._play, self._lowest = rig.rig, rig, play, lowest
        self._admits, self._admitted = admits, dict[bytes, bool]()

    def most_links(self, wiring: Wiring) -> int:
        """Return the rig's limit."""
        return self._rig.most_links(wiring)

    def admits(self, policy: Policy) -> bool:
        """Return whether a policy may play."""
        if policy.digest not in self._admitted:
            self._admitted[policy.digest] = self._admits(policy)
        return self._admitted[policy.digest]

    def run(self, request: EpisodeRequest) -> Episodes:
        """Play the episodes of the networks that may. Success is NaN, as on a real rig."""
        count = len(request.players)
        played = Episodes.blank(count)._replace(succeeded=np.full(count, np.nan))
        for number, policy in enumerate(map(request.policy, request.players)):
            score, steps = self._play(policy) if self.admits(policy) else (self._lowest, 0)
            played.returns[number], played.steps[number] = score, steps
            self._lowest = min(self._lowest, score)
        return played


def evolve_online(
    start: Policy, task: Task, rig: ScreenedRig, folder: AdaptationFolder, left: int, seed: int
) -> Policy:
    """Spend the episodes that are `left`, if they allow a generation, and return the champion."""
    method = Neat().starting_from(start)
    if EpisodeCounter(rig, 0, max(left, 1), adapted(method, rig, low_budget=True)).spare(1) >= 0:
        # A limit on generations too, since those whose networks may not play use no episodes.
        if (folder.online / CHECKPOINT).exists():
            total = (RunFolder(folder.online).description().played or 0) + left
            resume(folder.online, task, total_episodes=total, generations=total, on=rig)
        else:
            train(
                task,
                method,
                seed=seed,
                total_episodes=left,
                generations=left,
                out=folder.online,
                overwrite=True,
                on=rig,
            )
    file = folder.online / POLICY_FILE
    champion = load_policy(file) if file.exists() else start
    return champion if rig.admits(champion) else start
