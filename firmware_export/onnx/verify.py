"""Runs an ONNX export in onnxruntime, to call it from Python and compare it with the host."""

import dataclasses
import os
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from edgeevo.core.arrays import Bools, F32Array, F64Array
from edgeevo.core.inference.offline_signals import signals_at
from edgeevo.core.limits import LARGEST
from edgeevo.core.model.wiring import Choice, Choices, Commands, Level
from edgeevo.core.policy import Decisions, Policy
from edgeevo.firmware_export.check_vectors import EPISODES, CheckVector, check_vectors
from edgeevo.firmware_export.int16.policy import faults

TOLERANCE = 1e-5
"""A value may be off by this much of its size, or of 1 if that is more. Where large terms cancel,
it may also move as far as the host's own value does when each weight is off by this much."""

_UNSTABLE = 0.1
"""Where weights so slightly off move some node by this much of its size, as 1e12 - 1e12 + 0.3 does,
the order of a sum decides the answer. Such a step need only be finite and within bounds."""

_STEPS_AT_ONCE = 512


def session_for(model: bytes) -> Any:
    """Return a single-threaded onnxruntime session for a serialised model."""
    # Unless told otherwise before it is imported, onnxruntime sends telemetry.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # starting a pool would take longer than a check
    options.log_severity_level = 4  # errors are raised, and remarks on a graph are no use here
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


class OnnxPolicy:
    """A serialised model in onnxruntime, with the same `step` as a Policy."""

    def __init__(self, policy: Policy, model: bytes) -> None:
        self.policy = policy
        self._session = session_for(model)

    def step(self, observations: ArrayLike, state: ArrayLike | None = None) -> Decisions:
        """Take one step for `observations[batch, n]` from `state[batch, k]`, or from reset."""
        seen = np.asarray(observations, np.float32)
        before = np.zeros((len(seen), self.policy.state_size)) if state is None else state
        memory = np.asarray(before, np.float32)
        if self.policy.state_size:
            feed = {"observation": seen, "state": memory}
            action, values, memory = self._session.run(["action", "values", "next_state"], feed)
        else:
            action, values = self._session.run(["action", "values"], {"observation": seen})
        # The model has no output for a fault; it shows as the safe action.
        return Decisions(action, values, memory, faults(self.policy, seen))

    def check(self, episodes: int = EPISODES) -> float:
        """Raise CheckError unless the model is within tolerance of the host.

        Each step starts from the host's state, since a recurrent network may amplify rounding.
        Returns the largest error in a value, as a share of the values' range.
        """
        seen, states, expected = zip(*check_vectors(self.policy, episodes), strict=True)
        decisions = Decisions(*map(np.concatenate, zip(*expected, strict=True)))
        vector = CheckVector(np.concatenate(seen), np.concatenate(states), decisions)
        found = self.step(vector.observations, vector.state)
        error = np.abs(found.values - decisions.values).max() / (np.ptp(decisions.values) or 1)

        # The full tolerance is expensive to compute, and few steps need it.
        fields = agreement(self.policy, vector, found, _minimum_tolerance(self.policy, vector))
        doubtful = np.flatnonzero(~np.column_stack(list(fields.values())).all(axis=1))
        for first in range(0, len(doubtful), _STEPS_AT_ONCE):
            rows = doubtful[first : first + _STEPS_AT_ONCE]
            ours, theirs = (Decisions._make(x[rows] for x in each) for each in (decisions, found))
            some = CheckVector(vector.observations[rows], vector.state[rows], ours)
            fields = agreement(self.policy, some, theirs, rounding_tolerance(self.policy, some))
            for field, agrees in fields.items():
                some.require(agrees, "The ONNX export", field, getattr(theirs, field))
        return float(error)


def agreement(
    policy: Policy, vector: CheckVector, found: Decisions, tolerance: F32Array
) -> dict[str, Bools]:
    """Return where `found` agrees with the host, by field of Decisions.

    `tolerance` is `[step, node]`. The state is left out if `found` has none.
    """
    stage, outputs = policy.wiring.action, tolerance[:, policy.network.hidden :]
    fields = {"values": np.abs(found.values - vector.expected.values) <= outputs}
    if found.next_state.size:
        fields["next_state"] = states_agree(policy, vector, found, tolerance)
    if not isinstance(stage, Commands):
        return fields | {"action": choices_agree(stage, vector, found, outputs)}
    return fields | {"action": commands_agree(stage, vector, found, outputs)}


def _minimum_tolerance(policy: Policy, vector: CheckVector) -> F32Array:
    """Return a cheap lower bound of `rounding_tolerance`, for outputs and recurrent nodes."""
    network, expected = policy.network, vector.expected
    shown = [*network.remembered.tolist(), *range(network.hidden, network.size)]
    exact = np.hstack([expected.next_state[:, : len(network.remembered)], expected.values])
    # By columns, so that those which are never written take no memory.
    tolerance = np.zeros((len(exact), network.size), np.float32, order="F")
    tolerance[:, shown] = TOLERANCE * np.maximum(1, np.abs(exact)) * ~expected.fault[:, None]
    return tolerance


