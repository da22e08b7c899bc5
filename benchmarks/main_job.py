"""Wall time of whole commands, with empty caches and again. Run it on an idle machine."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from peers import print_rows

TARGETS = {"--help": (None, 0.2), "train neat cartpole": (20, 1.5), "run swing-up": (60, 10)}
CACHES = "NUMBA_CACHE_DIR", "ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR", "XDG_CACHE_HOME"


def seconds(command, folder):
    variables = os.environ | {name: f"{folder}/{name}" for name in CACHES}
    words, began = (
        [Path(sys.executable).with_name("edgeevo"), *command.split()],
        time.perf_counter(),
    )
    subprocess.run(words, cwd=folder, env=variables, check=True, capture_output=True)
    return time.perf_counter() - began


def rows():
    """The table, heading first."""
    table = [("Command", "First time", "Target", "Again", "Target")]
    for command, targets in TARGETS.items():
        with tempfile.TemporaryDirectory() as folder:
            first, again = (f"{seconds(command, folder):.3g} s" for _ in range(2))
        cold, warm = (f"{target} s" if target else "" for target in targets)
        table.append((f"`edgeevo {command}`", first, cold, again, warm))
    return table


if __name__ == "__main__":
    print_rows(rows())
