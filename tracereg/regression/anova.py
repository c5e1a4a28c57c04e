"""The table of permutation tests."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from tracereg.arguments import check_choice, check_integer, check_size
from tracereg.formula import Coding, Encoded, Term
from tracereg.linalg.arrays import Array
from tracereg.linalg.threads import blas_for
from tracereg.regression import permutation
from tracereg.regression.covariance import basis_of
from tracereg.regression.permutation import Hypothesis, PermutationTests
from tracereg.regression.rows import CLUSTERS, design_of, response_of
from tracereg.regression.spectrum import Spectrum

STRATA = "strata"
MOST_AXES = 20


def anova_table(
    spectrum: Spectrum,
    coding: Coding,
    rows: Encoded,
    rank: int,
    by: str | None,
    permutations: int,
    seed: int,
    progress: bool,
) -> pd.DataFrame:
    check_choice("by", by, (None, "terms", "margin", "axis"))
    check_integer("permutations", permutations, 0)
    names, hypotheses = _hypotheses(spectrum, coding, rank, by)
    tested = np.array([hypothesis.df > 0 for hypothesis in hypotheses], bool)
    table = np.tile([0.0, np.nan, np.nan], (len(names) + 1, 1))
    if tested.any():
        tests = PermutationTests(*_weighted(spectrum, rows), [x for x in hypotheses if x.df])
        with blas_for(spectrum.k):
            pvalues = tests.pvalues(
                _shuffle(rows, np.random.default_rng(seed)), permutations, progress
            )
        pvalues = np.maximum.accumulate(pvalues) if by == "axis" else pvalues
        statistics = tests.ratios * spectrum.df / [x.df for x in hypotheses if x.df]
        table[:-1][tested] = np.column_stack([tests.squares, statistics, pvalues])
    table[-1, 0] = spectrum.rss[-1]
    table[:, 0] /= len(rows) - spectrum.projection.layout.intercept
    frame = pd.DataFrame(table, pd.Index([*names, "Residual"]), ["variance", "F", "pvalue"])
    frame.insert(0, "df", [*(hypothesis.df for hypothesis in hypotheses), spectrum.df])
    return frame


def _shuffle(rows: Encoded, rng: np.random.Generator) -> permutation.Shuffle:
    if STRATA in rows.parts:
        return permutation.within_strata(pd.factorize(rows[STRATA])[0], rng)
    if CLUSTERS in rows.parts:
        return permutation.by_cluster_signs(pd.factorize(rows[CLUSTERS])[0], rng)
    return permutation.within_strata(np.zeros(len(rows)), rng)


def _weighted(spectrum: Spectrum, rows: Encoded) -> tuple[Array, Array]:
    design, weights = design_of(rows), rows.weights
    check_size(len(rows), design.width + spectrum.q, "A permutation", "Test a sample of the rows.")
    roots = 1.0 if weights is None else np.sqrt(weights)[:, None]
    centred = response_of(rows).read(slice(None), spectrum.projection.mean[design.width :])
    basis = basis_of(spectrum.projection)
    return basis.of_rows(design) * roots, spectrum.scaling.apply(centred) * roots


def _hypotheses(
    spectrum: Spectrum, coding: Coding, rank: int, by: str | None
) -> tuple[list[Any], list[Hypothesis]]:
    projection = spectrum.projection
    if by is None:
        return ["Model"], [permutation.overall(projection)]
    if by == "axis":
        count = min(spectrum.usable, max(MOST_AXES, rank + 1))
        return [f"Axis {n}" for n in range(1, count + 1)], permutation.axes(spectrum.left, count)
    term_of, names = np.repeat(np.arange(len(coding.terms)), coding.widths), coding.term_names
    if by == "terms":
        return names, permutation.sequential(projection, term_of, range(len(names)))
    terms = _outermost(coding.terms)
    return [names[term] for term in terms], permutation.marginal(projection, term_of, terms)


def _outermost(terms: Sequence[Term]) -> list[int]:
    """A term inside an interaction has no marginal test that is free of its coding."""
    interactions = [set(term) for term in terms if len(term) > 1]
    return [n for n, term in enumerate(terms) if not any(set(term) < x for x in interactions)]
