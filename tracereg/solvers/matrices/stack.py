"""The predictor matrices as a linear map, and the passes over them that a fit makes.

The user's array is read where it lies. Scales are applied to the coefficients, and the covariates
are partialled out of the products.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tracereg.core.covariates import Covariates
from tracereg.linalg.arrays import Array
from tracereg.linalg.columns import COPY_WORK, Columns, chunks
from tracereg.linalg.factor import compress
from tracereg.linalg.jacobian import coordinates, jacobian
from tracereg.linalg.threads import parallel_sum, product

# An entry of which the covariates leave less than this share would lose too many digits.
_LEAST_SHARE = 1e-6


class Sample(NamedTuple):
    """Predictors and a response, with the covariates partialled out of both."""

    stack: Stack
    y: Array

    def shortened(self) -> Sample:
        """Tall data as fewer rows with the same cross-products."""
        stack = self.stack
        columns = Columns.of(stack.basis, stack.X.reshape(len(self.y), -1), self.y[:, None])
        first = stack.basis.shape[1]
        root = compress(columns).about_zero().root[first:, first:]
        X = np.ascontiguousarray(root[:, :-1]).reshape(-1, *stack.shape)
        return Sample(replace(stack, X=X, basis=np.empty((len(X), 0))), root[:, -1].copy())


class SideProducts(NamedTuple):
    """The sums of ``X_i X_i'`` and of ``X_i' X_i``."""

    rows: Array
    columns: Array


@dataclass(frozen=True)
class Stack:
    """Stands for ``X / outer(row_scales, column_scales)`` less its part in the span of ``basis``.

    That part has the coordinates ``on_basis``, and what is left has the sums of ``squares``; both
    are in the units of X.
    """

    X: Array
    basis: Array
    on_basis: Array
    squares: Array
    row_scales: Array
    column_scales: Array

    @classmethod
    def of(cls, X: Array, covariates: Covariates) -> Stack:
        """X is copied only if its rows have weights, or the covariates explain nearly all of it."""
        X = np.ascontiguousarray(X, float)
        basis = covariates.basis
        row_scales = np.ones(X.shape[1])
        column_scales = np.ones(X.shape[2])
        if covariates.weights is None:
            on_basis = _sum_over_rows(X, lambda rows: np.tensordot(basis[rows].T, X[rows], 1))
            whole = _sum_over_rows(X, lambda rows: np.einsum("nij,nij->ij", X[rows], X[rows]))
            squares = whole - np.sum(on_basis**2, axis=0)
            if (squares >= _LEAST_SHARE * whole).all():
                return cls(X, basis, on_basis, squares, row_scales, column_scales)
        rest, on_basis = covariates.partial_out(X)
        squares = np.einsum("nij,nij->ij", rest, rest)
        return cls(rest, basis, on_basis, squares, row_scales, column_scales)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.row_scales), len(self.column_scales)

    @property
    def units(self) -> Array:
        return np.outer(self.row_scales, self.column_scales)

    @property
    def typical_squares(self) -> float:
        return float(np.mean(self.squares / self.units**2))

    def times(self, matrix: Array) -> Array:
        """The inner product of each observation with an (m1, m2) matrix."""
        flat = self.X.reshape(len(self.X), -1)
        return self.partialled(product(flat, (matrix / self.units).ravel()))

    def gradient(self, resid: Array) -> Array:
        """The sums of the matrices times (..., n) residuals, which must be partialled already."""
        sums = _sum_over_rows(self.X, lambda rows: np.tensordot(resid[..., rows], self.X[rows], 1))
        return sums / self.units

    def coordinate_units(self, rank: int) -> Array:
        """What a unit of each entry of two factors is in the user's units."""
        ones = np.ones(rank)
        left = np.outer(1 / self.row_scales, ones)
        return coordinates(left, np.outer(1 / self.column_scales, ones))

    def jacobian(self, left: Array, right: Array) -> Array:
        """Derivatives of each product with ``left @ right.T`` by the entries of both factors."""
        units = self.coordinate_units(left.shape[1])
        left = left / self.row_scales[:, None]
        right = right / self.column_scales[:, None]
        return self.partialled(jacobian(self.X, left, right, units))

    def side_products(self) -> SideProducts:
        """In the units of X."""
        X = self.X
        m1, m2 = self.shape

        def both_sides(matrices: Array) -> Array:
            both = np.zeros((m1 + m2, m1 + m2))
            for part in chunks(len(matrices), 4 * m1 * m2):
                by_row = matrices[part].transpose(1, 0, 2).reshape(m1, -1)
                by_column = matrices[part].reshape(-1, m2)
                both[:m1, :m1] += by_row @ by_row.T
                both[m1:, m1:] += by_column.T @ by_column
            return both

        both = _sum_over_rows(X, lambda rows: both_sides(X[rows]))
        both -= both_sides(np.tensordot(self.basis.T, X, 1))
        return SideProducts(rows=both[:m1, :m1], columns=both[m1:, m1:])

    def partialled(self, values: Array) -> Array:
        """The values less their part in the span of the basis, computed in place."""
        if self.basis.size:
            along = self.basis.T @ values
            # Subtracting a mean is several times cheaper than the general product.
            is_constant = self.basis.shape[1] == 1 and np.ptp(self.basis) == 0
            values -= self.basis[0, 0] * along[0] if is_constant else self.basis @ along
        return values

    def flat(self) -> Array:
        """A copy as an (n, m1 * m2) matrix."""
        return self.partialled((self.X / self.units).reshape(len(self.X), -1))


def _sum_over_rows(X: Array, job: Callable[[slice], Array]) -> Array:
    """The sum of a function over ranges of the observations."""
    return parallel_sum(job, len(X), work=COPY_WORK * X.size / 2)
