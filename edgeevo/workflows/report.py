"""Writing the HTML report of a run folder or a policy file, and storing board tests for it."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import msgspec

from edgeevo.core.files import kinds
from edgeevo.core.files.access import require_replaceable, write_atomically
from edgeevo.core.limits import EPISODES, require_within
from edgeevo.core.policy import Policy
from edgeevo.core.policy_file import POLICY_FILE, load_policy
from edgeevo.hil.checks import Check
from edgeevo.report.collect import EpisodeCollector
from edgeevo.report.page import Page
from edgeevo.report.previous_page import read_previous_page
from edgeevo.report.sections import training
from edgeevo.report.sections.boards import BoardTest, add_test, read_tests
from edgeevo.report.sections.summary import current_exports
from edgeevo.sim.compatibility import differences, listed, require_playable
from edgeevo.sim.evaluators.threads import Lanes
from edgeevo.sim.loading import TRACE_SUFFIXES
from edgeevo.sim.origin import own_task, with_frame_skip_of
from edgeevo.sim.task import Task
from edgeevo.training import run_folder
from edgeevo.training.run_folder import BOARD_TESTS_FILE, REPORT_FILE

if TYPE_CHECKING:  # a page alone needs no board, and those are slow to import
    from edgeevo.workflows.hil import LoopResult

PathName = str | PathLike[str]
Content = TypeVar("Content")


class ReportFiles(NamedTuple):
    """The paths of a policy's report and of its stored board tests."""

    name: str
    folder: Path | None  # the run folder, if the policy is a run's champion
    page: Path
    tests: Path

    @classmethod
    def in_folder(cls, folder: Path) -> "ReportFiles":
        """Return the paths within a run folder."""
        return cls(folder.resolve().name, folder, folder / REPORT_FILE, folder / BOARD_TESTS_FILE)

    @classmethod
    def of(cls, policy: PathName) -> "ReportFiles":
        """Return the paths for a run folder or a policy file."""
        path = Path(policy)
        if path.is_dir() or path.name == POLICY_FILE:
            return cls.in_folder(path if path.is_dir() else path.parent)
        page = path.with_name(f"{path.stem}.{REPORT_FILE}")
        return cls(path.name, None, page, path.with_name(f"{path.stem}.{BOARD_TESTS_FILE}"))

    def require_replaceable(self, *, page: bool = True) -> None:
        """Refuse a file of the user's at these paths, before any training or test is done."""
        if page:
            require_replaceable(kinds.REPORT, self.page)
        require_replaceable(kinds.BOARD_TESTS, self.tests)
        read_tests(self.tests, digest="")


def write_report(
    policy: PathName,
    out: PathName | None = None,
    *,
    task: Task | None = None,
    beside: PathName | None = None,
    episodes: int | None = None,
    stress: bool = True,
    threads: int | None = None,
    keep: bool = False,
) -> Path:
    """Write a policy's report as one self-contained HTML file, and return its path.

    Whatever cannot be read or simulated is named on the page, which still shows the rest. If the
    file already holds a report of this policy, its stress test and its comparison with a second
    policy are kept, unless they are made again or `task` or `episodes` is given.

    ```python
    ee.write_report("runs/robust", beside="runs/nominal")
    ```

    Args:
        policy: A run folder or a policy file.
        out: The file to write. By default `report.html` in a run folder, or `NAME.report.html`
            beside `NAME.json`.
        task: The task to simulate. By default, the one that the policy was trained on.
        beside: A second policy, to score, replay and stress on the same episodes.
        episodes: How many episodes to run for the policy and for each baseline. By default, as many
            as take about a second.
        stress: Whether to run the stress test, which takes most of the time.
        threads: How many threads to use. By default, one per core.
        keep: Whether to keep those parts of the previous report even if `task` or `episodes` is
            given.
    """
    files, controller = ReportFiles.of(policy), load_policy(policy)
    path = files.page if out is None else Path(out)
    require_replaceable(kinds.REPORT, path)
    others = {ReportFiles.of(beside).name: load_policy(beside)} if beside else {}
    if episodes is not None:
        require_within("episodes", episodes, 1, EPISODES)
    page = Page(controller, files.name, _title(task.source if task else controller.origin.task))
    if files.folder and controller.origin.method != "import":
        _add_training(page, files.folder)
    with page.noting("Board tests are missing."):
        page.tests = read_tests(files.tests, controller.digest.hex())
    page.policy_file = POLICY_FILE if files.folder else files.name
    if files.folder:
        page.exports = current_exports(files.folder, controller, page.tests)
    if keep or (task is None and episodes is None):
        with page.noting("Nothing is kept from the earlier page."):
            page.previous = read_previous_page(path, controller)
    if page.previous.has_comparison and not others:  # new episodes would lack the second policy
        page.kept = set(page.previous.sections)
        stress = stress and "stress" not in page.kept
    plant = _task_to_simulate(page, task)
    if (
        plant
        and plant.backend.may_drive_hardware
        and page.summary
        and page.summary.total_episodes
        and not episodes
    ):
        page.notices.append(
            "No episode was run for this page, since the run had a low budget and a Gymnasium "
            "environment may drive a real machine. `edgeevo report --episodes N` runs some."
        )
    elif plant:
        for other in others.values():
            require_playable(other, plant)
        with Lanes(threads) as evaluator, page.noting("Not every episode could be run."):
            EpisodeCollector(page, plant, episodes, evaluator).fill(others, with_stress=stress)
    write_atomically(path, page.html())
    return path


