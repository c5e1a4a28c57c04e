"""Telling a series from independent rows that were sorted, which makes them look serial.

Sorted rows have no time index, and their predictors are a smooth function of the order plus
independent noise, so that a step of two rows is no longer than a step of one.

A predictor that seldom changes may be an intervention in a series, or a factor by whose levels the
rows are stored. A series goes on across such a change. Rows that are sorted within the levels start
over there: their outcome jumps back, against the trend that it has in each level. So may a series,
but its responses wander within the levels, where sorted ones are monotone or a trend plus noise.
"""

from __future__ import annotations

from math import ceil

import numpy as np
from scipy import special

from tracereg.linalg.arrays import Array, Indices, Mask
from tracereg.solvers.noise.stretches import Stretch

# About three standard errors of the ratio of mean steps, times the root of their number.
_RATIO_MARGIN = 1.7
# The chance that a series is taken to start over.
_LEVEL = 0.002


def is_sorted(sample: Stretch, width: int) -> bool:
    """Whether the responses themselves show it. ``width`` is that of the design."""
    if sample.have_times:
        return False
    design, responses = np.hsplit(sample.values, [width])
    if _is_monotone(np.diff(responses, axis=0)).any() and may_be_sorted(sample, width):
        return True
    changes = np.diff(design, axis=0) != 0
    # The levels of such a column last longer, on average, than the root of the number of rows.
    is_stepwise = changes.sum(axis=0) < np.sqrt(len(design))
    if not is_stepwise.any():
        return False
    is_stepwise &= _is_serial(design, np.ones(len(design), bool))
    starts = 1 + np.flatnonzero(changes[:, is_stepwise].any(axis=1))
    others = design[:, ~is_stepwise]
    if not _start_over(responses, starts) or _are_mostly_serial(others, sample.follows):
        return False
    in_level = sample.follows.copy()
    in_level[starts] = False
    has_key = _is_monotone(np.diff(responses, axis=0)[in_level[1:]]).any()
    return bool(has_key) or not _are_mostly_serial(responses, in_level)


def may_be_sorted(sample: Stretch, width: int) -> bool:
    """Whether the predictors leave it open."""
    design = sample.values[:, :width]
    return not (sample.have_times or _are_mostly_serial(design, sample.follows))


def _is_monotone(steps: Array) -> Mask:
    return np.any(steps > 0, axis=0) != np.any(steps < 0, axis=0)


def _are_mostly_serial(columns: Array, follows: Mask) -> bool:
    varying = columns[:, np.ptp(columns, axis=0) > 0]
    return bool(2 * _is_serial(varying, follows).sum() > varying.shape[1])


def _is_serial(columns: Array, follows: Mask) -> Mask:
    """Whether steps of two rows are longer than those of one, or neighbours are always equal."""
    ranks = _ranks(columns)
    in_a_row = follows[1:-1] & follows[2:]
    by_one = np.abs(ranks[1:-1] - ranks[:-2]) + np.abs(ranks[2:] - ranks[1:-1])
    by_two = np.abs(ranks[2:] - ranks[:-2])
    least_ratio = 1 + _RATIO_MARGIN / np.sqrt(max(in_a_row.sum(), 1))
    return by_two[in_a_row].sum(axis=0) >= least_ratio * by_one[in_a_row].sum(axis=0) / 2


def _ranks(columns: Array) -> Array:
    """Ranks give skewed columns no more say than others."""
    ranks = np.empty(columns.shape)
    for position, column in enumerate(columns.T):
        ranks[:, position] = np.searchsorted(np.sort(column), column)
    return ranks


def _start_over(responses: Array, starts: Indices) -> bool:
    """Whether the combination of responses that rises most within the levels falls at their
    ``starts``, by more than it moves at other rows, and is serial mostly because of that rise."""
    count = len(responses)
    bounds = np.r_[0, starts, count]
    lengths = np.diff(bounds)
    window = ceil(np.sqrt(lengths.mean()) / 2)
    level = np.repeat(np.arange(len(lengths)), lengths)
    since_start = np.arange(count) - bounds[level]
    until_end = lengths[level] - since_start
    # The rows that measure the jumps have no say in the combination, which would favour them.
    is_inner = (since_start >= window) & (until_end > window)
    position = (since_start + 0.5) / lengths[level] - 0.5
    ranks = _ranks(responses)
    scores = ranks @ ((position * is_inner) @ ranks)
    within = scores - (np.bincount(level, scores) / lengths)[level]
    rest = within - position * (position @ within) / (position @ position)
    if rest[1:] @ rest[:-1] > within[1:] @ within[:-1] / 2:
        return False

    sums = np.convolve(scores, np.ones(window), "valid")
    jumps = np.full(count + 1, np.nan)
    jumps[window : count + 1 - window] = sums[window:] - sums[:-window]
    at_starts = jumps[starts][~np.isnan(jumps[starts])]
    elsewhere = jumps[:-1][is_inner]
    if not (len(at_starts) and len(elsewhere)):
        return False
    error = np.sqrt(np.mean(elsewhere**2) / len(at_starts))
    return bool(at_starts.mean() < special.stdtrit(len(elsewhere) / window, _LEVEL) * error)
