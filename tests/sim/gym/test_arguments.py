import json
import shlex
from pathlib import Path

import pytest
from support.boards import need_board
from support.commands import facts, refusal

import edgeevo as ee
from edgeevo.sim.trust import require_trusted_arguments

SOURCE = '''
import gymnasium
from gymnasium import spaces


class Bonus(gymnasium.Env):
    """Pays a reward that shows each of its arguments, whatever the action."""

    def __init__(self, sensors, mode="low", extras=(), gain=1.0, doubled=None, logs=()):
        for path in logs:
            open(path, "w").close()
        self.observation_space = spaces.Box(0, 1, (sensors,))
        self.action_space = spaces.Discrete(2)
        extra = extras.pop() if extras else 0
        self.reward = gain * {"low": 1, "a:b/c": 10}[mode] * (2 if doubled else 1) + extra

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observation_space.low, {}

    def step(self, action):
        return self.observation_space.low, self.reward, False, False, {}
'''
SETTINGS = "sensors=3", "mode=a:b/c", "extras=[100]", "gain=2", "doubled=False"
FLAGS = [flag for each in (*SETTINGS, "max_episode_steps=4") for flag in ("--set", each)]
SCORE = 4 * (2 * 10 + 100)
TINY = "--population", 6, "--episodes", 1, "--generations", 1, "--threads", 1


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("envs.py").write_text(SOURCE)


def test_every_command_finds_the_class_and_its_arguments_again(capsys, recwarn):
    trained = facts(capsys, "train", "neat", "envs.py:Bonus", *FLAGS, *TINY, "--out", "run")
    assert trained["score"] == SCORE
    assert facts(capsys, "resume", "run", "--generations", 2, "--threads", 1)["score"] == SCORE
    assert facts(capsys, "evaluate", "run", "--threads", 1)["score"] == SCORE
    assert facts(capsys, "evaluate", "run", "--threads", 1, "--set", "mode=low")["score"] == 408
    again = facts(capsys, "train", "neat", "--config", "run/settings.toml", "--threads", 1)
    assert again["score"] == SCORE
    assert not [each for each in recwarn if "policy" in str(each.message)]
    Path("moved.py").write_text(SOURCE)
    moved = facts(capsys, "evaluate", "run", "--task", "moved.py:Bonus", "--threads", 1)
    assert moved["score"] == SCORE
    need_board("stm32f4")
    assert facts(capsys, "hil", "run", "--board", "stm32f4", "--episodes", 2)["score"] == SCORE


def test_text_in_a_sent_policy_reaches_no_constructor_until_the_user_gives_it(capsys, monkeypatch):
    logs = "--set", "logs=['my notes.txt']"
    facts(capsys, "train", "neat", "envs.py:Bonus", *FLAGS, *logs, *TINY, "--out", "run")
    monkeypatch.setenv("XDG_STATE_HOME", str(Path("another user").resolve()))
    notes = Path("my notes.txt")
    notes.write_text("kept")
    for command in ("evaluate run", "evaluate run --task envs.py", "hil run", "resume run"):
        message = refusal(capsys, *command.split())
        assert "text for 'mode', 'logs'" in message
    facts(capsys, "report", "run")
    assert notes.read_text() == "kept"

    remedy = shlex.split(message.partition("yourself: edgeevo")[2])
    assert facts(capsys, *remedy)["deterministic"] and notes.read_text() == ""
    assert facts(capsys, "evaluate", "run", "--threads", 1)["score"] == SCORE
    stored = json.loads(Path("run/policy.json").read_text())
    stored["origin"]["parameters"]["logs"] = ["other.txt"]
    Path("edited.json").write_text(json.dumps(stored))
    assert "text for 'logs'" in refusal(capsys, "evaluate", "edited.json")
    assert not Path("other.txt").exists()


@pytest.mark.parametrize("text", ["a b & c", r"C:\logs", "$HOME `id`", 'a "b"'])
def test_the_remedy_gives_the_same_text_through_a_shell(capsys, text):
    arguments = {"sensors": 1, "doubled": [text], "max_episode_steps": 2}
    with pytest.raises(ee.InputError) as refused:
        require_trusted_arguments(arguments, "envs.py")
    remedy = str(refused.value).partition("yourself: edgeevo ")[2]
    # cmd knows only double quotes, but within those a POSIX shell runs what follows $ or `.
    assert ('--set "doubled=' in remedy) == set(text).isdisjoint('$"')
    assert facts(capsys, *shlex.split(remedy))["deterministic"]
    require_trusted_arguments(arguments, "envs.py")


def test_a_fitted_file_gives_a_constructor_no_text(capsys):
    Path("envs.py").write_text(SOURCE.replace("sensors, mode", "sensors=1, mode"))
    Path("fitted.toml").write_text(
        'format = "edgeevo-fitted-task"\nversion = 1\ntask = "envs.py"\n'
        'parameters = { logs = ["other.txt"] }\n'
    )
    assert "logs" in refusal(capsys, "check", "fitted.toml")
    assert not Path("other.txt").exists()


def test_a_file_with_one_class_needs_no_name(capsys):
    assert facts(capsys, "check", "envs.py", *FLAGS)["deterministic"]
    assert ee.load_task("envs.py", {"sensors": 2}).source.endswith("envs.py:Bonus")


def test_an_id_takes_text_too():
    task = ee.load_task("gym:FrozenLake-v1", {"map_name": "8x8"})
    assert task.observations[0].bins == 64
    assert task.with_parameters(desc=["SF", "FG"]).observations[0].bins == 4


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("envs.py:Bonus", "no default for sensors. Give --set sensors=VALUE"),
        ("envs.py:Bonu", "Did you mean 'Bonus'"),
        ("envs.py:spaces", "no Task or gymnasium.Env class"),
        ("envs.py --set sensors=1 --set mod=low", "Did you mean 'mode'"),
        ("envs.py --set sensors=1 --set mode=None", "cannot record None"),
        ("envs.py --set sensors=1 --set gain=high", "must be a number"),
        ("envs.py --set sensors=1 --set extras=[1", "needs the form"),
        ("envs.py --set sensors=1 --set mode=high", "KeyError: 'high'"),
    ],
)
def test_wrong_arguments_are_explained(arguments, words, capsys):
    assert words in refusal(capsys, "check", *arguments.split())
