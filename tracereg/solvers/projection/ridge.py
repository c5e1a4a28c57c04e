"""Ridge penalties, which never depend on the units of the predictors."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tracereg.linalg.arrays import Array, row_squares
from tracereg.linalg.factor import triangularize
from tracereg.linalg.lowrank import LowRank
from tracereg.linalg.projection import Projection
from tracereg.solvers.projection.scaling import Scaling

# Tuned on the real data of benchmarks.regression_accuracy.
_PENALTIES_PER_DECADE = 3
_LEAST_RELEVANCE = 1e-6
# The grid runs from this multiple of the largest eigenvalue of X'X down to the least eigenvalue
# over the next number, but spans no more orders of magnitude than rounding allows.
_ABOVE_LARGEST = 30
_BELOW_LEAST = 100
_LEAST_EIGENVALUE_RATIO = 1e-14
# Where the noise is small, even the shrinkage of 1% at that end is too much. These fractions of
# the last penalty follow it.
_GRID_TAIL = np.array([1e-1, 1e-2, 1e-4, 1e-8])

# A predictor with fewer effective degrees of freedom than this is constant.
_LEAST_DF = 1e-20


@dataclass(frozen=True)
class Ridge:
    """A predictor of unit variance is penalised by ``penalty / relevance``.

    ``basis`` is the SVD of the predictors in the units in which their penalties are equal.
    """

    penalty: float
    relevance: Array
    basis: LowRank

    @classmethod
    def of(cls, projection: Projection, scaling: Scaling, penalty: float, adapted: bool) -> Ridge:
        if not adapted:
            return cls(penalty, np.ones(projection.layout.predictors), projection.standardized)
        relevance = _relevance(projection, scaling)
        return cls(penalty, relevance, projection.rescaled(np.sqrt(relevance)))

    @property
    def damping(self) -> Array:
        """d / √(d² + λ) for each singular value d: the root of ridge's shrinkage factor."""
        return self.basis.values / np.sqrt(self.basis.values**2 + self.penalty)


def penalty_grid(projection: Projection) -> Array:
    """From a penalty that leaves almost nothing to one that changes almost nothing."""
    squares = projection.standardized.values**2 if projection.rank else np.ones(1)
    high = _ABOVE_LARGEST * squares[0]
    low = max(squares[-1] / _BELOW_LEAST, squares[0] * _LEAST_EIGENVALUE_RATIO)
    grid = np.geomspace(high, low, round(_PENALTIES_PER_DECADE * np.log10(high / low)))
    return np.r_[grid, low * _GRID_TAIL]


def _relevance(projection: Projection, scaling: Scaling) -> Array:
    """Each predictor's prior variance, pooled over the responses and with a mean of 1.

    It starts from the common penalty of highest marginal likelihood, and takes one of MacKay's
    updates: a predictor's squared coefficients over its effective degrees of freedom. Further
    updates would overfit.
    """
    basis = projection.standardized
    penalties = penalty_grid(projection)
    projected = basis.left.T @ scaling.apply(projection.projected)
    squares = basis.values**2
    if not projected.any():
        return np.ones(projection.layout.predictors)
    residual_shares = penalties[:, None] / (squares + penalties[:, None])
    rss = residual_shares @ row_squares(projected) + scaling.residual_squares(projection)
    deviance = (projection.rank + projection.df) * np.log(rss) - np.log(residual_shares).sum(axis=1)
    gain = basis.values / (squares + penalties[deviance.argmin()])
    right = basis.right * projection.deviations[:, None]
    coefficients = gain[:, None] * triangularize(projected.T).T
    effective_df = right**2 @ (gain * basis.values)
    coefficient_squares = row_squares(right @ coefficients)
    variances = coefficient_squares / np.where(effective_df > _LEAST_DF, effective_df, np.inf)
    return np.maximum(variances / variances.mean(), _LEAST_RELEVANCE)
