"""REINFORCE (Williams 1992), with a learned state-value baseline."""

import math
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from edgeevo.core.arrays import F32Array, F64Array, Ints
from edgeevo.core.inference.packing import Networks
from edgeevo.core.jit.decorators import inline, kernel
from edgeevo.core.jit.rng import Purpose, derive_seed, seeds
from edgeevo.core.jit.simd import LANES
from edgeevo.core.jit.vector_math import exp
from edgeevo.core.limits import require_within
from edgeevo.core.model.wiring import Choice, Choices, Wiring
from edgeevo.methods.base import Generation
from edgeevo.methods.common.adam import Adam, adam_step, adam_update
from edgeevo.methods.common.mlp import Activation, MlpLayout
from edgeevo.methods.gradient.backprop import MlpWorkspace, backward, chunks, clear_errors, forward
from edgeevo.methods.gradient.base import GradientLearner, GradientSettings, require_finite
from edgeevo.methods.gradient.buffer import (
    ACTION_INDEX,
    NEXT_OFFSET,
    OUTPUTS,
    REWARD,
    TERMINAL,
    ReplayBuffer,
    load_states,
    row_width,
)
from edgeevo.methods.gradient.collector import GAUSSIAN, SOFTMAX, Exploration
from edgeevo.sim.evaluators.base import Evaluator
from edgeevo.sim.task import Task
from edgeevo.sim.wiring.input_scaling import wiring_for

BATCH_NUMBERS = 1 << 22  # the most in the buffer; longer episodes are learned from in parts
BASELINE_HIDDEN, BASELINE_RATE = (32,), 3e-3
LOG_DEVIATIONS = math.log(0.01), math.log(2.0)  # outputs from -1 to 1 span a command's range


