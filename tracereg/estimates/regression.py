"""What a fitted regression keeps. Its matrix is ``predictor weights @ loadings.T``."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tracereg.core.estimate import Coefficients, Factors
from tracereg.core.rows import Block
from tracereg.estimates.glm import Posterior
from tracereg.estimates.least_squares import Covariance
from tracereg.linalg.aliasing import column_norms
from tracereg.linalg.arrays import Array, Mask, divide_or_zero
from tracereg.linalg.projection import Projection


def predictor_correlations(projection: Projection, weights: Array) -> Array:
    """Of each predictor with the scores that each column of the ``weights`` gives."""
    scores = projection.predictors @ weights
    return projection.unit_predictors.T @ divide_or_zero(scores, column_norms(scores))


@dataclass(frozen=True, eq=False)
class Shares:
    """R² in parts. ``of_responses`` and ``of_predictors`` have each kept component's mean R² over
    those columns, and ``deviations`` are the responses' standard deviations."""

    by_covariates: float
    by_response: Array
    of_responses: Array
    of_predictors: Array
    deviations: Array


@dataclass(frozen=True, eq=False)
class RegressionDetail:
    """Predictions are made about the ``centre`` of ``[Z X]``, where they equal ``level``.

    Attributes
    ----------
    covariate_weights
        What Z adds to the scores, which are those of X with Z partialled out.
    span, responses, unpenalised
        The rank k of X, the number q of responses that vary, and the rank of the intercept and Z.
    holes, noise_df
        The missing cells, and the residual degrees of freedom of all responses together.
    penalties, shrinkage, folds
        Each predictor's ridge penalty, of which ``ridge`` is the common part; the factor on each
        component; and the number of folds, if there was cross-validation.
    covariance, projection
        None where the formulas of least squares, or the compressed rows, do not apply.
    robust_variances, clusters
        The sandwich variances of the coefficients, and the number of clusters or runs behind them.
    spans_constant
        Whether the predictors stand in for an intercept.
    overall_pvalue
        Of the test that the predictors explain nothing, if the rank is 0.
    unfiltered
        The projection that the named rules see, if a learned filter has changed ``projection``.
    posterior, is_wide
        With a family, what stands in for ``covariance``; and whether there are more predictors
        than rows, so that it covers only the directions in which those vary.
    selected, inclusion
        In a sparse fit, whether each predictor was chosen, and the probability that it matters.
    """

    centre: Array
    level: Array
    covariate_weights: Array
    span: int
    responses: int
    unpenalised: int
    holes: int
    noise_df: int
    ridge: float
    penalties: Array
    shrinkage: Array
    folds: int
    shares: Shares
    covariance: Covariance | None
    projection: Projection | None
    robust_variances: Array | None = None
    clusters: int = 0
    spans_constant: bool = False
    overall_pvalue: float = np.nan
    unfiltered: Projection | None = None
    posterior: Posterior | None = None
    is_wide: bool = False
    selected: Mask | None = None
    inclusion: Array | None = None

    def predict(self, matrix: Factors, coefficients: Coefficients, block: Block) -> Array:
        """Through the factors where they are smaller than their product."""
        slopes = coefficients.values[block.intercept :]
        covariates, q = slopes.shape
        width = len(self.centre)
        rank = matrix.left.shape[1]
        if (covariates + rank) * (width + q) >= width * q:
            whole = np.vstack([slopes, matrix.dense()])
            return block.design.times(whole, self.centre, plus=self.level)
        left = np.pad(matrix.left, [(covariates, 0), (0, 0)])
        first = np.hstack([np.eye(width, covariates), left])
        then = np.vstack([slopes, matrix.right.T])
        return block.design.times(first, self.centre, then, plus=self.level)

    def scores(self, matrix: Factors, block: Block) -> Array:
        return block.design.times(np.vstack([self.covariate_weights, matrix.left]), self.centre)

    def variances(self, matrix: Factors, coefficients: Coefficients, block: Block) -> Array | None:
        errors = self.covariance or self.posterior
        return None if errors is None else errors.variances_at(block.design)

    @property
    def has_errors(self) -> bool:
        return self.covariance is not None or (self.posterior is not None and not self.is_wide)

    def keeps_unselected(self, matrix: Factors) -> bool:
        """Whether a sparse fit found that many small effects explain the data better."""
        return self.selected is not None and bool(matrix.left[~self.selected].any())

    def param_variances(self) -> Array | None:
        """Of the intercept, Z and X, by response."""
        if self.posterior is not None and self.has_errors:
            return self.posterior.variances(self.posterior.coordinates.of_params())
        if self.covariance is None:
            return None
        targets = self.covariance.basis.of_params()
        variances = self.robust_variances
        if variances is None:
            variances = self.covariance.variances(targets)
        return variances + self.covariance.allowance(targets)

    def entry_variances(self, matrix: Factors) -> Array | None:
        variances = self.param_variances()
        return None if variances is None else variances[len(variances) - len(matrix.left) :]

    def without_rows(self) -> Self:
        """Drops the projection if it would reveal the rows.

        With no more rows than columns it is the rows in another basis, and the total of a small
        cluster is close to that cluster's rows.
        """
        projection = self.projection
        if projection is None:
            return self
        if projection.count > len(projection.mean) and projection.by_cluster is None:
            return self
        return replace(self, projection=None, unfiltered=None)
