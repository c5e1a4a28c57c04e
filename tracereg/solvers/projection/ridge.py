"""Ridge penalties, which never depend on the units of the predictors."""

from __future__ import annotations

from dataclasses import dataclass, replace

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
# So is one that keeps less than this share of them when some rows are left out.
_LEAST_SHARE = 1e-10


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
        relevance = FirstFit.of(projection, scaling).relevance()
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


@dataclass(frozen=True, eq=False)
class FirstFit:
    """The fit with the common penalty of highest marginal likelihood, from which relevances come.

    ``responses`` are the projected ones, scaled, and rotated so that they have no more columns than
    rows. The standardized predictors have ``coefficients`` for them, and effective ``df``.
    """

    projection: Projection
    responses: Array
    penalty: float
    coefficients: Array
    df: Array

    @classmethod
    def of(cls, projection: Projection, scaling: Scaling) -> FirstFit:
        responses = triangularize(scaling.apply(projection.projected).T.copy()).T
        basis = projection.standardized
        penalties = penalty_grid(projection)
        projected = basis.left.T @ responses
        squares = basis.values**2
        residual_shares = penalties[:, None] / (squares + penalties[:, None])
        rss = residual_shares @ row_squares(projected) + scaling.residual_squares(projection)
        deviance = (projection.rank + projection.df) * np.log(rss + np.finfo(float).tiny)
        penalty = penalties[np.argmin(deviance - np.log(residual_shares).sum(axis=1))]
        gain = basis.values / (squares + penalty)
        deviations = projection.deviations
        df = np.einsum("jk,jk,k->j", basis.right, basis.right, gain * basis.values)
        return cls(
            projection=projection,
            responses=responses,
            penalty=float(penalty),
            coefficients=basis.right @ (gain[:, None] * projected) * deviations[:, None],
            df=df * deviations**2,
        )

    def without(self, held_out: Array) -> FirstFit:
        """The same without some rows, given as in `downdate`."""
        basis = self.projection.standardized
        rows = held_out @ basis.left
        shrunk = rows / (basis.values**2 + self.penalty)
        whitening = np.linalg.inv(np.linalg.cholesky(shrunk @ rows.T))
        shrunk = whitening @ shrunk
        along = basis.right @ (shrunk * basis.values).T * self.projection.deviations[:, None]
        df = self.df - row_squares(along)
        return replace(
            self,
            coefficients=self.coefficients - along @ (shrunk @ basis.left.T @ self.responses),
            df=np.where(df > _LEAST_SHARE * self.df, df, 0.0),
        )

    def relevance(self) -> Array:
        """Each predictor's prior variance, pooled over the responses and with a mean of 1.

        It is one of MacKay's updates: a predictor's squared coefficients over its effective degrees
        of freedom. Further updates would overfit.
        """
        variances = row_squares(self.coefficients) / np.where(self.df > _LEAST_DF, self.df, np.inf)
        if not variances.any():
            return np.ones(len(variances))
        return np.maximum(variances / variances.mean(), _LEAST_RELEVANCE)

    def excess_dispersion(self) -> float:
        """By how much the relevances' variance exceeds what equal prior variances would give.

        Those make each row of coefficients Gaussian, with a covariance in proportion to its df.
        """
        varies = self.df > _LEAST_DF
        scaled = self.coefficients[varies] / np.sqrt(self.df[varies, None])
        covariance = scaled.T @ scaled / len(scaled)
        expected = 2 * np.sum(covariance**2)
        return float(row_squares(scaled).var() / expected - 1) if expected else 0.0
