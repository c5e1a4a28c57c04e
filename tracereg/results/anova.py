"""Which hypotheses ``anova`` tests, and the labelled table."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape

import numpy as np
import pandas as pd

from tracereg.arguments import listing
from tracereg.core.options import Options
from tracereg.core.rows import Block
from tracereg.formula.coding import Coding
from tracereg.formula.design import Design
from tracereg.formula.parser import Term
from tracereg.inference import permutation, score_tests
from tracereg.inference.anova import anova
from tracereg.inference.permutation import Hypothesis
from tracereg.linalg.aliasing import RELATIVE_TOLERANCE
from tracereg.linalg.arrays import Indices
from tracereg.linalg.threads import blas_for
from tracereg.results.shuffling import Shuffling
from tracereg.solvers.projection.passes import FEWEST_CLUSTERS
from tracereg.solvers.projection.spectrum import Spectrum

_MOST_AXES = 20
_TESTS = {
    None: "test of all terms together",
    "terms": "test of each term after those above it",
    "margin": "test of each term after all others",
    "axis": "test of each axis after the stronger ones",
    "nested": "test of what the larger model adds",
}


class AnovaFrame(pd.DataFrame):
    """A frame that prints its ``attrs["notes"]`` below it. Whatever is derived from it is plain."""

    def __repr__(self) -> str:
        return "\n".join([repr(pd.DataFrame(self)), *self.attrs.get("notes", [])])

    def _repr_html_(self) -> str:
        notes = (f"<p>{escape(note)}</p>" for note in self.attrs.get("notes", []))
        return "".join([self.to_html(), *notes])


def tested_axes(rank: int) -> int:
    """How many axes are tested at most. The first that the fit left out is always among them."""
    return max(_MOST_AXES, rank + 1)


def anova_table(
    *,
    spectrum: Spectrum,
    design: Design,
    block: Block,
    hypotheses: dict[str, Hypothesis],
    options: Options,
    by: str | None,
    shuffling: Shuffling,
    progress: bool,
) -> pd.DataFrame:
    coding = design["predictors"]
    with blas_for(spectrum.k):
        table = anova(
            spectrum,
            block,
            [*hypotheses.values()],
            shuffling.shuffle,
            shuffling.draws,
            progress,
            design.geometry,
        )
    names = list(hypotheses)
    unmoved = _unmoved(shuffling.trading, block, coding, names, by)
    table.pvalue[:-1][[name in unmoved for name in names]] = np.nan
    labelled = AnovaFrame(table._asdict(), pd.Index([*hypotheses, "Residual"]))
    notes = [f"F {_TESTS[by]}, in the full-rank fit; {shuffling.description}."]
    if options.scaling:
        notes.append("The responses are standardized; fit with scaling=None for their own units.")
    if options.serial:
        notes.append(f"The rows are filtered for a serial correlation of {options.serial:g}.")
    if options.run_length and "cov_type" in options.learned:
        notes.append("The rows look serial; fit with cov_type='nonrobust' for the textbook table.")
    if by == "margin" and (left_out := [x for x in coding.term_names if x not in hypotheses]):
        notes.append(f"Inside an interaction, so not tested: {listing(left_out)}.")
    if aliased := [name for name, hypothesis in hypotheses.items() if not hypothesis.df]:
        notes.append(f"Spanned by other terms, so not tested: {listing(aliased)}.")
    if unmoved:
        notes.append(
            f"The same in all such permutations, so without a p-value: {listing(unmoved)}."
        )
    if by == "axis" and len(hypotheses) < spectrum.usable:
        notes.append(f"Axes {len(hypotheses) + 1} to {spectrum.usable} were not tested.")
    labelled.attrs["notes"] = notes
    return labelled


def score_table(
    *,
    block: Block,
    coding: Coding,
    rank: int,
    options: Options,
    by: str | None,
    flips: int,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """The same hypotheses for a regression with a family."""
    if by == "axis":
        found = score_tests.rank_tests(block, options, tested_axes(rank), flips, rng)
        tests = {f"Axis {number}": test for number, test in enumerate(found, 1)}
    else:
        term_of = coding.term_of
        terms = _outermost(coding.terms) if by == "margin" else range(len(coding.terms))
        columns = {coding.term_names[term]: term_of == term for term in terms}
        tests = {}
        for name, tested in (columns if by else {"Model": term_of >= 0}).items():
            given = ~tested if by == "margin" else np.cumsum(tested) == 0
            tests[name] = score_tests.term_test(block, options, given, tested, flips, rng)
    table = AnovaFrame(list(tests.values()), list(tests), score_tests.Test._fields)
    units = "runs of rows" if options.run_length else "rows"
    units = "clusters" if block.group_count("clusters") >= FEWEST_CLUSTERS else units
    table.attrs["notes"] = [f"Score {_TESTS[by]}; {flips:,} sign flips of {units}."]
    return table


def _unmoved(
    trading: Indices | None, block: Block, coding: Coding, names: list[str], by: str | None
) -> list[str]:
    """The hypotheses whose columns are the same in all rows that can trade places."""
    if trading is None:
        return []
    columns = block.predictors.dense()
    first = np.unique(trading, return_index=True)[1]
    steps = np.abs(columns - columns[first[trading]]).max(axis=0)
    varies = steps > RELATIVE_TOLERANCE * np.ptp(columns, axis=0)
    if by not in ("terms", "margin"):
        return [] if varies.any() else names
    varying = set(np.repeat(coding.term_names, coding.widths)[varies])
    return [name for name in names if name not in varying]


def hypotheses_of(
    spectrum: Spectrum, coding: Coding, rank: int, by: str | None
) -> dict[str, Hypothesis]:
    projection = spectrum.projection
    if by is None:
        return {"Model": permutation.overall(projection)}
    if by == "axis":
        axes = permutation.axes(spectrum.left, min(spectrum.usable, tested_axes(rank)))
        return {f"Axis {number}": axis for number, axis in enumerate(axes, 1)}
    term_of = coding.term_of
    terms = range(len(coding.terms)) if by == "terms" else _outermost(coding.terms)
    test = permutation.sequential if by == "terms" else permutation.marginal
    names = coding.term_names
    return dict(zip((names[term] for term in terms), test(projection, term_of, terms), strict=True))


def _outermost(terms: Sequence[Term]) -> list[int]:
    """A term inside an interaction has no marginal test that is free of its coding."""
    interactions = [set(term) for term in terms if len(term) > 1]
    return [n for n, term in enumerate(terms) if not any(set(term) < x for x in interactions)]
