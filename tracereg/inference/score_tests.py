"""Tests and influence for a regression with a family."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tracereg.core.estimate import Estimate
from tracereg.core.goodness import MOST_LEVERAGE
from tracereg.core.options import Options
from tracereg.core.rows import Block, Rows
from tracereg.estimates.regression import RegressionDetail
from tracereg.linalg.arrays import Array, Mask, divide_or_zero
from tracereg.linalg.columns import Columns
from tracereg.linalg.threads import serial_blas
from tracereg.progress import track
from tracereg.solvers.glm import solver
from tracereg.solvers.glm.fitting import Problem


class Test(NamedTuple):
    df: int
    statistic: float
    pvalue: float


def _problem(rows: Rows, options: Options) -> Problem:
    return solver.with_default_prior(solver.problem_of(rows, replace(options, progress=False)))


@serial_blas()
def rank_tests(
    rows: Rows, options: Options, most: int, flips: int, rng: np.random.Generator
) -> list[Test]:
    """Of each rank from 0 against a higher one. The statistic is the largest squared singular
    value of the gradient."""
    problem = _problem(rows, options)
    pilot = solver.pilot_of(problem)
    links, span = problem.shape
    tests = []
    for rank in track(range(min(len(pilot.values), most)), "Testing ranks", options.progress):
        found = solver.test_of(problem, solver.at_rank(problem, pilot, rank), flips, rng)
        tests.append(Test((links - rank) * (span - rank), float(found.largest[0]), found.pvalue))
    return tests


@serial_blas()
def term_test(
    block: Block, options: Options, given: Mask, tested: Mask, flips: int, rng: np.random.Generator
) -> Test:
    """Of the ``tested`` predictors, in the fit that has the ``given`` ones without any penalty."""
    columns = block.predictors.dense()
    reduced = replace(
        block,
        covariates=block.covariates.beside(Columns.of(columns[:, given])),
        predictors=Columns.of(columns[:, tested]),
    )
    problem = _problem(reduced, options)
    links, span = problem.shape
    if not span:
        return Test(0, np.nan, np.nan)
    found = solver.test_of(problem, problem.at_rank_zero(options.tol), flips, rng)
    return Test(links * span, float(found.total[0]), found.pvalue)


def link_derivatives(estimate: Estimate[RegressionDetail], block: Block) -> Array:
    """The score of each row's links, above their information."""
    assert estimate.family is not None
    eta = estimate.predict(block)
    both = np.empty((2, *eta.shape))
    for part in estimate.family.distribution.parts(block):
        score, information = part.family.derivatives(part.y, eta[part.links], 0.0, expected=True)
        if information.ndim > score.ndim:
            information = np.einsum("njkk->njk", information)
        both[0][part.links] = score
        both[1][part.links] = information
    return both


def influence(estimate: Estimate[RegressionDetail], block: Block) -> dict[str, Array]:
    """As in least squares, on the working responses of the fit, and averaged over those."""
    score, information = link_derivatives(estimate, block)
    variances = estimate.variances(block)
    assert variances is not None
    leverage = np.minimum(information * variances, MOST_LEVERAGE)
    squares = divide_or_zero(score**2, information * (1 - leverage))
    seen = np.maximum(np.count_nonzero(information, axis=1), 1)
    return {
        "leverage": leverage.sum(axis=1) / seen,
        "residual_distance": np.sqrt(squares.sum(axis=1) / seen),
        "cooks_distance": np.sum(squares * leverage / (1 - leverage), axis=1) / leverage.sum(),
    }
