"""What a page says, and where it is written."""

import dataclasses
import html
import json
import re
import shutil
from pathlib import Path

import neat
import numpy as np
import pytest
from neat.export import export_network_json
from support.boards import need_board
from support.commands import facts, refusal
from support.tank import proportional

import edgeevo as ee
from edgeevo.cli import main
from edgeevo.core.model.wiring import Axis, Grid, Label, Scaled, Wiring
from edgeevo.core.policy import Origin
from edgeevo.sim.evaluation import scoring_seeds

ROOT = Path(__file__).parents[2]
PLANT = ROOT / "tests/support/tank.py"
STORED = sorted(path.parent for path in ROOT.glob("tests/stored/*/*/policy.json"))


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def stored(method):
    return Path(shutil.copytree(ROOT / "tests/stored/1" / method, method))


def unstressed(policy, **options):
    return ee.write_report(policy, stress=False, **options)


def words(page, part="main"):
    """The text of the section with that id, or of the whole page."""
    pattern = "<main>(.*)</main>" if part == "main" else f'<section id="{part}">(.*?)</section>'
    found = re.search(pattern, Path(page).read_text(), re.DOTALL)
    return found and " ".join(html.unescape(re.sub("<[^>]*>", " ", found[1])).split())


def answers(page):
    """Whether it works, whether it fits, how it compares, and which file to take."""
    questions = r"Does it work\?|Does it fit\?|How does it compare\?|Which file do I take\?"
    return [part.strip() for part in re.split(questions, words(page))[1:]]


def takes(page):
    data = json.loads(html.unescape(re.search('data-json="(.*?)"', Path(page).read_text())[1]))
    return [np.array(frames) for frames in data["takes"]]


def recorded(policy, task, episodes):
    seeds, players = scoring_seeds(0, episodes), np.zeros(episodes, np.int32)
    with ee.Lanes(1) as lanes:
        return lanes.play(task, policy.wiring, policy.networks, players, seeds, record=True)


@pytest.mark.parametrize("source", STORED, ids=lambda run: f"{run.parent.name}/{run.name}")
def test_a_stored_run_of_each_method_gets_a_whole_page(source):
    page = unstressed(shutil.copytree(source, "run"), episodes=4)
    summary = json.loads((source / "summary.json").read_text())
    shown = float(re.search(r"Score (\S+)", words(page))[1].replace(",", ""))
    assert shown == pytest.approx(summary["score"], rel=1e-4)
    assert f"{summary['links']} links" in words(page) and 'class="notice"' not in page.read_text()
    assert all(words(page, part) for part in ("replay", "baselines", "network", "training"))


def test_the_replays_are_the_median_and_the_worst_episode():
    run = stored("reinforce")
    first = unstressed(run, episodes=9, threads=1).read_bytes()
    played = recorded(ee.load_policy(run), ee.load_task("pendulum"), 9)
    rows = np.column_stack(played.transitions[:3]).reshape(9, 201, -1)
    order = np.argsort(played.returns)
    for frames, episode in zip(takes(run / "report.html"), order[[4, 0]], strict=True):
        np.testing.assert_allclose(frames[:-1], rows[episode, :-1], rtol=1e-4)
        np.testing.assert_allclose(frames[-1, :3], rows[episode, -1, :3], rtol=1e-4)
    assert unstressed(run, episodes=9, threads=2).read_bytes() == first


def test_baselines_play_few_episodes_and_the_lead_is_on_the_same_ones():
    run, task = stored("es"), ee.load_task("scheduling")
    ours = ee.evaluate(ee.load_policy(run), task, episodes=8).mean
    fifo = task.baselines["FIFO"](task, scoring_seeds(0, 8)).mean()
    page = unstressed(run)
    assert f"FIFO {fifo:,.0f} 8 {ours - fifo:+,.4g} ±" in words(page, "baselines")
    assert "jobs in the queue" in words(page, "replay")


def test_the_safe_action_is_a_baseline():
    text = words(unstressed(stored("q-learning")), "baselines")
    assert "always the safe action -200 0%" in text  # up, against the wall, for 200 steps


