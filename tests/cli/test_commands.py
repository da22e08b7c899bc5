import re
import subprocess
import sys
import tomllib
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from support.commands import facts, refusal

import edgeevo as ee
from edgeevo.cli import COMMANDS, main
from edgeevo.firmware_export.c_check import compile_policies
from edgeevo.methods.registry import METHODS

EXAMPLE = Path(__file__).parents[2] / "examples/thermostat.py"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_run_takes_swing_up_from_nothing_to_tested_firmware(capsys):
    result = facts(capsys, "run", "swing-up")
    assert result["success"] >= 0.95 and result["mismatches"] == 0 and result["steps"] > 1000
    assert result["board_score"] == pytest.approx(result["score"], rel=0.02)
    assert min(result["flash_bytes"], result["ram_bytes"], result["steps_per_second"]) > 0
    names = {Path(file).name for file in result["files"] if Path(file).stat().st_size}
    assert names >= {"policy.c", "policy.h", "policy.onnx", "firmware.elf"}


@pytest.mark.parametrize(("task", "least"), [("scheduling", -7700), (EXAMPLE, -1500)])
def test_run_works_alike_on_other_tasks(capsys, task, least):
    result = facts(capsys, "run", task, "--generations=50")
    assert result["score"] > least and result["mismatches"] == 0


def test_the_exported_c_balances_gymnasiums_own_cartpole():
    (compiled,) = compile_policies([ee.train(ee.load_task("cartpole")).champion])
    environment = gymnasium.make("CartPole-v1")
    for seed in range(3):
        observation, terminated, truncated = environment.reset(seed=seed)[0], False, False
        while not (terminated or truncated):
            action = compiled.step(observation[None], np.zeros((1, 0))).action[0]
            observation, _, terminated, truncated, _ = environment.step(action)
        assert not terminated


def test_tasks_and_check(capsys):
    assert "swing-up" in facts(capsys, "tasks")["tasks"]
    assert facts(capsys, "check", EXAMPLE)["vectorised"]


@pytest.mark.parametrize("command", [*COMMANDS, "train neat"])
def test_every_command_has_help(capsys, command):
    assert main([*command.split(), "--help"]) == 0
    assert f"Usage: edgeevo {command}" in capsys.readouterr().out


@pytest.mark.parametrize("command", ["train ", "run --method="])
@pytest.mark.parametrize("method", METHODS)
def test_help_lists_each_flag_once_and_nothing_else(capsys, command, method):
    assert main([*(command + method).split(), "--help"]) == 0
    text = capsys.readouterr().out
    flags = re.findall(r"^\S (--[\w-]+)", text, re.MULTILINE)
    assert "--seed" in flags and sorted(flags) == sorted(set(flags))
    assert "--empty-" not in text and not re.search(r"^\S \* ", text, re.MULTILINE)


def test_help_imports_nothing_slow():
    script = "import sys, edgeevo.cli; edgeevo.cli.main(['--help']); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-P", "-c", script], text=True).split()
    assert "cyclopts" in loaded and not {"numba", "numpy", "markdown_it"} & set(loaded)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run swingup", "Did you mean 'swing-up'"),
        ("run swing-up --board stm32", "stm32f4"),
        ("train naet xor", "Did you mean 'neat'"),
        ("train neat", "Name a task"),
        ("train neat missing.py", "Cannot read the plant"),
        ("train neat xor --populaton 5", "--population"),
        ("train neat xor --population 1", "population must be between 2 and"),
        ("train neat xor --seconds nan", "seconds must be between"),
        ("train neat xor --seed -1", "seed must be between"),
        ("train neat xor --threads 0", "threads must be between"),
        ("train neat xor --config none.toml", "Cannot read the settings file"),
        ("train neat pendulum --set mas=2", "Did you mean 'mass'"),
        ("train neat pendulum --set mass=1,5", "needs the form"),
        ("train neat scheduling --set mix=[1,2]", "mix"),
        ("train dqn pendulum", "These can: neat"),
        ("compare pendulum dqn", "These can: neat"),
        ("reproduce --threads 0", "threads must be between"),
        ("evaluate none.json", "Cannot read the policy file"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing_behind(capsys, arguments, message):
    assert message in refusal(capsys, *arguments.split())
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def step(:\n", "SyntaxError"),
        ("import edgeevo\nmass = 1 / 0\n", 'plant.py", line 2'),
        ("x = 1\n", "makes no Task"),
        ("import edgeevo as ee\na = ee.load_task('xor')\nb = ee.load_task('xor')", "plant.py:a"),
        ("import edgeevo as ee\nee.Continuous(2, 1)", "low < high"),
    ],
)
def test_a_plant_file_that_cannot_be_used_is_explained(capsys, source, message):
    Path("plant.py").write_text(source)
    assert message in refusal(capsys, "run", "plant.py")


