"""Environments for other people's libraries, kept apart from edgeevo's own."""

import contextlib
import json
import os
import platform
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def environment(name, *requirements, interpreter=sys.executable):
    """The Python of an environment under benchmarks/.peers that holds the requirements."""
    folder = HERE / ".peers" / name
    python, receipt = folder / "bin/python", folder / "requirements.txt"
    if not receipt.exists() or receipt.read_text().split() != list(requirements):
        subprocess.run([interpreter, "-m", "venv", "--clear", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *requirements], check=True)
        receipt.write_text("\n".join(requirements))
    return python


def run_peer(python, script, *arguments):
    """What a script in this folder prints as JSON, run by a peer's Python on one thread."""
    command = [python, HERE / script, *map(str, arguments)]
    printed = subprocess.check_output(command, env={**os.environ, **ONE_THREAD}, text=True)
    return json.loads(printed.splitlines()[-1])


def hardware():
    from llvmlite.binding import get_host_cpu_name

    return f"{platform.machine()} {get_host_cpu_name()}, {os.cpu_count()} cores"


@contextlib.contextmanager
def one_core():
    """Peers inherit it, so none of their threads waits for work on another core at their cost."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def print_rows(table):
    """As Markdown. The first row is the heading."""
    print(f"\n{hardware()}\n")
    for row in (table[0], ["---"] * len(table[0]), *table[1:]):
        print("|", " | ".join(row), "|")
