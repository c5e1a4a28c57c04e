"""From the fit of either method to an `Estimate`: the intercept, the noise and the goodness."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from tracereg.core.estimate import Coefficients, Estimate, Noise, Selection
from tracereg.core.goodness import assess, share_explained
from tracereg.core.options import Options
from tracereg.estimates.table import Side, TableDetail
from tracereg.linalg.arrays import Array
from tracereg.solvers.cells.additive import Within
from tracereg.solvers.cells.cells import EFFECTS, Cells, Effects


@dataclass(frozen=True)
class TableFit:
    """``params`` belong to the covariates that ``within`` keeps, and the first four fields are
    those of `TableDetail`. The closed form has no ``params_cov``, and no ``noise_variances``."""

    rows: Side
    columns: Side
    centre: Array
    scale: Array
    within: Within
    params: Array
    selection: Selection
    params_cov: Array | None = None
    noise_variances: Array | None = None
    converged: bool = True
    iterations: int = 0
    capped: bool = False


def complete_estimate(found: TableFit, cells: Cells, options: Options) -> Estimate[TableDetail]:
    grid = cells.grid
    effects = EFFECTS[options.effects]
    # Selects the covariates that are kept from all of them.
    kept = np.eye(cells.exog.shape[1])[:, found.within.kept]
    detail = TableDetail(
        rows=found.rows,
        columns=found.columns,
        centre=found.centre,
        scale=found.scale,
        covariate_centre=kept @ found.within.centre,
        row_counts=grid.row_counts,
        column_counts=grid.column_counts,
        distinct=int(grid.distinct_counts.sum()),
    )
    matrix = detail.interaction()
    to_all = np.vstack([-found.within.centre, kept]) if effects.intercept else kept
    values = to_all @ found.params
    if effects.intercept:
        values[0] += detail.level
    fitted = detail.predict(matrix, Coefficients(values[:, None]), cells.positions())[:, 0]

    unexplained = grid.column_sums(cells.weight * (cells.value - fitted) ** 2)
    variances = found.noise_variances
    if variances is None:
        scale = unexplained.sum() / len(fitted) if options.scale is None else options.scale
        variances = np.full(len(found.scale), scale)
    cov = None
    if found.params_cov is not None:
        cov = to_all @ found.params_cov @ to_all.T
        if effects.intercept:
            cov[0, 0] += _level_variance(cells, found.columns, variances)
    df_resid = len(fitted) - _parameters(cells, found.selection.rank, effects) - len(found.params)
    status = assess(cells.value, fitted, cells.weight, effects.intercept, variances[grid.column])
    return Estimate(
        matrix=matrix,
        coefficients=Coefficients(values[:, None], cov),
        aliased=found.within.aliased,
        selection=found.selection,
        noise=Noise(
            sigma=float(np.sqrt(np.average(variances[:-1], weights=grid.column_counts))),
            df_resid=max(df_resid, 1),
            by_column=variances,
        ),
        status=replace(
            status, converged=found.converged, iterations=found.iterations, capped=found.capped
        ),
        detail=replace(detail, rsquared_within=_rsquared_within(cells, unexplained, found.scale)),
    )


def _level_variance(cells: Cells, columns: Side, noise_variances: Array) -> float:
    """That of the average of the columns' means."""
    linked = columns.block[:-1] >= 0
    of_means = noise_variances[:-1][linked] / cells.column_weights[linked]
    return float(of_means.mean() / len(of_means))


def _rsquared_within(cells: Cells, unexplained: Array, scale: Array) -> float:
    """In each column's own scale, so that no column's units decide the figure."""
    centred = cells.value - cells.column_means(cells.value)[cells.grid.column]
    within = cells.grid.column_sums(cells.weight * centred**2)
    precisions = scale[:-1] ** -2
    return share_explained(float(unexplained @ precisions), float(within @ precisions))


def _parameters(cells: Cells, rank: int, effects: Effects) -> int:
    """Of effects and factors. No row or column counts for more than it has cells."""
    by_row = np.minimum(cells.grid.row_counts, rank + effects.rows).sum()
    by_column = np.minimum(cells.grid.column_counts, rank + effects.columns).sum()
    return int(by_row + by_column - (rank + effects.rows) * (rank + effects.columns))
