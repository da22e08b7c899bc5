"""A rig as an evaluator: the plant is physical, and the host only uploads, arms and listens."""

import contextlib
import os
import struct
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from edgeevo.core.errors import CheckError, EdgeevoError, InputError
from edgeevo.core.files.access import FileKind, require_replaceable, write_atomically
from edgeevo.core.model.wiring import Wiring
from edgeevo.core.policy import Policy
from edgeevo.firmware_export.firmware.rig import RigSpec
from edgeevo.firmware_export.upload_format import max_uploadable_links, upload_image
from edgeevo.hil.protocol.client import AgentClient
from edgeevo.hil.protocol.frames import BITS_PER_BYTE, OVERHEAD, SEQUENCES, Frame
from edgeevo.hil.protocol.transport import BAUD, Link, LinkError, LinkTimeoutError, RefusedError
from edgeevo.hil.rig.telemetry import (
    Ending,
    RigEpisode,
    decode_samples,
    reward_function,
    sample_type,
)
from edgeevo.sim.compatibility import require_fit
from edgeevo.sim.episodes import Episodes, Transitions
from edgeevo.sim.evaluation import Score, evaluate
from edgeevo.sim.evaluators.base import EpisodeRequest, Evaluator
from edgeevo.sim.logs import saved_episodes
from edgeevo.sim.plants.compile import compile_plant
from edgeevo.sim.task import Task
from edgeevo.sim.wiring.sensor_limits import with_room_for_limits, with_sensor_limits

DESCRIBE, ARM, STATUS = range(0x40, 0x43)
REAL_RIG = "a real rig"
TOLERATED = 0.05  # the share of an episode's samples that may be lost, or of its periods missed

_STATUS = struct.Struct("<BIII")
_POLL_SECONDS = 0.05  # between STATUS requests, which keep the rig running
_RESEND = b"\1"  # the payload of a STATUS request that asks for the last sample again
_RESEND_ATTEMPTS = 5  # of such requests
_LINE_SHARE = 0.8  # of the line's bandwidth, that samples may take
_PROBLEMS = {
    Ending.NOT_FINITE: "an observation was not finite. Check the sensors, and rig_read",
    Ending.SILENCE: "it heard nothing from the host for too long. Check the cable",
    Ending.STOPPED: "it was told to. Check that no other program uses its port",
    Ending.STUCK: "it did not get back to its start in time. Check rig_return_to_start",
    Ending.BAD_ACTION: "an action was outside the task's bounds. Check rig_return_to_start",
    Ending.BAD_READING: "a reading was far outside its bounds. Check the sensors, and rig_read",
}
_NEW_EPISODE = FileKind("an episode", lambda path: False)  # none is ever replaced


class Status(NamedTuple):
    """The rig's reply to ARM and STATUS."""

    ending: int
    steps: int
    late: int
    microseconds: int


def telemetry_baud(spec: RigSpec) -> float:
    """Return the least baud rate that carries a rig's samples."""
    return BITS_PER_BYTE * (sample_type(spec).itemsize + OVERHEAD) * 1e6 / spec.period / _LINE_SHARE


