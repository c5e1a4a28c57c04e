"""Distances of rows from the middle that outliers cannot mask, and which of them are too large.

The cube root of a Mahalanobis distance is close to normal (Wilson and Hilferty). Its median and
spread are taken from the rows themselves, which allows for tails that are heavier throughout.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import special

from tracereg.linalg.arrays import EPS, Array, Indices, Mask, divide_or_zero, row_squares, thinned
from tracereg.linalg.columns import chunks
from tracereg.linalg.threads import serial_blas

_FALSE_DISCOVERY_RATE = 0.05
# As in the reweighted MCD: the share of rows in the core, and of normal rows called remote.
_CORE = 0.75
_REMOTE = 0.025
_DIRECTIONS = 100
# More columns than this are scaled, but their correlations are not learned.
_MOST_WHITENED = 500
# The medians of long columns are taken from about this many rows.
_ROWS_FOR_MEDIANS = 5000
# The median absolute deviation of a standard normal, and the share of the rows that it is worth.
_NORMAL_MAD = 0.6745
_MAD_EFFICIENCY = 0.37


class Standardized(NamedTuple):
    """About their medians, in ``spreads``; NaN where missing, and 0 where there is no spread."""

    values: Array
    spreads: Array


def standardized(values: Array) -> Standardized:
    some = thinned(values, _ROWS_FOR_MEDIANS)
    if np.isnan(some).any():
        centres = np.ma.median(np.ma.masked_invalid(some), axis=0).filled(0)
        deviations = np.ma.median(np.ma.masked_invalid(np.abs(some - centres)), axis=0).filled(0)
    else:
        centres = np.median(some, axis=0)
        deviations = np.median(np.abs(some - centres), axis=0)
    spreads = deviations / _NORMAL_MAD
    return Standardized(divide_or_zero(values - centres, spreads), spreads)


def standardized_within(values: Array, groups: Indices) -> Standardized:
    """Of one column, with a median and a spread for each group; NaN if it has no spread."""
    centred = values - _group_medians(values, groups)
    spreads = _group_medians(np.abs(centred), groups) / _NORMAL_MAD
    spreads[spreads == 0] = np.nan
    return Standardized((centred / spreads)[:, None], spreads[:, None])


def _group_medians(values: Array, groups: Indices) -> Array:
    """For each value, that of its group."""
    ordered = values[np.lexsort((values, groups))]
    counts = np.bincount(groups)
    starts = (np.cumsum(counts) - counts)[groups]
    return (ordered[starts + (counts[groups] - 1) // 2] + ordered[starts + counts[groups] // 2]) / 2


@serial_blas()
def whitening(values: Array, among: Mask) -> Array | None:
    """W that gives some rows' ``values @ W`` about the cross-products I. It is None where there are
    too few rows for that, or holes."""
    known = ~np.isnan(values)
    rows = values[among & known.any(axis=1)]
    width = np.count_nonzero(np.nan_to_num(rows).any(axis=0))
    if not 1 < width <= min(len(rows) / 2, _MOST_WHITENED) or np.isnan(rows).any():
        return None
    products = rows.T @ rows
    # Few rows draw the correlations towards zero.
    products += np.diag(products.diagonal() * width / len(rows) + EPS)
    return np.linalg.inv(np.linalg.cholesky(products)).T


@serial_blas()
def distances(values: Array, among: Mask | None) -> Array:
    """Mean squares, once the columns are freed of their correlations ``among`` some rows.

    Each of those is judged by the others alone. A row with nothing to go by has NaN.
    """
    whitener = None if among is None else whitening(values, among)
    counts = np.count_nonzero(~np.isnan(values), axis=1)
    values = np.nan_to_num(values)
    squares = row_squares(values if whitener is None else values @ whitener)
    if among is not None and whitener is not None:
        squares /= np.where(among, 1 - squares, 1.0)
    return squares / np.where(counts, counts, np.nan)


def _pvalues(squares: Array) -> Array:
    """Of the distances that are known; 1 for the others."""
    roots = np.cbrt(squares)
    known = roots[~np.isnan(roots)]
    pvalues = np.ones(len(roots))
    if len(known) > 2:
        middle = np.median(known)
        spread = np.median(np.abs(known - middle)) / _NORMAL_MAD
        scores = divide_or_zero(roots - middle, spread)
        if not middle:  # Most rows fit exactly.
            scores[roots > 0] = np.inf
        far = scores > 1
        pvalues[far] = special.stdtr(_MAD_EFFICIENCY * len(known), -scores[far])
    return pvalues


def outlying(values: Array, among: Mask) -> Mask:
    """By Benjamini and Hochberg's procedure, so that clean data seldom have any."""
    pvalues = _pvalues(distances(values, among))
    ordered = np.sort(pvalues)
    levels = _FALSE_DISCOVERY_RATE * np.arange(1, len(ordered) + 1) / len(ordered)
    return pvalues <= ordered[ordered <= levels].max(initial=-1)


class Centre(NamedTuple):
    """The most concentrated rows, and those that lie well outside them."""

    core: Mask
    remote: Mask


def centre(values: Array) -> Centre:
    """By Rousseeuw's concentration steps, from the half that stands out least."""
    squares = _outlyingness(values)
    for share in (0.5, _CORE, _CORE):
        core = ~(squares > np.quantile(np.nan_to_num(squares), share))
        squares = distances(values, core)
    return Centre(core, remote=_pvalues(squares) < _REMOTE)


@serial_blas()
def _outlyingness(values: Array) -> Array:
    """Stahel and Donoho's: the furthest that a row stands from the median in any direction.

    The directions tried are the columns, and those in which some of the rows lie once all are
    whitened. A tight cluster can hide in every column, but not in its own direction.
    """
    filled = np.nan_to_num(values)
    mean = filled.mean(axis=0)
    whitener = whitening(values - mean, np.ones(len(values), bool))
    if whitener is None:
        return distances(values, among=None)
    furthest = np.abs(filled).max(axis=1)
    some = thinned(filled, _DIRECTIONS) - mean
    directions = whitener @ (some @ whitener).T
    for columns in chunks(directions.shape[1], len(values), least=8):
        scores = np.abs(standardized(filled @ directions[:, columns]).values)
        furthest = np.maximum(furthest, scores.max(axis=1))
    return furthest
