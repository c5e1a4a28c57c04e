"""Wide, sparse and long data, as one set of labelled observations."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from tracereg.arguments import check_size, listing
from tracereg.completion.cells import Cells, sort_cells
from tracereg.completion.estimate import Query
from tracereg.completion.labels import Labels
from tracereg.formula import Design, Encoded, Formula, Part, Table, array_table, as_table
from tracereg.formula.containers import common_index
from tracereg.formula.totals import reject_totals
from tracereg.formula.values import factorize
from tracereg.linalg.arrays import Array
from tracereg.records import record

# Rows and columns together. Each costs memory whether or not it has cells.
MAX_LINES = 10_000_000

_ID_NAME = re.compile(r"(?i:(.*[_. ])?id|index|rownames|unnamed: 0)|.*[a-z](Id|ID)")


@record("completion_observations")
class Observations:
    """Cells with the labels of their rows and columns.

    The cells hold the responses less any offsets, and ``response`` holds them as given. ``order``
    is each cell's position in the input (None if unmoved), whose rows ``index`` labels if it was
    long. ``holes`` are the cells without a response for which covariates or offsets were given.
    """

    cells: Cells
    labels: Labels
    response: Array
    order: Array | None
    index: pd.Index | None
    holes: Query | None
    dropped: int = 0

    @property
    def query(self) -> Query:
        offset = 0.0 if self.holes is None else self.response - self.cells.value
        return replace(Query.of(self.cells), offset=offset)

    def labelled(self, values: Array, name: str) -> pd.Series:
        """One value for each cell, in the order and with the labels of the input."""
        if self.index is None:
            return pd.Series(values, self.labels.of_cells(self.cells.grid), name=name)
        ordered = np.empty_like(values)
        ordered[slice(None) if self.order is None else self.order] = values
        return pd.Series(ordered, self.index, name=name)


def observe(
    query: Query,
    values: Array,
    weights: Array | None,
    labels: Labels,
    index: pd.Index | None = None,
) -> Observations:
    """Part the cells with a response from those without."""
    if sum(labels.shape) > MAX_LINES:
        raise ValueError(
            f"The table is {labels.shape[0]:,} x {labels.shape[1]:,}; rows and columns together "
            f"may number {MAX_LINES:,}. Pass long data, which has no empty rows or columns."
        )
    seen = ~np.isnan(values) if weights is None else ~np.isnan(values) & (weights != 0)
    covariates = query.exog.shape[1] or np.ndim(query.offset)
    holes = query.select(~seen) if covariates else None
    weights = np.ones(len(values)) if weights is None else weights
    if not seen.all():
        query, values, weights = query.select(seen), values[seen], weights[seen]
        index = None if index is None else index[seen]
    if not np.all(weights > 0):
        raise ValueError("weights must be given, and not negative, at every observed cell.")
    cells, order = sort_cells(
        query.row, query.column, labels.shape, values - query.offset, weights, query.exog
    )
    response = cells.value
    if np.ndim(query.offset):
        response = values.copy() if order is None else values[order]
    return Observations(cells, labels, response, order, index, holes)


def formula_roles(formula: Formula, intercept: bool) -> dict[str, Part]:
    """The parts of ``value ~ covariates + lowrank(row, column)``; the effects set the intercept."""
    sides = [terms[0][0] for terms in formula.lowrank if len(terms) == len(terms[0]) == 1]
    if len(formula.lowrank) != 2 or len(set(sides)) != 2 or formula.by or formula.condition:
        raise ValueError(
            "Matrix completion needs one lowrank(row, column) that names two columns of labels, "
            "without by= or Condition(), as in 'sales ~ price + lowrank(state, year)'."
        )
    if len(formula.responses) != 1:
        raise ValueError(
            f"Matrix completion takes one response, not {listing(formula.responses)}. "
            "Pass a wide table as MatrixCompletion(table), without a formula."
        )
    roles = {"response": Part("numbers", formula.responses, optional=True)}
    roles["cell"] = Part("labels", sides)
    roles |= {"exog": Part.of_terms(formula.terms, intercept)} if formula.terms else {}
    return roles | ({"offset": Part("numbers", formula.offsets)} if formula.offsets else {})


def long_query(rows: Encoded, row: Array, column: Array) -> Query:
    exog = np.empty((len(row), 0))
    if "exog" in rows.parts:
        check_size(len(row), 4 * rows["exog"].width, "The covariates' work space", "Use fewer.")
        exog = np.array(rows["exog"].dense())
    offset = rows["offset"].dense().sum(axis=1) if "offset" in rows.parts else 0.0
    return Query(row, column, exog, offset)


def read_long(design: Design, rows: Encoded, known: Labels | None = None) -> Observations:
    """Observations from the rows of a formula's data; with ``known``, in its columns."""
    if rows["response"].width != 1:
        raise ValueError(f"The response must be one column, not {rows['response'].width}.")
    row, row_labels = factorize(rows["cell"][0], design["cell"].variables[0])
    if known is None:
        column, column_labels = factorize(rows["cell"][1], design["cell"].variables[1])
        terms = design["exog"].names if "exog" in design else pd.Index([], dtype=object)
        labels = Labels(row_labels, column_labels, terms)
    else:
        column, labels = known.known_columns(rows["cell"][1]), replace(known, rows=row_labels)
    weights = None if rows.weights is None else np.array(rows.weights)
    query, values = long_query(rows, row, column), rows["response"].dense()[:, 0]
    found = observe(query, values, weights, labels, rows.kept_index)
    return replace(found, dropped=rows.dropped)


