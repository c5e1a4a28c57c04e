"""What a fitted trace regression keeps, whether of matrices or of diagonals.

Least squares on the covariates, given the matrix A, has an error that is independent of A's. With
P the coefficients of the flattened predictors on the covariates, a mean at (z, x) has the variance

    z' Cov(params | A) z + (x − P'z)' Cov(vec A) (x − P'z).
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tracereg.core.estimate import Coefficients, Factors
from tracereg.core.rows import Block
from tracereg.linalg.arrays import Array, row_squares
from tracereg.linalg.columns import chunks
from tracereg.linalg.jacobian import jacobian


@dataclass(frozen=True, eq=False)
class MatrixCovariance:
    """Cov(vec A), which is too large to form. It is the sum of three parts:

    - ``directions diag(weights) directions'``, in which a weight may be negative;
    - ``diag(diagonal)``;
    - ``J root root' J'``, where J holds the derivatives of A by both of its ``factors``.
    """

    directions: Array
    weights: Array
    diagonal: Array
    factors: Factors | None = None
    root: Array | None = None

    def of_products(self, predictors: Array) -> Array:
        """The covariance of the inner products of A with a few flattened predictors."""
        along = predictors @ self.directions
        through_factors = self._through_factors(predictors)
        cov = (along * self.weights) @ along.T + (predictors * self.diagonal) @ predictors.T
        return cov + through_factors @ through_factors.T

    def variances(self, predictors: Array) -> Array:
        """The diagonal of the same."""
        along = predictors @ self.directions
        variances = np.maximum(along**2 @ self.weights + predictors**2 @ self.diagonal, 0)
        return variances + row_squares(self._through_factors(predictors))

    def of_entries(self) -> Array:
        """Flattened, as the predictors are."""
        variances = np.maximum(self.directions**2 @ self.weights + self.diagonal, 0)
        if self.factors is None or self.root is None:
            return variances
        left, right = self.factors
        size = self.root.shape[1]
        left_root = self.root[: left.size].reshape(*left.shape, size)
        right_root = self.root[left.size :].reshape(*right.T.shape, size)
        by_row = [
            row_squares(right @ left_root[row] + np.tensordot(left[row], right_root, 1))
            for row in range(len(left))
        ]
        return variances + np.concatenate(by_row)

    def _through_factors(self, predictors: Array) -> Array:
        if self.factors is None or self.root is None:
            return np.zeros((len(predictors), 0))
        left, right = self.factors
        matrices = predictors.reshape(-1, len(left), len(right))
        return jacobian(matrices, left, right, np.ones(len(self.root))) @ self.root


@dataclass(frozen=True, eq=False)
class TraceDetail:
    """``covariate_root`` is a root of Cov(params | A), and ``on_covariates`` is P.

    ``ridge_share`` is that of ridge regression in an averaged fit. ``reveals_rows`` says that the
    covariance has as many directions as there are rows, and so is the rows in another basis.
    """

    is_diagonal: bool
    ridge_share: float = 0.0
    covariance: MatrixCovariance | None = None
    covariate_root: Array | None = None
    on_covariates: Array | None = None
    reveals_rows: bool = False

    def entries(self, matrix: Factors) -> Array:
        """The coefficient of each column of the predictors."""
        if self.is_diagonal:
            return np.einsum("jk,jk->j", matrix.left, matrix.right)
        return matrix.dense().ravel()

    def predict(self, matrix: Factors, coefficients: Coefficients, block: Block) -> Array:
        intercept, slopes = np.split(coefficients.values, [int(block.intercept)])
        weights = np.vstack([slopes, self.entries(matrix)[:, None]])
        return block.design.times(weights, plus=intercept.sum(axis=0))

    def variances(self, matrix: Factors, coefficients: Coefficients, block: Block) -> Array | None:
        if self.covariance is None or self.covariate_root is None or self.on_covariates is None:
            return None
        variances = np.empty((len(block), 1))
        for rows in chunks(len(block), block.predictors.width, least=64):
            covariates = block.covariates.read(rows)
            if block.intercept:
                covariates = np.column_stack([np.ones(len(covariates)), covariates])
            rest = block.predictors.read(rows) - covariates @ self.on_covariates
            given_matrix = row_squares(covariates @ self.covariate_root)
            variances[rows, 0] = given_matrix + self.covariance.variances(rest)
        return variances

    def entry_variances(self, matrix: Factors) -> Array | None:
        if self.covariance is None:
            return None
        variances = self.covariance.of_entries()
        return np.diag(variances) if self.is_diagonal else variances.reshape(len(matrix.left), -1)

    def without_rows(self) -> Self:
        return replace(self, covariance=None, reveals_rows=False) if self.reveals_rows else self
