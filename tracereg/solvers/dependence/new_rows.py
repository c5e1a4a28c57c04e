"""The holes of new rows, from each row's own cells and the correlations of the fitted table."""

from __future__ import annotations

import numpy as np

from tracereg.core.options import Options
from tracereg.estimates.table import TableDetail
from tracereg.linalg.arrays import Array, Mask
from tracereg.linalg.holes import Holes
from tracereg.solvers.dependence.blanks import Blanks


def refilled(
    detail: TableDetail,
    options: Options,
    is_hole: Mask,
    rng: np.random.Generator | None,
    table: Array,
) -> Array:
    """``table`` has the low-rank fills, less the covariates' part. It is changed in place.

    With ``rng``, the holes get draws in place of their means.
    """
    dependence = detail.dependence
    if dependence is None or not len(table):
        return table
    if (model := dependence.row_model) is not None:
        holes = Holes.of(is_hole[:, model.columns], lags=0)
        centred = np.where(is_hole[:, model.columns], 0.0, table[:, model.columns] - model.mean)
        gradient = (centred @ model.precision)[holes.line, holes.place]
        factor = holes.factor(model.precision, np.ones(len(table)), np.empty((0, 0)))
        errors = np.zeros(len(gradient)) if rng is None else rng.standard_normal(len(gradient))
        fills = model.mean[holes.place] + factor.solve(-gradient, errors)
        table[holes.line, model.columns[holes.place]] = fills
    order = np.arange(table.shape[1]) if options.column_order is None else options.column_order
    is_blank = detail.column_counts[order] == 0
    if dependence.columns_ordered and is_blank.any():
        positions = np.arange(table.size).reshape(table.shape)[:, order]
        blanks = Blanks.of(table, positions, is_blank)
        table.flat[blanks.cells] = blanks.between(table)
    return table
