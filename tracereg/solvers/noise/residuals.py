"""The standardized residuals of least squares, and the covariance G that they give the rows.

With orthonormal coordinates q_i for the design, the projected noise Σ q_i e_i' has about the
covariance G ⊗ Σ. G is the identity if the rows are independent and alike. Otherwise it is the meat
of a sandwich estimator, averaged over the standardized responses:

    G = Σ_i q_i q_i' mean_j(e_ij²) / (1 − h_i)            for independent rows,
    G = Σ_runs mean_j(s_j s_j'),  s_j = Σ_run q_i e_ij    for runs of dependent ones.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np

from tracereg.core.rows import Block, Rows, weighted
from tracereg.core.solver import as_observed
from tracereg.estimates.least_squares import Basis, residual_shares
from tracereg.linalg.aliasing import column_norms
from tracereg.linalg.arrays import Array, Indices, divide_or_zero, row_squares
from tracereg.linalg.projection import Projection
from tracereg.solvers.noise.stretches import Stretch, examined, stretches, sum_over_stretches
from tracereg.solvers.projection.passes import MOST_CLUSTERS

# Residuals below this share of a response's spread are rounding error, which is not noise.
_LEAST_NOISE = 1e-7


class Standardized(NamedTuple):
    """Some rows' weighted coordinates and residuals, and 1 − leverage."""

    coordinates: Array
    residuals: Array
    shares: Array


@dataclass(frozen=True)
class Residuals:
    """A least-squares fit of the examined responses that have noise, which are in ``columns``."""

    basis: Basis
    columns: Indices
    mean: Array
    fitted: Array
    deviations: Array
    df: int

    @classmethod
    def of(cls, projection: Projection) -> Residuals:
        """Where the predictors leave no residuals, the fit is that of the covariates alone."""
        basis = Basis.of(projection)
        norms = projection.residual_norms
        df = projection.df
        if not df:
            size = projection.covariate_rank
            basis = replace(basis, kept=basis.kept[:size], triangle=basis.triangle[:size, :size])
            norms = np.hypot(norms, column_norms(projection.projected))
            df = projection.count - projection.layout.intercept - size
        positions = examined(len(norms))
        floors = np.maximum(_LEAST_NOISE * projection.response_norms, projection.response_floor)
        noisy = np.flatnonzero((norms > floors)[positions])
        positions = positions[noisy]
        width = projection.layout.width
        return cls(
            basis=basis,
            columns=width + noisy,
            mean=projection.mean[width + positions],
            fitted=projection.response[: len(basis.kept), positions],
            deviations=norms[positions] / np.sqrt(max(df, 1)),
            df=df,
        )

    def standardized(self, stretch: Stretch) -> Standardized:
        centre = self.basis.centre
        coordinates = self.basis.coordinates(stretch.values[:, : len(centre)] - centre)
        residuals = stretch.values[:, self.columns]
        residuals -= self.mean
        residuals -= coordinates[:, 1:] @ self.fitted
        residuals /= self.deviations
        if (stretch.weights != 1).any():
            coordinates = weighted(coordinates, stretch.weights)
            residuals = weighted(residuals, stretch.weights)
        return Standardized(coordinates, residuals, residual_shares(coordinates))


def row_covariance(projection: Projection, rows: Rows) -> Array | None:
    """G, in the coordinates of the intercept, Z and X; by the rows' clusters, if any."""
    fit = Residuals.of(projection)
    if not (projection.df and len(fit.columns)):
        return None
    runs = min(rows.group_count("clusters"), MOST_CLUSTERS)
    if runs < 2:
        return rows.reduce(partial(_of_independent_rows, fit), add)
    totals = rows.reduce(partial(_run_totals, fit, runs), add)
    totals = totals.transpose(1, 0, 2).reshape(totals.shape[1], -1)
    return totals @ totals.T / len(fit.columns) * runs / (runs - 1) * (len(rows) - 1) / fit.df


def _of_independent_rows(fit: Residuals, block: Block) -> Array:
    def of_stretch(stretch: Stretch) -> Array:
        rows = fit.standardized(stretch)
        variances = divide_or_zero(row_squares(rows.residuals) / len(fit.columns), rows.shares)
        terms = weighted(rows.coordinates, variances)
        return terms.T @ terms

    none: Array = np.zeros((1 + len(fit.basis.kept),) * 2)
    return sum_over_stretches(of_stretch, none, block, as_observed(block))


def _run_totals(fit: Residuals, runs: int, block: Block) -> Array:
    """(runs, coordinates, responses)."""
    assert block.clusters is not None
    totals = np.zeros((runs, 1 + len(fit.basis.kept), len(fit.columns)))
    remaining = (block.clusters if block.order is None else block.clusters[block.order]) % runs
    for stretch in stretches(block, as_observed(block)):
        rows = fit.standardized(stretch)
        run_of, remaining = np.split(remaining, [len(stretch.values)])
        for run in np.unique(run_of):
            members = run_of == run
            totals[run] += rows.coordinates[members].T @ rows.residuals[members]
    return totals
