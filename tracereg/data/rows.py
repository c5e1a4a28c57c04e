"""Rows in memory: a `Block`, with the labels that its answers go back to the user under."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, Protocol, Self, TypeAlias, TypeVar

import numpy as np
import pandas as pd

from tracereg.core.rows import Block, Grouping, Rows, Split
from tracereg.data.containers import align, array_table
from tracereg.data.labels import locate
from tracereg.data.table import Table, key_of
from tracereg.data.types import UserData
from tracereg.data.values import factorize, kind_of, reject_two_spellings, trimmed
from tracereg.linalg.arrays import Array, Indices, Mask
from tracereg.linalg.columns import Columns

Axis: TypeAlias = Literal["row", "column"]
AXES: tuple[Axis, Axis] = ("row", "column")
Labelled = TypeVar("Labelled", pd.DataFrame, pd.Series)


class LabelledRows(Protocol):
    """`MemoryRows` or `DaskRows`."""

    @property
    def numbers(self) -> Rows:
        """What solvers see."""

    @property
    def dropped(self) -> int: ...

    def verified(self) -> Self:
        """These rows, or an error if the user's data behind them have been overwritten."""

    def in_memory(self, what: str) -> MemoryRows: ...

    def with_groups(self, grouping: Grouping, groups: UserData) -> Self: ...

    def map(self, job: Callable[[MemoryRows], Labelled]) -> Labelled:
        """The job's answers for all partitions, one below the other; lazy on Dask."""


