"""One sweep of variational Bayes over the standardised table.

Row i has the vector (1, a_i, u_i) and column j has (b_j, g_j, v_j). Their inner product is the
cell's mean: column effect, row effect and low-rank part. g_j is known: it turns a row effect in
the user's units into those of the standardised column. Known entries, and effects that the model
leaves out, are pinned by a prior of overwhelming precision, so that both sides take one update.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tracereg.bilinear.packed import PackedGaussians, pack, packed_posteriors, triangle, unpack
from tracereg.completion.cells import Cells, Effects
from tracereg.completion.grid import Matrix
from tracereg.completion.pooling import Units, pooled_noise
from tracereg.linalg.arrays import Array

COLUMN_EFFECT, ROW_EFFECT, FACTORS = 0, 1, slice(2, None)
PINNED = 1e-60
# Least noise variance of a standardised column; below it the normal equations lose their digits.
NOISE_FLOOR = 1e-13


@dataclass(frozen=True)
class Table:
    """Cells with weights of mean 1 and no empty lines, and the units that standardise them."""

    cells: Cells
    units: Units
    effects: Effects

    @cached_property
    def weights(self) -> Matrix:
        return self.cells.grid.matrix(self.cells.weight)

    @cached_property
    def row_effect_loading(self) -> Array:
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
        cells, units = table.cells, table.units
        values = (values - units.centre[cells.grid.column]) / units.scale[cells.grid.column]
        weighted = cells.weight * values
        return cls(values, cells.grid.matrix(weighted), cells.grid.column_sums(weighted * values))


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
    """Posteriors of both sides, their priors, each column's noise variance, and the residuals."""

    rows: PackedGaussians
    columns: PackedGaussians
    priors: Priors
    noise: Array
    resid: Array

    @property
    def rank(self) -> int:
        return len(self.priors.factor_cov)


def initial_state(table: Table, response: Response) -> State:
    """Rank 0, with effects at zero and half of the variance granted to the row effects."""
    rows, columns = table.cells.grid.shape
    row_mean, row_cov = (
        np.array([1.0, 0.0]),
        np.diag([PINNED, 0.5 if table.effects.rows else PINNED]),
    )
    units, loading = table.units, table.row_effect_loading
    no_factors = np.empty(0), np.empty((0, 0))
    return State(
        PackedGaussians.of(np.tile(row_mean, (rows, 1)), np.zeros((rows, 3))),
        PackedGaussians.of(np.column_stack([0 * loading, loading]), np.zeros((columns, 3))),
        Priors(row_mean, row_cov, *no_factors, units.centre.mean(), units.mean_variance),
        np.full(columns, 0.5),
        response.values,
    )


def sweep(table: Table, response: Response, state: State) -> State:
    """Update the rows given the columns, the columns given the rows, the noise and the priors."""
    rows = row_update(table, response, state)
    gram, shift = table.weights.T @ rows.moments, response.weighted.T @ rows.mean
    columns = _column_posteriors(table, gram, shift, state)
    resid = response.values - table.cells.grid.products(rows.mean, columns.mean)
    expected_squares = (
        response.column_squares
        - 2 * np.einsum("jk,jk->j", shift, columns.mean)
        + (gram * columns.moments) @ triangle(shift.shape[1]).multiplicity
    )
    noise = _noise(table, resid, expected_squares, state.noise)
    return State(rows, columns, _priors(table, rows, columns), noise, resid)


def row_update(table: Table, response: Response, state: State) -> PackedGaussians:
    prior = state.priors.row_mean, state.priors.row_cov
    return row_posteriors(table.weights, response.weighted, state.columns, state.noise, *prior)


def row_posteriors(
    weights: Matrix,
    weighted: Matrix,
    columns: PackedGaussians,
    noise: Array,
    prior_mean: Array,
    prior_cov: Array,
) -> PackedGaussians:
    """Each row's regression on the columns, whose own uncertainty enters the normal equations."""
    prior_precision = np.linalg.inv(prior_cov)
    precision = weights @ (columns.moments / noise[:, None])
    precision += pack(prior_precision)
    shift = weighted @ (columns.mean / noise[:, None]) + prior_precision @ prior_mean
    return packed_posteriors(precision, shift)


