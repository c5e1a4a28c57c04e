"""Ridge penalties, which never depend on the units of the predictors."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tracereg.linalg.aliasing import column_norms
from tracereg.linalg.arrays import Array
from tracereg.linalg.factor import triangularize
from tracereg.linalg.lowrank import LowRank
from tracereg.linalg.projection import Projection
from tracereg.solvers.projection.scaling import Scaling

# Tuned on the real data of benchmarks.regression_accuracy.
_PENALTIES_PER_DECADE = 3
_LEAST_RELEVANCE = 1e-6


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
        """What the penalty leaves of each direction, in the cross-products of ``[X; √λ I] B``."""
        return self.basis.values / np.sqrt(self.basis.values**2 + self.penalty)


def penalty_grid(projection: Projection) -> Array:
    """From a penalty that leaves almost nothing to one that changes almost nothing."""
    squares = projection.standardized.values**2 if projection.rank else np.ones(1)
    high = 30 * squares[0]
    low = max(squares[-1] / 100, squares[0] * 1e-14)
    grid = np.geomspace(high, low, round(_PENALTIES_PER_DECADE * np.log10(high / low)))
    # Where the noise is small, even the shrinkage of 1% at the end of the grid is too much.
    return np.r_[grid, low * np.array([1e-1, 1e-2, 1e-4, 1e-8])]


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
    left_over = penalties[:, None] / (squares + penalties[:, None])
    rss = left_over @ column_norms(projected.T) ** 2 + scaling.residual_squares(projection)
    deviance = (projection.rank + projection.df) * np.log(rss) - np.log(left_over).sum(axis=1)
    gain = basis.values / (squares + penalties[deviance.argmin()])
    right = basis.right * projection.deviations[:, None]
    coefficients = gain[:, None] * triangularize(projected.T).T
    effective_df = right**2 @ (gain * basis.values)
    squares = column_norms((right @ coefficients).T) ** 2
    variances = squares / np.where(effective_df > 1e-20, effective_df, np.inf)
    return np.maximum(variances / variances.mean(), _LEAST_RELEVANCE)
