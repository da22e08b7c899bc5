"""The backend of a plant of plain functions, which chooses the fastest way to run them."""

import ast
import contextlib
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from edgeevo.core.arrays import F32Array, U64Array
from edgeevo.core.errors import PlantError
from edgeevo.core.jit.fingerprint import PlantDigest, fingerprint
from edgeevo.core.jit.graph import NeedsPythonError, TraceError
from edgeevo.core.jit.soa import from_words, to_words
from edgeevo.sim.backends import interpreter
from edgeevo.sim.backends.abi import PARAMETERS, SEED, STEP_COUNT
from edgeevo.sim.backends.base import (
    Actor,
    Backend,
    KernelPair,
    PlantKernels,
    Trajectory,
    compile_kernels,
)
from edgeevo.sim.backends.caches import clear_task_caches, sweep_cache
from edgeevo.sim.backends.functions import ExtendedStep, PlantFunctions, example_action
from edgeevo.sim.backends.python_kernels import PythonEpisodes, episodes_are_separate
from edgeevo.sim.backends.traced_kernels import traced_kernels
from edgeevo.sim.backends.traced_plant import TracedPlant, trace_plant
from edgeevo.sim.tracing.calls import SHARED_GENERATOR
from edgeevo.sim.tracing.forms import flatten, outline, unflatten
from edgeevo.sim.tracing.source import definition_of


class FunctionBackend(Backend):
    """Traces the user's functions, or else has numba compile them, or else calls them in Python."""

    may_drive_hardware = False
    exposes_state = varies_parameters = has_declared_bounds = True
    unrepeatable_advice = (
        "One seed gave two different episodes. Keep all that changes in the state, and draw only "
        "from the `random` that reset and step are given."
    )

    def __init__(self, functions: PlantFunctions) -> None:
        self._functions, self._episodes = functions, PythonEpisodes(functions)
        self._known: _Compilation | None = None

    @property
    def _compilation(self) -> "_Compilation":
        self._known = self._known or _compilation_of(self._functions)
        return self._known

    @property
    def name(self) -> str:
        return "traced" if self.traced else "numba" if self._compilation.kernels else "python"

    @property
    def traced(self) -> TracedPlant | None:
        trace = self._compilation.trace
        return trace if isinstance(trace, TracedPlant) else None

    @property
    def calls_python(self) -> bool:  # type: ignore[override]
        return self.name == "python"

    def compile(self) -> PlantKernels:
        if fault := self.why_unrepeatable():
            raise PlantError(fault)
        kernels, parameters = self._compilation.kernels, to_words(self._functions.p)
        state = self.traced.state if self.traced else interpreter.first_state(self._functions)
        rows = PARAMETERS + len(parameters) + len(flatten(state))
        return PlantKernels(*kernels, rows, parameters) if kernels else self._episodes.compile(rows)

    def run_in_python(self, seed: int, act: Actor) -> Trajectory:
        return interpreter.run_episode(self._functions, seed, act)

    def replay_step(self, column: U64Array, action: F32Array) -> None:
        if self.calls_python:
            return
        functions = self._functions
        like = functions.p, self.traced.state if self.traced else interpreter.first_state(functions)
        numbers, floats = flatten(like), column[PARAMETERS:].view(np.float64)
        # An integer of `reset` may have become a float. An integer's bits make no normal float.
        kinds = [0.0 if abs(x) > 1e-300 else n for n, x in zip(numbers, floats, strict=False)]
        p, state = unflatten(like, from_words(column[PARAMETERS:], kinds))
        example = example_action(functions, state)
        given = unflatten(example, action.astype(np.asarray(example).dtype).tolist())
        seed, count = int(column[SEED]), int(column[STEP_COUNT]) + 1
        interpreter.one_step(functions._replace(p=p), state, given, seed, count)

    def plant_hash(self) -> str:
        functions = self._functions
        if isinstance(step := functions.step, ExtendedStep):
            own = FunctionBackend(functions._replace(step=step.step))
            return fingerprint(own.plant_hash(), step.data)
        settings = functions.frames.limit, functions.hold, *functions.reward_terms
        return self._compilation.stored_hash(settings)

    def refresh_if_edited(self) -> None:
        before, self._known = self._known, _compilation_of(self._functions)
        if before not in (None, self._known):
            clear_task_caches()

    def is_random(self) -> bool:
        return self._compilation.is_random

    def state_names(self) -> dict[int, str]:
        return self._compilation.trace.names

    def is_vectorised(self) -> bool:
        if self.name != "numba":
            return self.name == "traced"
        from edgeevo.sim.backends import numba_kernels

        return numba_kernels.is_vectorised(self._functions)

    def why_slow(self) -> str | None:
        return None if self.traced else str(self._compilation.trace)

    def why_not_compiled(self) -> str | None:
        return self._compilation.numba_error if self.calls_python else None

    def why_unrepeatable(self) -> str | None:
        trace = self._compilation.trace
        if isinstance(trace, TracedPlant):
            return None
        if self._compilation.reaches_shared_generator:
            return str(trace) if trace.reason == SHARED_GENERATOR else SHARED_GENERATOR
        return self.unrepeatable_advice if self._compilation.has_hidden_state else None

    def abandon(self, words: U64Array) -> None:
        self._episodes.abandon(words)


