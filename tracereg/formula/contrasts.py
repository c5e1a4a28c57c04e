"""Laying out the columns of a part. patsy chooses the contrasts, and names the columns.

It is shown one made-up row of the right types and widths, and looks its variables up by name, so
nothing is evaluated. Only products of plain numbers bypass it, as there may be thousands.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby
from math import prod
from typing import NamedTuple

import numpy as np
import pandas as pd
import patsy
import patsy.builtins

from tracereg.data.table import Table
from tracereg.data.values import level_scores
from tracereg.formula.coding import Coding, Part, Piece, columns_read
from tracereg.formula.parser import Term
from tracereg.formula.survey import MAX_LEVELS, Levels, Quantity

MAX_TERM_COLUMNS = 4 * MAX_LEVELS
MAX_INTERACTING_FACTORS = 10


class _Columns(NamedTuple):
    """Of one term, or of a run of plain columns."""

    pieces: list[Piece]
    names: Sequence[Hashable]
    widths: list[int]


def lay_out(part: Part, found: Mapping[str, Levels | Quantity], table: Table) -> Coding:
    """``found`` has the findings for every variable but the plain numeric columns."""
    factors = {name: x for name, x in found.items() if isinstance(x, Levels)}
    levels = {name: factor.arranged(table) for name, factor in factors.items()}
    widths = {
        name: finding.width
        for name, finding in found.items()
        if isinstance(finding, Quantity) and (name in part.expressions or name in table.arrays)
    }
    coding = Coding(
        kind=part.kind,
        variables=part.variables,
        names=pd.Index([], dtype=object),
        expressions={
            text: replace(expression, rowwise=found[text].rowwise).without_contrast()
            for text, expression in part.expressions.items()
        },
        optional=part.optional,
        levels=levels,
        terms=part.terms,
    )
    if part.kind in ("labels", "array"):
        return replace(coding, names=pd.Index(part.variables))
    is_plain = not (levels or widths or part.given or part.spellings)
    if is_plain and all(len(term) == 1 for term in part.terms):
        names = table.labels(part.variables)
        ones = np.ones(len(part.terms), int)
        return replace(coding, names=names, pieces=[Piece(part.variables)], widths=ones)
    runs = _Layout(part, table, factors, levels, widths).runs()
    return replace(
        coding,
        names=pd.Index([name for run in runs for name in run.names], tupleize_cols=False),
        pieces=[piece for run in runs for piece in run.pieces],
        widths=np.array([width for run in runs for width in run.widths], int),
    )


@dataclass(frozen=True)
class _Layout:
    part: Part
    table: Table
    factors: Mapping[str, Levels]
    levels: Mapping[str, list[Hashable]]
    widths: Mapping[str, int]

    def runs(self) -> list[_Columns]:
        terms = self.part.terms
        if self.part.kind == "numbers":
            terms = [(name,) for name in self.part.variables]
        # A term that is among the given ones has no columns here.
        given = set(map(frozenset, self.part.given))
        outcomes = {term: self._block(term[0]) for term in terms if self._is_block(term)}
        outcomes |= {(x,): self._outcome(x) for x in self.part.families if x in self.levels}
        others = [term for term in terms if frozenset(term) not in given and term not in outcomes]
        coded = outcomes | self._by_patsy(others)
        coded |= {term: _Columns([], [], [0]) for term in terms if frozenset(term) in given}
        runs = []
        for are_columns, run in groupby(terms, lambda x: x not in coded and self._is_column(x)):
            if are_columns:
                keys = [term[0] for term in run]
                runs.append(
                    _Columns([Piece(keys)], self.table.labels(keys).tolist(), [1] * len(keys))
                )
            else:
                runs += [coded.get(term) or self._product(term) for term in run]
        return runs

    def _outcome(self, name: str) -> _Columns:
        """A response's levels as one column of numbers. The code -1 of a hole picks the NaN."""
        levels = self.levels[name]
        scores = level_scores(levels)
        if self.part.families[name] == "binomial":
            scores = np.arange(len(levels), dtype=float)
        label = name if name in self.part.expressions else self.table.labels([name])[0]
        return _Columns([Piece((name,), (np.append(scores, np.nan)[:, None],))], [label], [1])

    def _is_block(self, term: Term) -> bool:
        """Whether it is a function of a block that gives a column for each of the block's."""
        expression = self.part.expressions.get(term[0])
        return len(term) == 1 and bool(expression and expression.block == self.widths.get(term[0]))

    def _block(self, name: str) -> _Columns:
        """Responses keep their own labels, as in vegan, unless they stand there twice."""
        keys = self.part.expressions[name].block_columns
        others = {text: x for text, x in self.part.expressions.items() if text != name}
        is_alone = set(keys).isdisjoint(columns_read(self.part.variables, others))
        labels: list[Hashable] = [f"{name}[{key}]" for key in keys]
        if self.part.kind == "numbers" and is_alone and all(key in self.table for key in keys):
            labels = self.table.labels(keys).tolist()
        return _Columns([Piece((name,), (None,))], labels, [len(labels)])

    def _is_column(self, term: Term) -> bool:
        return len(term) == 1 and term[0] not in self.widths and term[0] not in self.part.spellings

    def _spelling(self, name: str) -> str:
        return self.part.spellings.get(name, name)

    def _product(self, term: Term) -> _Columns:
        name = ":".join(map(self._spelling, term))
        return _Columns([Piece(term, (None,) * len(term))], [name], [1])

    def _by_patsy(self, terms: list[Term]) -> dict[Term, _Columns]:
        """The terms with a factor or with several columns.

        Only terms that share their numeric variables affect one another's coding, so patsy is shown
        no others.
        """
        special = self.levels.keys() | {name for name, width in self.widths.items() if width > 1}
        wanted = [term for term in terms if not special.isdisjoint(term)]
        if not wanted:
            return {}
        for term in wanted:
            self._check_width(term)
            self._check_order(term)
        shared = set(map(self._numeric, wanted))
        shown = [term for term in chain(self.part.given, terms) if self._numeric(term) in shared]
        variables = {self._spelling(name): name for term in shown for name in term}
        row = {spelling: self._made_up(name) for spelling, name in variables.items()}
        lookups = {name: patsy.LookupFactor(spelling) for spelling, name in variables.items()}
        theirs = {term: patsy.Term([lookups[name] for name in term]) for term in shown}
        everything = [patsy.INTERCEPT] * self.part.intercept + list(theirs.values())
        try:
            (info,) = patsy.design_matrix_builders(
                [everything], lambda: [row], patsy.EvalEnvironment([])
            )
        except (patsy.PatsyError, ValueError, AttributeError) as error:
            custom = [name for name, x in self.factors.items() if x.contrast is not None]
            raise ValueError(f"Cannot code {', '.join(custom)}: {error}") from error
        all_names = info.column_names
        coded = {}
        for term in wanted:
            names = all_names[info.term_slices[theirs[term]]]
            pieces = [_piece(subterm, variables) for subterm in info.term_codings[theirs[term]]]
            coded[term] = _Columns(pieces, names, [len(names)])
        return coded

    def _numeric(self, term: Term) -> frozenset[str]:
        return frozenset(name for name in term if name not in self.levels)

    def _check_width(self, term: Term) -> None:
        width = prod(len(self.levels.get(name, ())) or self.widths.get(name, 1) for name in term)
        if width > MAX_TERM_COLUMNS:
            raise ValueError(
                f"The term {':'.join(term)} would have {width:,} columns; the limit is "
                f"{MAX_TERM_COLUMNS:,}. Pool levels or leave out the interaction."
            )

    def _check_order(self, term: Term) -> None:
        """patsy's time grows tenfold with each factor in a term whose margins are left out."""
        factors = [name for name in term if name in self.levels]
        if len(factors) <= MAX_INTERACTING_FACTORS:
            return
        terms = set(map(frozenset, self.part.terms))
        if not all(frozenset(term) - {name} in terms for name in factors):
            raise ValueError(
                f"The term {':'.join(term)} has {len(factors)} factors; the limit is "
                f"{MAX_INTERACTING_FACTORS}. Paste them into one column, and use that as a factor."
            )

    def _made_up(self, name: str) -> object:
        if name not in self.levels:
            return np.zeros((1, self.widths.get(name, 1)))
        factor = self.factors[name]
        contrast = factor.contrast
        while callable(contrast):
            contrast = contrast()
        levels = factor.as_shown(self.levels[name])
        return patsy.builtins.C(levels[:1], contrast, levels)


def _piece(subterm: patsy.SubtermInfo, variables: Mapping[str, str]) -> Piece:
    contrasts = [subterm.contrast_matrices.get(factor) for factor in subterm.factors]
    return Piece(
        variables=tuple(variables[factor.name()] for factor in subterm.factors),
        contrasts=tuple(None if contrast is None else contrast.matrix for contrast in contrasts),
    )
