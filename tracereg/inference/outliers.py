"""Which observations a robust fit sets aside, in any model.

Start
    from those that are central both in the predictors and in the responses, so that no group of
    outliers can draw the first fit to itself.
Repeat
    fit the observations that are kept, and predict each observation as if it were new. Keep all
    whose errors are not outlying, wherever their predictors lie.

Outlying means that the Mahalanobis distance is too large, at a false discovery rate of 5%. Its cube
root is taken to be normal (Wilson and Hilferty), with the median and the spread that all rows give
it. A column that is constant in half of its rows, such as a rare species, cannot show an outlier.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from tracereg.core.estimate import D, Estimate
from tracereg.core.options import Options
from tracereg.core.rows import Block, weighted
from tracereg.core.solver import Solver, as_observed
from tracereg.inference import resampling
from tracereg.inference.resampling import Problem, Refitter
from tracereg.linalg.arrays import Array, Indices, Mask, divide_or_zero, row_squares
from tracereg.linalg.threads import serial_blas
from tracereg.linalg.whitening import orthonormalizer

_FALSE_DISCOVERY_RATE = 0.05
_MOST_ROUNDS = 10
_STARTING_ROUNDS = 3
# The folds that stand in for a formula for the errors of prediction.
_FOLDS = 5
# More columns than this are scaled, but their correlations are not learned.
_MOST_WHITENED = 500
# The medians of long columns are taken from about this many rows.
_ROWS_FOR_MEDIANS = 5000
# The median absolute deviation of a standard normal, and the share of the rows that it is worth.
_NORMAL_MAD = 0.6745
_MAD_EFFICIENCY = 0.37
# An error below this share of the response's spread is rounding error.
_ROUNDING = 1e-9


def trusted(solver: Solver[D], block: Block, options: Options) -> Mask:
    """``options`` are for the fits along the way."""
    options = replace(options, progress=False, robust=False)
    response = _standardized_response(block)
    kept = _central(response.values) & _central(_standardized(block.design.dense()).values)
    if 2 * kept.sum() < len(block):
        kept[:] = True
    seen = set()
    estimate = None
    while kept.tobytes() not in seen and len(seen) < _MOST_ROUNDS:
        seen.add(kept.tobytes())
        training = resampling.subset(block, np.flatnonzero(kept))
        estimate = solver(training, as_observed, options, estimate)
        errors = _errors(Refitter(solver, progress=False), estimate, block, kept, options)
        errors = errors * (response.spreads > 0)
        errors[
            np.abs(block.response.array() - estimate.predict(block)) < _ROUNDING * response.spreads
        ] = 0
        kept = ~_outlying(_distances(_by_own_size(errors), kept))
    return kept


class _Standardized(NamedTuple):
    """About their medians, in ``spreads``; NaN where missing, and 0 where there is no spread."""

    values: Array
    spreads: Array


def _standardized(values: Array) -> _Standardized:
    some = values[:: 1 + len(values) // _ROWS_FOR_MEDIANS]
    median = np.nanmedian if np.isnan(some).any() else np.median
    centres = median(some, axis=0)
    spreads = median(np.abs(some - centres), axis=0)
    return _Standardized(divide_or_zero(values - centres, spreads), spreads)


def _standardized_response(block: Block) -> _Standardized:
    """Within each column of the matrix: a response, a task or a column of the table."""
    values = as_observed(block).response.array()
    if block.cell_weights is not None:
        values = np.where(block.cell_weights > 0, values, np.nan)
    if block.column is None:
        return _standardized(values)
    centred = values[:, 0] - _group_medians(values[:, 0], block.column)
    spreads = _group_medians(np.abs(centred), block.column)
    return _Standardized(divide_or_zero(centred, spreads)[:, None], spreads[:, None])


def _group_medians(values: Array, groups: Indices) -> Array:
    """For each value, that of its group."""
    ordered = values[np.lexsort((values, groups))]
    counts = np.bincount(groups)
    starts = (np.cumsum(counts) - counts)[groups]
    return (ordered[starts + (counts[groups] - 1) // 2] + ordered[starts + counts[groups] // 2]) / 2


def _central(values: Array) -> Mask:
    """The rows that are not outlying by the correlations of the half nearest the medians."""
    distances = _distances(values, among=None)
    kept = ~(distances > np.median(np.nan_to_num(distances)))
    for _ in range(_STARTING_ROUNDS):
        kept = ~_outlying(_distances(values, kept))
    return kept


def _errors(
    refitter: Refitter[D], estimate: Estimate[D], block: Block, kept: Mask, options: Options
) -> Array:
    """Each row's errors if it were left out of the fit, over their standard deviations."""
    means = estimate.predict(block)
    of_mean = estimate.variances(block)
    noise = np.nan_to_num(estimate.noise.variances(block), nan=1.0)
    ratios = np.ones(means.shape)
    if of_mean is None:
        training = resampling.subset(block, np.flatnonzero(kept))
        fold = resampling.deal(np.arange(len(training)), _FOLDS, np.random.default_rng(0))
        means[kept] = resampling.held_out(refitter, Problem(training, options), fold).means
    else:
        leverage = divide_or_zero(of_mean, noise)
        leverage *= 1.0 if block.weights is None else block.weights[:, None]
        ratios = np.where(
            kept[:, None], 1 - np.minimum(leverage, resampling.MOST_LEVERAGE), 1 + leverage
        )
    errors = weighted(block.response.array() - means, block.weights)
    errors /= np.sqrt(ratios * np.where(noise > 0, noise, 1.0))
    if estimate.aliased and block.layout.width < kept.sum():
        errors[_beyond_span(block, kept)] = np.nan
    return errors


