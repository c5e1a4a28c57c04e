"""The cells, or the whole new rows, of a fitted table, in any of the forms that users give them."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import partial

import pandas as pd

from tracereg.arguments import listing
from tracereg.data.containers import as_table, is_frame, one_row
from tracereg.data.labels import axis_name
from tracereg.data.partitions import DaskRows
from tracereg.data.rows import LabelledRows, MemoryRows
from tracereg.data.sources import is_dask
from tracereg.data.table import Role, key_of
from tracereg.data.table_rows import among_labels
from tracereg.data.types import UserData
from tracereg.data.wide import in_columns, read_wide, wrapped_table
from tracereg.formula.design import Design
from tracereg.formula.new_rows import PREDICTING, read_by_name


def read_cells(design: Design, cells: UserData, keep_labels: bool = False) -> LabelledRows:
    """With ``keep_labels``, cells that come without an index are indexed by their labels."""
    if is_dask(cells):
        lazy = read_by_name(design, cells)
        assert isinstance(lazy, DaskRows)
        encode = partial(among_labels, lazy.encode, design.row_labels, design.column_labels)
        return replace(lazy, encode=encode)
    names = [axis_name(design.row_labels, "row"), axis_name(design.column_labels, "column")]
    data = _as_frame(cells, names)
    if keep_labels and not isinstance(cells, pd.Series | Mapping) and not is_frame(cells):
        data = data.set_index(names, drop=False)
    if design.formula is None:
        table = as_table(data)
        if key_of(names[0]) not in table and "row" in table and "column" in table:
            data = table.frame.assign(**{key_of(names[0]): table.series("row")})
            data[key_of(names[1])] = table.series("column")
        elif not any(key_of(name) in table for name in names):
            raise ValueError(_how_to_ask(names))
    rows = read_by_name(design, data).in_memory("predict()")
    if design.mixture is not None:
        wanted = rows.unseen("column", design.column_labels)
        for label in wanted[wanted.isin(design.mixture.columns)]:
            raise ValueError(f"Column {label!r} is a category. Ask predict_proba({label!r}).")
    return rows.located("row", design.row_labels).located("column", design.column_labels)


def _as_frame(cells: UserData, names: list[Hashable]) -> UserData:
    """Pairs of labels as two named columns; frames and mappings as they are."""
    if isinstance(cells, pd.Series):
        return one_row(cells)
    if is_frame(cells) or isinstance(cells, Mapping):
        return cells
    if isinstance(cells, pd.MultiIndex) and cells.nlevels == 2:
        is_swapped = list(cells.names) == names[::-1]
        return cells.to_frame(name=names[::-1] if is_swapped else names)
    if isinstance(cells, tuple) and len(cells) == 2:
        if all(isinstance(x, tuple) and len(x) == 2 for x in cells):
            raise ValueError(
                f"{cells} may be two cells, or their rows and then their columns. Write a list of "
                "pairs, [(row, column), ...], or a tuple of lists, ([rows], [columns])."
            )
        columns = [list(x) if pd.api.types.is_list_like(x) else x for x in cells]
        is_one_cell = not any(isinstance(x, list) for x in columns)
        return pd.DataFrame(dict(zip(names, columns, strict=True)), [0] if is_one_cell else None)
    try:
        return pd.DataFrame(cells, columns=names)
    except (TypeError, ValueError):
        raise ValueError(_how_to_ask(names)) from None


def _how_to_ask(names: list[Hashable]) -> str:
    return (
        f"Give the cells as a frame with columns {names[0]!r} and {names[1]!r}, "
        "a list of (row, column) pairs, or a tuple (rows, columns). "
        "To fill the holes of new rows, call transform()."
    )


def read_table_rows(design: Design, data: UserData, exog: UserData) -> MemoryRows:
    """New rows in the known columns: a wide table, or long data for the formula."""
    known = design.column_labels
    if design.formula is not None and _is_long(design, data):
        roles: list[Role] = ["response", *PREDICTING]
        if design.per_trial and "weights" not in design.unnamed:
            roles.append("weights")
        design.check_trials(roles)
        rows = read_by_name(design, data, roles).in_memory("transform()")
        unseen = rows.unseen("column", known)
        if len(unseen):
            raise ValueError(
                f"The model has not seen the {known.name} {listing(map(repr, unseen.tolist()))}. "
                "Leave it out."
            )
        return rows.located("column", known)
    design.check_trials([])
    if design.mixture is not None:
        table = wrapped_table(in_columns(data, design.mixture.columns), "table")
        values = design.mixture.values(table)
        rows = replace(
            read_wide(design.mixture.encoded(values, table.index), exog=exog), values=values
        )
    else:
        rows = replace(read_wide(in_columns(data, known), exog=exog), column_labels=known)
    terms = design.names("covariates").tolist()
    if list(exog or {}) != terms:
        raise ValueError(f"exog must give the covariates {terms}, in that order.")
    return rows


def _is_long(design: Design, data: UserData) -> bool:
    """With covariates or offsets, new rows must come as the formula's data did."""
    if len(design.names("covariates")) or "offset" in design:
        return True
    if not (is_frame(data) or isinstance(data, Mapping)):
        return False
    table = as_table(data)
    return all(key in table for key in [*design["row"].columns, *design["column"].columns])
