"""Whether the responses' noise is white: of one variance, and uncorrelated."""

from __future__ import annotations

from scipy import special

from tracereg.linalg.arrays import Array, concentration
from tracereg.linalg.projection import Projection

_LEAST_SPREAD_RATIO = 4


def white_pvalue(projection: Projection, kurtosis: float) -> float:
    """Two tests share the level. ``kurtosis`` allows for rows of unequal variance."""
    varying = projection.response_norms > 0
    norms = projection.residual_norms[varying]
    if len(norms) < 2 or (norms <= projection.response_floor[varying]).all():
        return 1.0
    df = projection.df / max(kurtosis, 1)
    spread = concentration(projection.residual_products, float(norms @ norms))
    return min(2 * min(_equal_variances(norms, df), _sphericity(spread, len(norms), df)), 1.0)


def differ_widely(projection: Projection) -> bool:
    """Without residuals only the responses' own spreads are known, and signal alone makes those
    differ somewhat."""
    norms = projection.response_norms[projection.response_norms > 0]
    return bool(len(norms) and norms.max() > _LEAST_SPREAD_RATIO * norms.min())


def _equal_variances(norms: Array, df: float) -> float:
    """Cochran's test of the largest and the smallest share, which finds one odd one among many."""
    q = len(norms)
    shares = (norms / norms.max()) ** 2
    shares /= shares.sum()
    largest = special.betaincc(df / 2, (q - 1) * df / 2, shares.max())
    smallest = special.betainc(df / 2, (q - 1) * df / 2, shares.min())
    return min(2 * q * float(min(largest, smallest)), 1.0)


def _sphericity(spread: float, q: int, df: float) -> float:
    """John's test of tr S² / (tr S)², with its exact mean and a chi-square of matching variance.

    It holds with more responses than rows, too (Ledoit and Wolf).
    """
    least = 1 / min(q, df)
    cells = q * df
    mean = (q + df + 1) / (cells + 2)
    variance = 4 * (q - 1) * (q + 2) * (df - 1) * (df + 2)
    variance /= (cells + 2) ** 2 * (cells + 4) * (cells + 6)
    if variance <= 0 or mean <= least:
        return 1.0
    scale = variance / (2 * (mean - least))
    return float(special.chdtrc((mean - least) / scale, max(spread - least, 0) / scale))
