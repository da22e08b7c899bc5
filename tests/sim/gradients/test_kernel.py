"""Gradients of whole episodes, against central differences of the returns that Lanes gives."""

import dataclasses
import math

import numpy as np
import pytest

import edgeevo as ee
from edgeevo.core.inference.packing import pack_networks
from edgeevo.core.jit.rng import seeds
from edgeevo.core.model.network import Network, Node
from edgeevo.sim.evaluators import threads
from edgeevo.sim.gradients.kernel import episode_gradients
from edgeevo.sim.wiring.input_scaling import wiring_for

LANES = ee.Lanes(1)


def reset(p, random):
    return random.uniform(-1, 1), random.uniform(-1, 1), 0


def step(state, u, p, random):
    """Drag differs with the direction, and the NaN of the other direction's root goes unused."""
    angle, spin, count = state
    drag = spin * math.sqrt(spin) if spin > 0 else -0.3 * spin**2
    gust = random.normal(0, 0.3) * (1 + spin)
    spin += p.dt * (p.gain * u[0] + u[1] * angle - math.sin(angle) - drag + gust)
    angle += p.dt * spin
    return (angle, spin, count + 1), -(angle**2) - 0.1 * spin**2, count > p.last


PLAIN = ee.Task(
    reset,
    step,
    observe=lambda state, p: (state[0], state[1]),
    observations=[ee.Signal("angle", turn=math.tau), ee.Signal("spin", "", -0.8, 0.8)],
    action=ee.Continuous([-2, 0], [2, 1]),
    parameters={"gain": 1.0, "last": 1000},
    dt=0.1,
    max_steps=20,
)
ERROR = ee.Difference("spin", ee.Sin("angle"), limit=1)
WITH_PATH = dataclasses.replace(
    PLAIN,
    inputs=[
        *(ERROR, ee.Integral(ERROR, limit=0.5), ee.Cos("angle"), ee.Rate("angle", smoothing=0.2)),
        *(ee.History("spin", 2, every=0.3), ee.LowPass(ee.LastAction(), 0.3)),
    ],
    action=ee.Continuous([-2, 0], [2, 1], rate_limit=[3, math.inf]),
)
FUSING = dataclasses.replace(
    PLAIN,
    inputs=[
        ee.Complementary(ee.Atan2(ee.Sin("angle"), ee.Sum({"spin": 0.3}, offset=1)), "spin", 0.4),
        *(ee.Notch("spin", 2), ee.SecondOrder(ee.Sum({"spin": 2, ee.Cos("angle"): -1}), 1)),
    ],
)
IMPERFECT = dataclasses.replace(PLAIN, change_penalty=0.5).with_imperfections(
    vary={"gain": 0.3},
    noise=0.05,
    bias=0.1,
    delay={"action 0": (0, 3), "action 1": (0.5, 2.5)},
    lag={"all": (0.1, 0.2)},
    dead_zone=0.1,
    pushes={"spin": 1.0},
    push_every=4,
)
TASKS = {
    "branches": PLAIN,
    "an early end": PLAIN.with_parameters(last=10),
    "signal path": WITH_PATH,
    "sensor fusion": FUSING,
    "imperfections": IMPERFECT,
    "frame skip and sub-steps": PLAIN.with_imperfections(substeps=3).with_frame_skip(3),
}


def random_network(inputs, hidden, seed):
    """Return a sparse network with recurrent links and every activation that has a derivative."""
    random, size = np.random.default_rng(seed), hidden + 2
    activations = [*["tanh", "relu", "sigmoid"][:hidden], "identity", "tanh"]
    nodes = []
    for node, activation in enumerate(activations):
        possible = [*range(inputs + node), *range(inputs + size, inputs + 2 * size)]
        sources = tuple(each for each in possible if random.random() < 0.7)
        weights = tuple(random.normal(0, 0.35, len(sources)))
        nodes.append(Node(activation, random.uniform(0.1, 0.3), sources, weights))
    return Network.from_nodes(inputs, 2, nodes)


def differences(task, wiring, network, starts, size=1e-3):
    """Return central differences as [episode, parameter]."""
    point = np.concatenate([network.bias, network.weight])
    steps = size * np.eye(len(point), dtype=np.float32)
    moved = [
        dataclasses.replace(network, bias=each[: network.size], weight=each[network.size :])
        for each in (*(point + steps), *(point - steps))
    ]
    players = np.arange(len(moved), dtype=np.int32).repeat(len(starts))
    played = LANES.play(task, wiring, pack_networks(moved), players, np.tile(starts, len(moved)))
    above, below = played.returns.reshape(2, len(point), -1)
    return (above - below).T / (2 * size)


@pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)
def test_gradients_of_different_networks_in_one_batch_match_finite_differences(task):
    wiring, starts = wiring_for(task), seeds(1, 10)
    networks = [random_network(wiring.inputs, hidden, hidden) for hidden in (3, 0, 2)]
    packed, players = pack_networks(networks), np.arange(3, dtype=np.int32).repeat(len(starts))
    found = episode_gradients(LANES, task, wiring, packed, players, np.tile(starts, 3), 20)
    played = LANES.play(task, wiring, packed, players, np.tile(starts, 3))
    assert np.array_equal(found.played.returns, played.returns)
    assert np.array_equal(found.played.steps, played.steps)
    for network, gradient in zip(networks, np.split(found.gradient, 3), strict=True):
        wanted = differences(task, wiring, network, starts)
        gradient, padding = np.split(gradient, [wanted.shape[1]], axis=1)
        errors = np.linalg.norm(gradient - wanted, axis=1) / np.linalg.norm(wanted, axis=1)
        # A difference that straddles a corner, as at a limit, is itself a little off.
        assert np.median(errors) < 1e-3 and errors.max() < 0.03 and not padding.any()


def test_an_episode_has_one_gradient_whatever_its_block_and_the_threads(monkeypatch):
    monkeypatch.setattr(threads, "SMALL_JOB", 0)
    wiring, starts = wiring_for(WITH_PATH), seeds(2, 150)
    networks = pack_networks([random_network(wiring.inputs, hidden, 5) for hidden in (1, 3)])
    players = np.arange(150, dtype=np.int32) % 2
    with ee.Lanes(3) as lanes:
        mixed = episode_gradients(lanes, WITH_PATH, wiring, networks, players, starts, 20)
    alone = episode_gradients(
        LANES, WITH_PATH, wiring, networks, players[::2].copy(), starts[::2].copy(), 20
    )
    assert np.array_equal(mixed.gradient[::2], alone.gradient) and alone.gradient.any()


def test_a_horizon_is_a_shorter_episode_and_a_decay_of_zero_leaves_one_step():
    wiring, starts, players = wiring_for(PLAIN), seeds(3, 4), np.zeros(4, np.int32)
    constant = Network.from_nodes(2, 2, [Node("identity", 0.2), Node("identity", 0.1)])
    networks, short = pack_networks([constant]), dataclasses.replace(PLAIN, max_steps=6)
    found = episode_gradients(LANES, PLAIN, wiring, networks, players, starts, 6)
    np.testing.assert_allclose(found.gradient, differences(short, wiring, constant, starts), 0.01)
    first, two, decayed = (
        episode_gradients(LANES, PLAIN, wiring, networks, players, starts, 2, decay).gradient
        for decay in (0.0, 1.0, 0.25)
    )
    np.testing.assert_allclose(decayed, first + 0.25 * (two - first), 1e-4)
    assert not np.allclose(first, two)
