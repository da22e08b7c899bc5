"""What every benchmark shares: its registration, its sizes, its tables and its targets."""

from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
CACHE = ROOT / "benchmarks" / ".peers"  # other libraries and commits, which git ignores


class Benchmark(NamedTuple):
    group: str
    name: str
    function: Callable[["Bench"], None]


BENCHMARKS: list[Benchmark] = []


def benchmark(function):
    """Register a function under its own name, in the group whose folder holds it."""
    group = function.__module__.split(".")[1]
    BENCHMARKS.append(Benchmark(group, function.__name__.replace("_", "-"), function))
    return function


class Bench:
    """One run of one benchmark: the options that it reads, and the results that it reports."""

    def __init__(self, options):
        self.options, self.tiny = options, options.tiny
        self.missed, self.skipped = False, set()
        self._columns = 0

    def size(self, full, tiny):
        """Return the setting for a full run, or for a tiny one."""
        return tiny if self.tiny else full

    def budget(self, **limits):
        """Return the limits to give `train`. A tiny run has one generation, whatever they are."""
        return self.size(limits, {"generations": 1})

    def seeds(self, count):
        """Return the seeds that were asked for, or else the first `count`."""
        return self.options.seeds or range(self.size(count, 1))

    def rows(self, names, tiny=None):
        """Return the names that `--only` asks for, or else all, or in a tiny run those given."""
        if not self.options.only:
            return list(self.size(names, tiny or names))
        chosen = [name for name in names if name in self.options.only]
        if not chosen:
            raise SystemExit(f"--only names none of this benchmark's rows: {', '.join(names)}")
        return chosen

    def has(self, module, requirement):
        """Return whether a module is installed, and report its requirement as skipped if not."""
        if find_spec(module):
            return True
        self.skipped.add(requirement)
        return False

    def table(self, *heading):
        """Begin a Markdown table."""
        print()
        self._columns = len(heading)
        self.row(*heading)
        self.row(*["---"] * len(heading))

    def row(self, *cells):
        """Print a row at once, since the next may take minutes. Missing cells are left empty."""
        cells += ("",) * (self._columns - len(cells))
        print("|", " | ".join(map(str, cells)), "|", flush=True)

    def note(self, text):
        """Print a paragraph between tables."""
        print(f"\n{text}", flush=True)

    def target(self, met):
        """Record whether a target is met, and return the cell that says so."""
        if self.tiny:
            return "not judged"
        if not met:
            self.missed = True
        return "yes" if met else "NO"
