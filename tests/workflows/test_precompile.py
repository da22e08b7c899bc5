"""The jobs that compile ahead of a first run."""

import subprocess
import sys

import pytest

import edgeevo as ee
from edgeevo.core.jit.decorators import Kernel
from edgeevo.workflows import precompile

COUNT_KERNELS = """
import gc
import edgeevo as ee
from edgeevo.core.jit.decorators import Kernel
from edgeevo.workflows import precompile

def loaded():
    kernels = (each for each in gc.get_objects() if isinstance(each, Kernel))
    used = (each for each in kernels if "dispatcher" in vars(each))
    return {(each.py_func.__name__, types) for each in used for types in each.dispatcher.overloads}

task = ee.load_task("swing-up")
for job in [*precompile._training_jobs(task, ee.Neat()), precompile._step_policy]:
    job()
ahead = loaded()
ee.train(task, generations=20).champion.act([0] * 5)
names = {name for name, _ in ahead}
assert "main_kernel" not in names and {"_reproduce", "_fill_networks", "step_rows"} <= names
assert not [name for name, _ in loaded() - ahead if name in names]
"""


def test_the_jobs_compile_for_the_types_that_a_run_uses():
    subprocess.run([sys.executable, "-c", COUNT_KERNELS], check=True)


@pytest.mark.parametrize(
    ("missing", "threads", "processes"), [(True, 3, 2), (True, 1, 0), (False, 3, 0)]
)
def test_they_take_the_spare_cores_and_end_with_the_run(monkeypatch, missing, threads, processes):
    started, start = [], subprocess.Popen

    def noted(*arguments, **options):
        started.append(start(*arguments, **options))
        return started[-1]

    monkeypatch.setattr(Kernel, "is_missing", missing)
    monkeypatch.setattr(subprocess, "Popen", noted)
    with precompile.precompiling(ee.load_task("pendulum"), ee.Neat(), threads, exports=True):
        assert [each.poll() for each in started] == [None] * processes
    assert all(each.returncode is not None for each in started)


def test_a_run_trains_where_no_process_can_start(monkeypatch, tmp_path):
    task, method = ee.load_task("cartpole"), ee.Neat(population=10)
    monkeypatch.setattr(Kernel, "is_missing", True)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "no-python"))
    with precompile.precompiling(task, method, 2):
        assert ee.train(task, method, generations=1).champion.act([0] * 4) in (0, 1)
