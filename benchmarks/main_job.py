"""Wall time of `edgeevo run swing-up` with empty caches, and again. Run it on an idle machine."""

import json
import os
import subprocess
import sys
import tempfile
import time

LIMITS = {"first": 60, "second": 10}

if __name__ == "__main__":
    passed = True
    with tempfile.TemporaryDirectory() as folder:
        caches = (
            "NUMBA_CACHE_DIR",
            "ZIG_GLOBAL_CACHE_DIR",
            "ZIG_LOCAL_CACHE_DIR",
            "XDG_CACHE_HOME",
        )
        variables = os.environ | {name: f"{folder}/{name}" for name in caches}
        for name, limit in LIMITS.items():
            command = [sys.executable, "-m", "edgeevo", "run", "swing-up", "--json"]
            began = time.perf_counter()
            result = json.loads(subprocess.check_output(command, cwd=folder, env=variables))
            seconds = time.perf_counter() - began
            print(
                f"{name}: {seconds:.1f} s, of which training {result['seconds']:.1f} s and "
                f"compiling {result['compile_seconds']:.1f} s; {result['mismatches']} mismatches"
            )
            passed &= seconds < limit
    sys.exit(not passed)
