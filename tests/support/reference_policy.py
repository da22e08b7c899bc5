"""A plain reference version of what a policy computes, written from the documented rules."""

import ast
import inspect

import numpy as np

from edgeevo.core.model import activations
from edgeevo.core.model.wiring import Choice, Choices, Level, Scaled

F = np.float32


def clamp(x, low, high):
    x = F(low) if x < F(low) else x
    return F(high) if x > F(high) else x


def _scalar_activations():
    """Return the activations, with their own source run by numpy on float32 scalars."""
    tree = ast.parse(inspect.getsource(activations))
    scope = {**vars(activations), "clamp": clamp, "where": lambda c, a, b: F(a if c else b)}
    for node in tree.body:
        if isinstance(node, ast.FunctionDef):
            node.decorator_list = []
            exec(compile(ast.Module([node], []), "activations", "exec"), scope)
    return {name: scope[f.py_func.__name__] for name, f in activations.ACTIVATIONS.items()}


ACTIVATIONS = _scalar_activations()


def inputs_of(wiring, observation):
    seen, inputs = np.array(observation, F), []
    for feature in wiring.features:
        if isinstance(feature, Scaled):
            clipped = clamp(seen[feature.observation], feature.low, feature.high)
            inputs.append((clipped - F(feature.centre)) * F(feature.gain))
        else:
            cell = 0
            for axis in feature.axes:
                position = (seen[axis.observation] - F(axis.origin)) * F(axis.gain)
                cell = cell * axis.cells + int(clamp(position, 0, axis.cells - 1))
            inputs += [F(index == cell) for index in range(feature.width)]
    return inputs


def node_values(network, inputs, last):
    values = []
    for node in network.nodes():
        sources = [*inputs, *values, *[None] * (network.size - len(values)), *last]
        total = F(node.bias)
        for source, weight in zip(node.sources, node.weights, strict=True):
            total = total + F(weight) * sources[source]
        values.append(F(ACTIVATIONS[node.activation](total)))
    return values


def action_of(stage, outputs, observation):
    if isinstance(stage, Choices):
        left = iter(outputs)
        owned = ((part, [next(left) for _ in range(part.outputs)]) for part in stage.parts)
        return [action_of(part, own, observation) for part, own in owned]
    if isinstance(stage, Level):
        position = F(stage.centre) + F(stage.gain) * outputs[0]
        return stage.start + int(clamp(position, 0, stage.count - 1))
    if not isinstance(stage, Choice):
        pairs = zip(stage.actuators, outputs, strict=True)
        return [clamp(F(a.centre) + F(a.gain) * value, a.low, a.high) for a, value in pairs]
    allowed = [k for k in range(stage.count) if not stage.mask or observation[stage.mask[k]] > 0]
    if not allowed:
        return stage.safe
    return stage.start + (min if stage.lowest else max)(allowed, key=lambda k: outputs[k])


class PlainController:
    def __init__(self, wiring, network):
        self.wiring, self.network = wiring, network
        self.values = [F(0)] * network.size

    def __call__(self, observation):
        self.values = node_values(self.network, inputs_of(self.wiring, observation), self.values)
        return action_of(self.wiring.action, self.values[self.network.hidden :], observation)
