"""Learning the probabilities of a table's categories, from fits that did not see them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from tracereg.core.rows import Block
from tracereg.estimates.categories import Category
from tracereg.estimates.table import TableDetail
from tracereg.inference.resampling import Problem, Refitter
from tracereg.linalg.arrays import EPS, Array, Indices
from tracereg.solvers.cells.filling import filled_table, observed_table
from tracereg.solvers.dependence.layout import MOST_ENTRIES

_FOLDS = 5
# Folds are fitted until a typical category has had so many cells held out.
_ENOUGH_CELLS = 400
_MOST_CELLS = 5000
# Of the prior on each intercept, and on what the slopes share.
_SHARED_VARIANCE = 9.0
# The prior on the slope of the votes.
_VOTE_SLOPE = 0.3
_VOTE_VARIANCE = 0.25
_STEPS = 30
_SETTLED = 1e-4


def as_one_column(block: Block, categories: Sequence[Category]) -> Block:
    """With all contrasts of a category in the place of its first, so that they stay together."""
    first = np.arange(block.shape[1])
    for category in categories:
        first[category.columns] = category.start
    return replace(block, column=first[block.column_codes])


def cell_units(block: Block, categories: Sequence[Category]) -> Indices:
    """Numbers the user's cells."""
    cells = block.row_codes * block.shape[1] + as_one_column(block, categories).column_codes
    return np.unique(cells, return_inverse=True)[1]


def calibrated(
    refitter: Refitter[TableDetail], problem: Problem, categories: Sequence[Category]
) -> tuple[Category, ...]:
    block, options = problem
    observed = observed_table(block)
    true_codes = [category.codes_in(observed) for category in categories]
    # The folds run diagonally, so each hides a few cells of every row and of every category.
    turn = np.full(block.shape[1], -1)
    for number, category in enumerate(categories):
        turn[category.columns] = number
    own_turn = turn[block.column_codes]
    row_turn = np.random.default_rng(0).permutation(block.shape[0])[block.row_codes]
    fold = np.where(own_turn < 0, -1, (row_turn + own_turn) % _FOLDS)

    typical = np.median([category.counts.sum() for category in categories])
    count = int(np.ceil(_FOLDS * min(_ENOUGH_CELLS / max(typical, 1), 1)))
    folds = [number for number in range(count) if 0 < np.sum(fold == number) < len(fold)]
    training = (Problem(block.take(np.flatnonzero(fold != x)), options) for x in folds)
    has_votes = block.shape[1] <= MOST_ENTRIES
    held_out: list[list[_HeldOut]] = [[] for _ in categories]
    refits = refitter.fit_each(training, len(folds), "Calibrating")
    for number, refit in zip(folds, refits, strict=True):
        seen = block.take(np.flatnonzero(fold != number))
        given = observed_table(seen)
        filled = filled_table(seen, None, refit.means)
        for found, category, codes in zip(held_out, categories, true_codes, strict=True):
            voting = category.codes_in(given)
            is_known = ~np.isnan(filled[:, category.start]) & (voting >= 0).any()
            rows = np.flatnonzero((voting < 0) & (codes >= 0) & is_known)[:_MOST_CELLS]
            scores = category.scores(filled[rows, category.columns])
            votes = category.votes(filled, voting, rows) if has_votes and len(rows) else 0 * scores
            found.append(_HeldOut(codes[rows], scores, votes))
    return tuple(
        _learned(x, found, has_votes) for x, found in zip(categories, held_out, strict=True)
    )


class _HeldOut(NamedTuple):
    codes: Indices
    scores: Array
    votes: Array


def _learned(category: Category, folds: list[_HeldOut], has_votes: bool) -> Category:
    none = np.zeros((0, len(category.shares)))
    empty = _HeldOut(np.zeros(0, np.intp), none, none)
    codes, scores, votes = map(np.concatenate, zip(empty, *folds, strict=True))
    return replace(
        category,
        calibration=_calibration(category, codes, [scores]),
        with_votes=_calibration(category, codes, [scores, votes]) if has_votes else None,
    )


def _calibration(category: Category, codes: Indices, features: list[Array]) -> Array:
    """The posterior mode of each code's intercept and slopes, by Newton's method.

    Without data the scores have the slope 1. Where the codes are told apart well, discriminant
    analysis raises all their slopes together, and lowers each intercept by half the score that its
    own numbers have. The prior allows for both.

    The held-out cells have a chance mix of the codes. As in a case-control study, that is an offset
    of the intercepts here, and no part of those that are returned.
    """
    size = len(category.shares)
    terms = 1 + len(features)
    own_scores = category.scores(category.numbers).diagonal()
    covariances = [
        _SHARED_VARIANCE * np.eye(size) + np.outer(own_scores, own_scores) / 4,
        _SHARED_VARIANCE + np.eye(size),
        _VOTE_VARIANCE * (1 + np.eye(size) / size),
    ]
    precision = np.linalg.inv(block_diag(*covariances[:terms]))
    prior_mean = np.repeat([0.0, 1.0, _VOTE_SLOPE][:terms], size)
    design = np.hstack([np.ones((len(codes), size)), *features])
    events = codes[:, None] == np.arange(size)
    held_out_shares = (events.sum(axis=0) + category.shares) / (len(codes) + 1)
    offset = np.zeros((terms, size))
    offset[0] = np.log(held_out_shares / category.shares)

    def chances_at(values: Array) -> Array:
        return category.code_probabilities(features, values.reshape(terms, size) + offset)

    def log_posterior(values: Array) -> float:
        away = values - prior_mean
        log_likelihood = np.log(chances_at(values)[events] + EPS**2).sum()
        return float(log_likelihood - away @ precision @ away / 2)

    values: Array = prior_mean
    for _ in range(_STEPS):
        chances = chances_at(values)
        gradient = np.sum(design * np.tile(events - chances, terms), axis=0)
        gradient -= precision @ (values - prior_mean)
        weighted = design * np.tile(chances, terms)
        information = (weighted.T @ design) * np.tile(np.eye(size), (terms, terms))
        step = np.linalg.solve(information - weighted.T @ weighted + precision, gradient)
        if step @ gradient < _SETTLED:
            break
        before = log_posterior(values)
        while log_posterior(values + step) < before:
            step /= 2
        values = values + step
    return values.reshape(terms, size)
