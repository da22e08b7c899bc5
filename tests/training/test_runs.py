import csv
import dataclasses
import errno
import json
import os
import random
import signal
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import numpy as np
import pytest
from support import oven
from support.commands import EDGEEVO, facts, facts_from_new_process, refusal

import edgeevo as ee
from edgeevo.methods.registry import METHODS
from edgeevo.sim.wiring.input_scaling import wiring_for
from edgeevo.training import restarts, training_step
from edgeevo.training.checkpoint import load_checkpoint
from edgeevo.training.validation import Validated, Validator

PLANT = """
import edgeevo as ee
from constants import PAY

def reset(p, random):
    return random.uniform(-1, 1)

def step(x, push, p, random):
    return x + 0.1 * push, PAY - abs(x), False

task = ee.Task(reset, step, action=ee.Continuous(-1, 1), max_steps=20)
"""


def write_plant(folder, pay):
    (folder / "plant.py").write_text(PLANT)
    (folder / "constants.py").write_text(f"PAY = {pay}\n")
    return folder / "plant.py"


def flat_task(noise):
    def step(state, action, p, random):
        return state, p.noise * random.normal(), False

    return ee.Task(
        lambda p, r: 0.0, step, action=ee.Discrete(2), parameters={"noise": noise}, max_steps=1
    )


def test_a_flat_landscape_restarts_stops_by_itself_and_saves_a_champion(tmp_path):
    run = ee.train(flat_task(0.0), ee.Neat(population=50, stagnation=2), out=tmp_path)
    assert run.stopped_by == "no progress" and run.history[-1]["restarts"] == 2
    assert ee.load_policy(tmp_path).digest == run.champion.digest


def test_a_lucky_champion_is_reported_at_its_true_worth():
    def guess(state, action, p, random):
        return state, 1.0 if (random.random() < 0.5) == (action == 1) else -1.0, False

    task = ee.Task(lambda p, r: r.normal(), guess, action=ee.Discrete(2), max_steps=1)
    runs = [
        ee.train(task, ee.Neat(episodes=1), seed=seed, generations=40, target=0.3)
        for seed in range(10)
    ]
    assert all(run.returns.max() == 1 and run.stopped_by == "generations" for run in runs)
    assert np.mean([run.history[-1]["champion"] for run in runs]) > 0.02  # flattered by its choice
    assert sum(run.score.interval[0] < 0 < run.score.interval[1] for run in runs) >= 8


def test_a_target_reached_on_few_episodes_needs_a_second_opinion():
    task = dataclasses.replace(flat_task(1.0), cost=1e6)
    wiring = wiring_for(task)
    network = ee.Population(wiring.inputs, 2).best().network
    flattered = Validated(network, np.full(32, 0.8), success=0.0)
    validator = Validator(task, wiring, 0, ee.Lanes(1))
    assert not validator.confirms(flattered, 0.7)
    assert validator.confirms(flattered._replace(), -0.7)


def test_layers_are_given_as_several_numbers(tmp_path, capsys):
    flags = "--hidden", 5, 3, "--generations=1", "--out", tmp_path
    assert facts(capsys, "train", "es", "cartpole", *flags)["hidden_nodes"] == 8


def test_the_champion_gives_its_recorded_score_again(tmp_path, capsys):
    trained = facts(
        capsys, "train", "neat", "pendulum", "--seed=3", "--generations=5", "--out", tmp_path
    )
    again = facts(capsys, "evaluate", tmp_path)
    recorded = json.loads((tmp_path / "summary.json").read_text())
    assert trained["score"] == again["score"] == recorded["score"]
    assert facts(capsys, "evaluate", tmp_path, "--seed=4")["score"] != again["score"]


def quick(method):
    """A task that suits the method, and flags that make its generations short."""
    return {
        "neat": ["swing-up", "--population=100"],
        "neat-q": ["mountain-car", "--population=70", "--replay=500", "--exploration=0.1"],
        "dqn": ["cartpole", "--hidden=8", "--update-every=8"],
        "cma": ["cartpole", "--hidden=2"],
        "bptt": ["lane-keeping", "--episodes=100", "--horizon=200"],
        "pid": [f"{oven.__file__}:task"],
    }.get(method, ["cartpole"])


@pytest.mark.parametrize("method", METHODS)
def test_one_seed_gives_one_policy_file_whatever_the_threads_and_global_generators(
    tmp_path, capsys, method
):
    files = []
    for seed, threads in ((1, 1), (1, 4), (2, 1)):
        np.random.seed(None)
        random.seed()
        out = tmp_path / f"{seed}-{threads}"
        flags = "--generations=4", "--seed", seed, "--threads", threads, "--out", out
        facts(capsys, "train", method, *quick(method), *flags)
        files.append(json.loads((out / "policy.json").read_text()))
    assert files[0] == files[1]
    is_designed = method == "lqr"  # from the plant alone, with no search
    assert (files[0]["nodes"] == files[2]["nodes"]) == is_designed


