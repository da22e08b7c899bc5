"""Matrix products and linear systems on arrays of symbols."""

import functools
import math
from typing import Any

import numpy as np

from edgeevo.core.jit.graph import TraceError
from edgeevo.sim.tracing import symbols
from edgeevo.sim.tracing.arrays import (
    along_axis,
    array,
    as_array,
    elementwise,
    kind_of_array,
    where,
)
from edgeevo.sim.tracing.symbols import absolute, equals, less, multiply_add, select

MAX_HALVINGS, TAYLOR_TERMS = 30, 14  # of `expm`, whose result is NaN past a norm of 5e8


def inner(left: Any, right: Any) -> Any:
    """Return the sum of the products of two rows of numbers."""
    total = 0
    for a, b in zip(left, right, strict=True):
        total = multiply_add(a, b, total)
    return total


def matmul(left: Any, right: Any) -> Any:
    """Return `left @ right`."""
    left, right = as_array(left), as_array(right)
    dtype = bool if kind_of_array(left) is kind_of_array(right) is bool else None
    if right.ndim > 1:
        right = np.swapaxes(right, -1, -2)
        if left.ndim > 1:
            left, right = left[..., :, None, :], right[..., None, :, :]
    if left.shape[-1] != right.shape[-1]:
        raise ValueError("the sizes of the matrices do not match")
    left, right = np.broadcast_arrays(left, right)
    shape = left.shape[:-1]
    result = array([inner(left[at], right[at]) for at in np.ndindex(shape)], dtype).reshape(shape)
    return result if shape else result[()]


def dot(left: Any, right: Any) -> Any:
    """Return `np.dot` of numbers, vectors or matrices."""
    left, right = as_array(left), as_array(right)
    if right.ndim > 2:
        raise TraceError("np.dot takes vectors and matrices here. Use @.")
    return matmul(left, right) if left.ndim and right.ndim else array(left * right)[()]


def norm(x: Any, ord: Any = None, axis: int | None = None, keepdims: bool = False) -> Any:
    """Return the norm of a vector, or the Frobenius norm of a matrix."""

    def length(items: list[Any]) -> Any:
        if ord in (None, 2, "fro"):
            return symbols.sqrt(inner(items, items))
        combine = {1: symbols.add, math.inf: symbols.larger}[ord]
        return symbols.cast(functools.reduce(combine, map(absolute, items)), float)

    of_matrix = as_array(x).ndim > 1 if axis is None else np.size(axis) > 1
    if ord not in ((None, "fro") if of_matrix else (None, 1, 2, math.inf)):
        raise TraceError(f"The norm of order {ord} is not supported.")
    return along_axis(length)(x, axis, keepdims=keepdims)


def _triangular(matrix: Any, right: Any) -> tuple[Any, Any]:
    """Return `[matrix | right]` after Gaussian elimination, and the sign of its swaps of rows."""
    matrix = array(matrix, float)
    if matrix.ndim != 2 or len(matrix) != matrix.shape[1]:
        raise TraceError("This takes one square matrix.")
    rows, sign = np.column_stack([matrix, array(right, float)]), 1.0
    for k in range(len(rows)):
        below = [row for row in range(k + 1, len(rows)) if not equals(rows[row, k], 0)]
        for row in below:  # partial pivoting brings up the largest
            swap = equals(rows[k, k], 0) or less(absolute(rows[k, k]), absolute(rows[row, k]))
            rows[[k, row], k:] = where(swap, rows[[row, k], k:], rows[[k, row], k:])
            sign = select(swap, -sign, sign)
        for row in below:
            if not equals(rows[row, k], 0):
                factor = -_over(rows[row, k], rows[k, k])
                rows[row, k + 1 :] = _add_multiple(factor, rows[k, k + 1 :], rows[row, k + 1 :])
    return rows, sign


_add_multiple = elementwise(multiply_add)


