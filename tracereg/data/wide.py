"""A table with holes, or a sparse matrix of observed cells, as rows of cells."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from tracereg.core.rows import Block
from tracereg.data.containers import array_table, one_row, order_of
from tracereg.data.labels import cell_index
from tracereg.data.rows import MemoryRows
from tracereg.data.table import Table, key_of
from tracereg.data.types import UserData
from tracereg.data.values import reject_extreme
from tracereg.linalg.arrays import Array, Indices
from tracereg.linalg.columns import Columns
from tracereg.linalg.grid import cell_order

# Rows and columns together. Each costs memory whether or not it has cells.
MAX_LINES = 10_000_000


class _Cells(NamedTuple):
    """Values at the positions ``row`` and ``column`` among the labels of a table."""

    row_labels: pd.Index
    column_labels: pd.Index
    row: Indices
    column: Indices
    values: Array

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.row_labels), len(self.column_labels)


def read_wide(
    table: UserData,
    weights: UserData = None,
    exog: Mapping[Hashable, UserData] | None = None,
    missing: str = "drop",
) -> MemoryRows:
    """``weights`` and each of ``exog`` are tables of the same shape."""
    if not (exog is None or isinstance(exog, Mapping)):
        raise TypeError("exog must map each covariate's name to a table of the data's shape.")
    cells = _stored_cells(table, "table") if is_sparse(table) else _dense_cells(table, bool(exog))
    covariates = np.empty((len(cells.row), len(exog or {})))
    for number, (name, values) in enumerate((exog or {}).items()):
        covariates[:, number] = _at_cells(values, f"exog[{name!r}]", cells)
    block = replace(
        Block.of_cells(cells.shape, cells.row, cells.column),
        response=Columns.of(cells.values[:, None]),
        covariates=Columns.of(covariates),
    )
    is_observed = ~np.isnan(cells.values)
    if weights is not None:
        cell_weights = _at_cells(weights, "weights", cells)
        is_observed &= cell_weights != 0
        if not np.all(cell_weights[is_observed] > 0):
            raise ValueError("weights must be given, and not negative, at every observed cell.")
        block = replace(block, weights=cell_weights)
    has_covariates = ~np.isnan(covariates).any(axis=1)
    dropped = np.flatnonzero(is_observed & ~has_covariates)
    if len(dropped) and missing == "raise":
        cell = (
            cells.row_labels[cells.row[dropped[0]]],
            cells.column_labels[cells.column[dropped[0]]],
        )
        raise ValueError(
            f"exog is missing at the cell {cell!r}. Fill it in, or pass missing='drop'."
        )
    holes = block.take(np.flatnonzero(~is_observed & has_covariates)) if exog else None
    if len(dropped) or not is_observed.all():
        block = block.take(np.flatnonzero(is_observed & has_covariates))
    return MemoryRows(
        block=block,
        index=cell_index(
            cells.row_labels, cells.column_labels, block.row_codes, block.column_codes
        ),
        given=len(block),
        dropped=len(dropped),
        row_labels=cells.row_labels,
        column_labels=cells.column_labels,
        unobserved=holes,
    )


def in_columns(table: UserData, columns: pd.Index) -> UserData:
    """Wide rows in the known columns, which are matched by name if the rows have names."""
    if isinstance(table, pd.Series):
        table = one_row(table)
    elif not (is_sparse(table) or isinstance(table, Mapping)) and np.ndim(table) == 1:
        table = np.ma.atleast_2d(table)
    if is_sparse(table):
        width = table.shape[1]
    else:
        wrapped = wrapped_table(table, "table")
        names = [key_of(name) for name in columns]
        are_numbered = isinstance(columns, pd.RangeIndex) and not all(x in wrapped for x in names)
        if wrapped.named and not are_numbered:
            return wrapped.frame.iloc[:, wrapped.positions(names)]
        width = len(wrapped.keys)
    if width != len(columns):
        raise ValueError(f"The new rows have {width} columns; the model has {len(columns)}.")
    return table


def is_sparse(table: object) -> bool:
    return hasattr(table, "tocoo")


def _check_lines(shape: tuple[int, int]) -> None:
    if sum(shape) > MAX_LINES:
        raise ValueError(
            f"The table is {shape[0]:,} x {shape[1]:,}; rows and columns together "
            f"may number {MAX_LINES:,}. Pass long data, which has no empty rows or columns."
        )


def _stored_cells(matrix: UserData, name: str) -> _Cells:
    """Sorted by row and then by column, as those of a dense table are."""
    if matrix.ndim != 2 or matrix.dtype.kind not in "fiub":
        raise TypeError(f"{name} must be a two-dimensional sparse matrix of real numbers.")
    _check_lines(matrix.shape)
    if matrix.format in ("dia", "bsr") and not matrix.data.all():
        raise TypeError(
            f"{name} is in the {matrix.format} layout, whose padding cannot be told from observed "
            "zeros. Build it as a coo or csr matrix from the observed cells."
        )
    stored = matrix.tocoo()
    reject_extreme(stored.data, name)
    if np.isinf(stored.data).any():
        first = np.isinf(stored.data).argmax()
        raise ValueError(
            f"{name} is infinite in row {stored.row[first]}, column {stored.col[first]}."
        )
    height, width = matrix.shape
    order = cell_order(stored.row, stored.col, (height, width))
    return _Cells(
        row_labels=pd.RangeIndex(height),
        column_labels=pd.RangeIndex(width),
        row=stored.row[order].astype(np.intp),
        column=stored.col[order].astype(np.intp),
        values=np.asarray(stored.data[order], float),
    )


def _dense_cells(table: UserData, with_holes: bool) -> _Cells:
    wrapped = wrapped_table(table, "table")
    _check_lines((len(wrapped), len(wrapped.keys)))
    wrapped.reject_unnamed(wrapped.keys)
    values = numbers_of(wrapped)
    is_cell = ~np.isnan(values) | with_holes
    row = np.repeat(np.arange(len(values)), np.count_nonzero(is_cell, axis=1))
    column = np.broadcast_to(np.arange(values.shape[1]), values.shape)[is_cell]
    columns = wrapped.frame.columns if wrapped.named else pd.RangeIndex(len(wrapped.keys))
    return _Cells(wrapped.index, columns, row, column, values[is_cell])


def wrapped_table(table: UserData, name: str) -> Table:
    if isinstance(table, Table):
        return table
    if isinstance(table, pd.Series) and table.index.nlevels == 2:
        raise TypeError(f"{name} is a Series of cells. Call unstack() on it to make a table.")
    wrapped = array_table(table, name, "")
    if wrapped.named or wrapped.labelled:
        return wrapped
    numbered = wrapped.frame.set_axis(range(len(wrapped.keys)), axis=1)
    return Table(numbered, labelled=False, named=False)


def numbers_of(table: Table) -> Array:
    if not table.keys:
        raise ValueError(f"The table has no columns.{table.misread}")
    try:
        numbers = table.numbers(table.keys)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{error}{table.misread}") from None
    table.missing(table.keys, table.keys)  # Refuses infinite values, naming the cell.
    return numbers.dense()


def _at_cells(table: UserData, name: str, cells: _Cells) -> Array:
    """The values of a companion table at these cells, matched by label if it has labels."""
    if np.shape(table) != cells.shape:
        raise ValueError(
            f"{name} must have the table's shape {cells.shape}, not {np.shape(table)}."
        )
    row = cells.row
    column = cells.column
    if is_sparse(table):
        stored = _stored_cells(table, name)
        if np.array_equal(stored.row, row) and np.array_equal(stored.column, column):
            return stored.values
        return np.asarray(table.tocsr()[row, column], float).ravel()
    if isinstance(table, pd.DataFrame):
        row = order_of(table.index, cells.row_labels, name)[row]
        column = order_of(table.columns, cells.column_labels, name)[column]
    return numbers_of(wrapped_table(table, name))[row, column]