def test_a_second_policy_plays_the_same_episodes(capsys):
    ours, other = stored("cma"), stored("reinforce")
    page = unstressed(ours, beside=other, episodes=5)
    score = ee.evaluate(ee.load_policy(other), ee.load_task("pendulum"), episodes=5)
    assert f"reinforce {score.mean:,.5g}" in words(page, "baselines")
    median, _, second = takes(page)
    assert (median[0, :3] == second[0, :3]).all() and (median[1:] != second[1:]).any()
    assert "takes 5 observations" in refusal(capsys, "report", ours, "--beside", stored("neat"))


def test_the_stress_test_of_two_policies_side_by_side(capsys):
    task = ee.load_task(PLANT).with_imperfections(delay=2)
    ee.save_policy(proportional(task, -0.2), "gentle.json")
    ee.save_policy(proportional(task, -0.9), "eager.json")
    page = facts(capsys, "report", "gentle.json", "--beside=eager.json", "--episodes=8")["report"]

    # x' = x - k x(t - d) is stable while k < 2 sin(pi / (4 d + 2)): to 7 steps, and to 1.
    margins = "this policy: holds up to 6 steps eager.json: holds up to 1 step"  # 7 is not tried
    assert margins in words(page, "stress")
    assert "Delay margin 6 steps" in words(page) and "Trained with delay=2" in words(page)
    assert "noise on level" in words(page, "stress") and "eager.json" in words(page, "stress")


def test_each_margin_of_lqr_is_named():
    task = dataclasses.replace(ee.load_task(PLANT), equilibrium=(0.0,))
    ee.save_policy(proportional(task, -0.2), "gentle.json")
    text = words(ee.write_report("gentle.json", task=task, episodes=4), "stress")
    assert re.search(r"this policy: holds up to 6 steps LQR: (holds|breaks)", text)


def test_a_page_that_is_written_again_keeps_its_stress_test_and_comparison(capsys):
    need_board("stm32f4")
    task, parts = ee.load_task(PLANT), ("replay", "baselines", "stress")
    ee.save_policy(proportional(task, -0.2), "gentle.json")
    ee.save_policy(proportional(task, -0.9), "eager.json")
    page = ee.write_report("gentle.json", beside="eager.json", episodes=4)
    before = [words(page, part) for part in parts]
    Path("eager.json").unlink()
    for command in ("hil gentle.json --episodes=1 --report", "report gentle.json --no-stress"):
        facts(capsys, *command.split())
        for part, text in zip(parts, before, strict=True):
            assert words(page, part).endswith(text.split(" ", 1)[1]) and "eager.json" in text
            assert words(page, part).count("Kept from an earlier page") == 1
        assert words(page).count("Delay margin 6 steps") == 1 and "Passed" in words(page, "boards")

    assert "eager.json" not in words(ee.write_report("gentle.json", episodes=4))
    assert "holds up to 6 steps" in words(unstressed("gentle.json"), "stress")
    assert "Kept" not in words(page, "baselines")
    ee.save_policy(proportional(task, -0.3), "gentle.json")
    assert "holds" not in words(unstressed("gentle.json")) and "Delay margin" not in words(page)


def test_derived_signals_are_named_and_replayed():
    task = ee.load_task("furuta")
    run = ee.train(task, ee.Neat(population=8), generations=1, out="run")
    page = unstressed("run", episodes=2)
    assert "filtered arm rate" in words(page, "network") and "last motor" in words(page, "network")
    frames = takes(page)[0]  # arm, pendulum, motor, reward, sine ...
    assert frames[:, 4] == pytest.approx(np.sin(frames[:, 1] * np.pi / 1024), abs=1e-3)
    for size in run.sizes:
        assert f"{size.links} links, {size.hidden} hidden: {size.score:.6g}" in words(page)
    assert run.sizes and "Members of each species" in words(page, "training")


def test_the_first_tile_is_of_the_plant_that_the_page_plays():
    run = stored("cma")
    task = dataclasses.replace(ee.load_task("pendulum"), max_steps=20, source="short.py:task")
    score = ee.evaluate(ee.load_policy(run), task, episodes=4)
    assert words(unstressed(run, task=task, episodes=4)).count(f"Score {score.mean:,.5g} ±") == 1


