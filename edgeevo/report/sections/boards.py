"""The boards section: tests that are stored beside a policy, so a report needs no board."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import msgspec

from edgeevo.core.files.access import read_text, require_replaceable, write_atomically
from edgeevo.core.files.kinds import BOARD_TESTS
from edgeevo.core.limits import SETTINGS_FILE_BYTES
from edgeevo.core.serialization import decode_versioned
from edgeevo.hil.checks import MIN_SUCCESS, StepTime, has_emulated_clock, success_check
from edgeevo.hil.loop.timing import TimeQuantiles
from edgeevo.report.sections.training import RunSummary
from edgeevo.sim.evaluation import Score

VERSION = 1
MAX_TESTS = 8  # the latest are kept
_FIT_CHECKS = "period", "deadline", "flash", "ram", "stack"


class BoardTest(msgspec.Struct, frozen=True, kw_only=True):
    """A stored test, with the key names of `edgeevo hil --json`. None means not measured."""

    digest: str  # of the policy in float32
    precision: Literal["float32", "int16"]
    task: str
    board: str
    port: str | None
    score: float
    episodes: int
    success: float | None
    steps: int
    mismatches: int
    exact: bool
    steps_per_second: float
    retries: int
    resets: int
    flash_bytes: int | None
    flash_limit: int | None
    ram_bytes: int | None
    ram_limit: int | None
    stack_bytes: int | None
    instructions: int | None
    microseconds: float | None
    least_microseconds: float | None
    compute: TimeQuantiles | None
    link: TimeQuantiles | None
    jitter: TimeQuantiles | None
    period: float | None  # in seconds, of a test in real time
    deadlines: int
    missed: int
    failures: tuple[str, ...]  # the messages of the checks that it failed
    checks: tuple[str, ...] = ()  # the names of all that were made; version 0.3.0 stored none
    control_period: float | None = None
    failed_checks: tuple[str, ...] = ()  # the name of each failure's check; older files have none
    score_on_host: float | None = None  # of the float32 policy, on the same episodes
    success_on_host: float | None = None

    @property
    def step_time(self) -> StepTime | None:
        """The time of the slowest step on the chip, or a lower bound of it, if either is known."""
        return StepTime.of(self.port, self.compute, self.microseconds, self.least_microseconds)

    def with_default_checks(
        self, period: float | None, scored: Score | RunSummary | None
    ) -> "BoardTest":
        """Apply the default checks to a test that was stored without any, as far as it allows.

        `period` is the policy's control period, and `scored` is its score on the host.
        """
        if self.checks:
            return self
        checks, time, limit = [], self.step_time, self.period or period
        if self.success is not None:
            if _fails_beyond_chance(self.success, self.episodes):
                checks.append(success_check(self.success, self.episodes))
            elif scored and scored.success is not None and scored.episodes > self.episodes:
                checks.append(success_check(scored.success, scored.episodes, on_host=True))
        # On a port, a test in real time was already checked by its missed deadlines.
        if time and limit and not (self.port and self.period) and not has_emulated_clock(self.port):
            checks.append(time.within_period(limit))
        failed = [check for check in checks if not check.passed]
        return msgspec.structs.replace(
            self,
            failures=(*(check.message for check in failed), *self.failures),
            failed_checks=tuple(check.name for check in failed),
            control_period=period,
        )

    @property
    def passed(self) -> bool:
        """Whether every check passed."""
        return not self.failures

    @property
    def fit_reasons(self) -> list[str]:
        """The failures of time and memory. One whose check is not known may be such a one."""
        return [reason for reason, name in self._reasons() if name in (*_FIT_CHECKS, None)]

    @property
    def behaviour_reasons(self) -> list[str]:
        """The other failures, such as a mismatch or a low score."""
        return [reason for reason, name in self._reasons() if name not in _FIT_CHECKS]

    def _reasons(self) -> Iterator[tuple[str, str | None]]:
        """Yield each failure's first sentence, which is the finding, and the name of its check."""
        for failure, name in itertools.zip_longest(self.failures, self.failed_checks):
            yield str(failure).split(". ")[0].removesuffix(".") + ".", name

    @property
    def where(self) -> str:
        """The board and its port, for a heading."""
        return f"Virtual {self.board}" if self.port is None else f"{self.board} on {self.port}"

    @property
    def setup(self) -> tuple[object, ...]:
        """The conditions of the test. A new test replaces an earlier one with the same."""
        return self.board, self.port is None, self.precision, self.task, self.period


def _fails_beyond_chance(success: float, episodes: int) -> bool:
    """Return whether a controller that just passes would do this badly in under 1% of tests."""
    from scipy.special import bdtr

    return bool(bdtr(round(success * episodes), episodes, MIN_SUCCESS) < 0.01)


class _StoredTests(msgspec.Struct):
    format: str
    version: int
    tests: list[BoardTest]


def read_tests(path: Path, digest: str) -> list[BoardTest]:
    """Read the stored tests of the policy with this digest, and ignore an earlier champion's."""
    if not path.exists():
        return []
    text = read_text(path, "file of board tests", SETTINGS_FILE_BYTES)
    stored = decode_versioned(text, path, _StoredTests, "boards", VERSION)
    return [test for test in stored.tests if test.digest == digest]


def add_test(path: Path, test: BoardTest) -> None:
    """Store a test, in place of any earlier one with the same setup."""
    require_replaceable(BOARD_TESTS, path)
    tests = [each for each in read_tests(path, test.digest) if each.setup != test.setup]
    stored = _StoredTests("edgeevo-boards", VERSION, [*tests, test][-MAX_TESTS:])
    write_atomically(path, msgspec.json.format(msgspec.json.encode(stored), indent=1) + b"\n")
