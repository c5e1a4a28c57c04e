"""The axes of an ordination: the components of a fit, and then those of its residuals.

With Y the centred responses, an axis has a unit vector u among the rows, one v among the responses,
and the sum of squares d². A row's *fitted* score is its entry of u. Its score by its responses is
Yv / d, which is u plus a part of its residuals.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tracereg.core.estimate import Estimate
from tracereg.core.geometry import NEGLIGIBLE_EIGENVALUE, Geometry
from tracereg.core.rows import Block, weighted
from tracereg.estimates.regression import RegressionDetail
from tracereg.inference.score_tests import link_derivatives
from tracereg.linalg.aliasing import column_norms
from tracereg.linalg.arrays import Array, divide_or_zero
from tracereg.linalg.grams import weighted_grams
from tracereg.linalg.lowrank import component_signs, left_singular
from tracereg.linalg.projection import Projection
from tracereg.solvers.projection.spectrum import decompose


class Eigenvalues(NamedTuple):
    constrained: Array
    unconstrained: Array


def eigenvalues(projection: Projection, scaling: str | None, shift: float) -> Eigenvalues:
    """Of the fit of full rank. With a ``shift``, some may be negative."""
    spectrum = decompose(projection, scaling)
    constrained = spectrum.values**2
    unconstrained = np.linalg.eigvalsh(spectrum.residual_products)[::-1][: projection.df]
    floor = NEGLIGIBLE_EIGENVALUE * spectrum.rss[0]

    def variances(squares: Array, count: int) -> Array:
        squares = np.pad(squares, (0, count - len(squares))) - shift
        return squares[np.abs(squares) > floor] / (projection.count - projection.layout.intercept)

    return Eigenvalues(
        variances(constrained, projection.rank), variances(unconstrained, projection.df)
    )


class Axes(NamedTuple):
    """The first ``constrained`` columns are components. ``total`` is the responses' variance."""

    eigenvalues: Array
    fitted_sites: Array
    sites: Array
    species: Array
    constrained: int
    total: float


def axes_of(
    estimate: Estimate[RegressionDetail], block: Block, standardizes: bool, shift: float, count: int
) -> Axes:
    """Up to ``count`` of them. Sites have a weighted sum of squares of 1, and species length 1."""
    df = max(len(block) - block.intercept, 1)
    weight = len(block) if block.weights is None else block.weights.sum()
    deviations = estimate.detail.shares.deviations * np.sqrt(weight / df)
    units = np.where((deviations > 0) & standardizes, deviations, 1.0)
    scores = estimate.detail.scores(estimate.matrix, block)
    norms = column_norms(weighted(scores, block.weights))
    fitted = divide_or_zero(scores, norms)
    loadings = estimate.matrix.right * norms
    if estimate.family is None:
        residuals = np.nan_to_num(block.response.array() - estimate.predict(block)) / units
        loadings = loadings / units[:, None]
        sites = fitted + residuals @ np.linalg.pinv(loadings).T
        total = np.sum((deviations / units) ** 2) - shift
    else:
        # One scoring step from each row's fitted place, held back by the spread of the scores.
        score, information = link_derivatives(estimate, block)
        precisions = weighted_grams(loadings, information.T) + np.diag(1 / fitted.var(axis=0))
        sites = fitted + np.linalg.solve(precisions, (score @ loadings)[..., None])[..., 0]
        links = estimate.detail.shares.deviations
        loadings = loadings / links[:, None]
        residuals = divide_or_zero(score, np.sqrt(information * information.mean(axis=0))) / links
        total = (np.sum(loadings**2) + np.sum(residuals**2)) / df

    squares = column_norms(loadings) ** 2
    is_real = squares - shift > NEGLIGIBLE_EIGENVALUE * total * df
    sites = divide_or_zero(sites * squares - shift * fitted, squares - shift)[:, is_real]
    fitted = fitted[:, is_real]
    loadings = loadings[:, is_real]
    constrained = min(loadings.shape[1], count)
    if constrained < count:
        left_over = weighted(residuals, block.weights)
        left, values = left_singular(left_over)
        left = left[:, values**2 - shift > NEGLIGIBLE_EIGENVALUE * total * df][:, :count]
        further = left_over.T @ left
        signs = component_signs(further)
        unweighted = weighted(left * signs, None if block.weights is None else 1 / block.weights)
        fitted = np.hstack([fitted, unweighted])
        sites = np.hstack([sites, unweighted])
        loadings = np.hstack([loadings, further * signs])
    lengths = column_norms(loadings[:, :count])
    return Axes(
        eigenvalues=(lengths**2 - shift) / df,
        fitted_sites=fitted[:, :count],
        sites=sites[:, :count],
        species=loadings[:, :count] / lengths,
        constrained=constrained,
        total=float(total),
    )


class Multipliers(NamedTuple):
    """What one of vegan's scalings multiplies each axis by, for each kind of score."""

    sites: Array
    species: Array
    biplot: Array


def multipliers(axes: Axes, geometry: Geometry, scaling: int) -> Multipliers:
    """The root of an eigenvalue goes to the sites (1), to the species (2), or half to each (3)."""
    df = len(axes.sites) - 1
    to_sites = {1: 1.0, 2: 0.0, 3: 0.5}[scaling]
    if geometry.masses is None:
        roots = np.sqrt(axes.eigenvalues / axes.total)
        of_sites = of_species = (df * axes.total) ** 0.25
    else:
        roots = np.sqrt(axes.eigenvalues)
        of_sites = np.sqrt(df)
        of_species = 1 / np.sqrt(geometry.masses)[:, None]
    return Multipliers(
        sites=of_sites * roots**to_sites,
        species=of_species * roots ** (1 - to_sites),
        biplot=roots**to_sites,
    )


def correlations(columns: Array, scores: Array, weights: Array | None) -> Array:
    """(columns, scores), and 0 for a constant."""
    shares = np.ones(len(columns)) if weights is None else weights

    def centred(values: Array) -> Array:
        values = values - values[:1]  # This makes a constant exactly 0.
        return weighted(values - shares @ values / shares.sum(), weights)

    x = centred(columns)
    y = centred(scores)
    return divide_or_zero(x.T @ y, np.outer(column_norms(x), column_norms(y)))
