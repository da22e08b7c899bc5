"""The interface of a plant's backend."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from typing import Any, NamedTuple

from edgeevo.core.arrays import F32Array, U64Array
from edgeevo.core.jit.decorators import Kernel
from edgeevo.core.jit.vectorisation import compile_for
from edgeevo.sim.backends.abi import RESET_SIGNATURE, STEP_SIGNATURE

State = Any  # numbers, in tuples, arrays, lists, dicts or dataclasses
Actor = Callable[[list[float]], Any]  # from observations to an action
Trajectory = Generator[tuple[State, list[float]], None, None]  # states with their observations
KernelPair = tuple[Callable[..., None], Callable[..., int]]


class PlantKernels(NamedTuple):
    """A compiled `reset` and `step` that follow `abi`, and the memory that they need."""

    reset: Callable[..., None]
    step: Callable[..., int]
    rows: int  # of `words`
    parameters: U64Array


class Backend(ABC):
    """A way to run one task's plant. Other code asks what it can do, never which class it is.

    Attributes:
        calls_python: Its kernels call back into Python, so a step is slow and holds the GIL.
        exposes_state: The plant is `task.functions`, on a state that can be read and set.
        varies_parameters: Each episode can have other parameters.
        may_drive_hardware: A step may move a real machine, so a low-budget run takes no extra ones.
        has_declared_bounds: The user chose the observations' bounds, so they are no placeholders.
        unrepeatable_advice: What to tell the user if one seed gives two different episodes.
        unfittable_advice: Why it cannot be fitted to logs, if it does not expose its state.
    """

    calls_python: bool
    exposes_state: bool
    varies_parameters: bool
    may_drive_hardware: bool
    has_declared_bounds: bool
    unrepeatable_advice: str
    unfittable_advice = ""

    @property
    def name(self) -> str:
        """How the plant runs: "traced", "numba" or "python"."""
        return "python"

    @property
    def traced(self) -> Any:
        """The plant's graphs as a TracedPlant, or None if it has none."""
        return None

    @abstractmethod
    def compile(self) -> PlantKernels:
        """Return the kernels of the bare plant, without frame skip and imperfections."""

    @abstractmethod
    def run_in_python(self, seed: int, act: Actor) -> Trajectory:
        """Yield each state of an episode with its observations, or raise a PlantError."""

    @abstractmethod
    def plant_hash(self) -> str:
        """Return the digest of the plant's code that policies and checkpoints store."""

    @abstractmethod
    def refresh_if_edited(self) -> None:
        """Drop cached results if a value that the plant's code reads has changed.

        Call this as a job begins. It takes about a millisecond, so not for each generation.
        """

    def environment_hash(self) -> str:
        """Return a stored digest of the code that `plant_hash` leaves out, or "" if none is."""
        return ""

    def is_random(self) -> bool:
        """Return whether the plant may draw random numbers."""
        return True

    def replay_step(self, column: U64Array, action: F32Array) -> None:  # noqa: B027
        """Take the next step of a lane's column in Python, so that a fault raises a PlantError."""

    def state_names(self) -> dict[int, str]:
        """Return what the plant's code calls the numbers of its state, by their places."""
        return {}

    def is_vectorised(self) -> bool:
        """Return whether one machine instruction steps several episodes."""
        return False

    def why_slow(self) -> str | None:
        """Return the user's line that could not be traced, and why, if there is one."""
        return None

    def why_not_compiled(self) -> str | None:
        """Return why numba did not take the plant either, if it was tried."""
        return None

    def why_unrepeatable(self) -> str | None:
        """Return why episodes cannot repeat, if that is plain without playing one."""
        return None

    def why_unusable(self) -> str | None:
        """Return a fault of the plant that the episodes so far have shown, if there is one."""
        return None

    def abandon(self, words: U64Array) -> None:  # noqa: B027 - most backends hold nothing
        """Free what the unfinished episodes in these columns hold."""


_COMPILED: dict[str, Any] = {}  # never emptied, since handles hold the addresses


def compile_kernels(reset: Kernel[..., None], step: Kernel[..., int]) -> KernelPair:
    """Compile a plant's two kernels for the signatures of `abi`, or load them from the cache."""
    return _compile(reset, RESET_SIGNATURE), compile_step(step)


def compile_step(step: Kernel[..., int]) -> Any:
    """Compile a `step` for the signature of `abi`, or load it from the cache."""
    return _compile(step, STEP_SIGNATURE, unroll=True)


def _compile(kernel: Kernel[..., Any], signature: str, *, unroll: bool = False) -> Any:
    if kernel.key not in _COMPILED:  # `setdefault` keeps the first, should two threads compile it
        _COMPILED.setdefault(kernel.key, compile_for(kernel.dispatcher, signature, unroll=unroll))
    return _COMPILED[kernel.key]