class _Compilation:
    """What becomes of one version of a plant's code. Tasks that differ only in values share it."""

    def __init__(self, functions: PlantFunctions, digest: str, shared_generator: bool) -> None:
        self._functions, self._digest = functions, digest
        self.reaches_shared_generator = shared_generator
        self.numba_error: str | None = None

    @functools.cached_property
    def trace(self) -> TracedPlant | TraceError:
        try:
            return trace_plant(self._functions)
        except TraceError as error:
            return error

    @functools.cached_property
    def kernels(self) -> KernelPair | None:
        """The plant's machine code, or None if it must run in Python."""
        if isinstance(self.trace, TracedPlant):
            return compile_kernels(*traced_kernels(self.trace))
        if self.reaches_shared_generator or isinstance(self.trace, NeedsPythonError):
            return None
        from edgeevo.sim.backends import numba_kernels  # it is slow to import, and seldom needed

        interpreter.first_state(self._functions)  # an error in `reset` is the user's to see
        try:
            return numba_kernels.checked_kernels(self._functions)
        except PlantError as error:
            self.numba_error = str(error)
            return None

    @functools.cached_property
    def is_random(self) -> bool:
        if isinstance(self.trace, TracedPlant):
            return self.trace.is_random
        functions = self._functions
        return _may_use_argument(functions.reset, 1) or _may_use_argument(functions.step, 3)

    @functools.cached_property
    def has_hidden_state(self) -> bool:
        """Whether an episode depends on something outside its state. Compiled code cannot."""
        return not self.kernels and not episodes_are_separate(self._functions)

    def stored_hash(self, settings: tuple[Any, ...]) -> str:
        """Stored runs hold `fingerprint`, so that serves wherever it covers the code."""
        with contextlib.suppress(PlantError):
            return fingerprint(self._functions.code, *settings)
        return fingerprint(self._digest, *settings)


@functools.lru_cache(64)
def _slot(key: tuple[Any, ...]) -> list[_Compilation]:
    return []


def _compilation_of(functions: PlantFunctions) -> _Compilation:
    """Return the one for the values that the code reads now."""
    identity, digests = functions.identity(), sweep_cache()
    if identity not in digests:
        digest = PlantDigest()
        digests[identity] = digest.of(functions.code), digest.has_shared_generator, functions
    code, given = digests[identity][:2], (functions.p, functions.action.example())
    # An integer may be the length of a loop or of an array, so its value matters too.
    kinds = [float if isinstance(number, float) else number for number in flatten(functions.p)]
    forms = functions.p._fields, outline(given), repr(kinds), type(functions.action).__name__
    slot = _slot((identity, code, forms, functions.substeps, functions.reward_terms))
    if not slot:
        slot.append(_Compilation(functions, *code))
    return slot[0]


def _may_use_argument(function: Callable[..., Any], position: int) -> bool:
    try:
        definition = definition_of(function)  # type: ignore[arg-type]
        name = definition.args.args[position].arg
    except (AttributeError, IndexError, TraceError):  # it is no plain function with a source
        return True
    return any(isinstance(node, ast.Name) and node.id == name for node in ast.walk(definition))
