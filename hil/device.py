"""A board as an Evaluator: the plant runs on the host, and every decision is made on the board."""

import time
from collections.abc import Iterator
from typing import Self

import numpy as np

from edgeevo.core.arrays import Indices, Seeds
from edgeevo.core.batch import Networks
from edgeevo.core.errors import CheckError, PlantError
from edgeevo.core.limits import require_within
from edgeevo.core.policy import Policy
from edgeevo.core.stages import Wiring
from edgeevo.core.vectors import LANES
from edgeevo.firmware_export.board import Board
from edgeevo.firmware_export.fixed import Controller, FixedPolicy
from edgeevo.hil.agent import Agent
from edgeevo.hil.frames import Identity
from edgeevo.hil.link import ASSERTED, BAUD, TIMEOUT, Lines, Link
from edgeevo.hil.referee import Referee, Round, Tally
from edgeevo.sim.evaluator import Episodes
from edgeevo.sim.plant import Plant
from edgeevo.sim.scoring import Score, require_fit, scoring_seeds
from edgeevo.sim.task import Task


class Device:
    """A connected board, real or virtual.

        with connect("/dev/ttyACM0") as board:
            print(evaluate(policy, task, on=board), board.tally.mismatches)

    Plant and board run in lockstep, with several episodes in each frame. The plant takes the
    board's actions, right or wrong, and `tally` counts those that are not the host's.
    """

    def __init__(self, link: Link) -> None:
        self.agent = Agent(link)
        self.tally = Tally()

    @property
    def identity(self) -> Identity:
        return self.agent.identity

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.agent.link.close()

    def play(
        self, task: Task, wiring: Wiring, networks: Networks, players: Indices, seeds: Seeds
    ) -> Episodes:
        """Episode i is played from `seeds[i]` by `players[i]`, which the board must hold."""
        episodes = Episodes.blank(len(seeds))
        for player in np.unique(players):
            policy = Policy(wiring, networks.network(player))
            self._play(policy, task, iter(np.flatnonzero(players == player)), seeds, episodes)
        return episodes

    def score(self, policy: Controller, task: Task, *, episodes: int, seed: int = 0) -> Score:
        """As `evaluate` on this board, for a policy in float32 or in int16."""
        require_fit(policy.original if isinstance(policy, FixedPolicy) else policy, task)
        seeds = scoring_seeds(seed, episodes)
        played = Episodes.blank(episodes)
        self._play(policy, task, iter(range(episodes)), seeds, played)
        return Score.of(task, played)

    def _play(
        self, policy: Controller, task: Task, waiting: Iterator[int], seeds: Seeds, into: Episodes
    ) -> None:
        # Since the last call, the board may have been reset or flashed.
        self.agent = Agent(self.agent.link)
        self.agent.require(policy)
        width = min(LANES, self.identity.slots, self.identity.steps_per_frame)
        plant, referee = Plant(task), Referee(policy, width, self.tally, self.identity.exact)
        episode_in: dict[int, int] = {}  # by slot, which is also the plant's tag
        fresh = np.zeros(width, np.bool_)  # the slots whose episode has yet to take a step

        def refill(slot: int) -> None:
            if (episode := next(waiting, None)) is not None:
                episode_in[slot] = episode
                plant.start(int(seeds[episode]), tag=slot)
                fresh[slot] = True

        for slot in range(width):
            refill(slot)
        policy.step(plant.observations)  # loads the kernel, which is no part of the loop's time
        began = time.perf_counter()
        try:
            while plant.tags:
                slots, observations = np.array(plant.tags), plant.observations
                first = fresh[slots]
                fresh.fill(False)
                answers, shown = self.agent.step_with_state(slots, first, observations)
                referee.note(Round(slots, first, observations, *answers, shown))
                step = plant.step(answers.action)
                for lane in step.ended.nonzero()[0]:
                    episode = episode_in[step.tags[lane]]
                    into.returns[episode] = step.returns[lane]
                    into.steps[episode] = step.steps[lane]
                    into.succeeded[episode] = step.succeeded[lane]
                    refill(step.tags[lane])
        except PlantError:
            referee.catch_up()
            if self.tally.mismatches:  # then the plant is not to blame
                raise CheckError(
                    f"The board's actions broke the plant. {self.tally.first_mismatch}"
                ) from None
            raise
        finally:
            referee.catch_up()
            self.tally.seconds += time.perf_counter() - began


def connect(
    port: str, *, baud: int = BAUD, timeout: float = TIMEOUT, lines: Lines = ASSERTED
) -> Device:
    """Open a port, and greet the board until it answers or `timeout` seconds have passed."""
    require_within("baud", baud, 50, 100_000_000)
    require_within("timeout", timeout, 0, 3600)
    link = Link(port, baud, timeout, lines)
    try:
        return Device(link)
    except BaseException:
        link.close()
        raise


def connect_to(board: Board, port: str) -> Device:
    """As `connect`, at the baud rate and with the control lines that `board` needs."""
    return connect(port, baud=board.baud, lines=Lines(board.dtr, board.rts))
