"""The cells that a user asks about, in any of the forms that `predict` takes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from tracereg.completion.estimate import Query
from tracereg.completion.inputs import long_query
from tracereg.completion.labels import Labels
from tracereg.formula import Design, Encoded, as_table
from tracereg.formula.table import key_of
from tracereg.linalg.arrays import Array


@dataclass(frozen=True)
class Request:
    """The cells that can be answered, and where they stand among all that were asked for."""

    query: Query
    rows: Encoded

    def labelled(self, values: Array, name: str | None = None) -> pd.Series:
        return pd.Series(self.rows.spread(values), self.rows.index, name=name)


def read_request(cells: Any, labels: Labels, design: Design | None) -> Request:
    data = _as_frame(cells, labels)
    if design is not None:
        rows = design.new_rows(data, ["cell", "exog", "offset"])
        return Request(long_query(rows, *labels.positions(*rows["cell"])), rows)
    table, names = as_table(data), [key_of(name) for name in labels.names]
    if names[0] not in table and "row" in table and "column" in table:
        names = ["row", "column"]
    if not any(name in table for name in names):
        raise ValueError(_how_to_ask(labels))
    terms = [key_of(term) for term in labels.terms]
    kept = np.flatnonzero(~table.missing([*names, *terms]))
    complete = table.take(kept)
    exog = complete.numbers(terms).dense() if terms else np.empty((len(kept), 0))
    query = Query(*labels.positions(*map(complete.column, names)), exog)
    return Request(query, Encoded(table.index, kept, {}))


def _as_frame(cells: Any, labels: Labels) -> Any:
    """Pairs of labels as two named columns; frames and mappings as they are."""
    if isinstance(cells, pd.DataFrame | Mapping | pd.Series) or hasattr(cells, "get_columns"):
        return cells.to_frame().T.infer_objects() if isinstance(cells, pd.Series) else cells
    if isinstance(cells, pd.MultiIndex) and cells.nlevels == 2:
        swapped = tuple(cells.names) == labels.names[::-1]
        return cells.to_frame(name=labels.names[:: -1 if swapped else 1])
    if isinstance(cells, tuple) and len(cells) == 2:
        columns = [list(x) if pd.api.types.is_list_like(x) else x for x in cells]
        single = not any(isinstance(x, list) for x in columns)
        return pd.DataFrame(dict(zip(labels.names, columns, strict=True)), [0] if single else None)
    try:
        return pd.DataFrame(cells, columns=list(labels.names))
    except (TypeError, ValueError):
        raise ValueError(_how_to_ask(labels)) from None


def _how_to_ask(labels: Labels) -> str:
    return (
        f"Give the cells as a frame with columns {labels.names[0]!r} and {labels.names[1]!r}, "
        "a list of (row, column) pairs, or a tuple (rows, columns). "
        "To fill the holes of new rows, call transform()."
    )
