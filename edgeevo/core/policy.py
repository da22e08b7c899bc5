"""The Policy: a whole controller, which every method makes and every exporter takes."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from edgeevo.core.arrays import Bools, F32Array, F64Array, Ints
from edgeevo.core.errors import InputError
from edgeevo.core.inference.packing import Networks, PackedWiring, pack_networks, pack_wiring
from edgeevo.core.inference.single_network import SingleNetwork, pack_single_network, step_rows
from edgeevo.core.model.actions import batch_of_actions
from edgeevo.core.model.network import Network
from edgeevo.core.model.wiring import Wiring
from edgeevo.core.serialization import Record


class DeclaredSettings(Record, frozen=True):
    """The settings in a task's file when it was loaded, before any flag changed them."""

    file_hash: str = ""  # SHA-256 of the Python file that loading the task runs
    parameters: dict[str, Any] = {}  # noqa: RUF012 - msgspec copies it
    imperfections: dict[str, Any] = {}  # noqa: RUF012
    change_penalty: float | dict[str, float] = 0.0
    frame_skip: int = 1
    safe: list[float] = []  # noqa: RUF012 - empty if the file states none
    specifications: dict[str, Any] = {}  # noqa: RUF012


class Origin(Record, frozen=True):
    """A record of what a policy was trained on. It has no effect on what the policy does."""

    task: str = ""  # a built-in name, `path[:name]` or `gym:Id`; empty if it has none
    plant_hash: str = ""
    parameters: dict[str, Any] = {}  # noqa: RUF012 - msgspec copies it
    dt: float | None = None  # the control period in seconds
    method: str = ""
    seed: int | None = None
    frame_skip: int = 1  # steps of the plant in one control period
    imperfections: dict[str, Any] = {}  # noqa: RUF012
    change_penalty: float | dict[str, float] = 0.0
    # Files of versions 1 and 2 have none of the following.
    safe_stated: bool = False  # the task gave the safe action, so it is no guess
    inputs: tuple[str, ...] | None = None  # as the task listed them
    ranges: tuple[str, ...] | None = None  # each observation's bounds, bins and turn
    environment_hash: str = ""  # of the user's code that a Gymnasium environment reaches
    borrowed: bool = False  # training began from another task's policy, and kept its wiring
    declared: DeclaredSettings | None = None  # None for a built-in task, or one that is in no file
    # A policy that has any of the following is written as version 4.
    specifications: dict[str, Any] = {}  # noqa: RUF012


class Decisions(NamedTuple):
    """The result of one step of a batch of controllers.

    Attributes:
        action: `[batch]` for a single choice, and otherwise `[batch, actuator]`. Choices are int64.
        values: The network's outputs `[batch, output]`. They are zeros after a fault.
        next_state: The state `[batch, state]` for the next step. A fault leaves no reading in it.
        fault: For each controller, whether a reading was not finite or was past its limits. Its
            action is then the safe one.
    """

    action: Ints | F32Array
    values: F32Array
    next_state: F32Array
    fault: Bools


class Controller(Protocol):
    """A policy in float32 or in int16."""

    def new_state(self) -> Any: ...

    def step(self, observations: Any, state: Any) -> Any: ...


@dataclass(frozen=True, eq=False)
class Policy:
    """A whole controller, from raw observations to the actuator's command.

    ```python
    state = policy.new_state()
    while running:
        drive(policy.act(read_sensors(), state))
    ```

    Attributes:
        wiring: The sensor limits, signal path, features and action stage.
        network: The network, without the parts that have no effect on its outputs.
        origin: What it was trained on.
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
        """Eight bytes that identify this controller. A board sends them in its handshake."""
        stored = msgspec.msgpack.encode((self.wiring, self.network.nodes()))
        return hashlib.sha256(stored).digest()[:8]

    @cached_property
    def state_size(self) -> int:
        """How many float32 a controller keeps between steps: remembered nodes, then its path's."""
        return len(self.network.remembered) + self.wiring.state_size

    def new_state(self) -> F32Array:
        """Return the state of one controller at the start of an episode."""
        return np.zeros(self.state_size, np.float32)

    def act(self, observation: ArrayLike, state: F32Array | None = None) -> int | Ints | F32Array:
        """Step one controller.

        Args:
            observation: The raw readings. One that is not finite, or is outside the policy's
                sensor limits, gives the safe action.
            state: The result of `new_state`, which is updated in place. A policy with no state
                needs none.

        Returns:
            An int for a single choice, and otherwise an array with a number for each actuator.
        """
        if state is None and self.state_size:
            raise InputError("This policy has memory: pass it a state from policy.new_state().")
        readings = np.array(observation, np.float64)[None]
        action, _, memory, _ = self._step(readings, None if state is None else state[None])
        if state is not None:
            state[:] = memory[0]
        if not self.wiring.action.discrete:
            return action[0]  # type: ignore[no-any-return]
        return int(action.item()) if action.size == 1 else action[0].astype(np.int64)

    def step(self, observations: ArrayLike, state: ArrayLike | None = None) -> Decisions:
        """Step a batch of controllers, and leave the given state as it is.

        Args:
            observations: The raw readings `[batch, observation]`.
            state: Their state `[batch, state_size]`. By default each is at the start of an episode.
        """
        action, values, memory, fault = self._step(
            np.array(observations, np.float64, order="C"), state
        )
        return Decisions(batch_of_actions(self.wiring.action, action), values, memory, fault)

    def _step(
        self, readings: F64Array, state: ArrayLike | None
    ) -> tuple[F32Array, F32Array, F32Array, Bools]:
        """Run the kernel. A reading too large for float32 becomes infinite, and so a fault."""
        packed, network, width, size = self._packed
        if readings.shape[1:] != (packed.observations,):
            raise InputError(
                f"The policy takes {packed.observations} observations a step, "
                f"but was given the shape {readings.shape[1:]}."
            )
        rows = len(readings)
        if state is None:
            memory = np.zeros((rows, size), np.float32)
        elif (memory := np.array(state, np.float32, order="C")).shape != (rows, size):
            raise InputError(f"The state must have the shape {rows, size}, not {memory.shape}.")
        action = np.empty((rows, width), np.float32)
        values = np.empty((rows, network.outputs), np.float32)
        fault = np.empty(rows, np.bool_)
        step_rows.unchecked(packed, network, readings, memory, action, values, fault)
        return action, values, memory, fault

    @cached_property
    def networks(self) -> Networks:
        """The network as a batch of one, which is the form that an Evaluator takes."""
        return pack_networks([self.network])

    @cached_property
    def _packed(self) -> tuple[PackedWiring, SingleNetwork, int, int]:
        """The kernel's forms of the wiring and network, and the sizes of an action and a state."""
        return (
            pack_wiring(self.wiring),
            pack_single_network(self.network),
            self.wiring.action.size,
            self.state_size,
        )
