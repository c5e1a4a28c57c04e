"""The metric in which the responses' errors are summed."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from tracereg.linalg.aliasing import column_norms
from tracereg.linalg.arrays import Array, divide_or_zero
from tracereg.linalg.lowrank import svd
from tracereg.linalg.projection import Projection, RowProducts

SCALINGS = (None, "standardize", "noise", "whiten")
# "noise" adds this many times q/df to the diagonal of the residuals' correlations. On the real
# tables of benchmarks.real_regressions, anything from 1 to 3 does as well.
_SHRINKAGE = 2.0
# The chance that noise alone makes the predictors seem to explain any one response.
_CHANCE = 0.05
# A combination of responses that is predicted exactly gets a large weight, not an infinite one.
_LEAST_NOISE = 1e-7
# A combination of responses is constant if it varies by less than this many rounding errors.
_ROUNDING_MARGIN = 100


@dataclass(frozen=True)
class Scaling:
    """The fit sees ``Y @ forward``, and ``backward.T`` undoes that. A vector is a diagonal."""

    forward: Array | None = None
    backward: Array | None = None

    def apply(self, responses: Array) -> Array:
        if self.forward is None:
            return responses
        return responses * self.forward if self.forward.ndim == 1 else responses @ self.forward

    def residual_squares(self, projection: Projection) -> float:
        is_diagonal = self.forward is None or self.forward.ndim == 1
        rows = projection.residual_norms[None] if is_diagonal else projection.residual
        assert not isinstance(rows, RowProducts)
        return float(np.sum(self.apply(rows) ** 2))

    def weights(self, directions: Array) -> Array:
        """The combinations of the responses that directions in the scaled space stand for."""
        return _times(self.forward, directions)

    def loadings(self, directions: Array) -> Array:
        """The change in the responses along directions in the scaled space."""
        return _times(self.backward, directions)


def _times(matrix: Array | None, directions: Array) -> Array:
    if matrix is None:
        return directions
    return matrix[:, None] * directions if matrix.ndim == 1 else matrix @ directions


def scaling_for(projection: Projection, name: str | None) -> Scaling:
    if name is None:
        return Scaling()
    norms = projection.response_norms
    deviations = norms / np.sqrt(max(projection.count - projection.layout.intercept, 1))
    standard = Scaling(divide_or_zero(1.0, deviations), deviations)
    if name == "whiten":
        return _whitening(projection, standard)
    return _shrunk(projection) if name == "noise" and has_covariance(projection) else standard


def has_covariance(projection: Projection) -> bool:
    """Whether the residuals are enough for "noise". If not, it acts as "standardize"."""
    q = np.count_nonzero(projection.response_norms)
    return bool(0 < q < projection.df) and not isinstance(projection.residual, RowProducts)


def _shrunk(projection: Projection) -> Scaling:
    """Whitening by the noise's covariance, drawn to its diagonal as far as the rows are few."""
    q = np.count_nonzero(projection.response_norms)
    df = projection.df
    assert not isinstance(projection.residual, RowProducts)
    k = projection.rank
    rss = projection.residual_norms**2
    # What chance could have explained counts as noise. Then, if there is no signal, the units do
    # not favour the responses that the predictors happen to fit.
    by_chance = rss * k / df * special.fdtri(max(k, 1), df, 1 - _CHANCE / q)
    squares = rss + np.minimum(column_norms(projection.projected) ** 2, by_chance)
    norms = np.maximum(np.sqrt(squares), _LEAST_NOISE * projection.response_norms)
    units = (projection.response_norms > 0) * norms / np.sqrt(df + k)
    residual = divide_or_zero(projection.residual, units)
    variances, axes = np.linalg.eigh(residual.T @ residual / df)
    deviations = np.sqrt(np.maximum(variances, 0) + _SHRINKAGE * q / df)
    return Scaling(
        forward=divide_or_zero(axes / deviations, units[:, None]),
        backward=axes * deviations * units[:, None],
    )


def _whitening(projection: Projection, standard: Scaling) -> Scaling:
    """Two steps: combinations that never vary are dropped, and the others get unit noise."""
    if isinstance(projection.residual, RowProducts):
        raise _too_many(projection)
    projected = standard.apply(projection.projected)
    residual = standard.apply(projection.residual)
    total = svd(np.vstack([projected, residual]))
    floor = _ROUNDING_MARGIN * column_norms(standard.apply(projection.response_floor[None, :]).T)[0]
    total = total.truncate(int(np.count_nonzero(total.values > floor)))
    if total.rank > projection.df:
        raise _too_many(projection)
    noise = svd(total.left[len(projected) :])
    deviations = np.maximum(noise.values, _LEAST_NOISE) / np.sqrt(max(projection.df, 1))
    return Scaling(
        forward=standard.weights(total.right / total.values @ noise.right / deviations),
        backward=standard.loadings(total.right * total.values @ noise.right * deviations),
    )


def _too_many(projection: Projection) -> ValueError:
    return ValueError(
        f"scaling='whiten' needs as many residual degrees of freedom as responses; there are "
        f"{projection.df} for {len(projection.response_norms):,}. Use scaling='standardize'."
    )
