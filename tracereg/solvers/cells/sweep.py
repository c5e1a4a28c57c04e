"""One sweep of variational Bayes over the standardised table.

Model
    y_ij = x_i' z_j + e_ij, with e_ij ~ N(0, r_i s_j / w_ij), x_i = (1, a_i, u_i) and
    z_j = (b_j, g_j, v_j): the column effect, the row effect and the low-rank part. Both sides have
    Gaussian priors with learned means and covariances. Known entries, and effects that the model
    leaves out, get a prior of almost no variance, so that one update serves every model.
Objective
    −2 times the variational bound on the log evidence, for a posterior Π q(x_i) Π q(z_j):

        Σ_ij (w_ij E(y_ij − x_i' z_j)² / s_j + log s_j) + 2 Σ_i KL(q(x_i)) + 2 Σ_j KL(q(z_j)).
Updates
    Each row's posterior, under the prior N(m, Ω), is Gaussian with

        precision Σ_j w_ij E[z_j z_j'] / s_j + Ω⁻¹,   shift Σ_j w_ij y_ij E[z_j] / s_j + Ω⁻¹ m,

    and then each column's likewise. Each prior takes the mean and covariance of its posteriors.
    s_j is the column's residual sum of squares over its residual degrees of freedom, shrunk
    towards the others' by `pooled_noise`. That is EM's fixed point, reached in fewer sweeps.
    Now and then the r_i are found likewise, in `variances`, and are then part of the weights.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tracereg.estimates.table import COLUMN_EFFECT, FACTORS, ROW_EFFECT
from tracereg.linalg.arrays import Array, Indices, Mask
from tracereg.linalg.grid import Matrix
from tracereg.linalg.lazy import held, linewise, summed
from tracereg.linalg.packed import PackedGaussians, pack, packed_posteriors, triangle, unpack
from tracereg.solvers.cells.cells import Cells, Effects
from tracereg.solvers.cells.pooling import Units, pooled_noise

# Tuned on the tables of benchmarks.completion_accuracy.
# However much is fitted, a column keeps this share of its cells as residual degrees of freedom.
_LEAST_DF_SHARE = 0.05

# The prior variance of an entry that is known.
KNOWN_VARIANCE = 1e-60
# Least noise variance of a standardised column; below it the normal equations lose their digits.
NOISE_FLOOR = 1e-13
# A fit with less noise than this is exact.
EXACT = 10 * NOISE_FLOOR


@dataclass(frozen=True)
class Table:
    """Cells with weights of mean 1 and no empty rows or columns, and their units.

    ``scale`` is the variance of the noise in the user's units, if it is known. If the rows have
    variances of their own, ``row_noise``, then the weights have been divided by these.
    """

    cells: Cells
    units: Units
    effects: Effects
    scale: float | None = None
    row_noise: Array | None = None

    @property
    def given_weights(self) -> Array:
        if self.row_noise is None:
            return self.cells.weight
        return self.cells.weight * self.cells.grid.at_rows(self.row_noise)

    def with_row_noise(self, row_noise: Array | None) -> Table:
        weight = self.given_weights
        if row_noise is not None:
            weight = held(weight / self.cells.grid.at_rows(row_noise))
        return replace(self, cells=replace(self.cells, weight=weight), row_noise=row_noise)

    @cached_property
    def weights(self) -> Matrix:
        return self.cells.grid.matrix(self.cells.weight)

    @cached_property
    def row_effect_loading(self) -> Array:
        """The g_j, with a root mean square of 1."""
        inverse = self.units.scale.min() / self.units.scale
        return inverse / np.sqrt(np.mean(inverse**2))

    @cached_property
    def log_variance(self) -> Array:
        return 2 * np.log(self.units.scale)


@dataclass(frozen=True)
class Response:
    """The standardised values that the factors and effects are fitted to, with their sums."""

    values: Array
    weighted: Matrix
    column_squares: Array

    @classmethod
    def of(cls, table: Table, values: Array) -> Response:
        cells = table.cells
        units = table.units
        values = cells.grid.standardized(values, units.centre, units.scale)
        weighted = cells.grid.matrix(cells.weight * values)
        return cls(values, weighted, cells.grid.column_squares(cells.weight, values))


@dataclass(frozen=True)
class Priors:
    """Gaussian priors on the rows' vectors, the columns' factors and the columns' means.

    Column j's factors have the mean ``g_j * factor_mean``, which acts as one more row effect.
    """

    row_mean: Array
    row_cov: Array
    factor_mean: Array
    factor_cov: Array
    level: float
    level_variance: float


@dataclass(frozen=True)
class State:
    """Posteriors of both sides, their priors, each column's noise variance, and the residuals.

    ``misfit`` is the first sum of the objective. On Dask, the workers hold the residuals and the
    posteriors of the longer side.
    """

    rows: PackedGaussians
    columns: PackedGaussians
    priors: Priors
    noise: Array
    resid: Array
    misfit: float = np.inf

    @property
    def rank(self) -> int:
        return len(self.priors.factor_cov)


def initial_state(table: Table, response: Response) -> State:
    """Rank 0, with effects at zero and the variance split between row effects and noise."""
    rows, columns = table.cells.grid.shape
    row_mean = np.array([1.0, 0.0])
    column_mean = np.column_stack([np.zeros(columns), table.row_effect_loading])
    priors = Priors(
        row_mean=row_mean,
        row_cov=np.diag([KNOWN_VARIANCE, 0.5 if table.effects.rows else KNOWN_VARIANCE]),
        factor_mean=np.empty(0),
        factor_cov=np.empty((0, 0)),
        level=float(table.units.centre.mean()),
        level_variance=table.units.mean_variance,
    )
    return State(
        rows=PackedGaussians.of(np.tile(row_mean, (rows, 1)), np.zeros((rows, 3))),
        columns=PackedGaussians.of(column_mean, np.zeros((columns, 3))),
        priors=priors,
        noise=np.full(columns, 0.5),
        resid=response.values,
    )


def sweep(table: Table, response: Response, state: State) -> State:
    """Update the rows given the columns, the columns given the rows, the noise and the priors."""
    rows = row_update(table, response, state)
    gram = held(table.weights.T @ rows.moments)
    shift = held(response.weighted.T @ rows.mean)
    columns = _column_posteriors(table, gram, shift, state)
    resid = held(table.cells.grid.residuals(response.values, rows.mean, columns.mean))
    fitted_part = linewise(_expected_change, gram, shift, columns.mean, columns.moments)
    expected_squares = response.column_squares + np.asarray(fitted_part)
    noise = _noise(table, resid, expected_squares, state)
    misfit = expected_squares @ (1 / noise) + table.cells.grid.column_counts @ np.log(noise)
    return State(rows, columns, _priors(table, rows, columns), noise, resid, float(misfit))


def _expected_change(gram: Array, shift: Array, mean: Array, moments: Array) -> Array:
    """What the fit adds to a column's sum of squares: E Σ_i w_ij (η_ij² − 2 y_ij η_ij)."""
    squares = np.einsum("jt,jt,t->j", gram, moments, triangle(shift.shape[1]).multiplicity)
    return squares - 2 * np.einsum("jk,jk->j", shift, mean)


