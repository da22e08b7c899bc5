"""Scaling a policy's inputs by where that policy keeps the plant.

A run's wiring is scaled by random actions, which throw an unstable plant far from any state that a
good controller meets. One size of mutation then suits some weights and ruins others. So a search
near a working policy uses a rescaled wiring, and its networks are converted back to the run's.
"""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from msgspec import structs

from edgeevo.core.jit.rng import seeds
from edgeevo.core.limits import LARGEST
from edgeevo.core.model.network import Network
from edgeevo.core.model.wiring import Scaled, Wiring
from edgeevo.core.policy import Policy
from edgeevo.methods.common.observation_normaliser import InputMoments
from edgeevo.sim.episodes import with_signals
from edgeevo.sim.evaluators.base import Evaluator
from edgeevo.sim.task import Task
from edgeevo.sim.wiring.input_scaling import MAX_SCALED_INPUT

EPISODES = 16
SMALLEST_DEVIATION = 1e-3


def rescaled(policy: Policy, task: Task, on: Evaluator, key: int, centred: bool = True) -> Policy:
    """Return the same controller, with inputs of unit deviation in its own episodes.

    Unless it is `centred`, they keep their zeros, so that a network without biases gains none.
    """
    wiring, count = policy.wiring, EPISODES if task.is_random else 1
    players = np.zeros(count, np.int32)
    played = on.play(task, wiring, policy.networks, players, seeds(key, count), record=True)
    assert played.transitions
    moments = InputMoments.of(wiring, with_signals(wiring, played.transitions).observations)
    mean, gain = moments.normalisation(SMALLEST_DEVIATION)
    features = [
        _rescaled(each, centred * float(mean[at]), float(gain[at]))
        if isinstance(each, Scaled)
        else each
        for each, at in zip(wiring.features, wiring.first_inputs, strict=False)
    ]
    new = structs.replace(wiring, features=tuple(features))
    return Policy(new, Conversion.between(wiring, new)(policy.network), policy.origin)


def _rescaled(feature: Scaled, mean: float, gain: float) -> Scaled:
    if not feature.gain:
        return feature
    centre, gain = feature.centre + mean / feature.gain, feature.gain * gain
    reach = MAX_SCALED_INPUT / abs(gain)
    low, high = np.clip([centre - reach, centre + reach], feature.low, feature.high).tolist()
    return Scaled(feature.observation, low, high, centre, gain)


class Conversion(NamedTuple):
    """Converts networks between two wirings that differ in their scaling alone.

    Each input of the first is `gain * input + offset` in terms of the second.
    """

    gain: np.ndarray
    offset: np.ndarray

    @classmethod
    def between(cls, old: Wiring, new: Wiring) -> Self:
        """Return the conversion from the `old` wiring to the `new` one."""
        gain, offset = np.ones(old.inputs), np.zeros(old.inputs)
        for was, now, at in zip(old.features, new.features, old.first_inputs, strict=False):
            if isinstance(was, Scaled) and isinstance(now, Scaled) and now.gain:
                gain[at], offset[at] = was.gain / now.gain, (now.centre - was.centre) * was.gain
        return cls(gain, offset)

    def __call__(self, network: Network) -> Network:
        """Return the network that acts on the new wiring as this one does on the old."""
        nodes = np.zeros(2 * network.size)
        gain, offset = np.append(self.gain, nodes + 1), np.append(self.offset, nodes)
        shifts = np.bincount(network.target, network.weight * offset[network.source], network.size)
        bias, weight = (
            each.clip(-LARGEST, LARGEST).astype(np.float32)
            for each in (network.bias + shifts, network.weight * gain[network.source])
        )
        return replace(network, bias=bias, weight=weight)
