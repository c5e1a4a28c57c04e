"""The evidence that some columns, and no others, explain the responses at a low rank.

Let s columns have the canonical correlations ρ_k with q responses, in N rows. Noise alone gives a
largest one of about ρ₀ = sin(asin √(s/N) + asin √(q/N)), and beyond that its chance falls as
(1 − ρ²) to the power (N − s − q + 1) / 2. So

    t_k = (√s + √q)² + (N − s − q + 1) log((1 − ρ₀²) / (1 − ρ_k²))

is like a squared singular value of an s × q matrix in unit noise. For later components, s and q are
those that are left. Component k has a = s − k + 1 free weights and b = q − k free loadings. With
normal priors on both, whose variances are learned, its log Bayes factor is about

    ½ (θ − a log(1 + θ/a) − b log(1 + θ/b)),   where t_k = θ + a + b + ab/θ.

The rank counts the leading components for which that outweighs the prior odds against them.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, xlog1py

from tracereg.linalg.arrays import Array, Indices, divide_or_zero
from tracereg.linalg.lowrank import LeftSingular

# A fit that leaves less than this share is exact, and no further column can improve on it.
LEAST_RESIDUAL = 1e-10
# The prior odds against each component, in logs. For the first they are the test of the whole, and
# are left to the search, which must pass through sets that do not yet overcome them.
LOG_ODDS_AGAINST = float(np.log(20))
# The variances that the rival model may learn, and what that choice costs it.
_SIGNAL_TO_NOISE = np.geomspace(1e-3, 1e6, 37)
_PRICE_OF_VARIANCE = 1.0


class Evidence(NamedTuple):
    """For some sets of columns: their log Bayes factors against no columns, and their ranks."""

    log_factors: Array
    ranks: Indices


def squared_correlations(coordinates: Array) -> Array:
    """From stacked coordinates of orthonormal responses in orthonormal bases, the largest first."""
    if coordinates.shape[-2] > coordinates.shape[-1]:
        coordinates = np.swapaxes(coordinates, -1, -2)
    squares = np.linalg.eigvalsh(coordinates @ np.swapaxes(coordinates, -1, -2))
    return np.clip(squares[..., ::-1], 0, 1 - LEAST_RESIDUAL)


def evidence(
    squares: Array, sizes: Indices, responses: int, rows: int, inflation: float = 1.0
) -> Evidence:
    """``squares`` has the ρ² of each set as a row, and ``sizes`` has the sets' dimensions.

    ``inflation`` is the variance of the effects over that in rows which are alike.
    """
    before = np.arange(squares.shape[1])
    weights = np.maximum(sizes[:, None] - before, 0.0)
    loadings = responses - before - 1.0
    angles = np.arcsin(np.sqrt(weights / rows)) + np.arcsin(np.sqrt((loadings + 1) / rows))
    left_by_noise = np.maximum(np.cos(np.minimum(angles, np.pi / 2)) ** 2, LEAST_RESIDUAL)
    spare = np.maximum(rows - sizes[:, None] - responses + 1, 0)
    edge = (np.sqrt(weights) + np.sqrt(loadings + 1)) ** 2
    statistics = edge + spare * np.log(left_by_noise / (1 - squares))
    excess = statistics / inflation - weights - loadings
    is_beyond_noise = (weights > 0) & (excess > 2 * np.sqrt(weights * loadings))
    root = np.sqrt(np.maximum(excess**2 - 4 * weights * loadings, 0))
    signal = is_beyond_noise * (excess + root) / 2
    costs = (xlog1py(count, divide_or_zero(signal, count)) for count in (weights, loadings))
    gains = (signal - sum(costs)) / 2 - LOG_ODDS_AGAINST * (before > 0)
    is_kept = np.logical_and.accumulate(gains > 0, axis=1)
    return Evidence(np.sum(gains * is_kept, axis=1), is_kept.sum(axis=1))


def log_prior(chosen: int, terms: int) -> float:
    """Each number of terms is as likely as any other, and so is each set of that number.

    Past half of the terms that would reward a set for being larger, so there the prior stays level.
    """
    chosen = min(chosen, (terms + 1) // 2)
    return float(gammaln(chosen + 1) + gammaln(terms - chosen + 1) - gammaln(terms + 1))


def shared_evidence(predictors: LeftSingular, responses: Array, rows: int) -> float:
    """The log Bayes factor of the rival model, in which all predictors have small normal effects.

    Each axis of the responses counts for what it can, under its own learned variance.
    """
    left, values = predictors
    if not values.any():
        return 0.0
    squares = (left.T @ responses) ** 2
    ratios = np.outer(_SIGNAL_TO_NOISE, values**2 * rows / np.sum(values**2))
    rss = np.maximum(1 - (ratios / (1 + ratios)) @ squares, LEAST_RESIDUAL)
    log_factors = -(rows * np.log(rss) + np.log1p(ratios).sum(axis=1, keepdims=True)) / 2
    return float(np.maximum(log_factors.max(axis=0) - _PRICE_OF_VARIANCE, 0).sum())
