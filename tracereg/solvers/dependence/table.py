"""The observed cells and their low-rank fit as dense arrays, with any times in their order."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tracereg.core.estimate import ByCell, Estimate
from tracereg.core.options import Options
from tracereg.core.rows import Block
from tracereg.estimates.table import TableDetail
from tracereg.linalg.arrays import Array, Indices, Mask
from tracereg.solvers.cells.cells import OTHER_UNITS, Cells


class Line(NamedTuple):
    """For each row, or each column: its place in the user's table, and whether it has factors or
    any cells. A constant column has cells but no factors."""

    place: Indices
    is_fitted: Mask
    is_empty: Mask


@dataclass(frozen=True, eq=False)
class DenseTable:
    """``values`` are less the covariates' part, and NaN in the holes. ``weights`` are each cell's
    total, and None if the cells have the same."""

    estimate: Estimate[TableDetail]
    values: Array
    weights: Array | None
    unit_weight: float
    rows: Line
    columns: Line

    @classmethod
    def of(cls, cells: Cells, estimate: Estimate[TableDetail], options: Options) -> DenseTable:
        detail = estimate.detail
        grid = cells.grid
        rows = _line(options.row_order, detail.rows.block, detail.row_counts)
        columns = _line(options.column_order, detail.columns.block, detail.column_counts)
        values = cells.value
        if cells.exog.shape[1]:
            values = values - detail.covariate_part(estimate.coefficients, cells.positions())
        in_order = np.ix_(rows.place, columns.place)
        weights = np.asarray(grid.matrix(cells.weight))[in_order]
        sums = np.asarray(grid.matrix(cells.weight * values))[in_order]
        unit = float(cells.weight[0])
        return cls(
            estimate=estimate,
            values=np.divide(sums, weights, out=np.full(grid.shape, np.nan), where=weights > 0),
            weights=None if np.all((weights == unit) | (weights == 0)) else weights,
            unit_weight=unit,
            rows=rows,
            columns=columns,
        )

    @property
    def positions(self) -> Indices:
        """The flat position of each cell."""
        return np.arange(self.values.size).reshape(self.values.shape)

    @cached_property
    def is_hole(self) -> Mask:
        return np.isnan(self.values)

    @cached_property
    def fitted(self) -> Array:
        detail = self.estimate.detail
        standard = detail.rows.mean[self.rows.place] @ detail.columns.mean[self.columns.place].T
        return detail.centre[self.columns.place] + self.scale * standard

    @property
    def completed(self) -> Array:
        return np.where(self.is_hole, self.fitted, self.values)

    @cached_property
    def noise(self) -> Array:
        """Each cell's variance at a weight of 1."""
        noise = self.estimate.noise
        assert noise.by_column is not None
        by_row = (
            np.ones(len(self.values)) if noise.by_row is None else noise.by_row[self.rows.place]
        )
        return np.outer(by_row, noise.by_column[self.columns.place])

    @property
    def scale(self) -> Array:
        return self.estimate.detail.scale[self.columns.place]

    @property
    def has_one_unit(self) -> bool:
        scale = self.scale[self.columns.is_fitted]
        return bool(scale.max() <= OTHER_UNITS * scale.min())

    @property
    def centred(self) -> Array:
        """The columns that vary, less their levels and in comparable units."""
        levels = self.estimate.detail.column_levels[self.columns.place]
        centred = (self.values - levels) / (1.0 if self.has_one_unit else self.scale)
        return centred[:, self.columns.is_fitted]

    def mean_variances(self, cells: Indices) -> Array:
        """Those of the low-rank fit, at these flat positions."""
        return self.estimate.detail.table_variances(self._block(cells))

    def by_cell(self, cells: Indices, values: Array) -> ByCell:
        return ByCell.of(self._block(cells), values)

    def _block(self, cells: Indices) -> Block:
        height, width = self.values.shape
        row, column = np.divmod(cells, width)
        return Block.of_cells((height, width), self.rows.place[row], self.columns.place[column])


def _line(order: Indices | None, block: Indices, counts: Indices) -> Line:
    place = np.arange(len(counts)) if order is None else order
    return Line(place, is_fitted=block[place] >= 0, is_empty=counts[place] == 0)
