"""A fitted table, with the holes that its other cells can tell more about than the low rank does.

The lines' model replaces the low-rank fills if its evidence is greater. Fills favour the model that
made them, so both are judged on the table a few steps of the way from one to the other.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tracereg.core.estimate import Estimate, Selection
from tracereg.core.options import Options
from tracereg.estimates.table import Dependence, RowModel, TableDetail
from tracereg.linalg.arrays import Array
from tracereg.solvers.cells.cells import EFFECTS, Cells
from tracereg.solvers.cells.outcome import is_exact
from tracereg.solvers.dependence.blanks import Blanks
from tracereg.solvers.dependence.layout import MOST_ENTRIES, Layout, layout_for
from tracereg.solvers.dependence.lines import LineFit, continued, first_fit
from tracereg.solvers.dependence.order import Order, order_of
from tracereg.solvers.dependence.table import DenseTable
from tracereg.solvers.dependence.wishart import low_rank_evidence

_STEPS_TO_JUDGE = 3
# Components are clear at this ratio of singular values, and few if each has so many lines. Tuned on
# the panels of benchmarks.completion_order.
_GAP = 2.0
_LINES_PER_FACTOR = 4
# In the log evidence, for each line. Less would change no fill, and convergence leaves as much.
_LEAST_GAIN = 0.005


def with_dependence(
    estimate: Estimate[TableDetail], cells: Cells, options: Options
) -> Estimate[TableDetail]:
    if not (options.ordered or options.correlated):
        return estimate
    if not cells.grid.dense:
        _refuse_if_forced(options, "an eighth of its cells must be observed, and be in memory")
        return estimate
    table = DenseTable.of(cells, estimate, options)
    order = order_of(table.centred, options)
    is_wanted = options.correlated is True or (options.correlated and not is_exact(estimate))
    layout = layout_for(table, order) if is_wanted else None
    if layout is None:
        needs = f"4 rows, 2 to {MOST_ENTRIES} connected columns, equal weights and no repeats"
        _refuse_if_forced(options, f"without an order it needs {needs}")
    fit = None if layout is None else _fit_if_likelier(table, layout, options)

    fills = _Fills.none(table)
    dependence = Dependence(rows_ordered=order.rows, columns_ordered=order.columns)
    status = estimate.status
    if layout is not None and fit is not None:
        fills.put_lines(layout, fit)
        dependence = _described(dependence, table, layout, fit)
        status = replace(status, converged=status.converged and fit.change <= options.tol)
    for blanks in blank_times(table, order, layout if fit else None, fills.completed):
        fills.put_blanks(blanks)

    is_constant = ~table.columns.is_fitted & ~table.columns.is_empty
    filled = np.flatnonzero(~np.isnan(fills.noise) & ~is_constant)
    dependence = replace(
        dependence,
        means=table.by_cell(filled, fills.completed.take(filled)),
        variances=table.by_cell(filled, fills.variances.take(filled)),
    )
    by_cell = table.by_cell(filled, fills.noise.take(filled) * table.unit_weight)
    return replace(
        estimate,
        noise=replace(estimate.noise, by_cell=by_cell),
        status=status,
        detail=replace(estimate.detail, dependence=dependence),
    )


def _refuse_if_forced(options: Options, need: str) -> None:
    if options.correlated is True:
        raise ValueError(
            f"The noise of this table cannot be taken as ordered or correlated: {need}. "
            "Leave ordered= and correlated= at 'auto'."
        )


def _fit_if_likelier(table: DenseTable, layout: Layout, options: Options) -> LineFit | None:
    fit = first_fit(layout.lines(table), layout.kernels)
    fit = continued(fit, _STEPS_TO_JUDGE, options.tol)
    if options.correlated == "auto" and _is_low_rank(table, layout, fit, options):
        return None
    return continued(fit, options.maxiter, options.tol)


def _is_low_rank(table: DenseTable, layout: Layout, fit: LineFit, options: Options) -> bool:
    size = layout.cells.shape[1]
    effects = EFFECTS[options.effects]
    rank = 0 if layout.is_residual else table.estimate.selection.rank
    # The lines' effects are one more direction, if they differ.
    has_effects = effects.rows if layout.has_rows else effects.columns
    ranks = [x for x in range(rank, rank + has_effects + 1) if x == 0 or x < size - 1]
    if not ranks:  # A higher rank is no restriction.
        return False
    noise = np.mean(table.noise.take(layout.cells) / layout.scale**2, axis=0)
    moments = fit.lines.moments()
    scatter = moments.scatter[:size, :size]
    # A smooth target mimics smooth factors at no cost, so a few clear ones cost none either.
    are_few = _LINES_PER_FACTOR * (rank + 1) <= min(layout.cells.shape)
    are_clear = table.estimate.noise.by_row is None and _has_gap(table.estimate.selection)
    is_free = layout.kernels is not None and are_few and are_clear
    of_low_rank = max(low_rank_evidence(scatter, moments.df, noise, x, is_free) for x in ranks)
    return fit.evidence(moments) - of_low_rank < _LEAST_GAIN * moments.df


def _has_gap(selection: Selection) -> bool:
    values = selection.singular_values
    beyond = max([selection.noise_level, *values[selection.rank :]])
    return bool(selection.rank and values[selection.rank - 1] > _GAP * beyond)


@dataclass(frozen=True, eq=False)
class _Fills:
    """The ``completed`` table, with the ``variances`` of its means and the ``noise`` about them.
    Those are NaN where the low-rank fit still holds."""

    table: DenseTable
    completed: Array
    variances: Array
    noise: Array

    @classmethod
    def none(cls, table: DenseTable) -> _Fills:
        variances, noise = np.full((2, *table.values.shape), np.nan)
        return cls(table, table.completed, variances, noise)

    def put_lines(self, layout: Layout, fit: LineFit) -> None:
        """A hole's noise is that of the low-rank fit, or the less that other cells leave of it."""
        cells = layout.hole_cells
        factor = fit.factor(fit.noise_levels())
        total = factor.variances()
        own = np.minimum(1 / factor.precisions, total)
        # Even then the coefficients of its regression on them would be in doubt.
        own *= 1 - max(fit.leverage.mean(), 1 / len(fit.leverage))
        of_low_rank = self.table.noise.take(cells) / self.table.unit_weight
        own = np.minimum(own, of_low_rank / layout.hole_scale**2)
        self.completed.flat[cells] = layout.restored(fit.lines.in_holes + fit.towards_target(total))
        self.noise.flat[cells] = own * layout.hole_scale**2
        self.variances.flat[cells] = (total - own) * layout.hole_scale**2
        if layout.is_residual:
            self.variances.flat[cells] += self.table.mean_variances(cells)

    def put_blanks(self, blanks: Blanks) -> None:
        """The unit's own changes are put down in equal parts to its mean and to noise."""
        table = self.table
        of_neighbours = np.nan_to_num(self.variances + self.noise)
        plain = np.flatnonzero(table.is_hole & np.isnan(self.noise))
        of_neighbours.flat[plain] = table.mean_variances(plain) + table.noise.take(plain)
        self.completed.flat[blanks.cells] = blanks.between(self.completed)
        self.noise.flat[blanks.cells] = blanks.variances / 2
        self.variances.flat[blanks.cells] = blanks.variances / 2 + blanks.between(of_neighbours)


