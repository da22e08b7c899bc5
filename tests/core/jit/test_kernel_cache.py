"""The cache of kernels never serves old or damaged code."""

import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import edgeevo
from edgeevo.core.jit import decorators, simd
from edgeevo.core.jit.fingerprint import fingerprint

PROGRAM = """
from numba import types
from edgeevo.core.jit.decorators import Kernel, compiled, intrinsic
import helper

@intrinsic
def combine(_, one, other):
    return one(one, other), lambda context, builder, signature, values: helper.emit(builder, values)

def quotient(one, other):
    return one / other

divide = compiled(quotient, **helper.STEP)

def main(one, other):
    return combine(one, other), divide(one, other) * other - one, (one + 1e30) - 1e30

kernel = Kernel(main, **helper.KERNEL)
print(*kernel(1.0, 49.0), sum(kernel.dispatcher.stats.cache_hits.values()))
"""


def run(folder, instruction="fadd", step="{}", kernel="{}"):
    """The three results, and whether they came from the cache."""
    if not (folder / "program.py").exists():
        (folder / "program.py").write_text(PROGRAM)
    (folder / "helper.py").write_text(
        f"STEP, KERNEL = {step}, {kernel}\n"
        f"def emit(builder, values):\n    return builder.{instruction}(*values)\n"
    )
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(folder / "cache")}
    command = [sys.executable, "-B", folder / "program.py"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return [float(word) for word in done.stdout.split()]


def test_an_edit_to_an_intrinsics_helper_or_to_an_option_takes_effect(tmp_path):
    first = run(tmp_path)
    assert first == [50, 1 / 49 * 49 - 1, 0, 0]
    assert run(tmp_path) == [*first[:3], 1]
    assert run(tmp_path, "fsub")[0] == -48
    assert run(tmp_path, kernel="{'fastmath': True}")[2:] == [1, 0]
    assert run(tmp_path, step="{'fastmath': True}")[3] == 0


def test_damaged_files_are_compiled_again_and_replaced(tmp_path):
    first = run(tmp_path)

    def blank_the_code(data):
        start = data.index(b"\x7fELF") if b"\x7fELF" in data else len(data) // 4
        return data[:start] + bytes(1024) + data[start + 1024 :]

    for pattern, damage in [
        ("*.nbi", lambda _: b""),
        ("*.nbc", lambda data: data[:100]),
        ("*.nbc", blank_the_code),
    ]:
        (file,) = (tmp_path / "cache").rglob(pattern)
        file.write_bytes(damage(file.read_bytes()))
        assert run(tmp_path) == first
    assert run(tmp_path) == [*first[:3], 1]


def test_a_cache_that_cannot_be_written_only_costs_time(tmp_path):
    first = run(tmp_path)
    (file,) = (tmp_path / "cache").rglob("*.nbc")
    file.unlink()
    file.mkdir()
    assert run(tmp_path) == first


def test_the_helpers_of_our_own_intrinsics_count(monkeypatch):
    def name():
        return decorators.Kernel(lambda rows: simd.dot(rows, rows)).uncached().py_func.__qualname__

    before = name()
    monkeypatch.setattr(simd, "_emit_fma", lambda builder, *operands: operands[0])
    assert name() != before


def test_every_module_that_extends_numba_is_part_of_the_key():
    from edgeevo.core.jit.kernel_cache import EXTENSIONS

    extends = re.compile(r"numba\.extending|^from numba\.core import .*\bcompiler\b", re.MULTILINE)
    files = (
        Path(folder, name)
        for folder, _, names in os.walk(Path(edgeevo.__file__).parent, followlinks=True)
        for name in names
        if name.endswith(".py")
    )
    found = {file.resolve() for file in files if extends.search(file.read_text("utf-8"))}
    listed = {Path(importlib.util.find_spec(name).origin).resolve() for name in EXTENSIONS}
    assert found and found <= listed


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="It is a digest of 3.11's bytecode.")
def test_a_plant_keeps_the_digest_that_stored_runs_hold():
    scope = {}
    exec("import math\nG = (9.8, [1])\ndef f(x, y=2):\n    return math.sin(x) * G[0]", scope)
    assert fingerprint((scope["f"], None), 200, 1) == "1718e586f7cc0e2ef4c0"


UNTRACED_PLANT = """
import sys
import numpy as np
import edgeevo as ee
from edgeevo.sim.plants.compile import compile_plant

def step(state, push, p, random):
    seen, guess = {1.5}, 1.0
    while guess < 40 * abs(state[0]):
        seen.add(guess)
        guess *= 2
    speed = np.linalg.solve(np.eye(2) * len(seen), np.array([push, 1.0]))[0]
    return (state[0] + speed,), speed, False

task = ee.Task(lambda p, random: (random.random(),), step, action=ee.Continuous(-1, 1), max_steps=5)
run = ee.train(task, ee.Es(plain=True), generations=1)
print(task.backend.name, run.score.mean, len(compile_plant(task).step.stats.cache_hits))
print("numba.np.polynomial" in sys.modules)
"""


def test_a_cached_plant_runs_as_before_without_setting_up_the_compiler(tmp_path):
    (tmp_path / "plant.py").write_text(UNTRACED_PLANT)
    command = [sys.executable, tmp_path / "plant.py"]
    first, second = (subprocess.check_output(command, text=True).split() for _ in range(2))
    assert first[:2] == second[:2]
    assert [second[0], *second[2:]] == ["numba", "1", "False"]
