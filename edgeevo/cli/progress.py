"""The live display of training, on standard error."""

import contextlib
import math
import time
from collections.abc import Iterator

from rich.text import Text

from edgeevo.cli.output import console
from edgeevo.training.search import Standing
from edgeevo.training.sitting import Watcher

BARS = "▁▂▃▄▅▆▇█"
CURVE_WIDTH = 24


@contextlib.contextmanager
def watching() -> Iterator[Watcher]:
    """One line that changes in place on a terminal, or a line every few seconds in a log."""
    screen = console(stderr=True)
    period, shown = 0.1 if screen.is_terminal else 5.0, -math.inf
    scores: list[float] = []

    def watch(standing: Standing) -> None:
        nonlocal shown
        if standing.champion is None or time.monotonic() - shown < period:
            return
        shown = time.monotonic()
        scores.append(standing.champion.score)
        if screen.is_terminal:
            status.update(Text(f"{describe(standing)}  {curve(scores)}", no_wrap=True))
        else:
            screen.print(describe(standing), soft_wrap=True)

    with screen.status("Compiling; only the first run takes long") as status:
        yield watch


def describe(standing: Standing) -> str:
    tally, champion = standing.tally, standing.champion
    assert champion
    measure = "best" if champion.worst == 1 else f"best, in its worst {champion.worst:.0%},"
    return (
        f"generation {tally.generations:,}  {measure} {champion.score:.5g}  "
        f"{champion.network.links} links  {tally.steps / 1e6:,.1f}M steps  {tally.seconds:.1f} s"
    )


def curve(scores: list[float]) -> str:
    """The best score so far, over time."""
    shown = scores[:: math.ceil(len(scores) / CURVE_WIDTH)]
    low, span = min(shown), max(shown) - min(shown) or 1.0
    return "".join(BARS[round((score - low) / span * (len(BARS) - 1))] for score in shown)
