"""Sums and products over the observed cells of a table."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Protocol, cast

import numpy as np

from tracereg.linalg.arrays import Array, Indices, Mask, Values
from tracereg.linalg.compiled import compiled, run_in_slices

if TYPE_CHECKING:
    from scipy.sparse import csr_array

ROWS = 0
COLUMNS = 1

# BLAS on the whole table, holes included, beats a loop over the cells above this share of them.
_DENSE_SHARE = 0.125
# Up to this many numbers, a compiled loop is not worth loading.
_SMALL_TABLE = 20_000
# Past this many holes beyond the number of cells, storing them costs too much memory.
_MOST_HOLES = 4_000_000


class ConnectedBlocks(NamedTuple):
    """For each row and each column, the number of its connected block; -1 if it is empty."""

    rows: Indices
    columns: Indices

    @classmethod
    def numbered(cls, rows: Indices, columns: Indices) -> ConnectedBlocks:
        """From 0, in the order of the blocks' first columns."""
        blocks, first = np.unique(columns[columns >= 0], return_index=True)
        number = np.full(blocks.max(initial=-1) + 2, -1)
        number[blocks[np.argsort(first)]] = np.arange(len(blocks))
        return cls(number[rows], number[columns])


class Range(NamedTuple):
    """That of an empty line runs from infinity down to minus infinity."""

    least: Array
    greatest: Array

    @classmethod
    def of(cls, line: Indices, values: Array, count: int) -> Range:
        """Of the values in each of so many lines."""
        least = np.full(count, np.inf)
        greatest = -least
        np.minimum.at(least, line, values)
        np.maximum.at(greatest, line, values)
        return cls(least, greatest)

    def union(self, other: Range) -> Range:
        return Range(np.minimum(self.least, other.least), np.maximum(self.greatest, other.greatest))


class Matrix(Protocol):
    """Values on a grid, as far as products need them."""

    @property
    def T(self) -> Matrix: ...

    def __matmul__(self, features: Array, /) -> Array: ...


