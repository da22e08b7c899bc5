"""Deep Q-networks (Mnih et al. 2015) with double Q-learning (van Hasselt et al. 2016)."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from edgeevo.core.arrays import F32Array, F64Array, Ints
from edgeevo.core.inference.packing import Networks
from edgeevo.core.jit.decorators import compiled, inline, kernel
from edgeevo.core.jit.rng import Purpose, derive_seed, open_stream
from edgeevo.core.jit.simd import LANES
from edgeevo.core.limits import require_within
from edgeevo.core.model.wiring import Wiring
from edgeevo.methods.base import Arrays, Generation
from edgeevo.methods.common.action_values import why_no_action_values
from edgeevo.methods.common.adam import Adam, adam_update
from edgeevo.methods.common.mlp import Activation
from edgeevo.methods.gradient.backprop import MlpWorkspace, backward, chunks, clear_errors, forward
from edgeevo.methods.gradient.base import (
    GradientLearner,
    GradientSettings,
    require_finite,
    scale_outputs,
)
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
from edgeevo.methods.gradient.collector import epsilon_greedy
from edgeevo.sim.evaluators.base import Evaluator
from edgeevo.sim.task import Task
from edgeevo.sim.wiring.input_scaling import wiring_for

GENERATION_STEPS = 2000  # at least: the episodes under way are then played to their end
COLLECT_STEPS = 128  # steps that are collected between two rounds of updates
LEARNING_STARTS = 1000  # steps before the first update
AVERAGE_UPDATES = 2000  # the time constant of the moving average of the weights
OUTPUT_UNITS = 2.0**-60, 2.0**24  # beyond these, a Policy's outputs would vanish or be clamped
DEFAULT_REPLAY, SMALLEST_REPLAY = 100_000, 1000  # states
DEFAULT_REPLAY_BYTES, LARGEST_REPLAY_BYTES = 1 << 27, 1 << 32


@dataclass(frozen=True, kw_only=True)
class Dqn(GradientSettings):
    """Deep Q-network (DQN): learn the value of each discrete action from a replay buffer.

    This is the method of Mnih et al. (2015), "Human-level control through deep reinforcement
    learning", with double Q-learning, n-step returns and temporally extended epsilon-greedy
    exploration.

    ```python
    run = ee.train(ee.load_task("cartpole"), ee.Dqn(hidden=(64, 64)))
    ```
    """

    name: ClassVar[str] = "dqn"

    hidden: tuple[int, ...] = (64, 64)
    """The units in each hidden layer, or 0 for none."""
    activation: Activation = "relu"
    """The activation function of the hidden layers."""
    learning_rate: float = 1e-3
    """Adam's initial learning rate. It is halved on a plateau."""
    discount: float = 0.99
    """The discount factor (gamma)."""
    episodes: int = 8
    """The number of episodes that are played in parallel."""
    batch: int = 64
    """The minibatch size, in transitions. Multiples of 64 are the most efficient."""
    update_every: float = 2.0
    """The number of steps of the plant per gradient update."""
    target_every: int = 100
    """The number of updates between two copies to the target network."""
    double: bool = True
    """Use double Q-learning: the online network picks the action that the target values."""
    lookahead: int = 3
    """The n of n-step returns: how many steps of real reward each target has."""
    replay: int | None = None
    """The size of the replay buffer, in states. By default 100,000, or what fits in 128 MB."""
    epsilon: float = 0.05
    """The final share of random steps (epsilon)."""
    exploration_steps: int = 20_000
    """Epsilon falls linearly from 1, at a rate that would reach 0 after this many steps."""
    longest_hold: int = 50
    """The most steps for which a random action is repeated. 1 gives plain epsilon-greedy."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_within("batch", self.batch, 1, 4096)
        require_within("update_every", self.update_every, 0.01, 10**6)
        require_within("target_every", self.target_every, 1, 10**9)
        require_within("lookahead", self.lookahead, 1, 1000)
        require_within("epsilon", self.epsilon, 0, 1)
        require_within("exploration_steps", self.exploration_steps, 1, 10**12)
        require_within("longest_hold", self.longest_hold, 1, 10_000)
        if self.replay is not None:
            require_within("replay", self.replay, SMALLEST_REPLAY, LARGEST_REPLAY_BYTES)

    def unsuitable(self, task: Task) -> str | None:
        """Return why DQN cannot train on this task, unless its action is one choice."""
        return why_no_action_values(task)

    def learner(self, task: Task, seed: int, wiring: Wiring | None = None) -> "DqnLearner":
        """Start DQN on a task."""
        return DqnLearner(self, task, seed, wiring or wiring_for(task))


class DqnConfig(NamedTuple):
    """The hyperparameters that the update kernel reads."""

    key: np.uint64
    batch: int
    lookahead: int
    double: bool
    target_every: int
    discount: float
    reward_unit: float
    learning_rate: float


class QNetworks(NamedTuple):
    """The parameters of the online and target networks, and the optimiser's state."""

    online: F32Array
    target: F32Array
    adam: Adam


