"""Variances of columns, pooled as far as the data show them to be alike (empirical Bayes)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import digamma

from tracereg.linalg.arrays import EPS, Array, Mask
from tracereg.solvers.cells.cells import Cells, Effects

# Tuned on the tables of benchmarks.completion_accuracy.
# The noise prior is always worth this many observations. With fewer, a factor can fit one
# column exactly and drive its noise to zero.
_LEAST_PRIOR_DF = 8.0
# The variance of the true log variances about their trend: its least value, and the value that
# is assumed in weighting the columns while it is being estimated.
_LEAST_VARIANCE = 1e-4
_ASSUMED_VARIANCE = 0.3
# A column with fewer residual degrees of freedom is not used to learn the prior.
_LEAST_DF = 0.5
_LEVEL_STEPS = 2


@dataclass(frozen=True)
class Units:
    """A centre and a scale for each column, and the variance of the columns' true means."""

    centre: Array
    scale: Array
    mean_variance: float


def column_units(cells: Cells, values: Array, effects: Effects) -> Units:
    """Means and standard deviations, shrunk together where the columns have few cells."""
    grid = cells.grid
    counts = cells.grid.column_counts
    means = cells.column_means(values)
    if not effects.columns:
        means = np.full(len(means), cells.mean(values) * effects.rows)
    centred = values - grid.at_columns(means)
    squares = grid.column_squares(cells.weight, centred) * counts / cells.column_weights
    squares[squares <= counts * (counts * EPS * means) ** 2] = 0  # Rounding in a constant column.
    variance = _pooled_variances(squares, counts - float(effects.columns), means)
    errors = variance / counts
    between = max(means.var() - errors.mean(), errors.min())
    centre = means - (means - means.mean()) * errors / (between + errors)
    if effects.rows:  # The factors of a column of low variance must be able to cancel these.
        variance += _row_mean_variance(cells, centred, variance)
    return Units(centre, np.sqrt(variance), between)


def _row_mean_variance(cells: Cells, centred: Array, variance: Array) -> float:
    """Weighted by precision, so that it never much exceeds the least of the columns' variances."""
    weight = cells.weight * cells.grid.at_columns(variance.min() / variance)
    totals = cells.grid.row_sums(weight)
    return float(np.sum(cells.grid.row_sums(weight * centred) ** 2 / totals) / totals.sum())


def _pooled_variances(squares: Array, df: Array, means: Array) -> Array:
    """Posterior variances under a log-normal prior, which lets units differ by any factor."""
    known = squares > 0
    if not known.any():
        return np.full(len(df), means.var() or means[0] ** 2 or 1.0)
    return np.exp(_trend(squares, df, known, np.zeros(len(df))).posterior_means)


def expected_variances(squares: Array, df: Array) -> Array:
    """Under the same prior, for lines in one unit. Their average is that of the squares."""
    known = (squares > 0) & (df > _LEAST_DF)
    if np.count_nonzero(known) < 2:
        return np.ones(len(df))
    trend = _trend(squares, df, known, np.zeros(len(df)))
    variances = np.exp(trend.posterior_means + trend.posterior_variances / 2)
    total = squares[known].sum()
    return np.where(known, variances / (variances[known] @ df[known]), 1 / df[known].sum()) * total


def pooled_noise(squares: Array, df: Array, log_variance: Array) -> Array:
    """Noise variances of standardised columns, from their residual sums of squares.

    The inverse-gamma prior learns its weight, and its trend in the columns' own ``log_variance``:
    a slope of -1 means one noise level in shared units, and 0 means noise in each column's units.
    """
    known = (squares > 0) & (df > _LEAST_DF)
    if np.count_nonzero(known) < 2:
        return np.full(len(df), squares.sum() / df.sum())
    trend = _trend(squares, df, known, log_variance)
    # Half the prior's degrees of freedom, from trigamma(x) ≈ 1 / (x − ½) = between.
    half_df = max(1 / trend.between + 0.5, _LEAST_PRIOR_DF / 2)
    prior_squares = 2 * np.exp(trend.line + digamma(half_df))
    # Shrunk residuals vary less than a chi-square, which biases the line. So its level is set where
    # the squares add up to their degrees of freedom, as maximum likelihood would have it.
    for _ in range(_LEVEL_STEPS):
        precisions = (df + 2 * half_df) / (squares + prior_squares)
        prior_squares *= precisions @ squares / df.sum()
    return (squares + prior_squares) / (df + 2 * half_df)


class _Trend(NamedTuple):
    """A line through the log variances, and the variance of their true values about it."""

    line: Array
    between: float
    posterior_means: Array
    posterior_variances: Array


def _trend(squares: Array, df: Array, known: Mask, predictor: Array) -> _Trend:
    """Weighted least squares on the ``known`` columns, with a slope between −1 and 0."""
    # Unbiased estimates of the log variances, and their sampling variances.
    logs = np.log(squares[known] / 2) - digamma(df[known] / 2)
    errors = _trigamma(df[known] / 2)
    weights = 1 / (errors + _ASSUMED_VARIANCE)
    weights /= weights.sum()
    predictor = predictor - weights @ predictor[known]
    seen = predictor[known]
    slope = (weights * seen) @ logs / np.maximum(weights @ seen**2, EPS)
    line = weights @ logs + np.clip(slope, -1.0, 0.0) * predictor
    deviations = logs - line[known]
    scatter = weights @ deviations**2 / np.maximum(1 - weights @ weights, EPS)
    between = max(scatter - weights @ errors, _LEAST_VARIANCE)
    posterior_means = line.copy()
    posterior_means[known] += deviations * between / (between + errors)
    posterior_variances = np.full(len(df), between)
    posterior_variances[known] *= errors / (between + errors)
    return _Trend(line, between, posterior_means, posterior_variances)


def _trigamma(x: Array) -> Array:
    """To five digits, which is ample for a sampling variance. SciPy's takes ten times as long."""
    shifted = 1 / (x + 2.5)
    return 1 / x**2 + 1 / (x + 1) ** 2 + 1 / (x + 2) ** 2 + shifted * (1 - shifted**2 / 12)
