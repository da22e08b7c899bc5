"""Exported C, built for this computer: to call from Python, and to hold against the host."""

import ctypes
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from edgeevo.core.arrays import Singles
from edgeevo.core.errors import InputError
from edgeevo.core.policy import Decisions, Policy
from edgeevo.core.stages import Choice
from edgeevo.firmware_export.c_export import c_files
from edgeevo.firmware_export.c_text import render
from edgeevo.firmware_export.trials import EPISODES, trials

_OPTIMISED_LINKS = 2000  # an optimiser's time grows faster than the function that it is given


class CompiledPolicy:
    """One export in a loaded library. Its methods are the Policy's, answered by the C."""

    def __init__(self, policy: Policy, library: ctypes.CDLL, name: str) -> None:
        self.policy = policy
        self._reset, self._step = library[f"{name}_bridge_reset"], library[f"{name}_bridge_step"]
        self._reset.restype = self._step.restype = None

    def new_state(self) -> Singles:
        state = np.empty(self.policy.state_size, np.float32)
        self._reset(state.ctypes)
        return state

    def step(self, observations: ArrayLike, state: ArrayLike | None = None) -> Decisions:
        """One step for `observations[batch, n]` from `state[batch, k]`, or else from reset."""
        wiring = self.policy.wiring
        seen = np.array(observations, np.float32, order="C")
        before = np.tile(self.new_state(), (len(seen), 1)) if state is None else state
        memory = np.array(before, np.float32, order="C")
        shapes = (len(seen), len(wiring.observations)), (len(seen), self.policy.state_size)
        if (seen.shape, memory.shape) != shapes:
            raise InputError(
                f"Observations and state must have the shapes {shapes[0]} and {shapes[1]}, "
                f"not {seen.shape} and {memory.shape}."
            )
        discrete = isinstance(wiring.action, Choice)
        action = np.zeros((len(seen), wiring.action.size), np.int32 if discrete else np.float32)
        values = np.zeros((len(seen), wiring.action.outputs), np.float32)
        fault = np.zeros(len(seen), np.bool_)
        arrays = (seen, action, values, memory, fault)
        self._step(ctypes.c_size_t(len(seen)), *(array.ctypes for array in arrays))
        taken = action[:, 0].astype(np.int64) if discrete else action
        return Decisions(taken, values, memory, fault)

    def check(self, episodes: int = EPISODES) -> None:
        """Raise CheckError unless every bit is the host's. The C carries its own state along."""
        state = None
        for trial in trials(self.policy, episodes):
            found = self.step(trial.observations, state)
            for field in ("fault", "values", "action", "next_state"):
                same = _bits(getattr(found, field)) == _bits(getattr(trial.expected, field))
                trial.require(same, "The C export", field, found)
            state = found.next_state


def system_compiler() -> list[str] | None:
    """The command in $CC, else the first C compiler on the PATH, else None."""
    if chosen := os.environ.get("CC", "").strip():
        return [chosen] if shutil.which(chosen) else shlex.split(chosen)
    return next(([name] for name in ("cc", "gcc", "clang") if shutil.which(name)), None)


def check_c(policy: Policy, name: str, files: Mapping[str, str], compiler: Sequence[str]) -> None:
    """Raise CheckError unless `files`, the export of `policy` as `name`, give the host's bits."""
    effort = "-O2" if policy.network.links <= _OPTIMISED_LINKS else "-O0"
    load_files({name: policy}, files, [*compiler, effort])[name].check()


def compile_policies(
    policies: Sequence[Policy], compiler: Sequence[str] = ("cc",)
) -> list[CompiledPolicy]:
    """Export any number of policies, and build them in one run of `compiler`, flags included.

    (compiled,) = compile_policies([policy], ["gcc", "-O2"])
    decisions = compiled.step(observations)
    """
    named = {f"policy{index}": policy for index, policy in enumerate(policies)}
    files: dict[str, str] = {}
    for name, policy in named.items():
        files |= c_files(policy, name)
    return list(load_files(named, files, compiler).values())


def load_files(
    policies: Mapping[str, Policy], files: Mapping[str, str], compiler: Sequence[str]
) -> dict[str, CompiledPolicy]:
    """Build and load `files`, which hold an export for each name in `policies`."""
    # No export's name has a hyphen, so the bridge cannot take the place of one.
    bridge = "python-bridge.c"
    # Windows cannot delete a library that is loaded.
    with tempfile.TemporaryDirectory(prefix="edgeevo-", ignore_cleanup_errors=True) as folder:
        for file, text in {**files, bridge: render("bridge.c", policies=policies)}.items():
            Path(folder, file).write_text(text, encoding="utf-8")
        built = Path(folder, "exports.so")
        command = [*compiler, "-shared", "-fPIC", "-o", str(built), str(Path(folder, bridge))]
        try:
            subprocess.run(command, check=True, capture_output=True, text=True, errors="replace")
            library = ctypes.CDLL(str(built))
        except (subprocess.CalledProcessError, OSError) as error:
            reason = (getattr(error, "stderr", None) or str(error)).strip()
            raise InputError(
                f"`{shlex.join(compiler)}` could not build the C export for this computer. Set CC "
                f"to a compiler that can, such as gcc or clang.\n{reason}"
            ) from None
    return {name: CompiledPolicy(policy, library, name) for name, policy in policies.items()}


def _bits(array: np.ndarray) -> np.ndarray:
    """Compared as floats, 0.0 and -0.0 would pass for each other."""
    return array.view(np.uint32) if array.dtype == np.float32 else array
