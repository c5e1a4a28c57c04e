"""How one part of a model, such as its predictors, turns the rows of a table into numbers."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np
import pandas as pd

from tracereg.arguments import listing
from tracereg.data.containers import Kind
from tracereg.data.table import Table, key_of
from tracereg.formula.expression import Expression
from tracereg.formula.parser import Formula, Term, variables_of
from tracereg.formula.variables import Variable
from tracereg.linalg.arrays import Array, Indices
from tracereg.linalg.columns import ColumnBlock, Columns, Product


@dataclass(frozen=True)
class Part:
    """What a model wants from the data in one role, before anything is learned.

    ======== ==================================== ===========================
    kind     variables are                        encoded as
    ======== ==================================== ===========================
    numbers  numeric columns, such as responses   `Columns`
    terms    predictors, with factors coded       `Columns`, with no constant
    labels   identifiers of any type              a Series
    array    one matrix for each row              an array
    ======== ==================================== ===========================

    Factors in ``terms`` are coded so as not to repeat the ``intercept`` or the terms ``given``.
    Missing values in an ``optional`` part stay as NaN, where others drop the row.
    ``spellings`` has the names of columns that the formula wrote as ``Q('name')``.
    ``families`` has those of the responses that may have levels, which then become numbers.
    """

    kind: Kind
    variables: Sequence[str]
    terms: Sequence[Term] = ()
    intercept: bool = False
    given: Sequence[Term] = ()
    optional: bool = False
    expressions: dict[str, Expression] = field(default_factory=dict)
    spellings: dict[str, str] = field(default_factory=dict)
    families: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of_terms(cls, terms: Sequence[Term], intercept: bool, given: Sequence[Term] = ()) -> Part:
        return cls("terms", variables_of(chain(terms, given)), terms, intercept, given)

    def within(self, formula: Formula) -> Part:
        """With what the formula has to say about its variables."""
        if not (formula.expressions or formula.spellings):
            return self
        expressions = {
            x: formula.expressions[x] for x in self.variables if x in formula.expressions
        }
        spellings = formula.spellings if self.kind == "terms" else {}
        return replace(self, expressions=expressions, spellings=spellings)


def columns_read(
    variables: Sequence[str], expressions: dict[str, Expression], required: bool = False
) -> Sequence[str]:
    """The columns behind these variables; if ``required``, those whose holes drop a row."""
    if not expressions:
        return variables
    read = (x.required if required else x.columns for x in expressions.values())
    return list(dict.fromkeys(chain((key for key in variables if key not in expressions), *read)))


class Piece(NamedTuple):
    """Numeric columns side by side or, with ``contrasts``, the product of its variables."""

    variables: Sequence[str]
    contrasts: tuple[Array | None, ...] | None = None


@dataclass(frozen=True, eq=False)
class Coding:
    """A learned `Part`. ``names`` labels its columns, and ``widths`` counts each term's."""

    kind: Kind
    variables: Sequence[str]
    names: pd.Index
    pieces: list[Piece] = field(default_factory=list)
    expressions: dict[str, Expression] = field(default_factory=dict)
    optional: bool = False
    levels: dict[str, list[Hashable]] = field(default_factory=dict)
    terms: Sequence[Term] = ()
    widths: Indices = field(default_factory=lambda: np.zeros(0, int))

    @classmethod
    def of_columns(cls, kind: Kind, names: Sequence[Hashable]) -> Coding:
        """For columns that are used as they are."""
        keys = [key_of(name) for name in names]
        labels = pd.Index(list(names), dtype=object, tupleize_cols=False)
        return cls(kind, keys, labels, [Piece(keys)])

    @cached_property
    def columns(self) -> Sequence[str]:
        return columns_read(self.variables, self.expressions)

    @property
    def term_names(self) -> list[str]:
        return [":".join(term) for term in self.terms]

    @property
    def term_of(self) -> Indices:
        """The position of each column's term."""
        return np.repeat(np.arange(len(self.terms)), self.widths)

    @property
    def choices(self) -> Indices:
        """Numbers the groups of columns that stand or fall together: those of a term, except that
        each column of a transformed block stands alone."""
        is_block = [
            len(term) == 1 and term[0] in self.expressions and self.expressions[term[0]].block > 0
            for term in (self.terms if self.expressions else ())
        ]
        is_first = np.diff(self.term_of, prepend=-1) > 0
        if any(is_block):
            is_first |= np.repeat(is_block, self.widths)
        return np.cumsum(is_first) - 1

    @property
    def main_factors(self) -> list[str]:
        """The factors that have a piece to themselves, in the order of their columns."""
        alone = (x.variables[0] for x in self.pieces if len(x.contrasts or ()) == 1)
        return [name for name in alone if name in self.levels]

    def columns_in(self, terms: Sequence[int]) -> Indices:
        """The positions of these terms' columns, in the order of the terms."""
        starts = np.cumsum(self.widths) - self.widths
        return np.array([starts[x] + step for x in terms for step in range(self.widths[x])], int)

    def only(self, terms: Sequence[int]) -> Coding:
        """These terms, coded as they are here."""
        singles = chain.from_iterable(
            [piece] if piece.contrasts else [Piece([key]) for key in piece.variables]
            for piece in self.pieces
        )
        by_term: list[list[Piece]] = [[] for _ in self.terms]
        for term, width, own in zip(self.terms, self.widths, by_term, strict=True):
            # A term's last piece is the one that has all of its variables.
            while width and not (own and len(own[-1].variables) == len(term)):
                own.append(next(singles))
        variables = variables_of(self.terms[x] for x in terms)
        return replace(
            self,
            variables=variables,
            names=self.names[self.columns_in(terms)],
            pieces=[piece for x in terms for piece in by_term[x]],
            expressions={x: self.expressions[x] for x in variables if x in self.expressions},
            levels={x: self.levels[x] for x in variables if x in self.levels},
            terms=[self.terms[x] for x in terms],
            widths=self.widths[list(terms)],
        )

    def written(self, term: Term) -> str:
        """As a formula would have it."""
        return ":".join(x if x in self.expressions or x.isidentifier() else f"`{x}`" for x in term)

    def column_behind(self, name: str) -> str:
        """The first column that a variable reads: ``site`` for ``factor(site)``."""
        return self.expressions[name].columns[0] if name in self.expressions else name

    def labels_of(self, table: Table) -> pd.Series:
        return self._read(self.variables[0], table).labels()

    def matrices_of(self, table: Table) -> Array:
        matrices = self._read(self.variables[0], table).array(self.optional)
        if not len(matrices) and matrices.ndim == 1:  # No row is left to tell the shape by.
            return np.empty((0, 0, 0))
        if matrices.ndim != 3 or 0 in matrices.shape[1:]:
            raise ValueError(
                f"{self.variables[0]!r} must have shape (n, m1, m2), one matrix for each "
                f"observation, not {matrices.shape}. For a vector of predictors, pass "
                "structure='diagonal'."
            )
        return matrices

    def columns_of(self, table: Table) -> Columns:
        if not len(table):
            return Columns.of(np.empty((0, len(self.names))))
        values: dict[str, Array | Indices] = {}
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

    def _blocks(
        self, piece: Piece, table: Table, values: dict[str, Array | Indices]
    ) -> tuple[ColumnBlock, ...]:
        """``values`` holds the variables that earlier pieces have read."""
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
            return (np.asarray(factors[0], float),)
        return (Product(factors, piece.contrasts),)

    def _codes(self, variable: Variable) -> Indices:
        found = variable.factorized()
        known = self.levels[variable.name]
        codes = found.recoded(known).codes
        is_unknown = (codes < 0) & ((found.codes >= 0) | (not self.optional))
        if is_unknown.any():
            level = found.levels[found.codes[is_unknown.argmax()]]
            raise ValueError(
                f"{variable.name!r} has the level {level!r}, which the model has not seen. "
                f"Its levels are {listing(map(repr, known))}."
            )
        return codes
