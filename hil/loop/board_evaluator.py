"""A board as an evaluator: the plant runs on the host, and every decision is made on the board."""

import time
from collections.abc import Callable
from typing import Self

import numpy as np

from edgeevo.core.errors import CheckError, PlantError
from edgeevo.core.jit.simd import LANES
from edgeevo.core.limits import require_within
from edgeevo.firmware_export.firmware.board import Board
from edgeevo.firmware_export.int16.policy import Controller, in_float32
from edgeevo.hil.loop.active_episodes import ActiveEpisodes
from edgeevo.hil.loop.control_loops import RealTime, in_lockstep, in_real_time
from edgeevo.hil.loop.episode_queue import EpisodeQueue, TraceStep
from edgeevo.hil.loop.output_checker import BoardTally, OutputChecker
from edgeevo.hil.loop.timing import Timing
from edgeevo.hil.protocol.client import AgentClient
from edgeevo.hil.protocol.frames import Identity
from edgeevo.hil.protocol.transport import (
    ASSERTED,
    BAUD,
    TIMEOUT,
    BoardResetError,
    ControlLines,
    Link,
    LinkError,
    LinkTimeoutError,
    UnpluggedError,
)
from edgeevo.sim.compatibility import require_fit
from edgeevo.sim.episodes import Episodes
from edgeevo.sim.evaluation import Score, scoring_seeds
from edgeevo.sim.evaluators.base import EpisodeRequest, Evaluator
from edgeevo.sim.task import Task

MAX_RECONNECTS = 30  # resets and disconnections in a row, with no episode finished between them


class BoardEvaluator(Evaluator):
    """A connected board, real or virtual, as `connect` returns it.

    A policy that the board does not hold is uploaded, if the board takes uploads. The plant gets
    the board's actions, right or wrong. Episodes that a reset or an unplugged cable breaks off are
    played again. If the board stays silent, `CutShortError` is raised.

    Attributes:
        agent: The client that talks to the agent on the board.
        tally: Counts of all that it has played, such as the actions that were not the host's.
        timing: The latencies of the last call to `score`.
    """

    def __init__(self, link: Link) -> None:
        self.agent = AgentClient(link)
        self.tally = BoardTally()
        self.timing = Timing()

    @property
    def identity(self) -> Identity:
        """What the board said about itself in the last handshake."""
        return self.agent.identity

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the port."""
        self.agent.link.close()

    def run(self, request: EpisodeRequest) -> Episodes:
        """Play episodes in lockstep. To explore, the host overrides the board's action."""
        queue = EpisodeQueue.of(request)
        with queue.reporting_finished():
            self.work(queue)
        return queue.episodes()

    def score(
        self,
        policy: Controller,
        task: Task,
        *,
        episodes: int,
        seed: int = 0,
        real_time: RealTime | None = None,
        width: int = LANES,
        trace: Callable[[list[TraceStep]], None] | None = None,
    ) -> Score:
        """Score a policy on this board as `evaluate` does, and measure `timing`.

        Args:
            policy: The policy, in float32 or in int16.
            task: The task whose plant the host simulates.
            episodes: How many episodes to play.
            seed: Chooses the episodes.
            real_time: The plant's pace. By default the plant waits for the board.
            width: The most episodes whose observations travel in one frame.
            trace: A callback that gets all the steps of each episode when it ends.
        """
        require_fit(in_float32(policy), task)
        seeds, self.timing = scoring_seeds(seed, episodes), Timing()
        queue = EpisodeQueue(
            task,
            lambda _: policy,
            np.zeros(episodes, np.int32),
            seeds,
            width=1 if real_time else width,
            timing=self.timing,
            trace=trace,
        )
        with queue.reporting_finished():
            self.work(queue, real_time)
        return Score.of(task, queue.episodes())

    def work(self, queue: EpisodeQueue, real_time: RealTime | None = None) -> None:
        """Play the queue's episodes until none waits. Other boards may share the queue."""
        reconnects, finished = 0, 0
        interruption: LinkError | None = None
        while True:
            try:
                if isinstance(interruption, UnpluggedError):
                    self.agent.link.reopen()
                # The board may have been reset or flashed since the last handshake.
                self.agent.handshake()
                while (player := queue.next_player()) is not None:
                    self._play(queue, player, real_time)
                return
            except (BoardResetError, UnpluggedError) as error:
                interruption = error
            self.tally.resets += 1
            reconnects = 1 if queue.finished.sum() > finished else reconnects + 1
            finished = queue.finished.sum()
            if reconnects == MAX_RECONNECTS:
                raise LinkTimeoutError(f"{interruption} That happened {reconnects} times in a row.")

    def _play(self, queue: EpisodeQueue, player: int, real_time: RealTime | None) -> None:
        policy = queue.policy_of(player)
        self.tally.uploads += self.agent.hold(policy)
        width = min(queue.width, LANES, self.identity.slots, self.identity.steps_per_frame)
        checker = OutputChecker(policy, width, self.tally, self.identity.exact)
        active = ActiveEpisodes(queue, player, policy, width)
        if queue.timing:
            policy.step(active.observations)  # loads the kernel, which is no part of the loop
        began = time.perf_counter()
        try:
            if real_time:
                in_real_time(self.agent, active, checker, real_time)
            else:
                in_lockstep(self.agent, active, checker)
        except PlantError:
            checker.check()
            if self.tally.mismatches:  # then the plant is not to blame
                raise CheckError(
                    f"The board's actions broke the plant. {self.tally.first_mismatch}"
                ) from None
            raise
        finally:
            self.tally.replayed += active.requeue()
            checker.check()
            self.tally.seconds += time.perf_counter() - began


def connect(
    port: str, *, baud: int = BAUD, timeout: float = TIMEOUT, lines: ControlLines = ASSERTED
) -> BoardEvaluator:
    """Connect to a board that runs edgeevo's firmware, and return it as an evaluator.

    ```python
    with ee.connect("/dev/ttyACM0") as board:
        print(ee.evaluate(policy, task, episodes=20, on=board), board.tally.mismatches)
    ```

    Args:
        port: The name of a serial port, or a URL that pyserial opens.
        baud: The baud rate that the firmware was built for.
        timeout: The seconds to wait for the board to answer.
        lines: The levels of the DTR and RTS lines.
    """
    require_within("baud", baud, 50, 100_000_000)
    require_within("timeout", timeout, 0, 3600)
    link = Link(port, baud, timeout, lines)
    try:
        return BoardEvaluator(link)
    except BaseException:
        link.close()
        raise


def connect_to(board: Board, port: str) -> BoardEvaluator:
    """Connect at the baud rate and with the control lines that `board` needs."""
    return connect(port, baud=board.baud, lines=ControlLines(board.dtr, board.rts))
