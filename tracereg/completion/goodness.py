"""Figures about the observed cells, which the results keep after the cells are gone."""

from __future__ import annotations

import numpy as np

from tracereg.completion.cells import Cells
from tracereg.completion.estimate import Estimate, Query
from tracereg.completion.options import Options
from tracereg.linalg.arrays import Array
from tracereg.records import record


@record("completion_goodness")
class Goodness:
    """``distinct`` counts the observed cells, ``level_variance`` is that of the table's mean."""

    nobs: int
    dropped: int
    distinct: int
    row_counts: Array
    column_counts: Array
    rsquared: float
    rsquared_within: float
    sigma: float
    df_resid: int
    level_variance: float


def goodness_of(cells: Cells, estimate: Estimate, options: Options, dropped: int) -> Goodness:
    grid, weight, counts = cells.grid, cells.weight, cells.grid.column_counts
    unexplained = grid.column_sums(weight * (cells.value - estimate.predict(Query.of(cells))) ** 2)
    means = cells.column_means(cells.value)
    within = grid.column_sums(weight * (cells.value - means[grid.column]) ** 2)
    level = np.average(means, weights=cells.column_weights) * options.effects.intercept
    total = within.sum() + cells.column_weights @ (means - level) ** 2
    # In each column's own scale, so that no column's units decide the figure.
    scales = estimate.scale[:-1] ** -2
    noise, linked = estimate.noise_variances[:-1], estimate.columns.block[:-1] >= 0
    return Goodness(
        nobs=len(weight),
        dropped=dropped,
        distinct=int(grid.distinct_counts.sum()),
        row_counts=grid.row_counts,
        column_counts=counts,
        rsquared=_explained(unexplained.sum(), total),
        rsquared_within=_explained(unexplained @ scales, within @ scales),
        sigma=float(np.sqrt(np.average(noise, weights=counts))),
        df_resid=max(len(weight) - _parameters(cells, estimate, options), 1),
        level_variance=np.mean(noise[linked] / cells.column_weights[linked]) / linked.sum(),
    )


def _explained(unexplained: float, total: float) -> float:
    return float(1 - unexplained / total) if total > 0 else np.nan


def _parameters(cells: Cells, estimate: Estimate, options: Options) -> int:
    """As least squares would count them, with no line given more than it has cells."""
    rank, effects, grid = estimate.rank, options.effects, cells.grid
    by_row = np.minimum(grid.row_counts, rank + effects.rows).sum()
    by_column = np.minimum(grid.column_counts, rank + effects.columns).sum()
    shared = (rank + effects.rows) * (rank + effects.columns)
    return int(by_row + by_column - shared + len(estimate.coefficients.kept))
