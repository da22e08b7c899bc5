"""The base class of everything that plays episodes."""

from collections.abc import Callable
from concurrent.futures import Executor
from typing import NamedTuple, TypeVar

import numpy as np

from edgeevo.core import limits
from edgeevo.core.arrays import F32Array, Indices, Ints, Seeds
from edgeevo.core.inference.packing import Networks
from edgeevo.core.model.wiring import Choice, Wiring
from edgeevo.core.policy import Policy
from edgeevo.sim.episodes import Episodes, Transitions
from edgeevo.sim.task import Task
from edgeevo.sim.td.jobs import LearnedWeights, TDBatch, TDRule

Result = TypeVar("Result")
MapJob = Callable[["Evaluator", Task, Ints], Result]


class EpisodeRequest(NamedTuple):
    """The arguments of `Evaluator.play`."""

    task: Task
    wiring: Wiring
    networks: Networks
    players: Indices
    seeds: Seeds
    exploration: float = 0.0
    record: bool = False

    @property
    def epsilon(self) -> float:
        """The chance of a random action, which is 0 unless the actions are discrete."""
        return self.exploration if isinstance(self.wiring.action, Choice) else 0.0

    def policy(self, player: int) -> Policy:
        """Return one of the networks as a policy."""
        return Policy(self.wiring, self.networks.network(player))


class Evaluator:
    """Something that plays episodes: threads, worker processes, boards or a rig.

    A subclass implements `run`, and overrides those attributes and methods that differ for it.

    Attributes:
        rig: The name of the physical or virtual rig that it drives, or "" if it drives none.
        on_host: Whether the networks run in the host's kernels. Episodes are then cheap enough to
            play ahead of need, and `learn` and `replay` work.
        executor: The user's executor, if its workers play the episodes.
        time_limit: The seconds within which some episode must end, if the host plays very long
            ones. None means no limit.
    """

    rig: str = ""
    on_host: bool = False
    executor: Executor | None = None
    time_limit: float | None = None

    def play(
        self,
        task: Task,
        wiring: Wiring,
        networks: Networks,
        players: Indices,
        seeds: Seeds,
        *,
        exploration: float = 0.0,
        record: bool = False,
    ) -> Episodes:
        """Play an episode from each seed, and return their outcomes in the same order.

        Args:
            task: The task to play.
            wiring: The inputs and the action stage, which all the networks share.
            networks: The networks that may play.
            players: For each episode, the index of the network that plays it.
            seeds: For each episode, its seed.
            exploration: The chance in each step that a discrete action is drawn at random from
                those allowed.
            record: Whether the result also holds the episodes' transitions.
        """
        return self.run(EpisodeRequest(task, wiring, networks, players, seeds, exploration, record))

    def play_each(self, task: Task, wiring: Wiring, networks: Networks, starts: Seeds) -> Episodes:
        """Play every network from every start, and list the outcomes network by network."""
        players = np.arange(networks.size, dtype=np.int32).repeat(len(starts))
        seeds = starts[None].repeat(networks.size, axis=0).ravel()
        return self.play(task, wiring, networks, players, seeds)

    def run(self, request: EpisodeRequest) -> Episodes:
        """Play the episodes that `play` was asked for."""
        raise NotImplementedError

    def most_links(self, wiring: Wiring) -> int:
        """Return a number of links with which any network fits, whatever its nodes."""
        return limits.LINKS

    def map(self, job: MapJob[Result], task: Task, count: int) -> list[Result]:
        """Call `job(evaluator, task, indices)` on consecutive slices of `np.arange(count)`.

        Each call runs in a worker, with that worker's own evaluator, so the job must pickle. Where
        the slices are cut depends on the workers, so the caller's result must not depend on it.
        """
        return [job(self, task, np.arange(count))]

    def run_kernel(self, kernel: Callable[[], None], control: Ints, blocks: int, work: int) -> None:
        """Run a kernel that takes its blocks from `control`, in this process.

        An evaluator that has threads calls it on several, if the `work` in steps times links pays
        for that.
        """
        kernel()

    def learn(
        self, task: Task, wiring: Wiring, networks: Networks, batch: TDBatch, record: bool = False
    ) -> tuple[Episodes, LearnedWeights]:
        """Play episodes with a TD update after each step. `networks` itself is not changed."""
        raise NotImplementedError("Only an evaluator on the host can learn between steps.")

    def replay(
        self,
        wiring: Wiring,
        networks: Networks,
        players: Indices,
        rule: TDRule,
        transitions: Transitions,
        rows: Ints,
        rate: F32Array,
    ) -> LearnedWeights:
        """Return each player's weights after Q-learning from these rows, in the order given.

        `rows` and the step sizes `rate` have the shape `[update]`, or `[update, player]`.
        """
        raise NotImplementedError("Only an evaluator on the host can learn from transitions.")