@dataclass(frozen=True, kw_only=True)
class Reinforce(GradientSettings):
    """REINFORCE: follow the policy gradient, with a learned value function as the baseline.

    This is the method of Williams (1992), "Simple statistical gradient-following algorithms for
    connectionist reinforcement learning". The policy is a softmax over discrete actions, or a
    Gaussian over continuous ones.

    ```python
    run = ee.train(task, ee.Reinforce(learning_rate=0.01))
    ```
    """

    name: ClassVar[str] = "reinforce"

    hidden: tuple[int, ...] = (16,)
    """The units in each hidden layer, or 0 for none."""
    activation: Activation = "tanh"
    """The activation function of the hidden layers."""
    learning_rate: float = 0.02
    """Adam's initial learning rate. It is halved on a plateau."""
    discount: float = 0.99
    """The discount factor (gamma)."""
    episodes: int = 16
    """The number of episodes that are played in parallel."""
    batch: int = 2000
    """The steps per update. Episodes that are under way by then are still finished."""
    deviation: float = 0.5
    """The initial standard deviation of commands, in halves of their range. It is learned."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_within("batch", self.batch, 1, 10**7)
        require_within("deviation", self.deviation, 0.01, 2)

    def unsuitable(self, task: Task) -> str | None:
        """Return why REINFORCE cannot train on this task, if its action has several choices."""
        if isinstance(task.action.stage(), Choices):
            kind = type(task.action).__name__
            return f"it draws one choice or real commands, and this task's action is {kind}"
        return None

    def learner(self, task: Task, seed: int, wiring: Wiring | None = None) -> "ReinforceLearner":
        """Start REINFORCE on a task."""
        return ReinforceLearner(self, task, seed, wiring or wiring_for(task))


class ValueBaseline(NamedTuple):
    """The network that estimates the value of a state."""

    mlp: MlpWorkspace
    parameters: F32Array
    adam: Adam


class ReinforceLearner(GradientLearner):
    """The state of REINFORCE: the policy, its log standard deviations and the baseline."""

    def __init__(self, settings: Reinforce, task: Task, seed: int, wiring: Wiring) -> None:
        self.settings, self._discrete = settings, isinstance(wiring.action, Choice)
        self._baseline_layout = MlpLayout(wiring.inputs, BASELINE_HIDDEN, 1, "relu")
        super().__init__(settings, task, seed, wiring)
        self._mlp = MlpWorkspace.of(self.layout)
        # The baseline's output is about 1 where every step to come pays the unit of reward.
        self._horizon = 1 / max(1 - settings.discount, 1 / task.max_steps)

    def initialise(self) -> None:
        commands = 0 if self._discrete else self.layout.outputs
        logs = np.full(commands, math.log(self.settings.deviation), np.float32)
        self.parameters = np.concatenate([self.initial(self.layout, 0), logs])
        self.weights, self.log_deviation = np.split(self.parameters, [self.layout.size])
        self.adam = Adam.blank(len(self.parameters))
        layout = self._baseline_layout
        parameters = self.initial(layout, 1)
        self.value_function = ValueBaseline(
            MlpWorkspace.of(layout), parameters, Adam.blank(layout.size)
        )

    def arrays(self) -> dict[str, F32Array | Adam]:
        return {
            "parameters": self.parameters,
            "adam": self.adam,
            "baseline": self.value_function.parameters,
            "baseline_adam": self.value_function.adam,
        }

    def advance(self, evaluator: Evaluator) -> Generation:
        width = row_width(self.wiring)
        most = max(BATCH_NUMBERS // width, 16 * LANES)
        buffer = ReplayBuffer(width, 2 * (most + 2 * LANES))  # every step may bring two rows
        self.begin_generation(self.settings.batch)
        while self.collector.playing:
            noise = Exploration(SOFTMAX if self._discrete else GAUSSIAN, np.exp(self.log_deviation))
            self.collector.play(self.weights, noise, buffer, most)
            self._learn(buffer.rows, noise.deviation)
            # Unfinished episodes need their last rows. The earlier transitions have been used.
            buffer.restore(buffer.rows[-LANES:])
            buffer.rows[:, NEXT_OFFSET] = 0
        return self.end_generation(7 * self.collector.steps)

    def _learn(self, table: F32Array, deviation: F32Array) -> None:
        progress, work = self.progress, 4 * (self.layout.size + len(self.value_function.parameters))
        rows = np.flatnonzero(table[:, NEXT_OFFSET])
        self.update_reward_scale(table, self._baseline_layout, self.value_function.parameters)
        values = np.empty(len(table))
        for first, last in chunks(len(table), work, LANES):
            _predict_values(self.value_function, table, first, last, values)
        unit = self.reward_unit * self._horizon
        returns = discounted_returns(table, values, float(self.settings.discount), unit)
        advantages = returns - values
        progress.loss = float(np.mean(advantages[rows] ** 2)) * self._horizon**2
        advantages -= advantages[rows].mean()
        advantages /= (advantages[rows].std() + 1e-12) * len(rows)

        key = derive_seed(self.seed, Purpose.SELECTION, progress.generation, progress.updates)
        shuffled = rows[seeds(key, len(rows)).argsort()]
        gradient = np.zeros_like(self.parameters)
        for first, last in chunks(len(rows), work, LANES):
            minibatch = shuffled[first:last]
            add_policy_gradient(
                self._mlp, self.weights, deviation, table, minibatch, advantages, gradient
            )
            _fit_baseline(self.value_function, table, minibatch, returns)
        adam_step(self.adam, self.parameters, gradient, self.learning_rate)
        require_finite(self.parameters)
        self.log_deviation.clip(*LOG_DEVIATIONS, out=self.log_deviation)
        progress.updates += 1

    def candidates(self, most: int) -> Networks:
        """Return the policy without its noise, which takes the most likely action."""
        return self.networks(self.weights)

    def metrics(self) -> dict[str, float]:
        metrics = super().metrics()
        metrics["baseline_error"] = self.reward_unit * math.sqrt(self.progress.loss)
        if not self._discrete:
            metrics["deviation"] = float(np.exp(self.log_deviation).mean())
        return metrics


@kernel
def _predict_values(
    baseline: ValueBaseline, table: F32Array, first: int, last: int, values: F64Array
) -> None:
    """Fill in the baseline's `values` for these rows."""
    for start in range(first, last, LANES):
        rows = np.arange(start, min(start + LANES, last))
        load_states(baseline.mlp, table, rows)
        forward(baseline.mlp, baseline.parameters)
        for lane in range(len(rows)):
            values[start + lane] = baseline.mlp.outputs[0, lane]