@dataclass(frozen=True, eq=False)
class Grid:
    """Positions of observations, sorted by row and then by column. A cell may repeat."""

    row: Indices
    column: Indices
    shape: tuple[int, int]

    def __len__(self) -> int:
        return len(self.row)

    def __sizeof__(self) -> int:
        """Dask asks this, to know when a worker must move some of its bands to disk."""
        return self.row.nbytes + self.column.nbytes

    @cached_property
    def dense(self) -> bool:
        size = self.shape[0] * self.shape[1]
        holes_affordable = size - 2 * len(self.row) <= _MOST_HOLES
        return holes_affordable and size <= max(_SMALL_TABLE, len(self.row) / _DENSE_SHARE)

    @property
    def lines_at_once(self) -> float:
        """How many rows and columns one process has to work on."""
        return sum(self.shape)

    @cached_property
    def starts(self) -> Indices:
        return np.searchsorted(self.row, np.arange(self.shape[0] + 1))

    @cached_property
    def flat(self) -> Indices:
        return self.row * np.intp(self.shape[1]) + self.column

    @cached_property
    def row_counts(self) -> Indices:
        return np.diff(self.starts)

    @cached_property
    def column_counts(self) -> Indices:
        return np.bincount(self.column, minlength=self.shape[1])

    @cached_property
    def repeats(self) -> Mask:
        """Whether each observation is of the same cell as the one before it."""
        same = (self.row[1:] == self.row[:-1]) & (self.column[1:] == self.column[:-1])
        return np.concatenate([[False], same])[: len(self.row)]

    @cached_property
    def distinct_counts(self) -> Indices:
        """Observed cells in each column, with repeats counted once."""
        return self.column_counts - np.bincount(self.column[self.repeats], minlength=self.shape[1])

    def blocks(self) -> ConnectedBlocks:
        rows = self.shape[0]
        used = np.concatenate([self.row_counts, self.column_counts]) > 0
        # Two columns that each meet over half of the rows share one, so no search is needed.
        connected = np.all(2 * self.distinct_counts[used[rows:]] > used[:rows].sum())
        block = np.where(used, 0 if connected else self._components(), -1)
        return ConnectedBlocks.numbered(block[:rows], block[rows:])

    def _components(self) -> Indices:
        """Of the bipartite graph in which each cell links its row to its column."""
        from scipy.sparse import csgraph, csr_array

        starts = np.concatenate([self.starts, np.full(self.shape[1], len(self.row))])
        links = (np.ones(len(self.row)), self.column + self.shape[0], starts)
        nodes = sum(self.shape)
        return csgraph.connected_components(csr_array(links, (nodes, nodes)), directed=False)[1]

    def select(self, keep: Mask) -> Grid:
        """With only these observations."""
        return Grid(self.row[keep], self.column[keep], self.shape)

    def on_lines(self, rows: Mask, columns: Mask) -> Grid:
        """The same observations in a table of these lines, which must hold them all."""
        row = np.cumsum(rows, dtype=self.row.dtype)[self.row] - 1
        column = np.cumsum(columns, dtype=self.column.dtype)[self.column] - 1
        return Grid(row, column, (int(rows.sum()), int(columns.sum())))

    def at_rows(self, values: Array) -> Array:
        """For each observation, the value of its row."""
        return np.repeat(values, self.row_counts)

    def at_columns(self, values: Values) -> Values:
        return cast(Values, values[self.column])

    def row_sums(self, values: Array) -> Array:
        sums = np.zeros(self.shape[0])
        has_cells = self.row_counts > 0
        sums[has_cells] = np.add.reduceat(values, self.starts[:-1][has_cells], dtype=float)
        return sums

    def column_sums(self, values: Array) -> Array:
        return _sums(self.column, values, self.shape[1])

    def column_squares(self, weights: Array, values: Array, about: Array | None = None) -> Array:
        """``column_sums(weights * (values - about) ** 2)``, without its temporaries."""
        sums = np.zeros(self.shape[1])
        compiled(_add_squares)(self.column, weights, values, about, sums)
        return sums

    def standardized(self, values: Array, centres: Array, scales: Array) -> Array:
        """By each column's centre and scale."""
        result = np.empty(len(values))
        compiled(_standardize)(self.column, values, centres, 1 / scales, result)
        return result

    def column_range(self, values: Array) -> Range:
        return Range.of(self.column, values, self.shape[1])

    def table(self, values: Array) -> Array:
        """The same as `matrix`, but always as an array. One side must be short."""
        rows, columns = self.shape
        if columns <= rows:
            return np.asarray(self.matrix(values) @ np.eye(columns))
        return np.asarray(self.matrix(values).T @ np.eye(rows)).T

    def matrix(self, values: Array) -> Matrix:
        """The values summed in their cells, with zeros in the holes, ready for ``@``."""
        if self.dense:
            return _sums(self.flat, values, self.shape[0] * self.shape[1]).reshape(self.shape)
        return SparseMatrix(self, np.ascontiguousarray(values, float))

    def csr(self, values: Array) -> csr_array[np.float64]:
        from scipy.sparse import csr_array

        return csr_array((values, self.column, self.starts), self.shape, copy=True)

    def products(self, left: Array, right: Array) -> Array:
        """``left @ right.T`` at the observations."""
        if self.dense:
            return (left @ right.T).ravel()[self.flat]
        return products_at(self.row, self.column, left, right)

    def residuals(self, values: Array, left: Array, right: Array) -> Array:
        """The values less the `products`, whose memory they take over."""
        products = self.products(left, right)
        return np.subtract(values, products, out=products)