def holds_long_rows(data: Any, design: Design) -> bool:
    """Whether new rows come as the formula's data did. With covariates they must."""
    named = isinstance(data, Mapping) or hasattr(data, "columns")
    labels = design["cell"].columns
    return (
        "exog" in design
        or "offset" in design
        or (named and all(x in as_table(data) for x in labels))
    )


def read_wide(table: Any, weights: Any = None, exog: Any = None) -> Observations:
    """Observations from a table with holes, or from a sparse matrix of observed cells."""
    covariates = _named_tables(exog)
    terms = pd.Index(list(covariates), dtype=object)
    if is_sparse(table):
        row, column, values = _stored_cells(table)
        labels = Labels(pd.RangeIndex(table.shape[0]), pd.RangeIndex(table.shape[1]), terms)
    else:
        wrapped = _wrapped(table, "table")
        _reject_identifiers(wrapped)
        reject_totals(wrapped, wrapped.keys if wrapped.labelled else [])
        labels, dense = Labels(*_axes(wrapped), terms), _numbers(wrapped)
        row, column = np.nonzero(np.ones(dense.shape, bool) if covariates else ~np.isnan(dense))
        values = dense[row, column]
    read = [_at_cells(x, f"exog[{name!r}]", labels, row, column) for name, x in covariates.items()]
    query = Query(row, column, np.column_stack(read) if read else np.empty((len(row), 0)))
    given = None if weights is None else _at_cells(weights, "weights", labels, row, column)
    usable = np.isfinite(query.exog.sum(axis=1))
    if usable.all():
        return observe(query, values, given, labels)
    found = observe(
        query.select(usable), values[usable], None if given is None else given[usable], labels
    )
    return replace(found, dropped=int(np.sum(~usable & ~np.isnan(values))))


def read_new_rows(table: Any, known: Labels, exog: Any = None) -> Observations:
    """Wide rows in the known columns, which are matched by name if the rows have names."""
    if isinstance(table, pd.Series):
        table = table.to_frame().T.infer_objects()
    elif not (is_sparse(table) or isinstance(table, Mapping)) and np.ndim(table) == 1:
        table = np.ma.atleast_2d(table)
    if not is_sparse(table) and (wrapped := _wrapped(table, "table")).named:
        names = [str(name).strip() for name in known.columns]
        if not isinstance(known.columns, pd.RangeIndex) or all(x in wrapped for x in names):
            table = wrapped.frame.iloc[:, wrapped.positions(names)]
    found = read_wide(table, exog=exog)
    if found.labels.shape[1] != known.shape[1]:
        raise ValueError(
            f"The new rows have {found.labels.shape[1]} columns; the model has {known.shape[1]}."
        )
    if not found.labels.terms.equals(known.terms):
        raise ValueError(f"exog must give the covariates {list(known.terms)}, in that order.")
    return replace(found, labels=replace(known, rows=found.labels.rows))


