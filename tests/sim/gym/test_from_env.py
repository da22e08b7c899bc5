import dataclasses
import os
import signal

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from support.boards import cartpole_policy, need_board
from support.commands import facts, refusal
from support.environments import UNIT, sampler

import edgeevo as ee
from edgeevo.core.jit.rng import seeds
from edgeevo.sim.evaluation import scoring_seeds
from edgeevo.sim.origin import task_of
from edgeevo.sim.plants.vector_env import VectorEnv
from edgeevo.sim.wiring.input_scaling import wiring_for

TINY = ee.Neat(population=10, episodes=1)


def plain_return(env, policy, seed, skip=1):
    seen, total, age, over = env.reset(seed=seed)[0], 0.0, 0, False
    while not over:
        if age % skip == 0:
            action = policy.act(seen)
        seen, reward, terminated, truncated, _ = env.step(action)
        total, age, over = total + reward, age + 1, terminated or truncated
    return total


def returns(task, policy, starts):
    with ee.Lanes(1) as lanes:
        players = np.zeros(len(starts), np.int32)
        return lanes.play(task, policy.wiring, policy.networks, players, starts).returns.tolist()


@pytest.mark.parametrize("skip", [1, 3])
def test_episodes_are_those_of_a_plain_loop_and_instances_are_reused(skip):
    task = ee.load_task("gym:CartPole-v1").with_parameters(max_episode_steps=20)
    task, policy, starts = task.with_frame_skip(skip), cartpole_policy(0), seeds(1, 100)
    env = gymnasium.make("CartPole-v1", max_episode_steps=20)
    expected = [plain_return(env, policy, int(seed) % 2**32, skip) for seed in starts]
    assert len(set(expected)) > 1
    assert returns(task, policy, starts) == returns(task, policy, starts) == expected
    assert len(task.backend.pool.instances) <= 64


def test_an_abandoned_episode_gives_its_environment_back():
    task = ee.from_gymnasium(sampler())
    for seed in range(5):
        VectorEnv(task).start(seed, tag=0)
    assert len(task.backend.pool.instances) == 1


def test_a_sweep_does_not_keep_the_environments_of_all_its_points():
    task = ee.from_gymnasium(sampler())
    running = VectorEnv(task)
    running.start(0, tag=0)
    points = [task.with_imperfections(delay=delay) for delay in range(20)]
    for point in points:
        VectorEnv(point).start(0, tag=0)
    assert [len(point.backend.pool.instances) for point in points] == [0] * 16 + [1] * 4
    assert running.step([1]).rewards[0] == 1


def test_a_new_parameter_leaves_the_rest_of_the_task_as_it_was():
    task = ee.load_task("gym:Pendulum-v1").with_imperfections(delay=2).with_frame_skip(2)
    task = dataclasses.replace(task, change_penalty=0.5).with_parameters(max_episode_steps=10)
    assert (task.imperfections.delay, task.change_penalty, task.max_steps) == (2, 0.5, 5)
    run = ee.train(task, TINY, generations=1, threads=1)
    assert ee.evaluate(run.champion, task_of(run.champion), on=ee.Lanes(1)) == run.score


def test_keywords_are_heeded_or_refused():
    task = ee.from_gymnasium("Pendulum-v1", parameters={"g": 2.0})
    assert task.backend.pool.instances[task.backend.pool.take()].environment.unwrapped.g == 2
    with pytest.raises(ee.InputError, match="no success"):
        ee.from_gymnasium("Pendulum-v1", success=lambda state, p: True)


def test_what_is_read_from_an_environment():
    cart, pendulum = ee.load_task("gym:CartPole-v1"), ee.load_task("gym:Pendulum-v1")
    assert (cart.max_steps, cart.target, pendulum.dt) == (500, 475, 0.05)
    assert pendulum.parameters == {"g": 10.0, "max_episode_steps": 200}
    assert ee.from_gymnasium(sampler()).max_steps == 1000
    assert ee.from_gymnasium(lambda: gymnasium.wrappers.TimeLimit(sampler()(), 3)).max_steps == 3
    assert ee.from_gymnasium("Pendulum-v1", max_steps=900).with_parameters(g=2).max_steps == 900


def test_a_time_limit_is_no_terminal_state():
    def last_step(task):
        plant = VectorEnv(task)
        plant.start(0, tag=0)
        while not (step := plant.step([0])).ended[0]:
            pass
        return step.steps[0], step.terminated[0]

    assert last_step(ee.from_gymnasium(sampler())) == (5, True)
    assert last_step(ee.from_gymnasium(sampler(), max_steps=4)) == (4, False)
    limited = ee.from_gymnasium(lambda: gymnasium.wrappers.TimeLimit(sampler()(), 3), max_steps=9)
    assert last_step(limited) == (3, False)


