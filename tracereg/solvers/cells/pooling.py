"""Variances of columns, pooled as far as the data show them to be alike (empirical Bayes)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import digamma, zeta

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
        means = np.full(len(means), np.average(values, weights=cells.weight) * effects.rows)
    centred = values - means[grid.column]
    squares = cells.column_means(centred**2) * counts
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
    weight = cells.weight * (variance.min() / variance)[cells.grid.column]
    totals = cells.grid.row_sums(weight)
    return float(np.sum(cells.grid.row_sums(weight * centred) ** 2 / totals) / totals.sum())


def _pooled_variances(squares: Array, df: Array, means: Array) -> Array:
    """Posterior variances under a log-normal prior, which lets units differ by any factor."""
    known = squares > 0
    if not known.any():
        return np.full(len(df), means.var() or means[0] ** 2 or 1.0)
    logs, errors = _log_variances(squares[known], df[known])
    line, between = _trend(logs, errors, known, np.zeros(len(df)))
    line[known] += (logs - line[known]) * between / (between + errors)
    return np.exp(line)


def pooled_noise(squares: Array, df: Array, log_variance: Array) -> Array:
    """Noise variances of standardised columns, from their residual sums of squares.

    The inverse-gamma prior learns its weight, and its trend in the columns' own ``log_variance``:
    a slope of -1 means one noise level in shared units, and 0 means noise in each column's units.
    """
    known = (squares > 0) & (df > _LEAST_DF)
    if np.count_nonzero(known) < 2:
        return np.full(len(df), squares.sum() / df.sum())
    logs, errors = _log_variances(squares[known], df[known])
    line, between = _trend(logs, errors, known, log_variance)
    # Half the prior's degrees of freedom, from trigamma(x) ≈ 1 / (x − ½) = between.
    half_df = max(1 / between + 0.5, _LEAST_PRIOR_DF / 2)
    return (squares + 2 * np.exp(line + digamma(half_df))) / (df + 2 * half_df)


class _LogVariances(NamedTuple):
    """Unbiased estimates, and their sampling variances."""

    logs: Array
    errors: Array


def _log_variances(squares: Array, df: Array) -> _LogVariances:
    return _LogVariances(np.log(squares / 2) - digamma(df / 2), zeta(2, df / 2))


class _Trend(NamedTuple):
    """A line through the known log variances, and their variance about it beyond sampling."""

    line: Array
    between: float


def _trend(logs: Array, errors: Array, known: Mask, predictor: Array) -> _Trend:
    weights = 1 / (errors + _ASSUMED_VARIANCE)
    weights /= weights.sum()
    predictor = predictor - weights @ predictor[known]
    seen = predictor[known]
    slope = (weights * seen) @ logs / np.maximum(weights @ seen**2, EPS)
    line = weights @ logs + np.clip(slope, -1.0, 0.0) * predictor
    scatter = weights @ (logs - line[known]) ** 2 / np.maximum(1 - weights @ weights, EPS)
    return _Trend(line, max(scatter - weights @ errors, _LEAST_VARIANCE))