def test_a_baseline_that_raises_is_named_and_the_rest_shown():
    baselines = {"broken": lambda task, seeds: 1 / 0, "short": lambda task, seeds: [1.0]}
    task = dataclasses.replace(ee.load_task("mountain-car"), baselines=baselines)
    text = words(unstressed(stored("sarsa"), task=task, episodes=2))
    assert "no score for broken" in text and "ZeroDivisionError" in text
    assert "no score for short" in text and "always the safe action" in text


def test_a_plant_that_has_changed_broken_or_gone_is_named_and_the_rest_shown(capsys):
    plant = Path(shutil.copy(PLANT, "plant.py"))
    page = facts(capsys, "train", "neat", plant, "--generations=2", "--report")["report"]
    assert "inflow" in words(page, "replay") and str(Path.cwd()) not in Path(page).read_text()
    run = Path(page).parent

    policy = ee.load_policy(run)
    origin = Origin(policy.origin.task, "another hash")  # as an edit does, with no compilation
    ee.save_policy(dataclasses.replace(policy, origin=origin), run / "policy.json")
    assert "plant.py has changed" in words(unstressed(run)) and words(page, "replay")
    assert "plant.py has changed" in words(unstressed(run, task=ee.load_task(plant)))  # as hil does
    assert "was trained on plant.py" in words(unstressed(run, task=ee.load_task(PLANT)))

    for damage, message in (
        (lambda: plant.write_text("1 / 0"), "ZeroDivisionError"),
        (plant.unlink, "Cannot read the plant"),
    ):
        damage()
        Path(page).unlink()
        assert message in words(unstressed(run)) and not words(page, "replay")
        assert "champion" in words(page, "training") and "inflow" in words(page, "network")


@pytest.mark.parametrize("file", ["history.csv", "summary.json", "settings.toml", "boards.json"])
@pytest.mark.parametrize("content", ["", "generation\n1,2\n", '{"score": "high"}'])
def test_a_damaged_file_is_named_and_the_rest_shown(file, content):
    run = stored("sarsa")
    (run / file).write_text(content)
    text = words(unstressed(run, episodes=2))
    assert "Replay" in text and (file in text or (file, content) == ("settings.toml", ""))


def test_a_gymnasium_task(capsys):
    train = "train", "neat", "gym:CartPole-v1", "--generations=1", "--population=8", "--threads=1"
    page = facts(capsys, *train, "--report")["report"]
    assert "always the safe action" in words(page, "baselines") and takes(page)[0].shape[1] == 6
    page = facts(capsys, *train, "--total-episodes=200", "--report")["report"]
    assert "--episodes" in words(page) and not words(page, "replay")  # it may be a real machine


def test_an_imported_policy_with_and_without_a_task(capsys):
    links = [(-1, -0.1)]
    layer = 0, neat.activations.tanh_activation, neat.aggregations.sum_aggregation, 0.1, 1.0, links
    export_network_json(neat.nn.FeedForwardNetwork([-1], [0], [layer]), "net.json")
    facts(capsys, "import", "net.json", "--out=theirs.json", "--low=-1", "--high=1")
    assert facts(capsys, "report", "theirs.json")["report"] == "theirs.report.html"
    assert "names no task" in words("theirs.report.html")
    assert words("theirs.report.html", "network") and not words("theirs.report.html", "training")
    facts(capsys, "report", "theirs.json", "--task", PLANT, "--out=a/b.html")
    assert "Score" in words("a/b.html") and words("a/b.html", "replay")


