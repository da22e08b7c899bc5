"""The hyperparameters that the TD methods share, and the defaults that follow from a task."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from msgspec.structs import replace

from edgeevo.core.arrays import F32Array, Ints
from edgeevo.core.errors import require_one_of
from edgeevo.core.jit.simd import LANES
from edgeevo.core.limits import LARGEST, require_within
from edgeevo.core.model.wiring import Choice, Scaled, Wiring
from edgeevo.methods.common.action_values import why_no_action_values
from edgeevo.methods.common.settings import Settings
from edgeevo.sim.task import Task
from edgeevo.sim.td.jobs import TDRule
from edgeevo.sim.wiring.input_scaling import random_rollout_signals
from edgeevo.sim.wiring.random_rollouts import ROLLOUT_STEPS, random_rollouts

ExplorationRule = Literal["epsilon-greedy", "softmax"]
LEARNING_EFFORT = 3  # a step with learning costs about this many more plain steps


@dataclass(frozen=True, kw_only=True)
class TDSettings(Settings):
    """The hyperparameters of TD learning, named as in Sutton and Barto (2018)."""

    rate: float | None = None
    """The step size (alpha). By default it is scaled to the size of the inputs."""
    anneal: int = 0
    """The step size falls to 0 over this many episodes. With 0, it is constant."""
    discount: float = 0.99
    """The discount factor (gamma)."""
    trace: float = 0.0
    """The decay of the eligibility traces (lambda)."""
    scale: float | None = None
    """The value that an output of 1 stands for. By default, random play's largest return."""
    actions: ExplorationRule = "epsilon-greedy"
    """The exploration rule, which chooses actions during learning."""
    exploration: float = 0.05
    """Epsilon for epsilon-greedy, or the temperature of softmax in units of return."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_one_of("actions", self.actions, ExplorationRule)
        require_within("discount", self.discount, 0, 1)
        require_within("trace", self.trace, 0, 1)
        require_within("anneal", self.anneal, 0, 10**12)
        most = 1 if self.actions == "epsilon-greedy" else LARGEST
        require_within("exploration", self.exploration, 0, most)
        if self.rate is not None:
            require_within("rate", self.rate, 0, 10**6)
        if self.scale is not None:
            require_within("The size of scale", abs(self.scale), 1 / LARGEST, LARGEST)

    def unsuitable(self, task: Task) -> str | None:
        """Return why action values cannot be learned on this task, if they cannot."""
        return why_no_action_values(task)

    def rule(self, scale: float) -> TDRule:
        """Return the hyperparameters that the TD kernels read."""
        softmax = self.actions == "softmax"
        return TDRule(float(self.discount), float(self.trace), float(scale), softmax=softmax)

    def scale_for(self, task: Task) -> float:
        """Return the value scale. It has the returns' sign, so that outputs can be positive."""
        if self.scale is not None:
            return self.scale
        returns = _random_returns(task, self.discount)
        return math.copysign(float(np.abs(returns).max()) or 1.0, returns.mean())

    def annealed(self, episode: Ints) -> F32Array:
        """Return the factor on the step size after each of these numbers of episodes."""
        left = 1 - episode / self.anneal if self.anneal else np.ones(len(episode))
        return left.clip(0).astype(np.float32)


def with_value_sign(wiring: Wiring, scale: float) -> Wiring:
    """Return the wiring that picks the highest value: the lowest output, if `scale` < 0."""
    assert isinstance(wiring.action, Choice)
    action = replace(wiring.action, lowest=scale < 0)
    return replace(wiring, action=action)


def _random_returns(task: Task, discount: float) -> F32Array:
    """Return the discounted return of each random rollout."""
    played, returns = random_rollouts(task), np.zeros(LANES, np.float32)
    discounts = np.array([discount**age for age in range(ROLLOUT_STEPS)])
    np.add.at(returns, played.episodes, discounts[played.ages] * played.rewards)
    return returns


def mean_squared_input(task: Task, wiring: Wiring) -> float:
    """Return the mean squared norm of the inputs and bias. A stable step is below 2 / this."""
    seen, energy = random_rollout_signals(task, wiring), 1.0
    for feature in wiring.features:
        if isinstance(feature, Scaled):
            clipped = seen[:, feature.observation].clip(feature.low, feature.high)
            energy += float(np.mean(((clipped - feature.centre) * feature.gain) ** 2))
        else:
            energy += 1
    return energy
