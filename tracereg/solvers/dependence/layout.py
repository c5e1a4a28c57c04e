"""How a table is cut into the lines of the Gaussian model.

===================================== ================ =========================================
The table                             A line is        Order enters through
===================================== ================ =========================================
has no order                          a row
has few times, for its units          a unit's series  the prior's target
has many times                        one time         the lags
is too large for those, or weighted   one residual     the lags, with the series end to end
===================================== ================ =========================================
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tracereg.linalg.arrays import Array, Indices, Mask
from tracereg.linalg.holes import Holes
from tracereg.solvers.dependence.lines import Lines
from tracereg.solvers.dependence.order import Order
from tracereg.solvers.dependence.table import DenseTable
from tracereg.solvers.dependence.wishart import serial_kernels

MOST_ENTRIES = 200
# The operations that one step may spend on the holes: a constant, plus so many for each cell.
_FREE_WORK = 1e8
_WORK_PER_CELL = 2000
# Tuned on the panels and series of benchmarks.completion_order.
# Times in columns are entries up to this many for each unit. Times in rows need a unit for each,
# as the columns beside them are more often different variables.
_TIMES_PER_UNIT = 8
_LINES_PER_LAG = 15
_MOST_LAGS = 2
_FEWEST_LINES = 4
# Of the low-rank fit's scale, for an entry that does not vary.
_LEAST_SPREAD = 1e-6


@dataclass(frozen=True, eq=False)
class Layout:
    """The lines are ``(values.flat[cells] - centre) / scale``.

    ``kernels`` are those of entries in order. With ``is_residual`` the centre is the low-rank fit.
    """

    cells: Indices
    centre: Array
    scale: Array
    holes: Holes
    kernels: Array | None = None
    has_rows: bool = False
    is_residual: bool = False

    @property
    def hole_cells(self) -> Indices:
        return self.cells[self.holes.line, self.holes.place]

    @property
    def hole_scale(self) -> Array:
        return self._in_holes(self.scale)

    def restored(self, in_holes: Array) -> Array:
        return self._in_holes(self.centre) + self.hole_scale * in_holes

    def lines(self, table: DenseTable) -> Lines:
        """As the low-rank fit fills them."""
        values = (table.completed.take(self.cells) - self.centre) / self.scale
        variances = table.noise.take(self.hole_cells) / table.unit_weight / self.hole_scale**2
        return Lines.of(self.holes, values, variances)

    def _in_holes(self, values: Array) -> Array:
        return np.broadcast_to(values, self.cells.shape)[self.holes.line, self.holes.place]


def layout_for(table: DenseTable, order: Order) -> Layout | None:
    is_connected = table.estimate.detail.rows.block.max() <= 0
    if table.weights is None and is_connected and (layout := _of_values(table, order)):
        return layout
    return _of_residuals(table, order) if any(order) else None


def _of_values(table: DenseTable, order: Order) -> Layout | None:
    height = int(table.rows.is_fitted.sum())
    width = int(table.columns.is_fitted.sum())
    if order.columns:
        has_rows = width <= min(MOST_ENTRIES, _TIMES_PER_UNIT * height)
    else:
        has_rows = not (order.rows and table.has_one_unit and height <= min(MOST_ENTRIES, width))
    lines, entries = (table.rows, table.columns) if has_rows else (table.columns, table.rows)
    along, within = order if has_rows else order[::-1]
    places = np.flatnonzero(entries.is_fitted)
    # The series of units that happen to be sorted are told more by their own entries.
    has_lags = along and not (within and has_rows)
    cells = _flat_positions(table, has_rows)[np.ix_(lines.is_fitted | has_lags, places)]
    if len(places) > MOST_ENTRIES or len(cells) < _FEWEST_LINES or len(places) + has_lags < 2:
        return None
    holes = _affordable(table.is_hole.take(cells), has_lags)
    if holes is None:
        return None

    values = table.completed.take(cells)
    # Entries that are rows share their units, and so do most columns in order.
    axis = None if not has_rows or (within and table.has_one_unit) else 0
    least = _LEAST_SPREAD * table.scale[table.columns.is_fitted]
    scale = np.maximum(values.std(axis=axis), least.min() if axis is None else least)
    return Layout(
        cells=cells,
        centre=np.atleast_1d(values.mean(axis=axis)),
        scale=np.atleast_1d(scale),
        holes=holes,
        kernels=serial_kernels(places) if within else None,
        has_rows=has_rows,
    )


def _of_residuals(table: DenseTable, order: Order) -> Layout | None:
    units = table.rows if order.columns else table.columns
    cells = _flat_positions(table, order.columns)[units.is_fitted].reshape(-1, 1)
    holes = _affordable(table.is_hole.take(cells), has_lags=True)
    if holes is None or len(cells) < _FEWEST_LINES:
        return None
    weights = table.unit_weight if table.weights is None else table.weights.take(cells)
    variances = table.noise.take(cells) / np.where(
        table.is_hole.take(cells), table.unit_weight, weights
    )
    return Layout(cells, table.fitted.take(cells), np.sqrt(variances), holes, is_residual=True)


def _flat_positions(table: DenseTable, has_rows: bool) -> Indices:
    return table.positions if has_rows else table.positions.T


def _affordable(is_hole: Mask, has_lags: bool) -> Holes | None:
    """With as many lags as the lines can bear and the time allows."""
    most = int(np.clip(len(is_hole) // _LINES_PER_LAG, 1, _MOST_LAGS))
    budget = _FREE_WORK + _WORK_PER_CELL * np.count_nonzero(~is_hole)
    for lags in range(most, 0, -1) if has_lags else [0]:
        holes = Holes.of(is_hole, lags)
        if holes.work <= budget:
            return holes
    return None
