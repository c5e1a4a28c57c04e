"""Finding a row that outweighs all the others: a total, a slipped decimal, a code like -99.

In each column, the most extreme value has the ratio

    R = (what it adds to the sum of squares about the mean) / (the sum of squares of the others).

A row dominates if its ratios, summed over the responses or over the other columns, exceed

    _LEAST_RATIO + _RATIO_PER_COLUMN * columns.

Ratios that normal noise could give in so few rows do not count, and nor do columns that are mostly
zeros, such as indicators and rare species.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import stdtr

from tracereg.core.rows import Block
from tracereg.linalg.arrays import Array, Indices
from tracereg.linalg.columns import Columns

# Tuned on the tables of benchmarks.input_checks.
_LEAST_RATIO = 30.0
_RATIO_PER_COLUMN = 2.0
# The chance that a table of normal noise has a ratio that counts.
_LEVEL = 1e-4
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
    # One of two samples is free of any one row.
    typical = np.minimum(sample[::2].var(axis=0), sample[1::2].var(axis=0))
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


def _dominant(cells: _Cells, width: int) -> Dominant | None:
    column = cells.column
    counts = np.bincount(column, minlength=width)
    totals = counts if cells.weights is None else np.bincount(column, cells.weights, width)
    weights = 1.0 if cells.weights is None else cells.weights
    means = np.bincount(column, weights * cells.values, width) / np.where(totals > 0, totals, 1)
    terms = weights * (cells.values - means[column]) ** 2
    squares = np.bincount(column, terms, width)

    # Only a value with more than half of its column's sum of squares can have a large ratio.
    large = np.flatnonzero(2 * terms > squares[column])
    if not len(large):
        return None
    own = column[large]
    weight = 1.0 if cells.weights is None else cells.weights[large]
    with np.errstate(divide="ignore", invalid="ignore"):
        added = terms[large] / (1 - weight / totals[own])
        ratios = added / (squares[own] - added)
        df = counts[own] - 2
        chance = 2 * stdtr(df, -np.sqrt(ratios * df)) * len(terms)
    is_dense = 2 * np.bincount(column, cells.values != 0, width) > counts
    others_vary = squares[own] - added > 1e-14 * squares[own]
    ratios = np.where((chance < _LEVEL) & is_dense[own] & others_vary, ratios, 0)

    by_row = np.bincount(cells.row[large], ratios)
    row = int(by_row.argmax())
    if by_row[row] <= _LEAST_RATIO + _RATIO_PER_COLUMN * width:
        return None
    worst = large[np.argmax(ratios * (cells.row[large] == row))]
    return Dominant(row, int(column[worst]), float(cells.values[worst]))
