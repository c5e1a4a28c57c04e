"""Which hypotheses ``anova`` tests, how the rows are shuffled, and the labelled table."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape
from typing import NamedTuple

import numpy as np
import pandas as pd

from tracereg.arguments import listing
from tracereg.core.options import Options
from tracereg.core.rows import Block
from tracereg.data.rows import MemoryRows
from tracereg.data.types import UserData
from tracereg.formula.coding import Coding
from tracereg.formula.parser import Term
from tracereg.inference import permutation, score_tests
from tracereg.inference.anova import anova
from tracereg.inference.permutation import Hypothesis
from tracereg.inference.resampling import units_of
from tracereg.linalg.aliasing import RELATIVE_TOLERANCE
from tracereg.linalg.arrays import Indices
from tracereg.linalg.threads import blas_for
from tracereg.solvers.projection.passes import FEWEST_CLUSTERS
from tracereg.solvers.projection.spectrum import Spectrum

MOST_AXES = 20
_TESTS = {
    None: "test of all terms together",
    "terms": "test of each term after those above it",
    "margin": "test of each term after all others",
    "axis": "test of each axis after the stronger ones",
}


class AnovaFrame(pd.DataFrame):
    """A frame that prints its ``attrs["notes"]`` below it. Whatever is derived from it is plain."""

    def __repr__(self) -> str:
        return "\n".join([repr(pd.DataFrame(self)), *self.attrs.get("notes", [])])

    def _repr_html_(self) -> str:
        notes = (f"<p>{escape(note)}</p>" for note in self.attrs.get("notes", []))
        return "".join([self.to_html(), *notes])


def anova_table(
    *,
    spectrum: Spectrum,
    coding: Coding,
    rows: MemoryRows,
    rank: int,
    options: Options,
    by: str | None,
    strata: UserData,
    permutations: int,
    rng: np.random.Generator,
    progress: bool,
) -> pd.DataFrame:
    hypotheses = _hypotheses(spectrum, coding, rank, by)
    codes = None if strata is None else pd.factorize(rows.group_labels(strata))[0]
    shuffle, shuffling = _shuffle(rows.block, options.cov_type, codes, rng)
    with blas_for(spectrum.k):
        table = anova(spectrum, rows.block, [*hypotheses.values()], shuffle, permutations, progress)
    names = list(hypotheses)
    unmoved = [] if codes is None else _constant_within(codes, rows.block, coding, names, by)
    table.pvalue[:-1][[name in unmoved for name in names]] = np.nan
    labelled = AnovaFrame(table._asdict(), pd.Index([*hypotheses, "Residual"]))
    notes = [f"F {_TESTS[by]}, in the full-rank fit; {permutations:,} {shuffling}."]
    if options.serial:
        notes.append(f"The rows are filtered for a serial correlation of {options.serial:g}.")
    if by == "margin" and (left_out := [x for x in coding.term_names if x not in hypotheses]):
        notes.append(f"Inside an interaction, so not tested: {listing(left_out)}.")
    if aliased := [name for name, hypothesis in hypotheses.items() if not hypothesis.df]:
        notes.append(f"Spanned by other terms, so not tested: {listing(aliased)}.")
    if unmoved:
        notes.append(f"Constant within the strata, so without a p-value: {listing(unmoved)}.")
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
        found = score_tests.rank_tests(block, options, max(MOST_AXES, rank + 1), flips, rng)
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
    units = "clusters" if block.group_count("clusters") >= FEWEST_CLUSTERS else "rows"
    table.attrs["notes"] = [f"Score {_TESTS[by]}; {flips:,} sign flips of {units}."]
    return table


class _Shuffling(NamedTuple):
    shuffle: permutation.Shuffle
    description: str


def _shuffle(
    block: Block, cov_type: str, strata: Indices | None, rng: np.random.Generator
) -> _Shuffling:
    """Rows that are not alike cannot trade places, but their noise can change its sign."""
    if strata is not None:
        return _Shuffling(permutation.within_strata(strata, rng), "permutations within strata")
    if cov_type == "nonrobust":
        return _Shuffling(permutation.within_strata(np.zeros(len(block), int), rng), "permutations")
    units = {"cluster": "clusters", "runs": "runs of rows"}.get(cov_type, "rows")
    codes = pd.factorize(units_of(block))[0]
    return _Shuffling(permutation.by_cluster_signs(codes, rng), f"sign flips of {units}")


def _constant_within(
    strata: Indices, block: Block, coding: Coding, names: list[str], by: str | None
) -> list[str]:
    """The hypotheses whose columns no permutation within the strata would change."""
    columns = block.predictors.dense()
    first = np.unique(strata, return_index=True)[1]
    steps = np.abs(columns - columns[first[strata]]).max(axis=0)
    varies = steps > RELATIVE_TOLERANCE * np.ptp(columns, axis=0)
    if by not in ("terms", "margin"):
        return [] if varies.any() else names
    varying = set(np.repeat(coding.term_names, coding.widths)[varies])
    return [name for name in names if name not in varying]


def _hypotheses(
    spectrum: Spectrum, coding: Coding, rank: int, by: str | None
) -> dict[str, Hypothesis]:
    projection = spectrum.projection
    if by is None:
        return {"Model": permutation.overall(projection)}
    if by == "axis":
        axes = permutation.axes(spectrum.left, min(spectrum.usable, max(MOST_AXES, rank + 1)))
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