def test_five_generations_and_five_more_in_a_new_process_are_ten(tmp_path, capsys):
    for method in METHODS:
        for name, generations in (("straight", 10), ("resumed", 5)):
            flags = "--generations", generations, "--out", tmp_path / name / method
            facts(capsys, "train", method, *quick(method), *flags)
    script = "import sys, edgeevo as ee\nfor each in sys.argv[1:]: ee.resume(each, generations=10)"
    subprocess.run([sys.executable, "-P", "-c", script, *tmp_path.glob("resumed/*")], check=True)
    for method in METHODS:
        straight, resumed = tmp_path / "straight" / method, tmp_path / "resumed" / method
        for file in ("policy.json", "returns.f32", "settings.toml"):
            assert (straight / file).read_bytes() == (resumed / file).read_bytes(), (method, file)
    assert "counts from the run's start" in refusal(capsys, "resume", resumed, "--generations=5")


def test_resuming_is_exact_across_stalls_and_restarts(tmp_path, monkeypatch):
    task, method = ee.load_task("mountain-car"), ee.Neat(population=30)
    monkeypatch.setattr(restarts, "PATIENCE", 5)
    monkeypatch.setattr(training_step, "TRAINING_PER_VALIDATION", 1)
    straight = ee.train(task, method, generations=400)
    assert straight.history[-1]["restarts"] and {
        row["episodes_each"] for row in straight.history
    } > {2}
    ee.train(task, method, generations=1, out=tmp_path)
    for generations in range(22, 401, 21):
        resumed = ee.resume(tmp_path, generations=generations)
    assert resumed.champion.digest == straight.champion.digest
    assert np.array_equal(resumed.returns, straight.returns)


def test_a_stated_budget_is_used_in_full_unless_a_target_is_stated_too():
    task = ee.load_task("cartpole")
    full = ee.train(task, generations=40)
    assert (full.generations, full.score.mean) == (40, pytest.approx(500, abs=2))
    assert full.env_steps == full.returns.sum(
        dtype=float
    )  # a step pays 1; validation is not counted
    assert ee.train(task, generations=40, target=400).generations < 40
    assert ee.train(task, steps=10**6).env_steps >= 10**6
    assert ee.train(task, seconds=0.05).stopped_by == "seconds"


def start_training(out, *arguments):
    command = [*EDGEEVO, "train", *arguments, "--seconds=600", "--out", out]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    assert "generation" in process.stderr.readline()
    return process


@pytest.mark.parametrize(
    "arguments",
    [
        *([method, *quick(method)] for method in METHODS),
        ["neat", "double-pole", "--population=4000"],
    ],
    ids=" ".join,
)
def test_ctrl_c_stops_at_once_and_leaves_a_checkpoint(tmp_path, capsys, arguments):
    facts(capsys, "train", *arguments, "--generations=3", "--out", tmp_path / "fills the cache")
    with start_training(tmp_path, *arguments) as process:
        time.sleep(0.5)
        process.send_signal(signal.SIGINT)
        _, errors = process.communicate(timeout=6)  # it takes under 1 s on an idle machine
    assert process.returncode == 130 and "edgeevo resume" in errors and "Traceback" not in errors
    assert load_checkpoint(tmp_path / "checkpoint.npz").state.tally.generations
    assert ee.load_policy(tmp_path).origin.task == arguments[1]


def test_ctrl_c_at_any_moment_of_breeding_is_a_clean_interrupt():
    script = """
import os, signal, threading, time, numpy as np, edgeevo as ee
population, rng = ee.Population(4, 2, ee.Breeding(population=4000)), np.random.default_rng(0)
population.tell(rng.random(4000))
whole = population.snapshot()
def interrupt(ready, delay):
    ready.wait(), time.sleep(delay), os.kill(os.getpid(), signal.SIGINT)
for delay in rng.uniform(0.002, 0.01, 100):
    population.restore(whole)
    ready = threading.Event()
    threading.Thread(target=interrupt, args=(ready, delay)).start()
    try:
        ready.set()
        while True:
            population.tell(rng.random(4000))
    except KeyboardInterrupt:
        print("caught")
"""
    printed = subprocess.check_output([sys.executable, "-P", "-c", script], timeout=120)
    assert printed.count(b"caught") == 100


