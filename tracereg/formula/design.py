"""The stored design: all that is needed to turn new rows into the model's columns."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import field, replace
from typing import Any

import numpy as np
import pandas as pd

from tracereg.arguments import listing
from tracereg.formula.coding import Coding, Part, columns_read
from tracereg.formula.containers import align, array_table, as_table
from tracereg.formula.namespace import Reference
from tracereg.formula.table import Table
from tracereg.linalg.arrays import Array
from tracereg.records import record

WEIGHTS = "weights"


@record("encoded")
class Encoded:
    """Rows in the form that `Part` describes, by role.

    ``index`` labels all the rows that were given. ``parts`` hold only the complete ones, whose
    positions are ``kept`` (None for all).
    """

    index: pd.Index
    kept: Array | None
    parts: dict[str, Any]
    # While these frames live, pandas copies before it writes to the memory that the parts view.
    sources: Any = field(default=None, compare=False)

    def __getitem__(self, role: str) -> Any:
        return self.parts[role]

    def __len__(self) -> int:
        return len(self.index if self.kept is None else self.kept)

    @property
    def dropped(self) -> int:
        return len(self.index) - len(self)

    @property
    def kept_index(self) -> pd.Index:
        return self.index if self.kept is None else self.index[self.kept]

    @property
    def weights(self) -> Array | None:
        return self.parts[WEIGHTS].dense()[:, 0] if WEIGHTS in self.parts else None

    def take(self, positions: Array) -> Encoded:
        """With only these of the complete rows; every part must be `Columns`."""
        kept = positions if self.kept is None else self.kept[positions]
        return replace(self, kept=kept, parts={x: y.take(positions) for x, y in self.parts.items()})

    def complete(self) -> Encoded:
        """As if the dropped rows had never been given."""
        return Encoded(self.kept_index, None, self.parts)

    def reduce(self, job: Callable[[Encoded, int], Any], merge: Callable[[Any, Any], Any]) -> Any:
        """Merge ``job(rows, position of the first)`` over partitions, of which this is the only."""
        return job(self, 0)

    def map(self, job: Callable[[Encoded], Any]) -> Any:
        return job(self)

    def spread(self, values: Array) -> Array:
        """One row for each row given, from one for each complete row; the others are NaN."""
        if self.kept is None:
            return values
        spread = np.full((len(self.index), *values.shape[1:]), np.nan)
        spread[self.kept] = values
        return spread


def complete_rows(
    parts: Mapping[str, Part] | Mapping[str, Coding], tables: Mapping[str, Table], missing: str
) -> Array | None:
    """The positions of the rows with every required value and a positive weight; None for all."""
    drop = np.zeros(len(next(iter(tables.values()))), bool)
    for role, part in parts.items():
        table, keys = tables[role], columns_read(part.variables, part.expressions, required=True)
        holes = table.missing(keys)
        if part.optional or not holes.any():
            continue
        if missing == "raise":
            row = table.take(np.flatnonzero(holes)[:1])
            key = next(key for key in keys if row.missing([key])[0])
            raise ValueError(
                f"Column {key!r} is missing in row {row.row_label(0)}. "
                "Fill it in, or pass missing='drop'."
            )
        drop |= holes
    if WEIGHTS in parts:
        drop |= _zero_weights(tables[WEIGHTS], parts[WEIGHTS].variables[0])
    return np.flatnonzero(~drop) if drop.any() else None


def _zero_weights(table: Table, key: str) -> Array:
    weights = table.numbers([key]).dense()[:, 0]
    if (negative := weights < 0).any():
        row = table.row_label(int(negative.argmax()))
        raise ValueError(f"The weights ({key!r}) must not be negative, as they are in row {row}.")
    return weights == 0


@record("design")
class Design:
    """The coding of each role. ``unnamed`` lists the roles that came as arrays without names."""

    formula: str | None
    intercept: bool
    codings: dict[str, Coding]
    unnamed: tuple[str, ...] = ()

    def __getitem__(self, role: str) -> Coding:
        return self.codings[role]

    def __contains__(self, role: str) -> bool:
        return role in self.codings

    def encode(self, tables: Mapping[str, Table], kept: Array | None) -> Encoded:
        parts = {role: self[role].encode(table.take(kept)) for role, table in tables.items()}
        return Encoded(next(iter(tables.values())).index, kept, parts, tables)

    def encode_complete(self, tables: Mapping[str, Table], missing: str = "drop") -> Encoded:
        codings = {role: self[role] for role in tables}
        return self.encode(tables, complete_rows(codings, tables, missing))

    def new_rows(self, data: Any, roles: Collection[str]) -> Encoded:
        """Encode these roles from one frame or mapping with the columns by name."""
        self.check_rowwise(roles)
        table = as_table(data.to_frame().T.infer_objects() if isinstance(data, pd.Series) else data)
        return self.encode_complete({role: table for role in roles if role in self})

    def new_arrays(self, arguments: Mapping[str, tuple[str, Any]]) -> Encoded:
        """Encode each role from its own (argument name, value), as an array constructor does."""
        tables = {name: self._new_table(role, name, x) for role, (name, x) in arguments.items()}
        return self.encode_complete(dict(zip(arguments, align(tables).values(), strict=True)))

    def _new_table(self, role: str, name: str, value: Any) -> Table:
        keys = self[role].variables
        if self[role].kind == "array":
            return as_table({keys[0]: value})
        if not isinstance(value, Mapping) and np.ndim(value) == 1 and len(keys) > 1:
            value = value.to_frame().T.infer_objects() if isinstance(value, pd.Series) else [value]
        table = array_table(value, name, "")
        if table.named and (role not in self.unnamed or all(key in table for key in keys)):
            return table
        self.check_width(role, name, len(table.keys))
        return table.renamed(keys)

    def check_width(self, role: str, name: str, width: int) -> None:
        if width != len(keys := self[role].variables):
            raise ValueError(
                f"{name} has {width} columns, but the model was fitted to {len(keys)}: "
                f"{listing(keys)}."
            )

    def check_rowwise(self, roles: Collection[str]) -> None:
        for role in roles:
            for text, expression in self[role].expressions.items() if role in self else ():
                if not expression.rowwise:
                    raise ValueError(
                        f"The term {text} gives a row a value that depends on the other rows, so "
                        "it would mean something else on another set of rows. Use center(), "
                        "scale(), poly() or a spline, or compute it as a column beforehand."
                    )

    def functions(self) -> dict[str, Any]:
        """The caller's functions that the formula uses, as far as they are at hand."""
        return {
            name: value.target
            for coding in self.codings.values()
            for expression in coding.expressions.values()
            for name, value in expression.names.items()
            if isinstance(value, Reference) and value.target is not None
        }

    def bound(self, functions: Mapping[str, Any]) -> Design:
        """The design with these functions behind the names that its formula calls."""

        def bind(expression: Any) -> Any:
            given = functions.keys() & expression.names.keys()
            references = {name: Reference.to(name, functions[name]) for name in given}
            return replace(expression, names=expression.names | references)

        codings = {
            role: replace(coding, expressions={k: bind(x) for k, x in coding.expressions.items()})
            for role, coding in self.codings.items()
        }
        return replace(self, codings=codings)