def test_board_tests_are_kept_for_as_long_as_the_policy_is_the_same(capsys):
    need_board("stm32f4")
    task, run = ee.load_task(PLANT), Path("run")
    ee.save_policy(proportional(task, -0.2), run / "policy.json")
    result = facts(capsys, "hil", run, "--episodes=2", "--report")
    assert (
        main(["hil", str(run), "--episodes=1", "--rate=2000", "--min-score=999", "--report"]) == 1
    )
    Path(result["report"]).unlink()
    text = words(unstressed(run, episodes=2), "boards")
    assert text.count(f"{result['flash_bytes']:,} B") == 2 and "of 512 KiB" in text
    assert "Verdict Passed" in text and "Verdict Failed The score is" in text
    assert "missed at 2,000 Hz" in text
    works = answers(run / "report.html")[0]
    assert works.startswith("Not on stm32f4") and "must be at least 999" in works

    ee.save_policy(proportional(task, -0.3), run / "policy.json")
    assert "No board has tested" in words(unstressed(run, episodes=2), "boards")


def test_the_first_screen_says_whether_it_works_and_how_it_compares():
    task = ee.load_task(PLANT)
    for name, gain in {"gentle": -0.2, "twin": -0.2, "eager": -0.9, "backward": 0.2}.items():
        ee.save_policy(proportional(task, gain), f"{name}.json")

    def of(name, other=None):
        beside = other and f"{other}.json"
        return answers(unstressed(f"{name}.json", beside=beside, episodes=8))

    works, fits, compares, file = of("gentle")
    assert works.startswith("Yes, in simulation It succeeds in 100% of 8 episodes")
    assert fits.startswith("Not tested") and compares.startswith("No other controller")
    assert file.startswith("gentle.json edgeevo export c")
    assert of("backward")[0].startswith("No It succeeds in 0%")
    eager, gentle = (ee.evaluate(proportional(task, k), task, episodes=8) for k in (-0.9, -0.2))
    lead = f"it scores {eager.mean - gentle.mean:.4g} ±"
    assert re.match(f"Better than gentle.json .*{lead} \\S+ more", of("eager", "gentle")[2])
    assert re.match(f"Worse than eager.json .*{lead} \\S+ less", of("gentle", "eager")[2])
    assert of("gentle", "twin")[2].startswith("No clear lead over twin.json")


def test_the_first_screen_names_a_missed_specification_and_a_better_pid():
    task = ee.load_task(ROOT / "examples/dc_motor.py")
    task = dataclasses.replace(task, specifications=ee.Specifications(settling_time=task.dt))
    run = ee.train(task, ee.Neat(population=4), generations=1, out="run", threads=1).folder
    works, _, compares, _ = answers(unstressed(run, task=task, episodes=8))
    assert works.startswith("It misses its specifications It meets the specifications in ")
    assert re.match(
        "(Worse than|No clear lead over) (PID|LQR) .* edgeevo train (pid|lqr)", compares
    )


def test_the_first_screen_says_whether_it_fits_and_names_only_this_policys_exports(capsys):
    need_board("stm32f4")
    task, run = ee.load_task(PLANT), Path("run")
    ee.save_policy(proportional(task, -0.2), run / "policy.json")
    ee.export_c(proportional(task, -0.3), run / "c")
    assert main(["hil", "run", "--episodes=1", "--max-flash=100", "--report"]) == 1
    works, fits, _, file = answers(run / "report.html")
    assert works.startswith("Yes") and file.startswith("policy.json")
    assert fits.startswith("Not on stm32f4") and "may use 100" in fits

    ee.export_c(ee.load_policy(run), run / "c")
    capsys.readouterr()
    result = facts(capsys, "hil", run, "--episodes=1", "--report")
    _, fits, _, file = answers(run / "report.html")
    assert fits.startswith(f"Yes, on stm32f4 It takes {result['flash_bytes']:,} B of flash")
    assert file.startswith("c/policy.c and c/policy.h") and "onnx" not in file


def test_a_boards_score_stands_beside_the_hosts_on_the_same_episodes(capsys):
    need_board("stm32f4")
    run, task = stored("cma"), ee.load_task("pendulum")
    host = ee.evaluate(ee.load_policy(run), task, episodes=3, seed=7).mean
    for flags in ["--precision=float32"], ["--precision=int16", "--max-loss=9"]:
        result = facts(capsys, "hil", run, "--episodes=3", "--seed=7", "--report", *flags)
        pair = (
            f"On the board {result['score']:,.5g} On the host in float32, same episodes {host:,.5g}"
        )
        assert pair in words(result["report"], "boards")
        assert json.loads((run / "boards.json").read_text())["tests"][-1]["score_on_host"] == host
    assert result["score"] != host


