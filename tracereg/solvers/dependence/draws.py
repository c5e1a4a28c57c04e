"""Draws of a table's holes for multiple imputation.

Each draw refits the lines' model with random weights (Rubin's Bayesian bootstrap), which gives its
parameters their sampling error whatever the distribution of the data, and then draws the holes.

An analysis of the imputed tables sees only the relations that the draws have kept. So tables with
many rows for their columns use the lines' model even if the low rank fills them as well, and a
diagonal target counts for little: p² / n lines, or one, where there are n lines of p entries.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tracereg.core.estimate import Estimate
from tracereg.core.options import Options
from tracereg.estimates.table import TableDetail
from tracereg.linalg.arrays import Array
from tracereg.solvers.cells.cells import Cells
from tracereg.solvers.cells.outcome import is_exact
from tracereg.solvers.dependence.donors import Donors
from tracereg.solvers.dependence.extrapolation import extrapolated, redrawn, widened
from tracereg.solvers.dependence.fills import blank_times
from tracereg.solvers.dependence.layout import Layout, layout_for
from tracereg.solvers.dependence.lines import LineFit, Lines, continued, first_fit, reweighted
from tracereg.solvers.dependence.order import Order
from tracereg.solvers.dependence.table import DenseTable

_LINES_PER_ENTRY = 5


def redrawing(
    estimate: Estimate[TableDetail], cells: Cells, options: Options, rng: np.random.Generator
) -> Callable[[Array], Array]:
    """A function that takes a draw of the whole table, less the covariates' part, from the
    low-rank fit, and draws anew the holes that have a model of their own."""
    dependence = estimate.detail.dependence
    if dependence is None:
        return np.asarray
    table = DenseTable.of(cells, estimate, options)
    order = Order(dependence.rows_ordered, dependence.columns_ordered)
    layout = layout_for(table, order) if options.correlated else None
    is_optional = dependence.kind == "independent"
    if layout is not None and is_optional and (is_exact(estimate) or not _has_many_lines(layout)):
        layout = None
    draw_lines = None if layout is None else _drawing_lines(table, layout, options, rng)
    in_order = np.ix_(table.rows.place, table.columns.place)
    all_blanks = list(blank_times(table, order, layout, table.completed))

    def redraw(drawn: Array) -> Array:
        values = np.where(table.is_hole, drawn[in_order], table.values)
        if layout is not None and draw_lines is not None:
            values.flat[layout.hole_cells] = draw_lines()
        for blanks in all_blanks:
            errors = np.sqrt(blanks.variances) * rng.standard_normal(len(blanks.cells))
            values.flat[blanks.cells] = blanks.between(values) + errors
        drawn[in_order] = values
        return drawn

    return redraw


def are_many(count: int, size: int) -> bool:
    """Whether so many lines can bear a regression of each entry on all others."""
    return count >= _LINES_PER_ENTRY * size


def prior_lines(count: int, size: int) -> float:
    """What a prior of no relations counts for, beside so many lines of this size."""
    return max(size**2 / count, 1.0)


def _has_many_lines(layout: Layout) -> bool:
    return not layout.is_residual and are_many(*layout.cells.shape)


def _drawing_lines(
    table: DenseTable, layout: Layout, options: Options, rng: np.random.Generator
) -> Callable[[], Array]:
    fit = continued(first_fit(layout.lines(table), layout.kernels), options.maxiter, options.tol)
    if layout.kernels is None:
        least_df = min(fit.prior.df, prior_lines(*layout.cells.shape))
        fit = replace(fit, prior=replace(fit.prior, df=least_df))
        fit = reweighted(fit, np.ones(len(fit.squares)), options.maxiter, options.tol)
    levels = fit.noise_levels()
    shift = fit.towards_target(fit.factor(levels).variances())
    donors = Donors.of(fit, levels)
    of_fit = np.zeros(len(shift))
    if layout.is_residual:
        of_fit = np.sqrt(table.mean_variances(layout.hole_cells))
    places = _extrapolated_places(fit, layout)

    def with_doubt(drawn: Lines, weights: Array) -> Lines:
        df = prior_lines(*layout.cells.shape)
        if layout.holes.lags:
            return widened(drawn, places, df, rng)
        spreads = np.sqrt(levels / levels.mean())[layout.holes.line]
        return redrawn(drawn, places, lambda: spreads * donors.draw(weights, rng), df, rng)

    def draw() -> Array:
        weights = rng.dirichlet(np.ones(len(levels))) * len(levels)
        refit = reweighted(fit, weights, options.maxiter, options.tol)
        errors = refit.factor(levels).solve(np.zeros(len(shift)), donors.draw(weights, rng))
        in_holes: Array = refit.lines.in_holes + shift + errors
        if places:
            in_holes = with_doubt(refit.lines.with_holes(in_holes), weights).in_holes
        return layout.restored(in_holes) + of_fit * rng.standard_normal(len(in_holes))

    return draw


def _extrapolated_places(fit: LineFit, layout: Layout) -> list[int]:
    count, size = layout.cells.shape
    are_variables = layout.kernels is None and not layout.is_residual
    if not (are_variables and are_many(count, size * (layout.holes.lags + 1))):
        return []
    # Fills without noise would be collinear. With a fixed seed, the choice is the table's own.
    fills = fit.lines.in_holes
    noise = np.random.default_rng(0).standard_normal(len(fills))
    errors = fit.factor(np.ones(len(fit.squares))).solve(np.zeros(len(fills)), noise)
    return extrapolated(fit.lines.with_holes(fills + errors), prior_lines(count, size))
