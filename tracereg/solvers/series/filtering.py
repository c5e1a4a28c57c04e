"""Any solver of one response, on rows from which the serial correlation is filtered."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from tracereg.core.estimate import D, Estimate
from tracereg.core.goodness import rsquared
from tracereg.core.options import Options
from tracereg.core.rows import Block, Rows
from tracereg.core.solver import Solver, Working, WorkingRule, as_observed
from tracereg.solvers.noise import serial


def in_series(block: Block) -> Block:
    """The rows where they are, with a series for each task in each unit of a panel."""
    series = np.zeros(len(block), np.intp) if block.column is None else block.column
    if block.series is not None:
        pairs = series * (block.series.max() + 1) + block.series
        series = np.unique(pairs, return_inverse=True)[1]
    times = np.arange(len(block)) if block.times is None else block.times
    # Clusters are for resampling here, and must not end a series.
    return replace(block, series=series, times=np.lexsort([times, series]).argsort(), clusters=None)


def filtered(block: Block, asked: Working, options: Options) -> Block:
    """Rows with independent noise, and the working response as their own."""
    if options.serial:
        block = in_series(block)
    return serial.as_modelled(block, lambda _: asked, options).in_memory("serial=")


def with_filtered_rank(solver: Solver[D]) -> Solver[D]:
    """The same solver for options whose filter is only to test whether there is any signal.

    It would also cut weak components of the levels, which predict well.
    """
    return partial(_fit_at_filtered_rank, solver)


def _fit_at_filtered_rank(
    solver: Solver[D],
    rows: Rows,
    working: WorkingRule,
    options: Options,
    start: Estimate[D] | None = None,
) -> Estimate[D]:
    if options.filters_estimate:
        return solver(rows, working, options, start)
    unfiltered = replace(options, serial=0.0)
    estimate = solver(rows, working, unfiltered, start)
    if not (options.rank_is_free and estimate.selection.rank):
        return estimate
    tested = solver(rows, working, replace(options, inflation=1.0)).selection
    if tested.rank:
        return estimate
    estimate = solver(rows, working, replace(unfiltered, rank=0))
    return replace(estimate, selection=tested)


def with_filter(solver: Solver[D]) -> Solver[D]:
    """The same solver for options with a serial correlation too."""
    return partial(_fit, solver)


def _fit(
    solver: Solver[D],
    rows: Rows,
    working: WorkingRule,
    options: Options,
    start: Estimate[D] | None = None,
) -> Estimate[D]:
    if not options.serial:
        return solver(rows, working, options, start)
    block = rows.in_memory("serial=")
    asked = working(block)
    independent = filtered(block, asked, options)
    estimate = solver(independent, as_observed, options, start)

    # R² and the likelihood are those of the rows as they are.
    fitted = estimate.detail.predict(estimate.matrix, estimate.coefficients, block)[:, 0]
    assert independent.weights is not None
    ratios = (1.0 if asked.weights is None else asked.weights) / independent.weights
    log_weight = np.log(ratios).sum() + serial.log_weight_gained(in_series(block), options)
    status = replace(
        estimate.status,
        rsquared=rsquared(asked.values, fitted, asked.weights, block.intercept),
        log_likelihood=estimate.status.log_likelihood + float(log_weight) / 2,
    )
    return replace(estimate, status=status)