def test_run_keeps_its_board_test_even_with_no_report(capsys):
    need_board("stm32f4")
    result = facts(capsys, "run", "cartpole", "--generations=1", "--out=run", "--no-report")
    assert result["report"] is None and not Path("run/report.html").exists()
    assert f"0 in {result['steps']:,} steps" in words(unstressed("run"), "boards")
    result = facts(capsys, "run", "cartpole", "--generations=1", "--out=run", "--overwrite")
    assert words(result["report"], "boards").count("Passed") == 1


@pytest.mark.parametrize(
    ("file", "command"),
    [
        ("report.html", "report cma"),
        ("report.html", "hil cma --report"),
        ("report.html", "resume cma --generations=3 --report"),
        ("report.html", "train neat xor --out=cma --overwrite --report"),
        ("report.html", "run xor --out=cma --overwrite"),
        ("boards.json", "run xor --out=cma --overwrite --no-report"),
        ("boards.json", "hil cma --report"),
        ("mine.html", "report cma --out=cma/mine.html"),
    ],
)
def test_a_file_of_the_users_own_is_refused_before_any_work(capsys, file, command):
    run = stored("cma")
    (run / file).write_text("<!doctype html><title>Mine</title>")
    before = {path: path.read_bytes() for path in run.iterdir()}
    assert file in refusal(capsys, *command.split())
    assert {path: path.read_bytes() for path in run.iterdir()} == before


def test_a_huge_policy_and_a_long_history_make_a_small_page():
    """200 inputs, 64 tilings, and 4,096 nodes in a chain."""
    rng, nodes = np.random.default_rng(0), 4096
    tilings = [Grid((Axis(n % 8, 0, 1, 25), Axis(9, 0, 1, 25))) for n in range(64)]
    labels = tuple(Label(f"sensor {index}") for index in range(200))
    stage = ee.Discrete(500).stage()
    wiring = Wiring(labels, (*map(Scaled, range(200)), *tilings), stage)
    inputs, node = wiring.inputs, np.arange(nodes, dtype=np.int32)
    sources = rng.integers(inputs // 3, size=(nodes, 3)) + inputs // 3 * np.arange(3)
    sources = np.column_stack([sources, np.where(node, inputs + node - 1, inputs + nodes)])
    network = ee.Network(
        inputs,
        500,
        ("tanh",) * nodes,
        np.zeros(nodes, np.float32),
        node.repeat(4),
        sources.ravel().astype(np.int32),
        rng.normal(size=4 * nodes).astype(np.float32),
    )
    run = stored("neat")
    ee.save_policy(ee.Policy(wiring, network), run / "policy.json")
    heading = (run / "history.csv").read_text().splitlines()[0]
    history = rng.integers(100, size=(20_000, heading.count(",") + 1)).cumsum(axis=0)
    np.savetxt(run / "history.csv", history, "%d", ",", header=heading, comments="")
    page = unstressed(run)
    assert page.stat().st_size < 300_000
    assert "5,000 cells of sensor 0, sensor 9" in words(page) and "481 more" in words(page)


def test_lqr_is_left_out_where_its_design_would_take_long():
    run = ee.train(ee.load_task("cartpole"), generations=1, out="run", threads=1).folder
    assert "LQR 500" in words(unstressed(run), "baselines")
    page = unstressed(run, task=dataclasses.replace(ee.load_task("cartpole"), max_steps=10**6))
    assert "no LQR baseline" in words(page) and "safe action" in words(page, "baselines")


def test_a_long_episode_is_shown_from_its_start():
    endless = dataclasses.replace(ee.load_task("pendulum"), max_steps=10**9)
    page = unstressed(stored("cma"), task=endless)
    assert [len(frames) for frames in takes(page)] == [10_001] and page.stat().st_size < 600_000
    assert "10,000 steps of up to 1,000,000,000" in words(page, "replay")
    assert "--episodes" in words(page) and not words(page, "baselines")
