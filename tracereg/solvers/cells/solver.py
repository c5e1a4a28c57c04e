"""Matrix completion: ``y_ij = effects + covariates @ params + A_ij + noise`` on observed cells.

The default method runs the `iteration` on the rows and columns that have cells and vary, and then
puts the others back. The closed form is in `spectral`.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tracereg.core.closed_form import Choice, given_by
from tracereg.core.estimate import Estimate, Factors, Selection
from tracereg.core.options import Options
from tracereg.estimates.table import COLUMN_EFFECT, FACTORS, ROW_EFFECT, Side, TableDetail
from tracereg.linalg.arrays import Array, Indices
from tracereg.linalg.grid import Grid
from tracereg.linalg.lazy import columns_of, in_turn
from tracereg.linalg.packed import pack
from tracereg.solvers.cells import components
from tracereg.solvers.cells.cells import EFFECTS, OTHER_UNITS, Cells, are_telling
from tracereg.solvers.cells.covariates import with_errors
from tracereg.solvers.cells.iteration import Solution, affordable_rank, solve
from tracereg.solvers.cells.outcome import Slopes, TableFit, complete_estimate
from tracereg.solvers.cells.spectral import threshold_cells
from tracereg.solvers.cells.whole_lines import WholeLines

# Columns are different variables if their means have this many times the variance of the cells
# about them.
_LEVELS_APART = 4.0


def fit_cells(cells: Cells, options: Options, start: Factors | None) -> Estimate[TableDetail]:
    if options.is_spectral:
        return complete_estimate(threshold_cells(cells, options), cells, options)
    return complete_estimate(_variational(cells, options, start), cells, options)


def _variational(cells: Cells, options: Options, start: Factors | None) -> TableFit:
    limit = affordable_rank(cells.grid)
    if (options.fixed_rank or 0) > limit:
        rows, columns = cells.grid.shape
        raise ValueError(
            f"rank={options.rank} needs too much memory for a table of {rows:,} x {columns:,}; "
            f"the limit is rank={limit}."
        )
    constants = _constants(cells, options)
    is_constant = ~np.isnan(constants)
    varying = cells.on_columns(~is_constant) if is_constant.any() else cells
    weight_unit = float(varying.column_weights.sum()) / len(varying.grid)
    compact = varying.compact()
    if weight_unit != 1:
        compact = replace(compact, weight=compact.weight / weight_unit)
    if options.sigma is not None:
        options = replace(options, sigma=options.sigma / np.sqrt(weight_unit))
    if start is not None:
        start = Factors(start.left, start.right[varying.grid.column_counts > 0])
    solution, slopes = _with_slopes(compact, options, limit, start)
    found = _whole_table(solution, slopes, varying.grid, weight_unit, options)
    return _with_constants(found, constants, cells.grid.column_counts)


class _Solved(NamedTuple):
    solution: Solution
    slopes: Slopes


def _with_slopes(cells: Cells, options: Options, limit: int, start: Factors | None) -> _Solved:
    effects = EFFECTS[options.effects]
    solution = solve(cells, options, limit, start)
    whole_lines = WholeLines.of(cells, solution.within, effects)
    within = with_errors(solution.coefficients, solution.last_step, solution.table)
    slopes = Slopes(
        coefficients=whole_lines.slopes(within),
        centre=np.array(list(map(cells.mean, columns_of(cells.exog)))) * effects.intercept,
        aliased={x: on for x, on in solution.within.aliased.items() if x not in whole_lines.added},
    )
    if not len(whole_lines.added):
        return _Solved(solution, slopes)
    # The effects are fitted again, as deviations from what all the covariates explain.
    rest = cells.value - cells.explained(slopes.coefficients.values, slopes.centre)
    bare = Cells(cells.grid, rest, cells.weight, exog=np.empty((len(rest), 0)))
    refit = solve(bare, options, limit, start)
    return _Solved(replace(refit, converged=refit.converged and solution.converged), slopes)


def _selection(solution: Solution, options: Options) -> Selection:
    table = solution.table
    state = solution.state
    values, edge = components.spectrum(table, state)
    # The spectrum is in units of the noise; one typical noise level puts it in the user's.
    variances = state.noise * table.units.scale**2
    sigma = np.sqrt(np.average(variances, weights=table.cells.column_weights))
    evidence = np.full(len(values) + 1, np.nan)
    evidence[1 : state.rank + 1] = components.log_evidence(state, components.principal_axes(state))
    choice = Choice(state.rank, figures={"log_evidence": evidence})
    return choice.selection(given_by(options) or "evidence", sigma * values, sigma * edge)


def _constants(cells: Cells, options: Options) -> Array:
    """The value of each column that is constant, and NaN for the others."""
    grid = cells.grid
    counts = grid.column_counts
    # Covariates move a column, and only a column effect can hold its value. A working response is
    # constant if its outcomes were, which does not make the next one certain.
    if cells.exog.shape[1] or not EFFECTS[options.effects].columns or options.family:
        return np.full(grid.shape[1], np.nan)
    values, greatest = cells.range if cells.with_offset is None else grid.column_range(cells.value)
    is_constant = values == greatest
    is_constant &= are_telling(grid.row_counts, counts)
    # A table of constants would leave the solver nothing to fit.
    is_constant &= counts[~is_constant].any()
    return np.where(is_constant, values, np.nan)


def _with_constants(found: TableFit, constants: Array, counts: Indices) -> TableFit:
    """Puts the constant columns back, changing the arrays in place.

    By Laplace's rule of succession, the next of n equal values differs with the chance 1 / (n + 2).
    It is then taken to differ by as much as the noise of the quietest column.
    """
    where = np.flatnonzero(~np.isnan(constants))
    assert found.columns.cov is not None
    assert found.noise_variances is not None
    found.columns.mean[where] = 0
    found.columns.cov[where] = 0
    quietest = found.noise_variances.min() / (counts[where] + 2)
    found.columns.cov[where, COLUMN_EFFECT] = quietest / counts[where] / found.scale[where] ** 2
    found.columns.blank[where] = False
    found.centre[where] = constants[where]
    found.noise_variances[where] = quietest
    return found


def _whole_table(
    solution: Solution, slopes: Slopes, grid: Grid, weight_unit: float, options: Options
) -> TableFit:
    """Rows and columns without cells, and unseen ones, get the prior."""
    state = solution.state
    priors = state.priors
    table = solution.table
    units = table.units
    blocks = grid.blocks()
    row_block = np.append(blocks.rows, -1)
    column_block = np.append(blocks.columns, -1)
    has_no_mean = not table.effects.intercept
    rows = Side(
        mean=_with_empty(state.rows.mean, row_block, priors.row_mean),
        cov=_with_empty(state.rows.cov, row_block, pack(priors.row_cov)),
        block=row_block,
        blank=(row_block < 0) & has_no_mean,
    )
    typical_scale = float(np.sqrt(np.mean(units.scale**2)))
    unseen_mean = np.zeros(state.rank + 2)
    unseen_mean[ROW_EFFECT] = table.row_effect_loading[0] * units.scale[0] / typical_scale
    unseen_cov = np.zeros((state.rank + 2,) * 2)
    unseen_cov[FACTORS, FACTORS] = priors.factor_cov
    if table.effects.columns:
        unseen_cov[COLUMN_EFFECT, COLUMN_EFFECT] = priors.level_variance / typical_scale**2
    noise_variances = weight_unit * state.noise * units.scale**2
    are_units_mixed = all(
        sizes.max() > OTHER_UNITS * sizes.min() for sizes in (units.scale, noise_variances**0.5)
    )
    # The level of another column could then be anything, whatever its row is like.
    are_levels_apart = (
        table.effects.columns and priors.level_variance > _LEVELS_APART * typical_scale**2
    )
    columns = Side(
        mean=_with_empty(state.columns.mean, column_block, unseen_mean),
        cov=_with_empty(state.columns.cov, column_block, pack(unseen_cov)),
        block=column_block,
        blank=(column_block < 0) & (has_no_mean or are_units_mixed or are_levels_apart),
    )
    return TableFit(
        rows=rows,
        columns=columns,
        centre=_with_empty(units.centre, column_block, priors.level),
        scale=_with_empty(units.scale, column_block, typical_scale),
        noise_variances=_with_empty(noise_variances, column_block, noise_variances.mean()),
        row_noise=None if table.row_noise is None else _with_empty(table.row_noise, row_block, 1.0),
        slopes=slopes,
        selection=_selection(solution, options),
        converged=solution.converged,
        iterations=solution.sweeps,
        capped=solution.capped,
    )


def _with_empty(values: Array, block: Indices, otherwise: Array | float) -> Array:
    """The values of the rows or columns that were fitted, and ``otherwise`` for the rest."""
    whole = np.empty((len(block), *values.shape[1:]))
    places = np.flatnonzero(block >= 0)
    for band in in_turn(values):  # So that the caller needs no second copy.
        whole[places[: len(band)]] = band
        places = places[len(band) :]
    whole[block < 0] = otherwise
    return whole
