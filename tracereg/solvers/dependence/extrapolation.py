"""Draws of an entry whose holes lie where it was hardly ever observed, such as all of one group.

In each direction, a step of EM closes the share of its distance that the observed lines have of the
information. Where that is next to none, every refit stays at the fills from which it started, and
the draws would agree on what the data do not tell.

So such an entry is drawn again, from its regression on the rest of its window in the lines that
have it. The coefficients get the error of that regression, which is their prior's without data.
A series keeps its draws and only gains that error, since across a long gap in a trend the
regression alone is too sure.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf

from tracereg.linalg.arrays import Array, Mask
from tracereg.linalg.holes import Holes
from tracereg.solvers.dependence.lines import Lines

# With a smaller share of the information, EM stops over four of its last steps short of the end.
_LEAST_SHARE = 0.2
# Entries that are missing together hold each other back, so they are drawn more than once.
_ROUNDS = 3


def extrapolated(drawn: Lines, prior_lines: float) -> list[int]:
    """The places of the entries in question, in lines with draws in their holes."""
    windows = drawn.moments().windows
    design = np.column_stack([windows, np.ones(len(windows))])
    total = design.T @ design + prior_lines * np.eye(design.shape[1])
    places = []
    for place in np.unique(drawn.holes.place).tolist():
        in_holes = design[_lacks(drawn.holes, place)]
        surplus = (1 - _LEAST_SHARE) * total - in_holes.T @ in_holes
        others = np.delete(np.arange(len(total)), place)
        _, is_indefinite = dpotrf(surplus[np.ix_(others, others)])
        if is_indefinite and len(in_holes) < len(design):
            places.append(place)
    return places


def redrawn(
    drawn: Lines,
    places: Sequence[int],
    draw_errors: Callable[[], Array],
    prior_lines: float,
    rng: np.random.Generator,
) -> Lines:
    """For independent lines. ``draw_errors`` gives each hole an error, in units of the noise."""
    for _ in range(_ROUNDS):
        errors = draw_errors()
        for place in places:
            found = _regression(drawn, place, prior_lines, rng)
            is_own = drawn.holes.place == place
            changes = (found.error - found.residuals)[drawn.holes.line] + found.sigma * errors
            drawn = drawn.with_holes(drawn.in_holes + is_own * changes)
    return drawn


def widened(
    drawn: Lines, places: Sequence[int], prior_lines: float, rng: np.random.Generator
) -> Lines:
    """For a series. The error of each regression passes through the entry's own autoregression."""
    holes = drawn.holes
    changes = np.zeros(len(holes.line))
    for place in places:
        found = _regression(drawn, place, prior_lines, rng)
        own_filter = np.insert(-found.slopes, place, 1)[place :: holes.shape[1]]
        is_own = (holes.place == place) & (holes.line >= holes.lags)
        line = holes.line[is_own]
        own = Holes(line, np.zeros_like(line), (holes.shape[0], 1), holes.lags)
        initial = np.zeros((holes.lags, holes.lags))
        factor = own.factor(np.outer(own_filter, own_filter), np.ones(len(found.error)), initial)
        changes[is_own] = factor.solve(np.convolve(found.error, own_filter[::-1])[line])
    return drawn.with_holes(drawn.in_holes + changes)


def _lacks(holes: Holes, place: int) -> Mask:
    """Whether each window's latest line has a hole in this place."""
    is_hole = np.zeros(holes.shape[0], bool)
    is_hole[holes.line[holes.place == place]] = True
    return is_hole[holes.lags :]


class _Regression(NamedTuple):
    """``error`` is a draw of that of each window's fitted value, and ``sigma`` is a draw too."""

    slopes: Array
    residuals: Array
    error: Array
    sigma: float


def _regression(
    drawn: Lines, place: int, prior_lines: float, rng: np.random.Generator
) -> _Regression:
    """Of an entry on the rest of its window, where the entry was observed."""
    windows = drawn.moments().windows
    is_known = ~_lacks(drawn.holes, place)
    design = np.column_stack([np.delete(windows, place, axis=1), np.ones(len(windows))])
    known = design[is_known]
    penalty = np.append(np.full(design.shape[1] - 1, prior_lines), 0)
    inverse = np.linalg.inv(known.T @ known + np.diag(penalty))
    mapping = inverse @ known.T
    coefficients = mapping @ windows[is_known, place]
    residuals = windows[:, place] - design @ coefficients
    squares = residuals[is_known] ** 2
    leverage = np.einsum("ij,ji->i", known, mapping)
    variance = squares.sum() / rng.chisquare(max(len(known) - leverage.sum(), 1))

    # A line's own residual allows for unequal noise, but lacks the share that is its leverage.
    noise = np.sqrt(squares + leverage * variance) * rng.standard_normal(len(known))
    of_prior = np.sqrt(penalty * variance) * rng.standard_normal(len(penalty))
    error = design @ (mapping @ noise + inverse @ of_prior)
    return _Regression(coefficients[:-1], residuals, error, float(np.sqrt(variance)))