def test_an_interrupted_run_resumes_to_the_same_policy(tmp_path, monkeypatch):
    task, tell, calls = ee.load_task("pendulum"), ee.Population.tell, iter(range(100))

    def tell_then_interrupt(*arguments):
        tell(*arguments)
        if next(calls) == 6:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ee.Population, "tell", tell_then_interrupt)
        ee.train(task, generations=12, out=tmp_path)
    assert np.array_equal(ee.resume(tmp_path).returns, ee.train(task, generations=12).returns)


def test_a_kill_in_the_middle_of_a_save_leaves_the_last_checkpoint_whole(tmp_path):
    task = ee.load_task("pendulum")
    ee.train(task, generations=5, out=tmp_path)
    # The second save is the first with news. It syncs the returns, and then the checkpoint.
    script = (
        "import glob, itertools, os, sys, edgeevo as ee\n"
        "syncs, doomed = itertools.count(), os.path.join(*sys.argv[1:])\n"
        "def die(file):\n"
        "    if any(os.path.samefile(file, x) for x in glob.glob(doomed)) and next(syncs):\n"
        "        os.ftruncate(file, os.fstat(file).st_size - 100)\n"
        "        os.kill(os.getpid(), 9)\n"
        "os.fsync = die\n"
        "ee.resume(sys.argv[1], generations=8)\n"
    )
    for doomed in ("returns.f32", ".checkpoint.npz.*.draft"):
        killed = subprocess.run([sys.executable, "-P", "-c", script, tmp_path, doomed])
        assert killed.returncode == -9
        assert load_checkpoint(tmp_path / "checkpoint.npz").state.tally.generations == 5
    resumed = ee.resume(tmp_path, generations=10)
    assert np.array_equal(resumed.returns, ee.train(task, generations=10).returns)


def test_a_full_disk_leaves_the_last_checkpoint_whole(tmp_path, monkeypatch):
    ee.train(ee.load_task("pendulum"), generations=5, out=tmp_path)
    before, sync = (tmp_path / "checkpoint.npz").read_bytes(), os.fsync

    def no_room_for_drafts(file):
        if any(tmp_path.glob(".checkpoint*")):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        sync(file)

    monkeypatch.setattr(os, "fsync", no_room_for_drafts)
    with pytest.raises(ee.InputError, match="No space left"):
        ee.resume(tmp_path, generations=8)
    assert (tmp_path / "checkpoint.npz").read_bytes() == before
    assert not any(tmp_path.glob(".*.draft"))


def test_a_damaged_checkpoint_is_refused(tmp_path, capsys):
    assert "is no run folder" in refusal(capsys, "resume", tmp_path)
    ee.train(ee.load_task("xor"), generations=2, out=tmp_path)
    whole = (tmp_path / "checkpoint.npz").read_bytes()
    for damaged in (whole[:1000], whole[:5000] + b"\xff\xff" + whole[5002:], b""):
        (tmp_path / "checkpoint.npz").write_bytes(damaged)
        assert "Cannot read the checkpoint" in refusal(capsys, "resume", tmp_path)


