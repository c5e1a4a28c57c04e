"""The stored design: all that is needed to turn rows of the user's data into a `Block`."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from tracereg.arguments import listing
from tracereg.core.geometry import Geometry
from tracereg.core.rows import Block
from tracereg.data.rows import AXES, MemoryRows
from tracereg.data.table import Role, Table, Tables
from tracereg.data.time import Lag, Timing, timing_of
from tracereg.data.values import factorize
from tracereg.formula.coding import Coding, Part, columns_read
from tracereg.formula.compositions import METRICS
from tracereg.formula.expression import Expression
from tracereg.formula.mixed import Mixture
from tracereg.formula.namespace import Reference
from tracereg.linalg.arrays import Indices, Mask
from tracereg.linalg.columns import Columns


def complete_rows(
    parts: Mapping[Role, Part] | Mapping[Role, Coding], tables: Tables, missing: str
) -> Indices | None:
    """The positions of the rows with every required value and a positive weight; None for all."""
    drop = np.zeros(len(next(iter(tables.values()))), bool)
    for role, part in parts.items():
        table = tables[role]
        # Any finite numbers will do for a prediction, and for labels.
        holes = _holes(part, table, is_fitted="response" in parts and part.kind != "labels")
        if part.optional or not holes.any():
            continue
        if missing == "raise":
            row = table.take(np.flatnonzero(holes)[:1])
            keys = columns_read(part.variables, part.expressions)
            key = next((key for key in keys if row.missing([key])[0]), part.variables[0])
            raise ValueError(
                f"Column {key!r} is missing in row {row.row_label(0)}. "
                "Fill it in, or pass missing='drop'."
            )
        drop |= holes
    if "weights" in parts:
        drop |= _zero_weights(tables["weights"], parts["weights"].variables[0])
    return np.flatnonzero(~drop) if drop.any() else None


def _holes(part: Part | Coding, table: Table, is_fitted: bool) -> Mask:
    keys = columns_read(part.variables, part.expressions, required=True)
    holes = table.missing(keys, part.variables if is_fitted else ())
    for expression in part.expressions.values():
        holes |= expression.missing(table)
    return holes


def _zero_weights(table: Table, key: str) -> Mask:
    weights = table.numbers([key]).array()[:, 0]
    if (weights < 0).any():
        row = table.row_label(int(np.argmax(weights < 0)))
        raise ValueError(f"The weights ({key!r}) must not be negative, as they are in row {row}.")
    return np.equal(weights, 0)


def _no_labels() -> pd.Index:
    return pd.Index([], dtype=object)


@dataclass(frozen=True, eq=False)
class Design:
    """The coding of each role, and the labels of the two axes of the low-rank matrix.

    ``unnamed`` lists the roles that came as arrays without names, and ``lags`` the columns
    that the formula adds to any data. With ``per_trial`` the weights are trials, and the responses
    are counts of successes, which are read as shares. ``mixture`` has the coding of a wide table
    that is not all numbers, and ``geometry`` says how a regression's responses were transformed.
    """

    formula: str | None
    intercept: bool
    codings: dict[Role, Coding] = field(default_factory=dict)
    unnamed: tuple[Role, ...] = ()
    row_labels: pd.Index = field(default_factory=_no_labels)
    column_labels: pd.Index = field(default_factory=_no_labels)
    lags: dict[str, Lag] = field(default_factory=dict)
    per_trial: bool = False
    mixture: Mixture | None = None
    geometry: Geometry = field(default_factory=Geometry)

    def __getitem__(self, role: Role) -> Coding:
        return self.codings[role]

    def __contains__(self, role: Role) -> bool:
        return role in self.codings

    def names(self, role: Role) -> pd.Index:
        """The labels of a role's columns; none if the model lacks it."""
        return self[role].names if role in self else _no_labels()

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.row_labels), len(self.column_labels)

    @property
    def has_own_metric(self) -> bool:
        """Whether a transform of the responses has said how much each of them counts."""
        coding = self["response"]
        codes = [x.code for x in coding.expressions.values()]
        is_composition = len(coding.variables) == len(codes) == 1 and codes[0].startswith(METRICS)
        return is_composition or self.geometry.name != "RDA"

    def with_terms(self, terms: Sequence[int]) -> Design:
        """With only these terms of the predictors, in this order."""
        coding = self["predictors"].only(terms)
        formula = self.formula
        if formula is not None:
            written = [self["predictors"].written(term) for term in coding.terms]
            if "covariates" in self:
                given = self["covariates"]
                written.append(f"Condition({' + '.join(map(given.written, given.terms))})")
            if "offset" in self:
                written += [f"offset({name})" for name in self["offset"].variables]
            formula = f"{formula.partition('~')[0]}~ {' + '.join(written) or 1}"
        return replace(self, formula=formula, codings=self.codings | {"predictors": coding})

    def encode_complete(self, tables: Tables, missing: str = "drop") -> MemoryRows:
        codings = {role: self[role] for role in tables}
        return self.encode(tables, complete_rows(codings, tables, missing))

    def encode(self, tables: Tables, kept: Indices | None) -> MemoryRows:
        """The roles that have a table. Labels are numbered among those of these rows alone."""
        first = next(iter(tables.values()))
        complete = {role: table.take(kept) for role, table in tables.items()}
        count = len(first if kept is None else kept)

        def columns(role: Role) -> Columns:
            return self[role].columns_of(complete[role]) if role in tables else Columns.empty(count)

        row, column = (
            factorize(self[axis].labels_of(complete[axis]), self._label_name(axis))
            if axis in tables
            else None
            for axis in AXES
        )
        if "predictors" in tables and self["predictors"].kind == "array":
            matrices = self["predictors"].matrices_of(complete["predictors"])
            height, width = matrices.shape[1:]
            predictors = Columns.of(matrices.reshape(count, height * width))
        else:
            predictors = columns("predictors")
            height = predictors.width if row is None else len(row.labels)
            width = len(self.names("response") if column is None else column.labels)
        index = first.take(kept).index
        timing = timing_of(index) if "response" in tables else Timing()
        response = columns("response")
        weights = columns("weights").dense()[:, 0] if "weights" in tables else None
        if self.per_trial and weights is not None:
            response = Columns.of(response.dense() / weights[:, None])
        block = Block(
            intercept=self.intercept,
            shape=(height, width),
            response=response,
            covariates=columns("covariates"),
            predictors=predictors,
            row=None if row is None else row.codes,
            column=None if column is None else column.codes,
            offset=columns("offset").dense().sum(axis=1) if "offset" in tables else None,
            weights=weights,
            times=timing.ranks,
            series=timing.units,
        )
        rows = MemoryRows(
            block=block,
            index=index,
            given=len(first),
            kept=kept,
            dropped=len(first) - count,
            row_labels=None if row is None else row.labels,
            column_labels=None if column is None else column.labels,
            tables=tuple(dict.fromkeys(tables.values())),
        )
        if "treatment" in tables:
            return rows.with_responses(self._are_treated(columns("treatment")))
        return rows.with_responses() if "response" in tables and self["response"].optional else rows

    def _are_treated(self, treatment: Columns) -> Mask:
        values = treatment.array()[:, 0]
        others = values[(values != 0) & (values != 1)]
        if len(others):
            raise ValueError(
                f"treated() takes 0 and 1, or booleans, but {self['treatment'].variables[0]!r} has "
                f"{others[0]:g}. Compare it with something, as in treated(year >= adopted)."
            )
        return np.equal(values, 1)

    def check_trials(self, roles: Collection[Role]) -> None:
        """For new rows that bring their responses."""
        if self.per_trial and "weights" not in roles:
            raise ValueError(
                "New counts need their trials. Give trials= as the name of a column in a formula's "
                "data, or fit these rows with the others."
            )

    def _label_name(self, role: Role) -> str:
        return "task" if role in self.unnamed else self[role].variables[0]

    def check_width(self, role: Role, name: str, width: int) -> None:
        keys = self[role].variables
        if width != len(keys):
            raise ValueError(
                f"{name} has {width} columns, but the model was fitted to {len(keys)}: "
                f"{listing(keys)}."
            )

    def check_rowwise(self, roles: Collection[Role]) -> None:
        for role in roles:
            for text, expression in self[role].expressions.items():
                if not expression.rowwise:
                    raise ValueError(
                        f"The term {text} gives a row a value that depends on the other rows, so "
                        "it would mean something else on another set of rows. Use center(), "
                        "scale(), poly() or a spline, or compute it as a column beforehand."
                    )

    def functions(self) -> dict[str, object]:
        """The caller's functions that the formula uses, as far as they are at hand."""
        return {
            name: value.target
            for coding in self.codings.values()
            for expression in coding.expressions.values()
            for name, value in expression.names.items()
            if isinstance(value, Reference) and value.target is not None
        }

    def bound(self, functions: Mapping[str, object]) -> Design:
        """The design with these functions behind the names that its formula calls."""

        def bind(expression: Expression) -> Expression:
            given = functions.keys() & expression.names.keys()
            references = {name: Reference.to(name, functions[name]) for name in given}
            return replace(expression, names=expression.names | references)

        codings = {
            role: replace(coding, expressions={k: bind(x) for k, x in coding.expressions.items()})
            for role, coding in self.codings.items()
        }
        return replace(self, codings=codings)
