"""Finding a row that outweighs all the others: a total, a slipped decimal, a code like -99.

In each column, the most extreme value has the ratio

    R = (what it adds to the sum of squares about the mean) / (the sum of squares of the others).

A row dominates if its ratios, summed over the responses or over the other columns, exceed

    _LEAST_RATIO + _RATIO_PER_COLUMN * columns.

Several wild values would hide each other. So those beyond two standard deviations are also set
aside together. They count if the mildest exceeds that limit against the rest of its column. Lesser
ratios of a group are not summed, as a few large units in a panel have them in every column.

Ratios that normal noise could give in so few rows do not count, and nor do columns that are mostly
zeros, such as indicators and rare species.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import stdtr

from tracereg.core.rows import Block
from tracereg.linalg.arrays import Array, Indices, divide_or_zero
from tracereg.linalg.columns import Columns

# Tuned on the tables of benchmarks.input_checks.
_LEAST_RATIO = 30.0
_RATIO_PER_COLUMN = 2.0
# The chance that a table of normal noise has a ratio that counts.
_LEVEL = 1e-4
# Of a column's variance. Equal values have more if they are under a fifth of the column.
_FAR_SQUARE = 4.0
# A column is searched only if its variance is this many times that in samples of its rows, which
# have about this many numbers and between these many rows.
_SUSPECT = 2.0
_SAMPLE_CELLS = 30_000
_SAMPLE_ROWS = 16, 256


class Dominant(NamedTuple):
    """The position of the row, and the column in which it stands out most, with its value there."""

    row: int
    column: int
    value: float


def in_columns(
    columns: Columns, weights: Array | None, squares: Array | None = None
) -> Dominant | None:
    """``squares`` are the columns' weighted sums of squares about their means, if known."""
    n = columns.length
    if n < 4 or not columns.width:
        return None
    size = min(n // 2, int(np.clip(_SAMPLE_CELLS // columns.width, *_SAMPLE_ROWS)))
    sample = columns.take(np.linspace(0, n - 1, 2 * size).astype(np.intp)).dense()
    typical = _typical_variances(sample)
    total_weight = n if weights is None else weights.sum()
    variances = _variances(columns, sample[0]) if squares is None else squares / total_weight
    is_dense = 2 * np.count_nonzero(sample, axis=0) > len(sample)
    suspect = np.flatnonzero(is_dense & (variances > _SUSPECT * typical))
    with np.errstate(divide="ignore"):
        rough_ratios = variances[suspect] / typical[suspect] - 1
    if 2 * rough_ratios.sum() < _LEAST_RATIO + _RATIO_PER_COLUMN * columns.width:
        return None
    values = np.vstack([chunk[:, suspect] for _, chunk in columns.stream(slice(0, n))])
    row, column = np.indices(values.shape).reshape(2, -1)
    cells = _Cells(row, suspect[column], values.ravel(), None if weights is None else weights[row])
    return _dominant(cells, columns.width)


def in_responses(block: Block, squares: Array | None) -> Dominant | None:
    if block.cell_weights is None:
        return in_columns(block.response, block.weights, squares)
    row, column = np.nonzero(block.cell_weights)
    weights = None if block.weights is None else block.weights[row]
    cells = _Cells(row, column, block.response.array()[row, column], weights)
    return _dominant(cells, block.response.width)


def in_table(block: Block) -> Dominant | None:
    """Among the rows of a table whose cells are the block's observations."""
    values = block.response.array()[:, 0]
    cells = _Cells(block.row_codes, block.column_codes, values, block.weights)
    return _dominant(cells, block.shape[1])


def _typical_variances(sample: Array) -> Array:
    """Without any one row, which one half of the sample lacks, or without a wild group."""
    of_halves = np.minimum(sample[::2].var(axis=0), sample[1::2].var(axis=0))
    terms = (sample - sample.mean(axis=0)) ** 2
    of_rest = sample.var(axis=0, where=terms <= _FAR_SQUARE * terms.mean(axis=0))
    return np.where(_LEAST_RATIO * of_rest < of_halves, of_rest, of_halves)


def _variances(columns: Columns, shift: Array) -> Array:
    sums = np.zeros(columns.width)
    squares = np.zeros(columns.width)
    for _, chunk in columns.stream(slice(0, columns.length), shift):
        sums += np.ones(len(chunk)) @ chunk
        squares += np.einsum("ij,ij->j", chunk, chunk)
    return squares / columns.length - (sums / columns.length) ** 2


class _Cells(NamedTuple):
    row: Indices
    column: Indices
    values: Array
    weights: Array | None


class _Spread(NamedTuple):
    """Each column's total weight, mean and sum of squares, and each cell's term in that."""

    totals: Array
    means: Array
    squares: Array
    terms: Array

    @classmethod
    def of(cls, cells: _Cells, weights: Array, width: int) -> _Spread:
        def by_column(values: Array) -> Array:
            return np.asarray(np.bincount(cells.column, values, width), float)

        totals = by_column(weights)
        means = divide_or_zero(by_column(weights * cells.values), totals)
        terms = weights * (cells.values - means[cells.column]) ** 2
        return cls(totals, means, by_column(terms), terms)


def _dominant(cells: _Cells, width: int) -> Dominant | None:
    column = cells.column
    counts = np.bincount(column, minlength=width)
    weights = np.ones(len(column)) if cells.weights is None else cells.weights
    _, _, squares, terms = _Spread.of(cells, weights, width)

    # Only values with more than half of their column's sum of squares can have a large ratio.
    far_squares = squares * np.minimum(_FAR_SQUARE / np.maximum(counts, 1), 0.5)
    far = np.flatnonzero(terms > far_squares[column])
    is_outweighed = 2 * np.bincount(column[far], terms[far], width) > squares
    is_dense = 2 * np.bincount(column, cells.values != 0, width) > counts
    far = far[(is_outweighed & is_dense)[column[far]]]
    if not len(far):
        return None

    def least_ratios(aside: Indices) -> Array:
        """For each of these cells, the least ratio to the rest among those in its column."""
        own = column[aside]
        kept = weights.copy()
        kept[aside] = 0
        rest = _Spread.of(cells, kept, width)
        df = (counts - np.bincount(own, minlength=width) - 1)[own]
        with np.errstate(divide="ignore", invalid="ignore"):
            shares = weights[aside] / (1 + weights[aside] / rest.totals[own])
            ratios = shares * (cells.values[aside] - rest.means[own]) ** 2 / rest.squares[own]
            chance = 2 * stdtr(df, -np.sqrt(ratios * df)) * len(terms)
        others_vary = rest.squares[own] > 1e-14 * squares[own]
        least = np.full(width, np.inf)
        np.minimum.at(least, own, np.where((chance < _LEVEL) & others_vary, ratios, 0))
        return least[own]

    limit = _LEAST_RATIO + _RATIO_PER_COLUMN * width
    ratios = least_ratios(far)
    ratios[ratios <= limit] = 0
    is_lone = 2 * terms[far] > squares[column[far]]
    if is_lone.any():
        ratios[is_lone] = np.maximum(ratios[is_lone], least_ratios(far[is_lone]))
    by_row = np.bincount(cells.row[far], ratios)
    row = int(by_row.argmax())
    if by_row[row] <= limit:
        return None
    worst = far[np.argmax(ratios * (cells.row[far] == row))]
    return Dominant(row, int(column[worst]), float(cells.values[worst]))
