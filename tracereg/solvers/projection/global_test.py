"""Whether the predictors explain anything, when they leave no residuals to compare with.

Rows that are alike in their predictors should then be alike in their responses. The statistic is
tr(AB), where A and B hold the inner products of the rows' standardized predictors and responses
(Goeman's global test, or the RV coefficient). Each row of responses is scaled to length 1, so that
loud rows cannot pass for signal. Under a random rotation of the rows, the first three moments are
known, and the p-value is that of the chi-square law which shares them.
"""

from __future__ import annotations

from functools import partial
from operator import add

import numpy as np
from scipy import special

from tracereg.core.rows import Block, Rows, weighted
from tracereg.core.solver import as_observed
from tracereg.estimates.least_squares import Basis
from tracereg.linalg.arrays import Array, divide_or_zero, row_squares
from tracereg.linalg.projection import Projection
from tracereg.solvers.noise.residuals import Residuals
from tracereg.solvers.noise.stretches import stretches

# With less skewness than this, the chi-square law is as good as normal.
_LEAST_SKEWNESS = 0.01


def global_pvalue(projection: Projection, rows: Rows) -> float:
    """NaN if there is too little to test."""
    fit = Residuals.of(projection)
    m = projection.rank
    if m < 3 or not len(fit.columns):
        return np.nan
    directions = rows.reduce(partial(_projected_directions, fit, Basis.of(projection)), add)[-m:]
    predictors = projection.standardized
    responses = predictors.left.T @ directions
    a = predictors.values**2 - np.mean(predictors.values**2)
    b = responses @ responses.T
    b -= np.eye(m) * b.trace() / m
    variance = 2 * (a @ a) * np.sum(b**2) / ((m - 1) * (m + 2))
    if not variance:
        return np.nan
    third = 8 * np.sum(a**3) * np.sum(b @ b * b) * m / ((m - 1) * (m - 2) * (m + 2) * (m + 4))
    df = 8 / max(third / variance**1.5, _LEAST_SKEWNESS) ** 2
    score = a @ b.diagonal() / np.sqrt(variance)
    return float(special.chdtrc(df, max(df + score * np.sqrt(2 * df), 0)))


def _projected_directions(fit: Residuals, basis: Basis, block: Block) -> Array:
    total = np.zeros((1 + len(basis.kept), len(fit.columns)))
    for stretch in stretches(block, as_observed(block)):
        residuals = fit.standardized(stretch).residuals
        directions = divide_or_zero(residuals, np.sqrt(row_squares(residuals))[:, None])
        coordinates = basis.coordinates(stretch.values[:, : len(basis.centre)] - basis.centre)
        total += weighted(coordinates, stretch.weights).T @ directions
    return total
