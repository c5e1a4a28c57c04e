"""How well the fitted values of a single response do."""

from __future__ import annotations

import numpy as np

from tracereg.core.estimate import Status
from tracereg.core.options import Options
from tracereg.linalg.arrays import Array

# An observation with more is all but interpolated, and its residual says little about the noise.
MOST_LEVERAGE = 0.9


def share_explained(unexplained: float, total: float) -> float:
    return float(1 - unexplained / total) if total > 0 else np.nan


def residual_scale(rss: float, df_resid: float, options: Options) -> float:
    """The variance of the noise, as given or as estimated."""
    if options.scale is not None:
        return options.scale
    return rss / df_resid if df_resid > 0 else np.nan


def rsquared(response: Array, fitted: Array, weights: Array | None, intercept: bool) -> float:
    precisions = np.ones(len(response)) if weights is None else weights
    centre = precisions @ response / precisions.sum() if intercept else 0.0
    unexplained = precisions @ (response - fitted) ** 2
    return share_explained(float(unexplained), float(precisions @ (response - centre) ** 2))


def assess(
    response: Array,
    fitted: Array,
    weights: Array | None,
    intercept: bool,
    variances: Array | float | None,
) -> Status:
    """R², and the Gaussian log-likelihood at the noise ``variances`` or else the likeliest one."""
    precisions = 1.0 if weights is None else weights
    squares = precisions * (response - fitted) ** 2
    if variances is None:
        variances = float(squares.mean())
    log_likelihood = np.inf
    lacks_noise = ~np.greater(variances, 0)
    if not lacks_noise.any():
        log_densities = np.log(2 * np.pi * variances / precisions) + squares / variances
        log_likelihood = -float(log_densities.sum()) / 2
    return Status(
        nobs=len(response),
        rsquared=rsquared(response, fitted, weights, intercept),
        log_likelihood=log_likelihood,
    )
