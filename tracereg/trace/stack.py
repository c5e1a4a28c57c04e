"""The predictor matrices as a linear map, and the passes over them that a fit makes.

The user's array is read where it lies. Scales are applied to the coefficients, and the covariates
are partialled out of the products.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from tracereg.bilinear.compiled import compiled
from tracereg.linalg.arrays import Array
from tracereg.linalg.columns import COPY_WORK, Columns
from tracereg.linalg.factor import compress
from tracereg.linalg.threads import parallel_map, pieces, product
from tracereg.trace.covariates import Covariates

T = TypeVar("T")

# An entry of which the covariates leave less than this share would lose too many digits.
_LEAST_SHARE = 1e-6


@dataclass(frozen=True)
class Stack:
    """Stands for ``X / outer(row_scales, column_scales)`` less its part in the span of ``basis``.

    That part has the coordinates ``scores``, and what is left has the sums of ``squares``; both are
    in the units of X.
    """

    X: Array
    basis: Array
    scores: Array
    squares: Array
    row_scales: Array
    column_scales: Array

    @classmethod
    def of(cls, X: Array, covariates: Covariates) -> Stack:
        X, ones = np.ascontiguousarray(X, float), map(np.ones, X.shape[1:])
        stack = cls(X, covariates.basis, np.empty(0), np.empty(0), *ones)
        scores = stack._total(lambda rows: np.tensordot(stack.basis[rows].T, X[rows], 1))
        whole = stack._total(lambda rows: np.einsum("nij,nij->ij", X[rows], X[rows]))
        squares = whole - np.sum(scores**2, axis=0)
        if (squares < _LEAST_SHARE * whole).any():
            X, scores = covariates.split(X)
            squares = np.einsum("nij,nij->ij", X, X)
        return replace(stack, X=X, scores=scores, squares=squares)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.row_scales), len(self.column_scales)

    @property
    def units(self) -> Array:
        return np.outer(self.row_scales, self.column_scales)

    @property
    def probes(self) -> Array:
        return self.scores / self.units

    @property
    def typical_squares(self) -> float:
        return float(np.mean(self.squares / self.units**2))

    def times(self, matrix: Array) -> Array:
        """The inner product of each observation with an (m1, m2) matrix."""
        flat = self.X.reshape(len(self.X), -1)
        return self.partialled(product(flat, (matrix / self.units).ravel()))

    def pull(self, resid: Array) -> Array:
        """The sums of the matrices times (..., n) residuals, which must be partialled already."""
        return (
            self._total(lambda rows: np.tensordot(resid[..., rows], self.X[rows], 1)) / self.units
        )

    def slopes(self, left: Array, right: Array) -> Array:
        """Derivatives of each product with ``left @ right.T`` by the entries of both factors."""
        slopes = np.empty((len(self.X), left.size + right.size))
        self._map(lambda rows: self._fill(self.X[rows], left, right, slopes[rows]))
        return self.partialled(slopes)

    def probe_slopes(self, left: Array, right: Array) -> Array:
        """The same for the `probes`."""
        slopes = np.empty((len(self.scores), left.size + right.size))
        self._fill(self.scores, left, right, slopes)
        return slopes

    def _fill(self, X: Array, left: Array, right: Array, slopes: Array) -> None:
        left = np.ascontiguousarray(left.T / self.row_scales)
        right = np.ascontiguousarray(right.T / self.column_scales)
        compiled(_both_products)(X, left, right, self.row_scales, self.column_scales, slopes)

    def partialled(self, values: Array) -> Array:
        """In place."""
        if self.basis.size:
            scores = self.basis.T @ values
            # Subtracting a mean is several times cheaper than the general product.
            constant = self.basis.shape[1] == 1 and np.ptp(self.basis) == 0
            values -= self.basis[0, 0] * scores[0] if constant else self.basis @ scores
        return values

    def flat(self) -> Array:
        """A copy as an (n, m1 * m2) matrix."""
        return self.partialled((self.X / self.units).reshape(len(self.X), -1))

    def shortened(self, y: Array) -> tuple[Stack, Array]:
        """Tall data as fewer rows with the same cross-products."""
        columns = Columns.of(self.basis, self.X.reshape(len(y), -1), y[:, None])
        first = self.basis.shape[1]
        root = compress(columns).about_zero().root[first:, first:]
        X = np.ascontiguousarray(root[:, :-1]).reshape(-1, *self.shape)
        return replace(self, X=X, basis=np.empty((len(X), 0))), root[:, -1].copy()

    def _map(self, job: Callable[[slice], T]) -> list[T]:
        return parallel_map(job, pieces(len(self.X), COPY_WORK * self.X.size / 2, most=4))

    def _total(self, job: Callable[[slice], Array]) -> Array:
        return np.sum(self._map(job), axis=0)


def _both_products(
    X: Array, left: Array, right: Array, row_scales: Array, column_scales: Array, slopes: Array
) -> None:
    """Each ``X @ right.T`` and ``left @ X``, from one reading of X; BLAS is slow at such shapes."""
    rank, (m1, m2) = len(left), X.shape[1:]
    sums = np.empty((rank, m2))
    for i in range(len(X)):
        sums[:] = 0.0
        for a in range(m1):
            for k in range(rank):
                weight, total = left[k, a], 0.0
                for b in range(m2):
                    total += X[i, a, b] * right[k, b]
                    sums[k, b] += X[i, a, b] * weight
                slopes[i, a * rank + k] = total / row_scales[a]
        for k in range(rank):
            for b in range(m2):
                slopes[i, m1 * rank + k * m2 + b] = sums[k, b] / column_scales[b]
