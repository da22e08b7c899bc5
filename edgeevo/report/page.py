"""The content of a report, and its rendering as one HTML file with styles and scripts inside."""

import base64
import contextlib
import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib import resources
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from edgeevo.core.errors import InputError
from edgeevo.core.files.kinds import REPORT_SIGNATURE
from edgeevo.core.files.template_cache import TemplateCache
from edgeevo.core.policy import Policy
from edgeevo.hil.checks import MIN_SUCCESS
from edgeevo.report.previous_page import PreviousPage
from edgeevo.report.sections.baselines import ALWAYS_SAFE, ControllerResult, NamedPolicy
from edgeevo.report.sections.boards import BoardTest
from edgeevo.report.sections.network import draw_network
from edgeevo.report.sections.replay import Replay
from edgeevo.report.sections.schedule import ScheduleSection
from edgeevo.report.sections.step_responses import StepResponses
from edgeevo.report.sections.stress import SweepChart
from edgeevo.report.sections.summary import RELIABLE, Lead, leads
from edgeevo.report.sections.training import RunSummary
from edgeevo.report.svg_charts import GRID, Chart, Scale, short
from edgeevo.sim.analysis.stress import Stress
from edgeevo.sim.evaluation import Score


@dataclass
class Page:
    """Everything that a report can show. A section with no content is left out."""

    policy: Policy
    name: str  # of its folder or file
    task: str
    notices: list[str] = field(default_factory=list)  # what is missing or doubtful, and why
    policy_file: str = ""  # its name, without folders
    exports: dict[str, str] = field(default_factory=dict)  # the precision of those beside it
    summary: RunSummary | None = None
    other_plant: bool = False  # the plant differs from training's, so the summary's score is stale
    settings: dict[str, Any] = field(default_factory=dict)
    history: list[Chart] = field(default_factory=list)
    species: Chart | None = None
    sizes: Chart | None = None
    results: list[ControllerResult] = field(default_factory=list)
    returns: Chart | None = None
    steps: StepResponses | None = None
    replays: list[Replay] = field(default_factory=list)
    player_data: str = ""
    animated: bool = False
    schedule: ScheduleSection | None = None
    stress_tests: list[tuple[NamedPolicy, Stress]] = field(default_factory=list)
    stress_is_slow: bool = False  # the stress test was left out to save time
    sweep_charts: list[SweepChart] = field(default_factory=list)
    tests: list[BoardTest] = field(default_factory=list)
    previous: PreviousPage = field(default_factory=lambda: PreviousPage({}, Markup()))
    kept: set[str] = field(default_factory=set)  # sections of `previous` that replace new ones

    @contextlib.contextmanager
    def noting(self, consequence: str) -> Iterator[None]:
        """Turn an InputError into a notice, so that the rest of the page is still made."""
        try:
            yield
        except InputError as error:
            self.notices.append(f"{consequence} {error}")

    def html(self) -> bytes:
        """Render the page."""
        period = self.policy.origin.dt
        fresh = self.results[0].score if self.results else None
        score = (fresh or self.summary) if self.other_plant else (self.summary or fresh)
        others = leads(self.results)
        idle = [each for each in others if each.name == ALWAYS_SAFE]
        return render(
            "page.html.jinja",
            vars(self),
            score=score,
            poor=_is_poor(score, idle),
            idle=idle,
            rivals=[each for each in others if each.name != ALWAYS_SAFE],
            tests=[
                test.with_default_checks(period, score if test.task == self.task else None)
                for test in self.tests
            ],
            kept=self._kept_sections(),
            diagram=draw_network(self.policy),
            script=_source("scenes.js") + _source("replay.js") + _source("network.js"),
        )

    def _kept_sections(self) -> dict[str, Markup]:
        """Return the previous page's sections that are `kept` or that have no new content."""
        new = {"replay": self.replays, "baselines": self.results, "stress": self.stress_tests}
        sections = self.previous.sections.items()
        return {id: body for id, body in sections if id in self.kept or not new[id]}


def _is_poor(score: Score | RunSummary | None, idle: list[Lead]) -> bool:
    """Return whether most episodes fail or, without `success`, the safe action does as well."""
    if score and score.success is not None:
        return score.success < MIN_SUCCESS
    return any(each.lead <= 0 for each in idle)


def render(
    template: str, content: dict[str, Any], signature: bytes = REPORT_SIGNATURE, **more: Any
) -> bytes:
    """Return an HTML file with the report's styles, which starts with the signature of its kind."""
    text = _templates.get_template(template).render(content, style=_source("page.css"), **more)
    return signature + b"\n" + text.encode(errors="replace")  # a path may not be UTF-8


def _source(name: str) -> Markup:
    return Markup(resources.files("edgeevo.report").joinpath("templates", name).read_text("utf-8"))


def _fingerprint(source: str) -> str:
    """Return the hash by which the Content-Security-Policy allows our own style or script."""
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()


def _figure(value: float | None, digits: int = 5) -> str:
    """Format a measured number: 1234.5678 is 1,234.6, and 123456.78 is 123,457."""
    if value is None or math.isnan(value):
        return "\N{EN DASH}"
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e12 else f"{value:,.{digits}g}"


def _percent(share: float | None) -> str:
    """Format a share as a percentage. It is rounded down, so 100% means all."""
    return _figure(None) if share is None else f"{math.floor(1000 * share + 1e-6) / 10:g}%"


def _duration(seconds: float) -> str:
    for size, unit in ((3600, "h"), (1, "s"), (1e-3, "ms")):
        if seconds >= size:
            return f"{_figure(seconds / size, 3)} {unit}"
    return f"{seconds * 1e6:.3g} \N{MICRO SIGN}s"


def _counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


_templates = Environment(
    loader=PackageLoader("edgeevo.report"),
    autoescape=True,  # which is what keeps users' names and units text
    bytecode_cache=TemplateCache(),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals.update(GRID=GRID, RELIABLE=RELIABLE, Scale=Scale)
_templates.filters.update(
    counted=_counted,
    duration=_duration,
    figure=_figure,
    fingerprint=_fingerprint,
    percent=_percent,
    short=short,
)
