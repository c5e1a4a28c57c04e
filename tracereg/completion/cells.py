"""The observations that every form of input becomes."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tracereg.completion.grid import Grid
from tracereg.linalg.arrays import Array
from tracereg.records import record


@dataclass(frozen=True)
class Effects:
    """Which additive effects the model has. Either kind brings an intercept with it."""

    rows: bool
    columns: bool

    @property
    def intercept(self) -> bool:
        return self.rows or self.columns


EFFECTS = {
    "both": Effects(rows=True, columns=True),
    "rows": Effects(rows=True, columns=False),
    "columns": Effects(rows=False, columns=True),
    "none": Effects(rows=False, columns=False),
}


@record("completion_cells")
class Cells:
    """Observed values on a grid, with positive weights and covariates (observations, terms)."""

    grid: Grid
    value: Array
    weight: Array
    exog: Array

    def select(self, keep: Array) -> Cells:
        grid = Grid(self.grid.row[keep], self.grid.column[keep], self.grid.shape)
        return Cells(grid, self.value[keep], self.weight[keep], self.exog[keep])

    def compact(self) -> Cells:
        """The same observations in a table without the empty rows and columns."""
        rows, columns = self.grid.row_counts > 0, self.grid.column_counts > 0
        if rows.all() and columns.all():
            return self
        row, column = np.cumsum(rows)[self.grid.row] - 1, np.cumsum(columns)[self.grid.column] - 1
        grid = Grid(row, column, (int(rows.sum()), int(columns.sum())))
        return Cells(grid, self.value, self.weight, self.exog)

    def take_rows(self, rows: Array) -> Cells:
        """A table of the given rows, in which a row taken twice counts as two rows."""
        counts = self.grid.row_counts[rows]
        row = np.repeat(np.arange(len(rows)), counts)
        taken = np.arange(len(row)) + (self.grid.starts[rows] - np.cumsum(counts) + counts)[row]
        grid = Grid(row, self.grid.column[taken], (len(rows), self.grid.shape[1]))
        return Cells(grid, self.value[taken], self.weight[taken], self.exog[taken])

    @cached_property
    def column_weights(self) -> Array:
        return self.grid.column_sums(self.weight)

    def column_means(self, values: Array) -> Array:
        """Weighted means; an empty column gets the mean of all the values."""
        sums, weights = self.grid.column_sums(self.weight * values), self.column_weights
        overall = np.full(len(sums), sums.sum() / weights.sum())
        return np.divide(sums, weights, out=overall, where=weights > 0)


def sort_cells(
    row: Array, column: Array, shape: tuple[int, int], value: Array, weight: Array, exog: Array
) -> tuple[Cells, Array | None]:
    """Observations in the grid's order, and where each stood in the input if it has moved."""
    row, column = np.asarray(row, np.int64), np.asarray(column, np.int64)
    key = row * shape[1] + column
    moved = None if np.all(key[1:] >= key[:-1]) else np.argsort(key)
    order = slice(None) if moved is None else moved
    grid = Grid(np.ascontiguousarray(row[order]), np.ascontiguousarray(column[order]), shape)
    return Cells(grid, value[order], weight[order], exog[order]), moved
