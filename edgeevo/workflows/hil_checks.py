"""The checks that decide whether a board test passes, and their output as JUnit XML."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from edgeevo.core.errors import CheckError
from edgeevo.core.files.access import require_replaceable, write_atomically
from edgeevo.core.files.kinds import JUNIT
from edgeevo.core.limits import require_within
from edgeevo.hil.checks import MIN_SUCCESS, Check, StepTime, has_emulated_clock, success_check
from edgeevo.workflows.hil import LoopResult


@dataclass(frozen=True, kw_only=True)
class Requirements:
    """The bounds that a policy must meet on a board, besides matching the host's actions.

    ```python
    checks = ee.Requirements(min_score=475, max_flash=8192).judge(result)
    assert all(check.passed for check in checks)
    ```
    """

    min_score: float | None = None
    """The lowest mean return that passes."""
    min_success: float | None = None
    """The lowest share of episodes that succeed. By default 0.5, if the task defines success."""
    deadline_ms: float | None = None
    """The time that the board may compute for in a step, or in real time the time for its whole
    reply. By default, the control period."""
    max_missed: float = 0.0
    """The share of deadlines that may be missed in real time."""
    max_flash: int | None = None
    """The bytes of flash that the whole firmware may use."""
    max_ram: int | None = None
    """The bytes of RAM that the firmware's variables may use."""
    max_stack: int | None = None
    """The bytes of stack that a step may use. Only a virtual board measures it."""

    def __post_init__(self) -> None:
        require_within("max_missed", self.max_missed, 0, 1)
        require_within("min_success", self.min_success or 0, 0, 1)
        require_within("min_score", self.min_score or 0, -math.inf, math.inf)
        for name in ("deadline_ms", "max_flash", "max_ram", "max_stack"):
            require_within(name, getattr(self, name) or 0, 0, 1 << 40)

    def judge(self, result: LoopResult) -> list[Check]:
        """Return a check for each requirement, each with a `name`, `passed` and a `message`.

        The first is that of the actions. A stated bound on something that could not be measured
        fails.
        """
        return [
            _match(result),
            *self._score(result),
            *self._success(result),
            *filter(None, [result.specifications]),
            *self._time(result),
            *self._memory(result),
        ]

    def _score(self, result: LoopResult) -> Iterator[Check]:
        if self.min_score is not None:
            mean = result.score.mean
            message = f"The score is {mean:.6g}, and must be at least {self.min_score:g}."
            yield Check("score", mean >= self.min_score, message)

    def _success(self, result: LoopResult) -> Iterator[Check]:
        score = result.host_score or result.score
        if score.success is not None:
            least = MIN_SUCCESS if self.min_success is None else self.min_success
            yield success_check(
                score.success, score.episodes, least, on_host=bool(result.host_score)
            )
        elif self.min_success:
            yield Check("success", False, "The task defines no success. Give --min-score instead.")

    def _time(self, result: LoopResult) -> Iterator[Check]:
        time, real_time = result.step_time, result.real_time
        if real_time:
            message = (
                f"{result.missed:,} of {result.deadlines:,} deadlines were missed, and at most "
                f"{100 * self.max_missed:g}% may be."
            )
            yield Check("deadline", result.missed <= self.max_missed * result.deadlines, message)
            if time and result.port is None:  # an emulator may reach a rate that the chip cannot
                limit = real_time.deadline or real_time.period
                yield _step_within(1000 * limit, time)._replace(name="period")
        elif self.deadline_ms is not None:
            yield _step_within(self.deadline_ms, time)
        elif time and result.control_period and not has_emulated_clock(result.port):
            yield time.within_period(result.control_period)

    def _memory(self, result: LoopResult) -> Iterator[Check]:
        cost = result.footprint
        for name, used, budget in (
            ("flash", cost.flash_bytes, self.max_flash),
            ("RAM", cost.ram_bytes, self.max_ram),
            ("stack", cost.stack_bytes, self.max_stack),
        ):
            if budget is None:
                continue
            if used is None:
                message = f"The {name} that this board uses is not known. Test a virtual one."
                yield Check(name.lower(), False, message)
            else:
                message = f"It uses {used:,} bytes of {name}, and may use {budget:,}."
                yield Check(name.lower(), used <= budget, message)


def _match(result: LoopResult) -> Check:
    try:
        result.require_match()
    except CheckError as error:
        return Check("actions", False, str(error))
    return Check("actions", True, f"All {result.steps:,} actions are the host's.")


def _step_within(milliseconds: float, time: StepTime | None) -> Check:
    if time is None:
        message = "The time of a step on this board is not known. Test with --real-time."
        return Check("deadline", False, message)
    message = f"A step takes {time}, and may take {milliseconds:g} ms."
    return Check("deadline", time.microseconds <= 1000 * milliseconds, message)


def unchecked(result: LoopResult, checks: Sequence[Check]) -> list[str]:
    """Return a sentence on each thing that the checks did not cover."""
    made, notes = {check.name for check in checks}, []
    if not made & {"success", "score"}:
        notes.append("The score: the task defines no success. Give --min-score.")
    if not made & {"period", "deadline"} and result.control_period:
        notes.append("The time of a step: the chip's is not known. Test with --real-time.")
    return notes


def require_passed(checks: Sequence[Check]) -> None:
    """Raise CheckError with the messages of any checks that failed."""
    if failures := [check.message for check in checks if not check.passed]:
        raise CheckError(" ".join(failures))


def write_junit(path: Path, checks: Sequence[Check], seconds: float, error: str = "") -> None:
    """Write a test case for each check, and one for an `error` that stopped the test."""

    def add(parent: ElementTree.Element, tag: str, **attributes: object) -> ElementTree.Element:
        # XML 1.0 cannot hold control characters, and a board's name may contain some.
        texts = {
            name: "".join(c if c.isprintable() else " " for c in str(value))
            for name, value in attributes.items()
        }
        return ElementTree.SubElement(parent, tag, texts)

    root = ElementTree.Element("testsuites")
    failures = sum(not check.passed for check in checks)
    counts = {"tests": len(checks) + bool(error), "failures": failures, "errors": int(bool(error))}
    suite = add(root, "testsuite", name="edgeevo hil", time=f"{seconds:.3f}", **counts)
    for check in checks:
        case = add(suite, "testcase", classname="edgeevo.hil", name=check.name)
        if not check.passed:
            add(case, "failure", message=check.message)
    if error:
        add(add(suite, "testcase", classname="edgeevo.hil", name="run"), "error", message=error)
    ElementTree.indent(root)
    require_replaceable(JUNIT, path)
    write_atomically(
        path, ElementTree.tostring(root, encoding="utf-8", xml_declaration=True) + b"\n"
    )
