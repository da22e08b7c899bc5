import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import loky
import numpy as np
import pytest
from support import rigs
from support.commands import facts, refusal
from support.environments import sampler
from support.modules import import_by_path

import edgeevo as ee
from edgeevo.core.jit.rng import seeds
from edgeevo.sim.evaluators import worker_pool
from edgeevo.sim.evaluators.processes import ProcessEvaluator
from edgeevo.sim.evaluators.worker_pool import WorkerPool
from edgeevo.sim.td.jobs import TDBatch, TDRule

HILL = Path(__file__).parents[3] / "examples" / "hill_climb.py"
TINY = ee.Neat(population=10, episodes=1)


def killing_one_worker(mark):
    """A task that kills the first other process to step it."""
    home = os.getpid()

    def strike(_):
        if os.getpid() != home and not mark.exists():
            mark.touch()
            os.kill(os.getpid(), signal.SIGKILL)

    return ee.from_gymnasium(sampler(on_step=strike))


def outcome(task, **options):
    run = ee.train(task, TINY, generations=2, **options)
    return run.champion.digest, run.score, run.returns.tolist()


# The second name can be imported, but as another module.
@pytest.mark.parametrize("name", ["checks.test_slider", "colorsys"])
def test_workers_get_a_plant_from_a_module_that_they_cannot_import(name, monkeypatch):
    task = import_by_path(name, rigs.__file__, monkeypatch).slider
    with loky.ProcessPoolExecutor(1) as pool:
        assert outcome(task, executor=pool) == outcome(task, threads=1)


def test_playing_learning_and_mapping_give_what_lanes_give():
    task = ee.load_task("cartpole")
    learner = ee.Neat(population=7).learner(task, 0)
    given = task, learner.wiring, learner.population.networks
    players, starts = np.int32([6, 0, 0, 3, 2, 5, 5, 1, 4]), seeds(0, 9)
    rate = np.full(9, 0.01, np.float32)
    batch = TDBatch(TDRule(0.9), players[:5], np.array([0, 1, 4, 5, 7, 9]), starts, rate, 10 * rate)

    def results(evaluator):
        return (
            evaluator.play(*given, players, starts),
            evaluator.play(*given, players, starts, exploration=0.3, record=True),
            evaluator.learn(*given, batch, record=True),
            np.concatenate(evaluator.map(lambda _, task, some: some * task.dt, task, 9)),
        )

    with ThreadPoolExecutor(2) as pool, ProcessEvaluator(2, pool) as workers, ee.Lanes(1) as lanes:
        np.testing.assert_equal(results(workers), results(lanes))


def test_a_killed_worker_changes_no_result(tmp_path):
    task = killing_one_worker(tmp_path / "killed")
    with pytest.warns(UserWarning, match="A worker died"):
        assert outcome(task, threads=2) == outcome(task, threads=1)


@pytest.mark.filterwarnings("ignore:A worker died")
def test_a_call_that_kills_every_worker_ends_in_an_error_even_on_the_users_pool():
    with (
        loky.ProcessPoolExecutor(1) as pool,
        WorkerPool(1, pool) as workers,
        pytest.raises(ee.InputError, match="keep dying"),
    ):
        workers.run([lambda: os._exit(1)])


def test_an_environment_registered_on_standard_input_reaches_the_workers():
    script = """
import gymnasium, edgeevo as ee
from support.environments import sampler
gymnasium.register("Mine-v0", sampler(), max_episode_steps=4)
run = ee.train(ee.load_task("gym:Mine-v0"), ee.Neat(population=20), generations=2, threads=2)
print(run.score.mean)
"""
    done = subprocess.run(
        [sys.executable],
        input=script,
        text=True,
        capture_output=True,
        cwd=Path(__file__).parents[2],
    )
    assert done.returncode == 0, done.stderr
    assert 3 < float(done.stdout) <= 4


def test_a_task_that_cannot_be_pickled_is_refused():
    lock = threading.Lock()
    with pytest.raises(ee.InputError, match="--threads 1"):
        outcome(ee.from_gymnasium(sampler(on_step=lambda _: lock)), threads=2)


def test_a_dask_cluster_gives_the_same_results_also_when_a_worker_is_killed(
    tmp_path, capsys, monkeypatch
):
    import distributed

    with distributed.LocalCluster(
        n_workers=1,
        threads_per_worker=2,
        host="127.0.0.1",
        processes=True,
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        local_directory=tmp_path,
    ) as cluster:
        task, address = killing_one_worker(tmp_path / "killed"), cluster.scheduler_address
        with ee.dask_cluster(address) as executor:
            assert outcome(task, executor=executor) == outcome(task, threads=1)
        assert (tmp_path / "killed").exists()

        train = "train", "neat", HILL, "--generations", 2, "--population", 50, "--out"
        facts(capsys, *train, tmp_path / "here")
        facts(capsys, *train, tmp_path / "there", "--scheduler", address)
        here, there = (tmp_path / name / "policy.json" for name in ("here", "there"))
        assert here.read_bytes() == there.read_bytes()

        compare = "compare", HILL, "neat:population=20", "--seeds", 2, "--steps", 50_000, "--out"
        here = facts(capsys, *compare, tmp_path / "here", "--threads", 1)["methods"]
        there = facts(capsys, *compare, tmp_path / "there", "--scheduler", address)["methods"]
        assert [each["score"] for each in here.values()] == [e["score"] for e in there.values()]

        cluster.scale(0)
        cluster.sync(cluster._correct_state)
        monkeypatch.setattr(worker_pool, "PATIENCE", 1.5)
        assert "no worker" in refusal(capsys, "evaluate", tmp_path / "here", "--scheduler", address)
