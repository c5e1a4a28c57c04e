"""The values of one variable, a column or an expression, on the rows of a table."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tracereg.arguments import listing
from tracereg.data.containers import numeric_array
from tracereg.data.table import Table
from tracereg.data.values import Factorized, as_numbers, kind_of, trimmed
from tracereg.formula.expression import Expression
from tracereg.formula.functions import Categories, as_categories
from tracereg.linalg.arrays import Array, Mask


@dataclass(frozen=True)
class Variable:
    """``values`` is a Series or an array of more dimensions; ``declared`` is set by ``C()``."""

    name: str
    values: pd.Series | Array
    table: Table
    expression: Expression | None = None
    declared: Categories | None = None

    @classmethod
    def read(cls, name: str, table: Table, expression: Expression | None) -> Variable:
        if expression is None:
            given = table.array(name) if name in table.arrays else table.series(name)
            return cls(name, given, table)
        values = expression.evaluate(table)
        declared = as_categories(values)
        values = declared.values if declared else values
        if np.shape(values)[:1] != (len(table),):
            raise ValueError(f"The term {name} must give one value for each row of the data.")
        values = pd.Series(values) if np.ndim(values) == 1 else numeric_array(values, name)
        return cls(name, values, table, expression, declared)

    @property
    def kind(self) -> str:
        if self.declared:
            return "category"
        return kind_of(self.values) if isinstance(self.values, pd.Series) else "number"

    def array(self, holes_allowed: bool = False) -> Array:
        """The values as numbers, of whatever shape."""
        if self.declared:
            raise TypeError(f"{self.name} must be numeric here, but it is a category.")
        given = self.values
        values = as_numbers(given, self.name) if isinstance(given, pd.Series) else given
        if self.expression:
            cells = ~np.isfinite(values).reshape(len(values), -1)
            undefined = np.asarray(cells.any(axis=1))
            if holes_allowed:
                undefined &= ~self.table.missing(self.expression.columns)
                undefined &= ~self.expression.missing(self.table)
            block = self.expression.block_columns
            at_fault = []
            if len(block) == cells.shape[1]:
                at_fault = [block[x] for x in np.flatnonzero(cells[undefined].any(axis=0))]
            self._reject(undefined, at_fault)
        return values

    def matrix(self, holes_allowed: bool = False) -> Array:
        values = self.array(holes_allowed)
        if values.ndim > 2:
            raise ValueError(
                f"{self.name!r} holds an array of shape {values.shape[1:]} for each row. Such a "
                f"predictor belongs in TraceRegression, as lowrank({self.name})."
            )
        return values.reshape(len(values), -1).astype(float, copy=False)

    @property
    def series(self) -> pd.Series:
        if not isinstance(self.values, pd.Series):
            raise ValueError(f"{self.name!r} must hold one label for each row, not an array.")
        return self.values

    def factorized(self) -> Factorized:
        series = self.series
        if self.expression is None:
            return self.table.factorized(self.name)
        found = Factorized.of(series)
        self._reject(found.codes < 0)
        return found

    def labels(self) -> pd.Series:
        if self.expression:
            self._reject(self.series.isna().to_numpy())
        return trimmed(self.series)

    def _reject(self, undefined: Mask, columns: Sequence[str] = ()) -> None:
        if undefined.any():
            first = self.table.row_label(int(undefined.argmax()))
            where = f", for {listing(map(repr, columns))}" if columns else ""
            raise ValueError(
                f"The term {self.name} is infinite or undefined in {undefined.sum():,} of "
                f"{len(undefined):,} rows (first: row {first}){where}. Change the term, or set "
                "those values to NaN to drop the rows."
            )

    def is_rowwise(self) -> bool:
        """Whether the rows with the extreme values get the same values when computed alone."""
        if self.expression is None:
            return True
        numeric = self.kind in ("number", "boolean")
        whole = self.array(True) if numeric else self.series.to_numpy()
        score = np.nan_to_num(whole) if numeric else pd.factorize(whole)[0]
        score = score.reshape(len(score), -1)[:, 0]
        for row in {int(score.argmin()), int(score.argmax())}:
            try:
                alone = Variable.read(self.name, self.table.take(np.array([row])), self.expression)
                if numeric:
                    slack = 1e-9 * np.abs(score).max()
                    same = np.allclose(alone.array(True)[0], whole[row], 1e-9, slack, True)
                else:
                    same = alone.series.iloc[0] == whole[row]
            except (TypeError, ValueError):
                return False
            if not same:
                return False
        return True
