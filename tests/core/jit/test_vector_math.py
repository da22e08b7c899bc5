import numba
import numpy as np
import pytest

from edgeevo.core.jit import vector_math

RNG = np.random.default_rng(0)
WIDE, UNIT = RNG.uniform(-700, 700, 20_000), RNG.uniform(-1, 1, 20_000)
EDGES = np.array([0.0, -0.0, 1, -1, 2, -2, 0.5, 3, -3, 1e-310, 1e300, np.inf, -np.inf, np.nan])


def over(function, *columns):
    loop = numba.njit(lambda rows: [function(*row) for row in rows])
    return np.array(loop(numba.typed.List(zip(*columns, strict=True))))


@pytest.mark.parametrize(
    ("name", "x"),
    [
        *((name, WIDE) for name in ("sin", "cos", "atan", "sinh", "cosh")),
        *((name, UNIT) for name in ("tan", "asin", "acos")),
        ("tanh", np.concatenate([WIDE, UNIT, EDGES])),
    ],
)
def test_functions_agree_with_numpy(name, x):
    np.testing.assert_allclose(
        over(getattr(vector_math, name), x), getattr(np, name)(x), 2e-15, 2e-15
    )


@pytest.mark.parametrize(("name", "x"), [("exp", WIDE), ("log", np.exp(WIDE)), ("log", 1 + UNIT)])
def test_exp_and_log_are_accurate_relative_to_their_result(name, x):
    x = np.concatenate([x, EDGES])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(over(getattr(vector_math, name), x), getattr(np, name)(x), 1e-15)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (vector_math.atan2, np.arctan2),
        (vector_math.power, np.power),
        (vector_math.modulo, np.mod),
        (vector_math.floor_divide, np.floor_divide),
    ],
)
def test_functions_of_two_numbers_agree_with_numpy(ours, theirs):
    a, b = (each.ravel() for each in np.meshgrid(EDGES[:9], EDGES[:9]))
    if ours is not vector_math.atan2:
        a, b = a[(b != 0) & (a != 0)], b[(b != 0) & (a != 0)]
    a, b = np.concatenate([a, WIDE / 10, [1, 0.3]]), np.concatenate([b, 4 * UNIT, [0.1, 0.1]])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(over(ours, a, b), theirs(a, b), 1e-13, 1e-15)


@pytest.mark.parametrize(
    ("ours", "theirs"), [(vector_math.modulo, np.mod), (vector_math.floor_divide, np.floor_divide)]
)
def test_an_infinite_divisor_gives_what_numpy_does(ours, theirs):
    a, b = (each.ravel() for each in np.meshgrid(EDGES, [np.inf, -np.inf]))
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(over(ours, a, b), theirs(a, b), 0)
