import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
from support.commands import facts, refusal

import edgeevo as ee
from edgeevo.cli import main
from edgeevo.core.jit.rng import Purpose, derive_seed, seeds
from edgeevo.training import history


def table(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def files_of(folder):
    tables = folder / "sizes.csv", folder / "species.csv"
    return {file.name: file.read_bytes() for file in (*tables, *folder.glob("sizes/*"))}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    task, out = ee.load_task("mountain-car"), tmp_path_factory.mktemp("sizes")
    return ee.train(task, ee.Neat(pruning=2, plain=True), generations=60, out=out, threads=1)


def test_each_size_is_a_policy_that_scores_what_the_table_says(run):
    task, rows = ee.load_task("mountain-car"), table(run.folder / "sizes.csv")
    starts = seeds(derive_seed(0, Purpose.VALIDATION), 512)
    for row, size in zip(rows, run.sizes, strict=True):
        policy = ee.load_policy(run.folder / row["file"])
        players = np.zeros(512, np.int32)
        played = ee.Lanes(1).play(task, policy.wiring, policy.networks, players, starts)
        assert (int(row["links"]), int(row["hidden"])) == (policy.network.links, size.hidden)
        assert float(row["score"]) == pytest.approx(played.returns.mean())
        assert float(row["success"]) == pytest.approx(played.succeeded.mean())
        assert policy.digest == size.policy.digest
    assert len(rows) == len(list(run.folder.glob("sizes/*")))
    assert (np.diff([(size.links, size.score) for size in run.sizes], axis=0) > 0).all()
    assert run.sizes[-1].score >= run.history[-1]["champion"]


def test_pruning_finds_much_smaller_policies_and_leaves_the_search_alone(run):
    task = ee.load_task("mountain-car")
    unpruned = ee.train(task, ee.Neat(pruning=0, plain=True), generations=60, threads=1)
    assert unpruned.champion.digest == run.champion.digest
    assert np.array_equal(unpruned.returns, run.returns)
    small = run.smallest(success=1)
    assert small.network.links <= 2 < unpruned.smallest(success=1).network.links
    assert ee.evaluate(small, task).success > 0.99


def test_the_smallest_that_is_good_enough_is_named(run, capsys):
    wanted = run.sizes[-2].score + 1e-3
    assert run.smallest(wanted).digest == run.sizes[-1].policy.digest
    assert main(["sizes", str(run.folder), "--score", str(wanted)]) == 0
    assert ee.load_policy(capsys.readouterr().out.strip()).digest == run.smallest(wanted).digest
    assert len(facts(capsys, "sizes", run.folder)["sizes"]) == len(run.sizes)
    assert main(["sizes", str(run.folder)]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[1:]]
    assert [int(row[0]) for row in rows] == [size.links for size in run.sizes]
    assert "The best scores" in refusal(capsys, "sizes", run.folder, "--score=0")
    assert "is no run folder" in refusal(capsys, "sizes", run.folder / "sizes")


def test_sizes_and_species_survive_resuming(run, tmp_path):
    ee.train(
        ee.load_task("mountain-car"), ee.Neat(pruning=2, plain=True), generations=25, out=tmp_path
    )
    ee.resume(tmp_path, generations=60)
    assert files_of(tmp_path) == files_of(run.folder)


def test_a_run_from_before_sizes_gains_them(tmp_path):
    old = shutil.copytree(Path(__file__).parents[1] / "stored/1/neat", tmp_path / "run")
    run = ee.resume(old)
    assert run.sizes[-1].score >= run.history[-1]["champion"] and table(old / "sizes.csv")


def test_overwriting_removes_the_sizes_but_no_file_of_the_users(run, tmp_path, capsys):
    out = shutil.copytree(run.folder, tmp_path / "run")
    (out / "sizes/mine.json").write_text("mine")
    ee.train(ee.load_task("mountain-car"), ee.Cma(), generations=1, out=out, overwrite=True)
    assert [file.name for file in out.glob("sizes/*")] == ["mine.json"]
    assert not (out / "species.csv").exists() and "Only neat" in refusal(capsys, "sizes", out)


def test_a_low_budget_run_spends_nothing_on_sizes():
    task = ee.load_task("pendulum")
    keen, idle = (
        ee.train(task, ee.Neat(pruning=share), generations=5, total_episodes=10**6)
        for share in (100, 0)
    )
    assert keen.total_episodes == idle.total_episodes and keen.sizes


def test_every_validation_counts_the_whole_population_by_species(run):
    rows = table(run.folder / "species.csv")
    for validation in run.history:
        own = [row for row in rows if int(row["generation"]) == validation["generation"]]
        assert len({row["species"] for row in own}) == validation["species"]
        assert sum(int(row["members"]) for row in own) == 256


def test_the_count_of_species_stays_small_and_even(monkeypatch):
    monkeypatch.setattr(history, "MOST_SPECIES_ROWS", 100)
    kept = history.RunHistory()
    for generation in range(1, 3001):
        kept = kept.extended({"generation": generation}, {0: 1, 1: 1})
    generations = [count.generation for count in kept.species]
    assert len(generations) <= 50 and (generations[0], generations[-1]) == (1, 3000)
    assert np.diff(generations).max() < 300
