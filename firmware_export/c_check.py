"""Compiles a C export for this computer, to call it from Python and compare it with the host."""

import ctypes
import os
import shlex
import shutil
import subprocess
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from edgeevo.core.errors import InputError
from edgeevo.core.model.actions import batch_of_actions
from edgeevo.core.policy import Decisions
from edgeevo.firmware_export.c.export import Form, c_files
from edgeevo.firmware_export.c.syntax import render
from edgeevo.firmware_export.check_vectors import EPISODES, check_vectors
from edgeevo.firmware_export.firmware.external_tools import build_folder
from edgeevo.firmware_export.firmware.toolchain import write_sources
from edgeevo.firmware_export.int16.policy import Controller, FixedPolicy


class CompiledPolicy:
    """A compiled C export with the same `new_state` and `step` as a Policy."""

    def __init__(self, policy: Controller, library: ctypes.CDLL, name: str) -> None:
        self.policy = policy
        self._number = np.int16 if isinstance(policy, FixedPolicy) else np.float32
        self._wide = policy.new_state().dtype
        self._reset, self._step = library[f"{name}_bridge_reset"], library[f"{name}_bridge_step"]
        self._reset.restype = self._step.restype = None

    def new_state(self) -> np.ndarray:
        """Return the state that the C's reset function gives."""
        state = np.empty(self.policy.state_size, self._wide)
        self._reset(state.ctypes)
        return state

    def step(self, observations: ArrayLike, state: ArrayLike | None = None) -> Decisions:
        """Take one step for `observations[batch, n]` from `state[batch, k]`, or from reset."""
        wiring = self.policy.wiring
        seen = np.array(observations, np.float32, order="C")
        before = np.tile(self.new_state(), (len(seen), 1)) if state is None else state
        memory: np.ndarray = np.array(before, self._wide, order="C")
        shapes = (len(seen), len(wiring.observations)), (len(seen), self.policy.state_size)
        if (seen.shape, memory.shape) != shapes:
            raise InputError(
                f"Observations and state must have the shapes {shapes[0]} and {shapes[1]}, "
                f"not {seen.shape} and {memory.shape}."
            )
        discrete = wiring.action.discrete
        action = np.zeros((len(seen), wiring.action.size), np.int32 if discrete else np.float32)
        values: np.ndarray = np.zeros((len(seen), wiring.action.outputs), self._number)
        fault = np.zeros(len(seen), np.bool_)
        arrays = (seen, action, values, memory, fault)
        self._step(ctypes.c_size_t(len(seen)), *(array.ctypes for array in arrays))
        if isinstance(self.policy, FixedPolicy):
            values = self.policy.real_values(values)
        return Decisions(batch_of_actions(wiring.action, action), values, memory, fault)

    def check(self, episodes: int = EPISODES) -> None:
        """Raise CheckError unless the C matches the host bit for bit on the test vectors.

        The C carries its own state from step to step.
        """
        state = None
        for vector in check_vectors(self.policy, episodes):
            found = self.step(vector.observations, state)
            vector.require_bits("The C export", **found._asdict())
            state = found.next_state


def system_compiler() -> list[str]:
    """Return the command in $CC, or else the first C compiler on the PATH."""
    if chosen := os.environ.get("CC", "").strip():
        return [chosen] if shutil.which(chosen) else shlex.split(chosen)  # a path may hold spaces
    for name in ("cc", "gcc", "clang"):
        if shutil.which(name):
            return [name]
    raise InputError("No C compiler is on the PATH. Install gcc or clang, or set CC to yours.")


def check_c(
    policy: Controller, name: str, files: Mapping[str, str], compiler: Sequence[str]
) -> None:
    """Raise CheckError unless `files`, the export of `policy` as `name`, match the host."""
    # -O2 takes three times as long over straight-line code, and tables run no faster for it.
    load_files({name: policy}, files, [*compiler, "-O1"])[name].check()


def compile_policies(
    policies: Sequence[Controller], compiler: Sequence[str] = ("cc",), form: Form | None = None
) -> list[CompiledPolicy]:
    """Export the policies and compile them in one run of `compiler`, which may have flags."""
    named = {f"policy{index}": policy for index, policy in enumerate(policies)}
    files: dict[str, str] = {}
    for name, policy in named.items():
        files |= c_files(policy, name, form=form)
    return list(load_files(named, files, compiler).values())


def load_files(
    policies: Mapping[str, Controller], files: Mapping[str, str], compiler: Sequence[str]
) -> dict[str, CompiledPolicy]:
    """Build and load `files`, which hold an export for each name in `policies`."""
    # No export's name has a hyphen, so the bridge cannot take the place of one.
    bridge = "python-bridge.c"
    with build_folder() as folder:
        write_sources({**files, bridge: render("bridge.c", policies=policies)}, folder)
        built = folder / "exports.so"
        command = [*compiler, "-shared", "-fPIC", "-o", str(built), str(folder / bridge)]
        try:
            subprocess.run(command, check=True, capture_output=True, text=True, errors="replace")
            library = ctypes.CDLL(str(built))
        except (subprocess.CalledProcessError, OSError) as error:
            reason = (getattr(error, "stderr", None) or str(error)).strip()
            raise InputError(
                f"`{shlex.join(compiler)}` could not build the C export for this computer:\n"
                f"{reason}\nSet CC to a compiler that can, such as gcc or clang."
            ) from None
    return {name: CompiledPolicy(policy, library, name) for name, policy in policies.items()}