@dataclass(frozen=True, eq=False)
class MemoryRows:
    """``block`` holds the complete rows, which ``index`` labels.

    Attributes
    ----------
    kept, given, dropped
        Their positions among the ``given`` rows (None for all), and how many were left out.
    row_labels, column_labels
        What the block's ``row`` and ``column`` are positions in.
    unobserved
        In completion, the cells that were given with covariates but without a response.
    treated
        In completion, the cells that ``treated()`` hides, with their responses if they have any.
    fitted
        The fitted values, in saved results that lack the predictors.
    values
        In a table with categories, the user's own columns, with positions for the levels. In a
        distance-based analysis, the centred responses, which ``column_labels`` then name.
    tables
        The data, for their labels and other columns. They are never saved. While they live,
        pandas copies before it writes to the memory that the block views.
    """

    block: Block
    index: pd.Index
    given: int
    kept: Indices | None = None
    dropped: int = 0
    row_labels: pd.Index | None = None
    column_labels: pd.Index | None = None
    unobserved: Block | None = None
    treated: Block | None = None
    fitted: Array | None = None
    values: Array | None = None
    tables: tuple[Table, ...] = ()

    def __len__(self) -> int:
        return len(self.block)

    @property
    def numbers(self) -> Block:
        return self.block

    def verified(self) -> Self:
        if not all(table.is_unchanged() for table in self.tables):
            raise ValueError(
                "The data were changed in place after the model was made. Make the model again, "
                "from a copy if they are to change."
            )
        return self

    def in_memory(self, what: str) -> MemoryRows:
        return self

    def map(self, job: Callable[[MemoryRows], Labelled]) -> Labelled:
        return job(self)

    @property
    def given_index(self) -> pd.Index:
        """The labels of all the rows that were given."""
        return self.index if self.kept is None else self.tables[0].index

    def spread(self, values: Array) -> Array:
        """One row for each row given, from one for each complete row; the others are NaN."""
        if self.kept is None:
            return values
        spread = np.full((self.given, *values.shape[1:]), np.nan)
        spread[self.kept] = values
        return spread

    def complete(self) -> MemoryRows:
        """As if the dropped rows had never been given."""
        return replace(self, given=len(self), kept=None)

    def take(self, positions: Indices) -> MemoryRows:
        return replace(
            self,
            block=self.block.take(positions),
            index=self.index[positions],
            kept=positions if self.kept is None else self.kept[positions],
            dropped=self.dropped + len(self) - len(positions),
        )

    def with_responses(self, is_treated: Mask | None = None) -> MemoryRows:
        """Missing responses get a weight of 0. Rows with none are set aside, as are the treated."""
        block = self.block
        observed = ~np.isnan(block.response.array())
        if is_treated is not None:
            observed[is_treated] = False
        has_any = observed.any(axis=1)
        rows = self if has_any.all() else self.take(np.flatnonzero(has_any))
        if not observed[has_any].all():
            weights = observed[has_any].astype(float)
            rows = replace(rows, block=replace(rows.block, cell_weights=weights))
        if block.row is None:
            return rows
        # A cell without a response is a hole to fill, not a row that was lost.
        needs_holes = block.covariates.width or block.offset is not None
        holes = block.take(np.flatnonzero(~has_any)) if needs_holes else None
        treated = None if is_treated is None else block.take(np.flatnonzero(is_treated))
        return replace(rows, dropped=self.dropped, unobserved=holes, treated=treated)

    def copied(self) -> MemoryRows:
        """With a response and covariates of their own, which the user cannot overwrite."""

        def copy(block: Block) -> Block:
            response = Columns.of(block.response.dense())
            return replace(
                block, response=response, covariates=Columns.of(block.covariates.dense())
            )

        return replace(
            self,
            block=copy(self.block),
            unobserved=None if self.unobserved is None else copy(self.unobserved),
            treated=None if self.treated is None else copy(self.treated),
            tables=tuple(table.unwatched() for table in self.tables),
        )

    def labels(self, axis: Axis) -> pd.Index:
        labels = self.row_labels if axis == "row" else self.column_labels
        assert labels is not None
        return labels

    def located(self, axis: Axis, known: pd.Index) -> MemoryRows:
        """With positions among the ``known`` labels, and -1 for a label that is not there."""
        positions = locate(known, self.labels(axis), axis)

        def moved(block: Block) -> Block:
            if axis == "row":
                shape = len(known), block.shape[1]
                return replace(block, row=positions[block.row_codes], shape=shape)
            shape = block.shape[0], len(known)
            return replace(block, column=positions[block.column_codes], shape=shape)

        return replace(
            self,
            block=moved(self.block),
            unobserved=None if self.unobserved is None else moved(self.unobserved),
            row_labels=known if axis == "row" else self.row_labels,
            column_labels=known if axis == "column" else self.column_labels,
        )

    def unseen(self, axis: Axis, known: pd.Index) -> pd.Index:
        labels = self.labels(axis)
        return labels[locate(known, labels, axis) < 0]

    def with_groups(self, grouping: Grouping, groups: UserData) -> Self:
        labels = self.group_labels(groups)
        codes, levels = factorize(labels, grouping)
        if kind_of(labels) == "text":
            reject_two_spellings(levels, labels.name)
        check_groups(levels)
        return replace(self, block=self.block.with_groups(grouping, codes))

    def group_labels(self, groups: UserData) -> pd.Series:
        """A label for each complete row, from a column of the data or from an array."""
        if not names_a_column(groups):
            name = "groups"
            labels = self._matched(array_table(groups, name, "group"))
        elif self.tables:
            name = repr(groups)
            labels = self.tables[0].take(self.kept).series(key_of(groups))
        else:
            raise ValueError(
                f"There is no column {groups!r} to look up, because the model was made from arrays "
                "or the results were loaded. Pass the labels themselves."
            )
        labels = trimmed(labels)
        if labels.hasnans:
            raise ValueError(f"{name} is missing in row {self.index[labels.isna()][0]!r}.")
        return labels

    def _matched(self, table: Table) -> pd.Series:
        """The one column of a table that has a row for each row given, or for each complete one."""
        if len(table.keys) != 1:
            raise ValueError(f"groups must be one column, not {len(table.keys)}.")
        if self.kept is not None and len(table) == self.given:
            complete = table.frame.iloc[self.kept]
            if table.labelled and not complete.index.equals(self.index):
                complete = table.frame[table.index.isin(self.index)]
            table = Table(complete, labelled=table.labelled)
        aligned = align({"the data": Table(pd.DataFrame(index=self.index)), "groups": table})
        return aligned["groups"].series(table.keys[0])

    def with_splits(self, splitter: UserData) -> MemoryRows:
        """A scikit-learn splitter sees the complete rows, and their groups if there are any."""
        if hasattr(splitter, "split") and not hasattr(splitter, "test_fold"):
            groups = self.block.fold_groups
            # A stratified splitter that knows no groups takes them as its classes.
            name = type(splitter).__name__
            if "Stratified" in name and "Group" not in name:
                pairs = splitter.split(np.empty((len(self), 1)), groups)
            else:
                pairs = splitter.split(np.empty((len(self), 1)), np.zeros(len(self)), groups)
            splits = [Split(train, test) for train, test in pairs]
        else:
            # These positions were fixed beforehand, so they count all the rows given.
            pairs = splitter.split() if hasattr(splitter, "split") else splitter
            splits = [Split(*map(self._among_complete, pair)) for pair in pairs]
        usable = tuple(split for split in splits if len(split.train) and len(split.test))
        if not usable:
            raise ValueError("No split of cv= has both training and held-out rows.")
        return replace(self, block=replace(self.block, splits=usable))

    def _among_complete(self, positions: UserData) -> Indices:
        """From positions among the rows given, or from a mask of them."""
        wanted = np.asarray(positions)
        if wanted.size and wanted.dtype.kind not in "iub":
            raise TypeError(f"A split of cv= must hold positions or a mask, not {wanted.dtype}.")
        try:
            found = self.spread(np.arange(len(self), dtype=float))[wanted if wanted.size else []]
        except IndexError:
            raise ValueError(f"A split of cv= does not fit the {self.given:,} rows.") from None
        return found[~np.isnan(found)].astype(np.intp)


def names_a_column(value: object) -> bool:
    return isinstance(value, str | int)


def check_groups(levels: pd.Index) -> None:
    if len(levels) < 2:
        raise ValueError(
            f"At least two groups are needed, but every row is in {levels.tolist()[0]!r}."
        )