def _beyond_span(block: Block, kept: Mask) -> Mask:
    """The rows that the kept ones cannot predict, such as those of a level that none of them has."""
    design = block.design.dense()
    design -= design[kept].mean(axis=0) * block.intercept
    coordinates = design @ orthonormalizer(design, _ROUNDING * np.linalg.norm(design, axis=0))
    shares, axes = np.linalg.eigh(coordinates[kept].T @ coordinates[kept])
    return row_squares(coordinates @ axes[:, shares < _ROUNDING]) > _ROUNDING


def _by_own_size(errors: Array) -> Array:
    """A typical error becomes 1 in every column, however wild the others are."""
    sizes = _standardized(errors).spreads
    return errors / np.where(sizes > 0, sizes, 1.0)


@serial_blas()
def _distances(values: Array, among: Mask | None) -> Array:
    """Mean squares, once the columns are freed of their correlations ``among`` some rows.

    Those rows are each judged by the others alone. A row with nothing to go by has NaN.
    """
    known = ~np.isnan(values)
    values = np.where(known, values, 0.0)
    used = values.any(axis=0)
    values = values[:, used]
    width = values.shape[1]
    counts = np.where(values.any(axis=1), known[:, used].sum(axis=1), np.nan)
    if among is None or not 1 < width <= min(among.sum() / 2, _MOST_WHITENED):
        return row_squares(values) / counts
    if (counts < width).any():
        return row_squares(values) / counts
    products = values[among].T @ values[among]
    # As in scaling="noise", few rows draw the correlations towards zero.
    products += np.diag(products.diagonal() * width / among.sum() + _ROUNDING)
    squares = row_squares(values @ np.linalg.inv(np.linalg.cholesky(products)).T)
    return squares / np.where(among, 1 - squares, 1.0) / counts


def _outlying(distances: Array) -> Mask:
    """By Benjamini and Hochberg's procedure."""
    roots = np.cbrt(distances[~np.isnan(distances)])
    if len(roots) < 3:
        return np.zeros(len(distances), bool)
    centre = np.median(roots)
    spread = np.median(np.abs(roots - centre)) / _NORMAL_MAD
    largest = np.sort(roots)[::-1][: len(roots) // 2]
    pvalues = special.stdtr(_MAD_EFFICIENCY * len(roots), -divide_or_zero(largest - centre, spread))
    levels = _FALSE_DISCOVERY_RATE * np.arange(1, len(largest) + 1) / len(roots)
    found = largest[pvalues <= levels]
    return np.cbrt(distances) >= found.min(initial=np.inf)