def _over(value: Any, pivot: Any) -> Any:
    """Multiply by the pivot's reciprocal, so that each pivot costs only one division."""
    return multiply_add(value, symbols.divide(1.0, pivot), 0.0)


def solve(matrix: Any, right: Any) -> Any:
    """Solve a linear system by Gaussian elimination with partial pivoting."""
    rows, _ = _triangular(matrix, right)
    solution = rows[:, len(rows) :].copy()
    for k in reversed(range(len(rows))):
        for later in range(k + 1, len(rows)):
            solution[k] = _add_multiple(-rows[k, later], solution[later], solution[k])
        solution[k] = elementwise(_over)(solution[k], rows[k, k])
    return solution.reshape(np.shape(right))


def inv(matrix: Any) -> Any:
    """Return the inverse of a matrix."""
    return solve(matrix, np.eye(len(matrix)))


def det(matrix: Any) -> Any:
    """Return the determinant of a matrix."""
    rows, product = _triangular(matrix, np.zeros((len(matrix), 0)))
    for pivot in rows.diagonal():  # what follows a zero pivot is NaN
        product = select(symbols.equal(product, 0), 0.0, product * pivot)
    return product


def polyval(coefficients: Any, x: Any) -> Any:
    """Evaluate a polynomial by Horner's rule, with the highest power first."""

    def horner(point: Any) -> Any:
        return functools.reduce(lambda total, c: multiply_add(total, point, c), coefficients, 0)

    return elementwise(horner)(x)


def matrix_power(a: Any, n: int) -> Any:
    """Return a matrix to a constant whole power."""
    factors = [a if n >= 0 else inv(a)] * abs(n)
    return functools.reduce(matmul, factors, array(np.eye(len(a), dtype=int)))


def cholesky(a: Any) -> Any:
    """Return the lower Cholesky factor of a matrix."""
    a, lower = array(a, float), array(np.zeros(np.shape(a)))
    for i, j in zip(*np.tril_indices(len(a)), strict=True):
        rest = a[i, j] - inner(lower[i, :j], lower[j, :j])
        lower[i, j] = symbols.sqrt(rest) if i == j else _over(rest, lower[j, j])
    return lower


def block_diag(*blocks: Any) -> Any:
    """Return a matrix with these blocks on its diagonal."""
    matrices = [np.atleast_2d(array(each)) for each in blocks]
    rows = [
        [a if i == j else np.zeros((len(a), b.shape[1]), int) for j, b in enumerate(matrices)]
        for i, a in enumerate(matrices)
    ]
    return array(np.block(rows))


def cho_factor(a: Any, lower: bool = False) -> tuple[Any, bool]:
    """Return the Cholesky factor as scipy does, but with zeros in the other triangle."""
    return (cholesky(a) if lower else cholesky(np.transpose(a)).T), lower


def cho_solve(c_and_lower: tuple[Any, bool], b: Any) -> Any:
    """Solve a linear system from the result of `cho_factor`."""
    factor, is_lower = c_and_lower
    lower = np.tril(array(factor, float) if is_lower else array(factor, float).T)
    return solve(lower.T, solve(lower, b))


def expm(a: Any) -> Any:
    """Return the matrix exponential, by scaling, Taylor's series and squaring."""
    a, halvings = array(a, float), []
    size, scale = functools.reduce(symbols.add, map(absolute, a.flat)), 1.0
    for _ in range(MAX_HALVINGS):
        halvings.append(less(0.5, size * scale))
        scale = select(halvings[-1], scale / 2, scale)
    scale = select(less(0.5, size * scale), math.nan, scale)
    # The identity is added last, since it would round away what is small beside it.
    small = array([[multiply_add(item, scale, 0.0) for item in row] for row in a])
    change = small
    for n in range(TAYLOR_TERMS, 1, -1):
        change = _add_multiple(1 / n, matmul(small, change), small)
    for halved in halvings:
        change = where(halved, _add_multiple(2.0, change, matmul(change, change)), change)
    return array(change + np.eye(len(a)))
