"""Activations, each defined once: numba compiles these functions, and the C export translates them.

So they keep to a small language: assignments, float literals (which stand for their float32),
+ - * /, `clamp`, `where` on one comparison, and calls to each other. Each is within 1e-6 of the
true function, and bounded.
"""

from collections.abc import Callable

from edgeevo.core.jit import inline
from edgeevo.core.limits import LARGEST
from edgeevo.core.vectors import Vector, clamp


@inline
def identity(x: Vector) -> Vector:
    return clamp(x, -LARGEST, LARGEST)


@inline
def relu(x: Vector) -> Vector:
    return clamp(x, 0.0, LARGEST)


@inline
def tanh(x: Vector) -> Vector:
    # A minimax ratio. x multiplies last: soft float misrounds a quotient that is denormal.
    x = clamp(x, -7.6, 7.6)
    z = x * x
    above = 1.0 + z * (0.1295955 + z * (0.0029877573 + z * 1.18356675e-05))
    below = 1.0 + z * (0.46292815 + z * (0.02396487 + z * (0.00024391724 + z * 2.591774e-07)))
    return x * (above / below)


@inline
def sigmoid(x: Vector) -> Vector:
    return 0.5 + 0.5 * tanh(0.5 * x)


ACTIVATIONS: dict[str, Callable[[Vector], Vector]] = {
    "identity": identity,
    "relu": relu,
    "tanh": tanh,
    "sigmoid": sigmoid,
}
CODES = {name: code for code, name in enumerate(ACTIVATIONS)}
IDENTITY, RELU, TANH, SIGMOID = CODES.values()


@inline
def activate(code: int, x: Vector) -> Vector:
    if code == IDENTITY:
        return identity(x)
    if code == RELU:
        return relu(x)
    if code == TANH:
        return tanh(x)
    return sigmoid(x)