def _described(
    dependence: Dependence, table: DenseTable, layout: Layout, fit: LineFit
) -> Dependence:
    row_model = None
    if layout.has_rows and not layout.holes.lags:
        scale = np.broadcast_to(layout.scale, fit.mean.shape)
        row_model = RowModel(
            columns=table.columns.place[table.columns.is_fitted],
            mean=layout.centre + scale * fit.mean,
            precision=fit.precision / np.outer(scale, scale),
        )
    return replace(
        dependence,
        kind="serial" if layout.is_residual else "correlated",
        row_model=row_model,
    )


def blank_times(
    table: DenseTable, order: Order, layout: Layout | None, completed: Array
) -> Iterator[Blanks]:
    """Along each ordered axis, unless the lags of the ``layout`` have filled them."""
    positions = table.positions
    has_lags = layout is not None and layout.holes.lags and not layout.is_residual
    has_rows = layout is not None and layout.has_rows
    axes = [
        (order.columns and not (has_lags and not has_rows), positions, table.columns),
        (order.rows and not (has_lags and has_rows), positions.T, table.rows),
    ]
    for (is_wanted, series, times), units in zip(axes, [table.rows, table.columns], strict=True):
        if is_wanted and times.is_empty.any() and np.count_nonzero(~times.is_empty) > 1:
            yield Blanks.of(completed, series[~units.is_empty], times.is_empty)
