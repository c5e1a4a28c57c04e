"""Which columns add nothing to the ones before them."""

from __future__ import annotations

import numpy as np

from tracereg.linalg.arrays import EPS, Array

# Far below the condition numbers that can still be solved, and far above rounding error.
RELATIVE_TOLERANCE = 1e-11


def column_norms(matrix: Array) -> Array:
    return np.sqrt(np.einsum("ij,ij->j", matrix, matrix))


def negligible(norms: Array, offsets: Array) -> Array:
    """The size below which part of a column is rounding error.

    ``offsets`` are the norms of the means that were taken out, whose rounding stays in the data.
    """
    return RELATIVE_TOLERANCE * norms + 2 * EPS * offsets


def independent_columns(triangle: Array, tolerances: Array, most: int) -> Array:
    """The positions of up to ``most`` columns that each add more than their tolerance."""
    width = triangle.shape[1]
    first = min(width, len(triangle), most)
    if (np.abs(triangle.diagonal()[:first]) > tolerances[:first]).all():
        return np.arange(first)
    return _sift(triangle, np.arange(width), tolerances, most)[0]


def _sift(columns: Array, positions: Array, tolerances: Array, most: int) -> tuple[Array, Array]:
    """Gram-Schmidt by halves, so that the work is in matrix products; also gives the basis."""
    norms = column_norms(columns)
    alive = np.flatnonzero(norms > tolerances[positions]) if most > 0 else np.zeros(0, int)
    if len(alive) <= 1:
        return positions[alive], columns[:, alive] / norms[alive]
    first, second = np.array_split(alive, 2)
    kept, basis = _sift(columns[:, first], positions[first], tolerances, most)
    rest = columns[:, second]
    for _ in range(2):
        rest -= basis @ (basis.T @ rest)
    more, extra = _sift(rest, positions[second], tolerances, most - len(kept))
    # What little was left of a nearly dependent column is not yet orthogonal to the basis.
    extra -= basis @ (basis.T @ extra)
    return np.r_[kept, more], np.hstack([basis, extra])
