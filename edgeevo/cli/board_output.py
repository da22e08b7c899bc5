"""The JSON keys and summary rows that describe a footprint or a test on a board."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from edgeevo.cli.output import Rows
from edgeevo.hil.checks import Check
from edgeevo.workflows.footprint import Footprint
from edgeevo.workflows.hil import LoopResult
from edgeevo.workflows.hil_checks import unchecked


def loop_facts(result: LoopResult, checks: Sequence[Check]) -> dict[str, object]:
    """Return a board test and its verdict as the keys of `--json`."""
    facts = dict(vars(result))
    del facts["specifications"]  # it is one of the checks
    facts = {**asdict(facts.pop("footprint")), **facts, **result.score.as_dict()}
    passed = all(check.passed for check in checks)
    return {**facts, "checks": [check._asdict() for check in checks], "passed": passed}


def loop_rows(result: LoopResult) -> Rows:
    """Return the rows on the board, its footprint and any mismatches or resets."""
    where = f"{result.board} on {result.port}" if result.port else f"virtual {result.board}"
    if result.uploaded:
        where += ", by upload"
    measure = "" if result.exact else ", within the tolerance of ONNX"
    rows = [
        ("Board", f"{where}, {result.steps_per_second:,.0f} steps a second"),
        *footprint_rows(result.footprint),
        ("Mismatches", f"{result.mismatches:,} in {result.steps:,} steps{measure}"),
    ]
    if result.resets:
        rows.append(("Resets", f"{result.resets:,}; {result.replayed:,} episodes were repeated"))
    return rows


def timing_rows(result: LoopResult) -> Rows:
    """Return the rows on time. On a virtual board, the first gives the step time that counts."""
    cost, compute = result.footprint, result.compute
    if not compute:
        rows = [("Compute", "the board has no clock")]
    elif result.port:
        rows = [("Compute", f"{compute} a step, by the board's clock")]
    elif cost.microseconds:
        rows = [
            ("Step time", f"{result.longest_step:,.0f} us at worst on the chip"),
            ("Compute", f"{compute} a step, by the board's clock, with interrupts and the agent"),
        ]
    else:
        rows = [("Step time", f"{step_time(cost)} on the chip")] if step_time(cost) else []
        rows.append(("Emulator", f"{compute} a step on this computer; not the chip's time"))
    rows.append(("Link", f"{result.link} a round trip; {result.retries:,} retries"))
    rows.append(("Jitter", str(result.jitter)))
    if result.real_time:
        rows.append(("Rate", f"{1 / result.real_time.period:g} Hz"))
    return rows


def verdict_rows(result: LoopResult, checks: Sequence[Check]) -> Rows:
    """Return a row for each check and one for the verdict. `loop_rows` shows the first check."""
    rows = [("Met" if check.passed else "Not met", check.message) for check in checks[1:]]
    rows += [("Not checked", note) for note in unchecked(result, checks)]
    failed = ", ".join(check.name for check in checks if not check.passed)
    return [*rows, ("Verdict", f"Failed: {failed}" if failed else "Passed")]


def footprint_rows(cost: Footprint) -> Rows:
    """Return a row for each part of a footprint that is known."""
    rows = []
    if cost.flash_bytes is not None:
        rows.append(("Flash", f"{cost.flash_bytes:,} bytes, with the serial agent"))
        rows.append(("RAM", f"{cost.ram_bytes:,} bytes, with the agent's buffers but no stack"))
    if cost.instructions is not None:
        time = f" ({step_time(cost)})" if step_time(cost) else ""
        rows.append(("Stack", f"{cost.stack_bytes:,} bytes in a step"))
        rows.append(("Instructions", f"{cost.instructions:,} a step{time}, the worst of a sample"))
    return rows


def step_time(cost: Footprint) -> str:
    """Return the time of a step or its lower bound, or an empty string if neither is known."""
    if cost.microseconds:
        return f"{cost.microseconds:,.0f} us"
    return f"over {int(cost.least_microseconds):,} us" if cost.least_microseconds else ""


def file_rows(files: tuple[Path, ...]) -> Rows:
    """Return the row that lists the files, if there are any."""
    return [("Files", ", ".join(map(str, files)))] if files else []
