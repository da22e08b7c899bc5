"""An ONNX export, run by onnxruntime: to call from Python, and to hold against the host."""

import dataclasses
import os

import numpy as np
from numpy.typing import ArrayLike

from edgeevo.core.arrays import Bools, Doubles, Singles
from edgeevo.core.limits import LARGEST
from edgeevo.core.policy import Decisions, Policy
from edgeevo.core.stages import Choice, Commands
from edgeevo.firmware_export.trials import EPISODES, Trial, trials

TOLERANCE = 1e-5
"""A value may be off by this much of its size, or of 1 if that is more. Where large terms cancel,
it may also move as far as the host's own value does when each weight is off by this much."""

_SUBJECT = "The ONNX export"


class OnnxPolicy:
    """A serialised model in onnxruntime. `step` is the Policy's, answered by the model."""

    def __init__(self, policy: Policy, model: bytes) -> None:
        # Unless told otherwise before it is imported, onnxruntime sends reports to its makers.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # starting a pool would take longer than the check
        self.policy = policy
        self._session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])

    def step(self, observations: ArrayLike, state: ArrayLike | None = None) -> Decisions:
        """One step for `observations[batch, n]` from `state[batch, k]`, which is zeros if None."""
        seen = np.asarray(observations, np.float32)
        before = np.zeros((len(seen), self.policy.state_size)) if state is None else state
        memory = np.asarray(before, np.float32)
        if self.policy.state_size:
            feed = {"observation": seen, "state": memory}
            action, values, memory = self._session.run(["action", "values", "next_state"], feed)
        else:
            action, values = self._session.run(["action", "values"], {"observation": seen})
        # The model has no output for a fault; it shows as the safe action.
        return Decisions(action, values, memory, ~np.isfinite(seen).all(axis=1))

    def check(self, episodes: int = EPISODES) -> None:
        """Raise CheckError unless the model is within tolerance of the host.

        Each step starts from the host's state, since a recurrent network may amplify rounding.
        """
        neighbours = _neighbours(self.policy)
        for trial in trials(self.policy, episodes):
            found = self.step(trial.observations, trial.state)
            slack = _slack(trial, neighbours)
            for field, allowed in slack.items():
                error = np.abs(getattr(found, field) - getattr(trial.expected, field))
                trial.require(error <= allowed, _SUBJECT, field, found)
            stage = self.policy.wiring.action
            if isinstance(stage, Choice):
                agrees = _choices_agree(stage, trial, found, slack["values"])
            else:
                agrees = _commands_agree(stage, trial, found, slack["values"])
            trial.require(agrees, _SUBJECT, "action", found)


def _neighbours(policy: Policy) -> list[Policy]:
    """Copies with each weight and bias off by about TOLERANCE, in opposite pairs.

    How far their values stray measures what rounding can do at a given input. A fixed tolerance
    would either reject honest sums of large terms, or pass anything.
    """
    rng, network = np.random.default_rng(0), policy.network

    def shaken(numbers: Singles, noise: Doubles) -> Singles:
        return (numbers * (1 + noise)).clip(-LARGEST, LARGEST).astype(np.float32)

    copies = []
    for _ in range(3):
        bias_noise, weight_noise = (
            rng.normal(0, TOLERANCE, n) for n in (network.size, network.links)
        )
        for sign in (1, -1):
            bias = shaken(network.bias, sign * bias_noise)
            weight = shaken(network.weight, sign * weight_noise)
            copies.append(
                Policy(policy.wiring, dataclasses.replace(network, bias=bias, weight=weight))
            )
    return copies


def _slack(trial: Trial, neighbours: list[Policy]) -> dict[str, Doubles]:
    """How far each of `values` and `next_state` may be from the host's: not at all in a fault."""
    strays = [neighbour.step(trial.observations, trial.state) for neighbour in neighbours]
    slack = {}
    for field in ("values", "next_state"):
        exact = getattr(trial.expected, field)
        spread = np.max([np.abs(getattr(stray, field) - exact) for stray in strays], axis=0)
        allowed = spread + TOLERANCE * np.maximum(1, np.abs(exact))
        slack[field] = np.where(trial.expected.fault[:, None], 0, allowed)
    return slack


def _choices_agree(choice: Choice, trial: Trial, found: Decisions, slack: Doubles) -> Bools:
    """The same action, or another that is allowed and that rounding can have put ahead."""
    expected, rows = trial.expected, np.arange(len(slack))
    ours, theirs = (d.action.astype(np.int64) - choice.start for d in (expected, found))
    other = theirs.clip(0, choice.count - 1)
    allowed = (other == theirs) & ~expected.fault
    if choice.mask:
        allowed &= trial.observations[rows, np.array(choice.mask)[other]] > 0
    gap = np.abs(expected.values[rows, ours] - expected.values[rows, other])
    agrees: Bools = (ours == theirs) | allowed & (gap <= slack[rows, ours] + slack[rows, other])
    return agrees


def _commands_agree(commands: Commands, trial: Trial, found: Decisions, slack: Doubles) -> Bools:
    low, high, gain = np.array([(a.low, a.high, a.gain) for a in commands.actuators]).T
    expected = trial.expected.action
    rounding = np.where(trial.expected.fault[:, None], 0, np.spacing(np.abs(expected)))
    close = np.abs(found.action - expected) <= np.abs(gain) * slack + rounding
    agrees: Bools = close & (low <= found.action) & (found.action <= high)
    return agrees
