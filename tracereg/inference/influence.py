"""How much each row weighs on the fit."""

from __future__ import annotations

import numpy as np

from tracereg.estimates.least_squares import Covariance
from tracereg.linalg.arrays import Array


def influence(covariance: Covariance, coordinates: Array, residuals: Array) -> dict[str, Array]:
    """From the weighted coordinates and residuals of the rows.

    Leverage is averaged over the responses. Cook's distance is the first-order change in all fitted
    values when the row is left out, over their total variance. At full rank both are as usual.
    """
    basis = covariance.basis
    (q, rank) = covariance.loadings.shape
    inside, outside = basis.leverages(coordinates).T
    leverage = inside + outside * rank / q
    spare = np.where(1 - leverage > 1e-10, 1 - leverage, np.nan)
    squares = np.sum(residuals**2, axis=1)
    change = inside * squares + outside * np.sum(covariance.along_loadings(residuals) ** 2, axis=1)
    noise, through = covariance.noise.sum(axis=1)
    unspanned = len(basis.scores) - rank
    variance = noise * (bool(basis.unit) + len(basis.kept) - unspanned) + through * unspanned
    return {
        "leverage": leverage,
        "residual_distance": np.sqrt(squares / (spare * (noise or np.nan))),
        "cooks_distance": change / (spare**2 * (variance or np.nan)),
    }
