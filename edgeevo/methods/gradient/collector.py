"""Collecting training episodes, played side by side by an MLP with noise on its outputs.

The noisy outputs become the biases of a block without links. The signal path, the features, the
mask and the limits are then the Policy's own, and every way to explore is just a kind of noise.
"""

import math
from typing import NamedTuple

import numpy as np

from edgeevo.core.arrays import F32Array, F64Array, Ints, U64Array
from edgeevo.core.errors import EdgeevoError, PlantError
from edgeevo.core.inference.forward import compute_action, compute_inputs
from edgeevo.core.inference.lane_block import Block, copy_lane, new_block
from edgeevo.core.inference.packing import Networks, PackedWiring, pack_networks, pack_wiring
from edgeevo.core.inference.signal_path import update_path_state
from edgeevo.core.jit.decorators import compiled, inline, kernel
from edgeevo.core.jit.rng import Stream, derive_seed, key_at, mix, open_stream
from edgeevo.core.jit.simd import LANES, load, store
from edgeevo.core.jit.vector_math import from_bits, log
from edgeevo.core.model.network import Network, Node
from edgeevo.core.model.wiring import Wiring
from edgeevo.methods.common.mlp import MlpLayout
from edgeevo.methods.gradient.backprop import MlpWorkspace, chunks, forward
from edgeevo.methods.gradient.buffer import (
    ACTION_INDEX,
    NEXT_OFFSET,
    OUTPUTS,
    REWARD,
    TERMINAL,
    ReplayBuffer,
)
from edgeevo.sim.backends import abi
from edgeevo.sim.backends.abi import RUNNING, STATUS, TERMINATED, TOTAL_REWARD, PlantHandle
from edgeevo.sim.plants.compile import compile_plant
from edgeevo.sim.rollout.lanes import new_plant_state, release_lane, start_episode, step_plant
from edgeevo.sim.task import Task

EPSILON_GREEDY, SOFTMAX, GAUSSIAN = range(3)
TICK_WORK = 500  # a tick, which is a step in every busy lane, costs as much as so many parameters

# The rows of a lane's tags: its episode's number, its last row counted from the table's end, the
# steps for which it still holds a random action, and the seed of that action.
EPISODE, LAST_ROW, HOLD, HELD_ACTION_SEED = range(4)
BUSY, STARTED, STEPS, TICK = range(4)  # the entries of `RolloutState.counts`


class Exploration(NamedTuple):
    """The noise that is put on the network's outputs."""

    kind: int  # EPSILON_GREEDY, SOFTMAX or GAUSSIAN
    deviation: F32Array = np.zeros(0, np.float32)  # [output], of Gaussian noise
    chance: float = 0.0  # that a greedy lane starts a random action
    longest_hold: int = 1  # of a random action, in steps


def epsilon_greedy(epsilon: float, longest_hold: int) -> Exploration:
    """Return temporally extended epsilon-greedy exploration (Dabney, Ostrovski & Barreto 2021).

    A share `epsilon` of the steps is random, and one random action in k lasts k steps or more. A
    new random action in every step would hardly move a heavy plant.
    """
    mean_hold = float((1 / np.arange(1, longest_hold + 1)).sum())
    chance = epsilon / (epsilon + mean_hold * (1 - epsilon))
    return Exploration(EPSILON_GREEDY, chance=chance, longest_hold=longest_hold)


class RolloutState(NamedTuple):
    """The state of a generation's episodes. New ones start until `quota` steps have been taken."""

    episode_key: np.uint64
    noise_key: np.uint64
    size: int  # episodes at once
    quota: int
    counts: Ints
    tags: Ints  # [row, lane]
    returns: F64Array  # [episode]


