"""Using a fitted table: new rows, posterior draws, and whole tables with their holes filled."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from tracereg.arguments import check_size
from tracereg.core.estimate import Estimate
from tracereg.core.rows import Block
from tracereg.core.solver import Working
from tracereg.estimates.table import UNSEEN, Side, TableDetail
from tracereg.linalg.arrays import Array, Indices
from tracereg.linalg.columns import Columns, chunks
from tracereg.linalg.packed import PackedGaussians, unpack
from tracereg.solvers.cells.cells import Cells
from tracereg.solvers.cells.sweep import row_posteriors

TableEstimate: TypeAlias = Estimate[TableDetail]

USE_PREDICT = "Ask predict() for the cells that you need."


def for_new_rows(estimate: TableEstimate, block: Block, working: Working) -> TableEstimate:
    """The same columns with the rows of this block, each fitted to its own cells alone."""
    detail = estimate.detail
    cells = Cells.of(block, working)
    grid = cells.grid
    values = cells.value - detail.covariate_part(estimate.coefficients, cells.positions())
    standardised = (values - detail.centre[grid.column]) / detail.scale[grid.column]
    known = detail.rows.posteriors
    assert estimate.noise.by_column is not None
    rows = row_posteriors(
        weights=grid.matrix(cells.weight),
        weighted=grid.matrix(cells.weight * standardised),
        columns=PackedGaussians.of(detail.columns.mean[:-1], detail.columns.posteriors.cov[:-1]),
        noise=(estimate.noise.by_column / detail.scale**2)[:-1],
        prior_mean=known.mean[UNSEEN],
        prior_cov=unpack(known.cov[UNSEEN]),
    )
    connected = np.full(grid.shape[0] + 1, -1)
    np.maximum.at(connected, grid.row, detail.columns.block[grid.column])
    side = Side(
        mean=np.vstack([rows.mean, known.mean[UNSEEN]]),
        cov=np.vstack([rows.cov, known.cov[UNSEEN]]),
        block=connected,
        blank=(connected < 0) & detail.rows.blank[UNSEEN],
    )
    return replace(estimate, detail=replace(detail, rows=side, dependence=None))


def sampler(estimate: TableEstimate, rng: np.random.Generator) -> Callable[[Block], Array]:
    """Draws observations of any cells, all from one draw of the low-rank posterior."""
    detail = estimate.detail
    rows = detail.rows.drawn(rng)
    drawn_detail = replace(detail, rows=rows, columns=detail.columns.drawn(rng), dependence=None)
    values, cov, _ = estimate.coefficients
    assert cov is not None
    # The intercept is in the effects, and an aliased covariate has no variance.
    free = np.arange(len(values) - len(detail.covariate_centre), len(values))
    free = free[cov.diagonal()[free] > 0]
    values = values.copy()
    values[free, 0] += np.linalg.cholesky(cov[np.ix_(free, free)]) @ rng.standard_normal(len(free))
    coefficients = estimate.coefficients._replace(values=values)
    noise = replace(estimate.noise, by_cell=None)
    drawn = replace(estimate, detail=drawn_detail, coefficients=coefficients, noise=noise)

    def observe(cells: Block) -> Array:
        variances = drawn.noise.variances(cells) * (estimate.family is None)
        # Between blocks, all that the factors could add counts as noise.
        apart = detail.between_blocks(cells)
        if len(apart):
            variances[apart] += np.asarray(drawn.variances(cells.take(apart)))
        values = drawn.predict(cells) + np.sqrt(variances) * rng.standard_normal(variances.shape)
        if estimate.family is None:
            return values
        distribution = estimate.family.distribution
        errors = np.asarray(estimate.variances(cells))
        highest = distribution.highest_links(cells, estimate.predict(cells), errors)
        return distribution.drawn(cells, np.minimum(values, highest), rng)

    return observe


def filled_table(
    observed: Block, unobserved: Block | None, fill: Callable[[Block], Array]
) -> Array:
    """``unobserved`` has the covariates of holes, in a model that needs them."""
    table = observed_table(observed)
    for holes in _holes(table) if unobserved is None else [_holes_among(unobserved, table)]:
        table[holes.row, holes.column] = fill(holes)[:, 0]
    return table


def revised_table(
    estimate: TableEstimate,
    observed: Block,
    unobserved: Block | None,
    fill: Callable[[Block], Array],
    revise: Callable[[Array], Array],
    rounds: bool,
) -> Array:
    """The same, with the holes then revised and kept within the limits.

    ``revise`` sees the whole table, less the covariates' part and any offset. With ``rounds``, a
    column of whole numbers gets whole numbers.
    """

    def known_part(block: Block) -> Array:
        part = estimate.detail.covariate_part(estimate.coefficients, block)
        return (part if block.offset is None else part + block.offset)[:, None]

    known: Array | float = 0.0
    if unobserved is not None:
        as_known = replace(observed, response=Columns.of(known_part(observed)))
        known = filled_table(as_known, unobserved, known_part)
    table = revise(filled_table(observed, unobserved, fill) - known) + known
    given = observed_table(observed)
    if rounds:
        is_whole = ~np.any(given % 1 > 0, axis=0) & ~np.isnan(given).all(axis=0)
        np.rint(table, out=table, where=is_whole)
    if estimate.limits is not None:
        np.clip(table, estimate.limits.low[:-1], estimate.limits.high[:-1], out=table)
    np.copyto(table, given, where=~np.isnan(given))
    return table


def observed_table(block: Block) -> Array:
    """NaN in the holes, and the weighted mean where a cell was observed more than once."""
    check_size(*block.shape, "The completed table", USE_PREDICT)
    cells = Cells.of(block, Working(block.response, block.weights))
    grid = cells.grid
    table = np.full(grid.shape, np.nan)
    table.ravel()[grid.flat] = cells.value
    if grid.repeats.any():
        first = np.flatnonzero(~grid.repeats)
        sums = np.add.reduceat(cells.weight * cells.value, first)
        means = sums / np.add.reduceat(cells.weight, first)
        is_repeated = np.diff(first, append=len(grid.row)) > 1
        table[grid.row[first[is_repeated]], grid.column[first[is_repeated]]] = means[is_repeated]
    return table


def _holes(table: Array) -> Iterator[Block]:
    """In batches, so that their indices never outweigh the table."""
    height, width = table.shape
    for rows in chunks(height, width):
        row, column = np.nonzero(np.isnan(table[rows]))
        yield Block.of_cells((height, width), row + rows.start, column)


def _holes_among(given: Block, table: Array) -> Block:
    is_hole = np.isnan(table)
    holes = given.take(np.flatnonzero(is_hole[given.row, given.column]))
    is_hole[given.row, given.column] = False
    if is_hole.any():
        raise ValueError(
            f"The covariates are not known for {is_hole.sum():,} of the holes. Give them in the "
            "data, with a missing response, or ask predict() for the cells that you need."
        )
    return holes


def holes_in_column(observed: Block, unobserved: Block | None, rows: Indices, column: int) -> Block:
    """Those in these rows, with their covariates if the model has any."""
    if unobserved is None:
        return Block.of_cells(observed.shape, rows, np.full(len(rows), column))
    own = np.flatnonzero(unobserved.column_codes == column)
    position = np.zeros(observed.shape[0], np.intp)
    position[unobserved.row_codes[own]] = own
    return unobserved.take(position[rows])


def holes_with_covariates(observed: Block, unobserved: Block | None) -> Block | None:
    """All holes, if each covariate is one of whole rows or of whole columns and so is known in
    them; otherwise the ``unobserved`` cells that were given."""
    if unobserved is None or observed.offset is not None:
        return unobserved
    values = np.vstack([observed.covariates.dense(), unobserved.covariates.dense()])
    by_line = []
    for axis, codes in enumerate(
        [
            (observed.row_codes, unobserved.row_codes),
            (observed.column_codes, unobserved.column_codes),
        ]
    ):
        line = np.concatenate(codes)
        known = np.full((observed.shape[axis], values.shape[1]), np.nan)
        known[line] = values
        known[:, np.any(known[line] != values, axis=0)] = np.nan
        by_line.append(known)
    of_rows, of_columns = (~np.isnan(x).any(axis=0) for x in by_line)
    if not np.all(of_rows | of_columns):
        return unobserved
    row, column = np.nonzero(np.isnan(observed_table(observed)))
    covariates = np.where(of_rows, by_line[0][row], by_line[1][column])
    return replace(Block.of_cells(observed.shape, row, column), covariates=Columns.of(covariates))


def whole_row(observed: Block, unobserved: Block | None, row: int) -> Block:
    """One row's cells in the order of the columns, as far as their covariates are known."""
    width = observed.shape[1]
    if unobserved is None:
        return Block.of_cells(observed.shape, np.full(width, row), np.arange(width))
    parts = observed, unobserved.take(np.flatnonzero(unobserved.row == row))
    column, first = np.unique(np.concatenate([x.column_codes for x in parts]), return_index=True)
    covariates = np.vstack([x.covariates.dense() for x in parts])[first]
    offsets = [x.offset for x in parts if x.offset is not None]
    return replace(
        Block.of_cells(observed.shape, np.full(len(column), row), column),
        covariates=Columns.of(covariates),
        offset=np.concatenate(offsets)[first] if offsets else None,
    )