def test_a_dict_is_flattened_by_sorted_keys_and_the_header_names_each_input(tmp_path):
    space = spaces.Dict(
        [
            ("speed", spaces.Box(np.float32([-3.4e38, 0]), np.float32([np.inf, 2]))),
            ("gear", spaces.Discrete(3, start=-1)),
            ("bumpers", spaces.Tuple([spaces.MultiBinary([1, 2])])),
        ]
    )
    task = ee.from_gymnasium(sampler(space))
    names = ["bumpers.0[0, 0]", "bumpers.0[0, 1]", "gear", "speed[0]", "speed[1]"]
    assert [signal.name for signal in task.observations] == names
    assert (task.observations[3].low, task.observations[3].high) == (-np.inf, np.inf)
    plant, seen = VectorEnv(task), sampler(space)().reset(seed=7)[0]
    plant.start(7, tag=0)
    assert plant.observations[0].tolist() == [*seen["bumpers"][0][0], seen["gear"], *seen["speed"]]
    champion = ee.train(task, TINY, generations=1, threads=1).champion
    assert champion.wiring.inputs == 2 + 3 + 2
    ee.export_c(champion, tmp_path)
    lines = (tmp_path / "policy.h").read_text().splitlines()
    for index, name in enumerate(names):
        assert any(name in line and str(index) in line.partition(name)[0] for line in lines)


@pytest.mark.parametrize(
    ("space", "best"),
    [
        (spaces.Discrete(3, start=-1), 1),
        (spaces.Box(np.float32([0, -3]), np.float32([1, 10])), 11),
        (spaces.MultiDiscrete([[3], [2]], start=[[-1], [4]]), 6),
        (spaces.MultiBinary(2), 2),
        (spaces.Box(-2, 3, (2,), np.int8), 6),
    ],
)
def test_actions_stay_in_their_space_on_the_host_and_on_a_board(space, best, tmp_path):
    task = ee.from_gymnasium(sampler(UNIT, space))  # it asserts that they do
    run = ee.train(task, ee.Neat(population=30, episodes=1), generations=8, threads=1)
    assert run.score.mean > 0.7 * 5 * best
    assert ee.export_onnx(run.champion, tmp_path).checked
    need_board("stm32f4")
    result = ee.run_in_the_loop(run.champion, task, episodes=10)
    assert result.score == ee.evaluate(run.champion, task, episodes=10, on=ee.Lanes(1))


@pytest.mark.parametrize(
    ("observations", "actions", "words"),
    [
        (spaces.Dict(note=spaces.Text(4)), None, "'note' is a Text space"),
        (spaces.Box(0, 255, (210, 160, 3), np.uint8), None, "observations must be between"),
        (UNIT, spaces.Dict(gear=spaces.Discrete(2)), "action is a Dict"),
        (UNIT, spaces.Box(-np.inf, np.inf, (1,)), "needs finite bounds"),
    ],
)
def test_other_spaces_are_refused_by_name(observations, actions, words):
    with pytest.raises(ee.InputError, match=words):
        ee.from_gymnasium(sampler(observations, actions))


def test_wrong_names_are_refused(capsys):
    assert "Did you mean: `CartPole`" in refusal(capsys, "train", "neat", "gym:CartPol-v1")
    assert "No module named 'nowhere'" in refusal(capsys, "train", "neat", "gym:nowhere:Id-v0")
    with pytest.raises(ee.InputError, match="lambda"):
        ee.from_gymnasium(gymnasium.make("CartPole-v1"))


def test_an_exception_points_into_the_environment_and_ctrl_c_comes_through():
    fault = []

    def stumble(env):
        if fault and env.age == 3:
            fault[0]()

    task = ee.from_gymnasium(sampler(on_step=stumble))
    policy = ee.train(task, TINY, generations=1, threads=1).champion
    before = returns(task, policy, seeds(0, 1))
    fault[:] = [lambda: 1 / 0]
    with pytest.raises(ee.PlantError, match=r"(?s)in step 3.*in stumble.*ZeroDivisionError"):
        returns(task, policy, seeds(0, 1))
    fault[:] = [lambda: os.kill(os.getpid(), signal.SIGINT)]
    with pytest.raises(KeyboardInterrupt):
        returns(task, policy, seeds(0, 1))
    fault.clear()
    assert returns(task, policy, seeds(0, 1)) == before


def test_commands_keep_an_environments_parameters_and_frame_skip(tmp_path, capsys):
    flags = "--set", "max_episode_steps=30", "--frame-skip", 2, "--population", 10, "--threads", 1
    train = "train", "neat", "gym:gymnasium.envs:Pendulum-v1", *flags
    straight = facts(capsys, *train, "--generations", 2, "--out", tmp_path / "a")
    facts(capsys, *train, "--generations", 1, "--out", tmp_path / "b")
    resumed = facts(capsys, "resume", tmp_path / "b", "--generations", 2, "--threads", 1)
    scored = facts(capsys, "evaluate", tmp_path / "b", "--threads", 1)
    assert straight["score"] == resumed["score"] == scored["score"]
    assert ee.load_policy(tmp_path / "b").origin.dt == 0.1


def test_a_task_as_an_environment_plays_the_episodes_that_evaluate_does():
    task, policy, starts = ee.load_task("cartpole"), cartpole_policy(0), scoring_seeds(0, 5)
    env = ee.to_gymnasium(task)
    assert [plain_return(env, policy, int(s)) for s in starts] == returns(task, policy, starts)
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(0)
    assert wiring_for(ee.from_gymnasium(lambda: ee.to_gymnasium(task))).inputs == 4