@dataclass(frozen=True)
class SparseMatrix:
    """Values on a grid, with the products of SciPy's CSR format but vectorised and threaded.

    The sparse cases of ``benchmarks.completion`` spend most of their time in these products.
    """

    grid: Grid
    values: Array
    transposed: bool = False

    @property
    def T(self) -> SparseMatrix:
        return SparseMatrix(self.grid, self.values, not self.transposed)

    def __matmul__(self, features: Array) -> Array:
        grid = self.grid
        features = np.ascontiguousarray(features)
        sums = np.zeros((grid.shape[self.transposed], features.shape[1]))
        loop = _sum_by_column if self.transposed else _sum_by_row
        work = len(self.values) * (features.shape[1] + 8)
        run_in_slices(loop, len(sums), work, grid.starts, grid.column, self.values, features, sums)
        return sums


def cell_order(row: Indices, column: Indices, shape: tuple[int, int]) -> Indices:
    """The positions that sort observations as a `Grid` has them. Repeats keep their order."""
    keys = row * np.intp(shape[1]) + column
    bits = len(keys).bit_length()
    if (shape[0] * shape[1]) << bits > np.iinfo(np.intp).max:
        return np.argsort(keys, kind="stable")
    # Sorting the keys with their positions in the last bits is several times faster.
    keys <<= bits
    keys += np.arange(len(keys))
    keys.sort()
    keys &= (1 << bits) - 1
    return keys


def _sums(groups: Indices, values: Array, count: int) -> Array:
    sums = np.zeros(count)
    compiled(_add_up)(groups, np.asarray(values, float), sums)
    return sums


def _add_up(groups: Indices, values: Array, sums: Array) -> None:
    """Twice as fast as ``np.bincount``, which first checks and converts the groups."""
    for cell in range(len(groups)):
        sums[groups[cell]] += values[cell]


def _add_squares(
    column: Indices, weights: Array, values: Array, about: Array | None, sums: Array
) -> None:
    for cell in range(len(column)):
        value = values[cell] if about is None else values[cell] - about[cell]
        sums[column[cell]] += weights[cell] * value * value


def _standardize(
    column: Indices, values: Array, centres: Array, factors: Array, result: Array
) -> None:
    for cell in range(len(column)):
        result[cell] = (values[cell] - centres[column[cell]]) * factors[column[cell]]


def products_at(row: Indices, column: Indices, left: Array, right: Array) -> Array:
    """``(left @ right.T)[row, column]``, without the whole product."""
    left = np.ascontiguousarray(left)
    right = np.ascontiguousarray(right)
    if len(row) * left.shape[1] <= _SMALL_TABLE:
        return np.einsum("ck,ck->c", left[row], right[column])
    products = np.empty(len(row))
    work = len(row) * (left.shape[1] + 8)
    run_in_slices(_dot_rows, len(row), work, row, column, left, right, products)
    return products


def _sum_by_row(
    start: int,
    stop: int,
    starts: Indices,
    column: Indices,
    values: Array,
    features: Array,
    sums: Array,
) -> None:
    for i in range(start, stop):
        for cell in range(starts[i], starts[i + 1]):
            j = column[cell]
            value = values[cell]
            for t in range(features.shape[1]):
                sums[i, t] += value * features[j, t]


def _sum_by_column(
    start: int,
    stop: int,
    starts: Indices,
    column: Indices,
    values: Array,
    features: Array,
    sums: Array,
) -> None:
    """Reads the rows in order and adds to a band of columns that fits the processor's cache."""
    for i in range(len(features)):
        for cell in range(starts[i], starts[i + 1]):
            j = column[cell]
            value = values[cell]
            if j >= stop:
                break
            if j >= start:
                for t in range(features.shape[1]):
                    sums[j, t] += value * features[i, t]


def _dot_rows(
    start: int, stop: int, row: Indices, column: Indices, left: Array, right: Array, products: Array
) -> None:
    for cell in range(start, stop):
        i = row[cell]
        j = column[cell]
        total = 0.0
        for k in range(left.shape[1]):
            total += left[i, k] * right[j, k]
        products[cell] = total
