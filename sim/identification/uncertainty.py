"""How well the logs determine the unknowns, from the derivatives at the fit."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edgeevo.core.arrays import F64Array
from edgeevo.sim.identification.noise import VISIBLE_MISFIT, misfit
from edgeevo.sim.identification.shooting import Shooting

BLOCKS = 20  # of the logs, which the jackknife leaves out in turn
UNIDENTIFIABLE = 0.5  # a deviation of a logarithm, at which its interval spans a factor of 7


class Uncertainty(NamedTuple):
    """Matrices over the coordinates of the free unknowns."""

    information: F64Array  # of the data alone, if their errors were white
    covariance: F64Array  # with the prior, and with the scatter of errors that are not white


def uncertainty(shooting: Shooting, free: Sequence[int]) -> Uncertainty:
    """Return the Gauss-Newton covariance, and add a block jackknife's if the model has a misfit."""
    products = _block_products(shooting, free)
    information = products.sum(axis=0)[1:, 1:]
    prior = np.diag([shooting.model.unknowns[index].deviation ** -2.0 for index in free])
    precision = information * (1 + 1e-12 * np.eye(len(free))) + prior
    covariance = np.linalg.inv(precision)
    if misfit(shooting) > VISIBLE_MISFIT:
        gradients = products[:, 1:, :1] - products[:, 1:, :1].mean(axis=0)
        shifts = np.linalg.solve(precision - products[:, 1:, 1:], gradients)[..., 0]
        covariance = covariance + shifts.T @ shifts
    return Uncertainty(information, covariance)


def _block_products(shooting: Shooting, free: Sequence[int]) -> F64Array:
    """Return the normal equations of each block of rows, from central differences."""
    # A forward difference's error would pass for information on what has no effect.
    side = shooting.model.simulator.precision ** (-1 / 3)
    sides = shooting.perturbed(free, side), shooting.perturbed(free, -side)
    sensors, floats = len(shooting.deviations), len(shooting.state_scales)

    def part(which: slice) -> F64Array:
        up, down = (shooting.linearise(each, which, shooting.states[which]) for each in sides)
        central = up._replace(rows=(up.rows + down.rows) / 2)
        rows = central.projected()[0].transpose(1, 0, 2).reshape(1 + len(free), -1)
        blocks = shooting.segments.rows[which] * BLOCKS // len(shooting.data.actions)
        blocks = np.hstack([blocks.repeat(sensors, axis=1), blocks[:, :1].repeat(floats, axis=1)])
        columns = (rows[:, blocks.ravel() == block] for block in range(BLOCKS))
        return np.array([each @ each.T for each in columns])

    return sum(shooting.chunks(part, 1 + floats + len(free)))  # type: ignore[return-value]


def weak_directions(information: F64Array) -> F64Array:
    """Return orthonormal rows that span the changes which the data hardly notice."""
    values, vectors = np.linalg.eigh(information)
    limit = max(UNIDENTIFIABLE**-2, 1e-13 * values.max(initial=0))
    return vectors.T[values < limit]


def simplest_basis(directions: F64Array) -> F64Array:
    """Return rows with the same span, each of which has a 1 where the others have a 0."""
    from scipy.linalg import qr

    if not len(directions):
        return directions
    pivots = np.sort(qr(directions, pivoting=True)[2][: len(directions)])
    return np.linalg.solve(directions[:, pivots], directions).astype(float)
