"""The observations of any model as arrays, in memory or in partitions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from operator import add
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np

from tracereg.linalg.arrays import Array, Indices
from tracereg.linalg.columns import Columns, chunks
from tracereg.linalg.projection import Layout
from tracereg.linalg.threads import parallel_map, pieces

if TYPE_CHECKING:
    from dask.delayed import Delayed

T = TypeVar("T")
Vector = TypeVar("Vector", Array, Indices)

Grouping: TypeAlias = Literal["clusters", "fold_groups"]

# A job on a chunk holds about this many arrays of the size of its responses.
_TEMPORARIES = 4
_FEWEST_ROWS = 512


class Split(NamedTuple):
    """The positions of the training rows and the held-out rows of one fold."""

    train: Indices
    test: Indices


class Records(NamedTuple):
    """Observations as two matrices, one of whole numbers and one of reals."""

    codes: Indices
    numbers: Array


class Rows(Protocol):
    """Observations that may never be in one place. A `Block` is the case in which they are."""

    @property
    def layout(self) -> Layout: ...

    @property
    def splits(self) -> tuple[Split, ...]: ...

    def __len__(self) -> int: ...

    def group_count(self, grouping: Grouping) -> int:
        """How many such groups there are in all; 0 if the rows have none."""

    def reduce(self, job: Callable[[Block], T], merge: Callable[[T, T], T]) -> T:
        """Apply ``job`` to each partition, and merge the answers in the order of the rows."""

    def in_memory(self, what: str) -> Block:
        """All rows at once, or an error which says that ``what`` needs them so."""


class TableRows(Rows, Protocol):
    """The cells of a table, in partitions of any order."""

    @property
    def line_counts(self) -> tuple[Indices, Indices]:
        """The observations in each row of the table, and those in each column."""

    @property
    def empty(self) -> Block:
        """A partition without observations, which shows what the others have."""

    def regrouped(self, job: Callable[[Block], Records], count: int) -> list[Delayed]:
        """The job's records for all partitions, moved into ``count`` groups where they live.

        A record's first code says where it goes. Within a group they are in no order.
        """


@dataclass(frozen=True, eq=False)
class Block:
    """Observations of ``y = intercept + covariates @ params + <X, A> + offset + noise``.

    A has the given ``shape``, and the paper's design matrix X is spelt as follows.

    ============== =============================== ================== ==================
    Model          ``predictors``                  ``row``            ``column``
    ============== =============================== ================== ==================
    regression     shared by all responses
    completion                                     the cell's row     the cell's column
    trace          X flattened, or its diagonal
    multi-task     the task's column of X                             the task
    ============== =============================== ================== ==================

    A ``row`` or ``column`` of -1 is one that the model has not seen. ``weights`` are inverse
    variances of whole observations. ``cell_weights`` multiply them for single responses, and are 0
    where a response is missing. ``clusters`` number the groups of dependent rows, and
    ``fold_groups`` the groups that stay in one fold, unless ``splits`` give the folds outright.
    ``start`` is the position of the first row among those of all partitions. ``times`` rank the
    rows of a time index, within the units of a panel that ``series`` numbers.
    """

    intercept: bool
    shape: tuple[int, int]
    response: Columns
    covariates: Columns
    predictors: Columns
    row: Indices | None = None
    column: Indices | None = None
    offset: Array | None = None
    weights: Array | None = None
    cell_weights: Array | None = None
    clusters: Indices | None = None
    fold_groups: Indices | None = None
    splits: tuple[Split, ...] = ()
    start: int = 0
    times: Indices | None = None
    series: Indices | None = None

    @classmethod
    def of_cells(cls, shape: tuple[int, int], row: Indices, column: Indices) -> Block:
        """Cells of a table, with neither values nor covariates."""
        none = Columns.empty(len(row))
        return cls(
            intercept=True,
            shape=shape,
            response=none,
            covariates=none,
            predictors=none,
            row=row,
            column=column,
        )

    def __len__(self) -> int:
        return self.response.length

    @property
    def layout(self) -> Layout:
        return Layout(self.intercept, self.covariates.width, self.predictors.width)

    @property
    def design(self) -> Columns:
        """The covariates and then the predictors: ``[Z X]``."""
        return self.covariates.beside(self.predictors)

    @cached_property
    def order(self) -> Indices | None:
        """The positions of the rows from the first in time to the last; None if they are so."""
        if self.times is None or (np.diff(self.times) >= 0).all():
            return None
        return np.argsort(self.times)

    @property
    def row_codes(self) -> Indices:
        """``row``, in a model that has it."""
        assert self.row is not None
        return self.row

    @property
    def column_codes(self) -> Indices:
        """``column``, in a model that has it."""
        assert self.column is not None
        return self.column

    @cached_property
    def line_counts(self) -> tuple[Indices, Indices]:
        """The observations in each row of a table, and those in each column."""
        height, width = self.shape
        in_rows = np.bincount(self.row_codes, minlength=height)
        return in_rows, np.bincount(self.column_codes, minlength=width)

    def take(self, positions: Indices) -> Block:
        """The rows at these positions. The splits, which refer to all rows, are left behind."""

        def taken(values: Vector | None) -> Vector | None:
            return None if values is None else values[positions]

        return replace(
            self,
            response=self.response.take(positions),
            covariates=self.covariates.take(positions),
            predictors=self.predictors.take(positions),
            row=taken(self.row),
            column=taken(self.column),
            offset=taken(self.offset),
            weights=taken(self.weights),
            cell_weights=taken(self.cell_weights),
            clusters=taken(self.clusters),
            fold_groups=taken(self.fold_groups),
            splits=(),
            times=taken(self.times),
            series=taken(self.series),
        )

    def with_predictors(self, columns: Indices) -> Block:
        """A regression's rows with only these of its predictors."""
        shape = len(columns), self.shape[1]
        return replace(self, predictors=self.predictors.only(columns), shape=shape)

    def with_groups(self, grouping: Grouping, codes: Indices) -> Block:
        if grouping == "clusters":
            return replace(self, clusters=codes)
        return replace(self, fold_groups=codes)

    def group_count(self, grouping: Grouping) -> int:
        codes = self.clusters if grouping == "clusters" else self.fold_groups
        return 0 if codes is None else int(codes.max(initial=-1)) + 1

    def reduce(self, job: Callable[[Block], T], merge: Callable[[T, T], T]) -> T:
        return job(self)

    def in_memory(self, what: str) -> Block:
        return self


def in_chunks(job: Callable[[Block], T]) -> Callable[[Block], T]:
    """The sum of a job's answers for a few rows at a time, which bounds its memory."""
    return partial(_sum_of_chunks, job)


def _sum_of_chunks(job: Callable[[Block], T], block: Block) -> T:
    width = _TEMPORARIES * block.response.width + block.layout.width
    parts = list(chunks(len(block), width, least=_FEWEST_ROWS))
    if len(parts) <= 1:
        return job(block)

    def of_chunk(rows: slice) -> T:
        chunk = block.take(np.arange(rows.start, rows.stop))
        response = Columns.of(chunk.response.dense())
        return job(replace(chunk, response=response, start=block.start + rows.start))

    def of_run(run: slice) -> T:
        return reduce(add, map(of_chunk, parts[run]))

    return reduce(add, parallel_map(of_run, pieces(len(parts), np.finfo(float).max, most=4)))


def weighted(values: Array, weights: Array | None) -> Array:
    """Each row times the root of its weight, which turns weighted least squares into ordinary."""
    if weights is None:
        return values
    return values * np.sqrt(weights).reshape(-1, *[1] * (values.ndim - 1))
