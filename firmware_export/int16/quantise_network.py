"""Quantises a Policy's network, with ranges calibrated on a recording of its steps.

Each node has its own scale. That need not be a power of two, since it is folded into the node's
outgoing weights.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from edgeevo.core.arrays import F32Array, F64Array, Ints
from edgeevo.core.errors import InputError
from edgeevo.core.inference.offline_signals import signals_at
from edgeevo.core.model.network import Network, Node
from edgeevo.core.model.wiring import Actuator, Choice, Commands, Label, Level, Scaled, Wiring
from edgeevo.core.policy import Policy
from edgeevo.firmware_export.int16.arithmetic import INT32_MAX
from edgeevo.firmware_export.int16.forward import INT16_MAX
from edgeevo.firmware_export.int16.policy import ActivationTable, FixedPolicy
from edgeevo.firmware_export.int16.quantise_io import (
    InputStage,
    QuantParams,
    fixed_actuator,
    input_stage,
)
from edgeevo.firmware_export.int16.quantise_signals import fixed_path
from edgeevo.firmware_export.link_terms import owners

_LINEAR = {"identity", "relu"}
_FLAT_BEYOND = {"tanh": 4.0, "sigmoid": 8.0, "gauss": 4.0, "clamped": 1.0}
_TABLE_ERROR = 2**-11  # of a curve's largest value, or of 1 if that is less
_MAX_SEGMENTS = 1024
_NODE_HEADROOM = 2
_SAMPLE_STEPS = 2048


class Recording(NamedTuple):
    """The calibration data: steps that a policy took."""

    observations: F32Array  # [step, observation], finite
    states: F32Array  # [step, state], before the step


def quantise(policy: Policy, recording: Recording) -> FixedPolicy:
    """Return the policy in int16, with ranges that cover the recording with headroom."""
    if not len(recording.observations):
        raise InputError(
            "int16 needs at least one step to calibrate on, with finite observations within the "
            "sensor limits. Check the columns and units of the recording."
        )
    wiring, network = policy.wiring, _with_comparable_outputs(policy)
    limit = _value_limit(wiring, network)
    # The network sees every signal as an observation, and keeps only nodes in its state.
    recording = Recording(
        signals_at(wiring, *recording), recording.states[:, : len(network.remembered)]
    )
    stage = input_stage(wiring, recording.observations, limit)
    reach = _sum_ranges(wiring, network, recording, stage)
    _fit_outputs(wiring, network, reach)

    # A node's unit is the real value of one count of its shifted sum.
    units, params = reach / limit, [QuantParams(size / limit, limit) for size in reach]
    curves = {}
    for name in sorted(set(network.activations) - _LINEAR):
        nodes = [node for node, its in enumerate(network.activations) if its == name]
        # A power of two keeps sums of whole numbers exact, as binary networks need.
        half_width = _FLAT_BEYOND.get(name) or 2.0 ** math.ceil(math.log2(reach[nodes].max()))
        if name == "sign":
            node_params = QuantParams(2 / (limit + 1), (limit + 1) // 2)
        else:
            curves[name], node_params = _activation_table(name, half_width, limit)
        for node in nodes:
            units[node], params[node] = half_width / (INT16_MAX + 1), node_params

    bias, shift, weight = _quantise_weights(wiring, network, [*stage.params, *params * 2], units)
    outputs = params[network.hidden :]
    actuators = tuple(
        fixed_actuator(actuator, outputs[output], remembered=wiring.state_size > 0)
        for output, actuator in _scaled_outputs(wiring).items()
    )
    if wiring.action.discrete and any(each.bits < 0 for each in actuators):
        raise InputError("An action's whole numbers are too large for int16. Export as float32.")
    return FixedPolicy(
        policy,
        network,
        stage.bits[: len(wiring.observations)],
        stage.features,
        limit,
        bias,
        shift,
        weight,
        curves,
        actuators,
        np.array([output.scale for output in outputs]),
        path=fixed_path(wiring, stage.bits, actuators),
    )


def _scaled_outputs(wiring: Wiring) -> dict[int, Actuator]:
    """Return the commands, or the positions of the levels, by the output that each one scales."""
    action = wiring.action
    if isinstance(action, Commands):
        return dict(enumerate(action.actuators))
    parts = zip(action.first_outputs, action.parts, strict=True)
    return {output: part.position for output, part in parts if isinstance(part, Level)}


def _with_comparable_outputs(policy: Policy) -> Network:
    """Add identity copies of a choice's outputs, if it needs them to share one scale."""
    network = policy.network
    kinds = set(network.activations[network.hidden :])
    has_choice = len(_scaled_outputs(policy.wiring)) < network.outputs
    if not has_choice or len(kinds) == 1 or kinds <= _LINEAR:
        return network
    last_step = network.inputs + network.size
    moved = np.where(network.source < last_step, 0, network.outputs).astype(np.int32)
    copies = np.arange(network.size, network.size + network.outputs, dtype=np.int32)
    return Network(
        network.inputs,
        network.outputs,
        network.activations + ("identity",) * network.outputs,
        np.append(network.bias, np.zeros(len(copies), np.float32)),
        np.append(network.target, copies),
        np.append(network.source + moved, copies + network.inputs - network.outputs),
        np.append(network.weight, np.ones(len(copies), np.float32)),
    )


