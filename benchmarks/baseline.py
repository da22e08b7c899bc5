"""An earlier commit of edgeevo, so that a speed can be given as a ratio that one run measured.

Both sides run from source, in processes of their own, with this Python's libraries.
"""

import compileall
import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.harness import CACHE, ROOT
from benchmarks.measuring import interleaved

PACKAGES = "edgeevo", "firmware_export", "hil", "sim"


def trees(bench):
    """Return the folders of this checkout and of `--against`, each with its bytecode compiled.

    The second is left out of a tiny run, and of a checkout whose history lacks that commit.
    """
    if bench.tiny:
        return [ROOT]
    other = _extracted(bench.options.against)
    if not other:
        bench.skipped.add(f"commit {bench.options.against} (not in the git history)")
    found = [ROOT, other] if other else [ROOT]
    for tree in found:
        for package in PACKAGES:
            compileall.compile_dir(tree / package, quiet=1)
    return found


def _extracted(commit):
    """Return the commit's folder, or None. It is kept between runs, with its compiled kernels."""
    git = partial(subprocess.check_output, cwd=ROOT, stderr=subprocess.DEVNULL)
    try:
        name = git(["git", "rev-parse", "--verify", f"{commit}^{{commit}}"], text=True).strip()
    except (OSError, subprocess.CalledProcessError):
        return None
    tree = CACHE / f"edgeevo-{name[:12]}"
    if not tree.exists():
        CACHE.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:  # so none is ever half written
            with tarfile.open(fileobj=io.BytesIO(git(["git", "archive", name, *PACKAGES]))) as tar:
                tar.extractall(Path(scratch, "tree"), filter="data")
            Path(scratch, "tree").rename(tree)
    return tree


def run_python(tree, *arguments, cwd=None, **variables):
    """Run Python with the edgeevo of a tree and these environment variables. Return its output."""
    command = [sys.executable, "-P", *map(str, arguments)]  # -P keeps the current folder out
    variables = os.environ | variables | {"PYTHONPATH": str(tree)}
    process = subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True)
    if process.returncode:
        raise RuntimeError(f"{' '.join(command)} failed in {tree}:\n{process.stderr}")
    return process.stdout


def on_both(bench, measure):
    """Return the results of `measure(tree)` here and in the baseline, over `--repeats` turns.

    The baseline's are None where `trees` leaves it out.
    """
    sides = [partial(measure, tree) for tree in trees(bench)]
    ours, *theirs = interleaved(sides, bench.size(bench.options.repeats, 1))
    return ours, theirs[0] if theirs else None


def script_result(tree, script, *arguments):
    """Return the JSON that a script prints last, when it runs with the edgeevo of a tree."""
    return json.loads(run_python(tree, script, *arguments).splitlines()[-1])
