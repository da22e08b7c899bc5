"""Writing every step on a board as a line of JSON, and replaying such a trace on the host.

The first line is a `TraceHeader`, and each other line a `TraceStep`. An episode is written whole
when it ends, so a run that is cut short leaves those that had finished.
"""

import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from edgeevo.core.errors import CheckError, InputError
from edgeevo.core.files.access import require_replaceable, write_atomically
from edgeevo.core.files.kinds import TRACE
from edgeevo.core.model.actions import batch_of_actions
from edgeevo.firmware_export.int16.policy import Controller
from edgeevo.hil.loop.episode_queue import TraceStep
from edgeevo.hil.loop.output_checker import BoardTally, OutputChecker, StepBatch
from edgeevo.sim.episodes import Episodes
from edgeevo.sim.evaluation import Score, scoring_seeds
from edgeevo.sim.plants.vector_env import StepResult, VectorEnv
from edgeevo.sim.task import Task

_LONGEST_LINE = 1 << 20


class TraceHeader(msgspec.Struct):
    """The first line of a trace."""

    format: Literal["edgeevo-trace-1"]
    policy_hash: str
    board: str
    exact: bool  # the board promises the host's bits
    seed: int
    episodes: int  # that were asked for
    period: float | None  # in seconds, if the plant ran in real time


class TraceReplay(NamedTuple):
    """The result of `replay`.

    Attributes:
        header: The trace's first line, which names the policy, the board and the seed.
        score: The score of the traced episodes.
        tally: The comparison of the board's actions with the host's.
        missed: The number of steps whose deadline was missed.
    """

    header: TraceHeader
    score: Score
    tally: BoardTally
    missed: int


def start_trace(path: Path, header: TraceHeader) -> Callable[[list[TraceStep]], None]:
    """Write the header, and return the callback that `BoardEvaluator.score` takes as `trace`."""

    def write(lines: list[TraceStep]) -> None:
        try:
            with path.open("ab") as file:
                file.write(msgspec.json.Encoder().encode_lines(lines))
        except OSError as error:
            raise InputError(f"Cannot write the trace {path}: {error.strerror}.") from None

    require_replaceable(TRACE, path)
    write_atomically(path, msgspec.json.encode(header) + b"\n")
    return write


def replay(path: str | Path, policy: Controller, task: Task) -> TraceReplay:
    """Replay a trace from `edgeevo hil --trace` on the host, with no board.

    The plant gets the trace's actions, and the policy gets its observations. The result's tally
    counts the steps in which the board's action was not the policy's.

    Args:
        path: The trace file.
        policy: The policy that was traced, in the same precision.
        task: The task that was played.

    Raises:
        CheckError: The plant's observations or rewards are not those of the trace.
    """
    try:
        with Path(path).open("rb") as file:
            lines = iter(lambda: file.readline(_LONGEST_LINE), b"")
            header = msgspec.json.decode(next(lines, b""), type=TraceHeader)
            if header.policy_hash != policy.digest.hex():
                raise InputError(
                    f"{path} is a trace of the policy {header.policy_hash}, not of "
                    f"{policy.digest.hex()}. Name that policy, with the same --precision."
                )
            return _replay(header, map(msgspec.json.Decoder(TraceStep).decode, lines), policy, task)
    except OSError as error:
        raise InputError(f"Cannot read the trace {path}: {error.strerror}.") from None
    except msgspec.DecodeError as error:
        raise InputError(f"{path} is no trace from `edgeevo hil --trace`: {error}.") from None


def _replay(
    header: TraceHeader, lines: Iterator[TraceStep], policy: Controller, task: Task
) -> TraceReplay:
    seeds, tally, missed = scoring_seeds(header.seed, header.episodes), BoardTally(), 0
    checker, ends = OutputChecker(policy, 1, tally, header.exact), []
    for episode, group in itertools.groupby(lines, key=lambda line: line.episode):
        _require(0 <= episode < len(seeds), f"it has no episode {episode}")
        env = VectorEnv(task)
        env.start(int(seeds[episode]), tag=0)
        for number, line in enumerate(group):
            observations, step = env.observations, _replay_step(env, line, policy)
            if line.answer is not None:
                checker.add(_step_batch(line, number == 0, observations, policy))
                checker.check_if_due()
            missed += line.missed
        if env.tags:
            raise CheckError(f"Episode {episode} of the trace ends early. Check --task.")
        ends.append(Episodes(step.returns, step.steps, step.succeeded))
    checker.check()
    _require(bool(ends), "no episode had finished")
    return TraceReplay(header, Score.of(task, Episodes.join(ends)), tally, missed)


def _replay_step(env: VectorEnv, line: TraceStep, policy: Controller) -> StepResult:
    def require_same(what: str, ours: object, theirs: object) -> None:
        if ours != theirs:
            raise CheckError(
                f"In step {line.step} of episode {line.episode} the plant gives the {what} "
                f"{ours}, and the trace has {theirs}. Check --task and the plant's code."
            )

    _require(len(line.action) == policy.wiring.action.size, "an action has the wrong size")
    require_same("observations", env.observations.ravel().tolist(), line.observation)
    step = env.step([line.action])
    require_same("reward", float(step.rewards[0]), line.reward)
    return step


def _step_batch(
    line: TraceStep, first: bool, observations: np.ndarray, policy: Controller
) -> StepBatch:
    sizes = (
        len(line.answer or ()) == len(line.action),
        len(line.state) in (0, policy.state_size),
    )
    _require(all(sizes), "an answer has the wrong size")
    answer = np.array([line.answer], np.float32)
    action = batch_of_actions(policy.wiring.action, answer)
    state = np.array([line.state], np.float32)
    return StepBatch(
        np.array([0]), np.array([first]), observations, action, np.array([line.fault]), state
    )


def _require(holds: bool, problem: str) -> None:
    if not holds:
        raise msgspec.ValidationError(problem)
