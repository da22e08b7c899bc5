"""The Policy: a whole controller, which every method makes and every exporter takes."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from edgeevo.core.arrays import Bools, Indices, Ints, Singles
from edgeevo.core.batch import Networks, Stages, flatten, gather
from edgeevo.core.block import Block, new_block, seat
from edgeevo.core.errors import InputError
from edgeevo.core.forward import decide, fall_back
from edgeevo.core.jit import kernel
from edgeevo.core.network import Network
from edgeevo.core.signal_path import carry
from edgeevo.core.stages import Choice, Record, Wiring
from edgeevo.core.vectors import LANES


class Origin(Record, frozen=True):
    """What a policy was trained on. It has no say in what the policy does."""

    task: str = ""  # a built-in name, `path[:name]` or `gym:Id`; empty if it has none
    plant_hash: str = ""
    parameters: dict[str, Any] = {}  # noqa: RUF012 - msgspec copies it
    dt: float | None = None  # the control period in seconds
    method: str = ""
    seed: int | None = None
    frame_skip: int = 1  # steps of the plant in one control period
    imperfections: dict[str, Any] = {}  # noqa: RUF012
    change_penalty: float = 0.0


class Decisions(NamedTuple):
    """One step of a batch of controllers."""

    action: Ints | Singles  # [batch] for a choice, else [batch, actuator]
    values: Singles  # [batch, output]: the network's own; zeros after a fault
    next_state: Singles  # [batch, state]; a fault leaves no reading in it
    fault: Bools  # [batch]: a reading was not finite or was absurd, so `action` is the safe one


@dataclass(frozen=True, eq=False)
class Policy:
    """Raw observations in, the actuator's command out.

    state = policy.new_state()
    while running:
        drive(policy.act(read_sensors(), state))
    """

    wiring: Wiring
    network: Network
    origin: Origin = field(default_factory=Origin)

    def __post_init__(self) -> None:
        wanted = self.wiring.inputs, self.wiring.action.outputs
        if (self.network.inputs, self.network.outputs) != wanted:
            raise InputError(
                f"The network has {self.network.inputs} inputs and {self.network.outputs} outputs, "
                f"but its features and action need {wanted[0]} and {wanted[1]}."
            )
        # Pruned once, here, so that the host and every export agree on what the state holds.
        object.__setattr__(self, "network", self.network.pruned())

    @cached_property
    def digest(self) -> bytes:
        """Eight bytes that name this controller, as a board does in its handshake."""
        stored = msgspec.msgpack.encode((self.wiring, self.network.nodes()))
        return hashlib.sha256(stored).digest()[:8]

    @property
    def state_size(self) -> int:
        """How many float32 a controller keeps between steps: remembered nodes, then its path's."""
        return len(self._remembered_rows) + self.wiring.state_size

    def new_state(self) -> Singles:
        """The memory of one controller at the start of an episode."""
        return np.zeros(self.state_size, np.float32)

    def act(self, observation: ArrayLike, state: Singles | None = None) -> int | Singles:
        """One step of one controller. `state` comes from `new_state` and is updated in place."""
        if state is None and self.state_size:
            raise InputError("This policy has memory: pass it a state from policy.new_state().")
        seen = np.asarray(observation)[None]
        decisions = self.step(seen, None if state is None else state[None])
        if state is not None:
            state[:] = decisions.next_state[0]
        action: Singles = decisions.action[0]
        return int(action) if isinstance(self.wiring.action, Choice) else action

    def step(self, observations: ArrayLike, state: ArrayLike | None = None) -> Decisions:
        """One step for `observations[batch, n]` from `state[batch, k]`, which is zeros if None."""
        with np.errstate(over="ignore"):  # past float32 is infinite, and so a fault
            seen = np.array(observations, np.float32, order="C")
        if seen.ndim != 2 or seen.shape[1] != len(self.wiring.observations):
            raise InputError(
                f"The policy takes {len(self.wiring.observations)} observations a step, "
                f"but was given the shape {seen.shape[1:]}."
            )
        shape = len(seen), self.state_size
        memory = np.zeros(shape, np.float32) if state is None else np.array(state, np.float32)
        memory = np.ascontiguousarray(memory)
        if memory.shape != shape:
            raise InputError(f"The state must have the shape {shape}, not {memory.shape}.")
        action = np.empty((len(seen), self.wiring.action.size), np.float32)
        values = np.zeros((len(seen), self.network.outputs), np.float32)
        fault = np.empty(len(seen), np.bool_)
        decisions = Decisions(action, values, memory, fault)
        _step(self._stages, self.networks, self._remembered_rows, seen, decisions)
        if isinstance(self.wiring.action, Choice):
            return Decisions(action[:, 0].astype(np.int64), values, memory, fault)
        return decisions

    @cached_property
    def networks(self) -> Networks:
        """The network as a batch of one, which is what an Evaluator plays."""
        return gather([self.network])

    @cached_property
    def _stages(self) -> Stages:
        return flatten(self.wiring)

    @cached_property
    def _remembered_rows(self) -> Indices:
        return self.network.remembered + np.int32(self.network.inputs)


@kernel
def _step(
    stages: Stages, networks: Networks, remembered: Indices, seen: Singles, into: Decisions
) -> None:
    block: Block = new_block(stages, networks, np.zeros(1, np.int32))
    for lane in range(min(LANES, len(seen))):
        seat(block, lane, networks, 0)
    nodes = len(block.bias)
    first_output = block.inputs + nodes - block.outputs
    path, path_state = block.signals[stages.path.progress :], into.next_state[:, len(remembered) :]
    for start in range(0, len(seen), LANES):
        lanes = min(LANES, len(seen) - start)
        for lane in range(lanes):
            block.fault[0, lane] = 0
            for index in range(stages.observations):
                block.observation[index, lane] = seen[start + lane, index]
            for index in range(len(remembered)):
                block.value[remembered[index] + nodes, lane] = into.next_state[start + lane, index]
            for index in range(len(path)):
                path[index, lane] = path_state[start + lane, index]
        decide(stages, block)
        fall_back(stages, block)
        carry(stages, block)
        for lane in range(lanes):
            row = start + lane
            into.fault[row] = block.fault[0, lane] != 0
            for index in range(len(block.action)):
                into.action[row, index] = block.action[index, lane]
            for index in range(len(path)):
                path_state[row, index] = path[index, lane]
            if not into.fault[row]:
                for index in range(block.outputs):
                    into.values[row, index] = block.value[first_output + index, lane]
                for index in range(len(remembered)):
                    into.next_state[row, index] = block.value[remembered[index], lane]
