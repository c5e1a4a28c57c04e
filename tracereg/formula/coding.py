"""How one part of a model, such as its predictors, turns the rows of a table into numbers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd

from tracereg.arguments import listing
from tracereg.formula.expression import Expression
from tracereg.formula.parser import Term, variables_of
from tracereg.formula.table import Table
from tracereg.formula.variables import Variable
from tracereg.linalg.arrays import Array
from tracereg.linalg.columns import Block, Columns, Product
from tracereg.records import record

Kind: TypeAlias = Literal["numbers", "terms", "labels", "array"]


@dataclass(frozen=True)
class Part:
    """What a model wants from the data in one role, before anything is learned.

    ======== ==================================== ===========================
    kind     variables are                        encoded as
    ======== ==================================== ===========================
    numbers  numeric columns, such as responses   `Columns`
    terms    predictors, with factors coded       `Columns`, with no constant
    labels   identifiers of any type              a list of Series
    array    one variable of any dimension        an array
    ======== ==================================== ===========================

    Factors in ``terms`` are coded so as not to repeat the ``intercept`` or the terms ``given``.
    Missing values in an ``optional`` part stay as NaN, where others drop the row.
    """

    kind: Kind
    variables: Sequence[str]
    terms: Sequence[Term] = ()
    intercept: bool = False
    given: Sequence[Term] = ()
    optional: bool = False
    expressions: dict[str, Expression] = field(default_factory=dict)

    @classmethod
    def of_terms(cls, terms: Sequence[Term], intercept: bool, given: Sequence[Term] = ()) -> Part:
        return cls("terms", variables_of(chain(terms, given)), terms, intercept, given)


def columns_read(
    variables: Sequence[str], expressions: dict[str, Expression], required: bool = False
) -> Sequence[str]:
    """The columns behind these variables; if ``required``, those whose holes drop a row."""
    if not expressions:
        return variables
    read = (x.columns for x in expressions.values() if not (required and x.handles_missing))
    return list(dict.fromkeys(chain((key for key in variables if key not in expressions), *read)))


@record("piece")
class Piece:
    """Numeric columns side by side or, with ``contrasts``, the product of its variables."""

    variables: Sequence[str]
    contrasts: tuple[Array | None, ...] | None = None


@record("coding")
class Coding:
    """A learned `Part`. ``names`` labels its columns, and ``widths`` counts each term's."""

    kind: Kind
    variables: Sequence[str]
    expressions: dict[str, Expression]
    optional: bool
    names: pd.Index
    pieces: list[Piece]
    levels: dict[str, list[Any]]
    terms: Sequence[Term]
    widths: Array

    @cached_property
    def columns(self) -> Sequence[str]:
        return columns_read(self.variables, self.expressions)

    @property
    def term_names(self) -> list[str]:
        return [":".join(term) for term in self.terms]

    @property
    def main_factors(self) -> list[str]:
        """The factors that have a piece to themselves, in the order of their columns."""
        alone = (x.variables[0] for x in self.pieces if len(x.contrasts or ()) == 1)
        return [name for name in alone if name in self.levels]

    def column_behind(self, name: str) -> str:
        """The first column that a variable reads: ``site`` for ``factor(site)``."""
        return self.expressions[name].columns[0] if name in self.expressions else name

    def encode(self, table: Table) -> Any:
        if self.kind == "labels":
            return [self._read(name, table).labels() for name in self.variables]
        if self.kind == "array":
            return self._read(self.variables[0], table).array(self.optional)
        if not len(table):
            return Columns.of(np.empty((0, len(self.names))))
        values: dict[str, Array] = {}
        blocks = chain.from_iterable(self._blocks(piece, table, values) for piece in self.pieces)
        columns = Columns(tuple(blocks), len(table))
        if columns.width != len(self.names):
            raise ValueError(
                f"{listing(self.variables)} gave {columns.width} columns, where the model has "
                f"{len(self.names)}."
            )
        return columns

    def _read(self, name: str, table: Table) -> Variable:
        return Variable.read(name, table, self.expressions.get(name))

    def _blocks(self, piece: Piece, table: Table, values: dict[str, Array]) -> tuple[Block, ...]:
        if piece.contrasts is None:
            return table.numbers(piece.variables).blocks
        for name in piece.variables:
            if name not in values:
                variable = self._read(name, table)
                is_factor = name in self.levels
                values[name] = (
                    self._codes(variable) if is_factor else variable.matrix(self.optional)
                )
        factors = tuple(values[name] for name in piece.variables)
        if len(factors) == 1 and piece.contrasts[0] is None:
            return factors
        return (Product(factors, piece.contrasts),)

    def _codes(self, variable: Variable) -> Array:
        found, known = variable.factorized(), self.levels[variable.name]
        codes = found.recoded(known).codes
        if codes.min() < 0:
            raise ValueError(
                f"{variable.name!r} has the level {found.levels[found.codes[codes.argmin()]]!r}, "
                f"which the model has not seen. Its levels are {listing(map(repr, known))}."
            )
        return codes
