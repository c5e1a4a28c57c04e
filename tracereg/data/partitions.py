"""Rows that stay in Dask: each partition is encoded where it lives."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import accumulate
from operator import call
from typing import TYPE_CHECKING, Generic, NamedTuple, NoReturn, Self, TypeAlias, TypeVar

import numpy as np
import pandas as pd

from tracereg.core.rows import Block, Grouping, Split
from tracereg.data.rows import Labelled, MemoryRows, check_groups, names_a_column
from tracereg.data.sources import Source, delayed
from tracereg.data.table import Tables, key_of
from tracereg.data.types import UserData
from tracereg.data.values import factorize
from tracereg.linalg.lazy import merge_tree
from tracereg.linalg.projection import Layout

if TYPE_CHECKING:
    from dask.delayed import Delayed

T = TypeVar("T")

Encoder: TypeAlias = Callable[[Tables], MemoryRows]


class _Groups(NamedTuple):
    key: str
    levels: pd.Index


class _Count(NamedTuple):
    complete: int
    dropped: int


@dataclass(frozen=True)
class _Counted(Generic[T]):
    answer: T
    counts: list[_Count]


@dataclass(frozen=True, eq=False)
class DaskRows:
    """Both `Rows` and `LabelledRows`, for rows that are never in one place.

    Dask's optimiser cuts the same rows differently for different columns. So each instance keeps
    one list of pieces, and its first pass counts the rows of those pieces.
    """

    source: Source
    encode: Encoder
    groups: Mapping[Grouping, _Groups] = field(default_factory=dict)
    _counts: list[_Count] = field(default_factory=list, init=False)

    @cached_property
    def _pieces(self) -> list[Delayed]:
        return self.source.pieces()

    @property
    def numbers(self) -> DaskRows:
        return self

    @cached_property
    def empty(self) -> Block:
        return self.encode(self.source.schemas()).block

    @property
    def layout(self) -> Layout:
        return self.empty.layout

    @property
    def splits(self) -> tuple[Split, ...]:
        return ()

    def __len__(self) -> int:
        return sum(count.complete for count in self._counts)

    @property
    def dropped(self) -> int:
        return sum(count.dropped for count in self._counts)

    def verified(self) -> Self:
        return self

    def in_memory(self, what: str) -> NoReturn:
        raise ValueError(
            f"{what} needs all rows in memory, and these are in Dask. Pass data.compute() or a "
            "sample of it."
        )

    def group_count(self, grouping: Grouping) -> int:
        return len(self.groups[grouping].levels) if grouping in self.groups else 0

    def with_groups(self, grouping: Grouping, groups: UserData) -> Self:
        """One pass finds the groups. They are sorted, so that the order of rows does not matter."""
        if not names_a_column(groups):
            raise TypeError("With Dask, groups must be given as the name of a column.")
        key = key_of(groups)
        known = dict(self.groups)
        rows = replace(self, source=self.source.with_column(key), groups=known)
        found = rows.survey(partial(_distinct, key), _union)
        check_groups(found)
        known[grouping] = _Groups(key, factorize(found.to_series(), grouping).labels)
        return rows

    def reduce(self, job: Callable[[Block], T], merge: Callable[[T, T], T]) -> T:
        return self.survey(partial(_on_block, job), merge)

    def map(self, job: Callable[[MemoryRows], Labelled]) -> Labelled:
        from dask.dataframe import from_delayed

        meta = job(self.encode(self.source.schemas()))
        divisions = self.source.divisions(len(self._pieces))
        return from_delayed(self._tasks(job), meta, divisions, verify_meta=False)

    def in_pieces_of(self, other: DaskRows) -> Self:
        """Takes over the pieces of the same source, and what a pass has counted in them."""
        vars(self)["_pieces"] = other._pieces
        self._counts[:] = other._counts
        return self

    def survey(self, job: Callable[[MemoryRows], T], merge: Callable[[T, T], T]) -> T:
        """`reduce`, for a job that needs the labels."""
        total: _Counted[T] = merge_tree(self._tasks(partial(_count, job)), partial(_join, merge))
        self._counts[:] = total.counts
        return total.answer

    def _tasks(self, job: Callable[[MemoryRows], object]) -> list[Delayed]:
        # The job and the encoder may hold a whole fit, which is to reach each worker only once.
        shared = delayed(partial(_run, job, self.encode, dict(self.groups)))
        run = partial(delayed(call), shared)
        sizes = [count.complete for count in self._counts] or [0] * len(self._pieces)
        starts = accumulate(sizes[:-1], initial=0)
        return [run(piece, start) for piece, start in zip(self._pieces, starts, strict=True)]


def _run(
    job: Callable[[MemoryRows], T],
    encode: Encoder,
    groups: Mapping[Grouping, _Groups],
    tables: Tables,
    start: int,
) -> T:
    rows = encode(tables)
    block = replace(rows.block, start=start)
    for grouping, (key, levels) in groups.items():
        block = block.with_groups(grouping, levels.get_indexer(pd.Index(rows.group_labels(key))))
    return job(replace(rows, block=block))


def _on_block(job: Callable[[Block], T], rows: MemoryRows) -> T:
    return job(rows.block)


def _count(job: Callable[[MemoryRows], T], rows: MemoryRows) -> _Counted[T]:
    return _Counted(job(rows), [_Count(len(rows), rows.dropped)])


def _join(merge: Callable[[T, T], T], first: _Counted[T], second: _Counted[T]) -> _Counted[T]:
    return _Counted(merge(first.answer, second.answer), first.counts + second.counts)


def _distinct(key: str, rows: MemoryRows) -> pd.Index:
    return pd.Index(np.asarray(rows.group_labels(key).unique()))


def _union(first: pd.Index, second: pd.Index) -> pd.Index:
    """An empty partition has no say in the type of the labels."""
    if first.empty or second.empty:
        return second if first.empty else first
    return first.append(second).unique()