class Collector:
    """A collector plays a generation a part at a time, so that its method can learn in between.

    collector.begin(task, key, episodes, quota)
    while collector.playing:
        collector.play(parameters, exploration, buffer, steps)
    """

    def __init__(self, wiring: Wiring, layout: MlpLayout) -> None:
        self._wiring, self._size = pack_wiring(wiring), layout.size
        self._mlp = MlpWorkspace.of(layout)
        outputs = [Node("identity", 0.0)] * layout.outputs
        self._unlinked = pack_networks([Network.from_nodes(layout.inputs, layout.outputs, outputs)])

    def begin(self, task: Task, key: int, episodes: int, quota: int) -> None:
        """Begin a generation of about `quota` steps, with so many episodes at once.

        The task may differ from one generation to the next, as imperfections are phased in.
        """
        self._plant = compile_plant(task).handle
        self._work = self._size + int(TICK_WORK * task.step_cost)
        self._block, self._state = _empty_lanes(self._plant, self._wiring, self._unlinked)
        keys = np.uint64(derive_seed(key, 0)), np.uint64(derive_seed(key, 1))
        counts, returns = np.zeros(TICK + 1, np.int64), np.zeros(quota + episodes)
        tags = np.zeros((HELD_ACTION_SEED + 1, LANES), np.int64)
        self._rollout = RolloutState(*keys, episodes, quota, counts, tags, returns)

    @property
    def playing(self) -> bool:
        """Whether the generation has steps left to play."""
        return bool(self._rollout.counts[BUSY]) or self.steps < self._rollout.quota

    @property
    def steps(self) -> int:
        """The number of steps taken in this generation."""
        return int(self._rollout.counts[STEPS])

    @property
    def returns(self) -> F64Array:
        """The return of each episode that has started, or 0 until it ends."""
        return self._rollout.returns[: self._rollout.counts[STARTED]]

    def play(
        self, parameters: F32Array, exploration: Exploration, into: ReplayBuffer, steps: int
    ) -> int:
        """Take about so many steps, or as many as are left, and return how many."""
        before, size = self.steps, self._rollout.size
        while self.playing and self.steps < before + steps:
            _, ticks = next(chunks(-(-(before + steps - self.steps) // size), self._work))
            into.make_room(ticks * size)
            self._play(parameters, exploration, into, ticks)
        return self.steps - before

    def _play(
        self, parameters: F32Array, exploration: Exploration, into: ReplayBuffer, ticks: int
    ) -> None:
        lanes = self._plant, self._state, self._wiring, self._block, self._rollout
        try:
            into.end = _play_ticks(
                *lanes, self._mlp, parameters, exploration, into.table, into.end, ticks
            )
        except (EdgeevoError, MemoryError):
            raise
        except Exception as error:
            fault = f"raised {error!r}"
        else:
            if into.end >= 0:
                return
            fault = "gave a value that is not finite"
        raise PlantError(f"The plant {fault}. `edgeevo check` may find where.")


@kernel
def _empty_lanes(
    plant: PlantHandle, wiring: PackedWiring, unlinked: Networks
) -> tuple[Block, U64Array]:
    return new_block(wiring, unlinked, np.zeros(1, np.int32)), new_plant_state(plant)


@kernel
def _play_ticks(
    plant: PlantHandle,
    state: U64Array,
    wiring: PackedWiring,
    block: Block,
    rollout: RolloutState,
    mlp: MlpWorkspace,
    parameters: F32Array,
    exploration: Exploration,
    table: F32Array,
    end: int,
    ticks: int,
) -> int:
    """Add a row for each busy lane in each tick. Return the table's end, or -1 after a fault."""
    counts = rollout.counts
    for _ in range(ticks):
        _start_episodes(plant, state, block, rollout)
        if not counts[BUSY]:
            break
        compute_inputs(wiring, block)
        for index in range(block.inputs):
            store(mlp.value, index, load(block.value, index))
        forward(mlp, parameters)
        _add_noise(mlp.outputs, exploration, rollout, block.bias)
        compute_action(wiring, block)
        for lane in range(counts[BUSY]):
            _record_state(state, wiring, block, mlp, lane, table[end + lane])
            reward = _record_step(state, rollout, lane, table, end)
            if not math.isfinite(reward + block.fault[0, lane]):
                return -1
        update_path_state(wiring, block)
        end += counts[BUSY]
        _end_episodes(state, block, rollout)
        if counts[BUSY]:
            step_plant(plant, block, state, counts[BUSY])
        counts[TICK] += 1
    return end


@inline
def _start_episodes(
    plant: PlantHandle, state: U64Array, block: Block, rollout: RolloutState
) -> None:
    counts = rollout.counts
    while counts[BUSY] < rollout.size and counts[STEPS] < rollout.quota:
        lane, episode = counts[BUSY], counts[STARTED]
        start_episode(plant, block, state, lane, key_at(rollout.episode_key, episode))
        rollout.tags[EPISODE, lane] = episode
        rollout.tags[LAST_ROW, lane] = rollout.tags[HOLD, lane] = 0
        counts[BUSY], counts[STARTED] = lane + 1, episode + 1


@compiled
def _add_noise(
    outputs: F32Array, exploration: Exploration, rollout: RolloutState, noisy: F32Array
) -> None:
    tick = rollout.counts[TICK]
    random = open_stream(rollout.noise_key, tick)
    for lane in range(rollout.counts[BUSY]):
        for index in range(len(outputs)):
            noise = 0.0
            if exploration.kind == GAUSSIAN:
                noise = exploration.deviation[index] * random.normal()
            elif exploration.kind == SOFTMAX:  # by the Gumbel-max trick
                noise = -log(random.exponential() + 1e-300)
            noisy[index, lane] = outputs[index, lane] + noise
        if exploration.kind == EPSILON_GREEDY and _is_holding(exploration, rollout, lane, random):
            held = open_stream(mix(rollout.noise_key), rollout.tags[HELD_ACTION_SEED, lane])
            for index in range(len(outputs)):
                noisy[index, lane] = held.random()


@inline
def _is_holding(exploration: Exploration, rollout: RolloutState, lane: int, random: Stream) -> bool:
    """Return whether a lane acts at random in this step, and count the step off its hold."""
    tags = rollout.tags
    if not tags[HOLD, lane]:
        if random.random() >= exploration.chance:
            return False
        tags[HOLD, lane] = min(int(1 / (1 - random.random())), exploration.longest_hold)
        tags[HELD_ACTION_SEED, lane] = rollout.counts[TICK] * LANES + lane
    tags[HOLD, lane] -= 1
    return True


@inline
def _record_state(
    state: U64Array, wiring: PackedWiring, block: Block, mlp: MlpWorkspace, lane: int, row: F32Array
) -> None:
    row[TERMINAL] = state[STATUS, lane] == TERMINATED
    if len(wiring.actuators):
        for index in range(block.outputs):
            row[OUTPUTS + index] = block.bias[index, lane]
    else:
        row[ACTION_INDEX] = block.action[0, lane] - wiring.start
        for index in range(block.outputs):
            allowed = not len(wiring.mask) or block.observation[wiring.mask[index], lane] > 0
            # If none is allowed, the safe one was taken.
            row[OUTPUTS + index] = allowed or index == row[ACTION_INDEX]
    for index in range(block.inputs):
        row[OUTPUTS + block.outputs + index] = mlp.value[index, lane]


@inline
def _record_step(
    state: U64Array, rollout: RolloutState, lane: int, table: F32Array, end: int
) -> float:
    """Link a lane's last row to its new one, and return the reward between them."""
    last = rollout.tags[LAST_ROW, lane]
    rollout.tags[LAST_ROW, lane] = lane - rollout.counts[BUSY]
    if not last:
        return 0.0
    table[end + last, NEXT_OFFSET] = lane - last
    table[end + last, REWARD] = from_bits(state[abi.REWARD, lane])
    rollout.counts[STEPS] += 1
    return float(table[end + last, REWARD])


@inline
def _end_episodes(state: U64Array, block: Block, rollout: RolloutState) -> None:
    counts = rollout.counts
    for lane in range(counts[BUSY] - 1, -1, -1):
        if state[STATUS, lane] != RUNNING:
            rollout.returns[rollout.tags[EPISODE, lane]] = from_bits(state[TOTAL_REWARD, lane])
            counts[BUSY] = release_lane(block, state, rollout.tags, lane, counts[BUSY])
            copy_lane(block.action, counts[BUSY], lane)
