"""A `Grid` whose cells are held by Dask's workers, in bands of whole lines of its longer side.

Whatever has an entry for each cell is a `Banded` array, and so is a product that has a row for
each line of the longer side. A band needs no other for those. For the shorter side, each band gives
its share and the shares are added up.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import add, attrgetter
from typing import cast

import numpy as np

from tracereg.linalg import lazy
from tracereg.linalg.arrays import Array, Indices, Mask, Values
from tracereg.linalg.grid import COLUMNS, ROWS, ConnectedBlocks, Grid, Range
from tracereg.linalg.lazy import AnyArray, Banded

# A fit holds about so many sets of posteriors.
_WORKING_COPIES = 6
# What the bands of a vector are like.
_NUMBERS: Array = np.empty(0)
_WHOLE_NUMBERS: Indices = np.empty(0, np.intp)


@dataclass(frozen=True, eq=False)
class BandedGrid(Grid):
    """Each of the ``bands`` is a `Grid` with so many lines of the ``long`` axis, which it numbers
    from 0, and all lines of the other. The cells are in the order of the bands."""

    bands: Banded
    long: int
    lines: tuple[int, ...]

    @classmethod
    def of(cls, grids: Sequence[object], long: int) -> BandedGrid:
        """From each band's `Grid`, or the task that holds it."""
        bands = Banded((1,) * len(grids), np.empty(0, object), grids)
        heights, widths, lengths = zip(*lazy.each(_sizes, [bands]), strict=True)
        lines = heights if long == ROWS else widths
        shape = (sum(lines), widths[0]) if long == ROWS else (heights[0], sum(lines))
        first = lazy.cut(np.cumsum([0, *lines[:-1]]), bands.lengths)
        row, column = (
            lazy.per_band(_codes, [axis, bands, first * (axis == long)], lengths, _WHOLE_NUMBERS)
            for axis in (ROWS, COLUMNS)
        )
        return cls(row, column, shape, bands, long, lines)

    @property
    def _lengths(self) -> tuple[int, ...]:
        return cast(Banded, self.row).lengths

    @cached_property
    def dense(self) -> bool:
        return False

    @property
    def lines_at_once(self) -> float:
        """The caller gets the long side only in the end, when a fit's working copies are gone."""
        return self.shape[1 - self.long] + max(*self.lines, sum(self.lines) / _WORKING_COPIES)

    @cached_property
    def row_counts(self) -> Indices:
        return np.asarray(self._sums(ROWS, attrgetter("row_counts"), [], _WHOLE_NUMBERS))

    @cached_property
    def column_counts(self) -> Indices:
        return np.asarray(self._sums(COLUMNS, attrgetter("column_counts"), [], _WHOLE_NUMBERS))

    @cached_property
    def distinct_counts(self) -> Indices:
        return np.asarray(self._sums(COLUMNS, attrgetter("distinct_counts"), [], _WHOLE_NUMBERS))

    def blocks(self) -> ConnectedBlocks:
        """Each band's own blocks are the rows of a small table whose columns are the short side."""
        found = lazy.each(Grid.blocks, [self.bands])
        short = np.array([own[1 - self.long] for own in found])
        first = np.cumsum([0, *(short.max(axis=1) + 1)])
        band, line = np.nonzero(short >= 0)
        block = first[band] + short[band, line]
        order = np.argsort(block, kind="stable")
        joined = Grid(block[order], line[order], (first[-1], short.shape[1])).blocks()
        of_long = [
            np.append(joined.rows[start:stop], -1)[own[self.long]]
            for own, start, stop in zip(found, first, first[1:], strict=False)
        ]
        sides = np.concatenate(of_long), joined.columns
        return ConnectedBlocks.numbered(*(sides if self.long == ROWS else sides[::-1]))

    def select(self, keep: Mask) -> Grid:
        return self._changed(Grid.select, keep)

    def on_lines(self, rows: Mask, columns: Mask) -> Grid:
        return self._changed(Grid.on_lines, self._given(ROWS, rows), self._given(COLUMNS, columns))

    def at_rows(self, values: Array) -> Array:
        return self._by_cell(Grid.at_rows, self._given(ROWS, values), like=values)

    def at_columns(self, values: Values) -> Values:
        return self._by_cell(Grid.at_columns, self._given(COLUMNS, values), like=values)

    def row_sums(self, values: Array) -> Array:
        return np.asarray(self._sums(ROWS, Grid.row_sums, [values], _NUMBERS))

    def column_sums(self, values: Array) -> Array:
        return np.asarray(self._sums(COLUMNS, Grid.column_sums, [values], _NUMBERS))

    def column_squares(self, weights: Array, values: Array, about: Array | None = None) -> Array:
        arguments = [weights, values, about]
        return np.asarray(self._sums(COLUMNS, Grid.column_squares, arguments, _NUMBERS))

    def standardized(self, values: Array, centres: Array, scales: Array) -> Array:
        units = self._given(COLUMNS, centres), self._given(COLUMNS, scales)
        return self._by_cell(Grid.standardized, values, *units, like=_NUMBERS)

    def column_range(self, values: Array) -> Range:
        if self.long == ROWS:
            return lazy.merged(Grid.column_range, [self.bands, values], Range.union)
        ranges = lazy.each(Grid.column_range, [self.bands, values])
        return Range(*map(np.concatenate, zip(*ranges, strict=True)))

    def matrix(self, values: Array) -> BandedMatrix:
        return BandedMatrix(self, values)

    def products(self, left: Array, right: Array) -> Array:
        sides = self._given(ROWS, left), self._given(COLUMNS, right)
        return self._by_cell(Grid.products, *sides, like=_NUMBERS)

    def _given(self, axis: int, values: AnyArray) -> Banded | AnyArray:
        """Values for the lines of an axis, as the bands need them."""
        return lazy.cut(values, self.lines) if axis == self.long else np.asarray(values)

    def _by_cell(self, job: Callable[..., Values], *arguments: object, like: Values) -> Values:
        return lazy.per_band(job, [self.bands, *arguments], self._lengths, like)

    def _sums(
        self, axis: int, job: Callable[..., Values], arguments: Sequence[object], like: Values
    ) -> Values:
        """The job gives a band's sums for the lines of an axis. Those of the long side are whole,
        and stay where they are. Those of the short side are added up for the caller."""
        if axis == self.long:
            return lazy.per_band(job, [self.bands, *arguments], self.lines, like)
        return lazy.merged(job, [self.bands, *arguments], add)

    def _changed(self, job: Callable[..., Grid], *arguments: object) -> BandedGrid:
        bands = replace(self.bands, pieces=(), job=job, arguments=[self.bands, *arguments])
        return self.of(cast(Banded, lazy.held(cast(AnyArray, bands))).pieces, self.long)


@dataclass(frozen=True)
class BandedMatrix:
    """Values on a banded grid. A product for the short side comes back to the caller."""

    grid: BandedGrid
    values: Array
    transposed: bool = False

    @property
    def T(self) -> BandedMatrix:
        return replace(self, transposed=not self.transposed)

    def __matmul__(self, features: Array) -> Array:
        grid = self.grid
        axis, other = (COLUMNS, ROWS) if self.transposed else (ROWS, COLUMNS)
        arguments = [self.values, grid._given(other, features)]
        like = np.empty((0, features.shape[1]))
        return grid._sums(axis, partial(_times, self.transposed), arguments, like)


def _sizes(band: Grid) -> tuple[int, int, int]:
    return *band.shape, len(band.row)


def _codes(axis: int, band: Grid, first: Indices) -> Indices:
    return (band.row if axis == ROWS else band.column) + first


def _times(transposed: bool, band: Grid, values: Array, features: Array) -> Array:
    matrix = band.matrix(values)
    return (matrix.T if transposed else matrix) @ features
