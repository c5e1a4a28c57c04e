"""The training data of a model, from a formula or from arrays."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tracereg.arguments import listing
from tracereg.formula.coding import Kind, Part, columns_read
from tracereg.formula.containers import align, array_table, as_table
from tracereg.formula.design import WEIGHTS, Design, Encoded, complete_rows
from tracereg.formula.learning import Tables, learn
from tracereg.formula.parser import Formula, parse
from tracereg.formula.table import Table, key_of
from tracereg.formula.totals import reject_totals
from tracereg.formula.values import trimmed

Roles = Callable[[Formula], dict[str, Part]]


class Argument(NamedTuple):
    """One argument of an array constructor. Unnamed columns are called ``prefix`` 1, 2, ..."""

    name: str
    value: Any
    kind: Kind
    prefix: str = ""
    optional: bool = False
    names: Sequence[str] | None = None


@dataclass(frozen=True)
class Sample:
    """A design, the rows that it was learned from, and the table in which to look up columns."""

    design: Design
    rows: Encoded
    table: Table


def read_formula(
    formula: str,
    data: Any,
    roles: Roles,
    namespace: Mapping[str, Any],
    *,
    weights: Any = None,
    missing: str = "drop",
) -> Sample:
    """``roles`` gives each part of the parsed formula its role, or refuses the formula."""
    table = as_table(data)
    parsed, parts = formula_parts(formula, table, roles, namespace, weights)
    tables = dict.fromkeys(parts, table)
    if weights is not None and WEIGHTS not in parts:
        aligned = align({"data": table, WEIGHTS: _weights_table(weights)})
        tables[WEIGHTS] = aligned[WEIGHTS]
        if not table.labelled:
            tables[WEIGHTS] = Table(aligned[WEIGHTS].frame.set_axis(table.index))
        parts[WEIGHTS] = Part("numbers", tables[WEIGHTS].keys)
    return _sample(Design(formula, parsed.intercept, {}), parts, tables, missing)


def formula_parts(
    formula: str, table: Table, roles: Roles, namespace: Mapping[str, Any], weights: Any
) -> tuple[Formula, dict[str, Part]]:
    """The parts with their expressions; among them the weights, if those name a column."""
    named = [key_of(weights)] if names_a_column(weights) else []
    parsed = parse(formula, table, namespace, reserved=named)
    parts = roles(parsed) | ({WEIGHTS: Part("numbers", named)} if named else {})
    for role, part in parts.items():
        if parsed.expressions:
            used = {x: parsed.expressions[x] for x in part.variables if x in parsed.expressions}
            parts[role] = replace(part, expressions=used)
    return parsed, parts


def names_a_column(value: Any) -> bool:
    return isinstance(value, str | int)


def read_arrays(
    arguments: Mapping[str, Argument],
    *,
    intercept: bool,
    weights: Any = None,
    missing: str = "drop",
) -> Sample:
    """Each role comes from its own argument; one whose value is None is left out."""
    given = {role: argument for role, argument in arguments.items() if argument.value is not None}
    by_name = {argument.name: argument_table(argument) for argument in given.values()}
    if weights is not None:
        given[WEIGHTS] = Argument(WEIGHTS, weights, "numbers")
        by_name[WEIGHTS] = _weights_table(weights)
    tables = dict(zip(given, align(by_name).values(), strict=True))
    design, parts = array_parts(given, tables, intercept)
    return _sample(design, parts, tables, missing)


def array_parts(
    arguments: Mapping[str, Argument], tables: Tables, intercept: bool
) -> tuple[Design, dict[str, Part]]:
    if not isinstance(intercept, bool | np.bool_):
        raise TypeError(f"intercept must be True or False, not {intercept!r}.")
    parts = {}
    for role, argument in arguments.items():
        keys = [*tables[role].keys, *tables[role].arrays]
        terms = [(key,) for key in keys] if argument.kind == "terms" else []
        parts[role] = Part(argument.kind, keys, terms, intercept, optional=argument.optional)
    unnamed = tuple(role for role, table in tables.items() if not table.named)
    return Design(None, bool(intercept), {}, unnamed), parts


def argument_table(argument: Argument) -> Table:
    if argument.kind == "array":
        return as_table({argument.name: argument.value})
    table = array_table(argument.value, argument.name, argument.prefix)
    return table if argument.names is None else table.renamed(argument.names)


def group_labels(groups: Any, table: Table | None, rows: Encoded) -> pd.Series:
    """A label for each complete row, from a column of the table or from an array."""
    if names_a_column(groups):
        if table is None:
            raise ValueError(
                f"There is no column {groups!r} to look up, because the model was made from arrays "
                "or the results were loaded. Pass the labels themselves."
            )
        name, labels = repr(groups), table.take(rows.kept).column(key_of(groups))
    else:
        name, labels = "groups", _matched(array_table(groups, "groups", "group"), rows)
    if (labels := trimmed(labels)).hasnans:
        raise ValueError(f"{name} is missing in row {rows.kept_index[labels.isna().argmax()]!r}.")
    return labels


def _matched(table: Table, rows: Encoded) -> pd.Series:
    """The one column of a table that has a row for each row given, or for each complete one."""
    if len(table.keys) != 1:
        raise ValueError(f"groups must be one column, not {len(table.keys)}.")
    is_complete = len(table) == len(rows)
    data = Table(pd.DataFrame(index=rows.kept_index if is_complete else rows.index))
    table = align({"the data": data, "groups": table})["groups"]
    return table.take(None if is_complete else rows.kept).column(table.keys[0])


def _weights_table(weights: Any) -> Table:
    table = array_table(weights, WEIGHTS, "weight")
    if len(table.keys) != 1:
        raise ValueError(f"weights must be one column, not {len(table.keys)}.")
    return table


def _sample(blank: Design, parts: dict[str, Part], tables: Tables, missing: str) -> Sample:
    kept = complete_rows(parts, tables, missing)
    first = next(iter(tables.values()))
    if not len(first if kept is None else kept):
        raise ValueError(_no_rows(parts, tables))
    shared = (part for role, part in parts.items() if tables[role] is first)
    used = (key for part in shared for key in columns_read(part.variables[:3], part.expressions))
    reject_totals(first.take(kept), list(dict.fromkeys(used)))
    complete = {role: table.take(kept) for role, table in tables.items()}
    design = replace(blank, codings=learn(parts, complete, lambda job, _: job(complete)))
    return Sample(design, design.encode(tables, kept), first)


def _no_rows(parts: dict[str, Part], tables: Tables) -> str:
    holes = pd.Series(
        {
            key: tables[role].missing([key]).sum()
            for role, part in parts.items()
            for key in columns_read(part.variables, part.expressions)[:1000]
        }
    )
    worst = holes[holes > 0].sort_values(ascending=False, kind="stable")
    if worst.empty:
        return "No rows are left: the data are empty, or every weight is zero."
    found = listing(f"{key!r} ({count:,})" for key, count in worst.items())
    return (
        f"No rows are left after dropping those with missing values, most of which are in {found}. "
        "Leave out or fill in those columns."
    )
