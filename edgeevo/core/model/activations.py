"""The activation functions. numba compiles them, and the C and ONNX exports translate them.

So they keep to a small language: assignments, float literals (which stand for their float32),
+ - * /, `clamp`, `truncate`, `where` on one comparison, and calls to each other. Each is within
1e-6 of the true function (of its size, where that is above 1), and bounded.
"""

from collections.abc import Callable

from edgeevo.core.jit.decorators import inline, out_of_line
from edgeevo.core.jit.simd import Vector, broadcast, clamp, resized, truncate, where
from edgeevo.core.limits import LARGEST


@inline
def identity(x: Vector) -> Vector:
    """Return `x`, bounded."""
    return clamp(x, -LARGEST, LARGEST)


@inline
def relu(x: Vector) -> Vector:
    """Return `max(x, 0)`, bounded."""
    return clamp(x, 0.0, LARGEST)


@inline
def tanh(x: Vector) -> Vector:
    """Return the hyperbolic tangent."""
    # A minimax ratio. x multiplies last: soft float misrounds a quotient that is denormal.
    x = clamp(x, -7.6, 7.6)
    z = x * x
    above = 1.0 + z * (0.1295955 + z * (0.0029877573 + z * 1.18356675e-05))
    below = 1.0 + z * (0.46292815 + z * (0.02396487 + z * (0.00024391724 + z * 2.591774e-07)))
    return x * (above / below)


@inline
def sigmoid(x: Vector) -> Vector:
    """Return `1 / (1 + exp(-x))`."""
    return 0.5 + 0.5 * tanh(0.5 * x)


# The rest serve imported and binary networks. Only `_activate_rare` calls them.


@inline
def sign(x: Vector) -> Vector:
    """Return -1 below zero, and otherwise 1."""
    return where(x >= 0.0, 1.0, -1.0)


@inline
def absolute(x: Vector) -> Vector:
    """Return `abs(x)`, bounded."""
    return identity(where(x < 0.0, 0.0 - x, x))


@inline
def clamped(x: Vector) -> Vector:
    """Return `x` within -1 and 1."""
    return clamp(x, -1.0, 1.0)


@inline
def leaky_relu(x: Vector) -> Vector:
    """Return `x / 100` below zero, and otherwise `x`."""
    return identity(where(x < 0.0, 0.01 * x, x))


@inline
def elu(x: Vector) -> Vector:
    """Return `exp(x) - 1` below zero, and otherwise `x`."""
    # exp(x) = (1 + t) / (1 - t). Multiplying last keeps the quotient from being denormal.
    t = tanh(0.5 * clamp(x, -16.0, 0.0))
    return where(x > 0.0, relu(x), t * (2.0 / (1.0 - t)))


@inline
def gauss(x: Vector) -> Vector:
    """Return `exp(-x * x)`."""
    x = clamp(x, -4.0, 4.0)
    return 1.0 + elu(0.0 - x * x)


@inline
def log_ratio(s: Vector) -> Vector:
    """Return `log((1 + s) / (1 - s))` for `s` up to 1/3, by its series."""
    z = s * s
    return s * (2.0 + z * (0.6666667 + z * (0.4 + z * (0.2857143 + z * (0.2222222 + z * 0.2)))))


@inline
def softplus(x: Vector) -> Vector:
    """Return `log(1 + exp(x))`."""
    t = tanh(0.5 * absolute(x))
    return relu(x) + log_ratio((1.0 - t) / (3.0 + t))


@inline
def sin(x: Vector) -> Vector:
    """Return the sine. It is constant beyond 60, as neat-python's is."""
    x = clamp(x, -60.0, 60.0)
    turns = truncate(x * 0.15915494 + 10.5) - 10.0
    x = x - turns * 6.28125 - turns * 0.0019353072  # 2 pi in two parts: the first product is exact
    x = where(x > 1.5707964, 3.1415927 - x, where(x < -1.5707964, -3.1415927 - x, x))
    z = x * x
    tail = -0.0001984127 + z * (2.7557319e-06 + z * -2.5052108e-08)
    return x * (1.0 + z * (-0.16666667 + z * (0.008333333 + z * tail)))


@inline
def square(x: Vector) -> Vector:
    """Return `x ** 2`, bounded."""
    x = clamp(x, -1e6, 1e6)
    return x * x


@inline
def cube(x: Vector) -> Vector:
    """Return `x ** 3`, bounded."""
    x = clamp(x, -1e4, 1e4)
    return x * x * x


@inline
def swish(x: Vector) -> Vector:
    """Return `x * sigmoid(x)`."""
    # exp(-size) is a power of a ratio. Taken from `sigmoid`, its error would grow with x.
    size = clamp(absolute(x), 0.0, 24.0)
    t = tanh(0.0625 * size)
    decay = square(square(square((1.0 - t) / (1.0 + t))))
    return relu(x) - size * (decay / (1.0 + decay))


ACTIVATIONS: dict[str, Callable[[Vector], Vector]] = {
    "identity": identity,
    "relu": relu,
    "tanh": tanh,
    "sigmoid": sigmoid,
    "sign": sign,
    "absolute": absolute,
    "clamped": clamped,
    "leaky_relu": leaky_relu,
    "elu": elu,
    "gauss": gauss,
    "softplus": softplus,
    "sin": sin,
    "square": square,
    "cube": cube,
    "swish": swish,
}
"""Tables that are sent to a board name an activation by its place here: add only at the end."""

CODES = {name: code for code, name in enumerate(ACTIVATIONS)}
IDENTITY, RELU, TANH, SIGMOID, SIGN, ABSOLUTE, CLAMPED, *_LATER = CODES.values()
LEAKY_RELU, ELU, GAUSS, SOFTPLUS, SIN, SQUARE, CUBE, SWISH = _LATER


@inline
def activate(code: int, x: Vector) -> Vector:
    """Apply the activation that has this number in CODES."""
    if code == IDENTITY:
        return identity(x)
    if code == RELU:
        return relu(x)
    if code == TANH:
        return tanh(x)
    if code == SIGMOID:
        return sigmoid(x)
    return resized(_activate_rare(code, resized(x, broadcast(0.0))), x)  # compiled for one width


@out_of_line
def _activate_rare(code: int, x: Vector) -> Vector:
    """Apply a rare activation. This is not inlined, to keep the training loops small."""
    if code == SIGN:
        return sign(x)
    if code == ABSOLUTE:
        return absolute(x)
    if code == CLAMPED:
        return clamped(x)
    if code == LEAKY_RELU:
        return leaky_relu(x)
    if code == ELU:
        return elu(x)
    if code == GAUSS:
        return gauss(x)
    if code == SOFTPLUS:
        return softplus(x)
    if code == SIN:
        return sin(x)
    if code == SQUARE:
        return square(x)
    if code == CUBE:
        return cube(x)
    return swish(x)
