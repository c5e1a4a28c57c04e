"""Learning the probabilities of a table's categories, from fits that did not see them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

from tracereg.core.rows import Block
from tracereg.estimates.categories import Category
from tracereg.estimates.table import TableDetail
from tracereg.inference.resampling import Problem, Refitter
from tracereg.linalg.arrays import EPS, Array, Indices
from tracereg.solvers.cells.filling import observed_table

_FOLDS = 5
# Folds are fitted until a typical category has had so many cells held out.
_ENOUGH_CELLS = 400
# Of the prior on each intercept, and on what the slopes share.
_SHARED_VARIANCE = 9.0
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
    # Each row loses its categories in turn, and each category its rows.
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
    predicted = np.full(block.shape, np.nan)
    for number, refit in zip(
        folds, refitter.fit_each(training, len(folds), "Calibrating"), strict=True
    ):
        hidden = block.take(np.flatnonzero(fold == number))
        predicted[hidden.row, hidden.column] = refit.means(hidden)[:, 0]

    found = []
    for category in categories:
        rows = ~np.isnan(predicted[:, category.columns]).any(axis=1)
        codes = category.codes_of(observed[rows, category.columns])
        scores = category.scores(predicted[rows, category.columns])
        found.append(replace(category, calibration=_calibration(category, codes, scores)))
    return tuple(found)


def _calibration(category: Category, codes: Indices, scores: Array) -> Array:
    """The posterior mode of each code's intercept and slope, by Newton's method.

    Without data the slopes are 1. Where the codes are told apart well, discriminant analysis raises
    all slopes together, and lowers each intercept by half the score that its own numbers have.
    """
    size = len(category.shares)
    own_scores = category.scores(category.numbers).diagonal()
    of_intercepts = _SHARED_VARIANCE * np.eye(size) + np.outer(own_scores, own_scores) / 4
    of_slopes = _SHARED_VARIANCE + np.eye(size)
    precision = np.linalg.inv(block_diag(of_intercepts, of_slopes))
    prior_mean = np.repeat([0.0, 1.0], size)
    design = np.hstack([np.ones(scores.shape), scores])
    events = codes[:, None] == np.arange(size)

    def log_posterior(values: Array) -> float:
        chances = category.code_probabilities(scores, values.reshape(2, size))[events]
        away = values - prior_mean
        return float(np.log(chances + EPS**2).sum() - away @ precision @ away / 2)

    values: Array = prior_mean
    for _ in range(_STEPS):
        chances = category.code_probabilities(scores, values.reshape(2, size))
        gradient = np.sum(design * np.tile(events - chances, 2), axis=0)
        gradient -= precision @ (values - prior_mean)
        weighted = design * np.tile(chances, 2)
        information = (weighted.T @ design) * np.tile(np.eye(size), (2, 2)) - weighted.T @ weighted
        step = np.linalg.solve(information + precision, gradient)
        if step @ gradient < _SETTLED:
            break
        before = log_posterior(values)
        while log_posterior(values + step) < before:
            step /= 2
        values = values + step
    return values.reshape(2, size)
