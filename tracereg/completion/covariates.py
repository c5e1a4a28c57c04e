"""Coefficients of ordinary covariates, estimated jointly with the effects and the factors.

Only what the effects leave of the covariates is used, as in a fixed-effects regression. The usual
step makes the residuals orthogonal to what the factors cannot absorb, so that their shrinkage does
not bias the coefficients. It fails for a covariate that a factor can imitate, such as some
treatment dummies. Those climb the same bound as the factors, whose prior then identifies them.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from tracereg.bilinear.packed import PackedGaussians, unpack
from tracereg.completion.additive import Within, remove_effects
from tracereg.completion.posterior import COLUMN_EFFECT, FACTORS, Response, State, Table, row_update
from tracereg.linalg.arrays import Array

_PASSES = 3
# Below this fraction of what is usually left of a covariate, factor and coefficient drift together.
_LEAST_LEFT = 0.1


@dataclass(frozen=True)
class Step:
    """A change of the coefficients, their covariance, and the state that makes room for it.

    ``weak`` marks the covariates that the factors have nearly absorbed.
    """

    change: Array
    cov: Array
    state: State
    weak: Array

    @property
    def length(self) -> float:
        """In standard errors."""
        return float(np.max(np.abs(self.change) / np.sqrt(self.cov.diagonal())))


def ascent_step(table: Table, within: Within, response: Response, state: State) -> Step:
    """A Gauss-Newton step in which both sides give up what they hold of the covariates.

    The state must carry the noise with which its columns were updated.
    """
    if not state.rank:
        return _least_squares_step(table, within, state)
    rows = row_update(table, response, state)
    smoother = _Smoother.of(table, replace(state, rows=replace(state.rows, cov=rows.cov)))
    exog, absorbed = smoother.without_effects(within)
    first, by_column = smoother.by_columns(exog)
    rest, weight = smoother.by_rows(first), smoother.weight
    # The columns were updated last; what the rows have yet to do is no work for the coefficients.
    pending = table.cells.grid.products(rows.mean - state.rows.mean, state.columns.mean)
    score = exog @ (weight * state.resid) - first @ (weight * pending)
    cov = smoother.inverse((exog * weight) @ first.T - (first * weight) @ (first - rest).T, exog)
    return _moved(state, cov @ score, cov, rest, absorbed + by_column)


def debiasing_step(table: Table, within: Within, state: State, free: Array) -> Step:
    """Regress the residuals on what the factors leave of the ``free`` covariates."""
    if not state.rank:
        return _least_squares_step(table, within, state)
    smoother = _Smoother.of(table, state)
    exog, absorbed = smoother.without_effects(within)
    rest, weight, change = exog, smoother.weight, np.zeros(len(free))
    for _ in range(_PASSES):
        rest, by_column = smoother.by_columns(smoother.by_rows(rest))
        absorbed += by_column
    products = (rest * weight) @ rest.T
    inverse = smoother.inverse(products[np.ix_(free, free)], exog[free])
    change[free] = inverse @ (rest[free] @ (weight * state.resid))
    cov = smoother.inverse(products, exog)
    left = _inverse((exog * weight) @ exog.T).diagonal() / cov.diagonal()
    weak = left < _LEAST_LEFT * _left_of_noise(table, state.rank)
    return replace(_moved(state, change, cov, rest, absorbed), weak=weak)


def _left_of_noise(table: Table, rank: int) -> float:
    """The share that factors of this rank would leave of a covariate without any structure."""
    grid = table.cells.grid
    return max(1 - rank * (sum(grid.shape) - rank) / len(grid.row), 0.0)


def _least_squares_step(table: Table, within: Within, state: State) -> Step:
    """At rank 0 the coefficients are the within estimator's, whatever the columns' noise."""
    cells, scale = table.cells, table.units.scale
    exog, weighted = within.exog.T, within.exog.T * cells.weight
    bread = _inverse(weighted @ within.exog)
    cov = bread @ (weighted * (state.noise * scale**2)[cells.grid.column]) @ within.exog @ bread
    change = bread @ (weighted @ (state.resid * scale[cells.grid.column]))
    absorbed = np.zeros((len(exog), *state.columns.mean.shape))
    absorbed[:, :, COLUMN_EFFECT] = within.column_parts.T / scale
    return _moved(state, change, cov, exog / scale[cells.grid.column], absorbed)


def _moved(state: State, change: Array, cov: Array, rest: Array, absorbed: Array) -> Step:
    """The rows need no change, since a sweep begins by replacing them."""
    mean = state.columns.mean - np.tensordot(change, absorbed, 1)
    columns = PackedGaussians.of(mean, state.columns.cov)
    moved = replace(state, columns=columns, resid=state.resid - change @ rest)
    return Step(change, cov, moved, np.zeros(len(change), bool))


def _inverse(matrix: Array) -> Array:
    sizes = np.sqrt(np.outer(matrix.diagonal(), matrix.diagonal()))
    return np.linalg.inv((matrix + matrix.T) / (2 * sizes)) / sizes


@dataclass(frozen=True)
class _Smoother:
    """Each side's regression, applied to standardised covariates (covariates, observations)."""

    table: Table
    state: State
    weight: Array

    @classmethod
    def of(cls, table: Table, state: State) -> _Smoother:
        return cls(table, state, table.cells.weight / state.noise[table.cells.grid.column])

    def without_effects(self, within: Within) -> tuple[Array, Array]:
        """What the effects leave at the current noise levels, and the columns' share."""
        cells, scale = self.table.cells, self.table.units.scale
        weight = self.weight / scale[cells.grid.column] ** 2
        weighted = replace(cells, weight=weight / weight.max())
        parts = [remove_effects(weighted, x, self.table.effects) for x in within.exog.T]
        absorbed = np.zeros((len(parts), *self.state.columns.mean.shape))
        levels = within.column_parts.T + [part.level + part.columns for part in parts]
        absorbed[:, :, COLUMN_EFFECT] = levels * self.table.effects.columns / scale
        return np.array([part.rest for part in parts]) / scale[cells.grid.column], absorbed

    def by_rows(self, exog: Array) -> Array:
        grid, columns = self.table.cells.grid, self.state.columns.mean
        sums = np.array([grid.matrix(self.weight * x) @ columns for x in exog])
        fitted = np.einsum("gij,qgj->qgi", unpack(self.state.rows.cov), sums)
        return exog - [grid.products(rows, columns) for rows in fitted]

    def by_columns(self, exog: Array) -> tuple[Array, Array]:
        """What is left, and the columns' coefficients."""
        grid, rows = self.table.cells.grid, self.state.rows.mean
        sums = np.array([grid.matrix(self.weight * x).T @ rows for x in exog])
        fitted = np.einsum("gij,qgj->qgi", unpack(self.state.columns.cov), sums)
        return exog - [grid.products(rows, columns) for columns in fitted], fitted

    def inverse(self, curvature: Array, exog: Array) -> Array:
        """With a prior that no change explains more than the factors and the noise hold."""
        priors = self.state.priors
        signal = np.sum(priors.row_cov[FACTORS, FACTORS] * priors.factor_cov) * self.weight.sum()
        return _inverse(curvature + (exog * self.weight) @ exog.T / (signal + len(self.weight)))