class Rig(Evaluator):
    """A connected rig, physical or virtual.

    It chooses its own starting states, so seeds only say how many episodes to play. A failure that
    is not the policy's, such as a failed sensor or a reset, raises an error with the actuator off.
    No episode is played again automatically, because somebody should look at the rig first.

    Attributes:
        rig: The rig's name, which a policy that was trained on it records.
        played: The number of episodes played since it was opened.
    """

    def __init__(
        self,
        link: Link,
        task: Task,
        name: str,
        baud: int = BAUD,
        episodes: Path | None = None,
        succeeded: Callable[[], bool] | None = None,
        safe: ArrayLike | None = None,
    ) -> None:
        """Check that the board on `link` runs rig firmware that was built for this task.

        Each episode is saved in the folder `episodes`, after any that it holds. Success depends on
        the plant's state, so only a virtual rig has a `succeeded` to call.
        """
        self.rig, self._link, self._folder, self._succeeded = name, link, episodes, succeeded
        self._task, self._safe, self._spec = task, safe, RigSpec.of(task, safe)
        self._rewards = {task: reward_function(task)}
        self._sample_bytes = sample_type(self._spec).itemsize + OVERHEAD
        self.played = 0
        saved = saved_episodes(episodes) if episodes else []
        self._number = int(saved[-1].stem) + 1 if saved else 0
        if episodes:
            require_replaceable(_NEW_EPISODE, self._free_path(episodes))  # before anything moves
        self._require_bandwidth(baud)
        try:
            self.agent = AgentClient(link)
            signature = link.request(DESCRIBE, b"", 4)
        except (RefusedError, LinkTimeoutError) as error:
            raise type(error)(
                f"The board on {link.port} does not answer as a rig. Check the port, and flash it "
                "with `edgeevo rig build TASK` and no --policy."
            ) from None
        if int.from_bytes(signature, "little") != self._spec.signature:
            raise LinkError(
                f"The rig on {link.port} was built for another period, other observations, other "
                "bounds or another safe action. Give the --safe that it was built with, or flash "
                "it again with `edgeevo rig build TASK`."
            )
        link.listen()  # discards an earlier host's samples, which could have our tags

    def _require_bandwidth(self, baud: int) -> None:
        if (needed := telemetry_baud(self._spec)) > baud:
            raise InputError(
                f"This task's telemetry needs {needed:,.0f} baud, and the line has "
                f"{baud:,}. Raise baud in the board's file, or lengthen dt."
            )

    def most_links(self, wiring: Wiring) -> int:
        """Return a number of links with which any network fits, with its sensor limits."""
        wiring = with_room_for_limits(wiring, self._task)
        return max_uploadable_links(wiring, self.agent.identity.upload_bytes)

    def has_room_for(self, policy: Policy) -> bool:
        """Return whether the board has the memory for this policy as an upload."""
        return upload_image(policy).needs <= self.agent.identity.upload_bytes

    def run(self, request: EpisodeRequest) -> Episodes:
        """Play the episodes one after another. Where success cannot be told, it is NaN."""
        task, wiring, _, players, _, exploration, record = request
        if exploration:
            raise InputError("A rig takes no random actions. Set --exploration 0.")
        played = Episodes.blank(len(players))._replace(succeeded=np.full(len(players), np.nan))
        transitions = []
        for number, player in enumerate(players):
            policy = request.policy(player)
            if self.rig == REAL_RIG and not wiring.sensor_limits:
                # A search's networks have none, but here a failed sensor would steer a real plant.
                policy = with_sensor_limits(policy, task)
            episode = self._episode(policy, task)
            played.returns[number] = episode.rewards.sum()
            played.steps[number] = len(episode.rewards)
            if self._succeeded:
                played.succeeded[number] = self._succeeded()
            if record:
                transitions.append(episode.transitions())
        return played._replace(transitions=Transitions.join(transitions) if record else None)

    def score(self, policy: Policy, task: Task, *, episodes: int) -> Score:
        """Score a policy on so many episodes, as `evaluate` does."""
        return evaluate(policy, task, episodes=episodes, on=self)

    def episode(self, policy: Policy, task: Task) -> RigEpisode:
        """Upload a policy, play one episode and return it. One that is cut short is saved too."""
        require_fit(policy, task)
        return self._episode(policy, task)

    def _episode(self, policy: Policy, task: Task) -> RigEpisode:
        if task not in self._rewards:
            if RigSpec.of(task, self._safe) != self._spec:
                raise InputError("This rig was opened for a task with other signals or another dt.")
            self._rewards[task] = reward_function(task)
        self.agent.handshake()  # since the last one, the board may have been reset
        self.agent.hold(policy)
        frames: list[Frame] = []
        tag, status = self.played % 256, None
        try:
            status = self._arm_and_listen(struct.pack("<IB", task.max_steps, tag), frames)
        except LinkError:
            raise  # the rig stops by itself
        except BaseException:
            with contextlib.suppress(EdgeevoError):
                self.agent.handshake()  # which stops it, whatever became of the last request
            raise
        finally:
            episode = self._save(policy, task, tag, frames, status)
        self._require_usable(episode)
        return episode

    def _request(self, kind: int, payload: bytes = b"", samples: int = 0) -> Status:
        """Send a request. Knowing how many `samples` to expect lets the link read larger pieces."""
        expected = _STATUS.size + samples * self._sample_bytes
        return Status._make(_STATUS.unpack_from(self._link.request(kind, payload, expected)))

    def _arm_and_listen(self, payload: bytes, frames: list[Frame]) -> Status:
        """Arm the rig, and add its samples to `frames` until the episode ends."""
        before = status = self._request(ARM, payload)
        wait = 0.0
        while not status.ending:
            time.sleep(wait)
            expected = (status.steps - before.steps) // 2
            before, status = status, self._request(STATUS, samples=expected)
            if status.steps > before.steps:
                frames += self._link.listen()
            # Asking without a pause would crowd the line. A virtual rig's clock outruns ours.
            passed = (status.microseconds - before.microseconds) % 2**32 / 1e6
            wait = _POLL_SECONDS if passed < _POLL_SECONDS + wait else 0.0
        # The last sample cannot be interpolated, and may earn a terminal reward. At first it may
        # only be waiting, since a reply overtakes a sample.
        for attempt in range(1 + _RESEND_ATTEMPTS):
            if frames and frames[-1].sequence == status.steps % SEQUENCES:
                break
            self._request(STATUS, _RESEND if attempt else b"")
            frames += self._link.listen()
        return status

    def _save(
        self, policy: Policy, task: Task, tag: int, frames: list[Frame], status: Status | None
    ) -> RigEpisode:
        """Make an episode from the samples, and save it even if its reward raises."""
        if not status:
            with contextlib.suppress(LinkError):
                frames += self._link.listen()
        steps = status.steps if status else None
        turns = [signal.turn for signal in compile_plant(task).signals]
        observations, actions, received = decode_samples(frames, self._spec, tag, steps, turns)
        ending, late = (Ending(status.ending), status.late) if status else (Ending.NOT_ENDED, 0)
        rewards = np.full(len(observations) - 1, np.nan)
        episode = RigEpisode(policy, ending, late, observations, actions, received, rewards)
        try:
            if ending in (Ending.TIME_LIMIT, Ending.LIMIT) and received.any():
                rewards[:] = self._rewards[task](observations, actions)
        finally:
            if self._folder:
                content = episode.file(self._spec.period / 1e6)
                write_atomically(self._free_path(self._folder), content)
            self.played += 1
        return episode

    def _free_path(self, folder: Path) -> Path:
        """Return a path with the next unused number. Another program may save there too."""
        while os.path.lexists(path := folder / f"{self._number:06d}.npz"):
            self._number += 1
        return path

    def _require_usable(self, episode: RigEpisode) -> None:
        steps, lost = len(episode.rewards), int(np.count_nonzero(~episode.received))
        problem = _PROBLEMS.get(episode.ending)
        if not problem and not steps:
            problem = "its start is outside its limits. Check rig_within_limits"
        if problem:
            raise CheckError(f"The rig stopped after {steps:,} steps, because {problem}.")
        if lost > max(1, TOLERATED * steps):
            raise CheckError(
                f"{lost:,} of an episode's {steps + 1:,} samples were lost, so its reward is not "
                "known. Check the cable, and that the firmware prints nothing."
            )
        if episode.ending == Ending.LIMIT and not episode.received[-1]:
            raise CheckError(
                "The sample that ended an episode was lost, so its reward is not known. Check the "
                "cable."
            )
        if episode.late > TOLERATED * steps:
            raise CheckError(
                f"The rig's loop missed {episode.late:,} periods in {steps:,} steps. Lengthen dt, "
                "lower --max-links, or make the rig's functions quicker."
            )
