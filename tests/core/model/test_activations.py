import numpy as np
import pytest
from support.export_samples import commands, policy_of

from edgeevo.core.limits import LARGEST
from edgeevo.core.model.activations import ACTIVATIONS, CODES
from edgeevo.core.model.network import Node
from edgeevo.core.model.wiring import Scaled

TRUTH = {
    "identity": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "tanh": np.tanh,
    "sigmoid": lambda x: np.exp(-np.logaddexp(0, -x)),
    "sign": lambda x: np.where(x >= 0, 1, -1),
    "absolute": np.abs,
    "clamped": lambda x: x.clip(-1, 1),
    "leaky_relu": lambda x: np.maximum(x, 0.01 * x),
    "elu": lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))),
    "gauss": lambda x: np.exp(-x * x),
    "softplus": lambda x: np.logaddexp(0, x),
    "sin": lambda x: np.sin(x.clip(-60, 60)),
    "square": np.square,
    "cube": lambda x: x**3,
    "swish": lambda x: x * np.exp(-np.logaddexp(0, -x)),
}


def apply(name, x, weight=1.0):
    policy = policy_of([Scaled(0)], commands((0.0, 1.0)), [Node(name, 0.0, (0,), (weight,))])
    return policy.step(x[:, None]).values[:, 0]


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_each_is_within_a_millionth_of_the_true_function(name):
    spans = (np.linspace(-reach, reach, 100_001) for reach in (1e-3, 2, 20, 70, 5000))
    x = np.concatenate([*spans, [0.0]]).astype(np.float32)
    true = TRUTH[name](x.astype(np.float64))
    assert (np.abs(apply(name, x) - true) / np.maximum(1, np.abs(true))).max() < 1e-6


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_each_is_bounded(name):
    assert (np.abs(apply(name, np.array([-LARGEST, LARGEST]), LARGEST)) <= LARGEST).all()


def test_codes_never_move():
    assert [CODES[name] for name in TRUTH] == list(range(len(TRUTH)))