@kernel
def discounted_returns(table: F32Array, values: F64Array, discount: float, unit: float) -> F64Array:
    """Return each row's discounted return. A truncated episode is bootstrapped from `values`."""
    returns = np.empty(len(table))
    for row in range(len(table) - 1, -1, -1):
        ahead = int(table[row, NEXT_OFFSET])
        if ahead:
            returns[row] = table[row, REWARD] / unit + discount * returns[row + ahead]
        else:
            returns[row] = 0.0 if table[row, TERMINAL] else values[row]
    return returns


@kernel
def _fit_baseline(baseline: ValueBaseline, table: F32Array, rows: Ints, returns: F64Array) -> None:
    """Take one gradient step on the baseline's squared error for each minibatch."""
    mlp, gradient = baseline.mlp, np.empty_like(baseline.parameters)
    for start in range(0, len(rows), LANES):
        minibatch = rows[start : start + LANES]
        load_states(mlp, table, minibatch)
        forward(mlp, baseline.parameters)
        clear_errors(mlp)
        for lane in range(len(minibatch)):
            mlp.output_error[0, lane] = (mlp.outputs[0, lane] - returns[minibatch[lane]]) / LANES
        gradient[:] = 0
        backward(mlp, baseline.parameters, gradient)
        adam_update(baseline.adam, baseline.parameters, gradient, BASELINE_RATE)


@kernel
def add_policy_gradient(
    mlp: MlpWorkspace,
    weights: F32Array,
    deviation: F32Array,
    table: F32Array,
    rows: Ints,
    advantages: F64Array,
    gradient: F32Array,
) -> None:
    """Add the gradient of the sum of `-advantage * log P(action)`.

    `gradient` holds the weights and then the log standard deviations.
    """
    for start in range(0, len(rows), LANES):
        minibatch = rows[start : start + LANES]
        load_states(mlp, table, minibatch)
        forward(mlp, weights)
        clear_errors(mlp)
        for lane in range(len(minibatch)):
            row, advantage = table[minibatch[lane]], advantages[minibatch[lane]]
            if len(deviation):
                gaussian_errors(mlp, lane, row, advantage, deviation, gradient[len(weights) :])
            else:
                softmax_errors(mlp, lane, row, advantage)
        backward(mlp, weights, gradient)


@inline
def gaussian_errors(
    mlp: MlpWorkspace,
    lane: int,
    row: F32Array,
    advantage: float,
    deviation: F32Array,
    gradient: F32Array,
) -> None:
    """Set a lane's output errors for a Gaussian policy, and add the log deviations' gradient."""
    for index in range(len(deviation)):
        z_score = (row[OUTPUTS + index] - mlp.outputs[index, lane]) / deviation[index]
        mlp.output_error[index, lane] = -advantage * z_score / deviation[index]
        gradient[index] -= advantage * (z_score * z_score - 1)


@inline
def softmax_errors(mlp: MlpWorkspace, lane: int, row: F32Array, advantage: float) -> None:
    """Set a lane's output errors for a softmax policy. Masked actions have no probability."""
    outputs, errors, highest, total = mlp.outputs, mlp.output_error, -math.inf, 0.0
    for index in range(len(outputs)):
        highest = max(highest, outputs[index, lane] if row[OUTPUTS + index] else -math.inf)
    for index in range(len(outputs)):
        errors[index, lane] = exp(outputs[index, lane] - highest) if row[OUTPUTS + index] else 0.0
        total += errors[index, lane]
    for index in range(len(outputs)):
        probability = errors[index, lane] / total
        errors[index, lane] = advantage * (probability - (index == row[ACTION_INDEX]))
