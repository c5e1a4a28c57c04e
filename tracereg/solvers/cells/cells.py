"""The observed cells of a table, sorted as the sums over them need."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tracereg.core.rows import Block
from tracereg.core.solver import Working
from tracereg.linalg.arrays import Array, Indices, Mask
from tracereg.linalg.columns import Columns
from tracereg.linalg.grid import Grid, Range, cell_order
from tracereg.linalg.lazy import where_true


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
    """Observed values on a grid, with positive weights and covariates (observations, terms).

    If the values are less an offset, ``with_offset`` has them as they were observed. On a
    `BandedGrid` the arrays are `Banded`, so the solver uses them only in the ways of `lazy`.
    """

    grid: Grid
    value: Array
    weight: Array
    exog: Array
    with_offset: Array | None = None

    @classmethod
    def of(cls, block: Block, working: Working) -> Cells:
        key = block.row_codes * block.shape[1] + block.column_codes
        order: slice | Indices = slice(None)
        if np.any(key[1:] < key[:-1]):
            order = cell_order(block.row_codes, block.column_codes, block.shape)
        row = np.ascontiguousarray(block.row_codes[order])
        column = np.ascontiguousarray(block.column_codes[order])
        weights = working.value_weights
        return cls(
            grid=Grid(row, column, block.shape),
            value=working.values[order],
            weight=np.ones(len(block)) if weights is None else weights[order],
            exog=block.covariates.array()[order],
            with_offset=None if block.offset is None else block.response.array()[order, 0],
        )

    def positions(self) -> Block:
        """The same cells with their covariates, to predict at."""
        block = Block.of_cells(self.grid.shape, self.grid.row, self.grid.column)
        return replace(block, covariates=Columns.of(self.exog))

    def on_columns(self, keep: Mask) -> Cells:
        """Without covariates, in a table of the same shape."""
        is_kept = self.grid.at_columns(keep)
        value, weight = where_true(is_kept, self.value, self.weight)
        return Cells(self.grid.select(is_kept), value, weight, np.empty((len(value), 0)))

    def compact(self) -> Cells:
        """The same observations in a table without the empty rows and columns."""
        rows = self.grid.row_counts > 0
        columns = self.grid.column_counts > 0
        if rows.all() and columns.all():
            return self
        return replace(self, grid=self.grid.on_lines(rows, columns))

    @cached_property
    def range(self) -> Range:
        """Of each column, as observed."""
        return self.grid.column_range(self.observed)

    @property
    def observed(self) -> Array:
        return self.value if self.with_offset is None else self.with_offset

    @cached_property
    def row_weights(self) -> Array:
        return self.grid.row_sums(self.weight)

    @cached_property
    def column_weights(self) -> Array:
        return self.grid.column_sums(self.weight)

    def parameters(self, rank: int, effects: Effects) -> int:
        """Of effects and factors. No row or column counts for more than it has cells."""
        by_row = np.minimum(self.grid.row_counts, rank + effects.rows).sum()
        by_column = np.minimum(self.grid.column_counts, rank + effects.columns).sum()
        return int(by_row + by_column - (rank + effects.rows) * (rank + effects.columns))

    def explained(self, slopes: Array, centre: Array) -> Array:
        """The covariates' part of the values."""
        return (self.exog - centre) @ slopes

    def mean(self, values: Array) -> float:
        """Weighted, as are those of the columns."""
        return float(self.weight @ values / self.column_weights.sum())

    def column_means(self, values: Array) -> Array:
        """An empty column gets the mean of all the values."""
        sums = self.grid.column_sums(self.weight * values)
        weights = self.column_weights
        overall = np.full(len(sums), sums.sum() / weights.sum())
        return np.divide(sums, weights, out=overall, where=weights > 0)