class DqnLearner(GradientLearner):
    """The state of DQN: its networks, their moving average and the replay buffer."""

    def __init__(self, settings: Dqn, task: Task, seed: int, wiring: Wiring) -> None:
        self.settings, row_bytes = settings, 4 * row_width(wiring)
        fitting = max(SMALLEST_REPLAY, min(DEFAULT_REPLAY, DEFAULT_REPLAY_BYTES // row_bytes))
        capacity = settings.replay or fitting
        require_within("replay", capacity, SMALLEST_REPLAY, LARGEST_REPLAY_BYTES // row_bytes)
        self.buffer = ReplayBuffer(row_width(wiring), capacity)  # it outlives restarts
        super().__init__(settings, task, seed, wiring)
        self._mlp = MlpWorkspace.of(self.layout)

    def initialise(self) -> None:
        online = self.initial(self.layout, 0)
        self.weights = QNetworks(online, online.copy(), Adam.blank(len(online)))
        self.average = online.copy()

    def arrays(self) -> dict[str, F32Array | Adam]:
        return {**self.weights._asdict(), "average": self.average}

    @property
    def epsilon(self) -> float:
        """The present share of random steps."""
        return max(self.settings.epsilon, 1 - self.progress.steps / self.settings.exploration_steps)

    def advance(self, evaluator: Evaluator) -> Generation:
        settings, progress, before = self.settings, self.progress, self.progress.updates
        self.begin_generation(GENERATION_STEPS)
        loss = 0.0
        while self.collector.playing:
            self._play()
            due = int((progress.steps - LEARNING_STARTS) / settings.update_every) - progress.updates
            if due > 0:
                loss += self._learn(due)
        samples = (progress.updates - before) * settings.batch
        if samples:
            progress.loss = loss / samples
        return self.end_generation(samples * (4 + settings.double))

    def _play(self) -> None:
        noise = epsilon_greedy(self.epsilon, self.settings.longest_hold)
        steps = self.collector.play(self.weights.online, noise, self.buffer, COLLECT_STEPS)
        self.progress.steps += steps
        fresh = self.buffer.rows[-2 * (steps + LANES) :]  # a step brings at most two rows
        networks = self.weights.online, self.weights.target, self.average
        self.update_reward_scale(fresh, self.layout, *networks)

    def _learn(self, updates: int) -> float:
        settings, progress, rows = self.settings, self.progress, self.buffer.rows
        config = DqnConfig(
            np.uint64(derive_seed(self.seed, Purpose.SELECTION, progress.restarts)),
            settings.batch,
            settings.lookahead,
            settings.double,
            settings.target_every,
            float(settings.discount),
            self.reward_unit,
            self.learning_rate,
        )
        done, work = progress.updates, 5 * self.layout.size * -(-settings.batch // LANES)
        loss = sum(
            update(config, rows, self._mlp, self.weights, done + first, done + last)
            for first, last in chunks(updates, work)
        )
        require_finite(self.weights.online)
        progress.updates += updates
        memory = min(AVERAGE_UPDATES, progress.updates / 4)
        self.average += min(1, updates / memory) * (self.weights.online - self.average)
        return loss

    def candidates(self, most: int) -> Networks:
        """Return the averaged and then the online network, with outputs in units of reward."""
        vectors = [self.average.copy(), self.weights.online.copy()][:most]
        for vector in vectors:
            scale_outputs(self.layout, vector, float(np.clip(self.reward_unit, *OUTPUT_UNITS)))
        return self.networks(*vectors)

    def metrics(self) -> dict[str, float]:
        td_error = self.reward_unit * math.sqrt(self.progress.loss)
        return {**super().metrics(), "epsilon": self.epsilon, "td_error": td_error}

    def snapshot(self) -> dict[str, Any]:
        return {**super().snapshot(), "experience": self.buffer.rows}

    def restore(self, snapshot: Arrays) -> None:
        super().restore(snapshot)
        self.buffer.restore(snapshot["experience"])


@kernel
def update(
    config: DqnConfig, table: F32Array, mlp: MlpWorkspace, weights: QNetworks, first: int, last: int
) -> float:
    """Make the updates numbered `first` to `last - 1`, and return the sum of squared TD errors."""
    gradient, rows, loss = np.empty_like(weights.online), np.empty(LANES, np.int64), 0.0
    for number in range(first, last):
        random = open_stream(config.key, number)
        gradient[:] = 0
        for start in range(0, config.batch, LANES):
            count, drawn = min(LANES, config.batch - start), 0
            while drawn < count:
                rows[drawn] = random.integers(len(table))
                drawn += table[rows[drawn], NEXT_OFFSET] > 0
            loss += add_td_gradient(config, table, rows[:count], mlp, weights, gradient)
        adam_update(weights.adam, weights.online, gradient, config.learning_rate)
        if (number + 1) % config.target_every == 0:
            for index in range(len(gradient)):
                weights.target[index] = weights.online[index]
    return loss


@compiled
def add_td_gradient(
    config: DqnConfig,
    table: F32Array,
    rows: Ints,
    mlp: MlpWorkspace,
    weights: QNetworks,
    gradient: F32Array,
) -> float:
    """Add the gradient of half the mean squared TD error, and return the sum of the squares."""
    targets = td_targets(config, table, rows, mlp, weights)
    load_states(mlp, table, rows)
    forward(mlp, weights.online)
    clear_errors(mlp)
    loss = 0.0
    for lane in range(len(rows)):
        chosen = int(table[rows[lane], ACTION_INDEX])
        error = mlp.outputs[chosen, lane] - targets[lane]
        mlp.output_error[chosen, lane] = error / config.batch
        loss += error * error
    backward(mlp, weights.online, gradient)
    return loss


@compiled
def td_targets(
    config: DqnConfig, table: F32Array, rows: Ints, mlp: MlpWorkspace, weights: QNetworks
) -> F64Array:
    """Return each row's n-step return, bootstrapped from the best allowed action after it."""
    targets, discounts, later = np.empty(len(rows)), np.empty(len(rows)), np.empty_like(rows)
    for lane in range(len(rows)):
        later[lane], targets[lane], discounts[lane] = n_step_return(config, table, rows[lane])
    load_states(mlp, table, later)
    forward(mlp, weights.online if config.double else weights.target)
    best = np.empty_like(rows)
    for lane in range(len(rows)):
        best[lane] = best_allowed(mlp.outputs, lane, table[later[lane]])
    if config.double:
        forward(mlp, weights.target)
    for lane in range(len(rows)):
        targets[lane] += discounts[lane] * mlp.outputs[best[lane], lane]
    return targets


@inline
def n_step_return(config: DqnConfig, table: F32Array, row: int) -> tuple[int, float, float]:
    """Return the row up to n steps later, the discounted rewards on the way, and its discount."""
    rewards, discounts = 0.0, 1.0
    for _ in range(config.lookahead):
        if not table[row, NEXT_OFFSET]:
            break
        rewards += discounts * table[row, REWARD]
        row, discounts = row + int(table[row, NEXT_OFFSET]), discounts * config.discount
    return row, rewards / config.reward_unit, 0.0 if table[row, TERMINAL] else discounts


@inline
def best_allowed(outputs: F32Array, lane: int, row: F32Array) -> int:
    """Return the action with the highest value among those that the row's mask allows."""
    best, highest = 0, -math.inf
    for index in range(len(outputs)):
        value = outputs[index, lane] if row[OUTPUTS + index] else -math.inf
        best, highest = (index, value) if value > highest else (best, highest)
    return best
