"""How much each row weighs on the full-rank fit, from which every other rank is cut.

A fit of low rank can turn away from a miskeyed predictor, and would then show no trace of its row.
"""

from __future__ import annotations

import numpy as np

from tracereg.core.rows import Block
from tracereg.estimates.least_squares import Covariance, residual_shares
from tracereg.inference.sandwich import weighted_rows
from tracereg.linalg.arrays import Array, divide_or_zero, row_squares


def influence(covariance: Covariance, block: Block) -> dict[str, Array]:
    """The usual figures of each response, with their squares averaged over the noisy ones."""
    noise = covariance.noise[0]
    per_unit = divide_or_zero(1.0, noise) / (np.count_nonzero(noise) or np.nan)
    leverage = np.empty(len(block))
    squares = np.empty(len(block))
    for rows in weighted_rows(covariance, block):
        leverage[rows.positions] = row_squares(rows.coordinates)
        shares = residual_shares(rows.coordinates)
        squares[rows.positions] = rows.residuals**2 @ per_unit / np.where(shares, shares, np.nan)
    terms = bool(covariance.basis.unit) + len(covariance.basis.kept)
    return {
        "leverage": leverage,
        "residual_distance": np.sqrt(squares),
        "cooks_distance": squares * divide_or_zero(leverage, 1 - leverage) / max(terms, 1),
    }
