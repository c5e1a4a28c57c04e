"""The cells of a table that stay in Dask, numbered by the labels of all partitions."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from tracereg.core.rows import Block, Records
from tracereg.data.partitions import DaskRows, Encoder
from tracereg.data.rows import AXES, Axis, MemoryRows
from tracereg.data.sources import delayed
from tracereg.data.table import Table, Tables
from tracereg.data.values import factorize
from tracereg.linalg.arrays import Indices

if TYPE_CHECKING:
    from dask.delayed import Delayed

# Reads an axis's labels from the user's table.
LabelReaders: TypeAlias = Mapping[Axis, Callable[[Table], pd.Series]]

# Up to so many partitions, Dask's shuffle by plain tasks has one stage, and is then the faster.
_ONE_STAGE = 32


class _Lines(NamedTuple):
    """The distinct labels of an axis, in the user's own type, and the observations of each."""

    labels: pd.Series
    counts: Indices


@dataclass(frozen=True, eq=False, kw_only=True)
class DaskTableRows(DaskRows):
    """`TableRows` as well."""

    row_labels: pd.Index
    column_labels: pd.Index
    line_counts: tuple[Indices, Indices]

    @classmethod
    def of(cls, rows: DaskRows, readers: LabelReaders) -> DaskTableRows:
        """One pass finds the labels. They are sorted, as they are in memory."""
        found = rows.survey(partial(_lines, readers), _both_merged)
        names = (rows.encode(rows.source.schemas()).labels(axis).name for axis in AXES)
        labels = []
        counts = []
        for lines, name in zip(found, names, strict=True):
            coded = factorize(lines.labels, name)
            labels.append(coded.labels)
            counts.append(lines.counts[np.argsort(coded.codes)])
        located = cls(
            source=rows.source,
            encode=partial(among_labels, rows.encode, labels[0], labels[1]),
            row_labels=labels[0],
            column_labels=labels[1],
            line_counts=(counts[0], counts[1]),
        )
        return located.in_pieces_of(rows)

    @property
    def numbers(self) -> DaskTableRows:
        return self

    def labels(self, axis: Axis) -> pd.Index:
        return self.row_labels if axis == "row" else self.column_labels

    def regrouped(self, job: Callable[[Block], Records], count: int) -> list[Delayed]:
        """By Dask's own shuffle. On a cluster, a large one goes through the workers' disks."""
        from dask.dataframe import from_delayed

        as_frame = partial(_as_frame, job)
        meta = as_frame(self.encode(self.source.schemas()))
        frame = from_delayed(self._tasks(as_frame), meta, verify_meta=False)
        if count == 1:
            frame = frame.repartition(npartitions=1)
        else:
            method = "tasks" if max(frame.npartitions, count) <= _ONE_STAGE else None
            divisions = list(range(count + 1))
            frame = frame.set_index("code0", drop=False, divisions=divisions, shuffle_method=method)
        return list(map(delayed(_as_records), frame.to_delayed()))


def among_labels(encode: Encoder, rows: pd.Index, columns: pd.Index, tables: Tables) -> MemoryRows:
    return encode(tables).located("row", rows).located("column", columns)


def _lines(readers: LabelReaders, rows: MemoryRows) -> list[_Lines]:
    found = []
    for axis, counts in zip(AXES, rows.block.line_counts, strict=True):
        labels = rows.labels(axis).to_series(index=pd.RangeIndex(len(counts)))
        dtype = readers[axis](rows.tables[0].take(np.empty(0, np.intp))).dtype
        if isinstance(dtype, pd.CategoricalDtype):  # Its order is that of the lines.
            labels = labels.astype(dtype)
        found.append(_Lines(labels, counts))
    return found


def _both_merged(first: list[_Lines], second: list[_Lines]) -> list[_Lines]:
    return list(map(_merged, first, second))


def _merged(first: _Lines, second: _Lines) -> _Lines:
    """An empty partition has no say in the type of the labels."""
    if first.labels.empty or second.labels.empty:
        return second if first.labels.empty else first
    codes, distinct = pd.factorize(pd.concat([first.labels, second.labels]))
    counts = np.bincount(codes, np.concatenate([first.counts, second.counts]))
    return _Lines(pd.Series(distinct), counts.astype(np.intp))


def _as_frame(job: Callable[[Block], Records], rows: MemoryRows) -> pd.DataFrame:
    codes, numbers = job(rows.block)
    parts = {"code": pd.DataFrame(codes, copy=False), "number": pd.DataFrame(numbers, copy=False)}
    return pd.concat([part.add_prefix(name) for name, part in parts.items()], axis=1)


def _as_records(frame: pd.DataFrame) -> Records:
    return Records(frame.filter(like="code").to_numpy(), frame.filter(like="number").to_numpy())
