"""Other people's libraries, each in an environment of its own under benchmarks/.peers."""

import json
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import CACHE

SCRIPTS = Path(__file__).parent / "scripts"


class Peer(NamedTuple):
    """A library to compare with. Its side is `scripts/run_<module>.py`, which prints JSON."""

    module: str
    requirements: tuple[str, ...]  # the library itself comes first
    least_python: tuple[int, int] = (3, 11)

    def __str__(self):
        return self.requirements[0].replace("==", " ")

    def run(self, bench, *arguments):
        """Return the result of its script.

        A tiny run installs nothing. If this Python lacks the library, the script is only compiled,
        and the result is None.
        """
        script = SCRIPTS / f"run_{self.module}.py"
        if bench.tiny and not bench.has(self.module, str(self)):
            compile(script.read_bytes(), script, "exec")
            return None
        python = sys.executable if bench.tiny else self.install()
        printed = subprocess.check_output([python, script, *map(str, arguments)], text=True)
        return json.loads(printed.splitlines()[-1])

    def install(self):
        """Make its environment if that is missing or out of date, and return the Python there."""
        folder = CACHE / self.module
        python, receipt = folder / "bin/python", folder / "requirements.txt"
        if not receipt.exists() or tuple(receipt.read_text().split()) != self.requirements:
            base = sys.executable
            if sys.version_info < self.least_python:
                base = "python{}.{}".format(*self.least_python)
            subprocess.run([base, "-m", "venv", "--clear", folder], check=True)
            subprocess.run([python, "-m", "pip", "install", "-q", *self.requirements], check=True)
            receipt.write_text("\n".join(self.requirements))
        return python


NEAT_PYTHON = Peer("neat", ("neat-python==2.0.0", "gymnasium==1.4.0"))
RADIATE = Peer("radiate", ("radiate==0.0.16", "numpy"), least_python=(3, 12))
EVOSAX = Peer("evosax", ("evosax==0.3.2", "gymnax==1.1.0", "jax==0.10.2"))
REJAX = Peer("rejax", ("rejax==0.1.3", "gymnax==1.1.0", "jax==0.10.2"))
JAX_SYSID = Peer("jax_sysid", ("jax-sysid==1.1.0",))
SB3 = Peer("stable_baselines3", ("stable-baselines3==2.9.2", "gymnasium==1.4.0", "torch==2.13.0"))
