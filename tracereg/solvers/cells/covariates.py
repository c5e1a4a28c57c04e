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
from tracereg.linalg.packed import PackedGaussians, unpack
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
    coefficients is ``influence`` times the noise of the standardised cells.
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
    with_new_covs = replace(state.rows, cov=rows.cov)
    smoother = _Smoother.of(table, replace(state, rows=with_new_covs))
    exog, in_columns = smoother.without_effects(within)
    after_columns, by_column = smoother.by_columns(exog)
    rest = smoother.by_rows(after_columns)
    weight = smoother.weight
    # The columns were updated last. The rows' next update is taken out of the gradient.
    pending = table.cells.grid.products(rows.mean - state.rows.mean, state.columns.mean)
    gradient = exog @ (weight * state.resid) - after_columns @ (weight * pending)
    curvature = (exog * weight) @ after_columns.T
    curvature -= (after_columns * weight) @ (after_columns - rest).T
    cov = smoother.covariance(curvature, exog)
    return _moved(state, cov @ gradient, cov, rest, in_columns + by_column, cov @ (rest * weight))


def debiasing_step(table: Table, within: Within, state: State, free: Mask) -> Step:
    """Regress the residuals on what the factors leave of the ``free`` covariates."""
    if not state.rank:
        return _least_squares_step(table, within, state)
    smoother = _Smoother.of(table, state)
    exog, in_columns = smoother.without_effects(within)
    rest = exog
    weight = smoother.weight
    change = np.zeros(len(free))
    for _ in range(_PASSES):
        rest, by_column = smoother.by_columns(smoother.by_rows(rest))
        in_columns += by_column
    products = (rest * weight) @ rest.T
    inverse = smoother.covariance(products[np.ix_(free, free)], exog[free])
    change[free] = inverse @ (rest[free] @ (weight * state.resid))
    cov = smoother.covariance(products, exog)
    share_left = _symmetric_inverse((exog * weight) @ exog.T).diagonal() / cov.diagonal()
    is_absorbed = share_left < _LEAST_SHARE * _share_left_of_noise(table, state.rank)
    return replace(
        _moved(state, change, cov, rest, in_columns, cov @ (rest * weight)), absorbed=is_absorbed
    )


def _share_left_of_noise(table: Table, rank: int) -> float:
    """The share that factors of this rank would leave of a covariate without any structure."""
    grid = table.cells.grid
    return max(1 - rank * (sum(grid.shape) - rank) / len(grid.row), 0.0)


def _least_squares_step(table: Table, within: Within, state: State) -> Step:
    """At rank 0 the coefficients are the within estimator's, whatever the columns' noise."""
    cells = table.cells
    scale = table.units.scale
    exog = within.exog.T
    weighted = within.exog.T * table.given_weights
    bread = _symmetric_inverse(weighted @ within.exog)
    variances = (state.noise * scale**2)[cells.grid.column] * table.given_weights / cells.weight
    cov = bread @ (weighted * variances) @ within.exog @ bread
    change = bread @ (weighted @ (state.resid * scale[cells.grid.column]))
    in_columns = np.zeros((len(exog), *state.columns.mean.shape))
    in_columns[:, :, COLUMN_EFFECT] = within.column_parts.T / scale
    influence = bread @ weighted * scale[cells.grid.column]
    return _moved(state, change, cov, exog / scale[cells.grid.column], in_columns, influence)


def _moved(
    state: State, change: Array, cov: Array, rest: Array, in_columns: Array, influence: Array
) -> Step:
    """The rows need no change, since a sweep begins by replacing them."""
    mean = state.columns.mean - np.tensordot(change, in_columns, 1)
    columns = PackedGaussians.of(mean, state.columns.cov)
    moved = replace(state, columns=columns, resid=state.resid - change @ rest)
    return Step(change, cov, moved, absorbed=np.zeros(len(change), bool), influence=influence)


def with_errors(values: Array, step: Step | None, table: Table) -> Coefficients:
    """With the model's covariance, or else that by rows or by columns as clusters, if it is so much
    larger that the noise cannot be independent. That is the rule in a real panel."""
    if step is None:
        return Coefficients(values, np.empty((0, 0)), np.empty(0))
    grid = table.cells.grid
    terms = step.influence * step.state.resid
    independent = row_squares(terms)
    found = Coefficients(values, step.cov, np.full(len(values), np.inf))
    most = 1.0
    for sums in (grid.row_sums, grid.column_sums):
        totals = np.array([sums(term) for term in terms])
        shares = np.array([sums(x**2) for x in step.influence])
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
    """Each side's regression, applied to standardised covariates (covariates, observations)."""

    table: Table
    state: State
    weight: Array

    @classmethod
    def of(cls, table: Table, state: State) -> _Smoother:
        return cls(table, state, table.cells.weight / state.noise[table.cells.grid.column])

    def without_effects(self, within: Within) -> _Remainder:
        """What the effects leave at the current noise levels, and the columns' share."""
        cells = self.table.cells
        scale = self.table.units.scale
        weight = self.weight / scale[cells.grid.column] ** 2
        weighted = replace(cells, weight=weight / weight.max())
        parts = [remove_effects(weighted, x, self.table.effects) for x in within.exog.T]
        in_columns = np.zeros((len(parts), *self.state.columns.mean.shape))
        levels = within.column_parts.T + [part.level + part.columns for part in parts]
        in_columns[:, :, COLUMN_EFFECT] = levels * self.table.effects.columns / scale
        rest = np.array([part.rest for part in parts]) / scale[cells.grid.column]
        return _Remainder(rest, in_columns)

    def by_rows(self, exog: Array) -> Array:
        grid = self.table.cells.grid
        columns = self.state.columns.mean
        sums = np.array([grid.matrix(self.weight * x) @ columns for x in exog])
        fitted = np.einsum("gij,qgj->qgi", unpack(self.state.rows.cov), sums)
        return exog - [grid.products(rows, columns) for rows in fitted]

    def by_columns(self, exog: Array) -> _Remainder:
        grid = self.table.cells.grid
        rows = self.state.rows.mean
        sums = np.array([grid.matrix(self.weight * x).T @ rows for x in exog])
        fitted = np.einsum("gij,qgj->qgi", unpack(self.state.columns.cov), sums)
        return _Remainder(exog - [grid.products(rows, columns) for columns in fitted], fitted)

    def covariance(self, curvature: Array, exog: Array) -> Array:
        """The covariance, under a weak prior: a change is unlikely to explain more variance than
        the factors and the noise have together."""
        priors = self.state.priors
        signal = np.sum(priors.row_cov[FACTORS, FACTORS] * priors.factor_cov) * self.weight.sum()
        return _symmetric_inverse(
            curvature + (exog * self.weight) @ exog.T / (signal + len(self.weight))
        )
