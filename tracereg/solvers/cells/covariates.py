"""Coefficients of ordinary covariates, estimated jointly with the effects and the factors.

Only what the effects leave of the covariates X is used, as in a fixed-effects regression. Let M be
what is left of X after the factors' regressions too, W the weights and r the residuals.

A debiasing step, (M'WM)⁻¹ M'Wr,
    is the usual one. It makes the residuals orthogonal to what the factors cannot absorb, so that
    their shrinkage does not bias the coefficients. It fails for a covariate that a factor can
    imitate, such as some treatment dummies, of which M holds almost nothing.
An ascent step, (X'WM)⁻¹ X'Wr,
    is for those. It climbs the same bound as the factors, whose prior then identifies them.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from tracereg.core.estimate import Coefficients
from tracereg.estimates.table import COLUMN_EFFECT, FACTORS
from tracereg.linalg.arrays import Array, Mask, divide_or_zero, row_squares
from tracereg.linalg.lazy import columns_of, cross, held, side_by_side
from tracereg.linalg.packed import PackedGaussians
from tracereg.solvers.cells.additive import Within, remove_effects
from tracereg.solvers.cells.sweep import Response, State, Table, row_update

# Tuned on the panels of benchmarks.completion_accuracy.
# How often both sides' regressions are applied to find M.
_PASSES = 3
# Below this fraction of what is usually left of a covariate, factor and coefficient drift together.
_LEAST_SHARE = 0.1
# The chance that independent noise gets errors by clusters.
_LEVEL = 0.05


@dataclass(frozen=True)
class Step:
    """A change of the coefficients, their covariance, and the state adjusted to it.

    ``absorbed`` marks the covariates that the factors have nearly absorbed. The error of the
    coefficients is the noise of the standardised cells times ``influence``, (observations, terms).
    """

    change: Array
    cov: Array
    state: State
    absorbed: Mask
    influence: Array

    @property
    def length(self) -> float:
        """In standard errors."""
        return float(np.max(np.abs(self.change) / np.sqrt(self.cov.diagonal())))


def ascent_step(table: Table, within: Within, response: Response, state: State) -> Step:
    """A Gauss-Newton step that allows for how both sides respond to the coefficients.

    The state must carry the noise with which its columns were updated.
    """
    if not state.rank:
        return _least_squares_step(table, within, state)
    rows = row_update(table, response, state)
    with_new_covs = state.rows._replace(cov=rows.cov)
    smoother = _Smoother.of(table, replace(state, rows=with_new_covs))
    exog, in_columns = smoother.without_effects(within)
    after_columns, by_column = smoother.by_columns(exog)
    rest = smoother.by_rows(after_columns)
    inner = smoother.inner
    # The columns were updated last. The rows' next update is taken out of the gradient.
    pending = table.cells.grid.products(rows.mean - state.rows.mean, state.columns.mean)
    gradient = inner(exog, state.resid) - inner(after_columns, pending)
    curvature = inner(exog, after_columns) - inner(after_columns, after_columns - rest)
    cov = smoother.covariance(curvature, inner(exog, exog))
    influence = rest * smoother.weight[:, None] @ cov
    return _moved(state, cov @ gradient, cov, rest, in_columns + by_column, influence)


def debiasing_step(table: Table, within: Within, state: State, free: Mask) -> Step:
    """Regress the residuals on what the factors leave of the ``free`` covariates."""
    if not state.rank:
        return _least_squares_step(table, within, state)
    smoother = _Smoother.of(table, state)
    exog, in_columns = smoother.without_effects(within)
    rest = exog
    for _ in range(_PASSES):
        rest, by_column = smoother.by_columns(smoother.by_rows(rest))
        in_columns += by_column
    products = smoother.inner(rest, rest)
    at_first = smoother.inner(exog, exog)
    of_free = np.ix_(free, free)
    inverse = smoother.covariance(products[of_free], at_first[of_free])
    change = np.zeros(len(free))
    change[free] = inverse @ smoother.inner(rest, state.resid)[free]
    cov = smoother.covariance(products, at_first)
    share_left = _symmetric_inverse(at_first).diagonal() / cov.diagonal()
    is_absorbed = share_left < _LEAST_SHARE * _share_left_of_noise(table, state.rank)
    influence = rest * smoother.weight[:, None] @ cov
    return replace(_moved(state, change, cov, rest, in_columns, influence), absorbed=is_absorbed)


def _share_left_of_noise(table: Table, rank: int) -> float:
    """The share that factors of this rank would leave of a covariate without any structure."""
    grid = table.cells.grid
    return max(1 - rank * (sum(grid.shape) - rank) / len(grid), 0.0)


def _least_squares_step(table: Table, within: Within, state: State) -> Step:
    """At rank 0 the coefficients are the within estimator's, whatever the columns' noise."""
    cells = table.cells
    scale = cells.grid.at_columns(table.units.scale)
    weighted = within.exog * table.given_weights[:, None]
    bread = _symmetric_inverse(cross(weighted, within.exog))
    influence = weighted * scale[:, None] @ bread
    variances = cells.grid.at_columns(state.noise) / cells.weight
    cov = cross(influence * variances[:, None], influence)
    in_columns = np.zeros((len(bread), *state.columns.mean.shape))
    in_columns[:, :, COLUMN_EFFECT] = within.column_parts.T / table.units.scale
    rest = within.exog / scale[:, None]
    return _moved(state, cross(influence, state.resid), cov, rest, in_columns, influence)


def _moved(
    state: State, change: Array, cov: Array, rest: Array, in_columns: Array, influence: Array
) -> Step:
    """The rows need no change, since a sweep begins by replacing them."""
    mean = state.columns.mean - np.tensordot(change, in_columns, 1)
    columns = PackedGaussians.of(mean, state.columns.cov)
    moved = replace(state, columns=columns, resid=held(state.resid - rest @ change))
    return Step(change, cov, moved, absorbed=np.zeros(len(change), bool), influence=influence)


def with_errors(values: Array, step: Step | None, table: Table) -> Coefficients:
    """With the model's covariance, or else that by rows or by columns as clusters, if it is so much
    larger that the noise cannot be independent. That is the rule in a real panel."""
    if step is None:
        return Coefficients(values, np.empty((0, 0)), np.empty(0))
    grid = table.cells.grid
    terms = step.influence * step.state.resid[:, None]
    independent = cross(terms, terms).diagonal()
    found = Coefficients(values, step.cov, np.full(len(values), np.inf))
    most = 1.0
    for sums in (grid.row_sums, grid.column_sums):
        totals = np.array([sums(term) for term in columns_of(terms)])
        shares = np.array([sums(x**2) for x in columns_of(step.influence)])
        clusters = divide_or_zero(shares.sum(axis=1) ** 2, row_squares(shares))
        ratios = divide_or_zero(row_squares(totals), independent)
        is_shown = (clusters > 2) & (chdtrc(clusters, ratios * clusters) < _LEVEL / len(values))
        if is_shown.any() and ratios.max() > most:
            most = ratios.max()
            # The residuals are smaller than the noise, by as much as the model's errors show.
            scales = np.sqrt(np.maximum(divide_or_zero(step.cov.diagonal(), independent), 1))
            df = np.maximum(clusters - 1, 1)
            totals *= (scales * np.sqrt(clusters / df))[:, None]
            found = Coefficients(values, totals @ totals.T, df)
    return found


def _symmetric_inverse(matrix: Array) -> Array:
    sizes = np.sqrt(np.outer(matrix.diagonal(), matrix.diagonal()))
    return np.linalg.inv((matrix + matrix.T) / (2 * sizes)) / sizes


class _Remainder(NamedTuple):
    """What a regression leaves of the covariates, and its coefficients in the columns' vectors."""

    rest: Array
    in_columns: Array


