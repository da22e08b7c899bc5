"""The allowance for a signal path that rounds differently from the host's, as in double floats.

A rate or a filter subtracts large numbers that are nearly equal, so its rounding error does not
shrink with its result. The host shows how far that may go by stepping again from slightly perturbed
readings and state.
"""

import numpy as np

from edgeevo.core.arrays import F32Array
from edgeevo.core.policy import Decisions, Policy
from edgeevo.firmware_export.check_vectors import CheckVector

PERTURBATION = 5e-7  # of each number's size, which is several roundings
_TRIALS = 12
_MARGIN = 2  # so that a jump, as where an angle wraps, is covered whole


def allow_for_path(
    policy: Policy, vector: CheckVector, found: Decisions, tolerance: F32Array
) -> tuple[Decisions, F32Array]:
    """Widen `tolerance[step, node]`, and return `found` with the host's state where it is as good.

    The results are for `onnx.verify.agreement`.
    """
    if not policy.wiring.derived:
        return found, tolerance
    network, expected, rng = policy.network, vector.expected, np.random.default_rng(0)
    memories = len(network.remembered)
    kept = slice(memories + 1 + policy.wiring.action.size, None)  # by the stages

    def perturbed(numbers: F32Array) -> np.ndarray:
        return numbers * rng.normal(1, PERTURBATION, numbers.shape[1])

    values, state = np.zeros_like(expected.values), np.zeros_like(expected.next_state)
    for _ in range(_TRIALS):
        before = vector.state.copy()
        before[:, kept] = perturbed(before[:, kept])
        trial = policy.step(perturbed(vector.observations), before)
        usable = ~(trial.fault | expected.fault)[:, None]
        values = np.maximum(values, usable * np.abs(trial.values - expected.values))
        state = np.maximum(state, usable * np.abs(trial.next_state - expected.next_state))

    wider, reported = tolerance.copy(), found.next_state.copy()
    wider[:, network.hidden :] += _MARGIN * values
    wider[:, network.remembered] += _MARGIN * state[:, :memories]
    if reported.size:
        close = np.abs(reported - expected.next_state) <= _MARGIN * state
        reported[:, kept] = np.where(close, expected.next_state, reported)[:, kept]
    return found._replace(next_state=reported), wider
