"""Hardware-in-the-loop tests: build the firmware, connect to a board, and run episodes on it."""

import contextlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import msgspec

from edgeevo.core import limits
from edgeevo.core.errors import CheckError, InputError
from edgeevo.core.files.access import require_replaceable
from edgeevo.core.files.kinds import TRACE
from edgeevo.core.jit.simd import LANES
from edgeevo.core.limits import require_within
from edgeevo.firmware_export.c.export import Goal
from edgeevo.firmware_export.firmware.arduino import ANY_ARDUINO
from edgeevo.firmware_export.firmware.board import Board, board_names, load_board
from edgeevo.firmware_export.firmware.external_tools import MissingToolError
from edgeevo.firmware_export.firmware.link import Firmware, TooBigError, build_firmware
from edgeevo.firmware_export.firmware.toolchain import Toolchain
from edgeevo.firmware_export.int16 import closed_loop
from edgeevo.firmware_export.int16.policy import Controller, in_float32
from edgeevo.hil.checks import Check, StepTime
from edgeevo.hil.emulation.fault_injection import Cable
from edgeevo.hil.emulation.virtual_board import build_and_boot
from edgeevo.hil.loop.board_evaluator import BoardEvaluator, connect, connect_to
from edgeevo.hil.loop.control_loops import RealTime
from edgeevo.hil.loop.episode_queue import CutShortError
from edgeevo.hil.loop.timing import TimeQuantiles
from edgeevo.hil.loop.trace import TraceHeader, start_trace
from edgeevo.hil.protocol.client import WrongPolicyError
from edgeevo.hil.protocol.transport import LinkError, LinkTimeoutError
from edgeevo.sim.analysis.step_response import step_info
from edgeevo.sim.compatibility import require_fit
from edgeevo.sim.evaluation import Score, episode_count, scoring_seeds
from edgeevo.sim.task import Task
from edgeevo.workflows.boards import DEFAULT_BOARD
from edgeevo.workflows.footprint import Footprint

_DEFAULT_STEPS = 8000  # under a second on the virtual STM32F4, half a minute at 115,200 baud
_DEFAULT_SECONDS = 20  # in real time
_HOST_EPISODES = 256
_ENOUGH_SUCCESSES = 8  # a 50% controller has so many in a row once in 256 tests
_FLASH_HINT = (
    "Use `edgeevo flash POLICY --board BOARD --port PORT` with the same --precision. For "
    "MicroPython, export with it, copy the module, and start the agent again."
)


@dataclass(frozen=True)
class LoopResult:
    """The result of `run_in_the_loop`.

    Attributes:
        digest: The hash of the policy in float32.
        precision: The number format that the board used.
        task: The task's name or file.
        board: The name that the board reported.
        port: The serial port, or None for a virtual board.
        score: The score of the episodes that the board controlled.
        steps: How many actions were compared with the host's.
        mismatches: How many of them differed.
        first_mismatch: A description of the first that differed.
        steps_per_second: The speed of the whole loop.
        exact: Whether the board must match the host bit for bit, and not within a tolerance.
        footprint: The sizes, if edgeevo builds this firmware, and a virtual board's step cost.
        files: The firmware and trace files that were written.
        uploaded: Whether the policy was uploaded to RAM. The footprint is still that of firmware
            with the policy built in.
        retries: How many frames were sent again.
        resets: How often the board restarted.
        replayed: How many episodes were repeated after a restart.
        compute: The time of a step by the board's clock, in microseconds.
        link: The time of a round trip over the link, in microseconds.
        jitter: The jitter of the loop, in microseconds.
        real_time: The period and deadline of a test in real time.
        deadlines: How many deadlines there were.
        missed: How many of them were missed.
        control_period: The task's period, in seconds.
        host_score: A score over more episodes on the host, if the board's were too few to
            estimate the share of successes.
        specifications: Whether it meets the task's specifications, if the task has any.
        same_on_host: The float32 policy's score on the host, in the board's own episodes. It is
            None if playing them again might drive a real machine.
    """

    digest: str
    precision: Literal["float32", "int16"]
    task: str
    board: str
    port: str | None
    score: Score
    steps: int
    mismatches: int
    first_mismatch: str
    steps_per_second: float
    exact: bool
    footprint: Footprint
    files: tuple[Path, ...]
    uploaded: bool
    retries: int
    resets: int
    replayed: int
    compute: TimeQuantiles | None
    link: TimeQuantiles | None
    jitter: TimeQuantiles | None
    real_time: RealTime | None
    deadlines: int
    missed: int
    control_period: float | None
    host_score: Score | None
    specifications: Check | None = None
    same_on_host: Score | None = None

    @property
    def step_time(self) -> StepTime | None:
        """The time of the slowest step on the chip, or a lower bound of it, if either is known."""
        cost = self.footprint
        return StepTime.of(self.port, self.compute, cost.microseconds, cost.least_microseconds)

    @property
    def longest_step(self) -> float | None:
        """The slowest step in microseconds. Among the virtual boards, only the Uno measures it."""
        time = self.step_time
        return time.microseconds if time and not time.lower_bound else None

    def require_match(self) -> None:
        """Raise CheckError if any action of the board differed from the host's."""
        if not self.mismatches:
            return
        remedy = (
            "Check that the firmware was built from the exported C, unedited, and without fast "
            "math or -ffp-contract=fast."
            if self.exact and self.board != "micropython"
            else "Rounding cannot explain that. Check that it runs the exported model, unchanged."
        )
        raise CheckError(
            f"The board differs from the host in {self.mismatches:,} of {self.steps:,} steps. "
            f"{self.first_mismatch} {remedy}"
        )