@dataclass(frozen=True)
class _Smoother:
    """Each side's regression, applied to standardised covariates (observations, terms)."""

    table: Table
    state: State
    weight: Array

    @classmethod
    def of(cls, table: Table, state: State) -> _Smoother:
        cells = table.cells
        return cls(table, state, held(cells.weight / cells.grid.at_columns(state.noise)))

    def inner(self, exog: Array, values: Array) -> Array:
        """X'W times a vector or a matrix."""
        return cross(exog * self.weight[:, None], values)

    def without_effects(self, within: Within) -> _Remainder:
        """What the effects leave at the current noise levels, and the columns' share."""
        cells = self.table.cells
        scale = self.table.units.scale
        precisions = 1 / (self.state.noise * scale**2)
        weight = cells.weight * cells.grid.at_columns(precisions / precisions.max())
        weighted = replace(cells, weight=held(weight))
        parts = [remove_effects(weighted, x, self.table.effects) for x in columns_of(within.exog)]
        in_columns = np.zeros((len(parts), *self.state.columns.mean.shape))
        levels = within.column_parts.T + [part.level + part.columns for part in parts]
        in_columns[:, :, COLUMN_EFFECT] = levels * self.table.effects.columns / scale
        at_cells = cells.grid.at_columns(scale)
        return _Remainder(side_by_side(part.rest / at_cells for part in parts), in_columns)

    def by_rows(self, exog: Array) -> Array:
        grid = self.table.cells.grid
        columns = self.state.columns.mean

        def rest(covariate: Array) -> Array:
            fitted = self.state.rows.cov_times(grid.matrix(self.weight * covariate) @ columns)
            return covariate - grid.products(fitted, columns)

        return side_by_side(map(rest, columns_of(exog)))

    def by_columns(self, exog: Array) -> _Remainder:
        grid = self.table.cells.grid
        rows = self.state.rows.mean
        covariates = columns_of(exog)
        sums = (grid.matrix(self.weight * x).T @ rows for x in covariates)
        fitted = np.array([np.asarray(self.state.columns.cov_times(x)) for x in sums])
        rests = (x - grid.products(rows, own) for x, own in zip(covariates, fitted, strict=True))
        return _Remainder(side_by_side(rests), fitted)

    def covariance(self, curvature: Array, products: Array) -> Array:
        """The covariance, under a weak prior: a change is unlikely to explain more variance than
        the factors and the noise have together. ``products`` are X'WX."""
        priors = self.state.priors
        total_weight = self.table.cells.column_weights @ (1 / self.state.noise)
        signal = np.sum(priors.row_cov[FACTORS, FACTORS] * priors.factor_cov) * total_weight
        return _symmetric_inverse(curvature + products / (signal + len(self.weight)))
