"""From the fit of either method to an `Estimate`: the intercept, the noise and the goodness."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tracereg.core.estimate import Coefficients, Estimate, Noise, Selection
from tracereg.core.goodness import assess, share_explained
from tracereg.core.options import Options
from tracereg.estimates.table import Side, TableDetail
from tracereg.linalg.aliasing import Aliases
from tracereg.linalg.arrays import Array
from tracereg.linalg.grid import Grid
from tracereg.linalg.lazy import held
from tracereg.solvers.cells.cells import EFFECTS, Cells
from tracereg.solvers.cells.sweep import EXACT


class Slopes(NamedTuple):
    """The covariates' ``coefficients``, which multiply their distances from the ``centre``."""

    coefficients: Coefficients
    centre: Array
    aliased: Aliases


@dataclass(frozen=True)
class TableFit:
    """The first four fields are those of `TableDetail`. The closed form has no
    ``noise_variances``, and no covariance of its ``slopes``."""

    rows: Side
    columns: Side
    centre: Array
    scale: Array
    slopes: Slopes
    selection: Selection
    noise_variances: Array | None = None
    row_noise: Array | None = None
    converged: bool = True
    iterations: int = 0
    capped: bool = False


def complete_estimate(found: TableFit, cells: Cells, options: Options) -> Estimate[TableDetail]:
    grid = cells.grid
    effects = EFFECTS[options.effects]
    detail = TableDetail(
        rows=found.rows,
        columns=found.columns,
        centre=found.centre,
        scale=found.scale,
        covariate_centre=found.slopes.centre,
        row_counts=grid.row_counts,
        column_counts=grid.column_counts,
        distinct=int(grid.distinct_counts.sum()),
    )
    matrix = detail.interaction()
    slopes = found.slopes.coefficients
    to_all = np.eye(len(slopes.values))
    if effects.intercept:
        to_all = np.vstack([-found.slopes.centre, to_all])
    values = to_all @ slopes.values
    if effects.intercept:
        values[0] += detail.level
    fitted = fitted_values(detail, slopes.values, cells)

    unexplained = grid.column_squares(cells.weight, cells.value, fitted)
    variances = found.noise_variances
    if variances is None:
        scale = unexplained.sum() / len(fitted) if options.scale is None else options.scale
        variances = np.full(len(found.scale), scale)
    cov = None
    if slopes.cov is not None:
        cov = to_all @ slopes.cov @ to_all.T
        if effects.intercept:
            cov[0, 0] += _level_variance(cells, found.columns, variances)
    estimated = len(slopes.values) - len(found.slopes.aliased)
    df_resid = max(len(fitted) - cells.parameters(found.selection.rank, effects) - estimated, 1)
    noise = Noise(
        sigma=float(np.sqrt(np.average(variances[:-1], weights=grid.column_counts))),
        df_resid=df_resid,
        by_column=variances,
        by_row=found.row_noise,
    )
    at_cells = noise_variances(noise, grid)
    status = assess(cells.value, fitted, cells.weight, effects.intercept, at_cells)
    df = None
    if slopes.df is not None and np.isfinite(slopes.df).any() and options.sigma is None:
        df = np.minimum(np.r_[[slopes.df.min()] * effects.intercept, slopes.df], df_resid)
    return Estimate(
        matrix=matrix,
        coefficients=Coefficients(values[:, None], cov, df),
        aliased=found.slopes.aliased,
        selection=found.selection,
        noise=noise,
        status=replace(
            status, converged=found.converged, iterations=found.iterations, capped=found.capped
        ),
        detail=replace(detail, rsquared_within=_rsquared_within(cells, unexplained, found.scale)),
    )


def fitted_values(detail: TableDetail, slopes: Array, cells: Cells) -> Array:
    """Of the cells that were fitted, without their offset."""
    grid = cells.grid
    columns = (detail.scale[:, None] * detail.columns.mean)[:-1]
    fitted = grid.products(detail.rows.mean[:-1], columns) + grid.at_columns(detail.centre[:-1])
    if len(slopes):
        fitted += cells.explained(slopes, detail.covariate_centre)
    return held(fitted)


def noise_variances(noise: Noise, grid: Grid) -> Array:
    """Of the cells that were fitted, at a weight of 1."""
    assert noise.by_column is not None
    variances = grid.at_columns(noise.by_column[:-1])
    return variances if noise.by_row is None else variances * grid.at_rows(noise.by_row[:-1])


def is_exact(estimate: Estimate[TableDetail]) -> bool:
    """Whether the fit leaves no noise."""
    assert estimate.noise.by_column is not None
    return bool(np.all(estimate.noise.by_column < EXACT * estimate.detail.scale**2))


def _level_variance(cells: Cells, columns: Side, variances: Array) -> float:
    """That of the average of the columns' means."""
    linked = columns.block[:-1] >= 0
    of_means = variances[:-1][linked] / cells.column_weights[linked]
    return float(of_means.mean() / len(of_means))


def _rsquared_within(cells: Cells, unexplained: Array, scale: Array) -> float:
    """In each column's own scale, so that no column's units decide the figure."""
    means = cells.grid.at_columns(cells.column_means(cells.value))
    within = cells.grid.column_squares(cells.weight, cells.value, means)
    precisions = scale[:-1] ** -2
    return share_explained(float(unexplained @ precisions), float(within @ precisions))
