"""The map from the points of a search space to networks of one topology.

A point has one coordinate for each bias and then each weight. The coordinates are scaled for each
node, so that one size of noise suits a linear policy, a wide MLP and a NEAT champion alike.
"""

from typing import NamedTuple

import numpy as np

from edgeevo.core.arrays import F32Array
from edgeevo.core.inference.packing import Networks, pack_networks
from edgeevo.core.jit.decorators import kernel
from edgeevo.core.limits import LARGEST
from edgeevo.core.model.network import Network
from edgeevo.methods.common.mlp import MlpLayout
from edgeevo.methods.common.observation_normaliser import Normalisation


class WeightSpace(NamedTuple):
    """A search space in which a point stands for the parameters `origin + unit * point`."""

    origin: Networks  # a batch of one
    unit: F32Array  # [parameter]
    binary: bool  # each weight is only the sign of its number

    @classmethod
    def dense(cls, layout: MlpLayout, binary: bool = False) -> "WeightSpace":
        """Return an MLP's space around zero, with each unit scaled by `1 / sqrt(fan-in)`."""
        unit = np.ones(layout.size, np.float32)
        if not binary:
            for weight, bias in layout.layers(unit):
                weight[:] = bias[:] = weight.shape[1] ** -0.5
        return cls(pack_networks([layout.network(np.zeros(layout.size, np.float32))]), unit, binary)

    @classmethod
    def around(cls, network: Network) -> "WeightSpace":
        """Return the space around a network.

        Each parameter's unit lies between its own size and the typical size at its node.
        """
        node = np.concatenate([np.arange(network.size), network.target])
        squares = np.concatenate([network.bias, network.weight], dtype=np.float64) ** 2
        typical = np.bincount(node, squares) / np.bincount(node)
        typical[typical == 0] = 1
        unit = np.sqrt((squares + typical[node]) / 2).astype(np.float32)
        return cls(pack_networks([network]), unit, False)

    @property
    def size(self) -> int:
        """The number of parameters."""
        return len(self.unit)

    def networks(self, points: F32Array, normalisation: Normalisation | None = None) -> Networks:
        """Return the networks at `points[network, parameter]`, with the normalisation folded in."""
        origin, count = self.origin, len(points)
        nodes, links = len(origin.bias), len(origin.weight)
        networks = origin._replace(
            first_node=np.arange(count + 1, dtype=np.int32) * np.int32(nodes),
            first_link=np.arange(count + 1, dtype=np.int32) * np.int32(links),
            bias=np.empty(count * nodes, np.float32),
            target=origin.target[None].repeat(count, axis=0).ravel(),
            source=origin.source[None].repeat(count, axis=0).ravel(),
            weight=np.empty(count * links, np.float32),
        )
        _fill_networks(self, points, normalisation or Normalisation.none(origin.inputs), networks)
        return networks


@kernel
def _fill_networks(
    space: WeightSpace, points: F32Array, normalisation: Normalisation, into: Networks
) -> None:
    origin, largest = space.origin, np.float32(LARGEST)
    nodes, links = len(origin.bias), len(origin.weight)
    gain, mean = np.ones(links, np.float32), np.zeros(links, np.float32)
    for link in range(links):
        if origin.source[link] < origin.inputs:
            gain[link] = normalisation.gain[origin.source[link]]
            mean[link] = normalisation.mean[origin.source[link]]

    unit = space.unit[nodes:]
    for network in range(len(points)):
        point, weight = points[network, nodes:], into.weight[network * links :]
        for link in range(links):
            real = (origin.weight[link] + unit[link] * point[link]) * gain[link]
            sign = np.float32(1) if real >= 0 else np.float32(-1)
            weight[link] = sign if space.binary else min(max(real, -largest), largest)
        link = 0
        for node in range(nodes):
            bias = origin.bias[node] + space.unit[node] * points[network, node]
            while link < links and origin.target[link] == node:
                bias -= weight[link] * mean[link]
                link += 1
            # Adding 0 turns -0.0, which a bias may not be, into 0.0.
            into.bias[network * nodes + node] = min(max(bias, -largest), largest) + np.float32(0)