def _links_by_node(network: Network) -> list[Ints]:
    return np.split(np.arange(network.links), network.first_links[1:-1])


def _value_limit(wiring: Wiring, network: Network) -> int:
    """Return the largest node value. Wide layers get fewer bits, so that a sum fits int32."""
    places = owners(wiring, network)
    terms = max(len(np.unique(places[links])) for links in _links_by_node(network))
    bits = min(15, 17 - max(terms - 1, 1).bit_length() // 2)
    return (1 << bits) - 1


def _sum_ranges(
    wiring: Wiring, network: Network, recording: Recording, stage: InputStage
) -> F64Array:
    """Return `[node]`: the magnitude that each node's sum must hold without saturating.

    It covers the recording with headroom, and inputs from anywhere in their own ranges.
    """
    rng, steps = np.random.default_rng(0), len(recording.observations)
    extremes = [part.argmin(axis=0) for part in recording] + [p.argmax(axis=0) for p in recording]
    rows = np.concatenate([*extremes, rng.permutation(steps)[:_SAMPLE_STEPS]])
    seen, states = recording.observations[rows], recording.states[rows]
    anywhere = seen.copy()
    for observation, low, high in stage.spans:
        anywhere[:, observation] = rng.uniform(low, high, len(rows)).clip(-3e38, 3e38)
    reach = np.maximum(
        _NODE_HEADROOM * _largest_sums(wiring, network, seen, states),
        _largest_sums(wiring, network, anywhere, states),
    )
    # Rounded up to a few bits, so that rounding in a float sum cannot change the digest.
    fraction, exponent = np.frexp(np.where(reach > 1e-30, reach, 1.0))
    rounded: F64Array = np.ldexp(np.ceil(fraction * 16 + 1e-3) / 16, exponent)
    return rounded


def _largest_sums(wiring: Wiring, network: Network, seen: F32Array, states: F32Array) -> F64Array:
    every_node = wiring.without_path(Choice(network.size, safe=0))
    nodes = Policy(every_node, replace(network, outputs=network.size)).step(seen, states).values
    features = len(wiring.features)
    values = np.zeros((features + 2 * network.size, len(seen)))
    values[features : features + network.size] = nodes.T
    values[features + network.size + network.remembered] = states.T
    is_grid = np.zeros(len(values), np.bool_)
    for number, feature in enumerate(wiring.features):
        if isinstance(feature, Scaled):
            clipped = seen[:, feature.observation].clip(feature.low, feature.high)
            values[number] = (clipped.astype(np.float64) - feature.centre) * feature.gain
        else:
            is_grid[number] = True

    places, largest = owners(wiring, network), np.zeros(network.size)
    for node, links in enumerate(_links_by_node(network)):
        plain, cells = links[~is_grid[places[links]]], links[is_grid[places[links]]]
        sums = network.bias[node] + network.weight[plain] @ values[places[plain]]
        # A relu that was never active in the recording still gets some range.
        below = -sums.min() / (4 if network.activations[node] == "relu" else 1)
        # Any cell may be the current one, visited or not.
        largest[node] = max(sums.max(), below) + _worst_case(places[cells], network.weight[cells])
    return largest


def _worst_case(places: Ints, terms: np.ndarray) -> float:
    """Return the largest magnitude of a sum of terms, counting one term from each grid."""
    if not len(terms):
        return 0.0
    starts = np.flatnonzero(np.diff(places, prepend=-1))
    return float(np.maximum.reduceat(np.abs(terms), starts).sum(dtype=np.float64))


def _fit_outputs(wiring: Wiring, network: Network, reach: F64Array) -> None:
    """Give a choice's outputs one range, and cut each command's to its actuator's bounds."""
    if not isinstance(action := wiring.action, Commands):
        for first, part in zip(action.first_outputs, action.parts, strict=True):
            compared = reach[network.hidden + first :][: part.outputs]
            compared[:] = compared.max()
    read = (network.source[network.source >= network.inputs] - network.inputs) % network.size
    for output, actuator in _scaled_outputs(wiring).items():
        node = network.hidden + output
        travel = max(actuator.high - actuator.centre, actuator.centre - actuator.low)
        if network.activations[node] in _LINEAR and node not in read and travel and actuator.gain:
            reach[node] = min(reach[node], 1.01 * travel / abs(actuator.gain))


def _activation_table(
    activation: str, half_width: float, limit: int
) -> tuple[ActivationTable, QuantParams]:
    """Return the smallest table that fits an activation from `-half_width` to `half_width`."""
    wiring = Wiring((Label("sum"),), (Scaled(0),), Choice(1, safe=0))
    one_node = Policy(wiring, Network.from_nodes(1, 1, [Node(activation, 0.0, (0,), (1.0,))]))
    x = np.linspace(-half_width, half_width, 4 * _MAX_SEGMENTS + 1)
    y = one_node.step(x[:, None]).values[:, 0].astype(np.float64)
    size, segments = np.abs(y).max() or 1.0, 2
    while True:
        knots = slice(None, None, (len(x) - 1) // segments)
        error = np.abs(np.interp(x, x[knots], y[knots]) - y).max()
        if error <= max(_TABLE_ERROR * min(size, 1), size / limit) or segments == _MAX_SEGMENTS:
            break
        segments *= 2
    points = np.rint(y[knots] * limit / size).astype(np.int64)
    table = ActivationTable(tuple(points.tolist()), 17 - segments.bit_length())
    return table, QuantParams(size / limit, limit)


def _quantise_weights(
    wiring: Wiring, network: Network, params: list[QuantParams], units: F64Array
) -> tuple[Ints, Ints, Ints]:
    """Return the biases, shifts and weights, as precise as they can be without overflow."""
    places = owners(wiring, network)
    scale, top, offset = np.array(params)[places].reshape(-1, 3).T
    bias, shifts = np.zeros((2, network.size), np.int64)
    weight = np.zeros(network.links, np.int64)
    for node, links in enumerate(_links_by_node(network)):
        # A constant input has a range of zero, and only its offset counts.
        real = network.weight[links] * scale[links] * (top[links] > 0) / units[node]
        start = (
            math.fsum([network.bias[node], *network.weight[links] * offset[links]]) / units[node]
        )
        rounding = 0 if network.activations[node] == "sign" else 0.5
        # Below zero the sum is shrunk, not shifted: one count of a source would saturate the node.
        largest = abs(start) + _worst_case(places[links], real * top[links])
        shift = min(30, 31 - math.frexp(largest)[1])
        while True:
            whole = np.rint(np.ldexp(real, shift))
            first = round(math.ldexp(start, shift) + math.ldexp(rounding, shift) * (shift > 0))
            fits = abs(first) + _worst_case(places[links], whole * top[links]) <= INT32_MAX
            if fits and (np.abs(whole) <= INT16_MAX).all():
                break
            shift -= 1
        bias[node], shifts[node], weight[links] = first, max(shift, 0), whole
    return bias, shifts, weight
