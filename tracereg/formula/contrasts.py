"""Laying out the columns of a part. patsy decides which contrasts each factor needs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby, product
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import patsy
import patsy.builtins

from tracereg.formula.coding import Coding, Part, Piece
from tracereg.formula.parser import Term
from tracereg.formula.survey import MAX_LEVELS, Levels, Quantity
from tracereg.formula.table import Table

MAX_TERM_COLUMNS = 4 * MAX_LEVELS

# One run of a term's columns: the variables that are multiplied, with the factors' contrasts.
_Subterm = dict[str, Any]


def lay_out(part: Part, found: Mapping[str, Any], table: Table) -> Coding:
    """``found`` has the findings for every variable but the plain numeric columns."""
    expressions = {
        text: replace(expression, rowwise=found[text].rowwise)
        for text, expression in part.expressions.items()
    }
    levels = {name: x.arranged(table) for name, x in found.items() if isinstance(x, Levels)}
    widths = {
        name: x.width
        for name, x in found.items()
        if isinstance(x, Quantity) and (name in expressions or name in table.arrays)
    }
    if part.kind in ("labels", "array"):
        names, pieces, counts = pd.Index(part.variables), [], np.zeros(0, int)
    elif not (levels or widths or part.given or any(len(term) > 1 for term in part.terms)):
        names, pieces = table.labels(part.variables), [Piece(part.variables)]
        counts = np.ones(len(part.terms), int)
    else:
        contrasts = {name: found[name].contrast for name in levels}
        names, pieces, counts = _Layout(part, levels, contrasts, widths).columns(table)
    return Coding(
        part.kind,
        part.variables,
        expressions,
        part.optional,
        names,
        pieces,
        levels,
        part.terms,
        counts,
    )


@dataclass
class _Layout:
    part: Part
    levels: dict[str, list[Any]]
    contrasts: dict[str, Any]
    widths: dict[str, int]

    def columns(self, table: Table) -> tuple[pd.Index, list[Piece], Any]:
        terms = self.part.terms
        if self.part.kind == "numbers":
            terms = [(name,) for name in self.part.variables]
        given = set(map(frozenset, self.part.given))
        coded = self._coded([term for term in terms if frozenset(term) not in given])
        names: list[Any] = []
        pieces, counts = [], []
        for is_plain, run in groupby(terms, lambda term: self._is_plain(term, given)):
            if is_plain:
                pieces.append(Piece(keys := [term[0] for term in run]))
                names += table.labels(keys).tolist()
                counts += [1] * len(keys)
                continue
            for term in run:
                before = len(names)
                subterms = (
                    [] if frozenset(term) in given else coded.get(term, [dict.fromkeys(term)])
                )
                for subterm in subterms:
                    matrices = tuple(x and x.matrix for x in subterm.values())
                    pieces.append(Piece(tuple(subterm), matrices))
                    names += self._names(subterm)
                counts.append(len(names) - before)
        return pd.Index(names, tupleize_cols=False), pieces, np.array(counts, int)

    def _is_plain(self, term: Term, given: set[frozenset[str]]) -> bool:
        special = term[0] in self.levels or term[0] in self.widths
        return len(term) == 1 and not special and frozenset(term) not in given

    def _names(self, subterm: _Subterm) -> list[str]:
        labels = []
        for name, contrast in subterm.items():
            width = self.widths.get(name, 1)
            suffixes = [f"[{column}]" if width > 1 else "" for column in range(width)]
            labels.append([name + x for x in (contrast.column_suffixes if contrast else suffixes)])
        return [":".join(reversed(each)) for each in product(*reversed(labels))]

    def _coded(self, terms: list[Term]) -> dict[Term, list[_Subterm]]:
        """The subterms of the terms with a factor. Only terms that share their numeric variables
        affect one another's coding, so patsy is shown no others."""
        with_factor = [term for term in terms if not self.levels.keys().isdisjoint(term)]
        if not with_factor:
            return {}
        for term in with_factor:
            self._check_width(term)
        shared = set(map(self._numeric, with_factor))
        shown = [term for term in chain(self.part.given, terms) if self._numeric(term) in shared]
        codings = self._ask_patsy(shown)
        return {term: codings[term] for term in with_factor}

    def _numeric(self, term: Term) -> frozenset[str]:
        return frozenset(name for name in term if name not in self.levels)

    def _check_width(self, term: Term) -> None:
        width = prod(len(self.levels.get(name, ())) or self.widths.get(name, 1) for name in term)
        if width > MAX_TERM_COLUMNS:
            raise ValueError(
                f"The term {':'.join(term)} would have {width:,} columns; the limit is "
                f"{MAX_TERM_COLUMNS:,}. Pool levels or leave out the interaction."
            )

    def _ask_patsy(self, terms: Sequence[Term]) -> dict[Term, list[_Subterm]]:
        """patsy sees one made-up row, and looks its variables up by name without evaluating."""
        row = {name: self._stand_in(name) for term in terms for name in term}
        factors = {name: patsy.LookupFactor(name) for name in row}
        wrapped = {term: patsy.Term([factors[name] for name in term]) for term in terms}
        everything = [patsy.INTERCEPT] * self.part.intercept + list(wrapped.values())
        try:
            (info,) = patsy.design_matrix_builders(
                [everything], lambda: [row], patsy.EvalEnvironment([])
            )
        except (patsy.PatsyError, ValueError, AttributeError) as error:
            custom = [name for name in row if self.contrasts.get(name) is not None]
            raise ValueError(f"Cannot code {', '.join(custom)}: {error}") from error
        return {
            term: [
                {factor.name(): subterm.contrast_matrices.get(factor) for factor in subterm.factors}
                for subterm in info.term_codings[wrapped[term]]
            ]
            for term in terms
        }

    def _stand_in(self, name: str) -> Any:
        if name not in self.levels:
            return np.zeros(1)
        contrast = self.contrasts[name]
        while callable(contrast):
            contrast = contrast()
        return patsy.builtins.C(self.levels[name][:1], contrast, self.levels[name])