def rounding_tolerance(policy: Policy, vector: CheckVector) -> F32Array:
    """Return `[step, node]`: how far rounding may move each node from the host's value.

    A fixed tolerance would either reject correct sums of large terms or pass anything. So the host
    runs again with slightly perturbed weights, which shows how sensitive each step is.
    """
    network, rng = policy.network, np.random.default_rng(0)
    every_node = policy.wiring.without_path(Choice(network.size, safe=0))
    signals = signals_at(policy.wiring, vector.observations, vector.state)
    memory = vector.state[:, : len(network.remembered)]
    numbers = np.concatenate([network.bias, network.weight])

    def node_values(noise: F64Array) -> F32Array:
        perturbed = (numbers * (1 + noise)).clip(-LARGEST, LARGEST).astype(np.float32)
        bias, weight = np.split(perturbed, [network.size])
        exposed = dataclasses.replace(network, outputs=network.size, bias=bias, weight=weight)
        return Policy(every_node, exposed).step(signals, memory).values

    exact = node_values(np.zeros(len(numbers)))
    spread = np.zeros_like(exact)
    for noise in rng.normal(0, TOLERANCE, (3, len(numbers))):
        for opposite in (noise, -noise):  # a saturated node moves only one way
            spread = np.maximum(spread, np.abs(node_values(opposite) - exact))

    size = np.maximum(1, np.abs(exact))
    tolerance: F32Array = (spread + TOLERANCE * size).astype(np.float32)
    tolerance[(spread > _UNSTABLE * size).any(axis=1)] = 2 * LARGEST
    tolerance[vector.expected.fault] = 0
    return tolerance


def states_agree(
    policy: Policy, vector: CheckVector, found: Decisions, tolerance: F32Array
) -> Bools:
    """Return `[step, state]`: whether it agrees. A stored last action must match exactly."""
    expected, nodes = vector.expected.next_state.copy(), policy.network.remembered
    allowed = TOLERANCE * np.maximum(1, np.abs(expected))
    allowed[:, : len(nodes)] = tolerance[:, nodes]
    if policy.wiring.state_size:
        action = slice(len(nodes) + 1, len(nodes) + 1 + policy.wiring.action.size)
        expected[:, action], allowed[:, action] = found.action.reshape(len(expected), -1), 0
    agrees: Bools = np.abs(found.next_state - expected) <= allowed
    return agrees


def choices_agree(
    stage: Choice | Choices, vector: CheckVector, found: Decisions, tolerance: F32Array
) -> Bools:
    """Return whether each choice is the host's, or an allowed one that ties within rounding."""
    expected, rows = vector.expected, np.arange(len(tolerance))
    actions = [d.action.astype(np.int64).reshape(len(rows), -1) for d in (expected, found)]
    agrees = np.empty((len(rows), stage.size), np.bool_)
    for place, (first, part) in enumerate(zip(stage.first_outputs, stage.parts, strict=True)):
        ours, theirs = (each[:, place] - part.start for each in actions)
        values, slack = expected.values[:, first:], tolerance[:, first:]
        other = theirs.clip(0, part.count - 1)
        allowed = (other == theirs) & ~expected.fault
        if part.mask:
            allowed &= vector.observations[rows, np.array(part.mask)[other]] > 0
        if isinstance(part, Level):
            position = np.float32(part.centre) + np.float32(part.gain) * values[:, 0]
            reach = abs(part.gain) * slack[:, 0] + np.spacing(np.abs(position))
            least, most = (np.floor(position + x).clip(0, part.count - 1) for x in (-reach, reach))
            tied = (least <= other) & (other <= most)
        else:
            gap = np.abs(values[rows, ours] - values[rows, other])
            tied = gap <= slack[rows, ours] + slack[rows, other]
        agrees[:, place] = (ours == theirs) | allowed & tied
    return agrees.reshape(expected.action.shape)


def commands_agree(
    commands: Commands, vector: CheckVector, found: Decisions, tolerance: F32Array
) -> Bools:
    """Return whether each command is within its bounds, and within tolerance of the host's."""
    low, high, gain = np.array([(a.low, a.high, a.gain) for a in commands.actuators]).T
    expected = vector.expected.action
    rounding = np.where(vector.expected.fault[:, None], 0, np.spacing(np.abs(expected)))
    close = np.abs(found.action - expected) <= np.abs(gain) * tolerance + rounding
    agrees: Bools = close & (low <= found.action) & (found.action <= high)
    return agrees
