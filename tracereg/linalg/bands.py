"""A `Grid` whose cells are held by Dask's workers, in bands of whole lines of its longer side.

Whatever has an entry for each cell is a Dask array, as `lazy` describes, and so is a product that
has a row for each line of the longer side. A band needs no other for those. For the shorter side,
each band gives its share and the shares are added up.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import attrgetter
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from tracereg.linalg import lazy
from tracereg.linalg.arrays import Array, Indices, Mask, Values
from tracereg.linalg.grid import COLUMNS, ROWS, ConnectedBlocks, Grid, Range

if TYPE_CHECKING:
    import dask.array as da

_WORKING_COPIES = 6


@dataclass(frozen=True, eq=False)
class BandedGrid(Grid):
    """Each of the ``bands`` is a `Grid` with so many lines of the ``long`` axis, which it numbers
    from 0, and all lines of the other. The cells are in the order of the bands."""

    bands: da.Array
    long: int
    lines: tuple[int, ...]

    @classmethod
    def of(cls, bands: da.Array, long: int) -> BandedGrid:
        bands = lazy.held(bands)
        sizes = np.array(lazy.each(_sizes, [bands]))
        lines = tuple(sizes[:, long].tolist())
        shape = sizes[0, :2].tolist()
        shape[long] = sum(lines)
        first = lazy.cut(np.cumsum([0, *lines[:-1]]), (1,) * len(lines))
        row, column = (
            lazy.per_band(
                partial(_codes, axis),
                [bands, first * (axis == long)],
                lengths=tuple(sizes[:, 2].tolist()),
                like=np.empty(0, np.intp),
            )
            for axis in (ROWS, COLUMNS)
        )
        return cls(row, column, (shape[ROWS], shape[COLUMNS]), bands, long, lines)

    @cached_property
    def dense(self) -> bool:
        return False

    @property
    def lines_at_once(self) -> float:
        """The caller gets the long side only in the end, when a fit's working copies are gone."""
        return self.shape[1 - self.long] + max(*self.lines, sum(self.lines) / _WORKING_COPIES)

    @cached_property
    def row_counts(self) -> Indices:
        return self._counts(ROWS, attrgetter("row_counts"))

    @cached_property
    def column_counts(self) -> Indices:
        return self._counts(COLUMNS, attrgetter("column_counts"))

    @cached_property
    def distinct_counts(self) -> Indices:
        return self._counts(COLUMNS, attrgetter("distinct_counts"))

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
        return self.of(lazy.objects(Grid.select, [self.bands, keep]), self.long)

    def on_lines(self, rows: Mask, columns: Mask) -> Grid:
        arguments = [self.bands, self._given(ROWS, rows), self._given(COLUMNS, columns)]
        return self.of(lazy.objects(Grid.on_lines, arguments), self.long)

    def at_rows(self, values: Array) -> Array:
        return self._by_cell(Grid.at_rows, self._given(ROWS, values), like=values)

    def at_columns(self, values: Values) -> Values:
        return self._by_cell(Grid.at_columns, self._given(COLUMNS, values), like=values)

    def row_sums(self, values: Array) -> Array:
        return np.asarray(self._by_line(ROWS, Grid.row_sums, [values], np.empty(0)))

    def column_sums(self, values: Array) -> Array:
        return np.asarray(self._by_line(COLUMNS, Grid.column_sums, [values], np.empty(0)))

    def column_range(self, values: Array) -> Range:
        ends = self._by_line(COLUMNS, _greatest_both_ways, [values], np.empty((0, 2)), np.max)
        least, greatest = np.asarray(ends).T
        return Range(-least, greatest)

    def matrix(self, values: Array) -> BandedMatrix:
        return BandedMatrix(self, values)

    def products(self, left: Array, right: Array) -> Array:
        sides = self._given(ROWS, left), self._given(COLUMNS, right)
        return self._by_cell(Grid.products, *sides, like=np.empty(0))

    def _given(self, axis: int, values: NDArray[np.generic]) -> NDArray[np.generic]:
        """Values for the lines of an axis, as the bands need them."""
        return lazy.cut(values, self.lines) if axis == self.long else np.asarray(values)

    def _by_cell(self, job: Callable[..., Values], *arguments: object, like: Values) -> Values:
        return lazy.per_band(job, [self.bands, *arguments], lazy.lengths_of(self.row), like)

    def _by_line(
        self,
        axis: int,
        job: Callable[..., NDArray[np.generic]],
        arguments: Sequence[object],
        like: NDArray[np.generic],
        merge: Callable[..., Array] = np.sum,
    ) -> da.Array:
        """The job gives a band's values, or its shares of them, for the lines of an axis."""
        arguments = [self.bands, *arguments]
        if axis == self.long:
            return lazy.per_band(job, arguments, self.lines, like)
        share = np.empty((0, self.shape[axis], *like.shape[1:]), like.dtype)
        shares = lazy.per_band(partial(_as_one, job), arguments, (1,) * len(self.lines), share)
        return merge(shares, axis=0)

    def _counts(self, axis: int, job: Callable[[Grid], Indices]) -> Indices:
        return np.asarray(self._by_line(axis, job, [], np.empty(0, np.intp)))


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
        product = grid._by_line(axis, partial(_times, self.transposed), arguments, like)
        return product if axis == grid.long else np.asarray(product)


def _sizes(band: Grid) -> tuple[int, int, int]:
    return *band.shape, len(band.row)


def _codes(axis: int, band: Grid, first: Indices) -> Indices:
    return (band.row if axis == ROWS else band.column) + first


def _as_one(job: Callable[..., NDArray[np.generic]], *arguments: object) -> NDArray[np.generic]:
    return job(*arguments)[None]


def _greatest_both_ways(band: Grid, values: Array) -> Array:
    least, greatest = band.column_range(values)
    return np.column_stack([-least, greatest])


def _times(transposed: bool, band: Grid, values: Array, features: Array) -> Array:
    matrix = band.matrix(values)
    return (matrix.T if transposed else matrix) @ features