def run_in_the_loop(
    policy: Controller,
    task: Task,
    board: str | None = None,
    *,
    port: str | None = None,
    episodes: int | None = None,
    seed: int = 0,
    out: Path | None = None,
    goal: Goal = "speed",
    toolchain: Toolchain = "zig",
    real_time: RealTime | None = None,
    per_frame: int = LANES,
    trace: Path | None = None,
    cable: Cable | None = None,
) -> LoopResult:
    """Score a policy with every action computed on a board, and compare each with the host's.

    A mismatch is counted and not raised. `Requirements.judge` turns the result into a verdict.

    ```python
    result = ee.run_in_the_loop(run.champion, task, "uno", episodes=4)
    result.require_match()
    print(result.score, result.longest_step)
    ```

    Args:
        policy: A policy, or what `to_int16` makes of one.
        task: The task whose plant the host simulates.
        board: A name from `edgeevo boards`. By default "stm32f4", or whichever board answers on
            `port`.
        port: The serial port of a board that holds this policy or accepts uploads. Without it, the
            board is virtual.
        episodes: How many episodes to run. By default up to 100: as many as take a few thousand
            steps, or 20 s in real time.
        seed: The seed that chooses the episodes, as in `evaluate`.
        out: A folder to save the firmware in.
        goal: Whether the C is optimised for "speed" or for "size".
        toolchain: The compiler to use for a Cortex-M.
        real_time: The period at which the plant steps. Without it, the plant waits for each reply.
        per_frame: The most episodes that share a serial frame. With 1, the board's clock times each
            step.
        trace: A file to write every step to, for `replay`.
        cable: The speed and the faults of a virtual board's serial link.
    """
    original = in_float32(policy)
    require_fit(original, task)
    require_within("per_frame", per_frame, 1, 128)
    if cable and port is not None:
        raise InputError("A cable's speed and faults are for a virtual board. Leave out --port.")
    count = _default_episodes(task, real_time) if episodes is None else episodes
    require_within("episodes", count, 1, limits.EPISODES)  # refused now, not after a build
    if trace:
        require_replaceable(TRACE, trace)
    files: list[Path] = []
    slowest = 0.0

    def build(target: Board) -> Firmware:
        firmware = build_firmware(policy, target, toolchain, goal)
        files.extend(firmware.save(out) if out else ())
        return firmware

    def play(device: BoardEvaluator) -> Score:
        header = TraceHeader(
            format="edgeevo-trace-1",
            policy_hash=policy.digest.hex(),
            board=device.identity.board,
            exact=device.identity.exact,
            seed=seed,
            episodes=count,
            period=real_time.period if real_time else None,
        )
        log = start_trace(trace, header) if trace else None
        return device.score(
            policy, task, episodes=count, seed=seed, real_time=real_time, width=per_frame, trace=log
        )

    if port is None:
        target = load_board(board or DEFAULT_BOARD)
        booting = build_and_boot(target, lambda: build(target), cable)
        with booting as virtual, connect_to(target, virtual.port) as device:
            score = play(device)
            cost = Footprint.of(virtual.firmware, virtual.measure(device.tally.sample))
    else:
        named, cost = load_board(board) if board else None, Footprint()
        try:
            with connect_to(named, port) if named else connect(port) as device:
                built_for = _built_for(device, named)
                kept = build(built_for) if built_for and out else None  # may refuse `out`
                score = play(device)
                slowest = _slowest_single_step(device) if per_frame > 1 and not real_time else 0.0
        except CutShortError:
            raise
        except (LinkTimeoutError, WrongPolicyError) as error:
            raise type(error)(f"{error} {_FLASH_HINT}") from None
        # Testing a board needs no compiler, so without one only the sizes are missing.
        with contextlib.suppress(MissingToolError, TooBigError):
            cost = Footprint.of(kept or build(built_for)) if built_for else cost

    identity, tally, timing = device.identity, device.tally, device.timing
    compute = timing.compute
    if compute:
        compute = msgspec.structs.replace(compute, worst=max(compute.worst, slowest))
    if not (tally.mismatches or timing.missed):  # else the host would schedule differently
        score = replace(score, waits=task.waits(policy, scoring_seeds(seed, count)))
    # Each action was then the host's own, so the episodes were too.
    identical = policy is original and identity.exact and not (tally.mismatches or real_time)
    return LoopResult(
        digest=original.digest.hex(),
        precision="float32" if policy is original else "int16",
        task=task.source,
        board=identity.board,
        port=port,
        score=score,
        steps=tally.steps,
        mismatches=tally.mismatches,
        first_mismatch=tally.first_mismatch,
        steps_per_second=score.steps / tally.seconds,
        exact=identity.exact,
        footprint=cost,
        files=(*files, *filter(None, [trace])),
        uploaded=identity.upload_bytes > 0,
        retries=device.agent.link.retries,
        resets=tally.resets,
        replayed=tally.replayed,
        compute=compute,
        link=timing.link,
        jitter=timing.jitter,
        real_time=real_time,
        deadlines=timing.deadlines,
        missed=timing.missed,
        control_period=task.dt or None,
        host_score=_score_on_host(policy, task, score, seed),
        specifications=_check_specifications(policy, task, score, seed),
        same_on_host=score if identical else _same_episodes_on_host(policy, task, count, seed),
    )


