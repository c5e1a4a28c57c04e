"""Singular value decompositions and the hard thresholding that every design shares."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tracereg.linalg.aliasing import column_norms
from tracereg.linalg.arrays import Array
from tracereg.linalg.columns import Columns
from tracereg.linalg.factor import compress, cross_products

# From this size on, the eigenvectors of the cross-products are much faster to find than the SVD.
_WORTH_SQUARING = 16
# The least ratio of their eigenvalues at which the singular values keep enough digits, and the
# least at which the vectors of the shorter side do.
_WELL_CONDITIONED = 1e-6
_BARELY_CONDITIONED = 1e-13


@dataclass(frozen=True, eq=False)
class LowRank:
    """The matrix ``left @ diag(values) @ right.T``, with values in decreasing order."""

    left: Array
    values: Array
    right: Array

    @property
    def rank(self) -> int:
        return len(self.values)

    def truncate(self, rank: int) -> LowRank:
        return LowRank(self.left[:, :rank], self.values[:rank], self.right[:, :rank])

    def dense(self) -> Array:
        return (self.left * self.values) @ self.right.T

    def oriented(self) -> LowRank:
        """The same matrix with the signs of `component_signs`."""
        signs = component_signs(self.right)
        return LowRank(self.left * signs, self.values, self.right * signs)


def svd(matrix: Array) -> LowRank:
    """Thin decomposition of a dense matrix."""
    if matrix.shape[0] < matrix.shape[1]:
        # LAPACK is several times faster on the tall orientation.
        tall = svd(matrix.T)
        return LowRank(tall.right, tall.values, tall.left)
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    return LowRank(left, values, right.T)


class LeftSingular(NamedTuple):
    vectors: Array
    values: Array


def left_singular(matrix: Array) -> LeftSingular:
    """The left singular vectors and the singular values; the long side is never decomposed."""
    rows, columns = matrix.shape
    if min(rows, columns) >= _WORTH_SQUARING and (found := _by_squaring(matrix)):
        return found
    if rows > columns > 0:
        # QR treats each column on its own scale, so small columns stay in the span.
        basis, square = np.linalg.qr(matrix)
        left, values = left_singular(square)
        return LeftSingular(basis @ left, values)
    if columns > 2 * rows > 0:
        matrix = compress(Columns.of(matrix.T)).about_zero().root.T
    left, values, _ = np.linalg.svd(matrix, full_matrices=False)
    return LeftSingular(left, values)


def _by_squaring(matrix: Array) -> LeftSingular | None:
    """Several times faster, and given up unless every value keeps enough digits."""
    is_tall = matrix.shape[0] > matrix.shape[1]
    squares, vectors = np.linalg.eigh(cross_products(matrix if is_tall else matrix.T))
    # The vectors of the longer side lose orthogonality as the square of the condition number.
    if not squares[0] > (_WELL_CONDITIONED if is_tall else _BARELY_CONDITIONED) * squares[-1]:
        return None
    vectors = np.ascontiguousarray(vectors[:, ::-1])
    values = np.sqrt(squares[::-1])
    if is_tall:
        return LeftSingular(matrix @ vectors / values, values)
    if squares[0] <= _WELL_CONDITIONED * squares[-1]:
        # Measured afresh, the values are accurate to second order in the errors of the vectors.
        values = column_norms(matrix.T @ vectors)
    return LeftSingular(vectors, values)


def svd_of_product(left: Array, right: Array) -> LowRank:
    """Decomposition of ``left @ right.T`` that never forms the product."""
    left_basis, left_factor = np.linalg.qr(left)
    right_basis, right_factor = np.linalg.qr(right)
    core = svd(left_factor @ right_factor.T)
    return LowRank(left_basis @ core.left, core.values, right_basis @ core.right)


def rank_at(values: Array, threshold: float) -> int:
    """Hard thresholding: the number of non-zero singular values at or above the threshold."""
    return int(np.count_nonzero((values >= threshold) & (values > 0)))


def component_signs(loadings: Array) -> Array:
    """Signs that make each column's largest entry in absolute value positive.

    The rule does not depend on the order of the rows, unless two entries tie.
    """
    return np.where(loadings.max(axis=0, initial=0) >= -loadings.min(axis=0, initial=0), 1.0, -1.0)