def _column_posteriors(table: Table, gram: Array, shift: Array, state: State) -> PackedGaussians:
    priors, units = state.priors, table.units
    prior_precision = np.zeros((state.rank + 2,) * 2)
    prior_precision[ROW_EFFECT, ROW_EFFECT] = 1 / PINNED
    prior_precision[FACTORS, FACTORS] = np.linalg.inv(priors.factor_cov)
    precision, shift = gram / state.noise[:, None], shift / state.noise[:, None]
    precision += pack(prior_precision)
    prior_mean = np.concatenate([[0.0, 1.0], priors.factor_mean])
    shift += table.row_effect_loading[:, None] * (prior_precision @ prior_mean)
    if table.effects.columns:
        precision[:, COLUMN_EFFECT] += units.scale**2 / priors.level_variance
        shift[:, COLUMN_EFFECT] += (
            (priors.level - units.centre) * units.scale / priors.level_variance
        )
    else:
        precision[:, COLUMN_EFFECT] += 1 / PINNED
    return packed_posteriors(precision, shift)


def _noise(table: Table, resid: Array, expected_squares: Array, noise: Array) -> Array:
    """Residual squares over residual degrees of freedom: EM's fixed point, in fewer sweeps."""
    grid = table.cells.grid
    squares = grid.column_sums(table.cells.weight * resid**2)
    leverage = np.maximum(expected_squares - squares, 0) / noise
    df = np.maximum(grid.column_counts - leverage, 0.05 * grid.column_counts)
    updated = np.maximum(pooled_noise(squares, df, table.log_variance), NOISE_FLOOR)
    # Rises are damped: in a tiny table the update can swing between two values for ever.
    return np.minimum(updated, np.sqrt(updated * noise))


def _priors(table: Table, rows: PackedGaussians, columns: PackedGaussians) -> Priors:
    """The priors that best explain the posteriors.

    With full covariances on both sides, this also does the work of rotating the factors.
    """
    units, count = table.units, len(columns.mean)
    levels = units.centre + units.scale * columns.mean[:, COLUMN_EFFECT]
    level = levels.sum() / count
    squares = (levels - level) @ (levels - level) + units.scale**2 @ columns.cov[:, COLUMN_EFFECT]
    row_prior, factor_prior = _row_prior(table.effects, rows), _factor_prior(table, columns)
    return Priors(*row_prior, *factor_prior, level, squares / count)


def _factor_prior(table: Table, columns: PackedGaussians) -> tuple[Array, Array]:
    factors, loading = columns.mean[:, FACTORS], table.row_effect_loading
    mean = loading @ factors * (table.effects.rows / len(factors))
    return mean, _covariance(factors - loading[:, None] * mean, columns.cov, FACTORS)


def _covariance(centred: Array, packed: Array, part: slice = slice(None)) -> Array:
    """The spread of the means plus the mean of the covariances, safely positive definite."""
    cov = (unpack(packed.sum(axis=0))[part, part] + centred.T @ centred) / len(centred)
    cov.flat[:: len(cov) + 1] *= 1 + NOISE_FLOOR
    return cov


def _row_prior(effects: Effects, rows: PackedGaussians) -> tuple[Array, Array]:
    count, size = rows.mean.shape
    mean = rows.mean.sum(axis=0) / count
    if not effects.columns:  # No column effect could take over the mean of the factors.
        mean[FACTORS] = 0
    cov = _covariance(rows.mean - mean, rows.cov)
    pinned = 1 if effects.rows else 2
    cov[:pinned] = cov[:, :pinned] = 0
    cov.flat[: pinned * (size + 1) : size + 1] = PINNED
    mean[:pinned] = (1.0, 0.0)[:pinned]
    return mean, cov