def _slowest_single_step(device: BoardEvaluator) -> float:
    """Return the longest of a sample of steps, in microseconds, with one step in each frame.

    A board's clock times whole frames, so a slow step can hide in the mean of those that share one.
    """
    longest, sample = 0.0, device.tally.sample if device.identity.timed else []
    with contextlib.suppress(LinkError):  # a reset or a lost port must not cost the episodes
        for index, observations in enumerate(sample):
            device.agent.step_with_state([0], [index == 0], [observations], timed=True)
            longest = max(longest, round(1e6 * device.agent.compute_seconds, 1))
    return longest


def _score_on_host(policy: Controller, task: Task, on_board: Score, seed: int) -> Score | None:
    """Score more episodes on the host, if the board's were too few to estimate its success.

    A good controller could fail most of a few episodes by chance, and the host computes the same
    actions far faster. If the board failed episodes that the host does not, as when its replies are
    late, only the board's own count, and this returns None.
    """
    if on_board.success is None or not task.is_random:
        return None
    count = max(_ENOUGH_SUCCESSES, episode_count(task, _HOST_EPISODES))
    if on_board.episodes >= (_ENOUGH_SUCCESSES if on_board.success == 1 else count):
        return None
    played = closed_loop.play_closed_loop(policy, task, scoring_seeds(seed, count))
    as_good = on_board.success >= played.succeeded[: on_board.episodes].mean()
    return Score.of(task, played) if as_good else None


def _check_specifications(
    policy: Controller, task: Task, on_board: Score, seed: int
) -> Check | None:
    """Judge the specifications on the host, where the same actions give episodes enough.

    It also fails if the board lost too many episodes that the host does not, as to late replies.
    """
    if not task.specifications.are_required:
        return None
    count, share = on_board.episodes, on_board.success or 0
    info = step_info(policy, task, episodes=max(count, episode_count(task, 1000)), seed=seed)
    if info.passed and share < info.share:
        played = closed_loop.play_closed_loop(policy, task, scoring_seeds(seed, count))
        if share < played.succeeded.mean():
            message = (
                f"It meets the specifications on the host, but only {round(share * count):,} of "
                f"the board's {count:,} episodes succeed. Late or wrong replies cause that."
            )
            return Check("specifications", False, message)
    message = info.verdict.replace(" episodes,", " episodes on the host,", 1)
    return Check("specifications", info.passed, message)


def _same_episodes_on_host(policy: Controller, task: Task, count: int, seed: int) -> Score | None:
    original = in_float32(policy)
    if task.backend.may_drive_hardware and policy is original:  # int16 was calibrated by playing
        return None
    return Score.of(task, closed_loop.play_closed_loop(original, task, scoring_seeds(seed, count)))


def _default_episodes(task: Task, real_time: RealTime | None) -> int:
    if real_time:
        return min(100, max(1, int(_DEFAULT_SECONDS / (real_time.period * task.max_steps))))
    return min(100, max(2, _DEFAULT_STEPS // task.max_steps))


def _built_for(device: BoardEvaluator, named: Board | None) -> Board | None:
    """Return the board whose standard firmware is answering, or None if that is not known."""
    name = device.identity.board
    if name == ANY_ARDUINO.name or not device.identity.exact:  # it could be on any board
        return None
    if named and name != named.name:
        raise InputError(
            f"The board on {device.agent.link.port} calls itself {name!r}, not {named.name!r}. "
            "Check the port, or leave out --board."
        )
    return named or (load_board(name) if name in board_names() else None)