def keep_board_test(policy: PathName, result: "LoopResult", checks: Sequence[Check] = ()) -> None:
    """Store the result of `run_in_the_loop` beside a policy, so that its report shows it.

    Args:
        policy: A run folder or a policy file.
        result: The result of the test.
        checks: What `Requirements.judge` returned. By default, the default requirements are
            checked.
    """
    from edgeevo.workflows.hil_checks import Requirements

    checks = checks or Requirements().judge(result)
    facts = {**vars(result), **asdict(result.footprint), **asdict(result.score)}
    facts |= {
        "score": result.score.mean,
        "steps": result.steps,
        "task": _title(result.task),
        "period": result.real_time.period if result.real_time else None,
        "failures": [check.message for check in checks if not check.passed],
        "checks": [check.name for check in checks],
        "failed_checks": [check.name for check in checks if not check.passed],
    }
    if on_host := result.same_on_host:
        facts |= {"score_on_host": on_host.mean, "success_on_host": on_host.success}
    add_test(ReportFiles.of(policy).tests, msgspec.convert(facts, BoardTest))


def _title(source: str) -> str:
    """Return a task's name without its folders, which should not be in a page that is shared."""
    is_file = ".py:" in source or source.lower().endswith(TRACE_SUFFIXES)
    return Path(source).name.removesuffix(":task") if is_file else source


def _add_training(page: Page, folder: Path) -> None:
    """Add what the run folder has. An interrupted run has no summary, and only NEAT has species."""

    def read(name: str, reader: Callable[[Path], Content]) -> Content | None:
        with page.noting("Part of the training is missing."):
            return reader(folder / name) if (folder / name).exists() else None
        return None

    page.summary = read(run_folder.SUMMARY, training.read_summary)
    page.settings = read(run_folder.SETTINGS, training.read_method_settings) or {}
    page.species = read(run_folder.SPECIES, training.species_chart)
    if history := read(run_folder.HISTORY, training.read_history):
        page.history = training.history_charts(history)
        page.sizes = read(run_folder.SIZES, partial(training.sizes_chart, history=history))


def _task_to_simulate(page: Page, given: Task | None) -> Task | None:
    """Return the task to simulate, or add a notice and return None if the policy's own fails.

    A `given` task that the policy cannot control is refused.
    """
    policy, origin = page.policy, page.policy.origin
    if given:
        require_playable(policy, given)
    with page.noting("There is no replay, no baseline and no stress test."):
        task = with_frame_skip_of(origin, given) if given else own_task(policy)
        require_playable(policy, task)
        if notice := _task_notice(policy, task, page.task):
            page.notices.append(notice)
            page.other_plant = True
        return task
    return None


def _task_notice(policy: Policy, task: Task, title: str) -> str:
    """Return a notice, or an empty string if this is the task that the policy was trained on."""
    trained_on = policy.origin.task
    sections = "The score, the replay, the baselines and the stress test are of"
    if trained_on not in ("", task.source):
        found = listed(differences(policy, task))
        other = title or "another plant"
        return (
            f"This policy was trained on {_title(trained_on)}. {sections} {other}. {found}".strip()
        )
    if found := listed(differences(policy, task, code=bool(trained_on))):
        changed = f"The plant {title} has changed since this policy was made."
        return f"{changed} {found} {sections} the plant as it is now."
    return ""