def test_no_run_is_overwritten_unasked(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    train = "train", "neat", "xor", "--generations=2"
    first, second = facts(capsys, *train)["policy"], facts(capsys, *train, "--seed=1")["policy"]
    assert [Path(first), Path(second)] == [Path(f"runs/xor-neat-{n}/policy.json") for n in (1, 2)]
    folder = tmp_path / "runs/xor-neat-1"
    (folder / "notes.txt").write_text("mine")
    assert "--overwrite" in refusal(capsys, *train, "--seed=5", "--out", folder)
    assert ee.load_policy(folder).origin.seed == 0
    facts(capsys, *train, "--seed=5", "--out", folder, "--overwrite")
    assert ee.load_policy(folder).origin.seed == 5 and (folder / "notes.txt").read_text() == "mine"


def test_a_runs_settings_repeat_it(tmp_path, capsys):
    first, second = tmp_path / "first", tmp_path / "second"
    flags = "--seed=7", "--population=40", "--generations=6", "--set", "mass=2", "--recurrent"
    facts(capsys, "train", "neat", "pendulum", *flags, "--out", first)
    facts(capsys, "train", "neat", "--config", first / "settings.toml", "--out", second)
    assert (first / "policy.json").read_bytes() == (second / "policy.json").read_bytes()
    assert ee.load_policy(second).origin.parameters["mass"] == 2
    with (second / "history.csv").open() as file:
        assert list(csv.DictReader(file))[-1]["generation"] == "6"


def test_an_infinite_parameter_survives_the_run_folder(tmp_path, capsys):
    flags = "--generations=2", "--set", "goal=inf", "--out", tmp_path
    facts(capsys, "train", "neat", "mountain-car", *flags)
    assert facts(capsys, "resume", tmp_path, "--generations=9")["score"] == -200
    assert facts(capsys, "evaluate", tmp_path)["score"] == -200


def test_the_settings_of_a_run_from_a_policy_repeat_it(tmp_path, capsys):
    train = "train", "neat", "pendulum", "--generations=2", "--out"
    facts(capsys, *train, tmp_path / "start")
    (tmp_path / "typed.toml").write_text(f"from = '{tmp_path / 'start'}'")
    facts(capsys, *train, tmp_path / "first", "--config", tmp_path / "typed.toml")
    facts(capsys, *train, tmp_path / "second", "--config", tmp_path / "first/settings.toml")
    returns = [
        (tmp_path / run / "returns.f32").read_bytes() for run in ("start", "first", "second")
    ]
    assert returns[0] != returns[1] == returns[2]


def test_a_preset_yields_to_flags(tmp_path, capsys):
    flags = "--preset=paper-scheduling", "--episodes=1", "--generations=1", "--out", tmp_path
    facts(capsys, "train", "neat-q", "scheduling", *flags)
    used = tomllib.loads((tmp_path / "settings.toml").read_text())
    assert (used["scale"], used["temperature"], used["episodes"]) == (-1000, 500, 1)
    assert "is for neat and neat-q" in refusal(capsys, "train", "es", "xor", flags[0])


def test_editing_a_constant_in_a_helper_changes_the_next_run_and_is_noticed(tmp_path, capsys):
    scores = []
    for pay in (1, 2):
        plant, out = write_plant(tmp_path, pay), tmp_path / f"pay {pay}"
        scores.append(
            facts_from_new_process("train", "neat", plant, "--generations=2", "--out", out)["score"]
        )
    assert scores[1] == pytest.approx(scores[0] + 20)

    old = tmp_path / "pay 1"
    with pytest.warns(UserWarning, match="code has changed"):
        assert facts(capsys, "evaluate", old)["score"] == pytest.approx(scores[1])
    assert "code has changed" in refusal(capsys, "resume", old, "--generations=4")
    assert facts(capsys, "resume", old, "--generations=4", "--changed-plant")["score"] > 35


def test_a_task_from_standard_input_trains(tmp_path):
    script = PLANT.replace("from constants import PAY", "PAY = 1")
    script += "print(ee.train(task, generations=5).score.mean)"
    done = subprocess.run(
        [sys.executable, "-"], input=script, text=True, capture_output=True, cwd=tmp_path
    )
    assert not done.stderr and float(done.stdout) > 17


def test_training_needs_no_writable_folder_for_its_cache(tmp_path):
    # Permissions do not stop root, so every way of writing a cache is made to fail instead.
    script = (
        "import tempfile\n"
        "def read_only(*arguments, **options): raise PermissionError(13, 'Read-only')\n"
        "tempfile.TemporaryFile = read_only\n"
        "import edgeevo as ee\n"
        "from edgeevo.sim.rollout.kernel import main_kernel\n"
        "run = ee.train(ee.load_task('cartpole'))\n"
        "print(run.score.mean, main_kernel.dispatcher.stats.cache_path)"
    )
    homeless = {name: value for name, value in os.environ.items() if name != "HOME"}
    done = subprocess.run(
        [sys.executable, "-P", "-c", script], text=True, capture_output=True, env=homeless
    )
    score, cache = done.stdout.split()
    assert float(score) > 490 and cache == "None", done.stderr


def gamble():
    """A bold step earns more on average, but loses much in one episode of five."""

    def step(unlucky, stake, p, random):
        return unlucky, stake * (-3.0 if unlucky else 1.5), False

    return ee.Task(
        lambda p, random: random.random() < 0.2,
        step,
        observe=lambda unlucky, p: 0.0,
        action=ee.Continuous(0, 1),
        max_steps=1,
    )


def test_ranking_by_the_worst_episodes_picks_the_safe_arm(tmp_path):
    task = gamble()
    bold = ee.train(task, ee.Neat(population=30, episodes=32), generations=10)
    ee.train(task, ee.Neat(population=30, episodes=32, worst=0.25), generations=5, out=tmp_path)
    safe = ee.resume(tmp_path, task, generations=10)
    assert bold.champion.act([0.0])[0] > 0.99 and safe.champion.act([0.0])[0] < 0.01
    assert safe.returns[-960:].std() < bold.returns[-960:].std() / 2  # the population too
    for settings in {"selection": "softmax"}, {"episodes": 3}:
        with pytest.raises(ee.InputError):
            ee.Neat(worst=0.25, **settings)
