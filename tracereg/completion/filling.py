"""Whole tables: the observed cells as they were given, and something in each hole."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from tracereg.arguments import check_size
from tracereg.completion.estimate import Estimate, Query
from tracereg.completion.inputs import Observations
from tracereg.linalg.arrays import Array
from tracereg.linalg.columns import chunks

USE_PREDICT = "Ask predict() for the cells that you need."


def observed_table(observations: Observations) -> Array:
    """NaN in the holes, and the weighted mean where a cell was observed more than once."""
    cells, grid = observations.cells, observations.cells.grid
    check_size(*grid.shape, "The completed table", USE_PREDICT)
    table = np.full(grid.shape, np.nan)
    table[grid.row, grid.column] = observations.response
    if grid.repeats.any():
        first = np.flatnonzero(~grid.repeats)
        sums = np.add.reduceat(cells.weight * observations.response, first)
        means = sums / np.add.reduceat(cells.weight, first)
        repeated = np.diff(first, append=len(grid.row)) > 1
        table[grid.row[first[repeated]], grid.column[first[repeated]]] = means[repeated]
    return table


def filled_table(observations: Observations, fill: Callable[[Query], Array]) -> Array:
    table = observed_table(observations)
    for holes in _holes(observations, table):
        table[holes.row, holes.column] = fill(holes)
    return table


def _holes(observations: Observations, table: Array) -> Iterator[Query]:
    """The holes in batches, so that their indices never outweigh the table."""
    if observations.holes is not None:
        yield _holes_with_covariates(observations.holes, table)
        return
    for rows in chunks(*table.shape):
        row, column = np.nonzero(np.isnan(table[rows]))
        yield Query(row + rows.start, column, np.empty((len(row), 0)))


def _holes_with_covariates(given: Query, table: Array) -> Query:
    lacking = np.isnan(table)
    holes = given.select(lacking[given.row, given.column])
    lacking[given.row, given.column] = False
    if lacking.any():
        raise ValueError(
            f"The covariates are not known for {lacking.sum():,} of the holes. Give them in the "
            f"data, with a missing response. Or: {USE_PREDICT}"
        )
    return holes


def drawn_table(
    observations: Observations,
    estimate: Estimate,
    bounds: tuple[float, float],
    rng: np.random.Generator,
) -> Array:
    """One draw from the joint predictive distribution of the holes."""
    drawn = estimate.drawn(rng)
    return filled_table(observations, lambda holes: np.clip(drawn.observe(holes, rng), *bounds))


def row_query(observations: Observations, row: int) -> Query:
    """One row's cells in the order of the columns, as far as their covariates are known."""
    if observations.holes is None:
        width = observations.labels.shape[1]
        return Query(np.full(width, row), np.arange(width), np.empty((width, 0)))
    parts = [x.select(x.row == row) for x in (observations.query, observations.holes)]
    column, exog = np.concatenate([x.column for x in parts]), np.vstack([x.exog for x in parts])
    offset = np.concatenate([np.broadcast_to(x.offset, len(x.row)) for x in parts])
    cells = Query(np.full(len(column), row), column, exog, offset)
    return cells.select(np.unique(column, return_index=True)[1])
