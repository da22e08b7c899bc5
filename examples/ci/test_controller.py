"""Tests of a controller on a board. policy.json is from `edgeevo train neat cartpole`.

pytest examples/ci                                 on a virtual STM32F4
pytest examples/ci --edgeevo-board microbit        on another virtual board
pytest examples/ci --edgeevo-port /dev/ttyACM0     on a real one, flashed without a policy
"""

import math
from pathlib import Path

import edgeevo as ee

POLICY = ee.load_policy(Path(__file__).with_name("policy.json"))


def test_it_balances_the_pole(edgeevo_board):
    score = ee.evaluate(POLICY, ee.load_task("cartpole"), episodes=4, on=edgeevo_board)
    assert score.mean >= 475


def test_a_broken_sensor_gets_the_safe_action(edgeevo_board):
    edgeevo_board.agent.hold(POLICY)
    action, fault = edgeevo_board.agent.step([0], True, [[0.0, 0.0, math.nan, 0.0]])
    assert fault[0]
    assert action[0] == POLICY.wiring.action.safe
