"""How much each row weighs on the full-rank fit, from which every other rank is cut.

A fit of low rank can turn away from a miskeyed predictor, and would then show no trace of its row.
"""

from __future__ import annotations

import numpy as np

from tracereg.core.rows import Block
from tracereg.estimates.least_squares import Covariance, residual_shares
from tracereg.inference.sandwich import weighted_rows
from tracereg.linalg.arrays import Array, divide_or_zero, row_squares

# The quantile of a response's squared residuals that sets its unit in a scaled fit. Their mean
# would let a wild value shrink its own response.
_TYPICAL = 0.9


def influence(covariance: Covariance, block: Block, is_scaled: bool) -> dict[str, Array]:
    """The usual figures, with squared residuals and variances summed over the responses."""
    parts = list(weighted_rows(covariance, block))
    coordinates = np.vstack([part.coordinates for part in parts])
    squares = np.vstack([part.residuals for part in parts]) ** 2
    weights: Array = np.ones(squares.shape[1])
    if is_scaled:
        weights = divide_or_zero(1.0, np.quantile(squares, _TYPICAL, axis=0))
    shares = residual_shares(coordinates)
    shares[shares == 0] = np.nan
    studentized = squares @ weights / (covariance.noise[0] @ weights or np.nan) / shares
    leverage = row_squares(coordinates)
    terms = bool(covariance.basis.unit) + len(covariance.basis.kept)
    return {
        "leverage": leverage,
        "residual_distance": np.sqrt(studentized),
        "cooks_distance": studentized * leverage / shares / max(terms, 1),
    }
