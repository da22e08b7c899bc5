"""The report: one HTML page from a run folder, or from a policy file alone."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from edgeevo.core.errors import InputError
from edgeevo.core.files import write_whole
from edgeevo.core.policy import Policy
from edgeevo.core.policy_file import POLICY_FILE, load_policy
from edgeevo.report import learning, rivals
from edgeevo.report.board_tests import BoardTest, add_test, read_tests
from edgeevo.report.page import SIGNATURE, Page
from edgeevo.report.replay import SCENES, film, player_data
from edgeevo.sim.lanes import Lanes
from edgeevo.sim.loading import at_pace_of, has_changed, task_from
from edgeevo.sim.scoring import require_fit, scoring_seeds
from edgeevo.sim.task import Task
from edgeevo.training.folder import HISTORY, SETTINGS, SUMMARY
from edgeevo.workflows.hil import LoopResult
from edgeevo.workflows.overwriting import require_ours
from edgeevo.workflows.verdict import Check

REPORT, BOARD_TESTS = "report.html", "boards.json"
OURS, IDLE = "this policy", "always the safe action"

Location = str | PathLike[str]


class Files(NamedTuple):
    """Where a policy's page and its board tests go."""

    name: str
    folder: Path | None  # of its run
    page: Path
    tests: Path

    @classmethod
    def in_folder(cls, folder: Path) -> "Files":
        return cls(folder.resolve().name, folder, folder / REPORT, folder / BOARD_TESTS)

    @classmethod
    def of(cls, policy: Location) -> "Files":
        path = Path(policy)
        if path.is_dir() or path.name == POLICY_FILE:
            return cls.in_folder(path if path.is_dir() else path.parent)
        page, tests = (path.with_name(f"{path.stem}.{name}") for name in (REPORT, BOARD_TESTS))
        return cls(path.name, None, page, tests)

    def require_room(self, *, page: bool = True) -> None:
        """Refuse now, and not after training or a test, if a file of the user's is in the way."""
        require_ours([self.page] * page, SIGNATURE)
        read_tests(self.tests, digest="")


def write_report(
    policy: Location,
    out: Location | None = None,
    *,
    task: Task | None = None,
    beside: Location | None = None,
    episodes: int | None = None,
    threads: int | None = None,
) -> Path:
    """Write the page of a run folder or a policy file, and return its path.

    What cannot be read or played is named on the page, which shows the rest.

    Args:
        out: By default `report.html` in a run folder, and `NAME.report.html` beside `NAME.json`.
        task: The plant, if not the one that the policy names.
        beside: A second policy, to score, replay and stress on the same episodes.
        episodes: For the policy and each baseline. By default, as many as are quick.
    """
    files, ours = Files.of(policy), load_policy(policy)
    path = files.page if out is None else Path(out)
    require_ours([path], SIGNATURE)
    others = {Files.of(beside).name: load_policy(beside)} if beside else {}
    if episodes is not None:
        scoring_seeds(0, episodes)
    page = Page(ours, files.name, _title(task.source if task else ours.origin.task))
    if files.folder and ours.origin.method != "import":
        _add_training(page, files.folder)
    with _noting(page, "Board tests are missing."):
        page.tests = read_tests(files.tests, ours.digest.hex())
    if plant := _plant(page, task):
        for other in others.values():
            require_fit(other, plant)
        with Lanes(threads) as lanes, _noting(page, "Not every episode could be played."):
            _add_episodes(page, plant, others, episodes, lanes)
    write_whole(path, page.html())
    return path


def keep_board_test(policy: Location, result: LoopResult, checks: Sequence[Check] = ()) -> None:
    """Keep what `run_in_the_loop` found beside the policy, so that its report shows it."""
    facts = {**vars(result), **asdict(result.footprint), **asdict(result.score)}
    facts |= {
        "score": result.score.mean,
        "steps": result.steps,
        "task": _title(result.task),
        "period": result.real_time.period if result.real_time else None,
        "failures": [check.message for check in checks if not check.passed],
    }
    add_test(Files.of(policy).tests, msgspec.convert(facts, BoardTest))


def _title(source: str) -> str:
    """Without the folders of a plant's path, since pages get passed on."""
    return Path(source).name.removesuffix(":task") if ".py:" in source else source


@contextlib.contextmanager
def _noting(page: Page, consequence: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        page.notices.append(f"{consequence} {error}")


def _add_training(page: Page, folder: Path) -> None:
    """A run that was interrupted has no summary, and only NEAT has species and sizes."""
    links = page.policy.network.links
    for file, field, read in (
        (SUMMARY, "summary", learning.read_summary),
        (SETTINGS, "settings", learning.read_method_settings),
        (HISTORY, "history", learning.history_charts),
        ("species.csv", "species", learning.species_chart),
        ("sizes.csv", "sizes", lambda path: learning.sizes_chart(path, links)),
    ):
        if (folder / file).exists():
            with _noting(page, "Part of the training is missing."):
                setattr(page, field, read(folder / file))


def _plant(page: Page, given: Task | None) -> Task | None:
    """None, with a notice, if the policy's own cannot be played. A `given` one has to fit."""
    policy = page.policy
    if given:
        require_fit(policy, given)
        return at_pace_of(policy.origin, given)
    with _noting(page, "There is no replay, no baseline and no stress test."):
        task = task_from(policy.origin)
        require_fit(policy, task)
        if has_changed(task, policy.origin):
            page.notices.append(
                f"The plant {page.task} has changed since this policy was made. The replay, the "
                "baselines and the stress test are of the plant as it is now."
            )
        return task
    return None


def _add_episodes(
    page: Page, task: Task, others: dict[str, Policy], episodes: int | None, lanes: Lanes
) -> None:
    ours, both = page.policy, [page.policy, *others.values()]
    count = episodes or min(rivals.affordable_episodes(each, task) for each in both)
    seeds = scoring_seeds(ours.origin.seed or 0, max(1, count))
    shown = {"An episode": 0}
    if count:
        policies = {OURS: (ours, "c0"), **{name: (each, "c1") for name, each in others.items()}}
        compared = len(policies)
        policies[IDLE] = rivals.idle_policy(ours, task), "muted"
        page.rivals = rivals.rivals(policies, task, seeds, episodes or rivals.FEW, lanes)
        if np.ptp(returns := page.rivals[0].returns):
            order = np.argsort(returns, kind="stable").tolist()
            shown = {"Median episode": order[count // 2], f"Worst of {count:,}": order[0]}
            page.spread = rivals.spread_chart(page.rivals[:compared])
    else:
        page.notices.append(
            "There is no baseline and no stress test, since this policy's episodes take long. "
            "`edgeevo report --episodes N` plays them all the same."
        )
    first = next(iter(shown.values()))
    wanted = [(title, ours, episode) for title, episode in shown.items()]
    wanted += [(f"{name}, from the same start", each, first) for name, each in others.items()]
    page.takes = [
        film(title, each, task, int(seeds[episode]), rivals.affordable_steps(each, task))
        for title, each, episode in wanted
    ]
    page.player_data, page.animated = player_data(page.takes, ours, task), task.source in SCENES