def deviance(table: Table, state: State) -> float:
    """The objective after a sweep, up to a constant. The priors then match the posteriors, so that
    only determinants are left of the divergences."""
    priors = state.priors
    rows, columns = table.cells.grid.shape
    of_priors = rows * np.linalg.slogdet(priors.row_cov)[1]
    of_priors += columns * np.linalg.slogdet(priors.factor_cov)[1]
    of_priors += columns * np.log(priors.level_variance) * table.effects.columns
    sides = state.rows, state.columns
    of_posteriors = sum(side.log_determinants().sum() for side in sides)
    of_rows = (
        0.0 if table.row_noise is None else table.cells.grid.row_counts @ np.log(table.row_noise)
    )
    return float(state.misfit + of_rows + of_priors - of_posteriors)


def row_update(table: Table, response: Response, state: State) -> PackedGaussians:
    return row_posteriors(
        weights=table.weights,
        weighted=response.weighted,
        columns=state.columns,
        noise=state.noise,
        prior_mean=state.priors.row_mean,
        prior_cov=state.priors.row_cov,
    )


def row_posteriors(
    weights: Matrix,
    weighted: Matrix,
    columns: PackedGaussians,
    noise: Array,
    prior_mean: Array,
    prior_cov: Array,
) -> PackedGaussians:
    """Each row's regression on the columns, whose own uncertainty enters the normal equations."""
    prior_precision = np.linalg.inv(prior_cov + NOISE_FLOOR * np.diag(prior_cov.diagonal()))
    precision = weights @ (columns.moments / noise[:, None])
    precision += pack(prior_precision)
    shift = weighted @ (columns.mean / noise[:, None]) + prior_precision @ prior_mean
    return linewise(packed_posteriors, precision, shift)


