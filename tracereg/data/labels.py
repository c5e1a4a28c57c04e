"""The way from the user's names for rows and columns to their positions."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np
import pandas as pd

from tracereg.data.values import kind_of, plain_labels
from tracereg.linalg.arrays import Indices, Mask


def axis_name(labels: pd.Index, otherwise: str) -> Hashable:
    return otherwise if labels.name is None else labels.name


def cell_index(rows: pd.Index, columns: pd.Index, row: Indices, column: Indices) -> pd.MultiIndex:
    """The labels of the cells at these positions."""
    row_codes, row_levels = rows.to_flat_index().factorize()
    column_codes, column_levels = columns.to_flat_index().factorize()
    return multi_index(
        levels=[pd.Index(row_levels), pd.Index(column_levels)],
        codes=[row_codes[row], column_codes[column]],
        names=[axis_name(rows, "row"), axis_name(columns, "column")],
    )


def multi_index(
    levels: list[pd.Index], codes: list[Indices], names: list[Hashable]
) -> pd.MultiIndex:
    """From levels without repeats, and valid positions in them."""
    # pandas takes indexes and arrays here, though its stubs ask for sequences.
    return pd.MultiIndex(levels, codes, names=names, verify_integrity=False)  # type: ignore[arg-type]


def lacks_label(table: pd.DataFrame) -> Mask:
    """Which rows have no name of their own, in a table whose columns have."""
    index = table.index
    if isinstance(table.columns, pd.RangeIndex):
        return np.zeros(len(index), bool)
    if index.name is None and index.equals(pd.RangeIndex(len(index))):
        return np.ones(len(index), bool)
    return np.asarray(index.to_frame().isna().all(axis=1))


def locate(known: pd.Index, wanted: pd.Index, axis: str) -> Indices:
    """The positions of distinct labels, with -1 for one that is not known."""
    name = axis_name(known, axis)
    known = plain_labels(known)
    wanted = plain_labels(wanted)
    if known.dtype == np.float32 and wanted.dtype.kind == "f":
        wanted = wanted.astype(np.float32)
    positions = (
        known.get_indexer(wanted) if known.is_unique else _among_repeats(known, wanted, name)
    )
    unseen = wanted[positions < 0].dropna()
    if len(unseen):
        _reject_other_type(known, unseen, name)
        _reject_other_spelling(known, unseen, name)
        if isinstance(known, pd.RangeIndex) and known.start == 0 and unseen.min() < 0:
            raise ValueError(f"The {name} {unseen.min()} is negative; positions count from 0.")
    return positions


def _among_repeats(known: pd.Index, wanted: pd.Index, name: Hashable) -> Indices:
    repeated = known.duplicated(keep=False)
    ambiguous = wanted[wanted.isin(known[repeated])]
    if len(ambiguous):
        raise ValueError(
            f"The table has more than one {name} labelled {ambiguous.tolist()[0]!r}. "
            "Use complete(), or fit a table whose labels are distinct."
        )
    return np.append(np.flatnonzero(~repeated), -1)[known[~repeated].get_indexer(wanted)]


def _reject_other_type(known: pd.Index, unseen: pd.Index, name: Hashable) -> None:
    """A label of another type is a mistake, which would otherwise pass for a new row or column."""
    if "mixed" not in known.inferred_type and _kind(known) != _kind(unseen):
        raise TypeError(
            f"The {name} label {unseen[:1].tolist()[0]!r} is not of the same type as the model's, "
            f"such as {known[:1].tolist()[0]!r}. Convert the labels to that type."
        )


def _reject_other_spelling(known: pd.Index, unseen: pd.Index, name: Hashable) -> None:
    if kind_of(unseen.to_series()) != "text":
        return
    spellings = {str(label).strip().casefold(): label for label in known}
    for label in unseen:
        meant = spellings.get(str(label).strip().casefold())
        if meant is not None:
            raise ValueError(f"The model has no {name} {label!r}. Did you mean {meant!r}?")


def _kind(labels: pd.Index) -> str:
    kind = kind_of(labels.to_series())
    if kind != "date":
        return kind
    return labels.inferred_type + ("" if getattr(labels, "tz", None) is None else " with a zone")
