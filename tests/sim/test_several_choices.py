"""Tasks whose action is several whole numbers: their spaces, training, exports and rigs."""

import json

import numpy as np
import pytest
from support.bath import bath
from support.boards import need_board

import edgeevo as ee
from edgeevo.core.model.actions import outputs_for_safe_action
from edgeevo.core.model.network import Network, Node
from edgeevo.core.model.wiring import Label, Scaled, Wiring
from edgeevo.firmware_export.check_vectors import check_vectors
from edgeevo.firmware_export.firmware.rig import link_rig, rig_sources, virtual_rig_source
from edgeevo.firmware_export.onnx.export import onnx_model
from edgeevo.hil.protocol import runner
from edgeevo.hil.protocol.frames import FIRST_STEP, Frame, Identity, Kind
from edgeevo.hil.rig.virtual import boot_rig

NAMES = "heater", "cooler"
RELAYS = bath(ee.MultiBinary(2, name=NAMES, safe=(0, 1)))
SPACES = [RELAYS.action, ee.MultiDiscrete([3, 2], start=[-1, 0]), ee.Integers([0, -2], [2, 3])]


def constant(action, outputs):
    wiring = Wiring((Label("x"),), (Scaled(0),), action.stage())
    return ee.Policy(
        wiring, Network.from_nodes(1, len(outputs), [Node("identity", x) for x in outputs])
    )


@pytest.fixture(scope="module")
def champion():
    return ee.train(RELAYS, ee.Neat(population=40), generations=10, threads=1).champion


@pytest.mark.parametrize(
    ("action", "example"),
    [
        (ee.MultiBinary(2), (0, 0)),
        (ee.MultiBinary((1, 2), safe=[[1, 0]]), np.array([[1, 0]])),
        (ee.MultiDiscrete([3, 2], start=[-1, 4]), (0, 4)),
        (ee.MultiDiscrete(np.array([3, 2]), safe=1), np.array([1, 1])),
        (ee.Integers(1, 4), 1),
        (ee.Integers(-5, 5, shape=2), np.array([0, 0])),
    ],
)
def test_step_gets_ints_in_the_form_of_the_declaration(action, example):
    assert repr(action.example()) == repr(example)
    safe = constant(action, outputs_for_safe_action(action.stage()))
    assert np.ravel(safe.act([0.0])).tolist() == np.ravel(example).tolist()


def test_integers_share_the_outputs_from_minus_one_to_one_equally():
    outputs = [-9, -0.51, -0.49, -0.01, 0.01, 0.49, 0.51, 1, 9]
    action = constant(ee.Integers(-1, 2, shape=9), outputs).act([0.0])
    assert action.dtype == np.int64 and action.tolist() == [-1, -1, 0, 0, 1, 1, 2, 2, 2]


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: ee.MultiBinary(0), "number of choices"),
        (lambda: ee.MultiBinary(10**9), "number of choices"),
        (lambda: ee.MultiBinary(2, safe=2), "safe action"),
        (lambda: ee.MultiBinary(3, name=NAMES), "one name, or one for each"),
        (lambda: ee.MultiDiscrete([2, 2.5]), "whole numbers"),
        (lambda: ee.MultiDiscrete([3000, 3000]), "number of network outputs"),
        (lambda: ee.MultiDiscrete([2, 2], mask=[0, 1]), "one for each of the 4 values"),
        (lambda: ee.Integers(3, 2), "low <= high"),
        (lambda: ee.Integers(0, np.inf), "finite bounds"),
        (lambda: ee.Integers(0, 1, shape=10**10), "number of choices"),
    ],
)
def test_a_bad_space_is_refused(declare, message):
    with pytest.raises(ee.InputError, match=message):
        declare()


