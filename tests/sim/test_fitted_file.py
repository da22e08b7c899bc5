import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support.commands import facts, refusal
from support.fitting import SOURCE, TRUE, play, rubbing_step, spring

import edgeevo as ee


def write_log(path, log):
    rows = np.column_stack([0.05 * np.arange(len(log.actions)), log.observations, log.actions])
    np.savetxt(path, rows, delimiter=",", header="time,x,force", comments="")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A working folder with a plant whose mass is wrong, and two logs of the right one."""
    (here := tmp_path / "work").mkdir()
    monkeypatch.chdir(here)
    Path("plant.py").write_text(SOURCE.replace('"mass": 2.0', '"mass": 5.0'))
    for seed, name in enumerate(("a.csv", "b&.csv")):
        write_log(name, play(spring().with_imperfections(delay=2, noise=0.01), seed))
    return here


FIT = "identify", "plant.py", "a.csv", "--column", "position=x", "--threads", 1


def test_a_policy_is_trained_on_the_file_of_a_fit_and_finds_it_again(folder, capsys, monkeypatch):
    found = facts(capsys, *FIT, "--validate", "b&.csv", "--free", "mass", "--out", "fits/a.toml")
    assert found["parameters"] == pytest.approx({"mass": 2}, rel=0.01) and found["delay"] == 2
    assert found["validation_rmse"]["position"] < 0.012 < found["initial_rmse"]["position"]
    page = Path("fits/a.html").read_text("utf-8")
    assert "Validation: b&amp;.csv" in page and page.count(">measured<") == 2

    task = ee.load_task("fits/a.toml")
    assert task.parameters == TRUE | {"weight": 1.0} | found["parameters"]
    assert task.imperfections.vary["mass"] == pytest.approx(found["intervals"]["mass"])
    train = "train", "neat", "fits/a.toml", "--generations", 1, "--population", 16, "--threads", 1
    trained = facts(capsys, *train, "--out", "run")
    monkeypatch.chdir(folder.parent.parent)
    assert facts(capsys, "evaluate", folder / "run", "--threads", 1)["score"] == trained["score"]

    # From elsewhere, the plant behind the file is run only if it is as it was in training.
    monkeypatch.chdir(folder / "fits")
    (folder / "plant.py").write_text(SOURCE + "raise SystemExit")
    assert "was not run" in refusal(capsys, "evaluate", folder / "run")


def test_the_file_moves_with_its_plant_and_follows_or_notices_its_edits(folder, capsys):
    facts(capsys, *FIT, "--out", "a.toml")
    moved = shutil.copytree(folder, folder.with_name("moved"))
    (moved / "plant.py").write_text(SOURCE.replace('"weight": 1.0', '"weight": 3.0'))
    assert ee.load_task(moved / "a.toml").parameters["weight"] == 3
    (moved / "plant.py").write_text(SOURCE.replace("force - ", "2 * force - "))
    with pytest.warns(UserWarning, match="edited since"):
        ee.load_task(moved / "a.toml")


def test_a_correction_is_saved_whole_and_a_new_fit_starts_from_the_equations(folder):
    log = play(spring(rubbing_step).with_imperfections(noise=0.002))
    fit = ee.identify(ee.load_task("plant.py"), log, threads=1)
    fit.save("a.toml")
    loaded = ee.load_task("a.toml")
    assert fit.corrected and np.array_equal(play(loaded).observations, play(fit.task).observations)
    ee.identify(loaded, log, correction=False, threads=1).save("a.toml")
    assert "correction" not in (text := Path("a.toml").read_text()) and '"plant.py:task"' in text


@pytest.mark.parametrize(
    ("out", "kept"), [("a.toml", "a.toml"), ("a.toml", "a.html"), ("a.csv", "a.csv")]
)
def test_no_other_file_is_replaced(folder, capsys, out, kept):
    Path(kept).write_text("mine")
    assert kept in refusal(capsys, *FIT, "--out", out)
    assert Path(kept).read_text() == "mine"


def test_a_job_trace_is_refused_for_what_it_is(folder, capsys):
    jobs = (f"{n} {10 * n} 0 50 1 -1 -1 1 60 -1 1 1 1 1 1 1 -1 -1\n" for n in range(1, 3000))
    Path("jobs.swf").write_text("; MaxProcs: 4\n" + "".join(jobs))
    message = refusal(capsys, "identify", "jobs.swf", "a.csv", "--out", "a.toml")
    assert "A job trace has no parameters" in message and "Gymnasium" not in message


HEAD = 'format = "edgeevo-fitted-task"\nversion = 1\ntask = "pendulum"\n'
CORRECTION = "[correction]\nreads = [1]\nlow = [0]\nhigh = [1]\nangles = []\nwrites = [1]\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("change-penalty = 0.1", "goes after --config"),
        (HEAD[:-5], "damaged"),
        (HEAD.replace("= 1", "= 2"), "Upgrade edgeevo"),
        (HEAD.replace("pendulum", "a.toml"), "built-in one or a plant"),
        (HEAD.replace("pendulum", "gone.py"), "a fit of .*gone.py"),
        (HEAD + "[parameters]\nmas = 1", "no parameter 'mas'"),
        (
            HEAD + CORRECTION + "size = 4\nhidden = [[1, 0]]\noutput = [[1, 1, 1]]",
            "Identify it again",
        ),
        (HEAD + CORRECTION + "size = 3\nhidden = [[1, 0]]\noutput = [[1, 1]]", "damaged"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, text, message):
    (tmp_path / "a.toml").write_text(text)
    with pytest.raises(ee.InputError, match=message):
        ee.load_task(tmp_path / "a.toml")


def test_a_correction_adds_what_its_description_says(tmp_path):
    weights = "size = 3\nhidden = [[2, 0.5]]\noutput = [[0.1, 0.2, 0.3]]"
    (tmp_path / "a.toml").write_text(HEAD + CORRECTION + weights)
    plain = ee.load_task("pendulum")

    def step(state, torque, p, random):
        scaled = min(max(2 * state[1] - 1, -1.0), 1.0)
        change = 0.1 * scaled + 0.2 * np.tanh(2 * scaled + 0.5) + 0.3
        return plain.step((state[0], state[1] + change * p.dt / 0.05), torque, p, random)

    tasks = ee.load_task(tmp_path / "a.toml"), replace(plain, step=step)
    one, other = (play(each.with_imperfections(substeps=2)).observations for each in tasks)
    assert one == pytest.approx(other, abs=1e-4)
