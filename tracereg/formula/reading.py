"""The training data of any model, from a formula or from arrays, in memory or on Dask."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from tracereg.arguments import check_choice, listing
from tracereg.core.families.distribution import LEVELLED
from tracereg.data.containers import Argument, align, as_table, joined
from tracereg.data.families import GAUSSIAN, Families
from tracereg.data.partitions import DaskRows
from tracereg.data.rows import AXES, LabelledRows, MemoryRows, names_a_column
from tracereg.data.sources import ArraySource, FrameSource, Source, delayed, is_dask
from tracereg.data.table import Role, Table, Tables, key_of
from tracereg.data.table_rows import DaskTableRows
from tracereg.data.time import dask_with_lags, with_lags
from tracereg.data.types import UserData
from tracereg.data.values import kind_of, reject_two_spellings
from tracereg.formula.coding import Part, columns_read
from tracereg.formula.design import Design, complete_rows
from tracereg.formula.learning import Findings, learn, merge_findings
from tracereg.formula.namespace import Namespace, response_frames
from tracereg.formula.parser import Formula, parse
from tracereg.linalg.lazy import merge_tree

Parts: TypeAlias = dict[Role, Part]
# Gives each part of a parsed formula its role, or refuses the formula.
Roles: TypeAlias = Callable[[Formula], Parts]

MISSING = ("drop", "raise", "available")


class Sample(NamedTuple):
    """A design, and the rows that it was learned from."""

    design: Design
    rows: LabelledRows


def read_formula(
    formula: str,
    data: UserData,
    roles: Roles,
    namespace: Namespace,
    weights: UserData = None,
    missing: str = "drop",
    families: Families = GAUSSIAN,
) -> Sample:
    weights = families.weights(weights)
    if not isinstance(formula, str):
        kind = type(formula).__name__
        raise TypeError(f"The formula must be a string such as 'y ~ x', not {kind}.")
    table = FrameSource(data).header() if is_dask(data) else as_table(data)
    frames = {} if is_dask(data) else response_frames(formula, table, namespace)
    table = joined(table, frames)
    if families.per_trial and isinstance(weights, Real):
        if is_dask(data):
            raise TypeError("With a Dask frame, trials must be given as the name of a column.")
        weights = np.full(len(table), weights)
    weights_column = [key_of(weights)] if names_a_column(weights) else []
    try:
        parsed = parse(
            formula, table, namespace, weights_column, {x: y.keys for x, y in frames.items()}
        )
    except RecursionError:
        raise ValueError(
            "A term of the formula has too many operators. Use cols() for a long list of columns, "
            "and compute a long sum as a column beforehand."
        ) from None
    parts = {role: part.within(parsed) for role, part in roles(parsed).items()}
    if weights_column:
        parts["weights"] = Part("numbers", weights_column)
    parts = _with_families(parts, families)
    blank = Design(formula, parsed.intercept, lags=parsed.lags, per_trial=families.per_trial)
    has_weights_apart = weights is not None and not weights_column
    if is_dask(data):
        if has_weights_apart:
            raise TypeError("With a Dask frame, weights must be given as the name of a column.")
        keys = [key for x in parts.values() for key in columns_read(x.variables, x.expressions)]
        return _on_dask(
            blank, parts, FrameSource(dask_with_lags(data, parsed.lags), keys, list(parts)), missing
        )
    table = with_lags(table, parsed.lags)
    tables = dict.fromkeys(parts, table)
    if has_weights_apart:
        aligned = align({"data": table, "weights": _weights(weights).table()})["weights"]
        tables["weights"] = Table(aligned.frame.set_axis(table.index))
        parts["weights"] = Part("numbers", aligned.keys)
        blank = replace(blank, unnamed=("weights",))
    return _in_memory(blank, parts, tables, missing)


def read_arrays(
    arguments: Mapping[Role, Argument],
    intercept: bool,
    weights: UserData,
    missing: str,
    families: Families = GAUSSIAN,
) -> Sample:
    """Each role comes from its own argument; one whose value is None is left out."""
    if not isinstance(intercept, bool | np.bool_):
        raise TypeError(f"intercept must be True or False, not {intercept!r}.")
    weights = families.weights(weights)
    if families.per_trial and isinstance(weights, Real):
        weights = np.full(len(arguments["response"].value), weights)
    everything: dict[Role, Argument] = {**arguments, "weights": _weights(weights)}
    given = {role: x for role, x in everything.items() if x.value is not None}
    source = ArraySource.of(given) if any(is_dask(x.value) for x in given.values()) else None
    if source is None:
        by_name = align({argument.name: argument.table() for argument in given.values()})
        tables: Tables = dict(zip(given, by_name.values(), strict=True))
    else:
        tables = source.schemas()
    parts = {}
    for role, argument in given.items():
        keys = [*tables[role].keys, *tables[role].arrays]
        tables[role].reject_unnamed(keys)
        terms = [(key,) for key in keys] if argument.kind == "terms" else []
        parts[role] = Part(argument.kind, keys, terms, intercept)
    unnamed = tuple(role for role, table in tables.items() if not table.named)
    parts = _with_families(parts, families)
    blank = Design(None, bool(intercept), unnamed=unnamed, per_trial=families.per_trial)
    if source is None:
        return _in_memory(blank, parts, tables, missing)
    return _on_dask(blank, parts, source, missing)


def _with_families(parts: Parts, families: Families) -> Parts:
    """A mapping for long data names the columns of the table, and not the response."""
    if families.are_gaussian or ("row" in parts and families.differ):
        return parts
    response = parts["response"]
    named = zip(response.variables, families.of(response.variables), strict=True)
    with_levels = {key: x.name for key, x in named if x.name in ("binomial", *LEVELLED)}
    return {**parts, "response": replace(response, families=with_levels)}


def _weights(weights: UserData) -> Argument:
    return Argument("weights", weights, "numbers", "weight")


def _checked(parts: Parts, missing: str) -> Parts:
    check_choice("missing", missing, MISSING)
    for role in ("weights", "column"):
        if role in parts and len(parts[role].variables) != 1:
            name = "tasks" if role == "column" else role
            raise ValueError(f"{name} must be one column, not {len(parts[role].variables)}.")
    if missing != "available":
        return parts
    return {**parts, "response": replace(parts["response"], optional=True)}


def _in_memory(blank: Design, parts: Parts, tables: Tables, missing: str) -> Sample:
    parts = _checked(parts, missing)
    kept = complete_rows(parts, tables, missing)
    first = next(iter(tables.values()))
    if not len(first if kept is None else kept):
        raise ValueError(_no_rows(parts, tables))
    complete = {role: table.take(kept) for role, table in tables.items()}
    design = replace(blank, codings=learn(parts, complete, lambda job: job(complete)))
    rows = design.encode(tables, kept)
    _check_spellings(parts, tables, rows)
    return Sample(design, rows)


def _check_spellings(parts: Parts, tables: Tables, rows: MemoryRows | DaskTableRows) -> None:
    for axis in AXES:
        if axis in parts and not parts[axis].expressions:
            name = parts[axis].variables[0]
            if kind_of(tables[axis].whole(name)) == "text":
                reject_two_spellings(rows.labels(axis), name)


def _on_dask(blank: Design, parts: Parts, source: Source, missing: str) -> Sample:
    parts = _checked(parts, missing)

    def survey(job: Callable[[Tables], Findings]) -> Findings:
        run = delayed(partial(_on_complete_rows, job, parts, missing))
        return merge_tree([run(piece) for piece in source.pieces()], merge_findings)

    design = replace(blank, codings=learn(parts, source.schemas(), survey))
    design.check_rowwise(parts)
    rows = DaskRows(source, partial(design.encode_complete, missing=missing))
    if "row" not in parts or "treatment" in parts:
        return Sample(design, rows)
    cells = DaskTableRows.of(rows, {axis: design[axis].labels_of for axis in AXES})
    _check_spellings(parts, source.schemas(), cells)
    return Sample(design, cells)


def _on_complete_rows(
    job: Callable[[Tables], Findings], parts: Parts, missing: str, tables: Tables
) -> Findings:
    kept = complete_rows(parts, tables, missing)
    return job({role: table.take(kept) for role, table in tables.items()})


def _no_rows(parts: Parts, tables: Tables) -> str:
    holes = pd.concat(
        {
            role: tables[role].count_missing(columns_read(part.variables, part.expressions))
            for role, part in parts.items()
        }
    )
    holes = holes[holes > 0].sort_values(ascending=False, kind="stable")
    if holes.empty:
        return "No rows are left: the data are empty, or every weight is zero."
    by_column = holes.droplevel(0)
    by_column = by_column[~by_column.index.duplicated()]
    found = listing(f"{key!r} ({count:,})" for key, count in by_column.items())
    remedy = "Leave out or fill in those columns"
    if "response" in holes and len(parts["response"].variables) > 1:
        remedy += ", or pass missing='available' to keep rows that lack only some responses"
    return (
        f"No rows are left after dropping those with missing values. The columns that have some "
        f"are {found}. {remedy}."
    )
