"""Which hypotheses ``anova`` tests, how the rows are shuffled, and the labelled table."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from tracereg.data.rows import MemoryRows
from tracereg.data.types import UserData
from tracereg.formula.coding import Coding
from tracereg.formula.parser import Term
from tracereg.inference import permutation
from tracereg.inference.anova import anova
from tracereg.inference.permutation import Hypothesis
from tracereg.linalg.threads import blas_for
from tracereg.solvers.projection.spectrum import Spectrum

MOST_AXES = 20


def anova_table(
    *,
    spectrum: Spectrum,
    coding: Coding,
    rows: MemoryRows,
    rank: int,
    by: str | None,
    strata: UserData,
    permutations: int,
    rng: np.random.Generator,
    progress: bool,
) -> pd.DataFrame:
    hypotheses = _hypotheses(spectrum, coding, rank, by)
    shuffle = _shuffle(rows, strata, rng)
    with blas_for(spectrum.k):
        table = anova(spectrum, rows.block, [*hypotheses.values()], shuffle, permutations, progress)
    return pd.DataFrame(table._asdict(), pd.Index([*hypotheses, "Residual"]))


def _shuffle(rows: MemoryRows, strata: UserData, rng: np.random.Generator) -> permutation.Shuffle:
    if strata is not None:
        return permutation.within_strata(pd.factorize(rows.group_labels(strata))[0], rng)
    if rows.block.clusters is not None:
        return permutation.by_cluster_signs(pd.factorize(rows.block.clusters)[0], rng)
    return permutation.within_strata(np.zeros(len(rows), int), rng)


def _hypotheses(
    spectrum: Spectrum, coding: Coding, rank: int, by: str | None
) -> dict[str, Hypothesis]:
    projection = spectrum.projection
    if by is None:
        return {"Model": permutation.overall(projection)}
    if by == "axis":
        axes = permutation.axes(spectrum.left, min(spectrum.usable, max(MOST_AXES, rank + 1)))
        return {f"Axis {number}": axis for number, axis in enumerate(axes, 1)}
    term_of = np.repeat(np.arange(len(coding.terms)), coding.widths)
    terms = range(len(coding.terms)) if by == "terms" else _outermost(coding.terms)
    test = permutation.sequential if by == "terms" else permutation.marginal
    names = coding.term_names
    return dict(zip((names[term] for term in terms), test(projection, term_of, terms), strict=True))


def _outermost(terms: Sequence[Term]) -> list[int]:
    """A term inside an interaction has no marginal test that is free of its coding."""
    interactions = [set(term) for term in terms if len(term) > 1]
    return [n for n, term in enumerate(terms) if not any(set(term) < x for x in interactions)]
