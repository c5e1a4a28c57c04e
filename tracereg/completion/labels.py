"""The user's names for rows and columns, and the way from names to positions."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from tracereg.arguments import listing
from tracereg.completion.grid import Grid
from tracereg.formula.values import kind_of, plain_labels
from tracereg.linalg.arrays import Array
from tracereg.records import record


@record("completion_labels")
class Labels:
    """Labels of the table's rows and columns, and the names of the covariates' columns."""

    rows: pd.Index
    columns: pd.Index
    terms: pd.Index

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.columns)

    @property
    def names(self) -> tuple[Any, Any]:
        """What a frame of cells calls its two columns of labels."""
        row, column = self.rows.name, self.columns.name
        return "row" if row is None else row, "column" if column is None else column

    def frame(self, values: Array) -> pd.DataFrame:
        return pd.DataFrame(values, self.rows, self.columns, copy=False)

    def of_cells(self, grid: Grid) -> pd.MultiIndex:
        row_codes, rows = self.rows.to_flat_index().factorize()
        column_codes, columns = self.columns.to_flat_index().factorize()
        levels, codes = [rows, columns], [row_codes[grid.row], column_codes[grid.column]]
        return pd.MultiIndex(levels, codes, names=self.names, verify_integrity=False)

    def positions(self, rows: pd.Series, columns: pd.Series) -> tuple[Array, Array]:
        """Positions of cells, with -1 for a label that the table does not have."""
        return locate(self.rows, rows, self.names[0]), locate(self.columns, columns, self.names[1])

    def known_row(self, label: Any) -> int:
        if (position := locate(self.rows, pd.Series([label]), self.names[0])[0]) < 0:
            raise ValueError(f"The table has no {self.names[0]} {label!r}.")
        return int(position)

    def known_columns(self, columns: pd.Series) -> Array:
        positions = locate(self.columns, columns, self.names[1])
        if np.any(positions < 0):
            unseen = listing(map(repr, columns[positions < 0].unique().tolist()))
            raise ValueError(f"The model has not seen the {self.names[1]} {unseen}. Leave it out.")
        return positions


def locate(known: pd.Index, wanted: pd.Series, name: Any) -> Array:
    codes, distinct = pd.factorize(wanted, use_na_sentinel=False)
    known, distinct = plain_labels(known), plain_labels(distinct)
    if known.dtype == np.float32 and distinct.dtype.kind == "f":
        distinct = distinct.astype(np.float32)
    if known.is_unique:
        positions = known.get_indexer(distinct)
    else:
        positions = _among_repeats(known, distinct, name)
    if len(unseen := distinct[positions < 0].dropna()):
        _reject_other_type(known, unseen, name)
        _reject_other_spelling(known, unseen, name)
        if isinstance(known, pd.RangeIndex) and known.start == 0 and unseen.min() < 0:
            raise ValueError(f"The {name} {unseen.min()} is negative; positions count from 0.")
    return positions[codes]


def _among_repeats(known: pd.Index, wanted: pd.Index, name: Any) -> Array:
    repeated = known.duplicated(keep=False)
    if len(ambiguous := wanted[wanted.isin(known[repeated])]):
        raise ValueError(
            f"The table has more than one {name} labelled {ambiguous.tolist()[0]!r}. "
            "Use complete(), or fit a table whose labels are distinct."
        )
    return np.append(np.flatnonzero(~repeated), -1)[known[~repeated].get_indexer(wanted)]


def _reject_other_type(known: pd.Index, unseen: pd.Index, name: Any) -> None:
    """A label of another type is a mistake, which would otherwise pass for a new row or column."""
    if "mixed" not in known.inferred_type and _kind(known) != _kind(unseen):
        raise TypeError(
            f"The {name} label {unseen[:1].tolist()[0]!r} is not of the same type as the model's, "
            f"such as {known[:1].tolist()[0]!r}. Convert the labels to that type."
        )


def _reject_other_spelling(known: pd.Index, unseen: pd.Index, name: Any) -> None:
    if kind_of(unseen.to_series()) != "text":
        return
    spellings = {str(label).strip().casefold(): label for label in known}
    for label in unseen:
        if (meant := spellings.get(str(label).strip().casefold())) is not None:
            raise ValueError(f"The table has no {name} {label!r}. Did you mean {meant!r}?")


def _kind(labels: pd.Index) -> str:
    kind = kind_of(labels.to_series())
    if kind != "date":
        return kind
    return labels.inferred_type + ("" if getattr(labels, "tz", None) is None else " with a zone")