def is_sparse(table: Any) -> bool:
    return hasattr(table, "tocoo")


def _stored_cells(matrix: Any, name: str = "table") -> tuple[Array, Array, Array]:
    if matrix.ndim != 2 or matrix.dtype.kind not in "fiub":
        raise TypeError(f"{name} must be a two-dimensional sparse matrix of real numbers.")
    stored = matrix.tocoo()
    row, column = stored.row.astype(np.int64), stored.col.astype(np.int64)
    if np.isinf(stored.data).any():
        first = np.isinf(stored.data).argmax()
        raise ValueError(f"{name} is infinite in row {row[first]}, column {column[first]}.")
    return row, column, np.asarray(stored.data, float)


def _wrapped(table: Any, name: str) -> Table:
    if isinstance(table, pd.Series) and table.index.nlevels == 2:
        raise TypeError(f"{name} is a Series of cells. Call unstack() on it to make a table.")
    wrapped = array_table(table, name, "")
    if not (wrapped.named or wrapped.labelled):
        return Table(
            wrapped.frame.set_axis(range(len(wrapped.keys)), axis=1), labelled=False, named=False
        )
    return wrapped


def _axes(table: Table) -> tuple[pd.Index, pd.Index]:
    return table.index, table.frame.columns if table.named else pd.RangeIndex(len(table.keys))


def _numbers(table: Table) -> Array:
    if not table.keys:
        raise ValueError(f"The table has no columns.{table.misread}")
    try:
        numbers = table.numbers(table.keys)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{error}{table.misread}") from None
    table.missing(table.keys)  # Refuses infinite values, naming the cell.
    return numbers.dense()


def _reject_identifiers(table: Table) -> None:
    for key in filter(_ID_NAME.fullmatch, table.keys if table.named else ()):
        values = table.column(key)
        if values.dtype.kind in "iu" and len(values) > 2 and values.is_unique:
            raise ValueError(
                f"Column {key!r} looks like an identifier: its values are distinct integers. "
                f"Call set_index({key!r}), or make it float if it is a measurement."
            )


def _named_tables(exog: Any) -> Mapping[Any, Any]:
    if exog is None or isinstance(exog, Mapping):
        return exog or {}
    raise TypeError("exog must map each covariate's name to a table of the data's shape.")


def _at_cells(table: Any, name: str, labels: Labels, row: Array, column: Array) -> Array:
    """The values of a companion table at these cells, matched by label if it has labels."""
    if np.shape(table) != labels.shape:
        raise ValueError(
            f"{name} must have the table's shape {labels.shape}, not {np.shape(table)}."
        )
    if is_sparse(table):
        stored_row, stored_column, values = _stored_cells(table, name)
        if np.array_equal(stored_row, row) and np.array_equal(stored_column, column):
            return values.copy()
        return np.asarray(table.tocsr()[row, column], float).ravel()
    wrapped = _wrapped(table, name)
    if isinstance(table, pd.DataFrame):
        row = order_of(table.index, labels.rows, name)[row]
        column = order_of(table.columns, labels.columns, name)[column]
    return _numbers(wrapped)[row, column]


def order_of(given: pd.Index, wanted: pd.Index, name: str) -> Array:
    """Where each wanted label stands among the given ones."""
    orders = common_index(
        {"the table": wanted, name: given}, {"the table": len(wanted), name: len(given)}
    )[1]
    return orders.get(name, np.arange(len(wanted)))
