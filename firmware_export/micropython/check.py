"""Runs a MicroPython export in this Python, and compares it with the host.

Its floats become numpy's float32, as a board's are single. It must then give the host's bits.
"""

import ast
from collections.abc import Iterable
from typing import Any

import numpy as np

from edgeevo.firmware_export.check_vectors import EPISODES, STEPS, check_vectors
from edgeevo.firmware_export.int16.policy import Controller

_LINKS_TO_RUN = 4_000_000  # about a second of Python
_LEAST_EPISODES = 16


class _SingleLiterals(ast.NodeTransformer):
    """Replaces each float literal by a name for its float32, which a tree cannot hold itself."""

    def __init__(self) -> None:
        self.values: dict[str, np.float32] = {}

    def visit_Constant(self, constant: ast.Constant) -> ast.expr:
        if not isinstance(constant.value, float):
            return constant
        self.values[name := f"literal{len(self.values)}"] = np.float32(constant.value)
        return ast.copy_location(ast.Name(name, ast.Load()), constant)


class _SingleArray(list[np.float32]):
    """Stands in for `array("f", ...)`, which would give its numbers back as doubles."""

    def __init__(self, typecode: str, values: Iterable[float]) -> None:
        super().__init__(map(np.float32, values))


def load_with_single_floats(source: str) -> dict[str, Any]:
    """Run the source of a module with float32 for its floats, and return its names."""
    literals = _SingleLiterals()
    tree = literals.visit(ast.parse(source))
    tree.body = [each for each in tree.body if not isinstance(each, ast.ImportFrom)]
    names: dict[str, Any] = {**literals.values, "float": np.float32, "array": _SingleArray}
    exec(compile(tree, "the MicroPython export", "exec"), names)
    return names


def check_micropython(policy: Controller, source: str) -> None:
    """Raise CheckError unless the module's actions and faults are the host's, bit for bit."""
    affordable = _LINKS_TO_RUN // (STEPS * (policy.network.links + 1))
    episodes = min(max(affordable, _LEAST_EPISODES), EPISODES)
    exported = load_with_single_floats(source)["Policy"]
    controllers = [exported() for _ in range(episodes)]
    for vector in check_vectors(policy, episodes):
        # On a board an overflow gives infinity too, but a division by zero raises an error.
        with np.errstate(over="ignore", divide="raise"):
            pairs = zip(controllers, vector.observations, strict=True)
            actions, faults = zip(*(each.step(seen) for each, seen in pairs), strict=True)
        expected = vector.expected.action
        action = np.array(actions, expected.dtype).reshape(expected.shape)
        vector.require_bits("The MicroPython export", fault=np.array(faults), action=action)