@pytest.mark.parametrize(
    ("action", "method"),
    list(zip(SPACES, [ee.Es(), ee.Neat(population=60), ee.Cma(hidden=())], strict=True)),
)
def test_the_evolutionary_methods_learn(action, method):
    task = bath(action, inputs=["error", ee.LastAction()], change_penalty=0.01)
    task = task.with_imperfections(delay=0.2)
    trained = ee.train(task, method, generations=60, threads=1).champion
    assert ee.evaluate(trained, task, episodes=64).success > 0.8


def test_a_mask_keeps_each_choice_to_what_is_allowed():
    task = bath(
        ee.MultiDiscrete([2, 2], mask=["yes", "no", "yes", "yes"]),
        observe=lambda state, p: (state[0], 1.0, 0.0),
        observations=["error", "yes", "no"],
    )
    trained = ee.train(task, ee.Neat(population=30), generations=10, threads=1).champion
    assert trained.step([[-3, 1, 0], [3, 1, 0]]).action.tolist() == [[0, 0], [0, 1]]


@pytest.mark.parametrize("method", [ee.Dqn, ee.NeatQ, ee.Sarsa, ee.Reinforce, ee.Bptt])
def test_another_method_says_which_can(method):
    with pytest.raises(ee.InputError, match=r"These can: neat, es, cma\."):
        ee.train(RELAYS, method(), generations=1)


def test_a_policy_does_not_drive_other_relays(champion):
    with pytest.raises(ee.InputError, match="a choice from 0 to 1 and a choice from 0 to 1"):
        ee.evaluate(champion, bath(SPACES[1]))


def test_its_file_says_that_it_needs_format_4(champion, tmp_path):
    older = constant(ee.Discrete(2), [0, 1])
    for policy, version in ((champion, 4), (older, 3)):
        ee.save_policy(policy, tmp_path / "policy.json")
        assert json.loads((tmp_path / "policy.json").read_text())["version"] == version
        assert ee.load_policy(tmp_path).digest == policy.digest


@pytest.mark.parametrize("precision", ["float32", "int16"])
def test_an_uno_gives_the_hosts_choices(champion, precision):
    need_board("uno")
    policy = ee.to_int16(champion, RELAYS) if precision == "int16" else champion
    with ee.virtual_board("uno", policy) as virtual, ee.connect(virtual.port) as board:
        for number, trial in enumerate(check_vectors(policy, episodes=1, steps=40)):
            answers = board.agent.step([0], number == 0, trial.observations)
            assert np.array_equal(answers.action, trial.expected.action)


def test_the_pi_runner_answers_with_whole_numbers_from_onnx(champion, tmp_path):
    (tmp_path / "policy.onnx").write_bytes(onnx_model(champion).SerializeToString())
    agent = runner.Agent(runner.Controller(tmp_path / "policy.onnx"))
    identity = Identity.decode(agent.reply_to(Frame(Kind.HELLO, 0, b"")).payload)
    questions = b"".join(bytes([FIRST_STEP]) + x.tobytes() for x in np.float32([-3, 3, np.nan]))
    reply = agent.reply_to(Frame(Kind.STEP, 1, questions)).payload
    assert (identity.discrete, identity.actions) == (True, 2)
    answers = np.frombuffer(reply, [("fault", "u1"), ("action", "<i4", 2)])
    assert answers["action"].tolist() == [[1, 0], [0, 1], [0, 1]]


def test_a_rig_drives_both_relays_and_leaves_them_safe(champion):
    board = need_board("stm32f4")
    sources = rig_sources(RELAYS, board) | {"my_rig.c": virtual_rig_source()}
    with boot_rig(link_rig(sources, board, None), RELAYS) as virtual:
        with ee.open_rig(RELAYS, port=virtual.port) as rig:
            score = ee.evaluate(champion, RELAYS, episodes=6, on=rig)
        commands = [tuple(period.command) for period in virtual.history()]
    assert score.mean > -17 and {(1, 0), (0, 1)} <= set(commands) and commands[-1] == (0, 1)
