"""The default method on a whole table, with its empty and constant lines put back."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tracereg.bilinear.packed import pack
from tracereg.completion import components
from tracereg.completion.cells import Cells
from tracereg.completion.estimate import Coefficients, Estimate, Fit, Side
from tracereg.completion.grid import Grid
from tracereg.completion.options import Options
from tracereg.completion.posterior import COLUMN_EFFECT, FACTORS, NOISE_FLOOR, ROW_EFFECT
from tracereg.completion.solver import Solution, affordable_rank, solve
from tracereg.linalg.arrays import Array

# Fewer equal values than this, in a mostly empty column, may be chance, as with ratings.
_SURELY_CONSTANT = 10
# Columns whose spreads and noise levels both differ by this factor are not in the same units.
_OTHER_UNITS = 10.0


def fit_variational(cells: Cells, options: Options, progress: bool = False) -> Fit:
    constants = (
        _constants(cells) if options.effects.columns else np.full(cells.grid.shape[1], np.nan)
    )
    constant = ~np.isnan(constants)
    varying = cells.select(~constant[cells.grid.column]) if constant.any() else cells
    unit, compact = varying.weight.mean(), varying.compact()
    scaled = compact if unit == 1 else replace(compact, weight=compact.weight / unit)
    solution = solve(scaled, options, affordable_rank(cells.grid.shape), progress)
    estimate = _with_constants(_estimate(solution, varying.grid, unit), constants)
    table, state = solution.table, solution.state
    values, edge = components.spectrum(table, state)
    # The spectrum is in units of the noise; one typical noise level puts it in the user's.
    sigma = np.sqrt(np.average(state.noise * table.units.scale**2, weights=compact.column_weights))
    values, edge = sigma * values, sigma * edge
    evidence = components.log_evidence(state, components.principal_axes(state))
    ending = solution.sweeps, solution.converged, solution.capped
    return Fit(estimate, values, _cut(values, state.rank, edge), edge, evidence, *ending)


def _cut(values: Array, rank: int, edge: float) -> float:
    """The point nearest the noise level that parts the components kept from the others."""
    above = np.nextafter(values[rank], np.inf) if rank < len(values) else 0.0
    return float(min(max(edge, above), values[rank - 1] if rank else np.inf))


def _constants(cells: Cells) -> Array:
    """The value of each column that is constant, and NaN for the others."""
    grid, counts = cells.grid, cells.grid.column_counts
    some = np.full(grid.shape[1], np.nan)
    some[grid.column] = cells.value
    constant = grid.column_sums(cells.value != some[grid.column]) == 0
    constant &= counts >= min(_SURELY_CONSTANT, max(2, np.count_nonzero(grid.row_counts) // 2 + 1))
    # Covariates move a column, and a table of constants leaves the solver nothing to fit.
    special = not cells.exog.shape[1] and counts[~constant].any()
    return np.where(constant & special, some, np.nan)


def _with_constants(estimate: Estimate, constants: Array) -> Estimate:
    columns, where = estimate.columns, np.flatnonzero(~np.isnan(constants))
    assert columns.cov is not None
    columns.mean[where], columns.cov[where], columns.blank[where] = 0, 0, False
    estimate.centre[where], estimate.noise[where] = constants[where], NOISE_FLOOR**3
    return estimate


def _estimate(solution: Solution, grid: Grid, weight_unit: float) -> Estimate:
    """Lines without cells, and unseen ones, get the prior."""
    state, units, within = solution.state, solution.table.units, solution.within
    row_block, column_block = (np.append(block, -1) for block in grid.blocks())
    no_mean, priors = not solution.table.effects.intercept, state.priors
    rows = Side(
        _spread(state.rows.mean, row_block, priors.row_mean),
        _spread(state.rows.cov, row_block, pack(priors.row_cov)),
        row_block,
        (row_block < 0) & no_mean,
    )
    scale = float(np.sqrt(np.mean(units.scale**2)))
    mean, cov = _unseen_column(solution, scale)
    columns = Side(
        _spread(state.columns.mean, column_block, mean),
        _spread(state.columns.cov, column_block, pack(cov)),
        column_block,
        (column_block < 0) & (no_mean or _in_other_units(units.scale, state.noise)),
    )
    noise = state.noise * weight_unit
    return Estimate(
        rows,
        columns,
        _spread(units.centre, column_block, priors.level),
        _spread(units.scale, column_block, scale),
        _spread(noise, column_block, noise @ (units.scale / scale) ** 2 / len(noise)),
        Coefficients(within.kept, within.centre, solution.coefficients, solution.coefficient_cov),
    )


def _unseen_column(solution: Solution, scale: float) -> tuple[Array, Array]:
    table, priors, size = solution.table, solution.state.priors, solution.state.rank + 2
    mean, cov = np.zeros(size), np.zeros((size, size))
    mean[ROW_EFFECT] = table.row_effect_loading[0] * table.units.scale[0] / scale
    cov[COLUMN_EFFECT, COLUMN_EFFECT] = table.effects.columns * priors.level_variance / scale**2
    cov[FACTORS, FACTORS] = priors.factor_cov
    return mean, cov


def _in_other_units(scale: Array, noise: Array) -> bool:
    return all(x.max() > _OTHER_UNITS * x.min() for x in (scale, scale * np.sqrt(noise)))


def _spread(values: Array, block: Array, otherwise: Array | float) -> Array:
    spread = np.empty((len(block), *values.shape[1:]))
    spread[block >= 0], spread[block < 0] = values, otherwise
    return spread
