"""Cells that arrive in partitions of any order, sorted into the bands of a `BandedGrid`.

This is the only step in which cells move between workers. A table that fills just one band comes
to the caller instead, and is fitted in memory.
"""

from __future__ import annotations

from functools import partial
from itertools import compress
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from tracereg.core.rows import Block, Records, Rows, TableRows
from tracereg.core.solver import WorkingRule
from tracereg.linalg import lazy
from tracereg.linalg.arrays import Array, Indices
from tracereg.linalg.bands import BandedGrid
from tracereg.linalg.grid import COLUMNS, ROWS, Grid, cell_order
from tracereg.solvers.cells.cells import Cells

if TYPE_CHECKING:
    from dask.delayed import Delayed

# A band has about so many cells, which outweighs the cost of a task and keeps a worker's
# temporaries within a few hundred megabytes.
CELLS_PER_BAND = 2_500_000

_CHANGED = (
    "The Dask frame gave other cells when it was read again. If it is random or its files are "
    "being written, call persist() on it first."
)


def cells_of(rows: Rows, working: WorkingRule) -> Cells:
    if isinstance(rows, Block):
        return Cells.of(rows, working(rows))
    table = cast(TableRows, rows)
    counts = table.line_counts
    shape = len(counts[ROWS]), len(counts[COLUMNS])
    long = ROWS if shape[ROWS] >= shape[COLUMNS] else COLUMNS
    edges = _edges(counts[long])
    groups = table.regrouped(partial(_records, working, long, edges), len(edges) - 1)
    fields = _Fields(
        weight=working(table.empty).value_weights is not None,
        with_offset=table.empty.offset is not None,
        covariates=table.layout.covariates,
    )
    if len(groups) == 1:
        return _sorted(fields, shape, groups[0].compute())
    shapes = [
        (lines, shape[COLUMNS]) if long == ROWS else (shape[ROWS], lines)
        for lines in np.diff(edges).tolist()
    ]
    lengths = tuple(np.add.reduceat(counts[long], edges[:-1]).tolist())
    return _held_cells(groups, fields, shapes, lengths, long)


class _Fields(NamedTuple):
    """Which numbers a record has after its value."""

    weight: bool
    with_offset: bool
    covariates: int


def _held_cells(
    groups: list[Delayed],
    fields: _Fields,
    shapes: list[tuple[int, int]],
    lengths: tuple[int, ...],
    long: int,
) -> Cells:
    """Each band is sorted where it lives, and stays there. Weights of 1 take no memory."""
    import dask

    bands = list(map(dask.delayed(partial(_sorted, fields)), shapes, groups))
    names = ["grid", "value", *compress(["weight", "with_offset", "exog"], fields)]
    pieces = dict(zip(names, lazy.held_parts(bands, list(map(attrgetter, names))), strict=True))

    def part(name: str, *shape: int) -> Array:
        return lazy.stored(lengths, np.empty((0, *shape)), pieces[name])

    value = part("value")
    if tuple(lazy.each(len, [value])) != lengths:
        raise ValueError(_CHANGED)
    return Cells(
        grid=BandedGrid.of(pieces["grid"], long),
        value=value,
        weight=part("weight") if fields.weight else lazy.linewise(_ones, value),
        exog=part("exog", fields.covariates) if fields.covariates else np.empty((len(value), 0)),
        with_offset=part("with_offset") if fields.with_offset else None,
    )


def _ones(values: Array) -> Array:
    return np.broadcast_to(1.0, values.shape)


def _edges(counts: Indices) -> Indices:
    """The first line of each band, and then the number of lines. Every band has some cells."""
    so_far = np.cumsum(counts)
    bands = -(-so_far[-1] // CELLS_PER_BAND)
    last = np.searchsorted(so_far, so_far[-1] * np.arange(1, bands) / bands)
    last = np.unique(last[so_far[last] < so_far[-1]])
    return np.concatenate([[0], last + 1, [len(counts)]])


def _records(working: WorkingRule, long: int, edges: Indices, block: Block) -> Records:
    """The lines of the long side are numbered within their band."""
    asked = working(block)
    codes = [block.row_codes, block.column_codes]
    if np.min(codes, initial=0) < 0:
        raise ValueError(_CHANGED)
    band_of_line = np.repeat(np.arange(len(edges) - 1), np.diff(edges))
    band = band_of_line[codes[long]]
    codes[long] = codes[long] - edges[band]
    numbers = [asked.values]
    if asked.value_weights is not None:
        numbers.append(asked.value_weights)
    if block.offset is not None:
        numbers.append(block.response.array()[:, 0])
    # Half the usual width is enough for the lines of one band, and for the short side.
    narrow = cast(Indices, np.array([band, *codes], np.int32))
    return Records(narrow.T, np.array([*numbers, *block.covariates.array().T]).T)


def _sorted(fields: _Fields, shape: tuple[int, int], records: Records) -> Cells:
    _, row, column = records.codes.T
    order = cell_order(row, column, shape)
    grid = Grid(row[order], column[order], shape)
    # Repeats of a cell are put in the order of their numbers. A band that is lost and sorted again
    # then lines up with any of its arrays that other workers still hold.
    tied = np.flatnonzero(grid.repeats | np.roll(grid.repeats, -1))
    keys = [*records.numbers[order[tied]].T, grid.column[tied], grid.row[tied]]
    order[tied] = order[tied[np.lexsort(keys)]]
    numbers = (field[order] for field in records.numbers.T)
    return Cells(
        grid=grid,
        value=next(numbers),
        weight=next(numbers) if fields.weight else np.ones(len(order)),
        with_offset=next(numbers) if fields.with_offset else None,
        exog=np.reshape(list(numbers), (fields.covariates, len(order))).T,
    )
