"""The derivatives of ``<X, left @ right.T>`` by the entries of both factors."""

import numpy as np

from tracereg.linalg.arrays import Array
from tracereg.linalg.columns import COPY_WORK
from tracereg.linalg.compiled import run_in_slices


def coordinates(left: Array, right: Array) -> Array:
    """Both factors as one vector, in the order of the columns of `jacobian`."""
    return np.concatenate([left.ravel(), right.T.ravel()])


def jacobian(matrices: Array, left: Array, right: Array, units: Array) -> Array:
    """A row for each of the (n, m1, m2) matrices, with each derivative multiplied by its unit."""
    derivatives = np.empty((len(matrices), left.size + right.size))
    arguments = [np.ascontiguousarray(x, float) for x in (matrices, left.T, right.T, units)]
    run_in_slices(_fill, len(matrices), COPY_WORK * matrices.size / 16, *arguments, derivatives)
    return derivatives


def _fill(
    start: int, stop: int, X: Array, left: Array, right: Array, units: Array, derivatives: Array
) -> None:
    """Each ``X @ right.T`` and ``left @ X``, from one reading of X; BLAS is slow at such shapes."""
    rank = len(left)
    m1, m2 = X.shape[1:]
    sums = np.empty((rank, m2))
    for i in range(start, stop):
        sums[:] = 0.0
        for a in range(m1):
            for k in range(rank):
                weight = left[k, a]
                total = 0.0
                for b in range(m2):
                    total += X[i, a, b] * right[k, b]
                    sums[k, b] += X[i, a, b] * weight
                derivatives[i, a * rank + k] = total * units[a * rank + k]
        for k in range(rank):
            for b in range(m2):
                column = m1 * rank + k * m2 + b
                derivatives[i, column] = sums[k, b] * units[column]
