"""The observed cells of a table, sorted as the sums over them need."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tracereg.core.rows import Block
from tracereg.core.solver import Working
from tracereg.linalg.arrays import Array, Indices, Mask
from tracereg.linalg.columns import Columns
from tracereg.linalg.grid import Grid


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

# With fewer cells, what those of a mostly empty column have in common may be chance.
_TELLING = 30
# Columns whose spreads differ by this factor are not in the same units.
OTHER_UNITS = 10.0


def are_telling(row_counts: Indices, column_counts: Indices) -> Mask:
    """Which columns have enough cells to show that they are constant, or have a limit."""
    over_half = np.count_nonzero(row_counts) // 2 + 1
    return column_counts >= min(_TELLING, max(2, int(over_half)))


@dataclass(frozen=True, eq=False)
class Cells:
    """Observed values on a grid, with positive weights and covariates (observations, terms)."""

    grid: Grid
    value: Array
    weight: Array
    exog: Array

    @classmethod
    def of(cls, block: Block, working: Working) -> Cells:
        key = block.row_codes * block.shape[1] + block.column_codes
        order = slice(None) if np.all(key[1:] >= key[:-1]) else np.argsort(key)
        row = np.ascontiguousarray(block.row_codes[order])
        column = np.ascontiguousarray(block.column_codes[order])
        weights = working.value_weights
        return cls(
            grid=Grid(row, column, block.shape),
            value=working.values[order],
            weight=np.ones(len(block)) if weights is None else weights[order],
            exog=block.covariates.array()[order],
        )

    def positions(self) -> Block:
        """The same cells with their covariates, to predict at."""
        block = Block.of_cells(self.grid.shape, self.grid.row, self.grid.column)
        return replace(block, covariates=Columns.of(self.exog))

    def select(self, keep: Mask) -> Cells:
        grid = Grid(self.grid.row[keep], self.grid.column[keep], self.grid.shape)
        return Cells(grid, self.value[keep], self.weight[keep], self.exog[keep])

    def compact(self) -> Cells:
        """The same observations in a table without the empty rows and columns."""
        rows = self.grid.row_counts > 0
        columns = self.grid.column_counts > 0
        if rows.all() and columns.all():
            return self
        row = np.cumsum(rows)[self.grid.row] - 1
        column = np.cumsum(columns)[self.grid.column] - 1
        return replace(self, grid=Grid(row, column, (int(rows.sum()), int(columns.sum()))))

    @cached_property
    def column_weights(self) -> Array:
        return self.grid.column_sums(self.weight)

    def parameters(self, rank: int, effects: Effects) -> int:
        """Of effects and factors. No row or column counts for more than it has cells."""
        by_row = np.minimum(self.grid.row_counts, rank + effects.rows).sum()
        by_column = np.minimum(self.grid.column_counts, rank + effects.columns).sum()
        return int(by_row + by_column - (rank + effects.rows) * (rank + effects.columns))

    def column_means(self, values: Array) -> Array:
        """Weighted means; an empty column gets the mean of all the values."""
        sums = self.grid.column_sums(self.weight * values)
        weights = self.column_weights
        overall = np.full(len(sums), sums.sum() / weights.sum())
        return np.divide(sums, weights, out=overall, where=weights > 0)
