"""Analysis of variance by permutation, for the full-rank least-squares fit."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tracereg.arguments import check_size
from tracereg.core.geometry import Geometry
from tracereg.core.rows import Block, weighted
from tracereg.core.solver import as_observed
from tracereg.estimates.least_squares import Basis
from tracereg.inference.permutation import (
    Hypothesis,
    PermutationTests,
    PredictorPermutations,
    Shuffle,
)
from tracereg.linalg.arrays import Array
from tracereg.solvers.projection.spectrum import Spectrum


class AnovaTable(NamedTuple):
    """An entry for each hypothesis, and last one for the residual."""

    df: list[int]
    variance: Array
    F: Array
    pvalue: Array


def permuted_rows(spectrum: Spectrum, block: Block) -> tuple[Array, Array]:
    """The orthonormal basis of the design, and the scaled responses, both weighted."""
    projection = spectrum.projection
    width = block.layout.width
    check_size(len(block), width + spectrum.q, "A permutation", "Test a sample of the rows.")
    centred = as_observed(block).response.read(slice(None), projection.mean[width:])
    basis = weighted(Basis.of(projection).of_rows(block.design), block.weights)
    return basis, weighted(spectrum.scaling.apply(centred), block.weights)


def permutation_tests(
    basis: Array,
    response: Array,
    hypotheses: Sequence[Hypothesis],
    block: Block,
    geometry: Geometry,
) -> PermutationTests:
    if geometry.masses is None or block.weights is None:
        return PermutationTests(basis, response, hypotheses)
    return PredictorPermutations(basis, response, hypotheses, block.weights)


def anova(
    spectrum: Spectrum,
    block: Block,
    hypotheses: Sequence[Hypothesis],
    shuffle: Shuffle,
    permutations: int,
    progress: bool,
    geometry: Geometry,
) -> AnovaTable:
    """The permutations keep any shift of the ``geometry``, which leaves the tests valid."""
    df = np.array([hypothesis.df for hypothesis in hypotheses], int)
    tested = np.flatnonzero(df)
    squares = np.r_[np.zeros(len(df)), spectrum.rss[-1]]
    statistics = np.full(len(df) + 1, np.nan)
    pvalues = statistics.copy()
    if len(tested):
        chosen = [hypotheses[number] for number in tested.tolist()]
        tests = permutation_tests(*permuted_rows(spectrum, block), chosen, block, geometry)
        squares[tested] = tests.squares
        statistics[tested] = tests.ratios * spectrum.df / df[tested]
        pvalues[tested] = tests.pvalues(shuffle, permutations, progress)
        if hypotheses[0].largest:  # An axis can be significant only if the stronger ones are.
            pvalues[tested] = np.maximum.accumulate(pvalues[tested])
    if geometry.shift:
        squares -= geometry.shift * np.r_[df, spectrum.df]
        statistics[tested] = squares[tested] / df[tested] / (squares[-1] / spectrum.df)
    variances = squares / (len(block) - block.intercept)
    return AnovaTable([*df.tolist(), spectrum.df], variances, statistics, pvalues)
