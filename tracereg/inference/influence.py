"""How much each row weighs on the fit."""

from __future__ import annotations

import numpy as np

from tracereg.estimates.least_squares import Covariance
from tracereg.linalg.arrays import Array, row_squares

# A row with 1 − leverage below this is fitted exactly, whatever its response.
LEAST_RESIDUAL_SHARE = 1e-10


def influence(covariance: Covariance, coordinates: Array, residuals: Array) -> dict[str, Array]:
    """From the weighted coordinates and residuals of the rows.

    Leverage is averaged over the responses. Cook's distance is the first-order change in all fitted
    values when the row is left out, over their total variance. At full rank both are as usual.
    """
    basis = covariance.basis
    q, rank = covariance.loadings.shape
    inside, outside = basis.leverages(coordinates).T
    leverage = inside + outside * rank / q
    residual_share = np.where(1 - leverage > LEAST_RESIDUAL_SHARE, 1 - leverage, np.nan)
    squares = row_squares(residuals)
    change = inside * squares + outside * row_squares(covariance.along_loadings(residuals))
    # The traces of Σ and K'ΣK, each of which counts once for every dimension in its part.
    noise, noise_along_loadings = covariance.noise.sum(axis=1)
    outside_df = len(basis.scores) - rank
    inside_df = bool(basis.unit) + len(basis.kept) - outside_df
    variance = noise * inside_df + noise_along_loadings * outside_df
    return {
        "leverage": leverage,
        "residual_distance": np.sqrt(squares / (residual_share * (noise or np.nan))),
        "cooks_distance": change / (residual_share**2 * (variance or np.nan)),
    }