def _column_posteriors(table: Table, gram: Array, shift: Array, state: State) -> PackedGaussians:
    priors = state.priors
    units = table.units
    prior_precision = np.zeros((state.rank + 2,) * 2)
    prior_precision[ROW_EFFECT, ROW_EFFECT] = 1 / KNOWN_VARIANCE
    prior_precision[FACTORS, FACTORS] = np.linalg.inv(priors.factor_cov)
    prior_mean = np.concatenate([[0.0, 1.0], priors.factor_mean])
    prior_shift = table.row_effect_loading[:, None] * (prior_precision @ prior_mean)
    if table.effects.columns:
        of_level = units.scale**2 / priors.level_variance
        prior_shift[:, COLUMN_EFFECT] += of_level * (priors.level - units.centre) / units.scale
    else:
        of_level = np.full(len(units.scale), 1 / KNOWN_VARIANCE)

    def posteriors(
        gram: Array, shift: Array, noise: Array, of_level: Array, prior_shift: Array
    ) -> PackedGaussians:
        precision = gram / noise[:, None]
        precision += pack(prior_precision)
        precision[:, COLUMN_EFFECT] += of_level
        return packed_posteriors(precision, shift / noise[:, None] + prior_shift)

    return linewise(posteriors, gram, shift, state.noise, of_level, prior_shift)


def _noise(table: Table, resid: Array, expected_squares: Array, before: State) -> Array:
    if table.scale is not None:
        return np.maximum(table.scale / table.units.scale**2, NOISE_FLOOR)
    grid = table.cells.grid
    squares = grid.column_squares(table.cells.weight, resid)
    leverage = np.maximum(expected_squares - squares, 0) / before.noise
    df = residual_df(grid.column_counts, leverage)
    updated = np.maximum(pooled_noise(squares, df, table.log_variance), NOISE_FLOOR)
    if np.isinf(before.misfit):  # The noise before the first sweep is only a guess.
        return updated
    # Rises are damped: in a tiny table the update can swing between two values for ever.
    return np.minimum(updated, np.sqrt(updated * before.noise))


def residual_df(counts: Indices, leverage: Array) -> Array:
    return np.maximum(counts - leverage, _LEAST_DF_SHARE * counts)


def _priors(table: Table, rows: PackedGaussians, columns: PackedGaussians) -> Priors:
    """The priors that best explain the posteriors.

    With full covariances on both sides, this also does the work of rotating the factors.
    """
    units = table.units
    effect = np.asarray(columns.mean[:, COLUMN_EFFECT])
    count = len(effect)
    levels = units.centre + units.scale * effect
    level = levels.sum() / count
    squares = (levels - level) @ (levels - level) + units.scale**2 @ columns.cov[:, COLUMN_EFFECT]
    row_prior = _row_prior(table.effects, rows)
    factor_prior = _factor_prior(table, columns)
    return Priors(
        row_mean=row_prior.mean,
        row_cov=row_prior.cov,
        factor_mean=factor_prior.mean,
        factor_cov=factor_prior.cov,
        level=level,
        level_variance=squares / count,
    )


class _Normal(NamedTuple):
    mean: Array
    cov: Array


def _factor_prior(table: Table, columns: PackedGaussians) -> _Normal:
    has_mean = np.full(columns.mean.shape[1], table.effects.rows)
    mean, cov = _normal(columns, table.row_effect_loading, has_mean)
    return _Normal(mean[FACTORS], cov[FACTORS, FACTORS])


def _normal(side: PackedGaussians, loading: Array, has_mean: Mask) -> _Normal:
    """The likeliest N(loading * mean, cov) for these posteriors, safely positive definite.

    The loadings have a root mean square of 1.
    """
    count = len(loading)
    mean = loading @ side.mean * has_mean / count

    def scatter(loading: Array, means: Array, covs: Array) -> Array:
        centred = means - loading[:, None] * mean
        return unpack(covs.sum(axis=0)) + centred.T @ centred

    cov = summed(scatter, loading, side.mean, side.cov) / count
    cov.flat[:: len(cov) + 1] *= 1 + NOISE_FLOOR
    return _Normal(mean, cov)


def _row_prior(effects: Effects, rows: PackedGaussians) -> _Normal:
    has_mean = np.ones(rows.mean.shape[1], bool)
    has_mean[FACTORS] = effects.columns  # Only a column effect can take over the factors' mean.
    mean, cov = _normal(rows, np.ones(len(rows.mean)), has_mean)
    known = np.array([1.0] if effects.rows else [1.0, 0.0])
    positions = np.arange(len(known))
    mean[positions] = known
    cov[positions] = 0
    cov[:, positions] = 0
    cov[positions, positions] = KNOWN_VARIANCE
    return _Normal(mean, cov)