def test_a_missing_extra_is_named_before_training(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "unicorn", None)
    assert "[emulator]" in refusal(capsys, "run", "swing-up")
    assert not list(Path().iterdir())


def train_with(capsys, content, *flags):
    path = Path("mes réglages") / "essai 1.toml"
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content)
    result = facts(capsys, "train", "neat", "pendulum", "--generations=2", "--config", path, *flags)
    return tomllib.loads(Path(result["policy"]).with_name("settings.toml").read_text())


def test_settings_as_people_save_them(capsys):
    text = "# réglages\npopulation = 30\nadd-node = 0.5\nsteps = 1e6\n\n[parameters]\nmass = 2\n"
    clean = train_with(capsys, text.encode())
    assert (clean["population"], clean["add_node"], clean["steps"]) == (30, 0.5, 1_000_000)
    assert clean["parameters"]["mass"] == 2
    assert train_with(capsys, text.replace("\n", "\r\n").encode("utf-8-sig")) == clean
    assert train_with(capsys, b"")["population"] == ee.Neat().population


def test_a_file_may_name_a_preset_and_wins_over_it(capsys):
    used = train_with(capsys, b"preset = 'paper-mountain-car'\nepisodes = 1")
    wanted = ee.preset("paper-mountain-car", ee.Neat) | {"episodes": 1}
    assert {name: used[name] for name in wanted} == wanted


def test_noise_on_one_sensor_leaves_that_on_the_others(capsys):
    flags = "--with", "noise=0.5", "--with", "noise.spin=2"
    noise = train_with(capsys, b"population = 8", *flags)["imperfections"]["noise"]
    assert noise.pop("spin") == 2 and list(noise.values()) == [0.5, 0.5]


def test_flags_win_over_the_file_even_at_their_defaults(capsys):
    default = ee.Neat().population
    content = b"population = 30\nrecurrent = true\n[parameters]\nmass = 2"
    flags = f"--population={default}", "--set", "mass=3", "--no-recurrent"
    used = train_with(capsys, content, *flags)
    assert (used["population"], used["parameters"]["mass"], used["recurrent"]) == (
        default,
        3,
        False,
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("populaton = 30", "Did you mean 'population'"),
        ("[neat]\npopulation = 30", "not under [neat]"),
        ("mass = 2", "go under [parameters]"),
        ("overshoot = 5", "goes under [specifications]"),
        ("[specifications]\npopulation = 30", "goes above [specifications]"),
        ("[parameters]\npopulation = 30", "goes above [parameters]"),
        ("population = 30.5", "population = 30.5"),
        ("population = true", "population = True"),
        ("activation = 'tahn'", "Choose from: tanh"),
        ("add_node = 0,5", "line 1"),
        ("seed = 1\npopulation\N{NO-BREAK SPACE}= 30", r"That line is 'population\xa0= 30'"),
        ("add_node = 0.1\nadd-node = 0.2", "twice"),
        ("method = 'es'", "for the method es"),
    ],
)
def test_a_misspelt_or_misplaced_setting_is_explained(capsys, content, message):
    Path("settings.toml").write_text(content, encoding="utf-8")
    assert message in refusal(capsys, "train", "neat", "pendulum", "--config", "settings.toml")


def test_the_flags_that_a_remedy_names_are_quoted_for_any_shell(capsys):
    plant = "import edgeevo as ee\n"
    plant += "task = ee.Task(lambda p, r: 0.0, lambda s, a, p, r: (s, 0.0, False), max_steps=2, "
    Path("plant.py").write_text(plant + "action=ee.Continuous(-1, 1, shape=2))")
    message = refusal(capsys, "train", "neat", "plant.py", "--with", "delay=[1,2]")
    assert '--with "delay.all=[1, 2]"' in message
